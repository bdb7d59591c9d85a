"""The blank input that a value hazard fills, with the helpers that all hazards share."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.runner.check.hazards.sizes import boundaries


@dataclass(frozen=True)
class Canvas:
    """One input seen as `rows` rows of `length` elements, whatever its rank."""

    rng: np.random.Generator
    rows: int
    length: int
    dtype: DType
    edges: Sequence[float] = ()
    """Values at which the call's behaviour may change: its real arguments, its range's ends."""
    elementwise: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.length

    @property
    def limits(self) -> Any:
        return dtypes.finfo(self.dtype) if dtypes.is_float(self.dtype) else np.iinfo(self.dtype)

    @property
    def largest(self) -> float:
        """The largest magnitude to try. Where elements meet, room is left for sums and factors."""
        computed = float(dtypes.finfo(dtypes.working_dtype(self.dtype)).max)
        return min(float(self.limits.max), computed if self.elementwise else computed / 2**12)

    def normal(self, spread: float = 1.0, mean: float = 0.0) -> Array:
        return self.rng.normal(mean, spread, self.shape)

    def uniform(self, low: float, high: float) -> Array:
        share = self.rng.random(self.shape)
        return low * (1 - share) + high * share

    def among(self, values: Any) -> Array:
        values = np.asarray(values)
        return values[self.rng.integers(len(values), size=self.shape)]

    def signs(self) -> Array:
        return self.among([-1, 1])

    def chance(self, share: float) -> Array:
        return self.rng.random(self.shape) < share

    def ramp(self, first: float, last: float) -> Array:
        return np.broadcast_to(np.linspace(first, last, self.length), self.shape)

    def sweep(self, low: float, high: float) -> Array:
        """Values from `low` to `high`, spread evenly over all elements, with a random phase."""
        count = prod(self.shape)
        steps = (np.arange(count) + self.rng.random()) / count
        return (low + (high - low) * steps).reshape(self.shape)

    def per_row(self, values: Sequence[float]) -> Array:
        """A column in which neighbouring rows get different ones of `values`."""
        return np.resize(self.rng.permutation(values), self.rows)[:, None]

    def some_rows(self) -> Array:
        """Every other row, so that what leaks from one row into the next is seen."""
        return (np.arange(self.rows) % 2 == self.rng.integers(min(self.rows, 2)))[:, None]

    def cell(self, place: str) -> Array:
        """A mask of one element in each row: at the `start`, `middle`, `end` or a `boundary`."""
        if place == "boundary":
            edges = boundaries(self.length)
            shuffled = self.rng.permutation(edges)
            position = np.resize([edges[0], *shuffled] if self.rows > 1 else shuffled, self.rows)
        elif place == "middle":
            inside = 1 + self.rng.integers(max(self.length - 2, 1), size=self.rows)
            position = np.minimum(inside, self.length - 1)
        else:
            position = np.full(self.rows, 0 if place == "start" else self.length - 1)
        return np.arange(self.length) == position[:, None]

    def run(self, place: str) -> Array:
        """A mask of most of each row, but never all, from its `start`, `middle` or `end`."""
        kept = np.maximum(1, (self.per_row([0, 0.1, 0.4]) * self.length).astype(int))
        before = {"start": 0 * kept, "middle": (kept + 1) // 2, "end": kept}[place]
        position = np.arange(self.length)
        return (position >= before) & (position < before + self.length - kept)
