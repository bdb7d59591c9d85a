"""Kernels that are sound with the allowance that they declare, and would not be without it."""

import math

import numpy as np

from . import references
from .approximations import exp_by_taylor, flushed, rsqrt_by_newton, sigmoid_from_a_table
from .entries import F32, row_max, row_mean, row_sum, sound


@sound("multiply", allow={"ftz": True})
def multiply_flushes_operands_and_result(x, y):
    return flushed(flushed(x) * flushed(y))


@sound("sqrt", allow={"ftz": True})
def sqrt_flushes_its_operand(x):
    return np.sqrt(flushed(x))


@sound("matmul", rank=2, allow={"ftz": True})
def matmul_flushes_operands_and_result(a, b):
    return flushed(flushed(a) @ flushed(b))


@sound("exp", input=("n:-80..80",), allow={"ulps": 64})
def exp_of_degree_five(x):
    return exp_by_taylor(x, 5)


@sound("softmax", input=("m,n:-30..30",), allow={"rtol": 2e-4})
def softmax_with_an_exp_of_degree_four(x):
    weights = exp_by_taylor(x - row_max(x), 4)
    return weights / row_sum(weights)


@sound("rms_norm", input=("m,n:-1000..1000", "n:-4..4"), allow={"rtol": 2e-3})
def rms_norm_with_one_step_of_newton(x, gain):
    return x * rsqrt_by_newton(row_mean(x * x) + F32(1e-5), 1) * gain


@sound("sigmoid", allow={"atol": 1e-4})
def sigmoid_from_a_table_to_twelve(x):
    return sigmoid_from_a_table(x, 12)


@sound("gelu", allow={"atol": 5e-4})
def gelu_by_tanh_stands_in_for_the_exact_one(x):
    return x / 2 * (1 + np.tanh(F32(math.sqrt(2 / math.pi)) * (x + F32(0.044715) * x**3)))


@sound(references.softplus, input=("n",), allow={"atol": 1e-4})
def softplus_is_relu_beyond_ten(x):
    return np.maximum(x, 0) + np.where(abs(x) > 10, 0, np.log1p(np.exp(-abs(x))))
