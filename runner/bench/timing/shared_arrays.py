"""The arrays of one case, which its contenders share down to the addresses.

Two copies of an array collide differently in the caches, and that alone can part two identical
kernels by several percent.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays.types import Array
from nd4py.core.errors import Unsupported
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.arrays.memory import Memory
from nd4py.runner.bench.machine.caches import last_level_cache_bytes
from nd4py.runner.bench.timing.fresh_inputs import Unseen
from nd4py.runner.errors import Failed
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.targets.contender import Contender
from nd4py.suites.model.case import Invocation

_MOST_COLD_COPIES = 16


class SharedArrays:
    """The buffers of one case. All contenders use them, so none has a better alignment."""

    def __init__(self, context: CaseContext) -> None:
        if context.case.stretch:
            raise Unsupported("a case with `stretch` is not timed")
        self.context = context
        self._trials: list[Trial] = []
        self._inputs = context.inputs(context.case)
        self._sets: dict[tuple[Memory, int], list[Buffer | None]] = {}
        self._oracles: dict[object, Oracle] = {}
        self._weights: tuple[int, ...] = ()

    def admit(self, contender: Contender) -> Trial:
        """Gives a contender its trial. All must be admitted before any of them runs."""
        case: Invocation = self.context.case
        alike = (each for each in self._trials if _has_same_outputs(each.contender, contender))
        if sibling := next(alike, None):
            case = self._onto_outputs_of(sibling, case)
        trial = Trial(case, self.context, contender, self._set(contender.memory, 0))
        # Our own kernels are held to one rounding of a half type, and others are not.
        trial.oracle = self._oracles.setdefault(trial.oracle.is_ours, trial.oracle)
        self._trials.append(trial)
        return trial

    def cold_copies(self, trial: Trial) -> list[Trial]:
        """The same call on other buffers, enough to fill a sample without touching one twice."""
        count = min(last_level_cache_bytes() // max(footprint(trial), 1), _MOST_COLD_COPIES) or 1
        return self.copies(trial, count)

    def copies(self, trial: Trial, count: int) -> list[Trial]:
        memory = trial.contender.memory
        return [
            Trial(self.context.case, self.context, trial.contender, self._set(memory, number))
            for number in range(1, count + 1)
        ]

    def is_spoiled(self) -> bool:
        """Whether an input that no contender may change has changed."""
        try:
            for trial in self._trials:
                for entry in set(trial.watched) - set(trial.writable):
                    entry.buffer.pull()
                    entry.require_unchanged()
        except Failed:
            return True
        return False

    def fix(self, weights: tuple[int, ...]) -> None:
        """From now on these inputs keep their values, for every contender."""
        self._weights = weights
        del self.unseen

    @cached_property
    def unseen(self) -> Unseen | None:
        case = self.context.case
        unseen = Unseen(self._trials[0], self._weights) if case.op or case.specification else None
        return unseen if unseen and unseen.values else None

    def unseen_trials(self, trial: Trial) -> list[Trial]:
        """Trials that judge `trial`'s buffers on the unseen values. One pass is enough.

        The case's tolerance was chosen for its own inputs, so the op's bound will do as well.
        """
        assert self.unseen is not None
        restore(trial)
        load(trial, self.unseen.values)
        case = self.context.case
        written = [] if isinstance(case.expect, str) else filter(None, case.expect)
        tolerance = next((each.tolerance for each in written if each.tolerance), case.tolerance)
        buffers, judges = [entry.buffer if entry else None for entry in trial.inputs], []
        for each in dict.fromkeys([tolerance, None]):
            invocation = self._onto_outputs_of(
                trial, replace(case, expect="reference", tolerance=each)
            )
            judge = Trial(invocation, self.context, trial.contender, buffers)
            key = each, judge.oracle.is_ours, self._weights
            judge.oracle = self._oracles.setdefault(key, judge.oracle)
            judges.append(judge)
        restore(trial)
        return judges

    def _set(self, memory: Memory, number: int) -> list[Buffer | None]:
        """Set 0 is the one that is checked. A buffer lives in one memory, so each has its own."""
        if (memory, number) not in self._sets:
            copies = {each: self._copy(each) for each in self._inputs if each and self._sets}
            self._sets[memory, number] = [each and copies.get(each, each) for each in self._inputs]
        return self._sets[memory, number]

    def _copy(self, buffer: Buffer) -> Buffer:
        pristine = self._trials[0].inputs[self._inputs.index(buffer)] if self._trials else None
        copy = self.context.holding(pristine.before if pristine else buffer.array, buffer.placement)
        copy.spec = buffer.spec
        return copy

    def _onto_outputs_of(self, trial: Trial, invocation: Invocation) -> Invocation:
        names: list[str | None] = []
        for index, entry in enumerate(trial.outputs):
            is_own = entry is not None and entry not in trial.inputs
            names.append(f"output {index}" if is_own else None)
            if entry is not None and is_own:
                self.context.save(f"output {index}", entry.buffer)
        return replace(invocation, outputs=tuple(names)) if any(names) else invocation


def restore(trial: Trial) -> None:
    for entry in trial.watched:
        entry.restore()


def load(trial: Trial, values: Mapping[int, Array]) -> None:
    """Writes new values into the inputs, at the same addresses."""
    for position, array in values.items():
        entry = trial.inputs[position]
        assert entry is not None
        np.copyto(entry.buffer.array, array)
        entry.buffer.push()


def footprint(trial: Trial) -> int:
    return sum(entry.before.nbytes for entry in trial.watched)


def _has_same_outputs(first: Contender, second: Contender) -> bool:
    return first.memory is second.memory and first.writes_outputs == second.writes_outputs
