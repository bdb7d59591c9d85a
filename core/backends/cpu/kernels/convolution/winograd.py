"""Winograd's 3x3 convolution: transform tiles, multiply matrices, and transform back.

A few dozen tiles at a time go through all three steps, so that they stay in the cache.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels import gemm
from nd4py.core.backends.cpu.kernels.gemm import strips
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix
from nd4py.core.backends.cpu.kernels.gemm.products import Sizes
from nd4py.core.backends.cpu.kernels.gemm.tiles import ROWS, VECTORS
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, PIXELS, readable, writable
from nd4py.core.backends.cpu.kernels.windows import frames
from nd4py.core.backends.cpu.kernels.windows.frames import Frames
from nd4py.core.backends.cpu.runtime.programs import read_record, steps_of
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.engine import Window
from nd4py.core.backends.winograd import TRANSFORMS, Coefficients

_TILES_TOGETHER = 24  # Four strips of the matrix product, whose transforms stay in the cache.


class _Plan(NamedTuple):
    """The first three are the sizes of the matrices that each cell of a tile has."""

    data: Any
    weights: Any
    products: Any
    panel_step: Any
    """From the weights of one panel of filters to those of the next. 0 if they are not kept."""
    out_row: Any
    grain: Any
    channel_step: Any
    w_down: Any
    w_across: Any


def convolve(out: Array, x: Array, w: Array, bias: Array, window: Window, tile: int) -> None:
    """`x` and `bias` have the working dtype."""
    taps = readable(w.transpose(2, 3, 1, 0), x.dtype, -1)
    with writable(out, x.dtype, CHANNELS, PIXELS) as result:
        _plan(window, tile, *map(layout_of, (result, x, taps))).run(result, x, taps, bias)


@lru_cache(maxsize=64)
def _plan(window: Window, tile: int, out: Layout, x: Layout, taps: Layout) -> Launch:
    (*_, depth, filters), dtype, side = taps[0], x[2], tile + 2
    lanes = simd.lanes_of(dtype)
    width, tiles = VECTORS * lanes, out[0][0] * prod(-(-size // tile) for size in out[0][2:])
    # Transforming the weights costs about as much as multiplying a few tiles by them.
    is_one_piece = tiles <= 4 * _TILES_TOGETHER and depth * filters > width * width
    squares = window._replace(kernel=(side, side), stride=(tile, tile))
    framed = frames.frame(squares, out, x, tiles + 1 if is_one_piece else _TILES_TOGETHER, tile)
    panels, together = -(-filters // width), len(framed.sources)
    # An odd number of vectors apart, the matrices fall in different cache sets.
    sizes = [
        (count // lanes | 1) * lanes
        for count in (together * framed.x.pitch, depth * width, together * width)
    ]
    grain = width * (is_one_piece or (frames.shares_filters(framed) and panels > 1))
    down, across, channel_step, _ = steps_of(taps)
    out_row = framed.out.pitch * tile * -(-out[0][3] // tile)
    step = 0 if is_one_piece else side**2 * sizes[1]
    plan = _Plan._make([*sizes, step, out_row, grain, channel_step, down, across])
    cells = side**2 * sum(sizes) + (panels - 1) * step + ROWS * width
    cells += framed.pieces.together * (framed.x.size + framed.out.size)
    items = panels if grain else framed.pieces.images * framed.pieces.bands
    time = gemm.estimate(Sizes(side**2, tiles, filters, depth), dtype)
    return Launch.of(
        _convolve, (dtype,) * 4, (*framed, plan), (cells, dtype), items, time, tile=tile
    )


def _convolve(
    out: Pointer, x: Pointer, w: Pointer, bias: Pointer, *operands: Any, tile: int
) -> None:
    *tables, plan, spill, first, last = operands
    framed, plan, side = Frames(*tables).read(), read_record(_Plan, plan), tile + 2
    lanes, transforms, pitch = simd.lanes(x), TRANSFORMS[tile], framed.x.pitch
    width, depth = VECTORS * lanes, framed.x.channels
    staged = spill + ROWS * width
    results = staged + framed.pieces.together * framed.x.size
    data = results + framed.pieces.together * framed.out.size
    products = data + side**2 * plan.data
    kept = products + side**2 * plan.products
    pieces, (low, high) = frames.spans_of(framed, framed.out.channels, plan.grain, first, last)
    is_first = simd.Variable(True)
    for piece in frames.each_piece(framed, staged, x, *pieces):
        for n in simd.loop(0, piece.windows):
            source = Matrix(staged + framed.sources[n], framed.taps[side], pitch)
            _transform(transforms.data, _by_cell(data + n * pitch, plan.data, side), source, depth)
        for left in simd.loop(low, high, width):
            weights, columns = (
                kept + left // width * plan.panel_step,
                simd.minimum(width, high - left),
            )
            for channel in simd.loop(0, is_first.value.pick(depth, 0)):
                source = Matrix(
                    w + (channel * plan.channel_step + left), plan.w_down, plan.w_across
                )
                target = _by_cell(weights + channel * width, plan.weights, side)
                _transform(transforms.weights, target, source, columns)
            for cell in simd.loop(0, side**2):
                sums = Matrix(products + cell * plan.products, width, 1)
                right = Matrix(weights + cell * plan.weights, width, 1)
                ahead = right._replace(origin=right.origin + plan.weights)
                block = strips.Block.plain(sums, right, ahead, columns, depth, spill)
                strips.multiply_rows(
                    block, Matrix(data + cell * plan.data, pitch, 1), piece.windows
                )
            for n in simd.loop(0, piece.windows):
                target = Matrix(
                    results + (framed.targets[n] + left), plan.out_row, framed.out.pitch
                )
                source = _by_cell(products + n * width, plan.products, side)
                _transform(transforms.result, target, source, columns, bias + left)
        is_first.value = False
        frames.write_piece(framed, piece, out, results, low, high)


def _by_cell(origin: Pointer, size: Value, side: int) -> Matrix:
    return Matrix(origin, side * size, size)


@simd.outlined
def _transform(
    matrix: Coefficients,
    target: Matrix,
    source: Matrix,
    channels: Value,
    bias: Pointer | None = None,
) -> None:
    """`target = matrix @ source @ matrix.T + bias` for each channel, in whole vectors."""
    lanes, side = simd.lanes(target.origin), range(len(matrix[0]))
    is_padded = len(side) > 3  # Only the weights come from an array of the caller's.
    for first in simd.loop(0, channels, lanes):
        mask = simd.first_lanes(channels - first, lanes)
        origin, place = (grid._replace(origin=grid.origin + first) for grid in (source, target))
        halfway = [
            _apply(matrix, [origin.at(i, j).load(lanes, None if is_padded else mask) for j in side])
            for i in side
        ]
        start = (bias + first).load(lanes, mask) if bias else None
        for j, column in enumerate(zip(*halfway, strict=True)):
            for i, value in enumerate(_apply(matrix, column)):
                place.at(i, j).store(value if start is None else value + start)


def _apply(matrix: Coefficients, vectors: Sequence[Value]) -> list[Value]:
    """The rows for the points `p` and `-p` are the sum and the difference of the same two parts."""
    results: list[Value] = []
    for row in matrix:
        mirrored = [abs(factor) for factor in row]
        partner = next(
            (other for other in matrix if other != row and list(map(abs, other)) == mirrored), None
        )
        if partner is None:
            results.append(_combined(row, vectors))
            continue
        first = min(row, partner)
        alike, unlike = (
            _combined(
                [a * ((a == b) == same) for a, b in zip(first, max(row, partner), strict=True)],
                vectors,
            )
            for same in (True, False)
        )
        results.append(alike + unlike if row == first else alike - unlike)
    return results


def _combined(factors: Sequence[float], vectors: Sequence[Value]) -> Value:
    """LLVM drops the multiplications by one, and computes a repeated part once."""
    terms = [pair for pair in zip(factors, vectors, strict=True) if pair[0]]
    (factor, vector), *others = sorted(terms, key=lambda pair: pair[0] != 1)
    total = vector * factor
    for factor, vector in others:
        total = simd.fma(vector, factor, total)
    return total
