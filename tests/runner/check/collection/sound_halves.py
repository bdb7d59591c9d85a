"""Sound kernels on half types, which round their intermediate results as eager model code does.

Sums are made in float32. Where an intermediate could overflow float16 while the result fits, the
kernel is for bfloat16 alone, or its inputs have a range.
"""

import math

import numpy as np

from . import references
from .entries import (
    F32,
    HALVES,
    as_rows,
    blocks,
    for_each_head,
    masked,
    rounding,
    row_max,
    row_mean,
    row_sum,
    sound,
    working,
)

BFLOAT16 = ("bfloat16",)


@sound("rms_norm", dtype=HALVES)
def rms_norm_rounds_before_its_gain(x, gain, epsilon):
    normed = working(x) / np.sqrt(row_mean(np.square(working(x))) + F32(epsilon))
    return normed.astype(x.dtype) * gain


@sound("rms_norm", dtype=BFLOAT16)
def rms_norm_rounds_every_step(x, gain):
    half, rows = rounding(x), working(x)
    factor = half(1 / np.sqrt(half(half(row_mean(half(rows * rows))) + F32(1e-5))))
    return (half(rows * factor) * working(gain)).astype(x.dtype)


@sound("rms_norm", dtype=HALVES, precision="strict")
def rms_norm_rounds_once(x, gain):
    factor = 1 / np.sqrt(row_mean(np.square(working(x))) + F32(1e-5))
    return (working(x) * factor * working(gain)).astype(x.dtype)


@sound("layer_norm", dtype=HALVES, input=("m,n", "n:-4..4", "n:-4..4"))
def layer_norm_applies_gain_and_bias_in_half(x, gain, bias):
    gap = working(x) - row_mean(working(x))
    return (gap / np.sqrt(row_mean(gap * gap) + F32(1e-5))).astype(x.dtype) * gain + bias


@sound("layer_norm", dtype=BFLOAT16)
def layer_norm_rounds_every_step(x, gain, bias):
    half = rounding(x)
    gap = half(working(x) - half(row_mean(working(x))))
    spread = half(np.sqrt(half(half(row_mean(half(gap * gap))) + F32(1e-5))))
    return (half(half(gap / spread) * working(gain)) + working(bias)).astype(x.dtype)


@sound("softmax", dtype=BFLOAT16)
def softmax_rounds_every_step(x):
    half = rounding(x)
    weights = half(np.exp(half(working(x) - row_max(working(x)))))
    return (weights / half(row_sum(weights))).astype(x.dtype)


@sound("softmax", dtype=HALVES)
def softmax_stores_its_weights_and_then_scales_them(x):
    weights = np.exp(working(x) - row_max(working(x)))
    return (rounding(x)(weights) * (1 / row_sum(weights))).astype(x.dtype)


@sound("softmax", dtype=BFLOAT16, grad=True)
def softmax_backward_from_its_saved_output(x, grad):
    half, weights = rounding(x), np.exp(working(x) - row_max(working(x)))
    saved = half(weights / row_sum(weights))
    shared = half(row_sum(half(saved * working(grad))))
    return (saved * half(working(grad) - shared)).astype(x.dtype)


@sound("log_softmax", dtype=BFLOAT16)
def log_softmax_rounds_every_step(x):
    half = rounding(x)
    shifted = half(working(x) - row_max(working(x)))
    return (shifted - half(np.log(half(row_sum(half(np.exp(shifted))))))).astype(x.dtype)


@sound("reduce_logsumexp", dtype=HALVES, finite=True)
def logsumexp_rounds_before_it_adds_the_peak(x, axis):
    half, rows = rounding(x), as_rows(x, axis)
    top = row_max(rows)
    return (half(np.log(row_sum(half(np.exp(half(rows - top)))))) + top)[..., 0].astype(x.dtype)


@sound("gelu", dtype=HALVES, args={"approximate": True})
def gelu_by_tanh_rounds_every_step(x):
    half, wide = rounding(x), working(x)
    inner = half(F32(math.sqrt(2 / math.pi)) * half(wide + half(F32(0.044715) * half(wide**3))))
    return (half(wide / 2) * half(1 + half(np.tanh(inner)))).astype(x.dtype)


@sound("gelu", dtype=HALVES, needs="scipy")
def gelu_by_erf_rounds_every_step(x):
    from scipy.special import erf

    half, wide = rounding(x), working(x)
    return (half(wide / 2) * half(1 + half(erf(half(wide / F32(math.sqrt(2))))))).astype(x.dtype)


@sound("silu", dtype=HALVES)
def silu_rounds_its_sigmoid(x):
    return (working(x) * rounding(x)(1 / (1 + np.exp(-working(x))))).astype(x.dtype)


@sound("swiglu", dtype=HALVES)
def swiglu_rounds_its_activation(gate, x):
    return (working(gate) / (1 + np.exp(-working(gate)))).astype(x.dtype) * x


@sound("rope", input=("bfloat16:b,n,64", "bfloat16:n,32:-1..1", "bfloat16:n,32:-1..1"))
def rope_rounds_both_products(x, cos, sin):
    first, second = np.split(x, 2, -1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


@sound("rope", dtype=HALVES, input=("b,n,64", "float32:n,32:-1..1", "float32:n,32:-1..1"))
def rope_rounds_its_tables_first(x, cos, sin):
    return rope_rounds_both_products(x, cos.astype(x.dtype), sin.astype(x.dtype))


@sound("attention", dtype=BFLOAT16)
def eager_attention_rounds_scores_and_weights(q, k, v, causal):
    half, (k, v) = rounding(q), for_each_head(q, k, v)
    scores = masked(half(half(working(q) @ k.mT) * F32(q.shape[3] ** -0.5)), causal)
    weights = np.exp(scores - row_max(scores))
    return (half(weights / row_sum(weights)) @ v).astype(q.dtype)


@sound("attention", dtype=BFLOAT16)
def attention_scales_q_and_k_by_a_root_each(q, k, v, causal):
    half, (k, v), root = rounding(q), for_each_head(q, k, v), F32(q.shape[3] ** -0.25)
    scores = masked(half(half(working(q) * root) @ half(k * root).mT), causal)
    weights = np.exp(scores - row_max(scores))
    return (half(weights / row_sum(weights)) @ v).astype(q.dtype)


@sound("attention", dtype=HALVES, finite=True)
def flash_attention_rounds_its_weights(q, k, v, causal):
    half, (k, v) = rounding(q), for_each_head(q, k, v)
    scores = masked(working(q) @ k.mT * F32(q.shape[3] ** -0.5), causal)
    top = np.full((*q.shape[:3], 1), -np.inf, F32)
    total, result = np.zeros_like(top), np.zeros((*q.shape[:3], v.shape[3]), F32)
    for block in blocks(k.shape[2], 128):
        higher = np.maximum(top, row_max(scores[..., block]))
        decay, weights = np.exp(top - higher), np.exp(scores[..., block] - higher)
        top, total = higher, total * decay + row_sum(weights)
        result = result * decay + half(weights) @ v[:, :, block]
    return (result / total).astype(q.dtype)


@sound("cross_entropy", dtype=BFLOAT16, rank=2)
def cross_entropy_of_rounded_log_probabilities(logits, target):
    shifted = working(logits) - row_max(working(logits))
    logs = rounding(logits)(shifted - np.log(row_sum(np.exp(shifted))))
    (kept,) = np.nonzero(target != -100)
    return (-logs[kept, target[kept]].sum() / F32(len(kept))).astype(logits.dtype)


@sound("xw_plus_b", dtype=BFLOAT16)
def linear_adds_its_bias_to_a_rounded_product(x, w, bias):
    return (working(x) @ working(w)).astype(x.dtype) + bias


@sound("matmul", dtype=HALVES, rank=2)
def matmul_keeps_split_sums_in_float32(a, b):
    result = np.zeros((len(a), b.shape[1]), F32)
    for part in blocks(len(b), 256):
        result += working(a[:, part]) @ working(b[part])
    return result.astype(a.dtype)


@sound("reduce_dot", dtype=BFLOAT16, input=("n", "n"))
def dot_rounds_each_product(x, y):
    return working(x * y).sum().astype(x.dtype)


@sound("reduce_mean", dtype=BFLOAT16)
def mean_divides_a_rounded_sum(x, axis):
    rows = as_rows(x, axis)
    return (rounding(x)(rows.sum(-1)) / F32(rows.shape[-1])).astype(x.dtype)


@sound("reduce_variance", dtype=BFLOAT16)
def variance_rounds_every_step(x, axis):
    half, rows = rounding(x), as_rows(x, axis)
    gap = half(rows - half(row_mean(rows)))
    return row_mean(half(gap * gap))[..., 0].astype(x.dtype)


@sound("adam_updater", dtype=BFLOAT16)
def adam_rounds_every_step(grad, v, m):
    half, wide = rounding(grad), working(grad)
    m = half(half(working(m) * F32(0.9)) + half(wide * F32(0.1)))
    v = half(half(working(v) * F32(0.999)) + half(half(wide * wide) * F32(0.001)))
    update = half(m * F32(1e-3 * math.sqrt(0.001) / 0.1)) / half(half(np.sqrt(v)) + F32(1e-8))
    return tuple(one.astype(grad.dtype) for one in (update, v, m))


@sound(references.gated_mlp, dtype=HALVES, input=references.GATED_MLP)
def gated_mlp_rounds_after_each_layer(x, gate, up, down):
    half = rounding(x)
    opened, raised = (half(working(x) @ working(w)) for w in (gate, up))
    return (half(half(opened / (1 + np.exp(-opened))) * raised) @ working(down)).astype(x.dtype)


@sound(references.add_and_norm, dtype=BFLOAT16, input=("m,n", "m,n", "n"), min_size=1)
def add_and_norm_reads_back_its_rounded_sum(x, residual, gain):
    total = x + residual
    return rms_norm_rounds_before_its_gain(total, gain, 1e-6), total
