"""Faulty windows, capped scores, rotations by position and smoothed labels."""

import numpy as np
from ml_dtypes import bfloat16

from .entries import F32, faulty
from .sound_decoders import frequencies_of, heads_of, mix, rotated, scores_of

CAUSAL = {"args": {"causal": True}}


def _grid(q, k):
    return np.arange(q.shape[2])[:, None], np.arange(k.shape[2])


@faulty("attention", **CAUSAL)
def window_holds_one_key_too_many(q, k, v, window=None):
    (k, v), (row, key) = heads_of(q, k, v), _grid(q, k)
    seen = (key <= row) & (key >= row - (window or 2**31))
    return mix(np.where(seen, scores_of(q, k), -np.inf), v)


@faulty("attention", **CAUSAL)
def window_starts_at_the_tile_of_the_last_query(q, k, v, window=None):
    (k, v), (row, key) = heads_of(q, k, v), _grid(q, k)
    window = window or 2**31
    seen = (key <= row) & (key > row - window) & (key // 64 >= (row // 64 * 64 + 63 - window) // 64)
    return mix(np.where(seen, scores_of(q, k), -np.inf), v)


@faulty("attention", **CAUSAL)
def window_ignores_the_alignment(q, k, v, window=None, alignment="top_left"):
    (k, v), (row, key) = heads_of(q, k, v), _grid(q, k)
    own = row + (k.shape[2] - q.shape[2]) * (alignment == "bottom_right")
    seen = (key <= own) & (key > row - (window or 2**31))
    return mix(np.where(seen, scores_of(q, k), -np.inf), v)


@faulty("attention", **CAUSAL)
def softcap_comes_after_the_mask(q, k, v, softcap=0.0):
    (k, v), (row, key) = heads_of(q, k, v), _grid(q, k)
    scores = np.where(key <= row, scores_of(q, k), -np.inf)
    return mix(F32(softcap) * np.tanh(scores / F32(softcap)) if softcap else scores, v)


@faulty("attention", args={"softcap": 50})
def softcap_is_a_clamp(q, k, v, softcap):
    k, v = heads_of(q, k, v)
    return mix(np.clip(scores_of(q, k), -softcap, softcap), v)


@faulty("rope_positions", dtype="bfloat16")
def rope_with_bfloat16_positions(x, positions, base):
    return rotated(x, positions.astype(bfloat16).astype(F32)[:, None] * frequencies_of(x, base))


@faulty("rope_positions", dtype="bfloat16")
def rope_with_bfloat16_frequencies(x, positions, base):
    frequencies = frequencies_of(x, base).astype(bfloat16).astype(F32)
    return rotated(x, positions.astype(F32)[:, None] * frequencies)


@faulty("rope_positions", dtype="float16")
def rope_with_int16_positions(x, positions, base):
    return rotated(x, positions.astype(np.int16).astype(F32)[:, None] * frequencies_of(x, base))


@faulty("cross_entropy", args={"reduction": "none"}, rank=2)
def smoothing_leaves_out_the_target(logits, target, label_smoothing):
    shifted = logits - logits.max(1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(1, keepdims=True)) - shifted
    loss = losses[np.arange(len(target)), np.maximum(target, 0)]
    if share := F32(label_smoothing):
        loss = (1 - share) * loss + share * (losses.sum(1) - loss) / max(logits.shape[1] - 1, 1)
    return np.where(target == -100, 0, loss)


@faulty("attention", args={"causal": True, "alignment": "bottom_right", "window": 4096})
def wide_window_holds_one_key_too_many(q, k, v, window):
    (k, v), (row, key) = heads_of(q, k, v), _grid(q, k)
    own = row + k.shape[2] - q.shape[2]
    return mix(np.where((key <= own) & (key >= own - window), scores_of(q, k), -np.inf), v)
