"""Positions in a message are row-major, so the kernels see every array as one contiguous row."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import copy

PREFETCH_BYTES = 2048
"""How far ahead to ask for memory. The hardware's prefetcher stops at the edge of each page."""


def flat(array: Array) -> Array:
    """The array's elements, to be read."""
    return simd.storage(_in_c_order(array).reshape(-1))


@contextmanager
def flat_in_place(array: Array) -> Iterator[Array]:
    """The array's elements, to be changed."""
    ordered = _in_c_order(array)
    yield flat(ordered)
    if ordered is not array:
        copy(array, ordered)


def _in_c_order(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    ordered = np.empty(array.shape, array.dtype)
    copy(ordered, array)
    return ordered


@simd.staged
def prefetch_ahead(array: simd.Pointer, start: simd.Value, count: int) -> None:
    """Asks for the cache lines that lie `PREFETCH_BYTES` beyond these `count` elements."""
    size = array.dtype.itemsize
    for offset in range(PREFETCH_BYTES, PREFETCH_BYTES + count * size, 64):
        simd.prefetch(array, start + offset // size)
