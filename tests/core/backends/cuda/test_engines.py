"""Each engine gives NumPy's answers, down each of its paths."""

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.backends.engine import load_engine
from tests.core.backends.cuda.devices import needs, points
from tests.core.backends.cuda.workloads import WORKLOADS, Bench, cast

# On a GPU every dtype is a compilation of its own.
_WORKLOADS = [
    point
    for name in WORKLOADS
    for dtype in dtypes.FLOATS
    for point in points(name, dtype, name=f"{name}-{dtype}", on_gpu=dtype == np.float32)
]
_QUICK_CASTS = {"float64 bfloat16", "float64 float16", "float16 int8", "int64 bfloat16"}
_CASTS = [
    point
    for a in dtypes.ALL
    for b in dtypes.ALL
    for point in points(a, b, name=f"{a}-{b}", on_gpu=f"{a} {b}" in _QUICK_CASTS)
]


@pytest.mark.parametrize(("target", "name", "dtype"), _WORKLOADS)
def test_workload(target, name, dtype):
    bench = Bench(load_engine(target), dtype)
    WORKLOADS[name](bench)
    bench.verify()


@needs("cuda-sim")
def test_a_negative_factor_wraps_an_unsigned_product():
    engine = load_engine("cuda-sim")
    a, out = np.array([[2, 3]], np.uint8), engine.empty((1, 1), dtypes.UINT8)
    engine.gemm(out, a, a.T, -1.0)
    assert np.asarray(out).item() == 256 - 13


@pytest.mark.parametrize(("target", "source", "result"), _CASTS)
def test_cast_of_hard_values(target, source, result):
    bench = Bench(load_engine(target))
    cast(bench, source, result)
    bench.verify()
