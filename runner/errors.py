"""The ways in which a run or a case ends early."""

import os
import traceback
from collections.abc import Iterator
from typing import Any

from nd4py.runner.results import Failure, FailureKind

_RUNNER = os.path.dirname(__file__) + os.sep
_ORACLE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "core", "oracle", "")
_LONGEST_MESSAGE = 2000  # Characters. Numba's and PyTorch's errors can run to pages.
_MOST_FRAMES = 6  # The innermost say where it happened, and more would bury the message.
# Only a loop of retries or a recursion makes a longer chain.
_MOST_EXCEPTIONS = 30


class UsageError(Exception):
    """The command cannot be carried out as given. It ends with this message and exit code 2."""


class Unavailable(UsageError):
    """A target or peer that was asked for is not on this machine."""


class CaseError(Exception):
    """The case could not be set up or judged, which says nothing about the kernel."""

    def __init__(self, message: str, trace: str | None = None) -> None:
        super().__init__(message)
        self.trace = trace


class Missing(CaseError):
    """A file or a module was loaded, and has no function of that name."""


class NoSpecification(CaseError):
    """The user's reference does what none may, so its other calls are not to be trusted either."""


class BadCall(CaseError):
    """A C kernel cannot be loaded, or its `call` does not fit the function or the arrays."""


class MissingInC(Missing, BadCall):
    pass


class Inconclusive(CaseError):
    """No fault was seen, and none could have been. The message names what would settle it."""


class Failed(Exception):
    """Raised when the kernel is at fault, with the `Failure` to report."""

    def __init__(self, failure: Failure, mask: Any = None) -> None:
        super().__init__(failure)
        self.failure = failure
        self.mask = mask
        """Which elements are wrong, as an array of bools, where the failure has elements."""

    def __str__(self) -> str:
        return self.failure.message


def failed(kind: FailureKind, message: str, **details: Any) -> Failed:
    """Makes a `Failed`. `details` are fields of `Failure`."""
    return Failed(Failure(kind=kind, message=message, **details))


def summary_of(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)[-1:]).strip()
    if isinstance(error, SyntaxError):
        text += f" (line {error.lineno})"
    elif getattr(error, "__notes__", None):
        text = f"{type(error).__name__}: {error}"
    text = text.removeprefix(f"{type(error).__module__}.")
    return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "…"


def trace_of(error: BaseException) -> str | None:
    """The traceback of an error, after those of the exceptions that led to it."""
    return "\n".join([*_earlier(error, {id(error)}), *_frames(error)]) or None


def _earlier(error: BaseException, seen: set[int]) -> Iterator[str]:
    """The exceptions that led to this one: its cause or context, and a group's members."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    links = [(member, "which is part of:") for member in members]
    if error.__cause__ is not None:
        links.insert(0, (error.__cause__, "which caused:"))
    elif error.__context__ is not None and not error.__suppress_context__:
        links.insert(0, (error.__context__, "and while that was handled:"))
    for earlier, link in links:
        if id(earlier) not in seen and len(seen) < _MOST_EXCEPTIONS:
            seen.add(id(earlier))
            yield from _earlier(earlier, seen)
            yield from (*_frames(earlier), summary_of(earlier), link)


def _frames(error: BaseException) -> list[str]:
    """The innermost frames that are neither the runner's nor the import system's."""
    frames = [
        f'File "{frame.filename}", line {frame.lineno} in {frame.name}\n  {frame.line}'.rstrip()
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_RUNNER, _ORACLE, "<frozen "))
        and f"{os.sep}importlib{os.sep}" not in frame.filename
    ]
    return frames[-_MOST_FRAMES:]
