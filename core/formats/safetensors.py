"""`.safetensors` files."""

import os
from collections.abc import Mapping
from functools import partial
from math import prod
from typing import IO, Annotated, Any

import msgspec

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.formats.entries import Entry, FilePath, Index, load_items, opened_at, require_room
from nd4py.core.formats.errors import FormatError, require_format

_HEADER_LIMIT = 100_000_000  # The format's own.
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype.name for dtype in dtypes.INTEGERS},
}
_CODES = {name: code for code, name in _DTYPES.items()}


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[Annotated[int, msgspec.Meta(ge=0)], int]


def index_safetensors(path: FilePath) -> Index:
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        fits = start <= min(size, _HEADER_LIMIT)
        require_format(fits, "is truncated or not safetensors: its header does not fit the file")
        try:
            header = msgspec.json.decode(file.read(start - 8), type=dict[str, Any])
            header.pop("__metadata__", None)
            tensors = msgspec.convert(header, dict[str, _Tensor])
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise FormatError(f"has no sound safetensors header: {error}") from None
    for name, tensor in tensors.items():
        if (end := start + tensor.data_offsets[1]) > size:
            raise FormatError(f"is truncated: {name!r} ends at byte {end:,} of {size:,}")
    return {name: partial(_entry, path, name, tensor, start) for name, tensor in tensors.items()}


def write_safetensors(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    # With the widest items first, each tensor is aligned without a gap, which the format forbids.
    names = sorted(arrays, key=lambda name: -arrays[name].itemsize)
    header, end = {}, 0
    for name in names:
        array = arrays[name]
        header[name] = _Tensor(_CODES[array.dtype.name], array.shape, (end, end + array.nbytes))
        end += array.nbytes
    text = msgspec.json.encode(header)
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        file.write(arrays[name].tobytes())


def _entry(path: FilePath, name: str, tensor: _Tensor, start: int) -> Entry:
    if tensor.dtype not in _DTYPES:
        return Entry(name, tensor.dtype, tensor.shape, None)
    dtype, (begin, end) = dtypes.as_dtype(_DTYPES[tensor.dtype]), tensor.data_offsets
    require_room(name, tensor.shape, dtype, end - begin)
    is_exact = prod(tensor.shape) * dtype.itemsize == end - begin
    require_format(is_exact, f"the shape of {name!r} does not fill its {end - begin:,} bytes")
    load = partial(load_items, partial(opened_at, path, start + begin), tensor.shape, dtype)
    return Entry(name, dtype.name, tensor.shape, load)
