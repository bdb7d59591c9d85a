"""What the scripts that go through nd4py's commands share."""

import contextlib
import io
import tempfile
from pathlib import Path

from nd4py.cli.commands import nd4py
from nd4py.runner.results import Report, read_report


def report_of(*arguments: object, keep: str | None = None) -> Report:
    """The report of `nd4py` with these arguments. It gets fresh workers, as ever."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = Path(keep) if keep else Path(folder, "report.json")
        nd4py.main([*map(str, arguments), "--json", str(path)], standalone_mode=False)
        return read_report(path)


def bench(*arguments: object, keep: str | None = None) -> Report:
    return report_of("bench", *arguments, keep=keep)
