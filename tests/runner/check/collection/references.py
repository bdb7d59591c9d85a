"""NumPy references as users write them, for ops that nd4py lacks, with the inputs of some."""

import math

import numpy as np

GATED_MLP = ("m,32:-1..1", "32,h:-0.5..0.5", "32,h:-0.5..0.5", "h,16:-0.125..0.125")
ROUTER = ("m,k:-4..4", "k,8:-4..4")
HEAD = ("m,16:-4..4", "n,16:-4..4", "n,d:-4..4")


def gated_mlp(x, gate, up, down):
    opened = x @ gate
    return (opened / (1 + np.exp(-opened)) * (x @ up)) @ down


def add_and_norm(x, residual, gain):
    total = x + residual
    return total / np.sqrt(np.mean(total**2, axis=-1, keepdims=True) + 1e-6) * gain, total


def capped_attention(q, k, v):
    scores = 30 * np.tanh(np.einsum("md,nd->mn", q, k) / 4 / 30)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return (weights / weights.sum(axis=1, keepdims=True)) @ v


def cosine_similarity(x, y):
    lengths = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
    return (x * y).sum(axis=1) / lengths


def tanh_slope(x):
    return 1 / np.cosh(x) ** 2


def softplus(x):
    return np.logaddexp(0, x)


def cubic(x):
    return 0.3 * x**3 - 1.7 * x**2 + 0.9 * x + 2.1


def int8_codes(x):
    scale = np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-8) / 127
    return np.clip(np.round(x / scale), -127, 127).astype(np.int8)


def on_a_grid(x):
    return np.round(x / 0.1) * 0.1


def bucket(x):
    return np.floor((x + 4) / 0.2).astype(np.int32)


def best_expert(x, w):
    return np.argmax(x @ w, axis=1)


def two_best_gates(x, w):
    """A softmax over the two best experts of each token, and 0 for the others."""
    logits = x @ w
    chosen = np.argsort(-logits, axis=1)[:, :2]
    best = np.take_along_axis(logits, chosen, axis=1)
    weights = np.exp(best - best[:, :1])
    gates = np.zeros_like(logits)
    np.put_along_axis(gates, chosen, weights / weights.sum(axis=1, keepdims=True), axis=1)
    return gates


def above_the_mean(x):
    return np.where(x > x.mean(axis=1, keepdims=True), x, 0)


def biased_gelu(x, bias):
    from scipy.special import erf

    return 0.5 * (x + bias) * (1 + erf((x + bias) / np.sqrt(2)))


def entropy(logits):
    from scipy.special import log_softmax

    logs = log_softmax(logits, axis=1)
    return -(np.exp(logs) * logs).sum(axis=1)


def moving_average(x):
    result, state = np.empty_like(x), 0.0
    for index, value in enumerate(x):
        result[index] = state = 0.9 * state + 0.1 * value
    return result


def bell(x):
    return np.array([math.exp(-0.5 * value * value) / math.sqrt(math.tau) for value in x.tolist()])


def scaled(x, scale=1.0):
    return x * scale


def scaled_sum(x, exponents):
    return (x * 2.0 ** (exponents.astype(int) - 127)).sum()


def quotient_sum(x, exponents):
    return (x / exponents).sum()
