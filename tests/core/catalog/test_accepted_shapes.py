"""Inputs in the less usual shapes that ONNX and ND4J accept."""

import numpy as np
import pytest

from nd4py.core import OpError, ops

X = np.random.default_rng(0).normal(size=(2, 3, 4))
targets = pytest.mark.parametrize("target", ["cpu", "reference"])


def _counting(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


def _standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@targets
@pytest.mark.parametrize(
    ("axis", "gain", "bias", "over"),
    [
        (1, (3, 4), (3, 4), (1, 2)),
        (-3, (2, 3, 4), (4,), (0, 1, 2)),
        (-1, (2, 1, 4), (1,), (2,)),
        (-1, (4,), (3, 1), (2,)),
        ((1, 2), (4,), (), (1, 2)),
    ],
)
def test_layer_norm_reads_its_parameters_as_onnx_does(axis, gain, bias, over, target):
    gain, bias = _counting(*gain), _counting(*bias)
    unit = _standardized(X, over)
    got = ops.layer_norm(X, gain, bias, axis=axis, target=target)
    np.testing.assert_allclose(got, unit * gain + bias, rtol=1e-12, atol=1e-12)

    _, by_gain, by_bias = ops.layer_norm_bp(X, gain, bias, X, axis=axis, target=target)
    assert (by_gain.shape, by_bias.shape) == (gain.shape, bias.shape)
    # The result is linear in both, so each times its gradient is its share of sum(result * grad).
    assert (by_gain * gain).sum() == pytest.approx((unit * gain * X).sum())
    assert (by_bias * bias).sum() == pytest.approx((bias * X).sum())


@pytest.mark.parametrize(
    ("axis", "gain", "message"),
    [(1, (3, 1), r"gain must have shape \[3\]"), (-1, (3,), "do not broadcast")],
)
def test_layer_norm_refuses_a_gain_that_leaves_the_axes_open(axis, gain, message):
    with pytest.raises(OpError, match=message):
        ops.layer_norm(X, np.ones(gain), axis=axis)


@targets
@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3)])
def test_row_weights_may_be_any_vector(shape, target):
    inputs = [np.zeros((3, 2)), _counting(*shape), np.eye(3, 2)]
    (loss,) = ops.execute("softmax_cross_entropy_loss", inputs, targs=[0], iargs=[1], target=target)
    assert loss == pytest.approx(3 * np.log(2))


@targets
def test_a_vector_has_no_pairs_in_its_rows(target):
    loss = ops.mean_pairwssqerr_loss(_counting(3), np.ones(()), np.zeros(3), target=target)
    assert loss == 0


def test_a_lone_weight_has_no_effect_on_a_mean():
    predictions = np.linspace(1, 99.9, 24, dtype=np.float32)
    _, by_weight, _ = ops.mean_sqerr_loss_grad(predictions, np.float32(0.5), predictions / 7)
    assert by_weight == 0


@targets
@pytest.mark.filterwarnings("error")
def test_a_mean_of_nothing_is_nan_without_a_warning(target):
    assert np.isnan(ops.reduce_mean(np.ones((2, 0)), axis=1, target=target)).all()
