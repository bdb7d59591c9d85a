"""Where a user's function is found: `FILE.py:FUNC` or `module:func`."""

import os
from collections.abc import Callable
from typing import NamedTuple, Self

FILE_SUFFIXES = (".py",)
"""A source that ends in one of these is a file. Any other is a module's name."""
FUNCTION_KEYS = ("kernel", "reference", "like", "grad", "make")
"""The keys of a case, a step or a domain that hold an address."""


class Address(NamedTuple):
    """A case keeps an address as text, and `str` gives that text back."""

    source: str
    """A file's path or a module's name."""
    name: str
    """The function, which may be dotted. It is empty where the text names none."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Splits any text. A path may hold colons, and a function's name holds no slash."""
        source, colon, name = text.rpartition(":")
        return cls(source, name) if colon and os.sep not in name else cls(text, "")

    def __str__(self) -> str:
        return f"{self.source}:{self.name}" if self.name else self.source

    @property
    def is_file(self) -> bool:
        return self.source.endswith(FILE_SUFFIXES)

    @property
    def short(self) -> Self:
        """The address without its folder, as messages show it."""
        return self.moved(os.path.basename)

    def moved(self, move: Callable[[str], str]) -> Self:
        """The address with `move` applied to its file's path. A module's stays as it is."""
        return self._replace(source=move(self.source)) if self.is_file else self
