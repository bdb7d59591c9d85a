"""Ops that pick elements by their positions."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_index, require_indices, require_rank, require_shape, resized
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM, multiply
from nd4py.core.backends.steps import (
    along,
    converted,
    fold_rows,
    packed,
    scratch,
    take,
)
from nd4py.core.catalog.shape.making import DTYPE, counting, dtype_or
from nd4py.core.declare import (
    FLOAT,
    INDEX,
    STORED,
    Drawn,
    Dtype,
    Int,
    Like,
    Picker,
    Positional,
    Real,
    declare,
    op,
)
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.positional import indices_from_floats
from nd4py.core.errors import require


def drawn_indices(pick: Picker, shape: Shape, size: int) -> Drawn:
    require(size > 0, "there is nothing to index")
    if pick.choice("indices repeat", (False, True)):
        return Drawn(shape, (max(size - 2, 0), size - 1), hazards=("repeated indices",))
    return Drawn(shape, (0, size - 1))


ROW_INDEX = INDEX.drawn_by(lambda pick, shape, x: drawn_indices(pick, shape, x[0] if x else 0))
_AXIS_INDEX = INDEX.drawn_by(
    lambda pick, shape, x: drawn_indices(pick, shape, x[pick.axis(len(x))] if x else 0)
)


def _infer_gather(x: Array, indices: Array, axis: int) -> Like:
    axis = axis_index(axis, x.ndim)
    require_indices("indices", indices, x.shape[axis], from_end=True)
    return Like((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)


def _gather_traffic(x: Array, indices: Array, axis: int = 0) -> int:
    rows = indices.size + min(indices.size, x.shape[axis])
    return indices.nbytes + rows * x.nbytes // max(x.shape[axis], 1)


def _indices_may_be_iargs(named: dict[str, Any]) -> None:
    listed = named.pop("listed", ())
    if "indices" not in named and listed:
        named["indices"] = np.array(listed if len(listed) > 1 else listed[0])
    indices_from_floats("indices")(named)


def _gather_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", 1, 3, low=1)
    indices = pick.shape("indices", max_rank=2)
    return [shape, drawn_indices(pick, indices, shape[pick.axis(len(shape))])]


@op(
    synonyms=("take", "index_select"),
    inputs={"x": STORED, "indices": _AXIS_INDEX},
    args={"axis": Int(0)},
    nd4j=Positional(
        inputs="x [indices] [axis]", iargs="[axis] *listed", adapt=_indices_may_be_iargs
    ),
    infer=_infer_gather,
    widen=False,
    kernel=lambda engine, out, x, indices, axis: take(engine, out, x, indices, axis % x.ndim),
    domain=_gather_domain,
    traffic=_gather_traffic,
)
def gather(x: Array, indices: Array, axis: int) -> Array:
    """The slices of x at `indices` along `axis`. A negative index counts from the end."""
    return np.take(x, indices.astype(np.intp), axis)


def _infer_along(x: Array, indices: Array, axis: int) -> Like:
    require_indices("indices", indices, x.shape[axis_index(axis, x.ndim)], from_end=True)
    require_rank("indices", indices.shape, x.ndim, x.ndim)
    require_shape("indices", indices.shape, resized(x.shape, axis, indices.shape[axis]))
    return Like(indices.shape, x.dtype)


def _along_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", 1, 3, low=1)
    axis = pick.axis(len(shape))
    return [shape, drawn_indices(pick, resized(shape, axis, pick.size("taken")), shape[axis])]


@op(
    synonyms=("GatherElements", "take_along_dim"),
    inputs={"x": STORED, "indices": _AXIS_INDEX},
    args={"axis": Int(-1)},
    infer=_infer_along,
    widen=False,
    kernel=lambda engine, *arrays, axis: engine.gather(*(one.swapaxes(axis, -1) for one in arrays)),
    domain=_along_domain,
)
def take_along_axis(x: Array, indices: Array, axis: int) -> Array:
    """For each line of x along `axis`, its elements at that line's own `indices`."""
    return np.take_along_axis(x, indices.astype(np.intp), axis)


def _infer_embedding(table: Array, indices: Array) -> Like:
    require_rank("table", table.shape, 2, 2)
    require_indices("indices", indices, len(table))
    return Like((*indices.shape, table.shape[1]), table.dtype)


def _embedding_domain(pick: Picker) -> list[Any]:
    rows, width = pick.size("rows", 1), pick.size("width")
    return [(rows, width), drawn_indices(pick, pick.shape("indices", max_rank=2), rows)]


def embedding(table: Array, indices: Array) -> Array:
    """The rows of `table` at `indices`."""
    return table[indices]


def embedding_bp(table: Array, indices: Array, grad: Array) -> Array:
    total = np.zeros_like(table)
    np.add.at(total, indices, grad)
    return total


def _embedding_bp(engine: Engine, out: Array, table: Array, indices: Array, grad: Array) -> None:
    total = scratch(engine, out.shape, out.dtype)
    engine.copy(total, 0)
    fold_rows(engine, SUM, total, indices, grad)
    engine.copy(out, total)


EMBEDDING = declare(
    embedding,
    inputs={"table": FLOAT, "indices": ROW_INDEX},
    infer=_infer_embedding,
    kernel=take,
    domain=_embedding_domain,
    traffic=_gather_traffic,
)
backward(EMBEDDING, embedding_bp, _embedding_bp)


def addressed_shape(shape: Shape, indices: Array) -> Shape:
    """The shape of what is picked by indices whose last axis holds coordinates."""
    require_rank("indices", indices.shape, 1)
    depth = indices.shape[-1]
    require(depth <= len(shape), f"{depth} coordinates are too many for rank {len(shape)}")
    for axis in range(depth):
        require_indices(f"coordinate {axis} of indices", indices[..., axis], shape[axis])
    return (*indices.shape[:-1], *shape[depth:])


def row_numbers(engine: Engine, shape: Shape, indices: Array) -> tuple[Shape, Array]:
    """`shape` with the addressed axes as one, and the positions on it that `indices` name."""
    depth = indices.shape[-1]
    pitches = np.array([prod(shape[axis + 1 : depth]) for axis in range(depth)], dtypes.INT64)
    signed = converted(engine, indices, dtypes.INT64)
    rows = engine.empty((*indices.shape[:-1], 1), dtypes.INT64)
    engine.reduce(SUM, rows, signed, engine.asarray(pitches), term=multiply)
    return (prod(shape[:depth]), *shape[depth:]), rows.reshape(indices.shape[:-1])


def as_key(indices: Array) -> tuple[Array, ...]:
    """For references: the coordinates as a NumPy index, onto an array with a new first axis."""
    return (np.zeros(indices.shape[:-1], np.intp), *np.moveaxis(indices, -1, 0))


def _coordinates(pick: Picker, shape: Shape, x: Shape) -> Drawn:
    require(bool(shape) and 0 < shape[-1] <= len(x) and all(x[: shape[-1]]), "no such place")
    return Drawn(shape, make=lambda rng: rng.integers(x[: shape[-1]], size=shape))


COORDINATES = INDEX.drawn_by(_coordinates)


def drawn_coordinates(pick: Picker, shape: Shape) -> Drawn:
    depth = pick.size("coordinates", 1, len(shape))
    return _coordinates(pick, (*pick.shape("indices", max_rank=2), depth), shape)


def _gather_nd(engine: Engine, out: Array, x: Array, indices: Array) -> None:
    shape, rows = row_numbers(engine, x.shape, indices)
    take(engine, out, packed(engine, x).reshape(shape), rows)


@op(
    synonyms=("GatherND",),
    inputs={"x": STORED, "indices": COORDINATES},
    infer=lambda x, indices: Like(addressed_shape(x.shape, indices), x.dtype),
    widen=False,
    kernel=_gather_nd,
    domain=lambda pick: [shape := pick.shape("x", 1, 3, low=1), drawn_coordinates(pick, shape)],
)
def gather_nd(x: Array, indices: Array) -> Array:
    """The elements or slices of x whose coordinates stand on the last axis of `indices`."""
    return x[None][as_key(indices)]


def _infer_onehot(
    indices: Array, depth: int, axis: int, dtype: str | None, **values: float
) -> Like:
    axis = axis_index(axis, indices.ndim + 1)
    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    is_plain = dtype is None and values == {"on": 1, "off": 0}  # PyTorch's are then int64.
    return Like.any_of(
        shape,
        (dtype_or(dtype, dtypes.default_float_dtype()), *([dtypes.INT64] if is_plain else [])),
    )


def _onehot(
    engine: Engine,
    out: Array,
    indices: Array,
    depth: int,
    axis: int,
    on: float,
    off: float,
    dtype: Any,
) -> None:
    values = (dtypes.convert(value, out.dtype)[()] for value in (on, off))
    places = np.expand_dims(indices, axis), along(counting(engine, depth), axis, out.ndim)
    engine.map(lambda index, number, on, off: on if index == number else off, out, *places, *values)


def _onehot_domain(pick: Picker) -> list[Drawn]:
    shape = pick.shape("indices", max_rank=3)
    pick.axis(len(shape) + 1)
    return [Drawn(shape, (0, pick.arg("depth")))]


@op(
    synonyms=("one_hot",),
    inputs={"indices": INDEX},
    args={
        "depth": Int(low=1, samples=(3, 1, 17)),
        "axis": Int(-1),
        "on": Real(1.0, samples=(5.0,)),
        "off": Real(0.0, samples=(-1.0,)),
        "dtype": DTYPE,
    },
    nd4j=Positional(
        inputs="indices [depth] [on] [off]",
        targs="[on] [off]",
        iargs="[axis] [depth]",
        dargs="[dtype]",
        lists_first=("depth",),
        adapt=indices_from_floats("indices"),
        output_dtypes=dtypes.NUMBERS,
    ),
    infer=_infer_onehot,
    widen=False,
    kernel=_onehot,
    domain=_onehot_domain,
)
def onehot(indices: Array, depth: int, axis: int, on: float, off: float, dtype: Any) -> Array:
    """A new axis of `depth` that is `on` at each index, and `off` elsewhere."""
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


def _width(lengths: Array, width: int) -> int:
    return max(width, int(np.asarray(lengths).max(initial=0)))


def _width_may_be_input(named: dict[str, Any]) -> None:
    rest = named.pop("rest", ())
    named.update(zip(("dtype",) if "width" in named else ("width", "dtype"), rest, strict=False))


def _infer_mask(lengths: Array, width: int, dtype: str) -> Like:
    return Like((*lengths.shape, _width(lengths, width)), np.dtype(dtype))


def _sequence_mask(engine: Engine, out: Array, lengths: Array, **args: Any) -> None:
    steps = counting(engine, out.shape[-1])
    engine.map(lambda length, step: step < length, out, lengths[..., None], steps)


@op(
    inputs={"lengths": INDEX},
    args={"width": Int(0, samples=(12,)), "dtype": Dtype("bool", samples=("float32",))},
    nd4j=Positional(
        inputs="lengths [width]",
        iargs="*rest",
        dargs="[dtype]",
        adapt=_width_may_be_input,
        output_dtypes=dtypes.ALL,
    ),
    infer=_infer_mask,
    widen=False,
    kernel=_sequence_mask,
    domain=lambda pick: [Drawn(pick.shape("lengths", max_rank=2), (0, 9))],
)
def sequence_mask(lengths: Array, width: int, dtype: str) -> Array:
    """A new last axis, true for the first `lengths` steps. It is at least `width` long."""
    return np.arange(_width(lengths, width)) < lengths[..., None]


def _infer_lookup(tables: list[Array], indices: Array) -> Like:
    require_rank("indices", indices.shape, 1)
    if len(tables) == 1:
        return _infer_gather(tables[0], indices, 0)
    for number, table in enumerate(tables):
        require_shape(f"table {number}", table.shape, tables[0].shape)
    require_indices("indices", indices, len(tables))
    return Like((*indices.shape, *tables[0].shape), tables[0].dtype)


def _lookup(engine: Engine, out: Array, tables: list[Array], indices: Array) -> None:
    rows = tables[0]
    if len(tables) > 1:
        rows = engine.empty((len(tables), *rows.shape), rows.dtype)
        for number, table in enumerate(tables):
            engine.copy(rows[number, ...], table)
    take(engine, out, rows, indices)


def _lookup_domain(pick: Picker) -> list[Any]:
    shape, count = pick.shape("table", 1, 3, low=1), pick.size("tables", 1, 3)
    indices = drawn_indices(pick, (pick.size("taken"),), count if count > 1 else shape[0])
    return [[shape] * count, indices]


@op(
    inputs={"tables": STORED.many, "indices": INDEX},
    nd4j=Positional(iargs="_", adapt=indices_from_floats("indices")),
    infer=_infer_lookup,
    widen=False,
    kernel=_lookup,
    domain=_lookup_domain,
)
def embedding_lookup(tables: list[Array], indices: Array) -> Array:
    """The rows of one table at `indices`. Of several tables, it picks whole tables."""
    return gather(tables[0] if len(tables) == 1 else np.stack(tables), indices, 0)
