"""Makes the calls that an explanation rests on: the shrunk one changed, and fresh ones like it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

from nd4py.runner.check.cost_model import Allowance, TimedSizes
from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.example import Example, fill, sketch
from nd4py.runner.check.shrink.error_pattern import describe_wrong, lies_alike

# A fault that shows in nine calls of ten gets through so many once in 25 times.
_MOST_RERUNS, _RERUNNING_SECONDS = 30, 0.5
_ORDINARY_DRAWS = 4  # Enough that a few lucky passes do not blame the values.
_FRESH_DRAWS = 2  # A second draw guards against a lucky first.
# A fault that strikes one of three rows at random picks the same one this often once in 81 times.
_PLACINGS = 4
_FEW_ELEMENTS = 3  # So few show no pattern.
# A fresh call is kept to what is judged in a few hundredths of a second.
_MOST_FRESH_ELEMENTS = 2**17
# No explanation is worth a call that takes longer than this, and so many times the shrunk one.
_PROBING_SECONDS, _TIMES_SMALLEST = 2.0, 2


class Prober:
    """Runs variations of a shrunk call, within the time for explaining it."""

    def __init__(
        self, executor: Executor, found: Outcome, smallest: Outcome, allowance: Allowance
    ) -> None:
        self.found, self.smallest, self.example = found, smallest, smallest.example
        self.allowance = allowance
        self._executor = executor
        self._seeds = count(self.example.recipe.seed + 1)
        self.is_paced = self.example.sketch.subject.case.op is None
        """Whether only the clock tells what a call costs."""
        self._costs = TimedSizes()
        """Apart from the search's, as a call that fails takes longer to judge."""
        self._time(found)
        self._time(smallest)

    def run(self, candidate: Example | None) -> Outcome | None:
        if candidate is None or self.allowance.is_spent:
            return None
        most = max(_PROBING_SECONDS, _TIMES_SMALLEST * self.smallest.seconds)
        if self.is_paced and self._costs.at_most(candidate.sketch.extents) > most:
            return None
        outcome = self._executor.run(candidate, hasty=self.smallest.kind == "timeout")
        self._time(outcome)
        return outcome

    def _time(self, outcome: Outcome) -> None:
        if self.is_paced and outcome.is_judged and not outcome.is_costly:
            self._costs.record(outcome.example.sketch.extents, outcome.seconds)

    def fails(self, candidate: Example | None) -> bool | None:
        """Whether a candidate shows the fault. `None` if untried, or it failed in another way."""
        outcome = self.run(candidate)
        if outcome is None:
            return None
        return True if outcome.fails_like(self.smallest) else False if outcome.passed else None

    @cached_property
    def is_steady(self) -> bool:
        """Whether the call always fails. If not, a pass after a change shows nothing."""
        affordable = int(_RERUNNING_SECONDS / (self.smallest.seconds or _RERUNNING_SECONDS))
        reruns = 1 if self.smallest.is_costly else min(max(affordable, 2), _MOST_RERUNS)
        return all(self.fails(self.example) is not False for _ in range(reruns))

    @cached_property
    def ordinary_verdicts(self) -> list[bool | None]:
        """Whether ordinary values fail in the shrunk shape, for each draw."""
        draws = 1 if self.smallest.is_costly else _ORDINARY_DRAWS
        verdicts = [self.fails(self.fresh(ordinary=True)) for _ in range(draws)]
        missing = 0 if any(verdicts) else _ORDINARY_DRAWS - draws
        return verdicts + [self.fails(self.fresh(ordinary=True)) for _ in range(missing)]

    @property
    def needs_values(self) -> bool:
        return False in self.ordinary_verdicts

    def fresh(
        self, answers: Mapping[str, Any] | None = None, ordinary: bool = False
    ) -> Example | None:
        """The shrunk call with new values. They have its hazard only if the fault needs that."""
        recipe = replace(self.example.recipe.answering(answers or {}), seed=next(self._seeds))
        if ordinary or not self.needs_values:
            recipe = replace(recipe, values={})
        draft = sketch(self.example.sketch.subject, recipe)
        most = max(_MOST_FRESH_ELEMENTS, 4 * self.example.sketch.elements)
        return fill(draft) if draft and draft.elements <= most else None

    @cached_property
    def roomy(self) -> dict[str, int]:
        """Answers with larger sizes, since at sizes of 1 different causes look alike."""
        answers, sizes = self.example.recipe.answers, self.example.sketch.sizes
        return {
            one.name: answers[one.name] and max(answers[one.name], one.ordinary) for one in sizes
        }

    @cached_property
    def as_found(self) -> dict[str, int]:
        """The ranks and sizes of the call that was found."""
        draft = self.found.example.sketch
        names = (name for name, one in draft.questions.items() if one.is_size or one.is_rank)
        return {name: draft.recipe.answers[name] for name in names}

    @cached_property
    def alike(self) -> list[Example]:
        """Fresh calls of the shrunk shape."""
        return list(filter(None, (self.fresh() for _ in range(_FRESH_DRAWS))))

    @cached_property
    def larger(self) -> list[Example]:
        """Fresh calls with room on every axis, and with every axis as long as the longest."""
        longest = max(self.roomy.values(), default=0)
        square = {name: size and longest for name, size in self.roomy.items()}
        return list(filter(None, map(self.fresh, (self.roomy, square))))

    @cached_property
    def recurs(self) -> bool:
        """Whether any other call shows the fault. If none does, its causes may be luck."""
        return any(map(self.fails, [*self.alike, *self.larger])) or self.recurs_as_found

    @cached_property
    def recurs_as_found(self) -> bool:
        """Whether the call that was found fails again with other values of its hazards."""
        found = self.found.example
        recipes = (replace(found.recipe, seed=next(self._seeds)) for _ in range(_ORDINARY_DRAWS))
        return any(self.fails(found.repainted(recipe)) for recipe in recipes)

    def error_pattern(self) -> str | None:
        """Where the wrong elements lie, if fresh values put them in the same place."""
        # On the smallest call there may be too few elements to show a pattern.
        for outcome, which in ((self.smallest, "this"), (self.found, "the first failing")):
            wrong, example = outcome.wrong, outcome.example
            if wrong is None or wrong.size <= _FEW_ELEMENTS or outcome.kind == "mutated-input":
                continue
            recipes = (replace(example.recipe, seed=next(self._seeds)) for _ in range(_PLACINGS))
            others = map(self.run, map(example.repainted, recipes))
            is_steady = all(one and lies_alike(wrong, one.wrong) for one in others)
            if is_steady and (place := describe_wrong(wrong)):
                return f"Wrong in {which} result, of shape {list(wrong.shape)}: {place}."
        return None

    def cures(self, change: Callable[[Example], Example | None], calls: list[Example]) -> bool:
        """Whether none of `calls` shows the fault after `change`, with time to try them all."""
        return not any(self.fails(change(one)) for one in calls) and not self.allowance.is_spent
