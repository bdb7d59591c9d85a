"""`format-1.json` is frozen: every release must open it, and read the same figures from it."""

import json
from pathlib import Path

import pytest

from nd4py.runner.results import read_report

FROZEN = Path(__file__).with_name("format-1.json")


def test_it_reads_as_it_was_written():
    case = read_report(FROZEN).cases[0]
    assert case.id == "demo/softmax[rows=2]"
    assert case.own_timing.median == pytest.approx(2.35e-6, rel=0.01)
    assert (round(case.ratios["numpy"].value, 2), case.ratios["numpy"].verdict) == (3.52, "faster")


def test_it_renders_at_80_columns(project):
    done = project.run("report", str(FROZEN), "--html", "page.html")
    rows = [" ".join(line.split()) for line in done.text.splitlines()]
    assert "numpy 8.27 µs ±5% 1.21 1.93 1% 3.52× 3.48–3.62 faster" in rows
    assert "numpy – the library has no erf" in rows
    assert max(map(len, done.text.partition("demo/later")[0].splitlines())) == 80
    assert "3.48–3.62" in (project.folder / "page.html").read_text()


def changed(project, change):
    report = json.loads(FROZEN.read_text())
    report["cases"] = report["cases"][:7]
    project.write("before.json", report)
    change(report)
    project.write("after.json", report)
    return project.run("compare", "before.json", "after.json", "--fail-slower", "5")


def tripled(report, yardstick=1):
    for case in report["cases"]:
        case["workload"]["yardstick"] *= yardstick
        for key in ("low", "median", "high"):
            case["timings"]["cpu"][key] *= 3


def test_a_report_is_no_slower_than_itself(project):
    done = changed(project, lambda report: None)
    assert done.code == 0
    assert {case["ratios"]["baseline"]["value"] for case in done.report["cases"]} == {1}


def test_a_slower_kernel_fails_but_a_slower_machine_does_not(project):
    assert changed(project, tripled).report["summary"]["failed"] == 7
    assert changed(project, lambda report: tripled(report, yardstick=3)).code == 0


def test_other_threads_and_versions_are_named(project):
    def elsewhere(report):
        report["environment"]["numpy"] = "9.9"
        report["cases"][0]["workload"]["threads"] = 8

    text = changed(project, elsewhere).text
    assert "numpy differs: 2.4.6 in the baseline, 9.9 here" in text
    assert "threads differs: 1 in the baseline, 8 here" in text
