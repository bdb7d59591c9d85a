"""The ops that pick or rearrange elements, as ONNX nodes."""

from functools import partial
from typing import Any

import numpy as np
from onnx import numpy_helper

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.runner.targets.peers.onnxruntime.graph import Graph
from nd4py.runner.targets.peers.recipes import lacks, unmapped

_FAR = 2**62  # A slice that ends there runs to the end.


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


def _strided_slice(
    graph: Graph, x: Array, begin: Shape, end: Shape, strides: Any, end_mask: int
) -> str:
    lacks(not begin, "slice along no axis")
    steps = strides or (1,) * len(begin)
    lacks(
        any(step < 0 and at < -size for at, step, size in zip(begin, steps, x.shape, strict=False)),
        "such a start",
    )
    ends = [
        step // abs(step) * _FAR if end_mask >> axis & 1 else stop
        for axis, (stop, step) in enumerate(zip(end, steps, strict=True))
    ]
    return graph.node("Slice", x, *map(graph.sizes, (begin, ends, range(len(begin)), steps)))


def _stack(graph: Graph, arrays: list[Array], axis: int) -> str:
    lifted = (graph.node("Unsqueeze", x, graph.sizes([axis])) for x in arrays)
    return graph.node("Concat", *lifted, axis=axis)


def _fill(graph: Graph, shape: Shape, value: Any, dtype: str | None) -> str:
    unmapped(dtype is None, "fill without a dtype")
    # As an input the shape keeps the node from being folded into a constant.
    content = numpy_helper.from_array(dtypes.convert([value], np.dtype(dtype)))
    return graph.node("ConstantOfShape", np.array(shape, np.int64), value=content)


def _range(graph: Graph, start: Any, stop: Any, step: Any, dtype: str | None) -> str:
    is_whole = all(float(one).is_integer() for one in (start, stop, step))
    unmapped(dtype is None or not is_whole, "range but of whole numbers in a stated dtype")
    lacks(dtype not in ("float32", "float64", "int16", "int32", "int64"), f"range of {dtype}")
    return graph.node("Range", *(np.array(one, dtype) for one in (start, stop, step)))


def _where(graph: Graph, condition: Array, x: Any, y: Any) -> str:
    if x is not None:
        return graph.node("Where", graph.cast(condition, bool), x, y)
    lacks(not condition.ndim, "coordinates in a scalar")
    return graph.node("Transpose", graph.node("NonZero", condition))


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
    "strided_slice": _strided_slice,
    "stack": _stack,
    "fill": _fill,
    "range": _range,
    "where": _where,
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
