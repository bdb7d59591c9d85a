"""The ways in which an array may lie in memory. Poison surrounds it in every one."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays.types import Array, Shape

CONTIGUOUS = "C order"
FORTRAN = "F order"
MISALIGNED = "misaligned start"
TRANSPOSED = "last axes swapped"
WITH_GAPS = ("sliced", "padded rows")
_ROW_PADDING = 3  # Odd, so that later rows are misaligned.
# Elements. A stride itself still fits 32 bits, as BLAS needs, and a third row's offset does not.
_FAR_STRIDE = 2**30
_FAR_SPAN = 2**33  # Many slices move closer, so as to take no more address space than this.
_MOST_FAR_SLICES, _LARGEST_FAR_SLICE = 4096, 2**21  # Each slice takes a system call, and its gap.

Strides: TypeAlias = list[int]


def _packed(shape: Sequence[int], slowest_first: Sequence[int] | None = None) -> Strides:
    order = list(range(len(shape)) if slowest_first is None else slowest_first)
    return [
        prod(shape[later] for later in order[order.index(axis) + 1 :]) for axis in range(len(shape))
    ]


def _f_order(shape: Shape) -> Strides:
    return _packed(shape, range(len(shape))[::-1])


def _outer_axes_swapped(shape: Shape) -> Strides:
    """The strides after splitting heads: the rows are dense, but not in order."""
    *outer, second, third, last = range(len(shape))
    return _packed(shape, [*outer, third, second, last])


def _channels_last(shape: Shape) -> Strides:
    return _packed(shape, [0, *range(2, len(shape)), 1])


def _sliced(shape: Shape) -> Strides:
    return [2 * stride for stride in _packed(shape)]


def _padded_rows(shape: Shape, block: int = 1) -> Strides:
    return _packed((*shape[:-1], shape[-1] + _ROW_PADDING * block))


def _scaled(axis: int, factor: int) -> Callable[[Shape], Strides]:
    def strides(shape: Shape) -> Strides:
        sizes = list(shape)
        if factor == 0:
            sizes[axis] = 1
        result = _packed(sizes)
        result[axis] *= factor
        return result

    return strides


def _transposed(shape: Shape) -> Strides:
    *outer, rows, columns = range(len(shape))
    return _packed(shape, [*outer, columns, rows])


def _far(axis: int) -> Callable[[Shape], Strides]:
    def strides(shape: Shape) -> Strides:
        count = shape[axis]
        if not 1 < count <= _MOST_FAR_SLICES or prod(shape) > count * _LARGEST_FAR_SLICE:
            return _packed(shape)
        result = _scaled(axis, 0)(shape)
        result[axis] = min(_FAR_STRIDE, _FAR_SPAN >> (count - 1).bit_length())
        return result

    return strides


# Each with the least rank at which it differs from the others.
_STRIDES: dict[str, tuple[int, Callable[[Shape], Strides]]] = {
    CONTIGUOUS: (0, _packed),
    FORTRAN: (2, _f_order),
    "sliced": (1, _sliced),
    "padded rows": (2, _padded_rows),
    "negative strides": (1, _scaled(-1, -1)),
    "rows in reverse": (2, _scaled(0, -1)),
    "permuted": (3, _outer_axes_swapped),
    "channels last": (3, _channels_last),
    "sliced batch": (3, _scaled(0, 2)),
    "zero strides": (1, _scaled(0, 0)),
    "zero stride along rows": (2, _scaled(-1, 0)),
    MISALIGNED: (1, _packed),
}
BACKWARDS = ("negative strides", "rows in reverse")
"""No PyTorch tensor is stored so."""
ALL = tuple(_STRIDES)
"""Those that are mixed freely. The others come with the hazards of memory."""
_FAR = {
    "far rows": (2, _far(-2)),
    "far columns": (1, _far(-1)),
    "far batches": (3, _far(0)),
    "far planes": (4, _far(-3)),
}
FAR = tuple(_FAR)
_STRIDES |= {TRANSPOSED: (2, _transposed), **_FAR}
BROADCAST_AXIS = {"zero strides": 0, "zero stride along rows": -1}
"""These repeat their elements, so they cannot be written to."""


def effective(storage: str, shape: Shape) -> str:
    """`storage`, or C order where that is what it comes to for this shape."""
    least_rank, strides = _STRIDES[storage]
    if storage == CONTIGUOUS or len(shape) < least_rank or 0 in shape:
        return CONTIGUOUS
    pairs = zip(shape, strides(shape), _packed(shape), strict=True)
    differs = any(size > 1 and stride != dense for size, stride, dense in pairs)
    return storage if differs or storage == MISALIGNED else CONTIGUOUS


def is_contiguous(storage: str) -> bool:
    return storage in (CONTIGUOUS, MISALIGNED)


def storable(values: Array, storage: str) -> Array:
    """`values`, made constant along the axis that `storage` broadcasts."""
    if storage not in BROADCAST_AXIS:
        return values
    first = values.take([0], BROADCAST_AXIS[storage])
    return np.broadcast_to(first, values.shape).copy()


def strides_of(storage: str, shape: Shape) -> Shape:
    return tuple(_STRIDES[effective(storage, shape)][1](shape))


def has_dense_rows(storage: str, shape: Shape) -> bool:
    return strides_of(storage, shape)[-1:] in ((), (1,))


def spec_keys(storage: str, shape: Shape, block: int = 1) -> dict[str, Any]:
    """The keys of a suite's array that store it so. Packed bytes move by whole blocks."""
    if storage == CONTIGUOUS:
        return {}
    if storage == FORTRAN:
        return {"order": "f"}
    is_padded = storage == "padded rows"
    strides = _padded_rows(shape, block) if is_padded else _STRIDES[storage][1](shape)
    if storage in FAR and strides[-1] == 1:
        strides[:-1] = [stride + -stride % block for stride in strides[:-1]]
    behind = sum((1 - size) * min(stride, 0) for size, stride in zip(shape, strides, strict=True))
    offset = behind + block * (storage == MISALIGNED)
    return {"strides": tuple(strides), "offset": offset or None}
