"""One array of a file, known by its header and not yet read."""

import mmap
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import prod
from typing import IO, Any, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.formats.errors import require_format

FilePath: TypeAlias = str | os.PathLike[str]
Opener: TypeAlias = Callable[[], AbstractContextManager[IO[bytes]]]
"""Opens a file at the first byte of an array."""

RAW = "raw bytes"
"""The dtype of items of one byte whose file does not say what they stand for."""

_CHUNK = 2**22  # Bytes read at once, so that unpacking needs no second copy of the array.


@dataclass(frozen=True)
class Entry:
    """One array of a file, not yet read."""

    name: str
    dtype: str
    shape: Shape
    load: Callable[[], Array] | None
    """`None` for a type that is not one of ours."""
    format: str | None = None
    """The block format, where the array is its packed bytes."""


Index: TypeAlias = dict[str, Callable[[], Entry]]
"""For each name in a file, how to read the header of that array alone."""


def require_room(name: str, shape: Shape, dtype: DType, room: int) -> None:
    array = (f"{name!r}, " if name else "") + f"{dtype} {list(shape)[:32]}"
    is_sound = len(shape) <= 32 and all(type(size) is int and size >= 0 for size in shape)
    require_format(is_sound and prod(filter(None, shape)) < 2**59, f"no array can be {array}")
    needed = prod(shape) * dtype.itemsize
    require_format(
        needed <= room, f"is truncated: {array}, needs {needed:,} bytes and has {room:,}"
    )


def opened_at(path: FilePath, start: int) -> IO[bytes]:
    file = open(path, "rb")  # noqa: SIM115
    file.seek(start)
    return file


def mapped(path: FilePath) -> Any:
    """The bytes of a file, of which only those that are looked at are read."""
    with open(path, "rb") as file:
        is_empty = not os.fstat(file.fileno()).st_size
        return b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def load_items(
    opened: Opener, shape: Shape, dtype: DType, is_swapped: bool = False, order: Any = "C"
) -> Array:
    data = np.empty(prod(shape) * dtype.itemsize, np.uint8)
    with opened() as file:
        for position in range(0, data.size, _CHUNK):
            chunk = data[position : position + _CHUNK]
            require_format(file.readinto(chunk) == chunk.size, "is truncated")  # type: ignore[attr-defined]
    if is_swapped:
        data.view(f"u{dtype.itemsize}").byteswap(inplace=True)
    array = data != 0 if dtype == dtypes.BOOL else data.view(dtype)
    return array.reshape(shape, order=order)
