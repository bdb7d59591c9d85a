"""How far one noisy run moves the results of a formula."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.followed import plain
from nd4py.core.oracle.noise.array import Noisy
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.reference import listed_results


def noisy_errors(
    formula: Callable[..., Any],
    noise: Noise,
    inputs: Sequence[Any],
    args: dict[str, Any],
    clean: Sequence[Array],
) -> list[Array]:
    """The errors of one noisy run of `formula`, whose results without noise are `clean`."""

    def noisy(array: Any) -> Any:
        if isinstance(array, list):
            return list(map(noisy, array))
        if not isinstance(array, np.ndarray) or array.dtype != dtypes.FLOAT64:
            return array
        return Noisy(array.copy(), noise, is_computed=False, is_narrow=True)

    results = formula(*map(noisy, inputs), **{name: noisy(one) for name, one in args.items()})
    pairs = zip(listed_results(results), clean, strict=True)
    return [deviation(noise, np.asarray(plain(result)), value) for result, value in pairs]


def deviation(noise: Noise, noisy: Array, clean: Array) -> Array:
    """`noisy - clean`. It is infinite where only one is NaN, or an overflow may have made a NaN."""
    noisy, clean = noisy.astype(np.float64, copy=False), np.asarray(clean, np.float64)
    moved = np.asarray(noisy - clean)
    if np.isfinite(moved).all():
        return moved
    same = (noisy == clean) | (np.isnan(noisy) & np.isnan(clean) & (not noise.has_overflowed))
    return np.where(same, 0.0, np.where(np.isnan(moved), np.inf, moved))
