"""The tolerances: each says which elements of a block are wrong, and by how much."""

from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.oracle.float8 import differs
from nd4py.runner.arrays.poison import bits_of
from nd4py.suites.model.spec import Margin, Tolerance


class Measure(NamedTuple):
    """For each element: whether it is wrong, its error, and the error that is allowed."""

    wrong: Array
    error: Array
    """Not finite where no distance can be given."""
    allowed: Any


def default_tolerance(dtype: DType, wanted: Array) -> Tolerance:
    """The tolerance for written values. Its absolute part shrinks with them, so zeros fail."""
    if not dtypes.is_float(dtype):
        return "exact"
    rtol = dtypes.RECORDS[dtype].written_rtol
    return Margin(rtol=rtol, atol=rtol / 10 * (_largest_up_to_one(wanted) or 1.0))


def _largest_up_to_one(values: Array) -> float:
    """The largest finite magnitude, capped at 1. It usually reads only the first block."""
    distinct = values[tuple(slice(None if stride else 1) for stride in values.strides)]
    flags: Any = "buffered", "external_loop", "zerosize_ok"
    largest = 0.0
    for block in np.nditer(distinct, flags, buffersize=1 << 15):
        sizes = np.abs(np.asarray(block, np.float64))
        largest = max(largest, float(sizes.max(initial=0, where=np.isfinite(sizes))))
        if largest >= 1:
            return 1.0
    return largest


def relative_margin(tolerance: Tolerance, dtype: DType) -> tuple[float, float]:
    """About what `tolerance` allows: a share of the value, and an absolute error beside it."""
    if not isinstance(tolerance, Margin):
        return 0.0, 0.0
    absolute = tolerance.atol or 0.0
    if not dtypes.is_float(dtype):
        return 0.0, absolute
    if tolerance.ulps is not None:
        return tolerance.ulps * float(dtypes.finfo(dtype).eps), 0.0
    return tolerance.eps or tolerance.rtol or 0.0, tolerance.eps or absolute


def counts_ulps(tolerance: Tolerance | None) -> bool:
    return isinstance(tolerance, Margin) and tolerance.ulps is not None


def rejects_nan(tolerance: Tolerance | None) -> bool:
    """Whether a NaN matches nothing, not even a NaN, as under ND4J's rule."""
    return isinstance(tolerance, Margin) and tolerance.eps is not None


def measure(
    got: Array, wanted: Array, rounded: Array, bound: Array | None, tolerance: Tolerance | None
) -> Measure:
    """Measures each element's error.

    `rounded` is `wanted` in the dtype of `got`. A tolerance takes the place of `bound`.
    """
    margin = tolerance if isinstance(tolerance, Margin) else Margin()
    if not dtypes.is_float(got.dtype):
        result = _of_integers(got, wanted, bound if tolerance is None else margin.atol)
    elif margin.ulps is not None:
        count = _in_float8_steps if dtypes.is_float8(got.dtype) else _in_ulps
        result = count(got, rounded, margin.ulps)
    else:
        result = _of_floats(got, wanted, rounded, bound if tolerance is None else None, margin)
    return result if bound is None else result._replace(wrong=result.wrong & (bound != np.inf))


def _of_floats(
    got: Array, wanted: Array, rounded: Array, bound: Array | None, margin: Margin
) -> Measure:
    wide, wanted = got.astype(np.float64), wanted.astype(np.float64, copy=False)
    error = np.abs(wide - wanted)
    allowed: Any = 0.0 if bound is None else bound
    if margin.eps is not None:
        allowed = margin.eps * np.maximum(np.maximum(np.abs(wide), np.abs(wanted)), 1)
    elif margin.rtol or margin.atol:
        allowed = (margin.atol or 0) + (margin.rtol or 0) * np.abs(wanted)
    wrong = ~((error <= allowed) & (error < np.inf))
    if wrong.any():
        wrong &= got != rounded
        if margin.eps is None:
            wrong &= ~(np.isnan(wide) & np.isnan(rounded))
        if bound is not None:  # a value within the bound may round to infinity
            farthest = dtypes.convert(wanted + np.copysign(bound, wide), got.dtype)
            wrong &= ~(np.isinf(wide) & (got == farthest))
        if bound is not None and dtypes.is_float8(got.dtype):  # or to NaN, for want of one
            farthest = dtypes.convert(wanted + np.copysign(bound, wanted), got.dtype)
            wrong &= ~(np.isnan(wide) & np.isnan(farthest))
    return Measure(wrong, error, allowed)


def _in_ulps(got: Array, rounded: Array, ulps: int) -> Measure:
    """Measures in ULPs. Across zero only zeros match, an infinity only itself, a NaN any NaN."""
    ours, theirs = bits_of(got), bits_of(rounded)
    sign = ours.dtype.type(1 << (8 * got.itemsize - 1))
    infinity = bits_of(np.array(np.inf, got.dtype))
    our_size, their_size = ours & ~sign, theirs & ~sign
    larger, smaller = np.maximum(our_size, their_size), np.minimum(our_size, their_size)
    distance = larger - smaller
    has_distance = ((ours ^ theirs) < sign) & (larger < infinity)
    right = has_distance & (distance <= ulps)
    if right.all():
        return Measure(~right, distance, ulps)
    right |= (ours == theirs) | (larger == 0) | (smaller > infinity)
    return Measure(~right, np.where(has_distance, distance, np.inf), ulps)


def _in_float8_steps(got: Array, rounded: Array, ulps: int) -> Measure:
    """As `_in_ulps`, by places among the dtype's numbers: its bits follow no one rule."""
    every = np.arange(256, dtype=np.uint8).view(got.dtype).astype(np.float64)
    numbers = np.unique(every[np.isfinite(every)])
    ours, theirs = got.astype(np.float64), rounded.astype(np.float64)
    steps = np.abs(np.searchsorted(numbers, ours) - np.searchsorted(numbers, theirs))
    distance = np.where(np.isfinite(ours * theirs) & (ours * theirs >= 0), steps, np.inf)
    return Measure(differs(ours, theirs) & (distance > ulps), distance, ulps)


def _of_integers(got: Array, wanted: Array, allowed: Any) -> Measure:
    """Measures integers exactly, by an absolute margin: a relative one would pass any index."""
    allowed = 0.0 if allowed is None else allowed
    error = np.abs(got.astype(np.float64) - wanted.astype(np.float64))
    if got.itemsize == 8:
        large = (np.abs(got.astype(np.float64)) >= 2.0**53) & np.isfinite(error)
        pairs = zip(got[large].tolist(), wanted[large].tolist(), strict=True)
        error[large] = [abs(ours - int(theirs)) for ours, theirs in pairs]
    return Measure(~(error <= allowed), error, allowed)
