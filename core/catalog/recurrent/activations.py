"""The activations that ONNX and ND4J let a recurrent layer choose, with their slopes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Scalar
from nd4py.core.catalog.activation.smooth import log_one_plus_exp, logistic
from nd4py.core.catalog.elementwise.unary import clamp
from nd4py.core.declare import Arg
from nd4py.core.declare.elementwise import Formula
from nd4py.core.errors import OpError, require, suggestion
from nd4py.core.oracle import special
from nd4py.core.oracle.followed import FUNCTION_ROUNDINGS, Followed


def _saturating(function: Callable[[Array], Array]) -> Callable[[Any], Any]:
    """One step with an absolute error too: kernels take tanh and sigmoid from one another."""
    step = special.special_function(FUNCTION_ROUNDINGS)(function)

    def activation(x: Any) -> Any:
        y = step(x)
        return y.with_more(2 * y.rounding.unit) if isinstance(y, Followed) else y

    return activation


tanh = _saturating(np.tanh)
sigmoid = _saturating(lambda x: 1 / (1 + np.exp(-x)))
_softsign = _saturating(lambda x: x / (1 + np.abs(x)))
_softplus = _saturating(special.softplus)
_expm1 = _saturating(np.expm1)


def is_positive(x: Any) -> Any:
    """1 or 0. Unlike a comparison, it is unsure where `x` is within its error of zero."""
    return np.maximum(np.sign(x), 0)


class _Kind(NamedTuple):
    value: Formula
    slope: Formula
    """Both take x and then two numbers."""
    defaults: tuple[float, ...] = ()
    """One for each number that it uses, as in ONNX."""


# In the order of ND4J's codes.
KINDS = {
    "tanh": _Kind(
        Formula(lambda x, a, b: tanh(x), lambda x, a, b: math.tanh(x)),
        Formula(lambda x, a, b: 1 - np.square(tanh(x)), lambda x, a, b: 1.0 - math.tanh(x) ** 2),
    ),
    "relu": _Kind(
        Formula(lambda x, a, b: np.maximum(x, 0), lambda x, a, b: 0.0 if x < 0.0 else x),
        Formula(lambda x, a, b: is_positive(x), lambda x, a, b: 1.0 if x > 0.0 else 0.0),
    ),
    "sigmoid": _Kind(
        Formula(lambda x, a, b: sigmoid(x), lambda x, a, b: logistic(x)),
        Formula(
            lambda x, a, b: (y := sigmoid(x)) * (1 - y),
            lambda x, a, b: logistic(x) * (1.0 - logistic(x)),
        ),
    ),
    "affine": _Kind(
        Formula(lambda x, a, b: a * x + b, lambda x, a, b: a * x + b),
        Formula(lambda x, a, b: np.full(x.shape, a), lambda x, a, b: a),
        (1.0, 0.0),
    ),
    "leaky_relu": _Kind(
        Formula(
            lambda x, a, b: np.maximum(x, 0) + a * np.minimum(x, 0),
            lambda x, a, b: a * x if x < 0.0 else x,
        ),
        Formula(
            lambda x, a, b: a + (1 - a) * is_positive(x), lambda x, a, b: 1.0 if x > 0.0 else a
        ),
        (0.01,),
    ),
    "thresholded_relu": _Kind(
        Formula(
            lambda x, a, b: np.maximum(x, a) * is_positive(x - a),
            lambda x, a, b: 0.0 if x <= a else x,
        ),
        Formula(lambda x, a, b: is_positive(x - a), lambda x, a, b: 1.0 if x > a else 0.0),
        (1.0,),
    ),
    "scaled_tanh": _Kind(
        Formula(lambda x, a, b: a * tanh(b * x), lambda x, a, b: a * math.tanh(b * x)),
        Formula(
            lambda x, a, b: a * b * (1 - np.square(tanh(b * x))),
            lambda x, a, b: a * b * (1.0 - math.tanh(b * x) ** 2),
        ),
        (1.0, 1.0),
    ),
    "hard_sigmoid": _Kind(
        Formula(
            lambda x, a, b: np.clip(a * x + b, 0, 1), lambda x, a, b: clamp(a * x + b, 0.0, 1.0)
        ),
        Formula(
            lambda x, a, b: a * is_positive(0.5 - np.abs(a * x + b - 0.5)),
            lambda x, a, b: a if abs(a * x + b - 0.5) < 0.5 else 0.0,
        ),
        (0.2, 0.5),
    ),
    "elu": _Kind(
        Formula(
            lambda x, a, b: np.maximum(x, 0) + a * _expm1(np.minimum(x, 0)),
            lambda x, a, b: x if x > 0.0 else a * math.expm1(x),
        ),
        Formula(
            lambda x, a, b: (a + (1 - a) * is_positive(x)) * (1 + _expm1(np.minimum(x, 0))),
            lambda x, a, b: 1.0 if x > 0.0 else a * math.exp(x),
        ),
        (1.0,),
    ),
    "softsign": _Kind(
        Formula(lambda x, a, b: _softsign(x), lambda x, a, b: x / (1.0 + abs(x))),
        Formula(
            lambda x, a, b: np.square(1 - np.abs(_softsign(x))),
            lambda x, a, b: (1.0 / (1.0 + abs(x))) ** 2,
        ),
    ),
    "softplus": _Kind(
        Formula(lambda x, a, b: _softplus(x), lambda x, a, b: log_one_plus_exp(x)),
        Formula(lambda x, a, b: sigmoid(x), lambda x, a, b: logistic(x)),
    ),
}


class Activation(NamedTuple):
    """One activation with its numbers, for arrays and as scalar functions."""

    value: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    scalar: Scalar
    scalar_slope: Scalar


@cache
def activation(word: str) -> Activation:
    """The activation of a word that `Activations` has checked."""
    name, *numbers = word.split(":")
    kind, (a, b, *_) = KINDS[name], (*map(float, numbers), 0.0, 0.0)

    def bound(function: Callable[..., Any]) -> Callable[[Any], Any]:
        return lambda x: function(x, a, b)

    formulas = kind.value.reference, kind.slope.reference, kind.value.scalar, kind.slope.scalar
    return Activation(*map(bound, formulas))


@dataclass(frozen=True)
class Activations(Arg):
    """As many activations as the default has, or with `each_way`, that many for each direction."""

    each_way: bool = False

    def convert(self, value: Any) -> tuple[str, ...]:
        words = value.split(",") if isinstance(value, str) else value
        counts = [len(self.default), 2 * len(self.default)][: 1 + self.each_way]
        if not isinstance(words, list | tuple) or len(words) not in counts:
            raise OpError(f"must be {' or '.join(map(str, counts))} names, not {value!r}")
        return tuple(_canonical(str(word)) for word in words)

    def describe(self) -> str:
        return f"{len(self.default)} of {', '.join(KINDS)}; numbers follow as in `elu:0.5`"


def name_of(written: str) -> str:
    """Our name for an activation, which ONNX writes as in `LeakyRelu`."""
    for name in KINDS:
        if name.replace("_", "") == written.strip().lower().replace("_", ""):
            return name
    raise OpError(f"has no {written!r}{suggestion(written, KINDS) or '; use ' + ', '.join(KINDS)}")


def _canonical(word: str) -> str:
    written, *numbers = word.split(":")
    name = name_of(written)
    defaults = KINDS[name].defaults
    require(
        len(numbers) <= len(defaults), f"has {word!r}, but {name} takes {len(defaults)} numbers"
    )
    try:
        values = *map(float, numbers), *defaults[len(numbers) :]
    except ValueError:
        raise OpError(f"has {word!r}, where only numbers may follow a colon") from None
    return ":".join([name, *map(str, values)])
