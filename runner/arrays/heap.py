"""Steers the C library's allocator in a worker that judges. None of this is for timing."""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.runner.arrays.poison import bits_of

FRESH_BYTE = 0x7F  # repeated, it is a NaN or nearly the largest number of any dtype
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6  # glibc's numbers for `mallopt`.
# NumPy and malloc each keep a few small blocks of every size, and hand those out as they are.
_SMALL_BYTES, _KEPT_BLOCKS = 1024, 7
_NUMBA_HEADER_BYTES = 112  # What Numba allocates beyond an array's data.

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_libc.free.argtypes = [ctypes.c_void_p]
_mallopt = getattr(_libc, "mallopt", lambda option, value: 0)  # glibc alone has it


def keep_freed_memory() -> None:
    """Has malloc keep freed memory, since faulting in fresh pages would take a third of a run."""
    _mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    _mallopt(_M_TRIM_THRESHOLD, 128 << 20)


@contextmanager
def poisoned_heap(result_bytes: Iterable[int]) -> Iterator[None]:
    """Poisons what a user's kernel allocates for itself.

    An `np.empty` often holds zeros, or the previous right answer, and either would hide an element
    that is never written, or one that is added onto.
    """
    _mallopt(_M_PERTURB, FRESH_BYTE ^ 0xFF)
    try:
        for size in result_bytes:
            if 0 < size < _SMALL_BYTES:
                _poison_kept_blocks(size)
        yield
    finally:
        _mallopt(_M_PERTURB, 0)


def is_fresh(array: Array) -> Array:
    """Which elements hold what the heap was poisoned with."""
    return np.asarray(bits_of(array) == int.from_bytes(bytes([FRESH_BYTE]) * array.itemsize))


def _poison_kept_blocks(size: int) -> None:
    pattern = np.full(size, FRESH_BYTE, np.uint8)
    arrays = [pattern.copy() for _ in range(_KEPT_BLOCKS)]
    blocks = [_libc.malloc(size + _NUMBA_HEADER_BYTES) for _ in range(_KEPT_BLOCKS)]
    for block in blocks:
        ctypes.memset(block, FRESH_BYTE, size + _NUMBA_HEADER_BYTES)
        _libc.free(block)
    del pattern, arrays
