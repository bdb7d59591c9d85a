"""The public helpers for an ordinary test."""

import numpy as np
import pytest

from nd4py.runner.testing import KernelFault, assert_close, assert_computes, check_kernel


def relu(x):
    return np.maximum(x, 0)


def leaky(x):
    return np.maximum(x, x * np.float32(1e-6))


def test_a_function_of_the_test_file_is_checked():
    passed = check_kernel(relu, "relu", dtype=[np.float32, "int8"], calls=40, budget=600)
    assert passed.coverage.hazards["dtypes"] == ["float32", "int8"]
    with pytest.raises(KernelFault, match=r"mismatch: (.|\n)*test_helpers.py:leaky"):
        check_kernel(leaky, "relu", exit_first=True, budget=600)


def test_wrong_usage_is_no_verdict():
    with pytest.raises(ValueError, match="top level"):
        check_kernel(lambda x: x, "relu")
    with pytest.raises(ValueError, match="rank"):
        check_kernel(relu, "relu", rnak=2)


def test_the_ops_bound_admits_a_long_sum_that_a_fixed_tolerance_refuses():
    a, b = np.random.default_rng(0).normal(size=(2, 8, 4096)).astype(np.float32)
    got = np.cumsum(a[:, None] * b, -1)[..., -1]
    assert not np.allclose(got, a.astype(float) @ b.T, rtol=1.3e-6, atol=1e-5)
    assert_computes(got, "matmul", a, b, transpose_b=True)


def test_the_ops_bound_refuses_zeros_that_a_fixed_tolerance_admits():
    x = np.zeros((2, 1024), np.float32)
    with pytest.raises(AssertionError, match=r"at \[0, 0\] is 0.0, wanted 0.0009765625"):
        assert_computes(x, "softmax", x)
    with pytest.raises(AssertionError, match="is float64, wanted float32"):
        assert_computes(np.full(x.shape, 1 / 1024), "softmax", x)


def test_two_arrays_are_compared():
    one, next_up = np.float32([1, np.nan]), np.float32([1 + 2**-23, np.nan])
    assert_close(one, next_up)
    assert_close(one, next_up, ulps=1)
    for rule in ({"exact": True}, {"ulps": 0}, {"rtol": 1e-8, "atol": 0}):
        with pytest.raises(AssertionError, match=r"at \[0\]"):
            assert_close(one, next_up, **rule)
    with pytest.raises(AssertionError, match="shape"):
        assert_close(one, [next_up])
    with pytest.raises(AssertionError):
        assert_close([2**53], [2**53 + 1])
    with pytest.raises(ValueError, match="one of"):
        assert_close(one, one, ulps=1, rtol=1)
