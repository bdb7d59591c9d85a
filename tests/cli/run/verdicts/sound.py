"""Right kernels, each written in another way that must be understood."""

import functools

import numpy as np

from nd4py.core import Unsupported


def relu(x):
    return np.maximum(x, 0).astype(x.dtype)


def relu_into(out, x):
    np.maximum(x, 0, out=out)


def relu_into_keyword(x, *, out):
    np.maximum(x, 0, out=out)


def relu_in_place(x):
    np.maximum(x, 0, out=x)


def relu_of_bits(x, out):
    assert x.dtype == out.dtype == np.uint16
    out[...] = np.where(x & 0x8000, 0, x)


def relu_of_a_view(x):
    assert x.strides == (4, 8) and x.flags.writeable
    return relu(x)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def softmax_dim(x, dim=-1):
    return softmax(x, dim)


def softmax_by_position(x, axis=-1, /):
    return softmax(x, axis)


class Softmax:
    def __call__(self, x, axis):
        return softmax(x, axis)


instance = Softmax()
partial = functools.partial(softmax, axis=-1)


def sum_of_tuple(x, axis, keepdims):
    assert type(axis) is tuple
    return x.sum(axis, keepdims=keepdims)


def sum_left_to_right(x):
    return np.cumsum(x, dtype=x.dtype)[-1]


def sum_as_python_float(x):
    return float(x.sum())


def matmul(a, b):
    return a @ b


def gemm(a, b, out, alpha, beta):
    out[...] = alpha * (a @ b) + beta * out


def layer_norm_without_bias(x, gain, eps=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps) * gain


def layer_norm(x, gain, bias=None):
    return layer_norm_without_bias(x, gain) + (0 if bias is None else bias)


def unsupported(x):
    raise Unsupported("only on Sundays")


def refuses_by_type(x):
    raise TypeError("floats only")


def scaled_and_shifted(x, scale):
    return x * scale, x + scale


def scaled_and_shifted_reference(x, scale):
    assert x.dtype == np.float64
    return x * scale, x + scale


def broken_reference(x):
    return x.no_such_attribute


def gap_to_itself(x):
    return x + 0.1 - x - 0.1


def softmax_gives_zeros_beside_infinity(x):
    return np.zeros_like(x) if np.isposinf(x).any() else softmax(x, -1)
