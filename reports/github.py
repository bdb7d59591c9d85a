"""For GitHub Actions: annotations on the suites' lines, and a Markdown step summary."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import IO

from nd4py.reports.bench import figures
from nd4py.reports.details import explanation, headline, tally
from nd4py.reports.text import printable, versions
from nd4py.runner.results import Report, ReportError, Result, Summary

# GitHub drops a step's further error annotations, and the whole of a larger summary.
MOST_ANNOTATIONS = 10
SUMMARY_BYTES = 2**20

_MOST_CHARACTERS = 4000
_MOST_SUITES = 100
_MOST_CAUSES = 200
_IDS_LISTED = 5


def is_github_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def publish_to_github(report: Report, stream: IO[str]) -> None:
    stream.writelines(f"{line}\n" for line in annotations(report))
    stream.flush()
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "ab") as file:
                file.write(step_summary(report, SUMMARY_BYTES - file.tell()).encode())
        except OSError as error:
            raise ReportError(f"{path}: cannot be written: {error.strerror}") from None


def defuse(log: str) -> str:
    """`log` with nothing left in it that the runner would obey as a workflow command."""
    return re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", log).replace("##[", "## [")


def annotations(report: Report) -> Iterator[str]:
    causes = _by_cause(report, MOST_ANNOTATIONS)
    shown = causes if len(causes) <= MOST_ANNOTATIONS else causes[: MOST_ANNOTATIONS - 1]
    for results in shown:
        yield _annotation(results[0], _title(results), _described(results))
    if rest := [result for results in causes[len(shown) :] for result in results]:
        yield _annotation(rest[0], f"{len(rest):,} more cases failed", _listed(rest))


def step_summary(report: Report, room: int = SUMMARY_BYTES) -> str:
    """As much as takes fewer than `room` bytes."""
    closing = "\nThe rest does not fit here. The JSON and HTML reports have every case.\n"
    room -= len(closing) + 1
    parts: list[str] = []
    for part in _summary_parts(report):
        if part is None or len(part.encode()) > room:
            return "".join([*parts, closing]) if room >= 0 else ""
        parts.append(part)
        room -= len(part.encode())
    return "".join(parts)


def _summary_parts(report: Report) -> Iterator[str | None]:
    """`None` stands where something is left out."""
    mark = {0: "✅", 5: "⚠️"}.get(report.exit_code, "❌")
    yield f"\n## {mark} nd4py {report.kind}: {tally(report)}\n\n"
    yield "| Suite | Passed | Failed | Errors | Skipped | Xfailed |\n|:-|-:|-:|-:|-:|-:|\n"
    suites = _grouped(report.cases, lambda result: result.suite)
    for results in suites[:_MOST_SUITES]:
        of = Summary.of(results)
        counts = " | ".join(
            f"{n:,}" for n in (of.passed, of.failed, of.errors, of.skipped, of.xfailed)
        )
        yield f"| {_inline(results[0].suite)} | {counts} |\n"
    if len(suites) > _MOST_SUITES:
        yield f"| and {len(suites) - _MOST_SUITES:,} more suites |\n"
    if libraries := report.libraries:
        yield f"\nThe kernels imported {_inline(versions(libraries))}.\n"
    causes = _by_cause(report, _MOST_CAUSES)
    for results in causes[:_MOST_CAUSES]:
        yield f"\n### {_inline(_title(results))}\n\n{_fenced(_described(results))}\n"
    if len(causes) > _MOST_CAUSES:
        yield None
    yield from _timings(report)


def _timings(report: Report) -> Iterator[str]:
    timed = [(case, timing) for case in report.cases if (timing := case.own_timing)]
    if timed:
        yield from (f"\n{_inline(line)}\n" for line in figures.standings(report))
        yield f"\n{figures.ratio_meaning(report)}\n\n"
        yield "| Case | Time | Against | Error |\n|:-|-:|:-|:-|\n"
    for case, timing in timed:
        time = f"{figures.seconds(timing.median)} {figures.spread(timing)}"
        ratios = "; ".join(
            f"{_inline(peer)} {figures.number(ratio.value)}× ({ratio.verdict})"
            for peer, ratio in case.ratios.items()
        )
        errors = [
            f"{name} {figures.error(each)}"
            for name, each in case.timings.items()
            if each.error is not None
        ]
        remarks = "; ".join(map(_inline, [*errors, *figures.caveats(case)]))
        yield f"| {_inline(case.id)} | {time} | {ratios} | {remarks} |\n"


def _by_cause(report: Report, most: int) -> list[list[Result]]:
    """The bad cases, in the finest grouping that has no more than `most` groups, if one has."""
    bad = [result for result in report.cases if result.is_bad]
    by_entry = _grouped(bad, lambda case: (case.cause, case.suite, case.name or case.id))
    if len(by_entry) <= most:
        return by_entry
    return _grouped(bad, lambda case: (case.cause, case.suite, case.op))


def _grouped(results: list[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return list(groups.values())


def _title(results: list[Result]) -> str:
    first, names = results[0], {result.name for result in results}
    if len(results) == 1:
        return f"{first.id[:200]}: {first.cause}"
    what = first.name if len(names) == 1 else first.op or ""
    return f"{first.suite[:100]}/{what[:100]}: {first.cause} in {len(results):,} cases"


def _described(results: list[Result]) -> str:
    text = f"{printable(results[0].id)}\n{explanation(results[0])}"
    if len(text) > _MOST_CHARACTERS:  # The end has the command that repeats it.
        text = f"{text[: _MOST_CHARACTERS // 2]}\n[...]\n{text[-_MOST_CHARACTERS // 2 :]}"
    return text if len(results) == 1 else f"{text}\n\nAlso:\n{_listed(results[1:])}"


def _listed(results: list[Result]) -> str:
    lines = [f"{printable(case.id)}: {headline(case)}" for case in results[:_IDS_LISTED]]
    more = [f"and {len(results) - _IDS_LISTED:,} more"] if len(results) > _IDS_LISTED else []
    return "\n".join([line.partition("\n")[0][:300] for line in lines] + more)


def _annotation(result: Result, title: str, message: str) -> str:
    place = {"file": _in_workspace(result.file), "line": result.line} if result.file else {}
    properties = ",".join(
        f"{name}={_escaped(printable(str(value)), '%:,')}"
        for name, value in (place | {"title": title}).items()
        if value
    )
    escaped = _escaped(message, "%\n")
    return f"::error {properties}::{escaped}"


def _escaped(text: str, characters: str) -> str:
    return text.translate({ord(character): f"%{ord(character):02X}" for character in characters})


def _in_workspace(file: str) -> str:
    """GitHub places an annotation by its path from the repository's root."""
    root = os.environ.get("GITHUB_WORKSPACE") or os.getcwd()
    relative = os.path.relpath(file, root)
    return file if relative.startswith(os.pardir + os.sep) else relative


def _inline(text: str) -> str:
    """Character references, which no Markdown reads as markup, a table's bar or a mention."""
    return re.sub(
        r"[!#$&*:<>@\[\\\]_`|~]", lambda sign: f"&#{ord(sign[0])};", printable(text[:300])
    )


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
