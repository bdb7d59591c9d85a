"""Where several elements hold a maximum, a gradient may be shared among them in any proportion."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, Nearest, agrees, wide_inputs
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.reference import data_arrays
from nd4py.core.oracle.rounding import finite_size, rounding_for

# A share is divided by a count or multiplied by its reciprocal, and may be stored on the way.
_SHARE_ROUNDINGS = 4


class Ties(NamedTuple):
    """Each element that holds an extreme, paired with the output whose extreme that is."""

    holders: Array
    """Positions in the data inputs, flattened and joined."""
    outputs: Array
    """Positions in the flattened output."""
    signs: Array | None = None
    """For an extreme of magnitudes, the sign of each element of the inputs."""

    @classmethod
    def where(cls, holds: Array, holders: Array, outputs: Array) -> "Ties":
        return cls(*(np.broadcast_to(one, holds.shape)[holds] for one in (holders, outputs)))


def numbered(array: Array, start: int = 0) -> Array:
    return np.arange(start, start + array.size).reshape(array.shape)


def shared_among_ties(find: Callable[..., Ties]) -> Nearest:
    """The `nearest` of a backward op. `find` takes the forward op's inputs and arguments."""
    return partial(_nearest, find)


def ties_across(pick: Callable[..., Array], arrays: Sequence[Array]) -> Ties:
    """The ties in the elementwise extreme of arrays that broadcast together."""
    starts = np.cumsum([0, *(array.size for array in arrays)])
    holders = np.stack(np.broadcast_arrays(*map(numbered, arrays, starts)))
    stacked = np.stack(np.broadcast_arrays(*arrays))
    return Ties.where(stacked == pick(stacked, 0), holders, numbered(stacked[0, ...]))


def _nearest(
    find: Callable[..., Ties], call: Call, got: Sequence[Array], expect: Expect
) -> list[Expected]:
    found = expect(call)
    if all(agrees(*pair).all() for pair in zip(got, found, strict=True)):
        return found
    *inputs, grad = wide_inputs(call)
    x = _joined(data_arrays(call.op, [*inputs, None]))
    given, own = _joined(got), _joined([one.value for one in found])
    bound = _joined(
        [np.broadcast_to(0 if one.bound is None else one.bound, one.value.shape) for one in found]
    )
    with np.errstate(all="ignore"):
        ties = find(*inputs, **call.args)
        is_valid, slack = _is_a_sharing(ties, x, grad.ravel(), given, bound, got[0].dtype)
    value, bound = np.where(is_valid, given, own), np.where(is_valid, slack, bound)
    cuts = np.cumsum([one.size for one in got])[:-1]
    parts = zip(found, np.split(value, cuts), np.split(bound, cuts), strict=True)
    return [
        replace(one, value=value.reshape(one.value.shape), bound=bound.reshape(one.value.shape))
        for one, value, bound in parts
    ]


def _is_a_sharing(
    ties: Ties, x: Array, grad: Array, got: Array, bound: Array, dtype: Any
) -> tuple[Array, Array]:
    """The tied elements whose shares are in range and add up, and what each may lose."""
    holders, outputs = ties.holders, ties.outputs
    signs = np.ones(x.size) if ties.signs is None else ties.signs

    def by_holder(terms: Any) -> Array:
        return np.bincount(holders, terms, x.size).astype(np.float64)

    offered, rivals = grad[outputs], np.bincount(outputs)[outputs]
    low, high = by_holder(np.minimum(offered, 0)), by_holder(np.maximum(offered, 0))
    wins = by_holder(None)
    # The shares of several outputs may cancel. A lone share is its own size.
    size = finite_size(np.where(wins > 1, high - low, np.fmin(np.abs(got), high - low)))
    limits = dtypes.finfo(dtype)
    lost_each = float(limits.eps) / 2 * size + float(limits.smallest_subnormal)
    slack = bound + _SHARE_ROUNDINGS * lost_each + wins * rounding_for(dtype).unit * size
    shares = got * signs
    in_range = (
        (low - slack <= shares) & (shares <= high + slack) & (np.abs(got) <= high - low + slack)
    )

    # Outputs that have a holder in common have the same extreme, and are balanced together.
    is_linked = np.bincount(outputs, wins[holders] > 1)[outputs] > 0
    extremes = np.unique((x * signs)[holders], return_inverse=True)[1]
    groups = np.zeros(x.size, np.intp)
    groups[holders] = 1 + np.where(is_linked, grad.size + extremes, outputs)
    count = groups.max(initial=0) + 1
    due = np.bincount(groups[holders], offered / rivals, count)
    lost = np.abs(np.bincount(groups, shares, count) - due)
    # A magnitude has a kink of its own at 0, where any part of the gradient may vanish.
    adds_up = (lost <= np.bincount(groups, slack, count))[groups] | (signs == 0)
    is_tied = (by_holder(rivals > 1) > 0) | ((signs == 0) & (wins > 0))
    # No share of a gradient that is not finite can be told from another.
    is_wild = ~np.isfinite(np.bincount(groups, high - low + slack, count))[groups]
    return is_tied & (is_wild | (in_range & adds_up)), np.where(is_wild, np.inf, slack)


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.astype(np.float64).ravel() for array in arrays])
