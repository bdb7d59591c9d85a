"""Faults that go beyond the allowance that their kernel declares, or are of another kind."""

import numpy as np

from . import references
from .approximations import exp_by_taylor, flushed, rsqrt_by_newton, sigmoid_from_a_table
from .entries import F32, faulty, keeping_bits, row_mean


@faulty("multiply", allow={"ftz": True})
def multiply_flushes_small_normal_numbers_too(x, y):
    return flushed(x * y, below=1e-30)


@faulty("matmul", input=("m,k:-4..4", "k,n:-4..4"), allow={"ftz": True})
def matmul_declares_flushing_and_rounds_to_tf32(a, b):
    return flushed(keeping_bits(a, 10) @ keeping_bits(b, 10))


@faulty("exp", input=("n:-80..80",), allow={"ulps": 64})
def exp_of_degree_four(x):
    return exp_by_taylor(x, 4)


@faulty("rms_norm", input=("m,n:-1000..1000", "n:-4..4"), allow={"rtol": 2e-3})
def rms_norm_with_no_step_of_newton(x, gain):
    return x * rsqrt_by_newton(row_mean(x * x) + F32(1e-5), 0) * gain


@faulty("sigmoid", allow={"atol": 1e-4})
def sigmoid_from_a_table_to_eight(x):
    return sigmoid_from_a_table(x, 8)


@faulty("tanh", finite=True, allow={"rtol": 1e-2, "atol": 1e-2})
def tanh_gives_nan_under_a_wide_allowance(x):
    grown = np.exp(2 * x)
    return (grown - 1) / (grown + 1)


@faulty("exp", finite=True, allow={"rtol": 1e-2})
def exp_stays_finite_under_a_wide_allowance(x):
    return np.exp(np.where(x > 89, 88, x))


@faulty(references.softplus, input=("n",), allow={"atol": 1e-4})
def softplus_is_relu_beyond_eight(x):
    return np.maximum(x, 0) + np.where(abs(x) > 8, 0, np.log1p(np.exp(-abs(x))))
