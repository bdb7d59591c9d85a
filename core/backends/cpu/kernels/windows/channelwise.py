"""The channels of one pixel in vectors, for windows that keep the channels apart.

Nothing is staged: each output walks only those of its taps that lie inside the image.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.packing import vectors_of
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, is_dense
from nd4py.core.backends.cpu.kernels.windows.tables import offsets
from nd4py.core.backends.cpu.runtime.programs import read_record, steps_of
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.tiling.axes import Layout
from nd4py.core.backends.engine import Window

_VECTORS_TOGETHER = 4  # Independent sums hide each other's latency.


class Image(NamedTuple):
    """The sizes and steps of one image, as a kernel's table holds them."""

    rows: Any
    """Those of the output: all of its spatial axes but the last."""
    columns: Any
    channels: Any
    x_image: Any
    out_image: Any
    row_taps: Any
    tap_step: Any


class Reach(NamedTuple):
    """The offsets of an output row or column and of its window, and its range of a list of taps."""

    target: Any
    source: Any
    first: Any
    last: Any


class Walk(NamedTuple):
    """The tables by which a kernel walks an image's outputs and taps."""

    image: Any
    rows: Any
    columns: Any
    row_taps: Any
    """For each row in turn, the offset and the number of each row of its window that is inside."""

    def read(self) -> "Walk":
        return self._replace(image=read_record(Image, self.image))


class Pixel(NamedTuple):
    """One output at run time. Offsets count from the start of the array."""

    target: Value
    source: Value
    row: Reach
    column: Reach


def suits(out: Array, dtype: DType) -> bool:
    """Whether channels fill a vector better than the pixels of a row do, or already lie so."""
    lanes = simd.lanes_of(dtype)
    is_better = is_dense(out, CHANNELS) or 2 * out.shape[-1] <= lanes
    return is_better and 2 * out.shape[1] >= lanes


def walk(window: Window, out: Layout, x: Layout) -> Walk:
    (_, channels, *shape), out_steps, x_steps = out[0], steps_of(out), steps_of(x)
    starts, inside = [], []
    for kernel, stride, dilation, before, count, size in zip(*window, shape, x[0][2:], strict=True):
        starts.append(np.arange(count) * stride - before)
        positions = starts[-1][:, None] + np.arange(kernel) * dilation
        inside.append((positions >= 0) & (positions < size))
    row_inside = np.ones((1, 1), bool)
    for axis in inside[:-1]:
        row_inside = np.kron(row_inside, axis)
    tap_steps = [step * apart for step, apart in zip(x_steps[2:], window.dilation, strict=True)]
    numbers, counts = np.nonzero(row_inside)[1], row_inside.sum(1)
    row_taps = offsets(map(range, window.kernel[:-1]), tap_steps[:-1])[numbers], numbers
    ends, firsts = counts.cumsum(), inside[-1].argmax(1)
    targets = offsets(map(range, shape[:-1]), out_steps[2:-1]), np.arange(shape[-1]) * out_steps[-1]
    rows = targets[0], offsets(starts[:-1], x_steps[2:-1]), ends - counts, ends
    columns = targets[1], starts[-1] * x_steps[-1], firsts, firsts + inside[-1].sum(1)
    image = Image(
        prod(shape[:-1]), shape[-1], channels, x_steps[0], out_steps[0], window.kernel[-1],
        tap_steps[-1],
    )  # fmt: skip
    return Walk(image, *(np.stack(part, axis=1) for part in (rows, columns, row_taps)))


def each_pixel(walk: Walk, first: Value, last: Value) -> Iterator[Pixel]:
    """Loops over the outputs in a range of rows, which are counted through the whole batch."""
    image = walk.image
    for item in simd.loop(first, last):
        entry, row = item // image.rows, read_record(Reach, walk.rows, item % image.rows)
        for index in simd.loop(0, image.columns):
            column = read_record(Reach, walk.columns, index)
            target = entry * image.out_image + row.target + column.target
            yield Pixel(target, entry * image.x_image + row.source + column.source, row, column)


def each_tap(walk: Walk, pixel: Pixel) -> Iterator[tuple[Value, Value]]:
    """Loops over the taps that are inside: the offset and the row-major number of each."""
    for index in simd.loop(pixel.row.first, pixel.row.last):
        offset = pixel.source + walk.row_taps[2 * index]
        number = walk.row_taps[2 * index + 1] * walk.image.row_taps
        for tap in simd.loop(pixel.column.first, pixel.column.last):
            yield offset + tap * walk.image.tap_step, number + tap


class Channels(NamedTuple):
    """Some vectors of neighbouring channels."""

    first: Value
    vectors: int
    lanes: int
    mask: Value | None

    def load(self, pixel: Pointer) -> list[Value]:
        start = pixel + self.first
        return [(start + n * self.lanes).load(self.lanes, self.mask) for n in range(self.vectors)]

    def store(self, pixel: Pointer, values: list[Value]) -> None:
        for n, value in enumerate(values):
            (pixel + self.first + n * self.lanes).store(value, self.mask)


def each_channels(walk: Walk, lanes: int) -> Iterator[Channels]:
    count, most = walk.image.channels, _VECTORS_TOGETHER * lanes
    for first in simd.loop(0, count & -most, most):
        yield Channels(first, _VECTORS_TOGETHER, lanes, None)
    for first, mask in vectors_of(count % most, lanes):
        yield Channels((count & -most) + first, 1, lanes, mask)
