"""Ops that reorder, add or drop axes."""

from itertools import permutations
from typing import Any

from nd4py.core.arrays.axes import axis_index, axis_indices
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.declare import AxisSet, Int, Ints, Picker, Positional
from nd4py.core.declare.domain import over_axes
from nd4py.core.declare.views import rearrangement
from nd4py.core.errors import require


def _permuted(x: Array, axes: Shape | None) -> Array:
    if axes is None:
        return x.transpose()
    require(len(axes) == x.ndim, f"axes {list(axes)} must name each of x's {x.ndim} axes once")
    return x.transpose(axis_indices(axes, x.ndim))


def _permutation_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x")
    orders = list(permutations(range(len(shape))))
    pick.arg("axes", [None, *orders, tuple(axis - len(shape) for axis in orders[-1])])
    return [shape]


for _names in ("permute permute_dims", "transpose"):
    rearrangement(
        _names,
        "x with its axes in the order `axes`, or reversed.",
        view=_permuted,
        args={"axes": Ints(None)},
        nd4j=Positional(inputs="x [axes]", iargs="*axes"),
        domain=_permutation_domain,
    )


def _squeezed_shape(x: Array, axis: Axes) -> Shape:
    axes = (axis,) if isinstance(axis, int) else axis or range(x.ndim)
    listed = [axis_index(one, max(x.ndim, 1)) for one in axes]
    return tuple(size for index, size in enumerate(x.shape) if size != 1 or index not in listed)


rearrangement(
    "squeeze",
    "Drops the listed axes of size 1, or all of them. A listed axis of another size stays.",
    shape=_squeezed_shape,
    args={"axis": AxisSet()},
    nd4j=Positional(inputs="x [axis]", iargs="*axis", lists_first=("axis",)),
    domain=over_axes,
)


def _expanded_shape(x: Array, axis: int) -> Shape:
    position = axis_index(axis, x.ndim + 1)
    return (*x.shape[:position], 1, *x.shape[position:])


def _expansion_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", max_rank=3)
    pick.axis(len(shape) + 1)
    return [shape]


rearrangement(
    "expand_dims unsqueeze",
    "Inserts an axis of size 1.",
    shape=_expanded_shape,
    args={"axis": Int()},
    nd4j=Positional(inputs="x [axis]", iargs="[axis]", lists_first=("axis",)),
    domain=_expansion_domain,
)
