"""Tests whether draws are uniform and independent, with a bound on the chance of a false alarm.

Every test counts how many of some independent trials had an event of known probability. Chernoff's
bound says how seldom chance strays as far, at any number of trials, and even where the trials'
probabilities differ. The bounds of all the tests are added. Where a draw's slack leaves open
whether it had the event, it counts in the kernel's favour.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.distributions.base import Distribution, Draws

_TAILS = 2.0 ** -np.arange(6, 17)
_EDGES = np.unique([*np.linspace(0, 1, 33), *_TAILS, *(1 - _TAILS)])
_QUANTILES = (1 / 16, 1 / 4, 1 / 2, 3 / 4, 15 / 16)
_FEWEST_TRIALS = 16  # Fewer could hardly be decisive, and would only add to the number of tests.
_RARE = 0.6  # The repeat of a likelier outcome says little.
_NEARLY = 0.6
_STORED_SLACK = 2.0**-21  # Places are held in float32.


class Deviation(NamedTuple):
    """The most surprising count of all the tests."""

    chance: float
    """A sound kernel shows as great a surprise, in any of the tests, at most this often."""
    words: str


class _Tests(NamedTuple):
    """Some counts that are each known to lie between `least` and `most`. The fields broadcast."""

    least: Any
    most: Any
    trials: Any
    probability: Any
    words: Callable[..., str]
    """From a test's index to what was counted."""


class _Placed(NamedTuple):
    """Draws, each with a range that holds a point which is uniform if the kernel is sound."""

    start: Array
    end: Array
    slack: Array
    low: Array
    high: Array


def worst_deviation(
    distribution: Distribution, draws: Draws, period: int, rng: np.random.Generator
) -> Deviation:
    """`period` is a distance at which to compare elements. It must not depend on these draws."""
    start, end, slack = np.broadcast_arrays(*(np.asarray(one, np.float32) for one in draws[:3]))
    point = start + rng.random(start.shape, np.float32) * (end - start)
    slack = slack + np.float32(_STORED_SLACK)
    placed = _Placed(start, end, slack, point - slack, point + slack)
    families = [
        _all_together(distribution, placed),
        *_by_position(distribution, placed),
        *_in_pairs(placed, period),
        *_repeats(draws),
    ]
    surprises = [_surprise(*family[:4]) for family in families]
    greatest = max(surprise.max() for surprise in surprises)
    # The plainest tests come first, and any that is nearly as surprising tells the story.
    family, index = next(
        (family, tuple(np.argwhere(is_near)[0]))
        for family, surprise in zip(families, surprises, strict=True)
        if (is_near := surprise >= _NEARLY * greatest).any()
    )
    least, most, trials, probability = (one[index] for one in np.broadcast_arrays(*family[:4]))
    wanted = trials * probability
    count = f"at least {least:,}" if least > wanted else f"at most {most:,}"
    count = "all" if least == trials else count if most else "none"
    about = f"{wanted:,.0f}" if wanted >= 10 else f"{wanted:.2g}"
    words = f"{count} of {trials:,} {family.words(*index)}, wanted about {about}"
    # Each count may stray either way.
    tests = 2 * sum(surprise.size for surprise in surprises)
    return Deviation(min(tests * math.exp(-greatest), 1.0), words)


def likeliest_period(draws: Draws) -> int:
    """The distance, in row-major order, at which the draws of one call are most alike."""
    middle = np.ravel(draws.start + draws.end) - 1
    if middle.size < 3:
        return 1
    spectrum = np.fft.rfft(middle, 1 << (2 * middle.size - 1).bit_length())
    return 2 + int(np.abs(np.fft.irfft(np.abs(spectrum) ** 2)[2 : middle.size]).argmax())


def _surprise(least: Any, most: Any, trials: Any, probability: Any) -> Array:
    """Chernoff's exponent: `trials` times the divergence of the observed rate from the due one."""
    wanted = np.asarray(trials * probability, np.float64)
    count = np.clip(wanted, least, most)

    def term(seen: Array, due: Array) -> Array:
        return np.where(seen > 0, seen * np.log(seen / due), 0.0)

    return np.atleast_1d(term(count, wanted) + term(trials - count, trials - wanted)).clip(0)


@cache
def _ranges(split: float | None) -> tuple[Array, Array, Array]:
    """Edges, and each pair of them. Ranges at an end come first, and those with round edges."""
    edges = _EDGES if split is None else np.array([0, split, 1])
    first, last = np.triu_indices(len(edges), 1)
    fineness = np.array([float(edge).as_integer_ratio()[1] for edge in edges], np.float64)
    is_inner = (first > 0) & (last < len(edges) - 1)
    widths = edges[last] - edges[first]
    order = np.lexsort([widths, fineness[first] * fineness[last], is_inner])
    return edges, first[order], last[order]


def _all_together(distribution: Distribution, placed: _Placed) -> _Tests:
    """The draws in each range between two edges."""
    edges, first, last = _ranges(distribution.split)
    surely, possibly = (np.sort(one, None).searchsorted(edges) for one in (placed.high, placed.low))
    for below in (surely, possibly):
        below[0], below[-1] = 0, placed.low.size
    return _Tests(
        surely[last] - possibly[first],
        possibly[last] - surely[first],
        placed.low.size,
        edges[last] - edges[first],
        lambda at: f"draws {distribution.in_words(*edges[[first[at], last[at]]])}",
    )


def _by_position(distribution: Distribution, placed: _Placed) -> Iterator[_Tests]:
    """The draws at each element, in each slice, and in the last slices of each axis."""
    calls, *shape = placed.low.shape
    edges = _QUANTILES if distribution.split is None else (distribution.split,)
    counts = np.array([[(one < e).sum(0) for e in edges] for one in (placed.high, placed.low)])

    def tests(counts: Array, trials: Any, where: Callable[[int], str]) -> _Tests:
        def words(edge: int, at: int) -> str:
            return f"draws {where(at)} {distribution.in_words(0, edges[edge])}"

        return _Tests(counts[0], counts[1], trials, np.array(edges)[:, None], words)

    def element(at: int) -> str:
        return f"at {[int(one) for one in np.unravel_index(at, shape)]}"

    def index(axis: int, at: int) -> str:
        return f"at index {at} of axis {axis}"

    def last(axis: int, at: int) -> str:
        return f"in the last {2 << at} places of axis {axis}"

    if calls >= _FEWEST_TRIALS and math.prod(shape) > 1:
        yield tests(counts.reshape(2, len(edges), -1), calls, element)
    for axis, size in enumerate(shape):
        slices = counts.sum(tuple(2 + other for other in range(len(shape)) if other != axis))
        trials = placed.low.size // size
        if size > 1 and trials > calls and trials >= _FEWEST_TRIALS:
            yield tests(slices, trials, partial(index, axis))
        if size > 2:
            lengths = 2 << np.arange((size - 1).bit_length() - 1)
            tails = slices[..., ::-1].cumsum(-1)[..., lengths - 1]
            yield tests(tails, trials * lengths, partial(last, axis))


def _in_pairs(placed: _Placed, period: int) -> Iterator[_Tests]:
    """Whatever one draw was, another falls in any range as often as that range is wide."""
    for axis, size in enumerate(placed.low.shape):
        if size > 1:
            other = f"their neighbour along axis {axis - 1}" if axis else "that of the call before"
            yield from _paired(placed, axis, 1, other)
    if 1 < period < placed.low[0].size:
        flat = _Placed(*(one.reshape(len(one), -1) for one in placed))
        yield from _paired(flat, 1, period, f"the one {period:,} elements before")


def _paired(placed: _Placed, axis: int, distance: int, other: str) -> Iterator[_Tests]:
    firsts = np.arange(placed.low.shape[axis] - distance)
    firsts = firsts[firsts // distance % 2 == 0]  # No draw is in two pairs.
    start, end, slack = (one.take(firsts, axis) for one in placed[:3])
    low, high = (one.take(firsts + distance, axis) for one in placed[3:])

    def tests(start: Array, end: Array, words: str) -> _Tests:
        widths = np.minimum(end, 1).astype(np.float64) - np.maximum(start, 0)
        is_rare = widths <= _RARE
        trials = np.count_nonzero(is_rare)
        inside = np.count_nonzero(is_rare & (low >= start) & (high <= end))
        touching = np.count_nonzero(is_rare & (high >= start) & (low <= end))
        probability = widths.sum(where=is_rare) / max(trials, 1)
        return _Tests([inside], touching, trials, probability, lambda at: words)

    yield tests(start - 2.5 * slack, end + 2.5 * slack, f"draws were the same as {other}")
    quarter = np.floor((start + end) * 2).clip(0, 3) / 4
    yield tests(quarter, quarter + 0.25, f"draws were in the same quartile as {other}")


def _repeats(draws: Draws) -> Iterator[_Tests]:
    """Among outcomes that share one range, none may come more often than its chance."""
    if draws.outcome is None or draws.chance is None or len(draws.outcome) < 2:
        return
    chance = draws.chance[:-1:2]
    is_open = chance < 1
    trials = np.count_nonzero(is_open)
    same = np.count_nonzero(is_open & (draws.outcome[:-1:2] == draws.outcome[1::2]))
    probability = chance.sum(where=is_open, dtype=np.float64) / max(trials, 1)
    words = "draws were the same as that of the call before"
    yield _Tests([same], trials, trials, probability, lambda at: words)
