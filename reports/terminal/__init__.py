"""The report that a person reads in a terminal or a CI log."""

from rich.console import Console
from rich.text import Text

from nd4py.reports.terminal.failures import show_failures
from nd4py.reports.terminal.grids import show_grids
from nd4py.reports.terminal.op_table import show_op_table
from nd4py.reports.terminal.progress import show_progress
from nd4py.reports.terminal.style import plain, show_hanging
from nd4py.reports.terminal.summary import (
    show_bluntest,
    show_notes,
    show_slowest,
    show_table,
    show_verdict,
)
from nd4py.runner.results import Report

__all__ = ["show_progress", "show_report"]


def show_report(report: Report, console: Console, by_op: bool = False) -> None:
    """The details come first, so that the summary is what stays on the screen."""
    if report.cases:
        show_failures(report.cases, console)
        if not by_op:
            show_grids(report.cases, console)
            show_table(report.cases, console)
        show_slowest(report.cases, console)
        show_bluntest(report.cases, console)
        show_notes(report.cases, console)
        if by_op:
            show_op_table(report.cases, console)
    show_verdict(report, console)
    for note in report.notes:
        show_hanging(console, Text("  "), plain(note, "yellow"))
