"""At a point without a derivative, a gradient may be anything between its one-sided values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, agrees, wide_inputs
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.reference import each_float
from nd4py.core.oracle.rounding import finite_size

_NUDGE = 2.0**-40  # Far below float32's rounding, and far above float64's.
# The size of a nudge to 0, before it is scaled. Its cube still fits float64.
_NEAR_ZERO = 1e-60
# One nudge in some thousands is lost to rounding, or moves two equal numbers alike.
_DIRECTIONS = 3
# A result that moves by this share under a nudge has jumped.
_JUMP = 2.0**-10
# So has one that moves by only this share, if it moves little more under a far larger nudge.
_SMALL_JUMP, _LARGE_NUDGE = 2.0**-30, 2.0**-30
# A slope that is multiplied out in other steps, and then stored.
_ROUNDINGS = 4


def between_slopes(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
    """The `nearest` of a backward op: relu's slope at 0 may be 0, or 1, or a half."""
    found = expect(call)
    if all(agrees(*pair).all() for pair in zip(got, found, strict=True)):
        return found
    *inputs, grad = wide_inputs(call)

    def gradients(direction: int, nudge: float) -> list[Array]:
        nudged = partial(_nudged, np.random.default_rng(direction), nudge)
        result = call.op.reference(*(each_float(nudged, one) for one in inputs), grad, **call.args)
        return list(result) if call.several else [result]

    with np.errstate(all="ignore"):
        near, far = (
            [
                gradients(direction, sign * nudge)
                for direction in range(_DIRECTIONS)
                for sign in (1, -1)
            ]
            for nudge in (_NUDGE, _LARGE_NUDGE)
        )
        sides = (map(np.stack, zip(*each, strict=True)) for each in (near, far))
        return list(map(_between, got, found, *sides))


def _nudged(rng: np.random.Generator, nudge: float, array: Array) -> Array:
    step = nudge * np.where(array == 0, _NEAR_ZERO, finite_size(array))
    return np.asarray(array + step * rng.uniform(-1, 1, array.shape))


def _between(got: Array, own: Expected, near: Array, far: Array) -> Expected:
    """`own`, moved towards `got` within the gradients at the `near` and `far` points around it."""
    low = np.fmin(np.fmin.reduce(near), own.value)
    high = np.fmax(np.fmax.reduce(near), own.value)
    size, move = np.maximum(abs(low), abs(high)), high - low
    jumps = (move > _JUMP * size) | ((move > _SMALL_JUMP * size) & (4 * move > np.ptp(far, axis=0)))
    limits = dtypes.finfo(got.dtype)
    rounding = _ROUNDINGS * (float(limits.eps) * size + float(limits.smallest_subnormal))
    # NaN stays right where the formula itself gives it, as for the norm of zeros.
    nearest = np.where(np.isnan(got), own.value, np.clip(got.astype(np.float64), low, high))
    bound = np.where(jumps, rounding, 0.0) + (0.0 if own.bound is None else own.bound)
    return replace(own, value=np.where(jumps, nearest, own.value), bound=bound)
