"""Where a user's function is found: `FILE.py:FUNC`, `module:func`, or in C, C++ or a library."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple, Self

C_SUFFIXES, CPP_SUFFIXES = (".c",), (".cpp", ".cc", ".cxx")
FILE_SUFFIXES = (".py", *C_SUFFIXES, *CPP_SUFFIXES)
"""A source that ends in one of these is a file."""
LIBRARY_SUFFIX = r"\.(?:so(?:\.[0-9]+)*|dylib)"
FUNCTION_KEYS = ("kernel", "reference", "like", "grad", "make")
"""The keys of a case, a step or a domain that hold an address."""

_NATIVE_SUFFIX = "|".join([*map(re.escape, C_SUFFIXES + CPP_SUFFIXES), LIBRARY_SUFFIX])
# A C++ name may hold colons of its own.
_NATIVE = re.compile(rf"(.*(?:{_NATIVE_SUFFIX})):([^/]+)")


class Address(NamedTuple):
    """A case keeps an address as text, and `str` gives that text back."""

    source: str
    """A file's path, a module's name, or the name under which the loader finds a library."""
    name: str
    """The function, which may be dotted. It is empty where the text names none."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Splits any text. A path may hold colons, and a function's name holds no slash."""
        if native := _NATIVE.fullmatch(text):
            return cls(*native.groups())
        source, colon, name = text.rpartition(":")
        return cls(source, name) if colon and os.sep not in name else cls(text, "")

    def __str__(self) -> str:
        return f"{self.source}:{self.name}" if self.name else self.source

    @property
    def is_compiled(self) -> bool:
        """Whether it is C or C++ source."""
        return self.source.endswith(C_SUFFIXES + CPP_SUFFIXES)

    @property
    def is_library(self) -> bool:
        return re.search(f"{LIBRARY_SUFFIX}$", self.source) is not None

    @property
    def is_native(self) -> bool:
        return self.is_compiled or self.is_library

    @property
    def is_file(self) -> bool:
        return self.source.endswith(FILE_SUFFIXES) or (self.is_library and os.sep in self.source)

    @property
    def short(self) -> Self:
        """The address without its folder, as messages show it."""
        return self.moved(os.path.basename)

    def moved(self, move: Callable[[str], str]) -> Self:
        """The address with `move` applied to its file's path. Any other stays as it is."""
        return self._replace(source=move(self.source)) if self.is_file else self

    def within(self, folder: str) -> Self:
        """With its whole path. A library's bare name becomes one only if `folder` has that file."""
        path = os.path.join(os.path.abspath(folder), self.source)
        if self.is_file or (self.is_library and os.path.isfile(path)):
            head, name = os.path.split(path)
            head = os.path.realpath(head) if os.pardir in head.split(os.sep) else head
            return self._replace(source=os.path.normpath(os.path.join(head, name)))
        return self


def is_native(text: str | None) -> bool:
    return text is not None and Address.parse(text).is_native
