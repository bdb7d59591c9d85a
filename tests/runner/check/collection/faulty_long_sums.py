"""Float32 faults that start only at a length where the worst order of summation could hide them."""

import numpy as np

from .entries import (
    F32,
    as_rows,
    faulty,
    for_each_head,
    keeping_bits,
    row_max,
    row_mean,
    row_sum,
)


@faulty("reduce_variance")
def variance_is_a_tenth_off_at_great_length(x, axis):
    rows = as_rows(x, axis)
    return rows.var(-1) * F32(1.1 if rows.shape[-1] > 500_000 else 1)


@faulty("reduce_norm2")
def norm_is_a_hundredth_off_at_great_length(x, axis):
    rows = as_rows(x, axis)
    return np.sqrt(np.square(rows).sum(-1)) * F32(0.99 if rows.shape[-1] > 250_000 else 1)


@faulty("reduce_sum", rank=1)
def sum_drops_the_tail_of_a_very_long_vector(x):
    return x[: x.size - x.size % 8 * (x.size > 100_000)].sum()


@faulty("reduce_mean", rank=1)
def mean_of_a_long_vector_counts_its_padding(x):
    return x.sum() / F32(x.size + -x.size % 256 * (x.size > 50_000))


@faulty("reduce_sum", input=("n:-4..4",))
def sum_passes_many_partials_through_sixteen_bits(x):
    partials = np.pad(x, (0, -x.size % 1024)).reshape(-1, 1024).sum(1)
    return (keeping_bits(partials, 7) if len(partials) > 32 else partials).sum()


@faulty("reduce_dot", input=("n:-4..4", "n:-4..4"))
def dot_of_long_vectors_rounds_to_bfloat16(x, y):
    return (keeping_bits(x, 7) * keeping_bits(y, 7) if x.size > 30_000 else x * y).sum()


@faulty("matmul", input=("m,k:-4..4", "k,n:-4..4"))
def matmul_rounds_to_float16_at_a_large_k(a, b):
    if len(b) >= 4096:
        a, b = (one.astype(np.float16).astype(F32) for one in (a, b))
    return a @ b


@faulty("matmul", input=("m,k:-4..4", "k,n:-4..4"))
def matmul_rounds_its_weights_to_tf32_at_a_large_k(a, b):
    return a @ (keeping_bits(b, 10) if len(b) >= 2048 else b)


@faulty("cumsum", input=("n:-4..4",))
def cumsum_keeps_late_carries_in_sixteen_bits(x):
    within = np.cumsum(np.pad(x, (0, -x.size % 16384)).reshape(-1, 16384), 1)
    within[1:] += keeping_bits(np.cumsum(within[:-1, -1:], 0), 7)
    return within.ravel()[: x.size]


@faulty("softmax")
def softmax_is_a_thousandth_off_on_long_rows(x):
    weights = np.exp(x - row_max(x))
    return weights / (row_sum(weights) * F32(1.001 if x.shape[-1] > 30_000 else 1))


@faulty("rms_norm", input=("m,n:-4..4", "n:-4..4"))
def rms_norm_of_long_rows_keeps_its_factor_in_sixteen_bits(x, gain):
    factor = 1 / np.sqrt(row_mean(x * x) + F32(1e-5))
    return x * (keeping_bits(factor, 7) if x.shape[-1] > 30_000 else factor) * gain


@faulty("attention", finite=True)
def attention_rounds_a_long_cache_of_values(q, k, v):
    k, v = for_each_head(q, k, v)
    scores = q @ k.mT * F32(q.shape[3] ** -0.5)
    weights = np.exp(scores - row_max(scores))
    return weights / row_sum(weights) @ (keeping_bits(v, 7) if v.shape[2] >= 4096 else v)


@faulty("matrix_inverse", rank=2, max_size=256)
def inverse_of_a_large_matrix_is_a_hundredth_off(a):
    return np.linalg.inv(a) * F32(1.01 if len(a) > 64 else 1)
