"""ND4J's FlatArray: a shapeInfo, a buffer, a dtype and a byte order."""

from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.formats.errors import FormatError, require_format
from nd4py.core.formats.flat_table import Table, decode_text
from nd4py.core.formats.variable import STRING, dtype_name, order_of

_SHAPE_INFO, _BUFFER, _DTYPE, _BYTE_ORDER = range(4)
_MAX_RANK = 32
_ORDERS = {ord("c"): "C", ord("f"): "F"}

CODES = dtypes.CODES | {STRING: 50}
_BY_CODE = {code: dtype for dtype, code in CODES.items()}
_REFUSED_CODES = {2: "FLOAT8", 4: "HALF2", 15: "QINT8", 16: "QINT16", 51: "UTF16", 52: "UTF32"}

# The bits of a shapeInfo's `extras`.
_EMPTY = 8
_UNSIGNED = 2**23
_REFUSED_BITS = {2: "sparse", 4: "compressed", 16: "ragged"}
_BITS: dict[DType, int] = {
    dtypes.BFLOAT16: 2**11,
    dtypes.FLOAT16: 2**12,
    dtypes.FLOAT32: 2**13,
    dtypes.FLOAT64: 2**14,
    **{dtype: 2**bit for bit, dtype in enumerate(dtypes.SIGNED, 15)},
    **{dtype: 2**bit + _UNSIGNED for bit, dtype in enumerate(dtypes.UNSIGNED, 15)},
    dtypes.BOOL: 2**19,
    STRING: 2**20,
}
_BY_BITS = {bits: dtype for dtype, bits in _BITS.items()}
_DTYPE_BITS = 2**24 - 2**10


class _ShapeInfo(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]
    extras: int
    order: Any


def dtype_of_code(code: int, is_array: bool = True) -> DType | None:
    """The dtype for ND4J's code, or `None`. An unsupported code is refused only for an array."""
    if code in _REFUSED_CODES and is_array:
        raise FormatError(f"arrays of {_REFUSED_CODES[code]} are not supported")
    require_format(code in (0, *_BY_CODE, *_REFUSED_CODES), f"{code} is not a dtype's code")
    return _BY_CODE.get(code)


def read_flat_array(table: Table) -> Array:
    """A writable array of native byte order that shares nothing with the bytes."""
    info = _read_shape_info(table)
    byte_order = table.number(_BYTE_ORDER, "<b")
    require_format(byte_order in (0, 1), f"{byte_order} is not a byte order")
    shape, dtype = read_form(table)
    if 0 in shape:
        require_format(prod(filter(None, shape)) < 2**59, "an empty array's sizes overflow")
        return np.empty(shape, dtype, info.order)
    buffer = table.numbers(_BUFFER, "u1")
    if buffer is None:
        raise FormatError(f"an array of shape {list(info.shape)} has no buffer")
    if dtype == STRING:
        return _read_strings(buffer.tobytes(), info.shape)
    return _read_numbers(buffer, info, dtype, "<>"[byte_order])


def read_form(table: Table) -> tuple[Shape, DType]:
    """The shape and dtype of an array, without its values."""
    info = _read_shape_info(table)
    shape = (0,) if info.extras & _EMPTY and 0 not in info.shape else info.shape
    return shape, _read_dtype(table.number(_DTYPE, "<b"), info.extras, 0 in shape)


def _read_shape_info(table: Table) -> _ShapeInfo:
    stored = table.numbers(_SHAPE_INFO, "<i8")
    if stored is None or not stored.size:
        raise FormatError("an array has no shapeInfo")
    rank = int(stored[0])
    require_format(0 <= rank <= _MAX_RANK, f"an array has rank {rank}; the most is {_MAX_RANK}")
    length = f"a shapeInfo of rank {rank} has {2 * rank + 4} entries, not {stored.size}"
    require_format(stored.size == 2 * rank + 4, length)
    *dimensions, extras, _, order = stored[1:].tolist()
    shape, strides = tuple(dimensions[:rank]), tuple(dimensions[rank:])
    require_format(min(shape, default=0) >= 0, f"the shape {list(shape)} has a negative size")
    require_format(order in _ORDERS, f"{order} is not an order; c is 99 and f is 102")
    for bit, word in _REFUSED_BITS.items():
        require_format(not extras & bit, f"{word} arrays are not supported")
    return _ShapeInfo(shape, strides, extras, _ORDERS[order])


def _read_dtype(code: int, extras: int, is_empty: bool) -> DType:
    bits = extras & _DTYPE_BITS
    if is_empty and bits in _BY_BITS:
        return _BY_BITS[bits]  # Real files state a wrong dtype beside an empty array.
    stated = dtype_of_code(code)
    require_format(not bits or bits in _BY_BITS, f"the shapeInfo's extras {extras} name no dtype")
    if stated is None:
        require_format(bits, "an array states no dtype")
        return _BY_BITS[bits]
    if bits and _BY_BITS[bits] != stated:
        both = f"{dtype_name(stated)} and, in its shapeInfo, {dtype_name(_BY_BITS[bits])}"
        raise FormatError(f"an array states two dtypes: {both}")
    return stated


def _read_numbers(buffer: Array, info: _ShapeInfo, dtype: DType, byte_order: str) -> Array:
    items, count = buffer.size // dtype.itemsize, prod(info.shape)
    short = f"a buffer of {buffer.size:,} bytes is too short for {dtype} {list(info.shape)}"
    require_format(items >= count, short)
    strides = [step if size > 1 else 0 for size, step in zip(info.shape, info.strides, strict=True)]
    reach = sum(step * (size - 1) for size, step in zip(info.shape, strides, strict=True))
    inside = min(strides, default=0) >= 0 and reach < items
    require_format(inside, f"the strides {list(info.strides)} leave a buffer of {items:,} items")
    bits = f"u{dtype.itemsize}"
    steps = [step * dtype.itemsize for step in strides]
    stored: Array = np.ndarray(info.shape, byte_order + bits, buffer, strides=steps)
    if dtype == dtypes.BOOL:
        return stored.astype(dtype, order=info.order)
    return stored.astype(bits, order=info.order).view(dtype)


def _read_strings(data: bytes, shape: Shape) -> Array:
    count = prod(shape)
    is_old = any(data[:8])  # Older files start with the count, and are big-endian.
    start = 8 * (is_old + count + 1)
    require_format(start <= len(data), f"a buffer is too short for the offsets of {count} strings")
    offsets = np.frombuffer(data, ">i8" if is_old else "<i8", start // 8).tolist()
    if is_old:
        stated = offsets.pop(0)
        require_format(stated == count, f"a buffer has {stated} strings, and its shape {count}")
    inside = offsets == sorted(offsets) and 0 <= offsets[0] <= offsets[-1] <= len(data) - start
    require_format(inside, "the offsets of an array's strings leave its buffer")
    strings = [decode_text(data[start + low : start + high]) for low, high in pairwise(offsets)]
    return np.array(strings, STRING).reshape(shape)


def stored_dtype(array: Array) -> DType:
    dtype = STRING if array.dtype.kind in "OUT" else array.dtype
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    require_format(dtype in CODES, f"an array of {array.dtype} cannot be written")
    return dtype


def write_flat_array(builder: Any, array: Array) -> int:
    """Writes `array` contiguous in its own order, little-endian. Gives the table's offset."""
    dtype = stored_dtype(array)
    require_format(array.ndim <= _MAX_RANK, f"rank {array.ndim} is over ND4J's {_MAX_RANK}")
    require_format(array.nbytes < 2**31 - 2**10, "FlatBuffers holds less than 2 GiB")
    order = "C" if dtype == STRING else order_of(array)
    before = [array.shape[:axis] for axis in range(array.ndim)]
    after = [array.shape[axis + 1 :] for axis in range(array.ndim)]
    strides = [prod(sizes) if array.size else 0 for sizes in (after if order == "C" else before)]
    extras = _BITS[dtype] | (0 if array.size else _EMPTY)
    info = [array.ndim, *array.shape, *strides, extras, 1, ord(order.lower())]
    shape_info = builder.CreateNumpyVector(np.array(info, "<i8"))
    data = _string_bytes(array) if dtype == STRING else _number_bytes(array, dtype, order)
    builder.Prep(8, len(data))  # libnd4j reads the items in place, so they must be aligned.
    buffer = builder.CreateByteVector(data)
    builder.StartObject(4)
    builder.PrependUOffsetTRelativeSlot(_SHAPE_INFO, shape_info, 0)
    builder.PrependUOffsetTRelativeSlot(_BUFFER, buffer, 0)
    builder.PrependInt8Slot(_DTYPE, CODES[dtype], 0)
    return int(builder.EndObject())


def _number_bytes(array: Array, dtype: DType, order: Any) -> bytes:
    bits = array.astype(dtype, copy=False).view(f"u{dtype.itemsize}")
    return bits.astype(f"<u{dtype.itemsize}", copy=False).tobytes(order)


def _string_bytes(array: Array) -> bytes:
    strings = array.ravel().tolist()
    require_format(all(isinstance(s, str) for s in strings), "an object array must hold strings")
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)]).astype("<i8")
    return offsets.tobytes() + b"".join(encoded) if encoded else b""
