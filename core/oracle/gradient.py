"""The true gradient of any op, as an op of its own: what a backward kernel is held to.

It is the declared backward op where there is one, and central differences of the forward
reference where there is not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare import Delegated, Op, all_ops
from nd4py.core.declare.gradients import backward_fields
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import require
from nd4py.core.oracle.rounding import Rounding, finite_size
from nd4py.core.oracle.sums import summed_to

_STEP = 2.0**-20
_NUDGE = 2.0**-40
# One nudge in some thousands is lost to rounding, or moves two equal numbers alike.
_DIRECTIONS = 3
# Infinities can tie too, but no nudge moves them.
_FOR_INFINITY = 2.0**1023
# A result that moves by this share under a nudge has jumped.
_JUMP = 2.0**-10
# So has one that moves by only this share, if it moves little more under a far larger nudge.
_SMALL_JUMP, _LARGE_NUDGE = 2.0**-30, 2.0**-30
# With no formula to follow, a kernel's roundings are counted generously.
_ROUNDINGS = 64
_VAST = 2.0**64

Masks = bool | list[Array]
"""The unspecified elements of each gradient, or one answer for them all."""


@cache
def gradient_op(forward: Op) -> Op:
    """`grad(NAME)`. It takes the op's inputs and then the gradient of its output."""
    declared = [
        op for op in all_ops() if op.gradient_of == forward.name and op.args == forward.args
    ]
    require(bool(declared) or _is_differentiable(forward), f"{forward.name} has no gradient")
    corners: dict[str, Callable[..., Any]] = {
        name: partial(_touches, forward, corner) for name, corner in forward.unspecified.items()
    }
    corners["a NaN, or a gradient whose square overflows float32"] = partial(_wild, forward)
    if declared:
        backward = declared[0]
        corners["a point without a derivative"] = partial(_at_kinks, forward, backward.reference)
        corners |= backward.unspecified
    else:
        fields: dict[str, Any] = backward_fields(forward) | {"nd4j": None}
        backward = Op(
            reference=partial(_gradient, forward),
            bound=partial(_bound, forward),
            kernel=Delegated.SHAPE_ONLY,
            flops=None if forward.elementwise else _flops,
            **fields,
        )
    return replace(
        backward,
        name=f"grad({forward.name})",
        synonyms=(),
        unspecified=corners,
        elementwise=forward.elementwise,
    )


def _is_differentiable(forward: Op) -> bool:
    floats = [dtype for dtype in forward.dtypes if dtypes.is_float(dtype)]
    if not floats or not forward.widen or forward.mutates:
        return False
    calls = sample_calls(forward, floats[0], 1)
    return all(dtypes.is_float(call.results[0].dtype) for call in calls)


def _touches(forward: Op, corner: Callable[..., Any], *inputs: Any, **args: Any) -> Masks:
    return _reach(forward, inputs[:-1], [corner(*inputs[:-1], **args)])


def _wild(forward: Op, *inputs: Any, **args: Any) -> Masks:
    """A slope of zero may be a choice or a factor, and only a factor passes on what is not finite.

    A kernel may also multiply the gradient by one part of the slope before it divides by another.
    """
    *given, grad = inputs
    if forward.elementwise:
        grad = grad.reshape(_broadcast_shape(given))
    return _reach(forward, given, [*map(np.isnan, _arrays(given)), ~(abs(grad) < _VAST)])


def _reach(forward: Op, given: Sequence[Any], marks: list[Any]) -> Masks:
    """The gradients that depend on marked elements: all of them, unless the op is elementwise."""
    is_marked = any(map(np.any, marks))
    if not (is_marked and forward.elementwise):
        return is_marked
    marked = reduce(np.logical_or, marks, np.zeros(_broadcast_shape(given), bool))
    return [summed_to(marked * 1.0, array.shape) > 0 for array in _data(forward, given)]


def _broadcast_shape(given: Sequence[Any]) -> Shape:
    return np.broadcast_shapes(*(array.shape for array in _arrays(given)))


def _at_kinks(forward: Op, reference: Callable[..., Any], *inputs: Any, **args: Any) -> Masks:
    """As at relu's 0, or a tie for a maximum: libraries choose different slopes there."""
    given = inputs[:-1]
    # The call's own gradient may be so large in one place as to hide a jump in another.
    even = np.random.default_rng(_DIRECTIONS).uniform(1, 2, inputs[-1].shape)

    def gradients(direction: int, nudge: float) -> list[Array]:
        nudged = partial(_nudged, np.random.default_rng(direction), nudge)
        result = reference(*(_each_float(nudged, entry) for entry in given), even, **args)
        return list(result) if isinstance(result, list | tuple) else [result]

    directions = [cache(partial(gradients, direction)) for direction in range(_DIRECTIONS)]
    # Where terms cancel, what is left moves by much of its own size without any kink.
    if not forward.elementwise and not any(map(np.any, _jumps(directions[0], by_largest=True))):
        return False
    moved = [np.any(masks, axis=0) for masks in zip(*map(_jumps, directions), strict=True)]
    if forward.elementwise:
        return _reach(forward, given, moved)
    return _with_their_ties(list(_data(forward, given)), moved)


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


def _arrays(inputs: Sequence[Any]) -> list[Array]:
    entries = (entry if isinstance(entry, list) else [entry] for entry in inputs)
    return [array for entry in entries for array in entry if array is not None]


def _each_float(change: Callable[[Array], Array], entry: Any) -> Any:
    if isinstance(entry, list):
        return [_each_float(change, one) for one in entry]
    return change(entry) if entry is not None and entry.dtype == dtypes.FLOAT64 else entry


def _gradient(forward: Op, *inputs: Any, **args: Any) -> Any:
    slopes = [slope for slope, *_ in _differences(forward, inputs, args)]
    data = [entry for entry in forward.inputs.values() if entry.role == "data"]
    return slopes if len(data) > 1 or data[0].arity == "many" else slopes[0]


def _bound(forward: Op, rounding: Rounding, *inputs: Any, **args: Any) -> list[Array]:
    arrays = list(_data(forward, inputs[:-1]))
    grad = inputs[-1]
    reach = max(finite_size(array).max(initial=0) for array in arrays)
    terms = 1 if forward.elementwise else max(array.size for array in (*arrays, grad))
    bounds = []
    for slope, doubt, magnitude, steepness in _differences(forward, inputs, args):
        scale = max(finite_size(magnitude).max(initial=0), finite_size(grad).max(initial=0))
        roundings = (_ROUNDINGS + terms + grad.size / max(slope.size, 1)) * (1 + reach)
        bound = doubt + roundings * rounding.unit * scale + rounding.smallest_normal
        # A slope that overflows gives NaN even against a gradient of zero.
        peak = np.maximum(max(reach, scale), steepness)
        is_sure = np.isfinite(slope) & (peak**4 < rounding.largest)
        bounds.append(np.where(is_sure, bound, np.inf))
    return bounds


def _differences(forward: Op, inputs: Sequence[Any], args: dict[str, Any]) -> Iterator[list[Array]]:
    """For each data input: the gradient, its doubt, and the sizes of its terms and slopes."""
    given = [_each_float(np.copy, entry) for entry in inputs[:-1]]
    centre = np.array(forward.reference(*given, **args))
    grad = inputs[-1].reshape(centre.shape)
    for array in _data(forward, given):
        start = array.copy()
        steps = _STEP * np.maximum(np.abs(start), min(1.0, np.abs(start).max(initial=0)) or 1.0)
        results = np.zeros((4, *array.shape))
        # The elements of an elementwise op do not meet, so all can move at once.
        for place in [...] if forward.elementwise else np.ndindex(array.shape):
            slopes = []
            for step in (steps[place], -steps[place]):
                array[place] = start[place] + step
                slopes.append((forward.reference(*given, **args) - centre) / step)
            array[place] = start[place]
            mean = (slopes[0] + slopes[1]) / 2
            noise = 2.0**-48 * np.abs(centre) / steps[place]
            doubt = np.abs(slopes[0] - slopes[1]) + noise
            terms = mean * grad, doubt * abs(grad), abs(mean * grad), abs(mean)
            for index, term in enumerate(terms):
                whole = summed_to(term, array.shape) if place is ... else term.sum()
                results[index, ...][place] = whole
        yield [results[index, ...] for index in range(len(results))]


def _data(forward: Op, given: Sequence[Any]) -> Iterator[Array]:
    for declared, entry in zip(forward.inputs.values(), given, strict=True):
        if declared.role == "data" and entry is not None:
            yield from entry if isinstance(entry, list) else [entry]


def _flops(*inputs: Any, **args: Any) -> float:
    """Those of the differences, which is what a call costs to judge."""
    count = sum(array.size for array in _arrays(inputs))
    return count * (count + 1000.0)
