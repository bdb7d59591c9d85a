"""The caches and the memory of the process that is timing."""

import ctypes
import mmap
import random
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from nd4py.core.arrays.types import Array

_UNITS = {"K": 1 << 10, "M": 1 << 20}
_ASSUMED_CACHE_BYTES = 32 << 20  # A common last-level cache, for a system that does not say.
_CACHE_LINE = 64
_HUGE_PAGES = 4 << 20
"""How far the resident size may overstate an allocation."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's numbers for `mallopt`.
# Blocks of 16 bytes to 1 MB move allocations within a cache line, a page and the L2 cache.
_BLOCKS, _BLOCK_BITS = 16, (4, 20)

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_libc.free.argtypes = [ctypes.c_void_p]


@cache
def last_level_cache_bytes() -> int:
    sizes = []
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with suppress(OSError, ValueError, KeyError, IndexError):
            text = path.read_text().strip()
            sizes.append(int(text[:-1]) * _UNITS[text[-1]])
    return max(sizes, default=_ASSUMED_CACHE_BYTES)


def evict_caches() -> None:
    _ballast()[::_CACHE_LINE] += 1


@cache
def _ballast() -> Array:
    return np.ones(2 * last_level_cache_bytes(), np.uint8)


def steady_allocator() -> None:
    """Sets glibc's thresholds to those of a long-running program, so they cannot drift.

    Left alone they follow what was freed before, and decide by chance which contender pays for
    fresh pages on every call.
    """
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


class HeapShuffler:
    """Moves a kernel's next allocations, by holding blocks of random sizes.

    Where its temporaries lie can change a kernel's time by a tenth, and in a process that is left
    alone they lie in the same places for every call.
    """

    def __init__(self) -> None:
        self._held: list[int] = []

    def shuffle(self, seed: int) -> None:
        draws = random.Random(seed)
        self.release()
        blocks = [_libc.malloc(int(2 ** draws.uniform(*_BLOCK_BITS))) for _ in range(2 * _BLOCKS)]
        self._held = blocks[::2]
        for block in blocks[1::2]:
            _libc.free(block)

    def release(self) -> None:
        while self._held:
            _libc.free(self._held.pop())


def current_core() -> int | None:
    return _libc.sched_getcpu() if hasattr(_libc, "sched_getcpu") else None


def peak_growth(call: Callable[[], object]) -> int:
    """The most memory that `call` holds at once.

    Python traces NumPy's and Numba's allocations to the byte. Other libraries' show only in the
    resident size, and only on Linux.
    """
    resident = _reset_resident_peak()
    tracemalloc.start()
    try:
        call()
        traced = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    grown = _resident_peak() - resident if resident else 0
    is_traced = traced >= mmap.PAGESIZE and grown < traced + _HUGE_PAGES
    return traced if is_traced else max(traced, grown)


def _reset_resident_peak() -> int:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
        return _resident_peak()
    except (OSError, IndexError):
        return 0


def _resident_peak() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def confuse_branch_predictor() -> None:
    """Makes it forget, by a million random branches on data that fits the first cache."""
    rng = np.random.default_rng()
    for _ in range(64):  # On a Zen core, 8 of these sorts leave a gain of a third, and 32 none.
        rng.random(2048).argsort(kind="stable")
