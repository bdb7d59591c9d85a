"""The clocks that time a batch of calls, on the host or on a GPU."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from nd4py.runner.bench.machine.caches import evict_caches
from nd4py.runner.results import Failure
from nd4py.runner.workers.worker import Worker

Thunk = Callable[[], Any]

_read_clock = partial(time.perf_counter)
"""Taken before any kernel is loaded, and not found by one that replaces every `perf_counter`."""


class Reading(NamedTuple):
    """The time of a batch of calls, and what the last one returned."""

    seconds: float
    returned: Any
    """What the last call gave, so that a timed call can be judged."""
    launch_seconds: float | None = None
    """On a GPU, what the host spent on starting the calls."""


class HostClock:
    """Wall-clock time, for kernels that have finished when they return."""

    warmup_seconds = 0.01
    sample_seconds = 0.00025
    """Thousands of clock ticks. A shared core changes speed from one millisecond to the next, so
    the two samples of a pair must lie closer than that."""
    resolution = time.get_clock_info("perf_counter").resolution

    def time(self, calls: Sequence[Thunk], lead_in: Sequence[Thunk] = ()) -> Reading:
        for call in lead_in:
            call()
        start = _read_clock()
        # The last call may be judged, so its caller must look like that of the others.
        for call in calls:
            returned = None
            returned = call()
        return Reading(max(_read_clock() - start, self.resolution), returned)

    def evict(self) -> None:
        evict_caches()


class DeviceClock(HostClock):
    """The time between two events on a GPU. Nothing is transferred between them."""

    warmup_seconds = 0.3
    """An idle GPU takes a few tenths of a second to raise its clocks."""
    sample_seconds = 0.01
    resolution = 5e-7

    def __init__(self, device: Any) -> None:
        self._device = device
        self._start, self._end = device.event(), device.event()
        self._overhead = 0.0
        self._overhead = min(self.time([lambda: None]).seconds for _ in range(10))

    def time(self, calls: Sequence[Thunk], lead_in: Sequence[Thunk] = ()) -> Reading:
        for call in lead_in:
            call()
        self._device.synchronize()
        self._start.record()
        launch = super().time(calls)
        self._device.synchronize()  # an event waits for its own stream alone
        self._end.record()
        seconds = self._end.seconds_since(self._start) - self._overhead
        return Reading(max(seconds, self.resolution), launch.returned, launch.seconds)

    def evict(self) -> None:
        self._device.flush_l2()


def now() -> float:
    """The host's clock, which all processes share."""
    return _read_clock()


def tampering(worker: Worker) -> Failure | None:
    """Reads a worker's clock between two readings of this process's, so no load can part them."""
    before, theirs, after = now(), worker.call(now), now()
    if before <= theirs <= after:
        return None
    worker.close()
    off = f"{before - theirs:.3g} s behind" if theirs < before else f"{theirs - after:.3g} s ahead"
    return Failure(kind="impossible-time", message=f"the clock that timed it was changed: {off}")


def yardstick() -> float:
    """The time of one fixed task. Between two reports, it tells how far the machine drifted."""
    start = now()
    total = 0
    for number in range(1000):
        total += number & 7
    return now() - start
