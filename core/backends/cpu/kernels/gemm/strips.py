"""Passes strips of `a` over one block of `b`, a register tile at a time."""

from typing import Any, NamedTuple

from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix, either_matrix, vectors_of
from nd4py.core.backends.cpu.kernels.gemm.tiles import ROWS, SHORT_ROWS, VECTORS, Tile, strip_tops
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, minimum

_LINES = max(VECTORS * simd.VECTOR_BYTES // CACHE_LINE, 1)
"""Those of one row of a tile."""
_LEAST_FOLDED_DEPTH = 32  # A shorter sum does not repay folding the lanes afterwards.


class Gathered(NamedTuple):
    """A matrix whose element `[i, k]` is at `rows[i] + columns[k]`."""

    origin: Pointer
    rows: Pointer
    columns: Pointer

    def starting(self, row: Any, column: Any) -> "Gathered":
        return Gathered(self.origin, self.rows + row, self.columns + column)


class Block(NamedTuple):
    """The product of some rows of `a` with one block of `b`."""

    out: Matrix
    start: Matrix
    alpha: Value
    beta: Value
    b: Matrix
    """Its column step holds only from the start of one tile to the start of the next."""
    ahead: Matrix
    """What will be read next. Its first few strips of tiles fetch it into the cache."""
    columns: Value
    depth: Value
    spill: Pointer
    """Room for one tile."""
    prefetches: Value

    @classmethod
    def plain(
        cls, out: Matrix, b: Matrix, ahead: Matrix, columns: Value, depth: Value, spill: Pointer
    ) -> "Block":
        """`out = a @ b`."""
        one, zero = (simd.as_value(number, out.origin.dtype) for number in (1, 0))
        return cls(out, out, one, zero, b, ahead, columns, depth, spill, simd.as_value(False))


def multiply_rows(
    block: Block, a: Matrix | Gathered, rows: Value, multiply_add: Any = simd.fma
) -> None:
    lanes = simd.lanes(block.spill)
    width = VECTORS * lanes
    for top, is_short in strip_tops(rows):
        height = minimum(rows - top, is_short.pick(SHORT_ROWS, ROWS))
        for left in simd.loop(0, block.columns, width):
            columns, out = minimum(block.columns - left, width), block.out.starting(top, left)
            with simd.when(block.prefetches):
                _prefetch_tile(out)
            is_plain = (block.alpha == 1) & (block.beta == 0)
            is_plain &= simd.HAS_MASKS or columns % lanes == 0
            target = either_matrix(is_plain, out, Matrix(block.spill, width, 1))
            tile = _Operands(
                target._replace(column_step=1),
                a.starting(top, 0),
                block.b.starting(0, left)._replace(column_step=1),
                height,
                columns,
                block.depth,
            )
            is_fma = multiply_add is simd.fma and target.origin.dtype.kind == "f"
            if simd.HAS_MASKS and isinstance(a, Matrix) and is_fma:
                tile = _without_a_narrow_edge(tile)
            ahead = _share_to_fetch(block.ahead.starting(0, left), top // ROWS)
            with simd.when(tile.columns > 0):
                for short in simd.either(is_short):
                    for vectors in simd.cases(
                        (tile.columns + (lanes - 1)) // lanes, range(VECTORS, 0, -1)
                    ):
                        _multiply_tile(
                            tile, ahead, multiply_add, SHORT_ROWS if short else ROWS, vectors
                        )
            with simd.when(~is_plain):
                start = block.start.starting(top, left)
                _scale_and_add(out, start, block.spill, block.alpha, block.beta, height, columns)


class _Operands(NamedTuple):
    """Those of one tile. The last of `rows` is repeated to fill its height."""

    out: Matrix
    a: Any
    b: Matrix
    rows: Value
    columns: Value
    depth: Value


def _share_to_fetch(ahead: Matrix, strip: Value) -> Matrix:
    """One cache line for each step of a tile. Successive strips take neighbouring lines."""
    line = strip % _LINES * (CACHE_LINE // ahead.origin.dtype.itemsize)
    apart = (simd.as_value(ahead.column_step) == 1).pick(ahead.row_step, ahead.column_step)
    return Matrix(ahead.origin + line, apart, 1)


@simd.outlined
def _prefetch_tile(out: Matrix) -> None:
    for row in range(ROWS):
        for line in range(0, VECTORS * simd.VECTOR_BYTES, CACHE_LINE):
            (out.at(row, 0) + line // out.origin.dtype.itemsize).prefetch()


@simd.outlined
def _multiply_tile(
    operands: _Operands, ahead: Matrix, multiply_add: Any, height: int, vectors: int
) -> None:
    out, a, b, rows, columns, depth = operands
    tile = Tile.zeros(out.origin.dtype, height, vectors, multiply_add)
    chosen, lanes = [minimum(row, rows - 1) for row in range(height)], tile.lanes
    last = simd.few_lanes(columns - (vectors - 1) * lanes, lanes) if simd.HAS_MASKS else None
    if isinstance(a, Gathered):
        starts, offset_of = [a.origin + a.rows[row] for row in chosen], a.columns.__getitem__
    else:
        starts, offset_of = [a.at(row, 0) for row in chosen], lambda k: k * a.column_step

    def terms(k: Value) -> Any:
        offset, row = offset_of(k), b.at(k, 0)
        if vectors == VECTORS > 2:  # A narrower tile cannot spare the load.
            ahead.at(k, 0).prefetch(2)
        return [start + offset for start in starts], [row + n * lanes for n in range(vectors)]

    simd.assume(depth > 0)
    tile.accumulate(depth, terms, last=last)
    for row, n, sums in tile:
        out.at(chosen[row], n * lanes).store(sums, last if n == vectors - 1 else None)


def _without_a_narrow_edge(tile: _Operands) -> _Operands:
    """Does the last columns if they would fill at most half a vector, and returns the others."""
    lanes = simd.lanes(tile.out.origin)
    edge = tile.columns & (lanes - 1)
    folds = (edge > 0) & (2 * edge <= lanes) & (tile.depth >= _LEAST_FOLDED_DEPTH)
    folds &= simd.as_value(tile.a.column_step) == 1
    rest = tile.columns - folds.pick(edge, 0)
    with simd.when(folds):
        last = tile._replace(
            out=tile.out.starting(0, rest), b=tile.b.starting(0, rest), columns=edge
        )
        for is_tiny in simd.either(4 * edge <= lanes):
            _multiply_folded(last, 4 if is_tiny else 2)
    return tile._replace(columns=rest)


@simd.outlined
def _multiply_folded(operands: _Operands, steps: int) -> None:
    """Each column has `steps` neighbouring lanes, which take so many steps of its sum at once."""
    out, a, b, rows, columns, depth = operands
    lanes, chosen = simd.lanes(out.origin), [minimum(row, rows - 1) for row in range(ROWS)]
    width = lanes // steps
    sums = [Variable(simd.full_like(out.origin, 0)) for _ in chosen]
    for k, mask in vectors_of(depth, steps):
        counts = [columns if mask is None else mask[n].pick(columns, 0) for n in range(steps)]
        parts = [b.at(k + n, 0).load(width, simd.few_lanes(counts[n], width)) for n in range(steps)]
        while len(parts) > 1:
            half = len(parts) // 2
            picks = [lane + side for lane in range(parts[0].lanes) for side in (0, parts[0].lanes)]
            parts = [simd.shuffle(parts[n], parts[n + half], picks) for n in range(half)]
        for row, total in zip(chosen, sums, strict=True):
            run = (a.at(row, 0) + k).load(steps, mask)
            total.value = simd.fma(
                simd.shuffle(run, run, [*range(steps)] * width), parts[0], total.value
            )
    for row, total in zip(chosen, sums, strict=True):
        first, *others = (
            simd.shuffle(total.value, total.value, range(n, lanes, steps)) for n in range(steps)
        )
        out.at(row, 0).store(sum(others, first), simd.few_lanes(columns, width))


@simd.outlined
def _scale_and_add(
    out: Matrix,
    start: Matrix,
    spill: Pointer,
    alpha: Value,
    beta: Value,
    rows: Value,
    columns: Value,
) -> None:
    """Writes the spilled tile to its place. With `beta` 0, `start` is not read."""
    lanes = simd.lanes(spill)
    for adds in simd.either(beta != 0):
        for row in simd.loop(0, rows):
            for column, mask in vectors_of(columns, lanes):
                result = (spill + row * (VECTORS * lanes) + column).load(lanes) * alpha
                if adds:
                    result = simd.fma((start.at(row, 0) + column).load(lanes, mask), beta, result)
                (out.at(row, 0) + column).store(result, mask)
