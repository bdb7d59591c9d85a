"""Trains on a passage, with the arithmetic of the `skipgram` and `cbow` ops in float32.

A step takes all its dot products before it moves any row, several rows at a time. The skip-gram
steps of one window share their negative samples, whose rows then stay in the nearest cache.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.backends.cpu.runtime.memory import aligned_empty, empty
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, loop
from nd4py.core.backends.word2vec import MAX_EXP
from nd4py.core.word2vec.planning import Sampler, choose_windows, list_targets
from nd4py.core.word2vec.replica import Replica

LANES = simd.lanes_of(np.float32)
_GROUP = 6  # Rows in one pass: a word and five samples, whose gains all stay in registers.
_PLANNED_WORDS = 256  # Their samples are drawn together, and stay in the L1 cache.
_TARGETS_AHEAD = 12  # Two groups of rows: time enough for a prefetch to arrive.
_WORDS_AHEAD = 8  # Beyond the default window, so a row is fetched before its first use.


class Weights(NamedTuple):
    """The tables that are trained. Their rows are padded with zeros to whole vectors."""

    inputs: Array
    outputs: Array
    """The nodes of the tree, the root last, and then the rows for negative sampling."""
    nodes: int
    sigmoid: Array
    """The sigmoid table, between a 0 and a 1 for saturated dot products."""


class Scratch(NamedTuple):
    """One thread's random state and working buffers."""

    state: Any
    words: Any
    windows: Any
    targets: Any
    target_ends: Any
    gains: Any
    error: Any
    mean: Any
    """`None` for skip-gram, which so compiles to a kernel of its own."""

    @classmethod
    def of(cls, words: int, most_targets: int, width: int, cbow: bool, seed: int) -> "Scratch":
        error, mean = aligned_empty((2, width), dtypes.FLOAT32)
        error.fill(0)
        return cls(
            state=np.array([seed], np.uint64),
            words=empty((words,), dtypes.INT32),
            windows=empty((words, 2), dtypes.INT64),
            targets=np.zeros(_PLANNED_WORDS * most_targets + _TARGETS_AHEAD, np.int32),
            target_ends=np.empty(_PLANNED_WORDS, np.int64),
            gains=np.empty(most_targets, np.float32),
            error=error,
            mean=mean if cbow else None,
        )


@kernel
def train_passage(
    weights: Weights,
    sampler: Sampler,
    scratch: Scratch,
    replica: Replica,
    numbers: Array,
    ends: Array,
    rates: tuple[float, float],
) -> None:
    """Trains on one passage, with a learning rate from the first of `rates` to the second."""
    length = choose_windows(scratch.words, scratch.windows, numbers, ends, sampler, scratch.state)
    _train_windows(weights, sampler, scratch, replica, length, rates)


@simd.staged
def _train_windows(
    weights: Any, sampler: Any, scratch: Any, replica: Replica, length: Value, rates: Any
) -> None:
    replica.merge_all(weights.outputs)
    for start in loop(0, length, _PLANNED_WORDS):
        stop, end = simd.minimum(start + _PLANNED_WORDS, length), Variable(0)
        for centre in loop(start, stop):
            word = scratch.words[centre]
            end.value = list_targets(scratch.targets, end.value, word, sampler, scratch.state)
            scratch.target_ends[centre - start] = end.value
        rate = rates[0] + (rates[1] - rates[0]) * start / length
        descent = _Descent(weights, scratch, replica, rate.astype(np.float32))
        for centre in loop(start, stop):
            descent.fetch_input(simd.minimum(centre + _WORDS_AHEAD, length - 1))
            descent.train_window(centre, scratch.target_ends[centre - start])
    replica.merge_all(weights.outputs)


class _Descent:
    """Generates the code that trains one window after another."""

    def __init__(self, weights: Any, scratch: Scratch, replica: Replica, rate: Value) -> None:
        self._weights, self._scratch, self._replica, self._rate = weights, scratch, replica, rate
        self._listed, self._fetched = Variable(0), Variable(0)

    def fetch_input(self, position: Value) -> None:
        row = self._input(position)
        for i in loop(0, self._weights.inputs.shape[1], LANES):
            (row + i).prefetch(to_write=True)

    def train_window(self, centre: Value, targets_end: Value) -> None:
        first, stop = (self._scratch.windows.at(centre)[side] for side in (0, 1))
        targets, mean = self._scratch.targets + self._listed.value, self._scratch.mean
        count, self._listed.value = targets_end - self._listed.value, targets_end
        for index in loop(0, count):
            self._replica.note_use(self._weights.outputs, targets[index] >> 1)
        if mean is None:
            for row in self._inputs(first, stop, centre):
                self._step(row, targets, count)
                self._add(row, self._scratch.error, 1)
                self._clear(self._scratch.error)
            return
        self._clear(mean)
        share = 1.0 / (stop - first - 1).astype(np.float32)
        for row in self._inputs(first, stop, centre):
            self._add(mean, row, share)
        self._step(mean, targets, count)
        for row in self._inputs(first, stop, centre):
            self._add(row, self._scratch.error, 1)
        self._clear(self._scratch.error)

    def _step(self, hidden: Pointer, targets: Pointer, count: Value) -> None:
        gains = self._scratch.gains
        for start, size in _groups(count):
            self._find_gains(gains + start, hidden, targets + start, size)
        for start, size in _groups(count):
            self._apply_gains(gains + start, hidden, targets + start, size)

    def _find_gains(self, gains: Pointer, hidden: Pointer, targets: Pointer, size: int) -> None:
        rows = [self._output(targets[index]) for index in range(size)]
        sums = [Variable(simd.full_like(hidden, 0)) for _ in rows]
        for i in self._columns():
            h = simd.load(hidden, i)
            for row, total in zip(rows, sums, strict=True):
                total.value = simd.fma(h, simd.load(row, i), total.value)
        for index, total in enumerate(sums):
            gains[index] = self._gain(targets[index], simd.total(total.value))

    def _gain(self, target: Value, d: Value) -> Value:
        sigmoid = self._weights.sigmoid
        slots = (sigmoid.shape[0] - 2).astype(np.float32)
        position = simd.fma(d + MAX_EXP, slots / (2 * MAX_EXP), 1)
        slot = simd.minimum(simd.maximum(position, 0), slots + 1).astype(np.int64)
        gain = ((target & 1).astype(np.float32) - sigmoid[slot]) * self._rate
        return ((target >> 1 < self._weights.nodes) & (abs(d) >= MAX_EXP)).pick(0, gain)

    def _apply_gains(self, gains: Pointer, hidden: Pointer, targets: Pointer, size: int) -> None:
        error = self._scratch.error
        rows = [self._output(targets[index]) for index in range(size)]
        factors = [simd.splat(gains[index]) for index in range(size)]
        for i in self._columns():
            h, e = simd.load(hidden, i), simd.load(error, i)
            for row, gain in zip(rows, factors, strict=True):
                w = simd.load(row, i)
                e, row[i] = simd.fma(gain, w, e), simd.fma(gain, h, w)
            error[i] = e

    def _add(self, row: Pointer, other: Pointer, factor: Any) -> None:
        for i in self._columns():
            row[i] = simd.fma(simd.load(other, i), factor, simd.load(row, i))

    def _clear(self, row: Pointer) -> None:
        for i in self._columns():
            row[i] = simd.full_like(row, 0)

    def _inputs(self, first: Value, stop: Value, centre: Value) -> Iterator[Pointer]:
        for position in loop(first, stop - 1):
            yield self._input(position + (position >= centre))

    def _input(self, position: Value) -> Pointer:
        return self._weights.inputs.at(self._scratch.words[position])

    def _output(self, target: Value) -> Pointer:
        return self._replica.row(self._weights.outputs, target >> 1)

    def _columns(self) -> Iterator[Value]:
        """One pass along the rows. Each pass also fetches a later row, so memory is never idle."""
        limit = self._listed.value + (_TARGETS_AHEAD - 1)
        self._fetched.value = simd.minimum(self._fetched.value + 1, limit)
        later = self._output(self._scratch.targets[self._fetched.value])
        for i in loop(0, self._weights.inputs.shape[1], LANES):
            (later + i).prefetch(to_write=True)
            yield i


def _groups(count: Value) -> Iterator[tuple[Value, int]]:
    """Covers `count` targets with groups, generating the caller's code once for each size."""
    for start in loop(0, count, _GROUP):
        for size in range(1, _GROUP + 1):
            with simd.when(simd.minimum(count - start, _GROUP) == size):
                yield start, size
