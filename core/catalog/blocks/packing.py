"""Floats into blocks, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends import steps
from nd4py.core.backends.engine import Engine
from nd4py.core.blocks.codec import Parts
from nd4py.core.catalog.blocks.domain import format_and_length, packed_weights
from nd4py.core.catalog.blocks.fidelity import block_errors, is_out_of_range
from nd4py.core.catalog.blocks.quantizing import quantize
from nd4py.core.catalog.blocks.terms import invalid_blocks, lost_in_float32, terms_of
from nd4py.core.declare import FLOAT, PACKED, Format, Like, Picker, find_format, op
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, taking
from nd4py.core.oracle.expectation import Expected, errors_of
from nd4py.core.oracle.rounding import Rounding


def _rows(pick: Picker) -> Shape:
    return pick.shape("rows", max_rank=2)


def _domain_of_floats(pick: Picker) -> list[Any]:
    _, length = format_and_length(pick)
    return [(*_rows(pick), length)]


def _infer_packed(x: Array, format: str) -> Like:
    return Like(find_format(format).packed_shape(x.shape), dtypes.UINT8, format=format)


def _is_out_of_range(x: Array, format: str) -> Array:
    codec = find_format(format)
    return np.repeat(is_out_of_range(codec, x), codec.nbytes, axis=-1)


@np.errstate(all="ignore")
def _as_faithful(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
    """The kernel's own bytes for each block that is good enough, and the reference's elsewhere."""
    codec, (x,), (own,) = find_format(call.args["format"]), call.inputs, expect(call)
    error, _, allowed = block_errors(codec, x, got[0])
    blocks = x.astype(np.float64).reshape((*error.shape, codec.size))
    # Evidence is read off the bound, so a right byte's is the share that its block may be off by.
    share = np.fmin(allowed / np.sqrt(np.square(blocks).mean(-1)), 1)
    is_valid, share, is_free = (
        np.repeat(one, codec.nbytes, axis=-1)
        for one in (error <= allowed, share, allowed == np.inf)
    )
    bound = np.where(is_free, np.inf, is_valid * share * got[0])
    return [replace(taking(is_valid, got[0], own), bound=bound)]


@op(
    inputs={"x": FLOAT},
    args={"format": Format()},
    infer=_infer_packed,
    widen=False,
    unspecified={"a block that is not finite, or too large for the format": _is_out_of_range},
    nearest=_as_faithful,
    kernel=quantize,
    domain=_domain_of_floats,
)
def quantize_blocks(x: Array, format: str) -> Array:
    """`x` packed into blocks along its last axis, as rows of uint8.

    Any bytes are right that decode about as near to `x` as those of the reference quantiser.
    """
    return find_format(format).encode(x)


def _domain_of_bytes(pick: Picker) -> list[Any]:
    format, length = format_and_length(pick)
    return [packed_weights(format, (*_rows(pick), length))]


def _infer_decoded(packed: Array, format: str) -> Like:
    shape = find_format(format).decoded_shape(packed.shape)
    return Like.any_of(shape, dtypes.FLOATS)


def _decode(engine: Engine, out: Array, packed: Array, format: str) -> None:
    codec = find_format(format)
    blocks = steps.packed(engine, packed).reshape(packed.size // codec.nbytes, codec.nbytes)
    whole = out if out.flags.c_contiguous else engine.empty(out.shape, out.dtype)
    engine.decode_blocks(whole.reshape(len(blocks), codec.size), blocks, codec)
    if whole is not out:
        engine.copy(out, whole)


def _bound(rounding: Rounding, packed: Array, format: str) -> Array:
    codec = find_format(format)
    shape, terms = codec.decoded_shape(packed.shape), terms_of(codec, packed)
    error = errors_of(lambda *parts: Parts(*parts).weights, rounding, *terms)
    if rounding.dtype == dtypes.FLOAT64:
        error = error + lost_in_float32(terms.weights)
    return np.broadcast_to(error, terms.code.shape).reshape(shape)


def _is_invalid(packed: Array, format: str) -> Array:
    codec = find_format(format)
    return np.repeat(~codec.is_valid(packed), codec.size, axis=-1)


@op(
    inputs={"packed": PACKED},
    args={"format": Format()},
    infer=_infer_decoded,
    bound=_bound,
    unspecified=invalid_blocks(_is_invalid),
    kernel=_decode,
    domain=_domain_of_bytes,
)
def dequantize_blocks(packed: Array, format: str) -> Array:
    """The weights in the blocks along the last axis of `packed`, as float32."""
    return find_format(format).decode(packed)
