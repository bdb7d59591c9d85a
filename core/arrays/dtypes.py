"""The thirteen dtypes, their names and ND4J codes, and the rules for moving between them."""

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

HALVES = (FLOAT16, BFLOAT16)
FLOATS = (FLOAT32, FLOAT64, *HALVES)
INTEGERS = (*SIGNED, *UNSIGNED)
NUMBERS = (*FLOATS, *INTEGERS)
ALL = (*NUMBERS, BOOL)
# What libraries give positions and counts in.
INDICES = (INT64, INT32, UINT64, UINT32)

# Each dtype's ND4J code and its other names: ND4J's, Java's and the short ones.
_TABLE: dict[DType, tuple[int, str]] = {
    BOOL: (1, "boolean"),
    FLOAT16: (3, "half f16 fp16"),
    FLOAT32: (5, "float f32 fp32 single"),
    FLOAT64: (6, "double f64 fp64"),
    INT8: (7, "byte i8"),
    INT16: (8, "short i16"),
    INT32: (9, "int i32"),
    INT64: (10, "long i64"),
    UINT8: (11, "ubyte u8"),
    UINT16: (12, "u16"),
    UINT32: (13, "u32"),
    UINT64: (14, "u64"),
    BFLOAT16: (17, "bf16"),
}
CODES = {dtype: code for dtype, (code, _) in _TABLE.items()}
NAMES = {name: dtype for dtype, row in _TABLE.items() for name in (dtype.name, *row[1].split())}
_BY_CODE = {code: dtype for dtype, code in CODES.items()}

# ml_dtypes computes this as it loads, and gets 0 if a library has set flush-to-zero by then.
ml_dtypes.finfo(BFLOAT16).smallest_subnormal = np.uint16(1).view(BFLOAT16)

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
    if isinstance(spec, np.dtype | type) and np.dtype(spec) in CODES:
        return np.dtype(spec)
    raise OpError(f"{spec!r} is not one of the dtypes {', '.join(map(str, ALL))}", VALIDATION)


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
    if not is_float(floating):
        raise OpError(f"the default float dtype must be a float, not {floating}", VALIDATION)
    DEFAULTS.update(any=general, float=floating)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def finfo(dtype: DType) -> Any:
    """`np.finfo`, for bfloat16 too."""
    return ml_dtypes.finfo(dtype)


def working_dtype(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is done in: half types compute in float32."""
    return FLOAT32 if dtype in HALVES else dtype


def promote(first: DType, second: DType) -> DType:
    """NumPy's promotion, with bfloat16 ranked beside float16."""
    if first == second:
        return first
    if BFLOAT16 not in (first, second):
        return np.promote_types(first, second)
    other = second if first == BFLOAT16 else first
    return BFLOAT16 if other.itemsize == 1 else np.promote_types(FLOAT32, other)


def convert(values: Any, dtype: DType) -> Array:
    """`values` as `dtype`: the meaning of a cast.

    Floats round once, to nearest even. A float becomes an integer by truncation, saturating at
    the limits, and NaN becomes 0. Integers wrap.
    """
    values = np.asarray(values)
    with np.errstate(all="ignore"):
        if is_float(values.dtype) and dtype.kind in "iu":
            return _saturate(values.astype(FLOAT64), dtype)
        if dtype == BFLOAT16 and values.dtype not in (FLOAT32, *HALVES):
            return _round_to_odd_float32(values).astype(BFLOAT16)
        return values.astype(dtype, copy=False)


def _saturate(values: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    inside = (values > limits.min) & (values < float(limits.max + 1))
    result = np.where(inside, values, 0).astype(dtype)
    result[values <= limits.min] = limits.min
    result[values >= float(limits.max + 1)] = limits.max
    return result


def _round_to_odd_float32(values: Array) -> Array:
    """ml_dtypes narrows through float32. An odd last bit keeps that from rounding twice."""
    if values.dtype in (INT64, UINT64):
        # float64 cannot hold these: fold the low bits of large values into one sticky bit.
        large = np.abs(values.astype(FLOAT64)) >= 2.0**53
        values = np.where(large & (values % 4096 != 0), values // 4096 * 4096 + 2048, values)
    exact = values.astype(FLOAT64)
    nearest = exact.astype(FLOAT32)
    is_even = nearest.view(UINT32) % 2 == 0
    toward = np.where(exact > nearest, np.inf, -np.inf).astype(FLOAT32)
    return np.where(is_even & (nearest != exact), np.nextafter(nearest, toward), nearest)
