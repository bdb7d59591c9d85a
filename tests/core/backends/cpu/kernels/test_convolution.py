import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.backends.cpu.runtime import threads
from tests.core.backends.cpu.kernels.exact import assert_exact, dense, padded, scattered, stored


def channels_last(values):
    return stored(values, [0, *range(2, values.ndim), 1][: values.ndim])


# The shapes of x and of w (oihw), and the arguments. Each is named for the path that it takes.
_CALLS = {
    "planar": ((2, 3, 9, 37), (3, 3, 2, 2), {"padding": "same"}),
    "planar, short rows": ((2, 2, 9, 5), (5, 2, 3, 3), {"padding": (2, 1)}),
    "planar, strides": ((1, 2, 17, 70), (2, 2, 3, 4), {"stride": (3, 2), "dilation": (2, 1)}),
    "planar, wide strides": ((1, 1, 5, 70), (1, 1, 2, 2), {"stride": (1, 3), "padding": (0, 4)}),
    "planar, bands": ((2, 4, 151, 170), (4, 4, 3, 3), {"padding": (1, 1)}),
    "planar, groups": ((2, 6, 7, 20), (9, 2, 3, 3), {"groups": 3}),
    "gathered": ((5, 19, 12, 13), (70, 19, 3, 3), {"padding": (1, 2)}),
    "gathered, bands": ((2, 40, 45, 50), (50, 40, 3, 2), {"padding": "same", "dilation": (2, 1)}),
    "gathered, deep": ((1, 130, 6, 5), (150, 130, 3, 3), {"padding": (1, 1)}),
    "gathered, strides": ((3, 17, 15, 14), (20, 17, 3, 3), {"stride": (2, 2), "padding": (1, 1)}),
    "gathered, groups": ((1, 36, 9, 9), (30, 12, 3, 3), {"groups": 3}),
    "gathered, one column": ((2, 12, 9, 1), (12, 12, 3, 1), {}),
    "pointwise": ((2, 24, 7, 9), (20, 12, 1, 1), {"groups": 2}),
    "depthwise": (
        (2, 83, 7, 6),
        (83, 1, 3, 3),
        {"groups": 83, "padding": (2, 1), "stride": (2, 1)},
    ),
    "depthwise, sliding": ((2, 21, 29, 37), (21, 1, 7, 5), {"groups": 21, "padding": (4, 2)}),
    "depthwise, sliding in short rows": (
        (3, 83, 19, 7),
        (83, 1, 7, 7),
        {"groups": 83, "padding": "same"},
    ),
    "depthwise, sliding in bands": ((1, 1, 301, 270), (1, 1, 7, 3), {"stride": (1, 2)}),
    "patches": ((2, 3, 23, 30), (20, 3, 4, 7), {"stride": (4, 7)}),
    "patches, many terms": ((1, 20, 9, 13), (10, 20, 4, 4), {"stride": (4, 4)}),
    "patches, groups": ((2, 6, 9, 8), (22, 3, 1, 2), {"stride": (1, 2), "groups": 2}),
    "patches, one pixel": ((2, 3, 5, 5), (12, 3, 4, 4), {"stride": (4, 4)}),
    "one axis, bands": ((1, 2, 50_001), (3, 2, 5), {"padding": "causal"}),
    "one axis, gathered": ((1, 20, 5001), (20, 20, 3), {"stride": (2,), "padding": "same"}),
    "three axes": ((1, 2, 4, 5, 19), (3, 2, 2, 3, 2), {"padding": "same"}),
    "three axes, gathered": ((2, 10, 4, 5, 6), (11, 10, 2, 3, 2), {"stride": (2, 1, 2)}),
    "three axes, depthwise": (
        (1, 20, 4, 5, 3),
        (20, 1, 3, 3, 2),
        {"groups": 20, "padding": "same"},
    ),
}


def _call(name):
    x, w, args = _CALLS[name]
    space = "dhw"[2 - len(x) :]
    return f"conv{len(space)}d", [x, w, w[:1]], {**args, "weight_format": f"oi{space}"}


def _result_shape(op, shapes, args):
    return getattr(ops, op)(*(np.zeros(shape, "float32") for shape in shapes), **args).shape


@pytest.mark.parametrize("store", [dense, padded, channels_last, scattered])
@pytest.mark.parametrize("name", _CALLS)
def test_convolution(name, store):
    op, shapes, args = _call(name)
    assert_exact(op, shapes, store=store, **args)


@pytest.mark.parametrize("store", [dense, channels_last])
@pytest.mark.parametrize("name", _CALLS)
def test_gradients(name, store):
    op, shapes, args = _call(name)
    assert_exact(f"{op}_bp", [*shapes, _result_shape(op, shapes, args)], store=store, **args)


@pytest.mark.parametrize("name", ["planar", "gathered", "depthwise"])
@pytest.mark.parametrize(
    "dtype", ["float16", pytest.param("float64", marks=pytest.mark.exhaustive)]
)
def test_other_dtypes_without_a_bias(name, dtype):
    op, shapes, args = _call(name)
    assert_exact(op, shapes[:2], dtype, high=2, **args)


@pytest.mark.parametrize("name", ["planar, bands", "gathered, bands", "gathered, deep", "gathered"])
def test_threads_share_pieces_or_filters(name, monkeypatch):
    monkeypatch.setattr(threads, "SHARE_NANOSECONDS", 100)
    op, shapes, args = _call(name)
    with threads.using_threads(3):
        assert_exact(op, shapes, store=padded, **args)
        assert_exact(f"{op}_bp", [*shapes, _result_shape(op, shapes, args)], store=padded, **args)


def test_an_infinity_reaches_only_the_weights_that_meet_it():
    x, w, grad = (
        np.ones((1, 1, 1, 21), "f4"),
        np.ones((1, 3, 1, 1), "f4"),
        np.ones((1, 1, 1, 19), "f4"),
    )
    x[..., 0] = np.inf
    np.testing.assert_array_equal(ops.conv2d_bp(x, w, grad=grad)[1].ravel(), [np.inf, 19, 19])


_WINOGRAD = [(3, 17, 30, 27, 70), (7, 16, 5, 6, 16), (1, 70, 13, 14, 130), (1, 20, 3, 4, 20)]


@pytest.mark.parametrize("store", [dense, channels_last, scattered])
@pytest.mark.parametrize("sizes", _WINOGRAD, ids=str)
def test_winograd_with_small_tiles_is_exact(sizes, store):
    *x, filters = sizes
    shapes = [x, (3, 3, x[1], filters), (filters,)]
    assert_exact("conv2d_winograd", shapes, store=store, padding="same", tile=2)


@pytest.mark.parametrize("sizes", _WINOGRAD, ids=str)
def test_winograd_with_large_tiles_rounds_to_the_exact_sums(sizes, monkeypatch):
    monkeypatch.setattr(threads, "SHARE_NANOSECONDS", 100)
    rng, (*shape, filters) = np.random.default_rng(0), sizes
    x, w = (rng.integers(-4, 4, s).astype("float32") for s in (shape, (3, 3, shape[1], filters)))
    with threads.using_threads(3):
        got = ops.conv2d_winograd(x, w, padding=(1, 2))
    np.testing.assert_allclose(got, ops.conv2d(x, w, padding=(1, 2), target="reference"), atol=0.02)


def test_nd4j_takes_the_leading_padding_of_im2col_and_col2im_as_given():
    x = np.float32([[[[1, 2, 3]]]])
    (columns,) = ops.execute("im2col", [x], iargs=[1, 3, 1, 1, 0, 0, 1, 1, 1])
    np.testing.assert_array_equal(columns.reshape(3, 3), [[1, 2, 3], [2, 3, 0], [3, 0, 0]])
    (image,) = ops.execute("col2im", [columns], iargs=[1, 1, 0, 0, 1, 3, 1, 1, 1])
    np.testing.assert_array_equal(image.ravel(), [1, 4, 9])
