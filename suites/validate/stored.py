"""What an array file holds, from its header alone."""

import os
from functools import lru_cache

from nd4py.core.formats.array_files import Entry, find_entry


def stored_entry(path: str, name: str | None) -> Entry:
    """The header of one array of a file. Raises `FormatError` if there is no such array."""
    return _found(path, name, os.stat(path).st_mtime_ns)


@lru_cache(256)
def _found(path: str, name: str | None, changed: int) -> Entry:
    return find_entry(path, name)
