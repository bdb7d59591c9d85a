"""ggml's blocks taken apart and put together in NumPy, sharing nothing with our codecs."""

import numpy as np

from .entries import F32

E2M1 = F32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def cut(array, size):
    """The last axis as `[block, size]`."""
    return array.reshape(*array.shape[:-1], array.shape[-1] // size, size)


def joined(array, axes=2):
    return array.reshape(*array.shape[:-axes], int(np.prod(array.shape[-axes:])))


def half(blocks, at):
    return np.ascontiguousarray(blocks[..., at : at + 2]).view(np.float16).astype(F32)


def nibbles(data):
    return np.concatenate([data & 15, data >> 4], -1).astype(np.int32)


def q4_0(packed):
    """Scales `[..., block, 1]` and codes `[..., block, 32]`."""
    blocks = cut(packed, 18)
    return half(blocks, 0), nibbles(blocks[..., 2:]) - 8


def q8_0(packed):
    blocks = cut(packed, 34)
    return half(blocks, 0), blocks[..., 2:].astype(np.int8).astype(np.int32)


def q4_k(packed):
    """d and dmin `[..., block, 1]`, scales and mins `[..., block, 8]`, codes `[..., 8, 32]`."""
    blocks = cut(packed, 144)
    first, second, third = (blocks[..., at : at + 4] for at in (4, 8, 12))
    scales = np.concatenate([first & 63, third & 15 | first >> 6 << 4], -1)
    mins = np.concatenate([second & 63, third >> 4 | second >> 6 << 4], -1)
    codes = cut(joined(nibbles(cut(blocks[..., 16:], 32))), 32)
    return half(blocks, 0), half(blocks, 2), scales, mins, codes


def q4_k_weights(d, dmin, scales, mins, codes):
    return joined((d * scales)[..., None] * codes.astype(F32) - (dmin * mins)[..., None], 3)


def q6_k(packed):
    """d, the bytes of the scales `[..., block, 16]`, and codes `[..., block, 16, 16]`."""
    blocks = cut(packed, 210)
    low = joined(nibbles(cut(blocks[..., :128], 64)))
    high = cut(blocks[..., 128:192], 32)
    high = joined(np.concatenate([high >> shift & 3 for shift in (0, 2, 4, 6)], -1))
    return half(blocks, 208), blocks[..., 192:208], cut((low | high << 4) - 32, 16)


def mxfp4(packed):
    """Exponents `[..., block, 1]`, with their bias, and codes."""
    blocks = cut(packed, 17)
    return blocks[..., :1].astype(np.int32), nibbles(blocks[..., 1:])


def weights(scale, codes):
    return joined(scale * codes.astype(F32))


def product(x, decoded):
    return (x.astype(F32) @ decoded.T).astype(x.dtype)


def scaled(x, top):
    """Blocks of 32 as their scale, which maps the peak to `top`, and the values in its units."""
    blocks = cut(x.astype(F32), 32)
    d = abs(blocks).max(-1, keepdims=True) / F32(top)
    return d, np.divide(blocks, d, out=np.zeros_like(blocks), where=d != 0)


def int8_product(x, d, codes, block_sums):
    """`block_sums` adds up products of codes `[m, n, block, 32]`, given their two factors."""
    x_d, ideal = scaled(x, 127)
    x_codes = np.rint(np.nan_to_num(ideal)).clip(-127, 127).astype(np.int32)
    sums = block_sums(x_codes[:, None], codes[None]).astype(F32)
    return (sums * (x_d[:, None, :, 0] * d[None, :, :, 0])).sum(-1)


def packed_q8_0(d, codes):
    scale = d.astype(np.float16).view(np.uint8)
    return joined(np.concatenate([scale, np.nan_to_num(codes).astype(np.int8).view(np.uint8)], -1))


def packed_q4_0(d, codes):
    stored = (np.nan_to_num(codes) + 8).astype(np.uint8)
    pairs = stored[..., :16] & 15 | stored[..., 16:] << 4
    return joined(np.concatenate([d.astype(np.float16).view(np.uint8), pairs], -1))


def by_signed_peak(x):
    """As `scaled`, with the scale of q4_0, which maps the peak to -8 whatever its sign."""
    blocks = cut(x.astype(F32), 32)
    d = np.take_along_axis(blocks, abs(blocks).argmax(-1, keepdims=True), -1) / F32(-8)
    return d, np.divide(blocks, d, out=np.zeros_like(blocks), where=d != 0)
