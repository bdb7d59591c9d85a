"""The inputs on which a sound method strays furthest from a reference's own steps."""

import numpy as np
import pytest

from nd4py.core.declare import all_ops
from nd4py.core.errors import OpError
from nd4py.core.oracle.gradient.op import gradient_op
from nd4py.runner.testing import assert_computes
from tests.runner.check.collection import sound_regrouped as kernels
from tests.runner.check.collection.sound_rows import layer_norm_backward
from tests.runner.check.verdicts import accused, inconclusive
from tests.support import some

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def floats(*arrays):
    return [np.array(array, np.float32) for array in arrays]


def assert_unjudged(got, op, *inputs, **args):
    """A step may overflow, so the result is neither accused nor taken for evidence."""
    with inconclusive():
        assert_computes(got, op, *inputs, **args)


def heads(*columns):
    return [column.reshape(1, 1, -1, 1) for column in floats(*columns)]


@pytest.mark.parametrize(
    ("x", "gain"),
    [([1e12, -1e12], [1e30, 1]), ([3e-42, -1e-42], [0.3, 0.7]), ([1, 2], [np.inf, 1])],
    ids=["overflow", "underflow", "infinite gain"],
)
@pytest.mark.parametrize(
    "kernel", [kernels.layer_norm_divides_last, kernels.layer_norm_as_one_scale_and_one_shift]
)
def test_a_norm_may_apply_its_gain_at_any_step(kernel, x, gain):
    inputs = floats(x, gain, [0, 0])
    assert_computes(kernel(*inputs, 1e-5), "layer_norm", *inputs)


def test_the_gradient_of_a_norm_may_scale_before_it_subtracts():
    inputs = floats([[1]], [1e20], [0], [[1e17]])
    assert_unjudged(layer_norm_backward(*inputs), "grad(layer_norm)", *inputs)


@pytest.mark.parametrize("slope_at_zero", [0, 0.5, 1])
@pytest.mark.parametrize("other_grad", [1, 1e3, 1e20])
@pytest.mark.parametrize("alpha", [0, 0.9999])
def test_any_slope_passes_at_a_kink_however_small_its_jump(slope_at_zero, other_grad, alpha):
    def check(x):
        inputs = floats([x, 1], [0.003, other_grad])
        got = inputs[1] * np.float32([alpha + (1 - alpha) * slope_at_zero, 1])
        assert_computes(got, "grad(lrelu)", *inputs, alpha=alpha)

    check(0)
    with pytest.raises(AssertionError, match=r"at \[0\]"):
        check(-1e-30 if slope_at_zero else 1e-30)


def test_a_gain_that_overflows_excuses_only_its_own_column():
    inputs = floats([1e12, -1e12], [1e30, 1])
    with pytest.raises(AssertionError, match=r"at \[1\]"):
        assert_computes(np.float32([np.inf, -1.0001]), "rms_norm", *inputs)


@pytest.mark.parametrize(
    ("q", "k", "v", "args", "verdict"),
    [
        ([1e30], [1e30, 1], [1, 2], {"scale": 0.0}, assert_unjudged),
        ([1e30, 1], [1e-30, 1e30], [1, 2], {"causal": True}, assert_unjudged),
        ([40], [40, 40, 40], [5, 7, 7], {"scale": 1.0}, assert_computes),
        ([1], [0] * 32 + [200], [-1e38] * 32 + [1], {}, assert_unjudged),
    ],
    ids=["unscaled score", "masked score", "whole scores", "values before the peak"],
)
@pytest.mark.parametrize(
    "kernel",
    [kernels.attention_scales_last_and_subtracts_logsumexp, kernels.flash_attention_in_base_two],
)
def test_attention_may_scale_mask_and_normalise_at_any_step(kernel, q, k, v, args, verdict):
    verdict(kernel(*heads(q, k, v), **args), "attention", *heads(q, k, v), **args)


def test_a_score_that_overflows_excuses_only_its_own_query():
    got, *inputs = heads([np.nan, 1.5001], [1e30, 1], [1e30, 1], [1, 2])
    with pytest.raises(AssertionError, match=r"at \[0, 0, 1, 0\]"):
        assert_computes(got, "attention", *inputs, scale=0.0)


@pytest.mark.parametrize(
    ("op", "array", "error", "status"),
    [
        ("softmax", "{shape: [0, 0], fill: 1}", "ValueError", "skipped"),
        ("softmax", "{shape: [0, 3], fill: 1}", "ValueError", "failed"),
        ("reduce_sum", "[3.0e+38, 3.0e+38]", "OverflowError", "skipped"),
        ("reduce_sum", "[3.0e+38, 3.0e+38]", "IndexError", "failed"),
        ("reduce_sum", "[1, 2]", "OverflowError", "failed"),
    ],
)
def test_a_kernel_may_raise_only_where_nothing_is_specified(
    command, tmp_path, op, array, error, status
):
    case = f"{{name: one, op: {op}, kernel: 'my.py:kernel', inputs: [{array}]}}"
    (tmp_path / "suite.yaml").write_text(f"cases: [{case}]")
    ran = command("run suite.yaml", f"def kernel(x): raise {error}")
    assert ran.cases[0]["status"] == status


@pytest.mark.parametrize(
    ("op", "x", "grad", "slopes", "judged"),
    [
        ("relu", [0, 2, -1], [3, 5, 7], [1.5, 5, 0], [1, 2]),
        ("relu", [np.nan, np.inf, -1], [3, 5, 7], [3, 5, 0], [1, 2]),
        ("relu", [-1, 2, -1], [np.inf, 5, 7], [np.nan, 5, 0], [1, 2]),
        ("reduce_max", [4, 1, 4, 4, 2], 6, [0, 0, 6, 0, 0], [1, 4]),
        ("reduce_max", [np.inf, np.inf, 3, np.inf], 6, [2, 2, 0, 2], [2]),
        ("reduce_norm1", [0, -2, 3], 6, [6, -6, 6], [1, 2]),
    ],
)
def test_a_point_without_a_derivative_excuses_no_other(op, x, grad, slopes, judged):
    inputs, got = floats(x, grad), np.float32(slopes)
    assert_computes(got, f"grad({op})", *inputs)
    for index in some(judged):
        wrong = got.copy()
        wrong[index] += 1
        with pytest.raises(AssertionError, match=rf"at \[{index}\]"):
            assert_computes(wrong, f"grad({op})", *inputs)


def test_an_op_that_only_moves_data_has_its_declared_gradient():
    x, grad = np.zeros((1, 1, 1, 1), np.float32), np.float32([[[[1, 2], [3, 4]]]])
    assert_computes(x + 10, "grad(upsampling2d)", x, grad)
    with accused():
        assert_computes(x + 4, "grad(upsampling2d)", x, grad)


@pytest.mark.parametrize("value", [1, np.inf, 5e-324])
def test_none_of_very_many_ties_is_missed(value):
    x, grad = np.full(10**5, value, float), np.ones(10**5)
    assert_computes([grad / 2, grad / 2], "grad(maximum)", x, x, grad)


def test_each_of_very_many_windows_may_share_its_tie():
    x = np.arange(10.0**5).repeat(2).reshape(1, 1, 1, -1)
    grad, window = np.ones((1, 1, 1, 10**5)), {"kernel": [1, 2], "stride": [1, 2]}
    assert_computes(np.full(x.shape, 0.5), "grad(maxpool2d)", x, grad, **window)


def test_a_vast_gradient_may_overflow_on_its_way():
    x, grad = floats([1, 1], [-3e38, 1])
    assert_computes(grad * np.exp(x) / (1 + np.exp(x)), "grad(softplus)", x, grad)


@pytest.mark.parametrize(
    ("op", "x", "grad", "kernel"),
    [
        ("elu", [-80, -4.948151], [1, 1], lambda x, grad: grad * (np.expm1(x) + 1)),
        ("softsign", [400], [1], lambda x, grad: grad * (1 - x / (1 + x)) ** 2),
        ("reduce_stdev", [0, 100], -8e-41, lambda x, grad: grad / 100 * (x - 50)),
    ],
)
def test_a_gradient_may_be_taken_as_the_chain_rule_takes_it(op, x, grad, kernel):
    inputs = floats(x, grad)
    assert_computes(kernel(*inputs), f"grad({op})", *inputs)


@pytest.mark.parametrize(
    ("op", "x", "grad", "kernel"),
    [
        ("exp", [600], [0], lambda x, grad: np.exp(x) * grad),
        ("reduce_prod", [2, 1e30, 1e30, 0], 1, lambda x, grad: grad * _products_around(x)),
    ],
)
def test_a_step_of_the_chain_rule_may_overflow(op, x, grad, kernel):
    inputs = floats(x, grad)
    assert_unjudged(kernel(*inputs), f"grad({op})", *inputs)


def _products_around(x):
    return np.array([x[:index].prod() * x[index + 1 :].prod() for index in range(len(x))])


LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("op", "inputs", "right"),
    [
        ("softmax", floats([LOWEST, 1, 1]), [0, 0.5, 0.5]),
        ("log_softmax", floats([LOWEST, 1, 1]), [LOWEST, -np.log(2), -np.log(2)]),
        ("reduce_logsumexp", floats([LOWEST, 1, 1]), 1 + np.log(2)),
        ("cross_entropy", [*floats([[LOWEST, 1, 1]]), np.array([1])], np.log(2)),
        ("attention", [*heads([1], [1, 1], [3, 5]), *floats([[LOWEST, 0]])], [[[[5]]]]),
    ],
)
def test_a_row_masked_by_the_lowest_float_is_judged(op, inputs, right):
    right = np.array(right, np.float32)
    assert_computes(right, op, *inputs)
    with accused():
        assert_computes(np.asarray(right + np.float32(1e-4)), op, *inputs)


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
@pytest.mark.parametrize("level", [-1e7, -2e9, 1e15])
@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_large_logits_excuse_no_nan_or_infinity(op, level, wrong):
    with accused():
        assert_computes(np.float32([wrong, wrong]), op, *floats([level, level]))


def test_the_gradient_of_a_product_has_the_bound_of_a_product():
    a, b, grad = np.random.default_rng(0).normal(size=(3, 6, 6)).astype(np.float32)
    assert_computes([grad @ b.T, a.T @ grad], "grad(matmul)", a, b, grad)
    with accused():
        assert_computes([grad @ b.T + np.float32(3e-5), a.T @ grad], "grad(matmul)", a, b, grad)


def test_every_op_has_a_gradient_or_says_that_it_has_none():
    for op in all_ops():
        try:
            assert gradient_op(op).inputs.keys() - op.inputs.keys() == {"grad"}
        except OpError as error:
            assert "gradient" in str(error)
