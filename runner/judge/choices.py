"""Judges whole numbers against a user's reference, where rounding or a tie leaves a choice."""

from collections.abc import Iterator, Sequence

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.noise.samplers import Sampler
from nd4py.core.oracle.noise.ties import WAYS_TO_FOLLOW
from nd4py.runner.judge.compare import Wanted, compare, wrong_elements
from nd4py.runner.judge.spread import Spread

# A choice that one run in five makes is missed once in 50,000 times.
_PAIRS = 24


def require_valid_choice(
    label: str, got: Array, wanted: Wanted, sampler: Sampler, index: int, results: Sequence[Array]
) -> None:
    """Raises `Failed` unless some noisy run gives each value, or, for codes, lies beyond it."""
    if (wrong := wrong_elements(got, wanted)) is None:
        return
    spread, values = Spread(sampler, index), wanted.values
    off = got.astype(np.float64) - values
    is_seen, is_passed, may_repeat = ~wrong, ~wrong, _has_repeats(values)
    for errors in _runs(spread, sampler, results):
        is_seen = is_seen | ((errors == off) & (off != 0))
        is_passed = is_passed | (errors / np.where(off == 0, np.nan, off) >= 1)
        may_repeat = may_repeat | _has_repeats(values + errors)
        is_valid = is_seen if spread.has_chosen else is_passed
        if spread.has_chosen:  # Each of two places may hold an index of a tie, but not both.
            is_valid = is_valid & ~(wrong & _has_repeats(got) & ~may_repeat)
        if is_valid.all():
            return
    compare(label, got, Wanted(np.where(is_valid, got, values), wanted.bound))


def _runs(spread: Spread, sampler: Sampler, results: Sequence[Array]) -> Iterator[Array]:
    indices = [result for result in results if result.dtype.kind in "iu"]
    # Without noise, and then with only real rounding, each tie goes the kernel's way.
    for number in range(2 * WAYS_TO_FOLLOW):
        yield spread.run(Noise(sampler.rounding, number, 0.0, indices))
        if not spread.has_chosen:
            break
    for _ in range(0 if spread.is_exact else _PAIRS):
        yield from spread.loud()


def _has_repeats(array: Array) -> Array:
    """Marks each row that holds a value twice."""
    rows = np.sort(np.atleast_1d(array))
    repeats = (rows[..., 1:] == rows[..., :-1]).any(-1, keepdims=True)
    return repeats if array.ndim else repeats[0]
