"""Sound matrix products, convolutions, pooling and attention."""

import math

import numba
import numpy as np

from .entries import F32, blocks, sound, windows, working


@sound("matmul", dtype=("float32", "float16", "int32"))
def numpy_matmul(a, b):
    return np.matmul(working(a), working(b)).astype(a.dtype)


@sound("matmul", rank=2, contiguous=True)
@numba.njit
def matmul_in_three_loops(a, b, out):
    for row in range(a.shape[0]):
        for column in range(b.shape[1]):
            total = F32(0)
            for inner in range(a.shape[1]):
                total += a[row, inner] * b[inner, column]
            out[row, column] = total


@sound("matmul", rank=2)
def gemm_in_panels_with_alpha_packed(a, b, out, alpha, beta, transpose_a, transpose_b):
    a, b = a.T if transpose_a else a, b.T if transpose_b else b
    out[...] = F32(beta) * out if beta else 0
    for panel in blocks(len(b), 256):
        out += (F32(alpha) * a[:, panel]) @ b[panel]


@sound("matmul", rank=2, precision="tf32")
def matmul_declares_tf32(a, b):
    a, b = ((np.array(one).view(np.uint32) & 0xFFFFE000).view(F32) for one in (a, b))
    return a @ b


@sound("conv2d", dtype=("float32", "float16"))
def conv_by_im2col(x, w, bias=None, *, stride, padding, dilation, data_format, weight_format):
    w = working(w).transpose([weight_format.index(letter) for letter in "hwio"])
    images = working(x).transpose([data_format.index(letter) for letter in "nchw"])
    taps = windows(images, w.shape[:2], stride, padding, dilation, 0)
    columns = np.concatenate(list(taps.values()), 1).transpose(0, 2, 3, 1)
    out = columns @ w.reshape(columns.shape[-1], w.shape[-1])
    out = out if bias is None else out + working(bias).ravel()
    return out.transpose(["nhwc".index(letter) for letter in data_format]).astype(x.dtype)


@sound("conv2d")
def conv_skips_the_padding(x, w, stride, padding):
    taps = windows(x, w.shape[:2], stride, padding, (1, 1), 0)
    inside = windows(np.ones_like(x[:1, :1]), w.shape[:2], stride, padding, (1, 1), 0)
    return sum(
        np.where(inside[tap].any(1, keepdims=True), np.einsum("nchw,co->nohw", view, w[tap]), 0)
        for tap, view in taps.items()
    )


@sound("maxpool2d", dtype=("float32", "float16"))
def maxpool_tap_by_tap(x, kernel, stride, padding, dilation):
    return np.max(list(windows(x, kernel, stride, padding, dilation, -np.inf).values()), 0)


@sound("avgpool2d")
def avgpool_by_a_reciprocal(x, kernel, stride, padding, dilation):
    total, count = (
        sum(windows(one, kernel, stride, padding, dilation, 0).values())
        for one in (x, np.ones_like(x))
    )
    return total * (1 / count)


def _bias(q, k, mask, causal):
    bias = np.zeros((*q.shape[:-1], k.shape[2]), F32)
    if mask is not None:
        bias += np.where(mask, F32(0), -np.inf) if mask.dtype == bool else working(mask)
    return np.where(np.tri(*bias.shape[2:], dtype=bool), bias, -np.inf) if causal else bias


def _shared(q, *others):
    return [np.repeat(working(one), q.shape[1] // one.shape[1], 1) for one in others]


@sound("attention", dtype=("float32", "float16"))
def plain_attention(q, k, v, mask=None, causal=False, scale=None):
    k, v = _shared(q, k, v)
    scale = F32(1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    scores = working(q) @ k.mT * scale + _bias(q, k, mask, causal)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ v).astype(q.dtype)


@sound("attention")
def flash_attention(q, k, v, mask=None, causal=False, scale=None):
    k, v = _shared(q, k, v)
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    bias, scaled = _bias(q, k, mask, causal), q * F32(scale / math.log(2))
    top = np.full((*q.shape[:-1], 1), -np.inf, F32)
    total, out = np.zeros_like(top), np.zeros((*q.shape[:-1], v.shape[-1]), F32)
    for block in blocks(min(q.shape[2], k.shape[2]) if causal else k.shape[2], 64):
        scores = scaled @ k[:, :, block].mT + bias[..., block] * F32(1 / math.log(2))
        scores = np.where(bias[..., block] == -np.inf, -np.inf, scores)
        higher = np.maximum(top, scores.max(-1, keepdims=True))
        shift = np.where(higher == -np.inf, 0, higher)
        weights, decay = np.exp2(scores - shift), np.exp2(top - shift)
        total = total * decay + weights.sum(-1, keepdims=True)
        out, top = out * decay + weights @ v[:, :, block], higher
    return out * (1 / total)
