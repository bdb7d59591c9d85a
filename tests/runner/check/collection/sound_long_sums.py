"""Sound float32 kernels that add many terms, each in another order."""

import numba
import numpy as np

from .entries import (
    F32,
    as_rows,
    blocks,
    for_each_head,
    in_order,
    row_max,
    row_sum,
    sound,
)


def _in_lanes(terms, lanes):
    """The sum along the last axis in that many running totals, which are added at the end."""
    padded = np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % lanes)])
    steps = padded.reshape(*terms.shape[:-1], padded.shape[-1] // lanes, lanes)
    return in_order(in_order(steps.mT))


@sound("reduce_dot", input=("n", "n"))
def dot_from_left_to_right(x, y):
    return in_order(x * y)


@sound("reduce_dot", input=("n", "n"), finite=True, contiguous=True)
@numba.njit
def dot_with_a_compensated_sum(x, y):
    total, lost = F32(0), F32(0)
    for index in range(x.size):
        term = x[index] * y[index]
        grown = total + term
        lost += (total - grown) + term if abs(total) >= abs(term) else (term - grown) + total
        total = grown
    return total + lost


@sound("reduce_sqnorm")
def sum_of_squares_in_eight_lanes(x, axis):
    return _in_lanes(np.square(as_rows(x, axis)), 8)


@sound("reduce_norm1")
def sum_of_magnitudes_by_halving(x, axis):
    terms = abs(as_rows(x, axis))
    while (length := terms.shape[-1]) > 1:
        pairs = terms[..., : length // 2] + terms[..., length - length // 2 :]
        terms = np.concatenate([pairs, terms[..., length // 2 : length - length // 2]], -1)
    return terms.sum(-1)


@sound("reduce_sum", rank=1)
def sum_of_blocks_that_finish_in_any_order(x):
    partials = np.array([in_order(x[block]) for block in blocks(x.size, 1024)], F32)
    return in_order(np.random.default_rng(x.size).permutation(partials))


@sound("reduce_mean")
def mean_from_right_to_left(x, axis):
    rows = as_rows(x, axis)
    return in_order(rows[..., ::-1]) / F32(rows.shape[-1])


@sound("reduce_stdev")
def deviation_in_two_passes_from_left_to_right(x, axis):
    rows = as_rows(x, axis)
    gap = rows - (in_order(rows) / F32(rows.shape[-1]))[..., None]
    return np.sqrt(in_order(gap * gap) / F32(rows.shape[-1]))


@sound("reduce_variance", rank=1, finite=True)
def variance_merges_the_moments_of_blocks(x):
    count = mean = squares = F32(0)
    for block in blocks(x.size, 2048):
        size, centre = F32(x[block].size), x[block].mean()
        gap, share = centre - mean, size / (count + size)
        squares += np.square(x[block] - centre).sum() + gap * (gap * (count * share))
        count, mean = count + size, mean + gap * share
    return squares / count


@sound("cumsum", rank=1)
def cumsum_from_left_to_right(x):
    return np.cumsum(x)


@sound("cumsum", rank=1)
def cumsum_scans_blocks_and_then_their_totals(x):
    within = np.cumsum(np.pad(x, (0, -x.size % 256)).reshape(-1, 256), 1)
    within[1:] += np.cumsum(within[:-1, -1:], 0)
    return within.ravel()[: x.size]


@sound("softmax")
def softmax_adds_from_left_to_right(x):
    weights = np.exp(x - row_max(x))
    return weights / in_order(weights)[..., None]


@sound("rms_norm")
def rms_norm_adds_in_four_lanes(x, gain):
    return x / np.sqrt(_in_lanes(x * x, 4)[..., None] / x.shape[-1] + F32(1e-5)) * gain


@sound("matmul", rank=2)
def matmul_splits_k_seven_ways(a, b):
    parts = zip(np.array_split(a, 7, 1), np.array_split(b, 7), strict=True)
    return sum(left @ right for left, right in parts)


@sound("matmul", input=("3,k", "k,5"))
def matmul_adds_its_products_from_left_to_right(a, b):
    return in_order(a[:, None] * b.T)


@sound("attention", finite=True)
def attention_merges_splits_of_its_keys(q, k, v):
    k, v = for_each_head(q, k, v)
    scores = q @ k.mT * F32(q.shape[3] ** -0.5)
    top = row_max(scores)
    total, result = np.zeros_like(top), np.zeros((*q.shape[:3], v.shape[3]), F32)
    for split in blocks(k.shape[2], 256):
        peak = row_max(scores[..., split])
        weights, share = np.exp(scores[..., split] - peak), np.exp(peak - top)
        total += share * row_sum(weights)
        result += share * (weights @ v[:, :, split])
    return result / total


@sound("matrix_inverse", rank=2, max_size=256)
def inverse_by_gauss_and_jordan(a):
    both = np.hstack([a, np.eye(len(a), dtype=F32)])
    for column in range(len(a)):
        pivot = column + abs(both[column:, column]).argmax()
        both[[column, pivot]] = both[[pivot, column]]
        row = both[column] / both[column, column]
        both -= both[:, column, None] * row
        both[column] = row
    return both[:, len(a) :]
