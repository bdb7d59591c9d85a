"""The vector mathematics against NumPy's in the next wider type, corners included."""

import math

import numpy as np
import pytest

from nd4py.core.backends.engine import load_engine
from nd4py.core.oracle import special

_NUMPY = (
    "exp expm1 log log1p log2 log10 tanh sinh cosh sin cos tan asin acos atan asinh acosh atanh"
)
_ORACLES = {name: getattr(np, name) for name in _NUMPY.split()}
_ORACLES |= {"erf": special.erf, "erfc": special.erfc}
_OURS_IN_FLOAT64 = ("exp", "expm1", "log", "log1p", "log2", "tanh")
_MOST_ULPS = {"exp": 2, "tanh": 2, "log": 2}
_CORNERS = [0.0, math.inf, math.nan, 1.0, 0.5, 88.72, 88.73, 103.9, 709.7, 709.8, 745.1, 1e-42]


def _values(dtype, count):
    rng = np.random.default_rng(0)
    patterns = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    usual = rng.normal(size=count) * rng.choice([0.1, 1, 4, 40, 300], count)
    return np.concatenate([_CORNERS, np.negative(_CORNERS), patterns, usual], dtype=dtype)


def _worst_ulps(got, exact):
    rounded = exact.astype(got.dtype)
    assert np.array_equal(np.isnan(got), np.isnan(rounded))
    assert np.array_equal(np.signbit(got)[exact == 0], np.signbit(rounded)[exact == 0])
    differs = (got != rounded) & ~np.isnan(got)
    errors = np.abs(got[differs] - exact[differs]) / np.spacing(np.abs(rounded[differs]))
    return np.nan_to_num(errors, nan=math.inf).max(initial=0)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in _ORACLES] + [(name, "float64") for name in _OURS_IN_FLOAT64],
)
def test_a_function_is_within_a_few_ulps(name, dtype):
    wider = np.dtype(np.float64 if dtype == "float32" else np.longdouble)
    with np.errstate(all="ignore"):
        x = _values(dtype, 100_000 if name in _MOST_ULPS else 8000)
        got = np.empty_like(x)
        load_engine("cpu").map(getattr(math, name), got, x)
        assert _worst_ulps(got, _ORACLES[name](x.astype(wider))) <= _MOST_ULPS.get(name, 5)


def test_the_references_erf_of_many_values_is_the_c_librarys():
    x = _values("float64", 8000)
    wanted = np.array([math.erf(one) for one in x.tolist()])
    np.testing.assert_array_max_ulp(special.erf(x[::-1]), wanted[::-1], 3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["exp", "tanh"])
def test_every_float32_is_within_two_ulps(name):
    for start in range(0, 1 << 32, 1 << 22):
        x = (np.arange(1 << 22, dtype=np.uint32) + start).view(np.float32)
        got = np.empty_like(x)
        load_engine("cpu").map(getattr(math, name), got, x)
        with np.errstate(all="ignore"):
            assert _worst_ulps(got, _ORACLES[name](x.astype(np.float64))) <= 2


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_division_and_powers_are_numpys(dtype):
    corners = [0, 1, -1, 2, -3, 7] + ([0.5, -0.0, math.inf, math.nan] if dtype != "int64" else [])
    x, y = np.meshgrid(*[np.array(corners, dtype)] * 2)
    outs = [np.empty_like(x) for _ in range(3)]
    load_engine("cpu").map(lambda x, y: (x // y, x % y, x ** abs(y)), outs, x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(outs, [x // y, x % y, x ** abs(y)], rtol=2e-7)
