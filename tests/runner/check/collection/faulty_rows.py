"""Faulty softmaxes, reductions, scans and norms."""

import numba
import numpy as np

from .entries import F32, as_rows, blocks, faulty, in_order, working


def _top(x, axis=-1):
    return x.max(axis, keepdims=True, initial=-np.inf)


def _normalised(weights, axis=-1):
    return weights / weights.sum(axis, keepdims=True)


@faulty("softmax")
def softmax_without_shift(x):
    return _normalised(np.exp(x))


@faulty("softmax")
def softmax_maximum_starts_at_zero(x):
    return _normalised(np.exp(x - np.maximum(_top(x), 0)))


@faulty("softmax")
def softmax_shifts_by_the_global_maximum(x):
    return _normalised(np.exp(x - np.where(np.isfinite(x), x, -np.inf).max(initial=-np.inf)))


@faulty("softmax")
def softmax_maximum_sees_one_block(x):
    return _normalised(np.exp(x - np.maximum(_top(x[..., :1024]), _top(x) - 200)))


@faulty("softmax")
def online_softmax_meets_a_masked_block(x):
    top, total = np.full((*x.shape[:-1], 1), -np.inf, F32), F32(0)
    for block in blocks(x.shape[-1], 128):
        higher = np.maximum(top, _top(x[..., block]))
        total = total * np.exp(top - higher) + np.exp(x[..., block] - higher).sum(-1, keepdims=True)
        top = higher
    return np.exp(x - top) / total


@faulty("softmax")
def softmax_takes_any_axis_but_zero_as_last(x, axis):
    axis = 0 if axis == 0 else -1
    return _normalised(np.exp(x - _top(x, axis)), axis)


@faulty("softmax", "unwritten mismatch", rank=2)
@numba.njit(error_model="numpy")
def softmax_skips_the_tail_of_long_rows(x, out):
    width = x.shape[1] if x.shape[1] < 64 else x.shape[1] // 16 * 16
    for row in range(x.shape[0]):
        top, total = -np.inf, 0.0
        for value in x[row]:
            top = max(top, value)
        for value in x[row]:
            total += np.exp(value - top)
        for column in range(width):
            out[row, column] = np.exp(x[row, column] - top) / total


@faulty("log_softmax")
def log_softmax_underflows(x):
    return np.log(_normalised(np.exp(x - _top(x))))


@faulty("reduce_sum")
def sum_counts_in_16_bits(x, axis):
    rows = as_rows(x, axis)
    return rows[..., : rows.shape[-1] & 0xFFFF].sum(-1)


@faulty("reduce_sum")
def sum_drops_the_last_element_of_a_block(x, axis):
    rows = as_rows(x, axis).copy()
    rows[..., 4095::4096] = 0
    return rows.sum(-1)


@faulty("reduce_sum", dtype="float16")
def sum_keeps_block_totals_in_half(x, axis):
    rows = as_rows(x, axis)
    total = np.zeros(rows.shape[:-1], np.float16)
    for block in blocks(rows.shape[-1], 64):
        total = (total + rows[..., block].sum(-1)).astype(np.float16)
    return total


@faulty("reduce_sum", dtype="int64")
def sum_of_integers_goes_through_double(x, axis):
    return as_rows(x, axis).astype(np.float64).sum(-1).astype(np.int64)


@faulty("reduce_sum", dtype="int32")
def sum_of_int32_wraps(x, axis):
    return as_rows(x, axis).sum(-1, dtype=np.int32).astype(np.int64)


@faulty("reduce_sum", "exception")
def sum_starts_from_the_first_element(x, axis):
    rows = as_rows(x, axis)
    return rows[..., 0] + rows[..., 1:].sum(-1)


@faulty("reduce_sum", "shape")
def sum_of_everything_ignores_keepdims(x, axis, keepdims):
    return x.sum(axis, keepdims=keepdims and axis is not None)


@faulty("reduce_mean")
def mean_of_unequal_blocks(x, axis):
    rows = as_rows(x, axis)
    means = [rows[..., block].mean(-1) for block in blocks(max(rows.shape[-1], 1), 256)]
    return np.mean(means, 0)


@faulty("reduce_max")
def max_skips_nan(x, axis):
    return np.fmax.reduce(as_rows(x, axis), -1, initial=-np.inf)


@faulty("reduce_max")
def max_starts_at_the_lowest_finite(x, axis):
    return as_rows(x, axis).max(-1, initial=np.finfo(F32).min)


@faulty("reduce_max")
def max_misses_the_first_of_the_second_block(x, axis):
    rows = as_rows(x, axis).copy()
    rows[..., 512:513] = -np.inf
    return rows.max(-1, initial=-np.inf)


@faulty("argmax", rank=2, args={"axis": -1})
def argmax_lets_a_later_block_win_ties(x):
    best = np.zeros(len(x), np.int64)
    for block in blocks(x.shape[1], 32):
        here = x[:, block].argmax(1) + block.start
        new, old = x[range(len(x)), here], x[range(len(x)), best]
        best = np.where((new >= old) | (np.isnan(new) & ~np.isnan(old)), here, best)
    return best


@faulty("argmax")
def argmax_holds_its_index_in_int16(x):
    return np.argmax(x).astype(np.int16).astype(np.int64)


@faulty("argmax", dtype="float64")
def argmax_compares_in_single_precision(x):
    return np.argmax(x.astype(F32))


@faulty("reduce_variance")
def variance_in_one_pass(x, axis):
    rows = as_rows(x, axis)
    return np.maximum(np.square(rows).mean(-1) - np.square(rows.mean(-1)), 0)


@faulty("reduce_logsumexp")
def logsumexp_of_a_masked_row(x, axis):
    rows = as_rows(x, axis)
    return _top(rows)[..., 0] + np.log(np.exp(rows - _top(rows)).sum(-1))


@faulty("cumsum")
def cumsum_loses_the_carry_at_the_third_block(x):
    out = np.cumsum(x, -1)
    if x.shape[-1] > 2048:
        out[..., 2048:] -= out[..., 1023:1024]
    return out


@faulty("cumsum")
def cumsum_exclusive_and_reverse_together(x, axis, exclusive, reverse):
    rows = np.moveaxis(x, axis, -1)
    if exclusive:
        rows = np.concatenate([np.zeros_like(rows[..., :1]), rows[..., :-1]], -1)
    step = -1 if reverse else 1
    return np.moveaxis(np.cumsum(rows[..., ::step], -1)[..., ::step], -1, axis)


@faulty("layer_norm")
def layer_norm_in_one_pass(x, gain, bias):
    mean = x.mean(-1, keepdims=True)
    variance = np.maximum(np.square(x).mean(-1, keepdims=True) - mean * mean, 0)
    return (x - mean) / np.sqrt(variance + F32(1e-5)) * gain + bias


@faulty("layer_norm")
def layer_norm_adds_epsilon_outside_the_root(x, gain, epsilon):
    gap = x - x.mean(-1, keepdims=True)
    return gap / (np.sqrt(np.square(gap).mean(-1, keepdims=True)) + F32(epsilon)) * gain


@faulty("rms_norm", dtype="float16")
def rms_norm_squares_in_half(x, gain):
    squares = np.where(abs(x) > 16, np.square(x), np.square(working(x)))
    return (x / np.sqrt(squares.mean(-1, keepdims=True) + F32(1e-5)) * gain).astype(x.dtype)


@faulty("rms_norm")
def rms_norm_ignores_its_epsilon(x, gain, epsilon):
    return x / np.sqrt(in_order(x * x)[..., None] / x.shape[-1] + F32(1e-5)) * gain


@faulty("softmax", "gradient", grad=True)
def softmax_backward_sums_one_block(x, grad):
    weights = _normalised(np.exp(x - _top(x)))
    return weights * (grad - (weights * grad)[..., :256].sum(-1, keepdims=True))
