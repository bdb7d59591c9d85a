"""The first few places of a long row's order. A heap holds them, and vectors pass over the rest."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime import threads
from nd4py.core.backends.cpu.runtime.compiling import helper, kernel
from nd4py.core.backends.cpu.simd import Pointer, Value

_GROUP = 64  # Elements that are passed over together if none can enter the heap.


def suits(wanted: int, x: Array) -> bool:
    """With more wanted, a radix sort is quicker. A shorter row does not repay compiling."""
    return x.shape[-1] >= max(64 * wanted, 1024) and not dtypes.is_float8(x.dtype)


def select(order: Array, rows: Array, descending: bool) -> None:
    """As `argsort`, for matrices in C order."""
    bits = np.dtype(f"i{rows.itemsize}")
    limits, flip = np.iinfo(bits), -int(descending)
    infinity = int(np.array(np.inf, rows.dtype).view(bits)) if dtypes.is_float(rows.dtype) else 0
    coding = infinity, flip ^ (limits.min if rows.dtype.kind == "u" else 0)
    keys, nanoseconds = np.empty_like(order), rows.size / 8 + 100 * order.size
    threads.split(_select_rows, len(rows), nanoseconds, order, keys, rows.view(bits), coding)


def _key(bits: Value, coding: Any) -> Value:
    """An integer in the order wanted. Both zeros get one, and every NaN that above infinity's."""
    infinity, flip = (number.astype(bits.dtype) for number in coding)
    size = simd.minimum(bits & np.iinfo(bits.dtype).max, infinity + 1)
    as_float = ((bits < 0) & (size <= infinity)).pick(-size, size)
    return (infinity != 0).pick(as_float, bits) ^ flip


@simd.staged
def _key_at(row: Pointer, position: Value, coding: Any) -> Value:
    return _key(row[position], coding).astype(dtypes.INT64)


@simd.staged
def _marks_below(row: Pointer, start: Value, worst: Value, coding: Any) -> Value:
    """A bit for each element of a group whose key is less than `worst`."""
    lanes, marks = simd.lanes(row), simd.Variable(np.uint64(0))
    below = [_key((row + start + n).load(lanes), coding) < worst for n in range(0, _GROUP, lanes)]
    with simd.when(simd.mask_bits(reduce(operator.or_, below)) != 0):
        for n, mask in enumerate(below):
            marks.value |= simd.mask_bits(mask) << n * lanes
    return marks.value.astype(dtypes.INT64)


@simd.staged
def _lowest_bit(marks: Value) -> Value:
    return marks.apply("cttz", simd.as_value(False))


@kernel(_nrt=False)
def _select_rows(
    order: Array, all_keys: Array, x: Array, coding: Any, start: int, stop: int
) -> None:
    wanted, length = order.shape[1], x.shape[1]
    for index in range(start, stop):
        row, keys, places = x[index], all_keys[index], order[index]
        for top in range(wanted - 1, -1, -1):
            _sink(keys, places, top, wanted, _key_at(row, top, coding), top)
        for first in range(wanted, length, _GROUP):
            group = first if first < length - _GROUP else length - _GROUP
            marks = _marks_below(row, group, keys[0], coding) >> first - group << first - group
            while marks:
                place = group + _lowest_bit(marks)
                marks &= marks - 1
                key = _key_at(row, place, coding)
                if key < keys[0]:
                    _sink(keys, places, 0, wanted, key, place)
        for size in range(wanted - 1, 0, -1):
            last = places[0]
            _sink(keys, places, 0, size, keys[size], places[size])
            places[size] = last


@helper(_nrt=False)
def _sink(keys: Array, places: Array, at: int, size: int, key: int, place: int) -> None:
    """Puts an entry at or below `at` in a heap whose root comes last in the order."""
    while 2 * at + 1 < size:
        left = 2 * at + 1
        right = left + (left + 1 < size)
        child = left + _is_later(keys[right], places[right], keys[left], places[left])
        if _is_later(key, place, keys[child], places[child]):
            break
        keys[at], places[at], at = keys[child], places[child], child
    keys[at], places[at] = key, place


@simd.staged
def _is_later(key: Value, place: Value, other_key: Value, other_place: Value) -> Value:
    return (key > other_key) | (key == other_key) & (place > other_place)
