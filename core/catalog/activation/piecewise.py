"""Activations made of straight pieces. At a kink, gradients take ND4J's side.

Where libraries take different sides, a kernel may take either.
"""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank, resized
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.catalog.elementwise.unary import clamp
from nd4py.core.declare import FLOAT, NUMBER, Like, Positional, Real, declare
from nd4py.core.declare.elementwise import Elementwise, Formula, keeping_integers
from nd4py.core.declare.gradients import backward
from nd4py.core.errors import require
from nd4py.core.oracle.gradient.kinks import between_slopes

family = Elementwise("activation")
unary = family.unary

_ABOVE = Formula(
    lambda x, grad, cutoff: np.where(x > cutoff, grad, 0.0),
    lambda x, grad, cutoff: grad if x > cutoff else 0.0,
)
# These cutoffs are exact in every float dtype, so no input lies between them and their rounding.
_CUTOFF = {"cutoff": Real(0.0, samples=(1.0, -0.5))}


def _floored(x: Array, cutoff: float) -> Array:
    return np.maximum(x, cutoff if dtypes.is_float(x.dtype) else dtypes.convert(cutoff, x.dtype))


unary(
    "relu",
    "max(x, cutoff): a floor, not a slope. NaN stays NaN.",
    _floored,
    lambda x, cutoff: cutoff if x < cutoff else x,
    x=NUMBER,
    args=_CUTOFF,
    gradients=[_ABOVE],
    gradient_synonyms="ReluGrad",
)
unary(
    "relu6",
    "min(max(x, cutoff), 6)",
    lambda x, cutoff: np.clip(x, cutoff, 6),
    lambda x, cutoff: clamp(x, cutoff, 6.0),
    args=_CUTOFF,
    nd4j=keeping_integers(targs="[cutoff]"),
    gradients=[
        Formula(
            lambda x, grad, cutoff: np.where((x > cutoff) & (x < 6), grad, 0.0),
            lambda x, grad, cutoff: grad if (x > cutoff) & (x < 6.0) else 0.0,
        )
    ],
)
unary(
    "thresholdedrelu",
    "0 where x is at most the threshold, and x elsewhere.",
    lambda x, threshold: np.where(x <= threshold, 0.0, x),
    lambda x, threshold: 0.0 if x <= threshold else x,
    args={"threshold": _CUTOFF["cutoff"]},
    nd4j=keeping_integers(targs="[threshold]"),
    gradients=[_ABOVE],
)

_LEAKY = Formula(
    lambda x, alpha: np.where(x < 0, alpha * x, x), lambda x, alpha: alpha * x if x < 0.0 else x
)
unary(
    "lrelu leaky_relu LeakyRelu",
    "alpha * x where x is negative, and x elsewhere.",
    *_LEAKY,
    args={"alpha": Real(0.01, samples=(0.2, 1.5))},
    gradient_nearest=between_slopes,
    gradients=[
        Formula(
            lambda x, grad, alpha: np.where(x < 0, alpha * grad, grad),
            lambda x, grad, alpha: alpha * grad if x < 0.0 else grad,
        )
    ],
)


def _share_slopes(named: dict[str, Any]) -> None:
    """ND4J has one slope for each position of a batch item, less the axes that share theirs."""
    x, alpha = named["x"], named["alpha"]
    require_rank("x", x.shape, 2)
    shared = {axis + x.ndim - 1 if axis <= 0 else axis for axis in named.pop("shared", ())}
    require(shared <= set(range(1, x.ndim)), f"shared axes must be from 1 to {x.ndim - 1}")
    shape = tuple(1 if axis in shared else x.shape[axis] for axis in range(1, x.ndim))
    require(alpha.size == prod(shape), f"alpha must have {prod(shape)} elements, not {alpha.size}")
    named["alpha"] = alpha.reshape(shape)


family.declare(
    "prelu",
    "alpha * x where x is negative, and x elsewhere, with learned slopes that broadcast.",
    *_LEAKY,
    inputs={"x": FLOAT, "alpha": FLOAT},
    nd4j=Positional(iargs="*shared", adapt=_share_slopes),
    gradient_nearest=between_slopes,
    gradients=[
        Formula(
            lambda x, alpha, grad: np.where(x < 0, alpha * grad, grad),
            lambda x, alpha, grad: alpha * grad if x < 0.0 else grad,
        ),
        Formula(
            lambda x, alpha, grad: np.where(x < 0, x * grad, 0.0),
            lambda x, alpha, grad: x * grad if x < 0.0 else 0.0,
        ),
    ],
)
unary(
    "hardtanh",
    "x, limited to the range from -1 to 1.",
    lambda x: np.clip(x, -1, 1),
    lambda x: clamp(x, -1.0, 1.0),
    gradient_nearest=between_slopes,
    gradients=[
        Formula(
            lambda x, grad: np.where(np.abs(x) <= 1, grad, 0.0),
            lambda x, grad: grad if abs(x) <= 1.0 else 0.0,
        )
    ],
)
unary(
    "hardsigmoid",
    "x / divisor + 1/2, limited to the range from 0 to 1.",
    lambda x, divisor: np.clip(x / divisor + 0.5, 0, 1),
    lambda x, divisor: clamp(x * (1.0 / divisor) + 0.5, 0.0, 1.0),
    args={"divisor": Real(5.0, low=1, samples=(6.0,))},
    nd4j=None,
    gradient_nearest=between_slopes,
    gradients=[
        Formula(
            lambda x, grad, divisor: np.where(np.abs(x) <= divisor / 2, grad / divisor, 0.0),
            lambda x, grad, divisor: grad * (1.0 / divisor) if abs(x) <= 0.5 * divisor else 0.0,
        )
    ],
)
unary(
    "hardswish",
    "x * relu6(x + 3) / 6",
    lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    lambda x: x * (clamp(x + 3.0, 0.0, 6.0) / 6.0),
    gradient_nearest=between_slopes,
    gradients=[
        Formula(
            lambda x, grad: np.where(x <= -3, 0.0, np.where(x >= 3, grad, grad * (x / 3 + 0.5))),
            lambda x, grad: 0.0 if x <= -3.0 else grad if x >= 3.0 else grad * (x / 3.0 + 0.5),
        )
    ],
)


def _doubled(x: Array) -> Like:
    require_rank("x", x.shape, 1)
    return Like(resized(x.shape, -1, 2 * x.shape[-1]), x.dtype)


def _crelu(engine: Engine, out: Array, x: Array) -> None:
    halves = out[..., : x.shape[-1]], out[..., x.shape[-1] :]
    engine.map(lambda x: (0.0 if x < 0.0 else x, 0.0 if x > 0.0 else -x), halves, x)


def _crelu_bp(engine: Engine, out: Array, x: Array, grad: Array) -> None:
    halves = grad[..., : x.shape[-1]], grad[..., x.shape[-1] :]
    engine.map(lambda x, up, down: up if x > 0.0 else -down if x < 0.0 else 0.0, out, x, *halves)


def crelu(x: Array) -> Array:
    """relu(x) and relu(-x), joined along the last axis."""
    return np.maximum(np.concatenate([x, -x], axis=-1), 0)


def crelu_bp(x: Array, grad: Array) -> Array:
    up, down = np.split(grad, 2, axis=-1)
    return np.where(x > 0, up, np.where(x < 0, -down, 0.0))


CRELU = declare(
    crelu,
    inputs={"x": FLOAT},
    nd4j=keeping_integers(),
    infer=_doubled,
    kernel=_crelu,
    domain=lambda pick: [pick.shape("x", min_rank=1)],
)
backward(CRELU, crelu_bp, _crelu_bp)
