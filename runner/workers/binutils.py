"""Reads shared libraries with binutils, which come with a compiler. Without them less is known."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from nd4py.runner.workers.faults import Frame

# The user's own machine code ends where Python's begins, or a package's.
_PYTHON = re.compile(r"(site|dist)-packages|lib-dynload|/(libffi|(lib)?python)[^/]*$|^[^/]*$")
_RUNTIME = re.compile(r"/(lib(c|m|gcc_s|stdc\+\+|c\+\+|c\+\+abi|gomp|omp|pthread)|ld-[\w-]+)\.so")


class Place(NamedTuple):
    """A function, and a file and line in it. Either may be unknown."""

    function: str
    line: str
    library: str

    def __str__(self) -> str:
        where = f"at {os.path.basename(self.line)}" if self.line else f"of {self.library}"
        return f"in {self.function or 'a function'} {where}"


def tool_output(*command: str) -> Iterator[str]:
    """The lines that a tool prints, or none where it is not installed."""
    environment = {**os.environ, "LC_ALL": "C", "DEBUGINFOD_URLS": ""}
    with (
        suppress(FileNotFoundError),
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            errors="replace",
        ) as process,
    ):
        yield from (line.rstrip("\n") for line in process.stdout or ())


def whereabouts(frames: Sequence[Frame]) -> tuple[str, str | None]:
    """The end of a message that names the user's innermost line, and the trace if it says more."""
    places: list[Place] = []
    for frame in takewhile(lambda one: not _PYTHON.search(one.library), frames):
        if not _RUNTIME.search(frame.library):
            with suppress(OSError):
                places += _places(frame, os.stat(frame.library).st_mtime_ns)
    # An intrinsic, or a fortified `memcpy`, is inlined from a header of the system's.
    own = [one for one in places if not re.match(r"/usr/(lib|include)/", one.line)] or places
    trace = "\n".join(map(str, reversed(places))) if len(places) > 1 else None
    return f", {own[0]}" if own else "", trace


@lru_cache
def _places(frame: Frame, version: int) -> list[Place]:
    """The function at an offset, and those that it was inlined into."""
    library, offset = frame
    lines = [*tool_output("addr2line", "-fiC", "-e", library, hex(offset))]
    pairs = zip(lines[::2], lines[1::2], strict=False)
    name = os.path.basename(library)
    places = [
        Place(function.partition("(")[0], found[0], name)
        for function, line in pairs
        if (found := re.match(r"[^?<]+:[1-9]\d*", line))
    ]
    return places or [Place(_symbol_around(library, offset), "", name)]


def _symbol_around(library: str, offset: int) -> str:
    """addr2line would give the nearest symbol, which in a stripped library is another function."""
    for table in ((), ("--dynamic",)):
        for line in tool_output("nm", "-SC", "--defined-only", *table, library):
            found = re.match(r"([0-9a-f]+) ([0-9a-f]+) \w ([^(@]+)", line)
            if found and 0 <= offset - int(found[1], 16) < int(found[2], 16):
                return found[3]
    return ""
