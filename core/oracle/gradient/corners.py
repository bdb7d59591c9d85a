"""The elements of a gradient on which sound backward kernels may differ."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import summed_to
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare import Op
from nd4py.core.oracle.reference import arrays_in, data_arrays

_VAST = 2.0**64  # The square of a larger gradient overflows float32.

Masks = bool | list[Array]
"""The unspecified elements of each gradient, or one answer for them all."""


def touched(forward: Op, corner: Callable[..., Any], *inputs: Any, **args: Any) -> Masks:
    return _reach(forward, inputs[:-1], [corner(*inputs[:-1], **args)])


def wild(forward: Op, *inputs: Any, **args: Any) -> Masks:
    """Marks the gradients that depend on a NaN, or on a huge gradient of the output.

    A kernel may select a slope of zero or multiply by it, and only the product passes a NaN on. It
    may also multiply the gradient by one part of the slope before it divides by another.
    """
    *given, grad = inputs
    if forward.elementwise:
        grad = grad.reshape(_broadcast_shape(given))
    return _reach(forward, given, [*map(np.isnan, arrays_in(given)), ~(abs(grad) < _VAST)])


def _reach(forward: Op, given: Sequence[Any], marks: list[Any]) -> Masks:
    """The gradients that depend on marked elements: all of them, unless the op is elementwise."""
    is_marked = any(map(np.any, marks))
    if not (is_marked and forward.elementwise):
        return is_marked
    marked = reduce(np.logical_or, marks, np.zeros(_broadcast_shape(given), bool))
    return [summed_to(marked * 1.0, array.shape) > 0 for array in data_arrays(forward, given)]


def _broadcast_shape(given: Sequence[Any]) -> Shape:
    return np.broadcast_shapes(*(array.shape for array in arrays_in(given)))
