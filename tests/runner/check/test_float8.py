"""How the runner stores, poisons, sweeps and judges float8."""

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.declare import Drawn
from nd4py.runner.check.hazards.float8 import CODES, MOST_BOUNDARIES, boundaries_of
from nd4py.runner.check.hazards.painting import paint
from nd4py.runner.check.hazards.values import WHOLE_RANGE, hazards_for
from nd4py.runner.errors import Failed
from nd4py.runner.judge.compare import Wanted, compare
from nd4py.suites.model.spec import Margin
from tests.core.catalog.verdict import passes
from tests.support import some

every_float8 = pytest.mark.parametrize("dtype", dtypes.FLOAT8S, ids=str)
NAN, INF = np.nan, np.inf
COPIES = """
def copies(x, out):
    out[...] = x

def skips_the_last(x, out):
    out[:-1] = x[:-1]

def writes_one_more(x, out):
    np.lib.stride_tricks.as_strided(out.view("u1"), (4,))[:] = x.view("u1")[[0, 1, 2, 2]]

def makes_a_nan(x, out):
    out[...] = x[-1]
"""


def painted(hazard, dtype, size, finite=False):
    drawn, rng = Drawn((size,), dtype=dtype), np.random.default_rng(0)
    return paint(hazard, drawn, rng, {}, axis=0, elementwise=True, finite=finite)


def test_poison_that_is_also_the_answer_neither_hides_a_fault_nor_makes_one(command, tmp_path):
    names = [dtype.name for dtype in dtypes.FLOAT8S]
    (tmp_path / "s.yaml").write_text(f"""
cases:
  - name: copy
    matrix: {{f: [copies, skips_the_last, writes_one_more, makes_a_nan], dtype: {names}}}
    op: identity
    kernel: my.py:${{f}}
    inputs: [[1, 2, .nan]]
""")
    ran = command("run s.yaml -j 1", COPIES)
    kinds = [case.get("failure", {}).get("kind") for case in ran.cases]
    assert kinds == [kind for kind in (None, "unwritten", "overrun", "mismatch") for _ in names]


@every_float8
def test_a_sweep_holds_every_code_and_every_tie(dtype):
    assert len(set(painted(WHOLE_RANGE, dtype, CODES).view(np.uint8))) == CODES
    values = np.arange(CODES, dtype=np.uint8).view(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    beside = [np.nextafter(ties, np.float32(end)) for end in (-INF, INF)]
    swept = painted(boundaries_of(dtype), dtypes.FLOAT32, MOST_BOUNDARIES)
    assert np.isin(np.concatenate([values, ties, *beside]), swept).all()
    assert not np.isfinite(swept.astype(dtype)).all()


@every_float8
def test_no_hazard_of_numbers_overflows_a_float8(dtype):
    for hazard in some(set(hazards_for(dtype, finite=True)) - {WHOLE_RANGE}):
        assert np.isfinite(painted(hazard, dtype, 37)).all(), hazard


@pytest.mark.parametrize(
    ("answer", "verdicts"),
    [
        ([1, NAN, NAN, NAN], {None: True, False: True, True: False}),
        ([1, 448, -448, 448], {None: True, False: False, True: True}),
        ([1, 448, -448, NAN], {None: True, False: False, True: False}),
        ([1, 448, NAN, NAN], {None: False, False: False, True: False}),
        ([1, NAN, NAN, 448], {None: False, False: False, True: False}),
        ([1, 448, 448, 448], {None: False, False: False, True: False}),
    ],
)
def test_overflow_goes_one_way_in_a_call(answer, verdicts):
    x, got = np.float32([1, 500, -1e9, INF]), np.float32(answer).astype(dtypes.E4M3FN)
    found = {way: passes("cast", [x], [got], dtype="e4m3fn", saturate=way) for way in verdicts}
    assert found == verdicts


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [
        ([448, 448, 4], True),
        ([NAN, NAN, 4], True),
        ([448, NAN, 4], False),
        ([448, 448, 3.5], False),
    ],
)
def test_a_product_in_float8_overflows_one_way(answer, is_right):
    a, b = (np.float32(one).astype(dtypes.E4M3FN) for one in ([[4]], [[256, 128, 1]]))
    got, one = np.float32([answer]).astype(dtypes.E4M3FN), np.float32(1)
    assert passes("scaled_matmul", [a, b, one, one], [got], dtype="e4m3fn") == is_right


def test_a_nan_in_the_place_of_negative_zero_is_no_ulp_from_zero():
    def within_an_ulp(got, wanted):
        got = np.float32([got]).astype(dtypes.E4M3FNUZ)
        compare("x", got, Wanted(np.float64([wanted]), None, Margin(ulps=1)))

    within_an_ulp(1.125, 1)
    for got, wanted in ((NAN, 0), (1.25, 1)):
        with pytest.raises(Failed):
            within_an_ulp(got, wanted)


def test_a_saved_case_keeps_the_nan_that_shows_the_fault(check, command):
    source = """
    def widen(x):
        return np.where(x.view("u1") == 0xFD, np.float32(-np.inf), x.astype("f4"))
    """
    words = "my.py:widen --op cast --arg dtype=float32 --dtype e5m2 -x --save found.yaml"
    assert check(words, source).code == 1
    assert [case["status"] for case in command("run found.yaml").cases] == ["failed"]


def test_what_a_float8_cannot_do_or_hold_is_refused(command, tmp_path):
    assert "a float8 is for storage" in command("check --op softmax --dtype e4m3fn").text
    (tmp_path / "s.yaml").write_text("cases: [{name: a, op: identity, dtype: e8m0, inputs: [[0]]}]")
    assert "0 is outside float8_e8m0fnu" in command("run s.yaml").text
