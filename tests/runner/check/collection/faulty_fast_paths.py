"""Faults in code that only certain arguments, sizes or storage reach, and a few by a hair."""

import numpy as np

from .entries import F32, faulty, windows


@faulty("softmax")
def softmax_adds_an_epsilon_to_its_divisor(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / (weights.sum(-1, keepdims=True) + F32(1e-6))


@faulty("softmax", rank=2)
def softmax_of_many_long_rows_reuses_a_total(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    totals = weights.sum(-1, keepdims=True)
    if len(x) > 32 and x.shape[1] > 1024:
        totals[-1] = totals[-2]
    return weights / totals


@faulty("reduce_sum", "exception mismatch shape")
def sum_takes_its_axes_to_be_sorted(x, axis):
    if not isinstance(axis, tuple) or min(axis) < 0:
        return x.sum(axis)
    for one in reversed(axis):
        x = x.sum(one)
    return x


@faulty("argmax", rank=1)
def argmax_puts_zero_above_negative_zero(x):
    zeros = np.flatnonzero((x == 0) & ~np.signbit(x))
    return zeros[0] if zeros.size and x.max() == 0 else x.argmax()


@faulty("cumsum", rank=2)
def cumsum_drops_a_carry_when_exclusive_and_reversed(x, exclusive, reverse):
    step = -1 if reverse else 1
    sums = np.cumsum(x[:, ::step], 1)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:, :1]), sums[:, :-1]], 1)
        if reverse and x.shape[1] > 4096:
            sums[:, 4096] = sums[:, 4095]
    return sums[:, ::step]


@faulty("matmul", rank=2)
def matmul_of_one_row_drops_the_tail_of_k(a, b):
    is_gemv = len(a) == 1 and len(b) > 256 and b.shape[1] >= 16
    depth = len(b) // 4 * 4 if is_gemv else len(b)
    return a[:, :depth] @ b[:depth]


@faulty("matmul", rank=2)
def matmul_ignores_beta_for_a_large_output_in_f_order(a, b, out, beta):
    if beta and out.flags.f_contiguous and min(out.shape) > 16:
        beta = 1
    out[...] = a @ b + (F32(beta) * out if beta else 0)


@faulty("attention")
def attention_aligns_a_long_causal_mask_to_the_end(q, k, v, causal):
    k, v = (np.repeat(one, q.shape[1] // k.shape[1], 1) for one in (k, v))
    queries, keys = q.shape[2], k.shape[2]
    seen = np.tri(queries, keys, keys - queries if 64 < queries < keys else 0, bool) | (not causal)
    scores = np.where(seen, q @ k.mT * F32(q.shape[3] ** -0.5), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


@faulty("softmax", rank=2)
def softmax_maximum_starts_at_minus_a_billion(x):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-1e9))
    return weights / weights.sum(-1, keepdims=True)


@faulty("multiply")
def multiply_walks_channels_last_inputs_as_if_out_were_too(x, y, out):
    is_alike = x.ndim == 4 and (x.shape, x.strides) == (y.shape, y.strides)
    if is_alike and out.flags.c_contiguous and np.moveaxis(x, 1, -1).flags.c_contiguous:
        out[...] = np.moveaxis(x * y, 1, -1).reshape(x.shape)
    else:
        np.multiply(x, y, out=out)


@faulty("reduce_variance", rank=1)
def variance_multiplies_two_counts_in_32_bits(x):
    if len(x) < 64:
        return x.var()
    low, high = np.array_split(x.astype(float), 2)
    between = (low.mean() - high.mean()) ** 2 * (np.int32(len(low)) * np.int32(len(high))) / len(x)
    return F32((low.var() * len(low) + high.var() * len(high) + between) / len(x))


@faulty("matmul", rank=2)
def matmul_of_one_transposed_row_ignores_its_stride(a, b, transpose_a):
    a = a.T if transpose_a else a
    if transpose_a and len(a) == 1 and min(b.shape) >= 16 and a.strides[1] > a.itemsize:
        a = np.lib.stride_tricks.as_strided(a, strides=(0, a.itemsize))
    return a @ b


@faulty("avgpool2d")
def avgpool_counts_its_window_in_a_byte(x, kernel, stride):
    taps = windows(x, kernel, stride, (0, 0), (1, 1), 0)
    return sum(taps.values()) / F32(len(taps) % 256)


@faulty("relu", "gradient", grad=True)
def relu_backward_stops_at_the_first_zero(x, grad):
    is_reached = np.cumsum(x == 0).reshape(x.shape) == 0
    return np.where((x > 0) & is_reached, grad, F32(0))
