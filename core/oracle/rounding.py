"""The limits of the arithmetic that a sound kernel works in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.precisions import PRECISIONS, REDUCED
from nd4py.core.arrays.types import Array, DType
from nd4py.core.errors import OpError

if TYPE_CHECKING:
    from nd4py.core.oracle.noise.model import Noise

_FLUSHED_BELOW = 2.0**-126  # float32's smallest normal number.
_EXPONENT_BITS = np.int64(0x7FF << 52)


@dataclass(frozen=True)
class Rounding:
    """What a sound kernel may lose in each step of one call."""

    dtype: DType
    """The working dtype, in which sums accumulate."""
    unit: float
    """The largest relative error of one rounding."""
    tiny: float
    """The smallest positive number, and so the error of an underflow."""
    smallest_normal: float
    largest: float
    precision: str | None = None
    """What the kernel declares that it rounds its operands to, if that is less."""
    half: DType | None = None
    """The coarsest half type among the call's arrays."""
    is_strict: bool = True
    """Whether only the result is rounded to `half`, and no step before it."""
    rounds_inputs: bool = False
    """Whether a wider input may be cast to `half` too, as it may where the results are halves."""
    flushes: bool = False
    """Whether the kernel declares that it takes subnormals for zero."""
    quantizes: bool = False
    """Whether the kernel declares that it rounds its activations to int8, block by block."""
    noise: Noise | None = None
    """Set where an op's own `bound` is to give the error of one noisy run, and not the worst."""

    @property
    def stored(self) -> DType | None:
        """The half type that intermediate results may be rounded to."""
        return None if self.is_strict else self.half

    @property
    def intermediate_unit(self) -> float:
        """The largest relative error of keeping an intermediate result."""
        return self.unit if self.stored is None else float(dtypes.finfo(self.stored).eps) / 2

    @property
    def intermediate_underflow(self) -> float:
        """The largest absolute error of keeping one that is too small to be normal."""
        limits = dtypes.finfo(self.stored or self.dtype)
        return float(limits.smallest_normal if self.flushes else limits.smallest_subnormal)

    def of_storing(self, size: Array) -> Array:
        """The error of keeping an intermediate result of this size."""
        return self.intermediate_unit * size + np.minimum(size, self.intermediate_underflow)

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
        """The error of reading `value` as the kernel declares, or `None` if there is none."""
        if self.precision is None and not self.flushes:
            return None
        size, error = finite_size(value), np.zeros(())
        if self.precision is not None:
            step = self.operand_step(value)
            error = np.where((size % step == 0) & (step < np.inf), 0.0, step)
        if self.flushes:
            smallest = float(dtypes.finfo(self.half or self.dtype).smallest_normal)
            error = np.maximum(error, np.where(size < smallest, size, 0.0))
        return error if error.any() else None

    def operand_step(self, value: Array) -> Array:
        """The most that rounding to `precision` moves a number near `value`.

        That is a whole step, as hardware truncates. It may also flush float32's subnormals.
        """
        assert self.precision is not None
        bits, range_dtype = REDUCED[self.precision]
        limits, size = dtypes.finfo(dtypes.NAMES[range_dtype]), finite_size(value)
        step = binade(size, float(limits.smallest_normal)) * 2.0 ** (1 - bits)
        step = np.where(size < _FLUSHED_BELOW, np.maximum(step, _FLUSHED_BELOW), step)
        return np.where(size > float(limits.max), np.inf, step)


@cache
def rounding_for(
    dtype: DType,
    precision: str | None = None,
    inputs: frozenset[DType] = frozenset(),
    results: frozenset[DType] = frozenset(),
    flushes: bool = False,
) -> Rounding:
    """The arithmetic of a kernel on `dtype`, given the dtypes of its inputs and results."""
    if precision not in (None, *PRECISIONS):
        raise OpError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    working = dtypes.working_dtype(dtype)
    limits = np.finfo(working)
    sizes = limits.eps / 2, limits.smallest_subnormal, limits.smallest_normal, limits.max
    unit, tiny, smallest_normal, largest = map(float, sizes)
    halves = (inputs | results).intersection(dtypes.HALVES) if working == dtypes.FLOAT32 else ()
    return Rounding(
        working,
        unit,
        smallest_normal if flushes else tiny,
        smallest_normal,
        largest,
        precision if precision in REDUCED else None,
        half=max(halves, key=lambda half: float(dtypes.finfo(half).eps), default=None),
        is_strict=precision == "strict" or not halves,
        rounds_inputs=not results.isdisjoint(dtypes.HALVES),
        flushes=flushes,
        quantizes=precision == "int8",
    )


def half_step(size: Array, dtype: DType) -> Array:
    """The most by which rounding to `dtype` moves a number of this size."""
    limits = dtypes.finfo(dtype)
    return binade(size, float(limits.smallest_normal)) * (float(limits.eps) / 2)


def finite_size(value: Array) -> Array:
    """The magnitude, with 0 for NaN and the infinities: they are carried exactly."""
    size = np.asarray(np.abs(value), dtype=np.float64)
    return size if size.max(initial=0) < np.inf else np.where(np.isfinite(size), size, 0.0)


def is_held_by(value: Array, dtype: DType) -> Array:
    """Where `dtype` holds `value` exactly."""
    return np.asarray(value.astype(dtype) == value)


def binade(size: Array, smallest: float) -> Array:
    """The power of two at or below `size`."""
    return (np.asarray(np.maximum(size, smallest)).view(np.int64) & _EXPONENT_BITS).view(np.float64)
