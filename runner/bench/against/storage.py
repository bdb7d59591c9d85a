"""Memory for a case's arrays that favours neither side of a pair."""

import mmap
from functools import cache
from random import Random

import numpy as np

from nd4py.core.arrays.types import Array

# Larger arrays fit no L2 cache, and NumPy asks for huge pages for them.
_SLOT_BYTES, _SLOTS = 4 << 20, 16


@cache
def shared_slots() -> Array:
    """To be called before the fork, so that both sides get the very same pages."""
    return np.frombuffer(mmap.mmap(-1, _SLOTS * _SLOT_BYTES), np.uint8).reshape(_SLOTS, -1)


def storage(seed: int, is_shared: bool, mark: int, size: int) -> Array:
    """Bytes for one buffer, at a place within a page that `seed` chooses.

    A load waits for a store to the same place in another page. And arrays that nearly fill the L2
    cache collide there or not, by which physical pages they were given.
    """
    place = Random(f"{seed} {mark}").randrange(mmap.PAGESIZE)
    if is_shared and mark < _SLOTS and place + size <= _SLOT_BYTES:
        return shared_slots()[mark, place : place + size]
    raw = np.empty(size + mmap.PAGESIZE, np.uint8)
    return raw[(place - raw.ctypes.data) % mmap.PAGESIZE :][:size]
