"""A thread's own copy of the most used output rows.

Every window writes the top of the tree and the commonest samples. Shared, those rows would spend
their time travelling between cores, and two threads would be slower than one. So each thread trains
a copy, and after a few uses of a row adds what it has learnt to the shared one.
"""

from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime.memory import aligned_empty
from nd4py.core.backends.cpu.simd import Pointer, Value, loop

# The uses of a row, by all threads together, that a thread may be behind. With many more, each
# would correct the same error, and their sum would overshoot.
_LAG = 32


class Replica(NamedTuple):
    """One thread's copy of the busiest output rows. All its methods but `of` generate code."""

    first_row: Any
    rows: Any
    bases: Any
    """The rows as they were when last merged."""
    uses: Any
    most_uses: Any

    @classmethod
    def of(cls, rows: range, width: int, threads: int) -> "Replica":
        count = len(rows) if threads > 1 else 0
        copies = aligned_empty((2, count, width), dtypes.FLOAT32)
        copies.fill(0)  # Then the first merge adds nothing, and fetches the row.
        uses = np.zeros(count, np.int64)
        return cls(rows.start, copies[0], copies[1], uses, max(_LAG // threads, 1))

    def row(self, shared: Pointer, row: Value) -> Pointer:
        return shared.at(row).unless(self._holds(row), self.rows.at(row - self.first_row))

    def note_use(self, shared: Pointer, row: Value) -> None:
        with simd.when(self._holds(row)):
            index = row - self.first_row
            uses = self.uses[index] = self.uses[index] + 1
            with simd.when(uses >= self.most_uses):
                self._merge(shared, index)

    def merge_all(self, shared: Pointer) -> None:
        for index in loop(0, self.uses.shape[0]):
            self._merge(shared, index)

    def _holds(self, row: Value) -> Value:
        return (row >= self.first_row) & (row < self.first_row + self.uses.shape[0])

    def _merge(self, shared: Pointer, index: Value) -> None:
        common, own, base = (
            shared.at(self.first_row + index),
            self.rows.at(index),
            self.bases.at(index),
        )
        for i in loop(0, shared.shape[1], simd.lanes(shared)):
            learnt = simd.load(own, i) - simd.load(base, i)
            common[i] = own[i] = base[i] = simd.load(common, i) + learnt
        self.uses[index] = 0
