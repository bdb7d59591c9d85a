"""Answers an op's domain from a recipe, within the user's limits, and notes what was asked."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import lcm
from typing import Any, TypeVar

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.declare import Drawn, Picker, find_format
from nd4py.core.errors import OpError
from nd4py.runner.check.hazards import sizes
from nd4py.runner.check.making.made import Made
from nd4py.runner.check.making.maker import Maker
from nd4py.runner.check.subject import Subject

_Option = TypeVar("_Option")
_ORDINARY_RANK = 2  # Most kernels are written for rows and columns.
_LARGEST_RANK = 5  # That of a batch of volumes.


@dataclass(frozen=True)
class Question:
    """One size or choice that a domain asked for, with its options."""

    name: str
    options: Sequence[Any]
    """The simplest first. For a size, they rise."""
    is_size: bool
    ordinary: Any

    @property
    def is_rank(self) -> bool:
        return self.name.startswith("rank of")

    def nearest(self, size: int) -> int:
        """The least size allowed from `size` on, or else the largest."""
        return int(self.options[min(bisect_left(self.options, size), len(self.options) - 1)])


Improvise = Callable[[Question], Any]


class RecipePicker(Picker):
    """A picker that answers from a recipe, and notes the questions."""

    def __init__(
        self,
        subject: Subject,
        dtype: DType,
        answers: Mapping[str, Any],
        improvise: Improvise | None = None,
    ) -> None:
        """What `answers` leaves open goes to `improvise`, or gets its ordinary answer."""
        super().__init__(subject.op, dtype)
        self.largest_rank = max(_LARGEST_RANK, subject.limits.rank or 0)
        self.portable = subject.case.kernel is not None
        self.args.update(subject.settled_args)
        self.questions: dict[str, Question] = {}
        self.answers: dict[str, Any] = {}
        self.made: Made | None = None
        """What the maker built, if there is one."""
        self._subject, self._given, self._improvise = subject, answers, improvise

    def draw_inputs(self, seed: int) -> list[Drawn] | None:
        """The inputs of the call, or `None` if the answers make no valid one."""
        maker = self._subject.maker
        try:
            self._subject.vary(self)
            every = self._draw_made(maker, seed) if maker else self.draw(self._subject.domain)
            drawn = [self._packed(self._typed(one)) for one in every if one is not None]
        except OpError:
            return None
        self.args.update(self._subject.settled_args)
        return drawn if self._subject.admits(drawn) and not self._has_short_axis(drawn) else None

    def size(self, name: str, low: int = 0, high: int | None = None) -> int:
        if name not in self.answers:
            allowed = self._sizes_allowed(name, low, sizes.NO_LIMIT if high is None else high)
            turn = sum(question.is_size for question in self.questions.values())
            usual = sizes.ORDINARY[turn % len(sizes.ORDINARY)]
            if allowed.step > 1:
                usual = max(allowed.start, allowed.step) + allowed.step * (turn % 3)
            else:
                usual += max(allowed.start - 1, 0)
            if maker := self._subject.maker:
                usual = maker.ordinary.get(name, usual)
            options = self._subject.sizes_taken(name, allowed)
            asked = Question(name, options, True, usual)
            question = Question(name, options, True, asked.nearest(usual))
            self._settle(question, question.nearest(self._wanted(question)))
        return int(self.answers[name])

    def choice(self, name: str, options: Sequence[_Option]) -> _Option:
        if name not in self.answers:
            if not options:
                raise OpError(f"nothing to choose {name} from")
            question = Question(name, options, False, options[0])
            if question.is_rank:
                wanted = self._subject.limits.rank
                usual = _ORDINARY_RANK if wanted is None else wanted
                ranks: Any = options
                if (self._subject.limits.min_size or 0) > 1 and wanted != 0:
                    # A scalar is one element.
                    options = ranks = [rank for rank in ranks if rank] or ranks
                question = Question(name, ranks, False, min(ranks, key=lambda r: abs(r - usual)))
            if name in self._subject.usual:
                taken = (one for one in options if is_same(one, self._subject.usual[name]))
                question = replace(question, ordinary=next(taken, question.ordinary))
            if self._subject.free is not None and name not in self._subject.free:
                question = replace(question, options=(options := [question.ordinary]))
            matches = [one for one in options if is_same(one, self._given.get(name, question))]
            self._settle(question, matches[0] if matches else self._open(question))
        return self.answers[name]

    def has(self, name: str) -> bool:
        forced = self._subject.signature.optional_inputs
        return forced[name] if name in forced else super().has(name)

    def _typed(self, drawn: Drawn) -> Drawn:
        """A C kernel gets indices in the width that its pointer has, unless the user says."""
        native, declared = self._subject.signature.native, self.op.inputs.get(drawn.name)
        element = native.elements.get(drawn.name) if native else None
        if element is None or not declared or declared.role != "index" or self._subject.maker:
            return drawn
        written = {one.dtype for one in self._subject.templates}
        is_open = element in declared.dtypes and drawn.dtype not in written
        return replace(drawn, dtype=element) if is_open else drawn

    def _packed(self, drawn: Drawn) -> Drawn:
        """The bytes of blocks are free, as the hazards of blocks keep them valid."""
        declared = self.op.inputs.get(drawn.name)
        if drawn.format:
            return replace(drawn, make=None)
        if not (declared and declared.is_packed) or drawn.make or drawn.values:
            return drawn
        format = find_format(self.args["format"])
        format.decoded_shape(drawn.shape)
        return replace(drawn, format=format.name) if drawn.dtype == dtypes.UINT8 else drawn

    def _wanted(self, size: Question) -> int:
        """Sizes that are tied all take the largest that is given for any."""
        names = self._subject.tied if size.name in self._subject.tied else (size.name,)
        for answers in (self.answers, self._given):
            if known := [answers[name] for name in names if name in answers]:
                return int(max(known))
        return int(self._open(size))

    def _draw_made(self, maker: Maker, seed: int) -> Sequence[Drawn | None]:
        answers: dict[str, Any] = {name: self.size(name) for name in maker.example}
        answers |= {name: self.choice(name, options) for name, options in maker.choices.items()}
        if (made := maker.call(answers, self.dtype, seed)) is None:
            raise OpError("the maker has no such call")
        self.made, self.args = made, {**made.args, **self.args}
        drawn = []
        for position, (name, array) in enumerate(made.arrays.items()):
            # A sketch may live long, so it asks for a kept array again and does not hold it.
            again = partial(maker.array, answers, self.dtype, seed, position)
            make = again if name in made.kept else None
            drawn.append(Drawn(array.shape, make=make, dtype=array.dtype, name=name))
        if self._subject.case.op is None:
            return drawn
        return self.draw(lambda pick: self._subject.as_inputs(pick, drawn))

    def _sizes_allowed(self, name: str, low: int, high: int) -> range:
        limits, own = self._subject.limits, self._subject.sizes_allowed(name)
        low, high = max(low, own[0]), min(high, own[-1])
        high = max(low, min(high, limits.max_size or high))
        step, least = lcm(limits.multiple_of or 1, own.step), max(low, limits.min_size or 0)
        # A count that the op keeps small, as of its inputs or of a window's cells, is left so.
        least = least if least <= high else max(low, 1)
        return range(-(-least // step) * step, high + 1, step) or range(min(least, high), high + 1)

    def _has_short_axis(self, drawn: list[Drawn]) -> bool:
        """Whether the op holds an axis of its first input under the least size."""
        least = self._subject.limits.min_size or 0
        chosen = {self.answers[name] for name, one in self.questions.items() if one.is_size}
        axes = drawn[0].shape if drawn and not self._subject.is_described else ()
        return any(size < least and size in chosen for size in axes)

    def _open(self, question: Question) -> Any:
        return self._improvise(question) if self._improvise else question.ordinary

    def _settle(self, question: Question, answer: Any) -> None:
        self.questions[question.name] = question
        self.answers[question.name] = answer


def is_same(first: Any, second: Any) -> bool:
    """Equality that tells 0 from False, and is safe on whatever a domain offers."""
    return type(first) is type(second) and repr(first) == repr(second)
