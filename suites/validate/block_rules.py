"""What must hold of an array in a block format, and of the call that takes it."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf, prod

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.precisions import ONLY_FOR_BLOCKS
from nd4py.core.arrays.types import Shape
from nd4py.core.blocks import BlockFormat, Field
from nd4py.core.declare import find_format, find_op
from nd4py.core.errors import OpError, suggestion
from nd4py.suites.model.arrays import ArraySpec, FieldValues
from nd4py.suites.model.case import Invocation

Problems = Iterator[tuple[str, str]]


def field_shape(format: BlockFormat, field: Field, weights: Shape) -> Shape:
    """A suite sees a field as `[..., block]`, or as `[..., block, entry]` if it has several."""
    entries = (field.count,) if field.count > 1 else ()
    return (*weights[:-1], weights[-1] // format.size, *entries)


def format_problems(spec: ArraySpec) -> Problems:
    if spec.format is None:
        if spec.fields:
            yield "fields", "are those of a block format, so the array needs a `format`"
        return
    format, fields = find_format(spec.format), spec.fields or {}
    if spec.dtype not in (None, "uint8") and not dtypes.is_float(dtypes.as_dtype(spec.dtype)):
        yield "dtype", "beside `format` is that of the floats to pack; leave it out"
    if spec.shares is not None:
        yield "shares", "cannot stand beside `format`"
    for name in fields.keys() - format.fields.keys():
        fix = suggestion(name, format.fields) or f"; it has {', '.join(format.fields)}"
        yield "fields", f"{format.name} has no field {name!r}{fix}"
    written = [
        one for part in (spec, *spec.patch) for one in (*(part.values or ()), part.fill or 0)
    ]
    if not all(abs(value) < inf for value in written):
        yield "format", "packs finite weights only; for a scale that is not, use `fields`"
    if spec.shape is None:
        return
    try:
        format.packed_shape(spec.shape, "the array")
    except OpError as error:
        yield "shape", str(error)
        return
    for name, given in fields.items():
        if name in format.fields:
            shape = field_shape(format, format.fields[name], spec.shape)
            yield from (("fields", f"{name}: {text}") for text in _field_problems(given, shape))


def _field_problems(given: FieldValues, shape: Shape) -> Iterator[str]:
    sources = given.given("values", "fill", "arange", "random")
    if len(sources) > 1 or not (sources or given.patch):
        yield "needs one of `values`, `fill`, `arange` and `random`, or a `patch`"
    if given.values is not None and len(given.values) not in (prod(shape), shape[-1]):
        yield f"has {len(given.values)} values for a field of shape {list(shape)}"


def packed_inputs(
    call: Invocation, named: Mapping[str, ArraySpec]
) -> Iterator[tuple[int, ArraySpec]]:
    """The position and description of each input that the op takes as blocks."""
    declared = find_op(call.op).inputs.values() if call.op else ()
    for position, (entry, one) in enumerate(zip(call.inputs, declared, strict=False)):
        spec = named.get(entry) if isinstance(entry, str) else entry
        if one.is_packed and spec is not None:
            yield position, spec


def misread_inputs(call: Invocation, named: Mapping[str, ArraySpec]) -> Iterator[tuple[int, str]]:
    """Several formats take as many bytes for a weight, so the op itself would not notice."""
    asked = str((call.args or {}).get("format", "")).lower()
    for position, spec in packed_inputs(call, named) if asked and not call.raises else ():
        if spec.format not in (None, asked):
            yield position, f"is in {spec.format}, but the call's `format` is {asked}"


def idle_int8(calls: Sequence[Invocation]) -> Iterator[str]:
    """Steps inherit a case's `precision`, so it is enough that one of them takes it."""
    ops = [call.op for call in calls if call.precision == "int8"]
    if ops and not any(op and find_op(op).takes_int8 for op in ops):
        yield ONLY_FOR_BLOCKS
