"""Gradients by central differences, with the error that a sound backward kernel may have."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.axes import summed_to
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.rounding import Rounding, finite_size

_STEP = 2.0**-20  # Near the cube root of float64's epsilon, where a central difference errs least.
# With no formula to follow, a kernel's roundings are counted generously.
_ROUNDINGS = 64
_STORED = 4  # of them may be to a half type


class Slopes(NamedTuple):
    """The central differences for each element of one input, or NaN for one that was not moved."""

    gradient: Array
    uncertainty: Array
    """What the differences themselves may be off by. It is large at a kink."""
    magnitude: Array
    """The summed sizes of the gradient's terms."""
    steepness: Array


def differences(
    function: Callable[[], Array], array: Array, grad: Array, places: Iterable[Any]
) -> Slopes:
    """The slopes of `function`, by central differences.

    `function` reads `array`, which is moved at each of `places`. `...` moves all at once.
    """
    centre, start = np.array(function(), float), array.copy()
    grad = grad.reshape(centre.shape)
    steps = _STEP * np.maximum(np.abs(start), min(1.0, np.abs(start).max(initial=0)) or 1.0)
    results = np.full((len(Slopes._fields), *array.shape), np.nan)
    for place in places:
        slopes = []
        for step in (steps[place], -steps[place]):
            array[place] = start[place] + step
            slopes.append((function() - centre) / step)
        array[place] = start[place]
        mean = (slopes[0] + slopes[1]) / 2
        uncertainty = np.abs(slopes[0] - slopes[1]) + 2.0**-48 * np.abs(centre) / steps[place]
        for index, term in enumerate(
            (mean * grad, uncertainty * abs(grad), abs(mean * grad), abs(mean))
        ):
            results[index, ...][place] = (
                summed_to(term, array.shape) if place is ... else term.sum()
            )
    return Slopes(*(results[index, ...] for index in range(len(results))))


def bound_of(
    slopes: Slopes, rounding: Rounding, inputs: Sequence[Array], grad: Array, terms: float
) -> Array:
    """The error that a sound backward kernel may have.

    `terms` counts the roundings of the longest sum. It is infinite where nothing is known.
    """
    reach = max(finite_size(array).max(initial=0) for array in inputs)
    scale = max(finite_size(slopes.magnitude).max(initial=0), finite_size(grad).max(initial=0))
    roundings = (_ROUNDINGS + terms) * (1 + reach)
    bound = slopes.uncertainty + roundings * rounding.unit * scale + rounding.smallest_normal
    if rounding.stored is not None:
        bound = bound + _STORED * rounding.of_storing(np.asarray(scale))
    # A slope that overflows gives NaN even against a gradient of zero.
    peak = np.maximum(max(reach, scale), slopes.steepness)
    return np.where(np.isfinite(slopes.gradient) & (peak**4 < rounding.largest), bound, np.inf)
