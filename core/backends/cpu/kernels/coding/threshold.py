"""Threshold coding."""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.coding import HEADER, THRESHOLD_KIND
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.coding.flat import flat, flat_in_place, prefetch_ahead
from nd4py.core.backends.cpu.runtime.compiling import helper, kernel
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.simd.compaction import LANES_IN, compressed

_GROUP = 16  # Elements that are passed over together if none is a hit.
_BLOCK = 4096  # Elements between checks that the message has room.
# In one block. From here on, every group is sent as if it had one, and so is written.
_MANY_HITS = 160
_FIRST_ROOM = 1 << 14  # Entries. Their rate then says how large the whole message will be.
_ENTRIES_AHEAD = 384  # How far ahead to prefetch, so that many scattered misses overlap.


def encode_threshold(x: Array, step: float, bits: int, limit: int) -> Array:
    message = np.empty(HEADER + min(limit, _FIRST_ROOM), np.int32)
    with flat_in_place(x) as values:
        count, position = _encode(message, 0, values, 0, step)
        while position < x.size and count < limit:
            # Counting the hits first would cost a second pass, so their number is extrapolated.
            room = min(limit, max(2 * count, count * x.size // position * 17 // 16) + _BLOCK)
            message = _resized(message, count, room)
            count, position = _encode(message, count, values, position, step)
    if message.size > 2 * (HEADER + count):
        message = _resized(message, count, count)
    message[:HEADER] = count, x.size, bits, THRESHOLD_KIND
    return message[: HEADER + count]


def decode_threshold(out: Array, entries: Array, step: float) -> None:
    with flat_in_place(out) as values:
        _decode(values, flat(entries), step)


def _resized(message: Array, count: int, room: int) -> Array:
    resized = np.empty(HEADER + room, np.int32)
    resized[: HEADER + count] = message[: HEADER + count]
    return resized


@kernel(_nrt=False)
def _encode(message: Array, count: int, x: Array, position: int, step: float) -> tuple[int, int]:
    """Goes on until the message is full. Gives its count, and the first hit that is left."""
    room, position = message.size - HEADER, _next_hit(x, position, step)
    if not count and (room < 2 or _next_hit(x, position + 1, step) >= x.size):
        return 0, x.size
    hits: Any = np.int64(0)  # As a literal, it would reach the generator as a constant.
    while min(x.size - position, room - count) >= _GROUP:
        length = min(x.size - position, room - count, _BLOCK) // _GROUP * _GROUP
        hits = _send_block(message, HEADER + count, x, position, length, step, hits, LANES_IN)
        count, position = count + hits, position + length
    position = _next_hit(x, position, step)
    while position < x.size and count < room:
        entry = -(position + 1) if simd.get(x, position) < 0 else position + 1
        simd.store(message, HEADER + count, entry)
        _apply(x, np.int32(-entry), step)
        count, position = count + 1, _next_hit(x, position + 1, step)
    return count, position


@helper(_nrt=False)
def _next_hit(x: Array, position: int, step: float) -> int:
    """The first hit from `position` on. Without one, a position past the end."""
    while position + _GROUP <= x.size and not _has_hit(x, position, step):
        position += _GROUP
    while position < x.size and not abs(simd.get(x, position)) >= step:
        position += 1
    return position


@simd.staged
def _has_hit(x: Pointer, start: Value, step: Value) -> Value:
    hits = [abs(simd.load(x, start + i)) >= step for i in range(0, _GROUP, simd.lanes(x))]
    return simd.mask_bits(reduce(operator.or_, hits)) != 0


@simd.staged
def _send_block(
    message: Pointer,
    end: Value,
    x: Pointer,
    start: Value,
    length: Value,
    step: Value,
    last_hits: Value,
    lanes_in: Pointer,
) -> Value:
    """Gives the number of hits. Whole vectors are stored, so `length` entries must have room."""
    hits, lanes = simd.Variable(0), 16 if "avx512f" in simd.FEATURES else 8
    for is_dense in simd.either(last_hits >= _MANY_HITS):
        for group in (_every_group if is_dense else _groups_with_hits)(x, start, length, step):
            for first in (group + offset for offset in range(0, _GROUP, lanes)):
                values = simd.load(x, first, lanes)
                sent = abs(values) >= step
                message[end + hits.value] = _entries(first, sent, values < 0, lanes_in)
                # Straight after the load, LLVM would mask this store: slow on AMD's Zen 3.
                x[first] = sent.pick(values - simd.copysign(step, values), values)
                hits.value += simd.count_ones(simd.mask_bits(sent))
    return hits.value


def _every_group(x: Pointer, start: Value, length: Value, step: Value) -> Iterator[Value]:
    for group in simd.loop(start, start + length, _GROUP):
        prefetch_ahead(x, group, _GROUP)
        yield group


def _groups_with_hits(x: Pointer, start: Value, length: Value, step: Value) -> Iterator[Value]:
    """They are marked in a word first, as a branch on each would often be mispredicted."""
    for first in simd.loop(start, start + length, 64 * _GROUP):
        marks = simd.Variable(0)
        for index in simd.loop(0, simd.minimum((start + length - first) // _GROUP, 64)):
            for line in range(0, _GROUP, CACHE_LINE // x.dtype.itemsize):
                simd.prefetch(x, first + (index * _GROUP + _BLOCK + line), 2)
            marks.value |= _has_hit(x, first + index * _GROUP, step).astype(np.int64) << index
        for _ in simd.loop(0, simd.count_ones(marks.value)):
            yield first + marks.value.apply("cttz", simd.as_value(False)) * _GROUP
            marks.value &= marks.value - 1


def _entries(first: Value, sent: Value, negative: Value, lanes_in: Pointer) -> Value:
    """The signed positions of the lanes that are sent, side by side. The rest is arbitrary."""
    if sent.lanes == 16:
        positions = simd.iota(16) + (first + 1)
        return compressed(negative.pick(-positions, positions), sent)
    lanes = simd.load(lanes_in, simd.mask_bits(sent) * 8, 8)
    minus = simd.mask_bits(negative) >> lanes & 1
    return ((lanes + (first + 1)) ^ -minus) + minus


@simd.staged
def _apply(x: Pointer, entry: Value, step: Value) -> None:
    cell, step = x + (abs(entry).astype(np.int64) - 1), step.astype(x.working)
    sign = entry.astype(f"i{x.working.itemsize}").view(x.working)  # Only its top bit matters.
    cell[0] = cell[0] + simd.copysign(step, sign)


@kernel(_nrt=False)
def _decode(x: Array, entries: Array, step: float) -> None:
    # Sparse entries each miss the cache. Dense ones make a stream that the hardware follows.
    fetched = max(entries.size - _ENTRIES_AHEAD, 0) if entries.size * _GROUP < x.size else 0
    for index in range(fetched):
        simd.prefetch(x, abs(simd.get(entries, index + _ENTRIES_AHEAD)), 2)
        _apply(x, simd.get(entries, index), step)
    for index in range(fetched, entries.size):
        _apply(x, simd.get(entries, index), step)
