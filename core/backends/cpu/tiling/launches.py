"""A program made ready for arrays of one set of layouts, so that a call costs next to nothing.

It reads a table of words: a `_Header`, then the source of each operand. That is a position in the
call's tuple and a shift in bytes, or `_CONSTANT` and a value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nd4py.core.arrays.dtypes import FLOAT64, INT64
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime import threads
from nd4py.core.backends.cpu.runtime.compiling import c_function, kernel
from nd4py.core.backends.cpu.runtime.memory import CACHE_LINE
from nd4py.core.backends.cpu.runtime.objects import ARRAY_DATA, TUPLE_ITEMS, TUPLE_SIZE
from nd4py.core.backends.cpu.runtime.programs import read_record, table, workspace
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.tiling.plans import recorded_runs

_CONSTANT = -1
# Kernels move whole vectors, so they may reach a little past their workspace.
_SLACK_BYTES = 4096


class _Header(NamedTuple):
    """The items are cut into equal shares, each with a workspace of its own."""

    items: Any
    shares: Any
    workspace_bytes: Any


@dataclass(frozen=True, slots=True)
class Launch:
    """A compiled generator with its tables.

    The generator gets a call's operands, the tables, a workspace and a range of the items.
    """

    entry: Callable[[int, int, int, int], int]
    c_address: int
    sources: list[tuple[int, int]]
    tables: list[Array]
    """Held, as `sources` has only their addresses."""
    workspace_bytes: int
    items: int
    nanoseconds: float
    """A guess at all the work on one core."""
    _by_shares: dict[int, tuple[Array, int]] = field(default_factory=dict, init=False)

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
        code = _compiled(generate, (*kinds, *(one.dtype for one in tables)), dtype, **settings)
        size = (count * dtype.itemsize + _SLACK_BYTES) // CACHE_LINE * CACHE_LINE
        return cls(*code, sources, tables, size, items, nanoseconds)

    def run(self, *arrays: Array, numbers: tuple[float, ...] = ()) -> None:
        if (runs := recorded_runs()) is not None:
            fixed = [(_CONSTANT, int(np.float64(number).view(INT64))) for number in numbers]
            runs.append((self._with_sources(len(arrays), fixed), arrays))
        else:
            self._share((*arrays, *map(float, numbers)))

    def replayer(self, places: Sequence[tuple[int, int]]) -> Callable[[Any], None]:
        """As for a `Plan`."""
        moved = self._with_sources(0, places)
        if self.nanoseconds >= 2 * threads.POSTED_NANOSECONDS:
            return moved._share
        words = moved._words(1)

        def replay(arrays: tuple[Array, ...]) -> None:
            arrays += (workspace(moved.workspace_bytes),)
            moved.entry(words, id(arrays), 0, 1)

        return replay

    def _with_sources(self, first: int, sources: Sequence[tuple[int, int]]) -> "Launch":
        changed = list(self.sources)
        changed[first : first + len(sources)] = sources
        return replace(self, sources=changed)

    def _words(self, shares: int) -> int:
        """The table's address."""
        if shares not in self._by_shares:
            words = table(
                np.append(_Header(self.items, shares, self.workspace_bytes), self.sources)
            )
            self._by_shares.setdefault(shares, (words, words.ctypes.data))
        return self._by_shares[shares][1]

    def _share(self, operands: tuple[Any, ...]) -> None:
        helpers = threads.helper_count(self.items, self.nanoseconds)
        shares = helpers + 1
        operands += (workspace(shares * self.workspace_bytes),)
        task = self._words(shares), id(operands)
        if helpers:
            threads.post(self.c_address, *task, shares, self.nanoseconds, helpers)
        else:
            self.entry(*task, 0, 1)


@cache
def _compiled(generate: Any, kinds: Any, scratch: Any, **settings: Any) -> tuple[Any, int]:
    @simd.staged
    def body(words: Value, call: Value, start: Value, stop: Value) -> None:
        header = read_record(_Header, Pointer.to(words, INT64))
        sources = Pointer.to(words, INT64) + len(header)
        operands = [_operand(sources + 2 * row, call, kind) for row, kind in enumerate(kinds)]
        room = _content(call, Pointer.to(call + TUPLE_SIZE, INT64)[0] - 1)
        own = Pointer.to(room + start * header.workspace_bytes, scratch)
        first, last = (header.items * share // header.shares for share in (start, stop))
        generate(*operands, own, first, last, **settings)

    @kernel(_nrt=False, no_cfunc_wrapper=False)
    def run(words: int, call: int, start: int, stop: int) -> int:
        body(words, call, start, stop)
        return 1

    signature = (types.int64,) * 4
    return run.compile(signature), c_function(run, signature)


def _operand(source: Pointer, call: Value, kind: Any) -> Any:
    word = simd.Variable(source[1])
    with simd.when(source[0] != _CONSTANT):
        word.value += _content(call, source[0])
    return word.value.view(FLOAT64) if kind is float else Pointer.to(word.value, kind)


def _content(call: Value, position: Value) -> Value:
    """An array's address or a float's bits, which lie at the same place in their objects."""
    entry = Pointer.to(call + TUPLE_ITEMS, INT64)[position]
    return Pointer.to(entry + ARRAY_DATA, INT64)[0]
