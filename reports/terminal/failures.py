"""One block for each distinct failure: what was wrong, where, and how to see it again."""

import math
import os
import re
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from nd4py.reports.terminal.style import COLOURS, mark, plain, show_hanging, width_of
from nd4py.reports.text import counted, printable, short_path
from nd4py.runner.results import ErrorMap, Failure, Result

_MOST_BLOCKS, _MOST_LISTED, _MOST_LINES = 10, 20, 8
_MAP_ROWS = 6
_LABEL_WIDTH = 9
_STYLES = {"got": "red", "wanted": "green", "from": "dim", "printed": "dim", "hint": "yellow"}
# The figures of a mismatch, which get rows of their own here.
_FIGURES = re.compile(r" at \[[\d, ]*\] is [^;]*\([\d,]+ of [\d,]+ wrong\)")


def show_failures(results: Sequence[Result], console: Console) -> None:
    groups = _alike(result for result in results if result.is_bad)
    for first, *others in groups[:_MOST_BLOCKS]:
        console.print()
        _show_heading(first, console)
        if first.failure is not None:
            show_failure(first.failure, console)
        for finding in first.findings[:1]:
            show_row(console, "why", "\n".join(finding.explanation))
        if len(first.findings) > 1:
            rest = (finding.failure.message for finding in first.findings[1:])
            show_row(console, "also", "\n".join(rest))
        show_row(console, "printed", _last_lines(first.printed))
        for saved in filter(None, (finding.saved for finding in first.findings)):
            console.print(_label("saved"), plain(saved, "cyan"), sep="", soft_wrap=True)
        if others:
            show_row(console, "same in", f"{counted(len(others), 'more case')}, as {others[0].id}")
        if first.repro:
            # Never wrapped, so that it can be copied.
            console.print(_label("repeat"), plain(first.repro, "cyan"), sep="", soft_wrap=True)
    if rest_of_groups := groups[_MOST_BLOCKS:]:
        console.print()
        for group in rest_of_groups[:_MOST_LISTED]:
            _show_heading(group[0], console)
            if (failure := group[0].failure) is not None:
                line = plain(f"  {' '.join(failure.message.split())}")
                line.truncate(width_of(console), overflow="ellipsis")
                console.print(line, soft_wrap=True)
        if unlisted := sum(map(len, rest_of_groups[_MOST_LISTED:])):
            console.print(f"  and {unlisted:,} more: --html or --json holds them all", style="dim")


def show_failure(failure: Failure, console: Console) -> None:
    message = failure.message
    if failure.got is not None and failure.wanted is not None and "`eps`" not in message:
        message = _FIGURES.sub(" has wrong values", message)
    show_hanging(console, Text("  "), Text(printable(_both_ends(message), keep_lines=True)))
    for label, text in facts(failure):
        show_row(console, label, text)
    if failure.map is not None and 1 < (failure.total or 0) != failure.wrong:
        for number, line in enumerate(_map_lines(failure.map, console)):
            console.print(_label("" if number else "where"), line, sep="", soft_wrap=True)
    show_row(console, "from", _short_trace(failure.trace or ""))
    show_row(console, "hint", "\n".join(failure.hints))


def facts(failure: Failure) -> Iterator[tuple[str, str]]:
    """The figures of a failure, each with its label."""
    if failure.call:
        yield "call", failure.call
    if failure.got is not None:
        yield "got", str(failure.got)
    if failure.wanted is not None:
        yield "wanted", str(failure.wanted)
    if failure.error is not None and failure.bound is not None and math.isfinite(failure.error):
        yield "error", _against_bound(failure.error, failure.bound, failure.unit)
    if failure.index:
        place = "" if failure.buffer_index is None else f", buffer index {failure.buffer_index}"
        yield "index", f"{failure.index}{place}"
    if failure.worst:
        yield "worst", failure.worst_in_words
    if failure.wrong and failure.total and failure.total > 1:
        share = 100 * failure.wrong / failure.total
        yield "wrong", f"{failure.wrong:,} of {counted(failure.total, 'element')} ({share:.3g}%)"


def show_row(console: Console, label: str, text: str) -> None:
    if text:
        style = _STYLES.get(label, "")
        show_hanging(console, _label(label), Text(printable(text, keep_lines=True), style))


def _label(label: str) -> Text:
    return Text(f"  {label:{_LABEL_WIDTH}}", "dim")


def _alike(results: Iterator[Result]) -> list[list[Result]]:
    """Failures of one kind in one matrix, or errors with one message, are shown once."""
    groups: dict[object, list[Result]] = {}
    for result in results:
        failure = result.failure
        key: object = result.suite, result.name or result.id, failure and failure.kind
        if result.status == "error" and failure is not None:
            key = failure.message
        groups.setdefault(key, []).append(result)
    return list(groups.values())


def _show_heading(result: Result, console: Console) -> None:
    heading = Text.assemble(plain(result.id, "bold"), "  ", (result.cause, COLOURS[result.status]))
    if result.file:
        path = short_path(result.file)
        path = os.path.basename(path) if os.path.isabs(path) else path
        heading.append_text(plain(f"  {path}:{result.line or 1}", "dim"))
    show_hanging(console, mark(result.status, console) + " ", heading)


def _against_bound(error: float, bound: float, unit: str) -> str:
    if unit == "ulps":
        return f"{error:,.0f} ULPs, against a bound of {bound:,.0f}"
    if not bound:
        return f"{error:.3g}, against a bound of 0: it must be exact"
    times = error / bound
    figure = f"{times:,.0f}" if 100 <= times < 1e7 else f"{times:.3g}"
    return f"{error:.3g}, which is {figure} times the bound of {bound:.3g}"


def _map_lines(errors: ErrorMap, console: Console) -> Iterator[Text]:
    shades = ".-+*#" if console.options.ascii_only else "·░▒▓█"
    band = -(-len(errors.cells) // _MAP_ROWS) or 1
    captions = [f"across: last axis ({errors.shape[-1]:,})" if errors.shape else ""]
    captions.append(f"down: the others ({math.prod(errors.shape[:-1]):,})")
    for number, start in enumerate(range(0, len(errors.cells), band)):
        line = Text()
        for column in zip(*errors.cells[start : start + band], strict=False):
            level = min(math.ceil(4 * sum(column) / len(column)), 4) if max(column) > 0 else 0
            line.append(shades[level], "red" if level else "dim")
        yield line.append(f"  {captions[number]}", "dim") if number < len(captions) else line


def _short_trace(trace: str) -> str:
    frame = re.compile(r'File "(.*)", line (\d+),? in ')
    return frame.sub(lambda found: f"{short_path(found[1])}:{found[2]} in ", trace)


def _both_ends(text: str) -> str:
    """A compiler's message often quotes the source first, and gives the reason last."""
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > 2 * _MOST_LINES:
        lines[_MOST_LINES:-_MOST_LINES] = ["..."]
    return "\n".join(lines)


def _last_lines(text: str, longest: int = 200) -> str:
    return "\n".join(line[-longest:] for line in text.strip("\n").split("\n")[-_MOST_LINES // 2 :])
