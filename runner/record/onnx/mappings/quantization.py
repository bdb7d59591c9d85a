"""Quantisation, and the products of quantised arrays."""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.runner.record.onnx.mappings.caller import (
    Caller,
    Mappings,
    along,
    dtype_of,
    number,
    part,
)
from nd4py.runner.record.onnx.mappings.elementwise import cast, in_whole_bytes

_BYTES = (dtypes.INT8, dtypes.UINT8)


def _spread(values: Array, x: Array, axis: int, block_size: int) -> Array:
    """Scales or zero points, shaped to broadcast against x."""
    if block_size:
        return part(np.repeat(values, block_size, axis), axis, 0, x.shape[axis])
    return values.reshape(()) if values.size == 1 else along(axis, x.ndim, values)


def _affine(scale: Array, zero_point: Any, dtype: DType) -> dict[str, Any]:
    zero = 0 if zero_point is None else number(zero_point)
    return {"scale": number(scale), "zero_point": zero, "dtype": dtype.name}


def _quantize(
    call: Caller,
    x: Array,
    scale: Array,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Array:
    stated = dtype_of(output_dtype) if output_dtype else dtypes.UINT8
    dtype = stated if zero_point is None else zero_point.dtype
    if scale.size == 1 and dtype in _BYTES:
        return call("quantize", x, **_affine(scale, zero_point, dtype))
    steps = call("divide", x, _spread(scale, x, axis, block_size))
    if dtype in dtypes.INTEGERS:
        steps = call("rint", steps)
    if zero_point is not None and zero_point.astype(np.float32).any():
        steps = call("add", steps, _spread(zero_point, x, axis, block_size).astype(steps.dtype))
    return cast(call, steps, dtype, saturate=saturate)


def _dequantize(
    call: Caller,
    x: Array,
    scale: Array,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    x = in_whole_bytes(x)
    if scale.size == 1 and x.dtype in _BYTES:
        return call("dequantize", x, **_affine(scale, zero_point, dtype))
    steps = call.cast(x, dtype)
    if zero_point is not None and zero_point.astype(np.float32).any():
        steps = call("subtract", steps, _spread(zero_point, x, axis, block_size).astype(dtype))
    return call("multiply", steps, _spread(scale, x, axis, block_size).astype(dtype))


def quantize_dynamically(call: Caller, x: Array) -> list[Array]:
    low, high = np.minimum(call("reduce_min", x), 0), np.maximum(call("reduce_max", x), 0)
    scale = np.asarray((high - low) / np.float32(255) or 1, np.float32)
    zero_point = np.asarray(np.rint(np.clip(-low / scale, 0, 255)), np.uint8)
    return [_quantize(call, x, scale, zero_point), scale, zero_point]


def zero_points(a: Array, a_zero: Any, b_zero: Any) -> list[Any]:
    """Our ops take that of `b` only after that of `a`."""
    return [np.zeros((), a.dtype) if a_zero is None and b_zero is not None else a_zero, b_zero]


def _matmul_integer(
    call: Caller, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None
) -> Array:
    return call("matmul_integer", a, b, *zero_points(a, a_zero, b_zero))


def _matmul_quantized(call: Caller, *inputs: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = inputs
    scales = (one.astype(np.float32) for one in (a_scale, b_scale))
    return _quantize(
        call, call("quantized_matmul", a, b, *scales, a_zero, b_zero), scale, zero_point
    )


MAPPINGS: Mappings = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": quantize_dynamically,
    "MatMulInteger": _matmul_integer,
    "QLinearMatMul": _matmul_quantized,
    "com.microsoft.QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
}
