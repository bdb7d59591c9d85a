"""Reads tuples and arrays from compiled code, by their `id`. It is cheaper than unboxing them.

The places of their fields are fixed by the ABIs of CPython and NumPy. Importing this module checks
each place, so a version that moves one is refused before any kernel reads it.
"""

import ctypes
import platform
import struct
from array import array
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.backends.cpu.simd import Value, staged
from nd4py.core.errors import OpError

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
    """From the `id`s of a tuple of inputs and of `out` to a 64-bit hash of all their layouts.

    It covers shapes, strides, dtypes and flags. Anything but plain arrays gives 0.
    """
    return partial(_digest.compile((types.int64,) * 4), id(np.ndarray), id(None))


def layout_matcher(inputs: Sequence[Array], out: Array | None) -> Callable[[int, int], bool]:
    """Tells whether the `id`s of a tuple of inputs and of `out` have exactly these layouts."""
    record = array("q", [id(np.ndarray), id(None), len(inputs), out is not None])
    for one in inputs if out is None else (*inputs, out):
        record.extend([one.ndim << 32 | one.flags.num & _HALF_WORD, _dtype_name(one)])
        record.extend([*one.shape, *one.strides])
    matcher: Any = partial(_compiled_matcher(), record.buffer_info()[0])
    matcher.record = record  # which must live as long as its address is used
    return matcher


@cache
def _compiled_matcher() -> Callable[[int, int, int], bool]:
    return _matches.compile((types.int64,) * 3)


@staged
def _mixed(digest: Value, word: Value) -> Value:
    digest = (digest ^ word).astype(np.uint64) * _ODD_CONSTANT
    return (digest ^ digest >> 32).astype(np.int64)


@kernel(_nrt=False, nogil=False)
def _digest(ndarray: int, none: int, inputs: int, out: int) -> int:
    count = words(inputs + TUPLE_SIZE)[0]
    digest = count + 1
    for index in range(count + (out != none)):
        one = words(inputs + TUPLE_ITEMS)[index] if index < count else out
        if words(one + _HEADER)[-1] != ndarray:
            return 0
        fields = words(one + ARRAY_DATA)
        rank = fields[_RANK] & _HALF_WORD
        digest = _mixed(digest, rank << 32 | fields[_FLAGS] & _HALF_WORD)
        digest = _mixed(digest, words(fields[_DTYPE] + _DTYPE_NAME)[0])
        for axis in range(rank):
            digest = _mixed(digest, words(fields[_SHAPE])[axis])
            digest = _mixed(digest, words(fields[_STRIDES])[axis])
    return digest


@kernel(_nrt=False, nogil=False)
def _matches(record: int, inputs: int, out: int) -> bool:
    due = words(record)
    ndarray, count, has_out = due[0], due[2], due[3]
    if words(inputs + TUPLE_SIZE)[0] != count or (out != due[1]) != has_out:
        return False
    at = 4
    for index in range(count + has_out):
        one = words(inputs + TUPLE_ITEMS)[index] if index < count else out
        if words(one + _HEADER)[-1] != ndarray:
            return False
        fields = words(one + ARRAY_DATA)
        rank = fields[_RANK] & _HALF_WORD
        if due[at] != rank << 32 | fields[_FLAGS] & _HALF_WORD:
            return False
        if due[at + 1] != words(fields[_DTYPE] + _DTYPE_NAME)[0]:
            return False
        at += 2
        for axis in range(rank):
            size, stride = words(fields[_SHAPE])[axis], words(fields[_STRIDES])[axis]
            if due[at + axis] != size or due[at + rank + axis] != stride:
                return False
        at += 2 * rank
    return True


def _read(address: int, count: int = 1) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count))


def _dtype_name(one: Array) -> int:
    return _read(id(one.dtype) + _DTYPE_NAME)[0]


def _are_fields_in_place() -> bool:
    """Compares what lies at each place with what the public attributes say."""
    sample, number = np.empty((3, 5, 7), ">i2")[::-1, 1:], 0.375
    pair = sample, number
    fields = _read(id(sample) + ARRAY_DATA, _FLAGS + 1)
    name = struct.unpack("cccxi", struct.pack("q", _dtype_name(sample)))
    return (
        _read(id(pair) + TUPLE_SIZE) == (2,)
        and _read(id(pair) + TUPLE_ITEMS, 2) == (id(sample), id(number))
        and _read(id(number) + ARRAY_DATA) == struct.unpack("q", struct.pack("d", number))
        and _read(id(sample) + _HEADER - 8) == (id(np.ndarray),)
        and (fields[0], fields[_DTYPE]) == (sample.ctypes.data, id(sample.dtype))
        and (fields[_RANK] & _HALF_WORD, fields[_FLAGS] & _HALF_WORD) == (3, sample.flags.num)
        and name == (b"i", b"h", b">", sample.dtype.num)
        # Last, since these follow pointers.
        and _read(fields[_SHAPE], 3) == sample.shape
        and _read(fields[_STRIDES], 3) == sample.strides
    )


if not _are_fields_in_place():
    raise OpError(
        f"the cpu target cannot read the arrays of NumPy {np.__version__} on"
        f" {platform.python_implementation()} {platform.python_version()}: use the reference target"
    )
