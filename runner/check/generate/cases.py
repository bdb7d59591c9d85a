"""Turns examples into suite cases: quickly to be run, or shortly to be read and saved."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare import find_format
from nd4py.runner.check.generate.example import OUT, Example
from nd4py.runner.check.hazards import memory, storage
from nd4py.runner.check.making.made import strided
from nd4py.runner.check.subject import UPSTREAM_STORAGE, UPSTREAM_VALUES
from nd4py.suites.model.arrays import Arange, ArraySpec, FieldValues, Patch, Range, Span
from nd4py.suites.model.case import Backward, Case, Invocation, OpStep
from nd4py.suites.validate.block_rules import field_shape
from nd4py.suites.writer import spec_of

_SHORT = 48  # So many values still read well in a report.
_MOST_ENTRIES = 512  # Of a field: the codes of two of the largest blocks.
_MOST_PATCHES = 8  # More would be no easier to read than the values.


def case_of(example: Example, result_shapes: Sequence[Shape | None]) -> Case:
    """An example as a case. Its `values` stay arrays, as the runner needs no more."""
    subject, call = example.sketch.subject, example.call
    inputs = tuple(_input(example, name) if name else None for name in example.sketch.places)
    is_added_to = call is not None and call.reads_output
    block = _block_bytes(call.results[0].format if call and call.results else None)
    outputs = tuple(
        _output(shape, example.storage.get(OUT, storage.CONTIGUOUS), is_added_to, block)
        for shape in (result_shapes if is_added_to or OUT in example.storage else ())
    )
    if memory.ALIAS in example.memory:
        outputs = (ArraySpec(shares=example.sketch.places.index(example.memory[memory.ALIAS])),)
    declared = subject.op.args
    args = {
        name: value
        for name, value in example.sketch.args.items()
        if name not in declared or repr(value) != repr(declared[name].default)
    }
    return replace(
        subject.case,
        known=(),
        inputs=inputs,
        outputs=outputs,
        args=args,
        bind={**example.sketch.bind, **subject.case.bind},
        backward=memory.STRETCH not in example.memory and _backward(example),
        stretch=example.memory.get(memory.STRETCH),
        dtype=_dtype(example),
        fence=example.memory.get(memory.FENCE, subject.case.fence),
        poison=example.memory.get(memory.POISON, subject.case.poison),
        repeat=example.recipe.repeat,
        deterministic=example.recipe.repeat > 1 and _is_blind_to_order(example),
        seed=0 if is_added_to else None,
    )


def _input(example: Example, name: str) -> ArraySpec:
    array, draft, keys = example.data[name], example.sketch, _stored(example, name)
    if memory.WIDTH in example.memory and name in example.indices:
        array = array.astype(example.memory[memory.WIDTH])
    keys["values"] = array.ravel()
    if (sharing := example.memory.get(memory.SHARING)) and name == sharing.second:
        keys |= {"shares": draft.places.index(sharing.first), "offset": sharing.shift or None}
        if sharing.shift + array.size <= example.data[sharing.first].size:
            del keys["values"]
    keep = bool((draft.subject.maker and draft.inputs[name].make) or draft.inputs[name].format)
    return ArraySpec(dtype=array.dtype.name, shape=array.shape, keep=keep, **keys)


def _dtype(example: Example) -> str:
    """A module whose inputs are all integers takes the dtype of its weights from the case."""
    case = example.sketch.subject.case
    has_floats = any(dtypes.is_float(array.dtype) for array in example.data.values())
    return example.recipe.dtype.name if case.like and not has_floats else case.dtype


def _backward(example: Example) -> Backward | bool:
    """A float8, or an input that the maker keeps, such as a table, need have no gradient."""
    given, answers = example.sketch.subject.case.backward, example.recipe.answers
    if not given:
        return False
    backward = given if isinstance(given, Backward) else Backward()
    inputs = enumerate(example.sketch.inputs.values())
    floats = ((at, one) for at, one in inputs if dtypes.is_float(np.dtype(one.dtype)))
    kept = [at for at, one in floats if one.make or dtypes.is_float8(one.dtype)]
    backward = replace(
        backward,
        values=answers[UPSTREAM_VALUES],
        storage=answers[UPSTREAM_STORAGE],
        optional=tuple(sorted({*backward.optional, *kept})),
    )
    return backward == Backward() or backward


def after(earlier: Sequence[Case], case: Case) -> Case:
    """One case that makes the `earlier` calls first, and judges only the last."""

    def step(one: Case, expect: Any) -> OpStep:
        keys = {name: getattr(one, name) for name in Invocation.__struct_fields__}
        return OpStep(**keys | {"expect": expect})

    steps = (*(step(one, ()) for one in earlier), step(case, "reference"))
    seed = 0 if any(one.seed is not None for one in (*earlier, case)) else None
    names = ("name", "suite", "timeout", "build", "align", "fence", "poison")
    kept = {key: getattr(case, key) for key in names}
    return Case(steps=steps, seed=seed, **kept)


def values_of(spec: ArraySpec | None) -> Array | None:
    """The array that a spec from `case_of` still carries."""
    carried: Any = spec and spec.values
    return carried.reshape(spec.shape) if spec and isinstance(carried, np.ndarray) else None


def written_exactly(spec: ArraySpec, most_values: int = _SHORT) -> ArraySpec | None:
    """The same array in a line or a few, if it can be put so."""
    array = values_of(spec)
    assert array is not None
    if _has_other_nans(array):
        return None
    if array.size > 4 and (counting := _counting(array)):
        return replace(spec, values=None, arange=counting)
    if array.size > _SHORT // 3:
        bits = array.view(f"u{array.itemsize}")
        distinct, counts = np.unique(bits, return_counts=True)
        background = distinct[counts.argmax()]
        if (patches := _patches(array, bits != background)) is not None:
            fill = _number(background.view(array.dtype))
            return replace(spec, values=None, fill=fill, patch=patches)
    if array.size <= most_values:
        plain = spec_of(array)
        return replace(spec, values=plain.values, fill=plain.fill)
    return None


def written_by_field(spec: ArraySpec, name: str) -> ArraySpec | None:
    """Packed bytes as the values of their fields, if those are few and tell every bit."""
    format, data = find_format(name), values_of(spec)
    assert data is not None
    weights, fields, patterns = format.decoded_shape(data.shape), {}, {}
    for field in format.fields.values() if data.size else ():
        values = field.values(field.read(format.blocks(data)))
        patterns[field.name] = field.nearest(values)
        array = dtypes.convert(values, field.dtype or dtypes.FLOAT32)
        carried: Any = array.ravel()
        shape = field_shape(format, field, weights)
        if not (exact := written_exactly(ArraySpec(shape=shape, values=carried), _MOST_ENTRIES)):
            return None
        keys = {key: getattr(exact, key) for key in FieldValues.__struct_fields__}
        fields[field.name] = FieldValues(**keys)
    if patterns and not np.array_equal(format.pack(patterns), data):
        return None
    unpacked: Any = {"dtype": None, "values": None, "keep": False}
    return replace(spec, **unpacked, shape=weights, format=name, fields=fields or None)


def lookalikes(spec: ArraySpec) -> Iterator[ArraySpec]:
    """Random arrays that are short to write and may fail just as well."""
    array = values_of(spec)
    assert array is not None
    is_float = dtypes.is_float(array.dtype)
    finite = np.isfinite(array) if is_float else np.ones(array.shape, bool)
    patches = _patches(array, ~finite)
    if spec.keep or patches is None or not finite.any() or array.dtype == dtypes.BOOL:
        return
    low, high = _number(array[finite].min()), _number(array[finite].max())
    sources: list[Any] = [Range(low=low, high=high, step=None if is_float else 1)]
    if is_float and high - low < 2**20 and np.array_equal(array[finite], np.rint(array[finite])):
        sources.insert(0, Range(low=low, high=high, step=1))
    for source in sources if low < high else ():
        yield replace(spec, values=None, random=source, patch=patches)


def _has_other_nans(array: Array) -> bool:
    """Whether a float8 holds NaNs that `.nan` does not stand for. A kernel may tell them apart."""
    if not dtypes.is_float8(array.dtype):
        return False
    usual = dtypes.convert(np.nan, array.dtype).view(np.uint8)
    return bool((array.view(np.uint8)[np.isnan(array)] != usual).any())


def _stored(example: Example, name: str) -> dict[str, Any]:
    shape, way = example.data[name].shape, example.storage.get(name)
    made = example.sketch.strides.get(name)
    # A kernel that is given a maker's own layout may need it, aligned or not.
    if made and way == storage.MISALIGNED:
        keys = strided(shape, made)
        return keys | {"offset": (keys["offset"] or 0) + 1}
    block = _block_bytes(example.sketch.inputs[name].format)
    return storage.spec_keys(way, shape, block) if way else strided(shape, made)


def _block_bytes(format: str | None) -> int:
    return find_format(format).nbytes if format else 1


def _is_blind_to_order(example: Example) -> bool:
    """Whether no order of summation could change a bit of the result."""
    if example.sketch.subject.op.distribution:
        return False
    if example.sketch.subject.op.elementwise:
        return True
    return example.call is not None and all((one == 1).all() for one in example.data.values())


def _output(shape: Shape | None, way: str, is_added_to: bool, block: int) -> ArraySpec:
    if shape is None:
        return ArraySpec()
    keys = storage.spec_keys(storage.effective(way, shape), shape, block)
    return ArraySpec(shape=shape, random=Range(1, 5, 1) if is_added_to else None, **keys)


def _counting(array: Array) -> Arange | None:
    if array.dtype == dtypes.BOOL:
        return None
    wide = array.ravel().astype(np.float64)
    for sign in (1, -1):
        if np.array_equal(wide, sign * np.arange(1, array.size + 1)):
            return Arange(start=sign, step=sign)
    return None


def _patches(array: Array, marked: Array) -> tuple[Patch, ...] | None:
    """Runs of one value along the longest axis that cover what is `marked`, if a few do."""
    axis = int(np.argmax(array.shape))
    rows, marks = (np.moveaxis(one, axis, -1) for one in (array, marked))
    bits = rows.view(f"u{array.itemsize}")
    edge = np.ones((*rows.shape[:-1], 1), bool)
    changes = bits[..., 1:] != bits[..., :-1]
    starts = np.argwhere(marks & np.concatenate([edge, changes], -1))
    ends = np.argwhere(marks & np.concatenate([changes, edge], -1))
    if len(starts) > _MOST_PATCHES:
        return None
    patches = []
    for (*row, first), (*_, last) in zip(starts.tolist(), ends.tolist(), strict=True):
        along = first if first == last else Span(first, last + 1)
        at = (*row[:axis], along, *row[axis:])
        patches.append(Patch(at=at, fill=_number(rows[(*row, first)])))
    return tuple(patches)


def _number(value: Any) -> Any:
    return (spec_of(np.asarray(value)).values or ())[0]
