"""Generates the casts that `dtypes.convert` defines, for scalars and vectors alike."""

import numpy as np

from nd4py.core.arrays.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, UINT32, is_narrow
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu.simd import Value, as_value, maximum, minimum


def convert(value: Value, dtype: DType) -> Value:
    """`value` as `dtype`. For a narrow float it is a float32 that a store then rounds correctly."""
    if is_narrow(dtype):
        # An integer that float32 cannot hold is infinite in float16 anyway.
        exact = value.dtype.itemsize < 4 or value.dtype == FLOAT32
        if exact or (dtype == FLOAT16 and value.dtype != FLOAT64):
            return value.astype(FLOAT32)
        return _round_to_odd(_as_float64(value))
    if value.dtype.kind == "f" and dtype.kind in "iu":
        return _saturate(value, dtype)
    return value.astype(dtype)


def _saturate(value: Value, dtype: DType) -> Value:
    limits = np.iinfo(dtype)
    if (
        dtype.itemsize < 4
    ):  # Its limits are floats too. Vector units convert to 32 bits at the least.
        clamped = minimum(maximum((value == value).pick(value, 0.0), limits.min), limits.max)
        return clamped.astype(INT32).astype(dtype)
    capped = (value >= float(limits.max + 1)).pick(limits.max, value.astype(dtype))
    return (value > float(limits.min)).pick(
        capped, (value == value).pick(as_value(limits.min, dtype), 0)
    )


def _as_float64(value: Value) -> Value:
    """Exact, except that the low bits of a large integer become one sticky bit."""
    if value.dtype.kind == "f" or value.dtype.itemsize < 8:
        return value.astype(FLOAT64)
    sticky = (abs(value.astype(FLOAT64)) >= 2.0**53) & (value & 4095 != 0)
    return sticky.pick(value >> 12 << 12 | 2048, value).astype(FLOAT64)


def _round_to_odd(value: Value) -> Value:
    """A float32 whose last bit says whether it is inexact, so rounding it again does no harm."""
    nearest = value.astype(FLOAT32)
    rounded, exact = abs(nearest.astype(FLOAT64)), abs(value)
    toward_zero = nearest.view(UINT32) - (rounded > exact).astype(UINT32)
    return (toward_zero | ((rounded > exact) | (rounded < exact)).astype(UINT32)).view(FLOAT32)
