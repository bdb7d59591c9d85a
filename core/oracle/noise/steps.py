"""One elementwise step of a noisy run."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.followed import FUNCTION_ROUNDINGS
from nd4py.core.oracle.noise.model import Noise, are_whole, may_be_whole
from nd4py.core.oracle.rounding import finite_size

# A sound kernel may take several steps of the working dtype for each of the reference's.
_STEPS = 2
# The lowest float, as a mask, must stay in range under noise.
_MARGIN = 1 + 2.0**-10


def noisy_step(
    noise: Noise, function: Callable[..., Array], operands: Sequence[Array], roundings: float
) -> Array:
    rounding = noise.rounding
    is_function = roundings >= FUNCTION_ROUNDINGS
    if is_function and is_float(operands[0]):
        # A library scales or reduces the argument first, as in exp2(x * log2(e)).
        noise.has_called_a_function = True
        first = np.asarray(operands[0])
        moved = noise.shaken(first, _STEPS * rounding.unit * finite_size(first))
        operands = [moved.astype(first.dtype), *operands[1:]]
    result = np.asarray(function(*operands))
    if not is_float(result):
        return result
    size = finite_size(result)
    if function in (np.add, np.subtract):
        # A kernel may regroup its terms or multiply them out, so nothing cancels exactly.
        left, right = map(finite_size, operands)
        width = np.where((left > 0) & (right > 0), left / 2 + right / 2, 0.0)
    else:
        width = max(roundings / 2, 1) * size
    unit = max(rounding.unit, float(dtypes.finfo(result.dtype).eps) / 2)
    if function in (np.add, np.subtract, np.multiply) and may_be_whole(result):
        is_exact = reduce(np.logical_and, (are_whole(one, 1 / unit) for one in (result, *operands)))
        width = np.where(is_exact, 0.0, width)
    noisy = noise.shaken(result, 2 * _STEPS * unit * width)
    # Library functions may flush to zero below the normal range; arithmetic does not.
    floor = rounding.smallest_normal if is_function else rounding.tiny
    if ((size > 0) & (size < floor / unit)).any():
        noisy = noise.shaken(noisy, np.minimum(size, floor))
        noisy = np.where(noise.is_coherent & (size < floor), 0 * result, noisy)
    if not np.abs(result).max(initial=0) <= _MARGIN * min(rounding.largest, 1e308):
        noisy = _overflowed(noise, noisy, result, operands, is_function)
    return noisy.astype(result.dtype, copy=False)


def is_float(array: Any) -> bool:
    return dtypes.is_float(np.asarray(array).dtype)


def _overflowed(
    noise: Noise, noisy: Array, result: Array, operands: Sequence[Array], is_function: bool
) -> Array:
    """`noisy`, infinite where a function overflows. Arithmetic may be scaled, so it gives NaN.

    Minus infinity is kept, since that is what a mask which overflows should be.
    """
    ordinary = reduce(np.logical_and, (np.isfinite(one) & (one != 0) for one in operands))
    overflows = ordinary & (np.abs(result) / _MARGIN > noise.rounding.largest)
    noise.has_overflowed |= bool(overflows.any())
    infinity = np.copysign(np.inf, result)
    return np.where(overflows, np.where(is_function | (result < 0), infinity, np.nan), noisy)
