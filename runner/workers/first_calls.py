"""Detects an unknown compiler: the first call of a new shape or layout is slow, the next quick.

A form is a kernel with the shapes, dtypes and storage of its arrays, and its arguments.
"""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from nd4py.runner.workers.watchdog import clock

_Value = TypeVar("_Value")
# A C compiler or an autotuner takes a few seconds. Any more, and each hang is long in showing.
_LONGEST_GRACE, _GRACE_IN_TIMEOUTS = 10.0, 10
# A second call may be somewhat quicker by warm caches alone.
_MUCH_QUICKER = 3
NOTICEABLE = 0.05
"""A first call that takes less may only have been held up by the machine."""


def usual_grace(timeout: float) -> float:
    """By how much the first call of a form may exceed `timeout`."""
    return min(_LONGEST_GRACE, _GRACE_IN_TIMEOUTS * timeout)


def spent_once(first: float, later: float) -> float:
    """The compilation in a first call, from its seconds and those of a later one."""
    return first - later if first > max(_MUCH_QUICKER * later, NOTICEABLE) else 0.0


class FirstCalls:
    """Times a process's kernel calls, and remembers which forms of call it has seen."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._kernel_seconds = self._longest = 0.0
        self.latest_seconds = 0.0
        """What the latest call took, known compilation apart."""

    @contextmanager
    def timed(
        self, form: Hashable, timeout: float, grace: float, array_bytes: int
    ) -> Iterator[None]:
        """Wraps one call of a kernel. It gets `grace` only if its form is new to this process."""
        is_new = hash(form) not in self._seen
        self._seen.add(hash(form))
        started = time.perf_counter() - clock.compile_seconds
        try:
            with clock.limit(timeout, array_bytes, grace=grace * is_new):
                yield
        finally:
            seconds = time.perf_counter() - clock.compile_seconds - started
            self.latest_seconds = seconds
            self._kernel_seconds += seconds
            self._longest = max(self._longest, seconds * is_new)

    def twice_if_slow(self, work: Callable[[], _Value], slow: float) -> tuple[list[_Value], float]:
        """What `work` gives each time, and the seconds that its kernel spent only the first time.

        It is done again if a first call in it took more than `slow`. No call then gets grace.
        """
        self._kernel_seconds = self._longest = 0.0
        values = [work()]
        if self._longest <= slow or clock.retiring:
            return values, 0.0
        first, self._kernel_seconds = self._kernel_seconds, 0.0
        values.append(work())
        return values, spent_once(first, self._kernel_seconds)


first_calls = FirstCalls()
