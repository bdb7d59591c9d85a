"""Convolution as a matrix product whose left operand is read through tables of offsets.

With channels last, `x[pixel + term]` is a matrix of pixels by terms that is never written out. The
weights' gradient uses the same two tables, each in the other's place.
"""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels import gemm
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm import blocked
from nd4py.core.backends.cpu.kernels.gemm.blocked import Blocking
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix
from nd4py.core.backends.cpu.kernels.gemm.products import Operands, Placement, Sizes
from nd4py.core.backends.cpu.kernels.gemm.strips import Gathered
from nd4py.core.backends.cpu.kernels.gemm.tiles import ROWS, VECTORS
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, PIXELS, readable, reshaped, writable
from nd4py.core.backends.cpu.kernels.windows import frames
from nd4py.core.backends.cpu.kernels.windows.frames import Frames
from nd4py.core.backends.cpu.runtime.programs import read_record, steps_of
from nd4py.core.backends.cpu.simd import Pointer
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.cpu.tiling.plans import temporary
from nd4py.core.backends.engine import Window

# A piece's padded copy and its sums should stay in the cache, but each packs the weights anew.
_PIECE_BYTES = 320 << 10
_LEAST_PIXELS = 512  # Enough rows in a piece to repay its pass over the filters.
_IN_PLACE = Placement(0, 0, 0, 1)


class _Filters(NamedTuple):
    """The weights of each group, as a matrix of terms by filters."""

    groups: Any
    count: Any
    depth: Any
    terms: Any
    grain: Any
    """What an item is: see `frames.spans_of`. For the gradient, so many terms."""


def convolve(out: Array, x: Array, w: Array, bias: Array, window: Window) -> None:
    """`w` is `[group, out, in, *kernel]`. It and `x` have the working dtype."""
    # Taking the terms in the order in which they are stored makes the weights a matrix as they lie.
    order = tuple(sorted(range(w.ndim - 2), key=lambda axis: -abs(w.strides[2 + axis])))
    by_terms = w.transpose(0, *(2 + axis for axis in order), 1)
    matrices = reshaped(by_terms, (len(w), -1, w.shape[1]))
    with writable(out, w.dtype, CHANNELS, PIXELS) as result:
        launch = _plan(window, order, *map(layout_of, (result, x, matrices)))
        launch.run(result, x, matrices, bias)


def _frame(window: Window, out: Layout, x: Layout) -> Frames:
    pixels = _PIECE_BYTES // x[2].itemsize // (x[0][1] * prod(window.stride) + out[0][1])
    return frames.frame(window, out, x, max(pixels, _LEAST_PIXELS))


def _terms(framed: Frames, window: Window, depth: int, order: Shape) -> Array:
    """Their offsets, with the axes `(channel, *kernel)` in this order."""
    offsets = np.add.outer(np.arange(depth), framed.taps.reshape(window.kernel))
    return offsets.transpose(order).flatten()


def _scratch(framed: Frames, x: Layout) -> tuple[int, Any]:
    buffers = framed.pieces.together * (framed.x.size + framed.out.size)
    return blocked.WORKSPACE_BYTES // x[2].itemsize + buffers, x[2]


def _buffers(framed: Frames, scratch: Pointer) -> tuple[Pointer, Pointer]:
    staged = scratch + blocked.WORKSPACE_BYTES // scratch.dtype.itemsize
    return staged, staged + framed.pieces.together * framed.x.size


@lru_cache(maxsize=64)
def _plan(window: Window, order: Shape, out: Layout, x: Layout, matrices: Layout) -> Launch:
    (groups, terms, count), dtype = matrices[0], x[2]
    framed, weights = _frame(window, out, x), Placement(0, *steps_of(matrices))
    depth, items = x[0][1] // groups, framed.pieces.images * framed.pieces.bands
    grain = 0
    if frames.shares_filters(framed):
        grain = count if groups > 1 else VECTORS * simd.lanes_of(dtype)
        items = -(-groups * count // grain)
    blocking = blocked.blocking(
        Sizes(1, len(framed.sources), count, terms), _IN_PLACE, weights, dtype
    )
    filters = _Filters(groups, count, depth, terms, grain)
    tables = *framed, filters, blocking, _terms(framed, window, depth, order), weights
    time = gemm.estimate(Sizes(groups, prod(out[0]) // out[0][1], count, terms), dtype)
    return Launch.of(_convolve, (dtype,) * 4, tables, _scratch(framed, x), items, time)


def _convolve(out: Pointer, x: Pointer, w: Pointer, bias: Pointer, *operands: Any) -> None:
    *tables, filters, blocking, terms, weights, scratch, first, last = operands
    framed, filters = Frames(*tables).read(), read_record(_Filters, filters)
    blocking, weights = read_record(Blocking, blocking), read_record(Placement, weights)
    staged, sums = _buffers(framed, scratch)
    pieces, (low, high) = frames.spans_of(framed, framed.out.channels, filters.grain, first, last)
    for piece in frames.each_piece(framed, staged, x, *pieces):
        for group in simd.loop(low // filters.count, (high - 1) // filters.count + 1):
            left = simd.maximum(low, group * filters.count)
            columns = simd.minimum(high, (group + 1) * filters.count) - left
            product = Operands(
                Sizes(1, piece.windows, columns, filters.terms),
                out=Matrix(sums + left, framed.out.pitch, 1),
                start=Matrix(bias + left, 0, 1),
                a=Gathered(staged + group * filters.depth, framed.sources, terms),
                b=weights.matrix(w, group).starting(0, left - group * filters.count),
            )
            blocked.multiply_one(product, blocking, scratch, 1, 1)
        frames.write_piece(framed, piece, out, sums, low, high)


def weight_grad(grad_w: Array, x: Array, grad: Array, window: Window) -> None:
    groups, count, depth = grad_w.shape[:3]
    sums = temporary((*window.kernel, depth, groups, count), x.dtype)
    grad = readable(grad, x.dtype, CHANNELS, PIXELS)
    _plan_weight_grad(window, groups, layout_of(grad), layout_of(x)).run(sums, x, grad)
    copy(grad_w, np.moveaxis(sums, (-2, -1, -3), (0, 1, 2)))


@lru_cache(maxsize=64)
def _plan_weight_grad(window: Window, groups: int, grad: Layout, x: Layout) -> Launch:
    framed, dtype = _frame(window, grad, x), x[2]
    count, depth = grad[0][1] // groups, x[0][1] // groups
    terms = _terms(framed, window, depth, (*range(1, len(x[0]) - 1), 0))
    sizes, rows = (
        Sizes(1, len(terms), count, len(framed.sources)),
        _IN_PLACE._replace(row_step=framed.out.pitch),
    )
    filters = _Filters(groups, count, depth, len(terms), ROWS)
    tables = *framed, filters, blocked.blocking(sizes, _IN_PLACE, rows, dtype), terms
    time = gemm.estimate(Sizes(groups, len(terms), count, prod(grad[0]) // grad[0][1]), dtype)
    items = -(-len(terms) // ROWS)
    return Launch.of(_weight_grad, (dtype,) * 3, tables, _scratch(framed, x), items, time)


def _weight_grad(sums: Pointer, x: Pointer, grad: Pointer, *operands: Any) -> None:
    *tables, filters, blocking, terms, scratch, first, last = operands
    framed, filters = Frames(*tables).read(), read_record(_Filters, filters)
    (staged, grads), blocking = _buffers(framed, scratch), read_record(Blocking, blocking)
    pieces, (low, high) = frames.spans_of(framed, filters.terms, filters.grain, first, last)
    adds = simd.Variable(0)
    for piece in frames.each_piece(framed, staged, x, *pieces):
        frames.read_results(framed, piece, grad, grads)
        for group in simd.loop(0, filters.groups):
            totals = Matrix(sums + group * filters.count, framed.out.channels, 1).starting(low, 0)
            product = Operands(
                Sizes(1, high - low, filters.count, piece.windows),
                out=totals,
                start=totals,
                a=Gathered(staged + group * filters.depth, terms + low, framed.sources),
                b=Matrix(grads + group * filters.count, framed.out.pitch, 1),
            )
            blocked.multiply_one(product, blocking, scratch, 1, adds.value)
        adds.value = 1
