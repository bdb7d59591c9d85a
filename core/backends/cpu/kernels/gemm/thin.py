"""Products in which `a` has only a few rows. `b` is then read once, where it lies."""

from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.products import Operands, as_factor, each_product
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable

MOST_ROWS = 4  # Up to here a product is bound by reading `b`, so packing it cannot pay.
_SUMS = 12
"""How many vectors of sums or factors stay in registers."""
# Rows of `b` that are read at once. The hardware prefetches only a few streams well.
_MOST_STREAMS = 8


def multiply(
    out: Pointer,
    start: Pointer,
    a: Pointer,
    b: Pointer,
    alpha: Value,
    beta: Value,
    products: Pointer,
    scratch: Pointer,
    first: Value,
    last: Value,
    *,
    rows: int,
    by_dots: bool,
) -> None:
    """`by_dots` needs `a` and `b` contiguous along the depth; otherwise `b` and `out` are so along
    the columns. `start` is `out`."""
    alpha, beta = as_factor(alpha, out.dtype), as_factor(beta, out.dtype)
    for product in each_product(products, first, last, out, start, a, b):
        (_dot_columns if by_dots else _add_rows)(product, rows, alpha, beta)


def _dot_columns(product: Operands, rows: int, alpha: Value, beta: Value) -> None:
    (_, _, columns, depth), out = product.sizes, product.out
    lanes, together = simd.lanes(out.origin), min(_SUMS // rows, _MOST_STREAMS // 2)
    whole = depth - depth % lanes
    for column in simd.loop(0, columns, together):
        lefts = [product.a.at(row, 0) for row in range(rows)]
        rights = [product.b.at(0, simd.minimum(column + n, columns - 1)) for n in range(together)]
        zeros = [simd.full_like(out.origin, 0)] * (rows * together)
        vectors = _dots(lefts, rights, zeros, 0, whole)
        totals = _dots(lefts, rights, [simd.total(vector) for vector in vectors], whole, depth)
        for n in range(together):
            with simd.when(column + n < columns):
                for row in range(rows):
                    target = out.at(row, column + n)
                    target.store(totals[n * rows + row] * alpha + _scaled(target, beta))


def _dots(
    lefts: list[Pointer],
    rights: list[Pointer],
    initial: list[Value],
    first: int | Value,
    last: Value,
) -> list[Value]:
    sums, lanes = [Variable(value) for value in initial], initial[0].lanes
    for step in simd.loop(first, last, lanes or 1):
        factors = [(left + step).load(lanes) for left in lefts]
        for n, right in enumerate(rights):
            values = (right + step).load(lanes)
            for total, factor in zip(sums[n * len(lefts) :], factors, strict=False):
                total.value = simd.fma(factor, values, total.value)
    return [total.value for total in sums]


def _add_rows(product: Operands, rows: int, alpha: Value, beta: Value) -> None:
    (_, _, columns, depth), out = product.sizes, product.out
    lanes, most = simd.lanes(out.origin), min(_SUMS // rows, _MOST_STREAMS)
    whole_columns, whole_depth = columns - columns % lanes, depth - depth % most
    for row in simd.loop(0, rows):
        for column in simd.loop(0, columns):
            out.at(row, column).store(_scaled(out.at(row, column), beta))
    for first, last, together in ((0, whole_depth, most), (whole_depth, depth, 1)):
        for step in simd.loop(first, last, together):
            sources = [product.b.at(step + ahead, 0) for ahead in range(together)]
            factors = [
                [product.a.at(row, step + ahead).load() * alpha for ahead in range(together)]
                for row in range(rows)
            ]
            for begin, end, count in ((0, whole_columns, lanes), (whole_columns, columns, 0)):
                for column in simd.loop(begin, end, count or 1):
                    targets = [out.at(row, 0) + column for row in range(rows)]
                    _add_multiples(targets, factors, [source + column for source in sources], count)


def _add_multiples(
    targets: list[Pointer], factors: list[list[Value]], sources: list[Pointer], lanes: int
) -> None:
    sums = [target.load(lanes) for target in targets]
    for ahead, source in enumerate(sources):
        values = source.load(lanes)
        sums = [simd.fma(values, row[ahead], s) for row, s in zip(factors, sums, strict=True)]
    for target, total in zip(targets, sums, strict=True):
        target.store(total)


def _scaled(target: Pointer, beta: Value) -> Value:
    """`beta` times what is there, which with `beta` 0 may be anything."""
    return (beta != 0).pick(target.load() * beta, 0)
