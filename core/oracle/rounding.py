"""The limits of the arithmetic that a sound kernel works in."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.errors import OpError

# For each `precision`: its significand bits, and the dtype whose exponent range it has.
PRECISIONS = {
    "tf32": (11, dtypes.FLOAT32),
    "float16": (11, dtypes.FLOAT16),
    "bfloat16": (8, dtypes.BFLOAT16),
}
_FLUSHED_BELOW = 2.0**-126
_EXPONENT_BITS = np.int64(0x7FF << 52)


@dataclass(frozen=True)
class Rounding:
    dtype: DType
    unit: float
    """The largest relative error of one rounding."""
    tiny: float
    """The smallest positive number, and so the error of an underflow."""
    smallest_normal: float
    largest: float
    precision: str | None = None
    """What the kernel declares that it rounds its operands to, if that is less."""

    def of_constant(self, value: Array) -> Array | None:
        """The error of holding `value` in the working dtype, or `None` if there is none."""
        held = value.astype(self.dtype)
        error = np.where(np.isfinite(held), np.abs(held - value), 0.0)
        return error if error.any() else None

    @property
    def underflow(self) -> float:
        """What a product may lose. The units that multiply in less precision may flush to zero."""
        return self.tiny if self.precision is None else self.smallest_normal

    def of_operand(self, value: Array) -> Array | None:
        """The error of rounding `value` to `precision`, or `None` if there is none."""
        if self.precision is None:
            return None
        size, step = finite_size(value), self.operand_step(value)
        error = np.where((size % step == 0) & (step < np.inf), 0.0, step)
        return error if error.any() else None

    def operand_step(self, value: Array) -> Array:
        """The most that rounding to `precision` moves a number near `value`.

        That is a whole step, as hardware truncates. It may also flush float32's subnormals.
        """
        assert self.precision is not None
        bits, range_dtype = PRECISIONS[self.precision]
        limits, size = dtypes.finfo(range_dtype), finite_size(value)
        step = _binade(size, float(limits.smallest_normal)) * 2.0 ** (1 - bits)
        step = np.where(size < _FLUSHED_BELOW, np.maximum(step, _FLUSHED_BELOW), step)
        return np.where(size > float(limits.max), np.inf, step)


@cache
def rounding_for(dtype: DType, precision: str | None = None) -> Rounding:
    """The arithmetic of a kernel on `dtype`."""
    precision = None if precision == "strict" else precision
    if precision is not None and precision not in PRECISIONS:
        raise OpError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    working = dtypes.working_dtype(dtype)
    limits = np.finfo(working)
    sizes = limits.eps / 2, limits.smallest_subnormal, limits.smallest_normal, limits.max
    unit, tiny, smallest_normal, largest = map(float, sizes)
    return Rounding(working, unit, tiny, smallest_normal, largest, precision)


def half_step(size: Array, dtype: DType) -> Array:
    """The most by which rounding to `dtype` moves a number of this size."""
    limits = dtypes.finfo(dtype)
    return _binade(size, float(limits.smallest_normal)) * (float(limits.eps) / 2)


def finite_size(value: Array) -> Array:
    """The magnitude, with 0 for NaN and the infinities: they are carried exactly."""
    size = np.asarray(np.abs(value), dtype=np.float64)
    return size if size.max(initial=0) < np.inf else np.where(np.isfinite(size), size, 0.0)


def _binade(size: Array, smallest: float) -> Array:
    """The power of two at or below `size`."""
    return (np.asarray(np.maximum(size, smallest)).view(np.int64) & _EXPONENT_BITS).view(np.float64)
