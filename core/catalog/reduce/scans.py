"""Running sums and products."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.dtypes import INT64
from nd4py.core.arrays.types import Array, Axes
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import PRODUCT, SUM, Fold, multiply
from nd4py.core.backends.steps import mapped, packed, pour, scratch
from nd4py.core.catalog.reduce.sums import total_dtypes
from nd4py.core.declare import NUMBER, AxisSet, Flag, Like, Op, Positional, declare
from nd4py.core.declare.domain import along_axis
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.positional import whole_array_axis
from nd4py.core.declare.reductions import in_input_dtype, term_count
from nd4py.core.oracle.sums import integer_overflow


def _axes_last(x: Array, axis: Axes) -> tuple[Array, tuple[int, ...]]:
    """A view with the scanned axes last, and the shape that it has with those flattened."""
    axes = sorted(axis_indices(axis, x.ndim))
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved, (*moved.shape[: x.ndim - len(axes)], term_count(x, axis))


def _running(ufunc: np.ufunc, x: Array, axis: Axes, exclusive: bool, reverse: bool) -> Array:
    moved, flat = _axes_last(x, axis)
    step = -1 if reverse else 1
    rows = moved.reshape(flat)[..., ::step]
    if exclusive:
        start = np.full_like(rows[..., :1], ufunc.identity)
        rows = np.concatenate([start, rows[..., :-1]], axis=-1)
    result = ufunc.accumulate(rows, axis=-1)[..., ::step].reshape(moved.shape)
    axes = sorted(axis_indices(axis, x.ndim))
    return np.moveaxis(result, range(-len(axes), 0), axes)


def _scan(
    engine: Engine, fold: Fold, out: Array, x: Array, axis: Axes, exclusive: bool, reverse: bool
) -> None:
    (source, flat), (target, _) = _axes_last(x, axis), _axes_last(out, axis)
    step = -1 if reverse else 1
    if source.shape == flat:
        engine.scan(fold, target[..., ::step], source[..., ::step], exclusive)
        return
    rows = engine.empty(flat, out.dtype)
    source = packed(engine, source).reshape(flat)
    engine.scan(fold, rows[..., ::step], source[..., ::step], exclusive)
    pour(engine, target, rows)


def _infer(x: Array, axis: Axes, exclusive: bool, reverse: bool) -> Like:
    axis_indices(axis, x.ndim)
    return Like.any_of(x.shape, total_dtypes(x.dtype))


_FRONT = Positional(
    inputs="x [axis]",
    iargs="exclusive reverse *axis",
    defaults={"axis": None},
    adapt=whole_array_axis,
    retype=in_input_dtype,
)


def _declare(name: str, what: str, ufunc: np.ufunc, fold: Fold) -> Op:
    return declare(
        lambda x, **args: _running(ufunc, x, **args),
        name,
        summary=f"The running {what} along `axis`; of integers, in 64 bits. Several axes are "
        "walked in row-major order. `exclusive` leaves each element out of its own result.",
        inputs={"x": NUMBER},
        args={"axis": AxisSet(-1), "exclusive": Flag(), "reverse": Flag()},
        nd4j=_FRONT,
        infer=_infer,
        kernel=lambda engine, out, x, **args: _scan(engine, fold, out, x, **args),
        domain=along_axis,
        unspecified=integer_overflow(partial(_running, ufunc)) if ufunc is np.add else {},
    )


def _cumsum_bp(
    engine: Engine, out: Array, x: Array, grad: Array, reverse: bool, **args: Any
) -> None:
    _scan(engine, SUM, out, grad, reverse=not reverse, **args)


def cumprod_bp(x: Array, grad: Array, axis: Axes, exclusive: bool, reverse: bool) -> Array:
    """It holds at a zero too."""

    def onward(terms: Array) -> Array:
        return _running(np.add, terms, axis, exclusive, not reverse)

    zeros_before = _running(np.add, (x == 0) * 1, axis, True, reverse)
    is_first_zero = (x == 0) & (zeros_before == 0)
    by_factor = onward(grad * _running(np.multiply, x, axis, exclusive, reverse)) / x
    skipping = _running(np.multiply, np.where(is_first_zero, 1.0, x), axis, exclusive, reverse)
    by_zero = np.where(is_first_zero, onward(grad * skipping), 0.0)
    return np.where((x == 0) | (zeros_before > 0), by_zero, by_factor)


def _product_slope(x: float, zeros_before: int, total: float, skipping: float) -> float:
    return 0.0 if zeros_before > 0 else skipping if x == 0.0 else total / x


def _cumprod_bp(
    engine: Engine, out: Array, x: Array, grad: Array, axis: Axes, exclusive: bool, reverse: bool
) -> None:
    zeros, before = (engine.empty(x.shape, INT64) for _ in range(2))
    engine.map(lambda x: x == 0.0, zeros, x)
    _scan(engine, SUM, before, zeros, axis, True, reverse)
    skipping = mapped(engine, lambda x, before: 1.0 if (x == 0.0) & (before == 0) else x, x, before)
    totals = [scratch(engine, x.shape, x.dtype) for _ in range(2)]
    for total, factors in zip(totals, (x, skipping), strict=True):
        _scan(engine, PRODUCT, total, factors, axis, exclusive, reverse)
        _scan(
            engine, SUM, total, mapped(engine, multiply, total, grad), axis, exclusive, not reverse
        )
    engine.map(_product_slope, out, x, before, *totals)


backward(
    _declare("cumprod", "product", np.multiply, PRODUCT),
    cumprod_bp,
    _cumprod_bp,
    nd4j=replace(_FRONT, inputs="x [axis] grad"),
    unspecified={
        "an infinity or NaN in the line": lambda x, grad, axis, **_: (
            ~np.isfinite(x * grad).all(axis, keepdims=True)
        )
    },
)
backward(
    _declare("cumsum", "sum", np.add, SUM),
    lambda x, grad, reverse, **args: _running(np.add, grad, reverse=not reverse, **args),
    _cumsum_bp,
    nd4j=replace(_FRONT, inputs="x [axis] grad"),
)
