"""Faulty kernels that are wrong only where there is a choice, or where libraries disagree."""

import numpy as np

from .entries import F32, faulty
from .sound_choices import (
    PADDED,
    WITH_VECTORS,
    gauss_jordan,
    last_first,
    summed_windows,
    unit_like,
)


@faulty("top_k")
def top_k_finds_each_value_again(x, k):
    """A search for a repeated value gives the same position each time."""
    values = np.take_along_axis(x, last_first(x)[..., :k], -1)
    best, all_ = values[..., None], x[..., None, :]
    return values, ((best == all_) | (np.isnan(best) & np.isnan(all_))).argmax(-1)


@faulty("argsort")
def argsort_ranks_ties_alike(x):
    order = np.zeros(x.shape, np.int64)
    keys = np.where(np.isnan(x), np.inf, np.nan_to_num(x.astype(np.float64)))
    for item in np.ndindex(x.shape[:-1]):
        order[item][np.searchsorted(np.sort(keys[item]), keys[item])] = np.arange(x.shape[-1])
    return order


@faulty("scatter_upd")
def scatter_adds_its_writers(x, indices, updates):
    result = x.copy()
    result[indices] = 0
    np.add.at(result, indices, updates.reshape(*indices.shape, *x.shape[1:]))
    return result


@faulty("avgpool2d", args=PADDED)
def average_counts_the_padding_of_rows_alone(x):
    return summed_windows(x) / (3 * summed_windows(np.ones_like(x[:, :, :1])))


@faulty("cumsum", dtype="int8", rank=1)
def running_sum_widens_after_it_wraps(x):
    return np.add.accumulate(x, dtype=x.dtype).astype(np.int64)


@faulty("svd", args=WITH_VECTORS)
def svd_gives_no_vectors(a):
    u, s, transposed_v = np.linalg.svd(a, full_matrices=False)
    return s, np.full_like(u, np.nan), transposed_v.mT


@faulty("svd", args=WITH_VECTORS)
def svd_settles_the_signs_of_u_alone(a):
    u, s, transposed_v = np.linalg.svd(a, full_matrices=False)
    return s, u * np.copysign(F32(1), u[..., :1, :]), transposed_v.mT


@faulty("svd", args={**WITH_VECTORS, "full_matrices": True})
def svd_pads_its_bases_with_zeros(a):
    u, s, transposed_v = np.linalg.svd(a)
    u[..., s.shape[-1] :] = 0
    return s, u, transposed_v.mT


@faulty("matrix_inverse")
def inverse_without_pivoting(a):
    return gauss_jordan(a, unit_like(a), pivots=False)


@faulty("solve")
def solve_in_float16(a, b):
    return gauss_jordan(a.astype(np.float16), b.astype(np.float16)).astype(a.dtype)


@faulty("matrix_determinant")
def determinant_forgets_its_row_swaps(a):
    return abs(np.linalg.det(a))


@faulty("reduce_max", "gradient", grad=True, min_size=1)
def max_backward_gives_each_tie_the_whole(x, grad):
    return np.where(x == x.max(), grad, F32(0))


@faulty("reduce_norm1", "gradient", grad=True, finite=True)
def norm1_backward_divides_zero_by_zero(x, grad):
    return x / abs(x) * grad


@faulty("silu")
def silu_keeps_minus_infinity(x):
    return np.where(x == -np.inf, x, x / (1 + np.exp(-x.astype(np.float64)))).astype(x.dtype)
