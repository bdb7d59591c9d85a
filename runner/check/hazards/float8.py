"""The values at which a cast to a float8, or from one, goes wrong."""

from functools import cache, partial

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.runner.check.hazards.canvas import Canvas

CODES = 256
MOST_BOUNDARIES = 8 * CODES
"""An array of so many elements has room for all those of a dtype."""
_BEYOND = (1.25, 2, 16, 2**16)  # Times the largest number. An exponent may wrap at any of them.


def boundaries_of(dtype: DType) -> str:
    """The name of the hazard for a wider input that is cast to `dtype`."""
    return f"the boundaries of {dtype}"


def every_code(canvas: Canvas) -> Array:
    """All the bit patterns of a float8, its NaNs among them, given room."""
    codes = canvas.rng.permutation(CODES).astype(np.uint8)
    return np.resize(codes, canvas.shape).view(canvas.dtype)


def _on_boundaries(target: DType, canvas: Canvas) -> Array:
    values = boundary_values(target, canvas.dtype)
    return np.resize(canvas.rng.permutation(values[abs(values) <= canvas.largest]), canvas.shape)


@cache
def boundary_values(target: DType, source: DType) -> Array:
    """Each value of `target`, each tie, the numbers of `source` next to a tie, and overflows."""
    every = np.arange(CODES, dtype=np.uint8).view(target).astype(np.float64)
    held = np.unique([0, *abs(every[np.isfinite(every)])])
    largest = held[-1]
    after = 2 * largest if target == dtypes.E8M0FNU else 2 * largest - held[-2]
    ties = dtypes.convert((held + np.append(held[1:], after)) / 2, source)
    beside = [np.nextafter(ties, dtypes.convert(end, source)) for end in (0, np.inf)]
    beyond = [after, *(largest * times for times in _BEYOND)]
    sizes = np.concatenate([np.asarray(one, np.float64) for one in (held, ties, *beside, beyond)])
    # Negative numbers are all alike to a dtype without a sign.
    negated = -sizes[:: 8 if target == dtypes.E8M0FNU else 1]
    return np.concatenate([sizes, negated])


BOUNDARIES = {boundaries_of(one): partial(_on_boundaries, one) for one in dtypes.FLOAT8S}
"""Hazards for the wider floats, which are tried only where a call casts to that float8."""
