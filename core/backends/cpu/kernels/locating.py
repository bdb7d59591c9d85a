"""The arg_reduce engine. Each lane keeps its extreme so far and where it stood."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from math import prod

import numpy as np

from nd4py.core.arrays.dtypes import INT32, INT64
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends import folds, scalars
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels import folding
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.simd import Value, Variable, as_value, loop
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of, positions_layout
from nd4py.core.backends.cpu.tiling.lines import Place, fold_rows, lines, row_groups
from nd4py.core.backends.cpu.tiling.moves import staged_input
from nd4py.core.backends.cpu.tiling.plans import KEPT_PLANS, LARGE, Plan
from nd4py.core.backends.cpu.tiling.routines import Tile, routine
from nd4py.core.backends.cpu.tiling.totals import Totals, folding_program
from nd4py.core.backends.folds import Fold

_VECTORS_IN_BLOCK = 4  # They share one update of the positions.


def arg_reduce(fold: Fold, out: Array, x: Array) -> None:
    if out.size and x.size:
        _plan(fold.combine is folds.larger, layout_of(out), layout_of(x)).run(out, x)
    else:
        copy(out, 0)


@lru_cache(KEPT_PLANS)
def _plan(largest: bool, out: Layout, x: Layout) -> Plan:
    large = prod(x[0]) >= LARGE
    layouts = out, x, positions_layout(x[0], out[0])
    program, across = folding_program(x[0], layouts, slice(1, 2), buffered=True)
    # Going down, only a small tile is read in the order of memory.
    if across and large and program.column.steps[1] == 1:
        program, across = folding_program(x[0], layouts, slice(1, 2), buffered=False)
    working = scalars.working_type(x[2], scalars.real_dtype([x[2]]))
    working = INT32 if x[2].kind in "biu" and large and np.can_cast(x[2], INT32) else working
    values = staged_input(program, program.operand(1, x[2]), x[2] if large else working)
    totals = Totals(program, across)
    neutral = (folds.MAXIMUM if largest else folds.MINIMUM).start(working)
    best = totals.starting_at(neutral, working)
    where = totals.starting_at(np.iinfo(INT64).max, INT64)
    views = values, best, where, program.constant(neutral, working), program.counter(2, INT64)
    if across:
        lanes = _lanes(working)
        squares = [program.buffer(dtype, lanes + 1, lanes) for dtype in (working, INT32)]
        program.add(_locate_across(largest, values.dtype, working), *views, *squares)
    else:
        program.add(_locate_down(largest, values.dtype, working), *views)
    totals.deliver(where, 0, out[2])
    return program.plan(0.1)


def _lanes(working: DType) -> int:
    return min(simd.lanes_of(working), 16)


def _same(a: Value, b: Value) -> Value:
    return (a == b) | ((a != a) & (b != b))


class _Search:
    """What the two ways to run along a line share."""

    def __init__(self, tile: Tile, largest: bool, stored: DType, working: DType) -> None:
        grids = tile.grids(stored, working, INT64, working, INT64)
        self._values, self._bests, self._wheres, constant, self.counter = grids
        self._largest, self.neutral = largest, constant.start[0]
        self.extreme = folding.generator_of("larger" if largest else "smaller", working)
        self.lanes = _lanes(working)

    def load(self, place: Place) -> Value:
        values = place.load(self._values).astype(self.neutral.dtype)
        return values if place.mask is None else place.mask.pick(values, self.neutral)

    def beats(self, new: Value, old: Value) -> Value:
        """A NaN beats every number, and no other NaN."""
        return ~(new <= old if self._largest else new >= old) & (old == old)

    def lead(self, lanes: int, steps: Iterable[tuple[Value, Value]]) -> tuple[Value, Value]:
        """The extreme of each lane over pairs of a position and a vector, and where it first is."""
        leaders = Variable(self.neutral.spread(lanes))
        starts = Variable(as_value(0, INT32).spread(lanes))
        for start, values in steps:
            is_better = self.beats(values, leaders.value)
            starts.value = is_better.pick(start.astype(INT32), starts.value)
            leaders.value = self.extreme(leaders.value, values)
        return leaders.value, starts.value

    def report(self, line: Place, top: Value, index: Value, step: Value) -> None:
        position = index.astype(INT64) * step + self.counter.origin()
        best, where = line.load(self._bests), line.load(self._wheres)
        wins = _same(top, best).pick(position < where, self.beats(top, best))
        line.store(self._bests, wins.pick(top, best))
        line.store(self._wheres, wins.pick(position, where))


@routine
def _locate_across(tile: Tile, largest: bool, stored: DType, working: DType) -> None:
    """Finds the first block of a row that holds its extreme, and then looks into that block."""
    search = _Search(tile, largest, stored, working)
    lanes, block = search.lanes, _VECTORS_IN_BLOCK * search.lanes
    # Each has a vector for each row of a group, and after those one with a lane for each.
    leaders, starts = tile.grids(*[working] * 6, INT32)[-2:]
    tops, indices = leaders.row(lanes), starts.row(lanes)
    whole = tile.columns & -block

    def partial_block(row: Value, start: Value) -> Value:
        return search.load(Place(row, start, block, simd.first_lanes(tile.columns - start, block)))

    def blocks(row: Value) -> Iterator[tuple[Value, Value]]:
        for start in loop(0, whole, block):
            yield start, search.load(Place(row, start, block))
        with simd.when(whole < tile.columns):
            yield whole, partial_block(row, whole)

    def narrowed(values: Value) -> Value:
        return reduce(search.extreme, simd.pieces(values, search.lanes))

    for group, count in row_groups(tile, lanes):
        for row in loop(0, count):
            steps = ((start, narrowed(values)) for start, values in blocks(group.column + row))
            for square, vector in zip((leaders, starts), search.lead(lanes, steps), strict=True):
                square.row(row).store(vector)
        tops.store(fold_rows(search.extreme, leaders, lanes))
        for row in loop(0, count):
            is_top = _same(leaders.row(row).load(lanes), tops[row])
            starts.row(row).store(is_top.pick(starts.row(row).load(lanes), np.iinfo(INT32).max))
        indices.store(fold_rows(simd.minimum, starts, lanes))
        for row in loop(0, count):
            start = indices[row].astype(INT64)
            found = simd.mask_bits(_same(partial_block(group.column + row, start), tops[row]))
            indices[row] = start + simd.count_ones(found - 1 & ~found)
        search.report(group, tops.load(lanes), indices.load(lanes), search.counter.column_step)


@routine
def _locate_down(tile: Tile, largest: bool, stored: DType, working: DType) -> None:
    search = _Search(tile, largest, stored, working)
    for line in lines(tile, False, search.lanes, unroll=2):
        steps = ((place.row, search.load(place)) for place in line.places())
        top, index = search.lead(line.summary.lanes, steps)
        search.report(line.summary, top, index, search.counter.row_step)
