"""float16 and bfloat16, which Numba lacks: held as 16 bits and computed as float32."""

import numpy as np

from nd4py.core.arrays.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT16, UINT32
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.cpu.simd import target
from nd4py.core.backends.cpu.simd.float8 import shift_rounding
from nd4py.core.backends.cpu.simd.values import Value

# A record of one field is a type of its own to Numba, so a kernel specialises on it by itself.
STORED_AS = {half: np.dtype([(half.name, UINT16)]) for half in (FLOAT16, BFLOAT16)}

_EXPONENT_GAP = (127 - 15) << 23
_SMALLEST_NORMAL = 2.0**-14


def storage(array: Array) -> Array:
    """The array as a kernel takes it. Loads widen a half type, and stores round to it."""
    record = STORED_AS.get(array.dtype)
    return array if record is None else array.view(record)


def widen(bits: Value, half: DType) -> Value:
    """The float32 that these uint16 bits stand for."""
    if half == BFLOAT16:
        return (bits.astype(UINT32) << 16).view(FLOAT32)
    if target.CONVERTS_FLOAT16:
        return bits.view(FLOAT16).astype(FLOAT32)
    word = bits.astype(UINT32)
    magnitude = word & 0x7FFF
    normal = (magnitude << 13) + (magnitude >= 0x7C00).astype(UINT32) * _EXPONENT_GAP
    subnormal = magnitude.view(np.int32).astype(FLOAT32) * 2.0**-24
    unsigned = (magnitude < 0x400).pick(subnormal.view(UINT32), normal + _EXPONENT_GAP)
    return (unsigned | (word & 0x8000) << 16).view(FLOAT32)


def narrow(value: Value, half: DType) -> Value:
    """The uint16 bits of a float32 rounded to nearest even."""
    word = value.view(UINT32)
    if half == BFLOAT16:
        return (value != value).pick(word >> 16 | 0x40, shift_rounding(word, 16)).astype(UINT16)
    if target.CONVERTS_FLOAT16:
        return value.astype(FLOAT16).view(UINT16)
    magnitude = abs(value)
    normal = shift_rounding(magnitude.view(UINT32) - _EXPONENT_GAP, 13)
    # Beside 0.5 a float32 has float16's subnormal spacing, so the addition does the rounding.
    subnormal = (magnitude + 0.5).view(UINT32) - 0x3F000000
    finite = (magnitude < _SMALLEST_NORMAL).pick(subnormal, normal)
    unsigned = (value != value).pick(0x7E00, (magnitude >= 65536.0).pick(0x7C00, finite))
    return (unsigned | word >> 16 & 0x8000).astype(UINT16)
