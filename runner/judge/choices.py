"""Judges integers and float8s by a user's reference, where rounding or a tie leaves a choice."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.float8 import is_saturated
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.noise.ties import WAYS_TO_FOLLOW
from nd4py.runner.judge.compare import Wanted, compare, mismatch, wrong_elements
from nd4py.runner.judge.spread import Spread

# A choice that one run in five makes is missed once in 50,000 times.
_PAIRS = 24
# A sound kernel moves about as many codes as a noisy run does. Equal inputs move all or none.
_COUNTED_RUNS, _FEW, _TIMES_AS_MANY = 32, 32, 2


def require_valid_choice(
    label: str, got: Array, wanted: Wanted, spread: Spread, results: Sequence[Array]
) -> None:
    """Raises `Failed` unless some noisy run gives each value, or, for codes, lies beyond it."""
    is_float8 = dtypes.is_float8(got.dtype)
    wanted, in_codes = _rounded(got, wanted) if is_float8 else (wanted, np.asarray)
    if (wrong := wrong_elements(got, wanted)) is None:
        return
    values = wanted.values
    off = got.astype(np.float64) - values
    is_seen, is_passed, may_repeat = ~wrong, ~wrong, _repeats(values)
    for errors in map(in_codes, _runs(spread, results)):
        is_seen = is_seen | ((errors == off) & (off != 0))
        is_passed = is_passed | (errors / np.where(off == 0, np.nan, off) >= 1)
        is_valid = is_passed = is_passed | ~np.isfinite(errors)  # It overflowed on the way.
        # Each of two places may hold an index of a tie, but not both.
        if spread.has_chosen and not is_float8:
            may_repeat = may_repeat | _repeats(values + errors)
            is_valid = is_seen & ~(wrong & (_repeats(got) & ~may_repeat).any(0))
        if is_valid.all():
            break
    else:
        taken = got.astype(values.dtype) if is_float8 else got
        compare(label, got, Wanted(np.where(is_valid, taken, values), wanted.bound))
    if not spread.has_chosen and _are_too_many(int(np.count_nonzero(wrong)), spread, in_codes):
        problem = mismatch(label, got, wanted, wrong)
        problem.failure.message += "; each lies near a boundary, but rounding moves far fewer"
        raise problem


def _rounded(got: Array, wanted: Wanted) -> tuple[Wanted, Callable[[Array], Array]]:
    """The float8s that are due, and how far a run's errors move them: by whole steps."""
    saturate = is_saturated(got, wanted.values)

    def codes(values: Array) -> Array:
        return dtypes.convert(values, got.dtype, saturate).astype(np.float64)

    def moved(errors: Array) -> Array:
        is_moved = np.isfinite(errors) & (errors != 0)
        return np.where(is_moved, codes(wanted.values + errors) - due, errors)

    # An infinity that the code itself left is due as it is.
    due = np.where(np.isinf(wanted.values), wanted.values, codes(wanted.values))
    return Wanted(due, wanted.bound), moved


def _are_too_many(count: int, spread: Spread, in_codes: Callable[[Array], Array]) -> bool:
    """A kernel that truncates gives a code that is valid by itself, but does so far too often."""
    runs = (np.count_nonzero(in_codes(spread.quiet())) for _ in range(_COUNTED_RUNS))
    return count > _FEW and all(count > _FEW + _TIMES_AS_MANY * moved for moved in runs)


def _runs(spread: Spread, results: Sequence[Array]) -> Iterator[Array]:
    indices = [result for result in results if result.dtype.kind in "iu"]
    # Without noise, and then with only real rounding, each tie goes the kernel's way.
    for number in range(2 * WAYS_TO_FOLLOW):
        yield spread.run(Noise(spread.rounding, number, 0.0, indices))
        if not spread.has_chosen:
            break
    for _ in range(0 if spread.is_exact else _PAIRS):
        yield from spread.loud()


def _repeats(array: Array) -> Array:
    """For each axis, the elements whose line along it holds some value twice."""
    found = np.zeros((array.ndim, *array.shape), bool)
    for axis in range(array.ndim):
        found[axis] = (np.diff(np.sort(array, axis), axis=axis) == 0).any(axis, keepdims=True)
    return found
