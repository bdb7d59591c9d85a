import numpy as np
import pytest

from nd4py.core import ops
from tests.core.backends.cpu.kernels.exact import assert_exact, dense, padded, scattered
from tests.core.backends.cpu.kernels.test_convolution import channels_last

_CALLS = {
    "planes": ((2, 3, 9, 37), {"kernel": (2, 2), "padding": "same"}),
    "planes, short rows": ((2, 2, 9, 6), {"kernel": (2, 4), "padding": (1, 1)}),
    "planes, strides": ((1, 2, 12, 75), {"kernel": (4, 4), "stride": (2, 2), "padding": (1, 2)}),
    "planes, gaps": ((1, 2, 12, 75), {"kernel": (2, 2), "stride": (3, 3)}),
    "planes, bands": ((1, 2, 301, 290), {"kernel": (2, 2), "stride": (2, 1)}),
    "channels": ((2, 83, 7, 4), {"kernel": (4, 2), "stride": (2, 1), "padding": (2, 1)}),
    "channels, dilation": ((1, 20, 5, 4, 4), {"kernel": (2, 2, 2), "dilation": (2, 1, 2)}),
}
_calls = pytest.mark.parametrize("name", _CALLS)
_stores = pytest.mark.parametrize("store", [dense, padded, channels_last, scattered])
# The windows hold a power of two of taps, so that a mean which counts them all is exact.
_kinds = pytest.mark.parametrize(
    ("kind", "extra"), [("max", {}), ("avg", {"count_include_pad": True})]
)


@_calls
@_stores
@_kinds
def test_pooling_and_its_gradient_with_ties(name, store, kind, extra):
    shape, args = _CALLS[name]
    op = f"{kind}pool{len(shape) - 2}d"
    assert_exact(op, [shape], store=store, **args, **extra)
    result = getattr(ops, op)(np.zeros(shape, "float32"), **args).shape
    assert_exact(f"{op}_bp", [shape, result], store=store, **args, **extra)


@pytest.mark.parametrize("name", ["planes", "channels"])
def test_the_padding_never_wins_and_a_nan_always_does(name):
    shape, args = _CALLS[name]
    assert_exact("maxpool2d", [shape], "int8", high=128, **args)
    x = np.full(shape, -np.inf, "float32")
    grad = np.ones_like(ops.maxpool2d(x, **args))
    wanted = ops.maxpool2d_bp(x, grad, **args, target="reference")
    np.testing.assert_array_equal(ops.maxpool2d_bp(x, grad, **args), wanted)
    assert wanted.sum() == grad.size
    x[..., ::3, ::3] = np.nan
    wanted = ops.maxpool2d(x, **args, target="reference")
    np.testing.assert_array_equal(ops.maxpool2d(x, **args), wanted)
