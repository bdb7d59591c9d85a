"""What reductions, scans and scatters share: a `Fold` as generated code."""

import operator
from typing import Any, TypeAlias

from nd4py.core.arrays.dtypes import BOOL, FLOAT32, FLOAT64
from nd4py.core.arrays.types import DType
from nd4py.core.backends import folds
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.maths.scalar_code import Function, ScalarCode, scalar_code
from nd4py.core.backends.cpu.simd import Value
from nd4py.core.backends.cpu.tiling.conversion import convert
from nd4py.core.backends.cpu.tiling.lines import Combine

Combiner: TypeAlias = str | ScalarCode
"""A fold's function as a routine's choice: its name if it has a vector form, or else its code."""


def _keeping_nan(extreme: Combine) -> Combine:
    def combine(total: Value, value: Value) -> Value:
        best = extreme(value, total)  # which keeps a NaN in `total`
        if value.dtype.kind != "f":
            return best
        if simd.HAS_MASKS:
            return (value == value).pick(best, value)
        # All bits set is a NaN. This keeps a blend off the chain that each step waits for.
        bits = f"i{value.dtype.itemsize}"
        return (best.view(bits) | -(value != value).astype(bits)).view(value.dtype)

    return combine


# Each has a form for numbers and one for bools.
_VECTOR_FORMS: dict[str, tuple[Any, Any]] = {
    "add": (operator.add, operator.or_),
    "multiply": (operator.mul, operator.and_),
    "larger": (_keeping_nan(simd.maximum), operator.or_),
    "smaller": (_keeping_nan(simd.minimum), operator.and_),
}


def combiner_for(combine: Function, working: DType, real: DType) -> Combiner:
    for name in _VECTOR_FORMS:
        if combine.definition is getattr(folds, name):
            return name
    return scalar_code(combine, (working, working), real)


def generator_of(combiner: Combiner, dtype: DType) -> Combine:
    if isinstance(combiner, str):
        return _VECTOR_FORMS[combiner][dtype == BOOL]
    return lambda total, value: convert(combiner(total, value)[0], dtype)


def lanes_for(combiner: Combiner, dtype: DType) -> int:
    return simd.lanes_of(dtype) if isinstance(combiner, str) else 0


def running_dtype(combiner: Combiner, working: DType) -> DType:
    """What a long fold is carried in: a float32 sum would stop growing."""
    return FLOAT64 if combiner == "add" and working == FLOAT32 else working
