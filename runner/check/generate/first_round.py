"""The least that a pass rests on: each hazard once, and each axis across tile edges and at length.

It has few shapes, as each may cost a compilation, and the hazards of values all share one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from typing import Literal

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.runner.check.generate.example import EVERY, MOST_ELEMENTS, Recipe, Sketch, fill
from nd4py.runner.check.generate.picker import Question, is_same
from nd4py.runner.check.generate.shapes import mended, stretched
from nd4py.runner.check.generate.strategies import Plan
from nd4py.runner.check.generate.variants import telling_draws, with_a_flag
from nd4py.runner.check.hazards import memory, values

# Just short of a tile, whole tiles, and whole tiles of up to 1,024 with a tail.
_EDGES, _LENGTH = (31, 128), 1061
# Past a tile in cache, and past a 16-bit index.
_FURTHER = (4133, 2**16 + 1)
_PAST_A_TILE = 129  # One more than the largest common tile.
_FEW_ROWS = 3  # A first, a middle and a last row.
# These show a lost term, a lost block, and a wrong way to merge blocks.
_AT_LENGTH = (values.SUMMABLE, values.SPIKES, values.RISING, "a masked run at the start")
_FOR_EACH_INPUT = (values.FEW_NANS, "large", "all zero", "all negative", values.RISING, "ties")
# Any kernel has to make these calls, so they are kept within a few megabytes or ordinary calls.
_MODEST_ELEMENTS, _MODEST_WORK, _MODEST_HOMES = 2**19, 2**26, 64


@dataclass(frozen=True)
class Item:
    """One call of the first round."""

    recipe: Recipe
    varies: Literal["values", "sizes", "other"]
    """A kernel may well refuse the others: a layout, an option, an empty axis, a vast one."""
    is_required: bool = True
    """The others are made only if they are quick enough."""

    def attempts(self, plan: Plan) -> list[Recipe]:
        """The calls to try for it in turn, as ordinary values may be refused or unspecified."""
        hazards = ("all positive", values.ONES) if self.varies == "sizes" else ()
        others = [hazard for hazard in hazards if hazard in plan.value_hazards]
        return [self.recipe, *(replace(self.recipe, values={EVERY: one}) for one in others)]


def first_round(plan: Plan) -> list[Item]:
    return sorted(_items(plan), key=lambda item: not item.is_required)


def _items(plan: Plan) -> Iterator[Item]:
    home = plan.home
    yield Item(home.recipe, "sizes")
    yield from (Item(recipe, "other") for recipe in telling_draws(home))
    for hazard in plan.value_hazards:
        yield Item(replace(plan.roomy, values={_bearer(home, hazard): hazard}), "values")
    yield from (Item(recipe, "other") for recipe in plan.float8_sweeps())
    if home.subject.case.op is None:
        yield from (Item(replace(plan.roomy, values=one), "values") for one in _each_input(plan))
        yield from (Item(recipe, "other") for recipe in _skewed(plan))
    yield from (Item(recipe, "other") for recipe in plan.each_format())
    for size in home.sizes:
        yield from _along(plan, size)
    if len(home.sizes) > 1:
        yield Item(_modest(home, partial(_all_sides, home), _PAST_A_TILE), "sizes")
    for recipe in (*plan.each_storage(), *plan.memory.each()):
        yield Item(recipe, "other")
    seen = {size.name for size in home.sizes}
    for variant in plan.variants:
        yield Item(variant.recipe, "other")
        for size in (size for size in variant.sizes if size.name not in seen):
            seen.add(size.name)
            yield Item(_long(variant, size, _PAST_A_TILE), "other")
        # The user's own choices are few, and each may have a loop of its own.
        for size in variant.sizes if _has_other_own_choice(variant, home) else ():
            yield Item(_long(variant, size, _PAST_A_TILE), "other", is_required=False)
    for pair in with_a_flag(plan.variants):
        yield Item(pair.recipe, "other", is_required=False)


def _has_other_own_choice(variant: Sketch, home: Sketch) -> bool:
    subject, ours, theirs = home.subject, variant.recipe.answers, home.recipe.answers
    names = [*subject.varied, *(subject.maker.choices if subject.maker else ())]
    return not all(is_same(ours[name], theirs[name]) for name in names)


def _each_input(plan: Plan) -> Iterator[dict[str, str]]:
    """A fused kernel's inputs play unlike parts, so a hazard on the first tells of no other."""
    inputs = plan.home.inputs
    names = [name for name in plan.home.paintable if dtypes.is_float(np.dtype(inputs[name].dtype))]
    for name, hazard in product(names[1:], _FOR_EACH_INPUT):
        if hazard in plan.value_hazards:
            yield {name: hazard}
    # Their products, such as attention's scores, then all lie far to one side of zero.
    for (first, second), hazard in product(pairwise(names), ("all positive", "all negative")):
        yield {first: "far below zero", second: hazard}


def _skewed(plan: Plan) -> Iterator[Recipe]:
    """Many equal rows, since a buffer may be sized for rows that spread as random ones do."""
    own = (one for one in plan.variants if _has_other_own_choice(one, plan.home))
    for base in (plan.home, *own) if values.EQUAL_ROWS in plan.value_hazards else ():
        for size in base.sizes[:2]:  # The batch and the tokens usually come first.
            yield replace(_long(base, size, _EDGES[1]), values={EVERY: values.EQUAL_ROWS})


def _bearer(home: Sketch, hazard: str) -> str:
    """The first input that can carry a hazard, or all of them where they are alike."""
    if len(home.paintable) > 1 and (home.subject.op.elementwise or hazard == values.SUMMABLE):
        return EVERY
    return next(name for name in home.paintable if hazard in home.hazards_of(name))


def _along(plan: Plan, size: Question) -> Iterator[Item]:
    home = plan.home
    for length in (0, 1):
        yield Item(home.recipe.answering({size.name: length}), "other")
    for length in _EDGES:
        yield Item(_long(home, size, length), "sizes")
    if home.subject.is_on_host:
        yield Item(replace(_long(home, size, _EDGES[0]), memory={memory.FENCE: "end"}), "other")
    long = _long(home, size, _LENGTH)
    yield Item(long, "sizes")
    for hazard in _AT_LENGTH:
        if hazard in plan.value_hazards:
            hazards = {_bearer(home, hazard): hazard}
            yield Item(replace(long, values=hazards), "values", is_required=False)
    for length in _FURTHER:
        further = _long(home, size, length)
        for hazards in ({}, {EVERY: values.SUMMABLE}):
            yield Item(replace(further, values=hazards), "other", is_required=False)


def _long(base: Sketch, size: Question, length: int) -> Recipe:
    return _modest(base, partial(stretched, base, size, rows=_FEW_ROWS), length)


def _all_sides(home: Sketch, side: int) -> Recipe:
    return home.recipe.answering({size.name: side + turn for turn, size in enumerate(home.sizes)})


def _modest(base: Sketch, recipe_at: Callable[[int], Recipe], length: int) -> Recipe:
    """A call with an axis at `length`, which is halved while the call would be too large."""
    most = max(_MODEST_ELEMENTS, min(_MODEST_HOMES * base.elements, MOST_ELEMENTS // 4))
    most_work = max(_MODEST_WORK, _MODEST_HOMES * _work(base))
    while length > 1:
        draft = mended(base.subject, recipe_at(length), base)
        is_small = draft and draft.elements <= max(most, base.elements * 3 // 2)
        if draft and is_small and _work(draft) <= most_work:
            return draft.recipe
        length = length // 2 | 1
    return base.recipe


def _work(draft: Sketch) -> float:
    example = fill(draft)
    return example.work if example else 0.0
