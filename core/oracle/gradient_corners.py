"""The elements of a gradient on which sound backward kernels may differ."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare import Op
from nd4py.core.oracle.reference import arrays_in, data_arrays, each_float
from nd4py.core.oracle.rounding import finite_size
from nd4py.core.oracle.sums import summed_to

_NUDGE = 2.0**-40
# One nudge in some thousands is lost to rounding, or moves two equal numbers alike.
_DIRECTIONS = 3
# Infinities can tie too, but no nudge moves them.
_FOR_INFINITY = 2.0**1023
# A result that moves by this share under a nudge has jumped.
_JUMP = 2.0**-10
# So has one that moves by only this share, if it moves little more under a far larger nudge.
_SMALL_JUMP, _LARGE_NUDGE = 2.0**-30, 2.0**-30
_VAST = 2.0**64

Masks = bool | list[Array]
"""The unspecified elements of each gradient, or one answer for them all."""


def touched(forward: Op, corner: Callable[..., Any], *inputs: Any, **args: Any) -> Masks:
    return _reach(forward, inputs[:-1], [corner(*inputs[:-1], **args)])


def wild(forward: Op, *inputs: Any, **args: Any) -> Masks:
    """A slope of zero may be a choice or a factor, and only a factor passes on what is not finite.

    A kernel may also multiply the gradient by one part of the slope before it divides by another.
    """
    *given, grad = inputs
    if forward.elementwise:
        grad = grad.reshape(_broadcast_shape(given))
    return _reach(forward, given, [*map(np.isnan, arrays_in(given)), ~(abs(grad) < _VAST)])


def _reach(forward: Op, given: Sequence[Any], marks: list[Any]) -> Masks:
    """The gradients that depend on marked elements: all of them, unless the op is elementwise."""
    is_marked = any(map(np.any, marks))
    if not (is_marked and forward.elementwise):
        return is_marked
    marked = reduce(np.logical_or, marks, np.zeros(_broadcast_shape(given), bool))
    return [summed_to(marked * 1.0, array.shape) > 0 for array in data_arrays(forward, given)]


def _broadcast_shape(given: Sequence[Any]) -> Shape:
    return np.broadcast_shapes(*(array.shape for array in arrays_in(given)))


def at_kinks(forward: Op, reference: Callable[..., Any], *inputs: Any, **args: Any) -> Masks:
    """As at relu's 0, or a tie for a maximum: libraries choose different slopes there."""
    given = inputs[:-1]
    # The call's own gradient may be so large in one place as to hide a jump in another.
    even = np.random.default_rng(_DIRECTIONS).uniform(1, 2, inputs[-1].shape)

    def gradients(direction: int, nudge: float) -> list[Array]:
        nudged = partial(_nudged, np.random.default_rng(direction), nudge)
        result = reference(*(each_float(nudged, entry) for entry in given), even, **args)
        return list(result) if isinstance(result, list | tuple) else [result]

    directions = [cache(partial(gradients, direction)) for direction in range(_DIRECTIONS)]
    # Where terms cancel, what is left moves by much of its own size without any kink.
    if not forward.elementwise and not any(map(np.any, _jumps(directions[0], by_largest=True))):
        return False
    moved = [np.any(masks, axis=0) for masks in zip(*map(_jumps, directions), strict=True)]
    if forward.elementwise:
        return _reach(forward, given, moved)
    return _with_their_ties(data_arrays(forward, given), moved)


def _nudged(rng: np.random.Generator, nudge: float, array: Array) -> Array:
    array = np.where(np.isinf(array), np.copysign(_FOR_INFINITY, array), array)
    step = nudge * np.maximum(abs(array), 1e-200)
    return np.asarray(array + step * rng.uniform(-1, 1, array.shape))


def _jumps(gradients: Callable[[float], list[Array]], by_largest: bool = False) -> Iterator[Array]:
    """The elements of each gradient that jump, for their own size or for that of the largest."""
    for index, (up, down) in enumerate(zip(gradients(_NUDGE), gradients(-_NUDGE), strict=True)):
        move, size = abs(up - down), finite_size(np.maximum(abs(up), abs(down)))
        size = size.max(initial=0) if by_largest else size
        may_jump = move > _SMALL_JUMP * size
        if np.any(may_jump):
            far_move = abs(gradients(_LARGE_NUDGE)[index] - gradients(-_LARGE_NUDGE)[index])
            may_jump &= 4 * move > far_move
        yield np.asarray(may_jump | (move > _JUMP * size))


def _with_their_ties(arrays: list[Array], moved: list[Array]) -> Masks:
    """Of three that tie for a maximum, a nudge and its opposite make only two the winner."""
    tied = np.concatenate([array[mask] for array, mask in zip(arrays, moved, strict=True)])
    return [np.isin(abs(array), abs(tied)) for array in arrays]
