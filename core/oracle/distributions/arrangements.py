"""Distributions of results that only move their input: a shuffle and a crop.

Where equal values make several draws give one result, one of those is taken at random. It is then
distributed just as the kernel's own draw should be.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.oracle.distributions.base import FLOAT32_UNIT, Distribution, Draws

_DISTINCT = 127  # So many integers are exact in every dtype of numbers.


class _Arrangement(Distribution):
    def __init__(self, x: Array) -> None:
        self._x = _bits(x)

    def sharper(self, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
        if 2 * np.unique(self._x).size <= min(self._x.size, _DISTINCT):
            values = rng.permutation(self._x.size) % _DISTINCT
            yield "distinct values", values.reshape(self._x.shape)


class Shuffled(_Arrangement):
    """The rows of x in any order. Each draw is which of the rows that are left comes next."""

    def __init__(self, x: Array) -> None:
        super().__init__(x)
        self.judged = x.size
        self._rows = np.sort(_as_rows(self._x[None])[0])

    def outside(self, got: Array, allowance: Array | float) -> Array:
        rows = _as_rows(_bits(got))
        order = np.argsort(rows, -1, stable=True)
        ranked = np.take_along_axis(rows, order, -1)
        first, last = (self._rows.searchsorted(ranked, side) for side in ("left", "right"))
        earlier = np.arange(rows.shape[1]) - [one.searchsorted(one) for one in ranked]
        wrong = np.empty(rows.shape, bool)
        np.put_along_axis(wrong, order, earlier >= last - first, -1)
        return np.broadcast_to(wrong.reshape(*got.shape[:2], *[1] * (got.ndim - 2)), got.shape)

    def wanted(self, index: Shape, got: Any) -> str:
        return f"{'part of a row' if len(index) > 1 else 'an element'} of x that has not come yet"

    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        kinds = self._rows.searchsorted(_as_rows(_bits(got)))
        ranks = np.lexsort([rng.random(kinds.shape), kinds]).argsort(-1)
        place, left = _smaller_later(ranks), np.arange(kinds.shape[1], 0, -1)
        return Draws(place / left, (place + 1) / left, 2 * FLOAT32_UNIT)

    def in_words(self, start: float, end: float) -> str:
        return f"took a row from {100 * start:.3g}% to {100 * end:.3g}% of the way through the rest"


class Cropped(_Arrangement):
    """A window of x. There is one draw for each axis: where the window starts."""

    def __init__(self, x: Array, shape: Shape) -> None:
        super().__init__(x)
        self.judged = prod(shape)
        self._windows: Any = np.lib.stride_tricks.sliding_window_view(self._x, shape)
        self._starts = np.array(self._windows.shape[: x.ndim])

    def outside(self, got: Array, allowance: Array | float) -> Array:
        rng = np.random.default_rng(0)
        return np.array([np.full(one.shape, self._find(one, rng) is None) for one in _bits(got)])

    def wanted(self, index: Shape, got: Any) -> str:
        return "the start of a whole window of x"

    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        starts = np.array([self._find(one, rng) for one in _bits(got)])
        return Draws(starts / self._starts, (starts + 1) / self._starts, 2 * FLOAT32_UNIT)

    def in_words(self, start: float, end: float) -> str:
        return f"put the window {100 * start:.3g}% to {100 * end:.3g}% of the way along its axis"

    def _find(self, window: Array, rng: np.random.Generator) -> Array | None:
        """One of the places where x has this window, each as likely as any other."""
        corner = (0,) * window.ndim
        places = rng.permutation(np.argwhere(self._windows[(..., *corner)] == window[corner]))
        while len(places):
            differs = self._windows[tuple(places[0])] != window
            if not differs.any():
                return places[0]
            at = np.unravel_index(differs.argmax(), window.shape)
            places = places[self._windows[(*places.T, *at)] == window[at]]
        return None


def _bits(array: Array) -> Array:
    """Equal for equal values. A move through another dtype may change the bits of a NaN."""
    if dtypes.is_float(array.dtype):
        array = np.where(array != array, np.array(np.nan, array.dtype), array)
    return np.ascontiguousarray(array).view(f"u{array.itemsize}")


def _as_rows(stacked: Array) -> Array:
    """Each row of each result as one value that can be sorted."""
    flat = stacked.reshape(*stacked.shape[:2], -1)
    return (flat if flat.shape[-1] == 1 else flat.view(f"V{flat[0, 0].nbytes}"))[..., 0]


def _smaller_later(ranks: Array) -> Array:
    """For each entry of each permutation, how many smaller ones follow it: its Lehmer code."""
    counts = np.zeros(ranks.shape, np.int64)
    rows, places = np.arange(len(ranks))[:, None], np.arange(ranks.shape[1])
    for bit in range(ranks.shape[1].bit_length()):
        # Of two ranks that agree above this bit, the one that lacks it is the smaller.
        order = np.argsort(ranks >> (bit + 1), -1, stable=True)
        has_bit = ranks[rows, order] >> bit & 1
        lacking = (1 - has_bit).cumsum(-1)
        last = np.minimum(places | (2 << bit) - 1, places[-1])
        counts[rows, order] += has_bit * (lacking[:, last] - lacking)
    return counts
