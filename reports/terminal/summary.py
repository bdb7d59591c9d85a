"""The summary, which fits one screen: the table, the slowest cases, and the verdict."""

import heapq
from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nd4py.reports.terminal.style import (
    COLOURS,
    by_entry,
    mark,
    plain,
    show_hanging,
    width_of,
    worst,
)
from nd4py.reports.text import counted, duration, versions
from nd4py.runner.results import Report, Result

_MOST_ROWS, _MOST_NOTES, _SLOWEST = 16, 4, 3
_HEADINGS = {
    "passed": "Passed",
    "failed": "Failed",
    "error": "Errors",
    "skipped": "Skipped",
    "xfailed": "Xfailed",
}


def show_table(results: Sequence[Result], console: Console) -> None:
    present = {result.status for result in results} | {"passed"}
    statuses = [status for status in _HEADINGS if status in present]
    rows = _rows(results)
    wanted_width = max(cell_len(name) for name, _, _ in rows) + 9 * (len(statuses) + 2) + 5
    table = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, 0, 0, 1),
        border_style="dim",
        width=min(width_of(console), max(wanted_width, 72)),
    )
    table.add_column("  Suite", no_wrap=True, overflow="ellipsis", ratio=1)
    for heading in [*(_HEADINGS[status] for status in statuses), "Time", "Compile"]:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, is_part, members in rows:
        counts: dict[str, int] = Counter(member.status for member in members)
        compiling = sum(member.compile_seconds for member in members)
        indent = "  " if is_part else ""
        table.add_row(
            Text.assemble(
                indent,
                mark(worst(members), console),
                " ",
                plain(name, "" if is_part else "bold"),
            ),
            *(Text(f"{counts[s]:,}" if counts[s] else "", COLOURS[s]) for s in statuses),
            duration(sum(member.seconds for member in members)),
            Text(duration(compiling) if compiling >= 0.001 else "", "dim"),
        )
    console.print()
    console.print(table)


def _rows(results: Sequence[Result]) -> list[tuple[str, bool, list[Result]]]:
    """Each suite, and under it its entries: all if they fit, or else matrices, failing first."""
    suites: dict[str, list[Result]] = {}
    for result in results:
        suites.setdefault(result.suite, []).append(result)
    if len(suites) > _MOST_ROWS:
        ranked = sorted(suites.items(), key=lambda item: not any(r.is_bad for r in item[1]))
        rest = [result for _, members in ranked[_MOST_ROWS - 1 :] for result in members]
        suites = dict(ranked[: _MOST_ROWS - 1])
        suites[counted(len(ranked) - len(suites), "more suite")] = rest
    entries, room = by_entry(results), _MOST_ROWS - len(suites)
    is_bad = {key: any(point.is_bad for point in points) for key, points in entries.items()}
    ranked_keys = sorted(entries, key=lambda key: (not is_bad[key], -len(entries[key])))
    if len(entries) > room:
        # Matrices of one size are shown together or not at all.
        least = max(len(entries[key]) for key in ranked_keys[room:])
        ranked_keys = [
            key for key in ranked_keys if len(entries[key]) > (1 if is_bad[key] else least)
        ]
    shown = set(ranked_keys[:room])
    rows = []
    for suite, members in suites.items():
        rows.append((suite, False, members))
        rows += [
            (key[1], True, entries[key]) for key in entries if key in shown and key[0] == suite
        ]
    return rows


def show_slowest(results: Sequence[Result], console: Console) -> None:
    if len(results) < 2:
        return
    console.print()
    slowest = heapq.nlargest(_SLOWEST, results, key=lambda result: result.seconds)
    for number, result in enumerate(slowest):
        line = Text(f"  {'' if number else 'Slowest':8}", "dim")
        line.append(f"{duration(result.seconds):>7}  ", "not dim").append_text(plain(result.id))
        line.truncate(width_of(console), overflow="ellipsis")
        console.print(line, soft_wrap=True)


def show_bluntest(results: Sequence[Result], console: Console) -> None:
    """The pass that would have let the largest error through."""
    seen = [(one.evidence.resolution or 0, one.id) for one in results if one.evidence]
    resolution, case = max(seen, default=(0, ""))
    if resolution:
        line = Text(f"in the bluntest pass, a relative error of {resolution:.2g} would have failed")
        console.print()
        show_hanging(console, Text("  Evidence ", "dim"), line + plain(f" ({case})", "dim"))


def show_notes(results: Sequence[Result], console: Console) -> None:
    """Why cases were skipped, and what they warned of. Each text is given once."""
    notes: dict[str, dict[str, list[Result]]] = {"Skipped": {}, "Warning": {}}
    for result in results:
        if result.status == "skipped":
            notes["Skipped"].setdefault(result.reason or "no reason given", []).append(result)
        for warning in result.warnings:
            notes["Warning"].setdefault(warning, []).append(result)
    if any(notes.values()):
        console.print()
    for heading, texts in notes.items():
        ranked = sorted(texts.items(), key=lambda item: -len(item[1]))
        for text, members in ranked[:_MOST_NOTES]:
            who = members[0].id + (f" and {len(members) - 1:,} more" if members[1:] else "")
            line = Text.assemble(plain(text), plain(f" ({who})", "dim"))
            show_hanging(console, Text(f"  {heading:9}", "yellow"), line)
        if unshown := len(ranked[_MOST_NOTES:]):
            console.print(f"{'':11}and {unshown:,} more: --json holds them all", style="dim")


def show_verdict(report: Report, console: Console) -> None:
    counts = Counter(case.cause if case.status == "error" else case.status for case in report.cases)
    parts = [
        Text(
            counted(counts[word], "error") if word == "error" else f"{counts[word]:,} {word}",
            f"bold {COLOURS.get(word, COLOURS['error'])}",
        )
        for word in ("failed", "error", "inconclusive", "passed", "skipped", "xfailed")
        if counts[word]
    ]
    if report.not_run:
        parts.append(Text(f"{report.not_run:,} not run", "yellow"))
    line = Text(", ").join(parts) if parts else Text("No case was selected", "bold yellow")
    if report.interrupted:
        line = Text("Interrupted" + (": " if parts else ""), "bold yellow") + Text(", ").join(parts)
    if parts:
        line.append(f" in {duration(report.summary.seconds)}")
        line.append_text(plain(f"  ({', '.join(_circumstances(report))})", "dim"))
    console.print()
    show_hanging(console, Text(""), line)


def _circumstances(report: Report) -> list[str]:
    targets = dict.fromkeys(case.target for case in report.cases)
    workers, shard = report.environment.get("workers"), report.shard
    return [
        *targets,
        f"seed {report.seed}",
        *([f"{workers} workers"] if workers not in (None, 1) else []),
        *([f"shard {shard.index}/{shard.count}"] if shard else []),
        *filter(None, [versions(report.libraries)]),
    ]
