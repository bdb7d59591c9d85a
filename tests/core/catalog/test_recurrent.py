"""The recurrent ops and ND4J's attention, against plain loops and finite differences."""

import re

import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import OpError
from nd4py.core.oracle.expectation import expect
from nd4py.core.oracle.reference import evaluate
from nd4py.runner.testing import assert_computes
from tests.runner.check.collection.sound_recurrent import lstm_steps, sigmoid
from tests.support import some

T, B, IN, H = 4, 3, 5, 2


def normal(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in shapes]


def execute(name, *inputs, **lists):
    return ops.execute(name, inputs, target="reference", **lists)


def assert_same(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        assert one.shape == other.shape
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-12)


def test_gru_scales_the_product_of_the_state_and_its_cell_the_state():
    x, h, w, r, bias = normal((1, B, IN), (B, H), (IN, 3 * H), (H, 3 * H), 3 * H)
    fed = x[0] @ w + bias
    reset, update = np.split(sigmoid(fed + h @ r)[:, : 2 * H], 2, 1)
    new = np.tanh(fed[:, 2 * H :] + reset * (h @ r[:, 2 * H :]))
    assert_same(execute("gru", x, h, w, r, bias), [(update * h + (1 - update) * new)[None]])
    new = np.tanh(fed[:, 2 * H :] + (reset * h) @ r[:, 2 * H :])
    weights = (one for whole in (np.vstack([w, r]), bias) for one in np.split(whole, [2 * H], -1))
    got = execute("gruCell", x[0], h, *weights)
    assert_same(got, [reset, update, new, update * h + (1 - update) * new])


@pytest.mark.parametrize(("code", "axes"), [(0, (0, 1, 2)), (1, (1, 2, 0)), (2, (1, 0, 2))])
def test_lstm_block_shows_its_gates(code, axes):
    x, *inputs = normal((T, B, IN), (B, H), (B, H), (IN + H, 4 * H), H, H, H, 4 * H)
    (c, h, w, look_i, look_f, look_o, bias), steps = inputs, []
    for row in x:
        i, g, f, o = np.split(np.hstack([row, h]) @ w + bias, 4, 1)
        i, g, f = sigmoid(i + look_i * c), np.tanh(g), sigmoid(f + look_f * c + 1.5)
        c = np.clip(f * c + i * g, -0.5, 0.5)
        h = (o := sigmoid(o + look_o * c)) * np.tanh(c)
        steps.append([i, c, f, o, g, np.tanh(c), h])
    got = execute("lstmBlock", T, x.transpose(axes), *inputs, targs=[1.5, 0.5], iargs=[1, code])
    assert_same(got, [np.stack(one).transpose(axes) for one in zip(*steps, strict=True)])
    assert_same(execute("lstmBlockCell", x[0], *inputs, targs=[1.5, 0.5], iargs=[1]), steps[0])


def test_lstm_layer_takes_the_numbers_of_its_activations_from_targs():
    x, w, r, h, c = normal(IN, (IN, 4 * H), (H, 4 * H), H, H)
    i, f, g, o = np.split(x @ w + h @ r, 4)
    i, f, o = (np.clip(0.2 * one + 0.5, 0, 1) for one in (i, f, o))
    new = f * c + i * np.where(g > 0, g, 0.3 * g)
    lists = {"iargs": [7, 4, 6], "targs": [0, 0.3, 1.5, 0.5], "bargs": [False, False]}
    got = execute("lstmLayerCell", x, w, r, h, c, **lists)
    assert_same(got, [o * 1.5 * np.tanh(0.5 * new), new])


def test_lstm_layer_joins_its_directions_in_three_ways():
    x, w, r = normal((T, B, IN), (2, IN, 4 * H), (2, H, 4 * H))
    lengths, flags = np.array([4.0, 1.0, 2.0]), [0, 1, 0, 0, 0, 1, 0, 0]
    stacked, summed, joined = (
        execute("lstmLayer", x, w, r, lengths, targs=[0], iargs=[*how, 2, 0, 0], bargs=flags)[0]
        for how in ((3, 4), (0, 2), (0, 3))
    )
    args = {"lengths": lengths.astype(int), "direction": "bidirectional", "layout": "tdnc"}
    wanted, *_ = ops.lstm_sequence(x, w.mT, r.mT, **args, target="reference")
    sides = list(wanted.swapaxes(0, 1))
    assert_same([stacked, summed, joined], [wanted, sum(sides), np.concatenate(sides, 2)])


def test_bidirectional_rnns_start_each_row_at_its_own_end():
    x, *weights = normal((T, B, IN), (IN, H), (H, H), 2 * H, (IN, 3), (3, 3), 6)
    lengths = np.array([4.0, 0.0, 2.0])
    y, h, h_back = execute("static_bidirectional_rnn", x, *weights, lengths)
    for row, length in enumerate(lengths.astype(int)):
        backwards = x[:length, row : row + 1][::-1]
        wanted, last = execute("static_rnn", backwards, *weights[3:])
        assert_same([y[:length, row, H:], h_back[row]], [wanted[::-1, 0], last[0]])
        assert not y[length:, row].any()
    sides = np.split(y.swapaxes(0, 1), [H], 2)
    got = execute("dynamic_bidirectional_rnn", x.swapaxes(0, 1), *weights, lengths)
    assert_same(got, [*sides, h, h_back])


def test_simple_recurrent_units():
    x, w, bias, c0, mask = normal((T, B, 4), (4, 12), 8, (B, 4), (B, 4))

    def unit(z, f, r, order, gain):
        c, states = c0, np.zeros(x.shape)
        f, r = sigmoid(f + bias[:4]), sigmoid(r + bias[4:])
        for time in order:
            c = states[time] = f[time] * c + (1 - f[time]) * z[time]
        return np.stack([r * np.tanh(states) * gain + (1 - r) * x * mask, states])

    scores = x * mask @ w
    wanted = unit(*np.split(scores, 3, 2), range(T), 1).transpose(0, 2, 3, 1)
    assert_same(execute("sru", x.transpose(1, 2, 0), w.T, bias, c0, mask), wanted)
    gates = [scores[..., at::3] for at in range(3)]
    ways = (unit(*gates, order, mask) for order in (range(T), range(T)[::-1]))
    assert_same(execute("sru_bi", x, w, bias, c0, mask), np.where(np.arange(4) < 2, *ways))


def test_multi_head_attention():
    shapes = (B, 4, 2), (B, 5, T), (B, 6, T), (2, 3, 4), (2, 3, 5), (2, 7, 6), (14, 8)
    inputs, mask = normal(*shapes), np.tri(B, T, 1)
    q, k, v = (np.einsum("nfx,bxt->bnft", inputs[at + 3], inputs[at]) for at in range(3))
    weights = np.exp(k.mT @ q / np.sqrt(3)) * mask[:, None, :, None]
    weights /= weights.sum(2, keepdims=True)
    wanted = inputs[6].T @ (v @ weights).reshape(B, 14, 2)
    got = execute("multi_head_dot_product_attention", *inputs, mask, iargs=[1, 1])
    assert_same(got, [wanted, weights])
    got = execute(
        "dot_product_attention", q[:, 0] / np.sqrt(3), k[:, 0], v[:, 0], mask, iargs=[0, 0]
    )
    assert_same(got, [(v @ weights)[:, 0]])


def assert_gradients(loss, arrays, gradients):
    """Along a random direction for each float array."""
    positions = [at for at, one in enumerate(arrays) if one is not None and one.dtype.kind == "f"]
    for at, gradient in zip(positions, gradients, strict=True):
        (direction,) = normal(gradient.shape, seed=at)
        moved = (
            [*arrays[:at], arrays[at] + step * direction, *arrays[at + 1 :]]
            for step in (1e-6, -1e-6)
        )
        slope = np.subtract(*map(loss, moved)) / 2e-6
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "count", "args"),
    [("lstmLayer", 3, {"return_h": True, "return_c": True}), ("gruCell", 4, {})],
)
def test_a_gradient_from_several_results_is_the_true_one(name, count, args):
    for call in some(sample_calls(find_op(f"{name}_bp"), dtypes.FLOAT64, 25)):

        def loss(arrays, call=call):
            results = evaluate(bind(find_op(name), arrays, call.args | args))
            pairs = zip(results, call.inputs[-count:], strict=True)
            return sum(np.sum(one * grad) for one, grad in pairs if grad is not None)

        assert_gradients(loss, call.inputs[:-count], evaluate(call))


def test_the_gradients_of_simple_recurrent_units_are_the_true_ones():
    x, w, bias, c0, mask, grad_c, grad = normal((T, B, 4), (4, 12), 8, *[(B, 4)] * 3, (T, B, 4))

    def both_ways(arrays):
        h, c = execute("sru_bi", *arrays, mask)
        return np.sum(h * grad) + np.sum(np.where(np.arange(4) < 2, c[-1], c[0]) * grad_c)

    def one_way(arrays):
        h, c = execute("sru", *arrays, mask)
        return np.sum(h * grad) + np.sum(c[..., -1] * grad_c)

    _, c = execute("sru_bi", x, w, bias, c0, mask)
    dx, dw, *others = execute("sru_bi_bp", x, w, bias, c0, c, grad_c, grad, mask)
    assert_gradients(both_ways, [x, w, bias, c0], [dx, dw.sum(0), *others])
    x, grad, w = x.transpose(1, 2, 0), grad.transpose(1, 2, 0), w.T
    _, c = execute("sru", x, w, bias, c0, mask)
    dx, dw, dbias, dc0 = execute("sru_bp", x, w, bias[None], c0, c, grad_c, grad, mask)
    assert_gradients(one_way, [x, w, bias, c0], [dx, dw.sum(0), dbias[0], dc0])


def test_the_bound_does_not_grow_with_the_length():
    x, w, r = (one.astype("float32") for one in normal((600, 2, 8), (128, 8), (128, 32)))
    inputs = x, w / 4, r / 8
    bound = expect(bind(find_op("lstm_sequence"), inputs, {}))[0].bound
    assert np.median(bound[-20:]) < 2 * np.median(bound[10:30]) < 1e-4
    y, h, c = lstm_steps(*inputs)
    assert_computes((y, h, c), "lstm_sequence", *inputs)
    y[-1] *= 1.0002
    with pytest.raises(AssertionError, match=r"at \[599"):
        assert_computes((y, h, c), "lstm_sequence", *inputs)


def test_a_chaotic_layer_is_judged_only_until_its_errors_have_grown():
    inputs = [one.astype("float32") for one in normal((200, 2, 8), (64, 8), (64, 64))]
    bound = expect(bind(find_op("rnn_sequence"), inputs, {}))[0].bound
    assert np.median(bound[0]) < 1e-5 and np.isinf(bound[-1]).all()


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_the_padding_reaches_no_result(target):
    x, w, r = (one.astype("float32") for one in normal((T, B, IN), (3 * H, IN), (3 * H, H)))
    args = {"lengths": np.array([1, 4, 2]), "direction": "reverse", "target": target}
    padded = np.where(np.arange(T)[:, None, None] < args["lengths"][:, None], x, np.nan)
    assert_same(ops.gru_sequence(padded, w, r, **args), ops.gru_sequence(x, w, r, **args))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"lengths": np.array([1, 5, 2])}, "lengths"),
        ({"h0": np.zeros((B, 3))}, "h0 must have shape [3, 2], not [3, 3]"),
        ({"direction": "bidirectional"}, "w_ih"),
        ({"activations": "tahn"}, "did you mean 'tanh'"),
        ({"activations": "tanh,relu"}, "two directions"),
        ({"activations": "elu:x"}, "only numbers"),
    ],
)
def test_refusals(args, message):
    with pytest.raises(OpError, match=re.escape(message)):
        ops.rnn_sequence(*normal((T, B, IN), (H, IN), (H, H)), **args)
