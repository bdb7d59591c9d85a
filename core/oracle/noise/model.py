"""The rounding errors of one noisy run."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.oracle.float8 import Casts
from nd4py.core.oracle.rounding import Rounding, finite_size

# A rounding errs by up to half a step, which over a binade is this share of the unit roundoff.
_MEAN_HALF_STEP = 0.75
_MOST_LANES = 64  # A kernel's partial sums: those of a few vectors, or of a warp or two.
# In roundings. Terms of order one may cancel in a kernel's formula, as in 1 - tanh² for sech².
_CANCELLED = 4
# For steps that are not followed: the roundings of a formula, and of a sum for each equal term.
_UNSEEN, _UNSEEN_HALVES, _PER_EQUAL_TERM = 8, 2, 0.3
_GLANCE = 4
ACCUMULATOR = 16
"""A value at the end of this many additions is a sum, which no kernel may keep in a half type."""


class Noise:
    """Draws the errors of one run, and notes what the run met.

    Runs take turns at being coherent. Equal values then get equal errors, as they do from real
    rounding, so that errors which share a sign add up.
    """

    def __init__(
        self, rounding: Rounding, number: int, gain: float = 1.0, chosen: Sequence[Array] = ()
    ) -> None:
        """`gain` scales every error. `chosen` are indices that the run follows at a tie."""
        self.rounding, self.number, self.gain, self.chosen = rounding, number, gain, chosen
        self.is_coherent = number % 2 == 1
        self.rng = np.random.default_rng(number)
        self.steps = 0
        """The inexact steps so far."""
        self.most_steps = math.inf
        self.has_overflowed = self.has_chosen = self.has_called_a_function = False
        self.has_branched = False
        """Whether a float was compared or rounded to a whole number, so that a result may jump."""
        self.has_routed = False
        """Whether a gradient went to the winner of a ranking, and so may go to any that ties."""
        self.has_escaped = False
        """Whether values went where their steps cannot be followed."""
        self.casts = Casts()

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > self.most_steps:
            raise RuntimeError("too many steps to follow")

    def shaken(self, value: Array, width: Any) -> Array:
        """`value` with a random error of up to `width`."""
        return value + width * self._shares(value, self.rounding.unit)

    def scattered(self, value: Array, width: Any) -> Array:
        """As `shaken`, but equal values part too, since nothing is known of their steps."""
        return value + self.gain * width * self.rng.uniform(-1, 1, np.shape(value))

    @property
    def cancelled(self) -> float:
        """What another formula may lose where it has terms of order one."""
        return _CANCELLED * self.rounding.unit

    def unseen_share(self, terms: int, is_stored: bool = True) -> float:
        """The relative error of steps that are not followed, with sums of this many terms."""
        rounding = self.rounding
        roundings = _UNSEEN + 2 * math.sqrt(terms) + self.is_coherent * _PER_EQUAL_TERM * terms
        coarse = rounding.intermediate_unit if is_stored else 0.0
        if rounding.precision is not None:
            coarse += float(rounding.operand_step(np.ones(())))
        return roundings * rounding.unit + _UNSEEN_HALVES * coarse

    def stored(self, value: Array, size: Array | None = None) -> Array:
        """`value`, once it has been kept in a half type, or a part of it that has this `size`."""
        size = finite_size(value) if size is None else size
        return self.kept(value, self.rounding.of_storing(size), self.rounding.intermediate_unit)

    def kept(self, value: Array, worst: Array, unit: float) -> Array:
        """`value`, after one rounding of this unit, which errs by `worst` at the most."""
        worst = np.where(are_whole(value, 1 / unit), 0.0, worst) if may_be_whole(value) else worst
        return value + _MEAN_HALF_STEP * worst * self._shares(value, unit)

    def truncated(self, value: Array, step: Array) -> Array:
        """`value`, moved towards zero by up to `step`, as matrix units cut their operands."""
        lost = step * (self.gain + self._shares(value, self.rounding.unit)) / 2
        return np.where(step < np.inf, value - np.sign(value) * lost, np.nan)

    def signs(self, shape: Shape) -> Array:
        """Signs that part the terms of a sum as a kernel may: at one place, in lanes, or anyhow."""
        way = self.number // 2 % 3
        signs = np.ones((), np.float32)
        for size in shape:
            places = np.arange(size)
            if way == 0:
                side = places < self.rng.uniform(0.25, 0.75) * size
            elif way == 1:
                side = self.rng.random(size) < 0.5
            else:
                lanes = 2 ** self.rng.integers(min(size, _MOST_LANES).bit_length() or 1)
                side = places // lanes % 2 == 0
            signs = np.multiply.outer(signs, np.where(side, np.float32(1), np.float32(-1)))
        return signs

    def _shares(self, value: Array, unit: float) -> Array:
        """Draws from `-gain` to `gain`. A coherent run instead rounds to a shifted grid."""
        if self.is_coherent:
            phase = np.frexp(finite_size(value))[0] / unit + self.rng.random()
            return (np.rint(phase) - phase) * (2 * self.gain)
        return (self.rng.random(np.shape(value), np.float32) - 0.5) * (2 * self.gain)


def may_be_whole(value: Any) -> bool:
    """A quick look at the first elements. Only a quantiser's codes and counts are all whole."""
    first = np.asarray(value).flat[:_GLANCE]
    return bool((first == np.rint(first)).all())


def are_whole(value: Any, largest: float) -> Array:
    """Such numbers are held exactly. With noise, a cast to an integer would take one off them."""
    return np.asarray((value == np.rint(value)) & (np.abs(value) <= largest))
