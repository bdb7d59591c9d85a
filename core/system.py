"""What nd4py asks of the operating system. Importing it imports neither NumPy nor Numba."""

import gc
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import platformdirs

_CGROUP = Path("/sys/fs/cgroup")
# The files that hold a quota and its period, in cgroups v2 and v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def cache_folder() -> Path:
    """Where compiled kernels, measured limits and the last failures are kept."""
    return Path(os.environ.get("ND4PY_CACHE_DIR") or platformdirs.user_cache_dir("nd4py"))


def core_count() -> int:
    """The cores that this process may use, which a container may hold below the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cores or 1, _quota(_CGROUP)))


@cache  # Kernels ask for the core count on every call.
def _quota(cgroup: Path) -> float:
    """The cores' worth of time that the cgroup grants. Without a limit it holds `max` or -1."""
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = (int(n) for name in names for n in (cgroup / name).read_text().split())
            if quota > 0:
                return max(round(quota / period), 1)
    return math.inf


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a device or a pipe, which can be written to but not replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk.

    If the block raises, an earlier file stays as it was. Its permissions and the symbolic links to
    it are kept. A device or a pipe is written to directly.
    """
    if is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.parent / f".nd4py-{os.urandom(8).hex()}.tmp"
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # There is no earlier file, or the disk has no permissions.
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would spoil a timing or rescan many new objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
