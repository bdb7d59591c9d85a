"""Each of ND4J's ops is declared or says why not, and the rarer ones follow its convention."""

import csv

import numpy as np
import pytest

from nd4py.core import OpError, ops
from nd4py.core.declare import all_ops, find_op
from nd4py.core.declare.omissions import OMISSIONS
from tests.core.catalog.verdict import passes
from tests.support import SHARED, needs_shared


@needs_shared
def test_every_name_is_declared_or_says_why_not():
    with (SHARED / "data" / "nd4j-ops.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    names = [name for row in rows for name in (row["op"], *row["synonyms"].split(",")) if name]
    unexplained = []
    for name in names:
        try:
            find_op(name)
        except OpError as error:
            if f"{name!r} is left out" not in str(error):
                unexplained.append(name)
    assert len(rows) == 514 and not unexplained
    assert set(OMISSIONS) <= set(map(str.lower, names))


def test_an_op_that_is_left_out_says_so_and_is_not_declared():
    with pytest.raises(OpError, match=r"'While' is left out of nd4py: it is control flow"):
        ops.execute("While", [])
    declared = {name.lower() for op in all_ops() for name in (op.name, *op.synonyms)}
    assert not declared & OMISSIONS.keys()


X = np.arange(1.0, 7).reshape(2, 3)
MASK = np.array([[False, True, False], [True, False, True]])
ONES = np.ones(2)
# The op, its inputs, its lists, and its results as worked out on paper.
CALLS = [
    ("rationaltanh", [[1.5, -np.inf]], {}, [[1.7159 * 3.41645 / 4.41645, -1.7159]]),
    ("bits_hamming_distance", [np.int8([[-1, 5]]), np.int8([0, 6])], {}, [10]),
    ("compare_and_bitpack", [X, 3.0], {}, [[[0, 0, 0], [1, 1, 1]]]),
    ("choose", [X], {"iargs": [3], "targs": [4]}, [[5, 6], 2]),
    ("choose", [2.0, X], {"iargs": [4]}, [[1, 2], 2]),
    ("lt_scalar", [1.0, [2.0, 0.0]], {}, [True]),
    ("GreaterOrEquals", [1.0, 2.0], {}, [False]),
    ("is_non_decreasing", [[[1, 2], [2, 3]]], {}, [True]),
    ("is_strictly_increasing", [[[1, 2], [2, 3]]], {}, [False]),
    ("is_numeric_tensor", [MASK], {}, [False]),
    ("identity_n", [X, MASK], {}, [X, MASK]),
    ("reversemod", [[3.0, -3.0], [7.0, 7.0]], {}, [[1, -2]]),
    ("dynamic_partition_bp", [X[0], [1, 0, 1], [7.0], [8.0, 9.0]], {"iargs": [2]}, [[8, 7, 9]]),
    ("embedding_lookup", [X, [1, 1]], {"iargs": [0]}, [X[[1, 1]]]),
    ("embedding_lookup", [X[0], X[1], [1, 0]], {"iargs": [0]}, [X[::-1]]),
    ("listdiff", [[4, 1, 4, 2], [1, 9]], {}, [[4, 4, 2], [0, 2, 3]]),
    ("slice_bp", [X, [[7.0], [8.0]]], {"iargs": [0, 1, 2, 1]}, [[[0, 7, 0], [0, 8, 0]]]),
    ("slice_bp", [X[0], [1], [2], ONES], {}, [[0, 1, 1]]),
    ("strided_slice_bp", [X[0], [7.0, 8.0], [0], [3], [2]], {"iargs": [0] * 5}, [[7, 0, 8]]),
    ("where_np", [MASK], {}, [[0, 1, 1], [1, 0, 2]]),
    ("where_np", [MASK, X, [7.0, 8.0, 9.0]], {}, [[[1, 7, 3], [8, 5, 9]]]),
    ("where_np", [MASK, X, 0.0], {}, [X * ~MASK]),
    ("where_np", [MASK[:, 0], X, -X], {}, [[-X[0], X[1]]]),
    ("batched_gemm", [[1.0, 2.0], 0 * ONES, X, X, X.T, -X.T],
     {"iargs": [112, 111, 2, 2, 3, 3, 3, 2, 2]}, [[[14, 32], [32, 77]], [[-28, -64], [-64, -154]]]),
    ("qr", [[[3.0, 0.0], [4.0, 5.0]]], {}, [[[0.6, 0.8], [0.8, -0.6]], [[5, 4], [0, -3]]]),
    ("clipbynorm_bp", [[3.0, 4.0], [1.0, 0.0]], {"targs": [1]}, [[0.128, -0.096]]),
    ("fused_batch_norm", [X[0, ::2].reshape(2, 1, 1, 1), [4.0], [1.0]],
     {"iargs": [0, 1], "targs": [3]}, [[[[[-1]]], [[[3]]]], [2], [2]]),
    ("standardize", [[[1.0, 3.0], [5.0, 5.0]]], {"iargs": [1]}, [[[-1, 1], [0, 0]]]),
    ("cumprod_bp", [[2.0, 0.0, 3.0], np.ones(3)], {"iargs": [0, 0]}, [[1, 8, 0]]),
    ("histogram", [[0.0, 1.0, 1.5, 4.0]], {"iargs": [4]}, [[1, 2, 0, 1]]),
    ("norm", [X], {"targs": [2], "iargs": [0]}, [[5, 7, 9]]),
    ("norm", [X], {"targs": [0]}, [91**0.5]),
    ("sufficient_statistics", [X, [0]], {"targs": [9]}, [2, [5, 7, 9], [17, 29, 45], 9]),
    ("scatter_update", [X, X], {"iargs": [0, 1, 1, 2, 1, 0]}, [[[5, 7, 9]] * 2]),
    ("scatter_update", [X, X], {"iargs": [4, 1, 0, 1, 2]}, [[[1, 2, -2], [4, 5, -2]]]),
    ("create", [[2, 1]], {"iargs": [ord("f"), 9]}, [[[0], [0]]]),
    ("evaluate_reduction_shape", [[2, 3, 4], [1]], {"bargs": [True]}, [[2, 1, 4]]),
    ("evaluate_reduction_shape", [[2, 3], [0]], {"bargs": [False, True]}, [[1, 3]]),
    ("fill_as", [X[0]], {"iargs": [7]}, [[7, 7, 7]]),
    ("flatten_2d", [X[None]], {"iargs": [-1]}, [X]),
    ("order", [X], {"iargs": [1]}, [X]),
    ("reshapeas", [X, MASK.T], {}, [[[1, 2], [3, 4], [5, 6]]]),
    ("reverse_bp", [X, [1], X], {}, [X[:, ::-1]]),
    ("size_at", [X], {"iargs": [-1]}, [3]),
    ("split_v", [X, [1, -1], 1], {}, [X[:, :1], X[:, 1:]]),
    ("tear", [X], {"iargs": [0]}, list(X.T)),
    ("tile_to_shape", [X[0]], {"iargs": [1, 6]}, [[[1, 2, 3, 1, 2, 3]]]),
    ("tile_to_shape_bp", [X[:1], X], {"iargs": [2, 3]}, [[[5, 7, 9]]]),
]  # fmt: skip


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "inputs", "lists", "wanted"), CALLS, ids=[one[0] for one in CALLS]
)
def test_a_call_by_nd4j_s_convention(name, inputs, lists, wanted, target):
    results = ops.execute(name, list(map(np.array, inputs)), **lists, target=target)
    for got, due in zip(results, wanted, strict=True):
        assert got.shape == np.shape(due)
        np.testing.assert_allclose(got, due, rtol=1e-12, atol=1e-15)


def test_an_order_is_that_of_the_storage():
    assert ops.execute("order", [X], iargs=[1])[0].flags.f_contiguous
    assert ops.execute("create", [np.array([2, 3])], iargs=[ord("f"), 5])[0].flags.f_contiguous


@pytest.mark.parametrize(
    ("name", "inputs", "lists", "message"),
    [
        ("split_v", [X, [1, 1], 1], {}, "do not make up an axis of 3"),
        ("tile_to_shape", [X], {"iargs": [3, 3]}, "does not tile"),
        ("where_np", [MASK, X, ONES], {}, "2 values for 3 places"),
        ("standardize", [X], {}, "needs an axis"),
        ("norm", [X[0]], {"targs": [0]}, "takes 2 axes"),
        ("batched_gemm", [1.0, 1.0, X, X.T], {"iargs": [0, 0, 2, 2, 3, 1, 1, 1, 1]}, "beta must"),
    ],
)
def test_refusals(name, inputs, lists, message):
    with pytest.raises(OpError, match=message):
        ops.execute(name, list(map(np.array, inputs)), **lists)


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_any_qr_passes_and_nothing_else(mode):
    a = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    (q, r), args = np.linalg.qr(a, mode), {"full_matrices": mode == "complete"}
    assert passes("qr", [a], [q, r], **args) and passes("qr", [a], [-q, -r], **args)
    assert not passes("qr", [a], [q, -r], **args)
    assert not passes("qr", [a], [q * np.float32(1.001), r / np.float32(1.001)], **args)
    assert not passes("qr", [a], [q[:, ::-1], r[::-1]], **args)
