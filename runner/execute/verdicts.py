"""The parts of a result that follow from its case, wherever the verdict was reached."""

import os
import shlex
from collections.abc import Sequence

from nd4py.core.declare import find_op
from nd4py.runner.results import MISREAD_KINDS, Failure, Result
from nd4py.runner.settings import Settings
from nd4py.suites.model.case import Case


def blank_result(case: Case, settings: Settings) -> Result:
    """A passing result for this case, for the run to fill in."""
    return Result(
        id=case.id,
        suite=case.suite,
        name=case.name,
        op=case.op,
        target=settings.target,
        params=case.params,
        status="passed",
        seconds=0.0,
        compile_seconds=0.0,
        file=case.file or None,
        line=case.line or None,
        warnings=list(case.warnings),
    )


def settle(result: Result, case: Case) -> Result:
    """Applies `xfail`, which excuses no error, and notes what the op's names mean elsewhere."""
    if case.kernel and case.op and result.failure and result.failure.kind in MISREAD_KINDS:
        hints = result.failure.hints
        hints += [note for note in find_op(case.op).notes_on(case.op) if note not in hints]
    if case.xfail is not None and result.status == "failed":
        result.status, result.reason = "xfailed", case.xfail
    elif case.xfail is not None and result.status == "passed":
        message = f"passed, but is marked xfail: {case.xfail}"
        result.status, result.failure = "failed", Failure(kind="unexpected-pass", message=message)
    return result


def repeat_command(
    case: Case, settings: Settings, command: str = "run", flags: Sequence[str] = ()
) -> str:
    """The POSIX shell command that repeats a case, from the folder that the run began in."""
    origin = os.path.join(os.curdir, case.origin) if case.origin.startswith("-") else case.origin
    words = ["nd4py", command, origin, "--id", case.id]
    for name in ("target", "seed", "timeout"):
        value = getattr(settings, name)
        if value is not None and (value != getattr(Settings, name) or name in settings.configured):
            words += [f"--{name}", f"{value:g}" if name == "timeout" else str(value)]
    return " ".join(map(_quoted, [*words, *flags]))


def _quoted(word: str) -> str:
    """A word quoted for the shell. Control characters are spelt out, to keep one safe line."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}" for byte in data
    )
    return f"$'{''.join(plain)}'"
