"""The paths among a compiler's flags. A case holds them whole, so they mean the same anywhere."""

import os
import re
import shlex
from collections.abc import Callable, Iterator

from nd4py.suites.model.address import LIBRARY_SUFFIX

_WITH_A_PATH = ("-I", "-L", "-isystem", "-iquote", "-idirafter", "-include")
_INPUT = re.compile(rf"[^-].*(?:\.(?:c|cc|cpp|cxx|s|S|o|a)|{LIBRARY_SUFFIX})")


def parts_of(cflags: str | None) -> Iterator[tuple[str, str]]:
    """Each flag with its path, or with "". A file to compile or link has "" for its flag."""
    words = iter(shlex.split(cflags or ""))
    for word in words:
        flag = next(filter(word.startswith, _WITH_A_PATH), None)
        if flag and not word.startswith("-include-"):
            yield flag, word.removeprefix(flag) or next(words, "")
        else:
            yield ("", word) if _INPUT.fullmatch(word) else (word, "")


def moved_flags(cflags: str, move: Callable[[str], str]) -> str:
    """The flags with `move` applied to each path. Raises `ValueError` for an open quote."""
    words = []
    for flag, path in parts_of(cflags):
        # As in `-include stdint.h`, where the compiler is to search.
        is_sought = flag == "-include" and not (os.path.isabs(path) or os.path.exists(move(path)))
        path = move(path) if path and not is_sought else path
        words += [flag + path] if len(flag) <= 2 or not path else [flag, path]
    return shlex.join(words)


def flags_within(cflags: str, folder: str | os.PathLike[str]) -> str:
    folder = os.path.realpath(folder)
    return moved_flags(cflags, lambda path: os.path.abspath(os.path.join(folder, path)))
