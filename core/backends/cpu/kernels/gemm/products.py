"""A batch of matrix products as numbers alone, which is how the kernels take it."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.packing import Matrix
from nd4py.core.backends.cpu.kernels.gemm.tiles import ROWS
from nd4py.core.backends.cpu.runtime.programs import read_record, table
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.system import core_count


class Placement(NamedTuple):
    """Where a batch of matrices lies, in elements from an array's address."""

    origin: Any
    batch_step: Any
    row_step: Any
    column_step: Any

    def transposed(self) -> "Placement":
        return self._replace(row_step=self.column_step, column_step=self.row_step)

    def matrix(self, array: Pointer, index: Any) -> Matrix:
        return Matrix(array + (self.origin + index * self.batch_step), *self[2:])


class Sizes(NamedTuple):
    """The sizes of a batch of matrix products."""

    batch: Any
    rows: Any
    columns: Any
    depth: Any


class Product(NamedTuple):
    """`out = alpha * a @ b + beta * start`. Four integers each, so a list of them is a table."""

    sizes: Sizes
    out: Placement
    start: Placement
    a: Placement
    b: Placement

    def transposed(self) -> "Product":
        """The same sums, with `a` and `b` in each other's place."""
        sizes = self.sizes._replace(rows=self.sizes.columns, columns=self.sizes.rows)
        return Product(sizes, *(m.transposed() for m in (self.out, self.start, self.b, self.a)))

    def shares(self) -> "Shares":
        """Threads share the batch or else the longer side of the result."""
        batch, rows, columns, _ = self.sizes
        if batch % core_count() == 0 or batch >= 4 * core_count():
            return Shares(batch, 1, 0, 0)
        if rows > columns:
            return Shares(-(-rows // ROWS), 0, ROWS, 0)
        return Shares(-(-columns // 16), 0, 0, 16)


class Shares(NamedTuple):
    """Each item has so much of one axis of a product, and all of those that are given as 0."""

    items: Any
    batch: Any
    rows: Any
    columns: Any


class Operands(NamedTuple):
    """One product at run time."""

    sizes: Sizes
    out: Matrix
    start: Matrix
    a: Any
    """A `Matrix`, or for the general kernel also a `Gathered`."""
    b: Matrix


def tabulated(products: Sequence[Product]) -> Array:
    """Products of one size, as `each_product` reads them."""
    return table([(len(products), 0, 0, 0), products[0].shares(), *chain(*products)])


def each_product(
    products: Pointer, first: Value, last: Value, *arrays: Pointer
) -> Iterator[Operands]:
    """Loops at run time over a range of the shares of each product, and over their batches."""
    grains = read_record(Shares, products, 1)[1:]
    for index in simd.loop(0, products[0]):
        record = 2 + index * len(Product._fields)
        *totals, depth = read_record(Sizes, products, record)
        entries, rows, columns = (
            (first * grain, (grain > 0).pick(simd.minimum(last * grain, total), total))
            for grain, total in zip(grains, totals, strict=True)
        )
        top, left = rows[0], columns[0]
        sizes = Sizes(1, rows[1] - top, columns[1] - left, depth)
        places = [read_record(Placement, products, record + 1 + n) for n in range(len(arrays))]
        corners = (top, left), (top, left), (top, 0), (0, left)
        for entry in simd.loop(*entries):
            parts = zip(places, arrays, corners, strict=True)
            yield Operands(sizes, *(p.matrix(a, entry).starting(*at) for p, a, at in parts))


def as_factor(number: Value, dtype: DType) -> Value:
    """Alpha or beta in the accumulators' dtype. An integer wraps."""
    return (number if dtype.kind == "f" else number.astype("int64")).astype(dtype)
