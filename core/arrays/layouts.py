"""Where an array's elements lie in a flat buffer: orders, the four layouts, padding, strides."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from nd4py.core.arrays.types import Shape
from nd4py.core.errors import OpError, Unsupported

LOGICAL_AXES = "bfyx"
LAYOUTS = ("bfyx", "yxfb", "fyxb", "byxf")
"""Each names the axes from the slowest in memory to the fastest."""
# A buffer is sparse if it is so long, has gaps of so many cells, and few enough to map each.
_SPARSE_LENGTH, _SPARSE_GAP, _MOST_FAR_SLICES = 2**30, 2**19, 4096
_LONGEST_SPARSE = 2**39  # Several such buffers of float64 still fit an address space.


class Placement(NamedTuple):
    """Where an array lies in a flat buffer. Strides, offset and length count elements."""

    shape: Shape
    strides: Shape
    offset: int
    length: int

    def index(self, position: Sequence[int]) -> int:  # type: ignore[override]
        steps = zip(position, self.strides, strict=True)
        return self.offset + sum(count * stride for count, stride in steps)

    @property
    def may_overlap(self) -> bool:
        """False only if no two elements share a cell."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in self.shape
            reach += stride * (size - 1)
        return False

    @property
    def far_axis(self) -> int | None:
        """The axis whose slices lie so far apart that the gaps must not be given memory."""
        if not _SPARSE_LENGTH < self.length <= _LONGEST_SPARSE or max(self.shape, default=0) < 2:
            return None
        steps = zip(self.strides, self.shape, range(len(self.shape)), strict=True)
        stride, size, axis = max(step for step in steps if step[1] > 1)
        gap = size * stride - self.length
        return axis if gap >= _SPARSE_GAP and size <= _MOST_FAR_SLICES else None

    def closed_up(self, gap: int) -> "Placement":
        """The same, with only `gap` cells between the slices of its far axis, if it has one."""
        if (axis := self.far_axis) is None:
            return self
        size, strides = self.shape[axis], list(self.strides)
        strides[axis] = self.length - (size - 1) * strides[axis] + gap
        return self._replace(strides=tuple(strides), length=size * strides[axis] - gap)


def laid_out(
    shape: Shape, layout: str = "c", lower: Shape | None = None, upper: Shape | None = None
) -> Placement:
    """The placement of an array in a layout, with padding.

    `layout` is `c`, `f` or one of `LAYOUTS`. The padding is counted along the logical axes.
    """
    if lower is None and upper is None:
        strides = _pitches(shape, layout)
        return Placement(shape, strides, 0, prod(shape))
    lower, upper = (
        _per_axis("padding", side or (0,) * len(shape), shape) for side in (lower, upper)
    )
    if min(lower + upper, default=0) < 0:
        raise OpError(f"padding cannot be negative: {list(lower)}, {list(upper)}")
    extents = tuple(map(sum, zip(lower, shape, upper, strict=True)))
    strides = _pitches(extents, layout)
    offset = sum(count * stride for count, stride in zip(lower, strides, strict=True))
    return Placement(shape, strides, offset, prod(extents))


def strided(shape: Shape, strides: Shape, offset: int | None = None) -> Placement:
    """The placement for these strides. Without `offset`, the lowest element comes first."""
    strides = _per_axis("strides", strides, shape)
    if 0 in shape:
        return Placement(shape, strides, offset or 0, offset or 0)
    spans = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    below = -sum(span for span in spans if span < 0)
    offset = below if offset is None else offset
    if offset < below:
        raise OpError(f"strides {list(strides)} need an offset of at least {below}, not {offset}")
    return Placement(shape, strides, offset, offset + sum(span for span in spans if span > 0) + 1)


def _pitches(extents: Shape, layout: str) -> Shape:
    strides, pitch = [0] * len(extents), 1
    for axis in _fastest_first(layout, len(extents)):
        strides[axis] = pitch
        pitch *= extents[axis] or 1
    return tuple(strides)


def _fastest_first(layout: str, rank: int) -> Sequence[int]:
    if layout in ("c", "f"):
        return range(rank) if layout == "f" else range(rank - 1, -1, -1)
    if layout not in LAYOUTS:
        raise Unsupported(f"format not supported: {layout!r} is none of {', '.join(LAYOUTS)}")
    if rank != len(LOGICAL_AXES):
        raise OpError(f"the layout {layout} is for rank 4, not rank {rank}")
    return [LOGICAL_AXES.index(axis) for axis in reversed(layout)]


def _per_axis(name: str, counts: Sequence[int], shape: Shape) -> Shape:
    if len(counts) != len(shape):
        raise OpError(f"{name} {list(counts)} must have one entry for each axis of {list(shape)}")
    return tuple(counts)
