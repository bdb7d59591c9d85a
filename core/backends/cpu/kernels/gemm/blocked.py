"""The general matrix product.

A block of `b` stays in the L2 cache while strips of `a` pass over it. Each is read where it lies if
the caches allow, and packed otherwise. Reading `a` through tables of offsets gives a convolution.
"""

from math import gcd
from typing import Any, NamedTuple

from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix, Panels, either_matrix
from nd4py.core.backends.cpu.kernels.gemm.products import (
    Operands,
    Placement,
    Sizes,
    as_factor,
    each_product,
)
from nd4py.core.backends.cpu.kernels.gemm.strips import Block, Gathered, multiply_rows
from nd4py.core.backends.cpu.kernels.gemm.tiles import ROWS, VECTORS
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.runtime.programs import read_record
from nd4py.core.backends.cpu.simd import Pointer, Value, minimum

# Terms of a sum in one block: enough to hide the loading and storing of a tile.
DEPTH = 2048 // VECTORS
BLOCK_BYTES = (512 if simd.VECTOR_BYTES == 64 else 256) << 10
"""Half of the L2 cache of most CPUs with such vectors."""
# Rows of `a` that are packed at once, and stay in the cache beside a block of `b`.
PACKED_ROWS = 8 * ROWS
_COMPACT_BYTES = VECTORS * (16 << 10)
"""The rows of `b` are read where they lie if they span no more than this."""
_PAGE = 4096
_ROW_PITCH = DEPTH + 16  # Not a power of two, so that rows fall in different cache sets.
WORKSPACE_BYTES = 2 * BLOCK_BYTES + 8 * (PACKED_ROWS * _ROW_PITCH + 1024)


class Blocking(NamedTuple):
    """The size of a block of `b`, and which operands are copied."""

    depth: Any
    columns: Any
    packs_a: Any
    packs_b: Any
    prefetches: Any
    ahead: Any
    """From a block of `b` to the one that is fetched meanwhile. 0 for none."""


def blocking(
    sizes: Sizes, a: Placement, b: Placement, dtype: DType, converts: bool = False
) -> Blocking:
    """Blocks are of equal size. `dtype` is the accumulators'."""
    batch, rows, columns, depth = sizes
    lanes, size = simd.lanes_of(dtype), dtype.itemsize
    width = VECTORS * lanes
    packs_a = converts or not (a.column_step == 1 or _spreads(depth, a.column_step * size))
    is_readable = b.column_step == 1 and (simd.HAS_MASKS or columns % lanes == 0)
    # A few strips do not repay packing a `b` that stays in L2, as a recurrent step's does.
    span = BLOCK_BYTES if batch == 1 and rows <= 4 * ROWS else _COMPACT_BYTES
    is_compact = depth * abs(b.row_step) * size <= span or abs(b.row_step) <= width
    packs_b = converts or not (is_readable and is_compact)
    most_depth, room = DEPTH, BLOCK_BYTES // size
    is_streamed = rows <= 2 * PACKED_ROWS and packs_b and depth * columns > room
    if is_streamed:
        # With few rows the time goes into reading `b`, which is quickest in long runs.
        most_depth, room = DEPTH // 8, room // 2
    elif packs_a and depth > most_depth and columns * most_depth > room:
        most_depth //= 2  # Wider blocks, so that `a` is packed fewer times.
    elif columns <= width and not packs_a:
        most_depth = room // width // 2
    most_depth = _even_share(depth, most_depth, 8)
    room = max(room // max(most_depth, 16) // width, 1) * width
    is_large = batch * rows * (columns + depth) * size > BLOCK_BYTES and columns >= width
    ahead = most_depth * b.row_step if is_streamed else b.batch_step * (batch > 1 and is_large)
    return Blocking(
        most_depth, _even_share(columns, room, width), packs_a, packs_b, is_large, ahead
    )


def _spreads(count: int, stride: int) -> bool:
    """Whether so many lines, this many bytes apart, take at most half of each set of the L1."""
    return count <= 4 * _PAGE // max(gcd(stride, _PAGE), CACHE_LINE)


def _even_share(total: int, most: int, grain: int) -> int:
    shares = -(-total // most)
    return -(-total // (shares * grain)) * grain


def multiply(*operands: Any, multiply_add: Any = simd.fma) -> None:
    out, start, a, b, alpha, beta, products, record, scratch, first, last = operands
    plan = read_record(Blocking, record)
    alpha, beta = as_factor(alpha, out.dtype), as_factor(beta, out.dtype)
    for product in each_product(products, first, last, out, start, a, b):
        multiply_one(product, plan, scratch, alpha, beta, multiply_add)


def multiply_one(
    product: Operands,
    plan: Blocking,
    scratch: Pointer,
    alpha: Any,
    beta: Any,
    multiply_add: Any = simd.fma,
) -> None:
    """The rows of `out` and `start` are contiguous, and the depth is at least 1."""
    sizes, width = product.sizes, VECTORS * simd.lanes(scratch)
    packed_a = scratch + ROWS * width
    packed_b = packed_a + PACKED_ROWS * _ROW_PITCH
    alpha, beta = simd.as_value(alpha, scratch.dtype), simd.as_value(beta, scratch.dtype)
    for column in simd.loop(0, sizes.columns, plan.columns):
        columns = minimum(plan.columns, sizes.columns - column)
        for step in simd.loop(0, sizes.depth, plan.depth):
            depth, b = minimum(plan.depth, sizes.depth - step), product.b.starting(step, column)
            panels, packs = Panels(packed_b, width, depth + 1), plan.packs_b != 0
            with simd.when(packs):
                (panels.take if simd.HAS_MASKS else panels.pack)(b, depth, columns)
            out = product.out.starting(0, column)
            block = Block(
                out,
                either_matrix(step > 0, out, product.start.starting(0, column)),
                alpha,
                (step > 0).pick(1, beta),
                either_matrix(packs, Matrix(*panels), b),
                either_matrix(
                    plan.ahead != 0,
                    b._replace(origin=b.origin + plan.ahead),
                    Matrix(b.origin, 0, 0),
                ),
                columns,
                depth,
                scratch,
                plan.prefetches != 0,
            )
            if isinstance(product.a, Gathered):
                multiply_rows(block, product.a.starting(0, step), sizes.rows)
            else:
                _strided_rows(block, product, plan.packs_a != 0, packed_a, step, multiply_add)


def _strided_rows(
    block: Block, product: Operands, packs: Value, room: Pointer, step: Value, multiply_add: Any
) -> None:
    packed, most = Matrix(room, _ROW_PITCH, 1), packs.pick(PACKED_ROWS, product.sizes.rows)
    for top in simd.loop(0, product.sizes.rows, most):
        rows = minimum(most, product.sizes.rows - top)
        source = product.a.starting(top, step)
        with simd.when(packs):
            Panels(*packed).take(source, rows, block.depth)
        lower = block._replace(out=block.out.starting(top, 0), start=block.start.starting(top, 0))
        multiply_rows(lower, either_matrix(packs, packed, source), rows, multiply_add)
