"""The steps of `skipgram` and `cbow`, with the results that define them.

Every operation rounds to the tables' dtype and sums run left to right, so no dot product lands in
another slot of the sigmoid table on another CPU. `nd4py.core.word2vec` gives that up for speed.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, loop, when
from nd4py.core.backends.cpu.simd.halves import narrow, widen
from nd4py.core.backends.cpu.tiling.conversion import convert
from nd4py.core.backends.word2vec import INCREMENT, MAX_EXP, MULTIPLIER, Steps, Tables


class _Rows(NamedTuple):
    """A matrix of any strides, as a type that does not depend on them."""

    origin: Any
    row_step: Any
    step: Any
    height: Any
    width: Any

    def cell(self, row: Any, column: Value) -> Pointer:
        return self.origin + (row * self.row_step + column * self.step)


def word2vec(steps: Steps, tables: Tables) -> None:
    syn0, exp_table = tables.syn0, tables.exp_table[None]
    matrices = (
        syn0,
        tables.syn1 if steps.indices.size else syn0,
        tables.syn1_neg if steps.rounds else syn0,
        tables.inference[None],
        exp_table,
        tables.neg_table[None] if steps.rounds else exp_table,
        *np.empty((2, 1, syn0.shape[1]), syn0.dtype),
    )
    _train(_packed(steps), tuple(map(_rows, matrices)))


def _rows(matrix: Array) -> _Rows:
    row_step, step = (stride // matrix.itemsize for stride in matrix.strides)
    origin = simd.storage(matrix[:1, :1])
    origin.flags.writeable = False  # Numba would compile anew for each mix of that flag.
    return _Rows(origin, row_step, step, *matrix.shape)


def _packed(steps: Steps) -> Steps:
    """The same steps in fresh arrays, with `trained` given for every item."""
    count, width = steps.context.shape
    trained = steps.trained
    if trained is None or not trained.size:
        trained = np.full(count, width if trained is None else 0, np.int32)
    steps = steps._replace(trained=trained, alpha=steps.alpha.astype(np.float64))
    return Steps._make(part.copy() if isinstance(part, np.ndarray) else part for part in steps)


@kernel
def _train(steps: Steps, matrices: tuple[_Rows, ...]) -> None:
    _each_step(steps, matrices)


@simd.staged
def _each_step(steps: Any, matrices: tuple[_Rows, ...]) -> None:
    for item in loop(0, steps.context.shape[0]):
        step = _Step(steps, item, matrices)
        step.take_input()
        step.climb_tree()
        with when(steps.rounds > 0):
            step.sample()
        step.pass_error_back()


class _Step:
    """Generates the code of one step."""

    def __init__(self, steps: Any, item: Value, matrices: tuple[_Rows, ...]) -> None:
        self.steps, self.item = steps, item
        self.syn0, self.syn1, self.syn1_neg, self.inference = matrices[:4]
        self.exp_table, self.neg_table, self.hidden, self.error = matrices[4:]
        self.words, self.learns = self.syn0.height, self.inference.width == 0
        self.slots_per_unit = self.exp_table.width.astype(np.float64) / (2 * MAX_EXP)

    def take_input(self) -> None:
        hidden, terms = self.hidden.origin, Variable((~self.learns).astype(np.int64))
        for i, lanes in _runs(self.hidden):
            hidden[i] = self.error.origin[i] = simd.as_value(0, hidden.working).spread(lanes)
        for _, word in self._window(0):
            _add(self.hidden, 0, self.syn0, word)
            terms.value += 1
        _add(self.hidden, 0, self.inference, 0)
        divisor = self._rounded(simd.maximum(terms.value, 1).astype(np.float64))
        for i, lanes in _runs(self.hidden):
            hidden[i] = (hidden + i).load(lanes) / divisor

    def climb_tree(self) -> None:
        steps, going = self.steps, Variable(True)
        for depth in loop(0, steps.indices.shape[1]):
            node = steps.indices.at(self.item)[depth]
            inside = (node >= 0) & (node < self.words)
            going.value &= inside | ~steps.bad_entry_ends_path
            with when(inside & going.value):
                d = self._dot(self.syn1, node)
                slot = self._rounded(d + MAX_EXP) * self.slots_per_unit.astype(np.float32)
                with when((d >= -MAX_EXP) & (d < MAX_EXP) & (slot < self.exp_table.width)):
                    label = 1 - steps.codes.at(self.item)[depth]
                    miss = self._rounded(label - self._sigmoid(slot))
                    self._apply(miss * self._rounded(steps.alpha[self.item]), self.syn1, node)

    def sample(self) -> None:
        positive = self.steps.positive[self.item].astype(np.int64)
        state, row = Variable(self.steps.seeds[self.item].view(np.uint64)), Variable(positive)
        for turn in loop(0, self.steps.rounds + 1):
            with when(turn > 0):
                state.value = state.value * MULTIPLIER + INCREMENT
                row.value = self._drawn_row(state.value)
            with when((turn == 0) | (row.value != positive)):
                self._train_sample(row.value, label=turn == 0)

    def pass_error_back(self) -> None:
        steps, width = self.steps, self.steps.context.shape[1]
        _add(self.inference, 0, self.error, 0)
        for column, word in self._window(self.learns.pick(width - steps.trained[self.item], width)):
            locked = Variable(False)
            with when(steps.locked.shape[1] > 0):
                locked.value = steps.locked.at(self.item)[column] == 1
            with when(~locked.value):
                _add(self.syn0, word, self.error, 0)

    def _drawn_row(self, state: Value) -> Value:
        top = (self.steps.single & (state >> 63 != 0)).pick(2**48 - (state >> 16), state >> 16)
        word = self.neg_table.cell(0, top.view(np.int64) % self.neg_table.width)[0]
        fallback = (state % (self.words - 1).view(np.uint64)).view(np.int64) + 1
        return ((word > -1) & (word < self.words)).pick(word.astype(np.int64), fallback)

    def _train_sample(self, row: Value, label: Value) -> None:
        d = self._dot(self.syn1_neg, row)
        slot = self._rounded(d + MAX_EXP).astype(np.float64) * self._rounded(self.slots_per_unit)
        saturated = abs(d) > MAX_EXP
        with when(saturated | (slot < self.exp_table.width)):
            sigmoid = saturated.pick(d > 0, self._sigmoid(saturated.pick(0, slot)))
            miss = self._rounded(label - sigmoid)
            self._apply(miss * self.steps.alpha[self.item], self.syn1_neg, row)

    def _dot(self, table: _Rows, row: Value) -> Value:
        total = Variable(simd.as_value(0, table.origin.working))
        for i in loop(0, table.width):
            product = self._rounded(self.hidden.origin[i] * table.cell(row, i)[0])
            total.value = self._rounded(total.value + product)
        return total.value

    def _apply(self, gain: Value, table: _Rows, row: Value) -> None:
        gain, error = self._rounded(gain), self.error.origin
        for i, lanes in _runs(table):
            cells = table.cell(row, i)
            weights, hidden = cells.load(lanes), (self.hidden.origin + i).load(lanes)
            error[i] = (error + i).load(lanes) + self._rounded(gain * weights)
            with when(self.learns):
                cells.store(weights + self._rounded(gain * hidden))

    def _sigmoid(self, slot: Value) -> Value:
        return self.exp_table.cell(0, slot.astype(np.int64))[0]

    def _window(self, start: Any) -> Iterator[tuple[Value, Value]]:
        """Each column from `start` on that is not padding, with its word."""
        for column in loop(start, self.steps.context.shape[1]):
            word = self.steps.context.at(self.item)[column]
            with when(word >= 0):
                yield column, word

    def _rounded(self, value: Value) -> Value:
        """`value` rounded once to the tables' dtype, and held in its working dtype."""
        dtype = self.syn0.origin.dtype
        value = convert(value, dtype)
        return widen(narrow(value, dtype), dtype) if dtype in dtypes.HALVES else value


def _add(table: _Rows, row: Any, source: _Rows, source_row: Any) -> None:
    for i, lanes in _runs(table, source):
        cells = table.cell(row, i)
        cells.store(cells.load(lanes) + source.cell(source_row, i).load(lanes))


def _runs(*tables: _Rows) -> Iterator[tuple[Value, int]]:
    """Covers the columns that all these have: with vectors where they can, then with scalars.

    Each run is its first column and its number of lanes, which is 0 for a scalar.
    """
    width = reduce(simd.minimum, [table.width for table in tables])
    is_contiguous = reduce(operator.and_, [table.step == 1 for table in tables])
    lanes = simd.lanes(tables[0].origin)
    whole = is_contiguous.pick(width // lanes * lanes, 0)
    for i in loop(0, whole, lanes):
        yield i, lanes
    for i in loop(whole, width):
        yield i, 0
