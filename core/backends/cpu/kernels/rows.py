"""Softmax and normalisation: several sweeps over each line while it is in the cache."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends import scalars
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.maths import exponential
from nd4py.core.backends.cpu.simd import Value, Variable, as_value, loop
from nd4py.core.backends.cpu.tiling.axes import SHORT, Layout, layout_of, line_and_others
from nd4py.core.backends.cpu.tiling.lines import (
    Across,
    Line,
    Place,
    Total,
    lines,
    places_in_streams,
    streaming_places,
)
from nd4py.core.backends.cpu.tiling.moves import add_line_move, staged_input, staged_output
from nd4py.core.backends.cpu.tiling.plans import (
    KEPT_PLANS,
    LARGE,
    STREAMED_FROM,
    Plan,
    Program,
    View,
)
from nd4py.core.backends.cpu.tiling.routines import Grid, Tile, routine
from nd4py.core.backends.cpu.tiling.walk import ONCE, Extent

_TILE = 4096  # Elements, so that the later sweeps find a tile in the L1 cache.
# Lines that run down the columns are taken at least this many at a time.
_STRIP = 64
# Going down, a softmax tile of up to this many bytes stays in the second cache beside the next.
_CACHED_BYTES = 160 << 10
# One that cannot is wide instead, so that its rows are long streams.
_WIDE_STRIP = 4096
# Memory is fastest in a few long streams, unless they lie whole pages apart.
_STREAMS, _PAGE = 4, 4096
# The first and last rows of a softmax tile have nothing to overlap with.
_PIPELINED_ROWS = 32
# A loop this busy keeps too few loads in flight for memory to keep up unasked.
_AHEAD_BYTES = 4096
# In a shorter line, too many cache lines are shared with its neighbours to be streamed.
_STREAMED_LINE = 768


def softmax(out: Array, x: Array, log: bool = False) -> None:
    if out.size:
        _softmax_plan(log, layout_of(out), layout_of(x)).run(out, x)


def normalize(
    out: Array, x: Array, gain: Array | None, bias: Array | None, epsilon: float, center: bool
) -> None:
    if out.size:
        arrays = [array for array in (out, x, gain, bias) if array is not None]
        steps = center, gain is not None, bias is not None
        _normalize_plan(steps, epsilon, *map(layout_of, arrays)).run(*arrays)


def _whole_lines(
    layouts: Sequence[Layout], rows: int = 1, columns: int = 0
) -> tuple[Program, bool]:
    """Tiles that hold whole lines, and whether those run across: then `rows` of them or more.

    Otherwise a tile has these `columns`, if given.
    """
    line, others, beside = line_and_others(layouts[0][0], layouts)
    nearer = sum(map(abs, line.steps[:2])) <= sum(map(abs, beside.steps[:2]))
    if beside.size < SHORT or (nearer and line.size >= 2 * SHORT):
        rows = max(_TILE // line.size, min(rows, beside.size // 4))  # Threads need several tiles.
        return Program([*others, line], beside, line, rows, line.size), True
    columns = columns or max(_STRIP, _TILE // line.size // _STRIP * _STRIP)
    return Program([*others, line], line, beside, line.size, columns), False


@lru_cache(KEPT_PLANS)
def _softmax_plan(log: bool, out: Layout, x: Layout) -> Plan:
    real = scalars.real_dtype([out[2], x[2]])
    is_direct = all(one[2] == real and one[1][-1:] == (real.itemsize,) for one in (out, x))
    program, across = _whole_lines((out, x), _PIPELINED_ROWS if is_direct else 1)
    if not across and out[2] == x[2] == real and program.column.steps == (1, 1):
        program, _ = _whole_lines((out, x), columns=_strip_width(program, real))
    values = staged_input(program, program.operand(1, x[2]), real)
    with staged_output(program, program.operand(0, out[2]), real) as target:
        if across:
            program.add(_softmax_across(real, log), target, values)
        else:
            _add_softmax_down(program, target, values, log)
    return program.plan(0.1 * real.itemsize)


def _strip_width(program: Program, real: DType) -> int:
    """The columns for a tile that is read in place, in strips of equal width."""
    size, width = program.column.size, _CACHED_BYTES // (program.rows * real.itemsize)
    strips = -(-size // (min(width, _WIDE_STRIP) if width >= 2 * _STRIP else _WIDE_STRIP))
    return -(-size // (strips * _STRIP)) * _STRIP


def _add_softmax_down(program: Program, target: View, values: View, log: bool) -> None:
    real, is_large = values.dtype, program.size >= LARGE
    fetches = is_large and program.rows * program.columns * real.itemsize <= 2 * _CACHED_BYTES
    # Streams that are whole pages apart would compete for the same sets of the first cache.
    collides = program.rows // _STREAMS * values.row_step * real.itemsize % _PAGE == 0
    code = _softmax_down(real, log, _STREAMS if is_large and not collides else 1, fetches)
    totals = program.buffer(real, 2, -(-program.columns // _STRIP) * _STRIP)
    program.add(code, target, values, target.upcoming(), values.upcoming(), totals)


class _Softmax:
    """The three sweeps over a line: its maximum, the sum of its weights, and its result."""

    def __init__(self, tile: Tile, real: DType, log: bool) -> None:
        self.out, self.x = tile.grids(real, real)
        self._log, self._zero = log, as_value(0, real)

    def maximum(self, line: Line) -> Total:
        return Total(line, simd.maximum, self._zero - math.inf)  # It may lose a NaN; the sum won't.

    def top(self, line: Line) -> Value:
        top = self.maximum(line)
        for place in line.places():
            top.add(place, place.load(self.x))
        return top.result()

    def scale(self, line: Line, top: Value, meanwhile: Callable[[Place], None]) -> Value:
        def weight(place: Place) -> Value:
            meanwhile(place)
            return self.weigh(place, top)

        return self.scale_for(line.fold(operator.add, self._zero, weight))

    def weigh(self, place: Place, top: Value) -> Value:
        value = exponential.decay(place.load(self.x) - top)
        if not self._log:
            place.store(self.out, value)
        return value

    def scale_for(self, total: Value) -> Value:
        return exponential.log(total) if self._log else 1.0 / total

    def finish(self, place: Place, top: Value, scale: Value) -> None:
        read = place.load(self.x if self._log else self.out)
        place.store(self.out, read - top - scale if self._log else read * scale)


@routine
def _softmax_across(tile: Tile, real: DType, log: bool) -> None:
    """While one row is weighed, the last is finished and the next is searched for its maximum."""
    sweeps = _Softmax(tile, real, log)

    def line_at(row: Any) -> Across:
        return Across(tile, as_value(row), simd.lanes_of(real), 4)

    top = Variable(sweeps.top(line_at(0)))
    last_top, last_scale = Variable(top.value), Variable(top.value)

    def meanwhile(next_top: Total, place: Place) -> None:
        # The first row stands in for the one before it, and is then written again.
        behind, ahead = simd.maximum(place.row - 1, 0), simd.minimum(place.row + 1, tile.rows - 1)
        sweeps.finish(replace(place, row=behind), last_top.value, last_scale.value)
        for grid, row in ((sweeps.x, ahead), (sweeps.out, place.row)):
            replace(place, row=row).moved(0, _AHEAD_BYTES // real.itemsize).prefetch(grid)
        next_top.add(place, replace(place, row=ahead).load(sweeps.x))

    for row in loop(0, tile.rows):
        next_top = sweeps.maximum(line := line_at(row))
        last_scale.value = sweeps.scale(line, top.value, partial(meanwhile, next_top))
        last_top.value, top.value = top.value, next_top.result()
    for place in line_at(tile.rows - 1).places():
        sweeps.finish(place, last_top.value, last_scale.value)


@routine
def _softmax_down(tile: Tile, real: DType, log: bool, streams: int, fetches: bool) -> None:
    """Each sweep takes the tile row by row. The columns' maxima and sums are in a buffer."""
    sweeps, lanes = _Softmax(tile, real, log), simd.lanes_of(real)
    *upcoming, totals = tile.grids(*[real] * 5)[2:]

    def groups() -> Iterator[tuple[list[Place], Place, Place]]:
        for group in places_in_streams(tile, lanes, _STREAMS // streams, streams):
            yield group, group[0].in_buffer(0), group[0].in_buffer(1)

    for column in loop(0, tile.columns, lanes):
        for row, neutral in enumerate((-math.inf, 0.0)):
            Place(row, column, lanes).store(totals, as_value(neutral, real))
    for group, top, _ in groups():
        values = [place.load(sweeps.x) for place in group]
        top.store(totals, reduce(simd.maximum, values, top.load(totals)))
    for group, top, total in groups():
        for place, grid in product(group, upcoming if fetches else ()):
            place.prefetch(grid)
        weights = [sweeps.weigh(place, top.load(totals)) for place in group]
        total.store(totals, total.load(totals) + reduce(operator.add, weights))
    for column in loop(0, tile.columns, lanes):
        total = Place(1, column, lanes)
        total.store(totals, sweeps.scale_for(total.load(totals)))
    for group, top, scale in groups():
        for place in group:
            sweeps.finish(place, top.load(totals), scale.load(totals))


@lru_cache(KEPT_PLANS)
def _normalize_plan(steps: tuple[bool, bool, bool], epsilon: float, *layouts: Layout) -> Plan:
    real = scalars.real_dtype([layout[2] for layout in layouts])
    program, across = _whole_lines(layouts)
    out, x, *vectors = (program.operand(index, one[2]) for index, one in enumerate(layouts))
    vectors = [_along_line(program, view, real, across) for view in vectors]
    values = staged_input(program, x, real)
    with staged_output(program, out, real) as target, np.errstate(over="ignore"):
        constant = program.constant(epsilon, real)
        is_large = program.size * real.itemsize >= STREAMED_FROM
        streams = across and is_large and target is out and program.columns >= _STREAMED_LINE
        code = _normalize(real, across, streams, *steps)
        program.add(code, target, values, constant, *vectors)
    return program.plan(0.05 * real.itemsize)


def _along_line(program: Program, vector: View, real: DType, across: bool) -> View:
    """A gain or a bias with adjacent elements of `real`."""
    vector = vector if across else vector.transposed()
    if vector.dtype == real and vector.column_step == 1:
        return vector
    buffer = program.buffer(real, 1, program.columns if across else program.rows)
    add_line_move(program, buffer, vector, Extent.COLUMNS if across else Extent.ROWS, ONCE)
    return buffer


@routine
def _normalize(
    tile: Tile, real: DType, across: bool, streams: bool, center: bool, scales: bool, shifts: bool
) -> None:
    out, x, epsilon, *vectors = tile.grids(*[real] * (3 + scales + shifts))
    for line in lines(tile, across, simd.lanes_of(real)):
        mean, scale = _moments(line, x, center, epsilon.start[0])
        row = line.summary.column
        for place in streaming_places(row, line.length, out) if streams else line.places():
            for grid in (x,) if streams else (x, out):
                line.following(place).prefetch(grid)
            value = (place.load(x) - mean) * scale
            if scales:
                value *= line.shared(place, vectors[0])
            if shifts:
                value += line.shared(place, vectors[-1])
            place.store(out, value)


def _moments(line: Line, x: Grid, center: bool, epsilon: Value) -> tuple[Value, Value]:
    """The mean, or zero, and one over the deviation from it."""
    zero, count = as_value(0, epsilon.dtype), line.length.astype(epsilon.dtype)
    mean = line.fold(operator.add, zero, lambda place: place.load(x)) / count if center else zero

    def square(place: Place) -> Value:
        deviation = place.load(x) - mean
        return deviation * deviation

    return mean, 1.0 / simd.sqrt(line.fold(operator.add, zero, square) / count + epsilon)
