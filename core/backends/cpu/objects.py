"""Reads tuples and arrays from compiled code, by their `id`. It is cheaper than unboxing them.

The places of their fields are fixed by the ABIs of CPython and NumPy.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from nd4py.core.backends.cpu.compiling import kernel
from nd4py.core.backends.cpu.simd import Value, staged

_HEADER = object.__basicsize__  # Its last word is the type.
TUPLE_ITEMS, TUPLE_SIZE = tuple.__basicsize__, _HEADER
ARRAY_DATA = _HEADER
# In words from there. The rank and the flags take half a word each.
_RANK, _SHAPE, _STRIDES, _DTYPE, _FLAGS = 1, 2, 3, 5, 6
_HALF_WORD = (1 << 32) - 1
# In a dtype, the word that holds its kind, byte order and number.
_DTYPE_NAME = _HEADER + 8
_ODD_CONSTANT = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio

_WORDS = types.CPointer(types.int64)


@intrinsic
def words(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(_WORDS))

    return _WORDS(types.int64), generate


@cache
def layout_digester() -> Callable[[int, int], int]:
    """From the `id`s of a tuple of inputs and of `out` to 64 bits that name all their layouts.

    They cover shapes, strides, dtypes and flags. Anything but plain arrays gives 0.
    """
    return partial(_digest.compile((types.int64,) * 4), id(np.ndarray), id(None))


@staged
def _mixed(digest: Value, word: Value) -> Value:
    """Each bit of either comes to bear on all of the result."""
    digest = (digest ^ word).astype(np.uint64)
    for _ in range(3):
        digest = (digest ^ digest >> 32) * _ODD_CONSTANT
    return digest.astype(np.int64)


@kernel(_nrt=False, nogil=False)
def _digest(ndarray: int, none: int, inputs: int, out: int) -> int:
    count = words(inputs + TUPLE_SIZE)[0]
    digest = count + 1
    for index in range(count + (out != none)):
        array = words(inputs + TUPLE_ITEMS)[index] if index < count else out
        if words(array + _HEADER)[-1] != ndarray:
            return 0
        fields = words(array + ARRAY_DATA)
        rank = fields[_RANK] & _HALF_WORD
        digest = _mixed(digest, rank << 32 | fields[_FLAGS] & _HALF_WORD)
        digest = _mixed(digest, words(fields[_DTYPE] + _DTYPE_NAME)[0])
        for axis in range(rank):
            digest = _mixed(digest, words(fields[_SHAPE])[axis])
            digest = _mixed(digest, words(fields[_STRIDES])[axis])
    return digest
