"""The gradients of a user's NumPy reference, at a sample of each input's elements."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.gradient.differences import bound_of, differences
from nd4py.core.oracle.noise.samplers import Specification
from nd4py.core.oracle.rounding import Rounding

# Each element costs two runs. Those at the ends, where tiles are ragged, are always among them.
_PLACES, _AT_EACH_END = 48, 4


class SampledGradient(Specification):
    """One result for each float input. The elements outside the sample are not judged."""

    def __init__(
        self,
        reference: Callable[..., Any],
        inputs: Sequence[Array],
        upstream: Sequence[Array],
        rounding: Rounding,
    ) -> None:
        wide = [
            one.astype(np.float64 if dtypes.is_float(one.dtype) else one.dtype) for one in inputs
        ]
        floats = [one for one in wide if one.dtype == np.float64]
        grad = np.concatenate([one.astype(np.float64).ravel() for one in upstream])

        def flat_results() -> Array:
            results = reference(*(one.copy() for one in wide))
            arrays = map(np.asarray, results if isinstance(results, tuple) else [results])
            return np.concatenate([one.ravel() for one in arrays if dtypes.is_float(one.dtype)])

        # A long sum errs by about the root of its length, and by more where its terms are alike.
        longest = max(one.size for one in (*floats, grad))
        terms = 4 * math.sqrt(longest) + max(size for one in floats for size in (1, *one.shape)) / 2
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            found = [differences(flat_results, one, grad, _places(one)) for one in floats]
            self.bounds = [bound_of(one, rounding, floats, grad, terms) for one in found]
        self.values, self.rounding = [one.gradient for one in found], rounding
        self.dtypes = [one.dtype for one in inputs if dtypes.is_float(one.dtype)]


def _places(array: Array) -> list[tuple[Any, ...]]:
    chosen = np.arange(array.size)
    if array.size > _PLACES:
        inner = np.random.default_rng(0).choice(chosen, _PLACES - 2 * _AT_EACH_END, replace=False)
        chosen = np.unique([*chosen[:_AT_EACH_END], *inner, *chosen[-_AT_EACH_END:]])
    return [np.unravel_index(place, array.shape) for place in chosen]
