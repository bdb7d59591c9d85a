"""Makes the calls of one search, and keeps what they show: evidence, refusals and faults."""

from dataclasses import replace

from nd4py.runner.check.cost_model import Allowance
from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.example import MOST_ELEMENTS, Example, Sketch, fill
from nd4py.runner.check.search.coverage import Ledger
from nd4py.runner.check.search.known import KnownFindings
from nd4py.runner.check.search.pacing import Pacer
from nd4py.runner.check.search.stalls import Stalls
from nd4py.runner.check.shrink.faults import Fault, avoiding, isolate

_SMALL_WORK = 200_000  # Operations. So few are quick in any kernel.
# After this and twice the budget, only the first round may have the kernel compiled again.
_COMPILING_SECONDS = 15.0
_MOST_ISOLATED = 8  # More faults than a reader takes in at once.
# A kernel that cannot be called at all is not worth the budget.
_MOST_TROUBLES = 20


class Ended(Exception):
    """Raised to end a search: no further call is to be made."""


class Caller:
    """Makes the calls of one search, and counts their evidence, refusals and faults."""

    def __init__(self, executor: Executor, budget: float, stop_at_first: bool) -> None:
        self.executor, self.budget, self._stop_at_first = executor, budget, stop_at_first
        self.clock = Allowance(executor.now, budget)
        self.ledger = Ledger()
        self.stalls = Stalls(executor, budget)
        self.pacer = None if executor.subject.case.op else Pacer(executor, self._time)
        self.faults: list[Fault] = []
        self.findings = KnownFindings(executor)
        self.is_blocked = False
        """Whether the search ended at faults that it could not steer clear of."""
        self.unjudged: Outcome | None = None
        """The first call that the kernel did not support, or that could not be judged."""
        self.unjudged_in_a_row = 0
        self.ordinary_elements = 0
        """However slow the kernel, calls of this size are what there is to try."""
        self._known: list[Fault] = []
        self._paid: list[Sketch] = []
        self._troubles_in_a_row = 0

    @property
    def has_enough(self) -> bool:
        """Whether as many calls were judged as `--calls` asks for."""
        most = self.executor.subject.limits.calls
        return most is not None and self.ledger.calls >= most

    def fits(self, draft: Sketch, example: Example | None, seconds: float) -> bool:
        """Whether it is neither vast nor too slow. Without an example, by the inputs alone."""
        elements, work = (example.elements, example.work) if example else (draft.elements,) * 2
        is_vast = (
            elements > max(MOST_ELEMENTS, 3 * self.ordinary_elements) and self.executor.calls > 0
        )
        is_ordinary = draft.elements <= self.ordinary_elements and work <= _SMALL_WORK
        if is_vast or not self.pacer:
            return not is_vast and (is_ordinary or self.executor.predict(draft, work) <= seconds)
        return self.pacer.reaches(draft, seconds)

    def fitting(self, draft: Sketch, seconds: float) -> Example | None:
        """The example for a sketch, clear of the known faults, if it fits in `seconds`."""
        example = avoiding(self._known, fill(draft))
        return example if example and self.fits(draft, example, seconds) else None

    def affordable(self, wanted: Example, seconds: float) -> Example | None:
        """The wanted example or, once compiling has had its share, one on a compiled form."""
        forms, example = self.executor.forms, avoiding(self._known, wanted)
        is_enough = self.faults and forms.compiles_each
        allowance = 0 if is_enough else _COMPILING_SECONDS + 2 * self.budget
        if example is None or not self._paid or forms.is_affordable(example, allowance):
            return example
        self.ledger.uncompiled += 1
        recipe = example.recipe
        paid = self._paid[recipe.seed % len(self._paid)]
        moved = replace(paid.recipe, values=recipe.values, seed=recipe.seed)
        example = self.fitting(replace(paid, recipe=moved), seconds)
        return example if example and not forms.is_new(example) else None

    def account_for(self, outcome: Outcome) -> Outcome:
        """Records and examines one call. Raises `Ended` if it was the last."""
        if outcome.is_hopeless:
            self.unjudged = outcome
            raise Ended
        if outcome.is_no_call:
            return outcome
        with self.clock.paused():
            weighed = self.stalls.weigh(outcome) if outcome.kind == "timeout" else outcome
            outcome = weighed.smallest if isinstance(weighed, Fault) else weighed
            fault = weighed if isinstance(weighed, Fault) else self._isolated(outcome)
        if outcome.failure and fault is None:
            self.ledger.too_slow += 1
            return outcome
        self._record(outcome)
        if fault is not None:
            with self.clock.paused():
                if not (any(map(fault.repeats, self._known)) or self.findings.excuse(fault)):
                    self.faults.append(fault)
            self._known.append(fault)
            self.is_blocked = len(self._known) >= _MOST_ISOLATED or not fault.causes
            if self.is_blocked or (self._stop_at_first and self.faults):
                raise Ended
        if self.has_enough or self._troubles_in_a_row >= _MOST_TROUBLES:
            raise Ended
        return outcome

    def _time(self, draft: Sketch) -> Outcome | None:
        """Whether such a call is made depends on the clock, so it is not one of `calls`."""
        example = avoiding(self._known, fill(draft))
        outcome = self.executor.run(example) if example else None
        if outcome and (outcome.failure or self.executor.subject.limits.calls is None):
            return self.account_for(outcome)
        return outcome

    def _isolated(self, outcome: Outcome) -> Fault | None:
        if outcome.failure is None:
            return None
        self.executor.expect_fresh_run()
        return isolate(self.executor, outcome, self.budget)

    def _record(self, outcome: Outcome) -> None:
        self.ledger.record(outcome)
        self.executor.warnings.update(dict.fromkeys(outcome.warnings))
        if outcome.is_judged:
            self.unjudged_in_a_row = self._troubles_in_a_row = 0
            if outcome.is_new_form:
                self._paid.append(outcome.example.sketch)
            return
        self.unjudged_in_a_row += 1
        self._troubles_in_a_row += outcome.trouble is not None
        is_telling = self.unjudged is None or (outcome.trouble and not self.unjudged.trouble)
        if is_telling and not outcome.passed:
            self.unjudged = outcome
