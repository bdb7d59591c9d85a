"""The built-in suites and the example."""

from collections import Counter

import pytest

from nd4py.suites.load.loading import load_suites
from tests.cli.run.cli import nd4py, run
from tests.support import ROOT


def bad_cases(outcome):
    cases = outcome.cases.items()
    return {name: case for name, case in cases if case["status"] != "passed" or "warnings" in case}


def test_the_default_run_passes_and_its_summary_fits_a_screen(tmp_path):
    outcome = run(tmp_path)
    assert (bad_cases(outcome), outcome.code) == ({}, 0)
    suites = dict.fromkeys(case["suite"] for case in outcome.report["cases"])
    assert list(suites) == ["data-types", "declarable-ops", "nlp", "variables", "layouts"]
    assert outcome.report["summary"]["passed"] == len(outcome.report["cases"])
    summary = outcome.err[outcome.err.index("  Suite") :].splitlines()
    assert len(summary) <= 24 and max(map(len, summary)) <= 100


@pytest.mark.slow
def test_the_reference_target_passes(tmp_path):
    outcome = run(tmp_path, "--target", "reference")
    assert (bad_cases(outcome), outcome.code) == ({}, 0)


def test_layouts_holds_all_96_points_in_cldnns_order():
    cases = load_suites(["layouts"])
    counts = Counter(case.name for case in cases)
    assert {counts[n] for n in ("softmax", "relu", "max pooling", "convolution", "reorder")} == {96}
    points = [(case.dtype, case.inputs[0].layout, case.inputs[0].shape) for case in cases]
    assert points[0] == ("float32", "bfyx", (1, 1, 100, 100))
    assert points[17] == ("float32", "yxfb", (1, 2, 600, 400))
    assert points[95] == ("float16", "byxf", (2, 2, 600, 400))


def test_the_example_passes_and_shows_its_known_fault():
    outcome = nd4py(ROOT, "run", "examples/softmax.yaml")
    assert outcome.code == 0
    assert "xfailed" in outcome.out
