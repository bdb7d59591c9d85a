"""Sound float32 kernels that are held to a NumPy reference, and go another way than it does."""

import math

import numpy as np

from . import references
from .entries import F32, blocks, in_order, row_max, row_mean, row_sum, sound


def _product_in_order(x, w):
    return in_order(x[:, None] * w.T)


@sound(references.gated_mlp, input=references.GATED_MLP)
def gated_mlp_in_slabs_of_hidden_units(x, gate, up, down):
    result = np.zeros((len(x), down.shape[1]), F32)
    for slab in blocks(len(down), 256):
        opened = x @ gate[:, slab]
        result += opened * (x @ up[:, slab]) * (1 / (1 + np.exp(-opened))) @ down[slab]
    return result


@sound(references.add_and_norm, input=("m,n", "m,n", "n"), min_size=1)
def add_and_norm_from_left_to_right(x, residual, gain):
    total = x + residual
    factor = 1 / np.sqrt(in_order(total * total) * F32(1 / x.shape[1]) + F32(1e-6))
    return total * factor[:, None] * gain, total


@sound(references.capped_attention, input=references.HEAD, min_size=1)
def capped_attention_in_base_two_divides_last(q, k, v):
    scores = np.tanh(q * F32(1 / 120) @ k.T) * F32(30 * math.log2(math.e))
    weights = np.exp2(scores - row_max(scores))
    return weights @ v / row_sum(weights)


@sound(references.cosine_similarity, input=("m,n:0.01..8", "m,n:-8..-0.01"), min_size=1)
def cosine_similarity_of_normalised_rows(x, y):
    x, y = (one / np.sqrt(in_order(one * one))[:, None] for one in (x, y))
    return in_order(x * y)


@sound(references.tanh_slope, input=("n",))
def tanh_slope_from_tanh(x):
    return 1 - np.square(np.tanh(x))


@sound(references.softplus, input=("n",))
def softplus_from_the_magnitude(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@sound(references.cubic, input=("n:-100..100",))
def cubic_by_horner(x):
    return ((F32(0.3) * x - F32(1.7)) * x + F32(0.9)) * x + F32(2.1)


@sound(references.int8_codes, input=("m,n",), finite=True, min_size=1)
def int8_codes_by_the_inverse_scale(x):
    return np.rint(x * (127 / np.maximum(row_max(abs(x)), F32(1e-8)))).astype(np.int8)


@sound(references.int8_codes, input=("m,n",), finite=True, min_size=1)
def int8_codes_round_halves_away_from_zero(x):
    steps = x / (np.maximum(row_max(abs(x)), F32(1e-8)) / 127)
    return np.trunc(steps + np.copysign(F32(0.5), steps)).astype(np.int8)


@sound(references.on_a_grid, input=("n:-100..100",))
def grid_by_tens(x):
    return np.rint(x * 10) / 10


@sound(references.bucket, input=("n:-4..4",))
def bucket_by_one_multiply_and_add(x):
    return np.floor(x * 5 + 20).astype(np.int32)


@sound(references.best_expert, input=references.ROUTER)
def router_lets_the_last_of_a_tie_win(x, w):
    return w.shape[1] - 1 - _product_in_order(x, w)[:, ::-1].argmax(1)


@sound(references.two_best_gates, input=references.ROUTER)
def router_takes_the_maximum_twice(x, w):
    logits, rows = _product_in_order(x, w), np.arange(len(x))
    first = logits.argmax(1)
    top = logits[rows, first]
    logits[rows, first] = -np.inf
    second = logits.argmax(1)
    ratio, gates = np.exp(logits[rows, second] - top), np.zeros_like(logits)
    gates[rows, first], gates[rows, second] = 1 / (1 + ratio), ratio / (1 + ratio)
    return gates


@sound(references.above_the_mean, input=("m,n:-100..100",), min_size=1)
def threshold_compares_with_the_sum(x):
    return np.where(x * F32(x.shape[1]) > in_order(x)[:, None], x, 0)


@sound(references.above_the_mean, input=("m,n:-100..100",), min_size=1)
def threshold_compares_a_centred_row_with_zero(x):
    return x * (x - row_mean(x) > 0)


@sound(references.biased_gelu, input=("m,n", "n"), finite=True, needs="scipy")
def biased_gelu_by_the_complementary_function(x, bias):
    from scipy.special import erfc

    total = x + bias
    return total / 2 * erfc(total * F32(-math.sqrt(0.5)))


@sound(references.entropy, input=("m,n:-100..100",), min_size=1, needs="scipy")
def entropy_from_two_sums(logits):
    shifted = logits - row_max(logits)
    weights = np.exp(shifted)
    return np.log(weights.sum(1)) - (weights * shifted).sum(1) / weights.sum(1)


@sound(references.moving_average, input=("n:-100..100",), max_size=2048)
def moving_average_by_doubling(x):
    state = x * F32(0.1)
    for power in range(x.size.bit_length()):
        state[2**power :] += state[: -(2**power)] * F32(0.9 ** (2**power))
    return state


@sound(references.bell, input=("n",), finite=True, max_size=2048)
def bell_with_folded_constants(x):
    return np.exp2(x * x * F32(-0.5 * math.log2(math.e))) * F32(math.tau**-0.5)
