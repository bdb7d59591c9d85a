"""`.npy`, `.npz`, `.safetensors` and `.fb` files.

Listing a file checks each stated size against the bytes that are there. Nothing is unpickled.
"""

import os
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from tokenize import TokenError
from typing import IO, Annotated, Any

import msgspec
import numpy as np
from numpy.lib import format as npy

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.errors import suggestion
from nd4py.core.formats.errors import FormatError, require_format
from nd4py.core.formats.samediff import Graph, read_graph
from nd4py.core.formats.variable import dtype_name

FilePath = str | os.PathLike[str]

_BLOCK = 2**22  # Bytes read at once, so that unpacking needs no second copy of the array.
_BEST_DEFLATE_RATIO = 1040  # Deflate packs at most 1,032 bytes into one.
_SAFETENSORS_HEADER_LIMIT = 100_000_000  # The format's own.
_SAFETENSORS_DTYPES = {"BOOL": dtypes.BOOL, "BF16": dtypes.BFLOAT16} | {
    f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype
    for dtype in dtypes.NUMBERS
    if dtype != dtypes.BFLOAT16
}


@dataclass(frozen=True)
class Entry:
    """One array of a file, not yet read."""

    name: str
    dtype: str
    shape: Shape
    load: Callable[[], Array] | None
    """`None` for a dtype that is not one of ours."""


def list_entries(path: FilePath) -> list[Entry]:
    listers = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors, ".fb": _fb}
    with _naming(path):
        suffix = os.path.splitext(path)[1].lower()
        require_format(
            suffix in listers, f"is not an array file; those end in {', '.join(listers)}"
        )
        return listers[suffix](path)


def find_entry(path: FilePath, name: str | None = None) -> Entry:
    """The numeric array with this name. A file of one array needs none."""
    entries = {entry.name: entry for entry in list_entries(path)}
    listed = ", ".join(map(repr, list(entries)[:8])) + (", ..." if len(entries) > 8 else "")
    with _naming(path):
        require_format(entries, "holds no array")
        if name is None:
            require_format(len(entries) == 1, f"holds several arrays; pick a `name`: {listed}")
            name = next(iter(entries))
        require_format(name in entries or "" not in entries, "holds one array, which has no name")
        fix = suggestion(name, entries) or f"; it holds {listed}"
        require_format(name in entries, f"has no array named {name!r}{fix}")
        if entries[name].load is None:
            pickled = ", and nothing is ever unpickled" if entries[name].dtype == "object" else ""
            raise FormatError(f"holds {entries[name].dtype}, not a dtype of nd4py{pickled}")
    return entries[name]


def read_array(path: FilePath, name: str | None = None) -> Array:
    """A writable array in native byte order. Raises `FormatError`, which names the file."""
    return load_entry(path, find_entry(path, name))


def load_entry(path: FilePath, entry: Entry) -> Array:
    assert entry.load is not None
    with _naming(path):
        return entry.load()


def read_graph_file(path: FilePath) -> Graph:
    with _naming(path):
        return _graph(path)


@contextmanager
def _naming(path: FilePath) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except OSError as error:
        raise FormatError(f"{path}: cannot be read: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise FormatError(f"{path}: is truncated or not a sound .npz archive ({error})") from None


def _npy(path: FilePath) -> list[Entry]:
    return [_npy_entry("", partial(open, path, "rb"), os.path.getsize(path))]


def _npz(path: FilePath) -> list[Entry]:
    @contextmanager
    def reopened(member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        if archive.fp:
            with archive.open(member) as file:
                yield file
        else:
            with zipfile.ZipFile(path) as again, again.open(member.filename) as file:
                yield file

    entries = []
    most = os.path.getsize(path) * _BEST_DEFLATE_RATIO
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                require_format(is_plain and not member.flag_bits & 1, "is not as NumPy writes it")
                require_format(member.header_offset >= 0, "is not a sound .npz archive")
                name, size = member.filename.removesuffix(".npy"), min(member.file_size, most)
                entries.append(_npy_entry(name, partial(reopened, member), size))
    return entries


def _npy_entry(name: str, opened: Callable[[], Any], size: int) -> Entry:
    with opened() as file:
        shape, is_fortran, stored = _npy_header(file)
        start = file.tell()
    if stored.kind == "V" and stored.itemsize == 2 and not stored.names and not stored.subdtype:
        stored = dtypes.BFLOAT16  # NumPy has no name for it, and saves it as two raw bytes.
    dtype = stored if stored.isnative else stored.newbyteorder("=")
    if dtype not in dtypes.ALL:
        return Entry(name, str(stored), shape, None)
    _require_room(name, shape, dtype, size - start)
    load = partial(_load, opened, start, shape, stored, "F" if is_fortran else "C")
    return Entry(name, dtype.name, shape, load)


def _npy_header(file: IO[bytes]) -> tuple[Shape, bool, DType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            major, _ = npy.read_magic(file)
            if major == 1:
                return npy.read_array_header_1_0(file)
            # NumPy would read a header of any stated length before it looks at the length.
            length = int.from_bytes(file.read(4), "little")
            require_format(major in (2, 3) and length < 2**16, "its version or length is unknown")
            file.seek(npy.MAGIC_LEN)
            return npy.read_array_header_2_0(file)
    except (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError) as error:
        raise FormatError(f"has no sound .npy header: {str(error)[:100]}") from None


def _require_room(name: str, shape: Shape, dtype: DType, room: int) -> None:
    array = (f"{name!r}, " if name else "") + f"{dtype} {list(shape)[:32]}"
    is_sound = len(shape) <= 32 and all(type(size) is int and size >= 0 for size in shape)
    require_format(is_sound and prod(filter(None, shape)) < 2**59, f"no array can be {array}")
    needed = prod(shape) * dtype.itemsize
    require_format(
        needed <= room, f"is truncated: {array}, needs {needed:,} bytes and has {room:,}"
    )


def _load(opened: Callable[[], Any], start: int, shape: Shape, dtype: DType, order: Any) -> Array:
    data = np.empty(prod(shape) * dtype.itemsize, np.uint8)
    with opened() as file:
        file.seek(start)
        for position in range(0, data.size, _BLOCK):
            block = data[position : position + _BLOCK]
            require_format(file.readinto(block) == block.size, "is truncated")
    array = data != 0 if dtype == dtypes.BOOL else data.view(dtype)
    if not dtype.isnative:
        array = array.astype(dtype.newbyteorder("="))
    return array.reshape(shape, order=order)


class _Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[Annotated[int, msgspec.Meta(ge=0)], int]


def _safetensors(path: FilePath) -> list[Entry]:
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        fits = start <= min(size, _SAFETENSORS_HEADER_LIMIT)
        require_format(fits, "is truncated or not safetensors: its header does not fit the file")
        try:
            header = msgspec.json.decode(file.read(start - 8), type=dict[str, Any])
            header.pop("__metadata__", None)
            tensors = msgspec.convert(header, dict[str, _Tensor])
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise FormatError(f"has no sound safetensors header: {error}") from None
    entries = []
    for name, tensor in tensors.items():
        begin, end = (start + offset for offset in tensor.data_offsets)
        require_format(end <= size, f"is truncated: {name!r} ends at byte {end:,} of {size:,}")
        if (dtype := _SAFETENSORS_DTYPES.get(tensor.dtype)) is None:
            entries.append(Entry(name, tensor.dtype, tensor.shape, None))
            continue
        _require_room(name, tensor.shape, dtype, end - begin)
        is_exact = prod(tensor.shape) * dtype.itemsize == end - begin
        require_format(is_exact, f"the shape of {name!r} does not fill its {end - begin:,} bytes")
        load = partial(_load, partial(open, path, "rb"), begin, tensor.shape, dtype, "C")
        entries.append(Entry(name, dtype.name, tensor.shape, load))
    return entries


def _graph(path: FilePath) -> Graph:
    require_format(os.path.getsize(path) < 2**31, "is over the 2 GiB that FlatBuffers can hold")
    with open(path, "rb") as file:
        return read_graph(file.read(os.path.getsize(path)))


def _fb(path: FilePath) -> list[Entry]:
    return [
        Entry(
            variable.name or f"{variable.id}:{variable.index}",
            dtype_name(variable.dtype),
            variable.array.shape,
            partial(variable.array.copy, "K") if variable.dtype in dtypes.ALL else None,
        )
        for variable in _graph(path).variables
        if variable.has_array
    ]
