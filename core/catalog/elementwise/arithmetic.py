"""Arithmetic on two arrays that broadcast together. Integers wrap."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends import folds
from nd4py.core.declare import ANY, FLOAT, NUMBER, Positional, Real, promotion
from nd4py.core.declare.corners import Corner, among
from nd4py.core.declare.elementwise import Elementwise, Formula, binary_front
from nd4py.core.declare.positional import empty_fits_anything
from nd4py.core.oracle.gradient.ties import shared_among_ties, ties_across

family = Elementwise("elementwise")
binary = family.binary

_PASSED = Formula(lambda x, y, grad: grad, lambda x, y, grad: grad)
_NEGATED = Formula(lambda x, y, grad: -grad, lambda x, y, grad: -grad)
_NOTHING = Formula(lambda x, y, grad: np.zeros_like(grad), lambda x, y, grad: 0.0)


def _swapped(formula: Formula) -> Formula:
    """The gradient of the same function with its operands exchanged."""
    reference, scalar = formula
    return Formula(lambda x, y, grad: reference(y, x, grad), lambda x, y, grad: scalar(y, x, grad))


def _y_may_be_a_mask(named: dict[str, Any]) -> None:
    empty_fits_anything(named)
    if named["y"].dtype == dtypes.BOOL:
        named["y"] = named["y"].view(dtypes.UINT8)


_ARITHMETIC: dict[str, Any] = {"x": NUMBER, "nd4j": Positional(adapt=_y_may_be_a_mask)}
binary("add", "x + y", np.add, folds.add, gradients=[_PASSED, _PASSED], **_ARITHMETIC)
binary(
    "subtract sub",
    "x - y",
    np.subtract,
    lambda x, y: x - y,
    gradients=[_PASSED, _NEGATED],
    **_ARITHMETIC,
)
binary(
    "reversesubtract rsub",
    "y - x",
    lambda x, y: y - x,
    lambda x, y: y - x,
    gradients=[_NEGATED, _PASSED],
    **_ARITHMETIC,
)

_TIMES_OTHER = Formula(lambda x, y, grad: y * grad, lambda x, y, grad: y * grad)
binary(
    "multiply mul",
    "x * y",
    np.multiply,
    folds.multiply,
    gradients=[_TIMES_OTHER, _swapped(_TIMES_OTHER)],
    **_ARITHMETIC,
)

_TWICE_THE_GAP = Formula(
    lambda x, y, grad: 2 * (x - y) * grad, lambda x, y, grad: 2.0 * (x - y) * grad
)
binary(
    "squaredsubtract squareddifference",
    "(x - y)²",
    lambda x, y: (x - y) * (x - y),
    lambda x, y: (x - y) * (x - y),
    gradients=[_TWICE_THE_GAP, _swapped(_TWICE_THE_GAP)],
    **_ARITHMETIC,
)
binary(
    "assign set copy",
    "y, broadcast against x.",
    lambda x, y: np.broadcast_to(y, np.broadcast_shapes(x.shape, y.shape)),
    lambda x, y: y,
    x=ANY,
    gradients=[_NOTHING, _PASSED],
)
family.declare(
    "axpy",
    "alpha * x + y",
    lambda x, y, alpha: alpha * x + y,
    lambda x, y, alpha: alpha * x + y,
    inputs={"x": FLOAT, "y": FLOAT},
    args={"alpha": Real(1.0, samples=(2.0, -0.3))},
    nd4j=Positional(inputs="x y [alpha]", targs="[alpha]"),
)

_BY_NUMERATOR = Formula(lambda x, y, grad: grad / y, lambda x, y, grad: grad / y)
_BY_DENOMINATOR = Formula(
    lambda x, y, grad: -grad * (x / y / y), lambda x, y, grad: -grad * (x / y / y)
)


def _truncated_quotient(x: int, y: int) -> int:
    quotient = x // y
    return quotient + 1 if (x % y != 0) & ((x < 0) != (y < 0)) else quotient


def _truncate_divide(x: Array, y: Array) -> Array:
    return np.trunc(x / y) if dtypes.is_float(x.dtype) else (x - np.fmod(x, y)) // y


def _true_division(
    names: str, summary: str, real: Formula, swap: bool = False, **rest: Any
) -> None:
    """By name, integers divide as floats, as in NumPy. By ND4J's convention they are truncated.

    That is done in integers, since float64 does not hold them all. `real` serves a divisor of 0.
    """

    def reference(x: Array, y: Array) -> Array:
        quotient = real.reference(x, y)
        if dtypes.is_float(x.dtype):
            return quotient
        x, y = (y, x) if swap else (x, y)
        return np.where(y == 0, dtypes.convert(quotient, x.dtype), _truncate_divide(x, y))

    def whole(x: int, y: int, by_zero: int) -> int:
        return by_zero if y == 0 else _truncated_quotient(x, y)

    def kernel(engine: Any, out: Array, x: Array, y: Array) -> None:
        if dtypes.is_float(x.dtype):
            engine.map(real.scalar, out, x, y)
            return
        by_zero = engine.empty(out.shape, x.dtype)
        engine.map(real.scalar, by_zero, x, y)
        engine.map(whole, out, *((y, x) if swap else (x, y)), by_zero)

    front = binary_front(promote=promotion.to_first)
    fields = {"x": NUMBER, "promote": promotion.to_float, "nd4j": front, "kernel": kernel, **rest}
    binary(names, summary, reference, real.scalar, **fields)


for _names in ("divide div true_divide", "realdiv"):
    _true_division(
        _names,
        "x / y",
        Formula(np.divide, lambda x, y: x / y),
        gradients=[_BY_NUMERATOR, _BY_DENOMINATOR],
    )
_true_division(
    "reversedivide rdiv",
    "y / x",
    Formula(lambda x, y: y / x, lambda x, y: y / x),
    swap=True,
    gradients=[_swapped(_BY_DENOMINATOR), _swapped(_BY_NUMERATOR)],
)
_true_division(
    "divide_no_nan",
    "x / y, or 0 where y is 0.",
    Formula(lambda x, y: np.where(y == 0, 0.0, x / y), lambda x, y: 0.0 if y == 0.0 else x / y),
)


def _by_kind(for_floats: Any, for_integers: Any) -> Any:
    """A kernel whose scalar function differs between floats and integers."""

    def kernel(engine: Any, out: Array, x: Array, y: Array) -> None:
        engine.map(for_floats if dtypes.is_float(x.dtype) else for_integers, out, x, y)

    return kernel


def _floored_remainder(x: float, y: float) -> float:
    rest = math.fmod(x, y)
    return rest + y if (rest != 0.0) & ((rest < 0.0) != (y < 0.0)) else rest


def _undefined_quotient(x: Array, y: Array) -> Any:
    return np.isinf(x) | np.isinf(y) if dtypes.is_float(y.dtype) else y == 0


def _by_infinity(got: Array, own: Array, x: Array, y: Array) -> Any:
    """Formulas give NaN, or differ on which side of zero x / inf is. C leaves x / 0 open."""
    return not dtypes.is_float(y.dtype) or np.isnan(got) | (
        np.isfinite(x) & among(got, 0, -1, x, y)
    )


_DIVISION_CORNER = {
    "an infinite float, or an integer divisor of 0": Corner(_undefined_quotient, _by_infinity)
}


def _floor_divide(x: Array, y: Array) -> Array:
    return np.floor(x / y) if dtypes.is_float(x.dtype) else x // y


def _whole_division(names: str, summary: str, reference: Any, *scalars: Any, **rest: Any) -> None:
    kernel = _by_kind(*scalars)
    fields = {"x": NUMBER, "kernel": kernel, "unspecified": _DIVISION_CORNER, **rest}
    binary(names, summary, reference, scalars[0], **fields)


_whole_division(
    "floordiv floor_divide",
    "x / y, rounded down.",
    _floor_divide,
    lambda x, y: math.floor(x / y),
    lambda x, y: x // y,
    gradients=[_NOTHING, _NOTHING],
)
_whole_division(
    "truncatediv",
    "x / y, rounded toward zero.",
    _truncate_divide,
    lambda x, y: math.trunc(x / y),
    _truncated_quotient,
)
_BY_MODULUS = Formula(
    lambda x, y, grad: -grad * np.floor(x / y), lambda x, y, grad: -grad * math.floor(x / y)
)
for _names in ("floormod remainder", "mod"):
    _whole_division(
        _names,
        "The remainder of x / y, with the sign of y.",
        np.remainder,
        _floored_remainder,
        lambda x, y: x % y,
        gradients=[_PASSED, _BY_MODULUS],
    )
_whole_division(
    "reversemod",
    "The remainder of y / x, with the sign of x.",
    lambda x, y: np.remainder(y, x),
    lambda x, y: _floored_remainder(y, x),
    lambda x, y: y % x,
    unspecified={
        name: Corner(
            lambda x, y: _undefined_quotient(y, x),
            lambda got, own, x, y: _by_infinity(got, own, y, x),
        )
        for name in _DIVISION_CORNER
    },
    gradients=[_swapped(_BY_MODULUS), _PASSED],
)
_whole_division(
    "fmod",
    "The remainder of x / y, with the sign of x.",
    np.fmod,
    lambda x, y: math.fmod(x, y),
    lambda x, y: x - _truncated_quotient(x, y) * y if y != 0 else y,
)

# Where the two are equal, the gradient goes to both, as in ND4J.
_IF_LARGER = Formula(
    lambda x, y, grad: np.where(x >= y, grad, 0.0), lambda x, y, grad: grad if x >= y else 0.0
)
binary(
    "maximum",
    "The larger of x and y. NaN propagates.",
    np.maximum,
    folds.larger,
    gradients=[_IF_LARGER, _swapped(_IF_LARGER)],
    gradient_nearest=shared_among_ties(lambda x, y: ties_across(np.max, [x, y])),
    **_ARITHMETIC,
)
binary(
    "minimum",
    "The smaller of x and y. NaN propagates.",
    np.minimum,
    folds.smaller,
    gradients=[_swapped(_IF_LARGER), _IF_LARGER],
    gradient_nearest=shared_among_ties(lambda x, y: ties_across(np.min, [x, y])),
    **_ARITHMETIC,
)


def _integer_power(x: int, y: int) -> int:
    result = x - x + 1
    while y > 0:
        result = result * x if y & 1 else result
        x, y = x * x, y >> 1
    return result


def _power(x: Array, y: Array) -> Array:
    return np.power(x, y if dtypes.is_float(y.dtype) else np.maximum(y, 0))


def _base_gradient(x: Array, y: Array, grad: Array) -> Array:
    """A negative base takes its sign from y itself, as y - 1 may round to another parity."""
    lower = np.where(x < 0, -np.power(-1.0, y) * np.abs(x) ** (y - 1), x ** (y - 1))
    return np.where(y == 0, 0.0, grad * y * lower)


def _base_slope(x: float, y: float, grad: float) -> float:
    sign = -math.pow(-1.0, y) if x < 0.0 else 1.0
    return 0.0 if y == 0.0 else grad * y * sign * math.pow(-x if x < 0.0 else x, y - 1.0)


binary(
    "pow power",
    "x to the power y.",
    _power,
    math.pow,
    x=NUMBER,
    kernel=_by_kind(lambda x, y: math.pow(x, y), _integer_power),
    unspecified={"a negative integer exponent": lambda x, y: (y < 0) & (y.dtype.kind == "i")},
    gradients=[
        Formula(_base_gradient, _base_slope),
        # The logarithm exists for a positive base only; elsewhere the gradient is taken as 0.
        Formula(
            lambda x, y, grad: np.where(x > 0, grad * x**y * np.log(x), 0.0),
            lambda x, y, grad: grad * math.pow(x, y) * math.log(x) if x > 0.0 else 0.0,
        ),
    ],
)
binary(
    "tf_atan2 atan2 arctan2",
    "The angle of the point (y, x): the first input is the ordinate.",
    np.arctan2,
    lambda x, y: math.atan2(x, y),
)
binary("hypot", "sqrt(x² + y²), without overflow.", np.hypot, lambda x, y: math.hypot(x, y))
binary("copysign", "x with the sign of y.", np.copysign, lambda x, y: math.copysign(x, y))
