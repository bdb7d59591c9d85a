"""Sound random kernels, each with another source of randomness or another valid choice."""

import numpy as np

from .entries import F32, in_c, sound, working

OWN = np.random.default_rng(1)


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def best_first(logits, top_k):
    """The `top_k` likeliest tokens and their logits. Of tokens that tie, the first is kept."""
    order = np.argsort(-working(logits), -1, stable=True)[:, : top_k or None]
    return order, np.take_along_axis(working(logits), order, -1)


def nucleus(shares, top_p):
    is_cut = shares.cumsum(-1) - shares >= top_p
    return np.where(is_cut & (top_p < 1), 0, shares)


def pick(order, weights, uniform):
    sums = weights.cumsum(-1, dtype=np.float64)
    return order[np.arange(len(order)), (sums > uniform * sums[:, -1:]).argmax(-1)]


@sound("sample_logits")
def sample_by_the_running_sum(logits, temperature, top_k, top_p, seed):
    order, best = best_first(logits, top_k)
    weights = nucleus(softmax(best / temperature), top_p)
    return pick(order, weights, np.random.default_rng(seed).random((len(order), 1)))


@sound("sample_logits", args={"temperature_last": True})
def sample_with_the_temperature_last(logits, temperature, top_k, top_p):
    order, best = best_first(logits, top_k)
    weights = np.where(nucleus(softmax(best), top_p) > 0, softmax(best / temperature), 0)
    return pick(order, weights, OWN.random((len(order), 1))).astype(np.int32)


@sound("sample_logits", dtype="bfloat16", pass_as="torch")
def sample_by_a_race_in_bfloat16(logits, temperature, top_k, top_p):
    """Every step is rounded, all that tie with the k-th are kept, and the sum rises."""
    import torch

    rising, order = (logits / temperature).sort()
    if top_k:
        rising = rising.masked_fill(rising < rising[:, -top_k, None], -torch.inf)
    is_cut = rising.softmax(-1).cumsum(-1) <= 1 - top_p
    is_cut[:, -1] = False
    shares = rising.masked_fill(is_cut, -torch.inf).softmax(-1)
    return order.gather(-1, torch.multinomial(shares, 1))[:, 0]


@sound("sample_logits")
def sample_by_gumbel_noise(logits, temperature):
    return (logits / temperature + np.random.gumbel(size=logits.shape).astype(F32)).argmax(-1)


@sound("dropout")
def dropout_by_the_global_generator(x, p):
    return np.asarray(x * (np.random.random(x.shape) >= p) / F32(1 - p), F32)


@sound("dropout", dtype="bfloat16", pass_as="torch", backward=True)
def dropout_by_coarse_uniforms(x, p):
    import torch

    return torch.where(torch.rand_like(x) > p, x / (1 - p), 0)


@sound("random_normal")
def normal_by_the_inverse_of_polar_coordinates(shape, mean, std, seed):
    first, second = np.random.default_rng(seed).random((2, *shape))
    return np.asarray(mean + std * np.sqrt(-2 * np.log1p(-first)) * np.sin(2 * np.pi * second))


@sound("random_shuffle")
def shuffle_by_random_keys(x):
    return x[np.random.random(len(x)).argsort()]


DROPOUT = "x, out, x.size, p, seed"
ENTRIES = [
    in_c("random.c", "dropout_by_a_hash", "dropout", call=DROPOUT),
    in_c("random.c", "randint_by_rejection", "randint", call="out, out.size, low, high"),
]
