"""Fused attention with a running softmax, so that the scores never leave the L1 cache.

A vector holds neighbouring queries. Keys and values are then read where they lie, one scalar at a
time, and the softmax works lane by lane with nothing to add up across a vector.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.dtypes import BOOL, FLOAT32, INT64
from nd4py.core.arrays.types import Array
from nd4py.core.backends.attention import Scoring
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels import gemm
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix, Panels
from nd4py.core.backends.cpu.kernels.gemm.products import Sizes
from nd4py.core.backends.cpu.kernels.gemm.tiles import ROWS, VECTORS, Tile, strips
from nd4py.core.backends.cpu.maths.exponential import tanh
from nd4py.core.backends.cpu.maths.polynomials import horner, shortened
from nd4py.core.backends.cpu.runtime import threads
from nd4py.core.backends.cpu.runtime.programs import (
    program,
    read_record,
    steps_of,
    table,
    workspace,
)
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable, maximum, minimum

_KEYS = 24 * ROWS  # One block of keys, whose scores stay in the L1 cache.
_PANELS = 4
"""How many tiles' worth of queries pass over a block of keys while it is in the cache."""


class _Steps(NamedTuple):
    batch: Any
    head: Any
    row: Any
    column: Any

    def matrix(self, array: Pointer, batch: Value, head: Value) -> Matrix:
        return Matrix(array + (batch * self.batch + head * self.head), self.row, self.column)


class _Problem(NamedTuple):
    heads: Any
    sharing: Any
    queries: Any
    keys: Any
    width: Any
    value_width: Any
    first: Any
    last: Any
    """Query `i` sees the keys from `i + first` to `i + last`."""


@dataclass(frozen=True)
class _Rows:
    """Rows of one number for each query of a tile. A row is one wide vector, which LLVM splits."""

    origin: Pointer

    @property
    def width(self) -> int:
        return VECTORS * simd.lanes(self.origin)

    def at(self, row: Any) -> Pointer:
        return self.origin + row * self.width

    def __getitem__(self, row: Any) -> Value:
        return self.at(row).load(self.width)

    def __setitem__(self, row: Any, value: Any) -> None:
        self.at(row).store(simd.as_value(value, self.origin.dtype).spread(self.width))

    def take_transposed(self, source: Matrix, rows: Value, queries: Value) -> None:
        Panels(self.origin, self.width, rows).pack(source.transposed, rows, queries)


class _Panel(NamedTuple):
    """The state of one tile's worth of queries. Spare rows follow `sums`, for its last tile."""

    peak: _Rows
    total: _Rows
    queries: _Rows
    sums: _Rows


def attention(
    out: Array, q: Array, k: Array, v: Array, mask: Array | None, scoring: Scoring
) -> None:
    """All but the mask have one working dtype. A query that sees no key gets zeros."""
    batch, heads, queries, width = q.shape
    sizes = heads, heads // k.shape[1], queries, k.shape[2], width, v.shape[3]
    problem, (scale, softcap) = _Problem(*sizes, scoring.first, scoring.last), scoring[:2]
    result = out if out.strides[-1] == out.itemsize else np.empty(out.shape, out.dtype)
    arrays = (result, q, k, v, q if mask is None else mask)
    steps = table([steps_of((array.shape, array.strides, array.dtype)) for array in arrays])
    kinds = (*(array.dtype for array in arrays), INT64, INT64, float, float, q.dtype, int, int)
    kernel = program(_attend, *kinds, masked=mask is not None, capped=bool(softcap))
    tile = VECTORS * simd.lanes_of(q.dtype)
    size = tile * (_PANELS * (2 + width + v.shape[3] + ROWS) + 2 * _KEYS + 2 * ROWS) * q.itemsize

    def launch(first: int, last: int) -> None:
        kernel((*arrays, steps, table(problem), scale, softcap, workspace(size), first, last))

    reach = min(k.shape[2], scoring.last - scoring.first + tile)
    work = gemm.estimate(Sizes(batch * heads, queries, reach, width + v.shape[3]), q.dtype)
    threads.split(launch, batch * heads * -(-queries // (_PANELS * tile)), work)
    if result is not out:
        copy(out, result)


def _attend(*operands: Any, masked: bool, capped: bool) -> None:
    *arrays, steps, record, scale, softcap, scratch, first, last = operands
    problem, tile = read_record(_Problem, record), VECTORS * simd.lanes(scratch)
    blocks = (problem.queries + (_PANELS * tile - 1)) // (_PANELS * tile)
    scores, masks = _Rows(scratch), _Rows(scratch + (_KEYS + ROWS) * tile)
    states = masks.at(_KEYS + ROWS)
    for item in simd.loop(first, last):
        batch, head = item // blocks // problem.heads, item // blocks % problem.heads
        heads = head, head, head // problem.sharing, head // problem.sharing, head
        out, q, k, v, mask = (
            read_record(_Steps, steps, n).matrix(arrays[n], batch, heads[n]) for n in range(5)
        )
        # Early and late blocks alternate, so that causal work is spread evenly over the threads.
        turn = item % blocks
        top = (turn % 2 == 0).pick(turn // 2, blocks - 1 - turn // 2) * (_PANELS * tile)
        bottom = minimum(top + _PANELS * tile, problem.queries)
        for row, count, panel in _panels(states, top, bottom, problem):
            _begin(panel, q.starting(row, 0), count, problem, scale.astype(scratch.dtype))
        for block in simd.loop(*_keys_seen(problem, top, bottom), _KEYS):
            for row, count, panel in _panels(states, top, bottom, problem):
                start, stop = _keys_seen(problem, row, row + count)
                key = maximum(block, start)
                keys = minimum(block + _KEYS, stop) - key
                with simd.when(keys > 0):
                    _score(scores, k.starting(key, 0), panel, keys, problem.width)
                    if capped:
                        _cap(scores, keys, softcap.astype(scratch.dtype))
                    if masked:
                        _mask(scores, masks, mask.starting(row, key), keys, count)
                    _hide_later_keys(scores, keys, key - row - problem.last)
                    _hide_earlier_keys(scores, keys, key - row - problem.first, count)
                    fading = _exponentiate(scores, panel, keys)
                    _add_values(panel, fading, scores, v.starting(key, 0), keys, problem)
        for row, count, panel in _panels(states, top, bottom, problem):
            _finish(out.starting(row, 0), panel, count, problem.value_width)


def _keys_seen(problem: _Problem, top: Value, bottom: Value) -> tuple[Value, Value]:
    return maximum(top + problem.first, 0), minimum(bottom + problem.last, problem.keys)


def _panels(
    states: Pointer, top: Value, bottom: Value, problem: _Problem
) -> Iterator[tuple[Value, Value, _Panel]]:
    tile = VECTORS * simd.lanes(states)
    for row in simd.loop(top, bottom, tile):
        own = states + (row - top) * (2 + problem.width + problem.value_width + ROWS)
        fields = (_Rows(own + first * tile) for first in (0, 1, 2, 2 + problem.width))
        yield row, minimum(tile, bottom - row), _Panel(*fields)


def _begin(panel: _Panel, q: Matrix, count: Value, problem: _Problem, scale: Value) -> None:
    panel.queries.take_transposed(q, problem.width, count)
    for row in simd.loop(0, problem.width):
        panel.queries[row] *= scale
    for row in simd.loop(0, problem.value_width):
        panel.sums[row] = 0
    panel.peak[0], panel.total[0] = -math.inf, 0


def _score(scores: _Rows, k: Matrix, panel: _Panel, keys: Value, width: Value) -> None:
    for first, height in strips(keys):
        rows = [k.at(minimum(first + row, keys - 1), 0) for row in range(height)]
        tile = Tile.zeros(k.origin.dtype, height, VECTORS)
        tile.multiply(width, rows, k.column_step, panel.queries.origin)
        for row, n, sums in tile:
            scores.at(first + row)[n * tile.lanes] = sums


def _cap(scores: _Rows, keys: Value, softcap: Value) -> None:
    inverse = 1 / softcap
    for key in simd.loop(0, keys):
        scores[key] = tanh(scores[key] * inverse) * softcap


def _mask(scores: _Rows, masks: _Rows, mask: Matrix, keys: Value, count: Value) -> None:
    masks.take_transposed(mask, keys, count)
    for key in simd.loop(0, keys):
        if mask.origin.dtype == BOOL:
            scores[key] = (masks[key] != 0).pick(scores[key], -math.inf)
        else:
            scores[key] += masks[key]


def _hide_later_keys(scores: _Rows, keys: Value, lead: Value) -> None:
    """The block's first key comes `lead` after the last that the panel's first query sees."""
    for key in simd.loop(maximum(1 - lead, 0), keys):
        scores[key] = (simd.iota(scores.width) < key + lead).pick(-math.inf, scores[key])


def _hide_earlier_keys(scores: _Rows, keys: Value, lead: Value, count: Value) -> None:
    """The block's first key comes `lead` after the first that the panel's first query sees."""
    for key in simd.loop(0, minimum(count - 1 - lead, keys)):
        scores[key] = (simd.iota(scores.width) > key + lead).pick(-math.inf, scores[key])


def _exponentiate(scores: _Rows, panel: _Panel, keys: Value) -> Value:
    """Turns scores into weights under the new maxima. Returns what scales the earlier sums.

    Keys go two at a time, so that more work is in flight.
    """
    scores[keys] = -math.inf
    peak = Variable(panel.peak[0])
    for key in simd.loop(0, keys, 2):
        peak.value = maximum(maximum(scores[key], scores[key + 1]), peak.value)
    shift = (peak.value == -math.inf).pick(0, peak.value)
    fading = _exp_to_one(panel.peak[0] - shift)
    total = Variable(panel.total[0] * fading)
    for key in simd.loop(0, keys, 2):
        pair = scores.at(key).load(2 * scores.width)
        weights = _exp_to_one(pair - simd.shuffle(shift, shift, range(pair.lanes)))
        scores.at(key).store(weights)
        first, second = simd.pieces(weights, scores.width)
        total.value += first + second
    panel.peak[0], panel.total[0] = peak.value, total.value
    return fading


def _exp_to_one(x: Value) -> Value:
    """`exp(x)` for `x <= 0`, as a power of two. It is 0 below the normal range, and quick."""
    limits = np.finfo(x.dtype)
    bias, log2e = limits.maxexp - 1, 1 / math.log(2)
    series = [math.log(2) ** k / math.factorial(k) for k in range(1, 14)]
    series = shortened(series, -0.5, 0.5, 4) if x.dtype == FLOAT32 else series
    x = maximum(-bias / log2e, x)
    shifter = 1.5 * 2.0**limits.nmant + bias
    rounded = simd.fma(x, log2e, shifter)
    power = (rounded.view(f"i{x.dtype.itemsize}") << limits.nmant).view(x.dtype)
    return horner(simd.fma(x, log2e, shifter - rounded), [1.0, *series]) * power


def _add_values(
    panel: _Panel, fading: Value, weights: _Rows, v: Matrix, keys: Value, problem: _Problem
) -> None:
    lanes = simd.lanes(v.origin)
    fades = simd.pieces(fading, lanes)
    for first, height in strips(problem.value_width):
        columns = [v.at(0, minimum(first + row, problem.value_width - 1)) for row in range(height)]
        tile = Tile.zeros(fading.dtype, height, VECTORS)
        tile.multiply(keys, columns, v.row_step, weights.origin)
        for row, n, added in tile:
            sums = panel.sums.at(first + row) + n * lanes
            sums.store(simd.fma(sums.load(lanes), fades[n], added))


def _finish(out: Matrix, panel: _Panel, count: Value, value_width: Value) -> None:
    factor = (panel.total[0] == 0).pick(0, 1 / panel.total[0])
    for row in simd.loop(0, value_width):
        panel.sums[row] *= factor
    sums = Matrix(panel.sums.origin, 1, panel.sums.width)
    Panels(out.origin, out.row_step, 1).take(sums, count, value_width)
