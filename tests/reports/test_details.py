"""Every format shows the worst element, hints, evidence, libraries and `inconclusive`."""

import io
import json
import re
from xml.etree.ElementTree import fromstring

import pytest
from rich.console import Console

from nd4py.cli.reporting import reporting, show_saved
from nd4py.reports import github
from nd4py.reports.html import render_html
from nd4py.reports.junit import render_junit
from nd4py.runner.errors import UsageError, trace_of
from nd4py.runner.results import Coverage, Element, Evidence, Failure, Finding
from nd4py.runner.settings import Outputs
from tests.reports.samples import report_of, result

WORST = Element(index=[2, 7], got=41.5, wanted=3.0, error=38.5, bound=0.25)
FAILURE = Failure(kind="mismatch", message="wrong", worst=WORST, hints=["Try [b]this[/b]."])


def terminal(report, verbose=False):
    console = Console(file=io.StringIO(), width=100)
    show_saved(report, console, verbose)
    return console.file.getvalue()


def junit(report):
    root = fromstring(render_junit(report))
    return " ".join(" ".join([*node.attrib.values(), node.text or ""]) for node in root.iter())


FORMATS = pytest.mark.parametrize(
    "render", [terminal, junit, render_html, github.step_summary], ids=lambda one: one.__name__
)


@FORMATS
@pytest.mark.parametrize("kind", ["run", "check"])
def test_a_failure_has_its_worst_element_its_hints_and_its_libraries(render, kind):
    findings = [Finding(failure=FAILURE, case="- name: a")] * (kind == "check")
    case = result("a", failure=FAILURE, findings=findings, libraries={"triton": "3.4.0"})
    text = " ".join(render(report_of([case], kind=kind)).split())
    assert "[2, 7] is 41.5, wanted 3.0: off by 38.5, 0.25 allowed" in text
    assert "Try [b]this[/b]." in text
    assert "triton 3.4.0" in text


@FORMATS
@pytest.mark.parametrize("kind", ["run", "check"])
def test_an_inconclusive_case_is_called_so(render, kind):
    case = result("a", "error", "inconclusive", "give it a larger --budget")
    text = render(report_of([case], kind=kind))
    assert re.search(r"inconclusive[:\s]+(s/a\s+)?give it a larger --budget", text)


def test_a_pass_is_short_until_all_is_asked_for():
    values = [f"hazard {number}" for number in range(60)]
    coverage = Coverage(
        calls=9,
        hazards={"dtypes": ["float32"], "values": values, "sizes": ["n 0 to 9"]},
        left_out=[f"values: {', '.join(['other'] * 60)}", "4 calls that were refused"],
    )
    evidence = Evidence(judged=1200, resolution=3e-6)
    report = report_of([result("a", "passed", coverage=coverage, evidence=evidence)], kind="check")
    short = terminal(report)
    assert len(short.strip().splitlines()) <= 8
    assert "1,200 elements judged; a relative error of 3e-06 would have failed" in short
    assert "4 calls that were refused" in short
    assert "hazard 7," not in short
    assert "hazard 7," in " ".join(terminal(report, verbose=True).split())


def test_a_run_names_its_bluntest_pass():
    resolutions = {"exact": 0, "unknown": None, "blunt": 0.02, "sharp": 1e-6}
    cases = [
        result(name, "passed", evidence=Evidence(judged=4, resolution=resolution))
        for name, resolution in resolutions.items()
    ]
    assert "a relative error of 0.02 would have failed (s/blunt)" in terminal(report_of(cases))
    assert "any error would have failed" in render_html(report_of(cases))


def test_a_trace_has_every_exception_that_led_to_it():
    try:
        try:
            try:
                {}["tile"]
            except KeyError:
                raise ValueError("no such tile")  # noqa: B904
        except ValueError as error:
            raise RuntimeError("cannot compile") from ExceptionGroup("tried", [error])
    except RuntimeError as error:
        trace = trace_of(error)
    told = ["KeyError: 'tile'", "ValueError: no such", "ExceptionGroup: tried", "RuntimeError("]
    assert sorted(told, key=trace.index) == told


def test_exceptions_that_cause_each_other_are_told_once():
    first, second = ValueError("first"), ValueError("second")
    first.__cause__, second.__cause__ = second, first
    assert trace_of(first) == "ValueError: second\nwhich caused:"


def test_an_error_after_a_finding_does_not_hide_it(tmp_path, capsys):
    outputs = Outputs(json=str(tmp_path / "report.json"))
    findings = [Finding(failure=FAILURE, case="- name: the case")]
    with pytest.raises(UsageError), reporting("check", 0, outputs, show_saved) as (report, _):
        report.cases.append(result("a", findings=findings))
        raise UsageError("the disk is full")
    assert "- name: the case" in capsys.readouterr().out
    assert json.loads((tmp_path / "report.json").read_text())["cases"][0]["findings"]
