"""The start and the end that every command with a report shares."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import click
from rich.console import Console

from nd4py.reports import github
from nd4py.reports.console import open_console
from nd4py.reports.files import STANDARD_OUTPUT, require_writable, write_file
from nd4py.runner.describe.environment import describe_environment
from nd4py.runner.results import FORMAT, Kind, Report, ReportError, Summary, encode_report
from nd4py.runner.settings import Outputs
from nd4py.suites.model.address import FILE_SUFFIXES

Show: TypeAlias = Callable[[Report, Console], None]

_SOURCE_SUFFIXES = (".yaml", ".yml", *FILE_SUFFIXES)
_PAGE_SUFFIXES = (".html", ".xml")  # These reports quote suites.


@contextmanager
def reporting(
    kind: Kind, seed: int, outputs: Outputs, show: Show
) -> Iterator[tuple[Report, Console]]:
    """Gives an empty report to fill. At the end, or at an interrupt, it is published."""
    console = check_outputs(outputs)
    started = time.perf_counter()
    report = Report(
        format=FORMAT,
        kind=kind,
        seed=seed,
        environment=describe_environment(),
        summary=Summary(),
        cases=[],
    )

    def finish() -> None:
        report.summary = Summary.of(report.cases, round(time.perf_counter() - started, 3))
        publish(report, outputs, console, show)

    try:
        yield report, console
    except KeyboardInterrupt:
        report.interrupted = True
    except Exception:
        # What goes wrong after a fault is found, such as saving it, must not hide it.
        if any(case.findings for case in report.cases):
            finish()
        raise
    finish()
    raise click.exceptions.Exit(report.exit_code)


def check_outputs(outputs: Outputs) -> Console:
    """Refuses paths that cannot be written, and gives the console that no report is bound for."""
    paths = [path for path in vars(outputs).values() if path is not None]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise click.UsageError("two reports cannot go to the same place")
    for path in paths:
        require_writable(path)
        if _is_source(path):
            raise ReportError(f"{path}: is a suite or a kernel, which a report must not replace")
    return open_console(sys.stderr if STANDARD_OUTPUT in paths else sys.stdout)


def _is_source(path: str) -> bool:
    """Catches `nd4py run --json mine.yaml`, typed by one who takes `--json` for a switch."""
    suffix = os.path.splitext(path)[1].lower()
    if path == STANDARD_OUTPUT or suffix in _PAGE_SUFFIXES or not os.path.isfile(path):
        return False
    from nd4py.suites.load.recognition import has_cases, is_report

    if not os.path.getsize(path) or is_report(path):
        return False
    return suffix in _SOURCE_SUFFIXES or has_cases(path)


def publish(report: Report, outputs: Outputs, console: Console, show: Show) -> None:
    """Files come first, and one that fails does not hold back the others."""
    problems = []
    with _uninterrupted():
        for form, path in vars(outputs).items():
            try:
                if path is not None:
                    write_file(path, _render(report, form))
            except ReportError as error:
                problems.append(str(error))
    show(report, console)
    if github.is_github_actions():
        github.publish_to_github(report, console.file)
    if problems:
        raise ReportError("\n".join(problems))


def show_saved(report: Report, console: Console, verbose: bool = False) -> None:
    """As the command that made it showed it."""
    from nd4py.reports.bench.terminal import show_bench
    from nd4py.reports.terminal import show_report
    from nd4py.reports.terminal.hunts import show_check

    if report.kind == "check":
        show_check(report, console, verbose)
    else:
        {"run": show_report, "bench": show_bench}[report.kind](report, console)


def _render(report: Report, form: str) -> bytes | str:
    if form == "junit":
        from nd4py.reports.junit import render_junit

        return render_junit(report)
    if form == "html":
        from nd4py.reports.html import render_html

        return render_html(report)
    if form == "benchmark_action":
        from nd4py.reports.bench.action import render_action

        return render_action(report)
    return encode_report(report)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cost the report that the first one asked for."""
    is_main = threading.current_thread() is threading.main_thread()
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    earlier = {stop: signal.signal(stop, signal.SIG_IGN) for stop in stops}
    try:
        yield
    finally:
        for stop, handler in earlier.items():
            signal.signal(stop, handler)
