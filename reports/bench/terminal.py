"""A benchmark as a table of 80 columns: a heading for each case, and a row for each contender."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from nd4py.reports.bench import figures
from nd4py.reports.bench.profile import Profile, profiles
from nd4py.reports.terminal.failures import show_failures
from nd4py.reports.terminal.style import COLOURS, mark, plain, show_hanging
from nd4py.reports.terminal.summary import show_verdict
from nd4py.runner.results import Ratio, Report, Result, Timing

_WIDTH = 80
_COLUMNS = (
    ("Time", 7),
    ("", 5),
    ("GFLOP/s", 7),
    ("GB/s", 5),
    ("Limit", 5),
    ("Error", 5),
    ("Ratio", 6),
    ("Interval", 11),
    ("We are", 6),
)
_NAME_WIDTH = _WIDTH - sum(width + 1 for _, width in _COLUMNS)
_INDENT = "  "
_BAR_WIDTH = 14
_VERDICT_COLOURS = {"faster": "green", "slower": "red", "same": "", "unsure": "yellow"}
_IN_ASCII = str.maketrans({"µ": "u", "±": "~", "×": "x", "–": "-", "·": "|"})


def show_bench(report: Report, console: Console) -> None:
    """Also shows a comparison of reports without timings, where only the changes are listed."""
    is_timed = any(case.timings for case in report.cases)
    if is_timed:
        console.print()
        headings = [Text(heading, "dim") for heading, _ in _COLUMNS]
        _show_row(Text(""), headings, console)
        console.print(
            ("-" if console.options.ascii_only else "─") * min(_WIDTH, console.width), style="dim"
        )
    for case in report.cases:
        if report.kind == "bench" or case.gaps or figures.is_gone(case):
            _show_case(case, console)
    show_failures(report.cases, console)
    for profile in profiles(report):
        _show_profile(profile, console)
    _show_remarks(report, console)
    show_verdict(report, console)


def _show_case(case: Result, console: Console) -> None:
    show_hanging(console, mark(case.status, console) + " ", plain(case.id, "bold"))
    for name, timing in case.timings.items():
        cells = _timing_cells(timing) + _ratio_cells(case.ratios.get(name))
        _show_row(plain(_INDENT + name), cells, console)
    for name, reason in case.gaps.items():
        colour = "red" if reason.startswith("wrong") else "yellow"
        lead = plain(f"{_INDENT + name:{_NAME_WIDTH}} ")
        _show_wrapped(console, lead, f"– {reason}", colour)
    why = case.reason or (case.failure and not case.timings and f"no figure: {case.failure.kind}")
    remarks = [(why, COLOURS[case.status])]
    remarks += [(warning, "yellow") for warning in (*figures.caveats(case), *case.warnings)]
    remarks.append((" · ".join(figures.conditions(case) + figures.launches(case)), "dim"))
    for remark, style in remarks:
        if remark:
            _show_wrapped(console, Text(_INDENT), remark, style)


def _timing_cells(timing: Timing) -> list[Text]:
    return [
        Text(figures.seconds(timing.median)),
        Text(figures.spread(timing), "dim"),
        Text(figures.rate(timing.gflops)),
        Text(figures.rate(timing.gbps)),
        Text(figures.share(timing), "bold red" if timing.suspect else ""),
        Text(figures.error(timing), "bold yellow" if timing.outside_bound else "dim"),
    ]


def _ratio_cells(ratio: Ratio | None) -> list[Text]:
    if ratio is None:
        return []
    colour = _VERDICT_COLOURS[ratio.verdict]
    return [
        Text(f"{figures.number(ratio.value)}×", f"bold {colour}"),
        Text(figures.interval(ratio), "dim"),
        Text(ratio.verdict, colour),
    ]


def _show_row(name: Text, cells: Sequence[Text], console: Console) -> None:
    """A name or a figure that outgrows its column is never cut."""
    if name.cell_len > _NAME_WIDTH:
        console.print(name, soft_wrap=True)
        name = Text("")
    name.align("left", _NAME_WIDTH)
    for cell, (_, width) in zip(cells, _COLUMNS, strict=False):
        name.append(f" {_for_console(cell.plain, console):>{width}}", cell.style)
    console.print(name, soft_wrap=True)


def _show_profile(profile: Profile, console: Console) -> None:
    console.print()
    _show_wrapped(console, Text(""), profile.title, "bold")
    width = max(plain(row.op).cell_len for row in profile.rows)

    def show(name: str, cells: Sequence[str], bar: str, style: str = "") -> None:
        line = plain(name, style)
        line.align("left", width)
        for column, cell in enumerate(cells):
            line.append(f" {bar:{_BAR_WIDTH}}" if column == 3 else "", "blue")
            line.append(f" {_for_console(cell, console):>8}", "bold" if column >= 3 else "")
        line.append(f" {bar}" if len(cells) <= 3 else "", "blue")
        line.rstrip()
        console.print(_INDENT, line, sep="", soft_wrap=True)

    show("", profile.headings, "", "dim")
    block = "#" if console.options.ascii_only else "█"
    for row in profile.rows:
        show(row.op, profile.cells(row), block * round(_BAR_WIDTH * row.seconds / profile.seconds))
    for remark in profile.remarks():
        _show_wrapped(console, Text(_INDENT), remark, "")


def _show_remarks(report: Report, console: Console) -> None:
    remarks = [(line, "") for line in figures.standings(report)]
    if any(case.ratios for case in report.cases):
        remarks.append((figures.ratio_meaning(report), "dim"))
    if figures.has_errors(report):
        remarks.append((figures.ERROR_MEANING, "dim"))
    if figures.has_suspect(report):
        remarks.append((figures.SUSPECT_MEANING, "yellow"))
    remarks += [(note, "yellow") for note in report.notes]
    if remarks:
        console.print()
    for remark, style in remarks:
        _show_wrapped(console, Text(""), remark, style)


def _show_wrapped(console: Console, lead: Text, text: str, style: str) -> None:
    show_hanging(console, lead, plain(_for_console(text, console), style))


def _for_console(text: str, console: Console) -> str:
    return text.translate(_IN_ASCII) if console.options.ascii_only else text
