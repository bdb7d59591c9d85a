"""Copies that change the dtype or the storage, and nothing else."""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.engine import Engine
from nd4py.core.declare import ANY, Delegated, Dtype, Like, Picker, Positional, declare, op
from nd4py.core.declare.gradients import backward
from nd4py.core.errors import require

_EVERY_DTYPE = Dtype(samples=[dtype.name for dtype in dtypes.ALL])


def _copy(engine: Engine, out: Array, *arrays: Array, **args: Any) -> None:
    engine.copy(out, arrays[-1])


@op(
    synonyms=("astype",),
    inputs={"x": ANY},
    args={"dtype": _EVERY_DTYPE},
    nd4j=Positional(iargs="[dtype]", dargs="[dtype]"),
    infer=lambda x, dtype: Like(x.shape, np.dtype(dtype)),
    widen=False,
    kernel=_copy,
    flops=lambda x, dtype: 0,
)
def cast(x: Array, dtype: str) -> Array:
    """x in another dtype.

    Floats round once, to nearest even. A float becomes an integer by truncation, saturating at the
    limits, and NaN becomes 0. Integers wrap.
    """
    return dtypes.convert(x, np.dtype(dtype))


def _cast_to(name: str, dtype: DType) -> None:
    declare(
        lambda x: dtypes.convert(x, dtype),
        name,
        summary=f"`cast` to {dtype}.",
        inputs={"x": ANY},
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
        inputs={"x": ANY},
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
    inputs={"x": ANY},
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
