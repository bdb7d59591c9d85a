"""Distributions of numbers that are drawn one for each element."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.oracle.distributions.base import (
    FLOAT32_UNIT,
    Distribution,
    Draws,
    between,
    unit_of,
    unless,
)
from nd4py.core.oracle.rounding import Rounding, finite_size, half_step

_STEPS = 4  # The roundings between a uniform number and a result.


@dataclass
class Reals(Distribution):
    """Real numbers from `lowest` to `highest`. The fields broadcast to `shape`."""

    rounding: Rounding
    shape: Shape
    cumulative: Callable[[Array], Array]
    """The probability of a number up to this one, for any that is in the range."""
    lowest: Any
    highest: Any
    offset: float = 0.0
    """The size of what is added last, whose rounding moves even a small result."""
    underflow: Any = 1.0
    """By how much a number is scaled after it may have been flushed to zero."""
    is_free: Any = False
    """Where the parameters define no distribution, and any result passes."""

    def __post_init__(self) -> None:
        self.judged = int(np.count_nonzero(~np.broadcast_to(self.is_free, self.shape)))

    def outside(self, got: Array, allowance: Array | float) -> Array:
        least, most = self._reach(got)
        is_within = (most + allowance >= self.lowest) & (least - allowance <= self.highest)
        return ~(is_within | self.is_free)

    def wanted(self, index: Shape, got: Any) -> str:
        low, high = (np.broadcast_to(end, self.shape)[index] for end in (self.lowest, self.highest))
        return f"a number from {low:g} to {high:g}"

    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        least, most = self._reach(got)
        flushed = float(dtypes.finfo(got.dtype).smallest_normal) * np.maximum(self.underflow, 1)
        # A result may be rounded towards zero, as it must be to stay below an open end.
        doubt = flushed + half_step(finite_size(got.astype(np.float64)), got.dtype)
        draws = between(self._up_to(least - doubt), self._up_to(most + doubt), self._slack)
        return unless(self.is_free | (self.lowest == self.highest), draws)

    @property
    def _slack(self) -> float:
        """The uniform numbers behind the result may be as coarse as its dtype."""
        return 2 * unit_of(self.rounding)

    def _up_to(self, x: Array) -> Array:
        return self.cumulative(np.where(self.is_free, 1.0, np.clip(x, self.lowest, self.highest)))

    def _reach(self, got: Array) -> tuple[Array, Array]:
        """The least and the greatest exact number that may have been rounded to each result."""
        largest, wide = float(dtypes.finfo(got.dtype).max), got.astype(np.float64)
        finite = np.clip(wide, -largest, largest)
        size = np.abs(finite)
        error = _STEPS * unit_of(self.rounding) * (size + self.offset) + half_step(size, got.dtype)
        return np.minimum(wide, finite - error), np.maximum(wide, finite + error)


class Counts(Reals):
    """Whole numbers, in a float dtype that may have rounded the large ones."""

    def outside(self, got: Array, allowance: Array | float) -> Array:
        wide = got.astype(np.float64)
        return super().outside(got, 0.0) | ~((wide == np.rint(wide)) | self.is_free)

    def wanted(self, index: Shape, got: Any) -> str:
        return super().wanted(index, got).replace("a number", "a whole number")

    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        least, most = self._reach(got)
        first, last = np.ceil(least), np.floor(most)
        start, end = np.where(first > self.lowest, self._up_to(first - 1), 0.0), self._up_to(last)
        pairs = zip(Draws(start, end, self._slack), between(start, end, self._slack), strict=True)
        fields = [np.where(first == last, exact, rough) for exact, rough in list(pairs)[:3]]
        return unless(self.is_free, Draws(*fields))

    def _reach(self, got: Array) -> tuple[Array, Array]:
        wide, largest = got.astype(np.float64), float(dtypes.finfo(got.dtype).max)
        finite = np.clip(wide, -largest, largest)
        error = half_step(np.abs(finite), got.dtype)
        return np.minimum(wide, finite - error), np.maximum(wide, finite + error)


class Integers(Distribution):
    """Each integer from `low` up to but not including `high`, equally often."""

    def __init__(self, shape: Shape, low: int, high: int) -> None:
        self.judged, self._low, self._high = prod(shape), low, high

    def outside(self, got: Array, allowance: Array | float) -> Array:
        return (got < self._low) | (got >= self._high)

    def wanted(self, index: Shape, got: Any) -> str:
        return f"an integer from {self._low} to {self._high - 1}"

    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        place, count = got.astype(np.int64) - self._low, float(self._high - self._low)
        return Draws(place / count, (place + 1.0) / count, 2 * FLOAT32_UNIT)
