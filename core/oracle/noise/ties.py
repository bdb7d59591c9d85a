"""Positions by rank, in a noisy run: any order among equal values is valid."""

from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.noise.model import Noise

# The kernel's indices may be the first of a sorted order, its last, or its last in reverse.
WAYS_TO_FOLLOW = 3


def argsort(noise: Noise, x: Array, axis: int | None = -1, *others: Any, **options: Any) -> Array:
    if x.dtype.kind in "iu" and any((*others, *options.values())):
        return np.argsort(x, axis, *others, **options)  # Integers are sorted stably to group them.
    x, axis = (x.ravel(), -1) if axis is None else (x, axis)
    return np.lexsort((_precedence(noise, x.shape, axis), x), axis)


def argpartition(noise: Noise, x: Array, kth: Any, axis: int | None = -1, **_: Any) -> Array:
    """`np.argpartition` in a noisy run. The kernel may give a sorted answer, or NumPy's own."""
    return argsort(noise, x, axis) if noise.number % 4 < 3 else np.argpartition(x, kth, axis)


def argmax(noise: Noise, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    return _among_equals(noise, x, np.max(x, axis, keepdims=True), axis, keepdims)


def argmin(noise: Noise, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    return _among_equals(noise, x, np.min(x, axis, keepdims=True), axis, keepdims)


def _among_equals(noise: Noise, x: Array, best: Array, axis: int | None, keepdims: bool) -> Array:
    shape = (x.size,) if axis is None else x.shape
    precedence = _precedence(noise, shape, axis or 0).reshape(x.shape)
    is_best = (x == best) | (x != x)
    return np.argmin(np.where(is_best, precedence, np.inf), axis, keepdims=keepdims)


def _precedence(noise: Noise, shape: tuple[int, ...], axis: int) -> Array:
    """Which of two equal values comes first: at random, unless the kernel's indices say."""
    noise.has_chosen = True
    precedence = np.moveaxis(noise.rng.random(shape), axis, -1)
    rows, length = precedence.shape[:-1], precedence.shape[-1]
    for chosen in noise.chosen:
        if chosen.ndim == len(shape):
            chosen = np.moveaxis(chosen, axis, -1)
        if chosen.shape[:-1] != rows and chosen.size == np.prod(rows):
            chosen = chosen.reshape(*rows, 1)
        chosen = np.atleast_1d(chosen)
        if chosen.shape[:-1] == rows and ((chosen >= 0) & (chosen < length)).all():
            order = np.arange(chosen.shape[-1])
            ways = order - len(order), order + 1, len(order) - order
            np.put_along_axis(precedence, chosen, ways[noise.number % WAYS_TO_FOLLOW], -1)
            break
    return np.moveaxis(precedence, -1, axis)
