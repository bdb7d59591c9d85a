"""Turns a value hazard into one valid input."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare import Drawn
from nd4py.runner.check.hazards.canvas import Canvas
from nd4py.runner.check.hazards.float8 import BOUNDARIES
from nd4py.runner.check.hazards.values import ORDINARY, hazards_for

_ORDINARY_SPAN = 6  # Three deviations of a standard normal on either side.


def paint(
    hazard: str,
    drawn: Drawn,
    rng: np.random.Generator,
    args: Mapping[str, Any],
    *,
    axis: int | None,
    elementwise: bool,
    finite: bool,
) -> Array:
    """The input `drawn`, carrying `hazard` along `axis`, or along all its elements for `None`."""
    dtype = np.dtype(drawn.dtype)
    if drawn.make:
        return _finished(np.asarray(drawn.make(rng)), dtype, finite)
    size = prod(drawn.shape)
    if size == 0:
        return np.zeros(drawn.shape, dtype)
    length = size if axis is None else drawn.shape[axis]
    reals = [value for value in args.values() if isinstance(value, float)]
    edges = [edge for edge in (*reals, *(drawn.values or ())) if np.isfinite(edge)]
    canvas = Canvas(rng, size // length, length, dtype, edges, elementwise)
    with np.errstate(all="ignore"):
        if hazard == ORDINARY and drawn.values and dtype.kind != "b":
            rows = _spread_within(canvas, *drawn.values)
        else:
            painter = BOUNDARIES.get(hazard) or hazards_for(dtype)[hazard]
            rows = _finished(painter(canvas), dtype, finite)
        rows = confine(dtypes.made_to_fit(rows, dtype), drawn, rng)
    if axis is None:
        return rows.reshape(drawn.shape)
    others = [size for index, size in enumerate(drawn.shape) if index != axis % len(drawn.shape)]
    return np.ascontiguousarray(np.moveaxis(rows.reshape(*others, length), -1, axis))


def confine(values: Array, drawn: Drawn, rng: np.random.Generator) -> Array:
    """`values`, with those outside the input's range mirrored into it or else replaced."""
    if drawn.values is None or values.dtype.kind == "b" or is_within(values, drawn).all():
        return values
    mirrored = np.asarray(-values)
    spread = _spread_within(Canvas(rng, 1, values.size, values.dtype), *drawn.values)
    spare = dtypes.made_to_fit(spread, values.dtype).reshape(values.shape)
    inside = is_within(spare, drawn)
    if inside.any():  # Rounding to a narrow dtype can cross an end of the range.
        spare = np.where(inside, spare, spare[inside].flat[0])
    spare = np.where(is_within(mirrored, drawn), mirrored, spare)
    return np.where(is_within(values, drawn), values, spare)


def is_within(values: Array, drawn: Drawn) -> Array:
    if drawn.values is None:
        return np.ones(values.shape, bool)
    wide = values.astype(np.float64) if dtypes.is_float(values.dtype) else values
    return np.asarray((wide >= drawn.values[0]) & (wide <= drawn.values[1]))


def _spread_within(canvas: Canvas, low: float, high: float) -> Array:
    """Ordinary values over a bounded range, or else over its part that is nearest to zero."""
    if np.isinf(high - low):
        low = max(low, min(-_ORDINARY_SPAN / 2, high - _ORDINARY_SPAN))
        high = min(high, low + _ORDINARY_SPAN)
    if dtypes.is_float(canvas.dtype):
        return canvas.uniform(max(low, -canvas.largest), min(high, canvas.largest))
    first = max(-int(-low // 1), canvas.limits.min)
    last = min(int(high // 1), canvas.limits.max)
    return canvas.rng.integers(first, max(first, last), canvas.shape, canvas.dtype, endpoint=True)


def _finished(values: Array, dtype: DType, finite: bool) -> Array:
    if dtype.kind == "u" and values.dtype.kind == "i":
        values = np.abs(values)
    values = dtypes.made_to_fit(values, dtype)
    if finite and dtypes.is_float(dtype):
        return np.where(np.isfinite(values), values, dtypes.made_to_fit(0, dtype))
    return values
