"""A block format as plain numbers, from which each back end generates its decoder."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nd4py.core.arrays.types import DType
from nd4py.core.blocks import BlockFormat, Field


class Entries(NamedTuple):
    """A `Field`. Each piece is its width, and the place of each entry's lowest bit."""

    pieces: tuple[tuple[int, tuple[int, ...]], ...]
    dtype: DType | None
    zero: int
    table: tuple[float, ...] | None

    @classmethod
    def of(cls, field: Field, factor: float = 1) -> "Entries":
        pieces = tuple((piece.width, piece.starts) for piece in field.pieces)
        if factor == 1:
            return cls(pieces, field.dtype, field.zero, field.table)
        table = factor * field.values(np.arange(2**field.width))
        return cls(pieces, None, 0, tuple(table.tolist()))

    @property
    def length(self) -> int:
        return len(self.pieces[0][1])

    @property
    def width(self) -> int:
        return sum(width for width, _ in self.pieces)


class Packing(NamedTuple):
    """A `BlockFormat`: `weight = product(scales) * code + offset_sign * product(offsets)`."""

    size: int
    nbytes: int
    group: int
    code: Entries
    scales: tuple[Entries, ...]
    offsets: tuple[Entries, ...]
    offset_sign: int


@cache
def packing_of(format: BlockFormat) -> Packing:
    first, *others = format.scales
    # E8M0's last scale is beyond float32, though half of it is not.
    factor = 2 if max(first.table or [0]) > float(np.finfo(np.float32).max) else 1
    return Packing(
        format.size,
        format.nbytes,
        format.group,
        Entries.of(format.code, factor),
        (Entries.of(first, 1 / factor), *map(Entries.of, others)),
        tuple(map(Entries.of, format.offsets)),
        format.offset_sign,
    )
