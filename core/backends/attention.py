"""Attention from the general engines, a block of queries at a time, for any target.

Memory is linear in the length. A target's own fused kernel takes over where it has one.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM, SUM, add, multiply
from nd4py.core.backends.steps import rounded_into, widened
from nd4py.core.errors import Unsupported

# Enough rows for a fast matrix product, and few enough that the scores stay small.
_BLOCK_QUERIES = 96
# With fewer queries than this, as in decoding, a fused kernel's tiles would be mostly empty.
_LEAST_FUSED_QUERIES = 24


class Scoring(NamedTuple):
    """How scores are made. Query `i` sees the keys from `i + first` to `i + last`."""

    scale: float
    softcap: float
    first: int
    last: int

    def keys_of(self, rows: range, keys: int) -> range:
        """The keys that any of these queries sees."""
        start = min(max(rows.start + self.first, 0), keys)
        return range(start, min(max(rows.stop + self.last, start), keys))

    def hides_any(self, rows: range, keys: range) -> bool:
        return keys.start < rows.stop - 1 + self.first or keys.stop - 1 > rows.start + self.last

    def seen(self, rows: range, keys: range) -> Array:
        lead = np.arange(keys.start, keys.stop) - np.arange(rows.start, rows.stop)[:, None]
        return (self.first <= lead) & (lead <= self.last)


def attend(
    engine: Engine, out: Array, q: Array, k: Array, v: Array, mask: Any, scoring: Scoring
) -> None:
    """Writes the attention of `q`, `k` and `v` to `out`. `mask` has the shape of the scores."""
    if not (out.size and k.shape[2]):
        engine.copy(out, 0)
        return
    q, k, v = (widened(engine, array) for array in (q, k, v))
    with rounded_into(engine, out) as result:
        fused = None
        with suppress(Unsupported):
            fused = engine.attention
        if fused and q.shape[2] >= _LEAST_FUSED_QUERIES:
            fused(result, q, k, v, mask, scoring)
            return
        if _has_blind_query(scoring, range(q.shape[2]), k.shape[2]):
            engine.copy(result, 0)
        for rows, keys, weights, _ in _weights(engine, q, k, mask, scoring):
            engine.gemm(_by_key_head(result, k)[rows], weights, v[:, :, None][keys])


def weigh(engine: Engine, out: Array, q: Array, k: Array, mask: Any, scoring: Scoring) -> None:
    """Writes the softmax itself to `out`, which is in C order."""
    engine.copy(out, 0)
    for rows, keys, weights, _ in _weights(engine, q, k, mask, scoring) if out.size else ():
        engine.copy(_by_key_head(out, k)[rows][..., keys[1]], weights)


def attend_back(
    engine: Engine,
    outs: list[Array],
    q: Array,
    k: Array,
    v: Array,
    mask: Any,
    grad: Array,
    scoring: Scoring,
) -> None:
    q, k, v, grad = (widened(engine, array) for array in (q, k, v, grad))
    grad_q, grad_k, grad_v = sums = [engine.empty(out.shape, q.dtype) for out in outs]
    for total in sums:
        engine.copy(total, 0)
    for rows, keys, weights, capped in _weights(engine, q, k, mask, scoring) if grad.size else ():
        queries, grads = _by_key_head(q, k)[rows], _by_key_head(grad, k)[rows]
        slopes = engine.empty(weights.shape, q.dtype)
        means = engine.empty((*weights.shape[:-1], 1), q.dtype)
        engine.gemm(slopes, grads, v[:, :, None][keys].swapaxes(-1, -2))
        engine.reduce(SUM, means, weights, slopes, term=multiply)
        engine.map(_softmax_slope, slopes, weights, slopes, means, scoring.scale)
        if scoring.softcap:
            engine.map(_cap_slope, slopes, slopes, capped)
        engine.gemm(_by_key_head(grad_q, k)[rows], slopes, k[:, :, None][keys])
        for head in range(weights.shape[2]):
            for total, left, right in ((grad_k, slopes, queries), (grad_v, weights, grads)):
                engine.gemm(total[keys], left[:, :, head].swapaxes(-1, -2), right[:, :, head], 1, 1)
    for out, total in zip(outs, sums, strict=True):
        engine.copy(out, total)


def _by_key_head(array: Array, k: Array) -> Array:
    """A view: `[batch, key head, head that shares it, length, width]`."""
    return array.reshape(len(array), k.shape[1], array.shape[1] // k.shape[1], *array.shape[2:])


def _weights(
    engine: Engine, q: Array, k: Array, mask: Any, scoring: Scoring
) -> Iterator[tuple[Any, Any, Array, Any]]:
    """For each block that sees a key: an index of its queries, one of its keys, and their softmax.

    Last comes the tanh of the scores, where they are capped.
    """
    for first in range(0, q.shape[2], _BLOCK_QUERIES):
        block = range(first, min(first + _BLOCK_QUERIES, q.shape[2]))
        if not (reach := scoring.keys_of(block, k.shape[2])):
            continue
        rows, keys = ((..., slice(one.start, one.stop), slice(None)) for one in (block, reach))
        queries, capped = _by_key_head(q, k)[rows], None
        shape = (*queries.shape[:-1], len(reach))
        scores, weights = (engine.empty(shape, q.dtype) for _ in range(2))
        engine.gemm(scores, queries, k[:, :, None][keys].swapaxes(-1, -2), scoring.scale)
        if scoring.softcap:
            capped = engine.empty(shape, q.dtype)
            engine.map(_cap, (scores, capped), scores, scoring.softcap)
        if mask is not None:
            apply = _hide if mask.dtype == bool else add
            engine.map(apply, scores, scores, _by_key_head(mask, k)[rows][..., keys[1]])
        if scoring.hides_any(block, reach):
            engine.map(_hide, scores, scores, engine.asarray(scoring.seen(block, reach)))
        engine.softmax(weights, scores)
        if mask is not None or _has_blind_query(scoring, block, k.shape[2]):
            peaks = engine.empty((*scores.shape[:-1], 1), q.dtype)
            engine.reduce(MAXIMUM, peaks, scores)
            engine.map(_unless_blind, weights, weights, peaks)
        yield rows, keys, weights, capped


def _has_blind_query(scoring: Scoring, rows: range, keys: int) -> bool:
    return not (scoring.keys_of(rows[:1], keys) and scoring.keys_of(rows[-1:], keys))


def _cap(score: float, softcap: float) -> tuple[float, float]:
    bent = math.tanh(score / softcap)
    return softcap * bent, bent


def _cap_slope(slope: float, bent: float) -> float:
    return slope * (1.0 - bent * bent)


def _hide(score: float, is_seen: bool) -> float:
    return score if is_seen else -math.inf


def _unless_blind(weight: float, peak: float) -> float:
    return 0.0 if peak == -math.inf else weight


def _softmax_slope(weight: float, slope: float, mean: float, scale: float) -> float:
    return weight * (slope - mean) * scale
