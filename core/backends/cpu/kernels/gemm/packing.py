"""Copies a block of a strided matrix into the order, and the dtype, that a tile reads."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.tiles import VECTORS
from nd4py.core.backends.cpu.simd import Pointer, Value

_ROWS_TOGETHER = 4  # Several streams keep more reads in flight.


class Matrix(NamedTuple):
    """Part of a matrix at run time. The steps lead to the next row and the next column."""

    origin: Pointer
    row_step: Any
    column_step: Any

    def at(self, row: Any, column: Any) -> Pointer:
        return self.origin + (row * self.row_step + column * self.column_step)

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.origin, self.column_step, self.row_step)

    def starting(self, row: Any, column: Any) -> "Matrix":
        return self._replace(origin=self.at(row, column))


def either_matrix(condition: Value, chosen: Matrix, otherwise: Matrix) -> Matrix:
    """A matrix of another dtype is always packed, so then the first is chosen."""
    if chosen.origin.dtype != otherwise.origin.dtype:
        return chosen
    steps = map(condition.pick, chosen[1:], otherwise[1:])
    return Matrix(otherwise.origin.unless(condition, chosen.origin), *steps)


class Panels(NamedTuple):
    """A matrix cut into strips as wide as a tile, each stored row by row.

    With a `height` of 1 and a longer `row_step`, it is an ordinary matrix.
    """

    origin: Pointer
    row_step: Any
    height: Any

    def at(self, row: Any, column: Any) -> Pointer:
        within = column & (VECTORS * simd.lanes(self.origin) - 1)
        return self.origin + ((column - within) * self.height + within) + row * self.row_step

    def take(self, source: Matrix, rows: Any, columns: Any) -> None:
        _copy_block(_at_run_time(self), _at_run_time(source), *map(simd.as_value, (rows, columns)))

    def pack(self, source: Matrix, rows: Any, columns: Any) -> None:
        """The last strip is filled up with zeros."""
        ragged = columns % self.row_step
        fill(self.at(0, columns - ragged), (ragged > 0).pick(rows * self.row_step, 0), 0)
        self.take(source, rows, columns)


def _at_run_time(matrix: Any) -> Any:
    """With no constant steps, so that every copy in a kernel shares one subroutine."""
    return matrix._make([matrix.origin, *map(simd.as_value, matrix[1:])])


@simd.outlined
def _copy_block(target: Panels, source: Matrix, rows: Value, columns: Value) -> None:
    lanes = simd.lanes(target.origin)
    along_rows = source.column_step == 1
    along_columns = ~along_rows & (source.row_step == 1)
    with simd.when(along_rows):
        for top in simd.loop(0, rows, _ROWS_TOGETHER):
            together = [simd.minimum(top + n, rows - 1) for n in range(_ROWS_TOGETHER)]
            for column, mask in vectors_of(columns, lanes):
                for row in together:
                    here = source.at(row, 0) + column
                    (here + _ROWS_TOGETHER * source.row_step).prefetch()
                    target.at(row, column).store(here.load(lanes, mask), mask)
    with simd.when(along_columns):
        for column in simd.loop(0, columns, lanes):
            for row in simd.loop(0, rows, lanes):
                _copy_square(target, source, row, column, rows - row, columns - column, lanes)
    with simd.when(~along_rows & ~along_columns):
        for row in simd.loop(0, rows):
            for column in simd.loop(0, columns):
                target.at(row, column).store(source.at(row, column).load())


def vectors_of(count: Any, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """Covers `count` elements at run time: where each vector starts, and its mask if it has one."""
    whole = count & -lanes
    for first in simd.loop(0, whole, lanes):
        yield first, None
    with simd.when(whole < count):
        yield whole, simd.few_lanes(count - whole, lanes)


@simd.outlined
def _copy_square(
    target: Panels, source: Matrix, row: Any, column: Any, rows: Any, columns: Any, lanes: int
) -> None:
    dtype = target.at(row, column).working
    for is_whole in simd.either((rows >= lanes) & (columns >= lanes)):
        down, across = (None if is_whole else simd.first_lanes(n, lanes) for n in (rows, columns))
        first, vectors = source.at(0, column) + row, []
        for ahead in range(lanes):
            start = (
                first
                + (ahead if is_whole else simd.minimum(ahead, columns - 1)) * source.column_step
            )
            if is_whole:
                (start + lanes * source.column_step).prefetch()
            vectors.append(start.load(lanes, down).astype(dtype))
        # Backwards, so that the last row lands on top of those past the end.
        for ahead, vector in reversed(list(enumerate(simd.transpose(vectors)))):
            target.at(row + (ahead if is_whole else simd.minimum(ahead, rows - 1)), column).store(
                vector, across
            )


def fill(target: Pointer, count: Any, value: Any) -> None:
    """Writes whole vectors, so it may write up to one vector past `count`."""
    vector = simd.full_like(target, value)
    for index in simd.loop(0, count, vector.lanes):
        target[index] = vector
