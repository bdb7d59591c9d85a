"""The axes of a call, as few as will do, in the order in which memory is best walked."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nd4py.core.arrays.dtypes import INT64
from nd4py.core.arrays.types import DType, Shape

Layout: TypeAlias = tuple[Shape, tuple[int, ...], DType]
"""All that a plan knows of an array: its shape, its strides in bytes and its dtype."""

# An axis below this size does not fill enough vectors to be worth running along.
SHORT = 16


class Axis(NamedTuple):
    """One axis of a call: its size, each operand's step along it, and whether it is folded."""

    size: int
    steps: tuple[int, ...]
    """For each operand, in elements."""
    folded: bool = False
    """Whether one thread must walk it from start to end."""


def layout_of(array: Any) -> Layout:
    # The walk reads an array's address from the object, so nothing else may reach it.
    if not isinstance(array, np.ndarray):
        raise TypeError(f"the cpu target works on NumPy arrays, not on {type(array).__name__}")
    return array.shape, array.strides, array.dtype


def positions_layout(shape: Shape, kept: Shape) -> Layout:
    """For `Program.counter`: the row-major position within the axes that are not kept."""
    sizes = [size if size != keeps else 1 for size, keeps in zip(shape, kept, strict=True)]
    return tuple(sizes), tuple(8 * prod(sizes[axis + 1 :]) for axis in range(len(sizes))), INT64


def list_axes(shape: Shape, layouts: Sequence[Layout], folded: Sequence[bool] = ()) -> list[Axis]:
    """The axes of `shape`, with the steps of operands that broadcast to it."""
    steps = zip(*(_broadcast_steps(shape, *layout) for layout in layouts), strict=True)
    return list(map(Axis, shape, steps, folded or [False] * len(shape)))


def _broadcast_steps(onto: Shape, shape: Shape, strides: Shape, dtype: DType) -> list[int]:
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    if len(shape) > len(onto) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"shape {list(shape)} does not broadcast to {list(onto)}")
    own = zip(shape, strides, strict=True)
    steps = [stride // dtype.itemsize if size > 1 else 0 for size, stride in own]
    return [0] * (len(onto) - len(shape)) + steps


def simplified(axes: Sequence[Axis], leading: slice) -> list[Axis]:
    """Sorted so that the `leading` operands move least along the last, and merged if they fit."""
    merged: list[Axis] = []
    longer = [axis for axis in axes if axis.size != 1]
    for axis in sorted(longer, key=lambda axis: -sum(map(abs, axis.steps[leading]))):
        spans = tuple(step * axis.size for step in axis.steps)
        if merged and merged[-1].folded == axis.folded and merged[-1].steps == spans:
            axis = axis._replace(size=merged.pop().size * axis.size)
        merged.append(axis)
    return merged


def unit_axis(operands: int, folded: bool = False) -> Axis:
    return Axis(1, (0,) * operands, folded)


def longest_run(axes: Sequence[Axis]) -> Axis:
    """The axis to put in a vector's lanes: the last that is not short, or else the longest."""
    return max(reversed(axes), key=lambda axis: min(axis.size, SHORT))


def line_and_others(shape: Shape, layouts: Sequence[Layout]) -> tuple[Axis, list[Axis], Axis]:
    """For work along the last axis: that axis, the others, and the best one to tile with it."""
    *leading, line = list_axes(shape, layouts) or [unit_axis(len(layouts))]
    others = simplified(leading, slice(2))
    return line._replace(folded=True), others, longest_run(others or [unit_axis(len(layouts))])
