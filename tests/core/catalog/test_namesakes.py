"""Where a name means something else in another library, its note says what to use instead."""

import re

import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.declare import all_ops, find_op
from nd4py.core.declare.namesakes import NAMESAKES

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(2, 3, 6, 6)), RNG.normal(size=(3, 3, 2, 2))
MATRIX, PLACES = X[0, 0], RNG.integers(6, size=(6, 6))


def ours(name, *inputs, **args):
    return getattr(ops, name)(*inputs, target="reference", **args)


def test_each_note_belongs_to_an_op():
    assert {name.lower() for op in all_ops() for name in op.elsewhere} == set(NAMESAKES)


def test_each_argument_that_a_note_names_is_one_that_an_op_takes():
    for name, note in NAMESAKES.items():
        named = [word for word in re.findall(r"`(\w+)`", note) if word in dir(ops)]
        known = {arg for one in (name, *named) for arg in find_op(one).args}
        assert set(re.findall(r"`(\w+)=", note)) <= known, name


def test_a_note_on_a_synonym_concerns_only_those_who_use_it():
    assert not find_op("matmul").notes_on("matmul")
    assert "xw_plus_b" in find_op("Gemm").notes_on("Gemm")[0]
    assert "weight_format" in find_op("Conv").notes_on("Conv")[0]


@pytest.mark.parametrize(
    ("name", "theirs", "meant", "inputs", "args"),
    [
        ("dot", np.dot, "tensormmul", (X, X), {"b_axes": [-2]}),
        ("diag", np.diag, "matrix_diag_part", (MATRIX,), {}),
        ("tensordot", np.tensordot, "tensormmul", (MATRIX, MATRIX),
         {"a_axes": [-2, -1], "b_axes": [0, 1]}),
    ],
)  # fmt: skip
def test_advice_for_numpy_is_true(name, theirs, meant, inputs, args):
    assert all(word in NAMESAKES[name] for word in args or [meant])
    np.testing.assert_allclose(ours(meant, *inputs, **args), theirs(*inputs))


def test_advice_for_pytorch_is_true():
    torch = pytest.importorskip("torch")
    x, w, matrix, places = map(torch.from_numpy, (X, W, MATRIX, PLACES))
    functional, last = torch.nn.functional, X.transpose(0, 2, 3, 1)
    pairs = {
        "gather": (matrix.gather(-1, places), ours("take_along_axis", MATRIX, PLACES)),
        "repeat": (matrix.repeat(2, 3), ours("tile", MATRIX, reps=[2, 3])),
        "prelu": (functional.prelu(x, w[0, :, 0, 0]), ours("prelu", X, W[0, :, :1, :1])),
        "scatter_add": (
            matrix.index_add(0, places[0], matrix),
            ours("scatter_add", MATRIX, PLACES[0], MATRIX),
        ),
        "linear": (
            functional.linear(matrix, matrix, matrix[0]),
            ours("xw_plus_b", MATRIX, MATRIX, MATRIX[0], transpose_w=True),
        ),
        "lrn": (
            functional.local_response_norm(x, 3, alpha=0.6, beta=0.5).permute(0, 2, 3, 1),
            ours("lrn", last, depth=1, alpha=0.2),
        ),
        "div": (
            torch.div(places - 3, 2, rounding_mode="trunc"),
            ours("truncatediv", PLACES - 3, 2),
        ),
        "conv2d": (functional.conv2d(x, w), ours("conv2d", X, W, weight_format="oihw")),
        "deconv2d": (
            functional.conv_transpose2d(x, w),
            ours("deconv2d", X, W, weight_format="iohw"),
        ),
        "maxpool2d": (functional.max_pool2d(x, 2), ours("maxpool2d", X, stride=2)),
        "reduce_stdev": (x.std(), ours("std", X, unbiased=True)),
        "where": (torch.argwhere(matrix > 0), ours("where", MATRIX > 0)),
    }
    for name, (theirs, advised) in pairs.items():
        np.testing.assert_allclose(advised, theirs, err_msg=NAMESAKES[name])
