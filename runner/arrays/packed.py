"""The bytes of an array that a suite gives in a block format."""

from math import prod

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.blocks import BlockFormat, Field
from nd4py.core.declare import find_format
from nd4py.core.errors import OpError
from nd4py.runner.arrays.values import Stream, generate, patched
from nd4py.runner.errors import CaseError
from nd4py.suites.model.arrays import ArraySpec, FieldValues
from nd4py.suites.validate.block_rules import field_shape


def packed(spec: ArraySpec, source: Array, stream: Stream) -> Array:
    """`source` is floats, which the format's reference quantiser packs, or else packed already."""
    format = find_format(spec.format or "")
    try:
        data = (
            _as_it_is(format, spec, source)
            if source.dtype == dtypes.UINT8
            else _encoded(format, source)
        )
    except OpError as error:
        raise CaseError(str(error)) from None
    for number, field in enumerate(format.fields.values()):
        if spec.fields and field.name in spec.fields:
            # The 0 keeps it apart from the streams of the array's own patches.
            _rewrite(format, field, data, spec.fields[field.name], (*stream, 0, number))
    return data


def weights_of(format: BlockFormat, data: Array) -> Array:
    return dtypes.convert(format.decode(data), dtypes.FLOAT32)


def _encoded(format: BlockFormat, weights: Array) -> Array:
    if not dtypes.is_float(weights.dtype):
        raise CaseError(f"`format` takes floats, or uint8 blocks, and not {weights.dtype}")
    if not (finite := np.isfinite(weights)).all():
        at = [int(one) for one in np.unravel_index(finite.argmin(), finite.shape)]
        raise CaseError(
            f"the weight at {at} is {weights[tuple(at)]}, which {format.name} cannot hold"
        )
    format.packed_shape(weights.shape, "the array")
    return format.encode(weights)


def _as_it_is(format: BlockFormat, spec: ArraySpec, data: Array) -> Array:
    if spec.patch or spec.tile:
        raise CaseError("`patch` and `tile` act on floats; change packed blocks with `fields`")
    held = format.decoded_shape(data.shape, "the array")
    if spec.shape is not None and prod(spec.shape) != prod(held):
        raise CaseError(f"the blocks hold weights of shape {list(held)}, not {list(spec.shape)}")
    return np.array(data, order="C").reshape(format.packed_shape(spec.shape or held))


def _rewrite(
    format: BlockFormat, field: Field, data: Array, given: FieldValues, stream: Stream
) -> None:
    blocks, shape = (
        format.blocks(data),
        field_shape(format, field, format.decoded_shape(data.shape)),
    )
    patterns = field.read(blocks)
    values = before = field.values(patterns).reshape(shape)
    spec = ArraySpec(**{key: getattr(given, key) for key in given.__struct_fields__})
    if spec.sources:
        is_row = spec.values is not None and len(spec.values) != prod(shape)
        tile = (*[1] * (len(shape) - 1), shape[-1]) if is_row else None
        values = generate(replace(spec, tile=tile), shape, dtypes.FLOAT64, stream)
    values = patched(values, spec, stream)
    if field.dtype is not None and field.is_float:
        news = dtypes.convert(values, field.dtype).view(patterns.dtype)
    else:
        news = field.nearest(values)
    # Drawn and counted values are rounded, but one that is written must be one that it holds.
    written = [one for part in (spec, *spec.patch) for one in part.values or [part.fill]]
    for value in set(written) - {None}:
        if not _holds(field, float(value or 0)):
            raise CaseError(f"fields: {field.name} of {format.name} cannot hold {value}")
    is_kept = np.asarray(values, np.float64).view(np.uint64) == before.view(np.uint64)
    field.write(blocks, np.where(is_kept, patterns.reshape(shape), news).reshape(patterns.shape))


def _holds(field: Field, value: float) -> bool:
    if field.dtype is not None and field.is_float:
        return bool(np.isfinite(dtypes.convert(value, field.dtype)) or not np.isfinite(value))
    return bool(np.isclose(field.values(field.nearest(value)), value, rtol=1e-3, atol=0))
