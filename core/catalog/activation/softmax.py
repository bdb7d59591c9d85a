"""Softmax and its logarithm."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_index
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM, multiply
from nd4py.core.backends.steps import folded, scratch, widened
from nd4py.core.declare import FLOAT, Int, Like, Op, Positional, declare
from nd4py.core.declare.corners import Corner
from nd4py.core.declare.domain import along_axis
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.parts import along_last, apart_from
from nd4py.core.oracle import leeway


def softmax(x: Array, axis: int) -> Array:
    """Positive weights along `axis` that sum to one."""
    x = leeway.masked(x, axis)
    peak = x.max(axis, keepdims=True, initial=-np.inf)
    weights = np.exp(x - peak)
    total = leeway.through_logsumexp(weights.sum(axis, keepdims=True), peak)
    shares = leeway.through_logarithm(weights / total)
    return leeway.confined(shares, 1, peak)


def log_softmax(x: Array, axis: int) -> Array:
    """The logarithm of the softmax, taken so that it does not underflow."""
    logits = leeway.masked(x, axis)
    peak = logits.max(axis, keepdims=True, initial=-np.inf)
    weights = np.exp(logits - peak)
    logarithm = np.log(weights.sum(axis, keepdims=True))
    logarithm = leeway.confined(logarithm, np.log(1 + x.shape[axis]), peak)
    return x - peak - leeway.chained(logarithm, peak, weights, axis)


def softmax_bp(x: Array, grad: Array, axis: int) -> Array:
    weights = softmax(x, axis)
    slopes = weights * (grad - (weights * grad).sum(axis, keepdims=True))
    # A kernel may form the Jacobian, each entry of which may underflow before or after `grad`.
    return leeway.underflowing(slopes, (1 + leeway.size_of(grad)).sum(axis, keepdims=True))


def log_softmax_bp(x: Array, grad: Array, axis: int) -> Array:
    return grad - softmax(x, axis) * grad.sum(axis, keepdims=True)


def has_no_finite_maximum(x: Array, *others: Any, axis: int = -1, **args: Any) -> Array:
    if not x.shape[axis]:  # Also where there is no row to mark.
        return np.ones((), bool)
    return np.isinf(x.max(axis, keepdims=True))


def softmax_of(engine: Engine, x: Array, axis: int, log: bool = False) -> Array:
    """The softmax as an intermediate result."""
    out = scratch(engine, x.shape, x.dtype)
    engine.softmax(out.swapaxes(axis, -1), widened(engine, x).swapaxes(axis, -1), log)
    return out


def _softmax_bp(engine: Engine, out: Array, x: Array, grad: Array, axis: int) -> None:
    weights = softmax_of(engine, x, axis)
    mean = folded(engine, SUM, axis, weights, grad, term=multiply)
    engine.map(lambda weight, grad, mean: weight * (grad - mean), out, weights, grad, mean)


def _log_softmax_bp(engine: Engine, out: Array, x: Array, grad: Array, axis: int) -> None:
    weights, total = softmax_of(engine, x, axis), folded(engine, SUM, axis, grad)
    engine.map(lambda weight, grad, total: grad - weight * total, out, weights, grad, total)


def _infer(x: Array, axis: int) -> Like:
    axis_index(axis, x.ndim)
    return Like(x.shape, x.dtype)


_WILD_ROW = "a row that is empty, holds +inf or is wholly masked"


def _is_no_number_or_within(low: float, high: float) -> Corner:
    """Libraries give NaN there, or zeros, or equal weights."""
    return Corner(has_no_finite_maximum, lambda got, *_, **__: ~((got < low) | (got > high)))


def _declare(reference: Callable[..., Array], log: bool, *synonyms: str) -> Op:
    def kernel(engine: Engine, out: Array, x: Array, axis: int) -> None:
        engine.softmax(out.swapaxes(axis, -1), x.swapaxes(axis, -1), log)

    return declare(
        reference,
        synonyms=synonyms,
        inputs={"x": FLOAT},
        args={"axis": Int(-1)},
        nd4j=Positional(iargs="[axis]", floats_only=True),
        infer=_infer,
        backward_stable=True,
        unspecified={_WILD_ROW: _is_no_number_or_within(*((-np.inf, 0) if log else (0, 1)))},
        split=lambda x, axis: apart_from([axis % x.ndim], along_last(x.ndim, x)),
        kernel=kernel,
        domain=along_axis,
        flops=lambda x, axis: 5 * x.size,
    )


_CORNERS = {_WILD_ROW: has_no_finite_maximum}
backward(_declare(softmax, False), softmax_bp, _softmax_bp, unspecified=_CORNERS)
backward(
    _declare(log_softmax, True, "LogSoftmax"), log_softmax_bp, _log_softmax_bp, unspecified=_CORNERS
)
