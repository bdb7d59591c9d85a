"""Where a bound must be wide for a sound method, and how sharp it stays beside that."""

from contextlib import nullcontext

import numpy as np
import pytest

from nd4py.runner.testing import assert_computes
from tests.runner.check.collection import sound_rounded as kernels
from tests.runner.check.collection.sound_rows import running_mean
from tests.runner.check.verdicts import accused, inconclusive

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
F32 = np.float32


def spikes(length, *places):
    x = np.zeros(length, F32)
    x[list(places)] = 120
    return x


@pytest.mark.parametrize("length", [770_000, 2**20 + 1])
def test_a_running_mean_may_drift_over_zeros(length):
    x = spikes(length, 0)
    assert_computes(F32(running_mean(x)), "reduce_mean", x)


def test_a_long_mean_may_not_drop_one_of_forty_spikes():
    x = spikes(2**20, *range(40))
    with accused():
        assert_computes(F32(39 * 120 / x.size), "reduce_mean", x)


def test_softmax_may_not_add_a_millionth_to_its_divisor():
    x = F32([0, -1000])
    assert_computes(F32([1 + 2**-22, 0]), "softmax", x)
    with accused():
        assert_computes(F32([1, 0]) / F32(1 + 1e-6), "softmax", x)


def one_product(op, first, second, got, precision):
    shape = (1, 1) if op == "matmul" else (1, 1, 1, 1)
    got, *inputs = (np.full(shape, value, F32) for value in (got, first, second))
    assert_computes(got, op, *inputs, precision=precision)


@pytest.mark.parametrize("op", ["matmul", "conv2d"])
@pytest.mark.parametrize(
    ("precision", "first", "second", "got"),
    [
        ("tf32", np.inf, 1e-44, np.nan),
        ("float16", 1e-9, -np.inf, np.nan),
        ("float16", 1e-9, 100, 0),
        ("float16", 7e4, 0.5, np.inf),
        ("float16", 7e4, 0, np.nan),
        ("bfloat16", 3.4e38, 0.5, np.inf),
        ("bfloat16", 2.0**-127, 2.0**100, 0),
        ("bfloat16", 2.0**-64, 2.0**-64, 0),
    ],
)
def test_an_operand_may_leave_the_range_of_a_declared_precision(op, precision, first, second, got):
    with inconclusive():
        one_product(op, first, second, got, precision)
    with accused():
        one_product(op, first, second, got, None)


@pytest.mark.parametrize("op", ["matmul", "conv2d"])
@pytest.mark.parametrize(("first", "second", "got"), [(np.inf, 1e-30, np.nan), (3, 5, 15.01)])
def test_a_declared_precision_excuses_no_operand_that_it_holds(op, first, second, got):
    with accused():
        one_product(op, first, second, got, "tf32")


def one_query(k, v, got, **args):
    got, q, k, v = (F32(one).reshape(1, 1, -1, 1) for one in ([got], [1], k, v))
    assert_computes(got, "attention", q, k, v, **args)


@pytest.mark.parametrize(
    ("k", "verdict"),
    [([0] * 3, nullcontext), ([-8] + [0] * 4000, inconclusive)],
    ids=["whole", "underflowing"],
)
def test_attention_may_normalise_its_weights_and_then_round_them(k, verdict):
    share = np.float16(np.exp(k[0]) / np.exp(k).sum())
    with verdict():
        one_query(k, spikes(len(k), 0), 120 * F32(share), precision="float16")


def test_attention_may_renormalise_at_keys_without_weight():
    k, v = [0] + [-1000] * 1000, np.ones(1001)
    one_query(k, v, 1 - 1000 * 2.0**-24)
    with accused():
        one_query(k, v, 1 - 2.0**-13)


@pytest.mark.parametrize("length", [74, 201, 5000])
def test_a_chain_of_logaddexp_may_stall_at_a_large_offset(length):
    x = np.full(length, 4e5, F32)
    assert_computes(np.logaddexp.reduce(x), "reduce_logsumexp", x)
    with inconclusive():
        assert_computes(kernels.log_softmax_by_a_chain_of_logaddexp(x, -1), "log_softmax", x)


def test_a_long_logsumexp_may_not_drop_one_of_forty_spikes():
    with accused():
        assert_computes(F32(120 + np.log(39)), "reduce_logsumexp", spikes(2**16, *range(40)))


def test_an_exclusive_scan_of_small_integers_is_exact():
    x, got = np.ones(5000, F32), np.arange(5000, dtype=F32)
    assert_computes(got, "cumsum", x, exclusive=True)
    got[-1] -= 1
    with accused():
        assert_computes(got, "cumsum", x, exclusive=True)


@pytest.mark.parametrize(
    ("kernel", "inputs"),
    [
        (kernels.tanh_backward_by_cosh, ([0.1], [2.3])),
        (kernels.variance_backward_scales_its_gradient_first, ([4000] + [0] * 12, -4.4e-39)),
        (kernels.rms_norm_backward_cubes_its_factor, ([[-3.1e-11, 1.2e10]], [1, 1], [[0, 2e-6]])),
    ],
)
def test_a_gradient_may_follow_another_formula(kernel, inputs):
    arrays = [np.array(one, F32) for one in inputs]
    assert_computes(kernel(*arrays), f"grad({kernel.entry.op})", *arrays)


@pytest.mark.parametrize(
    ("kernel", "inputs"),
    [
        (kernels.silu_backward_term_by_term, ([-3e38], [2])),
        (kernels.rms_norm_backward_cubes_its_factor, ([[-2e18]], [1], [[1]])),
    ],
)
def test_another_formula_for_a_gradient_may_leave_the_range(kernel, inputs):
    arrays = [np.array(one, F32) for one in inputs]
    with inconclusive():
        assert_computes(kernel(*arrays), f"grad({kernel.entry.op})", *arrays)


def test_a_mean_loss_is_not_judged_where_its_weights_cancel():
    ones, cancelling = np.ones(4, F32), F32([0.1, 3, -0.1, -3])
    with inconclusive():
        assert_computes(F32(4), "hinge_loss", ones, cancelling, -ones, reduction="mean")
    with accused():
        assert_computes(F32(4), "hinge_loss", ones, 0 * ones, -ones, reduction="mean")
