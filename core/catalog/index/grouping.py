"""Ops whose results are arranged by the values of an input."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import broadcast_shape, extent, require_indices, require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import converted, fold_rows, packed, pour, sorting_order, take
from nd4py.core.catalog.compare import rows_chosen_whole
from nd4py.core.catalog.shape.making import counting
from nd4py.core.declare import (
    ANY,
    FLOAT,
    INDEX,
    MASK,
    NUMBER,
    STORED,
    Drawn,
    Input,
    Int,
    Like,
    Picker,
    Positional,
    op,
)
from nd4py.core.declare.positional import indices_from_floats
from nd4py.core.errors import require


def _infer_where(condition: Array, x: Array | None, y: Array | None) -> Like:
    if x is None or y is None:
        require(x is None and y is None, "x and y come together")
        return Like.indices((int(np.count_nonzero(np.asarray(condition))), condition.ndim))
    return Like(broadcast_shape(condition.shape, x.shape, y.shape), x.dtype)


def true_positions(engine: Engine, mask: Array, count: int) -> Array:
    """The first row-major positions at which the mask holds. A stable sort brings them forward."""
    flat = engine.empty((count,), dtypes.INT64)
    engine.argsort(flat, packed(engine, mask).reshape(mask.size).view(dtypes.UINT8), True)
    return flat


def _where(engine: Engine, out: Array, condition: Array, x: Array | None, y: Array | None) -> None:
    if x is not None:
        engine.map(lambda condition, x, y: x if condition else y, out, condition, x, y)
        return
    flat = true_positions(engine, condition, len(out))
    pitches = [prod(condition.shape[axis + 1 :]) for axis in range(condition.ndim)]
    grid = (engine.asarray(np.array(one, dtypes.INT64)) for one in (pitches, condition.shape))
    engine.map(lambda position, pitch, size: position // pitch % size, out, flat[:, None], *grid)


def _read_where(named: dict[str, Any]) -> None:
    named["condition"] = np.asarray(named["condition"]) != 0
    if "y" in named:
        rows_chosen_whole(named)


def _where_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("condition", min_rank=1)
    if not pick.has("x"):
        return [shape, None, None]
    return [shape, *(pick.broadcastable(name, shape) for name in "xy")]


@op(
    inputs={"condition": MASK, "x": STORED.optional, "y": STORED.optional},
    nd4j=Positional(adapt=_read_where),
    infer=_infer_where,
    widen=False,
    kernel=_where,
    domain=_where_domain,
)
def where(condition: Array, x: Array | None, y: Array | None) -> Array:
    """x where the condition holds, else y. Without them: the coordinates where it holds."""
    return np.argwhere(condition) if x is None or y is None else np.where(condition, x, y)


def _infer_partition(x: Array, indices: Array, count: int) -> list[Like]:
    require_shape("indices", indices.shape, x.shape[: indices.ndim])
    values, rest = np.asarray(indices), x.shape[indices.ndim :]
    return [Like((int(np.count_nonzero(values == part)), *rest), x.dtype) for part in range(count)]


def _partition(engine: Engine, out: list[Array], x: Array, indices: Array, count: int) -> None:
    rows = packed(engine, x).reshape((indices.size, *x.shape[indices.ndim :]))
    order = sorting_order(engine, indices)
    start = np.count_nonzero(np.asarray(indices) < 0)  # these belong to no part
    for piece in out:
        take(engine, piece, rows, order[start : start + len(piece)])
        start += len(piece)


def _partition_domain(pick: Picker) -> list[Any]:
    leading = pick.shape("indices", 1, 2)
    return [leading + pick.shape("row", 0, 2), Drawn(leading, (0, pick.arg("count") - 1))]


@op(
    inputs={"x": ANY, "indices": INDEX},
    args={"count": Int(low=1, samples=(2, 1, 4))},
    nd4j=Positional(iargs="count", adapt=indices_from_floats("indices")),
    infer=_infer_partition,
    widen=False,
    kernel=_partition,
    domain=_partition_domain,
)
def dynamic_partition(x: Array, indices: Array, count: int) -> list[Array]:
    """For each number below `count`, the slices of x whose index is that number."""
    return [x[indices == part] for part in range(count)]


def _infer_unpartitioned(x: Array, indices: Array, grads: list[Array], count: int) -> Like:
    likes = _infer_partition(x, indices, count)
    require(len(grads) == count, f"needs a gradient for each of {count} parts, not {len(grads)}")
    for number, (grad, like) in enumerate(zip(grads, likes, strict=True)):
        require_shape(f"gradient {number}", grad.shape, like.shape)  # type: ignore[arg-type]
    return Like(x.shape, x.dtype)


def _unpartition(
    engine: Engine, out: Array, x: Array, indices: Array, grads: list[Array], count: int
) -> None:
    rows = engine.empty((indices.size, *x.shape[indices.ndim :]), out.dtype)
    order, start = sorting_order(engine, indices), np.count_nonzero(np.asarray(indices) < 0)
    engine.copy(rows, 0)
    for grad in grads:
        fold_rows(engine, None, rows, order[start : start + len(grad)], grad)
        start += len(grad)
    pour(engine, out, rows)


def _parts_domain(pick: Picker) -> list[Any]:
    sizes = [pick.size(f"part {number}") for number in range(pick.arg("count"))]
    row, labels = pick.shape("row", 0, 2), np.arange(len(sizes))
    indices = Drawn((sum(sizes),), make=lambda rng: rng.permutation(labels.repeat(sizes)))
    return [(sum(sizes), *row), indices, [(size, *row) for size in sizes]]


@op(
    inputs={"x": FLOAT, "indices": INDEX, "grads": FLOAT.many},
    args={"count": Int(low=1, samples=(2, 1, 4))},
    nd4j=Positional(iargs="count", adapt=indices_from_floats("indices")),
    infer=_infer_unpartitioned,
    widen=False,
    kernel=_unpartition,
    domain=_parts_domain,
)
def dynamic_partition_bp(x: Array, indices: Array, grads: list[Array], count: int) -> Array:
    """The gradient of `dynamic_partition`, from one for each part."""
    result = np.zeros(x.shape, x.dtype)
    for part, grad in enumerate(grads):
        result[indices == part] = grad
    return result


def _halves(arrays: list[Array]) -> list[tuple[Array, Array]]:
    require(len(arrays) % 2 == 0, "takes index arrays and then as many data arrays")
    return list(zip(arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :], strict=True))


def _stitched_shape(arrays: list[Array]) -> Shape:
    pairs = _halves(arrays)
    row, dtype = pairs[0][1].shape[pairs[0][0].ndim :], pairs[0][1].dtype
    for indices, data in pairs:
        require(indices.dtype.kind in "iu", f"indices must be integers, not {indices.dtype}")
        require(data.dtype == dtype, f"the data must share one dtype, not {dtype} and {data.dtype}")
        require_shape("data", data.shape, (*indices.shape, *row))
        require_indices("indices", indices, 2**31)
    return (extent(*(indices for indices, _ in pairs)), *row)


def _stitch_domain(pick: Picker) -> list[Any]:
    row, sizes = pick.shape("row", 0, 2), pick.sizes("first second")
    indices = [Drawn((size,), (0, sum(sizes)), dtype=dtypes.INT64) for size in sizes]
    return [[*indices, *(Drawn((size, *row), dtype=pick.dtype) for size in sizes)]]


def _stitch(engine: Engine, out: Array, arrays: list[Array]) -> None:
    engine.copy(out, 0)
    for indices, data in _halves(arrays):
        fold_rows(engine, None, out, indices, data)


@op(
    inputs={"arrays": Input(dtypes.ALL, "own").many},
    infer=lambda arrays: Like(_stitched_shape(arrays), arrays[-1].dtype),
    widen=False,
    kernel=_stitch,
    domain=_stitch_domain,
)
def dynamic_stitch(arrays: list[Array]) -> Array:
    """Takes n index arrays and then n data arrays, and puts each slice of data at its index."""
    result = np.zeros(_stitched_shape(arrays), arrays[-1].dtype)
    for indices, data in _halves(arrays):
        result[indices] = data
    return result


def _infer_inverse(x: Array) -> Like:
    values, seen = np.asarray(x).ravel(), np.zeros(x.size, bool)
    places = values if values.dtype.kind in "iu" else dtypes.convert(values, dtypes.INT64)
    if x.size and 0 <= int(places.min()) <= int(places.max()) < x.size:
        seen[places] = True
    is_permutation = seen.all() and (places is values or (places == values.astype(float)).all())
    require(is_permutation, f"x must hold each of 0 to {x.size - 1} once")
    return Like(x.shape, x.dtype)


def _invert(engine: Engine, out: Array, x: Array) -> None:
    flat = packed(engine, x) if x.dtype.kind in "iu" else converted(engine, x, dtypes.INT64)
    inverse = engine.empty((x.size,), dtypes.INT32 if x.size < 2**31 else dtypes.INT64)
    engine.scatter(None, inverse, flat.reshape(x.size), counting(engine, x.size))
    pour(engine, out, inverse)


def _permutation_domain(pick: Picker) -> list[Drawn]:
    size = pick.size("length", 0, 127)
    return [Drawn((size,), make=lambda rng: rng.permutation(size))]


@op(
    synonyms=("InvertPermutation",),
    inputs={"x": NUMBER},
    infer=_infer_inverse,
    widen=False,
    kernel=_invert,
    domain=_permutation_domain,
)
def invert_permutation(x: Array) -> Array:
    """The permutation that undoes x."""
    inverse = np.empty(x.size, dtypes.INT64)
    inverse[x.ravel().astype(dtypes.INT64)] = np.arange(x.size)
    return inverse.reshape(x.shape)
