"""The dtypes, each with one record, and the rules for moving between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from nd4py.core.arrays.types import Array, DType
from nd4py.core.errors import VALIDATION, OpError, suggestion

BOOL: DType = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = SIGNED = tuple(np.dtype(f"i{size}") for size in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = UNSIGNED = tuple(np.dtype(f"u{size}") for size in (1, 2, 4, 8))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
E4M3FN, E5M2, E4M3FNUZ, E5M2FNUZ, E8M0FNU = FLOAT8S = tuple(
    np.dtype(getattr(ml_dtypes, f"float8_{name}"))
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")
)


@dataclass(frozen=True)
class Record:
    """What nd4py knows of one dtype. To add a dtype, add its record to `_TABLE`."""

    dtype: DType
    aliases: str
    """Its other names: ND4J's, Java's and the short ones."""
    nd4j_code: int | None = None
    written_rtol: float = 0.0
    """A float's default tolerance: the digits that people write down, and a few roundings."""
    working: DType | None = None
    """The wider dtype that a narrow float computes in."""

    @property
    def bits(self) -> DType:
        """The unsigned integer of the same width."""
        return np.dtype(f"u{self.dtype.itemsize}")

    @cached_property
    def infinity_bits(self) -> int | None:
        """The pattern of +inf, if it has one. Any larger magnitude is then a NaN."""
        if not is_float(self.dtype):
            return None
        infinity = np.array(np.inf).astype(self.dtype)
        return int(infinity.view(self.bits)) if np.isinf(infinity) else None

    @cached_property
    def nan_payload_bits(self) -> int:
        """How many bits under the quiet bit tell one NaN from another."""
        return 0 if self.infinity_bits is None else finfo(self.dtype).nmant - 1


_TABLE = (
    Record(FLOAT32, "float f32 fp32 single", 5, written_rtol=1e-5),
    Record(FLOAT64, "double f64 fp64", 6, written_rtol=1e-7),
    Record(FLOAT16, "half f16 fp16", 3, written_rtol=2e-3, working=FLOAT32),
    Record(BFLOAT16, "bf16", 17, written_rtol=1.6e-2, working=FLOAT32),
    Record(INT8, "byte i8", 7),
    Record(INT16, "short i16", 8),
    Record(INT32, "int i32", 9),
    Record(INT64, "long i64", 10),
    Record(UINT8, "ubyte u8", 11),
    Record(UINT16, "u16", 12),
    Record(UINT32, "u32", 13),
    Record(UINT64, "u64", 14),
    Record(BOOL, "boolean", 1),
    # A float8 has so few values that a written one is meant exactly.
    Record(E4M3FN, "e4m3fn", working=FLOAT32),
    Record(E5M2, "e5m2", working=FLOAT32),
    Record(E4M3FNUZ, "e4m3fnuz", working=FLOAT32),
    Record(E5M2FNUZ, "e5m2fnuz", working=FLOAT32),
    Record(E8M0FNU, "e8m0fnu e8m0", working=FLOAT32),
)
RECORDS = {record.dtype: record for record in _TABLE}
NAMES = {name: one.dtype for one in _TABLE for name in (one.dtype.name, *one.aliases.split())}
CODES = {one.dtype: one.nd4j_code for one in _TABLE if one.nd4j_code is not None}
_BY_CODE = {code: dtype for dtype, code in CODES.items()}
_WORKING = {one.dtype: one.working for one in _TABLE if one.working is not None}

# What an array may hold. Ops compute in all but the float8s, which are only moved and cast.
STORABLE = tuple(RECORDS)
ALL = tuple(dtype for dtype in STORABLE if dtype not in FLOAT8S)
NUMBERS = tuple(dtype for dtype in ALL if dtype != BOOL)
INTEGERS = (*SIGNED, *UNSIGNED)
FLOATS = tuple(dtype for dtype in NUMBERS if dtype not in INTEGERS)
# For code that converts these two bit by bit. Any other code asks `is_narrow`.
HALVES = (FLOAT16, BFLOAT16)
# What libraries give positions and counts in.
INDICES = (INT64, INT32, UINT64, UINT32)

# ml_dtypes computes this as it loads, and gets 0 if a library has set flush-to-zero by then.
ml_dtypes.finfo(BFLOAT16).smallest_subnormal = np.uint16(1).view(BFLOAT16)
_FLOAT8S = frozenset(FLOAT8S)

DEFAULTS = {"any": FLOAT32, "float": FLOAT32}


def as_dtype(spec: Any) -> DType:
    """The dtype for a name in any letter case, an ND4J code, or a NumPy type."""
    if isinstance(spec, str):
        if spec.lower() not in NAMES:
            raise OpError(f"unknown dtype {spec!r}{suggestion(spec, NAMES)}", VALIDATION)
        return NAMES[spec.lower()]
    if isinstance(spec, int | np.integer) and not isinstance(spec, bool):
        if spec not in _BY_CODE:
            raise OpError(f"{spec} is not the ND4J code of a numeric dtype", VALIDATION)
        return _BY_CODE[int(spec)]
    if isinstance(spec, np.dtype | type) and np.dtype(spec) in RECORDS:
        return np.dtype(spec)
    raise OpError(f"{spec!r} is not one of the dtypes {', '.join(map(str, RECORDS))}", VALIDATION)


def default_dtype() -> DType:
    """The dtype of arrays that are made without one."""
    return DEFAULTS["any"]


def default_float_dtype() -> DType:
    """The dtype of float results that are computed from integers."""
    return DEFAULTS["float"]


def set_default_dtype(dtype: Any, float_dtype: Any = None) -> None:
    """Sets both process-wide defaults. The float one follows `dtype` if that is a float."""
    general = as_dtype(dtype)
    if float_dtype is None:
        float_dtype = general if is_float(general) else default_float_dtype()
    floating = as_dtype(float_dtype)
    if is_float8(general) or is_float8(floating):
        raise OpError("a float8 is for storage, and cannot be a default dtype", VALIDATION)
    if not is_float(floating):
        raise OpError(f"the default float dtype must be a float, not {floating}", VALIDATION)
    DEFAULTS.update(any=general, float=floating)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype in _WORKING


def is_narrow(dtype: DType | None) -> bool:
    """Whether it is a float that is only stored, and computes in a wider one."""
    return dtype in _WORKING


def is_float8(dtype: DType | None) -> bool:
    return dtype in _FLOAT8S


def is_extension(dtype: DType) -> bool:
    """Whether NumPy itself lacks it, so that neither a .npy file nor most libraries take it."""
    return dtype in _WORKING and dtype.type.__module__ != "numpy"


def in_plain_numpy(dtype: DType) -> DType:
    """`dtype`, or for an extension the NumPy dtype that holds each of its values."""
    return _WORKING[dtype] if is_extension(dtype) else dtype


def finfo(dtype: DType) -> Any:
    """`np.finfo`, for the extensions too."""
    return ml_dtypes.finfo(dtype)


def working_dtype(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is done in: narrow floats compute in float32."""
    return _WORKING.get(dtype, dtype)


def promote(first: DType, second: DType) -> DType:
    """NumPy's promotion, with bfloat16 ranked beside float16. As in PyTorch, a float8 has none."""
    if first == second:
        return first
    if is_float8(first) or is_float8(second):
        raise OpError(f"{first} and {second} have no common dtype; cast one of them", VALIDATION)
    if BFLOAT16 not in (first, second):
        return np.promote_types(first, second)
    other = second if first == BFLOAT16 else first
    return BFLOAT16 if other.itemsize == 1 else np.promote_types(FLOAT32, other)


def convert(values: Any, dtype: DType, saturate: bool = False) -> Array:
    """`values` as `dtype`: the meaning of a cast.

    Floats round once, to nearest even. A float becomes an integer by truncation, saturating at
    the limits, and NaN becomes 0. Integers wrap. What is beyond a float's range becomes an
    infinity, or NaN where it has none. With `saturate` it becomes the nearest end of the range.
    """
    values = np.asarray(values)
    with np.errstate(all="ignore"):
        if is_float8(values.dtype) and (saturate or values.dtype != dtype):
            values = values.astype(FLOAT32)  # ml_dtypes lacks some casts between its own types
        if saturate and is_float(dtype):
            wide, limits = values.astype(FLOAT64), finfo(dtype)
            held = np.clip(wide, float(limits.min), float(limits.max))
            return np.where(held == wide, convert(values, dtype), convert(held, dtype))
        if is_float(values.dtype) and dtype.kind in "iu":
            return _saturate(values.astype(FLOAT64), dtype)
        if is_float8(dtype) and values.dtype in HALVES:
            values = values.astype(FLOAT32)
        if is_extension(dtype) and working_dtype(values.dtype) != FLOAT32:
            return _round_to_odd_float32(values).astype(dtype)
        return values.astype(dtype, copy=False)


def made_to_fit(values: Any, dtype: DType) -> Array:
    """Made-up inputs as `dtype`. A float8's range is so short that numbers are moved into it."""
    values = np.asarray(values)
    if not is_float8(dtype) or values.dtype == dtype:
        return convert(values, dtype)
    values = np.abs(values) if dtype == E8M0FNU else values
    return np.where(np.isinf(values), convert(values, dtype), convert(values, dtype, saturate=True))


def _saturate(values: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    inside = (values > limits.min) & (values < float(limits.max + 1))
    result = np.where(inside, values, 0).astype(dtype)
    result[values <= limits.min] = limits.min
    result[values >= float(limits.max + 1)] = limits.max
    return result


def _round_to_odd_float32(values: Array) -> Array:
    """Narrows to float32 with a sticky last bit, so that ml_dtypes does not round twice."""
    if values.dtype in (INT64, UINT64):
        # float64 cannot hold these: fold the low bits of large values into one sticky bit.
        large = np.abs(values.astype(FLOAT64)) >= 2.0**53
        values = np.where(large & (values % 4096 != 0), values // 4096 * 4096 + 2048, values)
    exact = values.astype(FLOAT64, copy=False)
    nearest = exact.astype(FLOAT32)
    truncated = nearest.view(UINT32) - (np.abs(nearest) > np.abs(exact))
    return np.asarray(truncated | (nearest != exact)).view(FLOAT32)
