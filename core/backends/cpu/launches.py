"""A program made ready for arrays of one set of layouts, so that a call costs next to nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nd4py.core.arrays.dtypes import FLOAT64, INT64
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd, threads
from nd4py.core.backends.cpu.objects import ARRAY_DATA, TUPLE_ITEMS
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.simd.programs import program, table, workspace
from nd4py.core.backends.cpu.tiling.plans import recorded_runs

_CONSTANT = -1


@dataclass(frozen=True, slots=True)
class Launch:
    """The kernel takes a call's operands, the tables, a workspace and a range of the items."""

    kernel: Callable[[Any], None]
    sources: Array
    """For each operand and table: its position in the call's tuple and a shift in bytes, or
    `_CONSTANT` and its value."""
    tables: list[Array]
    """Held, as `sources` has only their addresses."""
    workspace_bytes: int
    items: int
    nanoseconds: float
    """A guess at all the work on one core."""

    @classmethod
    def of(
        cls,
        generate: Callable[..., None],
        kinds: Sequence[Any],
        tables: Sequence[Any],
        scratch: tuple[int, Any],
        items: int,
        nanoseconds: float,
        **settings: Any,
    ) -> "Launch":
        """`kinds` are a call's dtypes, then `float` for each number. `scratch`: count and dtype."""
        tables = [one if hasattr(one, "dtype") else table(one) for one in tables]
        count, dtype = scratch
        sources = [(position, 0) for position in range(len(kinds))]
        sources += [(_CONSTANT, one.ctypes.data) for one in tables]
        kinds = *kinds, *(one.dtype for one in tables)
        kernel = program(_fetch, INT64, int, dtype, int, int, body=generate, of=kinds, **settings)
        return cls(kernel, table(sources), tables, count * dtype.itemsize, items, nanoseconds)

    def run(self, *arrays: Array, numbers: tuple[float, ...] = ()) -> None:
        if (runs := recorded_runs()) is not None:
            fixed = [(_CONSTANT, np.float64(number).view(INT64)) for number in numbers]
            runs.append((self._with_sources(len(arrays), fixed), arrays))
        else:
            self._run_on((*arrays, *map(float, numbers)))

    def replayer(self, places: Sequence[tuple[int, int]]) -> Callable[[Any], None]:
        """As for a `Plan`."""
        moved = self._with_sources(0, places)
        if self.nanoseconds >= 2 * threads.SHARE_NANOSECONDS:
            return moved._run_on
        kernel, size, items = self.kernel, self.workspace_bytes, self.items
        return lambda arrays: kernel((moved.sources, id(arrays), workspace(size), 0, items))

    def _with_sources(self, first: int, sources: Sequence[tuple[int, Any]]) -> "Launch":
        changed = self.sources.copy()
        for row, source in enumerate(sources, first):
            changed[row] = source
        return replace(self, sources=changed)

    def _run_on(self, operands: tuple[Any, ...]) -> None:
        threads.split(self._run_part, self.items, self.nanoseconds, operands)

    def _run_part(self, operands: tuple[Any, ...], first: int, last: int) -> None:
        self.kernel((self.sources, id(operands), workspace(self.workspace_bytes), first, last))


def _fetch(sources: Pointer, call: Value, *rest: Any, body: Any, of: Any, **settings: Any) -> None:
    """A float object holds its value where an array object holds its address."""
    operands = []
    for row, kind in enumerate(of):
        position, word = sources[2 * row], simd.Variable(sources[2 * row + 1])
        with simd.when(position != _CONSTANT):
            operand = Pointer.to(call + TUPLE_ITEMS, INT64)[position]
            word.value += Pointer.to(operand + ARRAY_DATA, INT64)[0]
        operands.append(word.value.view(FLOAT64) if kind is float else Pointer.to(word.value, kind))
    body(*operands, *rest, **settings)
