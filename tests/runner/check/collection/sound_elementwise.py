"""Sound elementwise ops, permutations and encoders."""

import math

import numpy as np

from .entries import F32, blocks, sound, working

FLOATS = ("float32", "float64", "float16", "bfloat16")


@sound("exp", dtype=FLOATS)
def exp_by_exp2(x):
    return np.exp2(working(x) * (1 / math.log(2))).astype(x.dtype)


@sound("exp")
def exp_by_a_polynomial(x):
    power = np.rint(np.clip(np.nan_to_num(x), -104, 89) * F32(1 / math.log(2)))
    rest = np.clip(x, -104, 89) - power * F32(0.693359375) - power * F32(-2.12194440e-4)
    series = F32(0)
    for term in range(7, -1, -1):
        series = series * rest + F32(1 / math.factorial(term))
    return np.ldexp(series, power.astype(np.int32))


@sound("tanh", dtype=FLOATS)
def tanh_by_expm1(x):
    small = np.expm1(-2 * abs(working(x)))
    return np.copysign(-small / (small + 2), working(x)).astype(x.dtype)


@sound("sigmoid", dtype=FLOATS)
def sigmoid_in_one_branch(x):
    return (1 / (1 + np.exp(-working(x)))).astype(x.dtype)


@sound("softplus", dtype=("float32", "float16"))
def softplus_with_a_threshold(x):
    return np.where(x > 20, x, np.log1p(np.exp(working(x)))).astype(x.dtype)


@sound("silu", dtype=FLOATS)
def silu_by_division(x):
    return (working(x) / (1 + np.exp(-working(x)))).astype(x.dtype)


@sound("gelu")
def gelu_by_a_rational_erf(x, approximate):
    if approximate:
        inner = F32(math.sqrt(2 / math.pi)) * x * (1 + F32(0.044715) * x * x)
        return x / (1 + np.exp(-2 * inner))
    # Abramowitz and Stegun's formula 7.1.26.
    z = abs(x) * F32(math.sqrt(0.5))
    t, series = 1 / (1 + F32(0.3275911) * z), F32(0)
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + F32(coefficient)) * t
    return x * (1 + np.copysign(1 - series * np.exp(-z * z), x)) / 2


@sound("relu", dtype=("float32", "float16", "int32"))
def relu_into_its_output(x, out):
    out[...] = np.where(x < 0, 0, x)


@sound("relu", grad=True)
def relu_backward_lets_zero_through(x, grad):
    return grad * (x >= 0)


@sound("add", dtype=("float32", "float16", "int8", "int64"))
def add_with_broadcasting(x, y, out):
    np.add(x, y, out=out)


@sound("multiply", inplace=[0])
def multiply_in_place(x, y):
    x *= y


@sound("permute", dtype=("float32", "int16"))
def permute_in_slabs(x, axes, out):
    moved = x.transpose(axes)
    for slab in blocks(len(moved), 1024) if x.ndim else [...]:
        out[slab] = moved[slab]


@sound("encode_threshold", dtype=("float32", "float64"))
def threshold_encoder(x, threshold, boundary):
    step, flat = x.dtype.type(F32(threshold)), x.flatten()
    hits = np.flatnonzero(abs(flat) >= step)[:boundary]
    hits = hits if len(hits) > 1 else hits[:0]
    entries = np.where(flat[hits] > 0, hits + 1, -hits - 1)
    flat[hits] -= np.copysign(step, flat[hits])
    x[...] = flat.reshape(x.shape)
    return x, np.array([len(hits), x.size, F32(threshold).view(np.int32), 0, *entries], np.int32)
