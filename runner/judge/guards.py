"""Checks what a call did to its buffers: stray writes, changed inputs, unwritten outputs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.arrays.heap import is_fresh
from nd4py.runner.arrays.poison import bits_of, carries_mark, second_poison
from nd4py.runner.errors import Failed, failed
from nd4py.runner.judge.compare import element_name, located, number


class Watched:
    """A buffer that takes part in a call, with a copy from before it."""

    def __init__(self, label: str, buffer: Buffer) -> None:
        self.label, self.buffer = label, buffer
        self.key, self.was_blank = buffer.key, buffer.is_blank
        self._cells = buffer.cells.copy()
        self._cells.flags.writeable = False
        self.before: Array = buffer.view_of(self._cells)
        self.unwritten = np.zeros((), bool)
        """The elements of a float8 output that two calls have left alone."""

    @property
    def is_contained(self) -> bool:
        """Whether stray writes stopped well short of the ends of the guards, and of the heap."""
        outer, now = self.buffer.guard // 2, self.buffer.cells
        ends = (slice(outer), slice(-outer, None))
        return self.buffer.is_on_host and all(_same_bytes(now[e], self._cells[e]) for e in ends)

    def guard_against_nans(self) -> None:
        """Surrounds a float8 that is to be written with a number, as a stray NaN would not show."""
        cells, guard = bits_of(self.buffer.cells), self.buffer.guard
        byte = second_poison(self.buffer.mark)
        if self.was_blank:
            cells.fill(byte)
            bits_of(self.buffer.array)[...] = self.buffer.poison
        else:  # Another array may lie in its gaps.
            cells[:guard] = cells[-guard:] = byte
        self.buffer.push()
        self._cells.flags.writeable = True
        np.copyto(self._cells, self.buffer.cells)
        self._cells.flags.writeable = False

    def still_blank(self) -> Array:
        """Marks the elements that hold their poison, and did not get it from the kernel."""
        if dtypes.is_float8(self.buffer.dtype):
            return self.unwritten
        return np.asarray(bits_of(self.buffer.array) == self.buffer.poison)

    def restore(self) -> None:
        np.copyto(self.buffer.cells, self._cells)
        self.buffer.push()

    def require_unchanged(self, how: str = "was changed") -> None:
        if _same_bytes(self.buffer.cells, self._cells):
            return
        self.require_intact_surroundings()
        now = self.buffer.array
        problem = located(
            "mutated-input", self.label, np.asarray(bits_of(now) != bits_of(self.before))
        )
        failure = problem.failure
        at = tuple(failure.index or ())
        failure.got, failure.wanted = number(now[at]), number(self.before[at])
        failure.buffer_index = self.buffer.placement.index(at)
        failure.message = (
            f"{element_name(failure)} {how}, from {failure.wanted} to {failure.got}"
            f" ({failure.wrong:,} of {failure.total:,} changed)"
        )
        raise problem

    def require_intact_surroundings(self) -> None:
        buffer, guard = self.buffer, self.buffer.guard
        ends = (slice(guard), slice(-guard, None))
        if buffer.is_dense and all(
            _same_bytes(buffer.cells[end], self._cells[end]) for end in ends
        ):
            return
        changed = bits_of(buffer.cells) != bits_of(self._cells)
        shape, strides, offset, _ = buffer.stored
        np.ndarray(shape, bool, changed, guard + offset, strides)[...] = False
        if not changed.any():
            return
        cell, count = int(changed.argmax()), int(np.count_nonzero(changed))
        first, length = buffer.index_of(cell), buffer.placement.length
        where = "before the start" if first < 0 else "past the end"
        where = "into the padding" if 0 <= first < length else where
        raise failed(
            "overrun",
            f"wrote {where} of {self.label}, at buffer index {first:,} of {length:,}"
            f" ({count:,} {'cell' if count == 1 else 'cells'} overwritten)",
            array=self.label,
            buffer_index=first,
            got=number(buffer.cells[cell]),
            wrong=count,
        )


def find_unwritten_float8s(writable: Sequence[Watched], call_again: Callable[[], None]) -> None:
    """Where a float8 output still holds its NaN, tells whether the kernel wrote that.

    A second call starts from another poison. The buffers end as the first call left them.
    """
    doubts = {
        entry: marks
        for entry in writable
        if entry.was_blank and dtypes.is_float8(entry.buffer.dtype)
        if (marks := bits_of(entry.buffer.array) == entry.buffer.poison).any()
    }
    if not doubts:
        return
    first = [entry.buffer.cells.copy() for entry in writable]
    for entry in writable:
        entry.restore()
    for buffer in (entry.buffer for entry in doubts):
        bits_of(buffer.array)[...] = second_poison(buffer.mark)
        buffer.push()
    call_again()
    for entry, cells in zip(writable, first, strict=True):
        buffer = entry.buffer
        if entry in doubts:
            buffer.pull()
            is_same = bits_of(buffer.array) == second_poison(buffer.mark)
            entry.unwritten = np.asarray(doubts[entry] & is_same)
        np.copyto(buffer.cells, cells)
        buffer.push()


def require_written(output: Watched, inputs: Iterable[Array]) -> None:
    """Fails an output that still holds poison. Integers are left to the test of values."""
    buffer = output.buffer
    if not output.was_blank or buffer.dtype.kind in "iu":
        return
    bits = bits_of(buffer.cells)[buffer.guard : -buffer.guard]
    if buffer.is_dense and not (bits == buffer.poison).any():
        return
    blank, is_sure = output.still_blank(), dtypes.is_float8(buffer.dtype)
    # An input may hold this very NaN, and a copy of it is then a right answer.
    alike = (array for array in inputs if array.itemsize == buffer.dtype.itemsize and not is_sure)
    if blank.any() and not any((bits_of(array) == buffer.poison).any() for array in alike):
        first = [int(at) for at in np.unravel_index(blank.argmax(), blank.shape)]
        raise _unwritten(output.label, blank, buffer.placement.index(first))


def explained(problem: Failed, got: Array, output: Watched | None, others: list[Watched]) -> Failed:
    """Adds to a mismatch whether its first wrong element is poison, or came from it."""
    failure = problem.failure
    at = tuple(failure.index or ())
    element = np.asarray(got[at])
    if output is not None:
        failure.buffer_index = output.buffer.placement.index(at)
    else:
        failure.buffer_index = _own_buffer_index(got, at)
        # One byte is too likely to hold the pattern by chance.
        if got.itemsize > 1 and (fresh := np.asarray(is_fresh(got) & problem.mask))[at]:
            return _unwritten(str(failure.array), fresh, failure.buffer_index, failure.wanted)
    if output is not None and output.was_blank:
        blank = output.still_blank() & problem.mask
        if blank[at]:
            return _unwritten(output.label, np.asarray(blank), failure.buffer_index, failure.wanted)
        if carries_mark(element, output.buffer.mark):
            failure.kind = "unwritten"
            failure.message += "; it was read before it was written"
            return problem
    if dtypes.is_float(got.dtype):
        for other in others:
            if carries_mark(element, other.buffer.mark):
                failure.message += f"; that NaN was read from outside {other.label}"
                break
    return problem


def _own_buffer_index(array: Array, at: Sequence[int]) -> int:
    """The buffer index in an array that the kernel made, counted from its lowest address."""
    axes = zip(at, array.shape, array.strides, strict=True)
    return (
        sum((i if step >= 0 else i + 1 - size) * step for i, size, step in axes) // array.itemsize
    )


def _unwritten(label: str, blank: Array, buffer_index: int | None, wanted: Any = None) -> Failed:
    problem = located("unwritten", label, blank)
    failure = problem.failure
    failure.buffer_index, failure.wanted = buffer_index, wanted
    failure.message = (
        f"{element_name(failure)} was never written ({failure.wrong:,} of {failure.total:,})"
    )
    return problem


def _same_bytes(first: Array, second: Array) -> bool:
    if first.nbytes <= 1 << 16:
        return first.tobytes() == second.tobytes()
    whole = first.nbytes // 8 * 8
    ours, theirs = first.view(np.uint8), second.view(np.uint8)
    same_words = (ours[:whole].view(np.uint64) == theirs[:whole].view(np.uint64)).all()
    return bool(same_words) and ours[whole:].tobytes() == theirs[whole:].tobytes()
