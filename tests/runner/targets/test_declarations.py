"""What a target declares, and the known findings of a library."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from nd4py.core.declare import find_op
from nd4py.runner.targets.declaration import Declaration, is_laid_out
from tests.cli.plugins.test_entry_points import installed
from tests.cli.run.cli import nd4py, write

COUNTED = "--calls 120 --budget 600 -j 1"


@pytest.fixture
def tiny(tmp_path):
    """Runs a command on the target of tiny.py. The outcome gains its cases, by id."""
    targets = {"tiny": "tiny:Tiny", "misspelt": "tiny:Misspelt", "silent": "tiny:Silent"}
    write(tmp_path, installed("tiny", {"nd4py.targets": targets}))
    folders = [str(tmp_path), str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(filter(None, folders))}

    def run(words, faults="", target="tiny"):
        report = [] if words.startswith("ops") else ["--json", "r.json"]
        words = [*words.split(), "--target", target, *report]
        done = nd4py(tmp_path, *words, env=env | {"TINY_FAULTS": faults})
        cases = json.loads((tmp_path / "r.json").read_text())["cases"] if report else []
        return done, {case["id"].partition("/")[2]: case for case in cases}

    return run


def test_all_checks_just_what_is_declared_and_ends_with_a_table(tiny):
    done, cases = tiny(f"check --all {COUNTED}")
    assert done.code == 0, done.out
    assert {name: case["status"] for name, case in cases.items()} == {
        f"{op}[dtype={dtype}]": "passed"
        for op, dtype in [
            ("neg", "float64"),
            *((op, "float32") for op in ["abs", "exp", "floor", "neg", "softmax"]),
        ]
    }
    rows = [line.split() for line in done.out.splitlines()]
    assert ["op", "f64", "f32"] in rows and ["neg", "✓", "✓"] in rows and ["exp", "✓"] in rows
    assert "not mapped and 1 that it lacks" in done.out
    neg = cases["neg[dtype=float32]"]["coverage"]
    assert "padded rows" in neg["hazards"]["storage"]
    assert "does not support" not in str(neg.get("left_out"))


def test_ops_lists_the_declarations(tiny):
    listed = {line.split()[0]: line for line in tiny("ops")[0].out.splitlines() if line[:2] == "  "}
    assert listed.keys() == {"abs", "exp", "floor", "neg", "softmax"}
    assert "float32, float64; layouts=[rows]" in listed["neg"] and "rtol:0.002" in listed["exp"]
    assert "exp" not in tiny("ops --dtype float64")[0].out


def test_a_suite_gets_the_allowances_and_skips_what_is_not_declared(tiny, tmp_path):
    cases = {
        "{op: exp, inputs: [[1, 2]]}": None,
        "{op: neg, inputs: [{shape: [2, 3], strides: [5, 1], random: normal}]}": None,
        "{op: neg, inputs: [{shape: [2, 3], order: f, random: normal}]}": "with such strides",
        "{op: exp, dtype: float64, inputs: [[1, 2]]}": "tiny declares no exp in float64",
        "{op: softmax, args: {axis: 0}, inputs: [[[1, 2]]]}": "axis other than -1",
        "{op: softmax, inputs: [[1, 2]]}": "rank other than 2",
        "{op: softmax, inputs: [[[1, .inf]]]}": "an infinity",
        "{op: floor, fence: end, inputs: [{shape: [64], offset: 1, random: normal}]}": None,
        "{op: erf, inputs: [[1]]}": "tiny has no erf",
        "{op: sin, inputs: [[1]]}": "sin is not mapped for tiny",
    }
    lines = [f"- {{name: c{number}, {case[1:]}" for number, case in enumerate(cases)]
    write(tmp_path, {"s.yaml": "\n".join(["cases:", *lines])})
    for result, reason in zip(tiny("run s.yaml")[1].values(), cases.values(), strict=True):
        assert result["status"] == ("skipped" if reason else "passed"), result
        assert reason is None or reason in result["reason"]


def test_a_target_without_declarations_skips_an_op_that_is_named_like_a_size(tiny):
    (case,) = tiny("check --op tile", target="silent")[1].values()
    assert (case["status"], case["reason"]) == ("skipped", "silent has no tile")


def test_a_bad_declaration_names_its_target_op_and_key(tiny):
    done, _ = tiny("ops -k softsign", target="misspelt")
    assert done.code == 2 and "Traceback" not in done.err
    assert "misspelt target's declaration of softsign" in done.err and "'dtype'?" in done.err


@pytest.mark.parametrize(
    "keys",
    [
        {"allow": {"rtoll": 1}},
        {"allow": {"rtol": float("inf")}},
        {"args": {"dim": 0}},
        {"args": {"axis": "last"}},
        {"dtype": ["float33"]},
        {"layouts": ["dense"]},
        {"min_size": 9, "max_size": 8},
    ],
)
def test_a_wrong_key_is_refused(keys):
    with pytest.raises(ValueError):
        Declaration.parse(find_op("softmax"), keys)


def test_the_dense_layouts_are_numpys():
    rng = np.random.default_rng(0)
    for _ in range(200):
        x = np.empty(rng.integers(1, 4, 3), np.int8).transpose(rng.permutation(3))
        x = x[tuple(slice(None, None, step) for step in rng.choice([1, 1, 1, 2, -1], 3))]
        assert is_laid_out(["c"], x.shape, x.strides) == x.flags.c_contiguous
        assert is_laid_out(["f"], x.shape, x.strides) == x.flags.f_contiguous


@pytest.mark.slow
def test_only_new_findings_fail(tiny, tmp_path):
    hunt = "check --all --op abs --calls 400 --budget 600"
    assert tiny(f"{hunt} --save known.yaml --xfail", "nan")[0].code == 1
    assert {case["status"] for case in tiny("run known.yaml", "nan")[1].values()} == {"xfailed"}

    done, cases = tiny(f"{hunt} --known known.yaml --seed 5", "nan")
    (case,) = cases.values()
    assert (done.code, case["status"], case["coverage"]["calls"]) == (0, "xfailed", 400)

    for new, sign in (("strides", "not contiguous"), ("tail", "at least 101")):
        done, cases = tiny(f"{hunt} --known known.yaml", f"nan {new}")
        (finding,) = cases["abs[dtype=float32]"]["findings"]
        assert done.code == 1 and sign in " ".join(finding["explanation"])

    with (tmp_path / "known.yaml").open("a") as suite:
        suite.write("  - {name: hunt, op: abs, domain: {calls: 200, budget: 600}}\n")
    assert tiny("run known.yaml --id known/hunt", "nan")[1]["hunt"]["status"] == "xfailed"


def test_a_known_finding_that_passes_excuses_nothing(tiny, tmp_path):
    write(tmp_path, {"my.py": "import numpy as np\ndef exp(x): return np.exp(x + 0 * x.sum())"})
    write(
        tmp_path,
        {"k.yaml": "cases: [{name: a, kernel: my.py:exp, op: exp, inputs: [[.nan]], xfail: b}]"},
    )
    _, cases = tiny("check my.py:exp --op exp --known k.yaml --calls 200 --budget 600")
    (case,) = cases.values()
    assert any(".nan" in finding["case"] for finding in case["findings"])
