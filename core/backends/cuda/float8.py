"""Between float32 and the bits of a float8, by integer steps that every GPU has."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nd4py.core.arrays.dtypes import E8M0FNU
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda.primitives import device_function
from nd4py.core.backends.float8 import ENCODINGS, INFINITY, NAN, SMALLEST_E8M0


@cache
def decoder(dtype: DType) -> Callable[[Any], Any]:
    if dtype == E8M0FNU:
        return _decode_exponent
    encoding = ENCODINGS[dtype]
    mantissa_bits, _, overflow, nan = encoding
    dropped, gap, is_fnuz = encoding.dropped_bits, encoding.exponent_gap, encoding.is_fnuz
    step, beyond = np.float32(encoding.smallest_subnormal), NAN if overflow == nan else INFINITY

    def decode(cell: Any) -> Any:
        code = np.int32(cell)
        size = code & 0x7F
        if size > overflow or (is_fnuz and code == nan):
            value = _from_bits(NAN)
        elif size == overflow:
            value = _from_bits(beyond)
        elif size >> mantissa_bits:
            value = _from_bits((size << dropped) + gap)
        else:
            value = np.float32(size) * step
        return -value if code & 0x80 else value

    return device_function(decode)


@cache
def encoder(dtype: DType) -> Callable[[Any], Any]:
    """It rounds to nearest even, and does not saturate."""
    if dtype == E8M0FNU:
        return _encode_exponent
    encoding = ENCODINGS[dtype]
    overflow, nan, is_fnuz = encoding.overflow, encoding.nan, encoding.is_fnuz
    dropped, gap = encoding.dropped_bits, encoding.exponent_gap
    smallest_normal = np.float32(encoding.smallest_normal)
    # Beside this a float32 has the subnormals' spacing, so an addition does the rounding.
    rounder = np.float32(encoding.smallest_subnormal * 2**23)

    def encode(value: Any) -> Any:
        size = abs(np.float32(value))
        if size != size:
            code = nan
        elif size < smallest_normal:
            code = _bits(size + rounder) & 0xFF
        else:
            word = _bits(size) - gap
            code = min((word + (1 << dropped - 1) - 1 + (word >> dropped & 1)) >> dropped, overflow)
        return np.uint8(0 if is_fnuz and code == 0 else code | _bits(value) >> 24 & 0x80)

    return device_function(encode)


@device_function
def _bits(value: Any) -> Any:
    return np.int64(np.float32(value).view(np.uint32))


@device_function
def _from_bits(word: Any) -> Any:
    return np.uint32(word).view(np.float32)


@device_function
def _decode_exponent(cell: Any) -> Any:
    return _from_bits(NAN if cell == 0xFF else max(np.int64(cell) << 23, SMALLEST_E8M0))


@device_function
def _encode_exponent(value: Any) -> Any:
    word = _bits(value)
    if not 0 < word < INFINITY:
        return np.uint8(0xFF)
    return np.uint8(word + (1 << 22) >> 23 if word > SMALLEST_E8M0 else 0)
