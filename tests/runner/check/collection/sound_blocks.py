"""Kernels on block formats that differ from the reference in every way that they may."""

from functools import partial

import numpy as np

from . import ggml_blocks as g
from .entries import F32, in_order, sound
from .faulty_blocks import INT8, MXFP4, Q4_0, Q4_K, Q6_K, Q8_0

# Their sizes count blocks, so the usual long axes would be dear.
short = partial(sound, max_size=520)


@short("matmul_blocks", **Q8_0, finite=True)
def q8_0_product_scales_the_sum_of_each_block(x, packed):
    d, codes = g.q8_0(packed)
    sums = np.einsum("mbk,nbk->mnb", g.cut(x, 32), codes.astype(F32))
    return in_order(sums * d[..., 0])


@short("matmul_blocks", **Q4_0, **INT8)
def q4_0_product_in_int8(x, packed):
    return g.int8_product(x, *g.q4_0(packed), lambda first, second: (first * second).sum(-1))


@short("matmul_blocks", **Q4_K, finite=True)
def q4_k_product_subtracts_its_minimums_apart(x, packed):
    d, dmin, scales, mins, codes = g.q4_k(packed)
    plain = g.joined((d * scales)[..., None] * codes.astype(F32), 3)
    return x @ plain.T - g.cut(x, 32).sum(-1) @ g.joined(dmin * mins).T


@short("dequantize_blocks", **Q6_K)
def q6_k_decoder_multiplies_its_integers_first(packed):
    d, scales, codes = g.q6_k(packed)
    return g.weights(d, g.joined(scales.astype(np.int8)[..., None] * codes))


@short("dequantize_blocks", **MXFP4)
def mxfp4_decoder_by_ldexp(packed):
    exponents, codes = g.mxfp4(packed)
    return g.joined(np.ldexp(g.E2M1[codes], exponents - 127))


@short("quantize_blocks", **Q8_0)
def q8_0_quantiser_rounds_to_even_under_a_negative_scale(x):
    d, ideal = g.scaled(x, 127)
    return g.packed_q8_0(-d, np.rint(-ideal))


@short("quantize_blocks", **Q4_0)
def q4_0_quantiser_fits_its_scale_by_least_squares(x):
    d, ideal = g.by_signed_peak(x)
    codes = np.rint(ideal).clip(-8, 7)
    fit = (ideal * codes).sum(-1, keepdims=True) / (codes**2).sum(-1, keepdims=True).clip(1)
    return g.packed_q4_0(d * fit, codes)
