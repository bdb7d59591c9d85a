"""`.gguf` files of versions 2 and 3: their tensors. The metadata is checked and passed over."""

import struct
from functools import partial
from math import prod
from typing import Any, NamedTuple

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Shape
from nd4py.core.declare import find_format
from nd4py.core.errors import OpError
from nd4py.core.formats.entries import (
    Entry,
    FilePath,
    Index,
    load_items,
    mapped,
    opened_at,
    require_room,
)
from nd4py.core.formats.errors import FormatError, require_format

_ALIGNMENT_KEY, _USUAL_ALIGNMENT = b"general.alignment", 32
# The types of metadata: the bytes of each number by its code, and the codes of the others.
_NUMBER_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_UINT32, _STRING, _ARRAY = 4, 8, 9
_DEEPEST_NESTING = 16
_MOST_AXES = 32


class _Type(NamedTuple):
    """One of ggml's types. The size of one that we cannot decode still shows a truncated file."""

    name: str
    values: int
    """In one block."""
    bytes: int


# fmt: off
_TYPES = {code: _Type(*about) for code, about in {
    0: ("float32", 1, 4), 1: ("float16", 1, 2), 28: ("float64", 1, 8), 30: ("bfloat16", 1, 2),
    24: ("int8", 1, 1), 25: ("int16", 1, 2), 26: ("int32", 1, 4), 27: ("int64", 1, 8),
    43: ("float8_e4m3fn", 1, 1), 39: ("mxfp4", 32, 17), 40: ("nvfp4", 64, 36),
    41: ("q1_0", 128, 18), 42: ("q2_0", 64, 18), 2: ("q4_0", 32, 18), 3: ("q4_1", 32, 20),
    6: ("q5_0", 32, 22), 7: ("q5_1", 32, 24), 8: ("q8_0", 32, 34), 9: ("q8_1", 32, 36),
    10: ("q2_k", 256, 84), 11: ("q3_k", 256, 110), 12: ("q4_k", 256, 144),
    13: ("q5_k", 256, 176), 14: ("q6_k", 256, 210), 15: ("q8_k", 256, 292),
    19: ("iq1_s", 256, 50), 29: ("iq1_m", 256, 56), 16: ("iq2_xxs", 256, 66),
    17: ("iq2_xs", 256, 74), 22: ("iq2_s", 256, 82), 18: ("iq3_xxs", 256, 98),
    21: ("iq3_s", 256, 110), 20: ("iq4_nl", 32, 18), 23: ("iq4_xs", 256, 136),
    34: ("tq1_0", 256, 54), 35: ("tq2_0", 256, 66),
}.items()}
# fmt: on


class _Tensor(NamedTuple):
    name: str
    shape: Shape
    type: _Type
    offset: int

    @property
    def bytes(self) -> int:
        return prod(self.shape) // self.type.values * self.type.bytes


class _Header:
    """Reads a header from its start, and holds each length that it states against the file's."""

    def __init__(self, data: Any) -> None:
        self._data, self.position, self.order = data, 0, "<"
        self.part = "its header"
        """What is being read, for a refusal."""

    def skip(self, count: int) -> int:
        """Gives the position that it left."""
        start, self.position = self.position, self.position + count
        if self.position > len(self._data):
            raise FormatError(
                f"is truncated or damaged: {self.part} runs to byte {self.position:,}, "
                f"and the file has {len(self._data):,}"
            )
        return start

    def numbers(self, codes: str) -> tuple[int, ...]:
        codes = self.order + codes
        return struct.unpack_from(codes, self._data, self.skip(struct.calcsize(codes)))

    def string(self) -> bytes:
        (length,) = self.numbers("Q")
        return bytes(self._data[self.skip(length) : self.position])

    def skip_values(self, kind: int, count: int = 1, depth: int = 0) -> None:
        if kind in _NUMBER_BYTES:
            self.skip(count * _NUMBER_BYTES[kind])
        elif kind == _STRING:  # A vocabulary has some 100,000.
            length_at = partial(struct.Struct(f"{self.order}Q").unpack_from, self._data)
            for _ in range(count):
                self.skip(length_at(self.skip(8))[0])
        elif kind == _ARRAY and depth < _DEEPEST_NESTING:
            for _ in range(count):
                inner, length = self.numbers("IQ")
                self.skip_values(inner, length, depth + 1)
        else:
            fault = "is nested too deeply" if kind == _ARRAY else f"has the unknown type {kind}"
            raise FormatError(f"is damaged: {self.part} {fault}")


def index_gguf(path: FilePath) -> Index:
    data = mapped(path)
    require_format(b"GGUF".startswith(data[:4]), "is not a GGUF file: it does not start with GGUF")
    header = _Header(data)
    _, version = header.numbers("II")
    if version and not version & 0xFFFF:
        header.order, version = ">", int.from_bytes(data[4:8], "big")
    require_format(version in (2, 3), f"has GGUF version {version}, and only 2 and 3 are read")
    tensor_count, key_count = header.numbers("QQ")
    alignment = _alignment(header, key_count)
    tensors = [_tensor(header, number) for number in range(1, tensor_count + 1)]
    start = header.position + -header.position % alignment
    _require_places(tensors, start, alignment, len(data))
    is_swapped = header.order == ">"
    index: Index = {one.name: partial(_entry, path, one, start, is_swapped) for one in tensors}
    require_format(len(index) == len(tensors), "is damaged: two of its tensors have one name")
    return index


def _alignment(header: _Header, key_count: int) -> int:
    """Reads through the metadata, of which only this matters."""
    alignment = _USUAL_ALIGNMENT
    for number in range(1, key_count + 1):
        header.part = f"the name of metadata key {number:,}"
        key = header.string()
        header.part = f"the metadata {key[:80].decode(errors='replace')!r}"
        (kind,) = header.numbers("I")
        if key != _ALIGNMENT_KEY:
            header.skip_values(kind)
            continue
        (alignment,) = header.numbers("I")
        is_sound = kind == _UINT32 and alignment.bit_count() == 1
        require_format(is_sound, f"is damaged: {header.part} is no uint32 power of two")
    return alignment


def _tensor(header: _Header, number: int) -> _Tensor:
    header.part = f"the description of tensor {number:,}"
    name = header.string().decode(errors="replace")
    (rank,) = header.numbers("I")
    require_format(rank <= _MOST_AXES, f"is damaged: {header.part} has {rank:,} axes")
    *sizes, code, offset = header.numbers(f"{rank}QIQ")
    kind = _TYPES.get(code, _Type(f"ggml type {code}", 1, 0))
    row = sizes[0] if sizes else 1
    require_format(
        row % kind.values == 0,
        f"is damaged: {name!r:.80} has rows of {row:,} values, "
        f"which is no whole number of {kind.name} blocks of {kind.values}",
    )
    return _Tensor(name, tuple(sizes[::-1]), kind, offset)  # ggml's fastest axis comes first.


def _require_places(tensors: list[_Tensor], start: int, alignment: int, size: int) -> None:
    end = start
    for tensor in sorted(tensors, key=lambda one: (one.offset, one.bytes)):
        name = f"{tensor.name!r:.80}"
        is_aligned = tensor.offset % alignment == 0
        require_format(is_aligned, f"is damaged: {name} is not aligned to {alignment} bytes")
        require_format(start + tensor.offset >= end, f"is damaged: {name} overlaps another tensor")
        end = start + tensor.offset + tensor.bytes
        require_format(end <= size, f"is truncated: {name} ends at byte {end:,} of {size:,}")


def _entry(path: FilePath, tensor: _Tensor, start: int, is_swapped: bool) -> Entry:
    name, shape, kind, offset = tensor
    opened = partial(opened_at, path, start + offset)
    if (dtype := dtypes.NAMES.get(kind.name)) is not None:
        require_room(name, shape, dtype, tensor.bytes)
        return Entry(name, dtype.name, shape, partial(load_items, opened, shape, dtype, is_swapped))
    if is_swapped:  # Each field of a block would have to be swapped on its own.
        return Entry(name, f"big-endian {kind.name}", shape, None)
    try:
        format = find_format(kind.name)
    except OpError:
        return Entry(name, kind.name, shape, None)
    require_format(
        (format.size, format.nbytes) == (kind.values, kind.bytes),
        f"holds ggml's {kind.name}, whose blocks are not those of the declared {format}",
    )
    packed = format.packed_shape(shape)
    require_room(name, packed, dtypes.UINT8, tensor.bytes)
    load = partial(load_items, opened, packed, dtypes.UINT8)
    return Entry(name, "uint8", packed, load, format.name)
