"""Weights as the terms that a kernel may compute apart, and the blocks that have no meaning."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.blocks import BlockFormat
from nd4py.core.blocks.codec import Parts
from nd4py.core.declare.corners import Corner


def has_offsets(format: BlockFormat) -> bool:
    return bool(format.offsets or format.code.zero)


def terms_of(format: BlockFormat, packed: Array) -> Parts:
    """The parts with each code as it is stored, and its zero point among the offsets."""
    scale, code, offset = format.parts(packed)
    zero = format.code.zero
    return Parts(scale, code + zero, offset - zero * scale) if zero else Parts(scale, code, offset)


def lost_in_float32(weights: Array) -> Array:
    """A kernel may decode to float32 whatever it goes on in. Infinite where that overflows."""
    return np.where(np.isfinite(weights), np.abs(weights.astype(np.float32) - weights), 0.0)


def invalid_blocks(where: Callable[..., Array]) -> dict[str, Corner]:
    """A reserved pattern may mean anything, but a scale that is not finite gives no number."""

    def admits(got: Array, own: Array, *inputs: Any, **args: Any) -> Array:
        return np.isfinite(own) | ~np.isfinite(got)

    return {"a scale that is reserved or not finite": Corner(where, admits)}
