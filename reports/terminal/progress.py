"""What shows while cases run: a bar on a terminal, plain lines in a pipe."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.text import Text

from nd4py.reports.terminal.style import plain
from nd4py.reports.text import counted, printable
from nd4py.runner.results import Result

_MOST_FAILURE_LINES = 50
_SECONDS_OF_SILENCE = 30  # after which a CI log gets a sign of life


@contextmanager
def show_progress(console: Console, suites: Sequence[str]) -> Iterator[Callable[[Result], None]]:
    """`suites` holds each case's. Gives the function to call with each result."""
    if not console.is_interactive:
        yield _Lines(console, suites).add
        return
    from rich.live import Live

    bar = _Bar(len(suites))
    with Live(console=console, transient=True, get_renderable=lambda: bar.render(console)):
        yield bar.add


class _Bar:
    def __init__(self, total: int) -> None:
        self._total, self._done, self._bad = total, 0, 0
        self._latest, self._started = "starting", time.monotonic()

    def add(self, result: Result) -> None:
        self._done += 1
        self._bad += result.is_bad
        self._latest = result.id

    def render(self, console: Console, width: int = 24) -> Text:
        filled = width * self._done // max(self._total, 1)
        full, empty = "#." if console.options.ascii_only else "━─"
        return Text.assemble(
            (full * filled, "red" if self._bad else "green"),
            (empty * (width - filled), "dim"),
            f" {self._done:,}/{self._total:,} ",
            (f"{self._bad:,} failed " if self._bad else "", "red"),
            f"{time.monotonic() - self._started:.0f} s ",
            plain(self._latest, "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )


class _Lines:
    def __init__(self, console: Console, suites: Sequence[str]) -> None:
        self._console, self._total = console, len(suites)
        self._sizes = Counter(suites)
        self._left = self._sizes.copy()
        self._done = self._bad = 0
        self._spoke = time.monotonic()

    def add(self, result: Result) -> None:
        self._done += 1
        self._bad += result.is_bad
        self._left[result.suite] -= 1
        if result.is_bad and self._bad <= _MOST_FAILURE_LINES:
            word = result.cause if result.status == "error" else result.status
            self._say(f"{word.upper()} {result.id}")
        if not self._left[result.suite]:
            self._say(f"ran {result.suite}: {counted(self._sizes[result.suite], 'case')}")
        elif time.monotonic() - self._spoke > _SECONDS_OF_SILENCE:
            self._say(f"at {result.id}")

    def _say(self, text: str) -> None:
        self._spoke = time.monotonic()
        share = 100 * self._done // self._total
        with suppress(OSError):  # a log that cannot be written must not cost the run
            self._console.print(f"[{share:3}%] {printable(text)}", soft_wrap=True)
