"""One field of a block: where its bits lie, and which numbers they stand for.

A *pattern* is the bits of one entry as an unsigned integer, and its *value* is what they mean.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.errors import require

_FLOATS = (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32)
_WIDEST_INTEGER = 8


@dataclass(frozen=True)
class Bits:
    """`width` adjacent bits for each entry of a field. `a + b` has a's entries and then b's."""

    width: int
    starts: tuple[int, ...]
    """The place of each entry's lowest bit. Bit `b` of byte `n` is at `8 * n + b`."""

    def __add__(self, other: "Bits") -> "Bits":
        require(self.width == other.width, "bits of unequal widths cannot be joined")
        return Bits(self.width, self.starts + other.starts)

    @cached_property
    def places(self) -> Array:
        """`[entry, bit]`."""
        return np.add.outer(self.starts, np.arange(self.width))

    def read(self, blocks: Array) -> Array:
        first, shift = np.divmod(self.starts, 8)
        span = -(-(int(shift.max()) + self.width) // 8)
        word = blocks.take(first, axis=-1).astype(np.min_scalar_type(256**span - 1), copy=False)
        for byte in range(1, span):
            word |= blocks.take(first + byte, axis=-1, mode="clip").astype(word.dtype) << 8 * byte
        return (word >> shift.astype(word.dtype)) & (2**self.width - 1)

    def write(self, blocks: Array, patterns: Array) -> None:
        """Takes the low bits of `patterns`. Entries at one shift share no byte."""
        first, shifts = np.divmod(self.starts, 8)
        for shift in set(shifts.tolist()):
            entries, mask = np.flatnonzero(shifts == shift), 2**self.width - 1 << shift
            word = patterns.take(entries, axis=-1).astype(np.min_scalar_type(mask)) << shift
            for byte in range(-(-(shift + self.width) // 8)):
                places, own = first[entries] + byte, mask >> 8 * byte & 0xFF
                others = blocks.take(places, axis=-1) & 0xFF - own
                blocks[..., places] = others | (word >> 8 * byte).astype(np.uint8) & own


def bits(at: int, count: int, width: int, run: int | None = None, shift: int = 0) -> Bits:
    """`count` entries of `width` bits from byte `at` on, one after another, lowest bits first.

    With `run`, that many bytes take one entry each at bit `shift`, then the next ones above those,
    and so on until they are full. The next `run` bytes follow.
    """
    require(at >= 0 and count > 0 and width > 0, "bits needs a byte, a count and a width")
    if run is None:
        return Bits(width, tuple(8 * at + shift + width * entry for entry in range(count)))
    layers = (8 - shift) // width
    require(run > 0 and layers > 0, f"{width} bits from bit {shift} on do not fit a run of bytes")
    rows = (divmod(entry // run, layers) for entry in range(count))
    starts = (
        8 * (at + group * run + entry % run) + shift + layer * width
        for entry, (group, layer) in enumerate(rows)
    )
    return Bits(width, tuple(starts))


class Field:
    """Some entries, each of which serves an equal share of the block's weights, in order."""

    def __init__(
        self,
        name: str,
        kind: Literal["scale", "code"],
        *pieces: Bits,
        dtype: Any = None,
        zero: int = 0,
        table: Sequence[float] | None = None,
        reserved: Iterable[int] = (),
    ) -> None:
        """`pieces` make up each pattern, lowest bits first.

        The value is the pattern as a `dtype`, or its entry of `table`, or else itself less `zero`.
        `reserved` patterns are never written, and libraries disagree on what they mean.
        """
        self.name, self.kind, self.pieces, self.zero = name, kind, pieces, zero
        self.dtype = None if dtype is None else dtypes.as_dtype(dtype)
        self.table = None if table is None else tuple(map(float, table))
        self.reserved = tuple(reserved)
        self.width = sum(piece.width for piece in pieces)
        self.is_float = self.dtype in _FLOATS
        self.is_integer = not self.is_float and self.table is None
        self._check()
        self.count = len(pieces[0].starts)
        self.places = np.concatenate([piece.places for piece in pieces], axis=1)
        """`[entry, bit]`: where each bit lies in the block."""

    def _check(self) -> None:
        def need(condition: object, what: str) -> None:
            require(condition, f"the field {self.name!r} {what}")

        need(self.kind in ("scale", "code"), f"must be a scale or a code, not {self.kind!r}")
        need(self.pieces and all(isinstance(one, Bits) for one in self.pieces), "needs its bits")
        need(len({len(one.starts) for one in self.pieces}) == 1, "has pieces of unequal counts")
        meanings = (self.dtype is not None) + (self.table is not None) + (self.zero != 0)
        need(meanings <= 1, "takes only one of dtype, zero and table")
        if self.dtype is not None:
            known = self.dtype == dtypes.INT8 or (self.is_float and self.kind == "scale")
            need(known, f"cannot be {self.dtype}; give its values as a table")
            need(self.width == 8 * self.dtype.itemsize, f"has {self.width} bits for a {self.dtype}")
        need(self.is_float or self.width <= _WIDEST_INTEGER, "has more than 8 bits, and no dtype")
        size = 2**self.width
        need(self.table is None or len(self.table) == size, f"needs a table of {size} values")

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}: {self.count} × {self.width} bits>"

    def bytes_of(self, entry: int | None = None) -> list[int]:
        """The bytes of the block that hold one entry, or any."""
        return np.unique((self.places if entry is None else self.places[entry]) // 8).tolist()

    def read(self, blocks: Array) -> Array:
        """The patterns `[..., count]` in `blocks`, which is `[..., bytes of a block]`."""
        dtype = np.min_scalar_type(2**self.width - 1)
        patterns, filled = np.zeros((*blocks.shape[:-1], self.count), dtype), 0
        for piece in self.pieces:
            patterns |= piece.read(blocks).astype(dtype, copy=False) << filled
            filled += piece.width
        return patterns

    def write(self, blocks: Array, patterns: Any) -> None:
        """Puts `patterns`, which broadcast, into `blocks`. The other fields stay as they are."""
        patterns = np.asarray(patterns).astype(np.min_scalar_type(2**self.width - 1))
        patterns = np.broadcast_to(patterns, (*patterns.shape[:-1], self.count))
        for piece in self.pieces:
            piece.write(blocks, patterns)
            patterns = patterns >> piece.width

    def values(self, patterns: Any) -> Array:
        """What the patterns stand for, as float64."""
        if self.table is not None:
            return np.array(self.table)[patterns]
        if self.dtype is None:
            return np.asarray(patterns, np.float64) - self.zero
        held = np.asarray(patterns).astype(f"u{self.dtype.itemsize}").view(self.dtype)
        with np.errstate(invalid="ignore"):
            return held.astype(np.float64)

    def is_valid(self, patterns: Any) -> Array:
        """Where a pattern is a finite number that is not reserved."""
        return np.isfinite(self.values(patterns)) & ~np.isin(patterns, self.reserved)

    @cached_property
    def levels(self) -> tuple[Array, Array]:
        """The valid values in rising order, and a pattern for each. Not for a float."""
        patterns = np.arange(2**self.width, dtype=np.uint8)
        patterns = patterns[self.is_valid(patterns)]
        values, first = np.unique(self.values(patterns), return_index=True)
        return values, patterns[first]

    def nearest(self, values: Any) -> Array:
        """The valid patterns that are nearest to `values`. NaN counts as zero."""
        values = np.nan_to_num(np.asarray(values, np.float64))
        if self.dtype is not None and self.is_float:
            largest = float(dtypes.finfo(self.dtype).max)
            held = dtypes.convert(np.clip(values, -largest, largest), self.dtype)
            return held.view(f"u{self.dtype.itemsize}")
        levels, patterns = self.levels
        if levels[-1] - levels[0] == len(levels) - 1 and self.table is None:
            places = np.ceil(np.clip(values - levels[0], 0, len(levels) - 1) - 0.5)
            return patterns[places.astype(np.uint8)]
        edges = (levels[1:] + levels[:-1]) / 2
        # A tie goes toward zero, as in ggml.
        edges = np.where(edges < 0, np.nextafter(edges, -np.inf), edges)
        return patterns[np.searchsorted(edges, values)]

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest valid value."""
        low, high = self.values(self.nearest([-np.inf, np.inf]))
        return float(low), float(high)

    @cached_property
    def landmarks(self) -> dict[str, int]:
        """The patterns of "zero", "one", "largest", "smallest" and "lowest", where it has them.

        The smallest is above zero, and so a float's is subnormal. The lowest is below zero.
        """
        wanted = {"zero": 0.0, "one": 1.0, "largest": np.inf, "lowest": -np.inf}
        found = {name: int(self.nearest(value)) for name, value in wanted.items()}
        found["smallest"] = 1 if self.is_float else int(self.levels[1][self.levels[0] > 0][0])
        signs = {"zero": 0, "lowest": -1}
        return {
            name: pattern
            for name, pattern in found.items()
            if np.sign(self.values(pattern)) == signs.get(name, 1)
        }
