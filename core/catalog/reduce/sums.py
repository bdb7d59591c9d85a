"""Reductions that add or multiply."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Axes, DType, Shape
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.backends.folds import MAXIMUM, MINIMUM, PRODUCT, SUM, Fold
from nd4py.core.backends.steps import folded, per_term
from nd4py.core.declare import ANY, NUMBER, Choice, Positional, find_op, promotion
from nd4py.core.declare.corners import nothing_folded, one_of
from nd4py.core.declare.positional import whole_array_axis
from nd4py.core.declare.reductions import (
    in_input_dtype,
    of_nothing,
    reducing_front,
    reduction,
    term_count,
)
from nd4py.core.errors import require
from nd4py.core.oracle import leeway
from nd4py.core.oracle.expectation import errors_of
from nd4py.core.oracle.rounding import Rounding, finite_size
from nd4py.core.oracle.sums import integer_overflow


def total_dtypes(dtype: DType) -> tuple[DType, ...]:
    """Those of a sum or a product, ours first.

    NumPy widens integers to 64 bits, PyTorch to int64 and JAX to 32 bits. ONNX does not widen them.
    """
    if dtypes.is_float(dtype):
        return (dtype,)
    widened = (np.dtype(f"{dtype.kind}{size}") for size in (8, max(dtype.itemsize, 4)))
    return tuple(dict.fromkeys((*widened, dtypes.INT64, dtype)))


def folding(fold: Fold, term: Scalar | None = None, finish: Scalar | None = None) -> Any:
    """The kernel of a reduction that is one pass of the reduce engine."""
    return lambda engine, out, x, axis: engine.reduce(fold, out, x, term=term, finish=finish)


def _summed(x: Array, axis: Axes, keepdims: bool) -> Array:
    return np.asarray(x.sum(axis_indices(axis, x.ndim), keepdims=keepdims))


def _pointwise(scalar: Scalar) -> Any:
    """The kernel of a gradient that needs only `x` and `grad`."""
    return lambda engine, out, x, grad, axis: engine.map(scalar, out, x, grad)


def _mean_bp(engine: Engine, out: Array, x: Array, grad: Array, axis: Shape) -> None:
    engine.map(per_term, out, grad, float(term_count(x, axis)))


reduction(
    "reduce_sum sum ReduceSum",
    "The sum. Integers are summed in 64 bits.",
    lambda x, axis: x.sum(axis, keepdims=True),
    folding(SUM),
    x=NUMBER,
    result=total_dtypes,
    unspecified=integer_overflow(_summed),
    nd4j=reducing_front(retype=in_input_dtype),
    gradient=(
        lambda x, grad, axis: np.broadcast_to(grad, x.shape),
        lambda engine, out, x, grad, axis: engine.copy(out, grad),
    ),
)
reduction(
    "reduce_mean mean ReduceMean",
    "The mean.",
    lambda x, axis: x.mean(axis, keepdims=True),
    folding(SUM, finish=per_term),
    x=NUMBER,
    unspecified=of_nothing(one_of(np.nan, 0)),
    promote=promotion.to_float,
    nd4j=reducing_front(promote=promotion.at_least_float(promotion.to_first)),
    gradient=(
        lambda x, grad, axis: np.broadcast_to(grad / term_count(x, axis), x.shape),
        _mean_bp,
    ),
)
reduction(
    "reduce_norm1 ReduceL1",
    "The sum of the magnitudes.",
    lambda x, axis: np.abs(x).sum(axis, keepdims=True),
    folding(SUM, lambda x: abs(x)),
    gradient=(
        lambda x, grad, axis: np.where(x > 0, grad, np.where(x < 0, -grad, 0.0)),
        _pointwise(lambda x, grad: grad if x > 0.0 else -grad if x < 0.0 else 0.0),
    ),
)


def squared(x: float) -> float:
    return x * x


def root(total: float, count: float) -> float:
    return math.sqrt(total)


def norm2(x: Array, axis: Shape) -> Array:
    return np.sqrt(np.square(x).sum(axis, keepdims=True))


def _norm2_bp(engine: Engine, out: Array, x: Array, grad: Array, axis: Shape) -> None:
    norm = folded(engine, SUM, axis, x, term=squared, finish=root)
    engine.map(lambda x, norm, grad: x / norm * grad, out, x, norm, grad)


reduction(
    "reduce_sqnorm ReduceSumSquare",
    "The sum of the squares.",
    lambda x, axis: np.square(x).sum(axis, keepdims=True),
    folding(SUM, squared),
    gradient=(lambda x, grad, axis: 2 * x * grad, _pointwise(lambda x, grad: 2.0 * x * grad)),
)
reduction(
    "reduce_norm2 ReduceL2",
    "The Euclidean norm.",
    norm2,
    folding(SUM, squared, root),
    gradient=(lambda x, grad, axis: x / norm2(x, axis) * grad, _norm2_bp),
)


_NORMS = {
    **dict.fromkeys(("frobenius", "euclidean"), "reduce_norm2"),
    "l1": "reduce_norm1",
    "l2": "reduce_norm2",
    "max": "reduce_norm_max",
}


def _norm(engine: Engine, out: Array, x: Array, axis: Shape, kind: str) -> None:
    kernel: Any = find_op(_NORMS[kind]).kernel
    kernel(engine, out, x, axis=axis, keepdims=True)


def _read_norm(named: dict[str, Any]) -> None:
    whole_array_axis(named)
    count = named["x"].ndim if named.get("axis") is None else np.size(named["axis"])
    require(named["kind"] != 0 or count == 2, f"a Frobenius norm takes 2 axes, not {count}")


reduction(
    "norm",
    "`reduce_norm2`, `reduce_norm1` or `reduce_norm_max`, as `kind` says.",
    lambda x, axis, kind: find_op(_NORMS[kind]).reference(x, axis=axis, keepdims=True),
    _norm,
    args={"kind": Choice("euclidean", among=tuple(_NORMS))},
    nd4j=Positional(inputs="x [axis]", targs="kind", iargs="*axis", adapt=_read_norm),
)


def product_of_the_others(x: Array, product: Array, zeros: Array, grad: Array) -> Array:
    """From the product of the factors that are not zero, and the number of those that are."""
    return np.where(zeros > (x == 0), 0.0, product / np.where(x == 0, 1.0, x) * grad)


def _prod_gradient(x: Array, grad: Array, axis: Shape) -> Array:
    product = np.where(x == 0, 1.0, x).prod(axis, keepdims=True)
    gradient = product_of_the_others(x, product, (x == 0).sum(axis, keepdims=True), grad)
    # Products from both ends may reach infinity before they meet a zero.
    large = np.where(np.isinf(x), np.inf, np.maximum(leeway.size_of(x), 1))
    return leeway.unless_overflowing(gradient, lambda: large.prod(axis, keepdims=True))


def product_slope(x: float, product: float, zeros: float, grad: float) -> float:
    if x == 0.0:
        return product * grad if zeros == 1.0 else 0.0
    return product / x * grad if zeros == 0.0 else 0.0


def _prod_bp(engine: Engine, out: Array, x: Array, grad: Array, axis: Shape) -> None:
    product = folded(engine, PRODUCT, axis, x, term=lambda x: 1.0 if x == 0.0 else x)
    zeros = folded(engine, SUM, axis, x, term=lambda x: 1.0 if x == 0.0 else 0.0)
    engine.map(product_slope, out, x, product, zeros, grad)


reduction(
    "reduce_prod prod ReduceProd",
    "The product. Integers are multiplied in 64 bits.",
    lambda x, axis: x.prod(axis, keepdims=True),
    folding(PRODUCT),
    x=NUMBER,
    result=total_dtypes,
    nd4j=reducing_front(retype=in_input_dtype),
    gradient=(_prod_gradient, _prod_bp),
)


def logsumexp(x: Array, axis: Shape) -> Array:
    x = leeway.masked(x, axis)
    largest = x.max(axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isinf(largest), 0.0, largest)
    weights = np.exp(x - shift)
    return shift + leeway.chained(np.log(weights.sum(axis, keepdims=True)), shift, weights, axis)


def _logsumexp_bound(rounding: Rounding, x: Array, axis: Axes, keepdims: bool) -> Array:
    """A kernel may round its result several times, as by a change of base."""
    axes = axis_indices(axis, x.ndim)
    rescaled = 4 * rounding.unit * (finite_size(logsumexp(x, axes)) + 1)
    bound = errors_of(logsumexp, rounding, x, axes) + rescaled
    return bound if keepdims else bound.squeeze(axes)


def _finite_or_zero(largest: float, count: float) -> float:
    return 0.0 if math.isinf(largest) else largest


def _logsumexp(engine: Engine, out: Array, x: Array, axis: Shape) -> None:
    shift = folded(engine, MAXIMUM, axis, x, finish=_finite_or_zero)
    total = folded(engine, SUM, axis, x, shift, term=lambda x, shift: math.exp(x - shift))
    engine.map(lambda shift, total: shift + math.log(total), out, shift, total)


reduction(
    "reduce_logsumexp logsumexp ReduceLogSumExp",
    "log(sum(exp(x))), without overflow.",
    logsumexp,
    _logsumexp,
    bound=_logsumexp_bound,
    unspecified=of_nothing(nothing_folded(-1)),
    flops=lambda x, **args: 4 * x.size,
)


def _of_nonzero(names: str, summary: str, reference: Any, fold: Fold, *result: DType) -> None:
    reduction(
        names,
        summary,
        lambda x, axis: np.asarray(reference(x != 0, axis, keepdims=True)),
        folding(fold, lambda x: x != 0),
        x=ANY,
        # PyTorch's `any` and `all` keep uint8.
        result=lambda dtype: (
            result + ((dtype,) if dtype == dtypes.UINT8 and fold is not SUM else ())
        ),
    )


_of_nonzero("count_nonzero", "How many are not zero.", np.sum, SUM, *dtypes.INDICES)
_of_nonzero("reduce_any any", "Whether any is not zero.", np.any, MAXIMUM, dtypes.BOOL)
_of_nonzero("reduce_all all", "Whether none is zero.", np.all, MINIMUM, dtypes.BOOL)
reduction(
    "zero_fraction",
    "The share of the elements that are zero.",
    lambda x, axis: np.asarray((x == 0).sum(axis, keepdims=True) / term_count(x, axis)),
    folding(SUM, lambda x: 1.0 if x == 0 else 0.0, per_term),
    x=ANY,
    result=lambda dtype: (dtypes.FLOAT64, dtypes.FLOAT32),
    nd4j=None,
)
