"""Spends a budget on one subject, and gathers the faults that it finds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from nd4py.runner.check.cost_model import Allowance, nominal_seconds
from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.example import Example, Recipe, Sketch, fill, refusal
from nd4py.runner.check.generate.shapes import find_home, mended
from nd4py.runner.check.generate.strategies import Plan, in_turn
from nd4py.runner.check.search.aliasing import alias_in_words
from nd4py.runner.check.search.caller import Caller, Ended
from nd4py.runner.check.search.groundwork import Groundwork
from nd4py.runner.check.search.huge import try_huge
from nd4py.runner.check.search.stated import try_stated_sizes
from nd4py.runner.check.shrink.faults import FLAKY_REPEATS
from nd4py.runner.errors import UsageError
from nd4py.runner.results import Coverage

# Shares of the budget.
_FOR_HAZARDS_ALONE = 0.3
_FOR_ONE_CALL = 0.05  # A share of the budget, so that no call crowds out the others.
# A share of the budget: enough for a second obvious fault, with little waiting.
_AFTER_A_FAULT = 0.03
_FOR_REPEATS = 0.02  # A share of the budget.
_LONGEST_REPEATS = 0.5  # seconds, however large the budget
_SHORT_CALL = 0.05  # Seconds that any call may take, however small the budget.
_FEWEST_REPEATS = 3  # The first call may differ from the rest, so two more are compared.
_MOST_IDLE_DRAWS = 2000  # After so many draws without a new call, the domain is exhausted.
# So many calls in a row that are not judged show that the kernel wants others.
_MOST_UNJUDGED = 20
_MOST_AHEAD = 2**18  # Elements. A larger call may turn out too slow to be made at all.
# How a repeat that is within the bound, but differs from the first, is reported.
_OTHER_BITS = ", and was "

# Each with its weight, and the share of the budget that one of its calls may take.
_ALONE = (Plan.alone, 3, 0.01)
_MIXTURES = (Plan.mixtures, 0.8, 0.01)
_STREAMS = (
    (Plan.long_axes, 1.3, _FOR_ONE_CALL),
    (Plan.pairs, 1.2, 0.02),
    (Plan.options, 1, 0.02),
    (Plan.tiles, 0.7, _FOR_ONE_CALL),
    (Plan.small_mixtures, 1.3, 0.01),
    (Plan.tiled_mixtures, 1.2, 0.01),
    (Plan.memory_mixtures, 0.6, 0.01),
    _MIXTURES,
)


@dataclass(eq=False)
class _Stream:
    drafts: Iterator[Sketch | None]
    weight: float
    share: float
    is_alone: bool = False
    seconds: float = 0.0
    ahead: tuple[Sketch | None, Example | None] | None = None

    def draw(self) -> tuple[Sketch | None, Example | None]:
        """The next sketch, with its data if that was made ahead. Raises `StopIteration`."""
        ahead, self.ahead = self.ahead, None
        return ahead or (next(self.drafts), None)

    def draw_ahead(self) -> None:
        """For the time that the worker takes over a call, which would else be spent waiting."""
        with suppress(StopIteration):
            draft = next(self.drafts)
            self.ahead = draft, fill(draft) if draft and draft.elements <= _MOST_AHEAD else None


class Search:
    """One search for faults of one kernel, within a budget."""

    def __init__(
        self, executor: Executor, seed: int, budget: float, stop_at_first: bool = False
    ) -> None:
        self.executor, self._budget = executor, budget
        homes = [find_home(executor.subject, dtype, seed) for dtype in executor.subject.dtypes]
        self._plans = [Plan(executor.subject, one, seed, executor.float8s) for one in homes if one]
        if len(self._plans) < len(homes):
            found, cause = executor.subject.why_no_call(), refusal(executor.subject)
            raise UsageError(f"{found}; {cause}" if cause else found)
        self._caller = Caller(executor, budget, stop_at_first)
        self._caller.ordinary_elements = self._plans[0].home.elements
        self.ledger, self.faults = self._caller.ledger, self._caller.faults
        self.known = self._caller.findings.met
        self._groundwork = Groundwork(self._caller, seed)
        self._streams: list[_Stream] = []
        self._put_off: list[Sketch] = []
        self._retries: list[_Stream] = []
        """These draw from `_put_off`."""
        self._most_calls = executor.subject.limits.calls

    @property
    def shortfall(self) -> str | None:
        """Why finding no fault would not be a pass."""
        is_over = self._caller.has_enough or self._caller.is_blocked
        return None if is_over else self._groundwork.shortfall

    @property
    def unjudged(self) -> Outcome | None:
        return self._caller.unjudged

    @property
    def is_mostly_unjudged(self) -> bool:
        is_hopeless = self.unjudged is not None and self.unjudged.is_hopeless
        return is_hopeless or self.ledger.unjudged > self.ledger.calls

    def run(self) -> None:
        """Hazards alone come first, then what the first round lacks, and then all the streams."""
        self._caller.clock = Allowance(self.executor.now, self._budget)
        self._streams = [_stream(self._plans, *_ALONE)]
        with suppress(Ended):
            self._begin()
            planned = self._plans
            self._plans = planned if self.faults else self._groundwork.lay(planned)
            self._streams += [_stream(self._plans, *entry) for entry in _STREAMS]
            if learnt := [plan for plan in self._plans if plan not in planned]:
                # What was learnt from a few calls may be too narrow, so the old plans get a share.
                self._streams += [_stream(learnt, *_ALONE), _stream(planned, *_MIXTURES)]
            if self._plans:
                self._share_the_rest()
        if self._is_passing:
            self._repeat_one_call()
        for plan in self._plans:
            if self._is_passing:
                with suppress(Ended):
                    try_stated_sizes(self._caller, plan.home)
            if self._is_passing and plan.subject.limits.huge:
                try_huge(self._caller, plan)
        if self._caller.is_blocked and not self.faults:
            warning = "the search could not steer clear of a known finding, and ended there"
            self.executor.warnings[warning] = None
        if self._is_passing and not self.executor.subject.limits.alias:
            self.ledger.alias = alias_in_words(self.executor, self._plans[0])
        elif self._is_passing and not self.ledger.has_aliased and self.executor.subject.case.kernel:
            warning = "--alias changed nothing: no call had an input that could be `out`"
            self.executor.warnings[warning] = None
        self.executor.warnings.update(dict.fromkeys(self.executor.declined.notes))
        if (lone := self._caller.stalls.lone) and lone.failure and not self.faults:
            warning = f"{lone.failure.message} once, and never when that call was repeated"
            self.executor.warnings[warning] = None

    def coverage(self) -> Coverage:
        if self.faults or self._caller.is_blocked:
            stopped = "the rest of the search, which ends soon after a fault"
            return self.ledger.coverage([], [stopped])
        is_waiting = bool(self._put_off) or any(one.ahead for one in self._retries)
        unfinished = self._has_hazards_alone or is_waiting
        left_out = self.executor.declined.left_out + ["some hazards, even alone"] * unfinished
        return self.ledger.coverage(self._plans, left_out)

    @property
    def _is_passing(self) -> bool:
        return bool(self.ledger.calls) and not (self.faults or self.known or self.shortfall)

    @property
    def _has_a_bug(self) -> bool:
        """Whether a fault other than a refusal was found. A refusal does not end the search."""
        return not all(fault.is_refusal for fault in self.faults)

    @property
    def _has_hazards_alone(self) -> bool:
        return any(stream.is_alone for stream in self._streams)

    def _begin(self) -> None:
        """A search that ends by its count of calls may give the hazards alone all of its budget."""
        seconds = self._budget * (_FOR_HAZARDS_ALONE if self._most_calls is None else 1)
        while self._has_hazards_alone and self._caller.clock.used < seconds:
            if (
                self.executor.forms.compiles_each
                or self._caller.unjudged_in_a_row >= _MOST_UNJUDGED
            ):
                return
            if outcome := self._draw_from(self._streams[0]):
                self._groundwork.note(outcome)

    def _share_the_rest(self) -> None:
        """The streams share the time by their weights."""
        clock, idle_draws = self._caller.clock, 0
        while self._streams and not clock.is_spent and idle_draws <= _MOST_IDLE_DRAWS:
            spent = sum(stream.seconds for stream in self._streams if not stream.is_alone)
            is_early = self._has_hazards_alone and not self.executor.forms.compiles_each
            if self._has_a_bug and not is_early and spent > _AFTER_A_FAULT * self._budget:
                return
            stream = min(self._streams, key=lambda one: one.seconds / one.weight)
            before = clock.used
            outcome = self._draw_from(stream)
            stream.seconds += self._charge(outcome, clock.used - before)
            idle_draws = 0 if outcome and outcome.is_judged else idle_draws + 1

    def _charge(self, outcome: Outcome | None, seconds: float) -> float:
        """A search that ends by its count of calls takes no turns by the clock, so it repeats."""
        if self._most_calls is None:
            return seconds
        made = outcome and outcome.example
        return nominal_seconds(made.elements, made.work) if made else nominal_seconds(0, 0)

    def _draw_from(self, stream: _Stream) -> Outcome | None:
        try:
            draft, example = stream.draw()
        except StopIteration:
            self._streams.remove(stream)
            if stream.is_alone:
                self._retries.append(_Stream(_emptying(self._put_off), 2, _FOR_ONE_CALL))
                self._streams.append(self._retries[-1])
            return None
        if draft is None:
            return None
        caller, seconds = self._caller, max(stream.share * self._budget, _SHORT_CALL)
        example = (example or fill(draft)) if (fits := caller.fits(draft, None, seconds)) else None
        if not fits or (example and not caller.fits(draft, example, seconds)):
            if stream.is_alone:
                self._put_off.append(draft)
            self.ledger.too_slow += not stream.is_alone
            return None
        example = example and caller.affordable(example, seconds)
        if example is None:
            return None
        # A maker draws its calls in the worker.
        meanwhile = None if self.executor.subject.maker else stream.draw_ahead
        return caller.account_for(self.executor.run(example, meanwhile=meanwhile))

    def _repeat_one_call(self) -> None:
        """Repeats a call and notes differing bits. Atomic sums are sound, but worth a note."""
        home = fill(self._plans[0].home)
        if home is None:  # A maker may have given out.
            return
        subject = self.executor.subject
        if subject.op.distribution and "seed" not in subject.signature.args:
            return
        # Two orders of one sum often round alike, so a few repeats may agree by chance.
        seconds = min(_FOR_REPEATS * self._budget, _LONGEST_REPEATS)
        affordable = seconds / (self.executor.predict(home.sketch, home.work) or 1)
        home = (
            home.changed(repeat=min(max(int(affordable), _FEWEST_REPEATS), FLAKY_REPEATS)) or home
        )
        timeout = self.executor.timeout_for(home)
        case = replace(self.executor.case_of(home), deterministic=True, timeout=timeout)
        outcome = self.executor.run_case(case, home)
        if outcome.failure and _OTHER_BITS in outcome.failure.message:
            self.executor.warnings[
                "the results differ between repeats, though within the bound"
            ] = None
        elif outcome.failure:
            with suppress(Ended):
                self._caller.account_for(outcome)


def _stream(
    plans: Sequence[Plan], recipes: Callable[[Plan], Iterator[Recipe]], weight: float, share: float
) -> _Stream:
    def asked(plan: Plan) -> Iterator[tuple[Plan, Recipe]]:
        return ((plan, recipe) for recipe in recipes(plan))

    drafts = (
        mended(plan.subject, recipe, plan.home) for plan, recipe in in_turn(*map(asked, plans))
    )
    return _Stream(drafts, weight, share, is_alone=recipes is Plan.alone)


def _emptying(drafts: list[Sketch]) -> Iterator[Sketch]:
    while drafts:
        yield drafts.pop(0)
