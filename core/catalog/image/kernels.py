"""A resize on the engines, axis by axis: a table of taps, a gather and a weighted sum."""

import math
from functools import cache
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import resized
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import along, converted, folded, mapped, scratch, with_rank
from nd4py.core.catalog.elementwise.unary import clamp
from nd4py.core.catalog.image.geometry import Axis, Plan

# A box's edge is given in float32, so a position this close to the input's edge is on it.
_EDGE = 2.0**-23


def _linear(d: float, _: float) -> float:
    return 1.0 - d if d < 1.0 else 0.0


def _cubic(d: float, a: float) -> float:
    if d < 1.0:
        return ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0
    return a * (((d - 5.0) * d + 8.0) * d - 4.0) if d < 2.0 else 0.0


def _mitchell(d: float, _: float) -> float:
    if d < 1.0:
        return (21.0 * d - 36.0) * d * d + 16.0
    return ((36.0 - 7.0 * d) * d - 60.0) * d + 32.0 if d < 2.0 else 0.0


def _lanczos(d: float, lobes: float) -> float:
    angle = max(math.pi * d, 1e-30)
    return lobes * math.sin(angle) * math.sin(angle / lobes) / angle / angle if d < lobes else 0.0


def _gaussian(d: float, radius: float) -> float:
    return math.exp(-2.0 * d * d) if d < radius else 0.0


def _area(d: float, step: float) -> float:
    return clamp((step + 1.0) / 2.0 - d, 0.0, min(step, 1.0))


def _adaptive(d: float, step: float) -> float:
    return 1.0 if _area(d, step) > 1e-9 else 0.0


_FILTERS: dict[str, Scalar] = {
    "linear": _linear,
    "cubic": _cubic,
    "mitchell": _mitchell,
    "lanczos3": _lanczos,
    "lanczos5": _lanczos,
    "gaussian": _gaussian,
    "area": _area,
    "adaptive": _adaptive,
}
# Each is `sign * floor(sign * position + shift)`.
_NEIGHBOURS = {
    "round_prefer_floor": (-1.0, 0.5),
    "round_prefer_ceil": (1.0, 0.5),
    "floor": (1.0, 0.0),
    "ceil": (-1.0, 0.0),
}


def _position(j: float, slope: float, start: float, divisor: float, table: float) -> float:
    position = (slope * j + start) / divisor
    return round(position * table) / table if table > 0.0 else position


def _neighbour(position: float, sign: float, shift: float, last: float) -> float:
    return clamp(sign * math.floor(sign * position + shift), 0.0, last)


@cache
def _tapping(weigh: Scalar) -> Scalar:
    def tap(
        position: float,
        number: float,
        radius: float,
        stretch: float,
        parameter: float,
        last: float,
        beyond: float,
    ) -> tuple[float, float]:
        place = math.floor(position - radius) + 1.0 + number
        weight = weigh(abs(place - position) / stretch, parameter)
        index = clamp(place, 0.0, last)
        return index, weight if index == place else weight * beyond

    return tap


def _share(weight: float, total: float) -> float:
    return weight / total if total != 0.0 else 0.0


def _weighted(value: Any, weight: float) -> float:
    return float(value) * weight if weight != 0.0 else 0.0


def _blend(first: Any, its_weight: float, second: Any, weight: float) -> float:
    """Two taps, which are too few to be worth a reduction."""
    return 0.0 + _weighted(first, its_weight) + _weighted(second, weight)


def _lies_inside(position: float, last: float) -> bool:
    return (position >= 0.0) & (position <= last + last * _EDGE)


def _counting(engine: Engine, count: int, axis: int, rank: int) -> Array:
    return engine.asarray(with_rank(along(np.arange(count, dtype=np.float64), axis, rank), rank))


def _positions(engine: Engine, axis: Axis, plan: Plan, rank: int) -> Array:
    """They are in float64, which costs little for one axis."""
    outputs = _counting(engine, axis.length, axis.number, rank)
    return mapped(
        engine, _position, outputs, axis.slope, axis.start, axis.divisor, float(plan.table)
    )


def taps(engine: Engine, axis: Axis, plan: Plan, rank: int, dtype: DType) -> tuple[Array, Any]:
    """Each output's inputs and their weights, along a new first axis. A neighbour has no weight."""
    positions, last = _positions(engine, axis, plan, rank)[None], axis.size - 1.0
    if plan.mode == "nearest":
        indices = engine.empty(positions.shape, dtypes.INT64)
        engine.map(_neighbour, indices, positions, *_NEIGHBOURS[plan.nearest_mode], last)
        return indices, None
    radius = float(plan.radius(axis))
    shape = resized(positions.shape, 0, math.ceil(2 * radius))
    indices, raw = engine.empty(shape, dtypes.INT64), engine.empty(shape, dtypes.FLOAT64)
    numbers = _counting(engine, shape[0], 0, rank + 1)
    form = radius, plan.stretch(axis), plan.parameter(axis), last, float(not plan.exclude_outside)
    engine.map(_tapping(_FILTERS[plan.mode]), (indices, raw), positions, numbers, *form)
    weights = scratch(engine, shape, dtype)
    engine.map(_share, weights, raw, folded(engine, SUM, 0, raw))
    return indices, weights


def resample(
    engine: Engine, out: Array, x: Array, axis: Axis, indices: Array, weights: Any
) -> None:
    """One pass. `x` and the taps broadcast on the other axes."""
    is_direct = weights is None and out.dtype == x.dtype
    read = out[None] if is_direct else engine.empty((len(indices), *out.shape), x.dtype)
    engine.gather(*(np.moveaxis(one, axis.number + 1, -1) for one in (read, x[None], indices)))
    if weights is not None and len(weights) == 2 and dtypes.is_float(out.dtype):
        engine.map(_blend, out, read[0], weights[0], read[1], weights[1])
    elif weights is not None:
        engine.reduce(SUM, out[None], read, weights, term=_weighted)
    elif not is_direct:
        engine.copy(out[None], read)


def between_passes(plan: Plan, x: Array, out: Array) -> DType:
    """The dtype of an intermediate result, and of the weights."""
    if plan.mode == "nearest":
        return x.dtype
    return dtypes.FLOAT64 if dtypes.FLOAT64 in (x.dtype, out.dtype) else dtypes.FLOAT32


def fill_outside(engine: Engine, out: Array, plan: Plan, value: float) -> None:
    fill = dtypes.convert(value, out.dtype)[()]
    for axis in plan.axes:
        positions = _positions(engine, axis, plan, out.ndim)
        inside = engine.empty(positions.shape, dtypes.BOOL)
        engine.map(_lies_inside, inside, positions, axis.size - 1.0)
        engine.map(lambda kept, inside, fill: kept if inside else fill, out, out, inside, fill)


def resize(engine: Engine, out: Array, x: Array, plan: Plan) -> None:
    if not out.size:
        return
    # Among equals the last axis goes first, while there is least to gather element by element.
    passes = sorted(plan.passes, key=lambda axis: (axis.length / max(axis.size, 1), -axis.number))
    dtype = between_passes(plan, x, out)
    for axis in passes:
        shape = resized(x.shape, axis.number, axis.length)
        y = out if axis is passes[-1] else engine.empty(shape, dtype)
        resample(engine, y, x, axis, *taps(engine, axis, plan, x.ndim, dtype))
        x = y
    if not passes:
        engine.copy(out, x)
    if plan.fill is not None:
        fill_outside(engine, out, plan, plan.fill)


def resize_gradient(engine: Engine, out: Array, grad: Array, plan: Plan) -> None:
    if not grad.size:
        engine.copy(out, 0)
        return
    dtype = dtypes.working_dtype(out.dtype)
    if plan.fill is not None or grad.dtype != dtype:
        grad = converted(engine, grad, dtype)
    if plan.fill is not None:
        fill_outside(engine, grad, plan, 0.0)
    for axis in reversed(plan.passes):
        indices, weights = taps(engine, axis, plan, grad.ndim, dtype)
        rows = np.moveaxis(grad, axis.number, 0)
        if weights is not None:
            terms = engine.empty((len(indices), *rows.shape), dtype)
            weights = weights.reshape(*terms.shape[:2], *[1] * (rows.ndim - 1))
            engine.map(_weighted, terms, rows, weights)
            rows = terms.reshape(indices.size, *rows.shape[1:])
        sums = engine.empty((axis.size, *rows.shape[1:]), dtype)
        engine.copy(sums, 0)
        places = indices.reshape(indices.size)
        engine.scatter(SUM, np.moveaxis(sums, 0, -1), places, np.moveaxis(rows, 0, -1))
        grad = np.moveaxis(sums, 0, axis.number)
    engine.copy(out, grad)
