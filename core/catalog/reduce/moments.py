"""Variance and its relatives."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices, reduced_shape
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import folded, per_term
from nd4py.core.declare import FLOAT, AxisSet, Flag, Like, Positional, Real, op
from nd4py.core.declare.corners import Corner, one_of
from nd4py.core.declare.domain import over_axes
from nd4py.core.declare.elementwise import keeping_integers
from nd4py.core.declare.positional import whole_array_axis
from nd4py.core.declare.reductions import of_nothing, reduction, term_count
from nd4py.core.errors import require
from nd4py.core.oracle import leeway


def centered(x: Array, axis: Axes) -> Array:
    return x - x.mean(axis, keepdims=True)


def variance(x: Array, axis: Axes, unbiased: bool = False) -> Array:
    return np.square(centered(x, axis)).sum(axis, keepdims=True) / (term_count(x, axis) - unbiased)


def _squared_gap(x: float, mean: float) -> float:
    return (x - mean) * (x - mean)


def mean_and_spread(engine: Engine, x: Array, axis: Axes) -> tuple[Array, Array]:
    """The mean, and the sum of the squared distances from it. Two passes, so nothing cancels."""
    mean = folded(engine, SUM, axis, x, finish=per_term)
    return mean, folded(engine, SUM, axis, x, mean, term=_squared_gap)


def _dispersion(names: str, summary: str, references: Any, scalar: Any, slope: Any) -> None:
    def kernel(engine: Engine, out: Array, x: Array, axis: Shape, unbiased: bool) -> None:
        _, spread = mean_and_spread(engine, x, axis)
        engine.map(scalar, out, spread, float(term_count(x, axis) - unbiased))

    def gradient_kernel(
        engine: Engine, out: Array, x: Array, grad: Array, axis: Shape, unbiased: bool
    ) -> None:
        moments = mean_and_spread(engine, x, axis)
        engine.map(slope, out, x, grad, *moments, float(term_count(x, axis) - unbiased))

    def too_few(x: Array, *others: Any, axis: Axes, unbiased: bool, **args: Any) -> bool:
        return term_count(x, axis) <= unbiased

    reduction(
        names,
        summary,
        references[0],
        kernel,
        args={"unbiased": Flag()},
        backward_stable=True,
        unspecified={
            "too few elements to have a variance": Corner(too_few, one_of(np.nan, np.inf, 0))
        },
        flops=lambda x, **args: 4 * x.size,
        gradient=(references[1], gradient_kernel),
    )


def _variance_bp(x: Array, grad: Array, axis: Shape, unbiased: bool) -> Array:
    gap = centered(x, axis)
    return leeway.regrouped(2 * gap / (term_count(x, axis) - unbiased) * grad, gap, grad, 2.0)


def _stdev(x: Array, axis: Shape, unbiased: bool) -> Array:
    return np.sqrt(variance(x, axis, unbiased))


def _stdev_bp(x: Array, grad: Array, axis: Shape, unbiased: bool) -> Array:
    """With no spread there is a kink, and the result is 0 / 0."""
    gap = centered(x, axis)
    gradient = gap / ((term_count(x, axis) - unbiased) * _stdev(x, axis, unbiased)) * grad
    # A kernel may divide `grad` first, and pass that to the gradient of the variance.
    return leeway.underflowing(gradient, 2 * leeway.size_of(gap))


_dispersion(
    "reduce_variance var",
    "The variance: divided by n, or by n - 1 if `unbiased`.",
    (variance, _variance_bp),
    per_term,
    lambda x, grad, mean, spread, count: 2.0 * (x - mean) / count * grad,
)
_dispersion(
    "reduce_stdev std",
    "The square root of the variance.",
    (_stdev, _stdev_bp),
    lambda spread, count: math.sqrt(spread / count),
    lambda x, grad, mean, spread, count: (x - mean) / (count * math.sqrt(spread / count)) * grad,
)


def _moments(engine: Engine, out: list[Array], x: Array, axis: Axes, keepdims: bool) -> None:
    mean, spread = mean_and_spread(engine, x, axis)
    engine.copy(out[0].reshape(mean.shape), mean)
    engine.map(per_term, out[1].reshape(mean.shape), spread, float(term_count(x, axis)))


@op(
    inputs={"x": FLOAT},
    args={"axis": AxisSet(), "keepdims": Flag()},
    nd4j=Positional(
        inputs="x [axis]",
        targs="[keepdims]",
        iargs="*axis",
        lists_first=("axis",),
        adapt=whole_array_axis,
    ),
    infer=lambda x, axis, keepdims: [Like(reduced_shape(x.shape, axis, keepdims), x.dtype)] * 2,
    backward_stable=True,
    unspecified=of_nothing(one_of(np.nan, 0)),
    kernel=_moments,
    domain=over_axes,
)
def moments(x: Array, axis: Axes, keepdims: bool) -> list[Array]:
    """The mean and the biased variance."""
    mean = x.mean(axis_indices(axis, x.ndim), keepdims=keepdims)
    return [mean, variance(x, axis).reshape(mean.shape)]


def _infer_sufficient(x: Array, axis: Axes, shift: float | None) -> list[Like]:
    number, each = Like((), x.dtype), Like(reduced_shape(x.shape, axis, False), x.dtype)
    return [number, each, each, *[number] * (shift is not None)]


def _sufficient(engine: Engine, out: list[Array], x: Array, axis: Axes, shift: Any) -> None:
    kept = reduced_shape(x.shape, axis)
    engine.reduce(SUM, out[1].reshape(kept), x)
    engine.reduce(SUM, out[2].reshape(kept), x, term=lambda x: x * x)
    for target, number in zip((out[0], *out[3:]), (term_count(x, axis), shift), strict=False):
        engine.copy(target, engine.asarray(np.array(number)))


@op(
    inputs={"x": FLOAT},
    args={"axis": AxisSet(), "shift": Real(None, samples=(0.5,))},
    nd4j=keeping_integers(inputs="x axis", targs="[shift]", adapt=whole_array_axis),
    infer=_infer_sufficient,
    kernel=_sufficient,
    domain=over_axes,
)
def sufficient_statistics(x: Array, axis: Axes, shift: float | None) -> list[Any]:
    """The count, the sum and the sum of squares; and then any `shift`, which is not applied."""
    over = axis_indices(axis, x.ndim)
    sums = x.sum(over), np.square(x).sum(over)
    return [term_count(x, axis), *sums, *[shift] * (shift is not None)]


def _infer_normalized(count: Array, sums: Array, squares: Array, shift: float) -> list[Like]:
    require(count.size == 1, f"count must be one number, not shape {list(count.shape)}")
    require(sums.shape == squares.shape, "sums and squares must have the same shape")
    return [Like(sums.shape, sums.dtype)] * 2


def _normalize_moments(
    engine: Engine, out: list[Array], count: Array, sums: Array, squares: Array, shift: float
) -> None:
    def scalar(count: float, total: float, squares: float, shift: float) -> tuple[float, float]:
        mean = total / count
        return mean + shift, squares / count - mean * mean

    engine.map(scalar, out, count.reshape(()), sums, squares, shift)


@op(
    inputs={"count": FLOAT.within(1, 1000), "sums": FLOAT, "squares": FLOAT},
    args={"shift": Real(0.0, samples=(10.0,))},
    nd4j=Positional(targs="[shift]"),
    infer=_infer_normalized,
    kernel=_normalize_moments,
    domain=lambda pick: [(), *[pick.shape("sums")] * 2],
)
def normalize_moments(count: Array, sums: Array, squares: Array, shift: float) -> list[Array]:
    """The mean and variance, from the sums and the sums of squares of data less `shift`."""
    count = count.reshape(())
    return [sums / count + shift, squares / count - np.square(sums / count)]
