"""Ops that read the same elements into another shape, or in another direction."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import (
    axis_indices,
    require_broadcastable,
)
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import pour
from nd4py.core.declare import (
    STORED,
    AxisSet,
    Choice,
    Input,
    Int,
    Ints,
    Like,
    Picker,
    Positional,
    op,
)
from nd4py.core.declare.domain import along_axis, over_axes
from nd4py.core.declare.positional import each_axis_once
from nd4py.core.declare.views import rearrangement
from nd4py.core.errors import require

ORDER = Choice("c", among=("c", "f"))
ORDER_CODES = {ord("c"): "c", ord("f"): "f"}


def _resolved(x: Array, shape: Shape, order: str) -> Shape:
    require(shape.count(-1) <= 1, f"shape {list(shape)} has more than one -1")
    known = prod(size for size in shape if size > 0)
    # With a 0 in the shape, ND4J sizes the unknown axis from the others that are not empty.
    total = prod(size for size in x.shape if size) if 0 in shape else x.size
    result = tuple(total // known if size == -1 else size for size in shape)
    require(prod(result) == x.size, f"{x.size} elements do not fit the shape {list(shape)}")
    return result


def _read_order(named: dict[str, Any]) -> None:
    """ND4J's first integer may be minus the code of an order's letter. That is storage only."""
    sizes = named.pop("sizes", ())
    if sizes and -sizes[0] in ORDER_CODES:
        sizes = sizes[1:]
    named.setdefault("shape", sizes)


def _reshape(engine: Engine, out: Array, x: Array, shape: Shape, order: str) -> None:
    pour(engine, *((out.T, x.T) if order == "f" else (out, x)))


def _reshape_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x")
    pick.arg("shape", [(-1,), shape[::-1], (prod(shape[:2]), *shape[2:]), (1, -1, *shape[-1:])])
    return [shape]


@op(
    inputs={"x": STORED},
    args={"shape": Ints(low=-1), "order": ORDER},
    nd4j=Positional(inputs="x [shape]", iargs="*sizes", adapt=_read_order),
    infer=lambda x, **args: Like(_resolved(x, **args), x.dtype),
    widen=False,
    kernel=_reshape,
    domain=_reshape_domain,
)
def reshape(x: Array, shape: Shape, order: Any) -> Array:
    """The same elements in another shape, read and written in `order`. One size may be -1."""
    return x.reshape(_resolved(x, shape, order), order=order.upper())


def _broadcast(x: Array, shape: Shape) -> Array:
    require_broadcastable("x", x.shape, shape)
    return np.broadcast_to(x, shape)


def _broadcast_domain(pick: Picker) -> list[Shape]:
    return [pick.broadcastable("x", pick.arg("shape", [pick.shape("result")]))]


rearrangement(
    "broadcast_to",
    "x repeated to fill `shape`.",
    view=_broadcast,
    args={"shape": Ints(low=0)},
    nd4j=Positional(inputs="x shape"),
    domain=_broadcast_domain,
)
rearrangement(
    "reverse flip reverse_v2",
    "x backward along the axes. By ND4J's convention, no axes means none.",
    view=lambda x, axis: np.flip(x, axis_indices(axis, x.ndim)) if x.ndim else x,
    args={"axis": AxisSet()},
    nd4j=Positional(inputs="x [axis]", iargs="*axis", defaults={"axis": ()}, adapt=each_axis_once),
    domain=over_axes,
    gradient_inputs="x [axis] grad",
)


def _as_matrix(x: Array, axis: int) -> Shape:
    require(abs(axis) <= x.ndim, f"axis must be from {-x.ndim} to {x.ndim}, not {axis}")
    return prod(x.shape[:axis]), prod(x.shape[axis:])


rearrangement(
    "flatten_2d",
    "x as a matrix, whose rows run over the axes before `axis`. It is ONNX's Flatten.",
    shape=_as_matrix,
    args={"axis": Int(1)},
    nd4j=Positional(iargs="axis"),
    domain=along_axis,
)


def _infer_reshaped_as(x: Array, model: Array) -> Like:
    return Like(_resolved(x, model.shape, "c"), x.dtype)


@op(
    synonyms=("reshape_as",),
    inputs={"x": STORED, "model": Input(STORED.dtypes, "own")},
    infer=_infer_reshaped_as,
    widen=False,
    kernel=lambda engine, out, x, model: pour(engine, out, x),
    domain=lambda pick: [shape := pick.shape("x"), shape[::-1]],
)
def reshapeas(x: Array, model: Array) -> Array:
    """The same elements in the shape of `model`."""
    return x.reshape(model.shape)


@op(
    inputs={"x": STORED},
    args={"order": ORDER},
    nd4j=Positional(
        iargs="order", adapt=lambda named: named.update(order=int(named["order"] == 1))
    ),
    infer=lambda x, order: Like(x.shape, x.dtype, order.upper()),
    widen=False,
    kernel=lambda engine, out, x, order: engine.copy(out, x),
)
def order(x: Array, order: str) -> Array:
    """A copy of x. Unless an output is supplied, it is stored in `order`."""
    return x
