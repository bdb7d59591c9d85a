"""The largest and smallest elements, and where they are. The first NaN or extreme wins."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_indices, reduced_shape
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM, MINIMUM, Fold
from nd4py.core.backends.steps import mapped
from nd4py.core.catalog.reduce.sums import folding
from nd4py.core.declare import ANY, NUMBER, AxisSet, Dtype, Like, Picker, Positional, op
from nd4py.core.declare.corners import nothing_folded
from nd4py.core.declare.domain import over_axes
from nd4py.core.declare.positional import whole_array_axis
from nd4py.core.declare.reductions import of_nothing, reduction, term_count
from nd4py.core.errors import require
from nd4py.core.oracle.gradient.ties import Ties, numbered, shared_among_ties


def as_rows(x: Array, axis: Shape) -> Array:
    """`x` with the reduced axes last and flattened, in row-major order."""
    moved = np.moveaxis(x, sorted(axis), range(-len(axis), 0))
    return moved.reshape((*reduced_shape(x.shape, axis, keepdims=False), term_count(x, axis)))


def _position(find: Callable[..., Any], x: Array, axis: Shape) -> Array:
    kept = reduced_shape(x.shape, axis)
    return np.reshape(find(as_rows(x, axis), -1), kept) if x.size else np.zeros(kept, np.int64)


def _positions_within(x: Array, axis: Shape) -> Array:
    """Each element's row-major position among those that it is reduced with."""
    shape = tuple(size if index in axis else 1 for index, size in enumerate(x.shape))
    return np.arange(prod(shape)).reshape(shape)


def _is_first(find: Callable[..., Any], x: Array, axis: Shape) -> Array:
    return np.asarray(_position(find, x, axis) == _positions_within(x, axis))


def _locate(engine: Engine, fold: Fold, x: Array, axis: Shape) -> tuple[Array, Array]:
    """Two arrays that broadcast to `x`, and are equal where it has its first extreme."""
    found = engine.empty(reduced_shape(x.shape, axis), dtypes.INT64)
    if x.size:
        engine.arg_reduce(fold, found, x)
    return found, engine.asarray(_positions_within(x, axis))


def _ties(pick: Callable[..., Array], x: Array, axis: Axes, **args: Any) -> Ties:
    extremes = pick(x, axis_indices(axis, x.ndim), keepdims=True)
    return Ties.where(x == extremes, numbered(x), numbered(extremes))


def _extreme(names: str, summary: str, pick: Any, find: Callable[..., Any], fold: Fold) -> None:
    def gradient_kernel(engine: Engine, out: Array, x: Array, grad: Array, axis: Shape) -> None:
        places = _locate(engine, fold, x, axis)
        engine.map(lambda grad, found, here: grad if found == here else 0.0, out, grad, *places)

    reduction(
        names,
        summary,
        lambda x, axis: pick(x, axis, keepdims=True, initial=fold.start(x.dtype)),
        folding(fold),
        x=ANY,
        unspecified=of_nothing(nothing_folded(-1 if fold is MAXIMUM else 1)),
        gradient_nearest=shared_among_ties(partial(_ties, pick)),
        gradient=(
            lambda x, grad, axis: np.where(_is_first(find, x, axis), grad, 0.0),
            gradient_kernel,
        ),
    )


_extreme(
    "reduce_max amax max ReduceMax", "The maximum. NaN propagates.", np.max, np.argmax, MAXIMUM
)
_extreme(
    "reduce_min amin min ReduceMin", "The minimum. NaN propagates.", np.min, np.argmin, MINIMUM
)


def _magnitude(x: float) -> float:
    return abs(x)


def _norm_max_gradient(x: Array, grad: Array, axis: Shape) -> Array:
    return np.where(_is_first(np.argmax, np.abs(x), axis), np.where(x < 0, -grad, grad), 0.0)


def _norm_max_ties(x: Array, **args: Any) -> Ties:
    ties = _ties(np.max, np.abs(x), **args)
    return ties._replace(signs=np.sign(x).ravel())


def _norm_max_bp(engine: Engine, out: Array, x: Array, grad: Array, axis: Shape) -> None:
    def slope(x: float, grad: float, found: int, here: int) -> float:
        return 0.0 if found != here else -grad if x < 0.0 else grad

    engine.map(slope, out, x, grad, *_locate(engine, MAXIMUM, mapped(engine, _magnitude, x), axis))


reduction(
    "reduce_norm_max",
    "The largest magnitude.",
    lambda x, axis: np.abs(x).max(axis, keepdims=True, initial=0),
    folding(Fold(MAXIMUM.combine, 0), _magnitude),
    gradient=(_norm_max_gradient, _norm_max_bp),
    gradient_nearest=shared_among_ties(_norm_max_ties),
)


def _infer_position(x: Array, axis: Axes, keepdims: bool, dtype: str) -> Like:
    count, result = term_count(x, axis), np.dtype(dtype)
    require(count, f"an empty axis has no extreme, and x has shape {list(x.shape)}")
    require(result.kind in "iu", f"dtype must be an integer, not {dtype}")
    require(count - 1 <= np.iinfo(result).max, f"{dtype} cannot hold {count} positions")
    return Like.indices(reduced_shape(x.shape, axis, keepdims), result)


def _position_domain(pick: Picker) -> list[Shape]:
    if not pick.portable:
        return over_axes(pick)
    shape = pick.shape("x")
    pick.arg("axis", [None, *range(-1, -len(shape) - 1, -1), *range(len(shape))])
    return [shape]


def _whole_array_is_rank_0(named: dict[str, Any]) -> None:
    whole_array_axis(named)
    if named.get("axis") is None:
        named["keepdims"] = False


def _arg_extreme(name: str, what: str, find: Callable[..., Any], fold: Fold, signed: bool) -> None:
    def kernel(engine: Engine, out: Array, x: Array, axis: Shape, dtype: str) -> None:
        engine.arg_reduce(fold, out, x if signed else mapped(engine, _magnitude, x))

    reduction(
        name,
        f"The row-major position, within the reduced axes, of the first {what} or the first NaN.",
        lambda x, axis, dtype: _position(find, x if signed else np.abs(x), axis),
        kernel,
        x=NUMBER,
        args={"dtype": Dtype("int64", samples=("int32",))},
        infer=_infer_position,
        domain=_position_domain,
        nd4j=Positional(
            inputs="x [axis]",
            iargs="*axis",
            bargs="[keepdims]",
            dargs="[dtype]",
            adapt=_whole_array_is_rank_0,
            output_dtypes=(dtypes.INT32, dtypes.INT64),
        ),
    )


_arg_extreme("argmax", "maximum", np.argmax, MAXIMUM, signed=True)
_arg_extreme("argmin", "minimum", np.argmin, MINIMUM, signed=True)
_arg_extreme("argamax", "largest magnitude", np.argmax, MAXIMUM, signed=False)
_arg_extreme("argamin", "smallest magnitude", np.argmin, MINIMUM, signed=False)


def _infer_ismax(x: Array, axis: Axes) -> Like:
    axis_indices(axis, x.ndim)
    return Like(x.shape, x.dtype)


def _ismax(engine: Engine, out: Array, x: Array, axis: Axes) -> None:
    places = _locate(engine, MAXIMUM, x, axis_indices(axis, x.ndim))
    engine.map(lambda found, here: found == here, out, *places)


@op(
    inputs={"x": NUMBER},
    args={"axis": AxisSet()},
    nd4j=Positional(iargs="*axis", adapt=whole_array_axis, output_dtypes=dtypes.ALL),
    infer=_infer_ismax,
    kernel=_ismax,
    domain=over_axes,
)
def ismax(x: Array, axis: Axes) -> Array:
    """1 at the first maximum along the axes, and 0 elsewhere."""
    return np.broadcast_to(_is_first(np.argmax, x, axis_indices(axis, x.ndim)), x.shape)
