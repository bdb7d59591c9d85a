"""Gradient compression: a float array is sent in steps of one threshold, as an int32 message.

A message starts with four header words: the number of entries, the size of the array, the bits
of the float32 threshold, and its kind. The arithmetic is in the array's own dtype, so is exact.
"""

import struct
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.coding import BITMAP_KIND, HEADER, PER_WORD, THRESHOLD_KIND
from nd4py.core.backends.engine import Engine
from nd4py.core.declare import FLOAT, Drawn, Input, Int, Like, Picker, Positional, Real, op
from nd4py.core.errors import OpError, require

_WORD_BYTES = 4
_LARGEST = 2**31 - 1
_BLOCK = 1 << 16  # Entries that are checked at a time, while they are in the cache.
_MESSAGE = Input((dtypes.INT32,), "index")
_THRESHOLDS = (1.0, 0.5, 1e-3, 2.5)


@lru_cache
def _step(threshold: float, dtype: DType) -> Any:
    """The threshold as the message holds it, in float32, and then as the data's dtype."""
    step = dtypes.convert(dtypes.convert(threshold, dtypes.FLOAT32), dtype)[()]
    if not 0 < float(step) < np.inf:
        raise OpError(f"the threshold must be finite and above 0 as {dtype}, not {threshold}")
    return step


@lru_cache
def _bits(threshold: float) -> int:
    return int(np.float32(threshold).view(np.int32))


def _header(message: Array) -> tuple[int, int, float, int]:
    return struct.unpack("iifi", np.asarray(message[:HEADER]).tobytes())


def _bitmap_length(size: int) -> int:
    return HEADER + size // PER_WORD + 1


def _check_size(x: Array) -> None:
    require(x.size <= _LARGEST, f"x may have {_LARGEST} elements at most, not {x.size}")


def _check_header(x: Array, message: Array, kind: int) -> int:
    """Gives word 0, whose meaning depends on the kind."""
    _check_size(x)
    if message.ndim != 1 or message.size < HEADER:
        shape = list(message.shape)
        raise OpError(f"the message must have rank 1 and {HEADER} words or more, not shape {shape}")
    count, size, threshold, found = _header(message)
    require(found == kind, f"word 3 of the message, its kind, must be {kind}, not {found}")
    require(size == x.size, f"word 1 of the message must be the size of x, {x.size}, not {size}")
    _step(threshold, x.dtype)
    return count


def _sent_positions(x: Array, step: Any, boundary: int | None) -> Array:
    with np.errstate(invalid="ignore"):
        positions = np.flatnonzero(np.abs(x) >= step)[:boundary]
    return positions if positions.size >= 2 else positions[:0]


def _infer_threshold_encoding(x: Array, threshold: float, boundary: int | None) -> list[Like]:
    _check_size(x)
    step = _step(threshold, x.dtype)

    def message_shape() -> tuple[int]:
        return (HEADER + _sent_positions(np.asarray(x), step, boundary).size,)

    return [Like(x.shape, x.dtype), Like(message_shape, dtypes.INT32)]


def _encode_threshold(
    engine: Engine, out: list[Array], x: Array, threshold: float, boundary: int | None
) -> list[Array]:
    limit = x.size if boundary is None else min(boundary, x.size)
    step = float(_step(threshold, x.dtype))
    return [x, engine.encode_threshold(x, step, _bits(threshold), limit)]


def _threshold_encoding_traffic(x: Array, threshold: float, boundary: int | None) -> int:
    """The scan ends at the boundary. Only hits are written, each to `x` and to the message."""
    sent = _sent_positions(np.asarray(x), _step(threshold, x.dtype), boundary)
    scanned = int(sent[-1]) + 1 if sent.size and sent.size == boundary else x.size
    return (scanned + sent.size) * x.dtype.itemsize + (HEADER + sent.size) * _WORD_BYTES


@op(
    inputs={"x": FLOAT},
    args={
        "threshold": Real(samples=_THRESHOLDS),
        "boundary": Int(None, low=0, samples=(2, 1, 0, 3, 17, 100)),
    },
    nd4j=Positional(targs="threshold", iargs="[boundary]"),
    infer=_infer_threshold_encoding,
    widen=False,
    mutates=(0,),
    kernel=_encode_threshold,
    traffic=_threshold_encoding_traffic,
)
def encode_threshold(x: Array, threshold: float, boundary: int | None) -> list[Array]:
    """Sends one step of each element that reaches the threshold, and leaves the rest in `x`.

    The message lists the first `boundary` such elements by row-major position from 1, negated for
    a negative element. Fewer than two are not worth a message, and then none is sent.
    """
    flat, step = x.flatten(), _step(threshold, x.dtype)
    positions = _sent_positions(flat, step, boundary)
    negative = flat[positions] < 0
    flat[positions] -= np.where(negative, -step, step)
    header = [positions.size, x.size, _bits(threshold), THRESHOLD_KIND]
    entries = np.where(negative, -(positions + 1), positions + 1)
    return [flat.reshape(x.shape), np.concatenate([header, entries]).astype(np.int32)]


def _are_positions(entries: Array, size: int) -> bool:
    magnitudes = np.abs(entries)  # That of -2**31 stays negative.
    return magnitudes.min() >= 1 and magnitudes.max() <= size


def _infer_threshold_decoding(x: Array, message: Array) -> Like:
    count, room = _check_header(x, message, THRESHOLD_KIND), message.size - HEADER
    require(0 <= count <= room, f"word 0 of the message must be 0 to {room} entries, not {count}")
    entries = np.asarray(message[HEADER : HEADER + count])
    if not all(_are_positions(entries[i : i + _BLOCK], x.size) for i in range(0, count, _BLOCK)):
        bad = int(np.argmax((entries == 0) | (np.abs(entries.astype(np.int64)) > x.size)))
        wanted = f"a position from 1 to {x.size}, or its negative"
        raise OpError(f"word {HEADER + bad} of the message must be {wanted}, not {entries[bad]}")
    return Like(x.shape, x.dtype)


def _decode_threshold(engine: Engine, out: Array, x: Array, message: Array) -> None:
    count, _, threshold, _ = _header(message)
    if out is not x:
        engine.copy(out, x)
    engine.decode_threshold(out, message[HEADER : HEADER + count], float(_step(threshold, x.dtype)))


def _threshold_decoding_traffic(x: Array, message: Array) -> int:
    """In place, where only the elements that the message names are touched."""
    count = _header(message)[0]
    return 2 * min(count, x.size) * x.dtype.itemsize + (HEADER + count) * _WORD_BYTES


def _threshold_messages(pick: Picker) -> list[Any]:
    shape = pick.shape("x")
    size = prod(shape)
    count = pick.size("entries", 0, None if size else 0)
    header = [count, size, _bits(pick.choice("threshold", _THRESHOLDS)), THRESHOLD_KIND]
    surplus = [0] * pick.choice("surplus words", (0, 3))

    def make(rng: np.random.Generator) -> Array:
        entries = rng.integers(1, max(size, 1) + 1, count) * rng.choice([-1, 1], count)
        return np.concatenate([header, entries, surplus]).astype(np.int32)

    length = HEADER + count + len(surplus)
    return [shape, Drawn((length,), make=make, hazards=("unordered and repeated entries",))]


@op(
    inputs={"x": FLOAT, "message": _MESSAGE},
    infer=_infer_threshold_decoding,
    widen=False,
    elementwise=True,
    kernel=_decode_threshold,
    domain=_threshold_messages,
    flops=lambda x, message: _header(message)[0],
    traffic=_threshold_decoding_traffic,
)
def decode_threshold(x: Array, message: Array) -> Array:
    """`x` plus a message of `encode_threshold`. A repeated entry applies each time, in order."""
    count, _, threshold, _ = _header(message)
    flat, step = x.flatten(), _step(threshold, x.dtype)
    entries = message[HEADER : HEADER + count]
    np.add.at(flat, np.abs(entries) - 1, np.where(entries < 0, -step, step))
    return flat.reshape(x.shape)


def _half(step: Any) -> Any:
    return step / step.dtype.type(2)


def _infer_bitmap_encoding(x: Array, threshold: float) -> list[Like]:
    _check_size(x)
    _step(threshold, x.dtype)
    message = Like((_bitmap_length(x.size),), dtypes.INT32)
    return [Like(x.shape, x.dtype), message, Like((), dtypes.INT32)]


def _encode_bitmap(engine: Engine, out: list[Array], x: Array, threshold: float) -> None:
    _, message, counter = out
    step = _step(threshold, x.dtype)
    header = np.array([x.size, x.size, _bits(threshold), BITMAP_KIND], np.int32)
    engine.encode_bitmap(message, counter, x, header, float(step), float(_half(step)))


@op(
    inputs={"x": FLOAT},
    args={"threshold": Real(samples=_THRESHOLDS)},
    nd4j=Positional(targs="threshold"),
    infer=_infer_bitmap_encoding,
    widen=False,
    mutates=(0,),
    kernel=_encode_bitmap,
)
def encode_bitmap(x: Array, threshold: float) -> list[Array]:
    """Sends two bits for each element, leaves the rest in `x`, and counts the elements that moved.

    An element that reaches the threshold sends one step. A negative one that reaches half of it
    sends half a step.
    """
    flat, step = x.flatten(), _step(threshold, x.dtype)
    value = np.abs(flat) >= step
    sign = (flat <= -_half(step)) & (flat < 0)
    flat[value & ~sign] -= step
    flat[value & sign] += step
    flat[~value & sign] += _half(step)

    length = _bitmap_length(x.size) - HEADER
    padded = np.pad([value, sign], [(0, 0), (0, length * PER_WORD - x.size)])
    bits = np.hstack(list(padded.reshape(2, length, PER_WORD)))
    words = np.packbits(bits, axis=1, bitorder="little").view("<i4").ravel()
    header = [x.size, x.size, _bits(threshold), BITMAP_KIND]
    message = np.concatenate([header, words]).astype(np.int32)
    return [flat.reshape(x.shape), message, np.array(np.count_nonzero(value | sign), np.int32)]


def _unused_bits(size: int) -> int:
    """The bits of a bitmap's last word that belong to no element."""
    return (0xFFFF << size % PER_WORD & 0xFFFF) * 0x10001


def _infer_bitmap_decoding(x: Array, message: Array) -> Like:
    size, length = _check_header(x, message, BITMAP_KIND), _bitmap_length(x.size)
    require(size == x.size, f"word 0 of the message must be the size of x, {x.size}, not {size}")
    require(message.size >= length, f"the message must have {length} words, not {message.size}")
    if np.asarray(message[length - 1 : length]).item() & _unused_bits(x.size):
        raise OpError(f"word {length - 1} of the message has a bit set past the end of x")
    return Like(x.shape, x.dtype)


def _decode_bitmap(engine: Engine, out: Array, x: Array, message: Array) -> None:
    step = _step(_header(message)[2], x.dtype)
    words = message[HEADER : _bitmap_length(x.size)]
    engine.decode_bitmap(out, x, words, float(step), float(_half(step)))


def _bitmap_messages(pick: Picker) -> list[Any]:
    shape = pick.shape("x")
    size = prod(shape)
    last = _bitmap_length(size) - 1
    header = [size, size, _bits(pick.choice("threshold", _THRESHOLDS)), BITMAP_KIND]
    length = last + 1 + pick.choice("surplus words", (0, 3))

    def make(rng: np.random.Generator) -> Array:
        words = rng.integers(0, 2**32, length)
        words[:HEADER] = header
        words[last] &= ~_unused_bits(size)
        return words.astype(np.int32)

    return [shape, Drawn((length,), make=make)]


@op(
    inputs={"x": FLOAT, "message": _MESSAGE},
    infer=_infer_bitmap_decoding,
    widen=False,
    elementwise=True,
    kernel=_decode_bitmap,
    domain=_bitmap_messages,
)
def decode_bitmap(x: Array, message: Array) -> Array:
    """`x` plus a message of `encode_bitmap`."""
    flat, step = x.flatten(), _step(_header(message)[2], x.dtype)
    words = message[HEADER : _bitmap_length(x.size)].astype("<i4")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little").reshape(-1, 2, PER_WORD)
    value, sign = (bits[:, half].ravel()[: x.size] == 1 for half in (0, 1))
    flat[value & ~sign] += step
    flat[value & sign] -= step
    flat[~value & sign] -= _half(step)
    return flat.reshape(x.shape)
