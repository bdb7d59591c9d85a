"""Sorts one row in vectors: partitions from one buffer into the other, then small networks."""

from collections.abc import Callable, Iterator

import numpy as np

from nd4py.core.arrays.dtypes import INT32, INT64, UINT64
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime import memory
from nd4py.core.backends.cpu.runtime.programs import program
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, loop, when
from nd4py.core.backends.cpu.simd.compaction import LANES_IN, chosen_first, compressed
from nd4py.core.backends.cpu.simd.values import builder

_LEAF_VECTORS = 16  # A range of up to so many is sorted in registers.
# A load may wait for the addresses of all earlier stores, which here come late.
_LOADED_TOGETHER = 8
_MOST_WAITING = 64  # The larger half waits, so there is at most one for each bit of a length.
_ODD_CONSTANT = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


def suits(x: Array) -> bool:
    """Whether a row fills a vector, and the CPU can pack such lanes together."""
    return simd.VECTOR_BYTES >= 32 and x.itemsize >= 4 and x.shape[-1] >= simd.lanes_of(x.dtype)


def sort_rows(out: Array, x: Array, start: int, stop: int) -> bool:
    """For matrices in C order. False, with `out` spoilt, for a row with NaN or -0."""
    spare, waiting = memory.empty(x.shape[1:], x.dtype), np.zeros((_MOST_WAITING + 1, 3), INT64)
    kernel = program(_sort_rows, *[x.dtype] * 3, INT64, INT32, int, int, int)
    kernel((out, x, spare, waiting, LANES_IN, x.shape[1], start, stop))
    return not waiting[-1, 0]


def _sort_rows(
    out: Pointer, x: Pointer, spare: Pointer, waiting: Pointer, lanes_in: Pointer, *sizes: Value
) -> None:
    (length, start, stop), failed = sizes, waiting + 3 * _MOST_WAITING
    for row in loop(start, stop):
        source = x + row * length
        with when(has_nan_or_minus_zero(source, length)):
            failed[0] = 1
        with when(failed[0] == 0):
            _sort_row(out + row * length, source, spare, length, waiting, lanes_in)


def has_nan_or_minus_zero(x: Pointer, count: Value) -> Value:
    """Those show whether a sort is stable. `count` fills a vector at least."""
    lanes = simd.lanes(x)
    found = Variable(simd.as_value(False).spread(lanes))
    for first in loop(0, count, lanes) if x.dtype.kind == "f" else ():
        values = (x + simd.minimum(first, count - lanes)).load(lanes)
        bits = values.view(f"i{x.dtype.itemsize}")
        found.value |= (values != values) | (bits == np.iinfo(bits.dtype).min)
    return simd.mask_bits(found.value) != 0


def _sort_row(
    out: Pointer, x: Pointer, spare: Pointer, length: Value, waiting: Pointer, lanes_in: Pointer
) -> None:
    """A waiting range is its start, its stop and how many partitions it has been through."""
    lanes, count = simd.lanes(x), Variable(0)

    def push(*words: Value | int) -> None:
        for index, word in enumerate(words):
            waiting[3 * count.value + index] = word
        count.value += 1

    push(0, length, 0)
    for _ in _while(lambda: count.value > 0):
        count.value -= 1
        start, stop, depth = (waiting[3 * count.value + index] for index in range(3))
        is_odd, size = depth & 1 == 1, stop - start
        source = out.unless(is_odd, spare).unless(depth == 0, x) + start
        target = spare.unless(is_odd, out) + start
        for is_leaf in simd.either(size <= _LEAF_VECTORS * lanes):
            if is_leaf:
                _sort_leaf(out + start, source, size)
                continue
            pivot = _pivot(source, size, start)
            below = _partition(target, source, size, pivot, lanes_in, strictly=True)
            for is_least in simd.either(below == 0):
                if is_least:  # So its equals are set aside, and many of them cost one pass.
                    equal = _partition(target, source, size, pivot, lanes_in, strictly=False)
                    for index in loop(start, start + equal):
                        out[index] = pivot
                    push(start + equal, stop, depth + 1)
                else:
                    middle, is_short = start + below, 2 * below < size
                    for is_upper in (is_short, ~is_short):
                        push(is_upper.pick(middle, start), is_upper.pick(stop, middle), depth + 1)


def _while(condition: Callable[[], Value]) -> Iterator[None]:
    test, body, end = (builder().append_basic_block(name) for name in ("test", "body", "end"))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().ir, body, end)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(end)


def _pivot(x: Pointer, size: Value, start: Value) -> Value:
    """The median of the medians of three vectors, from places that no usual pattern follows."""
    lanes, third = simd.lanes(x), size // 3
    noise = (start + size).astype(UINT64) * _ODD_CONSTANT
    shifts = ((noise >> 16 * n & 0xFFFF).astype(INT64) * (third - lanes) >> 16 for n in (1, 2, 3))
    a, b, c = ((x + (n * third + shift)).load(lanes) for n, shift in enumerate(shifts))
    medians = extreme("max", extreme("min", a, b), extreme("min", extreme("max", a, b), c))
    return _sorted([medians])[0][lanes // 2]


def _partition(
    target: Pointer, x: Pointer, size: Value, pivot: Value, lanes_in: Pointer, strictly: bool
) -> Value:
    """Fills `target` from both ends, and gives the count at its low end."""
    lanes, low, high = simd.lanes(x), Variable(0), Variable(size)

    def deal(values: Value, count: Value | None = None) -> None:
        is_low = values < pivot if strictly else values <= pivot
        is_high = ~is_low
        if count is not None:
            is_low, is_high = (side & simd.few_lanes(count, lanes) for side in (is_low, is_high))
        lows = simd.count_ones(simd.mask_bits(is_low))
        highs = (lanes if count is None else count) - lows
        if simd.VECTOR_BYTES == 64:
            target[low.value] = compressed(values, is_low)
            upper = target + (high.value - highs)
            upper.store(compressed(values, is_high), simd.few_lanes(highs, lanes))
        else:
            target[low.value] = chosen_first(values, is_low, lanes_in)
            target[high.value - lanes] = chosen_first(values, ~is_high, lanes_in)
        low.value += lows
        high.value -= highs

    # With the ragged part first, whole vectors can be stored in the gap between the two ends.
    deal(x.load(lanes), size % lanes)
    middle = size % (_LOADED_TOGETHER * lanes)
    for start, stop, together in ((size % lanes, middle, 1), (middle, size, _LOADED_TOGETHER)):
        for first in loop(start, stop, together * lanes):
            for values in [(x + first + n * lanes).load(lanes) for n in range(together)]:
                deal(values)
    return low.value


def _sort_leaf(out: Pointer, x: Pointer, size: Value) -> None:
    lanes = simd.lanes(x)
    last = np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max
    needed = sum((size > lanes * count).pick(count, 0) for count in (2, 4, 8)) + simd.as_value(2)
    for count in simd.cases(needed, (_LEAF_VECTORS, 8, 4, 2)):
        whole = count // 2 if count > 2 else 0
        masks = [None] * whole + [
            simd.first_lanes(size - n * lanes, lanes) for n in range(whole, count)
        ]
        loaded = [(x + n * lanes).load(lanes, mask) for n, mask in enumerate(masks)]
        padded = [v if m is None else m.pick(v, last) for v, m in zip(loaded, masks, strict=True)]
        for n, vector in enumerate(_sorted(padded)):
            (out + n * lanes).store(vector, masks[n])


def _sorted(vectors: list[Value]) -> list[Value]:
    """By a bitonic network. Ranks run down the vectors first, so that few steps cross lanes."""
    count, lanes = len(vectors), vectors[0].lanes
    for bits in range(1, (count * lanes).bit_length()):
        for distance in ((1 << bits) - 1, *(1 << bit for bit in reversed(range(bits - 1)))):
            across, down = divmod(distance, count)
            for one in range(count):
                if (other := one ^ down) >= one:
                    vectors[other], vectors[one] = _exchanged(vectors[one], vectors[other], across)
    for _ in range(count.bit_length() - 1):
        pairs = zip(vectors, vectors[count // 2 :], strict=False)
        vectors = [half for a, b in pairs for half in simd.interleave(a, b)]
    return vectors


def _exchanged(a: Value, b: Value, across: int) -> tuple[Value, Value]:
    """`b` and `a`, once each lane `i` of `a` is in order with lane `i ^ across` of `b`."""
    lanes = range(a.lanes)
    facing = [lane ^ across for lane in lanes]
    b = simd.shuffle(b, b, facing)
    low, high = extreme("min", a, b), extreme("max", a, b)
    picks = [lane + a.lanes * (facing[lane] < lane) for lane in lanes]
    return simd.shuffle(high, low, [picks[n] for n in facing]), simd.shuffle(low, high, picks)


def extreme(which: str, a: Value, b: Value) -> Value:
    """By an intrinsic, as LLVM makes a slow masked store of a choice that may change nothing."""
    if a.dtype.kind != "f":
        return a.apply(f"{'s' if a.dtype.kind == 'i' else 'u'}{which}", b)
    result = a.apply(f"{which}num", b)
    result.ir.fastmath.add("nnan")
    return result
