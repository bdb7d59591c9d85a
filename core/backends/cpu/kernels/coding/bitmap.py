"""Bitmap coding. A word is two comparison masks side by side."""

from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.coding import HEADER, PER_WORD
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.coding.flat import flat, flat_in_place, prefetch_ahead
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.backends.cpu.runtime.threads import split
from nd4py.core.backends.cpu.simd import Pointer, Value

_NANOSECONDS_PER_WORD = 3  # A rough cost, which only decides whether to use threads.


def encode_bitmap(
    message: Array, counter: Array, x: Array, header: Array, step: float, half: float
) -> None:
    count = message.size - HEADER
    # Half of the smallest step is zero, and then no negative value lies above minus one step.
    sizes = step, half, -(half or step)
    with flat_in_place(x) as values, flat_in_place(message) as words:
        words[:HEADER] = header
        moved = split(_encode, count, count * _NANOSECONDS_PER_WORD, words, values, sizes)
    counter[()] = sum(moved)


def decode_bitmap(out: Array, x: Array, words: Array, step: float, half: float) -> None:
    ordered = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    arrays = flat(ordered), flat(x), flat(words)
    split(_decode, words.size, words.size * _NANOSECONDS_PER_WORD, *arrays, step, half)
    if ordered is not out:
        copy(out, ordered)


@kernel
def _encode(message: Array, x: Array, sizes: tuple[float, ...], start: int, stop: int) -> int:
    moved, whole = 0, x.size // PER_WORD
    for index in range(start, min(stop, whole)):
        prefetch_ahead(x, index * PER_WORD, PER_WORD)
        moved += _encode_word(message, index, x, sizes, None)
    if stop > whole:
        moved += _encode_word(message, whole, x, sizes, x.size % PER_WORD)
    return moved


@simd.staged
def _encode_word(message: Pointer, index: Value, x: Pointer, sizes: Any, active: Any) -> Value:
    """Gives the number of elements that moved. `active` counts those of a partial word."""
    step, half, sign_edge = sizes
    word = simd.as_value(0, np.uint64)
    for lane, inside in _vectors(x, active):
        place = x + (index * PER_WORD + lane)
        values = place.load(simd.lanes(x), inside)
        value, sign = abs(values) >= step, values <= sign_edge
        half_steps = sign.pick(simd.full_like(values, -half), 0)
        place.store(values - value.pick(simd.copysign(step, values), half_steps), inside)
        word = word | (simd.mask_bits(value) | simd.mask_bits(sign) << PER_WORD) << lane
    message[HEADER + index] = word
    return simd.count_ones((word | word >> PER_WORD) & 0xFFFF)


@kernel
def _decode(
    out: Array, x: Array, words: Array, step: float, half: float, start: int, stop: int
) -> None:
    whole = x.size // PER_WORD
    for index in range(start, min(stop, whole)):
        prefetch_ahead(x, index * PER_WORD, PER_WORD)
        _decode_word(out, x, words, index, step, half, None)
    if stop > whole:
        _decode_word(out, x, words, whole, step, half, x.size % PER_WORD)


@simd.staged
def _decode_word(
    out: Pointer, x: Pointer, words: Pointer, index: Value, step: Value, half: Value, active: Any
) -> None:
    lanes = simd.lanes(x)
    word, own_bit = simd.splat(words[index], lanes), 1 << simd.iota(lanes)
    for lane, inside in _vectors(x, active):
        value, sign = (word & own_bit << shift != 0 for shift in (lane, lane + PER_WORD))
        steps, halves = simd.full_like(x, step), simd.full_like(x, half)
        # Subtracting zero keeps a negative zero, where adding it would not.
        lost = value.pick(sign.pick(steps, -steps), sign.pick(halves, 0))
        position = index * PER_WORD + lane
        (out + position).store((x + position).load(lanes, inside) - lost, inside)


def _vectors(x: Pointer, active: Value | None) -> list[tuple[int, Value | None]]:
    """The first lane of each vector of a word, and its mask if the word is partial."""
    lanes = simd.lanes(x)
    return [
        (lane, None if active is None else simd.first_lanes(active - lane, lanes))
        for lane in range(0, PER_WORD, lanes)
    ]
