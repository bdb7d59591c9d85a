"""The kinds of source, and the process in which one is recorded.

A source is a module with a function `record(request, tally)`. It raises `UsageError` if the source
cannot be recorded at all.
"""

import importlib
import pickle
from pathlib import Path
from typing import NamedTuple

from nd4py.core.formats.errors import FormatError
from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Request
from nd4py.runner.record.journal import Journal
from nd4py.runner.record.tally import Tally

REQUEST = "request"


class _Kind(NamedTuple):
    module: str
    words: str
    takes: tuple[str, ...]
    """Those of `_OPTIONS` that it can use."""


_KINDS = {
    ".py": _Kind("pytorch.script", "a Python script", ("modules", "arguments")),
    ".onnx": _Kind("onnx.model", "an ONNX model", ("inputs",)),
    ".fb": _Kind("samediff.graph", "a SameDiff graph", ("inputs",)),
}
_OPTIONS = {"modules": "--module", "inputs": "--input", "arguments": "arguments after --"}


def require_source(request: Request) -> None:
    source = request.source
    if (kind := _KINDS.get(source.suffix.lower())) is None:
        known = ", ".join(f"{one.words} ({suffix})" for suffix, one in _KINDS.items())
        raise UsageError(f"{source} is none of the things that can be recorded: {known}")
    for option, flag in _OPTIONS.items():
        if getattr(request, option) and option not in kind.takes:
            raise UsageError(f"{kind.words} takes no {flag}")


def main(folder: str) -> None:
    request: Request = pickle.loads(Path(folder, REQUEST).read_bytes())
    journal = Journal(Path(folder))
    try:
        module = _KINDS[request.source.suffix.lower()].module
        source = importlib.import_module(f"{__package__}.{module}")
        source.record(request, Tally(journal, request.value_bytes))
    except (UsageError, FormatError) as error:
        journal.write("refusal", str(error))
