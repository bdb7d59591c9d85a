"""Nameless files that a worker shares with its parent, such as the one that it prints to."""

import os
import tempfile

_KEPT_BYTES = 4000  # About a screen of text, for the report.


def scratch_file() -> int:
    """The descriptor of a file without a name, in memory where the system allows."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("nd4py")
    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return descriptor


def take_printed(descriptor: int) -> str:
    """Empties the file that a worker prints to, and returns the end of what it held."""
    size = os.fstat(descriptor).st_size
    if not size:
        return ""
    tail = os.pread(descriptor, _KEPT_BYTES, max(size - _KEPT_BYTES, 0))
    os.ftruncate(descriptor, 0)
    return tail.decode(errors="replace")
