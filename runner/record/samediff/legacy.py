"""ND4J's legacy ops, which a node names by a type and a number, as calls of its named ops."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_indices, reduced_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare.positional import WHOLE_ARRAY
from nd4py.core.errors import require
from nd4py.core.formats.samediff import Node
from nd4py.runner.targets.peers.recipes import spellings

Caller: TypeAlias = Callable[..., list[Array]]
"""Takes an op, its inputs, and ND4J's lists by name, or else `args`."""

_COMPARISONS = """0=equals 1=greater 2=less 4=greater_equal 6=not_equals 7=boolean_and 8=boolean_or
    9=boolean_xor 11=less_equal"""
_ARITHMETIC = "0=add 1=subtract 2=multiply 3=divide 4=reversedivide 5=reversesubtract"
# The numbers are those of libnd4j's legacy_ops.h. Its `round` takes ties away from zero, and its
# `remainder` is IEEE's, so neither is ours.
_NUMBERED = {
    "TRANSFORM_FLOAT": "1=sqrt 3=rsqrt",
    "TRANSFORM_SAME": """0=abs 1=sign 2=ones_as 3=neg 6=cube 7=one_minus 11=reciprocal 12=square
        15=identity 17=ceil 18=floor 19=clipbyvalue 21=identity""",
    "TRANSFORM_BOOL": "1=isinf 2=isnan 3=isfinite 7=boolean_not",
    "TRANSFORM_STRICT": """22=cos 23=exp 24=log 26=sigmoid 27=sin 28=softplus 29=tanh 30=acos
        31=asin 32=atan 33=hardtanh 34=softsign 36=hardsigmoid 37=rationaltanh 38=rectifiedtanh
        39=sinh 40=cosh 41=tan 42=selu 43=silu 44=log1p 45=erf 46=acosh 47=asinh 48=rint
        49=log_sigmoid 50=erfc 51=expm1 52=atanh 53=quick_gelu 55=gelu 57=mish""",
    "TRANSFORM_ANY": "0=identity",
    "REDUCE_FLOAT": """0=reduce_mean 2=reduce_norm1 3=reduce_norm2 4=reduce_norm_max
        7=reduce_sqnorm""",
    "REDUCE_SAME": """0=reduce_sum 1=reduce_max 2=reduce_min 3=reduce_prod 4=reduce_norm1
        5=reduce_norm_max""",
    "REDUCE_LONG": "0=count_nonzero",
    "REDUCE_BOOL": "0=reduce_any 1=reduce_all",
    "INDEX_REDUCE": "0=argmax 1=argmin 2=argamax 3=argamin",
    "SUMMARYSTATS": "0=reduce_variance 1=reduce_stdev",
    "REDUCE_3": "0=reduce_norm1 1=reduce_norm2 3=reduce_dot",
    "SCALAR": f"""{_ARITHMETIC} 6=maximum 7=elu 13=minimum 14=assign 15=mod 18=fmod 19=truncatediv
        20=floordiv 21=floormod 22=squaredsubtract 31=pow 35=lrelu 39=relu 40=relu6
        46=divide_no_nan 47=igamma 48=igammac""",
    "BROADCAST": f"""{_ARITHMETIC} 6=assign 7=pow 13=minimum 14=maximum 17=squaredsubtract
        18=floormod 19=floordiv 22=mod 23=truncatediv 31=divide_no_nan 32=igamma 33=igammac""",
    "PAIRWISE": """0=add 1=assign 2=divide 3=multiply 4=pow 5=reversesubtract 6=subtract 7=maximum
        8=minimum 9=assign 10=axpy 11=reversedivide 15=fmod 17=truncatediv 18=floordiv 19=floormod
        20=squaredsubtract 23=mod 38=divide_no_nan 39=igamma 40=igammac""",
    **dict.fromkeys(("SCALAR_BOOL", "BROADCAST_BOOL", "PAIRWISE_BOOL"), _COMPARISONS),
}
_OPS = {kind: spellings(names) for kind, names in _NUMBERED.items()}
_SCALAR_IS_ARGUMENT = ("elu", "lrelu", "relu", "relu6")
_QUICK_GELU = 1.702


def is_elementwise(node: Node) -> bool:
    return node.op_type.startswith(("TRANSFORM", "SCALAR", "PAIRWISE", "BROADCAST"))


def run_legacy(call: Caller, node: Node, inputs: Sequence[Array]) -> list[Array]:
    op, kind = _OPS.get(node.op_type, {}).get(str(node.op_number), ""), node.op_type
    require(op, "")
    require(inputs, "it has no input")
    x = inputs[0]
    if not is_elementwise(node):
        return _reduce(call, op, node, inputs)
    if kind.startswith("SCALAR"):
        require(node.scalar is not None or inputs[1:], "it has no scalar")
        scalar = inputs[1] if node.scalar is None else np.array(node.scalar)
        if op in _SCALAR_IS_ARGUMENT:
            return call(op, x, targs=[float(one) for one in scalar.flat])
        return call(op, x, dtypes.convert(scalar, x.dtype))
    if kind.startswith("BROADCAST") and node.dimensions and inputs[1:]:
        along = axis_indices(node.dimensions, x.ndim)
        shape = [size if axis in along else 1 for axis, size in enumerate(x.shape)]
        require(inputs[1].size == np.prod(shape), f"y does not fit the axes {list(along)} of x")
        return call(op, x, inputs[1].reshape(shape))
    if op == "one_minus":
        return call("reversesubtract", x, np.ones((), x.dtype))
    if op == "quick_gelu":
        (scaled,) = call("multiply", x, dtypes.convert(_QUICK_GELU, x.dtype))
        return call("multiply", x, *call("sigmoid", scaled))
    if op == "gelu":
        return call(op, x, args={"approximate": True})
    return call(op, *inputs, targs=node.targs if op in ("clipbyvalue", "axpy") else ())


def _reduce(call: Caller, op: str, node: Node, inputs: Sequence[Array]) -> list[Array]:
    count = 2 if node.op_type == "REDUCE_3" else 1
    arrays, given = inputs[:count], inputs[count:]
    listed: Shape = tuple(given[0].ravel().tolist()) if given else node.dimensions
    axes = () if WHOLE_ARRAY in listed else listed
    if count == 2 and op != "reduce_dot":
        arrays = call("subtract", *arrays)
    keeps = any(node.bargs[:1])
    # A file does not say whether a variance is unbiased, and ND4J loads it as one that is.
    flags = [keeps, True] if node.op_type == "SUMMARYSTATS" else [True] * keeps
    (result,) = call(op, *arrays, iargs=axes, bargs=flags)
    return [result.reshape(reduced_shape(arrays[0].shape, axes or None, keeps))]
