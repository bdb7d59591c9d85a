"""The values that break kernels, by name. In each table the likeliest come first."""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.runner.check.hazards import float8
from nd4py.runner.check.hazards.canvas import Canvas
from nd4py.runner.check.hazards.sizes import boundaries

Hazard: TypeAlias = Callable[[Canvas], Array]

ORDINARY = "ordinary"
SUMMABLE = "exactly summable"
ONES = "all one"
SPIKE = "a spike at each boundary"
SPIKES = "spikes at all boundaries at once"
RISING = "rising"
WHOLE_RANGE = "the whole range"
FEW_NANS = "a few NaNs"
"""Some fall only where the result does not look, as in the unused slots of a cache."""
EQUAL_ROWS = "equal rows"
"""As when every token picks one expert."""
SWEEPS = (WHOLE_RANGE, "a sweep to ±12", "a sweep to ±120", "a sweep of magnitudes")
_PLACES = ("start", "middle", "end")
# Where exp overflows, goes subnormal or reaches zero, in float16, float32 and float64.
_EXP_EDGES = (11.09, 17.3, 44.4, 87.3, 88.72, 103.9, 355.0, 709.78, 745.1)


def _large_mean(canvas: Canvas, share_of_digits: float) -> Array:
    """Values that differ only in their last digits, which a difference of squares cancels."""
    mean = 2 ** (share_of_digits * (canvas.limits.nmant + 1))
    return canvas.normal(mean=mean * canvas.rng.uniform(1, 1.5))


def _nearly_equal(canvas: Canvas) -> Array:
    return 1 + canvas.among(range(4)) * float(canvas.limits.eps)


def _full_mantissas(canvas: Canvas) -> Array:
    """Values just short of a half type's next one, so that truncating always errs one way."""
    return 1 + canvas.among(range(1, 128)) / 128 - float(canvas.limits.eps)


def _magnitudes(canvas: Canvas, low: float, high: float) -> Array:
    exponents = canvas.uniform(np.log2(low), np.log2(high))
    return canvas.signs() * np.minimum(np.exp2(exponents), high)


def _whole_range(canvas: Canvas) -> Array:
    """Every value of a narrow float, given room. Otherwise every exponent, with random digits."""
    if dtypes.is_float8(canvas.dtype):
        return float8.every_code(canvas)
    if dtypes.is_narrow(canvas.dtype):
        patterns = np.resize(canvas.rng.permutation(2**16).astype(np.uint16), canvas.shape)
        values = patterns.view(canvas.dtype).astype(np.float64)
        return np.where(np.isfinite(values), values.clip(-canvas.largest, canvas.largest), values)
    return _magnitudes(canvas, float(canvas.limits.smallest_subnormal), canvas.largest)


def _on_edges(canvas: Canvas) -> Array:
    """Each edge, its half and their negatives, with the values one step to either side."""
    edges = np.outer([*canvas.edges] or [1, 3, 6], [1, -1, 0.5, -0.5])
    exact = dtypes.convert(canvas.among(edges.ravel()), canvas.dtype)
    toward = dtypes.convert(canvas.among([-np.inf, np.inf]), canvas.dtype, saturate=True)
    return np.where(canvas.chance(0.6), exact, np.nextafter(exact, toward)).astype(np.float64)


def _two_peaks(canvas: Canvas) -> Array:
    peaks = canvas.cell("middle") | canvas.cell("middle") | canvas.cell("boundary")
    return np.where(peaks, 8, canvas.among(range(1, 8)))


def _spikes(canvas: Canvas) -> Array:
    """Spikes so few that losing any shows in a long sum. One in each row is its maximum."""
    is_boundary = np.zeros(canvas.length, bool)
    is_boundary[boundaries(canvas.length)] = True
    return 119 * is_boundary + canvas.cell("boundary")


def _planted(value: float, place: str, canvas: Canvas) -> Array:
    return np.where(canvas.cell(place) & canvas.some_rows(), value, canvas.normal())


def _masked(place: str, canvas: Canvas) -> Array:
    return np.where(canvas.run(place), -np.inf, canvas.normal())


def _scattered(canvas: Canvas, *values: float) -> Array:
    return np.where(canvas.chance(0.4), canvas.among(values), canvas.normal())


_SHARED: dict[str, Hazard] = {
    SUMMABLE: lambda c: c.among([-3, -2, -1, 1, 2, 3]),
    SPIKE: lambda c: c.cell("boundary") * 120,
    SPIKES: _spikes,
    "a dip at each boundary": lambda c: c.cell("boundary") * -120,
    "ties": lambda c: c.among([-1, 0, 1]),
    "equal peaks": _two_peaks,
    "all zero": lambda c: np.zeros(c.shape, int),
    ONES: lambda c: np.ones(c.shape, int),
    "mostly zero": lambda c: c.chance(0.15) * c.among([-2, -1, 1, 2]),
}

_FINITE: dict[str, Hazard] = {
    ORDINARY: lambda c: c.normal(),
    "large": lambda c: c.normal(200),
    "all negative": lambda c: c.uniform(-9, -1),
    "all positive": lambda c: c.uniform(0.5, 4),
    "small": lambda c: c.normal(2e-3),
    "all equal": lambda c: np.full(c.shape, c.rng.choice([0.1, -3.3, 1000.1])),
    "a large mean with a small spread": lambda c: _large_mean(c, 0.55),
    "a mean that leaves few digits": lambda c: _large_mean(c, 0.75),
    "a mean of some hundreds": lambda c: c.normal(mean=c.rng.uniform(100, 900)),
    **_SHARED,
    "rows at different levels": lambda c: c.normal() + c.per_row([-1000, 0, 1000]),
    "rows of different scales": lambda c: c.normal() * c.per_row([1e-3, 1, 1e3]),
    EQUAL_ROWS: lambda c: np.broadcast_to(c.rng.standard_normal(c.shape[-1:]), c.shape),
    "far below zero": lambda c: c.normal(mean=-2000),
    RISING: lambda c: c.ramp(-4, 4),
    "rising steeply": lambda c: c.ramp(-900, 900),
    "falling steeply": lambda c: c.ramp(900, -900),
    "an outlier": lambda c: c.normal() + c.cell("boundary") * 1000,
    "a lone peak at zero": lambda c: np.where(c.cell("boundary"), 0, -1000),
    "where exp overflows": lambda c: c.signs() * c.among(_EXP_EDGES) + c.normal(0.3),
    "moderately large": lambda c: c.normal(12),
    "very large": lambda c: c.signs() * c.uniform(1e4, 6e4),
    "huge": lambda c: c.uniform(-1, 1) * min(c.largest, 1e12),
    "near the largest": lambda c: c.signs() * c.uniform(c.largest / 2, c.largest),
    "near the lowest": lambda c: c.uniform(-c.largest, -c.largest / 2),
    "masked by a huge negative": lambda c: np.where(c.run("start"), -c.largest, c.normal()),
    "tiny": lambda c: c.normal(max(float(c.limits.eps) ** 1.25, float(c.limits.tiny))),
    "subnormals": lambda c: c.uniform(-1, 1) * float(c.limits.tiny),
    "signed zeros": lambda c: c.among([-0.0, 0.0, -1.0, 1.0]),
    "signed zeros at the top": lambda c: c.among([-0.0, 0.0, -1.0]),
    "full mantissas": _full_mantissas,
    "nearly equal": _nearly_equal,
    "halfway points": lambda c: c.among(range(-12, 13)) / 2,
    "on a threshold": _on_edges,
    "a sweep to ±12": lambda c: c.sweep(-12, 12),
    "a sweep to ±120": lambda c: c.sweep(-120, 120),
    "a sweep of magnitudes": lambda c: _magnitudes(c, 1e-7, 1e4),
    WHOLE_RANGE: _whole_range,
}

_NOT_FINITE: dict[str, Hazard] = {
    **{f"a masked run at the {place}": partial(_masked, place) for place in _PLACES},
    **{
        f"{name} at the {place}": partial(_planted, value, place)
        for name, value in (("NaN", np.nan), ("+inf", np.inf), ("-inf", -np.inf))
        for place in _PLACES
    },
    "several NaNs": lambda c: _scattered(c, np.nan),
    FEW_NANS: lambda c: np.where(c.chance(0.04), np.nan, c.normal()),
    "scattered -inf": lambda c: _scattered(c, -np.inf),
    "a row of -inf": lambda c: np.where(c.some_rows(), -np.inf, c.normal()),
    "a row of +inf": lambda c: np.where(c.some_rows(), np.inf, c.normal()),
    "both infinities": lambda c: _scattered(c, np.inf, -np.inf),
    "special values mixed": lambda c: c.among([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]),
}


def _integers(canvas: Canvas, low: int, high: int) -> Array:
    low, high = (min(max(end, canvas.limits.min), canvas.limits.max) for end in (low, high))
    return canvas.rng.integers(low, high, canvas.shape, canvas.dtype, endpoint=True)


def _at_limits(canvas: Canvas) -> Array:
    low, high = canvas.limits.min, canvas.limits.max
    return canvas.among(np.array([low, low + 1, high - 1, high, 0, 1], canvas.dtype))


_INTEGER: dict[str, Hazard] = {
    ORDINARY: lambda c: _integers(c, -9, 9),
    "all negative": lambda c: _integers(c, -9, -1),
    "all positive": lambda c: _integers(c, 1, 100),
    **_SHARED,
    "beyond 2^24": lambda c: _integers(c, 2**24, 2**24 + 7),
    "beyond 2^31": lambda c: _integers(c, 2**31, 2**32 + 2**31),
    "beyond 2^53": lambda c: _integers(c, 2**53, 2**53 + 7),
    "one value beyond 2^53": lambda c: c.cell("middle") * _integers(c, 2**53 + 1, 2**53 + 1),
    "products beyond 2^53": lambda c: _integers(c, 2**27, 2**28),
    "some thousands": lambda c: _integers(c, -9999, 9999),
    "at the limits": _at_limits,
    "near the largest": lambda c: _integers(c, c.limits.max - 7, c.limits.max),
    "near the lowest": lambda c: _integers(c, c.limits.min, c.limits.min + 7),
    WHOLE_RANGE: lambda c: _integers(c, c.limits.min, c.limits.max),
}
_LEAST_BITS = {"beyond 2^24": 32, "beyond 2^31": 64, "some thousands": 16}

_BOOLEAN: dict[str, Hazard] = {
    ORDINARY: lambda c: c.chance(0.6),
    SPIKE: lambda c: c.cell("boundary"),
    "a dip at each boundary": lambda c: ~c.cell("boundary"),
    "all zero": lambda c: np.zeros(c.shape, bool),
    ONES: lambda c: np.ones(c.shape, bool),
    "a masked run at the start": lambda c: ~c.run("start"),
    "a masked run at the middle": lambda c: ~c.run("middle"),
    "a masked run at the end": lambda c: ~c.run("end"),
}


# These make sense without a sign or a zero.
_FOR_SCALES = (ORDINARY, ONES, "large", "small", "all equal", "rows of different scales", "tiny")


def _can_hold(dtype: DType, name: str) -> bool:
    if dtype == dtypes.E8M0FNU:
        return name in (*_FOR_SCALES, "near the largest", WHOLE_RANGE) or "NaN" in name
    needs_infinity = name in _NOT_FINITE and "NaN" not in name and "mixed" not in name
    return not needs_infinity or dtypes.RECORDS[dtype].infinity_bits is not None


@cache
def hazards_for(dtype: DType, finite: bool = False) -> dict[str, Hazard]:
    if dtypes.is_float(dtype):
        every = _FINITE if finite else _FINITE | _NOT_FINITE
        return {name: hazard for name, hazard in every.items() if _can_hold(dtype, name)}
    if dtype.kind == "b":
        return _BOOLEAN
    return {
        name: hazard
        for name, hazard in _INTEGER.items()
        if 8 * dtype.itemsize >= _LEAST_BITS.get(name, 64 if "2^53" in name else 0)
        and not (dtype.kind == "u" and name == "all negative")
    }
