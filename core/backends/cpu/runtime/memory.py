"""Host arrays as kernels need them. Allocation is NumPy's: Numba's own is several times slower.

Fresh pages from the system cost more than most kernels that fill them. So the memory of a large
array is kept when its last view dies, and serves the next array of about that size.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape

CACHE_LINE = 64
_RECYCLED_FROM = 128 << 10  # From here malloc maps fresh pages, which are slow to touch.
# Room for a network's temporaries, in a list that is quick to search.
_MOST_KEPT_BYTES, _MOST_BLOCKS = 128 << 20, 48
# A larger block is kept only until none has been asked for in this long.
_HUGE_SECONDS = 1.0
# A store delays later loads from the same place in another page. With the output at the start of a
# page, the inputs that NumPy allocates are just ahead of it and never just behind.
_PAGE = 4096


class _Block:
    """Memory that is in use for as long as any view has it as its base."""

    __slots__ = ("__weakref__", "bytes", "size", "start")

    def __init__(self, size: int) -> None:
        self.size, self.bytes = size, np.empty(size + _PAGE, np.uint8)
        self.start = -self.bytes.ctypes.data % _PAGE

    def claim(self) -> tuple[Array, int]:
        """The memory and its references. A claim is one of them, so no two threads get it."""
        memory = self.bytes
        return memory, sys.getrefcount(memory)


_UNUSED = _Block(0).claim()[1]
_blocks: list[_Block] = []
_huge_blocks: list[_Block] = []
"""Those that are too large to keep for good."""
_expiries: list[threading.Timer] = []

if hasattr(os, "register_at_fork"):
    for _timed in (_huge_blocks, _expiries):  # A child has no timer running.
        os.register_at_fork(after_in_child=_timed.clear)


def empty(shape: Shape, dtype: DType, order: Any = "C") -> Array:
    size = prod(shape) * dtype.itemsize
    if size < _RECYCLED_FROM:
        return np.empty(shape, dtype, order)
    memory, start = _kept_memory(size) if size <= _MOST_KEPT_BYTES else _huge_memory(size)
    return np.ndarray(shape, dtype, memory, start, None, order)


def _unused(blocks: list[_Block], size: int) -> tuple[Array, int] | None:
    for block in blocks:
        if size <= block.size <= size + size // 4:
            memory, references = block.claim()
            if references == _UNUSED:
                return memory, block.start
    return None


def _kept_memory(size: int) -> tuple[Array, int]:
    if found := _unused(_blocks, size):
        return found
    block = _Block(size)
    found = block.bytes, block.start
    newest = [block, *_blocks[: _MOST_BLOCKS - 1]]
    totals = accumulate(one.size for one in newest)
    _blocks[:] = newest[: sum(total <= _MOST_KEPT_BYTES for total in totals)]
    return found


def _huge_memory(size: int) -> tuple[Array, int]:
    """A loop needs two blocks, as its last result lives until the next is made."""
    if not (found := _unused(_huge_blocks, size)):
        _huge_blocks[:] = [block for block in _huge_blocks if block.claim()[1] != _UNUSED][-1:]
        block = _Block(size)
        found = block.bytes, block.start
        _huge_blocks.append(block)
    expiry = threading.Timer(_HUGE_SECONDS, _huge_blocks.clear)
    earlier, _expiries[:] = _expiries[:], [expiry]
    for timer in earlier:
        timer.cancel()
    expiry.daemon = True
    try:
        expiry.start()
    except RuntimeError:  # No more threads are to be had.
        _huge_blocks.clear()
    return found


def maker(shape: Shape, dtype: DType, order: Any = "C") -> Callable[[], Array]:
    """`empty` for an array that will be asked for often, with its choice made once."""
    if prod(shape) * dtype.itemsize < _RECYCLED_FROM:
        return partial(np.empty, shape, dtype, order)
    latest: list[weakref.ref[_Block]] = []  # Two, as a loop's last result lives until the next.

    def make() -> Array:
        for reference in latest:
            if block := reference():
                memory, references = block.claim()
                if references == _UNUSED:
                    return np.ndarray(shape, dtype, memory, block.start, None, order)
        array = empty(shape, dtype, order)
        latest[:] = latest[-1:] + [weakref.ref(one) for one in _blocks if one.bytes is array.base]
        return array

    return make


def asarray(array: Array) -> Array:
    """The array itself, or a copy if its elements are not aligned."""
    array = np.asarray(array)
    return array if array.flags.aligned else array.copy()


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    """A C-ordered array that starts on a cache line."""
    raw = np.empty(prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def as_bits(array: Array) -> Array:
    """Half types, which Numba refuses, as `uint16`. Other arrays are unchanged."""
    return array.view(np.uint16) if array.dtype in dtypes.HALVES else array
