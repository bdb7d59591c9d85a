"""The register tile that matrix products, convolutions and attention accumulate in."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from nd4py.core.arrays.dtypes import INT16, INT32
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable

# The largest tile that leaves registers for one row of operands.
ROWS = 6
SHORT_ROWS = 4
"""A shorter tile than this would be no faster."""
VECTORS = 4 if simd.REGISTERS == 32 else 2  # The tile's sums take three quarters of the registers.

Terms: TypeAlias = Callable[[Any], tuple[Sequence[Any], Sequence[Any]]]
"""For one step of a sum: a scalar for each row of a tile, and a vector for each column.

They are `Pointer`s, so that the tile can load each just before it is used.
"""


class Tile:
    """Vectors that stay in registers, `rows` by `columns` of them."""

    def __init__(
        self, initial: Sequence[Value], columns: int, multiply_add: Any = simd.fma
    ) -> None:
        """Each row starts with one of the `initial` vectors in every column."""
        self.lanes = initial[0].lanes
        self.cells = [[Variable(vector) for _ in range(columns)] for vector in initial]
        self._multiply_add = multiply_add

    @classmethod
    def zeros(cls, dtype: DType, rows: int, columns: int, multiply_add: Any = simd.fma) -> "Tile":
        return cls([simd.splat(simd.as_value(0, dtype))] * rows, columns, multiply_add)

    def __iter__(self) -> Iterator[tuple[int, int, Value]]:
        for row, cells in enumerate(self.cells):
            for column, cell in enumerate(cells):
                yield row, column, cell.value

    def accumulate(self, count: Any, terms: Terms, last: Value | None = None) -> None:
        """Adds the outer products of `terms(0)` to `terms(count - 1)`, in that order.

        `last` masks the last vector of each.
        """
        for step in simd.loop(0, count):
            sums = [[cell.value for cell in cells] for cells in self.cells]
            self._add_outer_product(sums, *terms(step), last)
            for cells, values in zip(self.cells, sums, strict=True):
                for cell, value in zip(cells, values, strict=True):
                    cell.value = value

    def multiply(self, count: Any, rows: Sequence[Pointer], step: Any, panel: Pointer) -> None:
        """Adds the product of `rows`, whose elements are `step` apart, with a packed panel."""
        width = len(self.cells[0]) * self.lanes

        def terms(k: Value) -> tuple[list[Pointer], list[Pointer]]:
            offset, vectors = k * step, panel + k * width
            return [row + offset for row in rows], [
                vectors + n for n in range(0, width, self.lanes)
            ]

        self.accumulate(count, terms)

    def _add_outer_product(
        self,
        sums: list[list[Value]],
        scalars: Sequence[Pointer],
        vectors: Sequence[Pointer],
        last: Value | None,
    ) -> None:
        # The shorter side is held in registers while the longer one passes by.
        cells = [(row, column) for row in range(len(scalars)) for column in range(len(vectors))]
        if len(vectors) > len(scalars):
            cells.sort(key=lambda cell: cell[1])
        left: dict[int, Value] = {}
        right: dict[int, Value] = {}
        for row, column in cells:
            if column not in right:
                right[column] = vectors[column].load(
                    self.lanes, last if column == len(vectors) - 1 else None
                )
            if row not in left:
                left[row] = scalars[row].load().spread(self.lanes)
            sums[row][column] = self._multiply_add(left[row], right[column], sums[row][column])


def multiply_add_pairs(a: Value, b: Value, total: Value) -> Value:
    """Each int32 lane holds two int16 factors. LLVM finds the CPU's instruction for this."""
    products = a.view(INT16).astype(INT32) * b.view(INT16).astype(INT32)
    even, odd = (simd.shuffle(products, products, range(n, products.lanes, 2)) for n in (0, 1))
    return total + (even + odd)


def strip_tops(count: Any) -> Iterator[tuple[Value, Value]]:
    """Covers `count` rows at run time: the first of each strip, and whether it is a short one.

    The last strip may reach past the end.
    """
    # Two short strips take the place of a whole one and one that would be mostly empty.
    remainder, saved = count % ROWS, ROWS - SHORT_ROWS
    is_split = (count > ROWS) & (remainder > 0) & (remainder <= saved)
    for top in simd.loop(0, count, ROWS):
        first = top - (is_split & (count - top <= saved)).pick(saved, 0)
        yield first, count - top <= is_split.pick(ROWS + saved, SHORT_ROWS)


def strips(count: Any) -> Iterator[tuple[Value, int]]:
    """The same, with the body generated once for each height."""
    for first, is_short in strip_tops(count):
        for short in simd.either(is_short):
            yield first, SHORT_ROWS if short else ROWS
