"""Makes a fork wait for another thread's import or compilation, which a child could never finish.

Much is imported only when a call first needs it, to keep Numba out of a program's start.
"""

import importlib
import os
import threading
from typing import Any

IMPORTING = threading.RLock()
"""Held around each import in the middle of a call."""
_locks: list[Any] = [IMPORTING]
_held: list[Any] = []


def import_late(name: str) -> Any:
    with IMPORTING:
        return importlib.import_module(name)


def hold_across_fork(lock: Any) -> None:
    _locks.append(lock)


def _acquire() -> None:
    for lock in _locks:  # The import that is waited for may lengthen the list.
        lock.acquire()
        _held.append(lock)


def _release() -> None:
    for _ in range(len(_held)):  # With the last one released, another fork may fill the list.
        _held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
