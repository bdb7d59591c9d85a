"""The fused comparison passes nothing that the judge's plain NumPy rules would fail."""

import tracemalloc

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.backends.cpu.runtime.threads import using_threads
from nd4py.runner.judge.one_pass import is_surely_close
from nd4py.runner.judge.tolerances import measure
from nd4py.runner.testing import assert_close
from nd4py.suites.model.spec import Margin

_RULES = [{"ulps": 0}, {"ulps": 3}, {"eps": 1e-3}, {"rtol": 1e-3, "atol": 1e-6}, {"atol": 0.0}]
_CORNERS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 1e-310, 65504, 3.4e38, 1e39, 1e308]


def _near_misses(dtype, wanted_dtype, size=1500):
    """Values on both sides of every rule's limit, and each corner against each other."""
    rng = np.random.default_rng(0)
    wanted = rng.normal(size=size) * 10.0 ** rng.integers(-8, 5, size)
    errors = rng.choice([0, 1e-16, 1e-7, 3e-7, 0.999999e-3, 1e-3, 1.000001e-3, 1e-2], size)
    got = wanted * (1 + errors * rng.choice([-1, 1], size))
    places = rng.permutation(size)[: len(_CORNERS) ** 2]
    got[places], wanted[places] = (one.ravel() for one in np.meshgrid(_CORNERS, _CORNERS))
    return dtypes.convert(got, dtype), dtypes.convert(wanted, wanted_dtype)


@pytest.mark.parametrize("rule", _RULES, ids=str)
@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
@pytest.mark.parametrize("widened", [False, True])
def test_one_wrong_element_among_right_ones_is_left_to_the_judge(rule, dtype, widened):
    got, wanted = _near_misses(dtype, dtypes.FLOAT64 if widened else dtype)
    with np.errstate(all="ignore"):
        wrong = measure(got, wanted, dtypes.convert(wanted, dtype), None, Margin(**rule)).wrong
    passed = np.zeros(got.size, bool)
    for index in range(got.size):
        alone = np.ones(40, got.dtype), np.ones(40, wanted.dtype)
        alone[0][index % 40], alone[1][index % 40] = got[index], wanted[index]
        passed[index] = is_surely_close(*alone, **rule)
    assert wrong.any() and not (passed & wrong).any()
    assert widened or passed.sum() > 0.9 * (~wrong).sum()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("place", [(0, 0), (7, 1000), (1499, 1099)], ids=str)
def test_assert_close_finds_the_place_in_a_large_strided_array(threads, place):
    wanted = np.ones((1500, 1100), np.float32)
    got = np.asfortranarray(wanted)[::-1]
    with using_threads(threads):
        assert_close(got, wanted, atol=0.1)
        got[place] = 1.5
        with pytest.raises(AssertionError, match=rf"at \[{place[0]}, {place[1]}\] is 1.5"):
            assert_close(got, wanted, atol=0.1)


@pytest.mark.parametrize("rule", [{}, {"exact": True}, {"ulps": 1}, {"rtol": 1e-5}], ids=str)
def test_assert_close_makes_no_temporary_of_the_arrays_size(rule):
    got = np.full((2048, 4096), 0.5, np.float32)[:, ::2]
    got[5, 5] = np.nan
    assert_close(got, got, **rule)
    tracemalloc.start()
    assert_close(got, got, **rule)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < got.nbytes / 10
