"""The second test of floats: their errors must be of the size that rounding explains.

A run of the reference with noise in every step is one sound kernel. Many runs give each element a
standard deviation, in which both the worst error and the RMS of all errors are measured.
"""

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.oracle.rounding import finite_size, half_step
from nd4py.runner.errors import Failed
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
# A deviation of this many roundings, or a run's error of this many deviations, comes from a jump.
_JUMP, _LOUD_JUMP = 64, 24
_JUMPED_ROW = 0.25
# A jump of this many times the element's mean error is rare, as at a tie among more than three.
_RARE = 3
# A result passes as soon as it can. It fails only after the later numbers of runs and loud pairs.
_TRIES, _CONFIRMATIONS = (1, 2, 4, 8), ((16, 0), (16, 6), (48, 18))
# Below `_RMS`, since a deviation from a few runs may be too large.
_EARLY_RMS = 1.5
# Where nothing can jump, an error of so many times the largest of so many runs needs no more.
_GROSS = {4: 1000, 8: 30, 16: 12}
# While a failure is shrunk. The case that it ends with is then judged in full.
_SUSPECT_RUNS, _SUSPECT_GROSS = 2, 24
_GLANCE = 4096  # elements are enough for a median


def require_explained(
    label: str,
    got: Array,
    wanted: Wanted,
    allowance: Array | float,
    spread: Spread,
    of_whole: float | None = None,
) -> tuple[Wanted, float | None]:
    """Raises `Failed`, or gives the limit of each element and the resolution of the whole.

    Elements with an infinite bound in `wanted` are left out. `of_whole` is as for `negligible`.
    """
    with np.errstate(all="ignore"):
        return _Test(label, got, wanted, allowance, spread, of_whole).run()


@np.errstate(all="ignore")
def negligible(
    got: Array, wanted: Wanted, allowance: Array | float, unit: float, of_whole: float | None = None
) -> Wanted:
    """The limits within which an error is so small that no run is needed.

    For a part of a result, `of_whole` is the typical size of an element of the whole.
    """
    size = finite_size(wanted.values)
    usual = typical_size(size) if of_whole is None else of_whole
    free = negligible_error(size, usual, got.dtype, unit) + allowance
    if wanted.bound is not None and not wanted.bound.max(initial=0) < np.inf:
        free = np.where(wanted.bound == np.inf, np.inf, free)
    return wanted.within(np.asarray(free))


def negligible_error(size: Array, usual: float, dtype: DType, unit: float) -> Array:
    free = _NEGLIGIBLE * unit * size
    free += _NEGLIGIBLE * unit * usual + float(dtypes.finfo(dtype).smallest_subnormal)
    return free + half_step(size, dtype) if dtypes.is_narrow(dtype) else free


def typical_size(values: Array) -> float:
    """The median magnitude of a sample, in which what is not finite counts as zero."""
    return _median(finite_size(_glance(values)))


def _typical(array: Array) -> float:
    """The median magnitude of a sample of the finite elements."""
    some = _glance(array)
    return _median(some[some < np.inf])


def _glance(array: Array) -> Array:
    return np.abs(np.asarray(array).flat[:: array.size // _GLANCE + 1], dtype=np.float64)


def _median(some: Array) -> float:
    some = np.sort(some)
    return float(some[(some.size - 1) // 2] / 2 + some[some.size // 2] / 2) if some.size else 0.0


class _Test:
    def __init__(
        self,
        label: str,
        got: Array,
        wanted: Wanted,
        allowance: Array | float,
        spread: Spread,
        of_whole: float | None,
    ) -> None:
        self._is_part = of_whole is not None
        self._label, self._got, self._wanted = label, got, wanted
        self._spread, self._size = spread, finite_size(wanted.values)
        free = negligible(got, wanted, allowance, spread.rounding.unit, of_whole)
        self._free = np.asarray(free.bound)
        beyond = wrong_elements(got, free)
        error = np.abs(got.astype(np.float64) - wanted.values) - self._free
        self._excess = np.where(beyond is not None and beyond, np.nan_to_num(error, nan=np.inf), 0)
        # No deviation is smaller than that of the result's own rounding.
        self._least = half_step(self._size, got.dtype) / np.sqrt(3)
        self._jump = (
            _JUMP * spread.rounding.intermediate_unit * (self._size + typical_size(self._size))
        )

    def run(self) -> tuple[Wanted, float | None]:
        spread = self._spread
        for runs in _TRIES:
            while spread.runs < runs:
                spread.quiet()
            if spread.is_exact and self._wanted.bound is None and runs == 1:
                continue  # Only a coherent run rounds what is compared.
            if spread.is_exact:
                return self._wanted, None
            deviation = self._deviation()
            limit = self._limit(deviation)
            wrong = wrong_elements(self._got, limit)
            if wrong is None and self._rms(self._excess, deviation) <= _EARLY_RMS:
                return limit, self._resolution(
                    _RMS + _CONFIDENCE / np.sqrt(self._got.size or 1), deviation
                )
            # The later tests allow more to fewer elements, so a part leaves them to the whole.
            if self._is_gross() or (self._is_part and runs == _TRIES[-1]):
                raise self._accusation(limit, wrong, deviation, _RMS)
        return self._confirmed()

    def _confirmed(self) -> tuple[Wanted, float | None]:
        spread, scores = self._spread, []
        for runs, pairs in _CONFIRMATIONS:
            while spread.runs < runs:
                # Each run is scored as a kernel would be, by the runs before it.
                deviation = self._deviation()
                scores.append(self._rms(np.abs(spread.quiet()), deviation))
            while spread.pairs < pairs:
                spread.loud()
            deviation, allowed = self._deviation(), _RMS + _CONFIDENCE * float(np.std(scores))
            limit, rms = self._limit(deviation), self._rms(self._excess, deviation)
            wrong = wrong_elements(self._got, limit)
            if wrong is None and rms <= allowed:
                self._require_conserved()
                return limit, self._resolution(allowed, deviation)
            if self._is_gross() or (rms > 2 * allowed and (pairs or not spread.has_branched)):
                break
        raise self._accusation(limit, wrong, deviation, allowed)

    def _require_conserved(self) -> None:
        """Jumps that cancel along a line in every run must do so in the kernel too.

        Tied maxima may share their gradient in any way, but may not each take all of it.
        """
        errors = self._got.astype(np.float64) - self._wanted.values
        for axis, moved in self._spread.farthest_sums.items():
            jump = self._spread.farthest.max(axis, keepdims=True, initial=0)
            slack = self._free.sum(axis, keepdims=True) + _WORST * moved
            lost = np.abs(errors.sum(axis, keepdims=True))
            wrong = np.asarray((slack < jump) & (lost > slack) & (self._excess > 0))
            if wrong.any():
                problem = mismatch(self._label, self._got, self._wanted.within(self._free), wrong)
                problem.failure.message += "; a tie may be shared in any way, but must add up"
                raise problem

    def _is_gross(self) -> bool:
        spread = self._spread
        if spread.is_suspect and spread.runs == _SUSPECT_RUNS:
            if spread.has_branched:
                spread.loud()
            return bool((self._excess > _SUSPECT_GROSS * (spread.farthest + self._free)).any())
        if spread.has_branched or spread.runs not in _GROSS:
            return False
        return bool((self._excess > _GROSS[spread.runs] * (spread.farthest + self._free)).any())

    def _deviation(self) -> Array:
        """Each element's deviation. It is infinite, and so left out, if unknown or near a jump."""
        deviation = np.maximum(self._spread.deviation, self._least)
        if (bound := self._wanted.bound) is not None and self._spread.runs < _TRIES[-1]:
            # A few runs leave some elements nearly still. The bound says how far they should move.
            deviation = np.fmax(deviation, _typical(deviation / bound) * bound / 2)
        jumps = self._reach() > _LOUD_JUMP * deviation + self._free
        if self._spread.has_routed:  # A kernel breaks all its ties one way, and the runs do not.
            jumps = jumps | (deviation > self._jump + self._free)
        if jumps.ndim and jumps.size:  # One choice moves a whole row, and some of it only a little.
            jumps = jumps | (jumps.mean(-1, keepdims=True) > _JUMPED_ROW)
        return np.where(jumps | (self._free == np.inf), np.inf, deviation)

    def _reach(self) -> Array:
        """How far each element may jump.

        The runs show only some of the ways to break a wide tie. So a gradient that jumps rarely
        may do so anywhere along its lines.
        """
        reach = farthest = self._spread.farthest
        if self._spread.has_routed and self._spread.pairs:
            is_rare = farthest > np.maximum(_RARE * self._spread.loud_mean, self._jump + self._free)
            for axis in range(farthest.ndim):
                rare = farthest.max(axis, keepdims=True, initial=0, where=is_rare)
                reach = np.maximum(reach, rare)
        return reach

    def _limit(self, deviation: Array) -> Wanted:
        # Many deviations of an element that jumps would admit any value.
        smooth = np.where(deviation > self._jump, 0.0, _WORST * deviation)
        limit = self._free + np.maximum(smooth, _BEYOND_RUNS * self._reach())
        return self._wanted.within(np.asarray(limit))

    def _rms(self, errors: Array, deviation: Array) -> float:
        """The RMS error over the elements that can err. One among many cannot fail it alone."""
        counts = (deviation < np.inf) & ((self._size > 0) | (errors > 0))
        scores = np.fmin(errors / deviation, _WORST)
        return float(np.sqrt(np.mean(np.square(scores[counts])))) if counts.any() else 0.0

    def _resolution(self, allowed: float, deviation: Array) -> float | None:
        """It takes half the elements past twice the limit, as a few runs give a rough deviation."""
        return _typical((self._free + 2 * allowed * deviation) / self._size) or None

    def _accusation(
        self, limit: Wanted, wrong: Array | None, deviation: Array, allowed: float
    ) -> Failed:
        if wrong is not None:
            return mismatch(self._label, self._got, limit, wrong)
        wrong = np.asarray(self._excess > allowed * deviation)
        limit = self._wanted.within(np.asarray(self._free + allowed * deviation))
        problem = mismatch(self._label, self._got, limit, wrong)
        if self._got.size > 1:
            rms = self._rms(self._excess, deviation)
            problem.failure.message += f"; in RMS the errors are {rms:.2g} times rounding's"
        return problem
