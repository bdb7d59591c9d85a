"""Copies that change the dtype or the storage, and nothing else."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import converted
from nd4py.core.declare import STORED, Delegated, Dtype, Flag, Like, Picker, Positional, declare, op
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect
from nd4py.core.declare.gradients import backward
from nd4py.core.errors import require
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.float8 import nearest_cast


def _copy(engine: Engine, out: Array, *arrays: Array, **args: Any) -> None:
    engine.copy(out, arrays[-1])


def _infer_cast(x: Array, dtype: str, saturate: bool | None) -> Like:
    result = np.dtype(dtype)
    require(not saturate or dtypes.is_float8(result), f"saturate is for a float8, not for {dtype}")
    return Like(x.shape, result)


def _clamped(value: float, least: float, largest: float) -> float:
    """Each step is one instruction, and keeps a NaN."""
    value = least if value < least else value
    return largest if value > largest else value


def _cast(engine: Engine, out: Array, x: Array, dtype: str, saturate: bool | None) -> None:
    if not saturate:
        engine.copy(out, x)
        return
    limits = dtypes.finfo(out.dtype)
    source = x if dtypes.is_float(x.dtype) else converted(engine, x, dtypes.FLOAT64)
    engine.map(_clamped, out, source, float(limits.min), float(limits.max))


def _cast_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x")
    # Someone else's kernel is asked for a float8 only if it is known to have them.
    offered = dtypes.ALL if pick.portable and not dtypes.is_float8(pick.dtype) else dtypes.STORABLE
    dtype = dtypes.as_dtype(pick.arg("dtype", [one.name for one in offered]))
    said = [False, True] if pick.portable else [None, False, True]
    pick.arg("saturate", said if dtypes.is_float8(dtype) else said[:1])
    return [shape]


def _nearest(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected] | None:
    if not dtypes.is_float8(got[0].dtype):
        return None
    cast = nearest_cast(call.inputs[0], got[0], call.args["saturate"])
    return [Expected(cast, cast.dtype, None)]


@op(
    synonyms=("astype",),
    inputs={"x": STORED},
    args={"dtype": Dtype(samples=[one.name for one in dtypes.STORABLE]), "saturate": Flag(None)},
    nd4j=Positional(iargs="[dtype]", dargs="[dtype]"),
    infer=_infer_cast,
    widen=False,
    nearest=_nearest,
    kernel=_cast,
    domain=_cast_domain,
    flops=lambda x, **args: 0,
)
def cast(x: Array, dtype: str, saturate: bool | None = None) -> Array:
    """x in another dtype.

    Floats round once, to nearest even. A float becomes an integer by truncation, saturating at the
    limits, and NaN becomes 0. Integers wrap.

    What overflows a float8 becomes its largest number with `saturate`, and otherwise infinity, or
    NaN if it has none. Where `saturate` is not given, a kernel may do either.
    """
    return dtypes.convert(x, np.dtype(dtype), bool(saturate))


def _cast_to(name: str, dtype: DType) -> None:
    declare(
        lambda x: dtypes.convert(x, dtype),
        name,
        summary=f"`cast` to {dtype}.",
        inputs={"x": STORED},
        infer=lambda x: Like(x.shape, dtype),
        widen=False,
        kernel=_copy,
    )


_cast_to("to_double", dtypes.FLOAT64)
for _dtype in ("float16", "float32", "int32", "int64", "uint32", "uint64"):
    _cast_to(f"to_{_dtype}", np.dtype(_dtype))


def _same_values(names: str, summary: str) -> Any:
    name, *synonyms = names.split()
    return declare(
        lambda x: x,
        name,
        summary=summary,
        synonyms=tuple(synonyms),
        inputs={"x": STORED},
        widen=False,
        kernel=_copy,
        flops=lambda x: 0,
    )


_same_values("reorder", "x again, in the output's layout, padding or strides.")
_same_values("stop_gradient StopGradient", "x again. No gradient passes through it.")
backward(
    _same_values("identity linear", "x itself."),
    lambda x, grad: grad,
    _copy,
    synonyms=("LinearGrad",),
)


def _infer_bitcast(x: Array, dtype: str) -> Like:
    result = np.dtype(dtype)
    if result.itemsize == x.itemsize:
        return Like(x.shape, result)
    if result.itemsize < x.itemsize:
        return Like((*x.shape, x.itemsize // result.itemsize), result)
    parts = result.itemsize // x.itemsize
    fits = x.shape[-1:] == (parts,)
    require(fits, f"the last axis must hold the {parts} parts of a {dtype}, in {list(x.shape)}")
    return Like(x.shape[:-1], result)


def _bitcast_domain(pick: Picker) -> list[Any]:
    parts = np.dtype(pick.arg("dtype")).itemsize // pick.dtype.itemsize
    return [pick.shape("x", max_rank=3) + ((parts,) if parts > 1 else ())]


@op(
    inputs={"x": STORED},
    args={"dtype": Dtype(samples=[dtype.name for dtype in dtypes.INTEGERS])},
    nd4j=Positional(iargs="dtype"),
    infer=_infer_bitcast,
    widen=False,
    kernel=Delegated.SHAPE_ONLY,
    domain=_bitcast_domain,
)
def bitcast(x: Array, dtype: str) -> Array:
    """The same bytes read as another dtype. A last axis holds the parts of the wider one."""
    return np.ascontiguousarray(x).ravel().view(dtype).reshape(_infer_bitcast(x, dtype).shape)
