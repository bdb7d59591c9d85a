"""Ops that join several arrays into one, or cut one into several."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_index, axis_indices, require_shape, resized
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import along, packed, part, pour
from nd4py.core.catalog.shape.reshaping import ORDER, ORDER_CODES
from nd4py.core.declare import (
    STORED,
    Choice,
    Drawn,
    Input,
    Int,
    Ints,
    Like,
    Picker,
    Positional,
    declare,
    op,
)
from nd4py.core.declare.domain import along_axis
from nd4py.core.declare.gradients import backward
from nd4py.core.errors import require


def _cut(x: Array, sizes: Iterable[int], axis: int) -> Iterator[Array]:
    """Views of consecutive pieces of `x`."""
    before = (slice(None),) * axis_index(axis, x.ndim)
    for start, stop in pairwise(accumulate(sizes, initial=0)):
        yield x[(*before, slice(start, stop))]


def _copy_each(engine: Engine, targets: Iterable[Array], sources: Iterable[Array]) -> None:
    for target, source in zip(targets, sources, strict=True):
        if target.size:
            engine.copy(target, source.reshape(target.shape))


def _joined_shapes(arrays: list[Array], axis: int) -> list[Shape]:
    """Each array's shape in the join: a scalar counts as a vector, and `[0]` fits anywhere."""
    shapes = [array.shape or (1,) for array in arrays]
    model = next((shape for shape in shapes if shape != (0,)), (0,))
    axis = axis_index(axis, len(model))
    shapes = [resized(model, axis, 0) if shape == (0,) else shape for shape in shapes]
    for index, shape in enumerate(shapes):
        fits = len(shape) == len(model)
        require_shape(f"input {index}", shape, resized(model, axis, shape[axis]) if fits else model)
    return shapes


def _infer_concat(arrays: list[Array], axis: int) -> Like:
    shapes = _joined_shapes(arrays, axis)
    return Like(resized(shapes[0], axis, sum(shape[axis] for shape in shapes)), arrays[0].dtype)


def _places(joined: Array, arrays: list[Array], axis: int) -> Iterator[Array]:
    return _cut(joined, (shape[axis] for shape in _joined_shapes(arrays, axis)), axis)


def _axis_may_be_last_input(named: dict[str, Any]) -> None:
    if named.pop("axis_is_input", False):
        given = [*named["arrays"], *([named["grad"]] if "grad" in named else [])]
        named["axis"] = np.asarray(given.pop()).item()
        if "grad" in named:
            named["grad"] = given.pop()
        named["arrays"] = given


def _concat_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", min_rank=1)
    axis = pick.axis(len(shape))
    others = [
        resized(shape, axis, pick.size(f"length {i}")) for i in range(1, pick.size("inputs", 1, 4))
    ]
    return [[shape, *others]]


def _concat(engine: Engine, out: Array, arrays: list[Array], axis: int) -> None:
    _copy_each(engine, _places(out, arrays, axis), arrays)


def concat(arrays: list[Array], axis: int) -> Array:
    """The arrays end to end along `axis`."""
    shaped = zip(arrays, _joined_shapes(arrays, axis), strict=True)
    return np.concatenate([array.reshape(shape) for array, shape in shaped], axis)


def concat_bp(arrays: list[Array], grad: Array, axis: int) -> list[Array]:
    pieces = zip(_places(grad, arrays, axis), arrays, strict=True)
    return [piece.reshape(array.shape) for piece, array in pieces]


backward(
    declare(
        concat,
        synonyms=("concatenate", "cat", "ParallelConcat", "concat_v2", "concatv2"),
        inputs={"arrays": STORED.many},
        args={"axis": Int(0)},
        nd4j=Positional(iargs="[axis]", bargs="[axis_is_input]", adapt=_axis_may_be_last_input),
        infer=_infer_concat,
        kernel=_concat,
        domain=_concat_domain,
    ),
    concat_bp,
    lambda engine, out, arrays, grad, axis: _copy_each(engine, out, _places(grad, arrays, axis)),
)


def _infer_stack(arrays: list[Array], axis: int = 0) -> Like:
    shape = arrays[0].shape
    for index, array in enumerate(arrays):
        require_shape(f"input {index}", array.shape, shape)
    position = axis_index(axis, len(shape) + 1)
    return Like((*shape[:position], len(arrays), *shape[position:]), arrays[0].dtype)


def _stack(engine: Engine, out: Array, arrays: list[Array], axis: int = 0) -> None:
    _copy_each(engine, _cut(out, [1] * len(arrays), axis), arrays)


def _stack_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", max_rank=3)
    pick.axis(len(shape) + 1)
    return [[shape] * pick.size("inputs", 1, 4)]


@op(
    synonyms=("pack",),
    inputs={"arrays": STORED.many},
    args={"axis": Int(0)},
    nd4j=Positional(iargs="[axis]"),
    infer=_infer_stack,
    kernel=_stack,
    domain=_stack_domain,
)
def stack(arrays: list[Array], axis: int) -> Array:
    """The arrays side by side along a new axis."""
    return np.stack(arrays, axis)


@op(inputs={"arrays": STORED.many}, infer=_infer_stack, kernel=_stack)
def parallel_stack(arrays: list[Array]) -> Array:
    """`stack` along a new first axis."""
    return np.stack(arrays)


def _infer_unstack(x: Array, axis: int) -> list[Like]:
    axis = axis_index(axis, x.ndim)
    return [Like(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)] * x.shape[axis]


def _unstack_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x", min_rank=1)
    return [resized(shape, pick.axis(len(shape)), pick.size("outputs", 1, 6))]


@op(
    synonyms=("unpack", "unbind"),
    inputs={"x": STORED},
    args={"axis": Int(0)},
    nd4j=Positional(iargs="axis"),
    infer=_infer_unstack,
    kernel=lambda engine, out, x, axis: _copy_each(engine, out, _cut(x, [1] * len(out), axis)),
    domain=_unstack_domain,
)
def unstack(x: Array, axis: int) -> list[Array]:
    """The slices along `axis`, each without that axis."""
    return [np.take(x, index, axis) for index in range(x.shape[axis])]


def _infer_split(x: Array, sections: int, axis: int) -> list[Like]:
    size = x.shape[axis_index(axis, x.ndim)]
    require(size % sections == 0, f"{sections} sections do not divide an axis of {size}")
    return [Like(resized(x.shape, axis, size // sections), x.dtype)] * sections


def _axis_is_either_input(named: dict[str, Any]) -> None:
    if "other" in named:
        axis, named["x"] = sorted((named["x"], named.pop("other")), key=lambda one: one.size != 1)
        require(axis.size == 1, "of two inputs, one must be the axis")
        named.setdefault("axis", np.asarray(axis).item())


def _split(engine: Engine, out: list[Array], x: Array, sections: int, axis: int) -> None:
    _copy_each(engine, out, _cut(x, [out[0].shape[axis]] * sections, axis))


def _split_domain(pick: Picker) -> list[Shape]:
    (shape,) = along_axis(pick)
    axis = pick.arg("axis")
    return [resized(shape, axis, shape[axis] * pick.arg("sections"))]


@op(
    inputs={"x": STORED},
    args={"sections": Int(low=1, samples=(2, 1, 3)), "axis": Int(0)},
    nd4j=Positional(inputs="x [other]", iargs="sections [axis]", adapt=_axis_is_either_input),
    infer=_infer_split,
    kernel=_split,
    domain=_split_domain,
)
def split(x: Array, sections: int, axis: int) -> list[Array]:
    """Equal pieces along `axis`."""
    return np.split(x, sections, axis)


def _lengths(x: Array, sizes: Shape, axis: int) -> Shape:
    length = x.shape[axis_index(axis, x.ndim)]
    rest = length - sum(size for size in sizes if size >= 0)
    fits = rest >= 0 if sizes.count(-1) == 1 else not (rest or -1 in sizes)
    require(sizes and fits, f"the sizes {list(sizes)} do not make up an axis of {length}")
    return tuple(rest if size < 0 else size for size in sizes)


def _uneven_domain(pick: Picker) -> list[Shape]:
    (shape,) = along_axis(pick)
    pieces = [pick.size(f"length {i}") for i in range(pick.size("outputs", 1, 4))]
    return [resized(shape, pick.arg("axis"), int(np.sum(pick.arg("sizes", [tuple(pieces)]))))]


@op(
    synonyms=("split_with_sizes",),
    inputs={"x": STORED},
    args={"sizes": Ints(low=-1), "axis": Int(0)},
    nd4j=Positional(inputs="x sizes [axis]", iargs="[axis]", lists_first=("axis",)),
    infer=lambda x, sizes, axis: [
        Like(resized(x.shape, axis, size), x.dtype) for size in _lengths(x, sizes, axis)
    ],
    kernel=lambda engine, out, x, sizes, axis: _copy_each(
        engine, out, _cut(x, _lengths(x, sizes, axis), axis)
    ),
    domain=_uneven_domain,
)
def split_v(x: Array, sizes: Shape, axis: int) -> list[Array]:
    """Pieces of these `sizes` along `axis`. One size may be -1."""
    return np.split(x, np.cumsum(_lengths(x, sizes, axis))[:-1], axis)


def tear(x: Array, axes: Shape) -> list[Array]:
    """Every slice of x that spans `axes`, in row-major order of the other axes."""
    spanned = sorted(axis_indices(axes, x.ndim))
    moved = np.moveaxis(x, spanned, range(-len(spanned), 0))
    return [part(moved, index) for index in np.ndindex(moved.shape[: x.ndim - len(spanned)])]


def _tear_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x", 1, 3)
    axes = pick.arg("axes", [(-1,), (0,), *[(0, -1)] * (len(shape) > 1)])
    spanned = axis_indices(axes, len(shape))
    return [tuple(size if at in spanned else min(max(size, 1), 3) for at, size in enumerate(shape))]


declare(
    tear,
    inputs={"x": STORED},
    args={"axes": Ints()},
    nd4j=Positional(iargs="*axes"),
    infer=lambda x, axes: [Like(piece.shape, x.dtype) for piece in tear(x, axes)],
    widen=False,
    kernel=lambda engine, out, x, axes: _copy_each(engine, out, tear(x, axes)),
    domain=_tear_domain,
)


@op(
    family="elementwise",
    inputs={"arrays": Input(STORED.dtypes, "own").many},
    infer=lambda arrays: [Like(x.shape, x.dtype) for x in arrays],
    widen=False,
    kernel=_copy_each,
    domain=lambda pick: [
        [Drawn(pick.shape(f"x{i}"), dtype=pick.dtype) for i in range(pick.size("inputs", 1, 3))]
    ],
)
def identity_n(arrays: list[Array]) -> list[Array]:
    """A copy of each array."""
    return arrays


def _flatten(engine: Engine, out: Array, arrays: list[Array], order: str) -> None:
    for piece, x in zip(_cut(out, (x.size for x in arrays), 0), arrays, strict=True):
        pour(engine, piece, x.T if order == "f" else x)


@op(
    inputs={"arrays": STORED.many},
    args={"order": ORDER},
    nd4j=Positional(
        iargs="order", adapt=lambda named: named.update(order=ORDER_CODES.get(named["order"], "?"))
    ),
    infer=lambda arrays, order: Like((sum(x.size for x in arrays),), arrays[0].dtype),
    widen=False,
    kernel=_flatten,
)
def flatten(arrays: list[Array], order: Any) -> Array:
    """One vector of all the arrays' elements, each array read in `order`."""
    return np.concatenate([x.ravel(order.upper()) for x in arrays])


def _grid_axes(count: int, indexing: str) -> list[int]:
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else list(range(count))


def _infer_meshgrid(arrays: list[Array], indexing: str) -> list[Like]:
    shape = tuple(arrays[axis].size for axis in _grid_axes(len(arrays), indexing))
    return [Like(shape, arrays[0].dtype)] * len(arrays)


def _meshgrid(engine: Engine, out: list[Array], arrays: list[Array], indexing: str) -> None:
    for grid, x, axis in zip(out, arrays, _grid_axes(len(arrays), indexing), strict=True):
        engine.copy(grid, along(packed(engine, x), axis, len(arrays)))


@op(
    inputs={"arrays": STORED.many},
    args={"indexing": Choice("xy", among=("ij", "xy"))},
    nd4j=Positional(iargs="[indexing]"),
    infer=_infer_meshgrid,
    widen=False,
    kernel=_meshgrid,
    domain=lambda pick: [
        [(pick.size(f"length {i}", 0, 40),) for i in range(pick.size("inputs", 1, 3))]
    ],
)
def meshgrid(arrays: list[Array], indexing: Any) -> Any:
    """Each vector spread over the grid that all of them span. "xy" swaps the first two axes."""
    return np.meshgrid(*(x.ravel() for x in arrays), indexing=indexing)
