"""Ops that pick elements by their rank. NaN is the largest, and equal ones keep their order."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import (
    axis_index,
    reduced_shape,
    require_indices,
    require_rank,
    require_shape,
    resized,
)
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import packed
from nd4py.core.catalog.reduce.extremes import as_rows
from nd4py.core.declare import (
    INDEX,
    NUMBER,
    Choice,
    Drawn,
    Flag,
    Int,
    Like,
    Picker,
    Positional,
    Real,
    op,
)
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, among, taking, wide_inputs
from nd4py.core.declare.domain import along_axis
from nd4py.core.declare.positional import whole_array_axis
from nd4py.core.declare.reductions import reduction, term_count
from nd4py.core.errors import Unsupported, require
from nd4py.core.oracle.expectation import Expected


def _order(x: Array, axis: int, descending: bool) -> Array:
    if dtypes.is_float(x.dtype):
        x = x.astype(np.float64)
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def _first_positions(engine: Engine, rows: Array, count: int, descending: bool) -> Array:
    positions = engine.empty(resized(rows.shape, -1, count), dtypes.INT64)
    engine.argsort(positions, rows, descending)
    return positions


def _infer_sorted(x: Array, axis: int, descending: bool) -> Like:
    axis_index(axis, x.ndim)
    return Like(x.shape, x.dtype)


_SORTING: dict[str, Any] = {
    "inputs": {"x": NUMBER},
    "args": {"axis": Int(-1), "descending": Flag()},
    "widen": False,
    "domain": along_axis,
}


def _sort(engine: Engine, out: Array, x: Array, axis: int, descending: bool) -> None:
    out, rows = out.swapaxes(axis, -1), x.swapaxes(axis, -1)
    with suppress(Unsupported):
        engine.sort(out[..., ::-1] if descending else out, rows)
        return
    engine.gather(out, rows, _first_positions(engine, rows, x.shape[axis], descending))


def _argsort(
    engine: Engine, out: Array, x: Array, axis: int, descending: bool, stable: bool
) -> None:
    engine.argsort(out.swapaxes(axis, -1), x.swapaxes(axis, -1), descending)


@op(infer=_infer_sorted, kernel=_sort, **_SORTING)
def sort(x: Array, axis: int, descending: bool) -> Array:
    """The elements in order along `axis`."""
    return np.take_along_axis(x, _order(x, axis, descending), axis)


def _any_holder(x: Array, axis: int, got: Array, places: Expected) -> Expected:
    """`places`, but the kernel's own where they are distinct and hold the same values."""
    named = got.astype(np.int64)
    inside = np.clip(named, 0, x.shape[axis] - 1)
    due = np.take_along_axis(x, places.value.astype(np.int64), axis)
    holds = (named == inside) & among(np.take_along_axis(x, inside, axis), due)
    is_distinct = np.diff(np.sort(named, axis), axis=axis).all(axis, keepdims=True)
    return taking(holds & is_distinct, got, places)


def _any_order_of_ties(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected] | None:
    if call.args["stable"]:
        return None
    return [_any_holder(wide_inputs(call)[0], call.args["axis"], got[0], expect(call)[0])]


@op(
    infer=lambda x, stable, **args: Like.indices(_infer_sorted(x, **args).shape),
    nearest=_any_order_of_ties,
    kernel=_argsort,
    **_SORTING | {"args": _SORTING["args"] | {"stable": Flag()}},
)
def argsort(x: Array, axis: int, descending: bool, stable: bool) -> Array:
    """The positions that sort x along `axis`.

    Equal elements keep their order in our kernels. In others they must do so only with `stable`.
    """
    return _order(x, axis, descending)


def _infer_top_k(x: Array, k: int, axis: int, largest: bool, sorted: bool) -> list[Like]:
    size = x.shape[axis_index(axis, x.ndim)]
    require(k <= size, f"k is {k}, but the axis has only {size} elements")
    shape = resized(x.shape, axis, k)
    return [Like(shape, x.dtype), Like.indices(shape)]


def _top_k(
    engine: Engine, out: list[Array], x: Array, k: int, axis: int, largest: bool, sorted: bool
) -> None:
    values, positions, rows = (array.swapaxes(axis, -1) for array in (*out, x))
    if sorted:
        engine.argsort(positions, rows, largest)
    else:
        _sort(engine, positions, _first_positions(engine, rows, k, largest), -1, descending=False)
    engine.gather(values, rows, positions)


def _any_of_the_best(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
    (x,), axis = wide_inputs(call), call.args["axis"]
    values, places = expect(call)
    if not call.args["sorted"]:
        # The kernel's smallest is held to ours, wherever it stands, and so on.
        ranks = np.argsort(_order(got[0], axis, False), axis)
        order = np.take_along_axis(_order(values.value, axis, False), ranks, axis)
        values, places = (
            replace(one, value=np.take_along_axis(one.value, order, axis))
            for one in (values, places)
        )
    return [values, _any_holder(x, axis, got[1], places)]


def _top_k_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x", min_rank=1, low=1)
    size = shape[pick.axis(len(shape))]
    pick.arg("k", sorted({1, min(2, size), min(5, size), (size + 1) // 2, size}))
    return [shape]


@op(
    synonyms=("topk",),
    inputs={"x": NUMBER},
    args={"k": Int(1, low=0), "axis": Int(-1), "largest": Flag(True), "sorted": Flag(True)},
    nd4j=Positional(inputs="x [k]", iargs="[k]", bargs="[sorted]"),
    infer=_infer_top_k,
    widen=False,
    nearest=_any_of_the_best,
    kernel=_top_k,
    domain=_top_k_domain,
)
def top_k(x: Array, k: int, axis: int, largest: bool, sorted: bool) -> list[Array]:
    """The k largest values along `axis` and their positions, best first if `sorted`.

    Of equal values we take the first, and unsorted ones stay in x's order. A kernel may take any of
    them, each once, and give unsorted ones in any order.
    """
    positions = np.take(_order(x, axis, largest), np.arange(k), axis)
    positions = positions if sorted else np.sort(positions, axis)
    return [np.take_along_axis(x, positions, axis), positions]


def _infer_nth(x: Array, n: int, descending: bool) -> Like:
    require_rank("x", x.shape, 1)
    require(n < x.shape[-1], f"n is {n}, but the last axis has only {x.shape[-1]} elements")
    return Like(x.shape[:-1], x.dtype)


def _nth(engine: Engine, out: Array, x: Array, n: int, descending: bool = False) -> None:
    engine.gather(out[..., None], x, _first_positions(engine, x, n + 1, descending)[..., n:])


def _nth_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x", min_rank=1, low=1)
    pick.arg("n", sorted({0, shape[-1] // 2, shape[-1] - 1}))
    return [shape]


@op(
    inputs={"x": NUMBER},
    args={"n": Int(low=0), "descending": Flag()},
    nd4j=Positional(inputs="x n", iargs="[descending]"),
    infer=_infer_nth,
    widen=False,
    kernel=_nth,
    domain=_nth_domain,
)
def nth_element(x: Array, n: int, descending: bool) -> Array:
    """The element of rank n, counted from 0, along the last axis."""
    return sort(x, -1, descending)[..., n]


def _percentile_rank(count: int, q: float, method: str) -> int:
    """ND4J counts down from the largest, so halfway between two ranks goes to the lower."""
    from_top = (count - 1) * (1 - q / 100)
    rounded = {
        "lower": np.ceil(from_top),
        "higher": np.floor(from_top),
        "nearest": np.floor(from_top + 0.5),
    }
    return count - 1 - int(rounded[method])


def _infer_percentile(x: Array, axis: Axes, keepdims: bool, q: float, method: str) -> Like:
    require(q <= 100, f"q must be from 0 to 100, not {q}")
    require(term_count(x, axis), "an empty axis has no percentile")
    return Like(reduced_shape(x.shape, axis, keepdims), x.dtype)


def _percentile(x: Array, axis: Shape, q: float, method: str) -> Array:
    return np.asarray(
        nth_element(as_rows(x, axis), _percentile_rank(term_count(x, axis), q, method), False)
    )


def _run_percentile(
    engine: Engine, out: Array, x: Array, axis: Shape, q: float, method: str
) -> None:
    moved = packed(engine, np.moveaxis(x, axis, range(-len(axis), 0)))
    kept, count = reduced_shape(x.shape, axis, keepdims=False), term_count(x, axis)
    _nth(
        engine, out.reshape(kept), moved.reshape((*kept, count)), _percentile_rank(count, q, method)
    )


reduction(
    "percentile",
    "The element at `q` percent of the sorted order. `method` says which of two neighbours.",
    _percentile,
    _run_percentile,
    x=NUMBER,
    args={
        "q": Real(50.0, low=0, samples=(0.0, 10.0, 100.0)),
        "method": Choice("nearest", among=("lower", "higher", "nearest")),
    },
    nd4j=Positional(targs="q [method] [keepdims]", iargs="*axis", adapt=whole_array_axis),
    infer=_infer_percentile,
    widen=False,
)


def _infer_in_top_k(scores: Array, targets: Array, k: int) -> Like:
    require_rank("scores", scores.shape, 2, 2)
    require_shape("targets", targets.shape, scores.shape[:1])
    require_indices("targets", targets, scores.shape[1])
    return Like(targets.shape, dtypes.BOOL)


def _in_top_k(engine: Engine, out: Array, scores: Array, targets: Array, k: int) -> None:
    own, better = (engine.empty((len(scores), 1), dtype) for dtype in (scores.dtype, dtypes.INT64))
    engine.gather(own, scores, targets[:, None])
    engine.reduce(SUM, better, scores, own, term=lambda score, own: score > own)
    engine.map(lambda better, k: better < k, out[:, None], better, k)


def _in_top_k_domain(pick: Picker) -> list[Any]:
    rows, classes = pick.size("rows"), pick.size("classes", 1)
    return [(rows, classes), Drawn((rows,), (0, classes - 1))]


@op(
    inputs={"scores": NUMBER, "targets": INDEX},
    args={"k": Int(1, low=0, samples=(2, 5))},
    nd4j=Positional(iargs="k"),
    infer=_infer_in_top_k,
    widen=False,
    kernel=_in_top_k,
    domain=_in_top_k_domain,
)
def in_top_k(scores: Array, targets: Array, k: int) -> Array:
    """Whether fewer than k scores of each row beat that of its target."""
    own = scores[np.arange(len(scores)), targets]
    return (scores > own[:, None]).sum(1) < k
