"""Where libraries differ, each of their answers passes, and no other does."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from nd4py.core.arrays import dtypes
from tests.core.catalog.verdict import passes

NAN, INF = np.nan, np.inf


def f32(*values):
    return np.array(values, np.float32)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def each(op, inputs, right, wrong, **args):
    """One case for each answer. An answer is an array, or a tuple of them."""
    answers = [(answer, True) for answer in right] + [(answer, False) for answer in wrong]
    return [
        pytest.param(op, inputs, args, answer, verdict, id=f"{op}-{verdict}")
        for answer, verdict in answers
    ]


def image(*values):
    return f32(*values)[None, None]


TIED = f32(1, 5, 5, 5, 2)
TIES = [
    *each("top_k", [TIED], k=2,
          right=[(f32(5, 5), ints(3, 1)), (f32(5, 5), ints(1, 2, dtype=np.int32))],
          wrong=[(f32(5, 5), ints(*places)) for places in ((1, 1), (1, 4), (1, -2), (-999, 9))]),
    *each("top_k", [TIED], k=4, sorted=False,
          right=[(f32(5, 2, 5, 5), ints(3, 4, 1, 2))],
          wrong=[(f32(5, 2, 5, 5), ints(4, 3, 1, 2)), (f32(5, 1, 5, 5), ints(3, 0, 1, 2))]),
    *each("top_k", [f32(NAN, 1, NAN)], k=1,
          right=[(f32(NAN), ints(2))], wrong=[(f32(NAN), ints(1))]),
    *each("argsort", [TIED], right=[ints(0, 4, 3, 1, 2)],
          wrong=[ints(0, 4, 1, 1, 2), ints(4, 0, 1, 2, 3)]),
    *each("argsort", [TIED], stable=True, right=[ints(0, 4, 1, 2, 3)], wrong=[ints(0, 4, 3, 1, 2)]),
    # NumPy, PyTorch and ONNX all promise the first.
    *each("argmax", [TIED], right=[np.int32(1)], wrong=[np.int64(2)]),
    *each("max_pool_with_argmax", [image([7, 1, 7], [0, 7, 0])],
          right=[(image([7, 7]), ints([[[4, 2]]]))],
          wrong=[(image([7, 7]), ints([[[2, 2]]])), (image([7, 7]), ints([[[1, 2]]]))]),
    *each("scatter_upd", [f32(0, 0, 9), ints(1, 0, 1), f32(4, 5, 6)],
          right=[f32(5, 4, 9), f32(5, 6, 9)],
          wrong=[f32(5, value, 9) for value in (NAN, 0, 5, 10)]),
    *each("scatter_nd_update", [f32([0, 0]), ints([0, 1], [0, 1]), f32(4, 4)],
          right=[f32([0, 4])], wrong=[f32([0, NAN]), f32([0, 8])]),
]  # fmt: skip

PADDED = {"kernel": 3, "padding": 1}
DIVISORS = [
    *each("avgpool1d", [image(6, 6, 6)], **PADDED, right=[image(4, 6, 4), image(6, 6, 6)],
          wrong=[image(5, 6, 5), image(4, 6, 6), image(3, 6, 3)]),
    *each("avgpool1d", [image(6, 6, 6)], **PADDED, count_include_pad=True,
          right=[image(4, 6, 4)], wrong=[image(6, 6, 6)]),
    *each("avgpool1d_bp", [image(0, 0), image(6, 6)], **PADDED,
          right=[image(4, 4), image(6, 6)], wrong=[image(5, 5)]),
]  # fmt: skip

SHARES = [f32(0, 0, 6, 0, 0), f32(0, 2, 2, 2, 0), f32(0, 3, 0, 3, 0)]
NO_SHARES = [f32(0, 6, 6, 6, 0), f32(0, 0, 0, 0, 0), f32(0, NAN, 6, 0, 0), f32(0, 9, -3, 0, 0),
             f32(2, 2, 2, 0, 0)]  # fmt: skip
GRADIENTS = [
    *each("grad(reduce_max)", [TIED, np.float32(6)], SHARES, NO_SHARES),
    *each("reduce_min_bp", [-TIED, np.float32(6)], SHARES, NO_SHARES),
    *each("grad(segment_max)", [TIED, ints(0, 0, 0, 0, 0), f32(6)], SHARES, NO_SHARES[1:]),
    *each("grad(reduce_max)", [f32([5, 5], [5, 5]), f32(1, 1)], axis=1,
          right=[f32([0, 1], [0.5, 0.5])], wrong=[f32([1, 1], [0, 0])]),
    *each("grad(reduce_norm_max)", [f32(-5, 5), np.float32(6)],
          right=[f32(-3, 3), f32(0, 6)], wrong=[f32(3, 3), f32(-6, 6)]),
    *each("grad(maxpool1d)", [image(5, 5, 5), image(2, 4)],
          right=[image(0, 6, 0), image(1, 3, 2)], wrong=[image(4, 2, 0), image(2, 6, 4)]),
    *each("grad(maximum)", [f32(1, 1), f32(1), f32(2, 4)],
          right=[(f32(1, 2), f32(3)), (f32(2, 4), f32(0)), (f32(2, 4), f32(6))],
          wrong=[(f32(0, 0), f32(0)), (f32(1, 2), f32(NAN))]),
    *each("grad(relu)", [f32(0, 1), f32(4, 4)], right=[f32(slope, 4) for slope in (0, 2, 4)],
          wrong=[f32(slope, 4) for slope in (NAN, -4, 5)] + [f32(0, 2)]),
    *each("lrelu_bp", [f32(0), f32(4)], alpha=0.5, right=[f32(2), f32(4)], wrong=[f32(0)]),
    *each("grad(reduce_norm1)", [f32(0, 1), np.float32(4)],
          right=[f32(-4, 4), f32(4, 4)], wrong=[f32(NAN, 4), f32(8, 4)]),
    *each("grad(reduce_norm2)", [f32(0, 0), np.float32(4)],
          right=[f32(0, 0), f32(NAN, NAN)], wrong=[]),
]  # fmt: skip

MASKED = f32([-INF, -INF], [0, 0])
HALVES = [0.5, 0.5]
CORNERS = [
    *each("softmax", [MASKED], right=[f32(row, HALVES) for row in ([NAN] * 2, [0, 0], HALVES)],
          wrong=[f32([7, 7], HALVES), f32([0, 0], [NAN, NAN])]),
    *each("softmax", [f32(INF, 0)], right=[f32(NAN, 0), f32(1, 0)], wrong=[f32(INF, 0)]),
    *each("log_softmax", [MASKED[0]], right=[f32(NAN, -INF)], wrong=[f32(1, 1)]),
    *each("cross_entropy", [MASKED, ints(0, 0)], reduction="none",
          right=[f32(INF, np.log(2))], wrong=[f32(NAN, 9), f32(NAN, NAN)]),
    *each("cross_entropy_bp", [MASKED, ints(0, 0), np.float32(2)],
          right=[f32([0, 0], [-0.5, 0.5])], wrong=[f32([0, 0], [0, 0])]),
    *each("attention", [image([1]), image([1], [1]), image([2], [4]), np.zeros(2, bool)],
          right=[image([value]) for value in (NAN, 0, 3)], wrong=[image([100])]),
    *each("reduce_max", [f32()],
          right=[np.float32(-INF), np.finfo("f").min], wrong=[np.float32(7)]),
    *each("reduce_mean", [f32()], right=[np.float32(0), np.float32(NAN)], wrong=[np.float32(7)]),
    *each("unsorted_segment_min", [f32(3), ints(0)], count=2,
          right=[f32(3, INF), f32(3, 0)], wrong=[f32(3, 3), f32(3, -INF)]),
    *each("silu", [f32(-INF)], right=[f32(0), f32(NAN)], wrong=[f32(1), f32(INF)]),
    *each("gelu", [f32(1e30)], right=[f32(1e30), f32(NAN)], wrong=[f32(0)]),
    *each("floormod", [f32(-3), f32(INF)], right=[f32(-3), f32(INF), f32(NAN)], wrong=[f32(5)]),
    *each("floordiv", [f32(INF), f32(2)], right=[f32(INF), f32(NAN)], wrong=[f32(0)]),
    *each("digamma", [f32(-2)], right=[f32(NAN), f32(-INF)], wrong=[f32(0)]),
    *each("histogram_fixed_width", [f32(NAN, 0.1, 0.9)], low=0, high=1, bins=2,
          right=[ints(1, 1), ints(1, 2)], wrong=[ints(0, 3), ints(2, 2)]),
    *each("histogram_fixed_width", [f32(0.1, 0.05)], low=0, high=0.2, bins=2,
          right=[ints(1, 1), ints(2, 0)], wrong=[ints(0, 2), ints(1, 0)]),
    *each("histogram_fixed_width", [f32(1)], low=0, high=2, bins=2,
          right=[ints(0, 1)], wrong=[ints(1, 0)]),
    *each("conv1d", [image(2), f32(INF, 3, 1).reshape(3, 1, 1)], padding=1,
          right=[image(6), image(NAN)], wrong=[image(0)]),
    *each("matmul", [f32([INF]), f32([1])], alpha=0,
          right=[f32([0]), f32([NAN])], wrong=[f32([1])]),
]  # fmt: skip

BYTES = ints(100, 100, dtype=np.int8)
DTYPES = [
    *each("cumsum", [BYTES],
          right=[ints(100, 200), ints(100, 200, dtype=np.int32), ints(100, -56, dtype=np.int8)],
          wrong=[ints(100, -56), ints(100, 127, dtype=np.int8), f32(100, 200)]),
    *each("reduce_sum", [BYTES.astype(np.uint8)],
          right=[np.uint64(200), np.int64(200), np.uint32(200)], wrong=[np.int8(-56)]),
    *each("reduce_prod", [BYTES], right=[np.int32(10000), np.int8(16)], wrong=[np.int32(16)]),
    *each("reduce_sum", [f32(1, 2)], right=[np.float32(3)], wrong=[np.float64(3)]),
    *each("trace", [np.diag(BYTES)], right=[np.int64(200), np.int8(-56)], wrong=[np.int64(-56)]),
    *each("divide", [ints(1, 2**24 + 1), ints(3, 7)],
          right=[ints(1, 2**24 + 1) / ints(3, 7), f32(1, 2**24) / f32(3, 7)],
          wrong=[(f32(1, 2**24) / f32(3, 7)).astype(np.float64), ints(0, 2**24 // 7)]),
    *each("count_nonzero", [BYTES], right=[np.int32(2)], wrong=[np.int8(2)]),
    *each("argmax", [TIED], dtype="int32", right=[np.int32(1)], wrong=[np.int64(1)]),
]  # fmt: skip


@pytest.mark.parametrize(
    ("op", "inputs", "args", "answer", "verdict"), TIES + DIVISORS + GRADIENTS + CORNERS + DTYPES
)
def test_only_a_valid_answer_passes(op, inputs, args, answer, verdict):
    assert passes(op, inputs, answer, **args) == verdict


@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=str)
def test_rounded_shares_of_many_ties_add_up(dtype):
    x, grad = np.ones((3, 700), dtype), f32(0.3, -7, 1e-3).astype(dtype)
    shares = np.broadcast_to(grad.astype(np.float32)[:, None] / 700, x.shape)
    assert passes("grad(reduce_max)", [x, grad], shares.astype(dtype), axis=1)
    assert not passes("grad(reduce_max)", [x, grad], (shares * 1.5).astype(dtype), axis=1)


def test_winograd_is_judged_to_a_percent_over_many_channels():
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=shape).astype("f4") for shape in ((1, 1024, 10, 10), (3, 3, 1024, 4)))
    direct = np.einsum("nchwij,ijco->nohw", sliding_window_view(x, (3, 3), (2, 3)), w)
    assert passes("conv2d_winograd", [x, w], direct)
    assert not passes("conv2d_winograd", [x, w], direct * np.float32(1.01))
