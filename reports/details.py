"""What JUnit, GitHub and the HTML page say about a case, as plain printable text."""

from collections import Counter
from collections.abc import Iterable, Iterator

from nd4py.reports.text import counted, printable, short_path, versions
from nd4py.runner.results import Failure, Report, Result


def headline(result: Result) -> str:
    if result.failure and result.is_bad:
        return printable(f"{result.cause}: {result.failure.message}", keep_lines=True)
    return printable(f"{result.status}: {result.reason}" if result.reason else result.status)


def facts(result: Result) -> list[tuple[str, str]]:
    """Named figures about a failure or a pass, and where the case is written."""
    found = _failure_facts(result.failure) if result.failure else []
    if result.evidence:
        found.append(("evidence", str(result.evidence)))
    if result.coverage:
        found.append(("tried", counted(result.coverage.calls, "call")))
        found += [("left out", hazard) for hazard in result.coverage.left_out]
    if result.libraries:
        found.append(("libraries", versions(result.libraries)))
    if result.file and result.is_bad:
        file = short_path(result.file)
        found.append(("written at", f"{file}:{result.line}" if result.line else file))
    return [(name, printable(value)) for name, value in found]


def notes(result: Result) -> list[str]:
    """Longer passages: hints, a trace, a hunt's findings, what was printed, and warnings."""
    passages: list[str] = []
    if result.failure and not result.findings:
        passages += filter(None, [*result.failure.hints, result.failure.trace])
    passages += [
        "\n".join([finding.failure.account, *finding.explanation, "", finding.case])
        for finding in result.findings
    ]
    if result.printed:
        passages.append(f"The kernel printed:\n{result.printed}")
    passages += [f"warning: {warning}" for warning in result.warnings]
    return [printable(passage.rstrip(), keep_lines=True) for passage in passages]


def explanation(result: Result) -> str:
    """All of the above, and the command that repeats the case."""
    lines = [headline(result), *(f"  {name:<12}{value}" for name, value in facts(result))]
    repeat = [f"Repeat with: {printable(result.repro)}"] if result.repro else []
    return "\n\n".join(["\n".join(lines), *notes(result), *repeat])


def tally(report: Report) -> str:
    summary = report.summary
    inconclusive = sum(case.cause == "inconclusive" for case in report.cases)
    errors = summary.errors - inconclusive
    counts = {
        "failed": summary.failed,
        "errors" if errors != 1 else "error": errors,
        "inconclusive": inconclusive,
        "passed": summary.passed,
        "xfailed": summary.xfailed,
        "skipped": summary.skipped,
        "not run": report.not_run,
    }
    text = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count) or "no cases"
    return f"interrupted: {text}" if report.interrupted else text


def distinct(names: Iterable[str]) -> Iterator[str]:
    """Numbers the repeats: two ids can become one when their control characters are spelt out."""
    seen: Counter[str] = Counter()
    for name in names:
        while seen[name]:
            seen[name] += 1
            name = f"{name} ({seen[name]})"
        seen[name] += 1
        yield name


def _failure_facts(failure: Failure) -> list[tuple[str, str]]:
    found = {"call": failure.call}
    if failure.index is not None or failure.buffer_index is not None:
        logical = "" if failure.index is None else str(failure.index)
        buffer = "" if failure.buffer_index is None else f"buffer index {failure.buffer_index}"
        found["at"] = ", ".join(filter(None, (f"{failure.array or ''} {logical}".strip(), buffer)))
    for name, value in (("got", failure.got), ("wanted", failure.wanted)):
        found[name] = None if value is None else str(value)
    if failure.error is not None and failure.bound is not None:
        unit = " ulps" if failure.unit == "ulps" else ""
        found["error"] = f"{failure.error:.3g}{unit}, where {failure.bound:.3g} is allowed"
    found["worst"] = failure.worst_in_words
    if failure.wrong is not None and failure.total is not None:
        found["wrong"] = f"{failure.wrong:,} of {failure.total:,} elements"
    return [(name, value) for name, value in found.items() if value]
