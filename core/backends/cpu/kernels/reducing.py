"""The reduce engine. Each tile is folded in vectors, and then into each line's running total."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.axes import broadcast_shape
from nd4py.core.arrays.dtypes import BOOL, UINT8
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends import scalars
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels import folding, mapping
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.folding import Combiner
from nd4py.core.backends.cpu.maths.scalar_code import Function, scalar_code
from nd4py.core.backends.cpu.runtime import threads
from nd4py.core.backends.cpu.simd import Value, loop
from nd4py.core.backends.cpu.tiling.axes import (
    Layout,
    layout_of,
)
from nd4py.core.backends.cpu.tiling.conversion import convert
from nd4py.core.backends.cpu.tiling.lines import (
    Across,
    Combine,
    Place,
    Total,
    fold_rows,
    places_in_row,
    places_in_streams,
    row_groups,
)
from nd4py.core.backends.cpu.tiling.moves import staged_input
from nd4py.core.backends.cpu.tiling.plans import KEPT_PLANS, LARGE, Plan
from nd4py.core.backends.cpu.tiling.routines import Grid, Tile, routine
from nd4py.core.backends.cpu.tiling.totals import ACROSS, Totals, folding_program
from nd4py.core.backends.cpu.tiling.walk import LAST, Extent
from nd4py.core.backends.engine import Scalar
from nd4py.core.backends.folds import Fold

# Going down, this many rows are read side by side.
# A tile of few rows takes twice as many, to pass over its totals less often.
_STREAMS, _FEW_ROWS = 4, 64
_MOST_ROWS_TOGETHER = 16  # Each row takes a vector register while their lanes are folded.
# Without mask registers, LLVM is slow to carry vectors of bools through a loop.
_ON_BYTES = {"add": "larger", "larger": "larger", "multiply": "smaller", "smaller": "smaller"}


class _Stages(NamedTuple):
    combine: Function
    neutral: float
    term: Function | None
    finish: Function | None


def reduce(
    fold: Fold, out: Array, *operands: Any, term: Scalar | None = None, finish: Scalar | None = None
) -> None:
    if not out.size:
        return
    given = mapping.Operands(operands)
    stages = _Stages(
        Function(fold.combine), fold.neutral, term and Function(term), finish and Function(finish)
    )
    plan = _plan(stages, layout_of(out), given.key)
    if plan is None:
        working = scalars.working_type(out.dtype, mapping.real_for(layout_of(out), *given.key))
        if finish:
            mapping.map(finish, out, fold.start(working), working.type(0))
        else:  # The limit of the working type would wrap in a narrower integer.
            copy(out, fold.start(out.dtype if out.dtype.kind in "iu" else working))
    elif plan.folds < (shares := threads.share_count(plan.nanoseconds)):
        _reduce_in_pieces(plan, stages, out, given, shares)
    else:
        plan.run(out, *given.arrays)


def _reduce_in_pieces(
    whole: Plan, stages: _Stages, out: Array, given: mapping.Operands, count: int
) -> None:
    """Where there are too few results to share out, each thread folds a piece of every one."""
    shape = broadcast_shape(out.shape, *(array.shape for array in given.arrays))
    long = [axis for axis, size in enumerate(shape) if size >= 8 * count and out.shape[axis] == 1]
    if not long:
        whole.run(out, *given.arrays)
        return
    working = scalars.working_type(out.dtype, mapping.real_for(layout_of(out), *given.key))
    partial = np.empty((count, *out.shape), working)
    splits = [
        np.array_split(np.broadcast_to(array, shape), count, long[0])
        if array.ndim
        else [array] * count
        for array in given.arrays
    ]

    def fold_piece(result: Array, *arrays: Array) -> None:
        key = tuple(
            layout_of(a) if a.ndim else old for a, old in zip(arrays, given.key, strict=True)
        )
        plan: Any = _plan(stages._replace(finish=None), layout_of(result), key)
        plan.run_part((result, *arrays), 0, plan.folds)

    threads.run_each(fold_piece, list(zip(partial, *splits, strict=True)))
    terms = prod(shape) // out.size
    last: Any = _plan(
        stages._replace(term=None), layout_of(out[None]), (layout_of(partial),), terms
    )
    last.run(out[None], partial)


@lru_cache(KEPT_PLANS)
def _plan(stages: _Stages, out: Layout, key: tuple[Any, ...], terms: int = 0) -> Plan | None:
    """`None` if there is nothing to fold. `terms` overrides the count that `finish` gets."""
    layouts = [out, *mapping.layouts_in(key)]
    shape = broadcast_shape(*(layout[0] for layout in layouts))
    if not prod(shape):
        return None
    real = mapping.real_for(out, *key)
    working = scalars.working_type(out[2], real)
    combiner = folding.combiner_for(stages.combine, working, real)
    large = prod(shape) >= LARGE
    if large and combiner in ("larger", "smaller") and not stages.term and key[0][2] == out[2]:
        working = out[2] if out[2].kind in "iu" else working  # Narrow integers fill more lanes.
    is_direct = large and not stages.term
    program, across = folding_program(shape, layouts, slice(1, None), buffered=not is_direct)
    operands = [program.operand(index, one[2]) for index, one in enumerate(layouts) if index]
    cost = 0.0
    if stages.term:
        code = mapping.code_for(stages.term, key, real)
        values, cost = program.buffer(working), code.nanoseconds
        mapping.add_map(program, code, [values], operands, key)
    else:
        values = staged_input(program, operands[0], operands[0].dtype if large else working)

    totals = Totals(program, across)
    neutral = Fold(stages.combine.definition, stages.neutral).start(working)
    if large and working == values.dtype == BOOL and combiner in _ON_BYTES and not stages.finish:
        combiner, working = _ON_BYTES[str(combiner)], UINT8
    carried = working if program.is_one_tile_per_fold else folding.running_dtype(combiner, working)
    running = totals.starting_at(neutral, carried)
    choices, lanes = (
        (combiner, values.dtype, working, carried),
        folding.lanes_for(combiner, working),
    )
    if not across:
        folder = _fold_down(*choices, _STREAMS * (2 if large and program.rows < _FEW_ROWS else 1))
        partial = running if carried == working else totals.buffer(working)
    elif (
        large and program.columns <= ACROSS and 0 < lanes <= min(program.rows, _MOST_ROWS_TOGETHER)
    ):
        folder, partial = _fold_short_rows(*choices), program.buffer(working, lanes, lanes)
    else:
        folder, partial = _fold_across(*choices), running
    program.add(folder, values, running, partial, program.constant(neutral, working))
    result = totals.converted(running, working)
    if stages.finish:
        count = program.constant(
            terms or prod(shape) // prod(out[0]), scalars.working_type(out[2], real)
        )
        code = scalar_code(stages.finish, (count.dtype, count.dtype), real)
        finished = totals.buffer(code.results[0])
        finisher = mapping.apply(code, (finished.dtype, working, count.dtype), (False, True))
        program.add(
            finisher, finished, result, count, when=LAST, extents=(Extent.ONE, totals.extent)
        )
        result = finished
    totals.deliver(result, 0, out[2])
    return program.plan(cost)


@routine
def _fold_across(
    tile: Tile, combiner: Combiner, stored: DType, working: DType, carried: DType
) -> None:
    values, totals, _, constant = tile.grids(stored, carried, carried, working)
    combine, neutral = folding.generator_of(combiner, working), constant.start[0]
    lanes = folding.lanes_for(combiner, working)
    for row in loop(0, tile.rows):
        for start in loop(0, tile.columns, ACROSS):
            piece = replace(values, start=values.start + start)
            line = Across(tile, row, lanes, 4, simd.minimum(tile.columns - start, ACROSS))
            total = _folded(line, piece, combine, neutral).result()
            totals.start[row] = combine(totals.start[row], total.astype(carried))


@routine
def _fold_short_rows(
    tile: Tile, combiner: Combiner, stored: DType, working: DType, carried: DType
) -> None:
    """Each row is folded into a vector of `square`, and then all their lanes at once."""
    values, totals, square, constant = tile.grids(stored, carried, working, working)
    combine, neutral = folding.generator_of(combiner, working), constant.start[0]
    lanes = folding.lanes_for(combiner, working)
    for group, count in row_groups(tile, lanes):
        for row in loop(0, count):
            line = Across(tile, group.column + row, lanes, 4)
            square.row(row).store(_folded(line, values, combine, neutral).vector())
        folded = fold_rows(combine, square, lanes).astype(carried)
        group.store(totals, combine(group.load(totals), folded))


def _folded(line: Across, values: Grid, combine: Combine, neutral: Value) -> Total:
    total = Total(line, combine, neutral)
    for place in line.places():
        total.add(place, convert(place.load(values), neutral.dtype))
    return total


@routine
def _fold_down(
    tile: Tile, combiner: Combiner, stored: DType, working: DType, carried: DType, streams: int
) -> None:
    """The tile is folded into `partial`, which is `totals` itself unless that is wider."""
    values, totals, partial, constant = tile.grids(stored, carried, working, working)
    combine, lanes = folding.generator_of(combiner, working), folding.lanes_for(combiner, working)

    def places() -> Iterator[Place]:
        return places_in_row(0, tile.columns, lanes, 1)

    if carried != working:
        for place in places():
            place.in_buffer().store(partial, constant.start[0])
    for group in places_in_streams(tile, lanes, 1, streams):
        total = functools.reduce(combine, [convert(place.load(values), working) for place in group])
        whole = group[0].in_buffer()
        whole.store(partial, combine(whole.load(partial), total))
    if carried != working:
        for place in places():
            place.store(totals, combine(place.load(totals), place.load(partial).astype(carried)))
