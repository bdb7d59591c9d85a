"""Learns which calls a kernel takes, where it refuses the ordinary ones as `Unsupported`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from math import isqrt

import numpy as np

from nd4py.runner.check.executor import Outcome
from nd4py.runner.check.generate.example import Recipe, Sketch, sketch
from nd4py.runner.check.generate.picker import Question, is_same
from nd4py.runner.check.generate.shapes import any_of
from nd4py.runner.check.generate.strategies import Plan
from nd4py.runner.check.hazards import sizes
from nd4py.runner.check.subject import ANY_SIZE, Subject

_NUMBER = re.compile(r"(?<![A-Za-z\d.])\d{1,7}(?!\d|\.\d)|(?<=\dx)\d{1,7}")
_OF_SHAPES = re.compile(
    r"(?i)\b(size|shape|width|length|height|dim|ndim|rank|multiple|divisible|power|square|row|col|"
    r"block|tile|hidden|head|batch|even\b|odd\b|large|small|long|short|wide|element)"
)
# A refusal takes a millisecond or so, but its arrays must be filled and sent all the same.
_LARGEST_PROBE, _LARGEST_BLIND_GUESS = 2**21, 2**18
_LONGEST_PROBE = 2**17  # Past the first round's longest axis. A longer probe would only cost time.
# These bound the guessing to a few seconds, for a kernel that refuses everything.
_MOST_HINTS, _MOST_LEADS, _GAMBLES = 24, 12, 300
# Whole blocks for most kernels that want any.
_BLOCKS = (16, 64, 128)


def speaks_of_shapes(reason: str, subject: Subject) -> bool:
    if subject.case.kernel is None:  # A target may only be saying that it has no `tile`.
        reason = reason.replace(subject.op.name, "")
    return bool(_NUMBER.search(reason) or _OF_SHAPES.search(reason))


class Learner:
    """Finds the calls that a kernel takes. `call` makes one, or gives `None` if it cannot."""

    def __init__(self, plan: Plan, call: Callable[[Sketch], Outcome | None], seed: int) -> None:
        self._plan, self._call, self._rng = plan, call, np.random.default_rng(seed)
        self._verdicts: dict[str, bool | None] = {}
        self._hints: dict[int, None] = {}
        """The numbers in the kernel's messages."""
        self._leads: dict[str, Sketch] = {}
        """The first call that drew each complaint. A new one may mean that another was met."""

    def learn(self) -> Sketch | None:
        """A call that the kernel takes, whose subject offers only such sizes, if one is found."""
        subject = self._plan.subject
        found = next(filter(self._takes, self._guesses()), None)
        if found is None or (anchor := sketch(subject, found)) is None:
            return None
        anchor = self._plainer(anchor)
        taken = {size.name: self._sizes_taken(anchor, [size]) for size in anchor.sizes}
        if tied := self._tied(
            anchor, [size for size in anchor.sizes if len(taken[size.name]) == 1]
        ):
            taken |= dict.fromkeys((size.name for size in tied), self._sizes_taken(anchor, tied))
        if len(set(taken.values())) == 1:
            taken[ANY_SIZE] = next(iter(taken.values()))
        usual = {one.name: anchor.recipe.answers[one.name] for one in anchor.choices}
        learnt = replace(subject, taken=taken, usual=usual, tied=tuple(size.name for size in tied))
        ordinary = sketch(learnt, replace(anchor.recipe, answers={}))
        if ordinary and self._takes(ordinary.recipe):
            return ordinary
        return sketch(learnt, anchor.recipe)

    def _takes(self, recipe: Recipe) -> bool | None:
        """Whether the kernel takes this call, or `None` where that cannot be told."""
        draft = sketch(self._plan.subject, recipe)
        most = max(_LARGEST_PROBE, 2 * self._plan.home.elements)
        if draft is None or not 0 < draft.elements <= most:
            return None
        if (key := draft.recipe.key) not in self._verdicts:
            outcome = self._call(draft)
            is_told = outcome is not None and outcome.trouble is None
            self._verdicts[key] = outcome.status != "skipped" if outcome and is_told else None
            if outcome and outcome.reason:
                self._listen(draft, outcome.reason)
        return self._verdicts[key]

    def _listen(self, draft: Sketch, reason: str) -> None:
        shapes = [drawn.shape for drawn in draft.inputs.values()]
        echoes = {0, *chain(*shapes), *(int(np.prod(shape)) for shape in shapes)}
        numbers = [int(text) for text in _NUMBER.findall(reason) if int(text) not in echoes]
        complaint = _NUMBER.sub("", reason) + str(numbers)
        if len(self._leads) < _MOST_LEADS:
            self._leads.setdefault(complaint, draft)
        self._hints = dict.fromkeys(islice([*self._hints, *numbers], _MOST_HINTS))

    def _guesses(self) -> Iterator[Recipe]:
        """Calls to try, the likeliest first. Each refusal may add hints for the later ones."""
        plan, home = self._plan, self._plan.home
        yield home.recipe
        yield from (variant.recipe for variant in plan.variants)
        yield from plan.each_storage()
        is_hinted = any(speaks_of_shapes(lead, plan.subject) for lead in self._leads)
        if plan.subject.case.kernel is None and not is_hinted:
            return
        ranks = [one.name for one in home.choices if one.is_rank]
        bases = [home, *(one for one in plan.variants if _differs(one, home, ranks))]
        followed = 0
        for width in sizes.WIDTHS:
            while followed < len(self._leads):
                lead = list(self._leads.values())[followed]
                followed += 1
                for size in (*self._hinted(), *_BLOCKS):
                    yield from _placed(lead, size, lead.sizes)
            yield from filter(self._is_modest, _placed(home, width, home.sizes))
            for base in bases:
                last = {size.name: width for size in base.sizes[-1:]}
                blocked = _all_at(base, _BLOCKS[0]).answering(last)
                yield from filter(
                    self._is_modest, [*_placed(base, width, base.sizes[-1:]), blocked]
                )
        for _ in range(_GAMBLES):
            base = any_of([home, any_of([home, *plan.variants], self._rng)], self._rng)
            pools = [[1], _BLOCKS, sizes.WIDTHS, *([list(self._hints)] if self._hints else [])]
            drawn = {one.name: any_of(any_of(pools, self._rng), self._rng) for one in base.sizes}
            yield from filter(self._is_modest, [base.recipe.answering(drawn)])
        for width in sizes.ROUND_WIDTHS:
            yield from (home.recipe.answering({size.name: width}) for size in home.sizes[-1:])

    def _is_modest(self, recipe: Recipe) -> bool:
        draft = sketch(self._plan.subject, recipe)
        most = max(_LARGEST_BLIND_GUESS, 2 * self._plan.home.elements)
        return draft is not None and draft.elements <= most

    def _hinted(self) -> list[int]:
        """Calls from the numbers in the kernel's messages, each taken as size, block or limit."""
        near = (size for hint in self._hints for size in (2 * hint, hint + 1))
        return list(dict.fromkeys([*self._hints, *near]))

    def _plainer(self, anchor: Sketch) -> Sketch:
        """The call with the ordinary answer to each choice that the kernel does not insist on."""
        for choice in anchor.choices:
            recipe = anchor.recipe.answering({choice.name: choice.ordinary})
            if self._takes(recipe):
                anchor = sketch(anchor.subject, recipe) or anchor
        for size in anchor.sizes:
            now = anchor.recipe.answers[size.name]
            smaller = (
                one for one in (size.ordinary, 1, *_BLOCKS) if one < now and now > size.ordinary
            )
            recipes = (anchor.recipe.answering({size.name: one}) for one in smaller)
            anchor = (
                sketch(anchor.subject, next(filter(self._takes, recipes), anchor.recipe)) or anchor
            )
        return anchor

    def _sizes_taken(self, anchor: Sketch, questions: list[Question]) -> Sequence[int]:
        """A run of multiples if there is one, and the likely sizes outside it that are taken."""
        question, names = questions[0], [one.name for one in questions]

        @cache
        def takes(size: int) -> bool | None:
            is_allowed = size > 0 and size in question.options
            return (
                self._takes(anchor.recipe.answering(dict.fromkeys(names, size)))
                if is_allowed
                else None
            )

        size = anchor.recipe.answers[question.name]
        run = self._run_of_multiples(size, question.options[-1], takes)
        likely = [*self._hinted(), *sizes.WIDTHS, *(() if run else sizes.LADDER)]
        others = [one for one in likely if one not in run and one <= _LONGEST_PROBE and takes(one)]
        if run and not others:
            return run
        return tuple(sorted({size, *others, *(one for one in self._rungs(run.step) if one in run)}))

    def _run_of_multiples(self, size: int, most: int, takes: Callable[[int], bool | None]) -> range:
        # No three multiples in a row are all powers of two.
        neighbours = ((1, 2), (-1, 1), (-1, -2))
        for step in _divisors(size):
            if any(all(takes(size + turn * step) for turn in pair) for pair in neighbours):
                break
        else:
            return range(0)
        rungs = self._rungs(step)
        low = next((one for one in rungs if one < size and takes(one)), size)
        low, high = low if low > step else 0, size
        while (longer := 4 * high) <= min(_LONGEST_PROBE, most) and takes(longer):
            high = longer
        if longer > min(_LONGEST_PROBE, most) or takes(longer) is None:
            return range(low, sizes.NO_LIMIT, step)
        high = next((one for one in rungs[::-1] if high < one < longer and takes(one)), high)
        return range(low, high + 1, step)

    def _rungs(self, step: int) -> list[int]:
        """The multiples of `step` on either side of each size that matters."""
        marks = (*sizes.LADDER, *self._hints)
        return sorted({(mark // step + up) * step for mark in marks for up in (0, 1)} - {0})

    def _tied(self, anchor: Sketch, fixed: list[Question]) -> list[Question]:
        """Equal sizes that cannot change alone, but can together."""
        answers = anchor.recipe.answers
        for size in dict.fromkeys(answers[one.name] for one in fixed):
            equal = [one for one in fixed if answers[one.name] == size]
            for other in {2 * size, size // 2, *_BLOCKS} - {size} if len(equal) > 1 else ():
                if self._takes(anchor.recipe.answering({one.name: other for one in equal})):
                    return equal
        return []


def describe(home: Sketch) -> list[str]:
    """For each size that the kernel restricts, those that it takes."""
    plain = sketch(replace(home.subject, taken={}, tied=()), home.recipe)
    said = []
    for size in plain.sizes if plain else ():
        taken = home.subject.taken[size.name]
        if isinstance(taken, range):
            is_capped = taken.stop < sizes.NO_LIMIT
            is_raised = taken[0] > max(taken.step, size.nearest(1))
            words = [f"a multiple of {taken.step}"] if taken.step > 1 else []
            if is_raised:
                words.append(f"from {taken[0]}")
            if is_capped:
                words.append(f"up to {taken[-1]}")
        else:
            listed = taken if len(taken) <= 5 else (*taken[:3], "...", taken[-1])
            words = [", ".join(map(str, listed))]
        if words:
            said.append(f"{size.name} is {' '.join(words)}")
    tied = home.subject.tied
    return [*said, " = ".join(tied)] if tied else said


def _differs(draft: Sketch, home: Sketch, names: Iterable[str]) -> bool:
    answers = draft.recipe.answers
    return any(not is_same(answers.get(name), home.recipe.answers[name]) for name in names)


def _all_at(base: Sketch, size: int) -> Recipe:
    return base.recipe.answering({one.name: size for one in base.sizes})


def _placed(base: Sketch, size: int, questions: list[Question]) -> Iterator[Recipe]:
    """On each of `questions` alone, the last first, and then on all the sizes."""
    yield from (base.recipe.answering({one.name: size}) for one in questions[::-1])
    yield _all_at(base, size)


def _divisors(size: int) -> list[int]:
    small = [one for one in range(1, isqrt(size) + 1) if size % one == 0]
    return sorted({*small, *(size // one for one in small)})
