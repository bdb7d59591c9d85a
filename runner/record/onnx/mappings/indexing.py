"""Gathers and scatters."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, along


def _from_start(indices: Array, sizes: Any) -> Array:
    return np.where(indices < 0, indices + np.asarray(sizes, indices.dtype), indices)


def _gather(call: Caller, x: Array, indices: Array, *, axis: int = 0) -> Array:
    is_table = x.ndim == 2 and axis in (0, -2) and x.dtype in dtypes.FLOATS
    if is_table and indices.ndim and not (indices < 0).any():
        return call("embedding", x, indices)
    return call("gather", x, indices, axis=axis)


def _gather_elements(call: Caller, x: Array, indices: Array, *, axis: int = 0) -> Array:
    reached = [slice(size) for size in indices.shape]
    reached[axis] = slice(None)
    return call(
        "take_along_axis", x[tuple(reached)], _from_start(indices, x.shape[axis]), axis=axis
    )


def _gather_nd(call: Caller, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    places = _from_start(indices, x.shape[batch_dims : batch_dims + indices.shape[-1]])
    batches = np.moveaxis(np.indices(indices.shape[:-1])[:batch_dims], 0, -1)
    return call("gather_nd", x, np.concatenate([batches, places], -1) if batch_dims else places)


def _scatter_nd(
    call: Caller, x: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array:
    addressed, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    places = _from_start(indices, addressed)
    if reduction in ("none", "add", "sub"):
        return call(f"scatter_nd_{reduction.replace('none', 'update')}", x, places, updates)
    if reduction == "mean":
        pairs = (x, updates), (np.ones_like(x), np.ones_like(updates))
        sums, counts = (call("scatter_nd_add", start, places, added) for start, added in pairs)
        return call("divide" if dtypes.is_float(x.dtype) else "floordiv", sums, counts)
    rows = np.asarray(np.ravel_multi_index(tuple(np.moveaxis(places, -1, 0)), addressed))
    folded = call(f"scatter_{reduction}", x.reshape(prod(addressed), *rest), rows, updates)
    return folded.reshape(x.shape)


def _scatter_elements(
    call: Caller, x: Array, indices: Array, updates: Array, *, axis: int = 0, **options: Any
) -> Array:
    coordinates = np.indices(indices.shape)
    coordinates[axis] = indices
    return _scatter_nd(call, x, np.stack(list(coordinates), -1), updates, **options)


def _write_cache(
    call: Caller, cache: Array, update: Array, at: Any = None, *, axis: int = -2, mode: str = ""
) -> Array:
    axis %= cache.ndim
    coordinates = np.indices(update.shape[: axis + 1])
    if at is not None:
        coordinates[axis] += along(0, axis + 1, at)
    if mode == "circular":
        coordinates[axis] %= cache.shape[axis]
    return _scatter_nd(call, cache, np.stack(list(coordinates), -1), update)


def _compress(call: Caller, x: Array, condition: Array, *, axis: int | None = None) -> Array:
    kept = call("where", condition).reshape(-1)
    return call("gather", x.reshape(-1) if axis is None else x, kept, axis=axis or 0)


MAPPINGS: Mappings = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "ScatterElements": _scatter_elements,
    "Scatter": _scatter_elements,
    "TensorScatter": _write_cache,
    "Compress": _compress,
    "NonZero": lambda call, x: call("where", call.cast(x, np.dtype(bool))).T,
}
