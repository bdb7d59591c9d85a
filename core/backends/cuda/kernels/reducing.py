"""Reductions. Where rows are too few to fill the GPU, each is split and its parts folded again.

No atomics are used, so a result is the same on every run.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from nd4py.core.arrays.types import DType, Shape
from nd4py.core.backends.cuda.arrays import DeviceArray, empty
from nd4py.core.backends.cuda.device import Device, Geometry, Kernel
from nd4py.core.backends.cuda.kernels.copying import copy
from nd4py.core.backends.cuda.kernels.mapping import items_for, typed_operands
from nd4py.core.backends.cuda.kernels.sweeping import across, element
from nd4py.core.backends.cuda.kernels.teams import choose_team, folding, place, room, split_tile
from nd4py.core.backends.cuda.packs import in_packs, pack_width
from nd4py.core.backends.cuda.primitives import device_function, each
from nd4py.core.backends.cuda.views import (
    View,
    count,
    memory_order,
    nearest_stride,
    operand_view,
    view,
)
from nd4py.core.backends.engine import Scalar
from nd4py.core.backends.folds import Fold
from nd4py.core.backends.scalars import is_unsigned, real_dtype, working_type

_ROUNDS_PER_THREAD = 8
"""A thread folds this many batches of loads, if there are that many, before its team meets."""
_WAVES = 16
"""With this many times the threads that run at once, the last to finish leave little idle."""


class Terms(NamedTuple):
    """A matrix that is never stored: `term(read(arrays, row, column), column)`."""

    rows: int
    columns: int
    read: Callable[[Any, Any, Any], Any]
    term: Callable[[Any, Any], Any]
    arrays: tuple[Any, ...]
    items: int
    rows_adjoin: bool = False
    """Whether the next row is nearer in memory than the next column."""
    width: int = 1
    """Above 1, `read` counts runs of that many columns, and gives a tuple of packs."""


class Folding(NamedTuple):
    """`finish(fold, number of terms)` is what gets written."""

    combine: Scalar
    start: Any
    """The neutral value, whose type is the accumulator's."""
    finish: Scalar


def reduce(
    fold: Fold,
    out: DeviceArray,
    *operands: Any,
    term: Scalar | None = None,
    finish: Scalar | None = None,
) -> None:
    device, given = out.device, typed_operands([out], operands)
    shape = np.broadcast_shapes(out.shape, *(array.shape for array in given.arrays))
    if 0 in shape and out.dtype.kind in "iu" and not finish:
        copy(out, fold.start(out.dtype))  # The accumulator's limit would wrap in a narrower type.
        return
    largest = max(given.arrays, key=lambda array: array.size, default=out).broadcast_to(shape)
    kept, folded = (memory_order(largest, axes) for axes in split_axes(out.shape, shape))
    views = tuple(operand_view(value, shape, given.real, kept, folded) for value in given.values)
    compute = term and device.specialise(term, given.real, given.unsigned)
    each_term = _applying(compute) if compute else first_operand
    terms = terms_of(largest, kept, folded, each_term, views)
    accumulator = working_type(out.dtype, given.real)
    how = folding_by(device, fold, accumulator, given.real, finish)
    fold_rows(device, view(out, [], kept), terms, how)


def terms_of(
    leader: DeviceArray, kept: list[int], folded: list[int], term: Scalar, views: tuple[Any, ...]
) -> Terms:
    """Terms from the elements of `views`, which are read in the order that suits `leader`."""
    rows, columns = count(leader.shape, kept), count(leader.shape, folded)
    rows_adjoin = nearest_stride(leader, kept) < nearest_stride(leader, folded)
    width = 1 if rows_adjoin else pack_width(views)
    arrays = [source.array for source in views if isinstance(source, View)]
    # Nothing is written on the way, so more loads are needed to fill the memory's queues.
    items = items_for(leader.device, arrays, width) * (1 if width == 1 else 2)
    sources = views if width == 1 else in_packs(views, width)
    return Terms(rows, columns, read_operands, term, sources, items, rows_adjoin, width)


def split_axes(reduced: Shape, shape: Shape) -> tuple[list[int], list[int]]:
    """The axes that are kept, and those that are folded."""
    axes = range(len(shape))
    return [a for a in axes if reduced[a] != 1], [a for a in axes if reduced[a] == 1]


def folding_by(
    device: Device,
    fold: Fold,
    accumulator: DType,
    real: DType | None = None,
    finish: Scalar | None = None,
) -> Folding:
    dialect = real or real_dtype([accumulator]), is_unsigned([accumulator])
    return Folding(
        device.specialise(fold.combine, *dialect),
        fold.start(accumulator),
        device.specialise(finish, *dialect) if finish else unfinished,
    )


def fold_rows(device: Device, out: View, terms: Terms, how: Folding) -> None:
    """Writes the fold of each row to `out[0, row]`."""
    with np.errstate(over="ignore"):
        number_of_terms = how.start.dtype.type(terms.columns)
    geometry = device.geometry
    while terms.rows:
        rows, columns = terms.rows, terms.columns // terms.width
        share = terms.items * _ROUNDS_PER_THREAD
        team = choose_team(geometry.warp, geometry.block, rows, columns, share, terms.rows_adjoin)
        groups = -(-rows // (geometry.block >> team.lane_bits))
        most = _WAVES * geometry.busy_threads // (groups * geometry.block)
        parts = max(min(most, columns // (share << team.lane_bits)), 1)
        partial = None if parts == 1 else empty(device, (parts, rows), how.start.dtype)
        into, finish = (
            (out, how.finish) if partial is None else (view(partial, [0], [1]), unfinished)
        )
        term = _over_a_run(terms.term, how.combine, how.start.dtype, terms.width)
        functions = terms.read, term, how.combine, finish
        kernel = _reduce_kernel(geometry, *functions, how.start.dtype, terms.items)
        sizes = rows, columns, groups, parts
        args = sizes, team, how.start, number_of_terms, into, terms.arrays
        device.launch(kernel, groups * parts, *args, work=rows * max(terms.columns, 1))
        if partial is None:
            return
        arrays = (view(partial, [1], [0]),)
        terms = Terms(rows, parts, read_operands, first_operand, arrays, geometry.items, rows > 1)


@device_function
def read_operands(arrays: Any, row: Any, column: Any) -> Any:
    return each(element, arrays, ((row, column),))


@device_function
def first_operand(operands: Any, column: Any) -> Any:
    return operands[0]


@device_function
def unfinished(total: Any, number_of_terms: Any) -> Any:
    return total


@cache
def _applying(compute: Scalar) -> Scalar:
    return device_function(lambda operands, column: compute(*operands))


@cache
def _over_a_run(term: Scalar, combine: Scalar, accumulator: DType, width: int) -> Scalar:
    number, later = accumulator.type, tuple(range(1, width))

    @device_function
    def term_at(place: Any, packs: Any, run: Any) -> Any:
        return number(term(across(packs, place), run * width + place))

    def fold_run(packs: Any, run: Any) -> Any:
        total = term_at(0, packs, run)
        for value in each(term_at, later, (packs, run)):
            total = number(combine(total, value))
        return total

    return term if width == 1 else device_function(fold_run)


@cache
def _reduce_kernel(
    geometry: Geometry,
    read: Scalar,
    term: Scalar,
    combine: Scalar,
    finish: Scalar,
    accumulator: DType,
    items: int,
) -> Kernel:
    block, number, steps = geometry.block, accumulator.type, tuple(range(items))
    fold_team = folding(geometry, block, combine, accumulator)

    @device_function
    def read_item(item: Any, arrays: Any, row: Any, first: Any, lanes: Any, last: Any) -> Any:
        return read(arrays, row, first + int(min(np.int32(item * lanes), last)))

    def reduce(sizes: Any, team: Any, start: Any, terms: Any, out: Any, arrays: Any) -> None:
        rows, columns, groups, parts = sizes
        member, lane = place(team)
        lanes = 1 << team.lane_bits
        tile = np.int64(cuda.blockIdx.x)
        while tile < groups * parts:
            part, group = split_tile(tile, groups)
            row = group * (block >> team.lane_bits) + member
            total, first = start, part * lanes * items + lane
            while row < rows and first < columns:
                last = room(first, columns)
                loaded = each(read_item, steps, (arrays, row, first, lanes, last))
                for item in range(items):
                    if np.int32(item * lanes) <= last:
                        value = number(term(loaded[item], first + item * lanes))
                        total = number(combine(total, value))
                first += parts * lanes * items
            total = fold_team(total, team)
            if row < rows and lane == 0:
                out[part, row] = finish(total, terms)
            tile += cuda.gridDim.x

    return Kernel(reduce, block)
