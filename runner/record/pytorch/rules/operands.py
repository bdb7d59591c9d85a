"""Operands that follow from others. Their values are only worked out if they are read."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.layouts import laid_out
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.errors import require
from nd4py.runner.record.calls import Operand


def derived(dtype: DType, shape: Shape, function: Callable[..., Any], *sources: Operand) -> Operand:
    """`function` of the sources' values, with floats as float64."""

    def read() -> Array:
        arrays = (one.read() for one in sources)
        wide = [one.astype(np.float64) if dtypes.is_float(one.dtype) else one for one in arrays]
        with np.errstate(all="ignore"):
            return np.broadcast_to(dtypes.convert(function(*wide), dtype), shape)

    return Operand(dtype, tuple(shape), read)


def typed(value: Any, dtype: DType) -> Operand:
    """An operand or a number, in this dtype."""
    if not isinstance(value, Operand):
        require(not isinstance(value, complex), "takes a complex number")
        return derived(dtype, (), lambda: value)
    if value.dtype == dtype:
        return value
    return value._replace(
        dtype=dtype,
        read=lambda: dtypes.convert(value.read(), dtype),
        constant=value.constant and (value.constant, dtype),
    )


def promoted(dtype: DType, *values: Any) -> list[Operand]:
    """Operands from which NumPy's promotion gives `dtype`, as PyTorch's did."""
    own = [one.dtype for one in values if isinstance(one, Operand) and one.shape]
    agrees = bool(own) and reduce(dtypes.promote, own) == dtype

    def stays(one: Any) -> bool:
        return agrees and isinstance(one, Operand) and bool(one.shape) and one.dtype != dtypes.BOOL

    return [one if stays(one) else typed(one, dtype) for one in values]


def viewed(x: Operand, view: Callable[[Any], Any]) -> Operand:
    """`view` must mean the same for a tensor and for an array."""
    strides = x.strides or laid_out(x.shape).strides
    seen = view(torch.empty_strided(x.shape, strides, device="meta"))
    constant = x.constant and (x.constant, seen.shape, seen.stride(), seen.storage_offset())
    return Operand(x.dtype, tuple(seen.shape), lambda: view(x.read()), seen.stride(), constant)


def reshaped(x: Operand, shape: Shape) -> Operand:
    return x if x.shape == tuple(shape) else viewed(x, lambda array: array.reshape(shape))


def filled(dtype: DType, shape: Shape, value: float) -> Operand:
    """What stands for a weight that the model does without."""
    return derived(dtype, shape, lambda: value)._replace(constant=(dtype, tuple(shape), value))


def expanded(x: Operand, shape: Shape) -> Operand:
    if x.shape == shape:
        return x
    strides = x.strides or laid_out(x.shape).strides
    seen = torch.empty_strided(x.shape, strides, device="meta").expand(shape)
    return Operand(x.dtype, shape, lambda: np.broadcast_to(x.read(), shape), seen.stride())
