"""Calls that a maker builds."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.runner.check.cost_model import TimedSizes
from nd4py.runner.check.generate.cases import case_of, lookalikes
from nd4py.runner.check.generate.example import EVERY, Recipe, build, sketch
from nd4py.runner.check.generate.shapes import mended
from nd4py.runner.check.making.made import MakerError
from nd4py.runner.check.making.maker import Maker, order_for
from nd4py.runner.check.making.survey import Survey
from nd4py.runner.check.subject import Signature, subject_of
from nd4py.runner.errors import UsageError
from nd4py.runner.execute.isolated import new_worker
from nd4py.runner.settings import Settings
from nd4py.runner.testing import KernelFault, check_kernel, keep
from nd4py.suites.model.case import Case, Domain
from tests.runner.check import makers

FILE = makers.__file__
F32 = dtypes.FLOAT32


@pytest.fixture(scope="module")
def made_by():
    """The subject of a hunt with that maker."""
    with new_worker(Settings(), 1) as worker:

        def subject(make, reference="double", kernel=None, timeout=None, **limits):
            names = {"kernel": f"{FILE}:{kernel or reference}", "reference": f"{FILE}:{reference}"}
            case = Case(name="made", timeout=timeout, **names)
            domain = Domain(make=f"{FILE}:{make}", **limits)
            maker = Maker(order_for(case, domain, Settings()), domain, worker)
            maker.survey()
            return subject_of(case, domain, Signature(frozenset(), has_out=False), maker)

        yield subject


@pytest.fixture
def here(command):
    shutil.copy(FILE, "my.py")


def test_the_example_is_made_from_the_seed_and_named_by_the_reference(made_by):
    subject = made_by("segments", "pool", "pool_by_loop", dtype=("float16",))
    example = build(subject, Recipe(dtypes.FLOAT16, seed=7))
    np.random.seed(7)
    x, offsets, _, gain, _ = makers.segments(mode="sum", dtype=np.float16)
    assert example.recipe.answers == {"rows": 3, "longest": 5, "width": 8, "mode": "sum"}
    assert list(example.data) == ["x", "offsets", "gain"]
    for got, wanted in zip(example.data.values(), (x, offsets, gain), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    case = case_of(example, [])
    assert [one.keep for one in case.inputs] == [False, True, True]
    assert not list(lookalikes(case.inputs[1]))
    assert case.args == {"scale": 0.5, "mode": "sum"}
    assert case.bind == {"factor": "scale", "how": "mode"}


def test_hazards_leave_integers_and_kept_floats_alone(made_by):
    subject = made_by("segments", "pool")
    plain = build(subject, Recipe(F32))
    hazardous = build(subject, Recipe(F32, values={EVERY: "all zero"}, storage={EVERY: "sliced"}))
    assert not hazardous.data["x"].any()
    assert set(hazardous.storage) == {"x", "offsets", "gain"}
    for name in ("offsets", "gain"):
        np.testing.assert_array_equal(hazardous.data[name], plain.data[name])


def test_strides_stay_as_made_and_views_are_kept(made_by):
    subject = made_by("layouts", "add_three")
    example = build(subject, Recipe(dtypes.FLOAT64))
    assert subject.dtypes == [dtypes.FLOAT64]
    assert [one.strides for one in case_of(example, []).inputs] == [(1, 3), (8, 1), (0, 1)]
    assert example.sketch.paintable == ["a"]


def test_a_stated_dtype_converts_what_a_maker_without_that_parameter_makes(made_by):
    example = build(made_by("heads", "in_pairs", dtype=("bfloat16",)), Recipe(dtypes.BFLOAT16))
    assert {array.dtype for array in example.data.values()} == {dtypes.BFLOAT16}


def test_sizes_that_the_maker_or_the_reference_rejects_are_no_calls(made_by):
    subject = made_by("heads", "in_pairs")
    home = sketch(subject, Recipe(F32))
    assert sketch(subject, home.recipe.answering({"width": 37})).extents["width"] == 38
    tied = home.recipe.answering({"shared": 31})
    assert sketch(subject, tied) is None
    sizes = mended(subject, tied, home).extents
    assert sizes["shared"] >= 31
    assert sizes["count"] % sizes["shared"] == 0


def test_a_maker_is_not_asked_for_what_cannot_fit(made_by):
    subject = made_by("square")
    assert subject.maker.example_elements() == pytest.approx(30000**2)
    assert sketch(subject, Recipe(F32)).elements < 100
    assert sketch(subject, Recipe(F32, {"n": 300})).elements == 90000
    assert sketch(subject, Recipe(F32, {"n": 4999})) is None


def test_a_size_can_be_fixed(made_by):
    draft = sketch(made_by("segments", "pool", size={"width": 40}), Recipe(F32))
    assert "width" not in draft.questions
    assert draft.inputs["gain"].shape == (40,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        ("raises", "raised KeyError: 'no table'"),
        ("returns_a_dict", "returned dict"),
        ("returns_an_object", "returned a value of type object at position 1"),
        ("returns_too_much", "2.5 at position 1, where the reference has no named parameter"),
        ("returns_complex", "no dtype complex128"),
        ("exits", "exited the process with status 3"),
        ("hangs", "did not finish in 0.3 s"),
    ],
)
def test_a_broken_maker_is_blamed(made_by, make, message):
    with pytest.raises(MakerError, match=f"the maker makers.py:{make} .*{message}"):
        made_by(make, timeout=0.3 if make == "hangs" else None)


@pytest.mark.parametrize(
    ("make", "limits", "message"),
    [
        ("lacks_a_default", {}, "'n' of the maker makers.py:lacks_a_default needs a default"),
        ("lnog", {}, "has no 'lnog'"),
        ("heads", {"size": {"widht": 3}}, "has no 'widht'.*'width'"),
    ],
)
def test_wrong_usage_is_named(made_by, make, limits, message):
    with pytest.raises(UsageError, match=message):
        made_by(make, **limits)


def test_a_maker_that_goes_wrong_in_a_hunt_is_no_pass_and_no_fault(check, here):
    ran = check("my.py:double --reference my.py:double --make my.py:spoilt_later")
    assert (ran.code, ran.cases[0]["status"], ran.findings) == (1, "error", [])
    assert "the maker my.py:spoilt_later returned NoneType" in ran.text


def test_a_sound_kernel_gets_only_valid_calls():
    keys = {"reference": makers.pool, "make": makers.segments, "calls": 150, "budget": 600}
    assert check_kernel(makers.pool_by_loop, **keys).coverage.calls == 150
    with pytest.raises(KernelFault, match="NaN"):
        check_kernel(makers.pool_hiding_nan, **keys | {"calls": 600}, exit_first=True)


@pytest.mark.slow
def test_a_fault_is_explained_by_name_and_fails_again_without_the_maker(check, command, here):
    words = "my.py:pool_losing_a_column --reference my.py:pool --make my.py:segments"
    ran = check(f"{words} -x --save found.yaml", calls=2000)
    assert "Fails with mode=mean; the same data passes with sum" in ran.why
    assert "when width is at least 13" in ran.why
    assert "make" not in Path("found.yaml").read_text()
    Path("my.py").write_text(Path("my.py").read_text().replace("def segments", "def gone"))
    assert command("run found.yaml").cases[0]["failure"]["kind"] == "mismatch"


def test_with_an_op_a_plain_value_is_named_by_the_kernel(check, here):
    words = "my.py:softmax_of_rows --op softmax --make my.py:rows_and_axis --finite -x"
    assert "Fails with axis=0" in check(f"{words} --bind dim=axis").why


@pytest.mark.slow
def test_the_stated_size_is_tried_last_or_said_to_be_left_out(check, here):
    ran = check("my.py:double --reference my.py:double --make my.py:long --size n=9", calls=3)
    assert ran.code == 0
    ran = check("my.py:wrong_when_long --reference my.py:double --make my.py:long", calls=5)
    assert ran.findings[0]["failure"]["total"] == 20_011
    vast = "def vast(n=10**6):\n return np.random.randn(n, n)\ndef double(x):\n return x * 2"
    ran = check("my.py:double --reference my.py:double --make my.py:vast", vast, calls=5)
    assert ran.code == 0
    assert "the stated sizes (n=1000000) were not checked: judging them takes" in ran.text


def test_bench_times_the_example(command, here):
    words = "my.py:pool_by_loop --reference my.py:pool --make my.py:segments --size width=32"
    ran = command(f"bench {words} --dtype float64 --budget 0.1")
    assert (ran.code, ran.cases[0]["id"]) == (0, "bench/pool segments float64 width=32")


def test_keep_gives_back_what_it_got():
    array = np.ones(3)
    assert keep(array) is array
    with pytest.raises(TypeError, match="not list"):
        keep([1.0])


@pytest.mark.parametrize("cost", [lambda m, n: m * n, lambda m, n: m * n * n, lambda m, n: m + n])
def test_timed_sizes_bound_a_cost_up_to_quadratic(cost):
    timed = TimedSizes()
    for m, n in [(1, 1), (3, 5), (3, 300), (40, 40)]:
        timed.record({"m": m, "n": n}, 1e-3 + 1e-6 * cost(m, n))
    for m, n in [(3, 600), (3, 65537), (1000, 1000), (5000, 2)]:
        assert timed.at_most({"m": m, "n": n}) >= 0.95 * (1e-3 + 1e-6 * cost(m, n))
    assert timed.at_most({"m": 3, "n": 600}) < 5 * (1e-3 + 1e-6 * cost(3, 600))


@pytest.mark.parametrize(
    ("anchor", "rule", "allowed"),
    [
        ({"n": 224, "k": 96}, lambda n, k: n >= 11 and k % 12 == 0, [(11, 1), (12, 12)]),
        ({"h": 512, "w": 512}, lambda h, w: h == w, [(1, 1), (1, 1)]),
        ({"b": 64, "c": 1000}, lambda b, c: c == 1000, [(1, 1), (1000, 1)]),
        ({"heads": 32, "shared": 8}, lambda heads, shared: heads % shared == 0, [(1, 1), (1, 1)]),
    ],
)
def test_a_survey_finds_least_sizes_and_steps(anchor, rule, allowed):
    survey = Survey(anchor, lambda sizes: rule(**sizes))
    assert [(one.start, one.step) for one in survey.allowed.values()] == allowed
    small = survey.small()
    assert rule(**small)
    assert 1 < next(iter(small.values())) < 16
