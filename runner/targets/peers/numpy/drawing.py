"""The random ops in NumPy, on its default generator."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, unmapped


def _seeded(recipe: Callable[..., Any]) -> Staged:
    """The generator is made beforehand, as a program makes it once."""

    def prepare(*inputs: Any, seed: int | None, **args: Any) -> Thunk:
        rng = np.random.default_rng(None if seed is None else seed % 2**64)
        return partial(recipe, rng, *inputs, **args)

    return Staged(prepare)


def _as(array: Any, dtype: Any) -> Array:
    return np.asarray(array, dtypes.as_dtype(dtype) if dtype else dtypes.default_float_dtype())


def _wide(x: Array) -> Array:
    return x.astype(dtypes.working_dtype(x.dtype), copy=False)


def _dropout(rng: Any, x: Array, p: float, noise_shape: Shape | None) -> Array:
    is_kept = rng.random(x.shape if noise_shape is None else noise_shape, np.float32) >= p
    return _as(_wide(x) * is_kept * (1 / (1 - p) if p < 1 else 0), x.dtype)


def _uniform(rng: Any, shape: Shape, low: Any, high: Any, dtype: str | None) -> Array:
    if dtype and dtypes.as_dtype(dtype) in dtypes.INTEGERS:
        return rng.integers(int(low), int(high), shape, dtype)
    return _as(rng.uniform(low, high, shape), dtype)


def _gamma(rng: Any, alpha: Array, beta: Array | None, shape: Shape, dtype: Any) -> Array:
    scale = np.ones(()) if beta is None else 1 / beta.astype(np.float64)
    size = (*shape, *np.broadcast_shapes(alpha.shape, scale.shape))
    return _as(rng.gamma(_wide(alpha), scale, size), dtype or alpha.dtype)


def _sample(
    rng: Any, logits: Array, temperature: float, top_k: int, top_p: float, temperature_last: bool
) -> Array:
    """By the largest score under Gumbel noise."""
    unmapped(temperature_last, "temperature_last for sample_logits")
    if temperature == 0:
        return _wide(logits).argmax(-1)
    scores = _wide(logits) / temperature
    if 0 < top_k < scores.shape[-1]:
        scores[scores < np.partition(scores, -top_k)[..., -top_k, None]] = -np.inf
    scores -= scores.max(-1, keepdims=True)
    if top_p < 1:
        falling = np.sort(scores)[..., ::-1]
        sums = np.exp(falling).cumsum(-1)
        last = (sums >= top_p * sums[..., -1:]).argmax(-1, keepdims=True)
        scores[scores < np.take_along_axis(falling, last, -1)] = -np.inf
    return (scores + rng.gumbel(size=scores.shape)).argmax(-1)


_DRAWS: dict[str, Callable[..., Any]] = {
    "dropout": _dropout,
    "random_uniform": _uniform,
    "randint": lambda rng, dtype, **args: _uniform(rng, dtype=dtype or "int64", **args),
    "random_normal": lambda rng, shape, mean, std, dtype: _as(rng.normal(mean, std, shape), dtype),
    "random_exponential": lambda rng, shape, rate, dtype: _as(
        rng.exponential(1 / rate, shape), dtype
    ),
    "random_bernoulli": lambda rng, shape, p, dtype: _as(rng.random(shape) < p, dtype),
    "bernoulli": lambda rng, p: _as(rng.random(p.shape) < _wide(p), p.dtype),
    "random_gamma": _gamma,
    "random_poisson": lambda rng, rate, shape, dtype: _as(
        rng.poisson(_wide(rate), (*shape, *rate.shape)), dtype or rate.dtype
    ),
    "random_shuffle": lambda rng, x: rng.permutation(x),
    "sample_logits": _sample,
}
RECIPES: Recipes = {name: _seeded(recipe) for name, recipe in _DRAWS.items()}
