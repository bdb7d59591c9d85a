"""The order of a search: each hazard alone, then long axes, pairs, and mixtures without end."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, combinations, count, islice, product, takewhile, zip_longest
from typing import TypeVar

import numpy as np

from nd4py.core.arrays.types import DType
from nd4py.runner.check.generate.example import EVERY, Recipe, Sketch, sketch
from nd4py.runner.check.generate.float8_sweeps import float8_sweeps
from nd4py.runner.check.generate.memory_plan import MemoryPlan
from nd4py.runner.check.generate.shapes import (
    any_of,
    gambler,
    modest,
    random_sizes,
    stretched,
    tiled_sizes,
)
from nd4py.runner.check.generate.variants import telling_draws, variants_of, with_a_flag
from nd4py.runner.check.hazards import memory, sizes, storage, values
from nd4py.runner.check.hazards.blocks import (
    CONSTANT_BLOCKS,
    FLOAT_HAZARDS,
    LARGEST_CODES,
    LOWEST_CODES,
)
from nd4py.runner.check.subject import Subject

_Item = TypeVar("_Item")

_ROOMY = 37  # A prime past 32: whole vectors and a tail.
_REPEATS = 5  # Enough to show state that one call leaves to the next.
_IMAGE_RANK = 4  # Batch, channels, height and width.
_FEW_SIZES = 7  # With more, a call for each size would cost too much.
_LARGEST_SMALL_SIZE = 9  # One past a vector of 8.
# Past the usual block sizes: a vector unroll, a block of threads, a tile in cache.
_LENGTHS = (150, 1100, 4500)
# Each is a few whole tiles and an odd tail.
_PAST_A_SMALL_TILE, _PAST_TILES = 99, (291, 1061, 4133)
_GAMBLES = 3  # Random calls beside the planned ones, for options that only work together.
_BLOCKS = (8, 16, 32, 64, 128)  # The usual sides of a block.
_TILES = (16, 32, 64, 128, 256, 32, 64, 512)  # The usual sides of a tile, with the commonest twice.
_GROUPS_FOR_A_TILE = 6  # A sample of the groups of axes, so that every tile gets its turn.
_LARGEST_TILING = 2**24  # Elements. A larger call would take much of a budget.
_SWEEP_ELEMENTS = 2**16  # Room for every value of a half type.
_FEW_ROWS, _MANY_ROWS = 3, 24  # Few rows keep a long axis cheap, and many cross a block of rows.
_LARGEST_WITH_ROWS = 2**17  # A longer axis gets one row, to stay affordable.
_BLOCK_COUNTS = (1, 2, 3, 8, 9)  # In a row: kernels take blocks in pairs, or by the vector.
_FOR_ONE_OF_MEMORY = 3  # So many other hazards take turns with one of memory, which are fewer.


class Plan:
    """The recipes for one dtype. Each stream depends on the seed alone."""

    def __init__(
        self, subject: Subject, home: Sketch, seed: int, float8s: Collection[DType] = ()
    ) -> None:
        """`float8s` are those that the user's reference casts to. Its calls add to them."""
        self.subject, self.home, self._seed, self._float8s = subject, home, seed, float8s
        self.value_hazards = list(
            dict.fromkeys(hazard for name in home.paintable for hazard in home.hazards_of(name))
        )
        native = subject.signature.native
        is_dense = subject.limits.contiguous or (native and not native.call.has_strides)
        self.storages = [
            way
            for way in storage.ALL[1:]
            if (storage.is_contiguous(way) or not is_dense)
            and not (way in storage.BACKWARDS and subject.case.kernel_takes == "torch")
            and (
                subject.takes_storage(way, is_out=False) or subject.takes_storage(way, is_out=True)
            )
        ]

    @cached_property
    def variants(self) -> list[Sketch]:
        return list(variants_of(self.home))

    @cached_property
    def last_axis(self) -> list[str]:
        """The name of the size that decides the first input's last axis, if one does."""
        for size in self.home.sizes:
            draft = sketch(self.subject, self.home.recipe.answering({size.name: _ROOMY}))
            if draft and _first_shape(draft)[-1:] != _first_shape(self.home)[-1:]:
                return [size.name]
        return []

    @property
    def roomy(self) -> Recipe:
        """The ordinary call, with rows that are long enough for any hazard of values."""
        return self.home.recipe.answering(dict.fromkeys(self.last_axis, _ROOMY))

    @cached_property
    def memory(self) -> MemoryPlan:
        return MemoryPlan(self.home, self.roomy)

    def each_storage(
        self, base: Sketch | None = None, names: Sequence[str] = (EVERY,)
    ) -> Iterator[Recipe]:
        """Each storage on the ordinary call, at a rank where it has an effect."""
        base = base or self.home
        deep = min((self.home, *self.variants), key=lambda draft: abs(_rank(draft) - _IMAGE_RANK))
        for way in self.storages:
            has_effect = storage.effective(way, (2,) * _rank(base)) == way
            start = base if has_effect or base is not self.home else deep
            yield replace(start.recipe, storage=dict.fromkeys(names, way))

    def each_format(self) -> Iterator[Recipe]:
        """The hazards of blocks in each format, as a kernel has code of its own for each."""
        if self.home.format is None:
            return
        bases = {base.format: base for base in (*self.variants[::-1], self.home)}
        for base in reversed(bases.values()):
            packed = [name for name in base.paintable if base.inputs[name].format]
            floats = [name for name in base.paintable if name not in packed]
            for name in packed:
                for hazard in base.hazards_of(name):
                    yield replace(base.recipe, values={name: hazard})
            for name, hazard in product(floats, FLOAT_HAZARDS):
                if hazard in base.hazards_of(name):
                    yield replace(base.recipe, values={name: hazard})
            # A sum of products in narrow integers overflows only where both sides are at an end.
            for hazard in (LOWEST_CODES, LARGEST_CODES) if packed and floats else ():
                ends = dict.fromkeys(packed, hazard) | dict.fromkeys(floats, CONSTANT_BLOCKS)
                yield replace(base.recipe, values=ends)
            for name, blocks in product(self.last_axis, _BLOCK_COUNTS):
                step = base.questions[name].nearest(1) if name in base.questions else 0
                yield base.recipe.answering({name: blocks * step})

    def float8_sweeps(self) -> Iterator[Recipe]:
        yield from float8_sweeps(self.home, self.variants, self._float8s)

    def alone(self) -> Iterator[Recipe]:
        """Every hazard by itself, on a small call."""
        variants = self.variants
        recipes = chain(
            [replace(self.home.recipe, repeat=3)],
            self.float8_sweeps(),
            telling_draws(self.home),
            in_turn(
                (variant.recipe for variant in chain(variants, with_a_flag(variants))),
                self._short_sizes(variants),
                self._storage_alone(variants),
                self._values_alone(variants),
                self.each_format(),
                self._blocks(),
            ),
            self._sweeps(),
            self._repeats(),
            self._variants_at_length(variants),
            self._thin_calls(),
        )
        others = self._seeded("alone", recipes)
        for recipe in self._seeded("memory alone", self.memory.alone()):
            yield from islice(others, 1)
            yield recipe
            yield from islice(others, _FOR_ONE_OF_MEMORY - 1)
        yield from others

    def long_axes(self) -> Iterator[Recipe]:
        """Each size in turn climbs the ladder, on data that makes the bound sharp."""
        return self._seeded("long", _laps(partial(self._long_axes, self._rng("long"))))

    def pairs(self) -> Iterator[Recipe]:
        """Every value hazard on each long axis."""
        return self._seeded("pairs", _laps(partial(self._pairs, self._rng("pairs"))))

    def options(self) -> Iterator[Recipe]:
        """Each option on each long axis, and then several options at once."""
        return self._seeded("options", _laps(partial(self._options, self._rng("options"))))

    def tiles(self) -> Iterator[Recipe]:
        """Two or three sizes at once past the edge of a tile, in any storage."""
        return self._seeded("tiles", _laps(partial(self._tiles, self._rng("tiles"))))

    def small_mixtures(self) -> Iterator[Recipe]:
        """Random mixtures on tiny calls, which are cheap enough to try many combinations."""
        rng = self._rng("small")
        flagged = list(with_a_flag([self.home]))
        flags_with_values = (
            replace(base.recipe, values={EVERY: hazard})
            for hazard in self.value_hazards
            for base in flagged
        )
        mixtures = (self._small_mixture(rng) for _ in count())
        return self._seeded("small", in_turn(flags_with_values, mixtures))

    def tiled_mixtures(self) -> Iterator[Recipe]:
        """Random mixtures at tile sizes, for fast paths that need several things at once."""
        rng = self._rng("tiled")
        return self._seeded("tiled", (self._tiled_mixture(rng) for _ in count()))

    def memory_mixtures(self) -> Iterator[Recipe]:
        """Shared memory, other widths and far strides, on small calls and across tiles."""
        rng = self._rng("memory")
        mixed = (any_of([self._small_mixture, self._tiled_mixture], rng)(rng) for _ in count())
        recipes = takewhile(bool, (self.memory.added_to(recipe, rng) for recipe in mixed))
        return self._seeded("memory", filter(None, recipes))

    def mixtures(self) -> Iterator[Recipe]:
        rng = self._rng("mixtures")
        return self._seeded("mixtures", (self._mixture(rng) for _ in count()))

    def _short_sizes(self, variants: list[Sketch]) -> Iterator[Recipe]:
        first_asked = {
            size.name: (base, size) for base in [*variants[::-1], self.home] for size in base.sizes
        }
        for size in sizes.SHORT:
            for name, (base, question) in first_asked.items():
                is_new = question.nearest(size) == size or question.options[0:2] != range(2)
                if is_new and (base is self.home or size in (0, 1, 17, 64)):
                    is_crowded = len(base.sizes) > 3 and size > _LARGEST_SMALL_SIZE
                    plain = base.recipe.answering({name: size})
                    yield stretched(base, question, size, _FEW_ROWS) if is_crowded else plain

    def _storage_alone(self, variants: list[Sketch]) -> Iterator[Recipe]:
        with_more = [draft for draft in variants if len(draft.inputs) > len(self.home.inputs)]
        targets = [(self.home, [name]) for name in (EVERY, *self.home.arrays)]
        targets += [(draft, list(draft.inputs)[-1:]) for draft in with_more[:2]]
        if 1 < len(self.home.inputs) < len(self.home.arrays):
            targets.append((self.home, list(self.home.inputs)))
        for base, names in targets:
            yield from self.each_storage(base, names)
        # A fast path that assumes dense or aligned rows may be kept for longer ones.
        wide = self.home.recipe.answering(dict.fromkeys(self.last_axis, _LENGTHS[0]))
        for way in self.storages:
            yield replace(wide, storage={EVERY: way})

    def _values_alone(self, variants: list[Sketch]) -> Iterator[Recipe]:
        names = self.home.paintable
        for name in [*names[:1], *([EVERY] if len(names) > 1 else [])]:
            for hazard in self.value_hazards:
                yield replace(self.roomy, values={name: hazard})
        for hazard in self.value_hazards:
            yield replace(self.home.recipe, values=dict.fromkeys(names[1:2] or names, hazard))

    def _blocks(self) -> Iterator[Recipe]:
        """All sides at once: equal, whole blocks, and blocks with unequal tails."""
        names = [size.name for size in self.home.sizes]
        for side in (1, 2, *_BLOCKS):
            if side ** len(names) <= 2**21:
                yield self.home.recipe.answering(dict.fromkeys(names, side))
                yield self.home.recipe.answering({n: side + 1 + i for i, n in enumerate(names)})

    def _variants_at_length(self, variants: list[Sketch]) -> Iterator[Recipe]:
        """Each option on a long axis, since an option may have a loop of its own."""
        for base in variants:
            for size in base.sizes if len(base.sizes) <= _FEW_SIZES else ():
                if _LENGTHS[0] in size.options:
                    yield stretched(base, size, _LENGTHS[0], _FEW_ROWS)

    def _thin_calls(self) -> Iterator[Recipe]:
        """Calls with one size at 1, which often has its own code, as matrix times vector does."""
        names = [size.name for size in self.home.sizes]
        ways = [way for way in storage.WITH_GAPS if way in self.storages]
        for base in (self.home, *with_a_flag([self.home])) if len(names) in (2, 3) else ():
            for name, way in product(names, (storage.CONTIGUOUS, *ways)):
                recipe = base.recipe.answering(dict.fromkeys(names, _ROOMY) | {name: 1})
                yield replace(recipe, storage={EVERY: way})

    def _sweeps(self) -> Iterator[Recipe]:
        names = [size.name for size in self.home.sizes]
        if names and (self.subject.op.elementwise or not self.subject.case.op):
            side = int(np.ceil(_SWEEP_ELEMENTS ** (1 / len(names)) - 1e-9))
            large = self.home.recipe.answering(dict.fromkeys(names, side))
            for hazard in values.SWEEPS:
                if hazard in self.value_hazards:
                    yield replace(large, values={EVERY: hazard})

    def _repeats(self) -> Iterator[Recipe]:
        wide = self.home.recipe.answering(dict.fromkeys(self.last_axis, _LENGTHS[1]))
        for recipe in (self.home.recipe, wide):
            yield replace(recipe, values={EVERY: values.ONES}, repeat=_REPEATS)

    def _long_axes(self, rng: np.random.Generator, lap: int) -> Iterator[Recipe]:
        for length in sizes.LONG:
            rows = _FEW_ROWS if length < _LARGEST_WITH_ROWS else 1
            varied = self._varied(rng, 0.5)
            for base in (varied,) if lap else (self.home, varied):
                for size in base.sizes:
                    if length > 2 * size.options[-1]:
                        continue
                    recipe = stretched(base, size, length, rows)
                    yield replace(recipe, values=self._sharp(base, rng, base is self.home))
                    if base is self.home:
                        yield from self._beyond_sums(recipe, length)

    def _beyond_sums(self, recipe: Recipe, length: int) -> Iterator[Recipe]:
        # Summable data shows a lost term only where the op does nothing but add.
        if length in sizes.JUST_OVER:
            yield replace(recipe, values=dict.fromkeys(self.home.paintable[:1], values.SPIKES))
        # Blocks of random data are so alike that a wrong way to merge them is hidden.
        if length > _LENGTHS[-1] and (length - 1).bit_count() == 1:
            yield replace(recipe, values={EVERY: values.RISING})

    def _sharp(self, base: Sketch, rng: np.random.Generator, summable: bool) -> dict[str, str]:
        if summable or rng.random() < 0.2:
            return {EVERY: values.SUMMABLE}
        hazard = any_of([values.SPIKE, values.SPIKES] * 2 + [values.ORDINARY], rng)
        return dict.fromkeys(base.paintable[:1], hazard)

    def _pairs(self, rng: np.random.Generator, lap: int) -> Iterator[Recipe]:
        for length in _LENGTHS:
            for hazard in self.value_hazards:
                base = self._varied(rng, 0.5) if lap else self.home
                rows = _MANY_ROWS if "boundary" in hazard and len(base.sizes) < 3 else _FEW_ROWS
                for size in base.sizes:
                    if length <= 2 * size.options[-1]:
                        recipe = stretched(base, size, length + lap, rows)
                        yield replace(recipe, values=self._aimed(base, hazard, rng))

    def _options(self, rng: np.random.Generator, lap: int) -> Iterator[Recipe]:
        """One lap of options at length, as the ordinary call never enters their code."""
        most_sizes = len(self.home.sizes) + 1
        variants = [] if lap else [one for one in self.variants if len(one.sizes) <= most_sizes]
        first, *longer = _PAST_TILES
        rounds: list[tuple[int, Iterable[Sketch]]] = [
            (first, (one for one in variants if one.args != self.home.args)),
            (_PAST_A_SMALL_TILE, with_a_flag(variants)),
            (first, (one for one in variants if one.args == self.home.args)),
            *((length, variants) for length in longer),
        ]
        for length, bases in rounds:
            for base in in_turn(bases, (self._varied(rng, 1) for _ in range(_GAMBLES))):
                for size in base.sizes:
                    if length <= 2 * size.options[-1]:
                        recipe = stretched(base, size, length + lap, _FEW_ROWS)
                        sharp = self._sharp(base, rng, rng.random() < 0.5)
                        # On a short axis ordinary data shows every term. Sharp data may drown one.
                        yield replace(recipe, values=sharp if lap or length > first else {})

    def _tiles(self, rng: np.random.Generator, lap: int) -> Iterator[Recipe]:
        for tile in _TILES if self.home.sizes else ():
            base = self._varied(rng, 0.5) if lap else self.home
            names = [size.name for size in base.sizes]
            groups = list(combinations(names, min(2 + lap % 2, len(names))))
            for index in rng.permutation(len(groups))[:_GROUPS_FOR_A_TILE]:
                if tile ** len(groups[index]) > _LARGEST_TILING:
                    break
                tails = rng.choice([0, 1, 3, tile // 2 + 1], 3) * (rng.random() < 0.8)
                grown = {name: tile + int(tails[i]) for i, name in enumerate(groups[index])}
                recipe = base.recipe.answering(dict.fromkeys(names, 2) | grown)
                values = self._sharp(base, rng, rng.random() < 0.5) if tile > 64 else {}
                yield replace(recipe, values=values, storage=self._stored(base, rng))

    def _stored(self, base: Sketch, rng: np.random.Generator) -> dict[str, str]:
        if rng.random() >= 0.45:
            return {}
        names = [EVERY] if rng.random() < 0.4 else [n for n in base.arrays if rng.random() < 0.6]
        return {name: any_of(self.storages, rng) for name in names}

    def _aimed(self, base: Sketch, hazard: str, rng: np.random.Generator) -> dict[str, str]:
        """The hazard in every input, in the first, or in any one."""
        targets = [EVERY, *base.paintable[:1], *base.paintable]
        return {targets[rng.integers(len(targets))]: hazard}

    def _varied(self, rng: np.random.Generator, chance: float) -> Sketch:
        """Ordinary sizes, with each choice left to chance."""
        for _ in range(20):
            draft = sketch(self.subject, Recipe(self.home.recipe.dtype), gambler(rng, chance))
            draft = modest(draft)
            if draft:
                return draft
        return self.home

    def _small_mixture(self, rng: np.random.Generator) -> Recipe:
        base = self._varied(rng, rng.choice([0.5, 1]))
        largest = _LARGEST_SMALL_SIZE if len(base.sizes) <= 3 else 4
        answers = {size.name: int(rng.integers(1, largest + 1)) for size in base.sizes}
        if answers and rng.random() < 0.5:
            answers[any_of(list(answers), rng)] = sizes.random_size(rng, _LENGTHS[0])
        hazards: dict[str, str] = {}
        for _ in range(rng.choice([0, 1, 1, 1, 2]) if self.value_hazards else 0):
            hazards |= self._aimed(base, any_of(self.value_hazards, rng), rng)
        ways = self._stored(base, rng) if rng.random() < 0.5 else {}
        return replace(base.recipe.answering(answers), values=hazards, storage=ways)

    def _tiled_mixture(self, rng: np.random.Generator) -> Recipe:
        base = self._varied(rng, rng.choice([0.5, 1]))
        hazards = self._sharp(base, rng, rng.random() < 0.5) if rng.random() < 0.6 else {}
        ways = self._stored(base, rng)
        if not ways and storage.FORTRAN in self.storages and rng.random() < 0.5:
            ways = {name: storage.FORTRAN for name in base.arrays if rng.random() < 0.6}
        recipe = base.recipe.answering(tiled_sizes(base.sizes, rng))
        return replace(recipe, values=hazards, storage=ways)

    def _mixture(self, rng: np.random.Generator) -> Recipe:
        base = self._varied(rng, rng.choice([0.2, 0.5, 1]))
        hazards: dict[str, str] = {}
        while self.value_hazards and len(hazards) < 2 and rng.random() < 0.55 - len(hazards) / 3:
            hazards |= self._aimed(base, any_of(self.value_hazards, rng), rng)
        ways = self._stored(base, rng)
        recipe = base.recipe.answering(random_sizes(base.sizes, rng))
        return replace(recipe, values=hazards, storage=ways, repeat=1 + (rng.random() < 0.2))

    def _rng(self, stream: str) -> np.random.Generator:
        label = f"{stream} {self.home.recipe.dtype}"
        return np.random.default_rng([self._seed, zlib.crc32(label.encode())])

    def _seeded(self, stream: str, recipes: Iterable[Recipe]) -> Iterator[Recipe]:
        rng = self._rng(f"data of {stream}")
        for recipe in recipes:
            seed = int(rng.integers(2**32))
            is_about_them = recipe.memory.keys() & {memory.FENCE, memory.POISON}
            around = memory.by_chance(seed) if self.subject.is_on_host and not is_about_them else {}
            yield replace(recipe, seed=seed, memory={**recipe.memory, **around})


def _laps(lap: Callable[[int], Iterator[Recipe]]) -> Iterator[Recipe]:
    """One lap after another, until one is empty."""
    for number in count():
        recipes = lap(number)
        if (first := next(recipes, None)) is None:
            return
        yield first
        yield from recipes


def _first_shape(draft: Sketch) -> tuple[int, ...]:
    return next((drawn.shape for drawn in draft.inputs.values()), ())


def _rank(draft: Sketch) -> int:
    return len(_first_shape(draft))


def in_turn(*streams: Iterable[_Item]) -> Iterator[_Item]:
    return (item for items in zip_longest(*streams) for item in items if item is not None)
