"""The one kernel that walks the tiles of a plan and calls its routines.

A plan reaches it as a table of words: a header, the tile count of each axis, the slots, the steps.

- A slot is a place in memory that moves with the tile: origin, offset, and a stride for each axis.
- A step is a routine, when it is due, its two extents, how many views and numbers it has, then the
  slot of each view, two steps for each view, and the numbers.
  A view whose slot is `~slot` lies where that slot will be on the next tile.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nd4py.core.backends.cpu.runtime.compiling import c_function, kernel
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.runtime.objects import ARRAY_DATA, TUPLE_ITEMS, words
from nd4py.core.backends.cpu.tiling.routines import SIGNATURE

HEADER_SIZE, SLOT_SIZE, STEP_SIZE = 11, 2, 6
# A slot's origin is the position of an array in the call's tuple, or one of these.
NOWHERE, TABLE, SCRATCH = -1, -2, -3
# When a step is due: on every tile, on the first or last of a fold, or once for each thread.
ALWAYS, FIRST, LAST, ONCE = 1, 2, 4, 8


class Extent(IntEnum):
    """What a routine gets as its rows or columns."""

    ONE = 0
    ROWS = 1
    COLUMNS = 2
    ALL = 3


@intrinsic
def _call(
    context: Any, code: Any, rows: Any, columns: Any, first: Any, at: Any, steps: Any, numbers: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tables = [builder.inttoptr(word, SIGNATURE.args[-1]) for word in arguments[4:]]
        function = builder.inttoptr(arguments[0], SIGNATURE.as_pointer())
        builder.call(function, [*arguments[1:4], *tables])

    return types.void(*[types.int64] * 7), generate


@intrinsic
def _allocate(context: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(cgutils.voidptr_t, [cgutils.intp_t])
        malloc = cgutils.get_or_insert_function(builder.module, kind, "malloc")
        return builder.ptrtoint(builder.call(malloc, arguments), cgutils.intp_t)

    return types.int64(types.int64), generate


@intrinsic
def _release(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        free = cgutils.get_or_insert_function(builder.module, kind, "free")
        builder.fence("seq_cst")  # Stores that went past the caches are not ordered otherwise.
        builder.call(free, [builder.inttoptr(arguments[0], cgutils.voidptr_t)])

    return types.void(types.int64), generate


@cache
def entry_point() -> Callable[[int, int, int, int], int]:
    """`_walk`, without the cost of Numba's dispatch on types."""
    return _walk.compile((types.int64,) * 4)


@cache
def c_address() -> int:
    """`_walk` as a C function."""
    return c_function(_walk, (types.int64,) * 4)


@kernel(_nrt=False, no_cfunc_wrapper=False)
def _walk(table: int, arrays: int, start: int, stop: int) -> int:
    """Runs folds `start` to `stop`, on the tuple whose `id` is `arrays`. 0: out of memory."""
    header = words(table)
    rank, slot_count, step_count = header[0], header[1], header[2]
    tiles_per_fold, scratch_size = header[3], header[4]
    row_axis, tile_rows, all_rows = header[5], header[6], header[7]
    column_axis, tile_columns, all_columns = header[8], header[9], header[10]
    counts = words(table + 8 * HEADER_SIZE)
    slots = table + 8 * (HEADER_SIZE + rank)
    slot_bytes = 8 * (SLOT_SIZE + rank)

    memory = _allocate(scratch_size + CACHE_LINE + 8 * (4 + rank + 5 * slot_count))
    if memory == 0:
        return 0
    scratch = (memory + CACHE_LINE - 1) & -CACHE_LINE
    extents = words(scratch + scratch_size)
    position = words(scratch + scratch_size + 32)
    origins = words(scratch + scratch_size + 32 + 8 * rank)
    current = words(scratch + scratch_size + 32 + 8 * (rank + 2 * slot_count))
    chosen = scratch + scratch_size + 32 + 8 * (rank + 3 * slot_count)

    for slot in range(slot_count):
        origin, offset = words(slots + slot * slot_bytes)[0], words(slots + slot * slot_bytes)[1]
        if origin >= 0:
            offset += words(words(arrays + TUPLE_ITEMS)[origin] + ARRAY_DATA)[0]
        origins[slot] = offset + table * (origin == TABLE) + scratch * (origin == SCRATCH)
    rest = start * tiles_per_fold
    for axis in range(rank - 1, -1, -1):
        position[axis] = rest % counts[axis]
        rest //= counts[axis]

    within, once, rows_left, columns_left = 0, ONCE, 0, 0
    # The position runs one tile ahead of the work.
    for tile in range(-1, (stop - start) * tiles_per_fold):
        if tile >= 0:
            rows_left = all_rows - position[row_axis] * tile_rows
            columns_left = all_columns - position[column_axis] * tile_columns
            axis = rank - 1
            while axis > 0 and position[axis] == counts[axis] - 1:
                position[axis] = 0
                axis -= 1
            position[axis] += 1
        for slot in range(slot_count):
            strides, address = words(slots + slot * slot_bytes + 8 * SLOT_SIZE), origins[slot]
            for axis in range(rank):
                address += position[axis] * strides[axis]
            current[slot], current[~slot] = current[~slot], address
        if tile < 0:
            continue
        due = ALWAYS | once | FIRST * (within == 0) | LAST * (within == tiles_per_fold - 1)

        at = slots + slot_count * slot_bytes
        for _ in range(step_count):
            step = words(at)
            views, steps = step[4], at + 8 * (STEP_SIZE + step[4])
            at = steps + 8 * (2 * views + step[5])
            if step[1] & due:
                # What is done once serves every tile, so it is done at full size.
                whole = step[1] == ONCE
                rows = tile_rows if whole | (rows_left > tile_rows) else rows_left
                columns = tile_columns if whole | (columns_left > tile_columns) else columns_left
                extents[0], extents[1], extents[2], extents[3] = 1, rows, columns, rows * columns
                for view in range(views):
                    words(chosen)[view] = current[step[STEP_SIZE + view]]
                first, numbers = np.int64(within == 0), steps + 16 * views
                _call(step[0], extents[step[2]], extents[step[3]], first, chosen, steps, numbers)

        within, once = (0 if due & LAST else within + 1), 0
    _release(memory)
    return 1
