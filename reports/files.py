"""Writes reports so that an earlier one is never damaged."""

import os
import sys
import tempfile

from nd4py.core.system import atomic_write, is_stream
from nd4py.runner.results import ReportError

STANDARD_OUTPUT = "-"


def require_writable(path: str) -> None:
    if path == STANDARD_OUTPUT or is_stream(path):
        return
    try:
        if os.path.isdir(path) or path.endswith(os.sep) or not path:
            raise ReportError(f"{path!r} is a folder; name a file for the report")
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise ReportError(f"{path}: cannot be written: it is read-only")
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except FileNotFoundError:
        raise ReportError(f"{path}: cannot be written: its folder does not exist") from None
    except OSError as error:
        raise ReportError(f"{path}: cannot be written: {error.strerror}") from None


def write_file(path: str, content: bytes | str) -> None:
    """The file holds either what it held before or all of `content`."""
    data = content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
    try:
        if path == STANDARD_OUTPUT:
            _write_standard_output(data)
        else:
            with atomic_write(path) as file:
                file.write(data)
    except OSError as error:
        raise ReportError(f"{path}: cannot be written: {error.strerror}") from None


def silence(descriptor: int) -> None:
    """For a pipe that its reader has closed: whatever is still written to it goes nowhere."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _write_standard_output(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        silence(sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise
