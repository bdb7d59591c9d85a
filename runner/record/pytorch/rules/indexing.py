"""Gathers and scatters."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Shape
from nd4py.core.errors import OpError, require
from nd4py.runner.record.calls import Operand
from nd4py.runner.record.pytorch.rules.operands import derived, expanded, reshaped, typed, viewed
from nd4py.runner.record.pytorch.rules.table import RULES, Calls, call, rule

_FOLDS = {None: "update", "add": "add", "sum": "add"}


@rule("embedding")
def _embedding(x: Operand, indices: Operand) -> Calls:
    return call("embedding", x, indices)


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    x: Operand, indices: Operand, offsets: Operand, mode: int, per_sample_weights: Any, out: Operand
) -> Calls:
    require(per_sample_weights is None, "has weights")

    def bags(offsets: Any) -> Any:
        return np.searchsorted(offsets, np.arange(indices.shape[0]), "right") - 1

    rows = derived(x.dtype, (*indices.shape, x.shape[1]), lambda x, at: x[at], x, indices)
    ids = derived(dtypes.INT64, indices.shape, bags, offsets)
    op = f"unsorted_segment_{('sum', 'mean', 'max')[mode]}"
    return [call("embedding", x, indices), call(op, rows, ids, count=out.shape[0])]


@rule("repeat_interleave")
def _repeated_positions(x: Operand) -> Calls:
    positions = Operand.of(np.arange(x.shape[0], dtype=x.dtype))
    return [call("repeat", positions, repeats=x.read().tolist())]


@rule("index_select")
def _index_select(x: Operand, dim: int, index: Operand) -> Calls:
    return call("gather", x, reshaped(index, (-1,)), axis=dim)


@rule("gather")
def _gather(x: Operand, dim: int, index: Operand) -> Calls:
    return call("take_along_axis", _cropped(x, index.shape, dim), index, axis=dim)


@rule("nonzero")
def _nonzero(x: Operand) -> Calls:
    return [call("where", typed(x, dtypes.BOOL))]


@rule("masked_select")
def _masked_select(x: Operand, mask: Operand) -> Calls:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    return _index(expanded(x, shape), [expanded(mask, shape)])


@rule("index _unsafe_index")
def _index(x: Operand, indices: Sequence[Operand | None]) -> Calls:
    axes, positions = _positions(indices)
    if len(axes) == 1:
        return call("gather", x, positions[0], axis=axes[0])
    return [call("gather_nd", _leading(x, axes), _coordinates(positions))]


@rule("index_put _index_put_impl")
def _index_put(
    x: Operand, indices: Sequence[Operand | None], values: Operand, accumulate: bool
) -> Calls:
    mask = indices[0] if len(indices) == 1 else None
    if mask and mask.dtype == dtypes.BOOL and not (values.shape or accumulate):
        shape = (*mask.shape, *[1] * len(x.shape))[: len(x.shape)]
        return call("select", reshaped(mask, shape), values, x)
    axes, positions = _positions(indices)
    x, places = _leading(x, axes), np.broadcast_shapes(*(one.shape for one in positions))
    rest = x.shape[len(axes) :]
    # Indices that stand together leave their axes in place, and others move them to the front.
    start = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    shape = (*rest[:start], *places, *rest[start:])
    values = expanded(
        reshaped(values, values.shape[max(len(values.shape) - len(shape), 0) :]), shape
    )
    values = _leading(values, range(start, start + len(places)))
    x, values = _as_numbers(x), _as_numbers(values)
    if len(axes) == 1:
        return [call("scatter_add" if accumulate else "scatter_upd", x, positions[0], values)]
    op = "scatter_nd_add" if accumulate else "scatter_nd_update"
    return [call(op, x, _coordinates(positions), values)]


@rule("index_fill")
def _index_fill(x: Operand, dim: int, index: Operand, value: Any) -> Calls:
    return _index_put(
        x, [*[None] * (dim % max(len(x.shape), 1)), index], typed(value, x.dtype), False
    )


@rule("masked_scatter")
def _masked_scatter(x: Operand, mask: Operand, source: Operand, out: Operand) -> Calls:
    mask = expanded(mask, out.shape)
    count = np.count_nonzero(mask.read())
    values = viewed(source, lambda source: source.reshape(-1)[:count])
    return _index_put(expanded(x, out.shape), [mask], values, False)


def _by_rows(
    op: str, x: Operand, dim: int, index: Operand, source: Operand, alpha: Any = 1
) -> Calls:
    require(alpha == 1, "scales its updates")
    require(len(x.shape) == len(source.shape) > 0, "takes a scalar")
    axes = [dim % len(x.shape)]
    return [call(op, _leading(x, axes), reshaped(index, (-1,)), _leading(source, axes))]


RULES["index_add"] = partial(_by_rows, "scatter_add")
RULES["index_copy"] = partial(_by_rows, "scatter_upd")


@rule("scatter")
def _scatter(
    x: Operand, dim: int, index: Operand, src: Any = None, value: Any = None, reduce: Any = None
) -> Calls:
    if reduce not in _FOLDS:
        raise OpError(f"reduces by {reduce}")

    def coordinates(index: Any) -> Any:
        grids = list(np.indices(index.shape))
        grids[dim] = index
        return np.stack(grids, -1)

    require(bool(index.shape), "takes a scalar")
    places = derived(dtypes.INT64, (*index.shape, len(index.shape)), coordinates, index)
    updates = _cropped(src, index.shape) if src else expanded(typed(value, x.dtype), index.shape)
    return [call(f"scatter_nd_{_FOLDS[reduce]}", _as_numbers(x), places, _as_numbers(updates))]


@rule("scatter_add")
def _scatter_add(x: Operand, dim: int, index: Operand, src: Operand) -> Calls:
    return _scatter(x, dim, index, src, reduce="add")


def _as_numbers(x: Operand) -> Operand:
    """Our scatters take no bools."""
    return typed(x, dtypes.UINT8) if x.dtype == dtypes.BOOL else x


def _cropped(x: Operand, shape: Shape, whole_axis: int | None = None) -> Operand:
    """PyTorch lets an index be smaller than the array that it goes with."""
    kept = [slice(size) for size in shape]
    if whole_axis is not None and kept:
        kept[whole_axis] = slice(None)
    return viewed(x, lambda x: x[tuple(kept)])


def _positions(indices: Sequence[Operand | None]) -> tuple[list[int], list[Operand]]:
    """The axes that are indexed, and the positions along each. A mask covers several axes."""
    each: list[Operand | None] = []
    for index in indices:
        if index and index.dtype in (dtypes.BOOL, dtypes.UINT8):
            require(bool(index.shape), "takes a scalar mask")
            each += [Operand.of(np.array(along)) for along in np.nonzero(index.read())]
        else:
            each.append(index)
    return [axis for axis, one in enumerate(each) if one], [one for one in each if one]


def _leading(x: Operand, axes: Sequence[int]) -> Operand:
    """With these axes moved to the front."""

    def moved(array: Any) -> Any:
        for place, axis in enumerate(axes):
            for at in range(axis, place, -1):
                array = array.swapaxes(at, at - 1)
        return array

    return viewed(x, moved)


def _coordinates(positions: Sequence[Operand]) -> Operand:
    shape = (*np.broadcast_shapes(*(one.shape for one in positions)), len(positions))
    return derived(
        dtypes.INT64, shape, lambda *along: np.stack(np.broadcast_arrays(*along), -1), *positions
    )
