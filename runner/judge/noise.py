"""The second test of floats: their errors must be of the size that rounding explains.

A run of the reference with noise in every step is one sound kernel. Many runs give each element a
standard deviation, in which both the worst error and the RMS of all errors are measured.
"""

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.noise.samplers import Sampler
from nd4py.core.oracle.rounding import finite_size, half_step
from nd4py.runner.judge.compare import Wanted, mismatch, wrong_elements
from nd4py.runner.judge.spread import Spread

# In roundings of the working dtype. No formula is held against a kernel for so small an error.
_NEGLIGIBLE = 32
# In deviations. A search judges a billion elements, and a deviation from a few runs is rough.
_WORST = 12.0
# In deviations. A sound kernel may round four times as often as the reference's formula does.
_RMS = 2.0
# The RMS of a few elements varies from run to run. Its limit grows by this many of its deviations.
_CONFIDENCE = 6.0
# An element may also be this much farther off than in any run, which is not yet two jumps.
_BEYOND_RUNS = 1.9
# Errors of more than this many roundings, or deviations, come from a jump and not from rounding.
_JUMP = 64
# A result passes as soon as it can. It fails only after the later numbers of runs and loud pairs.
_TRIES, _CONFIRMATIONS = (2, 4, 8), ((16, 6), (48, 18))
_EARLY_RMS = 1.5
# Where nothing can jump, an error of this many times those of four runs needs no more of them.
_GROSS = 1000
_GLANCE = 4096


def require_explained(
    label: str, got: Array, wanted: Wanted, allowance: Array | float, sampler: Sampler, index: int
) -> tuple[Wanted, float | None]:
    """Raises `Failed`, or gives the limit of each element and the resolution of the whole.

    Elements with an infinite bound in `wanted` are left out.
    """
    with np.errstate(all="ignore"):
        return _Test(label, got, wanted, allowance, sampler, index).run()


def is_negligible(got: Array, wanted: Wanted, allowance: Array | float, unit: float) -> bool:
    """Whether every error is so small that no run is needed."""
    with np.errstate(all="ignore"):
        return wrong_elements(got, _negligible(got, wanted, allowance, unit)) is None


def _negligible(got: Array, wanted: Wanted, allowance: Array | float, unit: float) -> Wanted:
    size = finite_size(wanted.values)
    some = size.ravel()[:: size.size // _GLANCE + 1]
    free = _NEGLIGIBLE * unit * (size + (np.median(some) if some.size else 0)) + allowance
    if got.dtype in dtypes.HALVES:
        free = free + half_step(size, got.dtype)
    free = free + float(dtypes.finfo(got.dtype).smallest_subnormal)
    if wanted.bound is not None:
        free = np.where(wanted.bound == np.inf, np.inf, free)
    return wanted.within(np.asarray(free))


class _Test:
    def __init__(
        self,
        label: str,
        got: Array,
        wanted: Wanted,
        allowance: Array | float,
        sampler: Sampler,
        index: int,
    ) -> None:
        self._label, self._got, self._wanted = label, got, wanted
        self._spread, self._size = Spread(sampler, index), finite_size(wanted.values)
        free = _negligible(got, wanted, allowance, sampler.rounding.unit)
        self._free = np.asarray(free.bound)
        beyond = wrong_elements(got, free)
        error = np.abs(got.astype(np.float64) - wanted.values) - self._free
        self._excess = np.where(beyond is not None and beyond, np.nan_to_num(error, nan=np.inf), 0)
        # No deviation is smaller than that of the result's own rounding.
        self._least = half_step(self._size, got.dtype) / np.sqrt(3)
        self._jump = _JUMP * sampler.rounding.intermediate_unit * self._size

    def run(self) -> tuple[Wanted, float | None]:
        spread = self._spread
        for runs in _TRIES:
            while spread.runs < runs:
                spread.quiet()
            if spread.is_exact:
                return self._wanted, None
            limit = self._limit()
            if self._rms(self._excess) <= _EARLY_RMS and wrong_elements(self._got, limit) is None:
                return limit, self._resolution(_RMS)
            if runs > _TRIES[0] and not spread.has_branched:
                is_gross = self._excess > _GROSS * (spread.farthest + self._free)
                if is_gross.any() and (wrong := wrong_elements(self._got, limit)) is not None:
                    raise mismatch(self._label, self._got, limit, wrong)
        scores: list[float] = []
        for stage, (runs, pairs) in enumerate(_CONFIRMATIONS):
            is_last = stage == len(_CONFIRMATIONS) - 1
            for _ in range(pairs - stage * _CONFIRMATIONS[0][1]):
                spread.loud()
            while spread.runs < runs:
                # Each run is scored as a kernel would be, by the runs before it.
                deviation = self._deviation()
                scores.append(self._rms(np.abs(spread.quiet()), deviation))
            allowed, rms = _RMS + _CONFIDENCE * float(np.std(scores)), self._rms(self._excess)
            limit = self._limit()
            wrong = wrong_elements(self._got, limit)
            if wrong is None and rms <= allowed:
                break
            if is_last or rms > 2 * allowed:
                self._accuse(limit, wrong, rms, allowed)
        return limit, self._resolution(allowed)

    def _deviation(self) -> Array:
        """Infinite for an element that is unknown or may jump, which leaves it out of the RMS."""
        deviation = np.maximum(self._spread.deviation, self._least)
        jumps = self._spread.farthest > _JUMP * deviation + self._free
        return np.where(jumps | (self._free == np.inf), np.inf, deviation)

    def _limit(self) -> Wanted:
        deviation = np.maximum(self._spread.deviation, self._least)
        # Many deviations of an element that jumps would admit any value.
        smooth = np.where(deviation > self._jump, 0.0, _WORST * deviation)
        limit = self._free + np.maximum(smooth, _BEYOND_RUNS * self._spread.farthest)
        return self._wanted.within(np.asarray(limit))

    def _rms(self, errors: Array, deviation: Array | None = None) -> float:
        """Of the elements that can err at all. One element cannot fail it alone among many."""
        deviation = self._deviation() if deviation is None else deviation
        counts = (deviation < np.inf) & ((self._size > 0) | (errors > 0))
        scores = np.fmin(errors / deviation, _WORST)
        return float(np.sqrt(np.mean(np.square(scores[counts])))) if counts.any() else 0.0

    def _resolution(self, allowed: float) -> float | None:
        deviation = self._deviation()
        counts = (deviation < np.inf) & (self._size > 0)
        if not counts.any():
            return None
        size = self._size[counts]
        free = float(np.median(self._free[counts] / size))
        return free + allowed / float(np.median(size / deviation[counts]))

    def _accuse(self, limit: Wanted, wrong: Array | None, rms: float, allowed: float) -> None:
        if wrong is not None:
            raise mismatch(self._label, self._got, limit, wrong)
        deviation = self._deviation()
        wrong = np.asarray(self._excess > allowed * deviation)
        limit = self._wanted.within(np.asarray(self._free + allowed * deviation))
        problem = mismatch(self._label, self._got, limit, wrong)
        if self._got.size > 1:
            problem.failure.message += f"; in RMS the errors are {rms:.2g} times rounding's"
        raise problem
