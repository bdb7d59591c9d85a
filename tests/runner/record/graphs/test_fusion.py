"""Layers that come in pieces are one call, and what only looks like one is not."""

import numpy as np
import pytest

from tests.runner.record.graphs.models import normal, ops, recorded

X = {"x": normal(2, 5, 8)}
NUMBERS = {
    "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "root2": 1.4142135, "cubic": 0.044715,
    "slope": 0.7978846, "quick": 1.702, "eps": 1e-6, "last": [-1], "gain": normal(8),
    "bias": normal(1, 8), "low": -1e9, "zero": 0.0, "cap": 5.0,
}  # fmt: skip
CENTRED = "m = ReduceMean(x, last) c = Sub(x, m) s = Pow(c, two) v = ReduceMean(s, last)"
UNIT = f"{CENTRED} e = Add(v, eps) d = Sqrt(e) u = Div(c, d)"
ERF = "a = Div(x, root2) e = Erf(a) s = Add(e, one)"


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        (f"{ERF} p = Mul(x, s) y = Mul(p, half)", "gelu"),
        (f"{ERF} p = Mul(half, x) y = Mul(s, p)", "gelu"),
        (f"{ERF} p = Mul(x, s) g = Mul(p, half) y = Mul(g, three)", "gelu multiply"),
        (f"{ERF} y = Mul(x, s)", "divide erf add multiply"),
        (
            "a = Mul(x, x) b = Mul(a, cubic) c = Add(b, one) d = Mul(x, slope) e = Mul(d, c)"
            " t = Tanh(e) s = Add(t, one) h = Mul(x, half) y = Mul(h, s)",
            "gelu",
        ),
        ("s = Sigmoid(x) y = Mul(x, s)", "silu"),
        ("b = Add(x, gain) s = Sigmoid(b) y = Mul(b, s)", "add silu"),
        ("a = Mul(x, quick) s = Sigmoid(a) y = Mul(x, s)", "multiply sigmoid multiply"),
        ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "mish"),
        ("s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)", "hardswish"),
        ("s = HardSigmoid(x) y = Mul(x, s)", "hardsigmoid multiply"),
        (f"{UNIT} g = Mul(gain, u) y = Add(g, bias)", "layer_norm"),
        (f"{UNIT} y = Add(u, bias)", "layer_norm"),
        (f"{UNIT} g = Mul(u, gain) y = Mul(g, three)", "layer_norm multiply"),
        (f"{UNIT} g = Add(u, bias) y = Mul(g, gain)", "layer_norm multiply"),
        (
            f"{CENTRED} e = Add(v, eps) d = Sqrt(e) r = Reciprocal(d) k = Mul(r, gain)"
            " a = Mul(x, k) b = Mul(m, k) o = Sub(bias, b) y = Add(a, o)",
            "layer_norm",
        ),
        (
            f"{CENTRED} d = Sqrt(v) e = Add(d, eps) y = Div(c, e)",
            "reduce_mean subtract square reduce_mean sqrt add divide",
        ),
        (
            "s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, eps) d = Sqrt(e) r = Div(one, d)"
            " u = Mul(x, r) k = Add(gain, one) y = Mul(u, k)",
            "rms_norm",
        ),
    ],
)
def test_activations_and_norms(nodes, wanted):
    assert ops(recorded(nodes, X, NUMBERS)) == wanted


def test_a_piece_that_is_read_elsewhere_stays_a_call():
    assert ops(recorded("s = Sigmoid(x) y = Mul(x, s)", X, outputs="y, s")) == "sigmoid multiply"


def test_a_norm_keeps_its_axis_and_its_epsilon():
    weights = NUMBERS | {"last": [1], "gain": normal(5, 1), "eps": 1e-12}
    (call,) = recorded(f"{UNIT} y = Mul(u, gain)", X, weights)
    assert (call.args["axis"], call.args["epsilon"], call.inputs[1].shape) == (-2, 1e-12, (5,))


def test_a_half_norm_that_works_in_float32_is_one_call_on_halves():
    nodes = """w = Cast<to=1>(x) s = Pow(w, two) v = ReduceMean(s, last) e = Add(v, eps)
        d = Sqrt(e) u = Div(w, d) h = Cast<to=10>(u) y = Mul(gain, h)"""
    weights = NUMBERS | {"gain": normal(8, dtype=np.float16)}
    (call,) = recorded(nodes, {"x": normal(3, 8, dtype=np.float16)}, weights, tolerance=4e-3)
    assert (call.op, call.inputs[0].dtype) == ("rms_norm", np.float16)


HEADS = {"q": normal(2, 3, 5, 4), "kt": normal(2, 3, 4, 5), "v": normal(2, 3, 5, 6)}
MASKS = {"added": normal(2, 1, 1, 5), "seen": np.tri(5, dtype=bool), "kept": normal(5, 5) > -0.5}
WEIGHING = "w = Softmax(z) y = MatMul(w, v)"


@pytest.mark.parametrize(
    ("nodes", "inputs", "args"),
    [
        (f"s = MatMul(q, kt) a = Div(s, two) z = Add(a, added) {WEIGHING}", 4, {"scale": None}),
        (f"a = Mul(q, half) b = Mul(kt, three) z = MatMul(a, b) {WEIGHING}", 3, {"scale": 1.5}),
        (f"s = MatMul(q, kt) a = Add(added, s) z = Mul(a, three) {WEIGHING}", 4, {"scale": 3}),
        (f"s = MatMul(q, kt) z = Where(seen, s, low) {WEIGHING}", 3, {"causal": True}),
        (f"s = MatMul(q, kt) a = Where(kept, s, low) z = Add(a, added) {WEIGHING}", 4, {}),
        (f"z = com.microsoft.FusedMatMul<alpha=0.25>(q, kt) {WEIGHING}", 3, {"scale": 0.25}),
        (
            f"s = MatMul(q, kt) a = Div(s, cap) t = Tanh(a) z = Mul(t, cap) {WEIGHING}",
            3,
            {"softcap": 5, "scale": 1},
        ),
        (
            "z = MatMul(q, kt) p = Softmax(z) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)",
            3,
            {},
        ),
    ],
)
def test_attention(nodes, inputs, args):
    (call,) = recorded(nodes, HEADS, NUMBERS | MASKS)
    assert (call.op, len(call.inputs)) == ("attention", inputs)
    assert {name: call.args[name] for name in args} == args


def test_heads_that_are_merged_into_the_batch_are_told_apart_by_the_mask():
    nodes = f"""s = MatMul(q, kt) r = Reshape(s, apart) a = Add(r, added) z = Reshape(a, merged)
        {WEIGHING}"""
    feeds = {name: x.reshape(6, *x.shape[2:]) for name, x in HEADS.items()}
    (call,) = recorded(nodes, feeds, MASKS | {"apart": [2, 3, 5, 5], "merged": [6, 5, 5]})
    assert call.inputs[0].shape == (2, 3, 5, 4)


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ("z = MatMul(q, kt) w = Softmax<axis=2>(z) y = MatMul(w, v)", "matmul softmax matmul"),
        (f"s = MatMul(q, kt) z = Where(kept, s, zero) {WEIGHING}", "matmul select softmax matmul"),
        (f"s = MatMul(q, kt) z = Mul(s, s) {WEIGHING}", "matmul multiply softmax matmul"),
    ],
)
def test_what_is_wired_like_attention_and_is_none(nodes, wanted):
    assert ops(recorded(nodes, HEADS, NUMBERS | MASKS)) == wanted


@pytest.mark.parametrize(("repeats", "is_rope"), [(2, True), (1, False)])
def test_rope_needs_the_same_angles_in_both_halves(repeats, is_rope):
    nodes = """a, b = Split<axis=-1, num_outputs=2>(x) n = Neg(b) t = Concat<axis=-1>(n, a)
        c = Mul(x, cos) s = Mul(t, sin) y = Add(c, s)"""
    angles = np.tile(normal(5, 8 // repeats), repeats)
    calls = recorded(nodes, X, {"cos": np.cos(angles), "sin": np.sin(angles)})
    assert ops(calls) == ("rope" if is_rope else "split neg concat multiply multiply add")
