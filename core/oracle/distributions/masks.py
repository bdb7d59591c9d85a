"""The distribution of an array whose elements are each kept or set to zero."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.oracle.distributions.base import Distribution, Draws, unit_of, unless
from nd4py.core.oracle.rounding import Rounding, finite_size, half_step

_THRESHOLD_STEP = 2.0**-16  # Kernels compare as few as 16 random bits with the probability.


@dataclass
class Masked(Distribution):
    """`kept`, with zeros where a mask says so. One draw decides each element of the mask."""

    rounding: Rounding
    dtype: DType
    kept: Array
    dropping: Any
    """The probability of a zero. It broadcasts to the mask."""
    mask_shape: Shape
    """It has the result's rank, and broadcasts to its shape."""
    error: float = 0.0
    """The relative error of a kept element, before its last rounding."""
    words: tuple[str, str] = ("were dropped", "were kept")

    def __post_init__(self) -> None:
        self.judged = int(np.count_nonzero(self._is_telling))
        if np.ndim(self.dropping) == 0 and 0 < self.dropping < 1:
            self.split = float(self.dropping)

    def outside(self, got: Array, allowance: Array | float) -> Array:
        wide = got.astype(np.float64)
        is_kept = (np.abs(wide - self.kept) <= self._limit + allowance) | (
            self._may_overflow & (wide == np.copysign(np.inf, self.kept))
        )
        # A product with the mask's zero makes a NaN of an infinity.
        is_dropped = (wide == 0) | (self._may_overflow & np.isnan(wide))
        is_shared = self._any(self._is_telling & (wide == 0))
        return ~(is_dropped | is_kept) | (is_shared & self._is_telling & (wide != 0))

    def wanted(self, index: Shape, got: Any) -> str:
        kept = self.kept[index]
        if abs(got - kept) <= self._limit[index]:
            return "0, as another element with the same draw is"
        return f"0 or {kept:.7g}" if kept else "0"

    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        is_dropped = self._any(self._is_telling & (got == 0))
        draws = Draws(
            np.where(is_dropped, 0.0, self.dropping),
            np.where(is_dropped, self.dropping, 1.0),
            max(2 * unit_of(self.rounding), _THRESHOLD_STEP),
        )
        return unless(~self._any(self._is_telling[None]), draws)

    def in_words(self, start: float, end: float) -> str:
        return self.words[bool(start)] if self.split else super().in_words(start, end)

    def sharper(self, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
        if self.error and 2 * self.judged < self.kept.size:
            yield "values that are not zero", np.asarray(rng.uniform(1, 2, self.kept.shape))

    @cached_property
    def _limit(self) -> Array:
        size = finite_size(self.kept)
        if not self.error:
            return np.zeros(size.shape)
        underflow = np.minimum(size, 2 * self.rounding.intermediate_underflow)
        return np.asarray(self.error * size + half_step(size, self.dtype) + underflow)

    @cached_property
    def _may_overflow(self) -> Array:
        return ~(np.abs(self.kept) + self._limit <= float(dtypes.finfo(self.dtype).max))

    @cached_property
    def _is_telling(self) -> Array:
        """Where a kept element cannot be mistaken for a dropped one."""
        smallest = float(dtypes.finfo(self.dtype).smallest_normal)
        is_normal = np.abs(self.kept) * np.where(self.error, 1 - self.dropping, 1) > 2 * smallest
        return np.asarray(is_normal & ~self._may_overflow & np.isfinite(self.dropping))

    def _any(self, marks: Array) -> Array:
        """Whether any element that shares a draw is marked."""
        sizes = enumerate(zip(self.mask_shape, self.kept.shape, strict=True), 1)
        shared = tuple(axis for axis, (own, size) in sizes if own != size)
        return np.asarray(marks.any(shared, keepdims=True)) if shared else marks
