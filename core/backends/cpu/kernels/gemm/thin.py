"""Products in which `a` has only a few rows. `b` is then read once, where it lies."""

from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.gemm.packing import vectors_of
from nd4py.core.backends.cpu.kernels.gemm.products import Operands, Sizes, as_factor, each_product
from nd4py.core.backends.cpu.simd import Pointer, Value, Variable
from nd4py.core.backends.cpu.tiling.routines import address_of

MOST_ROWS = 4  # Up to here a product is bound by reading `b`, so packing it cannot pay.
_SUMS = 12
"""How many vectors of sums or factors stay in registers."""
# Rows of `b` that are read at once. The hardware prefetches only a few streams well.
_MOST_STREAMS = 8
_MOST_DOTTED_ROWS = 32
# For each height of a tile of dot products, the width that fills the registers.
_DOT_COLUMNS = {1: 4, 2: 4, 3: 6, 4: 6} if simd.REGISTERS == 32 else {1: 4, 2: 4, 3: 3, 4: 3}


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
    passes: int,
) -> None:
    """With `passes`, `a` and `b` are contiguous along the depth. Without, `b` and `out` are so
    along the columns. `start` is `out`."""
    alpha, beta = as_factor(alpha, out.dtype), as_factor(beta, out.dtype)
    for product in each_product(products, first, last, out, start, a, b):
        if passes:
            _dot_columns(product, rows, alpha, beta, passes)
        else:
            _add_rows(product, rows, alpha, beta)


def suits_dots(sizes: Sizes) -> bool:
    """Folding the lanes of each result must cost less than transposing `b` would."""
    is_short = sizes.rows <= min(_MOST_DOTTED_ROWS, sizes.depth // 16, sizes.columns)
    return sizes.rows <= MOST_ROWS or is_short


def dot_settings(rows: int) -> dict[str, int]:
    """The height of equal tiles that cover these rows, and how many share the prefetching."""
    tiles = -(-rows // MOST_ROWS)
    return {"rows": -(-rows // tiles), "passes": min(tiles, 2)}


def _dot_columns(product: Operands, height: int, alpha: Value, beta: Value, passes: int) -> None:
    """Some columns of `b` stay in the first cache while tiles of `a`'s rows pass over them."""
    (_, rows, columns, depth), out, b = product.sizes, product.out, product.b
    width = _DOT_COLUMNS[height]
    # Each of the first passes fetches its share of the next columns. Low tiles leave it to the CPU.
    share = -(-width // passes) if height > 2 else 0
    for left in simd.loop(0, columns, width):
        rights = [b.at(0, simd.minimum(left + n, columns - 1)) for n in range(width)]
        for top in simd.loop(0, rows, height):
            lefts = [product.a.at(simd.minimum(top + n, rows - 1), 0) for n in range(height)]
            first = left + width + top // height % passes * share
            totals = _dots(lefts, rights, depth, [b.at(0, first + n) for n in range(share)])
            for row, sums in enumerate(totals):
                for n, total in enumerate(sums):
                    with simd.when((top + row < rows) & (left + n < columns)):
                        target = out.at(top + row, left + n)
                        target.store(total * alpha + _scaled(target, beta))


def _dots(
    lefts: list[Pointer], rights: list[Pointer], depth: Value, upcoming: list[Pointer]
) -> list[list[Value]]:
    """The first vector is cut so that the others are aligned. That only rotates the lanes' sums."""
    lanes = simd.lanes(lefts[0])
    sums = [[Variable(simd.full_like(left, 0)) for _ in rights] for left in lefts]

    def add(step: Value, mask: Value | None) -> None:
        columns = [(right + step).load(lanes, mask) for right in rights]
        for column in upcoming:
            (column + step).prefetch(2)
        for left, row in zip(lefts, sums, strict=True):
            factor = (left + step).load(lanes, mask)
            for total, values in zip(row, columns, strict=True):
                total.value = simd.fma(factor, values, total.value)

    shift = address_of(rights[0]) // rights[0].dtype.itemsize & (lanes - 1)
    add(-shift, ~simd.few_lanes(shift, lanes))
    for step, mask in vectors_of(depth - (lanes - shift), lanes):
        add(step + (lanes - shift), mask)
    return [[simd.total(total.value) for total in row] for row in sums]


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
