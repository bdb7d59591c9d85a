"""Carries a recording from the process that makes it to the one that writes the suite.

All is on the disk the moment it is known, so a model that crashes or is killed loses nothing. A
repeated call only raises a counter, so the journal grows with the distinct calls alone.
"""

import mmap
import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nd4py.runner.record.calls import Counted

_Event = Literal["call", "place", "files", "note", "refusal"]
_EVENTS, _COUNTS = "events", "counts"
_COUNTERS_AT_FIRST = 1024


class Journal:
    """The writing end."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._events = (folder / _EVENTS).open("wb", buffering=0)
        self._counts_file = (folder / _COUNTS).open("w+b")
        self._used = 0
        self.counts = self._mapped(_COUNTERS_AT_FIRST)

    def write(self, event: _Event, *details: Any) -> None:
        self._events.write(pickle.dumps((event, *details)))

    def counter(self, call: int, place: str) -> int:
        """A new position in `counts`, for the calls of that number which `place` makes."""
        if self._used == len(self.counts):
            self.counts = self._mapped(2 * self._used)
        self.write("place", call, place, self._used)
        self._used += 1
        return self._used - 1

    def _mapped(self, count: int) -> memoryview:
        self._counts_file.truncate(8 * count)
        return memoryview(mmap.mmap(self._counts_file.fileno(), 0)).cast("q")


@dataclass
class Recording:
    calls: list[Counted] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusal: str | None = None
    """Why the source could not be recorded at all."""


def read_journal(folder: Path) -> Recording:
    recording = Recording()
    if not (folder / _COUNTS).exists():
        return recording
    counts = np.fromfile(folder / _COUNTS, np.int64)
    for event in _events(folder / _EVENTS):
        match event:
            case "call", case, flops:
                recording.calls.append(Counted(case, flops))
            case "place", call, place, counter if counts[counter] > 0:
                recording.calls[call].places[place] = int(counts[counter])
            case "files", call, files:
                recording.calls[call].files = files
            case "note", text:
                recording.notes.append(text)
            case "refusal", text:
                recording.refusal = text
    recording.calls = [call for call in recording.calls if call.places]
    return recording


def _events(path: Path) -> Iterator[tuple[Any, ...]]:
    """The last may have been cut short."""
    with path.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(file)
