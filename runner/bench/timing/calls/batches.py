"""Makes a contender's calls back to back, and judges the last as it was when it returned."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nd4py.runner.bench.timing.calls.deferred import is_complete, reader_for
from nd4py.runner.bench.timing.calls.loops import repeated
from nd4py.runner.bench.timing.calls.pokes import Pokes
from nd4py.runner.bench.timing.clock import HostClock, Reading, Thunk
from nd4py.runner.errors import Failed, failed
from nd4py.runner.execute.trial import Trial

_SHORT_SECONDS, _LEAST_SPACING = 1e-5, 8
"""A poke takes about 100 ns. Shorter calls get one in this time, and in no fewer calls."""


class Read(NamedTuple):
    """What a call returned, and the arrays that reading it gave."""

    returned: Any
    arrays: Sequence[Any]


class Outcome(NamedTuple):
    """What a call returned, and the bytes of its results at that moment."""

    returned: Any
    snapshot: list[bytes]


class Batches:
    """The calls of a trial that has passed once."""

    def __init__(self, trial: Trial, clock: HostClock) -> None:
        self._trial, self._clock = trial, clock
        self.is_stateful = any(not entry.was_blank for entry in trial.writable)
        homes = [id(entry.buffer.array) for entry in trial.writable]
        self._has_own_results = any(id(result) not in homes for result in trial.results)
        self.reader: Callable[[Any], Sequence[Any]] | None = None
        """Reads each call's result on the clock, once one has been seen to need it."""
        self.call_seconds = math.inf

    def run(self, count: int, pokes: Pokes, is_judged: bool = False, lead_in: int = 0) -> Reading:
        """Times `count` calls among pokes. One that is to be judged has the inputs' own values."""
        if self.is_stateful:
            return self._run_apart(count, pokes, is_judged)
        fitting = _SHORT_SECONDS / self.call_seconds
        spacing = max(round(fitting), _LEAST_SPACING) if fitting > 1 else 1
        writes, undo = pokes.series((lead_in + count) // spacing + 3)
        call = self.whole(self._trial)

        def loop(calls: int) -> Thunk:
            return call if spacing == 1 else repeated(call, calls)

        def steps(calls: int) -> list[Thunk]:
            whole, rest = divmod(calls, spacing)
            loops = [loop(spacing)] * whole + [loop(rest)] * bool(rest)
            return [step for each in loops for step in (writes.pop(), each)]

        earlier = steps(lead_in)
        timed = [*steps(count - 1), undo if is_judged else writes.pop(), loop(1)]
        try:
            return self.time(timed, earlier)
        finally:
            undo()

    def whole(self, trial: Trial) -> Thunk:
        """The call, with whatever its result needs before it can be read."""
        invoke, read = trial.invoke, self.reader
        return invoke if read is None else lambda: ((returned := invoke()), read(returned))

    def time(self, steps: Sequence[Thunk], lead_in: Sequence[Thunk] = ()) -> Reading:
        """Times steps, the last of which is a `whole` call. A deferred result is then read too."""
        reading = self._clock.time(steps, lead_in)
        contender, returned = self._trial.contender, reading.returned
        if self.reader is not None:
            return reading._replace(returned=Read(*returned))
        if contender.is_library or not self._has_own_results:
            return reading
        if is_complete(returned, contender.memory.is_host):
            return reading
        self.reader = reader_for(returned, contender)
        late = self._clock.time([lambda: contender.collect(returned)])
        return Reading(reading.seconds + late.seconds, Read(returned, late.returned))

    def outcome(self, returned: Any) -> Outcome:
        """To be called at once, before a thread that the call left behind gets any further."""
        trial, snapshot = self._trial, []
        for entry in trial.writable:
            entry.buffer.pull()
            snapshot.append(entry.buffer.cells.tobytes())
        if isinstance(returned, Read):
            returned, arrays = returned
        else:
            arrays = trial.contender.collect(returned) if self._has_own_results else ()
        return Outcome(returned, snapshot + [np.asarray(array).tobytes() for array in arrays])

    def judge(self, outcome: Outcome, judges: Sequence[Trial]) -> None:
        """Raises `Failed` unless one of `judges` passes it, and it was complete on return."""
        for judge in judges:
            try:
                judge.judge(outcome.returned)
                break
            except Failed:
                if judge is judges[-1]:
                    raise
        with self._trial.context.code.in_state_of(self._trial.contender):
            if self.outcome(outcome.returned).snapshot != outcome.snapshot:
                raise failed("unwritten", "its result was still being written after it returned")

    def _run_apart(self, count: int, pokes: Pokes, is_judged: bool) -> Reading:
        """Each call changes what the next would read, so each has a clock reading to itself."""
        seconds = launches = 0.0
        self._trial.reset()
        writes, undo = pokes.series(count)
        for write in [*writes[1:], undo] if is_judged else writes:
            self._trial.reset()
            write()
            reading = self.time([self.whole(self._trial)])
            seconds, launches = seconds + reading.seconds, launches + (reading.launch_seconds or 0)
        if not is_judged:
            undo()
        return Reading(seconds, reading.returned, launches or None)
