"""What a resize gives, and how far the rounding of its positions and weights may move that."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.catalog.image.geometry import Axis, Plan
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Corner, Expect, agrees, spreading
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.followed import Followed, plain
from nd4py.core.oracle.rounding import Rounding, finite_size

# A position is a scale, its reciprocal, a product and a sum or two.
_POSITION_ROUNDINGS = 6
# Libraries pick a neighbour in float32, whatever the data's dtype.
_CHOICE_UNIT = 2.0**-24
# In roundings of the largest weight. The terms of a cubic or a sine are far larger than it.
_STRAIGHT_ROUNDINGS, _CURVED_ROUNDINGS = 4, 24


def _cubic(d: Array, a: float) -> Array:
    inner, outer = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2
    return np.select([d < 1, d < 2], [inner, outer])


def _mitchell(d: Array, _: float) -> Array:
    inner, outer = 21 * d**3 - 36 * d**2 + 16, (d - 2) ** 2 * (8 - 7 * d)
    return np.select([d < 1, d < 2], [inner, outer]) / 18


def _lanczos(d: Array, lobes: float) -> Array:
    return np.where(d < lobes, np.sinc(d) * np.sinc(d / lobes), 0.0)


def _overlap(d: Array, step: float) -> Array:
    return np.maximum(np.minimum(d + 0.5, step / 2) - np.maximum(d - 0.5, -step / 2), 0)


_FILTERS: dict[str, Callable[[Array, float], Array]] = {
    "linear": lambda d, _: np.maximum(1 - d, 0),
    "cubic": _cubic,
    "mitchell": _mitchell,
    "lanczos3": _lanczos,
    "lanczos5": _lanczos,
    "gaussian": lambda d, radius: np.where(d < radius, np.exp(-4.5 * (d / radius) ** 2), 0.0),
    "area": _overlap,
    "adaptive": lambda d, step: (_overlap(d, step) > 2.0**-30) * 1.0,
}
_NEIGHBOURS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Leaning(NamedTuple):
    """One way to settle the positions that rounding may put on either side of a boundary."""

    ways: Mapping[int, tuple[int, int]] = {}
    """By axis, down or up: at the even boundaries, and at the odd ones."""
    is_narrow: bool = False
    """Whether a position on the input's very edge counts as outside."""


EXACTLY = Leaning()
_Taps: TypeAlias = tuple[Axis, Array]
"""An axis, and the inputs that each of its outputs may read, as `[tap, output]`."""


def resized(x: Array, plan: Plan, leaning: Leaning = EXACTLY) -> Array:
    if plan.mode == "nearest":
        y = x
        for axis in plan.passes:
            y = np.take(y, _neighbours(axis, plan, leaning)[0], axis.number)
    else:
        y = _filtered(_gathered, x, plan, leaning)
    if plan.fill is None:
        return y
    fill = plan.fill if dtypes.is_float(x.dtype) else dtypes.convert(plan.fill, x.dtype)
    return np.where(_outside(plan, x.ndim, leaning), fill, y)


def resized_gradient(grad: Array, plan: Plan, leaning: Leaning = EXACTLY) -> Array:
    if plan.fill is not None:
        grad = np.where(_outside(plan, grad.ndim, leaning), 0.0, grad)
    return _filtered(_scattered, grad, plan, leaning)


def _positions(axis: Axis, unit: float) -> tuple[Array, Array]:
    """Where each output lies, and how far a kernel with this unit roundoff may be from that."""
    moves = axis.slope * np.arange(axis.length, dtype=np.float64)
    terms = (np.abs(moves) + abs(axis.start)) / axis.divisor + (axis.cancelled or 0)
    roundings = 0 if axis.cancelled is None else _POSITION_ROUNDINGS
    return (moves + axis.start) / axis.divisor, roundings * unit * terms


def _leaned(axis: Axis, leaning: Leaning) -> Array:
    positions, slack = _positions(axis, _CHOICE_UNIT)
    is_odd = np.rint(2 * positions) // 2 % 2 == 1
    at_even, at_odd = leaning.ways.get(axis.number, (0, 0))
    return positions + np.where(is_odd, at_odd, at_even) * slack


def _clamped(places: Array, axis: Axis) -> Array:
    return np.clip(np.nan_to_num(places), 0, max(axis.size - 1, 0)).astype(np.intp)


def _neighbours(axis: Axis, plan: Plan, leaning: Leaning) -> Array:
    return _clamped(_NEIGHBOURS[plan.nearest_mode](_leaned(axis, leaning)), axis)[None]


def _outside(plan: Plan, rank: int, leaning: Leaning) -> Array:
    outside = np.zeros((1,) * rank, bool)
    for axis in plan.axes:
        positions, slack = _positions(axis, _CHOICE_UNIT)
        margin = slack if leaning.is_narrow else -slack
        is_inside = (positions >= margin) & (positions <= axis.size - 1 - margin)
        outside = outside | ~is_inside.reshape(-1, *[1] * (rank - 1 - axis.number))
    return outside


def _weighted_taps(
    axis: Axis, plan: Plan, leaning: Leaning, rounding: Rounding | None
) -> tuple[Array, Array, Any]:
    """The inputs that each output reads, their weights, and the errors of those."""
    if plan.mode == "nearest":
        return _neighbours(axis, plan, leaning), np.ones((1, axis.length)), 0.0
    positions, slack = _positions(axis, rounding.unit if rounding else 0.0)
    if plan.table:
        positions = np.rint(_leaned(axis, leaning) * plan.table) / plan.table
    if plan.table or plan.mode == "adaptive":
        slack = np.zeros(())
    radius = plan.radius(axis)
    places = np.floor(positions - radius) + np.arange(math.ceil(2 * radius) + 2)[:, None]
    indices = _clamped(places, axis)

    def weights_at(positions: Array) -> Array:
        distances = np.abs(places - positions) / plan.stretch(axis)
        raw = _FILTERS[plan.mode](distances, plan.parameter(axis))
        raw = np.where(indices == places, raw, 0.0) if plan.exclude_outside else raw
        total = raw.sum(0)
        return raw / np.where(total == 0, 1.0, total)

    weights = weights_at(positions)
    if rounding is None:
        return indices, weights, 0.0
    moved = np.maximum(*(np.abs(weights_at(positions + by) - weights) for by in (slack, -slack)))
    is_straight = plan.mode in ("linear", "area", "adaptive")
    own = (_STRAIGHT_ROUNDINGS if is_straight else _CURVED_ROUNDINGS) * rounding.unit
    own = (own + rounding.intermediate_unit) * np.abs(weights).max(0)
    is_read = weights != 0 if plan.mode == "adaptive" else abs(places - positions) <= radius + slack
    errors = moved + own * is_read
    is_used = (weights != 0).any(1) | (errors != 0).any(1)
    return indices[is_used], weights[is_used], errors[is_used]


def _gathered(taps: Sequence[_Taps], x: Array, *weights: Array) -> Array:
    for (axis, indices), weight in zip(taps, weights, strict=True):
        before, after = x.shape[: axis.number], x.shape[axis.number + 1 :]
        read = np.take(x.reshape(math.prod(before), axis.size, math.prod(after)), indices, 1)
        if not np.isfinite(x).all():
            read = np.where(weight[..., None] == 0, 0.0, read)
        x = np.einsum("btoa,to->boa", read, weight).reshape(*before, axis.length, *after)
    return x


def _scattered(taps: Sequence[_Taps], grad: Array, *weights: Array) -> Array:
    for (axis, indices), weight in reversed(list(zip(taps, weights, strict=True))):
        rows = np.moveaxis(grad, axis.number, -1)
        others, count = rows.shape[:-1], math.prod(rows.shape[:-1])
        terms = np.where(weight == 0, 0.0, rows.reshape(count, 1, axis.length) * weight)
        places = np.arange(count)[:, None, None] * axis.size + indices
        sums = np.bincount(places.ravel(), terms.ravel(), count * axis.size).astype(np.float64)
        grad = np.moveaxis(sums.reshape(*others, axis.size), -1, axis.number)
    return grad


def _filtered(apply: Callable[..., Array], x: Any, plan: Plan, leaning: Leaning) -> Any:
    """One sum of products over all the axes, since a kernel need not take them one by one."""
    rounding = x.rounding if isinstance(x, Followed) else None
    tables = [_weighted_taps(axis, plan, leaning, rounding) for axis in plan.passes]
    taps = [(axis, table[0]) for axis, table in zip(plan.passes, tables, strict=True)]
    if rounding is None or not tables:
        return apply(taps, x, *(table[1] for table in tables))
    weights = [
        (np.zeros_like(x, shape=weight.shape) + weight).with_more(error)
        for _, weight, error in tables
    ]
    y = x.contract(partial(apply, taps), (x, *weights))
    # Differences of neighbours, and sums that are divided afterwards, overflow sooner.
    sizes = 2 * finite_size(plain(x))
    if sizes.max(initial=0) * math.prod(len(one) for _, one in taps) > rounding.largest:
        y = y.with_more(np.where(_reached(apply, sizes, plan) > rounding.largest, np.inf, 0.0))
    return y.with_more(rounding.intermediate_underflow) if rounding.stored else y


def _reached(apply: Callable[..., Array], x: Array, plan: Plan) -> Array:
    """Sums all that a kernel may read for each result, if only to multiply it by zero."""
    taps = [(axis, _weighted_taps(axis, plan, EXACTLY, None)[0]) for axis in plan.axes]
    return apply(taps, x, *(np.ones(indices.shape) for _, indices in taps))


def meets_infinity(x: Array, plan: Plan, is_gradient: bool = False) -> Any:
    if plan.mode == "nearest" or (is_finite := np.isfinite(x)).all():
        return False
    return _reached(_scattered if is_gradient else _gathered, ~is_finite * 1.0, plan) > 0


def infinity_corner(where: Callable[..., Any]) -> dict[str, Corner]:
    return {"an infinity or NaN that a weight of zero may multiply": Corner(where, spreading)}


def either_side(
    plan: Plan, call: Call, got: Sequence[Array], expect: Expect
) -> list[Expected] | None:
    """The `nearest` of an op whose reference takes a `leaning`."""
    is_gradient = call.op.gradient_of is not None
    if not (leanings := list(_leanings(plan, is_gradient))):
        return None
    (own,) = expect(call)
    others = (expect(replace(call, args={**call.args, "leaning": one}))[0] for one in leanings)
    chosen = first_that_agrees(got[0], own, others)
    return [_if_conserved(chosen, own, plan) if is_gradient and plan.fill is None else chosen]


@np.errstate(all="ignore")
def _if_conserved(chosen: Expected, own: Expected, plan: Plan) -> Expected:
    """A gradient may go to either neighbour, but not to both or to neither."""
    axes = tuple(axis.number for axis in plan.axes)
    slack = sum(0.0 if one.bound is None else one.bound for one in (own, chosen))
    slack = slack + _CHOICE_UNIT * (np.abs(own.value) + np.abs(chosen.value))
    gained = (chosen.value - own.value).sum(axes, keepdims=True)
    is_lost = np.abs(gained) > slack.sum(axes, keepdims=True)
    return replace(chosen, value=np.where(is_lost, own.value, chosen.value))


def first_that_agrees(got: Array, expected: Expected, others: Iterator[Expected]) -> Expected:
    """`expected`, where each element that `got` misses comes from another that it meets."""
    while not (is_met := agrees(got, expected)).all() and (other := next(others, None)):
        taken = ~is_met & agrees(got, other)
        bounds: list[Any] = [0.0 if one.bound is None else one.bound for one in (other, expected)]
        bound = None if expected.bound is other.bound is None else np.where(taken, *bounds)
        value = np.where(taken, other.value, expected.value)
        expected = replace(expected, value=value, bound=bound)
    return expected


def _leanings(plan: Plan, is_gradient: bool) -> Iterator[Leaning]:
    # A gradient collects what lies between two boundaries, each of which may go its own way.
    ways = [(-1, -1), (1, 1), *([(-1, 1), (1, -1)] if is_gradient else [])]
    numbers = [axis.number for axis in plan.axes if axis.cancelled is not None]
    if numbers and (plan.mode == "nearest" or plan.table):
        for chosen in product(ways, repeat=len(numbers)):
            yield Leaning(dict(zip(numbers, chosen, strict=True)))
    if plan.fill is not None:
        yield Leaning(is_narrow=True)
