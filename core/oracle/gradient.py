"""The true gradient of any op, as an op of its own: what a backward kernel is held to.

It is the declared backward op where there is one, and central differences of the forward
reference where there is not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare import Delegated, Op, all_ops
from nd4py.core.declare.gradients import backward_fields
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import require
from nd4py.core.oracle.rounding import Rounding, finite_size
from nd4py.core.oracle.sums import summed_to

_STEP = 2.0**-20
_NUDGE = 2.0**-40
# A result that moves by this share under a nudge has jumped.
_JUMP = 2.0**-10
# So has one that moves by only this share, if it moves little more under a far larger nudge.
_SMALL_JUMP, _LARGE_NUDGE = 2.0**-30, 2.0**-30
# With no formula to follow, a kernel's roundings are counted generously.
_ROUNDINGS = 64


@cache
def gradient_op(forward: Op) -> Op:
    """`grad(NAME)`. It takes the op's inputs and then the gradient of its output."""
    require(_is_differentiable(forward), f"{forward.name} has no gradient")
    corners: dict[str, Callable[..., Any]] = {
        name: partial(_touches, corner) for name, corner in forward.unspecified.items()
    }
    corners["a NaN, or an infinite gradient"] = _is_wild
    declared = [
        op for op in all_ops() if op.gradient_of == forward.name and op.args == forward.args
    ]
    if declared:
        backward = declared[0]
        corners["a point without a derivative"] = partial(_is_at_kink, backward.reference)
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


def _touches(corner: Callable[..., Any], *inputs: Any, **args: Any) -> bool:
    """What is unspecified anywhere in the output may reach any element of the gradient."""
    return bool(np.any(corner(*inputs[:-1], **args)))


def _is_wild(*inputs: Any, **args: Any) -> bool:
    """A slope of zero may be a choice or a factor, and only a factor passes these on."""
    arrays = [one for entry in inputs for one in (entry if isinstance(entry, list) else [entry])]
    return (
        any(np.isnan(one).any() for one in arrays if one is not None) or np.isinf(inputs[-1]).any()
    )


def _is_at_kink(reference: Callable[..., Any], *inputs: Any, **args: Any) -> bool:
    """As at relu's 0, or a tie for a maximum: libraries choose different slopes there."""
    # The call's own gradient may be so large in one place as to hide a jump in another.
    even = np.random.default_rng(1).uniform(1, 2, inputs[-1].shape)

    def gradients(nudge: float) -> list[Array]:
        rng = np.random.default_rng(0)

        def nudged(array: Array) -> Array:
            step = nudge * np.where(array == 0, 1e-200, array)
            return np.asarray(array + step * rng.uniform(-1, 1, array.shape))

        result = reference(*(_each_float(nudged, entry) for entry in inputs[:-1]), even, **args)
        return list(result) if isinstance(result, list | tuple) else [result]

    @cache
    def far_moves() -> list[Array]:
        ends = zip(gradients(_LARGE_NUDGE), gradients(-_LARGE_NUDGE), strict=True)
        return [abs(up - down) for up, down in ends]

    for index, (up, down) in enumerate(zip(gradients(_NUDGE), gradients(-_NUDGE), strict=True)):
        move, size = abs(up - down), finite_size(np.maximum(abs(up), abs(down))).max(initial=0)
        may_jump = move > _SMALL_JUMP * size
        if np.any(move > _JUMP * size) or (
            np.any(may_jump) and np.any(may_jump & (4 * move > far_moves()[index]))
        ):
            return True
    return False


def _each_float(change: Callable[[Array], Array], entry: Any) -> Any:
    if isinstance(entry, list):
        return [_each_float(change, one) for one in entry]
    return change(entry) if entry is not None and entry.dtype == dtypes.FLOAT64 else entry


def _gradient(forward: Op, *inputs: Any, **args: Any) -> Any:
    slopes = [slope for slope, _, _ in _differences(forward, inputs, args)]
    data = [entry for entry in forward.inputs.values() if entry.role == "data"]
    return slopes if len(data) > 1 or data[0].arity == "many" else slopes[0]


def _bound(forward: Op, rounding: Rounding, *inputs: Any, **args: Any) -> list[Array]:
    arrays = list(_data(forward, inputs[:-1]))
    grad = inputs[-1]
    reach = max(finite_size(array).max(initial=0) for array in arrays)
    terms = 1 if forward.elementwise else max(array.size for array in (*arrays, grad))
    bounds = []
    for slope, doubt, magnitude in _differences(forward, inputs, args):
        scale = max(finite_size(magnitude).max(initial=0), finite_size(grad).max(initial=0))
        roundings = (_ROUNDINGS + terms + grad.size / max(slope.size, 1)) * (1 + reach)
        bound = doubt + roundings * rounding.unit * scale + rounding.smallest_normal
        is_sure = np.isfinite(slope) & (max(reach, scale) ** 4 < rounding.largest)
        bounds.append(np.where(is_sure, bound, np.inf))
    return bounds


def _differences(
    forward: Op, inputs: Sequence[Any], args: dict[str, Any]
) -> Iterator[tuple[Array, Array, Array]]:
    """For each data input: the gradient, how far that may be off, and its terms' magnitudes."""
    given = [_each_float(np.copy, entry) for entry in inputs[:-1]]
    centre = np.array(forward.reference(*given, **args))
    grad = inputs[-1].reshape(centre.shape)
    for array in _data(forward, given):
        start = array.copy()
        steps = _STEP * np.maximum(np.abs(start), min(1.0, np.abs(start).max(initial=0)) or 1.0)
        results = np.zeros((3, *array.shape))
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
            for index, term in enumerate((mean * grad, doubt * abs(grad), abs(mean * grad))):
                whole = summed_to(term, array.shape) if place is ... else term.sum()
                results[index, ...][place] = whole
        yield results[0, ...], results[1, ...], results[2, ...]


def _data(forward: Op, given: Sequence[Any]) -> Iterator[Array]:
    for declared, entry in zip(forward.inputs.values(), given, strict=True):
        if declared.role == "data" and entry is not None:
            yield from entry if isinstance(entry, list) else [entry]


def _flops(*inputs: Any, **args: Any) -> float:
    """Those of the differences, which is what a call costs to judge."""
    arrays = [one for entry in inputs for one in (entry if isinstance(entry, list) else [entry])]
    count = sum(array.size for array in arrays if array is not None)
    return count * (count + 1000.0)
