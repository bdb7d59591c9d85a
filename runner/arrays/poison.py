"""The bit patterns that fill unwritten outputs, padding and guards.

A float's poison is a signalling NaN. Arithmetic makes it quiet, so even `cell += 0` shows. Each
array of a call has its own payload, so a copy from one guard to another shows too, and a NaN in a
result tells which array it was read from.

A float8 has no NaN to spare, so its poison is one that a kernel may rightly write. It has a second
poison, a number, which surrounds the arrays that are written and settles any doubt.
"""

from functools import cache

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType

# bfloat16 has room for six bits under its quiet bit, and a conversion keeps those six.
_TAG_BITS = 6
_FIRST_TAG, _TAGS = 21, 40
_UNSIGNED = {dtype.itemsize: dtype for dtype in dtypes.UNSIGNED}


def bits_of(array: Array) -> Array:
    return array.view(_UNSIGNED[array.itemsize])


@cache
def poison_bits(dtype: DType, mark: int, byte: int | None = None) -> int:
    """The bits of the poison for a dtype. `mark` tells apart the arrays of one case.

    `byte` replaces the usual one for integers, where no value is sure to spoil a result.
    """
    tag = _FIRST_TAG + mark % _TAGS
    if not dtypes.is_float(dtype):
        return int.from_bytes(bytes([0x80 + tag if byte is None else byte]) * dtype.itemsize)
    record = dtypes.RECORDS[dtype]
    if record.infinity_bits is None or record.nan_payload_bits < _TAG_BITS:
        return int(bits_of(np.array(np.nan, dtype)))  # its NaNs have no room for a tag
    return record.infinity_bits | tag << (record.nan_payload_bits - _TAG_BITS)


def second_poison(mark: int) -> int:
    """The bits of a small number in any float8."""
    return poison_bits(dtypes.UINT8, mark)


def carries_mark(element: Array, mark: int) -> bool:
    """Whether one float is a NaN that was computed from the poison of `mark`."""
    record = dtypes.RECORDS.get(element.dtype)
    payload_bits = record.nan_payload_bits if record else 0
    if payload_bits < _TAG_BITS:
        return False
    sign, quiet = 1 << (8 * element.itemsize - 1), 1 << payload_bits
    return int(bits_of(element)) & ~(sign | quiet) == poison_bits(element.dtype, mark)
