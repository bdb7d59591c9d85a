"""Generates the code that turns one block into vectors of weights, for any format."""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import Any

from nd4py.core.arrays.dtypes import FLOAT32, INT8, INT32, UINT8, UINT16, UINT32
from nd4py.core.arrays.types import DType
from nd4py.core.backends.blocks import Entries, Packing
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.simd.halves import widen
from nd4py.core.backends.cpu.simd.tables import (
    PERMUTED_ENTRIES,
    can_permute,
    constant,
    look_up,
    permute,
)


def lanes_for(packing: Packing, dtype: DType) -> int:
    return gcd(packing.size, simd.lanes_of(dtype))


def weights(packing: Packing, block: Pointer, dtype: DType) -> Iterator[Value]:
    """The block's weights in order, a vector at a time."""
    code, size, group, lanes = packing.code, packing.size, packing.group, lanes_for(packing, dtype)

    def product(fields: Sequence[Entries]) -> Any:
        """A lane for each group."""
        each = ([at * one.length // size for at in range(0, size, group)] for one in fields)
        return prod(_values(block, *pair, dtype) for pair in zip(fields, each, strict=True))

    scales = product(packing.scales)
    offsets = product(packing.offsets) * packing.offset_sign if packing.offsets else None

    def scaled(codes: Value, groups: list[int]) -> Value:
        scale = simd.shuffle(scales, scales, groups)
        if offsets is None:
            return codes * scale
        return simd.fma(codes, scale, simd.shuffle(offsets, offsets, groups))

    # A group's few possible weights are worked out once, and its codes then choose among them.
    is_tabled = 2**code.width <= PERMUTED_ENTRIES and group % lanes == 0 and can_permute(dtype, lanes)
    is_tabled &= lanes == PERMUTED_ENTRIES or code.table is not None
    for first in range(0, size, lanes):
        entries = range(first, first + lanes)
        if not is_tabled:
            yield scaled(_values(block, code, entries, dtype), [at // group for at in entries])
            continue
        if first % group == 0:
            levels = code.table or range(-code.zero, 2**code.width - code.zero)
            repeated = constant((list(levels) * PERMUTED_ENTRIES)[:PERMUTED_ENTRIES], dtype)
            table = scaled(repeated, [first // group] * PERMUTED_ENTRIES)
        yield permute(table, _patterns(block, code, entries, is_clean=False))


def _values(block: Pointer, field: Entries, entries: Sequence[int], dtype: DType) -> Value:
    (width, starts), *others = field.pieces
    places = [starts[entry] for entry in entries]
    if field.dtype is not None and not others and not any(place % 8 for place in places):
        raw = _bytes(block, [place // 8 + byte for place in places for byte in range(width // 8)])
        whole = raw.view(UINT16 if width == 16 else field.dtype)
        return (widen(whole, field.dtype) if width == 16 else whole).astype(dtype)
    patterns = _patterns(block, field, entries)
    if field.table is not None:
        return look_up(field.table, dtype, patterns)
    if field.dtype is None:
        return (patterns.view(INT32) - field.zero).astype(dtype)
    if field.width == 16:
        return widen(patterns.astype(UINT16), field.dtype).astype(dtype)
    return (patterns.view(FLOAT32) if field.width == 32 else patterns.astype(INT8)).astype(dtype)


def _patterns(
    block: Pointer, field: Entries, entries: Sequence[int], is_clean: bool = True
) -> Value:
    """As uint32. Unless `is_clean`, other bits may lie above each."""
    patterns: Any = 0
    filled = 0
    for width, starts in field.pieces:
        firsts, shifts = zip(*(divmod(starts[entry], 8) for entry in entries), strict=True)
        lasts = [(starts[entry] + width - 1) // 8 for entry in entries]
        piece = _bytes(block, firsts).astype(UINT32) >> constant(shifts, UINT32)
        for byte in range(1, (max(shifts) + width + 7) // 8):
            places = [min(first + byte, last) for first, last in zip(firsts, lasts, strict=True)]
            moves = constant([min(8 * byte - shift, 31) for shift in shifts], UINT32)
            piece |= _bytes(block, places).astype(UINT32) << moves
        if is_clean or filled + width < field.width:
            piece &= 2**width - 1
        patterns |= piece << filled
        filled += width
    return patterns


def _bytes(block: Pointer, places: Sequence[int]) -> Value:
    """No byte is read beyond the first and the last of `places`."""
    first = min(places)
    run = (block.view(UINT8) + first).load(max(places) + 1 - first)
    return simd.shuffle(run, run, [place - first for place in places])
