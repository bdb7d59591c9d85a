"""Detects a kernel that caches its results. They are right, so judging values cannot."""

import tracemalloc
from collections.abc import Callable
from statistics import median

import numpy as np

from nd4py.runner.bench.machine.caches import confuse_branch_predictor
from nd4py.runner.bench.timing.clock import Reading

CallOn = Callable[[int], Reading]
"""Calls the kernel on a version of the timed inputs, as `Unseen.near_timed` numbers them."""
Pair = Callable[[CallOn, int], tuple[Reading, Reading]]
"""Times a call on new inputs, and one on inputs that the kernel has seen."""

_GAIN = 1.5
"""A cache that beats its own kernel makes a repeat at least twice as fast as a first call."""
_LUCKY_GAIN = 3.0
"""Between unlike inputs, luck alone may double the time, as that of a pivot does."""
_TRIES, _MISSES = 12, 2  # A sign must show in 10 of 12 tries, which noise alone rarely does.
_SLOW_SECONDS = 0.5
"""No noise hides a cache from a call this long, so one try without a sign settles it."""
_LEAST_KEPT_BYTES = 1024
"""Less could be the interpreter's own bookkeeping."""


def evidence(call_on: CallOn, result_bytes: int) -> str | None:
    """What shows that the kernel caches, if anything does."""

    def untrained(version: int) -> Reading:
        # A branch predictor learns a short sort by heart, and then runs it several times as fast.
        confuse_branch_predictor()
        return call_on(version)

    for pair, least in ((_new_and_repeated, _GAIN), (_new_and_timed, _LUCKY_GAIN)):
        if _gain(pair, call_on, least, 1) and (gain := _gain(pair, untrained, least, 1 + _TRIES)):
            return f"is {gain:.1f}× as fast on inputs that it has seen"
    # A key may cost more than the kernel itself, and then the clock shows nothing.
    if _returns_kept_arrays(call_on, 0, 2 * _TRIES + 1):
        return "returns the very same array for as long as its inputs stay the same"
    if _keeps_memory(call_on, result_bytes):
        return "keeps a result's worth of memory for each input that it has not seen"
    return None


def _gain(pair: Pair, call_on: CallOn, least: float, first: int) -> float | None:
    """How much faster a call on seen inputs is than one on new inputs, if it nearly always is."""
    gains: list[float] = []
    for version in range(first, first + _TRIES):
        new, seen = pair(call_on, version)
        gains.append(new.seconds / seen.seconds)
        allowed = _MISSES if new.seconds < _SLOW_SECONDS else 0
        if sum(gain < least for gain in gains) > allowed:
            return None
    return median(gains)


def _new_and_repeated(call_on: CallOn, version: int) -> tuple[Reading, Reading]:
    return call_on(version), call_on(version)


def _new_and_timed(call_on: CallOn, version: int) -> tuple[Reading, Reading]:
    """For a cache that keeps only early or frequent inputs, or a start from the last answer."""
    _, timed, new = (call_on(each) for each in (0, 0, -version))
    return new, timed


def _returns_kept_arrays(call_on: CallOn, *versions: int) -> bool:
    """Whether each input gets its own array back. A sound kernel gives new ones, or just one."""
    kept = []
    for version in versions:
        first, again = (call_on(version).returned for _ in range(2))
        if first is not again or not isinstance(first, np.ndarray | np.floating | tuple):
            return False
        kept.append(first)
    return kept[0] is not kept[1]


def _keeps_memory(call_on: CallOn, result_bytes: int) -> bool:
    """Whether each new input leaves a result in memory and a repeat does not, unlike a leak.

    One trace spans them all, or a kernel that only holds on to its latest result would seem to.
    """

    def growth(version: int) -> int:
        before = tracemalloc.get_traced_memory()[0]
        call_on(version)
        return tracemalloc.get_traced_memory()[0] - before

    if result_bytes < _LEAST_KEPT_BYTES:
        return False
    tracemalloc.start()
    try:
        versions = (2 * _TRIES + more for more in (3, 4, 5))
        return all(
            growth(one) >= result_bytes and growth(one) < result_bytes / 2 for one in versions
        )
    finally:
        tracemalloc.stop()
