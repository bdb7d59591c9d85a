"""Sound softmaxes, reductions, scans and norms. Unless they say so, they compute in float32."""

import math

import numba
import numpy as np

from .entries import F32, HALVES, as_rows, blocks, in_order, sound, working

LOG2_E = F32(1 / math.log(2))


def _top(x):
    return x.max(-1, keepdims=True, initial=-np.inf)


@sound("softmax", dtype=("float32", "float64", *HALVES))
def softmax_in_three_passes(x, axis):
    weights = np.exp(working(x) - working(x).max(axis, keepdims=True))
    return (weights / weights.sum(axis, keepdims=True)).astype(x.dtype)


@sound("softmax")
def softmax_by_exp2_and_a_reciprocal(x):
    weights = np.exp2(x * LOG2_E - _top(x) * LOG2_E)
    return weights * (1 / in_order(weights))[..., None]


@sound("softmax")
def softmax_by_logsumexp(x):
    return np.exp(x - (_top(x) + np.log(np.exp(x - _top(x)).sum(-1, keepdims=True))))


@sound("softmax", rank=2)
def softmax_in_plain_python(x):
    out = np.empty(x.shape, x.dtype)
    for index, row in enumerate(x.tolist()):
        top = max(row)
        weights = [math.exp(min(value - top, 0.0)) if value == value else value for value in row]
        total = math.fsum(weights)
        out[index] = [weight / total for weight in weights]
    return out


@sound("log_softmax")
def log_softmax_subtracts_logsumexp(x):
    return x - (_top(x) + np.log(in_order(np.exp(x - _top(x))))[..., None])


@sound("reduce_sum", dtype=("float32", "float64", *HALVES))
def sequential_sum(x, axis):
    return in_order(as_rows(x, axis)).astype(x.dtype)


@sound("reduce_sum", dtype=("float32", "int8", "int32", "int64"))
def pairwise_sum(x, axis, keepdims):
    return np.sum(x, axis, keepdims=keepdims)


@sound("reduce_sum", rank=1, dtype="int64")
def sum_in_python_integers(x):
    return np.int64(sum(x.tolist()))


@sound("reduce_sum")
def sum_in_sixteen_lanes_from_the_right(x, axis):
    rows = as_rows(x, axis)[..., ::-1]
    return in_order(np.stack([in_order(rows[..., lane::16]) for lane in range(16)], -1))


@sound("reduce_sum", rank=1, contiguous=True)
@numba.njit
def kahan_sum(x):
    total = lost = F32(0)
    for value in x:
        grown = total + (value - lost)
        lost = (grown - total) - (value - lost) if np.isfinite(grown) else F32(0)
        total = grown
    return total


@sound("reduce_mean", dtype=("float32", "float16"))
def mean_of_scaled_terms(x, axis):
    rows = as_rows(x, axis)
    return in_order(rows * F32(1 / rows.shape[-1])).astype(x.dtype)


@sound("reduce_mean", rank=1, contiguous=True, finite=True)
@numba.njit
def running_mean(x):
    mean = F32(0)
    for count, value in enumerate(x):
        mean += (value - mean) / F32(count + 1)
    return mean


@sound("reduce_variance", dtype=("float32", "float64"))
def variance_in_two_passes(x, axis):
    rows = as_rows(x, axis)
    gap = rows - (in_order(rows) / rows.shape[-1])[..., None]
    return in_order(gap * gap) / rows.shape[-1]


@numba.njit
def _welford(row):
    mean = spread = F32(0)
    for count, value in enumerate(row):
        gap = value - mean
        mean += gap / F32(count + 1)
        spread += gap * (value - mean)
    return mean, spread / F32(len(row))


@sound("reduce_variance", rank=1, contiguous=True)
def welford_variance(x):
    return F32(_welford(x)[1])


@sound("reduce_max", dtype=("float32", "bfloat16", "int64"))
def blocked_max(x, axis):
    rows = as_rows(x, axis)
    tops = [rows[..., block].max(-1) for block in blocks(rows.shape[-1], 1024)]
    return np.max(tops, 0).astype(x.dtype)


@sound("argmax", dtype=("float32", "int32"))
def numpy_argmax(x, axis, keepdims):
    return np.argmax(x, axis, keepdims=keepdims)


@sound("reduce_logsumexp")
def logsumexp_two_at_a_time(x, axis):
    return np.logaddexp.reduce(as_rows(x, axis), -1)


@sound("cumsum", dtype=("float32", "float16", "int32"))
def cumsum_by_doubling(x, axis, exclusive, reverse):
    step = -1 if reverse else 1
    dtype = np.int64 if x.dtype.kind == "i" else x.dtype
    rows = np.moveaxis(working(x.astype(dtype)), axis, -1)[..., ::step].copy()
    if exclusive:
        rows = np.concatenate([np.zeros_like(rows[..., :1]), rows[..., :-1]], -1)
    for power in range(rows.shape[-1].bit_length()):
        rows[..., 2**power :] = rows[..., 2**power :] + rows[..., : -(2**power)]
    return np.moveaxis(rows[..., ::step], -1, axis).astype(dtype)


@sound("layer_norm", dtype=("float32", "float16"))
def layer_norm_in_two_passes(x, gain, bias=None, epsilon=1e-5):
    gap = working(x) - (in_order(working(x)) / x.shape[-1])[..., None]
    scale = 1 / np.sqrt(in_order(gap * gap) / x.shape[-1] + F32(epsilon))
    return (gap * scale[..., None] * gain + (0 if bias is None else bias)).astype(x.dtype)


@sound("layer_norm", rank=2, contiguous=True)
def layer_norm_by_welford_with_a_folded_shift(x, gain, bias, out):
    for row, target in zip(x, out, strict=True):
        mean, variance = map(F32, _welford(row))
        scale = 1 / np.sqrt(variance + F32(1e-5))
        target[:] = (row * scale - mean * scale) * gain + bias


@sound("rms_norm", dtype=("float32", "bfloat16"))
def rms_norm_scales_its_gain_first(x, gain, epsilon):
    scale = (in_order(np.square(working(x))) / x.shape[-1] + F32(epsilon)) ** F32(-0.5)
    return (working(x) * (scale[..., None] * working(gain))).astype(x.dtype)


@sound("softmax", grad=True)
def softmax_backward(x, grad, axis):
    weights = softmax_in_three_passes(x, axis)
    return weights * grad - weights * (weights * grad).sum(axis, keepdims=True)


@sound("layer_norm", grad=True, rank=2)
def layer_norm_backward(x, gain, bias, grad):
    gap = x - x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt(np.square(gap).mean(-1, keepdims=True) + F32(1e-5))
    scaled = grad * gain
    by_variance = (scaled * gap).mean(-1, keepdims=True) * scale * scale * scale
    grad_x = scaled * scale - gap * by_variance - scaled.mean(-1, keepdims=True) * scale
    return grad_x, (grad * gap * scale).sum(0), grad.sum(0)


@sound("reduce_max", grad=True)
def max_backward_shares_among_ties(x, grad):
    winners = x == x.max()
    return (winners * grad / winners.sum()).astype(x.dtype)
