"""The ops that pick or rearrange elements, as ONNX nodes."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.runner.targets.peers.onnxruntime.graph import Graph
from nd4py.runner.targets.peers.recipes import lacks, unmapped


def _permute(graph: Graph, x: Array, axes: tuple[int, ...] | None) -> str:
    lacks(not x.ndim, "transpose of a scalar")
    order = range(x.ndim)[::-1] if axes is None else axis_indices(axes, x.ndim)
    return graph.node("Transpose", x, perm=list(order))


def _reorder(graph: Graph, x: Array, out: Array | None) -> str:
    """A transpose from the order in which `x` is stored to that in which `out` is."""
    source, target = (
        sorted(range(x.ndim), key=lambda axis: -array.strides[axis])
        for array in (x, np.empty_like(x, order="C") if out is None else out)
    )
    lacks(not x.transpose(source).flags.c_contiguous, "strided arrays")
    graph.axes_of_result = tuple(np.argsort(target))
    return _permute(graph, x.transpose(source), tuple(map(source.index, target)))


def _top_k(graph: Graph, x: Array, k: int, axis: int, largest: bool) -> list[str]:
    return graph.node("TopK", x, graph.sizes([k]), results=2, axis=axis, largest=largest)


def _squeeze(graph: Graph, x: Array, axis: Axes) -> str:
    axes = [one for one in axis_indices(axis, x.ndim) if x.shape[one] == 1]
    return graph.node("Squeeze", x, graph.sizes(axes)) if axes else graph.node("Identity", x)


def _slice(graph: Graph, x: Array, begin: Shape, size: Shape) -> str:
    lacks(not x.ndim, "slice of a scalar")
    triples = zip(begin, size, x.shape, strict=True)
    ends = [whole if length < 0 else start + length for start, length, whole in triples]
    return graph.node("Slice", x, graph.sizes(begin), graph.sizes(ends))


def _split(graph: Graph, x: Array, sections: int, axis: int) -> list[str]:
    lengths = graph.sizes([x.shape[axis] // sections] * sections)
    pieces = graph.node("Split", x, lengths, results=sections, axis=axis)
    return [pieces] if sections == 1 else pieces


def _tile(graph: Graph, x: Array, reps: Shape) -> str:
    unmapped(len(reps) != x.ndim, "tile but with a count for each axis")
    return graph.node("Tile", x, graph.sizes(reps))


def _pad(graph: Graph, x: Array, padding: Any, mode: str, value: Any = 0) -> str:
    lacks(mode == "symmetric" or not x.ndim, "such padding")
    fill = graph.constant(dtypes.convert(value, x.dtype))
    return graph.node("Pad", x, graph.sizes(np.transpose(padding).ravel()), fill, mode=mode)


def _triangle(upper: bool, graph: Graph, x: Array, k: int) -> str:
    return graph.node("Trilu", x, graph.sizes(k), upper=upper)


def _take_along_axis(graph: Graph, x: Array, indices: Array, axis: int) -> str:
    others = [np.delete(one.shape, axis).tolist() for one in (x, indices)]
    lacks(others[0] != others[1], "GatherElements that broadcasts")
    return graph.node("GatherElements", x, indices, axis=axis)


def _scatter(fold: str, graph: Graph, x: Array, indices: Array, updates: Array) -> str:
    is_plain = updates.shape == indices.shape[:-1] + x.shape[indices.shape[-1] :]
    unmapped(not is_plain, "scatter of updates in another shape")
    return graph.node("ScatterND", x, graph.cast(indices, np.int64), updates, reduction=fold)


def _scatter_rows(fold: str, graph: Graph, x: Array, indices: Array, updates: Array) -> str:
    return _scatter(fold, graph, x, indices[..., None], updates)


def _blocks(kind: str, graph: Graph, x: Array, block: int) -> str:
    return graph.node(kind, x, blocksize=block)


BUILDERS: dict[str, Any] = {
    "identity": lambda graph, x: graph.node("Identity", x),
    "reorder": _reorder,
    "permute": _permute,
    "transpose": _permute,
    "reshape": lambda graph, x, shape: graph.node(
        "Reshape", x, graph.sizes(x.reshape(shape).shape), allowzero=True
    ),
    "broadcast_to": lambda graph, x, shape: graph.node("Expand", x, graph.sizes(shape)),
    "expand_dims": lambda graph, x, axis: graph.node("Unsqueeze", x, graph.sizes([axis])),
    "squeeze": _squeeze,
    "slice": _slice,
    "concat": lambda graph, arrays, axis: graph.node("Concat", *arrays, axis=axis),
    "split": _split,
    "tile": _tile,
    "pad": _pad,
    "triu": partial(_triangle, True),
    "tril": partial(_triangle, False),
    "depth_to_space": partial(_blocks, "DepthToSpace"),
    "space_to_depth": partial(_blocks, "SpaceToDepth"),
    "select": lambda graph, condition, x, y: graph.node("Where", graph.cast(condition, bool), x, y),
    "top_k": _top_k,
    "embedding": lambda graph, table, indices: graph.node("Gather", table, indices),
    "gather": lambda graph, x, indices, axis: graph.node("Gather", x, indices, axis=axis),
    "gather_nd": lambda graph, x, indices: graph.node("GatherND", x, graph.cast(indices, np.int64)),
    "take_along_axis": _take_along_axis,
    "scatter_nd_update": partial(_scatter, "none"),
    "scatter_nd_add": partial(_scatter, "add"),
    "scatter_upd": partial(_scatter_rows, "none"),
    "scatter_add": partial(_scatter_rows, "add"),
}
