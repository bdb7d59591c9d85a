"""Floats times packed weights. Each block is decoded into registers, and used there."""

from typing import Any, NamedTuple

from nd4py.core.backends.blocks import Packing
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.blocks.decoding import lanes_for, weights
from nd4py.core.backends.cpu.runtime.programs import read_record
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, minimum
import os
ROWS = int(os.environ.get("R", 4 if simd.REGISTERS == 32 else 2))
"""The rows of weights that share each load of `x`."""
AHEAD = int(os.environ.get("A", 1))


class Sizes(NamedTuple):
    """A step leads to the next row of an array. A band of tokens stays in the L2 cache."""

    tokens: Any
    rows: Any
    blocks: Any
    band: Any
    out_step: Any
    x_step: Any
    packed_step: Any


def multiply(out: Pointer, x: Pointer, packed: Pointer, *operands: Any, packing: Packing, tile: int) -> None:
    """An item is `ROWS` rows of weights. They meet `tile` tokens at a time."""
    record, _, first, last = operands
    sizes = read_record(Sizes, record)
    for band in simd.loop(0, sizes.tokens, sizes.band):
        for top in simd.loop(first * ROWS, last * ROWS, ROWS):
            # Past an edge the last one is repeated, and gives the same results again.
            rows = [minimum(top + n, sizes.rows - 1) for n in range(ROWS)]
            for left in simd.loop(band, minimum(band + sizes.band, sizes.tokens), tile):
                tokens = [minimum(left + n, sizes.tokens - 1) for n in range(tile)]
                lefts = [x + token * sizes.x_step for token in tokens]
                rights = [packed + row * sizes.packed_step for row in rows]
                for row, sums in zip(rows, _dots(lefts, rights, sizes, packing), strict=True):
                    for token, total in zip(tokens, sums, strict=True):
                        out[token * sizes.out_step + row] = total


def _dots(lefts: list[Pointer], rights: list[Pointer], sizes: Sizes, packing: Packing) -> list[list[Value]]:
    dtype = lefts[0].dtype
    lanes = lanes_for(packing, dtype)
    chains = 2 if len(lefts) == 1 else 1
    zero = simd.splat(simd.as_value(0, dtype), lanes)
    sums = [[[Variable(zero) for _ in range(chains)] for _ in lefts] for _ in rights]
    for block in simd.loop(0, sizes.blocks):
        starts = [right + block * packing.nbytes for right in rights]
        if AHEAD:
            span = ROWS * packing.nbytes
            for line in range(0, span, 64):
                (rights[0] + (AHEAD * ROWS * sizes.packed_step + block * span + line)).prefetch(int(os.environ.get("L", 1)))
        decoded = zip(*(weights(packing, start, dtype) for start in starts), strict=True)
        for index, vectors in enumerate(decoded):
            for token, left in enumerate(lefts):
                factor = (left + block * packing.size + index * lanes).load(lanes)
                for of_row, vector in zip(sums, vectors, strict=True):
                    total = of_row[token][index % chains]
                    total.value = simd.fma(factor, vector, total.value)
    return [[simd.total(sum(one.value for one in each)) for each in of_row] for of_row in sums]
