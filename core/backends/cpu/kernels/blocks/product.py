"""Floats times packed weights. Each block is decoded into registers, and used there."""

from typing import Any, NamedTuple

from nd4py.core.backends.blocks import Packing
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.blocks.decoding import Decoder, staged_count
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.runtime.programs import read_record
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, minimum

ROWS = 4 if simd.REGISTERS == 32 else 2
"""The rows of weights that share each load of `x`."""
_AHEAD = 2 * ROWS  # The rows this far on are prefetched.


class Sizes(NamedTuple):
    """A step leads to the next row of an array. A band of tokens stays in the L2 cache."""

    tokens: Any
    rows: Any
    blocks: Any
    band: Any
    out_step: Any
    x_step: Any
    packed_step: Any


def multiply(*operands: Any, packing: Packing, tile: int) -> None:
    """An item is `ROWS` rows of weights. They meet `tile` tokens at a time."""
    out, x, packed, record, halves, room, first, last = operands
    sizes, decoder = read_record(Sizes, record), Decoder(packing, x.dtype, halves)
    for band in simd.loop(0, sizes.tokens, sizes.band):
        for top in simd.loop(first * ROWS, last * ROWS, ROWS):
            # Past an edge the last one is repeated, and gives the same results again.
            rows = [minimum(top + n, sizes.rows - 1) for n in range(ROWS)]
            rights = [packed + row * sizes.packed_step for row in rows]
            for block in simd.loop(0, sizes.blocks):
                for places in _places(packing, rights, room, block):
                    decoder.stage(*places)
            for left in simd.loop(band, minimum(band + sizes.band, sizes.tokens), tile):
                tokens = [minimum(left + n, sizes.tokens - 1) for n in range(tile)]
                lefts = [x + token * sizes.x_step for token in tokens]
                for row, sums in zip(rows, _dots(decoder, sizes, lefts, rights, room), strict=True):
                    for token, total in zip(tokens, sums, strict=True):
                        out[token * sizes.out_step + row] = total


def _places(
    packing: Packing, rights: list[Pointer], room: Pointer, block: Value
) -> list[tuple[Pointer, Pointer]]:
    """For each row, where this block lies and where its scales are staged."""
    return [
        (right + block * packing.nbytes, room + (block * ROWS + n) * staged_count(packing))
        for n, right in enumerate(rights)
    ]


def _dots(
    decoder: Decoder, sizes: Sizes, lefts: list[Pointer], rights: list[Pointer], room: Pointer
) -> list[list[Value]]:
    packing, lanes = decoder.packing, decoder.lanes
    chains = 2 if len(lefts) == 1 else 1  # So few sums would wait for one another.
    zero = simd.splat(simd.as_value(0, decoder.dtype), lanes)
    sums = [[[Variable(zero) for _ in range(chains)] for _ in lefts] for _ in rights]
    following, span = rights[0] + _AHEAD * sizes.packed_step, ROWS * packing.nbytes
    for block in simd.loop(0, sizes.blocks):
        for line in range(0, span, CACHE_LINE):
            (following + block * span + line).prefetch(2)
        decoded = [decoder.weights(*places) for places in _places(packing, rights, room, block)]
        for index, vectors in enumerate(zip(*decoded, strict=True)):
            for token, left in enumerate(lefts):
                factor = (left + block * packing.size + index * lanes).load(lanes)
                for of_row, vector in zip(sums, vectors, strict=True):
                    total = of_row[token][index % chains]
                    total.value = simd.fma(factor, vector, total.value)
    return [[simd.total(sum(one.value for one in each)) for each in of_row] for of_row in sums]
