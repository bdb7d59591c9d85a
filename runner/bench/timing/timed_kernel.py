"""One contender in one case: checked, warmed up, sampled, and checked again."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from statistics import median
from typing import Any, NamedTuple

from nd4py.core.arrays.types import Array
from nd4py.core.errors import Unsupported
from nd4py.core.system import collector_paused
from nd4py.runner.bench.machine import caches
from nd4py.runner.bench.timing import caching
from nd4py.runner.bench.timing.clock import HostClock, Reading
from nd4py.runner.bench.timing.shared_arrays import SharedArrays, footprint, load, restore
from nd4py.runner.errors import CaseError, Failed, failed
from nd4py.runner.execute.sharp_inputs import require_evidence
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.refusals import as_failure
from nd4py.runner.targets.contender import Contender
from nd4py.runner.workers.first_calls import first_calls, spent_once
from nd4py.runner.workers.watchdog import clock as watchdog

_LEAD_IN_SECONDS = 0.005
"""A shorter call is repeated before each sample, to undo what the last contender left behind."""
_WARM_BATCHES = 2
"""With the first check that makes three calls, by which most libraries have made their plans."""
_SETTLING_SECONDS = 0.001
"""Long enough for another library's threads to stop spinning."""


class Costs(NamedTuple):
    """Fields of a `Timing` that do not come from its samples."""

    calls: int
    compile_seconds: float
    warmup_seconds: float
    peak_bytes: int
    launch_seconds: float | None


class TimedKernel:
    """One contender as it is checked and timed. Its methods raise what those of `Trial` do."""

    def __init__(self, shared_arrays: SharedArrays, contender: Contender, clock: HostClock) -> None:
        self._shared_arrays, self._clock = shared_arrays, clock
        self._case = shared_arrays.context.case
        self.trial = shared_arrays.admit(contender)
        self._is_stateful = any(not entry.was_blank for entry in self.trial.writable)
        self._copies: list[Trial] = []
        self._calls, self._leads_in = 1, True
        self._compile_seconds = self._warmup_seconds = 0.0
        self._launches: list[float] = []

    def qualify(self) -> None:
        """Checks the kernel for the first time, and warms it up."""
        compiled = watchdog.compile_seconds
        restore(self.trial)
        try:
            self.trial.run()
            first = first_calls.latest_seconds
            require_evidence(self.trial)
            later = self._warm_up()
        finally:
            restore(self.trial)
        self._compile_seconds = watchdog.compile_seconds - compiled + spent_once(first, later)

    def sample(self) -> float:
        """The seconds that one call takes."""
        with self._running():
            reading = self._sample()
        if reading.launch_seconds is not None:
            self._launches.append(reading.launch_seconds / self._calls)
        return reading.seconds / self._calls

    def finish(self) -> Costs:
        """Checks the kernel again, called as it was timed: on the same buffers, without poison."""
        restore(self.trial)
        try:
            with self._running():
                returned = self._batch(self._calls).returned
            with _explained("when it was timed"):
                self.trial.judge(returned)
            del returned
            if self._shared_arrays.unseen is not None:
                self._check_unseen()
            restore(self.trial)
            with self._running():
                peak = caches.peak_growth(self.trial.invoke)
        finally:
            restore(self.trial)
        launch = median(self._launches) if self._launches else None
        return Costs(self._calls, self._compile_seconds, self._warmup_seconds, peak, launch)

    def _warm_up(self) -> float:
        """Doubles the batch until it fills a sample and the clocks are up. Gives a call's time."""
        start, calls = time.perf_counter(), 1
        for batches in count(1):
            with self._running():
                before = time.perf_counter()
                self._batch(calls)
                took = time.perf_counter() - before
            if took < self._clock.sample_seconds / 2:
                calls *= 2
            elif (
                batches >= _WARM_BATCHES
                and time.perf_counter() - start >= self._clock.warmup_seconds
            ):
                break
        self._calls = math.ceil(self._clock.sample_seconds * calls / took)
        self._leads_in = took / calls < _LEAD_IN_SECONDS
        if self._case.cold:
            self._copies = self._shared_arrays.cold_copies(self.trial)
            self._calls = len(self._copies)
            with self._running():
                self._sample()
        self._warmup_seconds = time.perf_counter() - start
        return took / calls

    def _sample(self) -> Reading:
        if (self._case.threads or 1) > 1:
            time.sleep(_SETTLING_SECONDS)
        if self._copies:
            for copy in self._copies if self._is_stateful else ():
                copy.reset()
            self._clock.evict()
        if self._leads_in:
            self._batch(1 + self._calls // 4)
        if self._copies:
            return self._clock.time([copy.invoke for copy in self._copies])
        return self._batch(self._calls)

    def _batch(self, calls: int) -> Reading:
        invoke = self.trial.invoke
        if not self._is_stateful:
            return self._clock.time([invoke] * calls)
        seconds = launches = 0.0
        for _ in range(calls):
            self.trial.reset()
            reading = self._clock.time([invoke])
            seconds, launches = seconds + reading.seconds, launches + (reading.launch_seconds or 0)
        return Reading(seconds, reading.returned, launches or None)

    def _check_unseen(self) -> None:
        unseen, contender = self._shared_arrays.unseen, self.trial.contender
        assert unseen is not None
        judges = self._shared_arrays.unseen_trials(self.trial)
        with self._watched():
            evidence = contender.is_users and caching.evidence(
                lambda version: self._call_on(unseen.near_timed(version), self.trial),
                sum(result.nbytes for result in self.trial.results),
                unseen.keeps_branches,
            )
        # A library may have packed the old weights, as it is allowed to.
        caller = judges[0] if contender.is_library else self.trial
        # An odd and an even call are judged, in case the kernel works on every other one.
        for decoys in (1, 2) if contender.is_users else (1,):
            with self._watched():
                # A kernel that skips its work, or knows its inputs by a sample, keeps this answer.
                for _ in range(decoys):
                    self._call_on(unseen.decoy(), self.trial)
                returned = self._call_on(unseen.values, caller).returned
            with _explained("on new inputs after it was timed"):
                _pass_any(judges, returned)
        if evidence:
            raise failed("nondeterministic", f"{evidence}, so it caches its answer")

    def _call_on(self, values: Mapping[int, Array], caller: Trial) -> Reading:
        if self._is_stateful:
            self.trial.reset()
        load(self.trial, values)
        with self._shared_arrays.context.code.in_state_of(caller.contender):
            return self._clock.time([caller.invoke])

    @contextmanager
    def _running(self) -> Iterator[None]:
        """The contender gets its own settings once for all the calls, outside the timed region."""
        with self._watched(), self._shared_arrays.context.code.in_state_of(self.trial.contender):
            yield

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            with self._shared_arrays.context.clocked(footprint(self.trial)), collector_paused():
                yield
        except (CaseError, Failed, Unsupported):
            raise
        except BaseException as error:
            raise as_failure(error, ", on a later call") from None


def _pass_any(judges: Sequence[Trial], returned: Any) -> None:
    for judge in judges:
        try:
            judge.judge(returned)
            return
        except Failed:
            if judge is judges[-1]:
                raise


@contextmanager
def _explained(when: str) -> Iterator[None]:
    try:
        yield
    except Failed as problem:
        problem.failure.message = f"passed at first, but {when}: {problem.failure.message}"
        raise
