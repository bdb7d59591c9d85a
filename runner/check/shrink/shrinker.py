"""Makes a failing call smaller and plainer, for as long as it fails in the same way."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare import find_format
from nd4py.runner.check.cost_model import Allowance
from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.example import Example, build
from nd4py.runner.check.generate.picker import Question, is_same
from nd4py.runner.check.hazards import memory, sizes, storage
from nd4py.runner.check.hazards.painting import is_within
from nd4py.runner.check.shrink.blocks import BlockShrinker
from nd4py.runner.check.shrink.chunks import level_in_chunks

_PLAINEST_STORAGE = (storage.FORTRAN, "sliced")
_OPTIONS_TRIED = 6  # The simplest ones, which keeps shrinking quick.
_SHORT_AXIS = 130  # Just past the largest common tile.
_SIDES_AT_ONCE = (1, 2, 4)  # Most faults show on one of these.
_REDRAWS = 2  # A maker's lengths and indices change with its sizes, and a fault may need some.
_WRITTEN_OUT = 1024  # More values are never read, so rounding them gains nothing.


class Shrinker:
    """Shrinks one failure. Small candidates go first, as passing is cheap if failing is not."""

    def __init__(self, executor: Executor, found: Outcome, allowance: Allowance) -> None:
        self._executor, self._allowance = executor, allowance
        self.steps = [found]
        """Each failure on the way, the smallest last."""

    @property
    def best(self) -> Example:
        return self.steps[-1].example

    def shrink(self) -> list[Outcome]:
        if self.best.recipe.repeat > 1 and self.steps[-1].kind != "nondeterministic":
            self._take([self.best.changed(repeat=1)])
        self._shrink_storage()
        if self.best.sketch.subject.maker:
            self._shrink_at_once()
        for _ in range(3):
            before = self.best.recipe.answers
            self._merge_axes()
            self._shrink_sizes()
            self._merge_axes()
            self._shrink_choices()
            self._shrink_storage()
            for name in self.best.sketch.paintable:
                self._shrink_values(name)
            if self.best.recipe.answers == before or self.best.sketch.elements <= 1:
                break
        return self.steps

    def _take(self, candidates: Iterable[Example | None]) -> bool:
        """Moves on to the first candidate that fails in the same way."""
        for candidate in candidates:
            if self._allowance.is_spent:
                break
            if candidate is not None:
                outcome = self._executor.run(candidate, hasty=self.steps[0].kind == "timeout")
                if outcome.fails_like(self.steps[0]):
                    self.steps.append(outcome)
                    return True
        return False

    def _shrink_memory(self) -> None:
        for key in list(self.best.memory):
            candidates = [self.best.lacking(key)]
            # An array that ends at a page starts off its usual alignment, and that may be all.
            if (key, self.best.memory.get(key)) == (memory.FENCE, "end") and candidates[0]:
                ways = dict.fromkeys(self.best.sketch.arrays, storage.MISALIGNED)
                candidates.append(candidates[0].changed(storage=ways | dict(self.best.storage)))
            self._take(candidates)
        if self.best.recipe.memory != self.best.memory:  # Other sizes might bring the rest back.
            kept = self.best.changed(memory=self.best.memory) or self.best
            self.steps[-1] = replace(self.steps[-1], example=kept)

    def _shrink_storage(self) -> None:
        self._shrink_memory()
        if not self.best.storage or self._take([self.best.changed(storage={})]):
            return
        for name, way in list(self.best.storage.items()):
            others = {key: kept for key, kept in self.best.storage.items() if key != name}
            ways = (
                [] if way in _PLAINEST_STORAGE or storage.is_contiguous(way) else [storage.FORTRAN]
            )
            ways += ["sliced"] if way in storage.FAR else []
            plainer = ([others] if others else []) + [others | {name: plain} for plain in ways]
            self._take(self.best.changed(storage=ways) for ways in plainer)

    def _shrink_choices(self) -> None:
        for name in [question.name for question in self.best.sketch.choices]:
            if question := self.best.sketch.questions.get(name):
                options = _simpler(question, self.best.recipe.answers[name])
                self._take(self.best.answering({name: option}) for option in options)

    def _merge_axes(self) -> None:
        """Tries merging axes, as the fault may depend only on the number of elements or rows."""
        for question in self.best.sketch.choices:
            owner, answers = question.name.removeprefix("rank of "), self.best.recipe.answers
            rank = answers.get(question.name, 0) if question.is_rank else 0
            names = [f"{owner}[{axis}]" for axis in range(-rank, 0)]
            if rank < 2 or not all(name in answers for name in names):
                continue
            *outer, last = (answers[name] for name in names)
            ones = dict.fromkeys(names, 1)
            flat = ones | {names[-1]: prod(outer) * last}
            rows = ones | {names[-2]: prod(outer), names[-1]: last}
            merges = [flat | {question.name: 1}, flat, rows | {question.name: 2}]
            merged = (
                self.best.answering(merge)
                for merge in merges
                if any(answers[name] != size for name, size in merge.items())
            )
            # Where the limits allow no size of 1, a merge makes the array larger.
            most = self.best.sketch.elements
            self._take(one for one in merged if one and one.sketch.elements <= most)

    def _shrink_at_once(self) -> None:
        """Cuts all sizes in one step, as a maker has many and a failing call is dear to judge."""
        sizes = self.best.sketch.extents
        for side in _SIDES_AT_ONCE:
            names = [name for name, size in sizes.items() if size > side]
            if names and self._take(self._resized(names, side)):
                return

    def _shrink_sizes(self) -> None:
        answers = self.best.recipe.answers
        names = sorted((size.name for size in self.best.sketch.sizes), key=answers.__getitem__)
        if len(names) > 1 and any(answers[name] > 1 for name in names[:-1]):
            self._take(self._resized(names[:-1], 1))
        for name in names:
            self._shrink_size([name])
        answers = self.best.recipe.answers
        for size in {answers.get(name, 0) for name in names}:
            equal = [name for name in names if answers.get(name) == size]
            if len(equal) > 1:
                self._shrink_size(equal)

    def _shrink_size(self, names: list[str]) -> None:
        question = self.best.sketch.questions.get(names[0])
        if question is None:
            return

        def size() -> int:
            return int(self.best.recipe.answers.get(names[0], 0))

        passing = 0
        for candidate in dict.fromkeys(map(question.nearest, sizes.LADDER[1:])):
            if candidate >= size() or self._take(self._resized(names, candidate)):
                break
            passing = candidate
        while passing < (middle := question.nearest((passing + size()) // 2)) < size():
            if not self._take(self._resized(names, middle)):
                passing = middle

    def _resized(self, names: list[str], size: int) -> Iterator[Example | None]:
        best, failure = self.best, self.steps[-1].failure
        answers = best.sketch.subject.tying(dict.fromkeys(names, size))
        index = tuple(failure.index) if failure and failure.index else None
        first = best.answering(answers, around=index)
        yield first
        others = [best.answering(answers, end=True)]
        if size <= _SHORT_AXIS:
            others += [
                best.answering(answers),
                build(best.sketch.subject, best.recipe.answering(answers)),
            ]
        if best.sketch.subject.maker and size <= _SHORT_AXIS:
            smaller, seed = best.recipe.answering(answers), best.recipe.seed
            redrawn = (replace(smaller, seed=seed + turn) for turn in range(1, _REDRAWS + 1))
            others += [build(best.sketch.subject, recipe) for recipe in redrawn]
        tried = [first]
        for other in others:
            if other and not any(one and _same_data(one, other) for one in tried):
                tried.append(other)
                yield other

    def _shrink_values(self, name: str) -> None:
        array = self.best.data[name]
        if array.size == 0:
            return
        if format := self.best.sketch.inputs[name].format:
            BlockShrinker(
                find_format(format), array, lambda form: self._take_values(name, [form])
            ).shrink()
            return
        plain = _plain_forms(array)
        if any(_same(array, form) for form in plain) or self._take_values(name, plain):
            return
        if dtypes.is_float(array.dtype):
            self._take_values(name, _finite_part_levelled(array))
        self._zero_chunks(name)
        if dtypes.is_float(array.dtype):
            self._take_values(name, _rounded(self.best.data[name]))

    def _zero_chunks(self, name: str) -> None:
        """Tries zeros in an input's halves, then its quarters, and so on."""

        def zeroed(chunk: slice) -> bool:
            array = self.best.data[name].copy()
            part = array.reshape(-1)[chunk]
            if not part.any():
                return True
            part[:] = 0
            # An array of zeros would let an unwritten result pass by luck.
            return bool(array.any()) and self._take_values(name, [array])

        level_in_chunks(self.best.data[name].size, zeroed)

    def _take_values(self, name: str, forms: Iterable[Array]) -> bool:
        best = self.best
        return self._take(
            best.having({name: form})
            for form in forms
            if is_within(form, best.sketch.inputs[name]).all() and not _same(form, best.data[name])
        )


def _simpler(question: Question, answer: object) -> list[object]:
    options = list(question.options[:_OPTIONS_TRIED])
    position = next((i for i, one in enumerate(options) if is_same(one, answer)), len(options))
    simpler = options[:position]
    if question.is_rank:
        # Rank 0 has faults of its own, which are not the one being shrunk.
        return [rank for rank in simpler if rank > 0]
    return simpler


def _plain_forms(array: Array) -> list[Array]:
    forms = [np.ones_like(array)]
    counted = np.arange(1, array.size + 1).reshape(array.shape)
    stored = dtypes.convert(counted, array.dtype)
    if array.size > 1 and np.array_equal(stored.astype(np.float64), counted):
        forms.append(stored)
    return forms + [-form for form in forms if array.dtype.kind not in "ub"]


def _finite_part_levelled(array: Array) -> Iterator[Array]:
    finite = np.isfinite(array)
    if finite.any():
        for level in (np.ones((), array.dtype), array[finite].flat[0]):
            yield np.where(finite, level, array)


def _rounded(array: Array) -> Iterator[Array]:
    """The array rounded to ever more significant digits."""
    distinct, places = np.unique(array.astype(np.float64), return_inverse=True)
    for digits in (1, 2, 3, 5) if distinct.size <= _WRITTEN_OUT else ():
        tidy = dtypes.convert([float(f"{value:.{digits}g}") for value in distinct], array.dtype)
        form = tidy[places].reshape(array.shape)
        form = np.where(np.isfinite(form), form, array)
        if _same(form, array):
            return
        yield form


def _same(first: Array, second: Array) -> bool:
    return first.shape == second.shape and first.tobytes() == second.tobytes()


def _same_data(first: Example, second: Example) -> bool:
    return all(_same(array, second.data[name]) for name, array in first.data.items())
