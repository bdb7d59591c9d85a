"""The float8 dtypes: held as 8 bits and moved as float32. No step takes a subnormal float32."""

from nd4py.core.arrays.dtypes import E8M0FNU, FLOAT32, INT32, UINT8, UINT32
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu.simd.values import Value
from nd4py.core.backends.float8 import ENCODINGS, INFINITY, NAN, SMALLEST_E8M0


def decode(code: Value, dtype: DType) -> Value:
    """The float32 that these uint8 bits stand for."""
    word = code.astype(UINT32)
    if dtype == E8M0FNU:
        return (word == 0xFF).pick(NAN, (word == 0).pick(SMALLEST_E8M0, word << 23)).view(FLOAT32)
    encoding, size = ENCODINGS[dtype], word & 0x7F
    normal = (size << encoding.dropped_bits) + encoding.exponent_gap
    subnormal = size.view(INT32).astype(FLOAT32) * encoding.smallest_subnormal
    unsigned = (size < 1 << encoding.mantissa_bits).pick(subnormal.view(UINT32), normal)
    if encoding.is_fnuz:
        unsigned = (word == encoding.nan).pick(NAN, unsigned)
    else:
        unsigned = (size >= encoding.overflow).pick(NAN, unsigned)
    if encoding.overflow != encoding.nan:
        unsigned = (size == encoding.overflow).pick(INFINITY, unsigned)
    return (unsigned | word << 24 & 1 << 31).view(FLOAT32)


def encode(value: Value, dtype: DType) -> Value:
    """The uint8 bits of a float32 rounded to nearest even. It does not saturate."""
    word = value.view(UINT32)
    if dtype == E8M0FNU:
        code = (word > SMALLEST_E8M0).pick(word + (1 << 22) >> 23, 0)
        return (word - 1 < INFINITY).pick(code, 0xFF).astype(UINT8)
    encoding, size = ENCODINGS[dtype], abs(value)
    normal = shift_rounding(size.view(UINT32) - encoding.exponent_gap, encoding.dropped_bits)
    # Beside this a float32 has the subnormals' spacing, so the addition does the rounding.
    subnormal = (size + encoding.smallest_subnormal * 2**23).view(UINT32) & 0xFF
    normal = (normal < encoding.overflow).pick(normal, encoding.overflow)
    code = (size < encoding.smallest_normal).pick(subnormal, normal)
    if encoding.overflow != encoding.nan:
        code = (value != value).pick(encoding.nan, code)
    signed = code | word >> 24 & 0x80
    return ((code == 0).pick(code, signed) if encoding.is_fnuz else signed).astype(UINT8)


def shift_rounding(word: Value, count: int) -> Value:
    """`word >> count`, rounded to nearest even."""
    return (word + ((1 << count - 1) - 1) + (word >> count & 1)) >> count
