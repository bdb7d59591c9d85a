"""Floats times weights that are packed in blocks."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.blocks import BlockFormat
from nd4py.core.catalog.blocks.activations import quantizing_error, shift_by_exact_sums
from nd4py.core.catalog.blocks.domain import format_and_length, packed_weights
from nd4py.core.catalog.blocks.terms import has_offsets, invalid_blocks, lost_in_float32, terms_of
from nd4py.core.declare import FLOAT, PACKED, Format, Like, Picker, find_format, op
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Corner, Expect, spreading, wide_inputs
from nd4py.core.errors import require
from nd4py.core.oracle.expectation import Expected, errors_of
from nd4py.core.oracle.rounding import Rounding, finite_size

_WEIGHTS_AT_ONCE = 1 << 18  # The oracle holds a dozen float64 for each.


def _infer(x: Array, packed: Array, format: str) -> Like:
    require_rank("x", x.shape, 2, 2)
    require_rank("packed", packed.shape, 2, 2)
    codec = find_format(format)
    n, k = codec.decoded_shape(packed.shape)
    codec.packed_shape(x.shape)
    held = f"the {packed.shape[1]} bytes of a row of packed hold {k} {format} weights"
    require(x.shape[1] == k, f"a row of x has {x.shape[1]} elements, but {held}")
    return Like.any_of((x.shape[0], n), (x.dtype, dtypes.working_dtype(x.dtype)))


def _kernel(engine: Engine, out: Array, x: Array, packed: Array, format: str) -> None:
    engine.gemm_blocks(out, x, packed, find_format(format))


def _domain(pick: Picker) -> list[Any]:
    m, n = pick.sizes("m n")
    format, k = format_and_length(pick)
    return [(m, k), packed_weights(format, (n, k))]


def _some_rows(x: Array, packed: Array) -> list[Array]:
    return np.array_split(packed, len(packed) * x.shape[1] // _WEIGHTS_AT_ONCE + 1)


def _bound(rounding: Rounding, x: Array, packed: Array, format: str) -> Array:
    if not (x.size and packed.size):
        return np.zeros(())
    codec = find_format(format)
    rows = (one for one in _some_rows(x, packed) if len(one))
    return np.hstack([_error(rounding, x, one, codec) for one in rows])


def _error(rounding: Rounding, x: Array, packed: Array, format: BlockFormat) -> Array:
    """A kernel may decode the weights first, or scale sums of codes and take the offsets apart."""
    scale, code, offset = terms_of(format, packed)
    shape, is_apart = (len(packed), x.shape[1]), has_offsets(format)

    def in_terms(x: Array, scale: Array, code: Array, offset: Array) -> Array:
        total = x @ (scale * code).reshape(shape).T
        return (
            total + x @ np.broadcast_to(offset, code.shape).reshape(shape).T if is_apart else total
        )

    is_drowned = rounding.quantizes and rounding.noise is not None and rounding.stored is None
    error = 0.0 if is_drowned else errors_of(in_terms, rounding, x, scale, code, offset)
    weights = (scale * code + offset).reshape(shape)
    error = error + _by_other_orders(rounding, format, finite_size(x), finite_size(scale), weights)
    if rounding.quantizes:
        offsets = offset.reshape(len(packed), -1) if is_apart else None
        error = error + quantizing_error(rounding, format, x, weights, offsets)
    return error


def _by_other_orders(
    rounding: Rounding, format: BlockFormat, size: Array, scale: Array, weights: Array
) -> Array:
    """Of an activation, a scale and a code, any two may meet first, and overflow or underflow."""
    scale, lost = scale.reshape(len(weights), -1), lost_in_float32(weights)
    inner = prod(max(map(abs, one.limits)) for one in format.scales if one.is_integer)
    codes = inner * (format.code.limits[1] - format.code.limits[0])
    peaks = size.reshape(len(size), -1, format.group).max(-1)
    reach = np.maximum(codes * size.sum(-1, keepdims=True), peaks @ scale.T)
    error = rounding.tiny * (format.group * scale.sum(-1) + codes * size.shape[1]) * (reach > 0)
    if rounding.dtype == dtypes.FLOAT64:
        error += size @ finite_size(lost).T
    return np.where((reach > rounding.largest) | np.isinf(lost).any(-1), np.inf, error)


@np.errstate(all="ignore")
def _with_exact_sums(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected] | None:
    """The other answer under `int8`, if it is nearer: only the codes meet rounded activations."""
    format, (x, packed) = find_format(call.args["format"]), wide_inputs(call)
    if not (has_offsets(format) and x.size and packed.size):
        return None
    rows = (one for one in _some_rows(x, packed) if len(one))
    offsets = np.vstack([terms_of(format, one).offset.reshape(len(one), -1) for one in rows])
    shift, ties = shift_by_exact_sums(format, x, offsets)
    errors = got[0].astype(np.float64) - matmul_blocks(x, packed, format.name)
    shift = np.nan_to_num(np.clip(errors, shift - ties, shift + ties), posinf=0, neginf=0)
    if not (np.abs(errors - shift) < np.abs(errors)).any():
        return None
    (own,) = expect(call)
    if own.bound is None or not (own.rounding and own.rounding.quantizes):
        return [own]
    plain, shifted = (np.nansum(np.square(one / own.bound)) for one in (errors, errors - shift))
    return [replace(own, value=own.value + shift) if shifted < plain else own]


def _has_an_invalid_block(x: Array, packed: Array, format: str) -> Any:
    return ~find_format(format).is_valid(packed).all(-1)


def _has_an_infinity(x: Array, packed: Array, format: str) -> Any:
    return np.isinf(x).any(-1, keepdims=True)


@op(
    inputs={"x": FLOAT, "packed": PACKED},
    args={"format": Format()},
    infer=_infer,
    bound=_bound,
    takes_int8=True,
    unspecified={
        **invalid_blocks(_has_an_invalid_block),
        "an infinity, of which terms that are summed apart make NaN": Corner(
            _has_an_infinity, spreading
        ),
    },
    nearest=_with_exact_sums,
    kernel=_kernel,
    domain=_domain,
    flops=lambda x, packed, format: 2 * x.size * packed.shape[0],
)
def matmul_blocks(x: Array, packed: Array, format: str) -> Array:
    """`x @ weights.T`, for `x` `[m, k]` and `n` rows of `k` weights that are packed in blocks."""
    return np.hstack([x @ find_format(format).decode(one).T for one in _some_rows(x, packed)])
