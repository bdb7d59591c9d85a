"""The random ops in PyTorch. They draw from its global generator, and leave the seed unused."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Shape
from nd4py.runner.targets.peers.recipes import Recipes, lacks


def _empty(shape: Shape, dtype: str | None) -> Tensor:
    name = dtype or dtypes.default_float_dtype().name
    lacks(name in ("uint16", "uint32"), f"draws in {name}")
    return torch.empty(shape, dtype=getattr(torch, name))


def _uniform(shape: Shape, low: Any, high: Any, dtype: str | None, seed: Any) -> Tensor:
    out = _empty(shape, dtype)
    return out.uniform_(low, high) if out.is_floating_point() else out.random_(int(low), int(high))


def _sample(logits: Tensor, temperature: float, top_k: int, top_p: float, seed: Any) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1)
    scores, order = logits.reshape(-1, logits.shape[-1]).float() / temperature, None
    if 0 < top_k < scores.shape[-1]:
        scores, order = scores.topk(top_k)
    elif top_p < 1:
        scores, order = scores.sort(descending=True)
    shares = scores.softmax(-1)
    if top_p < 1:
        shares[:, 1:].masked_fill_(shares.cumsum(-1)[:, :-1] >= top_p, 0)
    drawn = torch.multinomial(shares, 1)
    return (drawn if order is None else order.gather(-1, drawn)).reshape(logits.shape[:-1])


def _multinomial(weights: Tensor, num_samples: int, seed: Any) -> Tensor:
    drawn = torch.multinomial(weights.reshape(-1, weights.shape[-1]), num_samples, replacement=True)
    return drawn.reshape(*weights.shape[:-1], num_samples)


RECIPES: Recipes = {
    "dropout": lambda x, p, seed: functional.dropout(x, p),
    "random_uniform": _uniform,
    "randint": lambda dtype, **args: _uniform(dtype=dtype or "int64", **args),
    "random_normal": lambda shape, mean, std, dtype, seed: _empty(shape, dtype).normal_(mean, std),
    "random_exponential": lambda shape, rate, dtype, seed: _empty(shape, dtype).exponential_(rate),
    "random_bernoulli": lambda shape, p, dtype, seed: _empty(shape, dtype).bernoulli_(p),
    "bernoulli": lambda p, seed: torch.bernoulli(p),
    "random_poisson": lambda rate, shape, seed: torch.poisson(rate.expand((*shape, *rate.shape))),
    "random_shuffle": lambda x, seed: x[torch.randperm(len(x), device=x.device)],
    "sample_logits": _sample,
    "multinomial": _multinomial,
}
