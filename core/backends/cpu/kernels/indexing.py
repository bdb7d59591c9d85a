"""The gather and scatter engines. Where one index serves a whole row, the row moves in vectors."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import broadcast_shape
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends import scalars
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels import folding
from nd4py.core.backends.cpu.kernels.copying import as_operand, copy
from nd4py.core.backends.cpu.kernels.folding import Combiner
from nd4py.core.backends.cpu.kernels.operands import fresh
from nd4py.core.backends.cpu.maths.scalar_code import Function
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, loop, when
from nd4py.core.backends.cpu.simd.tables import can_permute, permute
from nd4py.core.backends.cpu.tiling.axes import (
    Layout,
    layout_of,
    list_axes,
    longest_run,
    simplified,
    unit_axis,
)
from nd4py.core.backends.cpu.tiling.conversion import convert
from nd4py.core.backends.cpu.tiling.plans import DIRECT_TILE, KEPT_PLANS, LARGE, Plan, Program, View
from nd4py.core.backends.cpu.tiling.routines import Grid, Tile, routine
from nd4py.core.backends.cpu.tiling.shuffling import bits_of, block_starts
from nd4py.core.backends.folds import Fold

# How far ahead an indexed row is asked for.
_AHEAD_BYTES, _LEAST_ROWS_AHEAD = 3072, 2
_MOST_UNROLLED = 8  # In a row of more vectors, a loop costs little beside the moves.


def gather(out: Array, x: Array, indices: Array) -> None:
    if out.size:
        _plan(None, False, layout_of(out), layout_of(indices), layout_of(x)).run(out, indices, x)


def scatter(fold: Fold | None, out: Array, indices: Array, updates: Array) -> None:
    updates = as_operand(updates)
    if not (out.size and indices.size and updates.size):
        return
    if fold and dtypes.is_narrow(out.dtype):  # so that each result is rounded once
        wide = fresh(out, dtypes.FLOAT32, int(np.abs(out.strides).argmin()))
        copy(wide, out)
        scatter(fold, wide, indices, updates)
        copy(out, wide)
        return
    layouts = layout_of(updates), layout_of(indices), layout_of(out)
    _plan(fold and Function(fold.combine), True, *layouts).run(updates, indices, out)


@lru_cache(KEPT_PLANS)
def _plan(
    combine: Function | None, scatters: bool, walked: Layout, indices: Layout, indexed: Layout
) -> Plan:
    """`walked` is the array that lines up with the indices: gather's result, scatter's updates."""
    (*leading, length), strides, dtype = indexed
    layouts = walked, indices, ((*leading, 1), strides, dtype)
    shape = broadcast_shape(*(layout[0] for layout in layouts))
    program = _program(shape, layouts, scatters)
    views = [program.operand(index, layout[2]) for index, layout in enumerate(layouts)]
    kinds = [view.dtype for view in views]
    if not combine and kinds[0] == kinds[2]:
        kinds[0] = kinds[2] = bits_of(dtype)
    real = scalars.real_dtype(kinds)
    working = scalars.working_type(dtype, real)
    combiner = combine and folding.combiner_for(combine, working, real)
    if scatters:
        code = _scatter(combiner, working, *kinds)
    elif _is_same_for_rows(program, views, strides[-1]):
        code = _gather_nearby(*kinds)
    elif vectors := _short_row_vectors(program, views):
        code = _gather_short_rows(vectors, *kinds)
    else:
        code = _gather(*kinds)
    program.add(code, *views, numbers=(length, strides[-1] // dtype.itemsize))
    return program.plan(1.0 if views[1].column_step else 0.1)


def _is_same_for_rows(program: Program, views: list[View], stride: int) -> bool:
    """Whether many rows, each dense, have their elements picked by one row of indices."""
    out, indices, x = views
    steps = out.column_step, indices.row_step, indices.column_step, x.column_step
    lanes = simd.lanes_of(dtypes.FLOAT32)
    is_dense = steps == (1, 0, 1, 0) and stride == x.dtype.itemsize == 4 and out.dtype == x.dtype
    is_whole = lanes <= program.columns == program.column.size
    return is_dense and is_whole and program.rows >= lanes and can_permute(dtypes.FLOAT32, lanes)


def _short_row_vectors(program: Program, views: list[View]) -> int:
    """How many vectors cover a row, in a large call where one index moves so few. Otherwise 0."""
    out, indices, x = views
    lanes = simd.VECTOR_BYTES // x.dtype.itemsize
    is_whole = (out.column_step, indices.column_step, x.column_step) == (1, 0, 1)
    is_short = lanes <= program.column.size <= _MOST_UNROLLED * lanes
    suits = is_whole and is_short and out.dtype == x.dtype and program.size >= LARGE
    return -(-program.columns // lanes) if suits else 0


def _program(shape: Shape, layouts: tuple[Layout, ...], scatters: bool) -> Program:
    in_order = [scatters and axis == len(shape) - 1 for axis in range(len(shape))]
    axes = simplified(list_axes(shape, layouts, in_order), slice(1))
    whole_rows = [axis for axis in axes if axis.steps[1:] == (0, 1) and axis.size >= 4]
    column = (whole_rows or [longest_run(axes or [unit_axis(3)])])[-1]
    row = [unit_axis(3), *(axis for axis in axes if axis is not column)][-1]
    return Program(axes, row, column, DIRECT_TILE // column.size, DIRECT_TILE)


def _offset(indices: Pointer, length: Value, step: Any, lanes: int = 0) -> Value:
    index = indices.load(lanes).astype(dtypes.INT64)
    return (index < 0).pick(index + length, index) * step


def _pairs(
    tile: Tile, walked: Grid, indices: Grid, indexed: Grid, lanes: int
) -> Iterator[tuple[Pointer, Pointer, int]]:
    """Each place in `walked`, the place that its index picks, and how many lanes start there."""
    length, step = tile.numbers[0], tile.numbers[1]

    def picked(row: Any, column: Any) -> Pointer:
        return indexed.at(row, column) + _offset(indices.at(row, column), length, step)

    whole_rows = (indices.column_step == 0) & (walked.column_step == 1) & (indexed.column_step == 1)
    ahead = _AHEAD_BYTES // (tile.columns * indexed.start.dtype.itemsize + CACHE_LINE)
    ahead = simd.maximum(ahead, _LEAST_ROWS_AHEAD)
    for row in loop(0, tile.rows):
        done = Variable(0)
        if lanes:
            with when(whole_rows):
                here, there = walked.row(row), picked(row, 0)
                coming = picked(simd.minimum(row + ahead, tile.rows - 1), 0)
                (coming + (tile.columns - 1)).prefetch()  # A row seldom starts on a cache line.
                done.value = tile.columns & -lanes
                for column in loop(0, done.value, lanes):
                    (coming + column).prefetch()
                    yield here + column, there + column, lanes
        for column in loop(done.value, tile.columns):
            yield walked.at(row, column), picked(row, column), 0


@routine
def _gather(tile: Tile, *stored: DType) -> None:
    walked, indices, indexed = tile.grids(*stored)
    for out, x, lanes in _pairs(tile, walked, indices, indexed, simd.lanes_of(stored[0])):
        out.store(convert(x.load(lanes), out.dtype))


@routine
def _gather_short_rows(tile: Tile, vectors: int, *stored: DType) -> None:
    """A row's last vector may overlap the one before it."""
    out, indices, x = tile.grids(*stored)
    lanes, last_row = simd.lanes(x.start), tile.rows - 1
    columns = [*range(0, (vectors - 1) * lanes, lanes), tile.columns - lanes]
    ahead = _AHEAD_BYTES // (vectors * simd.VECTOR_BYTES + CACHE_LINE)
    numbers = tile.numbers[0], tile.numbers[1]
    for row in loop(0, tile.rows):
        source, coming = (
            x.row(one) + _offset(indices.row(one), *numbers)
            for one in (row, simd.minimum(row + ahead, last_row))
        )
        for column in (*columns[:: CACHE_LINE // simd.VECTOR_BYTES], tile.columns - 1):
            (coming + column).prefetch()
        for column in columns:
            out.row(row)[column] = (source + column).load(lanes)


@routine
def _gather_nearby(tile: Tile, *stored: DType) -> None:
    """Where a vector of indices spans no more than a vector, as in a resize, it is a shuffle."""
    out, indices, x = tile.grids(*stored)
    lanes, length = simd.lanes(x.start), tile.numbers[0]
    for column in block_starts(tile.columns, lanes):
        places = _offset(indices.start + column, length, 1, lanes)
        low, high = (simd.fold_lanes(extreme, places) for extreme in (simd.minimum, simd.maximum))
        for is_near in simd.either(high - low < lanes):
            for row in loop(0, tile.rows):
                source, target = x.row(row), out.row(row) + column
                if is_near:
                    near = (source + low).load(lanes, simd.few_lanes(high - low + 1, lanes))
                    picked = permute(near.view(dtypes.FLOAT32), (places - low).astype(dtypes.INT32))
                    target.store(picked.view(near.dtype))
                else:
                    for lane in range(lanes):
                        target[lane] = source[places[lane]]


@routine
def _scatter(tile: Tile, combiner: Combiner | None, working: DType, *stored: DType) -> None:
    updates, indices, indexed = tile.grids(*stored)
    width = folding.lanes_for(combiner, working) if combiner else simd.lanes_of(stored[2])
    for update, out, lanes in _pairs(tile, updates, indices, indexed, width):
        value = update.load(lanes)
        if combiner:
            combine = folding.generator_of(combiner, working)
            value = combine(convert(out.load(lanes), working), convert(value, working))
        out.store(convert(value, out.dtype))
