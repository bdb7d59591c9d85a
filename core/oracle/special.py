"""Functions that references need and NumPy lacks, in float64."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.followed import FUNCTION_ROUNDINGS, Followed

_WORTH_THE_COMPILER = 512  # Elements. A program that has no more need not load Numba.


def special_function(roundings: float) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes an elementwise function one step that errs by `roundings`, whatever is inside it."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def step(*inputs: Any) -> Any:
            first = next((one for one in inputs if isinstance(one, Followed)), None)
            return function(*inputs) if first is None else first.apply(function, inputs, roundings)

        return step

    return decorate


def _from_math(function: Callable[[float], float]) -> Callable[[Array], Array]:
    def total(x: float) -> float:
        try:
            return function(x)
        except (OverflowError, ValueError):
            return math.inf

    each = np.frompyfunc(total, 1, 1)
    return special_function(FUNCTION_ROUNDINGS)(lambda x: np.asarray(each(x), dtype=np.float64))


@special_function(FUNCTION_ROUNDINGS)
def erf(x: Array) -> Array:
    if np.size(x) < _WORTH_THE_COMPILER:
        return _few_erf(x)
    from nd4py.core.oracle.bulk_erf import bulk_erf

    return bulk_erf(x)


_few_erf = _from_math(math.erf)
erfc = _from_math(math.erfc)
lgamma = _from_math(math.lgamma)


def blurred(value: Any, roundings_of_one: float) -> Any:
    """`value`, which a sound kernel may miss by an absolute error however small it is."""
    if not isinstance(value, Followed):
        return value
    rounding = value.rounding
    return value.with_more(max(roundings_of_one * rounding.unit, rounding.intermediate_unit / 2))


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)), in the form that overflows on neither side."""
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1.0) / (1 + small)


def softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
