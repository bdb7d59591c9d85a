"""Steps of training that run on every target, but are too narrow in use for the catalog.

Each is one kernel, so it rounds once.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.catalog.conv_pool.convolution import plan_convolution
from nd4py.core.catalog.conv_pool.family import write_grad_bias
from nd4py.core.declare import FLOAT, Op, Real, find_op


def _pointwise(inputs: str, args: str, scalar: Scalar, reference: Callable[..., Any]) -> Op:
    def kernel(engine: Engine, out: Array, *arrays: Array, **numbers: float) -> None:
        engine.map(scalar, out, *arrays, *numbers.values())

    return Op(
        name=scalar.__name__.lstrip("_"),
        family="network",
        inputs=dict.fromkeys(inputs.split(), FLOAT),
        args=dict.fromkeys(args.split(), Real()),
        reference=reference,
        kernel=kernel,
        elementwise=True,
    )


def _blend(old: Any, new: Any, keep: float, take: float) -> Any:
    return keep * old + take * new


def _variance(log10stdev: float) -> float:
    return math.exp(4.605170185988092 * log10stdev)  # 2 ln 10


def _blend_log10stdev(old: float, variance: float, decay: float) -> float:
    return math.log(_blend(_variance(old), variance, decay, 1.0 - decay)) / 4.605170185988092


def _tanh_slope(y: Any, grad: Any) -> Any:
    """The gradient of tanh, from its output `y`, so that the input need not be kept."""
    return grad * (1.0 - y * y)


def _parameter_gradients(
    engine: Engine, out: list[Array], x: Array, w: Array, bias: Array, grad: Array, **args: Any
) -> None:
    plan = plan_convolution(x.shape, w.shape, **args)
    engine.convolve_weight_grad(out[0], x, grad, plan.geometry.window)
    write_grad_bias(engine, out[1], grad)


TANH_SLOPE = _pointwise("y grad", "", _tanh_slope, _tanh_slope)
BLEND = _pointwise("old new", "keep take", _blend, _blend)
VARIANCE = _pointwise("log10stdev", "", _variance, lambda log10stdev: 100**log10stdev)
BLEND_LOG10STDEV = _pointwise(
    "old variance",
    "decay",
    _blend_log10stdev,
    lambda old, variance, decay: np.log10(decay * 100**old + (1 - decay) * variance) / 2,
)

_CONV2D_BP = find_op("conv2d_bp")
CONV2D_PARAMETERS_BP = replace(
    _CONV2D_BP,
    name="conv2d_parameters_bp",
    summary="`conv2d_bp` less the gradient of x, for nchw and oihw.",
    infer=lambda *inputs, **args: _CONV2D_BP.infer(*inputs, **args)[1:],
    reference=lambda *inputs, **args: _CONV2D_BP.reference(*inputs, **args)[1:],
    kernel=_parameter_gradients,
)
