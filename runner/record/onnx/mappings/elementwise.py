"""Arithmetic, comparisons, activations and casts."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.errors import require
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, dtype_of, like, number
from nd4py.runner.targets.peers.recipes import spellings

_SAME_CALL = """
    Abs Ceil Floor Neg Reciprocal Sqrt Exp Expm1 Log Log1p Erf Sign IsNaN Round=rint
    Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
    Relu Sigmoid Softplus Softsign HardSwish Mish PRelu
    Add Sub Mul Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not Where=select
    BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
"""
_SELU = 1.6732632423543772, 1.0507009873554805
_WIDENED = {
    **dict.fromkeys(("int2", "int4"), dtypes.INT8),
    **dict.fromkeys(("uint2", "uint4"), dtypes.UINT8),
    "float4_e2m1fn": dtypes.FLOAT16,
}


def _same_call(op: str, call: Caller, *inputs: Array) -> Array:
    return call(op, *inputs)


def _folded(op: str, call: Caller, *arrays: Array) -> Array:
    return reduce(partial(call, op), arrays)


def _mean(call: Caller, *arrays: Array) -> Array:
    return call("mergeavg", *np.broadcast_arrays(*arrays))


def _divide(call: Caller, x: Array, y: Array) -> Array:
    return call("divide" if dtypes.is_float(x.dtype) else "truncatediv", x, y)


def _power(call: Caller, x: Array, y: Array) -> Array:
    if y.size == 1 and y.ndim <= x.ndim and number(y) == 2:
        return call("square", x)
    if dtypes.is_float(x.dtype):
        return call("pow", x, like(x, y))
    return call.cast(call("pow", x, y), x.dtype)


def _shift(call: Caller, x: Array, y: Array, *, direction: str) -> Array:
    return call(f"{direction.lower()}_shift", x, y)


def _is_infinite(
    call: Caller, x: Array, *, detect_negative: int = 1, detect_positive: int = 1
) -> Array:
    if detect_negative and detect_positive:
        return call("isinf", x)
    sought = math.inf if detect_positive else -math.inf if detect_negative else math.nan
    return call("equals", x, like(x, sought))


def _clip(call: Caller, x: Array, min: Any = None, max: Any = None) -> Array:
    low, high = (
        -math.inf if min is None else number(min),
        math.inf if max is None else number(max),
    )
    if (low, high) == (0, 6):
        return call("relu6", x)
    return call("clipbyvalue", x, min=low if low < high else high, max=high)


def _selu(call: Caller, x: Array, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Array:
    if np.allclose((alpha, gamma), _SELU, rtol=2e-7, atol=0):
        return call("selu", x)
    return call.times(call("elu", x, alpha=alpha), gamma)


def _hard_sigmoid(call: Caller, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    if beta == 0.5 and 0 < alpha <= 1:
        return call("hardsigmoid", x, divisor=round(1 / alpha, 6))
    return _clip(call, call("add", call.times(x, alpha), like(x, beta)), 0, 1)


def swish(call: Caller, x: Array, *, alpha: float = 1.0) -> Array:
    if alpha == 1:
        return call("silu", x)
    return call("multiply", x, call("sigmoid", call.times(x, alpha)))


def _swiglu(call: Caller, gate: Array, x: Array, *, alpha: float = 1.0) -> Array:
    require(alpha == 1, "swiglu has no alpha")
    return call("swiglu", gate, x)


def in_whole_bytes(x: Array) -> Array:
    """We have no dtypes under a byte, so such weights are recorded in one that holds them."""
    return x.astype(_WIDENED.get(x.dtype.name, x.dtype), copy=False)


def cast(
    call: Caller, x: Array, dtype: DType, *, saturate: int = 1, round_mode: str = "up"
) -> Array:
    x = in_whole_bytes(x)
    if x.dtype == dtype or not dtype.name.startswith("float8"):
        return call.cast(x, dtype)
    if "e8m0" in dtype.name:  # It holds only powers of two, and ours takes the nearest.
        rounding = {"up": "ceil", "down": "floor"}.get(round_mode)
        x = (
            call("exp2", call(rounding, call("log2", call.cast(x, dtypes.FLOAT64))))
            if rounding
            else x
        )
    return call("cast", x, dtype=dtype.name, saturate=bool(saturate))


MAPPINGS: Mappings = {
    **{kind: partial(_same_call, op) for kind, op in spellings(_SAME_CALL).items()},
    "Sum": partial(_folded, "add"),
    "Max": partial(_folded, "maximum"),
    "Min": partial(_folded, "minimum"),
    "Mean": _mean,
    "Div": _divide,
    "Mod": lambda call, x, y, *, fmod=0: call("fmod" if fmod else "floormod", x, y),
    "Pow": _power,
    "BitShift": _shift,
    "IsInf": _is_infinite,
    "Clip": _clip,
    "Elu": lambda call, x, *, alpha=1.0: call("elu", x, alpha=alpha),
    "Selu": _selu,
    "LeakyRelu": lambda call, x, *, alpha=0.01: call("lrelu", x, alpha=alpha),
    "ThresholdedRelu": lambda call, x, *, alpha=1.0: call("thresholdedrelu", x, threshold=alpha),
    "HardSigmoid": _hard_sigmoid,
    "Gelu": lambda call, x, *, approximate="none": call(
        "gelu", x, approximate=approximate == "tanh"
    ),
    "Swish": swish,
    "SwiGLU": _swiglu,
    "Cast": lambda call, x, *, to, **options: cast(call, x, dtype_of(to), **options),
    "CastLike": lambda call, x, other, **options: cast(call, x, other.dtype, **options),
    "BitCast": lambda call, x, *, to: call("bitcast", x, dtype=dtype_of(to).name),
}
