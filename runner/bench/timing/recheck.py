"""The check that follows the timing: on new values, in the same buffers, called as it was timed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from nd4py.core.arrays.types import Array
from nd4py.runner.bench.timing import caching
from nd4py.runner.bench.timing.calls.batches import Batches, Outcome
from nd4py.runner.bench.timing.calls.pokes import Pokes
from nd4py.runner.bench.timing.clock import Reading, Thunk
from nd4py.runner.bench.timing.fresh_inputs import Unseen
from nd4py.runner.bench.timing.shared_arrays import SharedArrays, load
from nd4py.runner.execute.trial import Trial

_LONGEST_HURRIED_SECONDS = 0.1
"""A longer call was timed alone, so it gained nothing by what it does in a batch."""
_LENGTHS = 4
"""Batches of so many lengths find a kernel that works on every second, third or fourth call."""


@dataclass
class Recheck:
    """Calls one contender on the unseen values, in each way that could have gained it time."""

    trial: Trial
    batches: Batches
    shared_arrays: SharedArrays
    unseen: Unseen
    running: Callable[[], AbstractContextManager[None]]

    def evidence_of_caching(self) -> str | None:
        if not self.trial.contender.is_users:
            return None
        return caching.evidence(
            lambda version: self._call_on(self.unseen.near_timed(version)),
            sum(result.nbytes for result in self.trial.results),
        )

    def outcomes(self, calls: int, fresh: Trial) -> Iterator[Outcome]:
        """Each must be right for the unseen values. `fresh` was set up while they were loaded."""
        trial, batches, unseen = self.trial, self.batches, self.unseen
        is_library = trial.contender.is_library
        # An odd and an even call are judged, in case the kernel works on every other one.
        for decoys in (1,) if is_library else (1, 2):
            # A kernel that skips its work, or knows its inputs by a sample, keeps this answer.
            for _ in range(decoys):
                self._call_on(unseen.decoy())
            self._load(unseen.values)
            # A library may have packed the old weights, as it is allowed to.
            yield self._outcome_of([batches.whole(fresh if is_library else trial)])
        is_slow = batches.call_seconds > _LONGEST_HURRIED_SECONDS
        if is_library or trial.contender.has_engine or batches.is_stateful or is_slow:
            return
        pokes = Pokes(trial, {at: unseen.values[at] for at in unseen.free})
        for count in range(calls + 1, calls + 1 + _LENGTHS):
            with self.running():
                outcome = batches.outcome(batches.run(count, pokes, is_judged=True).returned)
            yield outcome
        # A poke may not show in the result. Straight after calls on other arrays, all is new.
        (other,) = self.shared_arrays.copies(trial, 1)
        trial.reset()
        yield self._outcome_of([*[batches.whole(other)] * calls, batches.whole(trial)])

    def _load(self, values: Mapping[int, Array]) -> None:
        if self.batches.is_stateful:
            self.trial.reset()
        load(self.trial, values)

    def _call_on(self, values: Mapping[int, Array]) -> Reading:
        self._load(values)
        with self.running():
            return self.batches.time([self.batches.whole(self.trial)])

    def _outcome_of(self, steps: list[Thunk]) -> Outcome:
        with self.running():
            return self.batches.outcome(self.batches.time(steps).returned)
