"""What the thread pool and its compiled waiting loop agree on."""

from enum import IntEnum

LINGER_NANOSECONDS = 200_000
"""How long a thread that has nothing to do stays awake."""


class Word(IntEnum):
    """The words of the board that `spin_wait.py` polls. Those from `TASK` on describe a task."""

    SIGNALS = 0  # Only a hint, so that a lost update does no harm.
    WATCHERS = 1
    IS_TAKEN = 2
    VISITORS = 3
    IS_DUE = 4  # A posting is on its way, so no watcher may go to sleep.
    TASK = 5
    ONE = 6
    TWO = 7
    COUNT = 8
    LEAST = 9
    THREADS = 10
    NEXT = 11
    FAILURES = 12
    SEATS = 13
