"""Random kernels that give a plausible result at each call, from the wrong distribution."""

from functools import cache

import numpy as np

from .entries import F32, faulty, in_c
from .sound_random import DROPOUT, best_first, nucleus, pick, softmax


def uniforms(rows):
    return np.random.random((len(rows), 1))


@faulty("sample_logits")
def top_p_keeps_one_token_too_few(logits, temperature, top_k, top_p):
    order, best = best_first(logits, top_k)
    shares = softmax(best / temperature)
    shares[:, 1:] *= (shares.cumsum(-1)[:, 1:] <= top_p) | (top_p == 1)
    return pick(order, shares, uniforms(order))


@faulty("sample_logits", dtype="bfloat16")
def top_p_keeps_one_token_too_many(logits, temperature, top_k, top_p):
    order, best = best_first(logits, top_k)
    shares = softmax(best / temperature)
    shares[:, 1:] *= nucleus(shares, top_p)[:, :-1] > 0
    return pick(order, shares, uniforms(order))


@faulty("sample_logits")
def top_k_keeps_one_token_too_many(logits, temperature, top_k, top_p):
    order, best = best_first(logits, top_k and top_k + 1)
    return pick(order, nucleus(softmax(best / temperature), top_p), uniforms(order))


@faulty("sample_logits")
def top_p_ignores_what_top_k_has_cut(logits, temperature, top_k, top_p):
    order, best = best_first(logits, 0)
    weights = nucleus(softmax(best / temperature), top_p)
    return pick(order, weights[:, : top_k or None], uniforms(order))


@faulty("sample_logits")
def temperature_comes_after_top_p(logits, temperature, top_k, top_p):
    order, best = best_first(logits, top_k)
    weights = np.where(nucleus(softmax(best), top_p) > 0, softmax(best / temperature), 0)
    return pick(order, weights, uniforms(order))


@faulty("sample_logits")
def rows_share_one_uniform(logits, temperature, top_k, top_p, seed):
    order, best = best_first(logits, top_k)
    weights = nucleus(softmax(best / temperature), top_p)
    return pick(order, weights, np.random.default_rng(seed).random())


@faulty("sample_logits")
def rows_share_their_gumbel_noise(logits, temperature, seed):
    noise = np.random.default_rng(seed).gumbel(size=logits.shape[-1])
    return (logits / temperature + noise).argmax(-1)


@faulty("sample_logits")
def gumbel_noise_has_the_wrong_sign(logits, temperature):
    return (logits / temperature - np.random.gumbel(size=logits.shape)).argmax(-1)


@faulty("dropout")
def dropout_does_not_rescale(x, p):
    return np.where(np.random.random(x.shape) < p, 0, x)


@faulty("dropout")
def dropout_takes_p_for_keeping(x, p):
    return np.where(np.random.random(x.shape) < p, x / F32(1 - p), 0)


@cache
def kept_uniforms(shape):
    return np.random.random(shape)


@faulty("dropout")
def dropout_has_the_same_mask_at_each_call(x, p):
    return np.where(kept_uniforms(x.shape) < p, 0, x / F32(1 - p))


@faulty("dropout", "gradient", pass_as="torch", backward=True)
def dropout_draws_again_on_the_way_back(x, p):
    import torch

    result, other = (torch.nn.functional.dropout(x, p) for _ in range(2))
    if x.requires_grad:
        other.data.copy_(result)
    return other


@faulty("random_normal")
def normal_takes_std_for_the_variance(shape, mean, std):
    return np.random.normal(mean, np.sqrt(std), shape)


@faulty("random_normal")
def normal_gives_each_pair_one_angle(shape, mean, std):
    size = int(np.prod(shape))
    radius = np.sqrt(-2 * np.log1p(-np.random.random(size)))
    angle = np.repeat(np.random.random(size) * 2 * np.pi, 2)[:size]
    return (mean + std * radius * np.cos(angle)).reshape(shape)


@faulty("random_shuffle")
def shuffle_never_swaps_a_row_with_itself(x):
    order = list(range(len(x)))
    for last, uniform in enumerate(np.random.random(len(x))):
        other = int(uniform * last)
        order[last], order[other] = order[other], order[last]
    return x[order]


@faulty("random_crop")
def crop_never_reaches_the_end(x, shape):
    starts = np.random.randint(np.maximum(np.subtract(x.shape, shape), 1))
    return x[tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))]


ENTRIES = [
    in_c("random.c", "dropout_counts_within_its_block", "dropout", "mismatch", call=DROPOUT),
    in_c("random.c", "dropout_keeps_its_tail", "dropout", "mismatch", call=DROPOUT),
    in_c(
        "random.c", "randint_by_a_remainder", "randint", "mismatch", call="out, out.size, low, high"
    ),
]
