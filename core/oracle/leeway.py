"""What a reference grants to sound methods that take other steps than its own, and no more.

A grant changes only the error of a followed value, and leaves a plain array as it is.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.followed import Followed, plain
from nd4py.core.oracle.rounding import finite_size
from nd4py.core.oracle.tracked import Tracked

# Beyond this a peak is a mask's, and the noise of the subtraction has swamped the row anyway.
_MOST_LOST = 1 / 32


def rounded(value: Any) -> Any:
    """`value`, into which a kernel may fold a constant, so that it is never exact."""
    if not _is_granted(value):
        return value
    rounding = value.rounding
    if isinstance(value, Tracked) and value.error is not None and rounding.stored is None:
        return value
    return value.with_more(max(rounding.unit, rounding.intermediate_unit / 2) * size_of(value))


def through_logarithm(share: Any) -> Any:
    """`share`, which a kernel may take as `exp` of a logarithm that it kept in a half type."""
    if not _is_granted(share) or share.rounding.stored is None:
        return share
    size = size_of(share)
    # Half, as every bound is doubled.
    return share.with_more(share.rounding.intermediate_unit / 2 * size * size_of(np.log(size)))


def lost_in_logsumexp(peak: Any, unit: float) -> Array:
    """How far from one a row of `exp(logits - logsumexp)` may add up, for its `peak`."""
    return np.minimum(unit * size_of(peak), _MOST_LOST)


def through_logsumexp(total: Any, peak: Any) -> Any:
    """The `total` of some weights, whose logarithm a kernel may keep with their `peak` added."""
    if not _is_granted(total):
        return total
    return total.with_more(lost_in_logsumexp(peak, total.rounding.unit) * size_of(total))


def regrouped(product: Any, *factors: Any) -> Any:
    """`product`, of whose three factors a kernel may multiply any two first."""
    if not _is_granted(product):
        return product
    sizes, rounding = [size_of(factor) for factor in factors], product.rounding
    # A pair may underflow, and the third factor then scales what was lost.
    product = product.with_more(rounding.tiny * sum(sizes))
    for first, second in combinations(sizes, 2):
        product = unless_overflowing(product, np.multiply, first, second)
    return unless_overflowing(product, lambda a, b, c: a * b * c, *sizes)


def underflowing(value: Any, factor: Any) -> Any:
    """`value`, a step towards which may underflow and then be multiplied by `factor`."""
    return value.with_more(value.rounding.tiny * factor) if _is_granted(value) else value


def chained(logarithm: Any, peak: Any, weights: Any, axis: Any) -> Any:
    """The `logarithm` of a sum of `weights`, which a kernel may take by a chain of `logaddexp`.

    Each link rounds a number that still has `peak` in it, but can lose no more than its own term.
    """
    if not _is_granted(logarithm):
        return logarithm
    link = logarithm.rounding.unit * finite_size(peak.value + logarithm.value)
    shares = finite_size(weights.value / weights.value.sum(axis, keepdims=True))
    lost = np.minimum(link, shares).sum(axis, keepdims=True)
    # The peak itself is never lost.
    return logarithm.with_more(np.fmin(-np.log1p(-lost), size_of(logarithm)) / 2)


def renormalized(total: Any, weights: Any) -> Any:
    """The `total` of some weights, by which a kernel may divide anew even at a weight of zero."""
    if not _is_granted(total):
        return total
    zeros = np.count_nonzero(weights.value == 0, axis=-1, keepdims=True)
    return total.with_more(zeros * (total.rounding.unit / 2) * finite_size(total.value))


def narrowed_as_shares(weights: Any, total: Any) -> Any:
    """`weights`, which a kernel may divide by `total` before it rounds them to its precision."""
    if not _is_granted(weights):
        return weights
    rounding = weights.rounding
    if rounding.precision is None and rounding.stored is None:
        return weights
    declared = 0.0 if rounding.precision is None else float(rounding.operand_step(np.zeros(())))
    underflow = max(declared, rounding.intermediate_underflow) * size_of(total)
    return weights.with_more(np.minimum(underflow, size_of(weights)))


def unless_overflowing(value: Any, reach: Callable[..., Array], *operands: Any) -> Any:
    """`value`, unknown where a step that a kernel may take could overflow.

    `reach` gives the size of that step from the sizes of `operands`, and grows with them.
    """
    if not _is_granted(value):
        return value
    # Half, as a kernel may fold in a constant such as log2(e).
    overflows = ~(reach(*map(size_of, operands)) < value.rounding.largest / 2)
    return value.with_more(np.where(overflows, np.inf, 0.0)) if overflows.any() else value


def unless_cancelling(value: Any, total: Any) -> Any:
    """`value`, unknown where rounding decides whether `total` is zero."""
    if not (isinstance(total, Tracked) and isinstance(value, Tracked)) or total.error is None:
        return value
    cancels = (total.error > 0) & (np.abs(total.value) <= total.error)
    return value.with_more(np.where(cancels, np.inf, 0.0)) if cancels.any() else value


def confined(value: Any, span: float, peak: Any) -> Any:
    """`value`, which any kernel keeps in a range as wide as `span` once it has subtracted `peak`.

    A perturbed input of some millions would otherwise excuse even a NaN. A peak whose square
    overflows still does, as kernels use such numbers for minus infinity.
    """
    if not isinstance(value, Tracked) or value.error is None:
        return value
    holds = np.isfinite(value.value) & (size_of(peak) < value.rounding.largest**0.5)
    error = np.where(holds, np.fmin(value.error, span), value.error)
    return Tracked(value.value, error, value.rounding)


def averaged(value: Any, terms: Any, reach: Callable[..., Array], *operands: Any) -> Any:
    """`value`, a weighted mean of `terms`, which stays among them however its scores are rounded.

    Scores in the thousands would otherwise excuse a NaN, and so a score that overflows float16.
    `reach` gives their size from that of `operands`.
    """
    if not isinstance(value, Tracked) or value.error is None:
        return value
    rounding = value.rounding
    if rounding.stored is None or rounding.precision is not None:
        return value
    holds = np.isfinite(value.value) & (reach(*map(size_of, operands)) * rounding.unit < 1)
    span = size_of(terms).max(-2, keepdims=True, initial=0) * 2
    return Tracked(value.value, np.where(holds, np.fmin(value.error, span), value.error), rounding)


def masked(logits: Any, axis: Any) -> Any:
    """`logits`, with -inf where the lowest float stands for it beside an ordinary peak.

    The least error would take that float past the range, and so excuse its whole row.
    """
    if not isinstance(logits, Tracked):
        return logits
    largest = logits.rounding.largest
    is_mask = logits.value < -largest / 2
    if not is_mask.any():
        return logits
    is_mask &= abs(logits.value.max(axis, keepdims=True)) < largest**0.5
    is_mask &= logits.error is None or np.isfinite(logits.error)
    return np.where(is_mask, -np.inf, logits)


def _is_granted(value: Any) -> bool:
    return isinstance(value, Followed) and value.takes_grants


def size_of(operand: Any) -> Array:
    return finite_size(plain(operand))
