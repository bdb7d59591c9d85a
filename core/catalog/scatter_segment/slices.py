"""ND4J's oldest scatter, which updates whole slices along any axes, one after another."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices, require_indices, require_rank, require_shape
from nd4py.core.arrays.dtypes import working_dtype
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends import folds
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import converted, fold_rows, packed, pour
from nd4py.core.declare import FLOAT, INDEX, Choice, Drawn, Ints, Like, Picker, op
from nd4py.core.declare.elementwise import keeping_integers
from nd4py.core.errors import require

# In the order of ND4J's numbers for them. Each is written for NumPy, and then for the engines.
_OPERATIONS: dict[str, tuple[Any, folds.Fold | None]] = {
    "add": (np.add, folds.SUM),
    "subtract": (np.subtract, folds.Fold(lambda a, b: a - b, 0)),
    "multiply": (np.multiply, folds.PRODUCT),
    "divide": (np.divide, folds.Fold(lambda a, b: a / b, 1)),
    "reversesubtract": (lambda x, by: by - x, folds.Fold(lambda a, b: b - a, 0)),
    "reversedivide": (lambda x, by: by / x, folds.Fold(lambda a, b: b / a, 1)),
    "assign": (lambda x, by: by, None),
}


def _spanned_last(x: Array, axes: Shape) -> tuple[Array, Shape]:
    """A view with the axes of a slice last, and its shape with the others merged."""
    spanned = sorted(axis_indices(axes, x.ndim))
    moved, others = np.moveaxis(x, spanned, range(-len(spanned), 0)), x.ndim - len(spanned)
    return moved, (prod(moved.shape[:others]), *moved.shape[others:])


def _infer(x: Array, updates: Array, indices: Array, axes: Shape, operation: str) -> Like:
    require_rank("indices", indices.shape, 1, 1)
    (count, *piece), (given, *update) = (_spanned_last(one, axes)[1] for one in (x, updates))
    require_shape("a slice of updates", tuple(update), tuple(piece))
    require(given >= len(indices), f"updates has {given} slices for {len(indices)} indices")
    require_indices("indices", indices, count)
    return Like(x.shape, x.dtype)


def _kernel(
    engine: Engine, out: Array, x: Array, updates: Array, indices: Array, axes: Shape, **args: str
) -> None:
    (source, shape), (by, by_shape) = _spanned_last(x, axes), _spanned_last(updates, axes)
    rows = converted(engine, source, working_dtype(x.dtype)).reshape(shape)
    by = packed(engine, by).reshape(by_shape)[: len(indices)]
    fold_rows(engine, _OPERATIONS[args["operation"]][1], rows, indices, by)
    pour(engine, _spanned_last(out, axes)[0], rows)


def _read_lists(named: dict[str, Any]) -> None:
    """After the operation come the axes and then the indices, each after its own count."""
    count, listed = named.pop("count"), named.pop("listed", ())
    require(0 <= count <= len(listed), f"iargs must go on with {count} axes")
    named["axes"], named["indices"] = listed[:count], np.array(listed[count + 1 :], np.int64)


def _domain(pick: Picker) -> list[Any]:
    slices, length = pick.size("slices", 1), pick.size("length")
    count = min(pick.size("updates"), slices)
    indices = Drawn((count,), make=lambda rng: rng.permutation(slices)[:count])
    step = -1 if np.ravel(pick.arg("axes", [(1,), (0,)]))[0] == 0 else 1
    return [(slices, length)[::step], (count, length)[::step], indices]


@op(
    inputs={"x": FLOAT, "updates": FLOAT, "indices": INDEX},
    args={"axes": Ints(), "operation": Choice("assign", among=tuple(_OPERATIONS))},
    nd4j=keeping_integers(inputs="x updates", iargs="operation count *listed", adapt=_read_lists),
    infer=_infer,
    kernel=_kernel,
    domain=_domain,
)
def scatter_update(x: Array, updates: Array, indices: Array, axes: Shape, operation: str) -> Array:
    """x, where slice `indices[i]` has met slice i of `updates` in an `operation`, in order of i.

    A slice spans `axes`, and the slices are numbered in row-major order of the other axes.
    """
    (moved, shape), (by, by_shape) = _spanned_last(x, axes), _spanned_last(updates, axes)
    rows, by = moved.reshape(shape).copy(), by.reshape(by_shape)
    for turn, index in enumerate(indices.tolist()):
        rows[index] = _OPERATIONS[operation][0](rows[index], by[turn])
    spanned = sorted(axis_indices(axes, x.ndim))
    return np.moveaxis(rows.reshape(moved.shape), range(-len(spanned), 0), spanned)
