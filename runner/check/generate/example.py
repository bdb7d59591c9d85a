"""A recipe names the hazards of one call. An example is that call with its data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.layouts import strided
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.blocks import BlockFormat
from nd4py.core.declare import INDEX, Drawn, Format, find_format
from nd4py.core.declare.call import Call, bind
from nd4py.core.errors import OpError
from nd4py.runner.check.generate.picker import Improvise, Question, RecipePicker
from nd4py.runner.check.hazards import memory, storage
from nd4py.runner.check.hazards.blocks import FLOAT_HAZARDS, packed_hazards, paint_blocks
from nd4py.runner.check.hazards.float8 import BOUNDARIES
from nd4py.runner.check.hazards.painting import confine, is_within, paint
from nd4py.runner.check.hazards.values import ORDINARY, hazards_for
from nd4py.runner.check.subject import Subject
from nd4py.suites.validate.c_call import output_name

OUT = "out"
EVERY = "*"


@dataclass(frozen=True)
class Recipe:
    """The choices that define one call: dtype, answers to the domain, hazards and seed."""

    dtype: DType
    answers: Mapping[str, Any] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    """A hazard for each input's name, or for `EVERY` input. The others are ordinary."""
    storage: Mapping[str, str] = field(default_factory=dict)
    """Likewise, with `OUT` for the outputs. The others are in C order."""
    seed: int = 0
    repeat: int = 1
    memory: Mapping[str, Any] = field(default_factory=dict)
    """Hazards of the whole call, by the keys of `hazards.memory`."""

    @property
    def key(self) -> str:
        """A key that is equal for recipes that differ only in their random draws."""
        parts = self.answers, self.values, self.storage, self.memory
        return repr((self.dtype.name, *(sorted(part.items()) for part in parts)))

    def answering(self, answers: Mapping[str, Any]) -> "Recipe":
        return replace(self, answers={**self.answers, **answers})


@dataclass(frozen=True)
class Sketch:
    """The shapes and arguments that a recipe leads to. It holds no data."""

    subject: Subject
    recipe: Recipe
    """With an answer for every question, and no other."""
    questions: Mapping[str, Question]
    inputs: Mapping[str, Drawn]
    args: Mapping[str, Any]
    made: int = 0
    """How many of the inputs a maker built. A gradient may come after them."""
    bind: Mapping[str, str] = field(default_factory=dict)
    """The kernel's own names for a maker's plain values."""
    strides: Mapping[str, Shape] = field(default_factory=dict)
    """Of the inputs that a maker did not make in C order. They stay so without a hazard."""

    @property
    def sizes(self) -> list[Question]:
        return [question for question in self.questions.values() if question.is_size]

    @property
    def extents(self) -> dict[str, int]:
        """Each size by its name."""
        return {size.name: self.recipe.answers[size.name] for size in self.sizes}

    @property
    def choices(self) -> list[Question]:
        return [question for question in self.questions.values() if not question.is_size]

    @property
    def elements(self) -> int:
        return sum(prod(drawn.shape) for drawn in self.inputs.values())

    @property
    def longest(self) -> str | None:
        """The name of the largest size."""
        names = (size.name for size in self.sizes)
        return max(names, key=self.recipe.answers.__getitem__, default=None)

    @property
    def places(self) -> list[str | None]:
        """The inputs by position. `None` holds the place of one that a later one would take."""
        declared = self.subject.op.inputs
        optional = [name for name, one in declared.items() if one.arity == "optional"]
        given = [name for name in optional if name in self.inputs]
        if given == optional[: len(given)]:
            return list(self.inputs)
        gaps = optional[: optional.index(given[-1])]
        return [
            name if name in self.inputs else None
            for name in declared
            if name in self.inputs or name in gaps
        ]

    @property
    def paintable(self) -> list[str]:
        """The inputs whose values are free."""
        return [name for name, drawn in self.inputs.items() if not drawn.make]

    @property
    def format(self) -> BlockFormat | None:
        """The block format that the call works in."""
        names = [drawn.format for drawn in self.inputs.values()]
        declared = self.subject.op.args
        names += [self.args[name] for name in declared if isinstance(declared[name], Format)]
        return next((find_format(name) for name in names if name), None)

    def hazards_of(self, name: str) -> Collection[str]:
        """The hazards of values that an input can carry."""
        drawn = self.inputs[name]
        if drawn.format:
            return packed_hazards(find_format(drawn.format))
        dtype, format = np.dtype(drawn.dtype), self.format
        usual = hazards_for(dtype, self.subject.limits.finite)
        has_blocks = format and prod(drawn.shape) > 1 and drawn.shape[-1] % format.size == 0
        return usual | FLOAT_HAZARDS if has_blocks and dtypes.is_float(dtype) else usual

    @property
    def arrays(self) -> list[str]:
        """The arrays whose storage is free."""
        subject = self.subject
        has_out = subject.signature.has_out and not (subject.case.inplace or subject.op.mutates)
        return [*self.inputs, *([OUT] if has_out else [])]


@dataclass(frozen=True)
class Example:
    """One generated call, with its data and storage."""

    sketch: Sketch
    data: Mapping[str, Array]
    storage: Mapping[str, str]
    """Of each array that is not in C order."""
    call: Call | None
    """`None` where the op is the user's own."""
    memory: Mapping[str, Any] = field(default_factory=dict)
    """Those hazards of the recipe that have an effect on this call."""

    @property
    def recipe(self) -> Recipe:
        return self.sketch.recipe

    @property
    def result_shapes(self) -> list[Shape | None]:
        """The shape of each result, or `None` for one that depends on the values."""
        likes = self.call.results if self.call else []
        return [None if callable(like.shape) else like.shape for like in likes]

    @property
    def elements(self) -> int:
        return self.sketch.elements + sum(prod(shape or ()) for shape in self.result_shapes)

    @property
    def work(self) -> float:
        return 1 + self.elements + (self.call.flop_count() if self.call else 0)

    @property
    def has_nan(self) -> bool:
        return any(np.isnan(array).any() for array in self._floats)

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self._floats)

    @property
    def _floats(self) -> list[Array]:
        return [array for array in self.data.values() if dtypes.is_float(array.dtype)]

    def values_of(self, name: str) -> str:
        """The hazard that the input started from."""
        return _value_hazard(self.sketch, name)

    def having(self, data: Mapping[str, Array]) -> "Example | None":
        return assemble(self.sketch, {**self.data, **data})

    def changed(self, **fields: Any) -> "Example | None":
        """The same data under a recipe that differs in storage, memory or repeats."""
        return assemble(replace(self.sketch, recipe=replace(self.recipe, **fields)), self.data)

    def lacking(self, key: str) -> "Example | None":
        """The same data without one hazard of memory."""
        return self.changed(memory={one: way for one, way in self.memory.items() if one != key})

    @property
    def indices(self) -> list[str]:
        """The inputs that hold indices, in a width that neither the user nor a C type states."""
        subject = self.sketch.subject
        if self.call is None or subject.maker:
            return []
        stated = [
            name for name, one in zip(self.data, subject.templates, strict=False) if one.dtype
        ]
        if native := subject.signature.native:
            stated += [name for name in self.data if not native.call.indices(name, "itemsize")]
            stated += native.elements
        return [
            name
            for name, array in self.data.items()
            if name not in stated
            and any(one.dtypes == INDEX.dtypes for one in self.call.declarations_of(array))
        ]

    def repainted(self, recipe: Recipe) -> "Example | None":
        """New data, from a recipe with the same answers."""
        return fill(replace(self.sketch, recipe=recipe))

    def retyped(self, dtype: DType) -> "Example | None":
        draft = sketch(self.sketch.subject, replace(self.recipe, dtype=dtype))
        if draft is None or draft.inputs.keys() != self.data.keys():
            return None
        data = {}
        for name, drawn in draft.inputs.items():
            # A maker may draw other lengths and indices in another dtype, and they go together.
            is_stale = drawn.make or drawn.shape != self.data[name].shape
            old = _painted(draft, name) if draft.subject.maker and is_stale else self.data[name]
            data[name] = dtypes.made_to_fit(old, np.dtype(drawn.dtype))
        return assemble(draft, data)

    def answering(
        self, answers: Mapping[str, Any], around: tuple[int, ...] | None = None, end: bool = False
    ) -> "Example | None":
        """The same data, as far as it goes, under other answers.

        A shorter axis keeps its start, its `end`, or the part `around` an index. A longer one
        repeats.
        """
        draft = sketch(
            self.sketch.subject, self.recipe.answering(self.sketch.subject.tying(answers))
        )
        if draft is None or draft.elements > MOST_ELEMENTS:
            return None
        if around and draft.format:  # Elsewhere a row would be cut within a block.
            around = (*around[:-1], 0)
        data = {}
        for name, drawn in draft.inputs.items():
            old = self.data.get(name)
            if old is None or drawn.make or old.dtype != drawn.dtype or old.size == 0:
                data[name] = _painted(draft, name)
            elif (before := self.sketch.inputs[name].format) and drawn.format not in (None, before):
                format, weights = find_format(drawn.format or ""), find_format(before).decode(old)
                shape = format.decoded_shape(drawn.shape)
                data[name] = format.encode(_fitted(weights, shape, around, end))
            else:
                fitted = _fitted(old, drawn.shape, around, end)
                data[name] = confine(fitted, drawn, np.random.default_rng(self.recipe.seed))
        return assemble(draft, data)


MOST_ELEMENTS = 2**23
"""No call of a hunt is grown beyond this many elements."""


def sketch(subject: Subject, recipe: Recipe, improvise: Improvise | None = None) -> Sketch | None:
    pick = RecipePicker(subject, recipe.dtype, recipe.answers, improvise)
    drawn = pick.draw_inputs(recipe.seed)
    if drawn is None:
        return None
    inputs = {one.name: one for one in drawn}
    draft = Sketch(
        subject, replace(recipe, answers=pick.answers), pick.questions, inputs, pick.args
    )
    if (made := pick.made) is None:
        return draft
    names = zip(inputs, made.arrays, strict=False)
    strides = {ours: made.strides[theirs] for ours, theirs in names if theirs in made.strides}
    if native := subject.signature.native:
        takes = native.call.takes_strides
        strides = {
            name: one for name, one in strides.items() if takes(name, inputs[name].shape, one)
        }
    return replace(draft, made=len(made.arrays), bind=made.bind, strides=strides)


def build(subject: Subject, recipe: Recipe) -> Example | None:
    """The example for a recipe, or `None` if that makes no valid call."""
    draft = sketch(subject, recipe)
    return fill(draft) if draft else None


def refusal(subject: Subject) -> str | None:
    """What the op has against the plainest call, if that can be drawn."""
    draft = sketch(subject, Recipe(subject.dtypes[0]))
    if draft and subject.case.op and draft.elements <= MOST_ELEMENTS:
        try:
            bind(subject.op, [name and _painted(draft, name) for name in draft.places], draft.args)
        except OpError as error:
            return str(error)
    return None


def fill(draft: Sketch) -> Example | None:
    if draft.subject.maker:
        # Its shapes and plain values may depend on the seed, which may have changed since.
        if (current := sketch(draft.subject, draft.recipe)) is None:
            return None
        draft = current
    return assemble(draft, {name: _painted(draft, name) for name in draft.inputs})


def assemble(draft: Sketch, data: Mapping[str, Array]) -> Example | None:
    stored = {name: _storage(draft, name) for name in draft.arrays}
    data = {name: storage.storable(array, stored[name]) for name, array in data.items()}
    shared = _shared(draft, data, stored)
    data |= shared
    call = None
    if draft.subject.case.op:
        try:
            call = bind(
                draft.subject.op, [name and data[name] for name in draft.places], draft.args
            )
        except OpError:
            return None
        if not _fits_in_place(call, draft.subject.case.inplace):
            return None
        if call.reads_output and OUT not in stored:
            return None
        if OUT in stored and not _suits_results(draft, call, stored[OUT]):
            del stored[OUT]
    stored = {name: way for name, way in stored.items() if way != storage.CONTIGUOUS}
    example = Example(draft, data, stored, call)
    effective = {
        key: way
        for key, way in draft.recipe.memory.items()
        if (shared if key == memory.SHARING else _has_effect(example, key, way))
    }
    return replace(example, memory=effective) if effective else example


def _shared(draft: Sketch, data: Mapping[str, Array], stored: dict[str, str]) -> dict[str, Array]:
    """The values of two inputs that share memory, or none if these two cannot."""
    if (sharing := draft.recipe.memory.get(memory.SHARING)) is None:
        return {}
    offsets, subject = {sharing.first: 0, sharing.second: sharing.shift}, draft.subject
    written = (*subject.case.inplace, *subject.op.mutates)
    free = [name for at, name in enumerate(data) if at not in written and data[name].size]
    for name in offsets:
        if name not in free or name in draft.strides or name not in draft.paintable:
            return {}
        if stored[name] not in (storage.CONTIGUOUS, storage.FORTRAN, storage.TRANSPOSED):
            return {}
        if draft.inputs[name].format:
            return {}
    if data[sharing.first].dtype != data[sharing.second].dtype:
        return {}
    places = {
        name: strided(data[name].shape, storage.strides_of(stored[name], data[name].shape), offset)
        for name, offset in offsets.items()
    }
    shared = memory.in_one_buffer(data, places)
    return shared if is_within(shared[sharing.second], draft.inputs[sharing.second]).all() else {}


def _has_effect(example: Example, key: str, way: Any) -> bool:
    arrays, call = example.data.values(), example.call
    if key == memory.POISON:
        return not all(dtypes.is_float(array.dtype) for array in arrays)
    # Reading the first element of nothing is common, and harmless with any allocator.
    if not all(array.size for array in arrays):
        return False
    if key == memory.WIDTH:
        limits, indices = np.iinfo(way), [example.data[name] for name in example.indices]
        # A kernel may well work out offsets in the dtype of its indices.
        fit = (limits.min <= one.min() and one.max() <= limits.max for one in indices)
        return bool(indices) and all(fit) and example.elements <= limits.max
    if key == memory.ALIAS:
        if way not in example.data or OUT not in example.sketch.arrays:
            return False
        array = example.data[way]
        if example.storage.get(way) in storage.BROADCAST_AXIS or way in example.sketch.strides:
            return False
        fits = call and not call.reads_output and call.results[0][:2] == (array.shape, array.dtype)
        return call is None or bool(fits)
    return True


def _suits_results(draft: Sketch, call: Call, way: str) -> bool:
    """Whether storing the outputs so changes one, and the kernel can be told of it."""
    shapes = {at: like.shape for at, like in enumerate(call.results) if not callable(like.shape)}
    is_new = any(storage.effective(way, one) != storage.CONTIGUOUS for one in shapes.values())
    if any(_parts_blocks(draft, way, shapes[at]) for at in shapes if call.results[at].format):
        return False
    return is_new and all(_is_passable(draft, output_name(at), way, shapes[at]) for at in shapes)


def _parts_blocks(draft: Sketch, way: str, shape: Shape) -> bool:
    """The bytes of a block are adjacent by definition, so no user's kernel gets them apart."""
    return draft.subject.case.kernel is not None and not storage.has_dense_rows(way, shape)


def _fits_in_place(call: Call, positions: tuple[int, ...]) -> bool:
    arrays = call.arrays
    return all(
        position < len(arrays) and (arrays[position].shape, arrays[position].dtype) == like[:2]
        for position, like in zip(positions, call.results, strict=False)
    )


def _storage(draft: Sketch, name: str) -> str:
    chosen = draft.recipe.storage
    way = chosen.get(name, chosen.get(EVERY, storage.CONTIGUOUS))
    if not draft.subject.takes_storage(way, is_out=name == OUT):
        return storage.CONTIGUOUS
    if name == OUT:
        native = draft.subject.signature.native
        is_fixed = native and not (
            storage.is_contiguous(way) or native.call.indices(OUT, "strides")
        )
        return storage.CONTIGUOUS if is_fixed or way in storage.BROADCAST_AXIS else way
    subject, drawn = draft.subject, draft.inputs[name]
    if not _is_passable(draft, name, way, drawn.shape):
        return storage.CONTIGUOUS
    if drawn.format and _parts_blocks(draft, way, drawn.shape):
        return storage.CONTIGUOUS
    is_written = list(draft.inputs).index(name) in (*subject.case.inplace, *subject.op.mutates)
    if way in storage.BROADCAST_AXIS and (is_written or drawn.make):
        return storage.CONTIGUOUS
    return storage.effective(way, drawn.shape)


def _is_passable(draft: Sketch, name: str, way: str, shape: Shape) -> bool:
    """Whether the kernel can be told of an array that is stored so. Only one in C may not."""
    if (native := draft.subject.signature.native) is None:
        return True
    if name in draft.inputs and not (draft.subject.case.op or draft.subject.maker):
        name = [*native.inputs[list(draft.inputs).index(name) :], ""][0]
    strides = storage.strides_of(storage.effective(way, shape), shape)
    return native.call.takes_strides(name, shape, strides)


def _value_hazard(draft: Sketch, name: str) -> str:
    chosen, drawn = draft.recipe.values, draft.inputs[name]
    hazard = chosen.get(name, chosen.get(EVERY, ORDINARY))
    if hazard == ORDINARY or drawn.make:
        return ORDINARY
    is_boundary = hazard in BOUNDARIES and drawn.dtype in dtypes.FLOATS
    return hazard if is_boundary or hazard in draft.hazards_of(name) else ORDINARY


def _painted(draft: Sketch, name: str) -> Array:
    recipe, position, hazard = (
        draft.recipe,
        list(draft.inputs).index(name),
        _value_hazard(draft, name),
    )
    if position < draft.made and hazard == ORDINARY and (maker := draft.subject.maker):
        return maker.array(recipe.answers, recipe.dtype, recipe.seed, position)
    rng, drawn = np.random.default_rng([recipe.seed, position]), draft.inputs[name]
    if drawn.format or hazard in FLOAT_HAZARDS:
        format = find_format(drawn.format) if drawn.format else draft.format
        assert format is not None
        return paint_blocks(hazard, drawn, format, rng)
    return paint(
        hazard,
        drawn,
        rng,
        draft.args,
        axis=_row_axis(draft, name),
        elementwise=draft.subject.op.elementwise,
        finite=draft.subject.limits.finite,
    )


def _row_axis(draft: Sketch, name: str) -> int | None:
    """The axis that the op works along, if it says. Otherwise the longest."""
    shape = draft.inputs[name].shape
    if not shape:
        return None
    axis = draft.args.get("axis", ())
    is_like_first = shape == next(iter(draft.inputs.values())).shape
    if is_like_first and (axis is None or (type(axis) is int and -len(shape) <= axis < len(shape))):
        return axis
    return max(range(len(shape)), key=lambda index: (shape[index], index))


def _fitted(array: Array, shape: Shape, around: tuple[int, ...] | None, end: bool) -> Array:
    """The array refitted to `shape`, matching axes from the last and dropping the others."""
    if array.size == prod(shape):
        return array.reshape(shape)
    array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    wanted = (1,) * (array.ndim - len(shape)) + shape
    for axis in range(-array.ndim, 0):
        have, size = array.shape[axis], wanted[axis]
        start = max(have - size, 0) if end else 0
        if around is not None and -axis <= len(around):
            start = max(0, min(around[axis] - size // 2, have - size))
        if size != have:
            array = array.take(np.arange(start, start + size), axis, mode="wrap")
    return array.reshape(shape)
