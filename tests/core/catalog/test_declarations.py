"""Every op's declaration hangs together, and its reference and bound mean something."""

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.declare import all_ops, find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.samples import sample_calls
from nd4py.core.oracle.expectation import expect
from nd4py.core.oracle.reference import evaluate
from tests.support import some

OPS = all_ops()


def each(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


def test_the_list_is_long():
    assert len(OPS) > 350


@each(OPS)
def test_reference_gives_what_the_shape_rule_promises(op):
    assert op.meaning
    for dtype in dict.fromkeys((op.dtypes[0], op.dtypes[-1])):
        calls = sample_calls(op, dtype, 5)
        assert len(calls) == 5
        for call in calls:
            expected = expect(call)
            assert [one.value.shape for one in expected] == list(map(tuple, call.result_shapes()))
            assert call.flop_count() >= 0 and call.byte_count() >= 0
            for one in expected:
                assert one.bound is None or np.all(one.bound >= 0)
                assert np.broadcast_shapes(np.shape(one.bound), one.value.shape) == one.value.shape


@each([op for op in OPS if dtypes.FLOAT32 in op.dtypes])
def test_bound_is_tight_on_ordinary_inputs(op):
    shares = [np.zeros(1)]
    for call in sample_calls(op, dtypes.FLOAT32, 5):
        one = expect(call)[0]
        if one.bound is not None and one.dtype == dtypes.FLOAT32 and not one.corners:
            size = np.abs(one.value[np.isfinite(one.value)]).max(initial=0)
            shares.append(np.ravel(one.bound) / max(size, 0.1))
    assert np.median(np.concatenate(shares)) < 1e-3


def _placed(call):
    """Each array with its role, and `None` for an optional one that is left out."""
    return [
        (one, declared.role)
        for declared, given in zip(call.op.inputs.values(), call.inputs, strict=True)
        for one in (given if isinstance(given, list) else [given])
    ]


def _data_positions(call):
    placed = enumerate(_placed(call))
    return [index for index, (one, role) in placed if role == "data" and one is not None]


def _assert_true_gradient(forward, arrays, args, weights, gradients, positions):
    """The slope of sum(weights * forward) along a random direction, for each input in turn."""
    rng, step = np.random.default_rng(0), 1e-6

    def total(position, offset):
        moved = [*arrays[:position], arrays[position] + offset, *arrays[position + 1 :]]
        (result, *_) = evaluate(
            bind(forward, [one if one is None else np.asarray(one) for one in moved], args)
        )
        is_ordinary = np.abs(result) < 1e300  # the extreme of nothing is a constant
        return np.sum(np.where(is_ordinary, result, 0).ravel() * np.ravel(weights))

    compared = 0
    for position, gradient in zip(positions, gradients, strict=True):
        direction = rng.uniform(-1, 1, gradient.shape)
        slope = (total(position, step * direction) - total(position, -step * direction)) / step / 2
        if np.isfinite(gradient).all():
            noise = 1e-8 * (1 + abs(total(position, 0.0)))
            assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-4, abs=noise)
            compared += 1
    return compared


@each([op for op in OPS if op.gradient_of])
def test_backward_op_is_the_true_gradient(op):
    compared = 0
    for call in some(sample_calls(op, dtypes.FLOAT64, 12)):
        if op.name == "reduce_stdev_bp" and call.inputs[0].size == call.inputs[1].size:
            continue  # the deviation of one element sits on the square root's kink
        *arrays, grad = (one for one, _ in _placed(call))
        positions = _data_positions(call)[:-1]
        forward = find_op(op.gradient_of)
        args = {name: call.args[name] for name in forward.args if name in call.args}
        compared += _assert_true_gradient(forward, arrays, args, grad, evaluate(call), positions)
    assert compared


@each([op for op in OPS if op.family == "loss" and op.name.endswith("_grad")])
def test_loss_gradient_is_the_true_gradient(op):
    forward = find_op(op.name.removesuffix("_grad"))
    compared = [
        _assert_true_gradient(
            forward, call.arrays, call.args, 1.0, evaluate(call), _data_positions(call)
        )
        for call in sample_calls(op, dtypes.FLOAT64, 12)
    ]
    assert any(compared)


def test_batchnorm_bp_is_the_gradient_with_the_statistics_recomputed():
    rng = np.random.default_rng(1)
    x, grad, direction = rng.normal(size=(3, 5, 4, 2))
    gamma, beta = rng.normal(size=(2, 4))

    def inputs(x):
        return [x, x.mean((0, 2)), x.var((0, 2)), gamma, beta]

    def total(x):
        return np.sum(grad * evaluate(bind(find_op("batchnorm"), inputs(x), {"axis": 1}))[0])

    by_x = evaluate(bind(find_op("batchnorm_bp"), [*inputs(x), grad], {"axis": 1}))[0]
    slope = (total(x + 1e-6 * direction) - total(x - 1e-6 * direction)) / 2e-6
    assert np.sum(by_x * direction) == pytest.approx(slope, rel=1e-6)
