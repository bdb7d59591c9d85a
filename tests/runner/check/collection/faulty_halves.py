"""Faults on half types that the freedom to round intermediate results does not excuse."""

import math

import numpy as np

from . import references
from .entries import (
    F32,
    as_rows,
    blocks,
    faulty,
    for_each_head,
    in_order,
    masked,
    rounding,
    row_max,
    row_mean,
    row_sum,
    working,
)

BFLOAT16, FLOAT16 = ("bfloat16",), ("float16",)


def _eager_attention(q, k, v, causal, scale):
    half, (k, v) = rounding(q), for_each_head(q, k, v)
    scores = masked(half(half(working(q) @ k.mT) * F32(scale)), causal)
    weights = np.exp(scores - row_max(scores))
    return (half(weights / row_sum(weights)) @ v).astype(q.dtype)


def _truncated(x, dtype):
    return (np.asarray(x).view(np.uint32) & 0xFFFF0000).view(F32).astype(dtype)


@faulty("matmul", dtype=BFLOAT16, rank=2)
def matmul_accumulates_its_tiles_in_bfloat16(a, b):
    result = np.zeros((len(a), b.shape[1]), a.dtype)
    for tile in blocks(len(b), 16):
        result = (working(result) + working(a[:, tile]) @ working(b[tile])).astype(a.dtype)
    return result


@faulty("rms_norm", dtype=BFLOAT16)
def rms_norm_accumulates_in_bfloat16(x, gain):
    mean_square = working(in_order(x * x))[..., None] / x.shape[-1]
    return (working(x) / np.sqrt(mean_square + F32(1e-5))).astype(x.dtype) * gain


@faulty("softmax", dtype=FLOAT16, max_size=8192)
def softmax_accumulates_in_float16(x):
    weights = np.exp(working(x) - row_max(working(x))).astype(x.dtype)
    return weights / in_order(weights)[..., None]


@faulty("attention", dtype=BFLOAT16, finite=True)
def attention_accumulates_its_output_in_bfloat16(q, k, v):
    half, (k, v) = rounding(q), for_each_head(q, k, v)
    scores = working(q) @ k.mT * F32(q.shape[3] ** -0.5)
    weights = np.exp(scores - row_max(scores))
    result = np.zeros((*q.shape[:3], v.shape[3]), F32)
    for block in blocks(k.shape[2], 16):
        result = half(result + half(weights[..., block]) @ v[:, :, block])
    return (result / row_sum(weights)).astype(q.dtype)


@faulty("cumsum", dtype=FLOAT16, rank=1)
def cumsum_carries_its_rounded_output(x):
    return np.cumsum(x)


@faulty("attention", dtype=FLOAT16, finite=True)
def eager_attention_overflows_float16_before_it_scales(q, k, v, causal):
    return _eager_attention(q, k, v, causal, q.shape[3] ** -0.5)


@faulty("reduce_mean", dtype=FLOAT16)
def mean_overflows_float16_before_it_divides(x, axis):
    rows = as_rows(x, axis)
    return (rounding(x)(rows.sum(-1)) / F32(rows.shape[-1])).astype(x.dtype)


@faulty("layer_norm", dtype=FLOAT16, input=("m,n", "n:-4..4", "n:-4..4"))
def layer_norm_overflows_float16_in_its_squares(x, gain, bias):
    gap = working(x) - row_mean(working(x))
    spread = np.sqrt(row_mean(rounding(x)(gap * gap)) + F32(1e-5))
    return (gap / spread).astype(x.dtype) * gain + bias


@faulty("attention", dtype=BFLOAT16)
def eager_attention_scales_five_percent_too_much(q, k, v, causal):
    return _eager_attention(q, k, v, causal, 1.05 * q.shape[3] ** -0.5)


@faulty("rms_norm", dtype=BFLOAT16)
def rms_norm_in_bfloat16_is_five_percent_small(x, gain):
    factor = F32(0.95) / np.sqrt(row_mean(np.square(working(x))) + F32(1e-5))
    return (working(x) * factor).astype(x.dtype) * gain


@faulty("swiglu", dtype=BFLOAT16)
def swiglu_has_a_gate_five_percent_too_steep(gate, x):
    return (working(gate) / (1 + np.exp(F32(-1.05) * working(gate)))).astype(x.dtype) * x


@faulty("gelu", dtype=BFLOAT16, args={"approximate": True})
def gelu_in_bfloat16_drops_its_cubic_term(x):
    wide = working(x)
    return (wide / 2 * (1 + np.tanh(F32(math.sqrt(2 / math.pi)) * wide))).astype(x.dtype)


@faulty("xw_plus_b", dtype=BFLOAT16)
def linear_in_bfloat16_drops_the_last_of_many_terms(x, w, bias):
    depth = len(w) - (len(w) > 1000)
    return (working(x[..., :depth]) @ working(w[:depth])).astype(x.dtype) + bias


@faulty("add", dtype=BFLOAT16)
def add_truncates_to_bfloat16(x, y):
    return _truncated(working(x) + working(y), x.dtype)


@faulty("matmul", dtype=BFLOAT16, rank=2)
def matmul_truncates_to_bfloat16(a, b):
    return _truncated(working(a) @ working(b), a.dtype)


@faulty("swiglu", dtype=BFLOAT16, precision="strict")
def swiglu_rounds_twice_and_claims_once(gate, x):
    return (working(gate) / (1 + np.exp(-working(gate)))).astype(x.dtype) * x


@faulty(references.gated_mlp, dtype=BFLOAT16, input=references.GATED_MLP)
def gated_mlp_in_bfloat16_is_five_percent_large(x, gate, up, down):
    half = rounding(x)
    opened, raised = (half(working(x) @ working(w)) for w in (gate, up))
    hidden = half(half(opened / (1 + np.exp(-opened))) * raised)
    return (hidden @ working(down) * F32(1.05)).astype(x.dtype)
