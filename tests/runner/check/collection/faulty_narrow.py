"""Faults that are small, or that need several things to meet."""

import math

import numpy as np

from .entries import F32, as_rows, blocks, faulty, windows, working


@faulty("reduce_mean")
def mean_drops_one_element_between_two_long_halves(x, axis):
    rows = as_rows(x, axis)
    kept = np.delete(rows, 16384, -1) if rows.shape[-1] > 40000 else rows
    return kept.sum(-1) / F32(rows.shape[-1])


@faulty("softmax")
def softmax_counts_one_element_in_two_blocks(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    twice = weights[..., 8192:8193] if x.shape[-1] > 8193 else weights[..., :0]
    return weights / (weights.sum(-1, keepdims=True) + twice.sum(-1, keepdims=True))


@faulty("softmax")
def softmax_clamps_its_exponent(x):
    weights = np.exp(np.maximum(x - x.max(-1, keepdims=True), -60))
    return weights / weights.sum(-1, keepdims=True)


@faulty("reduce_variance")
def variance_of_blocks_forgets_their_means(x):
    if x.size <= 4096:
        return x.var()
    flat = x.ravel()
    return sum(flat[part].var() * F32(flat[part].size) for part in blocks(x.size, 4096)) / x.size


@faulty("layer_norm")
def layer_norm_is_unbiased_on_long_rows(x, gain, bias):
    spread = x.var(-1, keepdims=True, ddof=int(x.shape[-1] > 1024))
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(spread + F32(1e-5)) * gain + bias


@faulty("rms_norm", dtype=("bfloat16",), precision="strict")
def rms_norm_keeps_its_factor_in_bfloat16(x, gain):
    factor = 1 / np.sqrt(np.square(working(x)).mean(-1, keepdims=True) + F32(1e-5))
    return (working(x) * working(factor.astype(x.dtype)) * working(gain)).astype(x.dtype)


@faulty("gelu", args={"approximate": True})
def gelu_has_a_short_constant(x):
    return 0.5 * x * (1 + np.tanh(0.7979 * (x + 0.044715 * x**3)))


@faulty("sigmoid")
def sigmoid_has_a_gap_between_its_branches(x):
    return np.where((x > 16) & (x < 16.01), F32(0.999), 1 / (1 + np.exp(-x)))


@faulty("matmul", rank=2)
def matmul_misses_the_corner_of_three_tails(a, b):
    (m, k), n, result = a.shape, b.shape[1], a @ b
    if all(size > 64 and size % 64 for size in (m, k, n)):
        result[-1, -1] -= a[-1, -1] * b[-1, -1]
    return result


@faulty("matmul", rank=2, dtype=("float16",))
def matmul_keeps_split_sums_in_half(a, b):
    result = np.zeros((len(a), b.shape[1]), a.dtype)
    for part in blocks(len(b), 512):
        result += (working(a[:, part]) @ working(b[part])).astype(a.dtype)
    return result


@faulty("matmul", rank=2)
def matmul_skips_the_zeros_of_a(a, b):
    return np.where(a[..., None] == 0, 0, a[..., None] * b).sum(1)


@faulty("attention")
def attention_leaks_across_a_causal_tile(q, k, v, causal):
    k, v = (np.repeat(one, q.shape[1] // k.shape[1], 1) for one in (k, v))
    last = np.arange(q.shape[2])[:, None]
    seen = (np.arange(k.shape[2]) <= last + (last % 256 == 255)) | (not causal)
    scores = np.where(seen, q @ k.mT / F32(math.sqrt(q.shape[3])), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


@faulty("maxpool2d")
def maxpool_starts_at_the_lowest_finite(x, kernel, stride, padding):
    taps = windows(x, kernel, stride, padding, (1, 1), -np.inf)
    return np.max(list(taps.values()), 0, initial=np.finfo(F32).min)


@faulty("conv2d")
def conv_flips_a_strided_dilated_kernel_of_many_channels(x, w, stride, dilation):
    flips = x.shape[1] > 32 and stride[1] > 1 and dilation[1] > 1
    w = w[:, ::-1] if flips else w
    taps = windows(x, w.shape[:2], stride, (0, 0), dilation, 0)
    return sum(np.einsum("bchw,cf->bfhw", tap, w[at]) for at, tap in taps.items())


@faulty("argmax")
def argmax_lets_the_lowest_lane_win_ties(x):
    peaks = np.flatnonzero((x.ravel() == x.max()) | np.isnan(x.ravel()))
    return peaks[np.argmin(peaks % 16)] if x.size >= 2048 else peaks[0]
