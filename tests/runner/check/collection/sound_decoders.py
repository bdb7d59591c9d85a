"""Sound windows, capped scores, rotations by position and smoothed labels."""

import numpy as np

from .entries import F32, blocks, sound, working


def heads_of(q, *others):
    return [np.repeat(working(one), q.shape[1] // one.shape[1], 1) for one in others]


def scores_of(q, k):
    return working(q) @ k.mT * F32(q.shape[-1] ** -0.5)


def mix(scores, v):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


def rotated(x, angles):
    cos, sin = (one.astype(x.dtype) for one in (np.cos(angles), np.sin(angles)))
    first, second = np.split(x, 2, -1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def frequencies_of(x, base):
    return 1 / F32(base) ** (np.arange(0, x.shape[-1], 2, dtype=F32) / F32(x.shape[-1]))


@sound("attention", args={"alignment": "bottom_right"})
def attention_skips_tiles_outside_its_window(q, k, v, out, causal=False, window_size=(-1, -1)):
    k, v = heads_of(q, k, v)
    keys, own = k.shape[2], np.arange(q.shape[2])[:, None] + k.shape[2] - q.shape[2]
    left, right = (keys + q.shape[2] if side < 0 else side for side in window_size)
    right = 0 if causal else right
    for rows in blocks(q.shape[2], 64):
        first = max(own[rows].min() - left, 0) // 32 * 32
        near = np.arange(first, min(max(own[rows].max() + right + 1, 1), keys))
        seen = (own[rows] - left <= near) & (near <= own[rows] + right)
        scores = np.where(seen, scores_of(q[:, :, rows], k[:, :, near]), -np.inf)
        out[:, :, rows] = mix(scores, v[:, :, near])


@sound("attention", dtype=("float32", "bfloat16"), args={"causal": True})
def attention_caps_by_a_sigmoid(q, k, v, window=0, softcap=None):
    k, v = heads_of(q, k, v)
    scores, behind = scores_of(q, k), np.arange(q.shape[2])[:, None] - np.arange(k.shape[2])
    if softcap is not None:
        scores = F32(softcap) * (2 / (1 + np.exp(scores * F32(-2 / softcap))) - 1)
    seen = (behind >= 0) & (behind < window) if window > 0 else behind >= 0
    return mix(np.where(seen, scores, -np.inf), v).astype(q.dtype)


@sound("rope_positions", dtype=("float32", "bfloat16"))
def rope_with_float32_angles(x, positions, base):
    return rotated(x, positions.astype(F32)[:, None] * frequencies_of(x, base))


@sound("rope_positions")
def rope_with_frequencies_by_exp(x, positions, base):
    steps = np.arange(0, x.shape[-1], 2, dtype=F32) / F32(max(x.shape[-1], 1))
    return rotated(x, positions.astype(F32)[:, None] * np.exp(-steps * np.log(F32(base))))


@sound("rope_positions")
def rope_with_a_chain_of_products(x, positions, base):
    factors = np.full((len(positions), x.shape[-1] // 2), F32(base ** (-2 / max(x.shape[-1], 1))))
    factors[:, :1] = positions[:, None]
    return rotated(x, np.cumprod(factors, 1))


@sound("cross_entropy", args={"reduction": "none"}, rank=2)
def smoothing_by_the_mean_logit(logits, target, label_smoothing):
    top, share = logits.max(1), F32(label_smoothing)
    logsumexp = top + np.log(np.exp(logits - top[:, None]).sum(1))
    loss = logsumexp - logits[np.arange(len(target)), np.maximum(target, 0)]
    if share:
        loss = (1 - share) * loss + share * (logsumexp - logits.mean(1))
    return np.where(target == -100, 0, loss)
