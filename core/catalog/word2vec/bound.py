"""How far from the reference a kernel may end that orders its sums otherwise, or fuses them.

The reference's steps are retraced with a radius around every value. A dot product near the edge
of a slot may fall into its neighbour, so a gain's radius spans all the slots within reach.
"""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.word2vec import MAX_EXP, Steps, Tables
from nd4py.core.catalog.word2vec import reference
from nd4py.core.catalog.word2vec.reference import Visit


def radii(steps: Steps, given: Tables) -> Tables:
    """The radius of each element of the four trained arrays. An untouched one has none."""
    tables = Tables(*(array.copy() for array in given))
    radius = Tables(*(np.zeros(array.shape) for array in given))
    zeros = np.zeros(tables.syn0.shape[1], tables.syn0.dtype)
    for step in reference.schedule(steps, tables):
        hidden = _mean(step.terms(tables), step.terms(radius), zeros)
        error = _Ball(zeros.copy(), np.zeros(zeros.shape))
        for visit in step.visits:
            weights = _Ball(visit.weights(tables), visit.weights(radius))
            gain = _gain(visit, hidden, weights, tables.exp_table)
            if gain is not None:
                error.add(gain, weights)
                if not tables.inference.size:
                    weights.add(gain, hidden)
        one = _Ball(zeros.dtype.type(1), 0.0)
        for row in map(_Ball, step.destinations(tables), step.destinations(radius)):
            if step.visits:
                row.add(one, error)
    return radius


class _Ball:
    """The reference's value, and how far from it a sound kernel's may be."""

    def __init__(self, value: Any, radius: Any) -> None:
        self.value, self.radius = value, radius

    @property
    def reach(self) -> Any:
        return np.abs(self.value.astype(np.float64)) + self.radius

    def product_radius(self, other: "_Ball") -> Any:
        return self.reach * other.radius + self.radius * other.reach

    def add(self, factor: "_Ball", other: "_Ball") -> None:
        """`self += factor * other`, in place."""
        rounding = _rounding(self.reach + factor.reach * other.reach, 2, self.value.dtype)
        self.radius += factor.product_radius(other) + rounding
        self.value += factor.value * other.value


def _rounding(magnitude: Any, count: int, dtype: DType) -> Any:
    """How far two results may drift apart, each rounded `count` times below `magnitude`."""
    limits = dtypes.finfo(dtype)
    return count * (float(limits.eps) * magnitude + float(limits.smallest_subnormal))


def _mean(terms: list[Array], radii: list[Array], zeros: Array) -> _Ball:
    value = reference.mean(terms, zeros)
    if len(terms) < 2:
        return _Ball(value, sum(radii, np.zeros(zeros.shape)))
    magnitude = np.mean([term.reach for term in map(_Ball, terms, radii)], axis=0)
    return _Ball(value, np.mean(radii, axis=0) + _rounding(magnitude, len(terms) + 1, zeros.dtype))


def _gain(visit: Visit, hidden: _Ball, weights: _Ball, exp_table: Array) -> _Ball | None:
    dtype = exp_table.dtype
    d = reference.dot(hidden.value, weights.value)
    products = hidden.reach * weights.reach
    spread = hidden.product_radius(weights).sum()
    spread += _rounding(products.sum(), int(np.count_nonzero(products)), dtype)
    if not np.isfinite(spread):
        spread = 0.0 if np.isnan(d) else np.inf
    value = reference.gain(visit, d, exp_table)
    ends = np.nan_to_num([float(d) - spread, float(d) + spread], nan=np.nan) if spread else [d, d]
    low, high = dtypes.convert(ends, dtype)
    others = _gains_between(visit, low, high, exp_table)
    if value is None and all(other is None for other in others):
        return None
    value = dtype.type(0) if value is None else value
    gains = np.hstack([0.0 if other is None else other.astype(np.float64) for other in others])
    rounding = _rounding(np.abs(gains).max(), 3, dtype)
    return _Ball(value, np.abs(gains - float(value)).max() + rounding)


def _gains_between(visit: Visit, low: Any, high: Any, exp_table: Array) -> list[Any]:
    """The gain of every dot product from `low` to `high`."""
    edges = [low.dtype.type(edge) for edge in (-MAX_EXP, MAX_EXP) if low <= edge <= high]
    gains = [reference.gain(visit, d, exp_table) for d in (low, high, *edges)]
    first, last = (reference.slot(visit, d, exp_table) for d in (low, high))
    if last >= 0 and first < exp_table.size:
        within = exp_table[int(max(first, 0)) : int(min(last, exp_table.size)) + 1]
        gains.append(reference.gain_for(visit, within))
    return gains
