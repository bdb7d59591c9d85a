"""Spends a budget on one subject, and gathers the faults that it finds."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from nd4py.runner.check.coverage import Ledger
from nd4py.runner.check.drafts import find_home
from nd4py.runner.check.faults import FLAKY_REPEATS, Fault, avoiding, isolate
from nd4py.runner.check.lab import Lab, Outcome
from nd4py.runner.check.pace import Allowance, nominal_seconds
from nd4py.runner.check.plan import Plan, in_turn
from nd4py.runner.check.specimen import MOST_ELEMENTS, Recipe, Sketch, fill, sketch
from nd4py.runner.errors import UsageError
from nd4py.runner.results import Coverage

# Shares of the budget.
_FOR_HAZARDS_ALONE = 0.3
_FOR_ONE_CALL = 0.05
_AFTER_A_FAULT = 0.03
_FOR_REPEATS = 0.02
_SMALL_WORK = 200_000
_SHORT_CALL = 0.05
# After this and twice the budget, no call is made that might compile the kernel again.
_COMPILING_SECONDS = 15.0
_FEWEST_REPEATS = 3
_MOST_ISOLATED = 8
_MOST_IDLE_DRAWS = 2000


# Each with its weight, and the share of the budget that one of its calls may take.
_STREAMS = (
    (Plan.alone, 3, 0.01),
    (Plan.long_axes, 1.3, _FOR_ONE_CALL),
    (Plan.pairs, 1.2, 0.02),
    (Plan.options, 1, 0.02),
    (Plan.tiles, 0.7, _FOR_ONE_CALL),
    (Plan.small_mixtures, 1.3, 0.01),
    (Plan.tiled_mixtures, 1.2, 0.01),
    (Plan.mixtures, 0.8, 0.01),
)


@dataclass
class _Stream:
    recipes: Iterator[Recipe]
    weight: float
    share: float
    seconds: float = 0.0


class Search:
    def __init__(self, lab: Lab, seed: int, budget: float, stop_at_first: bool = False) -> None:
        self.lab, self._budget, self._stop_at_first = lab, budget, stop_at_first
        homes = [find_home(lab.subject, dtype, seed) for dtype in lab.subject.dtypes]
        self._plans = [Plan(lab.subject, home, seed) for home in homes if home]
        if len(self._plans) < len(homes):
            raise UsageError(lab.subject.why_no_call())
        self.ledger = Ledger()
        self.faults: list[Fault] = []
        self.unjudged: Outcome | None = None
        """The first call that the kernel did not support, or that could not be judged."""
        self._known: list[Fault] = []
        self._put_off: list[Recipe] = []
        self._unfinished: list[str] = []
        self._idle_draws = 0
        self._most_calls = lab.subject.limits.calls

    @property
    def is_mostly_unjudged(self) -> bool:
        return self.ledger.unjudged > self.ledger.calls

    def run(self) -> None:
        """Hazards alone come first. The streams then share the time by their weights."""
        alone, *others = streams = [
            _Stream(in_turn(*map(recipes, self._plans)), weight, share)
            for recipes, weight, share in _STREAMS
        ]
        clock = self.lab.allow(self._budget)
        while streams and not self._is_over(clock, alone in streams, others):
            has_time = clock.used < _FOR_HAZARDS_ALONE * self._budget
            is_early = alone in streams and (has_time or self._most_calls is not None)
            stream = alone if is_early else min(streams, key=lambda one: one.seconds / one.weight)
            before, outcome = clock.used, None
            if (recipe := next(stream.recipes, None)) is None:
                streams.remove(stream)
                if stream is alone:
                    streams.append(_Stream(_emptying(self._put_off), 2, _FOR_ONE_CALL))
            elif (outcome := self._try(recipe, stream, stream is alone)) and outcome.failure:
                with clock.paused():
                    self._examine(outcome)
            stream.seconds += 0 if is_early else self._charge(outcome, clock.used - before)
        if (alone in streams or self._put_off) and not self.faults:
            self._unfinished.append("some hazards, even alone")
        if not self.faults and self.ledger.calls:
            self._warn_of_unsteady_bits()

    def coverage(self) -> Coverage:
        stopped = ["the rest of the search, which ends soon after a fault"] * bool(self.faults)
        return self.ledger.coverage([] if self.faults else self._plans, self._unfinished + stopped)

    def _charge(self, outcome: Outcome | None, seconds: float) -> float:
        """A search that ends by its count of calls takes no turns by the clock, so it repeats."""
        if self._most_calls is None:
            return seconds
        made = outcome and outcome.specimen
        return nominal_seconds(made.elements, made.work) if made else nominal_seconds(0, 0)

    def _is_over(self, clock: Allowance, has_hazards_alone: bool, others: list[_Stream]) -> bool:
        if (clock.is_spent and self.lab.calls) or self._idle_draws > _MOST_IDLE_DRAWS:
            return True
        if self._most_calls is not None and self.ledger.calls >= self._most_calls:
            return True
        if not self.faults:
            return False
        spent = sum(stream.seconds for stream in others)
        return (
            self._stop_at_first
            or len(self._known) >= _MOST_ISOLATED
            or any(not fault.causes for fault in self._known)
            or (not has_hazards_alone and spent > _AFTER_A_FAULT * self._budget)
        )

    def _try(self, recipe: Recipe, stream: _Stream, may_wait: bool) -> Outcome | None:
        self._idle_draws += 1
        draft = sketch(self.lab.subject, recipe)
        if draft is None:
            return None
        seconds = max(stream.share * self._budget, _SHORT_CALL)
        specimen = None
        if self._fits(draft, draft.elements, draft.elements, seconds):
            specimen = avoiding(self._known, fill(draft))
            if specimen is None:
                return None
        if specimen is None or not self._fits(draft, specimen.elements, specimen.work, seconds):
            self._put_off += [recipe] * may_wait
            self.ledger.too_slow += not may_wait
            return None
        compiling = _COMPILING_SECONDS + 2 * self._budget
        if self.lab.compile_seconds > compiling and self.lab.may_compile_for(specimen):
            self.ledger.uncompiled += 1
            return None
        outcome = self.lab.run(specimen)
        if outcome.passed or outcome.failure:
            self._idle_draws = 0
            self.ledger.record(specimen)
        else:
            self.ledger.refused += outcome.status == "skipped"
            self.ledger.unjudged += outcome.status == "error"
            if self.unjudged is None or (outcome.trouble and not self.unjudged.trouble):
                self.unjudged = outcome
            # A kernel that cannot be called at all is not worth the budget.
            self._idle_draws += _MOST_IDLE_DRAWS // 20 if outcome.trouble else 0
        return outcome

    def _fits(self, draft: Sketch, elements: int, work: float, seconds: float) -> bool:
        most = max(MOST_ELEMENTS, 3 * self._plans[0].home.elements)
        is_vast = elements > most and self.lab.calls > 0
        # However slow the kernel, calls of the ordinary size are what there is to try.
        is_ordinary = draft.elements <= self._plans[0].home.elements and work <= _SMALL_WORK
        return not is_vast and (is_ordinary or self.lab.predict(draft, work) <= seconds)

    def _warn_of_unsteady_bits(self) -> None:
        """Atomic additions are sound, but their user may want to know."""
        home = fill(self._plans[0].home)
        assert home is not None
        # Two orders of one sum often round alike, so a few repeats may agree by chance.
        affordable = _FOR_REPEATS * self._budget / (self.lab.predict(home.sketch, home.work) or 1)
        repeat = min(max(int(affordable), _FEWEST_REPEATS), FLAKY_REPEATS)
        case = replace(self.lab.case_of(home), repeat=repeat, deterministic=True)
        if self.lab.run_case(case, home).kind == "nondeterministic":
            self.lab.warnings["the results differ between repeats, though within the bound"] = None

    def _examine(self, outcome: Outcome) -> None:
        self.lab.expect_fresh_run()
        fault = isolate(self.lab, outcome, self._budget)
        if fault is None:
            self.ledger.too_slow += 1
            return
        if not any(map(fault.repeats, self._known)):
            self.faults.append(fault)
        self._known.append(fault)


def _emptying(recipes: list[Recipe]) -> Iterator[Recipe]:
    while recipes:
        yield recipes.pop(0)
