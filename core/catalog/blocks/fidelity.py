"""How near a quantiser's blocks must decode to the weights that it was given."""

from typing import NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.blocks import BlockFormat


class BlockErrors(NamedTuple):
    """RMS errors, `[..., block]`. A block is wrong unless `error <= allowed`."""

    error: Array
    reference: Array
    """That of the format's reference quantiser."""
    allowed: Array
    """Infinite where the block is not judged."""


@np.errstate(all="ignore")
def block_errors(format: BlockFormat, x: Array, packed: Array) -> BlockErrors:
    shape = (*format.blocks(packed).shape[:-1], format.size)
    weights, own = x.astype(np.float64).reshape(shape), format.encode(x)
    error, reference = (
        np.nan_to_num(_rms(format.decode(one).reshape(shape) - weights), nan=np.inf)
        for one in (packed, own)
    )
    step = np.abs(format.parts(own).scale).max((-2, -1))
    allowed = np.where(np.isfinite(weights).all(-1), 2 * reference + step / 2, np.inf)
    return BlockErrors(error, reference, allowed)


def _rms(errors: Array) -> Array:
    return np.sqrt(np.square(errors).mean(-1))
