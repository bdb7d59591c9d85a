"""The gate, end to end. Kernels sleep, and differ tenfold, so that no load changes a verdict."""

import json
from pathlib import Path

import pytest

KERNELS = """
import os, time
import numpy as np

def taking(seconds):
    def kernel(x):
        time.sleep(seconds)
        return np.exp(x)
    return kernel

quick, slow = taking(0.0005), taking(0.03)
is_first_process = not os.path.exists("started")
open("started", "w").close()
slow_once = slow if is_first_process else lambda x: np.exp(x)
wrong = lambda x: x + 1
"""
EXP = {"op": "exp", "inputs": [{"shape": [50], "random": "normal"}]}
FLAGS = ["--op", "exp", "--input", "50"]
FROZEN = Path(__file__).with_name("format-1.json")


def suite(**kernels):
    return {"cases": [{"name": n, "kernel": kernel, **EXP} for n, kernel in kernels.items()]}


@pytest.mark.slow
def test_only_a_confirmed_regression_fails(project):
    project.write("k.py", KERNELS)
    cases = suite(fluke="k.py:slow_once", slow="k.py:slow", excused="k.py:slow")
    cases["cases"][2]["fail_slower"] = 1e6
    project.write("s.json", cases)
    done = project.bench("s.json", "--vs", "k.py:quick", "--fail-slower", "50", budget=2)
    assert done.code == 1
    assert done["slow"]["failure"]["kind"] == "slower"
    assert done["slow"]["ratios"]["k.py:quick"]["high"] < 1 / 1.5
    assert done["slow"]["repro"].endswith("--vs k.py:quick --fail-slower 50 --budget 2")
    assert done["fluke"]["status"] == done["excused"]["status"] == "passed"
    assert "only one of two processes" in done["fluke"]["warnings"][0]
    assert done["excused"]["ratios"]["k.py:quick"]["verdict"] == "slower"


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--fail-unsure"], 1)])
def test_unsure_fails_only_on_request(project, flags, code):
    project.write("k.py", KERNELS)
    words = ["k.py:quick", *FLAGS, "--vs", "k.py:slow", "--fail-slower", "5", *flags]
    done = project.bench(*words, budget=0.0001)
    assert (done.code, done["exp 50"]["ratios"]["k.py:slow"]["verdict"]) == (code, "unsure")


def test_a_baseline_lists_what_is_new_gone_or_wrong(project):
    project.write("k.py", KERNELS)
    names = dict.fromkeys(["slowed", "broken", "gone", "unselected"], "k.py:quick")
    project.write("s.json", suite(**names, mended="k.py:wrong"))
    old = project.bench("s.json", budget=0.5, save="old.json").report
    old["environment"]["cpu"] = "an abacus"
    project.write("old.json", old)
    later = suite(
        slowed="k.py:slow",
        broken="k.py:wrong",
        mended="k.py:quick",
        new="k.py:quick",
        unselected="k.py:quick",
    )
    later["cases"][-1]["tags"] = ["later"]
    project.write("s.json", later)
    gate = ["--fail-slower", "50"]
    words = ["s.json", "--exclude-tag", "later", "--baseline", "old.json", *gate]
    direct = project.bench(*words, budget=0.5, save="new.json")
    for done in (direct, project.run("compare", "old.json", "new.json", *gate)):
        assert done.code == 1
        assert done["slowed"]["failure"]["kind"] == "slower"
        assert done["broken"]["gaps"]["baseline"] == "had a figure, and this run has none"
        assert done["mended"]["gaps"]["baseline"].startswith("was wrong there")
        assert done["new"]["gaps"]["baseline"].startswith("new:")
        assert done["gone"]["reason"].startswith("gone:")
        assert all(word in done.text for word in ("s/gone", "s/new", "cpu differs: an abacus"))
    assert "unselected" not in direct.text


def spoiled(change):
    report = json.loads(FROZEN.read_text())
    change(report)
    return report


BAD_BASELINES = {
    "missing": (None, "cannot be read"),
    "empty": ("", "not a whole JSON report"),
    "truncated": (lambda: FROZEN.read_text()[:900], "not a whole JSON report"),
    "pytest-benchmark's": ({"machine_info": {}, "benchmarks": []}, "not an nd4py report"),
    "a list": ([1], "not an nd4py report"),
    "of a later format": (lambda: spoiled(lambda r: r.update(format=2)), "has format 2"),
    "of a run": (lambda: spoiled(lambda r: r.update(kind="run")), "a report of `nd4py run`"),
    "without times": (
        lambda: spoiled(lambda r: r["cases"][0]["timings"]["cpu"].update(median="nan")),
        "not a positive number",
    ),
}


@pytest.mark.parametrize(("content", "message"), BAD_BASELINES.values(), ids=BAD_BASELINES)
def test_a_bad_baseline_is_never_a_regression(project, content, message):
    if content is not None:
        project.write("old.json", content() if callable(content) else content)
    for words in (
        ["bench", *FLAGS, "--baseline", "old.json"],
        ["compare", "old.json", str(FROZEN)],
    ):
        done = project.run(*words, "--fail-slower", "5")
        assert (done.code, done.report) == (2, None)
        assert "old.json" in done.text and message in done.text
