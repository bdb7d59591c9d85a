"""Rules that give the data inputs of a call their one common dtype."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.errors import OpError

Promotion: TypeAlias = Callable[[Sequence[DType]], DType | None]
"""`None` leaves each input in its own dtype."""


def as_numpy(given: Sequence[DType]) -> DType:
    return reduce(dtypes.promote, given)


def for_comparison(given: Sequence[DType]) -> DType | None:
    """No dtype holds both uint64 and a signed integer, so those stay as they are, as in NumPy."""
    common = as_numpy(given)
    return None if dtypes.is_float(common) and not any(map(dtypes.is_float, given)) else common


def to_float(given: Sequence[DType]) -> DType:
    """As NumPy, but integers are computed as float64."""
    common = as_numpy(given)
    return common if dtypes.is_float(common) else dtypes.FLOAT64


def to_first(given: Sequence[DType]) -> DType:
    """ND4J's rule: everything is cast to the first input's dtype."""
    return given[0]


def none_allowed(given: Sequence[DType]) -> DType:
    if len(set(given)) > 1:
        raise OpError(f"the inputs must share one dtype, not {' and '.join(map(str, given))}")
    return given[0]


def at_least_float(rule: Promotion) -> Promotion:
    """`rule`, but where that gives an integer: the first float given, or the default one."""

    def floated(given: Sequence[DType]) -> DType:
        candidates = (rule(given), *given, dtypes.default_float_dtype())
        return next(one for one in candidates if one is not None and dtypes.is_float(one))

    return floated
