"""The ways in which a call is refused on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches

# ND4J's status codes.
BAD_INPUT = 1
VALIDATION = 20  # ND4J's status for a call that fails validation.


class OpError(ValueError):
    """A call that was refused before anything was written. `status` is ND4J's code for it."""

    def __init__(self, message: str, status: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.status = status


class Unsupported(OpError):
    """A valid call that this kernel or target does not implement. The case is skipped."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise OpError(message)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "did you mean" for the end of an error message, or "" if no known word is near."""
    close = get_close_matches(word.lower(), list(known), n=3)
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
