"""Generates the code that turns one block into vectors of weights, for any format.

Shuffles and conversions are what a decoder runs out of first. So scales reach their lanes from
memory, where a broadcast is free, and narrow codes choose among weights that are ready scaled.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.dtypes import FLOAT16, FLOAT32, INT32, UINT8, UINT16, UINT32
from nd4py.core.arrays.types import Array, DType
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


@cache
def every_half() -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=UINT16).view(FLOAT16).astype(FLOAT32)


def staged_count(packing: Packing) -> int:
    """How many numbers `Decoder.stage` writes for a block. A lone scale is read where it lies."""
    groups = packing.size // packing.group
    return 0 if groups == 1 else groups * (1 + bool(packing.offsets))


class Decoder(NamedTuple):
    """Decodes blocks of one format into `dtype`. `halves` points to `every_half`."""

    packing: Packing
    dtype: DType
    halves: Pointer

    @property
    def lanes(self) -> int:
        return gcd(self.packing.size, simd.lanes_of(self.dtype))

    def stage(self, block: Pointer, room: Pointer) -> None:
        """Writes the scale of each group, and then any offsets.

        In the same loop as `weights`, LLVM would pass them through registers after all.
        """
        if staged_count(self.packing):
            for index, vector in enumerate(self._factors(block)):
                room[index * vector.lanes] = vector

    def weights(self, block: Pointer, room: Pointer) -> Iterator[Value]:
        """The block's weights in order, a vector at a time. `room` is what was staged."""
        size, _, group, code, _, offsets, _ = self.packing
        lanes, lone = self.lanes, None if staged_count(self.packing) else self._factors(block)

        def scaled(codes: Value, groups: list[int]) -> Value:
            runs = lone or [
                (room + part * (size // group) + groups[0]).load(groups[-1] + 1 - groups[0])
                for part in range(1 + bool(offsets))
            ]
            factors = [simd.shuffle(run, run, [at - groups[0] for at in groups]) for run in runs]
            return simd.fma(codes, *factors) if offsets else codes * factors[0]

        is_tabled = self._is_tabled()
        for first in range(0, size, lanes):
            entries = range(first, first + lanes)
            if not is_tabled:
                yield scaled(self._values(block, code, entries), [at // group for at in entries])
                continue
            if first % group == 0:
                levels = code.table or range(-code.zero, 2**code.width - code.zero)
                repeated = (list(levels) * PERMUTED_ENTRIES)[:PERMUTED_ENTRIES]
                table = scaled(constant(repeated, self.dtype), [first // group] * len(repeated))
            yield permute(table, _patterns(block, code, entries, is_clean=False))

    def _is_tabled(self) -> bool:
        """A table of two registers is slower than converting an integer."""
        code, lanes = self.packing.code, self.lanes
        fits = 2**code.width <= PERMUTED_ENTRIES and self.packing.group % lanes == 0
        pays = lanes == PERMUTED_ENTRIES or code.table is not None
        return fits and pays and can_permute(self.dtype, lanes)

    def _factors(self, block: Pointer) -> list[Value]:
        """The scales and any offsets, with a lane for each group."""
        size, _, group, _, scales, offsets, sign = self.packing

        def values(field: Entries) -> Value:
            entries = [at * field.length // size for at in range(0, size, group)]
            return self._values(block, field, entries)

        added = [prod(map(values, offsets)) * sign] if offsets else []
        return [prod(map(values, scales)), *added]  # type: ignore[list-item]

    def _values(self, block: Pointer, field: Entries, entries: Sequence[int]) -> Value:
        if field.table is not None:
            indices = [_patterns(block, field, [entry])[0] for entry in entries]
            return look_up(field.table, self.dtype, indices)
        stored = _as_stored(block, field, entries)
        if field.dtype is None:
            return (stored.astype(INT32) - field.zero).astype(self.dtype)
        if field.dtype == FLOAT16 and len(set(entries)) == 1:
            return self.halves[stored[0]].astype(self.dtype).spread(len(entries))
        wide = widen(stored, field.dtype) if field.width == 16 else stored.view(field.dtype)
        return wide.astype(self.dtype)


def _as_stored(block: Pointer, field: Entries, entries: Sequence[int]) -> Value:
    """The patterns: as wide as the field's dtype if it has one, and otherwise as uint32."""
    if field.dtype is None:
        return _patterns(block, field, entries)
    (width, starts), *others = field.pieces
    places, bits = [starts[entry] for entry in entries], f"u{field.dtype.itemsize}"
    if others or any(place % 8 for place in places):
        return _patterns(block, field, entries).astype(bits)
    whole = [place // 8 + byte for place in places for byte in range(width // 8)]
    return _bytes(block, whole).view(bits)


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
