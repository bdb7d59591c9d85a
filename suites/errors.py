"""What is wrong with a suite, and where."""

from collections.abc import Iterable
from typing import NamedTuple


class Problem(NamedTuple):
    """One thing that is wrong with a suite, with its file, line and key."""

    file: str
    line: int
    """From 1, or 0 for the file as a whole."""
    key: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        text = ": ".join(part for part in (place, self.key, self.message) if part)
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class SuiteError(ValueError):
    """Suites that cannot be used. Its text has one line for each problem."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))

    @classmethod
    def about(cls, file: str, message: str, line: int = 0) -> "SuiteError":
        return cls([Problem(file, line, "", message)])
