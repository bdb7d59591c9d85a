import tracemalloc

import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind
from nd4py.core.oracle.expectation import expect
from tests.core.backends.cpu.kernels.exact import dense, scattered, transposed

# Heads, key heads, queries, keys, width and value width.
_SIZES = {
    "across blocks": (2, 2, 270, 301, 20, 20),
    "more queries than keys": (4, 2, 131, 50, 7, 33),
    "decoding": (8, 2, 1, 700, 40, 40),
    "a few queries": (2, 1, 9, 300, 16, 8),
}
_ARGS = {
    "causal": {"causal": True},
    "from the last key": {"causal": True, "alignment": "bottom_right"},
    "window": {"causal": True, "window": 37, "alignment": "bottom_right", "softcap": 2.0},
    "two sides": {"window_size": (150, 3)},
    "added": {"softcap": 30.0},
}


def _inputs(name, masking, store=dense):
    heads, shared, queries, keys, width, value_width = _SIZES[name]
    rng = np.random.default_rng(0)
    shapes = (heads, queries, width), (shared, keys, width), (shared, keys, value_width)
    arrays = [store(rng.normal(size=(2, *shape)).astype("float32")) for shape in shapes]
    seen = np.arange(keys) >= rng.integers(keys, size=(queries, 1))  # Whole blocks are hidden.
    added = np.where(seen, rng.normal(size=seen.shape), -np.inf).astype("float32")
    arrays += {"bool": [store(seen)], "added": [store(added)]}.get(masking, [])
    return arrays, dict(_ARGS.get(masking, {}))


_sizes = pytest.mark.parametrize("name", _SIZES)
_maskings = pytest.mark.parametrize("masking", ["none", "bool", *_ARGS])


@_sizes
@_maskings
@pytest.mark.parametrize("store", [dense, transposed, scattered])
def test_attention(name, masking, store):
    arrays, args = _inputs(name, masking, store)
    wanted = ops.attention(*arrays, **args, target="reference")
    got = ops.attention(*arrays, **args, out=store(np.full_like(wanted, np.nan)))
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@_sizes
@_maskings
def test_gradients(name, masking):
    arrays, args = _inputs(name, masking)
    args["grad"] = np.cos(ops.attention(*arrays, **args) * 100)
    wanted = ops.attention_bp(*arrays, **args, target="reference")
    for got, other in zip(ops.attention_bp(*arrays, **args), wanted, strict=True):
        np.testing.assert_allclose(got, other, atol=5e-5)


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("args", "rows"),
    [
        ({"causal": True}, "10000 11000 11100"),
        ({"causal": True, "alignment": "bottom_right"}, "11100 11110 11111"),
        ({"causal": True, "alignment": "bottom_right", "window": 2}, "01100 00110 00011"),
        ({"window": 2}, "11000 11100 01110"),
        ({"window_size": (0, 2)}, "11100 01110 00111"),
        ({"window_size": (1, -1), "alignment": "bottom_right"}, "01111 00111 00011"),
        ({"window": -1, "window_size": None, "softcap": None}, "11111 11111 11111"),
    ],
)
def test_which_keys_a_query_sees(args, rows, target):
    q, v = np.zeros((1, 1, 3, 5), "float32"), np.eye(5, dtype="float32")[None, None]
    weights = ops.attention(q, v, v, **args, target=target)[0, 0]
    assert " ".join("".join(str(int(one > 0)) for one in row) for row in weights) == rows


def test_large_scores_do_not_overflow():
    keys = np.arange(400, dtype="float32").reshape(1, 1, -1, 1)
    queries = np.tile(np.float32([1000, -1000]), 20).reshape(1, 1, -1, 1)
    np.testing.assert_array_equal(ops.attention(queries, keys, keys).ravel(), [399, 0] * 20)


@pytest.mark.parametrize("op", ["attention", "attention_bp"])
def test_memory_is_linear_in_the_length(op):
    def peak(length):
        x = np.ones((1, 1, length, 8), "float32")
        tracemalloc.start()
        getattr(ops, op)(x, x, x, **({"grad": x} if op == "attention_bp" else {}))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1000), peak(6000)  # These compile the kernels.
    assert peak(6001) < 6001 * 6001  # A quarter of the bytes of all the scores.


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize("queries", [2, 40])
def test_a_query_that_sees_no_key_gets_zeros(queries, target):
    q, k = np.ones((1, 1, queries, 4), "float32"), np.ones((1, 1, 4, 4), "float32")
    sees = np.arange(queries)[:, None] % 2 == 0
    np.testing.assert_array_equal(ops.attention(q, k, k, sees, target=target), q * sees)


def test_an_overflow_under_a_weight_of_zero_is_not_held_against_a_kernel():
    columns = ([100], [-100, 100], [1e30, 1], [1e30])
    arrays = [np.float32(column).reshape(1, 1, -1, 1) for column in columns]
    call = bind(find_op("attention_bp"), [*arrays[:3], None, arrays[3]], {})
    assert np.isinf(expect(call)[1].bound).all()
