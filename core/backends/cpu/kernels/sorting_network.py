"""Sorts many short rows at once, a row to each lane, by Batcher's odd-even merge network."""

from functools import lru_cache
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.runtime import memory, threads
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.errors import Unsupported

# The table of comparators grows as n·log²n, and here takes half a megabyte.
_LONGEST_ROW = 4096
_LEAST_ELEMENTS = 4096  # Fewer do not repay transposing the rows into lanes.


def sort(out: Array, x: Array) -> None:
    """Along the last axis. Raises `Unsupported`, with `out` untouched, where it does not serve.

    A network is not stable, which shows only in NaN's payloads and the signs of zeros.
    """
    length, lanes = x.shape[-1], simd.lanes_of(x.dtype)
    is_worth_it = length <= _LONGEST_ROW and x.size >= max(_LEAST_ELEMENTS, lanes * length)
    if dtypes.is_narrow(x.dtype) or not is_worth_it:
        raise Unsupported("these rows do not suit a sorting network")
    rows, pairs = x.reshape(-1, length), _comparators(length)
    whole = len(rows) // lanes
    blocks = memory.empty((-(-len(rows) // lanes), length, lanes), x.dtype)
    # A last block that would be short overlaps the one before it.
    copy(blocks[:whole].mT, rows[: whole * lanes].reshape(whole, lanes, length))
    copy(blocks[-1].T, rows[-lanes:])
    if not all(threads.split(_sort_some, len(blocks), len(blocks) * len(pairs), blocks, pairs)):
        raise Unsupported("a sorting network would reorder NaNs or zeros")
    result = out if out.ndim == 2 or out.flags.c_contiguous else memory.empty(x.shape, x.dtype)
    rows = result.reshape(-1, length)
    copy(rows[: whole * lanes].reshape(whole, lanes, length), blocks[:whole].mT)
    copy(rows[-lanes:], blocks[-1].T)
    if result is not out:
        copy(out, result)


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
    lanes = simd.lanes(block)
    found = simd.Variable(simd.as_value(False).spread(lanes))
    for position in simd.loop(0, block.shape[0]) if block.dtype.kind == "f" else ():
        values = (block + position * lanes).load(lanes)
        bits = values.view(f"i{block.dtype.itemsize}")
        found.value |= (values != values) | (bits == np.iinfo(bits.dtype).min)
    return simd.mask_bits(found.value) != 0


@simd.staged
def _exchange(block: Any, pairs: Any) -> None:
    lanes = simd.lanes(block)
    for pair in simd.loop(0, pairs.shape[0]):
        low, high = (block + pairs[2 * pair + side].astype(int) * lanes for side in (0, 1))
        a, b = low.load(lanes), high.load(lanes)
        low.store(_extreme("min", a, b))
        high.store(_extreme("max", a, b))


def _extreme(which: str, a: simd.Value, b: simd.Value) -> simd.Value:
    """By an intrinsic, as LLVM makes a slow masked store of a choice that may change nothing."""
    if a.dtype.kind != "f":
        return a.apply(f"{'s' if a.dtype.kind == 'i' else 'u'}{which}", b)
    result = a.apply(f"{which}num", b)
    result.ir.fastmath.add("nnan")
    return result
