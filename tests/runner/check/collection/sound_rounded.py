"""Sound kernels that round, underflow or overflow at steps which the references do not take."""

import numpy as np

from .entries import F32, blocks, sound


def _half(x):
    return x.astype(np.float16).astype(F32)


def _scores(q, k, causal):
    scores = q @ np.repeat(k, q.shape[1] // k.shape[1], 1).mT * F32(q.shape[3] ** -0.5)
    return np.where(np.tri(*scores.shape[2:], dtype=bool) | (not causal), scores, -np.inf)


@sound("attention", precision="float16")
def attention_rounds_its_normalised_weights(q, k, v, causal):
    scores = _scores(_half(q), _half(k), causal)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    values = np.repeat(_half(v), q.shape[1] // v.shape[1], 1)
    return _half(weights / weights.sum(-1, keepdims=True)) @ values


@sound("attention", finite=True)
def attention_stays_normalised_at_every_block(q, k, v, causal):
    scores, v = _scores(q, k, causal), np.repeat(v, q.shape[1] // v.shape[1], 1)
    top = np.full((*q.shape[:3], 1), -np.inf, F32)
    total, result = np.zeros_like(top), np.zeros((*q.shape[:3], v.shape[3]), F32)
    for block in blocks(k.shape[2], 16):
        higher = np.maximum(top, scores[..., block].max(-1, keepdims=True))
        earlier, weights = total * np.exp(top - higher), np.exp(scores[..., block] - higher)
        top, total = higher, earlier + weights.sum(-1, keepdims=True)
        result = result * (earlier * (1 / total)) + weights * (1 / total) @ v[:, :, block]
    return result


@sound("log_softmax")
def log_softmax_by_a_chain_of_logaddexp(x, axis):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


@sound("tanh", grad=True)
def tanh_backward_by_cosh(x, grad):
    return grad / np.cosh(x) ** 2


@sound("silu", grad=True)
def silu_backward_term_by_term(x, grad):
    gate = 1 / (1 + np.exp(-x))
    return grad * gate + grad * x * gate * (1 - gate)


@sound("reduce_variance", grad=True)
def variance_backward_scales_its_gradient_first(x, grad):
    return (x - x.mean()) * (grad * F32(2 / max(x.size, 1)))


@sound("rms_norm", grad=True, rank=2)
def rms_norm_backward_cubes_its_factor(x, gain, grad):
    factor, scaled = 1 / np.sqrt((x * x).mean(1, keepdims=True) + F32(1e-5)), grad * gain
    grad_x = factor * scaled - x * factor**3 * (scaled * x).mean(1, keepdims=True)
    return grad_x, (grad * x * factor).sum(0)
