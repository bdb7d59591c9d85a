"""Huge dense arrays that stand for small ones: one slice of an axis is repeated many times.

Slices of zeros are never written, so they take no memory.
"""

import mmap
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np

from nd4py.core.arrays.layouts import Placement, laid_out
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.arrays.pages import READ_WRITE, WRAP, Paged, Pages
from nd4py.runner.arrays.poison import bits_of

_PIECE = 1 << 20  # Elements that are compared at a time, which stay in cache.


class Run(NamedTuple):
    """The slice `at` of an axis, followed by `by` copies of it."""

    axis: int
    at: int
    by: int

    def shape_of(self, small: Shape) -> Shape:
        return tuple(size + self.by * (axis == self.axis) for axis, size in enumerate(small))

    def expanded(self, small: Array) -> Array:
        counts = np.ones(small.shape[self.axis], int)
        counts[self.at] += self.by
        return small.repeat(counts, self.axis)

    def parts(self, array: Array, by: int) -> list[Array]:
        """The slices before the run, in it and after it, of an array with `by` copies."""
        return np.split(array, [self.at, self.at + by + 1], self.axis)

    def collapsed(self, large: Array) -> Array:
        """The small array. The last slice of the run that differs from its first stands for it."""
        head, run, tail = self.parts(large, self.by)
        slices, step = np.moveaxis(bits_of(run), self.axis, 0), self._slices_in_a_piece(run)
        chosen = 0
        for stop in range(len(slices), 1, -step):
            start = max(stop - step, 1)
            differs = slices[start:stop] != slices[start - 1 : stop - 1]
            if differs.any():
                edge = start + int(np.nonzero(differs)[0].max())
                chosen = edge - bool(np.array_equal(slices[edge], slices[0]))
                break
        one = run[(*[slice(None)] * self.axis, slice(chosen, chosen + 1))]
        return np.concatenate([head, one, tail], self.axis)

    def _slices_in_a_piece(self, run: Array) -> int:
        return max(_PIECE * run.shape[self.axis] // max(run.size, 1), 1)


def moved(indices: Array, length: int, at: int, by: int) -> Array:
    """Indices into an axis of `length`, for the same slices once `at` has `by` copies."""
    wide = indices.astype(np.int64)
    return np.asarray(wide + by * (wide > at) - by * (wide < at - length))


def filled_bytes(buffer: Buffer, run: Run, is_written: bool) -> int:
    """The memory that the stretched array will take."""
    is_free = not is_written and not bits_of(run.parts(buffer.array, 0)[1]).any()
    return 0 if is_free else prod(run.shape_of(buffer.array.shape)) * buffer.dtype.itemsize


class Stretched(Paged):
    """The stretched copy of a buffer's array, in C order."""

    def __init__(self, buffer: Buffer, run: Run) -> None:
        self._small, self._run, self._is_blank = buffer.array, run, buffer.is_blank
        shape, strides, _, length = laid_out(run.shape_of(buffer.array.shape))
        size = buffer.dtype.itemsize
        self.pages = pages = Pages(WRAP * size, length * size, 0)
        pages.protect(pages.start, pages.end, READ_WRITE)
        with suppress(OSError):  # Without huge pages it is only slower.
            pages.mapping.madvise(mmap.MADV_HUGEPAGE)
        self._large = pages.array(buffer.dtype, shape, strides, 0)
        self.push()

    def view(self, dtype: DType, placement: Placement) -> Array:
        return self._large

    def push(self) -> None:
        head, run, tail = self._run.parts(self._large, self._run.by)
        head[...], one, tail[...] = self._run.parts(self._small, 0)
        # Poison at both ends shows an output that is left unwritten, and filling it all is slow.
        if not self._is_blank and bits_of(one).any():
            run[...] = one

    def pull(self) -> None:
        self._small[...] = self._run.collapsed(self._large)


class Replaced(Paged):
    """Other values in the place of an input, which the kernel is trusted not to change."""

    def __init__(self, values: Array) -> None:
        self.pages = pages = Pages(0, values.nbytes, 0)
        pages.protect(pages.start, pages.end, READ_WRITE)
        self.there = pages.array(values.dtype, values.shape, laid_out(values.shape).strides, 0)
        self.here = values
        self.push()

    def view(self, dtype: DType, placement: Placement) -> Array:
        return self.there
