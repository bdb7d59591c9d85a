"""Copies of buffers in pages of their own: against a protected page, or with rows far apart.

A kernel gets such a copy as it would get one on a device, and the judge reads it back.
"""

import ctypes
import mmap
import os
import resource

import numpy as np

from nd4py.core.arrays.layouts import Placement
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.errors import Unsupported
from nd4py.runner.workers.faults import Region
from nd4py.runner.workers.watchdog import clock

_PAGE = mmap.PAGESIZE
_FENCE_BYTES = 1 << 20  # A stray row of a large tile still lands in it.
_NONE, _READ, READ_WRITE = 0, mmap.PROT_READ, mmap.PROT_READ | mmap.PROT_WRITE
_MAP_NORESERVE = 0x4000
WRAP = 2**31  # Elements. An offset that overflows 32 bits lands up to this far before the start.
# Under a cap on address space, so much is kept for the signal handler's library and the kernel.
_HEADROOM = 1 << 30
NO_PAGES = "no protected pages: "
"""Starts the reason where the machine cannot give them, which says nothing about the kernel."""
FAR_GUARD = 256
"""The guard cells on either side of each far slice."""

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Pages:
    """Address space for one buffer. Only the pages that are opened and touched take memory."""

    def __init__(self, before: int, length: int, phase: int, slack: int = 0) -> None:
        """The buffer takes `length` bytes, from `phase` in a page. `before` widens its fence."""
        self.start = _FENCE_BYTES + before + phase % _PAGE
        self.end = self.start + length
        size = _rounded_up(self.end + slack) + _FENCE_BYTES
        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        if cap >= 0 and cap < _mapped_bytes() + size + _HEADROOM:
            raise Unsupported(f"{NO_PAGES}the address space is capped at {cap / 2**30:.3g} GiB")
        with clock.compiling():
            if reason := clock.slate.log.catch_faults():
                raise Unsupported(NO_PAGES + reason)
        try:
            self.mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        except OSError as error:
            raise _refused(size, error.errno) from None
        self._bytes = np.frombuffer(self.mapping, np.uint8)
        self._base = self._bytes.ctypes.data
        self.protect(0, size, _NONE)

    def protect(self, start: int, end: int, access: int) -> None:
        first = start // _PAGE * _PAGE
        if _libc.mprotect(self._base + first, _rounded_up(end) - first, access):
            raise _refused(end - start, ctypes.get_errno())

    def array(self, dtype: DType, shape: Shape, strides: Shape, offset: int) -> Array:
        """An array at `offset` from the buffer's start. That and the strides count elements."""
        size = dtype.itemsize
        steps = tuple(stride * size for stride in strides)
        return np.ndarray(shape, dtype, self._bytes, self.start + offset * size, steps)

    def region(self, label: str) -> Region:
        base = self._base
        return Region(base, base + len(self.mapping), base + self.start, base + self.end, label)


class Paged:
    """A buffer's copy. `there` and `here` are the cells that it shares with the host's copy."""

    pages: Pages
    there: Array
    here: Array

    def view(self, dtype: DType, placement: Placement) -> Array:
        return self.pages.array(dtype, *placement[:3])

    def push(self) -> None:
        np.copyto(self.there, self.here)

    def pull(self) -> None:
        np.copyto(self.here, self.there)


class Fenced(Paged):
    """A buffer between protected pages, and flush against those at one end."""

    def __init__(self, bits: Array, guard: int, phase: int, slack: int = 0) -> None:
        """`bits` are its cells, with `guard` more at each end.

        It starts at `phase` within a page, and `slack` bytes after its end are not protected.
        """
        size, length = bits.itemsize, len(bits) - 2 * guard
        self.pages = pages = Pages(0, length * size, phase, slack)
        pages.protect(pages.start, pages.end + slack, READ_WRITE)
        before = pages.start % _PAGE // size
        after = (_rounded_up(pages.end + slack) - pages.end) // size
        pages.array(bits.dtype, (before + length + after,), (1,), -before).fill(bits[0])
        before, after = min(before, guard), min(after, guard)
        self.there = pages.array(bits.dtype, (before + length + after,), (1,), -before)
        self.here = bits[guard - before : guard + length + after]
        self.push()


class Far(Paged):
    """A buffer whose slices lie far apart. The gaps read as zeros, and cannot be written."""

    def __init__(self, bits: Array, guard: int, placement: Placement, phase: int) -> None:
        """`bits` hold the slices close together."""
        size, axis = bits.itemsize, placement.far_axis
        assert axis is not None
        count, stride = placement.shape[axis], placement.strides[axis]
        self.pages = pages = Pages(WRAP * size, placement.length * size, phase)
        self.here = bits[guard - FAR_GUARD : len(bits) - guard + FAR_GUARD].reshape(count, -1)
        self.there = pages.array(bits.dtype, self.here.shape, (stride, 1), -FAR_GUARD)
        pages.protect(pages.start, pages.end, _READ)
        for number in range(count):
            start = pages.start + (number * stride - FAR_GUARD) * size
            pages.protect(start, start + self.here.shape[1] * size, READ_WRITE)
        self.push()


def _mapped_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().vms


def _rounded_up(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _refused(size: int, number: int | None) -> Unsupported:
    cause = os.strerror(number or 0)
    return Unsupported(f"{NO_PAGES}{size / 2**30:.2g} GiB of address space were refused ({cause})")
