"""Completes the first round on sizes that the kernel takes, or says why it could not."""

from dataclasses import replace
from math import inf

from nd4py.runner.check.executor import Outcome
from nd4py.runner.check.generate.example import Sketch, fill, sketch
from nd4py.runner.check.generate.first_round import Item, first_round
from nd4py.runner.check.generate.strategies import Plan
from nd4py.runner.check.hazards.memory import FENCE, POISON
from nd4py.runner.check.search.acceptance import Learner, describe, speaks_of_shapes
from nd4py.runner.check.search.caller import Caller, Ended
from nd4py.runner.check.search.conclusion import (
    DECLARE,
    Became,
    Tally,
    became_of,
    shortfall_of_tiny_sizes,
)

INTERRUPTED = "the search was interrupted before the end of its first round: run it again"
_MOST_BUDGETS = 30  # Five minutes at the default budget: a limit for even a very slow kernel.
# Where calls are paced by the clock: the share of the budget for one that the round needs, and for
# one that it does not. Each comes with its least seconds, which a busy machine needs.
_FOR_REQUIRED, _FOR_OPTIONAL = (0.1, 1.0), (0.03, 0.25)
# Likewise, the time after which such a round makes only the calls that it needs.
_FOR_THE_ROUND = (1.2, 12.0)
# Seconds. Once the verdict is known, learning more serves only to shrink the failure.
_LONGEST_WAIT = 10.0
# If the kernel takes a call that only asks about a size, its reference should take a second or so.
_LARGEST_WORK = 2**27


class Groundwork:
    """Runs the first round of a search."""

    def __init__(self, caller: Caller, seed: int) -> None:
        self._caller, self._executor, self._seed = caller, caller.executor, seed
        self.shortfall: str | None = INTERRUPTED
        """Why finding no fault would not be a pass."""
        self._tried: dict[str, Became] = {}
        self._slowest = 0.0

    def note(self, outcome: Outcome) -> None:
        """Notes a call that was made already, so that the first round need not repeat it."""
        recipe = outcome.example.recipe
        self._tried[recipe.key] = became_of(outcome)
        if outcome.passed:  # What surrounded the call only added to its evidence.
            telling = {key: way for key, way in recipe.memory.items() if key not in (FENCE, POISON)}
            self._tried[replace(recipe, memory=telling).key] = became_of(outcome)
        self._slowest = max(self._slowest, outcome.seconds)

    def lay(self, plans: list[Plan]) -> list[Plan]:
        """The plans to go on with: a new one for each whose sizes the kernel refused."""
        kept, shortfalls, lacking = [], [], []
        for plan in plans:
            tally = self._first_round(plan, may_give_up=True)
            shortfall = tally.shortfall
            if tally.refuses_sizes and not self._caller.faults:
                dtype, reason = plan.home.recipe.dtype, tally.reason or ""
                if home := self._learn(plan):
                    plan, shortfall = self._first_round_again(plan, home)
                elif self._caller.ledger.has_taken(dtype) or speaks_of_shapes(reason, plan.subject):
                    shortfall = f"the kernel refused every ordinary call ({reason}): {DECLARE}"
                else:
                    lacking.append(f"{dtype} was not checked, as the kernel refuses it: {reason}")
                    continue
            kept.append(plan)
            shortfalls.append(shortfall)
        self.shortfall = next(filter(None, shortfalls), None)
        self._executor.warnings.update(dict.fromkeys(lacking if kept else ()))
        return kept

    @property
    def _is_out_of_time(self) -> bool:
        return self._caller.clock.used > _MOST_BUDGETS * self._caller.budget

    def _first_round(self, plan: Plan, may_give_up: bool) -> Tally:
        """With `may_give_up`, it ends at the first size that the kernel refuses."""
        tally = Tally()
        for item in first_round(plan):
            if self._caller.faults or (may_give_up and tally.refuses_sizes):
                break
            is_slow = self._is_out_of_time or self._slowest > self._caller.budget
            if self._caller.pacer and self._caller.clock.used > self._seconds(*_FOR_THE_ROUND):
                is_slow = True
            if is_slow and not item.is_required:
                break
            became = None
            for draft in filter(None, (sketch(plan.subject, one) for one in item.attempts(plan))):
                if self._caller.pacer and item.is_required:
                    draft = self._caller.pacer.shortened(draft, self._seconds(*_FOR_REQUIRED))
                if draft.recipe.key not in self._tried:
                    self._try(draft, item)
                became = self._tried.get(draft.recipe.key, became)
                if became is None or became.status == "judged":
                    break
            if became:
                tally.add(item, became)
        return tally

    def _first_round_again(self, refused: Plan, home: Sketch) -> tuple[Plan, str | None]:
        plan = Plan(home.subject, home, self._seed, self._executor.float8s)
        self._caller.ordinary_elements = max(self._caller.ordinary_elements, home.elements)
        if taken := " and ".join(describe(home)):
            self._executor.warnings[f"the kernel took only calls where {taken}"] = None
        tally = self._first_round(plan, may_give_up=False)
        return plan, shortfall_of_tiny_sizes(refused, home, taken) or tally.shortfall

    def _seconds(self, share: float, least: float) -> float:
        return max(share * self._caller.budget, least)

    def _try(self, draft: Sketch, item: Item) -> None:
        caller = self._caller
        seconds = self._seconds(*_FOR_OPTIONAL) if caller.pacer else caller.budget
        outcome = self._run(draft, inf if item.is_required else seconds)
        outcome = outcome and caller.account_for(outcome)
        if outcome and outcome.kind == "timeout" and not caller.faults:
            if not item.is_required:
                return
            # It is only slow, so it gets all the time that a call may have.
            outcome = self._executor.run(outcome.example, patient=True)
            if outcome.failure and outcome.kind == "timeout":
                shapes = " and ".join(str(list(one.shape)) for one in draft.inputs.values())
                self.shortfall = (
                    f"{outcome.failure.message} at shape {shapes}, and seems only to be slow: "
                    "raise --timeout, or leave such sizes out with --max-size"
                )
                raise Ended
            outcome = caller.account_for(outcome)
        if outcome:
            self.note(outcome)

    def _learn(self, plan: Plan) -> Sketch | None:
        """Learns the sizes that the kernel takes. A failure waits, to be shrunk through those."""
        waiting: list[Outcome] = []
        ordinary = fill(plan.home)
        deadline, most_work = inf, max(_LARGEST_WORK, 4 * (ordinary.work if ordinary else 0))

        def call(draft: Sketch) -> Outcome | None:
            nonlocal deadline
            now = self._caller.clock.used
            outcome = self._run(draft, self._caller.budget, most_work) if now < deadline else None
            if outcome and outcome.failure and not outcome.is_costly:
                waiting.append(outcome)
                deadline = min(deadline, now + _LONGEST_WAIT)
            elif outcome:
                self.note(outcome := self._caller.account_for(outcome))
            return outcome

        home = None
        try:
            home = Learner(plan, call, self._seed).learn()
        finally:
            for outcome in waiting[:1]:
                self._caller.account_for(_within(outcome, home))
        return home

    def _run(self, draft: Sketch, seconds: float, most_work: float = inf) -> Outcome | None:
        """These calls go on past the budget, and pay for any compiling."""
        caller = self._caller
        if self._is_out_of_time:
            self.shortfall = (
                f"the search was cut short after {caller.ledger.calls} judged calls, as its first "
                f"round did not fit in {_MOST_BUDGETS} budgets of {caller.budget:g} s: raise "
                "--budget, or say with --calls how many are enough"
            )
            raise Ended
        example = caller.fitting(draft, seconds)
        return self._executor.run(example) if example and example.work <= most_work else None


def _within(outcome: Outcome, home: Sketch | None) -> Outcome:
    """The same call, as one of the subject of `home` if that offers it."""
    example = outcome.example
    draft = home and sketch(home.subject, example.recipe)
    if draft is None or draft.recipe.key != example.recipe.key:
        return outcome
    return replace(outcome, example=replace(example, sketch=draft))
