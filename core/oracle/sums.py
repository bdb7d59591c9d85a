"""Sums that a reference takes in stages, but that a kernel may take in any order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.followed import Followed, plain
from nd4py.core.oracle.rounding import finite_size


def sum_of_products(
    bilinear: Callable[[Array, Array], Array], a: Any, b: Any, start: Any = None
) -> Any:
    """`bilinear(a, b) + start`, bounded as one long sum of which `start` is a term."""
    followed = next((one for one in (a, b, start) if isinstance(one, Followed)), None)
    if followed is None:
        return bilinear(a, b) if start is None else bilinear(a, b) + start
    if start is None:
        return followed.contract(bilinear, (a, b))

    def with_start(left: Array, right: Array) -> Array:
        products = bilinear(left[:-1].reshape(a.shape), right[: b.size].reshape(b.shape))
        return products + left[-1] * right[b.size :].reshape(start.shape)

    left = np.concatenate([a.ravel(), np.ones(1)])
    total = followed.contract(with_start, (left, np.concatenate([b.ravel(), start.ravel()])))
    if total.rounding.stored is None:
        return total
    # The sum of the products may be kept in a half type before `start` is added.
    return total.with_more(total.rounding.of_storing(finite_size(total.value - plain(start))))


def sum_of_terms(linear: Callable[[Array], Array], terms: Any) -> Any:
    """`linear(terms)`, each element of which is a sum of some of the terms."""
    return sum_of_products(lambda part, one: linear(part) * one, terms, np.ones((), terms.dtype))


def integer_overflow(magnitudes: Callable[..., Array], least_bits: int = 64) -> dict[str, Any]:
    """The corner of an op that sums integers. `magnitudes` sums its inputs' sizes as it would."""

    def overflows(*inputs: Array, **args: Any) -> Any:
        dtype = inputs[0].dtype
        if dtype.kind not in "iu":
            return False
        bits = max(8 * dtype.itemsize, least_bits) - (dtype.kind == "i")
        sizes = (np.abs(array.astype(np.float64)) for array in inputs)
        return magnitudes(*sizes, **args) >= 2.0**bits

    return {"integers whose summed magnitudes overflow the accumulator": overflows}
