"""Reductions over the rows of x that share an id."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import extent, require_indices, require_rank
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends import folds
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import along, converted, fold_rows, mapped, ones, scratch, take
from nd4py.core.catalog.reduce.sums import product_of_the_others, product_slope
from nd4py.core.declare import (
    FLOAT,
    INDEX,
    NUMBER,
    Drawn,
    Input,
    Int,
    Like,
    Picker,
    Positional,
    declare,
)
from nd4py.core.declare.corners import Corner, nothing_folded
from nd4py.core.declare.elementwise import Formula
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.positional import indices_from_floats
from nd4py.core.errors import require
from nd4py.core.oracle.gradient.ties import Ties, numbered, shared_among_ties


@dataclass(frozen=True)
class _Segments:
    ufunc: np.ufunc
    fold: folds.Fold
    finish: Formula
    """From a segment's folded value and its number of rows."""
    slope: Formula
    """From an element, and its segment's `slope_operands` and gradient."""
    data: Input = NUMBER

    def folded(self, x: Array, ids: Array, count: int) -> tuple[Array, Array]:
        totals = np.full_like(x, self.fold.start(x.dtype), shape=(count, *x.shape[1:]))
        self.ufunc.at(totals, ids, x)
        return totals, along(np.bincount(ids.astype(np.intp), minlength=count), 0, x.ndim)

    def run_folded(self, engine: Engine, x: Array, ids: Array, count: int) -> tuple[Array, Array]:
        totals = scratch(engine, (count, *x.shape[1:]), x.dtype)
        engine.copy(totals, engine.asarray(np.array(self.fold.start(totals.dtype))))
        fold_rows(engine, self.fold, totals, ids, x)
        sizes = engine.empty((count,), dtypes.INT64)
        engine.copy(sizes, 0)
        fold_rows(engine, folds.SUM, sizes, ids, ones(engine, ids.shape))
        if dtypes.is_float(x.dtype):
            sizes = converted(engine, sizes, totals.dtype)
        return totals, along(sizes, 0, x.ndim)

    def slope_operands(self, x: Array, ids: Array, count: int) -> tuple[Array, Array]:
        return self.folded(x, ids, count)

    def run_slope_operands(
        self, engine: Engine, x: Array, ids: Array, count: int
    ) -> tuple[Array, Array]:
        return self.run_folded(engine, x, ids, count)

    def ties(self, x: Array, ids: Array, **args: int) -> Ties:
        rows = ids.ravel()
        extremes, _ = self.folded(x, rows, _count(ids, **args))
        return Ties.where(x == extremes[rows], numbered(x), numbered(extremes)[rows])

    def declare(
        self, name: str, what: str, when_empty: Callable[[DType], Any], is_sorted: bool
    ) -> None:
        finish = self.finish.scalar

        def reference(x: Array, ids: Array, **args: int) -> Array:
            totals, sizes = self.folded(x, ids.ravel(), _count(ids, **args))
            return np.where(sizes == 0, when_empty(x.dtype), self.finish.reference(totals, sizes))

        def result(total: float, size: float, empty: float) -> float:
            return empty if size == 0 else finish(total, size)

        def kernel(engine: Engine, out: Array, x: Array, ids: Array, **args: int) -> None:
            folded = self.run_folded(engine, x, ids.reshape(len(x)), len(out))
            engine.map(result, out, *folded, when_empty(x.dtype))

        def gradient(x: Array, ids: Array, grad: Array, **args: int) -> Array:
            operands = self.slope_operands(x, ids.ravel(), len(grad))
            rows = (one[ids.ravel()] for one in (*operands, grad))
            return self.slope.reference(x, *rows)

        def gradient_kernel(
            engine: Engine, out: Array, x: Array, ids: Array, grad: Array, **args: int
        ) -> None:
            rows = []
            for source in (
                *self.run_slope_operands(engine, x, ids.reshape(len(x)), len(grad)),
                grad,
            ):
                rows.append(engine.empty((len(x), *source.shape[1:]), source.dtype))
                take(engine, rows[-1], source, ids)
            engine.map(self.slope.scalar, out, x, *rows)

        def infer(x: Array, ids: Array, **args: int) -> Like:
            require_rank("x", x.shape, 1)
            is_vector = ids.size == max(ids.shape, default=1)
            require(is_vector and ids.size == len(x), f"ids must be a vector of {len(x)} row ids")
            require_indices("ids", ids, _count(ids, **args))
            if is_sorted:
                values = np.asarray(ids).ravel()
                require(np.all(values[:-1] <= values[1:]), "ids must not decrease")
            return Like((_count(ids, **args), *x.shape[1:]), x.dtype)

        front = {} if is_sorted else {"inputs": "x ids [count]", "iargs": "[count]"}
        ids = "ids do not decrease" if is_sorted else "ids are below `count`"
        forward = declare(
            reference,
            name,
            summary=f"For each id, the {what} of the rows of x that have it. The {ids}.",
            inputs={"x": self.data, "ids": INDEX},
            args={} if is_sorted else {"count": Int(low=0)},
            nd4j=Positional(adapt=indices_from_floats("ids"), **front),  # type: ignore[arg-type]
            infer=infer,
            unspecified=_EMPTY_EXTREME.get(when_empty, {}),
            kernel=kernel,
            domain=_domain,
        )
        nearest = shared_among_ties(self.ties) if self.slope is _IF_EXTREME else None
        backward(forward, gradient, gradient_kernel, nearest=nearest)


class _Products(_Segments):
    """To be right at a zero, the slope takes the product without the zeros, and their number."""

    def slope_operands(self, x: Array, ids: Array, count: int) -> tuple[Array, Array]:
        product, _ = self.folded(np.where(x == 0, 1.0, x), ids, count)
        zeros = np.zeros(product.shape)
        np.add.at(zeros, ids, x == 0)
        return product, zeros

    def run_slope_operands(
        self, engine: Engine, x: Array, ids: Array, count: int
    ) -> tuple[Array, Array]:
        nonzero = mapped(engine, lambda x: 1.0 if x == 0.0 else x, x)
        is_zero = mapped(engine, lambda x: 1.0 if x == 0.0 else 0.0, x)
        product, _ = self.run_folded(engine, nonzero, ids, count)
        zeros, _ = _KINDS["sum"].run_folded(engine, is_zero, ids, count)
        return product, zeros


def _count(ids: Array, count: int | None = None) -> int:
    return extent(ids) if count is None else count


def _domain(pick: Picker) -> list[Any]:
    rows, segments = pick.size("rows", 1), pick.size("segments", 1, 100)

    def make(rng: np.random.Generator) -> Array:
        ids = np.append(rng.integers(segments, size=rows - 1), segments - 1)
        return ids if "count" in pick.args else np.sort(ids)

    if "count" in pick.op.args:
        pick.arg("count", [segments])
    return [(rows, *pick.shape("row", 0, 2)), Drawn((rows,), make=make)]


def _highest(dtype: DType) -> Any:
    return dtype.type(dtypes.finfo(dtype).max if dtypes.is_float(dtype) else np.iinfo(dtype).max)


def _lowest(dtype: DType) -> Any:
    return dtype.type(0) if dtype.kind == "u" else -_highest(dtype)


def _is_empty(x: Array, ids: Array, count: int) -> Array:
    sizes = np.bincount(ids.ravel().astype(np.intp), minlength=count)
    return along(sizes == 0, 0, x.ndim)


_EMPTY_EXTREME: dict[Any, dict[str, Corner]] = {
    start: {"the extreme of an empty segment": Corner(_is_empty, nothing_folded(sign))}
    for start, sign in ((_lowest, -1), (_highest, 1))
}
_AS_IS = Formula(lambda total, size: total, lambda total, size: total)
# Where several rows hold the extreme, each gets the gradient, as in ND4J.
_IF_EXTREME = Formula(
    lambda x, total, size, grad: np.where(x == total, grad, 0.0),
    lambda x, total, size, grad: grad if x == total else 0.0,
)
_KINDS = {
    "sum": _Segments(
        np.add,
        folds.SUM,
        _AS_IS,
        Formula(lambda x, total, size, grad: grad, lambda x, total, size, grad: grad),
    ),
    "prod": _Products(
        np.multiply, folds.PRODUCT, _AS_IS, Formula(product_of_the_others, product_slope)
    ),
    "max": _Segments(np.maximum, folds.MAXIMUM, _AS_IS, _IF_EXTREME),
    "min": _Segments(np.minimum, folds.MINIMUM, _AS_IS, _IF_EXTREME),
    "mean": _Segments(
        np.add,
        folds.SUM,
        Formula(lambda total, size: total / size, lambda total, size: total / size),
        Formula(lambda x, total, size, grad: grad / size, lambda x, total, size, grad: grad / size),
        FLOAT,
    ),
    "sqrt_n": _Segments(
        np.add,
        folds.SUM,
        Formula(
            lambda total, size: total / np.sqrt(size), lambda total, size: total / math.sqrt(size)
        ),
        Formula(
            lambda x, total, size, grad: grad / np.sqrt(size),
            lambda x, total, size, grad: grad / math.sqrt(size),
        ),
        FLOAT,
    ),
}
_WORDS = {
    "prod": "product",
    "max": "maximum",
    "min": "minimum",
    "sqrt_n": "sum, over the root of their number,",
}

for _kind, _segments in _KINDS.items():
    _what = _WORDS.get(_kind, _kind)
    _plain = (lambda dtype: dtype.type(1)) if _kind == "prod" else (lambda dtype: dtype.type(0))
    if _kind != "sqrt_n":
        _segments.declare(f"segment_{_kind}", _what, _plain, is_sorted=True)
    _when_empty = {"max": _lowest, "min": _highest}.get(_kind, _plain)
    _segments.declare(f"unsorted_segment_{_kind}", _what, _when_empty, is_sorted=False)
