"""Each op as ONNX nodes. A recipe gets the graph before the inputs, and names its results."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Axes
from nd4py.core.catalog.attention.scaled import scoring_of
from nd4py.core.catalog.conv_pool.convolution import plan_convolution
from nd4py.core.catalog.conv_pool.geometry import Geometry, arranged
from nd4py.core.catalog.conv_pool.pooling import pool_geometry
from nd4py.runner.targets.peers.numpy.windows import counts_padding
from nd4py.runner.targets.peers.onnxruntime import images, moves, recurrent
from nd4py.runner.targets.peers.onnxruntime.graph import Graph
from nd4py.runner.targets.peers.recipes import (
    Recipes,
    Staged,
    as_direct,
    lacks,
    norm_axes,
    require_even_padding,
    spellings,
    unmapped,
)

_ATTENTION_OPSET = 23  # The first with an `Attention` node.
_ONE_NODE = """
    abs=Abs ceil=Ceil cos=Cos erf=Erf exp=Exp floor=Floor log=Log neg=Neg reciprocal=Reciprocal
    sin=Sin sqrt=Sqrt tanh=Tanh relu=Relu sigmoid=Sigmoid softplus=Softplus
    acos=Acos asin=Asin atan=Atan acosh=Acosh asinh=Asinh atanh=Atanh cosh=Cosh sinh=Sinh tan=Tan
    rint=Round sign=Sign isnan=IsNaN isinf=IsInf
    hardswish=HardSwish mish=Mish selu=Selu softsign=Softsign prelu=PRelu
    add=Add subtract=Sub multiply=Mul realdiv=Div divide=Div maximum=Max minimum=Min pow=Pow
    equals=Equal greater=Greater greater_equal=GreaterOrEqual less=Less less_equal=LessOrEqual
    boolean_and=And boolean_or=Or boolean_xor=Xor boolean_not=Not
    bitwise_and=BitwiseAnd bitwise_or=BitwiseOr bitwise_xor=BitwiseXor bitwise_not=BitwiseNot
"""
_REDUCTIONS = """
    reduce_sum=ReduceSum reduce_mean=ReduceMean reduce_max=ReduceMax reduce_min=ReduceMin
    reduce_prod=ReduceProd reduce_logsumexp=ReduceLogSumExp
    reduce_norm1=ReduceL1 reduce_norm2=ReduceL2 reduce_sqnorm=ReduceSumSquare
"""


def _one_node(kind: str, graph: Graph, *inputs: Array) -> str:
    return graph.node(kind, *inputs)


def _silu(graph: Graph, x: Array) -> str:
    return graph.node("Mul", x, graph.node("Sigmoid", x))


def _clip(graph: Graph, x: Array, min: float, max: float) -> str:
    with np.errstate(over="ignore"):
        return graph.node("Clip", x, graph.constant(min, x.dtype), graph.constant(max, x.dtype))


def _remainder(graph: Graph, x: Array, y: Array) -> str:
    lacks(y.dtype.kind != "f" and not y.all(), "division of an integer by zero")
    return graph.node("Mod", x, y, fmod=True)


def _as_attribute(value: float, x: Array) -> float:
    lacks(
        x.dtype == np.float64 and float(np.float32(value)) != value,
        "attributes in double precision",
    )
    return value


def _or_zeros(bias: Array | None, like: Array) -> Array:
    return np.zeros_like(like) if bias is None else bias


def _quantize(graph: Graph, x: Array, scale: float, zero_point: int, dtype: str) -> str:
    steps = graph.constant(scale, x.dtype), graph.constant(zero_point, dtype)
    return graph.node("QuantizeLinear", x, *steps)


def _matmul_integer(graph: Graph, a: Array, b: Array, *zero_points: Any) -> str:
    lacks(zero_points[0] is not None and zero_points[0].size != 1, "zero point for each row")
    zeros = (
        _or_zeros(zero, np.zeros((), x.dtype)) for zero, x in zip(zero_points, (a, b), strict=True)
    )
    return graph.node("MatMulInteger", a, b, *zeros)


def _quantized_matmul(graph: Graph, a: Array, b: Array, *others: Any) -> str:
    a_scale, b_scale, *zero_points = others
    lacks(a_scale.size != 1 or a_scale.dtype != np.float32, "scale for each row, or in that dtype")
    sums = graph.cast(_matmul_integer(graph, a, b, *zero_points), np.float32)
    return graph.node("Mul", sums, graph.node("Mul", a_scale, b_scale))


def _rope(graph: Graph, x: Array, cos: Array, sin: Array, interleaved: bool) -> str:
    lacks(x.ndim != 4 or not x.size or cos.dtype != x.dtype, "rope but of heads, in one dtype")
    wanted = (len(x), 1, x.shape[2], x.shape[3] // 2)
    is_shared = all(np.broadcast_shapes(table.shape, wanted) == wanted for table in (cos, sin))
    lacks(not is_shared, "angles for each head")
    graph.opset = _ATTENTION_OPSET
    tables = (np.broadcast_to(table, wanted)[:, 0] for table in (cos, sin))
    return graph.node("RotaryEmbedding", x, *tables, interleaved=interleaved)


def _integer_division(kind: str, graph: Graph, x: Array, y: Array) -> str:
    unmapped(x.dtype.kind == "f", "such a division of floats")
    # The least integer over -1 overflows, and that ends the process as a division by zero does.
    overflows = x.dtype.kind == "i" and (y == -1).any() and (x == np.iinfo(x.dtype).min).any()
    lacks(overflows or not y.all(), "division of an integer by zero, or one that overflows")
    return graph.node(kind, x, y)


def _local_response(graph: Graph, x: Array, depth: int, alpha: float, **args: Any) -> str:
    size = 2 * depth + 1
    lacks(not x.size or size > x.shape[-1], "window over more than the channels")
    return _over_channels(
        graph, partial(graph.node, "LRN", size=size, alpha=alpha * size, **args), x, "nhwc"
    )


def _cross_entropy(graph: Graph, logits: Array, target: Array, **args: Any) -> str:
    lacks(logits.ndim < 2, "loss without a batch")
    lacks(args.pop("label_smoothing"), "label smoothing")
    return graph.node("SoftmaxCrossEntropyLoss", logits, target, **args)


def _reduce(kind: str, graph: Graph, x: Any, axes: tuple[int, ...], keepdims: bool) -> str:
    unmapped(not axes, "reduction over no axes")
    return graph.node(kind, x, graph.sizes(axes), keepdims=keepdims)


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
    along = graph.sizes(axis)
    return graph.node("CumSum", x, along, exclusive=exclusive, reverse=reverse)


def _norm(
    center: bool, graph: Graph, x: Array, gain: Array, bias: Any, axis: Axes, epsilon: float
) -> str:
    axes = norm_axes(x, gain, bias, axis)
    lacks(not axes or axes != list(range(axes[0], x.ndim)), "norm but over the last axes")
    epsilon = _as_attribute(epsilon, x)
    if center:
        return graph.node("LayerNormalization", x, gain, bias, axis=axes[0], epsilon=epsilon)
    y = graph.node("SimplifiedLayerNormalization", x, gain, axis=axes[0], epsilon=epsilon)
    return y if bias is None else graph.node("Add", y, bias)


def _batchnorm(
    graph: Graph, x: Array, mean: Array, var: Array, gamma: Any, beta: Any, axis: Axes, epsilon: Any
) -> str:
    unmapped(axis_indices(axis, x.ndim) != (1,), "batch norm but over axis 1")
    gamma = np.ones_like(mean) if gamma is None else gamma
    beta = _or_zeros(beta, mean)
    return graph.node(
        "BatchNormalization", x, gamma, beta, mean, var, epsilon=_as_attribute(epsilon, x)
    )


def _matmul(graph: Graph, a: Array, b: Array, alpha: float, **args: Any) -> str:
    unmapped(args["beta"] or args["transpose_result"], "product onto its output")
    (a, flip_a), (b, flip_b) = (
        _as_stored(a, args["transpose_a"]),
        _as_stored(b, args["transpose_b"]),
    )
    if (alpha, flip_a, flip_b) == (1, False, False):
        return graph.node("MatMul", a, b)
    flips = {"transA": flip_a, "transB": flip_b}
    return graph.node(
        "FusedMatMul", a, b, alpha=_as_attribute(alpha, a), domain="com.microsoft", **flips
    )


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
    return _over_channels(graph, window, x, layout, *constants)


def _over_channels(graph: Graph, window: Any, x: Array, layout: str, *constants: Any) -> str:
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


def _depthwise(graph: Graph, x: Array, w: Array, bias: Any, weight_format: str, **args: Any) -> str:
    w = arranged(w, weight_format, "io")
    grouped = w.reshape(w.shape[0] * w.shape[1], 1, *w.shape[2:])
    return _convolution(graph, x, grouped, bias, weight_format="oihw", groups=len(w), **args)


def _transposed(graph: Graph, x: Array, w: Array, bias: Any, padding: Any, **args: Any) -> str:
    lacks(not (x.size and w.size), "window over nothing")
    require_even_padding(padding, x.ndim - 2)
    constants = [
        arranged(w, args["weight_format"], "io"),
        *([] if bias is None else [bias.ravel()]),
    ]
    options = {"strides": args["stride"], "dilations": args["dilation"], "group": args["groups"]}
    options |= {"pads": padding * 2, "output_padding": args["output_padding"]}
    window = partial(graph.node, "ConvTranspose", **options)
    return _over_channels(graph, window, x, args["data_format"], *map(graph.constant, constants))


def _upsampling(graph: Graph, x: Array, scale: Any, data_format: str) -> str:
    scales = graph.constant((1, 1, *scale) if data_format == "nchw" else (1, *scale, 1), np.float32)
    options: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return graph.node("Resize", x, "", scales, **options)


def _pooling(kind: str, graph: Graph, x: Array, **args: Any) -> str:
    options = {"ceil_mode": args["ceil_mode"] and not isinstance(args["padding"], str)}
    if kind == "AveragePool":
        options["count_include_pad"] = counts_padding(**args)
    geometry = pool_geometry(x.shape, **args)
    return _windowed(graph, kind, x, at=geometry, layout=args["data_format"], **options)


def _attention(graph: Graph, q: Array, k: Array, v: Array, mask: Any, **args: Any) -> str:
    scoring, scale = scoring_of(q, k, **args), args["scale"]
    unmapped(scale is not None and scale <= 0, "attention with such a scale")
    graph.opset = _ATTENTION_OPSET
    options: Any = {} if scale is None else {"scale": _as_attribute(scale, q)}
    if scoring.softcap:
        options["softcap"] = _as_attribute(scoring.softcap, q)
    rows, keys = range(q.shape[2]), range(k.shape[2])
    causal = args["causal"] and scoring.last == 0 and scoring.first <= 1 - len(rows)
    is_masked = not causal and scoring.hides_any(rows, keys)
    unmapped(is_masked and mask is not None, "attention with a mask beside a window")
    if mask is not None:
        lacks(mask.dtype not in (np.bool_, q.dtype), "mask in another dtype than the queries'")
        # The library broadcasts a mask over the batch and the heads alone.
        mask = np.broadcast_to(mask, np.broadcast_shapes(mask.shape, (1, 1, len(rows), len(keys))))
    seen = graph.constant(scoring.seen(rows, keys)) if is_masked else mask
    return graph.node("Attention", q, k, v, seen, is_causal=causal, **options)


_BUILDERS: dict[str, Any] = {
    **moves.BUILDERS,
    **recurrent.BUILDERS,
    **images.BUILDERS,
    **{name: partial(_one_node, kind) for name, kind in spellings(_ONE_NODE).items()},
    **{name: partial(_reduction, kind) for name, kind in spellings(_REDUCTIONS).items()},
    **{f"conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{f"maxpool{rank}d": partial(_pooling, "MaxPool") for rank in (1, 2, 3)},
    **{f"avgpool{rank}d": partial(_pooling, "AveragePool") for rank in (1, 2, 3)},
    "conv2d_winograd": as_direct(_convolution),
    "attention": _attention,
    **{f"deconv{rank}d": _transposed for rank in (1, 2, 3)},
    "depthwise_conv2d": _depthwise,
    "upsampling2d": _upsampling,
    "group_norm": lambda graph, x, gain, bias, groups, epsilon: graph.node(
        "GroupNormalization",
        x,
        gain,
        _or_zeros(bias, gain),
        num_groups=groups,
        epsilon=_as_attribute(epsilon, x),
    ),
    "cross_entropy": _cross_entropy,
    "not_equals": lambda graph, x, y: graph.node("Not", graph.node("Equal", x, y)),
    "rsqrt": lambda graph, x: graph.node("Reciprocal", graph.node("Sqrt", x)),
    "square": lambda graph, x: graph.node("Mul", x, x),
    "fmod": _remainder,
    "truncatediv": partial(_integer_division, "Div"),
    "floormod": partial(_integer_division, "Mod"),
    "rope": _rope,
    "lrn": _local_response,
    "quantized_matmul": _quantized_matmul,
    "elu": lambda graph, x, alpha: graph.node("Elu", x, alpha=_as_attribute(alpha, x)),
    "lrelu": lambda graph, x, alpha: graph.node("LeakyRelu", x, alpha=_as_attribute(alpha, x)),
    "hardsigmoid": lambda graph, x, divisor: graph.node("HardSigmoid", x, alpha=1 / divisor),
    "clipbyvalue": _clip,
    "relu6": lambda graph, x, cutoff: _clip(graph, x, cutoff, 6),
    "hardtanh": lambda graph, x: _clip(graph, x, -1, 1),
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
    "xw_plus_b": lambda graph, x, w, bias, transpose_w: graph.node(
        "Gemm", x, w, bias.reshape(-1), transB=transpose_w
    ),
    "matmul_integer": _matmul_integer,
    "matrix_determinant": partial(_one_node, "Det"),
    "cast": Graph.cast,
    "quantize": _quantize,
    "dequantize": lambda graph, x, scale, zero_point: graph.node(
        "DequantizeLinear",
        x,
        graph.constant(scale, np.float32),
        graph.constant(zero_point, x.dtype),
    ),
}
RECIPES: Recipes = {name: Staged(build) for name, build in _BUILDERS.items()}
