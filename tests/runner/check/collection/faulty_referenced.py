"""Faulty float32 kernels that are held to a NumPy reference."""

import math

import numpy as np

from . import references
from .entries import F32, faulty, keeping_bits, row_max, row_mean, row_sum


def _gated(x, gate, up):
    opened = x @ gate
    return opened / (1 + np.exp(-opened)) * (x @ up)


def _steps(x):
    return x / (np.maximum(row_max(abs(x)), F32(1e-8)) / 127)


def _gates(logits, chosen):
    best = np.take_along_axis(logits, chosen, 1)
    weights, gates = np.exp(best - row_max(best)), np.zeros_like(logits)
    np.put_along_axis(gates, chosen, weights / row_sum(weights), 1)
    return gates


@faulty(references.gated_mlp, input=references.GATED_MLP)
def gated_mlp_is_five_percent_off_when_wide(x, gate, up, down):
    return _gated(x, gate, up) @ down * F32(1.05 if len(down) >= 4096 else 1)


@faulty(references.gated_mlp, input=references.GATED_MLP)
def gated_mlp_rounds_its_hidden_units_to_tf32(x, gate, up, down):
    return keeping_bits(_gated(x, gate, up), 10) @ down


@faulty(references.add_and_norm, input=("m,n", "m,n", "n"), min_size=1)
def add_and_norm_of_long_rows_divides_by_one_less(x, residual, gain):
    total, count = x + residual, x.shape[1] - (x.shape[1] > 1000)
    return total / np.sqrt(row_sum(total * total) / count + F32(1e-6)) * gain, total


@faulty(references.capped_attention, input=references.HEAD, min_size=1)
def capped_attention_caps_at_fifty(q, k, v):
    scores = 50 * np.tanh(q @ k.T / 200)
    weights = np.exp(scores - row_max(scores))
    return weights @ v / row_sum(weights)


@faulty(references.cosine_similarity, input=("m,n:0.01..8", "m,n:-8..-0.01"), min_size=1)
def cosine_similarity_adds_an_epsilon(x, y):
    return (x * y).sum(1) / np.sqrt((x * x).sum(1) * (y * y).sum(1) + F32(1e-5))


@faulty(references.tanh_slope, input=("n",))
def tanh_slope_is_zero_too_soon(x):
    return np.where(abs(x) > 4, 0, 1 - np.square(np.tanh(x)))


@faulty(references.softplus, input=("n",))
def softplus_by_its_definition_overflows(x):
    return np.log1p(np.exp(x))


@faulty(references.int8_codes, input=("m,n",), finite=True, min_size=1)
def int8_codes_round_up_from_two_fifths(x):
    return np.floor(_steps(x) + F32(0.6)).astype(np.int8)


@faulty(references.int8_codes, input=("m,n",), finite=True, min_size=1)
def int8_codes_truncate_in_the_tail(x):
    steps, whole = _steps(x), x.shape[1] // 64 * 64 or x.shape[1]
    return np.hstack([np.rint(steps[:, :whole]), np.trunc(steps[:, whole:])]).astype(np.int8)


@faulty(references.on_a_grid, input=("n:-100..100",))
def grid_is_two_steps_off_at_a_boundary(x):
    return (np.rint(x * 10) + F32(2) * (x * 10 % 1 == 0.5)) / 10


@faulty(references.bucket, input=("n:-4..4",))
def bucket_of_a_value_rounded_to_float16(x):
    return np.floor(x.astype(np.float16).astype(F32) * 5 + 20).astype(np.int32)


@faulty(references.best_expert, input=references.ROUTER)
def router_compares_in_bfloat16(x, w):
    return keeping_bits(x @ w, 7).argmax(1)


@faulty(references.best_expert, input=references.ROUTER)
def router_adds_up_the_places_of_a_tie(x, w):
    logits = x @ w
    return (logits == row_max(logits)) @ np.arange(w.shape[1]) % w.shape[1]


@faulty(references.two_best_gates, input=references.ROUTER)
def router_takes_the_best_of_each_half(x, w):
    logits = x @ w
    return _gates(logits, np.stack([logits[:, :4].argmax(1), 4 + logits[:, 4:].argmax(1)], 1))


@faulty(references.two_best_gates, input=references.ROUTER)
def router_keeps_every_expert_of_a_tie(x, w):
    logits = x @ w
    weights = np.exp(logits - row_max(logits)) * (logits >= np.sort(logits, 1)[:, -2:-1])
    return weights / row_sum(weights)


@faulty(references.above_the_mean, input=("m,n:-100..100",), min_size=1)
def threshold_takes_its_mean_from_a_sample(x):
    return np.where(x > row_mean(x[:, :4096]), x, 0)


@faulty(references.biased_gelu, input=("m,n", "n"), finite=True, needs="scipy")
def biased_gelu_by_tanh(x, bias):
    total = x + bias
    return total / 2 * (1 + np.tanh(F32(math.sqrt(2 / math.pi)) * (total + 0.044715 * total**3)))


@faulty(references.entropy, input=("m,n:-100..100",), min_size=1, needs="scipy")
def entropy_guards_its_logarithm_with_an_epsilon(logits):
    weights = np.exp(logits - row_max(logits))
    shares = weights / row_sum(weights)
    return -(shares * np.log(shares + F32(1e-6))).sum(1)


@faulty(references.moving_average, input=("n:-100..100",), max_size=2048)
def moving_average_forgets_after_64_steps(x):
    state = x * F32(0.1)
    for power in range(min(x.size.bit_length(), 6)):
        state[2**power :] += state[: -(2**power)] * F32(0.9 ** (2**power))
    return state


@faulty(references.bell, input=("n",), finite=True, max_size=2048)
def bell_has_a_short_constant(x):
    return np.exp(x * x / -2) * F32(0.3989)
