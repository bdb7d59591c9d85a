"""Casts between the dtypes, as `dtypes.convert` defines them. Narrow floats travel as bits."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda import float8
from nd4py.core.backends.cuda.primitives import (
    device_function,
    float_from_half,
    half_from_float,
    round_down,
    round_up,
)

Convert = Callable[[Any], Any]


def stored_dtype(dtype: DType) -> DType:
    """The type of a memory cell."""
    return dtypes.RECORDS[dtype].bits if dtypes.is_narrow(dtype) or dtype.kind == "b" else dtype


@cache
def decoder(dtype: DType, reads: DType) -> Convert:
    """From a cell to a number of type `reads`, which is float32 if that is a half type."""
    number = dtypes.working_dtype(reads).type
    if dtype == dtypes.FLOAT16:
        return device_function(lambda cell: number(float_from_half(cell)))
    if dtype == dtypes.BFLOAT16:
        return device_function(lambda cell: number(_float_from_bfloat16(cell)))
    if dtypes.is_float8(dtype):
        decode = float8.decoder(dtype)
        return device_function(lambda cell: number(decode(cell)))
    if dtype == dtypes.BOOL:
        return device_function(lambda cell: number(cell != 0))
    return number


@cache
def encoder(source: DType, dtype: DType) -> Convert:
    """From a number of type `source` to a cell of `dtype`."""
    if dtype == dtypes.BOOL:
        zero = source.type(0)
        return device_function(lambda value: np.uint8(value != zero))
    if dtype == dtypes.FLOAT16:
        # An integer that float32 would round is beyond float16 anyway.
        wide = np.float64 if source == dtypes.FLOAT64 else np.float32
        return device_function(lambda value: half_from_float(wide(value)))
    if dtype == dtypes.BFLOAT16:
        return _rounding_once(source, _bfloat16_from_float)
    if dtypes.is_float8(dtype):
        return _rounding_once(source, float8.encoder(dtype))
    if source.kind == "f" and dtype.kind in "iu":
        return _saturating(source, dtype)
    return dtype.type


@cache
def rounding(dtype: DType) -> Convert:
    """Rounds a result in the working precision to what an array of `dtype` would hold."""
    working = dtypes.working_dtype(dtype)
    encode, decode = encoder(working, dtype), decoder(dtype, working)
    return device_function(lambda value: decode(encode(value)))


def _saturating(source: DType, dtype: DType) -> Convert:
    limits, number = np.iinfo(dtype), dtype.type
    least, most = number(limits.min), number(limits.max)
    below, above = source.type(limits.min), source.type(limits.max + 1)

    def saturate(value: Any) -> Any:
        if value != value:
            return number(0)
        return least if value <= below else most if value >= above else number(value)

    return device_function(saturate)


def _rounding_once(source: DType, from_float: Convert) -> Convert:
    if source == dtypes.FLOAT32:
        return from_float
    wide = {"f": np.float64, "u": np.uint64}.get(source.kind, np.int64)

    def narrow(value: Any) -> Any:
        # Of the two float32 neighbours, the odd one rounds again as the value itself would.
        down, up = round_down(wide(value)), round_up(wide(value))
        return from_float(down if np.float32(down).view(np.uint32) & 1 else up)

    return device_function(narrow)


@device_function
def _float_from_bfloat16(cell: Any) -> Any:
    return np.uint32(np.uint32(cell) << 16).view(np.float32)


@device_function
def _bfloat16_from_float(value: Any) -> Any:
    bits = np.float32(value).view(np.uint32)
    if value != value:
        return np.uint16(bits >> 16 | 0x40)
    return np.uint16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
