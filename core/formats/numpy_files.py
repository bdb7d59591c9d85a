"""`.npy` and `.npz` files. Nothing is unpickled."""

import ast
import os
import re
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.formats.entries import (
    RAW,
    Entry,
    FilePath,
    Index,
    load_items,
    opened_at,
    require_room,
)
from nd4py.core.formats.errors import FormatError, require_format

_BEST_DEFLATE_RATIO = 1040  # Deflate packs at most 1,032 bytes into one.
_LONGEST_HEADER = 10_000  # NumPy's own limit.
# A member's signature, and the lengths of the name and the extra field before its data.
_MEMBER_HEADER = struct.Struct("<4s22xHH")
# NumPy has no names for the types of ml_dtypes. Only these two descriptors tell which was saved.
_EXTENSIONS = {"V2": "bfloat16", "f1": "float8_e5m2"}


def index_npy(path: FilePath) -> Index:
    return {"": partial(_entry, "", partial(open, path, "rb"), os.path.getsize(path), "")}


def index_npz(path: FilePath) -> Index:
    with zipfile.ZipFile(path) as archive:
        members = [one for one in archive.infolist() if one.filename.endswith(".npy")]
    return {one.filename.removesuffix(".npy"): partial(_member, path, one) for one in members}


def write_npz(file: IO[bytes], arrays: Mapping[str, Array], compress: bool) -> None:
    """A type that NumPy lacks goes as raw items, and its name into the member's comment."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            if dtypes.is_extension(array.dtype):
                member.comment, array = array.dtype.name.encode(), array.view(f"V{array.itemsize}")
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)


def _member(path: FilePath, member: zipfile.ZipInfo) -> Entry:
    is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require_format(is_plain and not member.flag_bits & 1, "is not as NumPy writes it")
    size = os.path.getsize(path)
    require_format(0 <= member.header_offset < size, "is not a sound .npz archive")
    return _entry(
        member.filename.removesuffix(".npy"),
        partial(_opened_member, path, member),
        min(member.file_size, size * _BEST_DEFLATE_RATIO),
        member.comment.decode(errors="replace"),
    )


@contextmanager
def _opened_member(path: FilePath, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """`ZipFile` would read the whole directory again, or share its position with forked workers."""
    with opened_at(path, member.header_offset) as file:
        header = file.read(_MEMBER_HEADER.size).ljust(_MEMBER_HEADER.size)
        signature, *lengths = _MEMBER_HEADER.unpack(header)
        require_format(signature == b"PK\3\4", "is not a sound .npz archive")
        file.seek(sum(lengths), os.SEEK_CUR)
        with zipfile.ZipExtFile(file, "r", member) as stream:
            yield stream  # type: ignore[misc]


def _entry(name: str, opened: Callable[[], Any], size: int, noted: str) -> Entry:
    with opened() as file:
        shape, is_fortran, descriptor, start = _header(file)

    @contextmanager
    def at_items() -> Iterator[IO[bytes]]:
        with opened() as file:
            file.read(start)  # A seek would switch off the archive's checksum.
            yield file

    stored = _dtype(descriptor, noted)
    is_raw = stored == np.dtype("V1")
    dtype = dtypes.UINT8 if is_raw else stored if stored.isnative else stored.newbyteorder("=")
    if dtype not in dtypes.RECORDS:
        return Entry(name, str(stored), shape, None)
    require_room(name, shape, dtype, size - start)
    order = "F" if is_fortran else "C"
    load = partial(load_items, at_items, shape, dtype, not stored.isnative, order)
    return Entry(name, RAW if is_raw else dtype.name, shape, load)


def _header(file: IO[bytes]) -> tuple[Shape, bool, Any, int]:
    """The shape, order and descriptor, and where the items start.

    NumPy's own reader refuses the descriptor that NumPy writes for float8_e5m2.
    """
    try:
        major, _ = npy.read_magic(file)
        require_format(major in (1, 2, 3), "its version is unknown")
        width = 2 if major == 1 else 4
        length = int.from_bytes(file.read(width), "little")
        require_format(length <= _LONGEST_HEADER, "it is too long")
        # Python 2 wrote an L after each size.
        text = re.sub(r"(?<=\d)L(?=[,)])", "", file.read(length).decode("latin-1"))
        with warnings.catch_warnings(action="ignore"):
            header = ast.literal_eval(text)
        shape, is_fortran = header["shape"], header["fortran_order"]
        is_shape = type(shape) is tuple and all(type(size) is int for size in shape)
        require_format(is_shape and type(is_fortran) is bool, "its shape or order is not one")
        return shape, is_fortran, header["descr"], npy.MAGIC_LEN + width + length
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError) as error:
        raise FormatError(f"has no sound .npy header: {str(error)[:100]}") from None


def _dtype(descriptor: Any, noted: str) -> DType:
    code = str(descriptor).lstrip("<|")
    for name in (noted, _EXTENSIONS.get(code)):
        known = dtypes.NAMES.get(name or "")
        if known is not None and code in ("f1", "V1", "V2") and known.itemsize == int(code[1]):
            return known
    try:
        with warnings.catch_warnings(action="ignore"):
            return npy.descr_to_dtype(descriptor)
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError):
        raise FormatError(f"has no sound .npy header: {descriptor!r:.100} is no dtype") from None
