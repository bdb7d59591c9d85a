import itertools

import ml_dtypes
import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.backends.cpu.runtime import threads
from tests.core.backends.cpu.kernels.exact import assert_exact, dense, padded, scattered, transposed

_STORES = [dense, padded, transposed, scattered]


def test_every_height_and_width_of_an_edge_tile():
    for rows, columns in itertools.product(range(1, 15), (1, 7, 16, 17, 33, 48, 63, 65, 130)):
        assert_exact("matmul", [(rows, 5), (5, columns)], store=padded)


@pytest.mark.parametrize(
    "sizes",
    [
        (50, 1100, 9),  # one narrow panel, deeper than a packed strip
        (100, 530, 300),  # several blocks each way
        (13, 700, 600),  # few rows, so that `b` is streamed
        (16, 100, 400),  # few rows, so that `b` is read where it lies
        (1, 300, 70),
        (3, 129, 257),
        (257, 129, 1),
    ],
    ids=str,
)
def test_blocks_in_every_layout(sizes):
    m, k, n = sizes
    for stores in itertools.product(_STORES[1:], repeat=3):
        assert_exact("matmul", [(m, k), (k, n)], store=list(stores))


@pytest.mark.parametrize("rows", [1, 4, 5, 8, 13, 32])
def test_a_few_tokens_through_transposed_weights(rows):
    for depth, columns in ((512, 48), (531, 41)):
        assert_exact("matmul", [(rows, depth), (columns, depth)], store=padded, transpose_b=True)
        assert_exact("matmul", [(columns, depth), (rows, depth)], store=padded, transpose_b=True)


def test_dot_products_round_alike_wherever_they_lie():
    rng, room = np.random.default_rng(0), np.empty(41 * 531 + 16, "f4")
    a, b = (rng.standard_normal((rows, 531), "f4") for rows in (8, 41))
    for shift in range(16):
        moved = room[shift : shift + b.size].reshape(b.shape)
        moved[...] = b
        assert ops.matmul(a, moved.T).tobytes() == ops.matmul(a, b.T).tobytes()


@pytest.mark.parametrize(
    "sizes", [(16, 16, 16), (23, 70, 67), (50, 1100, 130), (17, 33, 20)], ids=str
)
def test_bfloat16_through_transposed_weights(sizes):
    m, k, n = sizes

    def evenly_padded(values):
        room = np.full((*values.shape[:-1], values.shape[-1] + 4), np.nan, values.dtype)
        room[..., 1:-3] = values
        return room[..., 1:-3]

    for store in (dense, evenly_padded):
        shapes, stores = [(3, m, k), (3, n, k)], [store, store, padded]
        assert_exact("matmul", shapes, ml_dtypes.bfloat16, stores, high=2, transpose_b=True)


@pytest.mark.parametrize(
    ("x", "w"), [(2.0**-130, 2.0**100), (2.0**100, 2.0**-130), (2.0**-65, 2.0**-65)]
)
def test_bfloat16_keeps_subnormal_factors_and_sums(x, w):
    a, b = np.zeros((2, 20, 70), ml_dtypes.bfloat16)
    a[-1, -1], b[-1, -1] = x, w
    assert float(ops.matmul(a, b.T)[-1, -1]) == x * w


@pytest.mark.parametrize("dtype", ["float64", "float16", "int8", "int32", "int64"])
def test_other_dtypes(dtype):
    for store in _STORES:
        assert_exact("matmul", [(21, 75), (75, 83)], dtype, store, high=2)


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 7, 9), (5, 9, 3)],
        [(5, 7, 9), (9, 3)],
        [(2, 3, 1, 9), (2, 1, 9, 20)],
        [(4, 1, 7, 9), (3, 9, 3)],
        [(3, 0), (0, 4)],
    ],
    ids=str,
)
def test_batches_broadcast(shapes):
    for store in _STORES:
        assert_exact("matmul", shapes, store=store)


@pytest.mark.parametrize("sizes", [(9, 600, 70), (2, 300, 70)], ids=str)
def test_alpha_and_beta_apply_once_however_deep_the_product(sizes):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    a, b, c = (rng.integers(-4, 4, s).astype("float32") for s in ((m, k), (k, n), (m, n)))
    np.testing.assert_array_equal(
        ops.matmul(a, b, alpha=2, beta=-3, out=c.copy()), 2 * a @ b - 3 * c
    )
    np.testing.assert_array_equal(ops.matmul(a, b, alpha=2, out=c * np.nan), 2 * a @ b)


@pytest.mark.parametrize(
    "shapes", [[(500, 200), (200, 333)], [(99, 300), (300, 555)], [(9, 99, 99)] * 2]
)
def test_threads_share_rows_columns_or_the_batch(shapes):
    with threads.using_threads(3):
        assert_exact("matmul", shapes)


@pytest.mark.parametrize("kinds", list(itertools.product(["int8", "uint8"], repeat=2)), ids=str)
@pytest.mark.parametrize("store", _STORES)
def test_bytes_are_summed_exactly_around_their_zero_points(kinds, store):
    rng = np.random.default_rng(0)
    a, b, a_zero, b_zero = (
        rng.integers(256, size=shape).astype(kind)
        for shape, kind in zip([(7, 131), (131, 70), (7,), (70,)], kinds * 2, strict=True)
    )
    wide = a.astype(int), b.astype(int)
    for _ in range(3):
        np.testing.assert_array_equal(ops.matmul_integer(store(a), store(b)), wide[0] @ wide[1])
        got = ops.matmul_integer(store(a), store(b), a_zero, b_zero)
        np.testing.assert_array_equal(got, (wide[0] - a_zero[:, None]) @ (wide[1] - b_zero))


def test_a_sum_of_bytes_wraps():
    a, zero = np.zeros((1, 40_000), "uint8"), np.array(255, "uint8")
    assert ops.matmul_integer(a, a.T, zero, zero).item() == 40_000 * 255**2 - 2**32


def test_a_narrow_edge_takes_several_steps_at_once():
    for depth, columns in itertools.product(range(32, 37), (1, 4, 5, 8, 19, 72)):
        assert_exact("matmul", [(7, depth), (depth, columns)], store=padded)
