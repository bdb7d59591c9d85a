"""The engines that read block formats."""

from functools import lru_cache
from typing import Any

from nd4py.core.arrays.dtypes import FLOAT32, UINT8, working_dtype
from nd4py.core.arrays.types import Array
from nd4py.core.backends.blocks import Packing, packing_of
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.blocks import product
from nd4py.core.backends.cpu.kernels.blocks.decoding import Decoder, every_half, staged_count
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm.blocked import BLOCK_BYTES
from nd4py.core.backends.cpu.kernels.operands import readable, writable
from nd4py.core.backends.cpu.runtime.programs import steps_of
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.blocks import BlockFormat

_TILES = (1, 2, 4, 6) if simd.REGISTERS == 32 else (1, 2, 4)
_DECODING = 2  # It takes as long as the products with this many tokens.


def decode_blocks(out: Array, blocks: Array, format: BlockFormat) -> None:
    if len(blocks):
        _decoding(format, len(blocks)).run(out, blocks)


@lru_cache(maxsize=64)
def _decoding(format: BlockFormat, count: int) -> Launch:
    packing, time = packing_of(format), count * format.size / 8
    room = staged_count(packing), FLOAT32
    return Launch.of(_decode, (FLOAT32, UINT8), [every_half()], room, count, time, packing=packing)


def _decode(*operands: Any, packing: Packing) -> None:
    out, blocks, halves, room, first, last = operands
    decoder = Decoder(packing, FLOAT32, halves)
    for block in simd.loop(first, last):
        places = blocks + block * packing.nbytes, room
        decoder.stage(*places)
        for index, vector in enumerate(decoder.weights(*places)):
            out[block * packing.size + index * vector.lanes] = vector


def gemm_blocks(out: Array, x: Array, packed: Array, format: BlockFormat) -> None:
    if not (out.size and x.size):
        return copy(out, 0)
    dtype = working_dtype(x.dtype)
    x, packed = readable(x, dtype, -1), readable(packed, UINT8, -1)
    with writable(out, dtype, -1) as result:
        _multiplying(format, *map(layout_of, (result, x, packed))).run(result, x, packed)
    return None


@lru_cache(maxsize=256)
def _multiplying(format: BlockFormat, out: Layout, x: Layout, packed: Layout) -> Launch:
    (tokens, depth), rows, dtype = x[0], out[0][1], x[2]

    def passes(tile: int) -> int:
        return -(-tokens // tile) * (tile + _DECODING)

    tile = min(_TILES, key=passes)
    band = max(BLOCK_BYTES // (depth * dtype.itemsize * tile), 1) * tile
    packing, blocks = packing_of(format), depth // format.size
    steps = (steps_of(layout)[0] for layout in (out, x, packed))
    return Launch.of(
        product.multiply,
        (dtype, dtype, UINT8),
        [product.Sizes(tokens, rows, blocks, band, *steps), every_half()],
        (product.ROWS * blocks * staged_count(packing), dtype),
        -(-rows // product.ROWS),
        passes(tile) * rows * depth / (8 * simd.lanes_of(dtype)),
        packing=packing,
        tile=tile,
    )
