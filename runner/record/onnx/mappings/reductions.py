"""Reductions, scans and searches."""

import math
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import reduced_shape
from nd4py.core.arrays.types import Array
from nd4py.core.errors import require
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, integers, like, number

_REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp".split()  # noqa: SIM905
_OF_BOOLS = {"ReduceMax": "reduce_any", "ReduceMin": "reduce_all"}
_OF_NOTHING = {"ReduceMax": -math.inf, "ReduceMin": math.inf}


def _reduce(
    op: str,
    call: Caller,
    x: Array,
    axes: Any = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    listed = () if axes is None else integers(axes)
    axis = listed[0] if len(listed) == 1 else listed or (() if noop_with_empty_axes else None)
    if x.dtype == bool:
        op = _OF_BOOLS.get(op, op)
    if not x.size and op in _OF_NOTHING:
        return np.full(reduced_shape(x.shape, axis, bool(keepdims)), like(x, _OF_NOTHING[op]))
    return like(x, call(op, x, axis=axis, keepdims=keepdims))


def _over_space(op: str, call: Caller, x: Array) -> Array:
    return _reduce(op, call, x, range(2, x.ndim))


def _global_norm(call: Caller, x: Array, *, p: int = 2) -> Array:
    if p in (1, 2):
        return _over_space(f"ReduceL{p}", call, x)
    total = _over_space("ReduceSum", call, call("pow", call("abs", x), like(x, p)))
    return call("pow", total, like(x, 1 / p))


def _position(
    op: str,
    call: Caller,
    x: Array,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Array:
    if not select_last_index:
        return call(op, x, axis=axis, keepdims=keepdims)
    from_end = call(op, np.flip(x, axis), axis=axis, keepdims=keepdims)
    return call("subtract", like(from_end, x.shape[axis] - 1), from_end)


def _scan(
    op: str, call: Caller, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0
) -> Array:
    return like(x, call(op, x, axis=number(axis), exclusive=exclusive, reverse=reverse))


def _top_k(
    call: Caller, x: Array, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Array]:
    return call("top_k", x, k=number(k), axis=axis, largest=largest, sorted=sorted)


def _unique(call: Caller, x: Array, *, axis: int | None = None, sorted: int = 1) -> list[Array]:
    require(axis is None or x.ndim == 1, "unique compares elements, and not slices")
    values, places, counts = call("unique_with_counts", x)
    if sorted:
        order = call("argsort", values)
        values, counts = call("gather", values, order), call("gather", counts, order)
        places = call("gather", call("invert_permutation", order), places)
    positions = np.arange(x.size, dtype=dtypes.INT64)
    first = call("unsorted_segment_min", positions, places, count=len(values))
    return [values, first, places, counts]


MAPPINGS: Mappings = {
    **{f"Reduce{kind}": partial(_reduce, f"Reduce{kind}") for kind in _REDUCTIONS},
    "ReduceLogSum": lambda call, *inputs, **options: call(
        "log", _reduce("ReduceSum", call, *inputs, **options)
    ),
    "GlobalAveragePool": partial(_over_space, "ReduceMean"),
    "GlobalMaxPool": partial(_over_space, "ReduceMax"),
    "GlobalLpPool": _global_norm,
    "ArgMax": partial(_position, "argmax"),
    "ArgMin": partial(_position, "argmin"),
    "CumSum": partial(_scan, "cumsum"),
    "CumProd": partial(_scan, "cumprod"),
    "TopK": _top_k,
    "Unique": _unique,
}
