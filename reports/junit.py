"""JUnit XML, as the schema of Jenkins's xUnit plugin (junit-10.xsd) describes it."""

import math
from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nd4py.reports.details import distinct, explanation, headline, notes
from nd4py.reports.text import printable
from nd4py.runner.results import Report, Result, Summary


def render_junit(report: Report) -> bytes:
    suites: dict[str, list[Result]] = defaultdict(list)
    for result in report.cases:
        suites[printable(result.suite)].append(result)
    if report.interrupted:
        suites["nd4py"].append(_interruption(report))
    everything = [result for results in suites.values() for result in results]
    root = Element("testsuites", _counts(everything), name="nd4py")
    root.set("time", _seconds(report.summary.seconds))
    names = distinct(printable(result.id) for result in everything)
    for name, results in suites.items():
        suite = SubElement(root, "testsuite", _counts(results), name=name)
        suite.set("skipped", str(sum(case.status in ("skipped", "xfailed") for case in results)))
        suite.set("time", _seconds(sum(case.seconds for case in results)))
        _add_libraries(suite, results)
        for result in results:
            _add_case(suite, result, next(names))
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _add_libraries(suite: Element, results: list[Result]) -> None:
    if libraries := sorted({entry for result in results for entry in result.libraries.items()}):
        properties = SubElement(suite, "properties")
        for name, version in libraries:
            SubElement(properties, "property", name=printable(name), value=printable(version))


def _add_case(suite: Element, result: Result, name: str) -> None:
    time = _seconds(result.seconds)
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=name, time=time)
    if result.is_bad:
        tag = "failure" if result.status == "failed" else "error"
        message = headline(result).partition("\n")[0]
        SubElement(case, tag, type=result.cause, message=message).text = explanation(result)
    elif result.status != "passed":
        SubElement(case, "skipped", type=result.status, message=headline(result))
    elif passages := notes(result):
        SubElement(case, "system-out").text = "\n".join(passages)


def _counts(results: list[Result]) -> dict[str, str]:
    summary = Summary.of(results)
    counts = {"tests": len(results), "failures": summary.failed, "errors": summary.errors}
    return {name: str(count) for name, count in counts.items()}


def _interruption(report: Report) -> Result:
    """Without this, a run that was cut short would read as one that passed."""
    return Result(
        id="nd4py/interrupted",
        suite="nd4py",
        op=None,
        target="",
        params={},
        status="error",
        seconds=0,
        compile_seconds=0,
        reason=f"the run was interrupted with {report.not_run:,} cases left",
    )


def _seconds(seconds: float) -> str:
    return f"{seconds if 0 <= seconds < math.inf else 0:.3f}"
