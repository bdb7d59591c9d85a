"""Matrix products, on tiles in shared memory and a square of sums in each thread's registers.

The next slab of both operands is fetched while the current one is multiplied. No tensor cores
are used, so float32 operands keep every bit.
"""

from collections.abc import Callable
from functools import cache
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda.arrays import DeviceArray
from nd4py.core.backends.cuda.device import Geometry, Kernel
from nd4py.core.backends.cuda.kernels.teams import bits_for, cell_of, room, split_tile
from nd4py.core.backends.cuda.limits import PRODUCTS_PER_ELEMENT
from nd4py.core.backends.cuda.primitives import device_function, each, load_four
from nd4py.core.backends.cuda.views import nearest_stride, view
from nd4py.core.backends.scalars import real_dtype, working_type

_DEPTH = 8
"""Of a slab, along the inner axis."""
_QUAD = 4
"""Neighbouring elements that one instruction reads from shared memory."""
_TILES_FOR_LARGE = 8
"""The larger tile is used when it still gives this share of a GPU's threads work."""


class Decoded(NamedTuple):
    """A right operand that is worked out as it is read, by `read(source, sheet, column, k)`."""

    read: Callable[..., Any]
    source: Any


def gemm(
    out: DeviceArray, a: DeviceArray, b: DeviceArray, alpha: float = 1, beta: float = 0
) -> None:
    if out.size and _runs_along_last(out) is False:
        out, a, b = out.mT, b.mT, a.mT
    multiply(out, a, b, alpha, beta)


def multiply(
    out: DeviceArray, a: DeviceArray, b: DeviceArray | Decoded, alpha: float = 1, beta: float = 0
) -> None:
    if not out.size:
        return
    device, geometry = out.device, out.device.geometry
    (*batch, rows, columns), depth = out.shape, a.shape[-1]
    real = real_dtype([out.dtype, a.dtype])
    accumulator = working_type(out.dtype, real)
    # Both operands are taken as `[sheet, line, k]`, so one function fetches either.
    a, groups = (
        a.broadcast_to((*batch, rows, depth)),
        (range(len(batch)), [len(batch)], [len(batch) + 1]),
    )
    views = [view(array, *groups, reads=accumulator) for array in (out, a)]
    if isinstance(b, Decoded):
        right, b_along_k = b, True
    else:
        lines = b.mT.broadcast_to((*batch, columns, depth))
        right = Decoded(_element, view(lines, *groups, reads=accumulator))
        b_along_k = _runs_along_last(lines)

    side = isqrt(geometry.block)
    plenty = out.size // (2 * _QUAD) ** 2 >= geometry.busy_threads // _TILES_FOR_LARGE
    large = accumulator == dtypes.FLOAT32 and plenty and min(rows, columns) > side * _QUAD
    quads = 2 if large and right is not b else 1  # The larger tile leaves a decoder no registers.
    down, across = (-(-size // (side * _QUAD * quads)) for size in (rows, columns))
    along = _runs_along_last(a), b_along_k
    kernel = _gemm_kernel(geometry, accumulator, quads, *along, right.read, adds=beta != 0)

    tiles = prod(batch) * down * across
    scales = _as_factor(alpha, accumulator), _as_factor(beta, accumulator)
    products = tiles * geometry.block * (_QUAD * quads) ** 2 * max(depth, 1)
    sizes = tiles, down, across, rows, columns, depth
    work = products // PRODUCTS_PER_ELEMENT
    device.launch(kernel, tiles, sizes, scales, *views, right.source, work=work)


@device_function
def _element(x: Any, sheet: Any, line: Any, k: Any) -> Any:
    return x[sheet, line, k]


def _as_factor(scale: float, accumulator: DType) -> Any:
    """Integer products wrap, so -1 is a factor of unsigned ones too."""
    whole = scale if accumulator.kind == "f" else np.uint64(int(scale) % 2**64)
    return dtypes.convert(whole, accumulator)[()]


def _runs_along_last(array: DeviceArray) -> bool:
    return bool(nearest_stride(array, [-1]) <= nearest_stride(array, [-2]))


@cache
def _slab(block: int, tile: int, accumulator: DType, along_k: bool, read: Any) -> tuple[Any, Any]:
    """Functions that fetch one operand's slab, by coalesced loads, and put it in shared memory."""
    items, zero, pitch = tile * _DEPTH // block, accumulator.type(0), tile + _QUAD
    steps, depth_bits, tile_bits = tuple(range(items)), bits_for(_DEPTH), bits_for(tile)

    @device_function
    def spot(item: Any) -> Any:
        """A line, and a step along `k`."""
        return (
            cell_of(item * block, depth_bits) if along_k else cell_of(item * block, tile_bits)[::-1]
        )

    @device_function
    def fetch_item(item: Any, x: Any, sheet: Any, first: Any, k: Any, last: Any) -> Any:
        # A line past the edge repeats the last one, and feeds only sums that are never written.
        line, step = spot(item)
        line = first + int(min(np.int32(line), last[0]))
        return read(x, sheet, line, k + step) if np.int32(step) <= last[1] else zero

    @device_function
    def fetch(x: Any, sheet: Any, first: Any, lines: Any, k: Any, depth: Any) -> Any:
        return each(fetch_item, steps, (x, sheet, first, k, (room(first, lines), room(k, depth))))

    @device_function
    def stage(slabs: Any, start: Any, fetched: Any) -> None:
        for item in range(items):
            line, step = spot(item)
            slabs[np.uint64(start + step * pitch + line)] = fetched[item]

    return fetch, stage


@cache
def _gemm_kernel(
    geometry: Geometry,
    accumulator: DType,
    quads: int,
    a_along_k: bool,
    b_along_k: bool,
    read_b: Any,
    adds: bool,
) -> Kernel:
    block, number = geometry.block, accumulator.type
    side, reach = isqrt(block), quads * _QUAD
    tile = side * reach
    # The padding keeps quads aligned and spreads a slab's stores over the banks.
    pitch, band = tile + _QUAD, side * _QUAD
    slab, sums = pitch * _DEPTH, reach * reach
    both_slabs = 2 * slab
    fetch_a, stage_a = _slab(block, tile, accumulator, a_along_k, _element)
    fetch_b, stage_b = _slab(block, tile, accumulator, b_along_k, read_b)
    squares = tuple((i, j) for i in range(quads) for j in range(quads))
    steps = tuple(range(0, slab, pitch))

    @device_function
    def multiply_square(square: Any, total: Any, a: Any, a_at: Any, b: Any, b_at: Any) -> int:
        down, across = square
        left = load_four(a, a_at + down * band)
        right = load_four(b, b_at + across * band)
        for i in range(_QUAD):
            for j in range(_QUAD):
                total[(down * _QUAD + i) * reach + across * _QUAD + j] += left[i] * right[j]
        return 0

    @device_function
    def multiply(step: Any, total: Any, a: Any, a_at: Any, b: Any, b_at: Any) -> Any:
        return each(multiply_square, squares, (total, a, a_at + step, b, b_at + step))

    @device_function
    def write_sum(cell: Any, total: Any, out: Any, corner: Any, edges: Any, scales: Any) -> int:
        (sheet, top, left), i, j = corner, cell // reach, cell % reach
        row, column = top + i // _QUAD * band + i % _QUAD, left + j // _QUAD * band + j % _QUAD
        if row < edges[0] and column < edges[1]:
            value = scales[0] * total[cell]
            out[sheet, row, column] = value + scales[1] * out[sheet, row, column] if adds else value
        return 0

    cells = tuple(range(sums))

    def gemm(sizes: Any, scales: Any, out: Any, a: Any, b: Any) -> None:
        tiles, down, across, rows, columns, depth = sizes
        a_slabs = cuda.shared.array(both_slabs, number, alignment=16)
        b_slabs = cuda.shared.array(both_slabs, number, alignment=16)
        total = cuda.local.array(sums, number)
        y, x = cuda.threadIdx.x // side * _QUAD, cuda.threadIdx.x % side * _QUAD
        index = np.int64(cuda.blockIdx.x)
        while index < tiles:
            strip, tiles_left = split_tile(index, across)
            sheet, tiles_above = split_tile(strip, down)
            top, left = tiles_above * tile, tiles_left * tile
            for cell in range(sums):
                total[cell] = 0
            next_a = fetch_a(a, sheet, top, rows, 0, depth)
            next_b = fetch_b(b, sheet, left, columns, 0, depth)
            k = start = 0
            while k < depth:
                stage_a(a_slabs, start, next_a)
                stage_b(b_slabs, start, next_b)
                cuda.syncthreads()
                k += _DEPTH
                next_a = fetch_a(a, sheet, top, rows, k, depth)
                next_b = fetch_b(b, sheet, left, columns, k, depth)
                each(multiply, steps, (total, a_slabs, start + y, b_slabs, start + x))
                start = slab - start
            corner = sheet, top + y, left + x
            each(write_sum, cells, (total, out, corner, (rows, columns), scales))
            cuda.syncthreads()
            index += cuda.gridDim.x

    return Kernel(gemm, block, resident_blocks=2)
