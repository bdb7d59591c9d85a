"""Sound kernels that group their products and sums in other ways than the references do."""

import math

import numpy as np

from .entries import F32, as_rows, blocks, in_order, sound, working

_LOG2_E = F32(math.log2(math.e))


@sound("softmax", dtype=("float32", "float16"))
def softmax_that_refuses_an_empty_axis(x, axis):
    weights = np.exp(working(x) - x.max(axis, keepdims=True))
    return (weights / weights.sum(axis, keepdims=True)).astype(x.dtype)


@sound("reduce_variance")
def variance_with_a_correction(x, axis):
    rows = as_rows(x, axis)
    count = F32(rows.shape[-1])
    gaps = rows - (in_order(rows) / count)[..., None]
    return (in_order(gaps * gaps) - in_order(gaps) ** 2 / count) / count


@sound("layer_norm", dtype=("float32", "bfloat16"))
def layer_norm_as_one_scale_and_one_shift(x, gain, bias, epsilon):
    rows = working(x)
    scale = working(gain) * (rows.var(-1, keepdims=True) + F32(epsilon)) ** -0.5
    shift = working(bias) - rows.mean(-1, keepdims=True) * scale
    return (rows * scale + shift).astype(x.dtype)


@sound("layer_norm")
def layer_norm_divides_last(x, gain, bias=None, epsilon=1e-5):
    gaps = x - x.mean(-1, keepdims=True)
    scaled = gain * gaps / np.sqrt(x.var(-1, keepdims=True) + F32(epsilon))
    return scaled if bias is None else scaled + bias


@sound("rms_norm")
def rms_norm_divides_last(x, gain, out, epsilon):
    out[...] = gain * x / np.sqrt((x * x).mean(-1, keepdims=True) + F32(epsilon))


def _operands(q, k, v, mask, causal, scale):
    """Keys and values for each head, what is added to the scores, and their factor."""
    k, v = (np.repeat(one, q.shape[1] // k.shape[1], 1) for one in (k, v))
    added = np.zeros((*q.shape[:3], k.shape[2]), F32)
    if causal:
        added += np.where(np.tri(*added.shape[2:], dtype=bool), 0, -np.inf)
    if mask is not None:
        added += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    return k, v, added, F32(1 / math.sqrt(q.shape[-1]) if scale is None else scale)


@sound("attention")
def attention_scales_last_and_subtracts_logsumexp(q, k, v, mask=None, causal=False, scale=None):
    k, v, added, factor = _operands(q, k, v, mask, causal, scale)
    scores = q @ k.mT * factor + added
    top = scores.max(-1, keepdims=True)
    return np.exp(scores - (top + np.log(np.exp(scores - top).sum(-1, keepdims=True)))) @ v


@sound("attention")
def flash_attention_in_base_two(q, k, v, mask=None, causal=False, scale=None):
    k, v, added, factor = _operands(q, k, v, mask, causal, scale)
    scores = (q * (factor * _LOG2_E)) @ k.mT + added * _LOG2_E
    top = np.full((*q.shape[:3], 1), np.finfo(F32).min)
    total, result = np.zeros_like(top), np.zeros((*q.shape[:3], v.shape[3]), F32)
    for block in blocks(k.shape[2], 32):
        higher = np.maximum(top, scores[..., block].max(-1, keepdims=True))
        weights, decay = np.exp2(scores[..., block] - higher), np.exp2(top - higher)
        total = total * decay + weights.sum(-1, keepdims=True)
        result, top = result * decay + weights @ v[:, :, block], higher
    return result / total
