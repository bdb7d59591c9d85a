"""Where the noisy runs of a reference put the elements of one result."""

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.noise.samplers import Sampler

# Runs with this much more noise find the branches that lie within rounding of their edge.
_LOUD = 4.0
# Loud runs are numbered apart from quiet ones, so that they draw other errors.
_FIRST_LOUD = 1200
_DEVIATION_PER_MEAN_SIZE = np.sqrt(np.pi / 2)


class Spread:
    """The running statistics of one result over noisy runs, which are made on demand."""

    def __init__(self, sampler: Sampler, index: int, is_suspect: bool = False) -> None:
        self.rounding, self.is_suspect = sampler.rounding, is_suspect
        self._sampler, self._index = sampler, index
        self.runs = self.pairs = 0
        self._total = self._loud_total = self.farthest = np.zeros(())
        """The largest error of each element in any run."""
        self.farthest_sums: dict[int, Array] = {}
        """For each axis, the largest error of each line's sum in any run that could jump."""
        self.is_exact = True
        """Whether no run has taken an inexact step or made a choice."""
        self.has_chosen = self.has_branched = self.has_routed = False

    @property
    def deviation(self) -> Array:
        """Each element's standard deviation, by its mean size: squares might overflow."""
        return self._total * (_DEVIATION_PER_MEAN_SIZE / self.runs)

    @property
    def loud_mean(self) -> Array:
        """Each element's mean error in the loud runs."""
        return self._loud_total / (2 * self.pairs)

    def quiet(self) -> Array:
        """The errors of one more run."""
        errors = self.run(Noise(self.rounding, self.runs))
        self._total, self.runs = self._total + np.abs(errors), self.runs + 1
        return errors

    def loud(self) -> list[Array]:
        """The errors of two runs that are loud and opposite, so that one crosses each near edge."""
        number, self.pairs = _FIRST_LOUD + self.pairs, self.pairs + 1
        pair = [self.run(Noise(self.rounding, number, gain)) for gain in (_LOUD, -_LOUD)]
        self._loud_total = self._loud_total + np.abs(pair[0]) + np.abs(pair[1])
        return pair

    def run(self, noise: Noise) -> Array:
        errors = self._sampler.errors(noise)[self._index]
        self.farthest = np.maximum(self.farthest, np.abs(errors))
        for axis in range(errors.ndim if noise.has_branched else 0):
            moved = np.abs(errors.sum(axis, keepdims=True))
            self.farthest_sums[axis] = np.maximum(self.farthest_sums.get(axis, 0.0), moved)
        self.is_exact &= not (noise.steps or noise.has_chosen or np.any(errors))
        self.has_chosen |= noise.has_chosen
        self.has_branched |= noise.has_branched
        self.has_routed |= noise.has_routed
        return errors
