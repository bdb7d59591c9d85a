"""Every window of an array side by side, and the way back. References stand on these."""

from math import prod

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.conv_pool.geometry import Geometry
from nd4py.core.oracle.sums import sum_of_terms


def windows(x: Array, geometry: Geometry, fill: float = 0) -> Array:
    """`[tap, batch, channel, *out]`: what each tap reads, with `fill` in the padding."""
    shape = (prod(geometry.window.kernel), *x.shape[:2], *geometry.out)
    stacked = np.full_like(x, fill, shape=shape, order="C")
    for tap, (_, outputs, inputs) in enumerate(geometry.taps()):
        stacked[(tap, *outputs)] = x[inputs]
    return stacked


def overlap_add(stacked: Array, geometry: Geometry) -> Array:
    """The adjoint of `windows`: each entry is added where its tap would read."""

    def added(terms: Array) -> Array:
        x = np.zeros((*terms.shape[1:3], *geometry.size), terms.dtype)
        for layer, (_, outputs, inputs) in zip(terms, geometry.taps(), strict=True):
            x[inputs] += layer[outputs]
        return x

    return sum_of_terms(added, stacked)


def lowest(x: Array) -> float:
    """A fill that never exceeds an element."""
    return np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf


def maxima(x: Array, geometry: Geometry) -> Array:
    """A mask over `windows`: the taps inside `x` that hold their window's maximum, or NaN."""
    stacked = windows(x, geometry, lowest(x))
    inside = windows(np.ones((1, 1, *geometry.size), bool), geometry)
    return inside & ((stacked == stacked.max(0)) | (stacked != stacked))


def first_maxima(x: Array, geometry: Geometry) -> Array:
    wins = maxima(x, geometry)
    return wins & (wins.cumsum(0) == 1)
