"""How near a quantiser's blocks must decode to the weights that it was given.

A block may err a little more than the reference quantiser's does. Since the reference may be lucky,
a block may also err as much as the nearest codes do under its own scales, provided that those
scales are no coarser than the weights call for, and clip no weight by more than a step.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.blocks import BlockFormat, Field
from nd4py.core.blocks.codec import Parts

# A search may weigh the errors otherwise, or fit the scale once more after it has chosen the codes.
_WORSE = 1.3
_COARSER = 1.2  # A search may leave the last of 7 codes unused.
# From this share of the largest scale on, a sound search may overflow it.
_NEARLY_FULL = 0.75
_FEW = 4


class BlockErrors(NamedTuple):
    """RMS errors, `[..., block]`. A block is wrong unless `error <= allowed`."""

    error: Array
    reference: Array
    """That of the format's reference quantiser."""
    allowed: Array
    """Infinite where the block is not judged."""


@np.errstate(all="ignore")
def block_errors(format: BlockFormat, x: Array, packed: Array) -> BlockErrors:
    weights, model = _in_groups(format, x), format.encode(x)
    own, theirs = format.parts(packed), format.parts(model)
    error, reference = (_mean_square(one.weights - weights) for one in (own, theirs))
    excused = np.maximum(reference, _of_nearest_codes(format, weights, own, model))
    # Codes may be chosen before the scales are rounded, and in the arithmetic of `x`.
    floats = [one.dtype for one in format.fields.values() if one.dtype and one.is_float]
    eps = max(float(dtypes.finfo(dtype).eps) for dtype in (x.dtype, dtypes.FLOAT32, *floats))
    terms = _mean_square(np.abs(theirs.scale * theirs.code) + np.abs(theirs.offset))
    underflow = _reach(format) * _underflow(format.scales) + _underflow(format.offsets)
    allowed = _WORSE * np.sqrt(excused.mean(-1)) + eps * np.sqrt(terms.mean(-1)) + underflow
    return BlockErrors(
        np.sqrt(np.where(np.isnan(error), np.inf, error).mean(-1)),
        np.sqrt(reference.mean(-1)),
        np.where(is_out_of_range(format, x), np.inf, allowed),
    )


def _of_nearest_codes(format: BlockFormat, weights: Array, own: Parts, model: Array) -> Array:
    """Each group's mean square error with the best codes for its scales, or 0 if those are bad."""
    codes = format.code.values(format.code.nearest((weights - own.offset) / own.scale))
    errors = own._replace(code=codes).weights - weights
    scale_step, offset_step = (_step(format, one, model) for one in (format.scales, format.offsets))
    covering, reach, levels = (
        _covering_scale(format, weights)[0],
        _reach(format),
        format.code.levels[0],
    )
    step = np.diff(levels).max() * covering + reach * scale_step + offset_step
    is_near = np.abs(errors).max(-1, keepdims=True) <= step
    is_fine = np.abs(own.scale) <= _COARSER * _held(
        format, covering + scale_step + offset_step / reach
    )
    # A fit through a few distinct weights may put them on any codes.
    is_fine |= np.count_nonzero(np.diff(np.sort(codes)), -1, keepdims=True) < min(
        len(levels) // 4, _FEW
    )
    return np.where((is_near & is_fine)[..., 0], _mean_square(errors), 0.0)


@np.errstate(all="ignore")
def is_out_of_range(format: BlockFormat, x: Array) -> Array:
    """`[..., block]`: where a weight is not finite, or a scale for it may not be."""
    weights = _in_groups(format, x)
    scale, offset = _covering_scale(format, weights)
    fits = np.abs(weights).max(-1, keepdims=True) <= np.finfo(np.float32).max / 2
    for fields, wanted in ((format.scales, scale), (format.offsets, offset)):
        fits &= wanted <= _NEARLY_FULL * prod(field.limits[1] for field in fields)
    return ~fits.all((-2, -1))


def _in_groups(format: BlockFormat, x: Array) -> Array:
    shape = x.shape[-1] // format.size, format.size // format.group, format.group
    return x.astype(np.float64).reshape((*x.shape[:-1], *shape))


def _mean_square(errors: Array) -> Array:
    return np.square(errors).mean(-1)


def _reach(format: BlockFormat) -> float:
    """How many times its scale the codes of a group span, or without an offset, each way."""
    lowest, highest = format.code.limits
    return highest - lowest if format.offsets or lowest >= 0 else min(-lowest, highest)


def _covering_scale(format: BlockFormat, weights: Array) -> tuple[Array, Array]:
    """The sizes of the scale and offset with which a group's codes just span it, and zero."""
    below = -weights.min(-1, keepdims=True, initial=0)
    above = weights.max(-1, keepdims=True, initial=0)
    span = below + above if format.offsets else np.maximum(below, above)
    if (sharing := format.size // format.group // max(one.count for one in format.scales)) > 1:
        shared = span.reshape((*span.shape[:-2], span.shape[-2] // sharing, sharing))
        span = np.repeat(shared.max(-1), sharing, -1)[..., None]
    return span / _reach(format), np.maximum(below, above) * bool(format.offsets)


def _step(format: BlockFormat, fields: Sequence[Field], model: Array) -> Array | float:
    """By how much rounding may move the product of these fields, other than in proportion."""
    blocks, whole = format.blocks(model), [one for one in fields if one.is_integer]
    outer = (format.by_group(one.values(one.read(blocks))) for one in fields if one not in whole)
    return _underflow(fields) + (np.abs(prod(outer)) if whole else 0.0)


def _underflow(fields: Sequence[Field]) -> float:
    """The most that their product loses where the scale that spans binades is too small."""
    sizes = (
        one.limits[1] if one.is_integer else float(one.values(one.landmarks["smallest"]))
        for one in fields
    )
    return prod(sizes) if any(not one.is_integer for one in fields) else 0.0


def _held(format: BlockFormat, scale: Array) -> Array:
    """`scale`, rounded up if it is one entry of a table. ggml saturates from the last binade on."""
    field, *others = format.scales
    if others or field.table is None:
        return scale
    levels = field.levels[0]
    above = levels[np.minimum(np.searchsorted(levels, scale), len(levels) - 1)]
    return np.where(scale > levels[-1] / 2, levels[-1], above)
