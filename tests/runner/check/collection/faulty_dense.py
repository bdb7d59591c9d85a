"""Faulty matrix products, convolutions, pooling and attention."""

import numpy as np

from .entries import F32, blocks, faulty, windows


@faulty("matmul", rank=2)
def matmul_drops_the_tail_of_a_long_k(a, b):
    depth = len(b) if len(b) < 4096 else len(b) // 8 * 8
    return a[:, :depth] @ b[:depth]


@faulty("matmul", rank=2)
def matmul_applies_beta_for_each_panel(a, b, out, beta):
    for index, panel in enumerate(blocks(max(len(b), 1), 256)):
        kept = F32(beta) * out if beta else out if index else 0
        out[...] = a[:, panel] @ b[panel] + kept


@faulty("matmul", "unwritten mismatch", rank=2)
def matmul_reads_its_output_when_beta_is_zero(a, b, out, alpha, beta):
    out[...] = F32(alpha) * (a @ b) + F32(beta) * out


@faulty("matmul", rank=2)
def matmul_rounds_large_operands_to_tf32(a, b):
    if min(*a.shape, *b.shape) >= 32:
        a, b = ((np.array(one).view(np.uint32) & 0xFFFFE000).view(F32) for one in (a, b))
    return a @ b


@faulty("matmul", rank=2)
def matmul_forgets_alpha_when_both_are_transposed(a, b, alpha, transpose_a, transpose_b):
    if transpose_a and transpose_b:
        return (b @ a).T
    return F32(alpha) * ((a.T if transpose_a else a) @ (b.T if transpose_b else b))


@faulty("matmul", "mismatch", rank=3)
def batched_matmul_reuses_the_first_of_many(a, b):
    return a @ (b[:1] if len(a) == len(b) > 64 else b)


def _convolve(x, w, stride, padding, dilation):
    taps = windows(x, w.shape[:2], stride, padding, dilation, 0)
    return sum(np.einsum("nchw,co->nohw", view, w[tap]) for tap, view in taps.items())


@faulty("conv2d", "mismatch shape")
def conv_uses_one_dilation_for_both_axes(x, w, padding, dilation):
    return _convolve(x, w, (1, 1), padding, (dilation[0], dilation[0]))


@faulty("conv2d")
def conv_puts_odd_same_padding_first(x, w, padding):
    if padding == "same":
        return _convolve(x[..., ::-1, ::-1], w[::-1, ::-1], (1, 1), "same", (1, 1))[..., ::-1, ::-1]
    return _convolve(x, w, (1, 1), padding, (1, 1))


@faulty("conv2d")
def conv_adds_its_bias_for_each_block_of_channels(x, w, bias):
    parts = blocks(max(x.shape[1], 1), 64)
    return sum(
        _convolve(x[:, part], w[:, :, part], (1, 1), (0, 0), (1, 1)) + bias.reshape(-1, 1, 1)
        for part in parts
    )


@faulty("maxpool2d")
def maxpool_pads_with_zeros(x, kernel, stride, padding):
    return np.max(list(windows(x, kernel, stride, padding, (1, 1), 0).values()), 0)


@faulty("avgpool2d")
def avgpool_of_a_wide_window_divides_by_its_height_twice(x, kernel):
    taps = windows(x, kernel, (1, 1), (0, 0), (1, 1), 0)
    return sum(taps.values()) / F32(kernel[0] ** 2)


def _attend(scores, v):
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return (weights / weights.sum(-1, keepdims=True)) @ v


def _shared(q, *others):
    return [np.repeat(one, q.shape[1] // max(one.shape[1], 1), 1) for one in others]


@faulty("attention")
def attention_aligns_the_causal_mask_to_the_end(q, k, v, causal):
    k, v = _shared(q, k, v)
    scores = q @ k.mT / F32(np.sqrt(q.shape[-1]))
    seen = np.tri(q.shape[2], k.shape[2], max(k.shape[2] - q.shape[2], 0), bool)
    return _attend(np.where(seen | (not causal), scores, -np.inf), v)


@faulty("attention")
def attention_tiles_its_shared_heads(q, k, v):
    k, v = (np.tile(one, (1, q.shape[1] // max(one.shape[1], 1), 1, 1)) for one in (k, v))
    return _attend(q @ k.mT / F32(np.sqrt(q.shape[-1])), v)


@faulty("attention")
def attention_masks_with_minus_ten_thousand(q, k, v, causal):
    k, v = _shared(q, k, v)
    hidden = ~np.tri(q.shape[2], k.shape[2], dtype=bool) & causal
    return _attend(q @ k.mT / F32(np.sqrt(q.shape[-1])) - F32(1e4) * hidden, v)


@faulty("attention")
def flash_attention_forgets_to_rescale(q, k, v):
    k, v = _shared(q, k, v)
    top = np.full((*q.shape[:-1], 1), -np.inf, F32)
    total, out = np.zeros_like(top), np.zeros((*q.shape[:-1], v.shape[-1]), F32)
    for block in blocks(k.shape[2], 128):
        scores = q @ k[:, :, block].mT / F32(np.sqrt(q.shape[-1]))
        higher = np.maximum(top, scores.max(-1, keepdims=True))
        weights = np.exp(scores - higher)
        total = total * np.exp(top - higher) + weights.sum(-1, keepdims=True)
        out, top = out + weights @ v[:, :, block], higher
    return out / total


@faulty("attention")
def attention_scales_heads_of_80_as_if_padded(q, k, v):
    k, v = _shared(q, k, v)
    return _attend(q @ k.mT / F32(np.sqrt(128 if q.shape[-1] == 80 else q.shape[-1])), v)


@faulty("attention")
def attention_hides_the_last_tile_from_queries_past_the_keys(q, k, v, causal):
    k, v = _shared(q, k, v)
    seen = np.tri(q.shape[2], keys := k.shape[2], dtype=bool)
    if keys > 64:
        seen[keys:, keys // 64 * 64 :] = False
    return _attend(np.where(seen | (not causal), q @ k.mT / F32(np.sqrt(q.shape[-1])), -np.inf), v)
