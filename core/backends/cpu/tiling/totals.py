"""Tiles for folding along some axes, and the running total that each line carries between tiles."""

from collections.abc import Sequence
from typing import Any

from nd4py.core.arrays.types import DType, Shape
from nd4py.core.backends.cpu.tiling.axes import (
    SHORT,
    Axis,
    Layout,
    list_axes,
    longest_run,
    simplified,
    unit_axis,
)
from nd4py.core.backends.cpu.tiling.moves import add_line_move
from nd4py.core.backends.cpu.tiling.plans import BUFFERED_TILE, DIRECT_TILE, Program, View
from nd4py.core.backends.cpu.tiling.walk import FIRST, LAST, Extent

# The most terms that are summed in the working precision, across a row and down the columns.
ACROSS, _DOWN = 4096, 256
# A tile that is only read goes by so fast that it must be large to hide the step to the next.
_READ_TILE = 4 * DIRECT_TILE
# The totals of this many columns stay in the first cache.
_WIDEST = 4096
# From this many adjacent columns on, part of a vector for each row beats a transposition.
_NARROWEST = 5


def folding_program(
    shape: Shape, layouts: Sequence[Layout], inputs: slice, buffered: bool
) -> tuple[Program, bool]:
    """Tiles that fold the axes where the first layout has size 1, and whether lines run across.

    `inputs` are the layouts whose memory decides the order. With `buffered`, a tile must stay in
    the first cache.
    """
    folded = [size != kept for size, kept in zip(shape, layouts[0][0], strict=True)]
    axes = simplified(list_axes(shape, layouts, folded), inputs) or [unit_axis(len(layouts), True)]
    column: Axis = axes[-1]
    if buffered or column.folded or column.size < _NARROWEST:
        column = longest_run(axes)
    other = [axis for axis in axes if axis.folded != column.folded]
    row = other[-1] if other else unit_axis(len(layouts), not column.folded)
    strided = any(abs(step) > 1 for step in column.steps[inputs])
    area = 2 * BUFFERED_TILE
    if column.folded and not strided:
        area = area if buffered else _READ_TILE
        return Program(axes, row, column, area // column.size, area), True
    if not (buffered or strided or any(step != 1 for step in column.steps[inputs])):
        return Program(axes, row, column, _DOWN, _WIDEST), False
    columns = min(column.size, area // min(row.size, SHORT if strided else SHORT // 2))
    rows = area // columns if column.folded else min(area // columns, _DOWN)
    return Program(axes, row, column, rows, columns), column.folded


class Totals:
    """Views with one element for each line of a tile, and the steps that begin and end a fold."""

    def __init__(self, program: Program, across: bool) -> None:
        self._program, self._across = program, across
        self.extent = Extent.ROWS if across else Extent.COLUMNS

    def buffer(self, dtype: DType) -> View:
        count = self._program.rows if self._across else self._program.columns
        return self._program.buffer(dtype, 1, count)

    def starting_at(self, value: Any, dtype: DType) -> View:
        totals = self.buffer(dtype)
        add_line_move(
            self._program, totals, self._program.constant(value, dtype), self.extent, FIRST
        )
        return totals

    def converted(self, totals: View, dtype: DType) -> View:
        if totals.dtype == dtype:
            return totals
        target = self.buffer(dtype)
        add_line_move(self._program, target, totals, self.extent, LAST)
        return target

    def deliver(self, totals: View, operand: int, dtype: DType) -> None:
        out = self._program.operand(operand, dtype)
        out = out.transposed() if self._across else out
        add_line_move(self._program, out, totals, self.extent, LAST)
