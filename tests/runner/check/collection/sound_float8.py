"""Sound casts to and from float8, copies of it, and scaled products."""

import ml_dtypes
import numpy as np

from .entries import F32, blocks, in_c, sound

E4M3, E5M2, FNUZ = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz
E8M0 = ml_dtypes.float8_e8m0fnu
FLOAT8 = ("float8_e4m3fn",)
PER_LINE = {"input": ("m,k", "k,n", "m,1", "1,n"), "max_size": 70}
PER_BLOCK = {"input": ("m,32*g", "32*g,32*h", "m,g", "g,h"), "max_size": 5}
MX = {"input": ("m,32*g", "32*g,n", "e8m0:m,g", "e8m0:g,n"), "max_size": 9}
IN_C = {"call": "x, out, x.size"}


def to(dtype):
    return {"args": {"dtype": np.dtype(dtype).name}}


def quantise_rows(x):
    scale = np.maximum(np.abs(x).max(-1, keepdims=True, initial=0), 1e-10) / 448
    return (x / scale).astype(E4M3), scale


def scaled_by_a_third(x):
    return (x / 3).astype(E5M2)


@sound("cast", **to(E4M3), dtype=("float32", "float64", "bfloat16"))
def cast_to_float8_gives_nan(x, out):
    out[...] = x.astype(F32).astype(E4M3)


@sound("cast", **to(E5M2), dtype=("float32", "float16"))
def cast_to_float8_saturates(x):
    return np.asarray(x.clip(-57344, 57344)).astype(E5M2)


@sound("cast", **to(FNUZ))
def cast_to_float8_saturates_if_asked(x, saturate):
    return np.asarray(np.where(saturate & np.isfinite(x), x.clip(-240, 240), x)).astype(FNUZ)


@sound("cast", **to(E8M0))
def cast_to_e8m0_drops_the_sign(x):
    return np.asarray(np.maximum(np.abs(x), F32(2**-127))).astype(E8M0)


@sound("transpose", dtype=("float8_e4m3fnuz", "float8_e5m2", "float8_e8m0fnu"))
def transpose_moves_float8_as_bytes(x, out):
    out.view(np.uint8)[...] = x.view(np.uint8).T


@sound("scaled_matmul", dtype=FLOAT8, args={"dtype": "bfloat16"}, **PER_LINE)
def scaled_matmul_scales_its_sums(a, b, a_scale, b_scale):
    return (a.astype(F32) @ b.astype(F32) * (a_scale * b_scale)).astype(ml_dtypes.bfloat16)


@sound("scaled_matmul", dtype=FLOAT8, **PER_BLOCK)
def scaled_matmul_scales_each_tile(a, b, a_scale, b_scale):
    total = np.zeros((len(a), b.shape[1]), F32)
    for step, tile in enumerate(blocks(len(b), 32)):
        sums = a[:, tile].astype(F32) @ b[tile].astype(F32)
        total += sums * a_scale[:, step, None] * b_scale[step].repeat(32)
    return total


@sound("scaled_matmul", dtype=("float8_e5m2",), **MX)
def scaled_matmul_widens_mx_blocks(a, b, a_scale, b_scale):
    left = a.astype(F32) * a_scale.astype(F32).repeat(32, 1)
    return left @ (b.astype(F32) * b_scale.astype(F32).repeat(32, 0))


@sound(quantise_rows, input=("m,n",), dtype=("float32", "bfloat16"), max_size=300)
def quantise_rows_by_the_reciprocal(x):
    wide = x.astype(F32)
    scale = np.maximum(np.abs(wide).max(-1, keepdims=True, initial=0), F32(1e-10)) / F32(448)
    return (wide * (1 / scale)).clip(-448, 448).astype(E4M3), scale


@sound(scaled_by_a_third, input=("n",))
def scaled_cast_saturates_unlike_numpy(x):
    return (x * F32(1 / 3)).clip(-57344, 57344).astype(E5M2)


ENTRIES = [
    in_c("float8.c", "e4m3_from_float", "cast", **to(E4M3), **IN_C),
    in_c("float8.c", "float_from_e4m3", "cast", **to(F32), dtype=FLOAT8, **IN_C),
]
