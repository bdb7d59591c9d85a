"""Gradient compression in NumPy, a block at a time so that temporaries stay in the cache."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.coding import BITMAP_KIND, HEADER, PER_WORD, THRESHOLD_KIND
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, lacks

BLOCK = 1 << 16  # Elements, so that the temporaries stay in the L2 cache.


def header(count: int, size: int, threshold: float, kind: int) -> Array:
    return np.array([count, size, np.float32(threshold).view(np.int32), kind], np.int32)


def _blocks(x: Array) -> Iterator[tuple[int, Array]]:
    """Writable runs of `x` in row-major order, each with its start."""
    flat = x.reshape(-1)
    for start in range(0, flat.size, BLOCK):
        yield start, flat[start : start + BLOCK]
    if not np.may_share_memory(flat, x):
        x[...] = flat.reshape(x.shape)


def _step(x: Array, threshold: Any) -> Any:
    return x.dtype.type(np.float32(threshold))


def _half_step(x: Array, threshold: Any) -> Any:
    half = _step(x, threshold) / x.dtype.type(2)
    lacks(half + half != _step(x, threshold), "bitmap coding with a subnormal threshold")
    return half


def encode_threshold(x: Array, threshold: float, boundary: int | None) -> list[Array]:
    step, room = _step(x, threshold), x.size if boundary is None else boundary
    parts, last = [], None
    for start, block in _blocks(x):
        hits = np.flatnonzero(np.abs(block) >= step)[:room]
        values = block.take(hits)
        signs = np.sign(values)
        block[hits] = values - signs * step
        parts.append((hits.astype(np.int32) + np.int32(start + 1)) * signs.astype(np.int32))
        room -= hits.size
        last = (start + hits[0], values[0]) if hits.size else last
    count = sum(map(len, parts))
    if count == 1 and last:  # a single hit is not sent
        x.flat[last[0]], parts, count = last[1], [], 0
    return [x, np.concatenate([header(count, x.size, threshold, THRESHOLD_KIND), *parts])]


def encode_bitmap(x: Array, threshold: float) -> list[Array]:
    step, half = _step(x, threshold), _half_step(x, threshold)
    message = np.zeros(HEADER + x.size // PER_WORD + 1, np.int32)
    message[:HEADER] = header(x.size, x.size, threshold, BITMAP_KIND)
    halves, count = message[HEADER:].view(np.uint16).reshape(-1, 2), 0
    for start, block in _blocks(x):
        up, down, sign = block >= step, block <= -step, block <= -half
        steps = up.view(np.int8) * 2 - down.view(np.int8) - sign.view(np.int8)
        block -= steps.astype(x.dtype) * half
        count += int(np.count_nonzero(steps))
        for side, bits in enumerate((up | down, sign)):
            packed = np.packbits(bits, bitorder="little")
            words = (np.append(packed, np.uint8(0)) if packed.size % 2 else packed).view(np.uint16)
            halves[start // PER_WORD :][: words.size, side] = words
    return [x, message, np.array(count, np.int32)]


def _add_entries(x: Array, message: Array) -> Array:
    step = _step(x, message[2].view(np.float32))
    flat, entries = x.reshape(-1), message[HEADER : HEADER + message[0]]
    for start in range(0, entries.size, BLOCK):
        part = entries[start : start + BLOCK]
        np.add.at(flat, np.abs(part) - 1, np.sign(part).astype(x.dtype) * step)
    if not np.may_share_memory(flat, x):
        x[...] = flat.reshape(x.shape)
    return x


def _add_bits(x: Array, message: Array) -> Array:
    half = _half_step(x, message[2].view(np.float32))
    halves = np.ascontiguousarray(message[HEADER:]).view(np.uint16).reshape(-1, 2)
    for start, block in _blocks(x):
        words = halves[start // PER_WORD :][: BLOCK // PER_WORD].T.copy().view(np.uint8)
        value, sign = np.unpackbits(words, 1, block.size, "little").view(np.int8)
        block += (2 * value - sign * (3 * value + 1)).astype(x.dtype) * half
    return x


def _decoder(add: Any, x: Array, message: Array, out: Array | None) -> Thunk:
    return partial(add, x, message) if out is x else lambda: add(x.copy(), message)


RECIPES: Recipes = {
    "encode_threshold": encode_threshold,
    "encode_bitmap": encode_bitmap,
    "decode_threshold": Staged(partial(_decoder, _add_entries)),
    "decode_bitmap": Staged(partial(_decoder, _add_bits)),
}
