"""Keeps account of what a hunt tried, and of what it did not get to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nd4py.core.arrays.types import DType
from nd4py.runner.check.executor import Outcome
from nd4py.runner.check.generate.declined import hazards_in
from nd4py.runner.check.generate.example import OUT, Example
from nd4py.runner.check.generate.strategies import Plan
from nd4py.runner.check.hazards import memory, sizes, storage
from nd4py.runner.results import Coverage, Evidence
from nd4py.suites.model.case import label

_LISTED_OPTIONS = 6  # So many fit on a line.
_LONGEST_WANTED = 2**16 + 1  # Just past what a 16-bit index reaches.


class Ledger:
    """The record of what a search has tried, from which its `Coverage` is made."""

    def __init__(self) -> None:
        self.calls = 0
        """Those that were judged."""
        self.refused = self.unjudged = self.too_slow = self.uncompiled = 0
        self.evidence: list[Evidence] = []
        self.alias: str | None = None
        """What happened with `out` as an input, where the kernel is not held to that."""
        self._seen: dict[str, dict[str, None]] = defaultdict(dict)
        self._options: dict[str, dict[str, None]] = defaultdict(dict)
        self._sizes: dict[str, set[int]] = defaultdict(set)

    def has_taken(self, dtype: DType) -> bool:
        return dtype.name in self._seen["dtypes"]

    @property
    def has_aliased(self) -> bool:
        return memory.name_of(memory.ALIAS, None) in self._seen["memory"]

    def record(self, outcome: Outcome) -> None:
        self.calls += outcome.is_judged
        self.refused += outcome.status == "skipped"
        self.unjudged += outcome.trouble is not None
        if outcome.evidence:
            self.evidence.append(outcome.evidence)
        if outcome.passed or outcome.failure:
            self._note_hazards(outcome.example)

    def _note_hazards(self, example: Example) -> None:
        draft = example.sketch
        self._note("dtypes", [example.recipe.dtype.name])
        for name, array in list(example.data.items())[:1]:
            self._note("shapes", sizes.hazards_of(array.shape))
            self._note("storage", [example.storage.get(name, storage.CONTIGUOUS)])
        for name, array in example.data.items():
            if array.size:
                self._note("values", [example.values_of(name), *draft.inputs[name].hazards])
        for name, way in example.storage.items():
            self._note("storage of out" if name == OUT else "storage", [way])
        self._note("memory", hazards_in(example))
        for name, answer in example.recipe.answers.items():
            if draft.questions[name].is_size:
                self._sizes[name].add(answer)
            elif name in draft.args:
                self._options[name][label(answer)] = None
            elif answer is True:
                self._note("shapes", ["broadcasting" if "broadcast" in name else name])

    def coverage(self, plans: Sequence[Plan], unfinished: Sequence[str]) -> Coverage:
        hazards = {kind: list(names) for kind, names in self._seen.items()}
        hazards["shapes"] = sorted(hazards.get("shapes", ()), key=_ranks_first)
        hazards["sizes"] = [
            f"{name} {min(tried)} to {max(tried)}" if len(tried) > 1 else f"{name} {min(tried)}"
            for name, tried in self._sizes.items()
        ]
        hazards["arguments"] = [_options_of(name, list(all)) for name, all in self._options.items()]
        hazards["alias"] = [self.alias] if self.alias else []
        return Coverage(
            calls=self.calls,
            hazards={kind: names for kind, names in hazards.items() if names},
            left_out=[*self._left_out(plans), *unfinished],
        )

    def _note(self, kind: str, names: Iterable[str]) -> None:
        self._seen[kind].update(dict.fromkeys(names))

    def _left_out(self, plans: Sequence[Plan]) -> Iterable[str]:
        wanted = dict.fromkeys(hazard for plan in plans for hazard in plan.value_hazards)
        if missed := [hazard for hazard in wanted if hazard not in self._seen["values"]]:
            yield f"values: {', '.join(missed)}"
        longest = {size.name: size.options[-1] for plan in plans for size in plan.home.sizes}
        short = [
            f"{name} above {max(tried)}"
            for name, tried in self._sizes.items()
            if max(tried) < min(longest.get(name, 0), _LONGEST_WANTED)
        ]
        if short:
            yield f"sizes: {', '.join(short)}"
        if self.too_slow:
            yield f"{self.too_slow} calls too large for the budget"
        if self.uncompiled:
            yield f"{self.uncompiled} calls that would each have compiled the kernel again"
        if self.unjudged:
            yield f"{self.unjudged} calls that the reference could not judge"
        if self.refused:
            yield f"{self.refused} calls that the kernel does not support"


def _options_of(name: str, tried: list[str]) -> str:
    more = f" and {len(tried) - _LISTED_OPTIONS} more" if len(tried) > _LISTED_OPTIONS else ""
    return f"{name}={'|'.join(tried[:_LISTED_OPTIONS])}{more}"


def _ranks_first(name: str) -> tuple[bool, str]:
    return (False, name) if name.startswith("rank") else (True, "")
