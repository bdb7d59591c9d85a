"""The argsort engine. Every dtype becomes int64 keys in the same order, so one kernel sorts all."""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu.kernels import mapping, selecting
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.runtime import threads
from nd4py.core.backends.cpu.runtime.compiling import helper, kernel

# Up to this many places are kept by insertion.
_FEW = 32
# The widest digit of the radix sort. Its counts must stay in the first cache.
_DIGIT_BITS = 11


def argsort(out: Array, x: Array, descending: bool = False) -> None:
    if not out.size:
        return
    direct = out.dtype == dtypes.INT64 and out.flags.c_contiguous
    order = out if direct else np.empty(out.shape, dtypes.INT64)
    wanted, length = out.shape[-1], x.shape[-1]
    if selecting.suits(wanted, x):
        rows = np.ascontiguousarray(x).reshape(-1, length)
        selecting.select(order.reshape(-1, wanted), rows, descending)
    else:
        keys = _keys(x, descending).reshape(-1, length)
        nanoseconds = keys.size * (1.0 if wanted <= _FEW else 10.0)
        threads.split(_sort_some, len(keys), nanoseconds, order.reshape(-1, wanted), keys)
    if not direct:
        copy(out, order)


def _keys(x: Array, descending: bool) -> Array:
    keys, flip = np.empty(x.shape, dtypes.INT64), -int(descending)
    if dtypes.is_float(x.dtype):
        bits = np.dtype(f"i{x.dtype.itemsize}")
        infinity = int(np.array(np.inf, x.dtype).view(bits))
        mapping.map(_float_key, keys, x.view(bits), int(np.iinfo(bits).max), infinity, flip)
    elif x.dtype == dtypes.UINT64:
        mapping.map(_integer_key, keys, x.view(dtypes.INT64), flip ^ -(2**63))
    else:
        mapping.map(_integer_key, keys, x, flip)
    return keys


def _float_key(bits: int, all_but_sign: int, infinity: int, flip: int) -> int:
    """Both zeros get one key, and every NaN the one above infinity's."""
    size = min(bits & all_but_sign, infinity + 1)
    return (-size if (bits < 0) & (size <= infinity) else size) ^ flip


def _integer_key(value: int, flip: int) -> int:
    return int(value) ^ flip


def _sort_some(order: Array, keys: Array, start: int, stop: int) -> None:
    wanted = order.shape[1]
    if wanted <= _FEW:
        _insert_rows(order, keys, np.empty(wanted, dtypes.INT64), start, stop)
    else:
        counts = np.empty(1 << _DIGIT_BITS, dtypes.INT64)
        _radix_rows(order, keys, np.empty((3, keys.shape[1]), dtypes.INT64), counts, start, stop)


@kernel(_nrt=False)
def _insert_rows(order: Array, keys: Array, least: Array, start: int, stop: int) -> None:
    last = len(least) - 1
    for row in range(start, stop):
        for position in range(keys.shape[1]):
            key = keys[row, position]
            if position > last and key >= least[last]:
                continue
            place = position if position < last else last
            while place > 0 and least[place - 1] > key:
                least[place], order[row, place] = least[place - 1], order[row, place - 1]
                place -= 1
            least[place], order[row, place] = key, position


@kernel(_nrt=False)
def _radix_rows(
    order: Array, all_keys: Array, work: Array, counts: Array, start: int, stop: int
) -> None:
    for row in range(start, stop):
        keys, spare_keys, places, spare_places = all_keys[row], work[0], work[1], work[2]
        size, bits = _keep_candidates(keys, places, counts, order.shape[1])
        width, low = _digit_width(size, bits), _bit_length(len(keys) - 1)
        # Where there is room, a key carries its place in its low bits, and so moves alone.
        is_packed = low + bits <= 64
        if is_packed:
            for i in range(size):
                keys[i] = keys[i] << low | places[i]
        for shift in range(low * is_packed, low * is_packed + bits, width):
            _count_digits(keys, size, shift, width, counts)
            for i in range(size):
                key = keys[i]
                digit = _digit(key, shift, width)
                to = np.uint64(counts[digit])
                counts[digit] += 1
                spare_keys[to] = key
                if not is_packed:
                    spare_places[to] = places[i]
            keys, spare_keys, places, spare_places = spare_keys, keys, spare_places, places
        for i in range(order.shape[1]):
            order[row, i] = keys[i] & (1 << low) - 1 if is_packed else places[i]


@helper(_nrt=False)
def _keep_candidates(keys: Array, places: Array, counts: Array, wanted: int) -> tuple[int, int]:
    """Moves the keys that may be wanted forward, less the least. Gives their count and bits."""
    low = high = keys[0]
    for i in range(len(keys)):
        low, high = (keys[i] if keys[i] < low else low), (keys[i] if keys[i] > high else high)
    bits = _bit_length(high - low)
    for i in range(len(keys)):
        keys[i], places[i] = keys[i] - low, i
    if 4 * wanted > len(keys) or bits < _DIGIT_BITS:
        return len(keys), bits
    shift, size = bits - _DIGIT_BITS, 0
    _count_digits(keys, len(keys), shift, _DIGIT_BITS, counts)
    for i in range(len(keys)):
        keys[size], places[size] = keys[i], i
        size += counts[_digit(keys[i], shift, _DIGIT_BITS)] < wanted
    return size, bits


@helper(_nrt=False)
def _count_digits(keys: Array, size: int, shift: int, width: int, counts: Array) -> None:
    """Sets `counts[d]` to the number of keys whose digit is less than `d`."""
    for digit in range(1 << width):
        counts[digit] = 0
    for i in range(size):
        counts[_digit(keys[i], shift, width)] += 1
    total = 0
    for digit in range(1 << width):
        counts[digit], total = total, total + counts[digit]


@helper(_nrt=False)
def _digit_width(size: int, bits: int) -> int:
    """A pass visits every count, so a short row takes more passes with fewer of them."""
    octave = _bit_length(size)
    most = min(max(octave - 2, min(octave, 8), 6), _DIGIT_BITS)
    passes = max(-(-bits // most), 1)
    return max(-(-bits // passes), 1)


@helper(_nrt=False)
def _bit_length(unsigned: int) -> int:
    bits = 0
    while bits < 64 and np.uint64(unsigned) >> np.uint64(bits):
        bits += 1
    return bits


@helper(_nrt=False)
def _digit(key: int, shift: int, width: int) -> Any:
    return np.uint64(key) >> np.uint64(shift) & np.uint64((1 << width) - 1)
