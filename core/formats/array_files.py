"""`.npy`, `.npz`, `.safetensors`, `.gguf` and `.fb` files, as named arrays.

A file's index is read once in a process. After that, an array costs its own bytes alone. Each
size that a file states is checked against the bytes that are there.
"""

import os
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.errors import suggestion
from nd4py.core.formats.entries import RAW, Entry, FilePath, Index
from nd4py.core.formats.errors import FormatError, require_format
from nd4py.core.formats.gguf import index_gguf
from nd4py.core.formats.graph_arrays import index_graph
from nd4py.core.formats.numpy_files import index_npy, index_npz, write_npz
from nd4py.core.formats.safetensors import index_safetensors, write_safetensors
from nd4py.core.formats.samediff import Graph, read_graph
from nd4py.core.system import atomic_write

_INDEXERS = {
    ".npy": index_npy,
    ".npz": index_npz,
    ".safetensors": index_safetensors,
    ".gguf": index_gguf,
    ".fb": index_graph,
}
# Within one tick of the file system's clock, a file can change again and keep its times.
_TICK_NANOSECONDS = 20_000_000
_NAMES_SHOWN = 8


def list_entries(path: FilePath) -> list[Entry]:
    with naming(path):
        return [entry() for entry in _index(path).values()]


def find_entry(path: FilePath, name: str | None = None) -> Entry:
    """The numeric array with this name. A file of one array needs none."""
    with naming(path):
        index = _index(path)
        require_format(index, "holds no array")
        if name is None:
            require_format(len(index) == 1, f"holds several arrays; pick a `name`: {_some(index)}")
            name = next(iter(index))
        if name not in index:
            require_format("" not in index, "holds one array, which has no name")
            fix = suggestion(name, index) or f"; it holds {_some(index)}"
            raise FormatError(f"has no array named {name!r}{fix}")
        if (entry := index[name]()).load is None:
            pickled = ", and nothing is ever unpickled" if entry.dtype == "object" else ""
            raise FormatError(f"{_holds(entry)}, not a dtype or block format of nd4py{pickled}")
    return entry


def read_array(path: FilePath, name: str | None = None, bits_of: Any = None) -> Array:
    """A writable array in native byte order. Raises `FormatError`, which names the file.

    `bits_of` is the dtype whose bit patterns the file holds, as raw bytes or as integers. A tensor
    of a block format comes as its packed bytes.
    """
    entry = find_entry(path, name)
    with naming(path):
        dtype = dtype_read(entry, None if bits_of is None else dtypes.as_dtype(bits_of))
    return load_entry(path, entry).view(dtype)


def dtype_read(entry: Entry, bits_of: DType | None) -> DType:
    """The dtype in which an entry is read. Raises `FormatError` where that would be a guess."""
    if bits_of is None:
        fix = "as NumPy saves most float8 types; give the `dtype` that they are"
        require_format(entry.dtype != RAW, f"{_holds(entry)}, {fix}")
        return dtypes.as_dtype(entry.dtype)
    stored = dtypes.UINT8 if entry.dtype == RAW else dtypes.as_dtype(entry.dtype)
    fits = stored.kind in "iu" and stored.itemsize == bits_of.itemsize and not entry.format
    require_format(
        stored == bits_of or (fits and dtypes.is_float(bits_of)),
        f"{_holds(entry)}, which cannot be the bits of {bits_of}",
    )
    return bits_of


def load_entry(path: FilePath, entry: Entry) -> Array:
    assert entry.load is not None
    with naming(path):
        return entry.load()


def write_arrays(path: FilePath, arrays: Mapping[str, Array], compress: bool = False) -> None:
    """Writes a `.npz` or `.safetensors` file, whole or not at all. `compress` is for `.npz`."""
    suffix = _suffix(path)
    require_format(suffix in (".npz", ".safetensors"), f"{path}: must end in .npz or .safetensors")
    for name, array in arrays.items():
        known = array.dtype in dtypes.RECORDS
        require_format(known, f"{path}: {name!r} is {array.dtype}, not a dtype of nd4py")
    with atomic_write(path) as file:
        if suffix == ".npz":
            write_npz(file, arrays, compress)
        else:
            write_safetensors(file, arrays)


def read_graph_file(path: FilePath) -> Graph:
    with naming(path):
        require_format(os.path.getsize(path) < 2**31, "is over the 2 GiB that FlatBuffers can hold")
        with open(path, "rb") as file:
            return read_graph(file.read(os.path.getsize(path)))


def _index(path: FilePath) -> Index:
    known = ", ".join(_INDEXERS)
    require_format(_suffix(path) in _INDEXERS, f"is not an array file; those end in {known}")
    stat = os.stat(path)
    if abs(time.time_ns() - stat.st_ctime_ns) < _TICK_NANOSECONDS:
        return _INDEXERS[_suffix(path)](path)
    return _kept_index(os.path.abspath(path), (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(64)
def _kept_index(path: str, version: tuple[int, ...]) -> Index:
    return _INDEXERS[_suffix(path)](path)


def _suffix(path: FilePath) -> str:
    return os.path.splitext(path)[1].lower()


def _some(index: Index) -> str:
    more = ", ..." if len(index) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, islice(index, _NAMES_SHOWN))) + more


def _holds(entry: Entry) -> str:
    return f"{entry.name!r} " * bool(entry.name) + f"holds {entry.format or entry.dtype}"


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Whatever goes wrong with the file in this block is a `FormatError` that names it."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except OSError as error:
        raise FormatError(f"{path}: cannot be read: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise FormatError(f"{path}: is truncated or not a sound .npz archive ({error})") from None
