"""The sort engine. Many short rows go a row to each lane, by Batcher's odd-even merge network."""

from functools import lru_cache
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels import quicksort
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.runtime import memory, threads
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.errors import Unsupported

# The table of comparators grows as n·log²n, and here takes half a megabyte.
_LONGEST_ROW = 4096
_LEAST_ELEMENTS = 4096  # Fewer do not repay transposing the rows into lanes.
_QUICKER_APART = 24  # From this length on, `quicksort` beats the network.


def sort(out: Array, x: Array) -> None:
    """Along the last axis. Raises `Unsupported` where it does not serve, and may have written.

    Neither method is stable, which shows only in NaN's payloads and the signs of zeros.
    """
    length = x.shape[-1]
    are_many = length <= _LONGEST_ROW and x.size >= simd.lanes_of(x.dtype) * length
    if dtypes.is_narrow(x.dtype) or x.size < _LEAST_ELEMENTS:
        raise Unsupported("these rows are not worth sorting in vectors")
    if quicksort.suits(x) and (length >= _QUICKER_APART or not are_many):
        method, is_direct = _sort_apart, out.flags.c_contiguous
    elif are_many:
        method, is_direct = _sort_together, out.flags.c_contiguous or out.ndim == 2
    else:
        raise Unsupported("these rows cannot be sorted in vectors")
    result = out if is_direct else memory.empty(x.shape, x.dtype)
    if not method(result.reshape(-1, length), x.reshape(-1, length)):
        raise Unsupported("sorting in vectors would reorder NaNs or zeros")
    if result is not out:
        copy(out, result)


def _sort_apart(out: Array, rows: Array) -> bool:
    if not rows.flags.c_contiguous:
        copy(packed := memory.empty(rows.shape, rows.dtype), rows)
        rows = packed
    return all(threads.split(quicksort.sort_rows, len(rows), rows.nbytes / 4, out, rows))


def _sort_together(out: Array, rows: Array) -> bool:
    length, lanes = rows.shape[1], simd.lanes_of(rows.dtype)
    pairs, whole = _comparators(length), len(rows) // lanes
    blocks = memory.empty((-(-len(rows) // lanes), length, lanes), rows.dtype)
    # A last block that would be short overlaps the one before it.
    copy(blocks[:whole].mT, rows[: whole * lanes].reshape(whole, lanes, length))
    copy(blocks[-1].T, rows[-lanes:])
    if not all(threads.split(_sort_some, len(blocks), len(blocks) * len(pairs), blocks, pairs)):
        return False
    copy(out[: whole * lanes].reshape(whole, lanes, length), blocks[:whole].mT)
    copy(out[-lanes:], blocks[-1].T)
    return True


@lru_cache(16)
def _comparators(length: int) -> Array:
    """Pairs of positions. A run is merged as soon as its halves are sorted, while still cached."""
    stages = [np.empty((0, 3), int)]
    for half in 1 << np.arange((length - 1).bit_length()):
        for gap in half >> np.arange(int(half).bit_length()):
            low = np.arange(gap % half, length - gap)
            run = low // (2 * half)
            meets = ((low - gap % half) // gap % 2 == 0) & (run == (low + gap) // (2 * half))
            stages.append(np.stack([low, low + gap, (run + 1) * 2 * half], 1)[meets])
    pairs = np.concatenate(stages)
    return pairs[np.argsort(pairs[:, 2], stable=True), :2].astype(np.uint16, order="C")


@kernel(_nrt=False)
def _sort_some(blocks: Array, pairs: Array, start: int, stop: int) -> bool:
    for index in range(start, stop):
        if _has_nan_or_minus_zero(blocks[index]):
            return False
        _exchange(blocks[index], pairs)
    return True


@simd.staged
def _has_nan_or_minus_zero(block: Any) -> Any:
    return quicksort.has_nan_or_minus_zero(block, block.shape[0] * simd.lanes(block))


@simd.staged
def _exchange(block: Any, pairs: Any) -> None:
    lanes = simd.lanes(block)
    for pair in simd.loop(0, pairs.shape[0]):
        low, high = (block + pairs[2 * pair + side].astype(int) * lanes for side in (0, 1))
        a, b = low.load(lanes), high.load(lanes)
        low.store(quicksort.extreme("min", a, b))
        high.store(quicksort.extreme("max", a, b))
