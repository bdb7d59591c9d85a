"""From a tally to a suite that loads as the calls that were counted."""

import numpy as np
import pytest

from nd4py.runner.record.calls import Operand, Recorded, Request, Unmapped
from nd4py.runner.record.journal import Journal, read_journal
from nd4py.runner.record.naming import name_of
from nd4py.runner.record.summary import shares_of
from nd4py.runner.record.tally import Tally
from nd4py.runner.record.writing import SuiteWriter
from nd4py.suites.load.loading import load_text

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def call(op, *arrays, **args):
    return Recorded(op, [a if isinstance(a, Operand) else Operand.of(a) for a in arrays], args)


def written(folder, calls, cap=0):
    (folder / "scratch").mkdir(exist_ok=True)
    tally = Tally(Journal(folder / "scratch"), cap)
    for one, place in calls:
        tally.add(one, place)
    counted = read_journal(folder / "scratch").calls
    unmapped = [share for share in shares_of(counted) if not share.cases]
    suite = folder / "model.yaml"
    mapped = [one for one in counted if isinstance(one.case, dict)]
    SuiteWriter(Request(folder / "model.py", suite), mapped).write(unmapped, [])
    return suite.read_text(), load_text(suite.read_text(), suite)


def test_like_calls_are_one_case_and_the_heaviest_comes_first(tmp_path):
    calls = [(call("relu", normal(4, 8)), f"layers.{n}.act") for n in range(3)]
    calls += [(call("matmul", normal(4, 8), normal(16, 8).T), "head")]
    _, cases = written(tmp_path, calls)
    assert [(one.name, one.weight) for one in cases] == [
        ("head matmul", 1),
        ("layers.0-2.act relu", 3),
    ]
    assert [one.strides for one in cases[0].inputs] == [None, (1, 8)]


@pytest.mark.parametrize("cap", [0, 10**6])
def test_calls_that_differ_in_one_size_fold_and_keep_their_strides_and_weights(tmp_path, cap):
    lengths = [3, 4, 4, 9, 9, 9]
    arrays = [normal(2, n, 4, 6).transpose(0, 2, 1, 3) for n in lengths]
    text, cases = written(tmp_path, [(call("softmax", x, axis=2), "a") for x in arrays], cap)
    assert text.count("name:") == 1
    assert [(one.inputs[0].shape, one.inputs[0].strides, one.weight) for one in cases] == [
        ((2, 4, n, 6), (24 * n, 6, 24, 1), lengths.count(n)) for n in (3, 4, 9)
    ]
    assert all(np.load(one.inputs[0].file).shape == one.inputs[0].shape for one in cases if cap)


def test_the_most_extreme_call_is_kept_with_its_own_weights(tmp_path):
    xs, ws = [normal(4, 8) * size for size in (1, 50, 2)], [normal(8, 8) for _ in range(3)]
    xs[2][0, 0] = np.inf
    calls = [(call("matmul", xs[n], Operand.of(ws[n], constant=n)), "a") for n in range(3)]
    _, (case,) = written(tmp_path, calls, cap=10**6)
    assert np.array_equal(np.load(case.inputs[0].file), xs[1])
    assert np.array_equal(np.load(case.inputs[1].file), ws[1])
    assert len(list((tmp_path / "model.values").iterdir())) == 2


def test_values_stay_within_the_cap_and_a_new_recording_removes_only_its_own_files(tmp_path):
    calls = [(call("exp", normal(n, 100)), "a") for n in range(1, 30)]
    _, cases = written(tmp_path, calls, cap=20_000)
    assert 10_000 < sum(one.stat().st_size for one in tmp_path.glob("model.values/*")) <= 20_000
    assert {one.inputs[0].sources[0] for one in cases} == {"file", "random"}
    np.save(tmp_path / "model.values/mine.npy", normal(2))
    written(tmp_path, calls)
    assert [one.name for one in tmp_path.glob("model.values/*")] == ["mine.npy"]


def test_a_call_that_its_op_refuses_is_listed_with_its_share(tmp_path):
    calls = [(call("exp", normal(60)), "a"), (Unmapped("fft", 30), "b")]
    calls += [(call("softmax", normal(10), axis=3), "c")]
    text, cases = written(tmp_path, calls)
    assert [one.op for one in cases] == ["exp"]
    assert all(word in text for word in ("op: fft", "30.00%", "op: softmax", "10.00%", "axis"))


@pytest.mark.parametrize(
    ("places", "name"),
    [
        (["h.9.q", "h.10.q", "h.9.o"], "h.9-10.q and 1 more"),
        (["h.0.q", "h.1.q", "h.0.o", "h.1.o"], "h.0-1.q+o"),
        (["a", "b", "c", "d"], "a+b+c and 1 more"),
        (["/net/$x\n"], "net/_x_"),
    ],
)
def test_names(places, name):
    assert name_of(places) == name
