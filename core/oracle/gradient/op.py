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
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect
from nd4py.core.declare.gradients import backward_fields
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import require
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.gradient.corners import touched, wild
from nd4py.core.oracle.gradient.differences import Slopes, bound_of, differences
from nd4py.core.oracle.gradient.kinks import between_slopes
from nd4py.core.oracle.reference import arrays_in, data_arrays, each_float
from nd4py.core.oracle.rounding import Rounding


@cache
def gradient_op(forward: Op) -> Op:
    """`grad(NAME)`. It takes the op's inputs and then the gradient of its output."""
    declared = [op for op in all_ops() if op.gradient_of == forward.name]
    require(bool(declared) or _is_differentiable(forward), f"{forward.name} has no gradient")
    corners: dict[str, Callable[..., Any]] = {
        name: partial(touched, forward, corner) for name, corner in forward.unspecified.items()
    }
    corners["a NaN, or a gradient whose square overflows float32"] = partial(wild, forward)
    if declared and forward.distribution:
        backward, corners = declared[0], {}
    elif declared:
        backward = declared[0]
        corners |= backward.unspecified
        backward = replace(backward, nearest=partial(_nearest, backward))
    else:
        fields: dict[str, Any] = backward_fields(replace(forward, nd4j=None))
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


def _nearest(backward: Op, call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
    """The valid gradient nearest to `got`, among the op's choices and the sides of a kink."""
    chosen = backward.nearest and backward.nearest(call, got, expect)
    return chosen or between_slopes(call, got, expect)


def _is_differentiable(forward: Op) -> bool:
    floats = [dtype for dtype in forward.dtypes if dtypes.is_float(dtype)]
    has_data = any(
        one.role == "data" and one.arity != "optional" for one in forward.inputs.values()
    )
    if not (floats and has_data and forward.widen) or forward.mutates or "grad" in forward.inputs:
        return False
    calls = sample_calls(forward, floats[0], 1)
    return all(dtypes.is_float(call.results[0].dtype) for call in calls)


def _gradient(forward: Op, *inputs: Any, **args: Any) -> Any:
    slopes = [one.gradient for one in _differences(forward, inputs, args)]
    data = [entry for entry in forward.inputs.values() if entry.role == "data"]
    return slopes if len(data) > 1 or data[0].arity == "many" else slopes[0]


def _bound(forward: Op, rounding: Rounding, *inputs: Any, **args: Any) -> list[Array]:
    arrays, grad = data_arrays(forward, inputs[:-1]), inputs[-1]
    terms = 1 if forward.elementwise else max(array.size for array in (*arrays, grad))
    return [
        bound_of(one, rounding, arrays, grad, terms + grad.size / max(one.gradient.size, 1))
        for one in _differences(forward, inputs, args)
    ]


def _differences(forward: Op, inputs: Sequence[Any], args: dict[str, Any]) -> Iterator[Slopes]:
    given = [each_float(np.copy, entry) for entry in inputs[:-1]]
    for array in data_arrays(forward, given):
        # The elements of an elementwise op do not meet, so all can move at once.
        places = [...] if forward.elementwise else np.ndindex(array.shape)
        yield differences(partial(forward.reference, *given, **args), array, inputs[-1], places)


def _flops(*inputs: Any, **args: Any) -> float:
    """The operations of the central differences, which is what a call costs to judge."""
    count = sum(array.size for array in arrays_in(inputs))
    return count * (count + 1000.0)
