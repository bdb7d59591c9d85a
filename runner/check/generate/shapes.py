"""Ways to come by the shapes of a call: the ordinary one, a stretched one, or one by chance."""

from typing import Any

import numpy as np

from nd4py.core.arrays.types import DType
from nd4py.runner.check.generate.example import Recipe, Sketch, fill, sketch
from nd4py.runner.check.generate.picker import Improvise, Question
from nd4py.runner.check.hazards import sizes
from nd4py.runner.check.subject import Subject

_TRIES_FOR_A_START = 400  # Random draws, after which the limits are taken to admit no call.
# The ordinary call is made most often: keep it quick, and at worst in memory.
_MODEST_ELEMENTS, _LARGEST_HOME = 2**16, 2**26
# Up to this length, every other axis can afford to be longer than 1.
_SHORT_STRETCH = 150
_LEAST_TILE = 16  # Few kernels use smaller tiles.


def find_home(subject: Subject, dtype: DType, seed: int) -> Sketch | None:
    """The ordinary call that hazards depart from: the plainest one within the user's limits."""
    rng = np.random.default_rng(seed)
    for attempt in range(_TRIES_FOR_A_START):
        chance = min(1.0, attempt / 100)
        draft = sketch(subject, Recipe(dtype, seed=seed), gambler(rng, chance, vary_sizes=True))
        if (draft := modest(draft)) and draft.elements <= _LARGEST_HOME and fill(draft):
            return draft
    return None


def modest(draft: Sketch | None) -> Sketch | None:
    """The call with smaller sizes, where a high rank or a large block makes it too large."""
    for side in () if draft and draft.subject.maker else (2, 1):
        if draft and draft.elements > _MODEST_ELEMENTS:
            answers = {size.name: side for size in draft.sizes}
            draft = sketch(draft.subject, draft.recipe.answering(answers))
    return draft


def mended(subject: Subject, recipe: Recipe, home: Sketch | None = None) -> Sketch | None:
    """Its sketch. Where the user's rules tie sizes together, that of a valid call like it."""
    draft = sketch(subject, recipe)
    sizes = {name: one for name, one in recipe.answers.items() if name in subject.letters}
    if draft or not sizes:
        return draft
    longest = max(sizes, key=sizes.__getitem__)
    length, usual = sizes[longest], home.extents if home else sizes
    block = max(usual.get(longest, 1), 1)
    lengths = (length, -(-length // block) * block, 1 << (length - 1).bit_length())
    changes = [others | {longest: one} for one in lengths for others in (sizes, usual)]
    changes += [usual | dict.fromkeys((longest, name), length) for name in sizes]
    changes += [{name: length if one == usual[longest] else one for name, one in usual.items()}]
    drafts = (sketch(subject, recipe.answering(change)) for change in changes)
    return next(filter(None, drafts), None)


def gambler(rng: np.random.Generator, chance: float, vary_sizes: bool = False) -> Improvise:
    def improvise(question: Question) -> Any:
        if rng.random() >= chance or (question.is_size and not vary_sizes):
            return question.ordinary
        return int(rng.integers(1, 17)) if question.is_size else any_of(question.options, rng)

    return improvise


def random_sizes(questions: list[Question], rng: np.random.Generator) -> dict[str, int]:
    """Sizes whose product stays near an allowance, which is small more often than large."""
    allowance = 2 ** (6 + len(questions) + 10 * rng.random() ** 2)
    style = rng.random()
    if style < 0.08:
        side = sizes.random_size(rng, int(allowance ** (1 / max(len(questions), 1))))
        return {question.name: side for question in questions}
    block = int(rng.choice([4, 8, 16, 32])) if style < 0.25 else 1
    answers = {}
    for index in rng.permutation(len(questions)):
        luck = rng.random()
        size = sizes.random_size(rng, min(int(allowance), questions[index].options[-1]))
        size = 0 if luck < 0.015 else 1 if luck < 0.1 else max(size, 2 + (luck < 0.5))
        if allowance >= block:
            size = -(-size // block) * block
        allowance /= max(size, 1)
        answers[questions[index].name] = size
    return answers


def tiled_sizes(questions: list[Question], rng: np.random.Generator) -> dict[str, int]:
    """Up to three sizes past the edges of unequal tiles. Each of the others is 1 or small."""
    answers = {question.name: int(rng.choice([1, 1, 2, 3])) for question in questions}
    roomy = [question for question in questions if question.options[-1] > 2 * _LEAST_TILE]
    grown = rng.permutation(len(roomy))[: rng.choice([2, 2, 3])]
    doublings = int((10 if len(grown) < 3 else 7) * rng.random() ** 1.5)
    for index in grown:
        doubled = doublings if index == grown[-1] else int(rng.integers(doublings + 1))
        doublings -= doubled
        tile = _LEAST_TILE << doubled
        answers[roomy[index].name] = tile + int(rng.choice([0, 1, 3, 5, tile // 2 + 1]))
    return answers


def stretched(base: Sketch, size: Question, length: int, rows: int) -> Recipe:
    """The call with one long size. The others shrink towards `rows` in all, while valid."""
    others = [other for other in base.sizes if other is not size]
    side = max(min(rows, 2), round(rows ** (1 / max(len(others), 1))))
    answers = {**base.recipe.answers, size.name: length}
    for turn, other in enumerate(others[::-1]):
        answers[other.name] = side if turn < 3 or length <= _SHORT_STRETCH else 1
    return base.recipe.answering(answers)


def any_of(options: Any, rng: np.random.Generator) -> Any:
    return options[int(rng.integers(len(options)))]
