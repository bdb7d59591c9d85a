"""Each op as ONNX nodes. A recipe gets the graph before the inputs, and names its results."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Axes
from nd4py.core.catalog.conv_pool.convolution import plan_convolution
from nd4py.core.catalog.conv_pool.geometry import Geometry, arranged
from nd4py.core.catalog.conv_pool.pooling import pool_geometry
from nd4py.runner.targets.peers.numpy.windows import counts_padding
from nd4py.runner.targets.peers.onnxruntime.graph import Graph, element_type
from nd4py.runner.targets.peers.recipes import (
    Recipes,
    Staged,
    as_direct,
    lacks,
    norm_axes,
    spellings,
)

_ATTENTION_OPSET = 23  # The first with an `Attention` node.
_ONE_NODE = """
    abs=Abs ceil=Ceil cos=Cos erf=Erf exp=Exp floor=Floor log=Log neg=Neg reciprocal=Reciprocal
    sin=Sin sqrt=Sqrt tanh=Tanh relu=Relu sigmoid=Sigmoid softplus=Softplus
    add=Add subtract=Sub multiply=Mul realdiv=Div maximum=Max minimum=Min
"""
_REDUCTIONS = """
    reduce_sum=ReduceSum reduce_mean=ReduceMean reduce_max=ReduceMax reduce_min=ReduceMin
    reduce_prod=ReduceProd reduce_logsumexp=ReduceLogSumExp
"""


def _one_node(kind: str, graph: Graph, *inputs: Array) -> str:
    return graph.node(kind, *inputs)


def _silu(graph: Graph, x: Array) -> str:
    return graph.node("Mul", x, graph.node("Sigmoid", x))


def _reduce(kind: str, graph: Graph, x: Any, axes: tuple[int, ...], keepdims: bool) -> str:
    lacks(not axes, "reduction over no axes")
    return graph.node(kind, x, graph.constant(axes, np.int64), keepdims=keepdims)


def _reduction(kind: str, graph: Graph, x: Array, axis: Axes, keepdims: bool) -> str:
    return _reduce(kind, graph, x, axis_indices(axis, x.ndim), keepdims)


def _variance(graph: Graph, x: Array, axis: Axes, keepdims: bool) -> str:
    axes = axis_indices(axis, x.ndim)
    gap = graph.node("Sub", x, _reduce("ReduceMean", graph, x, axes, True))
    return _reduce("ReduceMean", graph, graph.node("Mul", gap, gap), axes, keepdims)


def _position(kind: str, graph: Graph, x: Array, axis: Axes, keepdims: bool) -> str:
    if axis is None and not keepdims:
        return graph.node(kind, x.reshape(-1), axis=0, keepdims=False)
    lacks(not isinstance(axis, int), "search along several axes")
    return graph.node(kind, x, axis=axis, keepdims=keepdims)


def _cumsum(graph: Graph, x: Array, axis: Axes, exclusive: bool, reverse: bool) -> str:
    lacks(not isinstance(axis, int), "scan along several axes")
    along = graph.constant(axis, np.int64)
    return graph.node("CumSum", x, along, exclusive=exclusive, reverse=reverse)


def _norm(
    center: bool, graph: Graph, x: Array, gain: Array, bias: Any, axis: Axes, epsilon: float
) -> str:
    axes = norm_axes(x, gain, bias, axis)
    lacks(not axes or axes != list(range(axes[0], x.ndim)), "norm but over the last axes")
    if center:
        return graph.node("LayerNormalization", x, gain, bias, axis=axes[0], epsilon=epsilon)
    y = graph.node("SimplifiedLayerNormalization", x, gain, axis=axes[0], epsilon=epsilon)
    return y if bias is None else graph.node("Add", y, bias)


def _batchnorm(
    graph: Graph, x: Array, mean: Array, var: Array, gamma: Any, beta: Any, axis: Axes, epsilon: Any
) -> str:
    lacks(axis_indices(axis, x.ndim) != (1,), "batch norm but over axis 1")
    gamma = np.ones_like(mean) if gamma is None else gamma
    beta = np.zeros_like(mean) if beta is None else beta
    return graph.node("BatchNormalization", x, gamma, beta, mean, var, epsilon=epsilon)


def _matmul(graph: Graph, a: Array, b: Array, alpha: float, **args: Any) -> str:
    lacks(args["beta"] or args["transpose_result"], "product onto its output")
    (a, flip_a), (b, flip_b) = (
        _as_stored(a, args["transpose_a"]),
        _as_stored(b, args["transpose_b"]),
    )
    if (alpha, flip_a, flip_b) == (1, False, False):
        return graph.node("MatMul", a, b)
    flips = {"transA": flip_a, "transB": flip_b}
    return graph.node("FusedMatMul", a, b, alpha=alpha, domain="com.microsoft", **flips)


def _as_stored(matrix: Array, transposed: bool) -> tuple[Array, bool]:
    if matrix.ndim > 1 and not matrix.flags.c_contiguous and matrix.mT.flags.c_contiguous:
        return matrix.mT, not transposed
    return matrix, transposed and matrix.ndim > 1


def _windowed(
    graph: Graph, kind: str, x: Array, *constants: Any, at: Geometry, layout: str, **options: Any
) -> str:
    """A convolution or pooling node. The optimiser fuses the transposes for channels-last data."""
    lacks(not x.size, "window over nothing")
    kernel, stride, dilation, before = at.window
    options |= {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    window = partial(graph.node, kind, pads=[*before, *at.after], **options)
    if layout.startswith("nc"):
        return window(x, *constants)
    y = window(graph.node("Transpose", x, perm=[0, x.ndim - 1, *range(1, x.ndim - 1)]), *constants)
    return graph.node("Transpose", y, perm=[0, *range(2, x.ndim), 1])


def _convolution(graph: Graph, x: Array, w: Array, bias: Array | None, **args: Any) -> str:
    """A convolution whose weights are constants, as in a real model, and so are packed once."""
    plan = plan_convolution(x.shape, w.shape, **args)
    constants = [arranged(w, plan.weight_format, "oi"), *([] if bias is None else [bias.ravel()])]
    options: Any = {"at": plan.geometry, "layout": plan.data_format, "group": plan.groups}
    return _windowed(graph, "Conv", x, *map(graph.constant, constants), **options)


def _pooling(kind: str, graph: Graph, x: Array, **args: Any) -> str:
    options = {"ceil_mode": args["ceil_mode"] and not isinstance(args["padding"], str)}
    if kind == "AveragePool":
        options["count_include_pad"] = counts_padding(**args)
    geometry = pool_geometry(x.shape, **args)
    return _windowed(graph, kind, x, at=geometry, layout=args["data_format"], **options)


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


def _attention(
    graph: Graph, q: Array, k: Array, v: Array, mask: Any, causal: bool, scale: Any
) -> str:
    lacks(mask is not None or (scale is not None and scale <= 0), "such a mask or scale")
    graph.opset = _ATTENTION_OPSET
    scaled = {} if scale is None else {"scale": scale}
    return graph.node("Attention", q, k, v, is_causal=causal, **scaled)


def _top_k(graph: Graph, x: Array, k: int, axis: int, largest: bool) -> list[str]:
    return graph.node(
        "TopK", x, graph.constant([k], np.int64), results=2, axis=axis, largest=largest
    )


_BUILDERS: dict[str, Any] = {
    **{name: partial(_one_node, kind) for name, kind in spellings(_ONE_NODE).items()},
    **{name: partial(_reduction, kind) for name, kind in spellings(_REDUCTIONS).items()},
    **{f"conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{f"maxpool{rank}d": partial(_pooling, "MaxPool") for rank in (1, 2, 3)},
    **{f"avgpool{rank}d": partial(_pooling, "AveragePool") for rank in (1, 2, 3)},
    "conv2d_winograd": as_direct(_convolution),
    "attention": _attention,
    "top_k": _top_k,
    "embedding": lambda graph, table, indices: graph.node("Gather", table, indices),
    "gather": lambda graph, x, indices, axis: graph.node("Gather", x, indices, axis=axis),
    "concat": lambda graph, arrays, axis: graph.node("Concat", *arrays, axis=axis),
    "silu": _silu,
    "swiglu": lambda graph, gate, x: graph.node("Mul", _silu(graph, gate), x),
    "gelu": lambda graph, x, approximate: graph.node(
        "Gelu", x, approximate="tanh" if approximate else "none"
    ),
    "softmax": lambda graph, x, axis: graph.node("Softmax", x, axis=axis),
    "log_softmax": lambda graph, x, axis: graph.node("LogSoftmax", x, axis=axis),
    "reduce_variance": _variance,
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "cumsum": _cumsum,
    "layer_norm": partial(_norm, True),
    "rms_norm": partial(_norm, False),
    "batchnorm": _batchnorm,
    "matmul": _matmul,
    "cast": lambda graph, x, dtype: graph.node("Cast", x, to=element_type(dtype)),
    "permute": _permute,
    "reorder": _reorder,
}
RECIPES: Recipes = {name: Staged(build) for name, build in _BUILDERS.items()}
