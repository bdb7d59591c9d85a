"""Ops that scale an array down until its norm is within a limit."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Axes
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM, add
from nd4py.core.backends.steps import folded, mapped
from nd4py.core.catalog.reduce.sums import norm2, root, squared
from nd4py.core.declare import FLOAT, AxisSet, Like, Positional, Real, declare, op
from nd4py.core.declare.domain import over_axes
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.positional import whole_array_axis
from nd4py.core.declare.reductions import term_count

_LIMIT = Real(low=0, samples=(1.0, 0.125, 50.0))


def _clipped(x: Array, norm: Array, limit: float) -> Array:
    if limit in (0, math.inf):  # The quotient below would be 0 / 0 or inf / inf.
        return np.where(norm <= limit, x, x * (limit / norm))
    return x * (limit / np.maximum(norm, limit))


def _scaled(x: float, norm: float, limit: float) -> float:
    return x if norm <= limit else x * (limit / norm)


def _slope(x: float, grad: float, norm: float, along: float, limit: float) -> float:
    return grad if norm <= limit else (grad - x / norm * along) * (limit / norm)


def _by_norm(name: str, what: str, averaged: bool) -> None:
    def allowed(x: Array, limit: float, axis: Axes) -> float:
        return limit * term_count(x, axis) if averaged else limit

    def infer(x: Array, limit: float, axis: Axes) -> Like:
        axis_indices(axis, x.ndim)
        return Like(x.shape, x.dtype)

    def kernel(engine: Engine, out: Array, x: Array, limit: float, axis: Axes) -> None:
        norm = folded(engine, SUM, axis, x, term=squared, finish=root)
        engine.map(_scaled, out, x, norm, allowed(x, limit, axis))

    def reference(x: Array, limit: float, axis: Axes) -> Array:
        return _clipped(x, norm2(x, axis_indices(axis, x.ndim)), allowed(x, limit, axis))

    def gradient(x: Array, grad: Array, limit: float, axis: Axes) -> Array:
        axes, most = axis_indices(axis, x.ndim), allowed(x, limit, axis)
        norm = norm2(x, axes)
        direction = np.where(norm == 0, 0.0, x / norm)
        # As a step and no branch, so that a norm within rounding of the limit may go either way.
        is_clipped = np.maximum(np.sign(norm - most), 0)
        outward = is_clipped * direction * (direction * grad).sum(axes, keepdims=True)
        return _clipped(grad - outward, norm, most)

    def gradient_kernel(
        engine: Engine, out: Array, x: Array, grad: Array, limit: float, axis: Axes
    ) -> None:
        norm = folded(engine, SUM, axis, x, term=squared, finish=root)
        along = folded(engine, SUM, axis, x, norm, grad, term=lambda x, norm, g: x / norm * g)
        engine.map(_slope, out, x, grad, norm, along, allowed(x, limit, axis))

    forward = declare(
        reference,
        name,
        summary=f"x, scaled down where {what} along `axis` exceeds `limit`.",
        inputs={"x": FLOAT},
        args={"limit": _LIMIT, "axis": AxisSet()},
        nd4j=Positional(targs="limit", iargs="*axis", adapt=whole_array_axis),
        infer=infer,
        kernel=kernel,
        domain=over_axes,
    )
    backward(
        forward,
        gradient,
        gradient_kernel,
        unspecified={
            "an infinity or NaN among the elements of a norm": lambda x, grad, axis, **_: (
                ~(np.isfinite(x) & np.isfinite(grad.reshape(x.shape))).all(axis, keepdims=True)
            )
        },
    )


_by_norm("clipbynorm", "its Euclidean norm", averaged=False)
_by_norm("clipbyavgnorm", "its Euclidean norm over its number of elements", averaged=True)


def _clip_together(engine: Engine, out: list[Array], arrays: list[Array], limit: float) -> None:
    total: Any = 0.0
    for x in arrays:
        total = mapped(engine, add, folded(engine, SUM, None, x, term=squared).reshape(()), total)
    norm = mapped(engine, lambda total: math.sqrt(total), total)
    for target, x in zip(out, arrays, strict=False):
        engine.map(_scaled, target, x, norm, limit)
    engine.copy(out[-1], norm)


@op(
    inputs={"arrays": FLOAT.many},
    args={"limit": _LIMIT},
    nd4j=Positional(targs="limit"),
    infer=lambda arrays, limit: [
        *(Like(x.shape, x.dtype) for x in arrays),
        Like((), arrays[0].dtype),
    ],
    kernel=_clip_together,
)
def clip_by_global_norm(arrays: list[Array], limit: float) -> list[Array]:
    """The arrays, scaled down if their joint Euclidean norm exceeds `limit`; and that norm."""
    norm = np.sqrt(np.square(np.concatenate([x.ravel() for x in arrays])).sum())
    return [*(_clipped(x, norm, limit) for x in arrays), norm]
