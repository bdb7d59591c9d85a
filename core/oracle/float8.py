"""The ways in which sound casts to a float8 differ. A kernel may take any one, for a whole call."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from itertools import product

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType

# ONNX before opset 24 and AMD's hardware saturate only finite numbers to these.
_MAY_KEEP_INFINITIES = (dtypes.E4M3FNUZ, dtypes.E5M2FNUZ)
# Rounding in the steps before a cast takes no smaller number over the edge.
_NEAR_THE_EDGE = 1 + 2.0**-6


class Overflow(Enum):
    """What a cast makes of a number beyond the largest."""

    NOT_FINITE = "infinity, or NaN where there is none"
    SATURATED = "the largest number"
    SATURATED_IF_FINITE = "the largest number, unless it was an infinity"

    def cast(self, x: Array, dtype: DType) -> Array:
        cast = dtypes.convert(x, dtype, saturate=self is not Overflow.NOT_FINITE)
        if self is Overflow.SATURATED_IF_FINITE:
            return np.where(np.isinf(x), dtypes.convert(x, dtype), cast)
        return cast


class Casts:
    """The casts to a float8 in one run of the user's code."""

    def __init__(self, overflow: Overflow | None = None) -> None:
        self.overflow = overflow
        """In place of what the code's own library does."""
        self.dtypes: set[DType] = set()
        self.may_overflow = False

    def made(self, x: Array, own: Array) -> Array:
        """Notes that the library cast `x` to `own`, and gives the cast that the run takes."""
        self.dtypes.add(own.dtype)
        beyond = np.abs(x) > _NEAR_THE_EDGE * float(dtypes.finfo(own.dtype).max)
        self.may_overflow |= bool(beyond.any())
        if self.overflow is None or not beyond.any():
            return own
        return np.where(beyond, self.overflow.cast(x, own.dtype), own)


def nearest_overflow(ways: Mapping[Overflow, Sequence[Array]], got: Sequence[Array]) -> Overflow:
    """The way whose results are finite where the kernel's are. Codes in integers must be equal."""
    return min(ways, key=lambda way: sum(map(_misses, ways[way], got)))


def _misses(ours: Array, theirs: Array) -> int:
    if ours.shape != theirs.shape:
        return 0
    is_float = dtypes.is_float(ours.dtype)
    return int(np.sum(np.isfinite(ours) != np.isfinite(theirs) if is_float else ours != theirs))


def is_saturated(got: Array, exact: Array) -> bool:
    """Whether a float8 result is finite at most of the places where `exact` overflows it."""
    ways = {way: [way.cast(exact, got.dtype)] for way in (Overflow.NOT_FINITE, Overflow.SATURATED)}
    return nearest_overflow(ways, [got]) is Overflow.SATURATED


def nearest_cast(x: Array, got: Array, saturate: bool | None) -> Array:
    """The valid cast of `x` that `got` is most like. A `saturate` of `None` leaves that open."""
    ways = [Overflow.SATURATED if saturate else Overflow.NOT_FINITE]
    if saturate is None:
        ways = list(Overflow)
    elif saturate and got.dtype in _MAY_KEEP_INFINITIES:
        ways.append(Overflow.SATURATED_IF_FINITE)
    casts = []
    with np.errstate(all="ignore"):
        for cast in (way.cast(one, got.dtype) for one in _sources(x, got.dtype) for way in ways):
            if not differs(cast, got).any():
                return cast
            casts.append(cast)
    # One that saturates at a wrong number is still held to saturating.
    return min(casts, key=lambda cast: np.sum(differs(cast, got)) + _misses(cast, got))


def differs(first: Array, second: Array) -> Array:
    """Marks the unequal elements. One NaN is as good as another."""
    return np.asarray((first != second) & ((first == first) | (second == second)))


def _sources(x: Array, dtype: DType) -> Iterator[Array]:
    """What libraries make of `x` before they round it."""
    # ml_dtypes and PyTorch both go by way of float32, and so round a float64 twice.
    widths = [x]
    if x.itemsize > 2 and x.dtype != dtypes.FLOAT32:
        widths.append(x.astype(np.float32))
    if dtype != dtypes.E8M0FNU:
        yield from widths
        return
    least = float(dtypes.finfo(dtype).min)
    for source, has_sign, is_nearest in product(widths, (True, False), (False, True)):
        source = source.astype(np.float64)
        if not has_sign:  # PyTorch drops it, and takes zero for the least number.
            source = np.maximum(np.abs(source), least)
        if is_nearest:  # Both libraries round these up, though the least number is nearer.
            source = np.where((source > least) & (source < 1.5 * least), least, source)
        yield np.asarray(source)
