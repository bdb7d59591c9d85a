"""The layers of a transformer, and the ops that pick by index or by rank, in NumPy."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.attention.scaled import scoring_of
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, lacks, unmapped

_SCORES_AT_ONCE = 1 << 18  # So many stay in the L2 cache.


def _attention(q: Array, k: Array, v: Array, mask: Array | None, **args: Any) -> Array:
    """A run of one head's queries at a time, so that their scores stay in the cache."""
    batch, heads, queries, _ = q.shape
    keys, group = k.shape[2], heads // max(k.shape[1], 1)
    scoring = scoring_of(q, k, **args)
    full = None if mask is None else np.broadcast_to(mask, (batch, heads, queries, keys))
    y = np.empty((batch, heads, queries, v.shape[3]), q.dtype)
    step = max(_SCORES_AT_ONCE // max(keys, 1), 64)
    for item, head, block in np.ndindex(batch, heads, -(-queries // step)):
        first, last = block * step, min((block + 1) * step, queries)
        reach = scoring.keys_of(range(first, last), keys)
        seen = slice(reach.start, reach.stop)
        scores = (q[item, head, first:last] * scoring.scale) @ k[item, head // group, seen].T
        if scoring.softcap:
            scores = np.tanh(scores / scoring.softcap, out=scores) * scoring.softcap
        if full is not None:
            part = full[item, head, first:last, seen]
            scores += np.where(part, 0, scores.dtype.type(-np.inf)) if part.dtype == bool else part
        # Only the keys at the two ends are hidden from some of the queries.
        for end in (reach[: last - first], reach[first - last :]):
            if scoring.hides_any(range(first, last), end):
                part = scores[:, end.start - reach.start : end.stop - reach.start]
                np.copyto(part, -np.inf, where=~scoring.seen(range(first, last), end))
        scores -= scores.max(1, keepdims=True, initial=-np.inf)
        np.exp(scores, out=scores)
        mixed = scores @ v[item, head // group, seen]
        np.divide(mixed, scores.sum(1, keepdims=True), out=y[item, head, first:last])
    return y


def _rope(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    half = x.shape[-1] // 2
    parts = (
        (np.s_[..., ::2], np.s_[..., 1::2])
        if interleaved
        else (np.s_[..., :half], np.s_[..., half:])
    )
    y = np.empty(x.shape, x.dtype)
    first, second = (x[part] for part in parts)
    np.subtract(first * cos, second * sin, out=y[parts[0]])
    np.add(second * cos, first * sin, out=y[parts[1]])
    return y


def _rope_positions(x: Array, positions: Array, base: float, interleaved: bool) -> Array:
    frequencies = base ** -(np.arange(0, x.shape[-1], 2) / x.shape[-1])
    angles = positions[..., None].astype(x.dtype) * frequencies.astype(x.dtype)
    return _rope(x, np.cos(angles), np.sin(angles), interleaved)


def _cross_entropy(
    logits: Array, target: Array, ignore_index: int, reduction: str, label_smoothing: float
) -> Array:
    axis, counts = min(logits.ndim - 1, 1), target != ignore_index
    shifted = logits - logits.max(axis, keepdims=True, initial=-np.inf)
    picked = np.take_along_axis(shifted, np.expand_dims(target * counts, axis), axis).squeeze(axis)
    if label_smoothing:
        picked = (1 - label_smoothing) * picked + label_smoothing * shifted.mean(axis)
    terms = np.where(counts, np.log(np.exp(shifted, out=shifted).sum(axis)) - picked, 0)
    if reduction == "none":
        return terms
    return terms.sum() / logits.dtype.type(counts.sum() if reduction == "mean" else 1)


def _top_k(x: Array, k: int, axis: int, largest: bool) -> Thunk:
    """Top k by `np.argpartition`, which leaves the choice among equal values open."""
    lacks(x.dtype.kind != "f" or not k, "partition that keeps equal values in order")

    def top() -> list[Array]:
        keys = -x if largest else x
        best = np.argpartition(keys, k - 1, axis).take(np.arange(k), axis)
        order = np.take_along_axis(keys, best, axis).argsort(axis)
        positions = np.take_along_axis(best, order, axis)
        return [np.take_along_axis(x, positions, axis), positions]

    return top


def _scatter(fold: np.ufunc, x: Array, indices: Array, updates: Array) -> Thunk:
    unmapped(updates.shape != indices.shape + x.shape[1:], "scatter of updates in another shape")

    def scattered() -> Array:
        y = x.copy()
        fold.at(y, indices, updates)
        return y

    return scattered


ARITHMETIC: Recipes = {
    "attention": _attention,
    "rope": _rope,
    "rope_positions": _rope_positions,
    "cross_entropy": _cross_entropy,
    "scatter_add": Staged(partial(_scatter, np.add)),
}

MOVES: Recipes = {
    "embedding": lambda table, indices: table.take(indices, 0),
    "gather": lambda x, indices, axis: x.take(indices, axis),
    "sort": lambda x, axis: np.sort(x, axis),
    "argsort": lambda x, axis, stable: x.argsort(axis, stable=stable),
    "top_k": Staged(_top_k),
}
