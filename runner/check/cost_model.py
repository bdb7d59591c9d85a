"""Learns how long calls take, so that a hunt spends its budget on calls that fit in it."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from nd4py.core.arrays.types import Array

# What any call costs to make, in units of work. Without it, an empty call would bar all others.
_FIXED_WORK = 1000
_NEAR_OCTAVES = 5  # A call over 32 times smaller says little of this one.
# Orders of magnitude, and no more.
_CALL_SECONDS, _ELEMENT_SECONDS, _WORK_SECONDS = 1e-3, 1e-7, 1e-9
# Of a call's time, this share is taken to grow with its sizes even where none was seen to.
_LEAST_GROWING = 0.05


class CostModel:
    """Predicts a call's time, for each longest axis apart: short rows can cost far more."""

    def __init__(self) -> None:
        self._rates: dict[str | None, dict[int, deque[float]]] = defaultdict(dict)

    def record(self, axis: str | None, work: float, seconds: float) -> None:
        for key in {None, axis}:
            rates = self._rates[key].setdefault(_octave(work), deque(maxlen=4))
            rates.append(seconds / (work + _FIXED_WORK))

    def predict(self, axis: str | None, work: float) -> float:
        """The likely seconds, from the largest earlier calls that were no larger."""
        top = _octave(work)
        for key, bottom in ((axis, top - _NEAR_OCTAVES), (None, 0)):
            rates = self._rates[key]
            if octaves := sorted(octave for octave in rates if bottom <= octave <= top):
                # One call that the machine held up must not bar all the larger ones.
                return (work + _FIXED_WORK) * min(min(rates[octave]) for octave in octaves[-2:])
        return 0.0


class TimedSizes:
    """The time of a call from those of others, where only their sizes are known.

    The cost is taken to be at most linear in each size, and at worst quadratic in one of them.
    """

    def __init__(self) -> None:
        self.quickest = 0.0
        """What any call costs."""
        self._rows: dict[tuple[int, ...], int] = {}
        self._logs: Array = np.empty((0, 0))
        self._seconds: Array = np.empty(0)

    def record(self, sizes: Mapping[str, int], seconds: float) -> None:
        """Of calls with much the same sizes the quickest counts, as the machine may hold one up."""
        row = self._rows.setdefault(_cell(sizes), len(self._rows))
        if row == len(self._seconds):
            self._logs = np.vstack([self._logs.reshape(row, len(sizes)), _logs(sizes)])
            self._seconds = np.append(self._seconds, seconds)
        elif seconds < self._seconds[row]:
            self._logs[row], self._seconds[row] = _logs(sizes), seconds
        self.quickest = float(self._seconds.min())

    def has_timed(self, sizes: Mapping[str, int]) -> bool:
        return _cell(sizes) in self._rows

    def at_most(self, sizes: Mapping[str, int]) -> float:
        if not self._rows:
            return 0.0
        doublings = (_logs(sizes) - self._logs).clip(0)
        return self._grown(doublings.sum(1) + doublings.max(1, initial=0))

    def likely(self, sizes: Mapping[str, int], is_hopeful: bool = False) -> float:
        """`is_hopeful` lets the sizes that are shorter make up for those that are longer."""
        if not self._rows:
            return 0.0
        doublings = _logs(sizes) - self._logs
        return self._grown((doublings if is_hopeful else doublings.clip(0)).sum(1).clip(0))

    def _grown(self, doublings: Array) -> float:
        growing = np.maximum(self._seconds - self.quickest, _LEAST_GROWING * self._seconds)
        return self.quickest + float((growing * np.exp2(doublings)).min())


class Allowance:
    """A budget of seconds on the clock `now`, counted from when it is made."""

    def __init__(self, now: Callable[[], float], seconds: float) -> None:
        self._now, self._seconds, self._start = now, seconds, now()

    @property
    def used(self) -> float:
        return self._now() - self._start

    @property
    def is_spent(self) -> bool:
        return self.used >= self._seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        used = self.used
        yield
        self._start = self._now() - used


def nominal_seconds(elements: int, work: float) -> float:
    """Roughly what a call takes to make and judge, but the same on every machine."""
    return _CALL_SECONDS + elements * _ELEMENT_SECONDS + work * _WORK_SECONDS


def _logs(sizes: Mapping[str, int]) -> Array:
    return np.log2([max(size, 1) for _, size in sorted(sizes.items())])


def _cell(sizes: Mapping[str, int]) -> tuple[int, ...]:
    """The same for sizes within half an octave."""
    return tuple(int(2 * log) for log in _logs(sizes))


def _octave(work: float) -> int:
    return int(work).bit_length()
