"""What `nd4py check` found: each fault with its cause and its case, or what a pass rests on."""

import textwrap

from rich.console import Console
from rich.text import Text

from nd4py.reports.terminal import show_report
from nd4py.reports.terminal.failures import show_failure, show_row
from nd4py.reports.terminal.style import COLOURS, mark, plain, show_hanging
from nd4py.reports.text import counted, duration, versions
from nd4py.runner.results import Coverage, Finding, Report, Result

_MOST_CASE_LINES = 24
_MOST_PRINTED_LINES, _LONGEST_PRINTED_LINE = 4, 200
_SHORT_ROW = 130  # two lines of a narrow terminal
_LABELS = {"storage of out": "out", "arguments": "args"}


def show_check(report: Report, console: Console, verbose: bool = False) -> None:
    """`verbose` lists every hazard that was tried."""
    if len(report.cases) != 1:
        show_report(report, console, by_op=True)
        return
    (result,) = report.cases
    for number, finding in enumerate(result.findings, 1):
        place = f"fault {number} of {len(result.findings)}" if len(result.findings) > 1 else ""
        _show_heading(result, finding.failure.kind, place, console)
        _show_finding(finding, result.printed if number == 1 else "", console)
    if not result.findings:
        _show_heading(result, "" if result.status == "passed" else result.cause, "", console)
        if result.failure is not None:
            show_failure(result.failure, console)
        show_row(console, "reason", result.reason or "")
        if result.evidence:
            show_row(console, "evidence", str(result.evidence))
        if result.coverage and result.cause in ("passed", "xfailed", "inconclusive"):
            (_show_coverage if verbose else _show_extent)(result.coverage, console)
    console.print()
    for warning in result.warnings:
        show_hanging(console, Text("note: ", "yellow"), plain(warning))
    if result.findings and not any(finding.saved for finding in result.findings):
        console.print("--save FILE keeps what was found as a suite for `nd4py run`.", style="dim")
    show_hanging(console, Text(""), _verdict(result, report))


def _show_heading(result: Result, word: str, place: str, console: Console) -> None:
    held_to = result.op or "its reference"
    against = f"on {result.target}" if result.name == result.op else f"against {held_to}"
    heading = Text.assemble(plain(result.name, "bold"), " ", plain(against))
    heading.append(f"  {word}" if word else "", COLOURS[result.status])
    heading.append(f"  {place}" if place else "", "dim")
    console.print()
    show_hanging(console, mark(result.status, console) + " ", heading)


def _show_finding(finding: Finding, printed: str, console: Console) -> None:
    show_failure(finding.failure, console)
    show_row(console, "why", "\n".join(finding.explanation))
    last_lines = printed.strip("\n").split("\n")[-_MOST_PRINTED_LINES:]
    show_row(console, "printed", "\n".join(line[-_LONGEST_PRINTED_LINE:] for line in last_lines))
    lines = finding.case.rstrip().split("\n")
    shown = lines[:_MOST_CASE_LINES] + (["  ..."] if len(lines) > _MOST_CASE_LINES else [])
    rows = [("" if number else "case", line, "") for number, line in enumerate(shown)]
    if finding.saved:
        rows.append(("saved", finding.saved, "cyan"))
    for label, line, style in rows:
        # Never wrapped, so that it can be copied.
        console.print(Text(f"  {label:9}", "dim"), plain(line, style), sep="", soft_wrap=True)


def _show_coverage(coverage: Coverage, console: Console) -> None:
    for kind, names in coverage.hazards.items():
        show_row(console, _LABELS.get(kind, kind), ", ".join(names))
    show_row(console, "left out", "\n".join(coverage.left_out))


def _show_extent(coverage: Coverage, console: Console) -> None:
    """The coverage in two or three lines."""
    hazards = coverage.hazards
    kinds = [
        f"{counted(len(hazards[kind]), 'kind')} of {kind}"
        for kind in ("values", "storage", "memory")
        if kind in hazards
    ]
    if tried := [*hazards.get("dtypes", ()), *kinds]:
        show_row(console, "tried", f"{', '.join(tried)} (-v lists the hazards)")
    show_row(console, "declared", ", ".join(hazards.get("declared", ())))
    # The shortest first, so that a long list does not push a count of refused calls off the row.
    left_out = "; ".join(sorted(coverage.left_out, key=len))
    for label, text in (("sizes", ", ".join(hazards.get("sizes", ()))), ("left out", left_out)):
        show_row(console, label, textwrap.shorten(text, _SHORT_ROW, placeholder=" ..."))
    show_row(console, "alias", ", ".join(hazards.get("alias", ())))


def _verdict(result: Result, report: Report) -> Text:
    words = {
        "passed": "no fault found",
        "failed": counted(len(result.findings) or 1, "fault"),
        "xfailed": "no new fault",
        "skipped": "nothing was checked",
    }
    verdict = words.get(result.status, result.cause)
    text = Text(f"interrupted: {verdict}" if report.interrupted else verdict)
    text.stylize(f"bold {'yellow' if report.interrupted else COLOURS[result.status]}")
    calls = counted(result.coverage.calls if result.coverage else 0, "call")
    text.append(f" in {calls}, {duration(result.seconds)}", "not bold default")
    loading = f"and {duration(result.compile_seconds)} to load and compile; seed {report.seed}"
    circumstances = "; ".join(filter(None, (loading, versions(result.libraries))))
    return text.append_text(plain(f" ({circumstances})", "not bold dim default"))
