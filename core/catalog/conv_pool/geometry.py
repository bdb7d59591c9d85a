"""Where a sliding window stands, for any number of spatial axes."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nd4py.core.arrays.axes import require_rank
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Window
from nd4py.core.errors import OpError

Padding: TypeAlias = Shape | str
Region: TypeAlias = tuple[Any, ...]

# Kernels hold positions in 64 bits, and multiply them by strides.
_LARGEST_STEP = 2**31 - 1


class Geometry(NamedTuple):
    """The window of one call, with the sizes of its input and output."""

    window: Window
    after: Shape
    """The padding at the far end of each axis."""
    size: Shape
    out: Shape

    def taps(self) -> Iterator[tuple[Region, Region, Region]]:
        """For each tap in row-major order: its index, the outputs for which it lies inside the
        input, and the inputs that it then reads. Each indexes an array's last axes."""
        axes = map(_axis_taps, *self.window, self.size, self.out)
        for tap in product(*axes):
            index, outputs, inputs = zip(*tap, strict=True)
            yield (..., *index), (..., *outputs), (..., *inputs)

    def count_taps(self, with_padding: bool = False) -> Array:
        """How many taps of each window lie inside the input, or inside it and its padding."""
        counts = np.ones((), np.int64)
        for *axis, after, size, out in zip(*self.window, *self[1:], strict=True):
            kernel, stride, dilation, before = axis
            position = np.add.outer(np.arange(out) * stride, np.arange(kernel) * dilation) - before
            low, high = (-before, size + after) if with_padding else (0, size)
            counts = np.multiply.outer(counts, ((low <= position) & (position < high)).sum(1))
        return counts


def _axis_taps(
    kernel: int, stride: int, dilation: int, before: int, size: int, out: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        offset = tap * dilation - before
        first = max(0, -(offset // stride))
        count = max(0, min(out, -((offset - size) // stride)) - first)
        start = first * stride + offset
        yield tap, slice(first, first + count), slice(start, start + count * stride, stride)


@lru_cache(maxsize=256)
def slide(
    size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    ceil_mode: bool = False,
) -> Geometry:
    """With `ceil_mode` a last window may overhang, if it starts before the trailing padding."""
    if min(kernel) < 1:
        raise OpError(f"the kernel must have at least one tap on each axis, not {list(kernel)}")
    spans = window_spans(kernel, dilation)
    before, after = _padding_sizes(padding, size, spans, stride)
    if max(*stride, *dilation, *before, *after) > _LARGEST_STEP:
        raise OpError(f"stride, padding and dilation must be at most {_LARGEST_STEP}")
    out = []
    for length, span, step, lead, trail in zip(size, spans, stride, before, after, strict=True):
        room = lead + length + trail - span
        overhangs = ceil_mode and room % step and (room // step + 1) * step < lead + length
        out.append(-(-length // step) if isinstance(padding, str) else room // step + 1 + overhangs)
        if out[-1] < 1 and not isinstance(padding, str):
            padded = f"the padded input of {lead + length + trail}"
            raise OpError(f"a window that spans {span} does not fit {padded} (in {list(size)})")
    return Geometry(Window(kernel, stride, dilation, before), after, size, tuple(out))


def window_spans(kernel: Shape, dilation: Shape) -> Shape:
    return tuple((taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True))


def _padding_sizes(
    padding: Padding, size: Shape, spans: Shape, stride: Shape
) -> tuple[Shape, Shape]:
    if not isinstance(padding, str):
        return padding[: len(size)], padding[-len(size) :]
    if padding == "causal":
        return tuple(span - 1 for span in spans), (0,) * len(size)
    totals = [
        max(span - (length - 1) % step - 1, 0)
        for length, span, step in zip(size, spans, stride, strict=True)
    ]
    less, more = tuple(total // 2 for total in totals), tuple(-(-total // 2) for total in totals)
    return (more, less) if padding == "same_lower" else (less, more)


def arranged(array: Array, layout: str, leading: str = "nc") -> Array:
    """A view whose axes are the `leading` letters of `layout` and then the spatial ones."""
    order = _axis_order(layout, leading)
    return array.transpose(order) if order else array


def restored(array: Array, layout: str, leading: str = "nc") -> Array:
    """The inverse of `arranged`."""
    return array.transpose(restored_shape(tuple(range(array.ndim)), layout, leading))


def arranged_shape(name: str, shape: Shape, layout: str, leading: str = "nc") -> Shape:
    require_rank(f"{name} ({layout})", shape, len(layout), len(layout))
    return tuple(shape[layout.index(letter)] for letter in _letters(layout, leading))


def restored_shape(shape: Shape, layout: str, leading: str = "nc") -> Shape:
    letters = _letters(layout, leading)
    return tuple(shape[letters.index(letter)] for letter in layout)


@cache
def _letters(layout: str, leading: str) -> str:
    return leading + "".join(letter for letter in layout if letter not in leading)


@cache
def _axis_order(layout: str, leading: str) -> Shape:
    """Empty where the axes are in order already."""
    return () if layout.startswith(leading) else tuple(map(layout.index, _letters(layout, leading)))
