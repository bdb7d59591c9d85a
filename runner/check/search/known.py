"""Tells a hunt's faults from the known findings that a suite keeps as `xfail`."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_format
from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.shrink.blocks import odd_fields
from nd4py.runner.check.shrink.faults import Fault, is_same_scale
from nd4py.runner.errors import CaseError
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.trial import Trial
from nd4py.runner.settings import Settings
from nd4py.runner.workers.worker import WorkerLost
from nd4py.suites.model.case import Case
from nd4py.suites.validate.block_rules import packed_inputs

# Shrinking leaves small whole numbers, or a count of the elements, unless a fault needs others.
_SMALLEST_PLAIN, _LARGEST_PLAIN = 2.0**-10, 8


@dataclass(frozen=True)
class Traits:
    """What sets a call apart from a plain one. A shrunk call has only what its fault needs."""

    dtypes: frozenset[str]
    elements: int
    oddities: frozenset[str]


class KnownFindings:
    """The known findings of one search. Each is run again before it excuses a fault."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.met: dict[str, Case] = {}
        """Those that have excused a fault, by id."""

    def excuse(self, fault: Fault) -> bool:
        executor, outcome = self._executor, fault.smallest
        cases = executor.subject.case.known
        if not cases or (found := self._traits(executor.case_of(outcome.example))) is None:
            return False
        # Every call of the search has these, so no fault is shown to need them.
        fixed = {f"{name}=" for name in executor.subject.case.args or ()}
        for case in cases:
            known = self._traits(case)
            if known and known.dtypes == found.dtypes and known.oddities ^ found.oddities <= fixed:
                again = executor.run_case(replace(case, xfail=None), outcome.example)
                if again.failure and (
                    known.oddities - fixed or _is_alike(again, known, outcome, found)
                ):
                    self.met[case.id] = case
                    return True
        return False

    def _traits(self, case: Case) -> Traits | None:
        try:
            return self._executor.ask(traits_of, case)
        except WorkerLost:
            return None


def _is_alike(again: Outcome, known: Traits, outcome: Outcome, found: Traits) -> bool:
    """Plain calls have only their symptoms and sizes to tell their faults apart."""
    return again.symptom == outcome.symptom and is_same_scale(known.elements, found.elements)


def traits_of(case: Case, settings: Settings) -> Traits | None:
    """Runs in a worker. `None` for a case that cannot be set up."""
    try:
        trial = Trial(case, CaseContext(case, settings))
    except (CaseError, OSError):
        return None
    inputs, outputs = (
        [one.before for one in some if one] for some in (trial.inputs, trial.outputs)
    )
    specs = [one for one in (*case.inputs, *case.outputs) if one and not isinstance(one, str)]
    declared = trial.call.op.args if trial.call else {}
    elements = sum(array.size for array in inputs)
    floats = [
        abs(array.astype(np.float64)).ravel() for array in inputs if dtypes.is_float(array.dtype)
    ]
    values = np.concatenate([[], *floats])
    is_extreme = (values > max(_LARGEST_PLAIN, elements)) | (
        (values > 0) & (values < _SMALLEST_PLAIN)
    )
    has = {
        "a strided input": not all(array.flags.c_contiguous for array in inputs),
        "a strided output": not all(array.flags.c_contiguous for array in outputs),
        "far strides": any(one.buffer.is_far for one in trial.watched),
        "shared memory": any(one.shares is not None for one in specs),
        "an empty input": not all(array.size for array in inputs),
        "NaN": np.isnan(values).any(),
        "extreme values": is_extreme.any() and not np.isnan(values).any(),
        **{f"{name}=": trial.args[name] != arg.default for name, arg in declared.items()},
    }
    for position, _ in packed_inputs(case, case.arrays) if trial.call else ():
        format, entry = find_format(trial.args["format"]), trial.inputs[position]
        fields = odd_fields(format, entry.before) if entry else []
        has |= {f"an odd {field.name} of {format.name}": True for field in fields}
    oddities = frozenset(name for name, holds in has.items() if holds)
    return Traits(frozenset(array.dtype.name for array in inputs), elements, oddities)
