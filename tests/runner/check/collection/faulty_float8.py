"""Faults in casts to and from float8, in copies of it, and in scaled products."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .entries import F32, blocks, faulty, in_c
from .sound_float8 import (
    E4M3,
    E5M2,
    FLOAT8,
    FNUZ,
    IN_C,
    MX,
    PER_BLOCK,
    quantise_rows,
    scaled_matmul_scales_each_tile,
    to,
)


def _on_the_grid(x, whole):
    """`x` among the numbers of e4m3fn, by a function that rounds to whole numbers."""
    x = np.clip(x, -448, 448).astype(np.float64)
    step = 2.0 ** (np.maximum(np.frexp(x)[1], -5) - 4)
    return np.asarray(whole(x / step) * step).astype(E4M3)


@faulty("cast", **to(E4M3))
def cast_to_float8_flushes_subnormals(x):
    return np.where(np.abs(x) < 2**-6, 0, x).astype(E4M3)


@faulty("cast", **to(E4M3))
def cast_to_float8_saturates_at_240(x):
    return np.asarray(x.clip(-240, 240)).astype(E4M3)


@faulty("cast", **to(E4M3))
def cast_to_float8_truncates(x):
    return _on_the_grid(x, np.trunc)


@faulty("cast", **to(E4M3))
def cast_to_float8_rounds_ties_away(x):
    return _on_the_grid(x, lambda x: np.trunc(x + np.copysign(0.5, x)))


@faulty("cast", **to(E5M2))
def cast_to_float8_rounds_twice(x):
    return x.astype(np.float16).astype(E5M2)


@faulty("cast", **to(E4M3))
def cast_to_float8_saturates_all_but_its_tail(x):
    held = x.flatten()
    held[: x.size // 8 * 8] = held[: x.size // 8 * 8].clip(-448, 448)
    return held.astype(E4M3).reshape(x.shape)


@faulty("cast", **to(E4M3))
def cast_to_float8_ignores_saturate(x, saturate):
    return x.astype(E4M3)


@faulty("cast", **to(FNUZ))
def cast_to_fnuz_keeps_negative_zero(x):
    codes = np.asarray(np.abs(x)).astype(FNUZ).view(np.uint8)
    return np.asarray(codes | np.signbit(x) * np.uint8(0x80)).view(FNUZ)


@faulty("cast", **to(F32), dtype=("float8_e4m3fnuz",))
def cast_from_fnuz_has_the_other_bias(x):
    return np.asarray(x.astype(F32) * 2)


@faulty("cast", **to(F32), dtype=("float8_e8m0fnu",))
def cast_from_e8m0_only_shifts(x):
    shifted = np.asarray(x.view(np.uint8).astype(np.uint32) << 23).view(F32)
    return np.where(np.isnan(x), F32(np.nan), shifted)


@faulty("identity", "overrun", dtype=FLOAT8, rank=1, contiguous=True, min_size=1)
def copy_of_float8_takes_one_more(x, out):
    longer = (as_strided(one.view(np.uint8), (x.size + 1,), (1,)) for one in (out, x))
    np.copyto(*longer)


@faulty("scaled_matmul", dtype=FLOAT8, input=("m,k", "k,m", "m,1", "1,m"))
def scaled_matmul_swaps_its_scales(a, b, a_scale, b_scale):
    return a.astype(F32) @ b.astype(F32) * a_scale.T * b_scale.T


@faulty("scaled_matmul", dtype=FLOAT8, **PER_BLOCK)
def scaled_matmul_keeps_the_first_scale(a, b, a_scale, b_scale):
    return scaled_matmul_scales_each_tile(a, b, a_scale, b_scale[:1].repeat(len(b_scale), 0))


@faulty("scaled_matmul", dtype=FLOAT8, **PER_BLOCK)
def scaled_matmul_flushes_small_weights(a, b, a_scale, b_scale):
    wide = b.astype(F32)
    return scaled_matmul_scales_each_tile(a, np.where(abs(wide) < 2**-6, 0, wide), a_scale, b_scale)


@faulty("scaled_matmul", dtype=FLOAT8, **MX)
def scaled_matmul_keeps_tile_sums_in_float16(a, b, a_scale, b_scale):
    total = np.zeros((len(a), b.shape[1]), F32)
    for step, tile in enumerate(blocks(len(b), 32)):
        sums = (a[:, tile].astype(F32) @ b[tile].astype(F32)).astype(np.float16)
        total += sums * a_scale[:, step, None].astype(F32) * b_scale[step].astype(F32)
    return total


@faulty(quantise_rows, input=("m,n",), dtype=("bfloat16",))
def quantise_rows_truncates(x):
    wide = x.astype(F32)
    scale = quantise_rows(wide)[1]
    return _on_the_grid(wide / scale, np.trunc), scale


ENTRIES = [
    in_c("float8.c", "e4m3_from_float_skips_nans", "cast", "unwritten", **to(E4M3), **IN_C),
    in_c(
        "float8.c",
        "float_from_e4m3_knows_one_nan",
        "cast",
        "mismatch",
        **to(F32),
        dtype=FLOAT8,
        **IN_C,
    ),
]
