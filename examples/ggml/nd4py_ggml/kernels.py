"""For each op, how to build it in a ggml graph, and what is declared of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nd4py_ggml.graph import FORMATS, TYPES, require

F32, F32_F16 = ["float32"], ["float32", "float16"]
FLOATS = [*F32_F16, "bfloat16"]
MAX, AVERAGE = 0, 1
# Nearly every kernel walks dense rows, and ggml gives each result a dense tensor of its own.
USUAL = {"dtype": F32, "layouts": ["rows"], "out_layouts": ["c"], "min_size": 1}
ALONG_ROWS = {"axis": -1}


class Kernel(NamedTuple):
    build: Callable
    """Gets the graph, the op's inputs and its arguments, and returns the result's tensor."""
    declared: dict


def kernel(build, **declared):
    return Kernel(build, USUAL | declared)


def plain(name, **declared):
    """One function of ggml, which takes the inputs and none of the op's arguments."""
    return kernel(lambda graph, *inputs, **args: getattr(graph, name)(*inputs), **declared)


def binary(name):
    def build(graph, x, y):
        require(np.broadcast_shapes(x.shape, y.shape) == x.shape, "a first input of the full shape")
        require(x.dtype == y.dtype, "inputs of one dtype")
        return getattr(graph, name)(x, y)

    return kernel(build, dtype=FLOATS)


def gelu(graph, x, approximate):
    return graph.gelu(x) if approximate else graph.gelu_erf(x)


def swiglu(graph, gate, x):
    require((gate.shape, gate.dtype) == (x.shape, x.dtype), "inputs of one shape and dtype")
    return graph.swiglu_split(gate, x)


def norm(name):
    def build(graph, x, gain, bias, epsilon, **args):
        fits = all(one is None or one.shape == x.shape[-1:] for one in (gain, bias))
        require(fits, "a gain and a bias for each column")
        scaled = graph.mul(getattr(graph, name)(x, epsilon), gain)
        return scaled if bias is None else graph.add(scaled, bias)

    return kernel(build, args=ALONG_ROWS | {"gain_axis": None})


def matmul(graph, a, b, **args):
    """ggml's own product is `a @ b.T`, with the weights first."""
    require(a.ndim == b.ndim > 1 and a.shape[:-2] == b.shape[:-2], "matrices in equal batches")
    require(all(one.strides[-2] >= one.strides[-1] for one in (a, b)), "rows that lie apart")
    return graph.mul_mat(b, a)


def pool(kind, **declared):
    def build(graph, x, kernel, stride, padding, **args):
        require(not isinstance(padding, str) and len(padding) == 2, "even padding")
        return graph.pool_2d(x, kind, *kernel[::-1], *stride[::-1], *map(float, padding[::-1]))

    fixed = {"dilation": (1, 1), "data_format": "nchw", "ceil_mode": False}
    return kernel(build, **declared | {"args": fixed | declared.get("args", {})})


def conv2d(graph, x, w, bias, stride, padding, dilation, **args):
    require(not isinstance(padding, str) and len(padding) == 2, "even padding")
    y = graph.conv_2d_direct(w, x, *stride[::-1], *padding[::-1], *dilation[::-1])
    return y if bias is None else graph.add(y, bias.reshape(-1, 1, 1))


def concat(graph, arrays, axis):
    result, *others = arrays
    rank = result.ndim
    require(rank and len({(one.ndim, one.dtype) for one in arrays}) == 1, "one rank and dtype")
    for array in others:
        result = graph.concat(result, array, rank - 1 - axis % rank)
    return result if others else graph.cont(result)


def embedding(graph, table, indices):
    require(indices.ndim == 1 and (indices >= 0).all(), "a vector of indices from 0 up")
    return graph.get_rows(table, indices.astype(np.int32))


def cast(graph, x, dtype):
    require(dtype in FLOATS, "a float to cast to")
    return graph.cast(x, TYPES[dtype])


def quantize_blocks(graph, x, format):
    require(format in FORMATS, "one of its own formats")
    return graph.cast(x, FORMATS[format])


def dequantize_blocks(graph, packed, format):
    return graph.cast(graph.tensor(packed, format), TYPES["float32"])


def matmul_blocks(graph, x, packed, format):
    require(all(one.strides[0] >= one.strides[1] for one in (x, packed)), "rows that lie apart")
    return graph.mul_mat(graph.tensor(packed, format), x)


KERNELS = {
    **{name: plain(name, dtype=FLOATS) for name in ("abs", "neg", "exp", "log", "sqrt", "sin")},
    **{name: plain(name, dtype=FLOATS) for name in ("cos", "tanh", "sigmoid", "floor", "ceil")},
    "square": plain("sqr", dtype=FLOATS),
    "expm1": plain("expm1"),
    # It takes log(1 + exp(x)), which is 0 far below zero.
    "softplus": plain("softplus", allow={"atol": 2**-23}),
    "elu": plain("elu", args={"alpha": 1.0}),
    "silu": plain("silu", dtype=F32_F16),
    # Its comparison takes NaN for a negative number.
    "relu": plain("relu", dtype=FLOATS, args={"cutoff": 0.0}, finite=True),
    # The tanh form looks x up in a table of float16.
    "gelu": kernel(gelu, dtype=F32_F16, allow={"rtol": 2**-9, "atol": 2**-12}),
    "swiglu": kernel(swiglu, layouts=["c"]),
    "add": binary("add"),
    "subtract": binary("sub"),
    "multiply": binary("mul"),
    "realdiv": binary("div"),
    "softmax": plain("soft_max", layouts=["c"], args=ALONG_ROWS),
    "reduce_sum": plain("sum_rows", args=ALONG_ROWS),
    "reduce_mean": plain("mean", args=ALONG_ROWS),
    "cumsum": plain("cumsum", args=ALONG_ROWS | {"exclusive": False, "reverse": False}),
    "argmax": plain("argmax", rank=2, args=ALONG_ROWS | {"dtype": "int32"}, finite=True),
    "layer_norm": norm("norm"),
    "rms_norm": norm("rms_norm"),
    "matmul": kernel(
        matmul,
        args={"alpha": 1.0, "beta": 0.0, "transpose_a": False, "transpose_b": True}
        | {"transpose_result": False},
    ),
    "quantize_blocks": kernel(quantize_blocks),
    "dequantize_blocks": kernel(dequantize_blocks, dtype=["uint8"]),
    # It quantises x by block too, and multiplies the codes.
    "matmul_blocks": kernel(matmul_blocks, precision="int8"),
    "maxpool2d": pool(MAX, finite=True),
    "avgpool2d": pool(AVERAGE, args={"count_include_pad": True}),
    "conv2d": kernel(
        conv2d, layouts=["c"], args={"data_format": "nchw", "weight_format": "oihw", "groups": 1}
    ),
    "concat": kernel(concat, dtype=FLOATS, layouts=["forward"]),
    "embedding": kernel(embedding),
    "reorder": plain("cont", dtype=FLOATS, layouts=["forward"]),
    "cast": kernel(cast, dtype=FLOATS, layouts=["forward"]),
}
