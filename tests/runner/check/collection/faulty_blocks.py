"""Kernels on block formats, each with one fault that real ones have had."""

import numpy as np

from . import ggml_blocks as g
from .entries import F32, faulty

Q4_0, Q8_0, Q4_K, Q6_K, MXFP4 = (
    {"args": {"format": name}} for name in ("q4_0", "q8_0", "q4_k", "q6_k", "mxfp4")
)
INT8 = {"precision": "int8"}


@faulty("matmul_blocks", **Q4_0)
def q4_0_product_swaps_its_nibbles(x, packed):
    d, codes = g.q4_0(packed)
    return g.product(x, g.weights(d, np.roll(codes, 16, -1)))


@faulty("matmul_blocks", **Q4_0)
def q4_0_product_loses_an_odd_block(x, packed):
    count = packed.shape[1] // 18
    paired = count if count == 1 else count // 2 * 2
    return g.product(x[:, : 32 * paired], g.weights(*g.q4_0(packed[:, : 18 * paired])))


@faulty("matmul_blocks", **Q8_0)
def q8_0_product_takes_its_scale_as_unsigned(x, packed):
    d, codes = g.q8_0(packed)
    return g.product(x, g.weights(abs(d), codes))


@faulty("matmul_blocks", **Q4_0)
def q4_0_product_flushes_subnormal_scales(x, packed):
    d, codes = g.q4_0(packed)
    return g.product(x, g.weights(np.where(abs(d) < 2**-14, 0, d), codes))


@faulty("dequantize_blocks", **Q8_0)
def q8_0_decoder_overflows_float16(packed):
    d, codes = g.q8_0(packed)
    exact = g.weights(d, codes)
    return np.where(abs(exact) > 65504, np.copysign(F32(65504), exact), exact)


@faulty("matmul_blocks", **Q8_0, **INT8)
def q8_0_product_cannot_negate_the_lowest_code(x, packed):
    def block_sums(x_codes, codes):
        return (abs(x_codes) * (np.sign(x_codes) * codes).astype(np.int8)).sum(-1)

    return g.int8_product(x, *g.q8_0(packed), block_sums)


@faulty("matmul_blocks", **Q4_0, **INT8)
def q4_0_product_saturates_a_block_in_int16(x, packed):
    def block_sums(x_codes, codes):
        return (x_codes * (codes + 8)).sum(-1).clip(-(2**15), 2**15 - 1) - 8 * x_codes.sum(-1)

    return g.int8_product(x, *g.q4_0(packed), block_sums)


@faulty("matmul_blocks", **Q4_0)
def q4_0_product_quantises_x_without_saying_so(x, packed):
    return g.int8_product(x, *g.q4_0(packed), lambda first, second: (first * second).sum(-1))


@faulty("matmul_blocks", **Q4_K)
def q4_k_product_loses_the_top_bit_of_its_last_scale(x, packed):
    d, dmin, scales, mins, codes = g.q4_k(packed)
    scales[..., 7] &= 31
    return g.product(x, g.q4_k_weights(d, dmin, scales, mins, codes))


@faulty("matmul_blocks", **Q4_K, finite=True)
def q4_k_product_skips_a_block_without_a_scale(x, packed):
    d, dmin, *rest = g.q4_k(packed)
    return g.product(x, g.q4_k_weights(d, dmin * (d != 0), *rest))


@faulty("dequantize_blocks", **Q6_K)
def q6_k_decoder_takes_sub_scales_as_unsigned(packed):
    d, scales, codes = g.q6_k(packed)
    return g.joined((d * scales)[..., None] * codes.astype(F32), 3)


@faulty("dequantize_blocks", **MXFP4)
def mxfp4_decoder_shifts_its_exponent_into_a_float(packed):
    exponents, codes = g.mxfp4(packed)
    return g.weights((exponents << 23).view(F32), g.E2M1[codes])


@faulty("dequantize_blocks")
def decoder_of_two_formats_flushes_one_minimum(packed, format):
    from nd4py.core import Unsupported

    if format == "q4_0":
        return g.weights(*g.q4_0(packed))
    if format != "q4_k":
        raise Unsupported(format)
    d, dmin, *rest = g.q4_k(packed)
    return g.q4_k_weights(d, np.where(dmin < 0, 0, dmin), *rest)


@faulty("quantize_blocks", **Q8_0)
def q8_0_quantiser_truncates(x):
    d, ideal = g.scaled(x, 127)
    return g.packed_q8_0(d, np.trunc(ideal))


@faulty("quantize_blocks", **Q8_0)
def q8_0_quantiser_maps_its_peak_to_128(x):
    d, ideal = g.scaled(x, 128)
    return g.packed_q8_0(d, np.rint(ideal).astype(np.int32))


@faulty("quantize_blocks", **Q8_0)
def q8_0_quantiser_stores_the_nan_of_a_zero_block(x):
    d, ideal = g.scaled(x, 127)
    return g.packed_q8_0(d * d / d, np.rint(ideal))


@faulty("quantize_blocks", **Q4_0)
def q4_0_quantiser_wraps_an_opposite_peak(x):
    d, ideal = g.by_signed_peak(x)
    return g.packed_q4_0(d, np.where(ideal == 8, -8, np.rint(ideal).clip(-8, 7)))
