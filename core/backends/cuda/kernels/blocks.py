"""The engines that read block formats. A weight is decoded where another kernel would load it."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.backends.blocks import Entries, packing_of
from nd4py.core.backends.cuda.arrays import DeviceArray, on_device
from nd4py.core.backends.cuda.conversions import decoder, stored_dtype
from nd4py.core.backends.cuda.device import Device
from nd4py.core.backends.cuda.kernels.gemm import Decoded, multiply
from nd4py.core.backends.cuda.kernels.sweeping import store, sweep
from nd4py.core.backends.cuda.primitives import device_function
from nd4py.core.backends.cuda.views import flat, view
from nd4py.core.blocks import BlockFormat

Read = Callable[[Any, Any], Any]
"""Takes the packed rows with their tables, and a spot: a row, a block's first byte, a weight."""


class _Decoder(NamedTuple):
    weight: Callable[..., Any]
    """`weight(source, sheet, row, k)`, as the matrix product reads an operand."""
    starts: np.ndarray
    """For each piece of each field, the place of the lowest bit that each weight reads."""
    levels: np.ndarray
    """The fields' tables, end to end."""


def decode_blocks(out: DeviceArray, blocks: DeviceArray, format: BlockFormat) -> None:
    source = _source(blocks, format, dtypes.FLOAT32)
    sweep(out.device, out.size, _element(format), store, (flat(out), source), items=1)


@cache
def _element(format: BlockFormat) -> Read:
    weight, size = _decoder(format, dtypes.FLOAT32).weight, format.size
    return device_function(lambda arrays, index: weight(arrays[1], 0, index // size, index % size))


def gemm_blocks(out: DeviceArray, x: DeviceArray, packed: DeviceArray, format: BlockFormat) -> None:
    real = dtypes.working_dtype(x.dtype)
    multiply(out, x, Decoded(_decoder(format, real).weight, _source(packed, format, real)))


def _source(packed: DeviceArray, format: BlockFormat, real: DType) -> tuple[Any, ...]:
    starts, levels = _tables(packed.device, format, real)
    return view(packed, [0], [1], reads=dtypes.INT64), flat(starts, dtypes.INT64), flat(levels)


@cache
def _tables(device: Device, format: BlockFormat, real: DType) -> list[DeviceArray]:
    return [on_device(device, table) for table in _decoder(format, real)[1:]]


@cache
def _decoder(format: BlockFormat, real: DType) -> _Decoder:
    size, nbytes, _, code, scales, offsets, sign = packing_of(format)
    starts: list[int] = []
    levels = [0.0]

    def field(entries: Entries) -> Read:
        pieces, filled = [], 0
        for width, places in entries.pieces:
            pieces.append(_piece(len(starts), width, filled, places))
            starts.extend(np.repeat(places, size // len(places)))
            filled += width
        pattern, value = reduce(_sum, pieces), _meaning(entries, len(levels), real)
        levels.extend(entries.table or ())
        return device_function(lambda source, spot: value(source[2], pattern(source, spot)))

    read = reduce(_product, map(field, (*scales, code)))
    if offsets:
        read = (_sum if sign > 0 else _difference)(read, reduce(_product, map(field, offsets)))

    def weight(source: Any, sheet: Any, row: Any, k: Any) -> Any:
        return read(source, (row, k // size * nbytes, k % size))

    return _Decoder(device_function(weight), np.array(starts, np.int32), np.array(levels, real))


def _piece(first: int, width: int, filled: int, places: tuple[int, ...]) -> Read:
    """The bits of one piece, above the `filled` bits of those before it."""
    span, mask = (max(place % 8 for place in places) + width + 7) // 8, 2**width - 1

    def piece(source: Any, spot: Any) -> Any:
        packed, starts, _ = source
        row, block, weight = spot
        start = starts[first + weight]
        word = packed[row, block + (start >> 3)]
        for byte in range(1, span):
            word |= packed[row, block + (min(start + 8 * byte, start + width - 1) >> 3)] << 8 * byte
        return (word >> (start & 7) & mask) << filled

    return device_function(piece)


def _meaning(entries: Entries, first: int, real: DType) -> Read:
    """From the tables and a pattern to its value."""
    number, zero = real.type, entries.zero
    if entries.table is not None:
        return device_function(lambda levels, pattern: levels[first + pattern])
    if entries.dtype is None:
        return device_function(lambda levels, pattern: number(np.int32(pattern - zero)))
    bits, cell = np.dtype(f"u{entries.dtype.itemsize}").type, stored_dtype(entries.dtype).type
    decode = decoder(entries.dtype, real)
    return device_function(lambda levels, pattern: decode(bits(pattern).view(cell)))


def _sum(a: Read, b: Read) -> Read:
    return device_function(lambda source, spot: a(source, spot) + b(source, spot))


def _difference(a: Read, b: Read) -> Read:
    return device_function(lambda source, spot: a(source, spot) - b(source, spot))


def _product(a: Read, b: Read) -> Read:
    return device_function(lambda source, spot: a(source, spot) * b(source, spot))
