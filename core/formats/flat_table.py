"""Reads FlatBuffers tables with every position checked, which the Python library does not do."""

import struct
from mmap import mmap
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.formats.errors import FormatError

# Offsets may share a target, so a small file could stand for a vast one.
_MOST_REREADS = 16


class _Data:
    def __init__(self, data: bytes) -> None:
        self.bytes = data
        self._allowance = _MOST_REREADS * len(data) + 2**16

    def claim(self, position: int, size: int) -> None:
        if position < 0 or position + size > len(self.bytes):
            span = f"bytes {position:,} to {position + size:,}"
            raise FormatError(
                f"is truncated or damaged: it has {len(self.bytes):,} bytes, not {span}"
            )
        self._allowance -= size
        if self._allowance < 0:
            raise FormatError("is damaged: its offsets lead to the same bytes again and again")

    def number(self, code: str, position: int) -> Any:
        self.claim(position, struct.calcsize(code))
        return struct.unpack_from(code, self.bytes, position)[0]

    def follow(self, position: int) -> int:
        return int(position + self.number("<I", position))

    def vector(self, position: int, itemsize: int) -> tuple[int, int]:
        """Where the items start, and their count."""
        count = self.number("<I", position)
        self.claim(position + 4, count * itemsize)
        return position + 4, count

    def text(self, position: int) -> str:
        start, count = self.vector(position, 1)
        if self.number("<B", start + count) != 0:
            raise FormatError(f"is damaged: the string at byte {position:,} has no end")
        return decode_text(self.bytes[start : start + count])


class Table:
    """One table. Absent numbers are 0, and anything else that is absent is `None`."""

    def __init__(self, data: _Data, position: int) -> None:
        self._data = data
        self.position = position
        self._vtable = position - data.number("<i", position)
        self._vtable_size = data.number("<H", self._vtable)
        if self._vtable_size < 4 or self._vtable_size % 2:
            raise FormatError(f"is damaged: the table at byte {position:,} has no valid vtable")
        data.claim(self._vtable + self._vtable_size - 2, 2)
        data.claim(position, data.number("<H", self._vtable + 2))

    @classmethod
    def root(cls, data: bytes) -> "Table":
        checked = _Data(data if isinstance(data, mmap) else bytes(data))
        return cls(checked, checked.follow(0))

    @classmethod
    def at(cls, data: bytes, position: int) -> "Table":
        return cls(_Data(data), position)

    def number(self, slot: int, code: str) -> int:
        position = self._field(slot)
        return 0 if position is None else int(self._data.number(code, position))

    def text(self, slot: int) -> str | None:
        position = self._target(slot)
        return None if position is None else self._data.text(position)

    def table(self, slot: int) -> "Table | None":
        position = self._target(slot)
        return None if position is None else Table(self._data, position)

    def numbers(self, slot: int, dtype: str) -> Array | None:
        """A read-only view of a vector."""
        if (position := self._target(slot)) is None:
            return None
        start, count = self._data.vector(position, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data.bytes, dtype, count, start)

    def listed(self, slot: int, dtype: str) -> tuple[Any, ...]:
        numbers = self.numbers(slot, dtype)
        return () if numbers is None else tuple(numbers.tolist())

    def texts(self, slot: int) -> tuple[str, ...]:
        return tuple(map(self._data.text, self._item_targets(slot)))

    def tables(self, slot: int) -> list["Table"]:
        return [Table(self._data, position) for position in self._item_targets(slot)]

    def has(self, slot: int) -> bool:
        return self._field(slot) is not None

    def _field(self, slot: int) -> int | None:
        if 4 + 2 * slot >= self._vtable_size:
            return None
        offset = struct.unpack_from("<H", self._data.bytes, self._vtable + 4 + 2 * slot)[0]
        return self.position + offset if offset else None

    def _target(self, slot: int) -> int | None:
        position = self._field(slot)
        return None if position is None else self._data.follow(position)

    def _item_targets(self, slot: int) -> list[int]:
        if (position := self._target(slot)) is None:
            return []
        start, count = self._data.vector(position, 4)
        return [self._data.follow(start + 4 * item) for item in range(count)]


def decode_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise FormatError(f"holds a string that is not UTF-8: {data[:40]!r}") from None
