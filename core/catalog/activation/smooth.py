"""Activations made of exponentials and other smooth functions."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.declare import FLOAT, NUMBER, Flag, Positional, Real
from nd4py.core.declare.corners import Corner, one_of, spreading
from nd4py.core.declare.elementwise import Elementwise, Formula
from nd4py.core.declare.gradients import backward
from nd4py.core.oracle import leeway, special

family = Elementwise("activation")
unary = family.unary

_INFINITY_TIMES_ZERO = {
    "-inf, where the formula multiplies it by 0": Corner(
        lambda x, *_, **__: x == -np.inf, one_of(np.nan, 0)
    )
}


def logistic(x: float) -> float:
    return 1.0 / (1.0 + math.exp(-x))


def log_one_plus_exp(x: float) -> float:
    return (x if x > 0.0 else 0.0) + math.log1p(math.exp(-abs(x)))


def _tanh_gradient(x: Array, grad: Array) -> Array:
    # As 1 / cosh², it has twice the error of a library function near 0 too.
    slope = special.blurred(1 - np.square(np.tanh(x)), roundings_of_one=4)
    return leeway.unless_overflowing(grad * slope, np.abs, grad)


def _softsign_gradient(x: Array, grad: Array) -> Array:
    # From the output it is (1 - |y|)², and that difference cancels.
    rest = special.blurred(1 / (1 + np.abs(x)), roundings_of_one=1)
    return grad * rest * rest


def _elu_slope(x: Array) -> Array:
    # From the output it is y / alpha + 1, and that sum cancels.
    return special.blurred(np.exp(x), roundings_of_one=4)


def _tanh_slope(x: float, grad: float) -> float:
    y = math.tanh(x)
    return grad * (1.0 - y * y)


def _sigmoid_slope(x: float, grad: float) -> float:
    y = logistic(x)
    return grad * y * (1.0 - y)


def _silu_slope(x: float, grad: float) -> float:
    y = logistic(x)
    return grad * y * (1.0 + x * (1.0 - y))


def _silu_gradient(x: Array, grad: Array) -> Array:
    y = special.sigmoid(x)
    return leeway.unless_overflowing(grad * y * (1 + x * (1 - y)), np.multiply, x, grad)


def _mish_slope(x: float, grad: float) -> float:
    gate = math.tanh(log_one_plus_exp(x))
    return grad * (gate + x * (logistic(x) * (1.0 - gate * gate)))


def _mish_gradient(x: Array, grad: Array) -> Array:
    gate = np.tanh(special.softplus(x))
    return grad * (gate + x * (special.sigmoid(x) * (1 - np.square(gate))))


unary(
    "tanh",
    "The hyperbolic tangent.",
    np.tanh,
    lambda x: math.tanh(x),
    gradients=[Formula(_tanh_gradient, _tanh_slope)],
    gradient_synonyms="TanhGrad",
)
unary(
    "rectifiedtanh",
    "max(0, tanh(x))",
    lambda x: np.maximum(np.tanh(x), 0),
    lambda x: 0.0 if x < 0.0 else math.tanh(x),
    gradients=[
        Formula(
            lambda x, grad: np.where(x > 0, _tanh_gradient(x, grad), 0.0),
            lambda x, grad: _tanh_slope(x, grad) if x > 0.0 else 0.0,
        )
    ],
)
# LeCun's scaled tanh, and the weight of the fourth power in its rational approximation.
_HEIGHT, _QUARTIC = 1.7159, 1.41645


def _denominator(y: Any) -> Any:
    return 1 + y + y**2 + _QUARTIC * y**4


def _rational_gradient(x: Array, grad: Array) -> Array:
    y = 2 / 3 * np.abs(x)
    slope = (1 + 2 * y + 4 * _QUARTIC * y**3) / _denominator(y) ** 2
    return _HEIGHT * 2 / 3 * np.where(np.isinf(x), 0.0, slope) * grad


def _rational_share(y: float) -> float:
    return 1.0 / (1.0 + y * (1.0 + y * (1.0 + _QUARTIC * y * y)))


def _rational_slope(x: float, grad: float) -> float:
    y = abs(x) * (2.0 / 3.0)
    share = _rational_share(y)
    slope = 0.0 if share == 0.0 else (1.0 + y * (2.0 + 4.0 * _QUARTIC * y * y)) * share * share
    return _HEIGHT * (2.0 / 3.0) * slope * grad


unary(
    "rationaltanh",
    "1.7159 * sign(y) * (1 - 1 / (1 + |y| + y² + 1.41645 y⁴)), for y = 2x / 3.",
    lambda x: _HEIGHT * np.sign(x) * (1 - 1 / _denominator(2 / 3 * np.abs(x))),
    lambda x: math.copysign(_HEIGHT * (1.0 - _rational_share(abs(x) * (2.0 / 3.0))), x),
    gradients=[Formula(_rational_gradient, _rational_slope)],
)
unary(
    "sigmoid expit",
    "1 / (1 + exp(-x))",
    special.sigmoid,
    logistic,
    gradients=[
        Formula(
            lambda x, grad: grad * special.sigmoid(x) * (1 - special.sigmoid(x)), _sigmoid_slope
        )
    ],
)
unary(
    "softplus",
    "log(1 + exp(x))",
    special.softplus,
    log_one_plus_exp,
    gradients=[
        Formula(lambda x, grad: grad * special.sigmoid(x), lambda x, grad: grad * logistic(x))
    ],
    gradient_synonyms="SoftplusGrad",
)
unary(
    "log_sigmoid logsigmoid",
    "log(sigmoid(x))",
    lambda x: -special.softplus(-x),
    lambda x: -log_one_plus_exp(-x),
    gradients=[
        Formula(lambda x, grad: grad * special.sigmoid(-x), lambda x, grad: grad * logistic(-x))
    ],
)
unary(
    "silu swish",
    "x * sigmoid(x)",
    lambda x: x * special.sigmoid(x),
    lambda x: x * logistic(x),
    unspecified=_INFINITY_TIMES_ZERO,
    gradients=[Formula(_silu_gradient, _silu_slope)],
)
family.declare(
    "swiglu",
    "silu(gate) * x",
    lambda gate, x: gate * special.sigmoid(gate) * x,
    lambda gate, x: gate * logistic(gate) * x,
    inputs={"gate": FLOAT, "x": FLOAT},
    unspecified=_INFINITY_TIMES_ZERO,
    gradients=[
        Formula(
            lambda gate, x, grad: _silu_gradient(gate, grad * x),
            lambda gate, x, grad: _silu_slope(gate, grad * x),
        ),
        Formula(
            lambda gate, x, grad: gate * special.sigmoid(gate) * grad,
            lambda gate, x, grad: gate * logistic(gate) * grad,
        ),
    ],
)
unary(
    "mish",
    "x * tanh(softplus(x))",
    lambda x: x * np.tanh(special.softplus(x)),
    lambda x: x * math.tanh(log_one_plus_exp(x)),
    unspecified=_INFINITY_TIMES_ZERO,
    gradients=[Formula(_mish_gradient, _mish_slope)],
)
unary(
    "softsign",
    "x / (1 + |x|)",
    lambda x: x / (1 + np.abs(x)),
    lambda x: x / (1.0 + abs(x)),
    gradients=[
        Formula(
            _softsign_gradient,
            lambda x, grad: grad / (1.0 + abs(x)) / (1.0 + abs(x)),
        )
    ],
    gradient_synonyms="SoftsignGrad",
)
unary(
    "cube",
    "x³",
    lambda x: x * x * x,
    lambda x: x * x * x,
    x=NUMBER,
    gradients=[Formula(lambda x, grad: 3 * x * x * grad, lambda x, grad: 3.0 * x * x * grad)],
)
unary(
    "elu",
    "x where it is positive, and alpha * (exp(x) - 1) elsewhere.",
    lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    lambda x, alpha: x if x > 0.0 else alpha * math.expm1(x),
    args={"alpha": Real(1.0, samples=(0.5,))},
    gradients=[
        Formula(
            lambda x, grad, alpha: np.where(x >= 0, grad, grad * alpha * _elu_slope(x)),
            lambda x, grad, alpha: grad if x >= 0.0 else grad * alpha * math.exp(x),
        )
    ],
)

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
unary(
    "selu",
    "The ELU, scaled so that it keeps a unit variance.",
    lambda x: _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)),
    lambda x: _SELU_SCALE * (x if x > 0.0 else _SELU_ALPHA * math.expm1(x)),
    gradients=[
        Formula(
            lambda x, grad: _SELU_SCALE * np.where(x > 0, grad, _SELU_ALPHA * _elu_slope(x) * grad),
            lambda x, grad: _SELU_SCALE * (grad if x > 0.0 else _SELU_ALPHA * math.exp(x) * grad),
        )
    ],
)

_HALF_ROOT, _TANH_SCALE, _CUBIC = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715


def _gelu_gate(x: Array, approximate: bool) -> Array:
    """Twice the normal distribution function, less one."""
    if not approximate:
        # The usual rational approximation of erf, as in PyTorch, is as far off near 0 as near 1.
        return special.blurred(special.erf(x * _HALF_ROOT), roundings_of_one=6)
    near = np.clip(x, -20, 20)
    return np.tanh(_TANH_SCALE * (near + _CUBIC * near * near * near))


def _gelu_gradient(x: Array, grad: Array, approximate: bool) -> Array:
    gate, near = _gelu_gate(x, approximate), np.clip(x, -40, 40)
    if approximate:
        slope = (1 - gate * gate) * _TANH_SCALE * (1 + 3 * _CUBIC * near * near)
    else:
        slope = _TANH_SCALE * np.exp(-0.5 * near * near)
    return grad * 0.5 * (1 + gate + x * slope)


def _gelu(x: float) -> float:
    return 0.5 * x * (1.0 + math.erf(x * _HALF_ROOT))


def _gelu_slope(x: float, grad: float) -> float:
    density = _TANH_SCALE * math.exp(-0.5 * x * x)
    return grad * 0.5 * (1.0 + math.erf(x * _HALF_ROOT) + x * density)


def _gelu_by_tanh(x: float) -> float:
    return x * logistic(2.0 * _TANH_SCALE * x * (1.0 + _CUBIC * x * x))


def _gelu_by_tanh_slope(x: float, grad: float) -> float:
    square = 1600.0 if x * x > 1600.0 else x * x
    gate = logistic(2.0 * _TANH_SCALE * x * (1.0 + _CUBIC * square))
    inner_slope = 2.0 * _TANH_SCALE * (1.0 + 3.0 * _CUBIC * square)
    return grad * (gate + x * (gate * (1.0 - gate) * inner_slope))


def _either(exact: Any, by_tanh: Any) -> Any:
    def kernel(engine: Engine, out: Array, *arrays: Array, approximate: bool) -> None:
        engine.map(by_tanh if approximate else exact, out, *arrays)

    return kernel


# A cube or a doubled x may overflow there. What stays finite must be right.
_VAST = {
    "an x whose square overflows float32": Corner(
        lambda x, *_, **__: np.abs(x) >= 2.0**64, spreading
    )
}
backward(
    unary(
        "gelu",
        "x times the normal distribution function of x, or its approximation by tanh.",
        lambda x, approximate: 0.5 * x * (1 + _gelu_gate(x, approximate)),
        _gelu,
        args={"approximate": Flag()},
        nd4j=Positional(iargs="[approximate]"),
        kernel=_either(_gelu, _gelu_by_tanh),
        unspecified=_VAST,
    ),
    _gelu_gradient,
    _either(_gelu_slope, _gelu_by_tanh_slope),
    summary="The gradient of `gelu`.",
    unspecified=_VAST,
    elementwise=True,
)
