"""The recipes for the hazards of memory: each alone, and any one added to another call."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain, combinations, islice, product
from typing import Any

import numpy as np

from nd4py.runner.check.generate.example import EVERY, OUT, Recipe, Sketch, fill, sketch
from nd4py.runner.check.generate.shapes import any_of
from nd4py.runner.check.generate.variants import with_a_flag
from nd4py.runner.check.hazards import memory, storage
from nd4py.runner.check.hazards.memory import ALIAS, FENCE, POISON, SHARING, WIDTH, Sharing

_MOST_PAIRS = 3  # A query, keys and values make three.
_FAR_SLICES = 5  # The fifth lies 2^32 elements from the first.
_MODEST_ELEMENTS = 2**16  # As for the ordinary call.
# One element, less than a vector, and one past each usual vector or unrolled loop.
_TAILS = (1, 3, 9, 17, 33, 65, 131)
_EVEN = 4  # So many narrow indices also fill whole wider ones.


class Change:
    """A hazard that can be added to any recipe, with the sizes that it needs to be equal."""

    def __init__(
        self,
        memory: Mapping[str, Any],
        storage: Mapping[str, str] | None = None,
        ties: Mapping[str, str] | None = None,
    ) -> None:
        self.memory, self._storage, self._ties = memory, storage, ties or {}

    def on(self, recipe: Recipe) -> Recipe:
        given = recipe.answers
        tied = {name: given[other] for name, other in self._ties.items() if other in given}
        stored = recipe.storage if self._storage is None else self._storage
        return replace(recipe.answering(tied), memory=self.memory, storage=stored)


class MemoryPlan:
    """The hazards of memory that have an effect on one ordinary call, or on its variants."""

    def __init__(self, home: Sketch, roomy: Recipe) -> None:
        self._home, self._roomy, self._subject = home, roomy, home.subject

    def each(self) -> Iterator[Recipe]:
        """Each hazard once, on shapes that the first round mostly has anyway."""
        if not self._subject.is_on_host:
            return
        for recipe, side in product((self._home.recipe, self._roomy), ("end", "start")):
            yield replace(recipe, memory={FENCE: side})
        for change in (*self._shared, *self._widths, *self._poisons):
            yield change.on(self._home.recipe)
        for change in self.aliases if self._subject.limits.alias else ():
            yield change.on(self._roomy)
        yield from (change.on(self._with_slices) for change in self._far([EVERY]))

    def alone(self) -> Iterator[Recipe]:
        """Each hazard once, and then across the tails of vectors and on each array."""
        if not self._subject.is_on_host:
            return
        home = self._home
        yield from self.each()
        even = home.recipe.answering({size.name: _EVEN for size in home.sizes})
        yield from (change.on(even) for change in self._widths)
        # An offset that takes the dtype of the indices overflows only where they are int32.
        for width, far in product(self._widths[:1], self._far([EVERY])):
            yield width.on(far.on(self._with_slices))
        changes = [Change({FENCE: "end"}), *self._shared[:3], *self._poisons[:2]]
        changes += self.aliases if self._subject.limits.alias else ()
        for recipe, change in product(self.tails((1, 17)), changes):
            yield change.on(recipe)
        for flagged in with_a_flag([home]):
            yield from (change.on(flagged.recipe) for change in _sharings(flagged)[:3])
        if len(home.arrays) > 1:
            for name in home.arrays:
                yield from (change.on(self._with_slices) for change in self._far([name]))

    def tails(self, lengths: tuple[int, ...] = _TAILS) -> Iterator[Recipe]:
        for length, size in product(lengths, self._home.sizes[::-1][:3]):
            yield self._home.recipe.answering({size.name: length})

    def added_to(self, recipe: Recipe, rng: np.random.Generator) -> Recipe | None:
        """The recipe with one hazard more, or `None` if there is none to add."""
        return any_of(any_of(self._kinds, rng), rng).on(recipe) if self._kinds else None

    @cached_property
    def aliases(self) -> list[Change]:
        """For each input that `out` can be, at the ordinary sizes or where all are equal."""
        home = self._home
        if OUT not in home.arrays or not self._subject.is_on_host:
            return []
        names = [size.name for size in home.sizes]
        square = dict.fromkeys(names[:-1], names[-1]) if names else {}
        found: list[Change] = []
        for name in home.inputs:
            changes = (Change({ALIAS: name}, ties=ties) for ties in ({}, square))
            found += islice(filter(self._has_effect, changes), 1 if self._subject.case.op else 2)
        return found

    @cached_property
    def _kinds(self) -> list[list[Change]]:
        if not self._subject.is_on_host:
            return []
        aliases = self.aliases if self._subject.limits.alias else []
        far = [one for name in (EVERY, *self._home.arrays) for one in self._far([name])]
        return [kind for kind in (self._shared, self._widths, aliases, far) if kind]

    @cached_property
    def _shared(self) -> list[Change]:
        return list(filter(self._has_effect, _sharings(self._home)))

    @cached_property
    def _widths(self) -> list[Change]:
        # A C kernel cannot refuse a width, so it gets only the usual one.
        widths = memory.WIDTHS[: 1 if self._subject.signature.native else None]
        changes = [Change({WIDTH: dtype.name}) for dtype in widths]
        return changes if self._has_effect(changes[0]) else []

    @cached_property
    def _poisons(self) -> list[Change]:
        changes = [Change({POISON: byte}) for byte in memory.POISONS]
        return changes if self._has_effect(changes[0]) else []

    def _far(self, names: list[str]) -> list[Change]:
        inputs = self._home.inputs
        ranks = [len(one.shape) for name, one in inputs.items() if name in names] or [
            len(one.shape) for one in inputs.values()
        ]
        native = self._subject.signature.native
        is_dense = self._subject.limits.contiguous or (native and not native.call.has_strides)
        ways = () if is_dense else storage.FAR
        shape = (2,) * max(ranks, default=0)
        return [
            Change({}, dict.fromkeys(names, way))
            for way in ways
            if storage.effective(way, shape) == way
        ]

    @cached_property
    def _with_slices(self) -> Recipe:
        """The ordinary call, with enough slices along each axis for offsets past 32 bits."""
        home = self._home
        recipe = home.recipe.answering(
            {name: max(size, _FAR_SLICES + size % 2) for name, size in home.extents.items()}
        )
        draft = sketch(self._subject, recipe)
        is_valid = draft and draft.elements <= max(_MODEST_ELEMENTS, home.elements) and fill(draft)
        return recipe if is_valid else home.recipe

    def _has_effect(self, change: Change) -> bool:
        draft = sketch(self._subject, change.on(self._home.recipe))
        example = draft and fill(draft)
        return bool(example and example.memory)


def _sharings(base: Sketch) -> list[Change]:
    """For pairs of inputs: the same array twice, each as the other's transpose, and an overlap."""
    inputs, limits = base.inputs, base.subject.limits
    pairs = [
        (first, second)
        for first, second in combinations(base.paintable, 2)
        if inputs[first].dtype == inputs[second].dtype
    ]
    pairs.sort(key=lambda pair: len(inputs[pair[0]].shape) != len(inputs[pair[1]].shape))
    changes = []
    for first, second in pairs[:_MOST_PAIRS]:
        ours, theirs = inputs[first].shape, inputs[second].shape
        together = {SHARING: Sharing(first, second)}
        changes.append(Change(together, {}, _ties(base, ours, theirs)))
        if len(ours) == len(theirs) > 1 and not limits.contiguous:
            ties = _ties(base, (*ours[:-2], ours[-1], ours[-2]), theirs)
            way = storage.FORTRAN if len(ours) == 2 else storage.TRANSPOSED
            changes += [Change(together, {name: way}, ties) for name in (first, second)]
        shift = max((base.subject.case.align or 0) // np.dtype(inputs[first].dtype).itemsize, 1)
        changes.append(Change({SHARING: Sharing(first, second, shift)}, {}))
        # A path for `a is b` may be taken wherever the two only start alike.
        changes += [Change(together, {})] if ours != theirs else []
    return changes


def _ties(base: Sketch, ours: tuple[int, ...], theirs: tuple[int, ...]) -> dict[str, str]:
    """For sizes, the others that they must equal for two shapes to agree.

    The sizes of the ordinary call differ, so each axis tells by its length which one it is.
    """
    names = {size: name for name, size in reversed(base.extents.items())}
    ties: dict[str, str] = {}
    for one, other in zip(ours[::-1], theirs[::-1], strict=False):
        if one in names and other in names:
            kept, changed = (ties.get(names[size], names[size]) for size in (one, other))
            if kept != changed:
                moved = chain([changed], (name for name in ties if ties[name] == changed))
                ties |= dict.fromkeys(moved, kept)
    return ties
