"""Batch normalisation with given statistics."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices, require_rank, require_shape
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import folded, mapped, per_term
from nd4py.core.catalog.reduce.moments import mean_and_spread, variance
from nd4py.core.declare import (
    FLOAT,
    AxisSet,
    Choice,
    Flag,
    Like,
    Picker,
    Positional,
    Real,
    declare,
    op,
    promotion,
)
from nd4py.core.declare.corners import Corner, spreading
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.reductions import term_count
from nd4py.core.errors import VALIDATION, OpError
from nd4py.core.oracle import leeway


def _channel_shape(shape: Shape, axis: Axes) -> Shape:
    kept = axis_indices(axis, len(shape))
    return tuple(size if index in kept else 1 for index, size in enumerate(shape))


def _parameter_shape(shape: Shape, axis: Axes) -> Shape:
    kept = axis_indices(axis, len(shape))
    return (shape[kept[0]],) if len(kept) == 1 else _channel_shape(shape, axis)


def _per_channel(x: Array, axis: Axes, mean: Array, var: Array, gamma: Any, beta: Any) -> list[Any]:
    """The four parameters, ready to broadcast against `x`."""
    shape = _channel_shape(x.shape, axis)
    given = zip((mean, var, gamma, beta), (0.0, 0.0, 1.0, 0.0), strict=True)
    return [neutral if array is None else array.reshape(shape) for array, neutral in given]


def _other_axes(x: Array, axis: Axes) -> Shape:
    return tuple(sorted(set(range(x.ndim)) - set(axis_indices(axis, x.ndim))))


def batchnorm(x: Array, *parameters: Any, axis: Axes, epsilon: float) -> Array:
    """gamma * (x - mean) / sqrt(var + epsilon) + beta. `axis` names the channels."""
    mean, var, gamma, beta = _per_channel(x, axis, *parameters)
    scale = gamma / np.sqrt(var + epsilon)
    # A kernel may fold the mean into a shift, and so scale x and the mean apart.
    result = (x - leeway.rounded(mean)) * scale + beta
    return leeway.unless_overflowing(result, lambda x, m, s: (x + m) * s, x, mean, scale)


def _has_infinite_gain(x: Array, *parameters: Any, axis: Axes, epsilon: float) -> Any:
    """Folded into one scale and one shift, it gives inf - inf."""
    _, var, gamma, _ = _per_channel(x, axis, *parameters)
    return np.broadcast_to(np.isinf(gamma / np.sqrt(var + epsilon)), x.shape)


def batchnorm_bp(x: Array, *others: Any, axis: Axes, epsilon: float) -> list[Array]:
    """It is the training gradient: mean and var count as x's own, and get no gradient."""
    *parameters, grad = others
    mean, var, gamma, _ = _per_channel(x, axis, *parameters)
    over = _other_axes(x, axis)
    gap, scale = x - mean, 1 / np.sqrt(var + epsilon)
    tilt = scale * scale * (grad * gap).mean(over, keepdims=True)
    centered_grad = grad - grad.mean(over, keepdims=True)
    grad_x = gamma * scale * (centered_grad - tilt * (gap - gap.mean(over, keepdims=True)))
    grad_gamma = scale * (grad * gap).sum(over, keepdims=True)
    gradients = (np.zeros_like(mean), np.zeros_like(var), grad_gamma, grad.sum(over, keepdims=True))
    pairs = zip(gradients, parameters, strict=True)
    return [grad_x, *(one.reshape(given.shape) for one, given in pairs if given is not None)]


def _scale(var: float, gamma: float, epsilon: float) -> float:
    return gamma / math.sqrt(var + epsilon)


def _batchnorm(
    engine: Engine, out: Array, x: Array, *parameters: Any, axis: Axes, epsilon: float
) -> None:
    mean, var, gamma, beta = _per_channel(x, axis, *parameters)
    scale = mapped(engine, _scale, var, gamma, epsilon)
    engine.map(lambda x, mean, scale, beta: (x - mean) * scale + beta, out, x, mean, scale, beta)


def _input_slope(
    x: float, grad: float, mean: float, scale: float, tilt: float, mean_grad: float, drift: float
) -> float:
    return scale * (grad - mean_grad - tilt * (x - mean - drift))


def _per_channel_terms(
    var: float, gamma: float, total: float, moment: float, gaps: float, count: float, epsilon: float
) -> tuple[float, float, float, float, float]:
    scale = 1.0 / math.sqrt(var + epsilon)
    tilt = scale * scale * (moment / count)
    return gamma * scale, tilt, total / count, gaps / count, scale * moment


def _batchnorm_bp(
    engine: Engine, out: list[Array], x: Array, *others: Any, axis: Axes, epsilon: float
) -> None:
    *parameters, grad = others
    mean, var, gamma, _ = _per_channel(x, axis, *parameters)
    over = _other_axes(x, axis)
    total = folded(engine, SUM, over, grad)
    moment = folded(engine, SUM, over, x, mean, grad, term=lambda x, mean, grad: grad * (x - mean))
    gaps = folded(engine, SUM, over, x, mean, term=lambda x, mean: x - mean)
    *terms, grad_gamma = results = [engine.empty(total.shape, total.dtype) for _ in range(5)]
    count = float(math.prod(x.shape[index] for index in over))
    engine.map(_per_channel_terms, results, var, gamma, total, moment, gaps, count, epsilon)
    engine.map(_input_slope, out[0], x, grad, mean, *terms)
    pairs = zip((0.0, 0.0, grad_gamma, total), parameters, strict=True)
    sources: list[Any] = [one for one, given in pairs if given is not None]
    for target, source in zip(out[1:], sources, strict=True):
        engine.copy(target.reshape(total.shape), source)


def _infer(x: Array, *parameters: Any, axis: Axes, epsilon: float) -> Like:
    for name, given in zip(("mean", "var", "gamma", "beta"), parameters, strict=True):
        if given is not None:
            require_shape(name, given.shape, _parameter_shape(x.shape, axis))
    return Like(x.shape, x.dtype)


def _domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", min_rank=1)
    several = [(0, len(shape) - 1)] if len(shape) > 2 else []
    one = _parameter_shape(shape, pick.arg("axis", [-1, *range(len(shape)), *several]))
    gamma = one if pick.has("gamma") else None
    return [shape, one, one, gamma, one if gamma is not None and pick.has("beta") else None]


def _follow_flags(named: dict[str, Any]) -> None:
    """ND4J passes gamma and beta only when their flags are set."""
    given = [named.pop(name) for name in ("gamma", "beta") if name in named]
    wanted = [name for name in ("gamma", "beta") if named.pop(f"use_{name}")]
    if len(given) < len(wanted):
        raise OpError(f"its flags call for {' and '.join(wanted)} among the inputs", VALIDATION)
    named.update(zip(wanted, given, strict=False))


BATCHNORM = declare(
    batchnorm,
    synonyms=("batch_norm",),
    inputs={
        "x": FLOAT,
        "mean": FLOAT,
        "var": FLOAT.within(0, math.inf),
        "gamma": FLOAT.optional,
        "beta": FLOAT.optional,
    },
    args={"axis": AxisSet(-1), "epsilon": Real(1e-5, low=0, samples=(1e-3, 1.0))},
    nd4j=Positional(
        targs="epsilon", iargs="use_gamma use_beta *axis", adapt=_follow_flags, floats_only=True
    ),
    promote=promotion.none_allowed,
    infer=_infer,
    backward_stable=True,
    unspecified={"an infinite gain": Corner(_has_infinite_gain, spreading)},
    kernel=_batchnorm,
    domain=_domain,
    flops=lambda x, *parameters, **args: 3 * x.size,
)
# With the statistics held fixed this is not the derivative, so it is no op's true gradient.
backward(BATCHNORM, batchnorm_bp, _batchnorm_bp, gradient_of=None, promote=promotion.none_allowed)


_LEAST_EPSILON = 1.001e-5  # cuDNN's, to which TensorFlow and ND4J raise a smaller one.


def _infer_fused(x: Array, gamma: Array, beta: Array, mean: Any, var: Any, **args: Any) -> Any:
    require_rank("x", x.shape, 4, 4)
    if not args["training"] and var is None:
        raise OpError("needs mean and var, unless it is training", VALIDATION)
    axis = args["data_format"].index("c")
    y = _infer(x, mean, var, gamma, beta, axis=axis, epsilon=args["epsilon"])
    return [y, *[Like(gamma.shape, x.dtype)] * 2]


def _fused(engine: Engine, out: list[Array], *inputs: Any, **args: Any) -> None:
    x, gamma, beta, mean, var = inputs
    axis = args["data_format"].index("c")
    if args["training"]:
        mean, spread = mean_and_spread(engine, x, _other_axes(x, axis))
        count = float(term_count(x, _other_axes(x, axis)))
        var = mapped(engine, per_term, spread, count)
        engine.copy(out[1].reshape(mean.shape), mean)
        engine.map(per_term, out[2].reshape(mean.shape), spread, max(count - 1, 1.0))
    else:
        engine.copy(out[1], 0)
        engine.copy(out[2], 0)
    _batchnorm(engine, out[0], x, mean, var, gamma, beta, axis=axis, epsilon=args["epsilon"])


def _fused_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", 4, 4, low=1)
    one = (shape[pick.arg("data_format").index("c")],)
    return [shape, one, one, *[None if pick.arg("training") else one] * 2]


def _has_infinite_fused_gain(x: Array, gamma: Array, *_: Any, data_format: str, **__: Any) -> Any:
    return [np.isinf(gamma).reshape(_channel_shape(x.shape, data_format.index("c"))), False, False]


@op(
    inputs={
        "x": FLOAT,
        "gamma": FLOAT,
        "beta": FLOAT,
        "mean": FLOAT.optional,
        "var": FLOAT.within(0, math.inf).optional,
    },
    args={
        "data_format": Choice("nhwc", among=("nhwc", "nchw")),
        "training": Flag(True),
        "epsilon": Real(1e-3, low=_LEAST_EPSILON, samples=(1.0,)),
    },
    nd4j=Positional(
        targs="[epsilon]",
        iargs="data_format training",
        defaults={"epsilon": 1e-3},
        adapt=lambda named: named.update(epsilon=max(named["epsilon"], _LEAST_EPSILON)),
    ),
    infer=_infer_fused,
    backward_stable=True,
    unspecified={"an infinite gain": Corner(_has_infinite_fused_gain, spreading)},
    kernel=_fused,
    domain=_fused_domain,
    flops=lambda x, *_, training, **__: (7 if training else 3) * x.size,
)
def fused_batch_norm(
    x: Array, gamma: Array, beta: Array, mean: Any, var: Any, **args: Any
) -> list[Array]:
    """`batchnorm` of images by their own statistics, their mean, and their unbiased variance.

    Without `training` it uses the given `mean` and `var`, and the last two results are zeros.
    """
    axis, statistics = args["data_format"].index("c"), [np.zeros(gamma.shape)] * 2
    if args["training"]:
        over = _other_axes(x, axis)
        mean, var, count = x.mean(over), variance(x, over).reshape(gamma.shape), term_count(x, over)
        statistics = [mean, var * (count / max(count - 1, 1))]
    return [batchnorm(x, mean, var, gamma, beta, axis=axis, epsilon=args["epsilon"]), *statistics]
