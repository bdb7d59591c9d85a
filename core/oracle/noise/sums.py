"""What a long sum loses to rounding, in the worst order that a sound kernel may take it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.rounding import binade, finite_size

# Each addition errs by about 0.42 roundings of the partial sum, as a standard deviation.
_PER_ADDITION = 0.5
# In shorter sums, errors of one sign add up to little more than errors of either sign.
_LONG = 32
# Each size of partial sum that is told apart costs one more evaluation of the sum.
_MOST_LEVELS = 4
# Matrix units truncate their accumulator once for 8 to 16 terms, by one rounding on average.
_TRUNCATIONS_PER_TERM = 1 / 16
# A sum that loses this many times less than a half type does needs only a rough estimate.
_SLIGHT = 16

Linear = Callable[..., Array]


def error_of_sum(noise: Noise, linear: Linear, factors: Sequence[Array], total: Array) -> Array:
    """One draw of the error of `total`, which is `linear(*factors)`. NaN where it may overflow."""
    rounding = noise.rounding
    factors = list(map(_finite, factors))
    magnitude = linear(*map(np.abs, factors))
    count = linear(*((one != 0) * 1.0 for one in factors))
    overflows = ~(magnitude < rounding.largest)
    noise.has_overflowed |= bool(np.any(overflows))
    longest = np.max(count, initial=0)
    if rounding.rounds_inputs and longest * rounding.unit < rounding.intermediate_unit / _SLIGHT:
        each = 2 * rounding.unit * magnitude + rounding.underflow * np.sqrt(count)
        error = np.sqrt(count) * each * noise.rng.standard_normal(np.shape(total), np.float32)
        return np.where(overflows, np.nan, noise.gain * error)
    parted = linear(factors[0] * noise.signs(factors[0].shape), *factors[1:])
    # The size of the partial sums. They may be far larger than the total.
    reach = np.maximum(finite_size(total), np.abs(parted)) + magnitude / np.sqrt(count + 1)
    each = rounding.unit * reach + rounding.underflow * (len(factors) > 1) * np.sqrt(count)
    error = _PER_ADDITION * np.sqrt(count) * each * noise.rng.standard_normal(np.shape(total))
    if len(factors) > 1 and (rounding.half or rounding.precision):
        error = error - np.copysign(_TRUNCATIONS_PER_TERM * count * each, total)
    if noise.is_coherent and longest >= _LONG:
        error = error + _repeated(noise, linear, factors, reach, count)
        if len(factors) == 1:  # A running sum in the working dtype shows what it really loses.
            real = _finite(linear(factors[0].astype(rounding.dtype)) - total)
            error = np.where(np.abs(real) > np.abs(error), real, error)
    return np.where(overflows, np.nan, noise.gain * error)


def _finite(array: Array) -> Array:
    array = array.astype(np.float64, copy=False)
    is_finite = np.isfinite(array)
    return array if is_finite.all() else np.where(is_finite, array, 0.0)


def _repeated(
    noise: Noise, linear: Linear, factors: Sequence[Array], reach: Array, count: Array
) -> Array:
    """What a sum from left to right loses by rounding each term to the step of its partial sum.

    That has one sign where terms are alike, or too small to count. Products are not formed, so
    one factor is rounded, and the others stand in by their geometric mean.
    """
    lead = noise.number // 2 % len(factors)
    scale = np.ones(())
    for other in set(range(len(factors))) - {lead}:
        marks = [(one != 0) * 1.0 for one in factors]
        marks[other] = np.log(np.abs(np.where(marks[other], factors[other], 1.0)))
        scale = scale * np.exp(linear(*marks) / count)
    levels = np.ceil(2 * np.log2(reach / scale)) / 2
    distinct = np.unique(levels[(count >= _LONG) & np.isfinite(levels)])[::-1]
    # Another formula has other terms, which lie elsewhere between two steps.
    unit = noise.rounding.unit * noise.rng.uniform(1, 2)
    if len(factors) == 1 and noise.number % 4 == 3:
        # The real steps: terms that share their low bits all err alike on them.
        unit, distinct = noise.rounding.unit * noise.rng.integers(1, 3), np.ceil(distinct)
    parts, lost = list(map(np.sign, factors)), np.zeros(np.shape(reach))
    for level in distinct[:: math.ceil(len(distinct) / _MOST_LEVELS) or 1]:
        parts[lead] = _residue(factors[lead], unit * 2.0**level)
        lost = np.where(levels <= level, linear(*parts) * scale, lost)
    most = count * unit * reach
    return np.where(np.isfinite(lost), np.clip(lost, -most, most), 0.0)


def error_of_running_mean(noise: Noise, rows: Array) -> Array:
    """What `mean += (x - mean) / count` loses along the last axis, beyond what a sum does."""
    length = rows.shape[-1]
    if not noise.is_coherent or length < _LONG:
        return np.zeros(rows.shape[:-1])
    counts = np.arange(1, length + 1)
    means = np.cumsum(np.where(np.isfinite(rows), rows, 0), axis=-1) / counts
    step = 2 * noise.rounding.unit * noise.rng.uniform(1, 2) * binade(np.abs(means[..., 1:]), 0.0)
    return noise.gain * (_residue(np.diff(means), step) @ counts[1:]) / length


def _residue(terms: Array, step: Array | float) -> Array:
    residue = np.rint(terms / step) * step - terms
    return np.where(np.isfinite(residue), residue, 0.0)
