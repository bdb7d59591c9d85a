"""The expected results of a call, each with its error bound."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare.call import Call
from nd4py.core.oracle.noise.runs import noisy_errors
from nd4py.core.oracle.reference import evaluate, listed_results, reference_operands
from nd4py.core.oracle.rounding import Rounding, finite_size, half_step, rounding_for
from nd4py.core.oracle.tracked import Tracked

# A sound kernel may take a few more steps than the reference does, or take them in another order.
OTHER_FORMULAS = 2


@dataclass(frozen=True)
class Expected:
    """The expected value of one output, with its error bound.

    An element is right if it is within `bound` of `value`, or is `value` rounded to `dtype`, or is
    the infinity that a value within the bound rounds to. NaN is right only against NaN. Where
    `bound` is infinite the element is unspecified, and anything is right.
    """

    value: Array
    """Not yet rounded: float64 for a float result, unless the op fixes its own precision."""
    dtype: DType
    bound: Array | None
    """float64, broadcastable to `value`. `None` demands the exact result."""
    corners: tuple[str, ...] = ()
    """The unspecified corners that the call touches. A kernel may also refuse such a call."""
    rounding: Rounding | None = None
    """What `bound` was derived for."""


def expect(
    call: Call,
    outputs: Sequence[Array | None] = (),
    precision: str | None = None,
    flushes: bool = False,
) -> list[Expected]:
    """The expected results of a call, with their bounds.

    `outputs` hold what they did before the call. The rest is what the kernel declares.
    """
    op = call.op
    rounding = rounding_of(call, precision, flushes)
    inputs, args = reference_operands(call, outputs)
    with np.errstate(all="ignore"):
        if op.widen and op.bound is None:
            values, errors = _follow(op.reference, rounding, inputs, args, op.backward_stable)
        else:
            values = evaluate(call, outputs)
            errors = _listed(op.bound(rounding, *inputs, **args) if op.bound else None, len(values))
        bounds = [
            _with_final_rounding(error, value, like.dtype)
            for error, value, like in zip(errors, values, call.results, strict=True)
        ]
        corners = []
        for name, corner in op.unspecified.items():
            masks = _listed(corner(*inputs, **args), len(values))
            bounds = list(map(_waived, bounds, masks))
            corners += [name] if any(map(np.any, masks)) else []
    return [
        Expected(as_result(value, like.dtype), like.dtype, bound, tuple(corners), rounding)
        for value, like, bound in zip(values, call.results, bounds, strict=True)
    ]


def errors_of(formula: Callable[..., Any], rounding: Rounding, *inputs: Any, **args: Any) -> Any:
    """The bound that `formula` would get as a reference: for an op's own `bound` to build on."""
    errors: list[Any]
    if rounding.noise is None:
        errors = _follow(formula, rounding, inputs, args, backward_stable=False)[1]
        errors = [np.zeros(()) if error is None else error for error in errors]
    else:
        clean = listed_results(formula(*inputs, **args))
        errors = list(map(np.abs, noisy_errors(formula, rounding.noise, inputs, args, clean)))
    return errors[0] if len(errors) == 1 else errors


def _follow(
    formula: Callable[..., Any],
    rounding: Rounding,
    inputs: Sequence[Any],
    args: dict[str, Any],
    backward_stable: bool,
) -> tuple[list[Array], list[Array | None]]:
    def track(array: Any) -> Any:
        if isinstance(array, list):
            return [track(entry) for entry in array]
        if not isinstance(array, np.ndarray) or array.dtype != dtypes.FLOAT64:
            return array
        error = rounding.of_operand(array)
        if backward_stable:
            error = rounding.unit * finite_size(array) + (0 if error is None else error)
        return Tracked(array, error, rounding)

    results = formula(*map(track, inputs), **{name: track(value) for name, value in args.items()})
    # In float64 the reference's own error is as large as a kernel's.
    slack = OTHER_FORMULAS + (rounding.dtype == dtypes.FLOAT64)
    values, errors = [], []
    for result in listed_results(results):
        if not isinstance(result, Tracked):
            result = Tracked(result, None, rounding)
            if result.dtype == dtypes.FLOAT64:
                # Computed from integers or arguments alone, so its steps were not followed.
                result.error = 2 * rounding.unit * finite_size(result.value)
        values.append(result.value)
        errors.append(None if result.error is None else _widened(result.error, slack))
    return values, errors


def _widened(error: Array, slack: float) -> Array:
    """`error` times `slack`, kept finite if it was: an infinite bound waives the element."""
    return np.where(error < np.inf, np.minimum(slack * error, np.finfo(np.float64).max / 2), np.inf)


def rounding_of(call: Call, precision: str | None = None, flushes: bool = False) -> Rounding:
    """The rounding of a call, set by the narrowest float among its data and results."""
    inputs = frozenset(array.dtype for array in call.arrays)
    results = [like.dtype for like in call.results]
    floats = [one for one in (call.dtype, *results) if one is not None and dtypes.is_float(one)]
    narrowest = min(floats, key=lambda dtype: dtype.itemsize, default=dtypes.FLOAT64)
    return rounding_for(narrowest, precision, inputs, frozenset(results), flushes)


def _with_final_rounding(error: Any, value: Array, dtype: DType) -> Array | None:
    if error is None:
        return None
    error = np.asarray(error, dtype=np.float64)
    if np.isnan(error).any():
        error = np.where(np.isnan(error), np.inf, error)
    if dtypes.is_narrow(dtype):
        return error + half_step(finite_size(value.astype(np.float64)) + error, dtype)
    return error


def as_result(value: Array, dtype: DType) -> Array:
    """A reference's value as a result of `dtype`. A float stays wide until it is compared."""
    return (
        value
        if dtypes.is_float(dtype) and dtypes.is_float(value.dtype)
        else dtypes.convert(value, dtype)
    )


def _waived(bound: Array | None, mask: Any) -> Array | None:
    if mask is None or not np.any(mask):
        return bound
    return np.where(mask, np.inf, 0.0 if bound is None else bound)


def _listed(given: Any, count: int) -> list[Any]:
    """`given` as a list with an entry for each output. A single entry serves them all."""
    return list(given) if isinstance(given, list | tuple) else [given] * count
