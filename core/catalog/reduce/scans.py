"""Running sums and products."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Axes
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import PRODUCT, SUM, Fold
from nd4py.core.backends.steps import packed, pour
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


_declare("cumprod", "product", np.multiply, PRODUCT)
backward(
    _declare("cumsum", "sum", np.add, SUM),
    lambda x, grad, reverse, **args: _running(np.add, grad, reverse=not reverse, **args),
    _cumsum_bp,
    nd4j=replace(_FRONT, inputs="x [axis] grad"),
)
