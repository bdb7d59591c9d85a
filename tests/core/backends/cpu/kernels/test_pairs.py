"""`map_pairs` against NumPy, on calls large enough for a loop of their own."""

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.backends.engine import load_engine


def _mix(first, second, weight, shift):
    return second * weight + shift, first - weight


@pytest.mark.parametrize("dtype", [dtypes.FLOAT32, dtypes.FLOAT64, dtypes.BFLOAT16], ids=str)
@pytest.mark.parametrize("width", [6, 72, 40_000])
@pytest.mark.parametrize("weights", ["each", "by row", "strided"])
def test_pairs_in_padded_rows(dtype, width, weights):
    rng, rows = np.random.default_rng(0), 80_000 // width
    x = rng.integers(-9, 9, (rows, width + 3)).astype(dtype)[:, 1:-2]
    key = {"each": slice(width // 2), "by row": slice(1), "strided": slice(None, None, 2)}[weights]
    weight = rng.integers(-9, 9, (rows, width)).astype(dtype)[:, key]
    wanted = np.full((rows, width + 1), 99, dtype)
    got = wanted.copy()
    wanted[:, :-1:2], wanted[:, 1::2] = _mix(x[:, ::2], x[:, 1::2], weight, 2)
    load_engine("cpu").map_pairs(_mix, got[:, :-1], x, weight, 2.0)
    np.testing.assert_array_equal(got.astype(float), wanted.astype(float))
