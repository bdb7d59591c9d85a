"""What a failure needs in order to happen. Each cause was shown by taking it away."""

from dataclasses import dataclass, replace
from typing import Any

from nd4py.runner.check.generate.example import OUT, Example
from nd4py.runner.check.generate.picker import is_same
from nd4py.runner.check.hazards import storage
from nd4py.runner.check.hazards.values import ORDINARY
from nd4py.runner.check.shrink.size_rule import SizeRule


@dataclass(frozen=True, kw_only=True)
class Cause:
    """One condition that a failure needs, with the sentence that reports it."""

    key: str
    """The same for causes that are taken to be one fault."""
    sentence: str
    flag: str | None = None
    """The limit that would declare it out of bounds."""

    def holds_in(self, example: Example) -> bool:
        raise NotImplementedError

    def without(self, example: Example) -> Example | None:
        """`example` rid of this cause, or `None` if that leaves nothing worth trying."""
        return None


@dataclass(frozen=True, kw_only=True)
class StorageCause(Cause):
    """The failure needs an array to be stored in a certain way."""

    is_output: bool
    is_alignment: bool
    is_far: bool = False

    def holds_in(self, example: Example) -> bool:
        return any(map(self._is_meant, example.storage.items()))

    def without(self, example: Example) -> Example | None:
        kept = dict(entry for entry in example.storage.items() if not self._is_meant(entry))
        return example.changed(storage=kept)

    def _is_meant(self, entry: tuple[str, str]) -> bool:
        name, way = entry
        if self.is_far:
            return way in storage.FAR
        return (name == OUT) == self.is_output and storage.is_contiguous(way) <= self.is_alignment


@dataclass(frozen=True, kw_only=True)
class MemoryCause(Cause):
    """The failure needs a hazard of memory, or needs it in order to be seen."""

    hazard: str
    side: str | None = None
    """Of a fence, as the two ends show different faults."""

    def holds_in(self, example: Example) -> bool:
        return self.hazard in example.memory and self.side in (None, example.memory[self.hazard])

    def without(self, example: Example) -> Example | None:
        return example.lacking(self.hazard)


@dataclass(frozen=True, kw_only=True)
class ChoiceCause(Cause):
    """The failure needs one of the domain's choices, such as an argument or a rank."""

    question: str
    passing: tuple[Any, ...]

    def holds_in(self, example: Example) -> bool:
        answer = example.recipe.answers.get(self.question, self.passing[0])
        return not any(is_same(answer, option) for option in self.passing)

    def without(self, example: Example) -> Example | None:
        return example.answering({self.question: self.passing[0]})


@dataclass(frozen=True, kw_only=True)
class SizeCause(Cause):
    """The failure needs a size that meets a rule."""

    question: str
    rule: SizeRule
    passing: tuple[int, ...]

    def holds_in(self, example: Example) -> bool:
        size = example.recipe.answers.get(self.question)
        return size is not None and self.rule.covers(size)

    def without(self, example: Example) -> Example | None:
        size = example.recipe.answers[self.question]
        nearest = min(self.passing, key=lambda passing: abs(passing - size))
        return example.answering({self.question: nearest})


@dataclass(frozen=True, kw_only=True)
class ValueCause(Cause):
    """The failure needs certain values. NaN counts apart, and an infinity as a huge value."""

    needs_nan: bool
    needs_infinity: bool

    def holds_in(self, example: Example) -> bool:
        if self.needs_nan:
            return example.has_nan
        if self.needs_infinity:
            return not example.is_finite
        hazards = set(map(example.values_of, example.data)) - {ORDINARY}
        return any("NaN" not in hazard for hazard in hazards)

    def without(self, example: Example) -> Example | None:
        return example.repainted(replace(example.recipe, values={}))


@dataclass(frozen=True, kw_only=True)
class DtypeCause(Cause):
    """The failure needs this dtype."""

    passing: tuple[str, ...]

    def holds_in(self, example: Example) -> bool:
        return example.recipe.dtype.name not in self.passing
