"""The GEMM engine: picks a kernel for a call's shapes and strides, and remembers the choice."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.dtypes import INT16, INT32, INT64
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm import bfloat16, blocked, thin
from nd4py.core.backends.cpu.kernels.gemm.products import Placement, Product, Sizes, tabulated
from nd4py.core.backends.cpu.kernels.gemm.tiles import multiply_add_pairs
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of
from nd4py.core.backends.cpu.tiling.launches import Launch
from nd4py.core.backends.cpu.tiling.plans import temporary

Runner: TypeAlias = Callable[[Array, Array, Array, float, float], None]

# Below this a kernel of its own would save less time than it takes to compile.
_THIN_ELEMENTS = 1 << 13


class _Form(NamedTuple):
    shape: Shape
    steps: Shape

    @classmethod
    def of(cls, shape: Shape, strides: Shape, dtype: DType, rank: int) -> "_Form":
        """Steps count elements, and are 0 along the batch axes that broadcast."""
        steps = [stride // dtype.itemsize * (size > 1) for size, stride in zip(shape, strides)]  # noqa: B905
        matrix = [step if size > 1 else 1 for size, step in zip(shape[-2:], steps[-2:])]  # noqa: B905
        return cls(shape, (0,) * (rank - len(shape)) + (*steps[:-2], *matrix))


def gemm(out: Array, a: Array, b: Array, alpha: float = 1, beta: float = 0) -> None:
    _plan(layout_of(out), layout_of(a), layout_of(b))(out, a, b, alpha, beta)


def multiply_lanes(
    out: Array, a: Array, b: Array, multiply_add: Any, alpha: float = 1, beta: float = 0
) -> None:
    """`gemm` on int32 that each hold several factors. The rows of `out` are dense."""
    _plan(layout_of(out), layout_of(a), layout_of(b), multiply_add)(out, a, b, alpha, beta)


@lru_cache(maxsize=256)
def _plan(out: Layout, a: Layout, b: Layout, multiply_add: Any = None) -> Runner:
    (shape, _, out_dtype), dtype = out, a[2]
    if not prod(shape):
        return lambda *operands: None
    if not a[0][-1]:
        return _without_terms
    working = _accumulator(out_dtype)
    forms = [_Form.of(*layout, len(shape)) for layout in (out, a, b)]
    if working.itemsize != out_dtype.itemsize or 1 not in forms[0].steps[-2:]:
        return _through_a_temporary
    if working == INT32 and np.can_cast(dtype, INT16):
        return _in_pairs if forms[0].steps[-1] == 1 else _through_a_temporary
    products = _as_products(*forms)
    if dtype.kind in "iu" and dtype.itemsize == working.itemsize:
        dtype = working
    settings, swapped = _choose(products[0], dtype)
    swapped &= multiply_add is None
    products = [product.transposed() if swapped else product for product in products]
    first = products[0]
    tables: list[Any] = [tabulated(products)]
    generate: Any = thin.multiply if settings else blocked.multiply
    if not settings:
        tables.append(blocked.blocking(first.sizes, first.a, first.b, working, dtype != working))
        settings = {"multiply_add": multiply_add} if multiply_add else {}
        if bfloat16.suits(first, dtype):
            generate, tables = bfloat16.multiply, [*tables, bfloat16.pair_blocking(first)]
    launch = Launch.of(
        generate,
        (working, working, dtype, dtype, float, float),
        tables,
        (blocked.WORKSPACE_BYTES // working.itemsize, working),
        first.shares().items,
        len(products) * estimate(first.sizes, working),
        **settings,
    )

    def run(out: Array, a: Array, b: Array, alpha: float, beta: float) -> None:
        launch.run(out, out, *((b, a) if swapped else (a, b)), numbers=(alpha, beta))

    return run


def _accumulator(dtype: DType) -> DType:
    """Integers wrap, so their sign does not matter."""
    if dtypes.is_float(dtype):
        return dtypes.working_dtype(dtype)
    return INT64 if dtype.itemsize == 8 else INT32


def _as_products(out: _Form, a: _Form, b: _Form) -> list[Product]:
    """The kernels loop over the longest batch axis. The others get a product for each index."""
    *batch, rows, columns = out.shape
    for axis in reversed(range(len(batch))):
        if rows == 1 and batch[axis] > 1 and out.steps[-1] == 1 and not b.steps[axis]:
            out, a = (
                f._replace(steps=(*f.steps[:-2], f.steps[axis], f.steps[-1])) for f in (out, a)
            )
        # Matrices that share `b` and lie one below the other are one taller matrix.
        if not b.steps[axis] and all(f.steps[axis] == rows * f.steps[-2] for f in (out, a)):
            rows, batch[axis] = rows * batch[axis], 1
    forms = out, out, a, b
    count, inner = 1, [0] * len(forms)
    if batch:
        axis = batch.index(max(batch))
        count, batch[axis], inner = batch[axis], 1, [form.steps[axis] for form in forms]
    sizes = Sizes(count, rows, columns, a.shape[-1])

    def placed(form: _Form, index: Shape, batch_step: int) -> Placement:
        origin = sum(map(prod, zip(index, form.steps, strict=False)))
        return Placement(origin, batch_step, *form.steps[-2:])

    return [
        Product(
            sizes, *(placed(form, index, step) for form, step in zip(forms, inner, strict=True))
        )
        for index in np.ndindex(*batch)
    ]


def _choose(product: Product, dtype: DType) -> tuple[dict[str, Any], bool]:
    """The thin kernel's settings if it is the one to use, and whether to transpose the product."""
    for swapped, view in enumerate((product, product.transposed())):
        _, rows, columns, depth = view.sizes
        is_thin = dtypes.is_float(dtype) and not bfloat16.suits(view, dtype)
        if columns * depth < _THIN_ELEMENTS or not is_thin:
            continue
        by_dots = view.a.column_step == view.b.row_step == 1 and depth >= 32
        if by_dots and thin.suits_dots(view.sizes):
            return thin.dot_settings(rows), bool(swapped)
        by_rows = view.b.column_step == view.out.column_step == 1 and columns >= 32
        if by_rows and rows <= thin.MOST_ROWS:
            return {"rows": rows, "passes": 0}, bool(swapped)
    is_column = product.sizes.columns == 1 and product.out.row_step == 1
    return {}, product.out.column_step != 1 or is_column


def estimate(sizes: Sizes, dtype: DType) -> float:
    """Nanoseconds on one core. With few rows or columns, reading the operands is what counts."""
    batch, rows, columns, depth = sizes
    return batch * depth * (rows * columns + 6 * (rows + columns)) / (4 * simd.lanes_of(dtype))


def _without_terms(out: Array, a: Array, b: Array, alpha: float, beta: float) -> None:
    zeros = partial(np.broadcast_to, np.zeros((), a.dtype))
    gemm(out, zeros((out.shape[-2], 1)), zeros((1, out.shape[-1])), alpha, beta)


def _through_a_temporary(out: Array, a: Array, b: Array, alpha: float, beta: float) -> None:
    sums = temporary(out.shape, _accumulator(out.dtype))
    if beta:
        copy(sums, out)
    gemm(sums, a, b, alpha, beta)
    copy(out, sums)


def _in_pairs(out: Array, a: Array, b: Array, alpha: float, beta: float) -> None:
    """Small integers go two to a lane, as neighbours along the depth."""

    def paired(rows: Array) -> Array:
        depth = rows.shape[-1]
        even = temporary((*rows.shape[:-1], depth + depth % 2), INT16)
        copy(even[..., :depth], rows)
        copy(even[..., depth:], 0)
        return even.view(INT32)

    multiply_lanes(out, paired(a), paired(b.mT).mT, multiply_add_pairs, alpha, beta)
