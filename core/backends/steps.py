"""Small steps for kernels that chain engines. Half types stay in float32 until the last."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import reduced_shape
from nd4py.core.arrays.dtypes import INT64, working_dtype
from nd4py.core.arrays.types import Array, Axes, DType, Shape
from nd4py.core.backends import folds
from nd4py.core.backends.engine import Engine, Scalar


def scratch(engine: Engine, shape: Shape, dtype: DType) -> Array:
    """Room for an intermediate result. Half types get float32, so that they are rounded once."""
    return engine.empty(shape, working_dtype(dtype))


def converted(engine: Engine, array: Array, dtype: DType) -> Array:
    """A new C-ordered copy."""
    copy = engine.empty(array.shape, dtype)
    engine.copy(copy, array)
    return copy


def widened(engine: Engine, array: Array) -> Array:
    """The array in its working dtype: itself, unless it has a half type."""
    dtype = working_dtype(array.dtype)
    return array if dtype == array.dtype else converted(engine, array, dtype)


@contextmanager
def rounded_into(engine: Engine, out: Array) -> Iterator[Array]:
    """An array in the working dtype, whose values end up in `out`."""
    dtype = working_dtype(out.dtype)
    wide = out if dtype == out.dtype else engine.empty(out.shape, dtype)
    yield wide
    if wide is not out:
        engine.copy(out, wide)


def mapped(engine: Engine, function: Scalar, *operands: Any) -> Array:
    """`function(*operands)` as an intermediate result, in the first operand's working dtype."""
    shape = np.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in operands))
    out = scratch(engine, shape, operands[0].dtype)
    engine.map(function, out, *operands)
    return out


def map_strided_pairs(map: Any, function: Scalar, out: Array, x: Array, *operands: Any) -> None:
    """`map_pairs` by way of a target's `map`."""
    map(function, (out[..., ::2], out[..., 1::2]), x[..., ::2], x[..., 1::2], *operands)


def folded(engine: Engine, fold: folds.Fold, axis: Axes, *operands: Any, **stages: Any) -> Array:
    """A reduction as an intermediate result, keeping the rank. The first operand has full shape."""
    out = scratch(engine, reduced_shape(operands[0].shape, axis), operands[0].dtype)
    engine.reduce(fold, out, *operands, **stages)
    return out


def ones(engine: Engine, shape: Shape) -> Array:
    """Integer ones that take no room: what is summed in order to count."""
    return np.broadcast_to(engine.asarray(np.ones((), INT64)), shape)


def per_term(total: Any, count: Any) -> Any:
    """The `finish` that turns a sum into a mean."""
    return total / count


def sum_onto(engine: Engine, out: Array, *operands: Any, term: Scalar | None = None) -> None:
    """Sums `term(*operands)` over the axes along which `out` was broadcast to their shape."""
    shape = np.broadcast_shapes(out.shape, *(getattr(one, "shape", ()) for one in operands))
    if shape == out.shape and term:
        engine.map(term, out, *operands)
    else:
        first = np.broadcast_to(operands[0], shape)
        engine.reduce(folds.SUM, with_rank(out, len(shape)), first, *operands[1:], term=term)


def with_rank(x: Array, rank: int) -> Array:
    """A view with leading axes of size 1 added."""
    return x.reshape((1,) * (rank - x.ndim) + x.shape)


def along(vector: Array, axis: int, rank: int) -> Array:
    """A view of a vector that broadcasts along one axis of an array of that rank."""
    return vector.reshape((vector.size,) + (1,) * (rank - 1 - axis % rank))


def part(x: Array, key: Iterable[Any]) -> Array:
    """A view of `x` by slices of its leading axes. It is an array even at rank 0."""
    index: Any = (*key, ...)
    return x[index]


def packed(engine: Engine, x: Array) -> Array:
    """`x` in C order, so that any reshape of it is a view."""
    return x if x.flags.c_contiguous else converted(engine, x, x.dtype)


def pour(engine: Engine, out: Array, source: Array) -> None:
    """Copies in row-major order between two arrays of one size and any two shapes."""
    if out.flags.c_contiguous:
        engine.copy(out.reshape(source.shape), source)
    else:
        engine.copy(out, packed(engine, source).reshape(out.shape))


def take(engine: Engine, out: Array, x: Array, indices: Array, axis: int = 0) -> None:
    """`out = np.take(x, indices, axis)`."""
    shape = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    is_view = out.flags.c_contiguous or out.shape == shape
    taken = out.reshape(shape) if is_view else engine.empty(shape, out.dtype)
    flat = packed(engine, indices).reshape(indices.size)
    engine.gather(np.moveaxis(taken, axis, -1), np.moveaxis(x, axis, -1), flat)
    if not is_view:
        pour(engine, out, taken)


def fold_rows(engine: Engine, fold: Any, out: Array, indices: Array, updates: Array) -> None:
    """Folds `updates[i]` into `out[indices[i]]`, for indices of any shape."""
    rows = packed(engine, updates).reshape((indices.size, *out.shape[1:]))
    if rows.dtype != out.dtype:
        rows = converted(engine, rows, out.dtype)
    flat = packed(engine, indices).reshape(indices.size)
    engine.scatter(fold, np.moveaxis(out, 0, -1), flat, np.moveaxis(rows, 0, -1))


def sorting_order(engine: Engine, x: Array) -> Array:
    """The row-major positions of all of x's elements, in stable ascending order."""
    order = engine.empty((x.size,), INT64)
    engine.argsort(order, packed(engine, x).reshape(x.size))
    return order
