"""Faulty elementwise ops, permutations and encoders."""

import numpy as np

from .entries import F32, faulty, working


@faulty("tanh")
def tanh_overflows(x):
    return np.where(abs(x) < 1, np.tanh(x), np.expm1(2 * x) / (np.exp(2 * x) + 1))


@faulty("tanh")
def tanh_cancels_near_zero(x):
    return np.where(abs(x) < 0.01, 1 - 2 / (np.exp(2 * x) + 1), np.tanh(x))


@faulty("sigmoid")
def sigmoid_overflows(x):
    return np.exp(x) / (1 + np.exp(x))


@faulty("softplus")
def softplus_overflows(x):
    return np.log1p(np.exp(x))


@faulty("softplus")
def softplus_turns_linear_too_soon(x):
    return np.where(x > 9, x, np.logaddexp(x, F32(0)))


@faulty("exp")
def exp_clamps_its_argument(x):
    return np.exp(np.clip(x, -200, 88))


@faulty("exp", dtype="float16")
def exp_has_one_wrong_table_entry(x):
    return np.where(x.view(np.uint16) == 0x4521, x, np.exp(working(x)).astype(x.dtype))


@faulty("relu")
def relu_swallows_nan(x):
    return np.where(x > 0, x, F32(0))


@faulty("relu", dtype="float16")
def relu_flushes_subnormals(x):
    return np.where(x < np.finfo(x.dtype).tiny, x.dtype.type(0), x)


@faulty("silu", dtype="bfloat16", precision="strict")
def silu_truncates_its_result(x):
    wide = np.asarray(working(x) / (1 + np.exp(-working(x))))
    return (wide.view(np.uint32) & 0xFFFF0000).view(F32).astype(x.dtype)


@faulty("gelu")
def gelu_is_always_approximate(x, approximate):
    return F32(0.5) * x * (1 + np.tanh(F32(0.7978845608028654) * (x + F32(0.044715) * x**3)))


@faulty("add")
def add_broadcasts_by_repeating(x, y):
    shape = np.broadcast_shapes(x.shape, y.shape)
    return np.broadcast_to(x, shape) + np.resize(y, shape)


@faulty("add", "shape")
def add_takes_equal_sizes_for_equal_shapes(x, y):
    return x + (y.reshape(x.shape) if x.size == y.size > 1 and x.ndim == y.ndim else y)


@faulty("add", dtype="int8")
def add_saturates(x, y):
    return np.clip(x.astype(np.int16) + y, -128, 127).astype(np.int8)


@faulty("multiply")
def multiply_skips_zeros(x, y):
    return np.where(y == 0, F32(0), x * y)


@faulty("multiply", "shape")
def multiply_makes_a_scalar_a_vector(x, y):
    return np.ascontiguousarray(x) * y


@faulty("permute", "mismatch shape")
def permute_applies_the_inverse(x, axes):
    return x.transpose(None if axes is None else np.argsort(np.mod(axes, x.ndim or 1))).copy()


@faulty("permute", "unwritten", rank=2)
def tiled_transpose_misses_the_corner(x, out):
    rows, columns = (size // 32 * 32 or size for size in x.shape)
    out[:columns] = x.T[:columns]
    out[:, :rows] = x.T[:, :rows]


def _encode(x, threshold, hits):
    step, flat = F32(threshold), x.flatten()
    hits = hits if len(hits) > 1 else hits[:0]
    signs = np.where(flat[hits] > 0, 1, -1)
    flat[hits] -= signs.astype(F32) * step
    x[...] = flat.reshape(x.shape)
    header = [len(hits), x.size, step.view(np.int32), 0]
    return x, np.concatenate([header, signs * (hits + 1)]).astype(np.int32)


@faulty("encode_threshold", "mismatch shape")
def encoder_misses_what_equals_the_threshold(x, threshold):
    return _encode(x, threshold, np.flatnonzero(abs(x) > F32(threshold)))


@faulty("encode_threshold", "mismatch shape")
def encoder_applies_the_boundary_to_each_chunk(x, threshold, boundary):
    hits = np.flatnonzero(abs(x) >= F32(threshold))
    chunks = [hits[hits // 8192 == chunk][:boundary] for chunk in range(x.size // 8192 + 1)]
    return _encode(x, threshold, np.concatenate(chunks))
