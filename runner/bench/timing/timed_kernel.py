"""One contender in one case: checked, warmed up, sampled, and checked again."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count, cycle
from statistics import median
from typing import NamedTuple, cast

from nd4py.core.errors import Unsupported
from nd4py.core.system import collector_paused
from nd4py.runner.bench.machine import caches
from nd4py.runner.bench.timing.calls.batches import Batches
from nd4py.runner.bench.timing.calls.graphs import captured
from nd4py.runner.bench.timing.calls.pokes import Pokes
from nd4py.runner.bench.timing.clock import DeviceClock, HostClock, Reading, Thunk, now
from nd4py.runner.bench.timing.fresh_inputs import Unseen, is_arbitrary
from nd4py.runner.bench.timing.recheck import Recheck
from nd4py.runner.bench.timing.shared_arrays import SharedArrays, footprint, load, restore
from nd4py.runner.bench.timing.traffic import least_bytes
from nd4py.runner.errors import CaseError, Failed, failed
from nd4py.runner.execute.drawing import require_frequencies
from nd4py.runner.execute.sharp_inputs import require_evidence
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.guards import Watched
from nd4py.runner.judge.refusals import as_failure
from nd4py.runner.targets.contender import Contender
from nd4py.runner.workers.first_calls import first_calls, spent_once
from nd4py.runner.workers.watchdog import clock as watchdog

_LEAD_IN_SECONDS = 0.005
"""A shorter call is repeated before each sample, to undo what the last contender left behind."""
_WARM_BATCHES = 2
"""With the first check that makes three calls, by which most libraries have made their plans."""
_STEADY_BATCHES = 7
"""Their median sets a batch's length. One that was held up would make it short, and so colder."""
_COLD_SHARE = 1 / 50
"""Of the timeout, for a cold sample of several calls. They have only the one between them."""
_SETTLING_SECONDS = 0.001
"""Long enough for another library's threads to stop spinning."""
_LAUNCH_BOUND = 0.5
"""Where launching takes this share of the time, the GPU is likely to idle between calls."""
_JUDGED_ONE_IN = 4
"""A judged call has inputs that a cache may know, so such samples must stay a minority."""
_JUDGING_SHARE = 0.5
"""Of the timed seconds. A result whose bits have passed before costs none of it."""
_KEEP_WEIGHTS = "inputs are changed in place: if it packs weights once, mark them with `keep`"


class Costs(NamedTuple):
    """Fields of a `Timing` that do not come from its samples."""

    calls: int
    compile_seconds: float
    warmup_seconds: float
    peak_bytes: int
    least_bytes: int
    launch_seconds: float | None
    replayed: bool


class TimedKernel:
    """One contender as it is checked and timed. Its methods raise what those of `Trial` do."""

    def __init__(self, shared_arrays: SharedArrays, contender: Contender, clock: HostClock) -> None:
        self._shared_arrays, self._clock = shared_arrays, clock
        self._case = shared_arrays.context.case
        contender.is_timed = True
        self.trial = shared_arrays.admit(contender)
        self._copies: list[Trial] = []
        self._calls, self._lead_in = 1, 0
        self._compile_seconds = self._warmup_seconds = 0.0
        self._launches: list[float] = []
        self._passed: list[bytes] | None = None
        """The latest snapshot that passed on the case's own inputs."""
        self._samples, self._spare_seconds = 0, 0.0
        self._replay: Thunk | None = None
        self._poisons = cycle((False, True))
        self._packed: int | None = None

    def qualify(self) -> None:
        """Checks the kernel for the first time, and warms it up."""
        compiled = watchdog.compile_seconds
        restore(self.trial)
        try:
            self.trial.run()
            first = first_calls.latest_seconds
            require_evidence(self.trial)
            self._allow_packing()
            later = self._warm_up()
            if isinstance(self._clock, DeviceClock) and not self._copies:
                self._capture()
        finally:
            restore(self.trial)
        self._compile_seconds = watchdog.compile_seconds - compiled + spent_once(first, later)

    def sample(self) -> float:
        """The seconds that one call takes."""
        self._samples += 1
        if self._copies:
            with self._running():
                reading = self._cold_sample()
        elif self._replay:
            with self._running():
                reading = self._clock.time([self._replay])._replace(launch_seconds=None)
        else:
            self._settle()
            reading = self._batch(self._calls, self._samples % _JUDGED_ONE_IN == 1, self._lead_in)
        self._spare_seconds += reading.seconds * _JUDGING_SHARE
        if reading.launch_seconds is not None:
            self._launches.append(reading.launch_seconds / self._calls)
        return reading.seconds / self._calls

    def finish(self) -> Costs:
        """Checks the kernel again, called as it was timed."""
        restore(self.trial)
        try:
            with self._running():
                batch = self._batches.run(self._calls, self._pokes, is_judged=True)
                outcome = self._batches.outcome(batch.returned)
            with _explained("when it was timed"):
                self._batches.judge(outcome, [self.trial])
            least = least_bytes(self.trial)
            del batch, outcome
            if self.trial.oracle.is_random and self.trial.sights:
                with _explained("after it was timed"):
                    require_frequencies(self.trial, is_brief=True)
            if unseen := self._shared_arrays.unseen:
                self._recheck(unseen)
                if self._replay:
                    self._judge_replay(self._replay, unseen)
            restore(self.trial)
            with self._running():
                peak = caches.peak_growth(self._batches.whole(self.trial))
        finally:
            restore(self.trial)
        if self._packed is not None:
            why = "it misses changes made in place, and its time leaves out the copying"
            name = self.trial.contender.name
            self.trial.context.warn(f"{name} keeps its own copy of input {self._packed}: {why}")
        launch = median(self._launches) if self._launches else None
        seconds = self._compile_seconds, self._warmup_seconds
        return Costs(self._calls, *seconds, peak, least, launch, self._replay is not None)

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self.trial, self._clock)

    @cached_property
    def _pokes(self) -> Pokes:
        unseen = self._shared_arrays.unseen
        free = {at: self.trial.inputs[at] for at in (unseen.free if unseen else ())}
        values = {at: entry.before for at, entry in free.items() if entry and is_arbitrary(entry)}
        return Pokes(self.trial, values)

    def _allow_packing(self) -> None:
        """Fixes the weights of a product if the kernel keeps its own copy of them, as libraries do.

        The other factor still changes, so no multiplication can be saved.
        """
        trial, unseen = self.trial, self._shared_arrays.unseen
        if not (unseen and trial.contender.is_users and _is_product(trial, unseen)):
            return
        for packed, changing in ((1, 0), (0, 1)):
            trial.reset()
            load(trial, {packed: unseen.values[packed]})
            with self._running():
                reading = self._batches.time([self._batches.whole(trial)])
                outcome = self._batches.outcome(reading.returned)
            load(trial, {packed: cast(Watched, trial.inputs[packed]).before})
            with suppress(Failed):  # which shows that it read the new values
                self._batches.judge(outcome, [trial])
                self._shared_arrays.fix(tuple(at for at in unseen.values if at != changing))
                self._packed = packed
                return

    def _warm_up(self) -> float:
        """Doubles the batch until it fills a sample and the clocks are up. Gives a call's time."""
        calls, is_stateful, start = 1, self._batches.is_stateful, now()
        paces: list[float] = []
        others = _other_threads_seconds()
        for batches in count(1):
            before = now()
            took = self._batch(calls, may_judge=calls > 1 and not is_stateful).seconds
            if is_stateful:  # Restoring the inputs takes time as well.
                took = now() - before
            paces.append(took / calls)
            least = _STEADY_BATCHES if min(paces) < _LEAD_IN_SECONDS else _WARM_BATCHES
            if took < self._clock.sample_seconds / 2:
                calls *= 2
            elif batches >= least and now() - start >= self._clock.warmup_seconds:
                break
        took = calls * median(paces[-_STEADY_BATCHES:])
        self._calls = math.ceil(self._clock.sample_seconds * calls / took)
        self._batches.call_seconds = took / calls
        if took / calls < _LEAD_IN_SECONDS:
            # The first call wakes other threads, and the second finds them on their cores.
            has_threads = _other_threads_seconds() - others > took / 2
            self._lead_in = 1 + has_threads + self._calls // 4
        if self._case.cold:
            self._copies = self._shared_arrays.cold_copies(self.trial)
            longest = _COLD_SHARE * self._shared_arrays.context.timeout
            del self._copies[math.ceil(longest * calls / took) :]
            self._calls = len(self._copies)
            with self._running():
                self._cold_sample()
        self._warmup_seconds = now() - start
        return took / calls

    def _batch(self, calls: int, may_judge: bool, lead_in: int = 0) -> Reading:
        is_judged = may_judge and self._spare_seconds >= 0
        # Poison shows a call that wrote nothing, but it also tells a kernel that it is watched.
        if is_judged and next(self._poisons):
            self.trial.reset()
        with self._running():
            reading = self._batches.run(calls, self._pokes, is_judged, lead_in)
            outcome = self._batches.outcome(reading.returned) if is_judged else None
        if outcome and outcome.snapshot != self._passed:
            start = now()
            try:
                with _explained("when it was timed"):
                    self._batches.judge(outcome, [self.trial])
            except Failed:
                if not self._shared_arrays.is_spoiled():  # `finish` finds out by whom
                    raise
            self._spare_seconds -= now() - start if self._passed else 0
            self._passed = outcome.snapshot
        return reading

    def _capture(self) -> None:
        """Times a graph's replay from now on, where the GPU would wait for the host's launches."""
        reading, unseen = self._batch(self._calls, may_judge=False), self._shared_arrays.unseen
        launch, contender = reading.launch_seconds or 0, self.trial.contender
        if launch < _LAUNCH_BOUND * reading.seconds:
            return
        if unseen and not (self._batches.is_stateful or self._batches.reader):
            with self._running():
                replay = captured(contender, self.trial.invoke, self._calls)
            with suppress(Failed):
                self._replay = replay and self._judge_replay(replay, unseen)
        if self._replay:
            self._launches.append(launch / self._calls)
        else:
            why = "could not be replayed as a CUDA graph, so its time includes the host's launches"
            self.trial.context.warn(f"{contender.name} {why}")

    def _judge_replay(self, replay: Thunk, unseen: Unseen) -> Thunk:
        """On new inputs, as a graph may have left out a part of the work."""
        judges = self._shared_arrays.unseen_trials(self.trial)
        with self._running():
            replay()
            self.trial.contender.memory.synchronize()
            load(self.trial, unseen.values)
            outcome = self._batches.outcome(self._clock.time([replay]).returned)
        with _explained("when its graph was replayed"):
            self._batches.judge(outcome, judges)
        return replay

    def _cold_sample(self) -> Reading:
        self._settle()
        for copy in self._copies if self._batches.is_stateful else ():
            copy.reset()
        self._clock.evict()
        if self._lead_in:
            self._batches.run(1 + self._calls // 4, self._pokes)
        return self._batches.time([self._batches.whole(copy) for copy in self._copies])

    def _settle(self) -> None:
        if (self._case.threads or 1) > 1:
            time.sleep(_SETTLING_SECONDS)

    def _recheck(self, unseen: Unseen) -> None:
        judges = self._shared_arrays.unseen_trials(self.trial)
        recheck = Recheck(self.trial, self._batches, self._shared_arrays, unseen, self._running)
        evidence, passed = recheck.evidence_of_caching(), None
        for outcome in recheck.outcomes(self._calls, judges[0]):
            if outcome.snapshot != passed:
                try:
                    with _explained("on new inputs after it was timed"):
                        self._batches.judge(outcome, judges)
                except Failed:
                    if self._case.specification and len(unseen.values) > 1:
                        self.trial.context.warn(_KEEP_WEIGHTS)
                    raise
                passed = outcome.snapshot
        if evidence:
            raise failed("nondeterministic", f"{evidence}, so it caches its answer")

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


def _is_product(trial: Trial, unseen: Unseen) -> bool:
    """Whether it is a matmul or a convolution, of two factors that both change."""
    op = trial.call.op if trial.call else None
    if op is None or op.gradient_of or not {0, 1} <= unseen.values.keys():
        return False
    return "matmul" in op.name or list(op.inputs)[:2] == ["x", "w"]


def _other_threads_seconds() -> float:
    return time.process_time() - time.thread_time()


@contextmanager
def _explained(when: str) -> Iterator[None]:
    try:
        yield
    except Failed as problem:
        problem.failure.message = f"passed at first, but {when}: {problem.failure.message}"
        raise
