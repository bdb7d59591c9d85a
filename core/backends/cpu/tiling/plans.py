"""Plans, and the programs that they are made from. A plan depends on layouts, never on values."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.tracing import NeedsValues
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cpu.runtime import threads
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE, empty
from nd4py.core.backends.cpu.tiling import walk
from nd4py.core.backends.cpu.tiling.axes import Axis
from nd4py.core.backends.cpu.tiling.walk import ALWAYS, Extent
from nd4py.core.system import core_count

# How many plans each engine keeps.
KEPT_PLANS = 1024
# Below this many elements a call uses routines that many calls share. From here on it is worth
# compiling one for its own dtypes or shape.
LARGE = 1 << 15
# Elements in a tile that goes through buffers, which must stay in the first cache.
BUFFERED_TILE = 1024
# Elements in a tile that does not. It only sets how finely threads can share the work.
DIRECT_TILE = 16384
# A result of this many bytes and its source crowd each other out of the caches anyway. So it is
# written past them, which saves reading its lines first.
STREAMED_FROM = 6 << 20
# Nanoseconds for one byte in the outer caches, for guessing whether threads are worth waking.
_READING, _WRITING = 0.01, 0.03

WHOLE_TILE = Extent.ROWS, Extent.COLUMNS
NO_ROOM = "there is no room for a kernel's buffers"

_recorded: ContextVar[list[Any] | None] = ContextVar("recorded", default=None)
recorded_runs = _recorded.get


class View(NamedTuple):
    """A tile's part of an array or a buffer. Steps count elements."""

    slot: int
    dtype: DType
    row_step: int
    column_step: int

    def transposed(self) -> "View":
        return View(self.slot, self.dtype, self.column_step, self.row_step)

    def upcoming(self) -> "View":
        """The same on the next tile, for prefetching. After the last tile it is out of bounds."""
        return self._replace(slot=~self.slot)


@dataclass(slots=True)
class Plan:
    """A program as the table that the walk reads, ready to run on arrays of its layouts."""

    table: "array[int]"
    folds: int
    """How many parts there are that threads may take."""
    nanoseconds: float

    @property
    def is_brief(self) -> bool:
        """Whether it ends before a second thread could help."""
        return self.nanoseconds < 2 * threads.POSTED_NANOSECONDS

    def run(self, *arrays: Any) -> None:
        """Runs on arrays that have the layouts for which it was made."""
        if (runs := recorded_runs()) is not None:
            runs.append((self, arrays))
        else:
            self._share(arrays)

    def _share(self, arrays: tuple[Any, ...]) -> None:
        table, folds, time = self.table.buffer_info()[0], self.folds, self.nanoseconds
        if self.is_brief or not (helpers := threads.helper_count(folds, time)):
            succeeded = walk.entry_point()(table, id(arrays), 0, folds)
        else:
            succeeded = threads.post(walk.c_address(), table, id(arrays), folds, time, helpers)
        if not succeeded:
            raise MemoryError(NO_ROOM)

    def run_part(self, arrays: tuple[Any, ...], start: int, stop: int) -> None:
        if not walk.entry_point()(self.table.buffer_info()[0], id(arrays), start, stop):
            raise MemoryError(NO_ROOM)

    def replayer(self, places: Sequence[tuple[int, int]]) -> Callable[[Any], None]:
        """Runs it on another tuple: array `i` starts `places[i]` = (position, bytes) into that."""
        if self.nanoseconds >= 2 * threads.SHARE_NANOSECONDS and self.folds < core_count():
            raise NeedsValues  # Its engine may find another way to share the work.
        table = array("q", self.table)
        rank, slot_count = table[0], table[1]
        for slot in range(slot_count):
            at = walk.HEADER_SIZE + rank + slot * (walk.SLOT_SIZE + rank)
            if table[at] >= 0:
                table[at], shift = places[table[at]]
                table[at + 1] += shift
        plan, run = Plan(table, self.folds, self.nanoseconds), walk.entry_point()
        address = table.buffer_info()[0]

        def replay(arrays: tuple[Any, ...]) -> None:
            if not run(address, id(arrays), 0, plan.folds):
                raise MemoryError(NO_ROOM)

        return replay if self.is_brief or self.folds == 1 else plan._share


def temporary(shape: Shape, dtype: DType) -> Array:
    """A new array that only plans will write. A recording lists it, with `None` for a plan."""
    made = empty(shape, dtype)
    if (runs := recorded_runs()) is not None:
        runs.append((None, (made,)))
    return made


@contextmanager
def recording() -> Iterator[list[tuple[Any, tuple[Any, ...]]]]:
    """Lists the plans that this thread would run, each with its arrays, and runs none."""
    runs: list[Any] = []
    token = _recorded.set(runs)
    try:
        yield runs
    finally:
        _recorded.reset(token)


class Program:
    """The steps to take on each tile of `rows` by `columns`, which span two of the axes.

    Where the steps walk further axes themselves, `depth` is how many elements those hold.
    """

    def __init__(
        self, axes: Sequence[Axis], row: Axis, column: Axis, rows: int, columns: int, depth: int = 1
    ) -> None:
        others = [axis for axis in (row, column) if not any(axis is one for one in axes)]
        self._axes = sorted([*axes, *others], key=lambda axis: axis.folded)
        self.row, self.column = row, column
        self.rows, self.columns = min(max(rows, 1), row.size), min(max(columns, 1), column.size)
        self._tiles = [
            self.rows if axis is row else self.columns if axis is column else 1
            for axis in self._axes
        ]
        pairs = zip(self._axes, self._tiles, strict=True)
        self._counts = [-(-axis.size // tile) for axis, tile in pairs]
        self.size, self._depth = depth * prod(axis.size for axis in axes), depth
        self._slots: list[list[int]] = []
        self._steps: list[list[int]] = []
        self._constants = bytearray()
        self._scratch_size = 0
        self._moving_time = 0.0

    def operand(self, index: int, dtype: DType) -> View:
        """The array at this position in the call."""
        touched = prod(axis.size for axis in self._axes if axis.steps[index])
        self._moving_time += (
            self._depth * touched * dtype.itemsize * (_READING if index else _WRITING)
        )
        return self._moving(index, index, dtype, dtype.itemsize)

    def counter(self, index: int, dtype: DType) -> View:
        """An operand without memory, whose "address" is the sum of the steps taken."""
        return self._moving(walk.NOWHERE, index, dtype, 1)

    def buffer(self, dtype: DType, rows: int = 0, columns: int = 0) -> View:
        """Room for a packed tile, or for as many rows and columns as are given."""
        rows, columns = rows or self.rows, columns or self.columns
        slot = self._fixed(walk.SCRATCH, self._scratch_size)
        self._scratch_size += -(-rows * columns * dtype.itemsize // CACHE_LINE) * CACHE_LINE
        return View(slot, dtype, columns, 1)

    def constant(self, value: Any, dtype: DType) -> View:
        slot = self._fixed(walk.TABLE, len(self._constants))
        self._constants += np.array(value, dtype).tobytes().ljust(8, b"\0")
        return View(slot, dtype, 0, 0)

    @property
    def is_one_tile_per_fold(self) -> bool:
        return all(n == 1 for n, axis in zip(self._counts, self._axes, strict=True) if axis.folded)

    def is_fixed(self, view: View) -> bool:
        """Whether it is the same part of an array on every tile."""
        origin, _, *strides = self._slots[view.slot]
        return origin != walk.SCRATCH and not any(strides)

    def is_flat(self, view: View) -> bool:
        """Whether a tile's rows follow one another as its columns do."""
        whole_rows = self.columns == self.column.size
        return self.rows == 1 or (whole_rows and view.row_step == self.columns * view.column_step)

    def add(
        self,
        routine: int,
        *views: View,
        numbers: Sequence[int] = (),
        when: int = ALWAYS,
        extents: tuple[Extent, Extent] = WHOLE_TILE,
    ) -> None:
        step = [routine, when, *extents, len(views), len(numbers), *[view.slot for view in views]]
        self._steps.append([*step, *[word for view in views for word in view[2:]], *numbers])

    def plan(self, nanoseconds_each: float = 0.0) -> Plan:
        """`nanoseconds_each` is a guess at the arithmetic for one element."""
        folded = [n for n, axis in zip(self._counts, self._axes, strict=True) if axis.folded]
        words = [len(self._axes), len(self._slots), len(self._steps), prod(folded)]
        words.append(self._scratch_size)
        for axis, tile in ((self.row, self.rows), (self.column, self.columns)):
            words += [one is axis for one in self._axes].index(True), tile, axis.size
        words += self._counts
        end = 8 * (len(words) + sum(map(len, self._slots)) + sum(map(len, self._steps)))
        for origin, offset, *strides in self._slots:
            words += origin, offset + end * (origin == walk.TABLE), *strides
        table = array("q", words + [word for step in self._steps for word in step])
        table.frombytes(self._constants)
        time = max(self._moving_time, self.size * nanoseconds_each)
        return Plan(table, prod(self._counts) // prod(folded), time)

    def _moving(self, origin: int, index: int, dtype: DType, unit: int) -> View:
        tiling = zip(self._axes, self._tiles, self._counts, strict=True)
        strides = [axis.steps[index] * tile * unit * (count > 1) for axis, tile, count in tiling]
        self._slots.append([origin, 0, *strides])
        column_step = self.column.steps[index] if self.column.size > 1 else 1
        return View(len(self._slots) - 1, dtype, self.row.steps[index], column_step)

    def _fixed(self, origin: int, offset: int) -> int:
        self._slots.append([origin, offset, *[0] * len(self._axes)])
        return len(self._slots) - 1
