"""Spreads a kernel over a range on a pool of threads. Importing it imports no Numba.

Kernels are serial and release the GIL, so there is no threading layer to break after a fork and
nothing to compile twice. `split` hands Python calls to the pool. `post` hands it machine code,
which is far quicker while its threads are awake.
"""

import os
import threading
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from time import perf_counter_ns
from typing import Any

from nd4py.core.backends.cpu.runtime.board import LINGER_NANOSECONDS, Word
from nd4py.core.errors import OpError
from nd4py.core.float_mode import DEFAULT_MODE, set_float_mode
from nd4py.core.forking import IMPORTING
from nd4py.core.system import core_count

# Waking a thread takes about 50 µs, so a smaller share than this gains nothing.
SHARE_NANOSECONDS = 100_000
# The same for machine code that is posted to a thread which is still awake.
POSTED_NANOSECONDS = 15_000
_LEAST_CLAIM_NANOSECONDS = 3_000  # Well above what an atomic claim costs.
_CAN_LINGER = hasattr(os, "sched_yield")


class _Signals:
    """A queue whose reader polls for a moment before it sleeps."""

    def __init__(self) -> None:
        self._entries: SimpleQueue[Any] = SimpleQueue()
        self.board = array("q", bytes(8 * len(Word)))
        self.address = self.board.buffer_info()[0]

    def put(self, entry: Any) -> None:
        # The other way round, the reader of this entry could take its signal for the next one's.
        self.board[Word.SIGNALS] += 1
        self._entries.put(entry)

    def get(self) -> Any:
        wanted = self.board[Word.SIGNALS] + 1
        if self._entries.empty() and _pool.linger:
            _pool.linger(self.address, wanted)
        return self._entries.get()

    def awake(self) -> int:
        """The readers that are polling, or have been woken."""
        return self.board[Word.WATCHERS] + self._entries.qsize()


class _Job:
    """Parts that any thread may claim. The caller claims too, so it never waits for a sleeper."""

    def __init__(self, function: Callable[..., Any], parts: list[tuple[Any, ...]]) -> None:
        self._function = function
        self._waiting = deque(enumerate(parts))
        self._count = len(parts)
        self._finished = _Signals()

    def work(self) -> None:
        while True:
            try:
                index, arguments = self._waiting.popleft()
            except IndexError:
                return
            try:
                self._finished.put((index, self._function(*arguments), None))
            except BaseException as error:
                self._finished.put((index, None, error))

    def results(self) -> list[Any]:
        outcomes = sorted(self._finished.get() for _ in range(self._count))
        for _, _, error in outcomes:
            if error is not None:
                raise error
        return [value for _, value, _ in outcomes]


class _Pool:
    def __init__(self) -> None:
        self.limit: int | None = None
        self.linger: Callable[[int, int], None] | None = None
        self._post: Callable[..., int] | None = None
        self._last_posting = 0
        self.forget_threads()

    def forget_threads(self) -> None:
        self._jobs = _Signals()
        self._size = 0
        self._growing = threading.Lock()

    def offer(self, job: _Job, helpers: int) -> None:
        if self.linger is None and _CAN_LINGER:
            with IMPORTING:
                from nd4py.core.backends.cpu.runtime.spin_wait import lingerer  # It needs Numba.

            self.linger = lingerer()
        with self._growing:
            while self._size < helpers:
                try:
                    threading.Thread(target=self._serve, name="nd4py", daemon=True).start()
                except RuntimeError:  # No more threads are to be had; the caller does the rest.
                    break
                self._size += 1
        for _ in range(min(helpers, self._size)):
            self._jobs.put(job)

    def post(self, helpers: int, nanoseconds: float, *posting: int) -> bool:
        """Whether the task succeeded. It takes the helpers that are awake, and may wake more."""
        # Short calls repay a waking only if they come one after another.
        is_in_a_row = perf_counter_ns() < self._last_posting + LINGER_NANOSECONDS
        repaid = max(int(nanoseconds // SHARE_NANOSECONDS) - 1, is_in_a_row)
        if self._post is None:
            with IMPORTING:
                from nd4py.core.backends.cpu.runtime.spin_wait import poster  # It needs Numba.

            self._post = poster()
        try:
            if repaid:
                self._wake(helpers, repaid)
            succeeded = self._post(self._jobs.address, helpers, *posting)
        except BaseException:
            self._jobs.board[Word.IS_DUE] = 0
            raise
        self._last_posting = perf_counter_ns()
        return bool(succeeded)

    def _wake(self, helpers: int, most: int) -> None:
        self._jobs.board[Word.IS_DUE] = 1
        if (awake := self._jobs.awake()) < helpers:
            self.offer(_Job(lambda: None, []), min(awake + most, helpers))

    def _serve(self) -> None:
        set_float_mode(DEFAULT_MODE)  # and not, for good, that of whoever first needed a thread
        while True:
            self._jobs.get().work()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget_threads)


def thread_count() -> int:
    """The most threads that one call uses: as set here, or the cores up to `ND4PY_THREADS`."""
    if _pool.limit is not None:
        return _pool.limit
    setting = os.environ.get("ND4PY_THREADS", "").strip()
    if not setting:
        return core_count()
    if not setting.isdecimal() or int(setting) < 1:
        raise OpError(f"ND4PY_THREADS must be a whole number from 1 up, not {setting!r}")
    return 1 if setting == "1" else min(int(setting), core_count())


def thread_limit() -> int | None:
    """What `set_thread_count` was last given."""
    return _pool.limit


def set_thread_count(count: int | None) -> None:
    """Overrides `ND4PY_THREADS` for the whole process. `None` goes back to it."""
    if count is not None and count < 1:
        raise OpError(f"the number of threads must be at least 1, not {count}")
    _pool.limit = count


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    before = _pool.limit
    set_thread_count(count)
    try:
        yield
    finally:
        _pool.limit = before


def share_count(nanoseconds: float) -> int:
    """How many threads are worth using on work that would take one of them this long."""
    if nanoseconds < 2 * SHARE_NANOSECONDS:
        return 1
    return min(thread_count(), int(nanoseconds // SHARE_NANOSECONDS))


def run_each(function: Callable[..., Any], parts: list[tuple[Any, ...]]) -> list[Any]:
    """`[function(*part) for part in parts]`, on as many threads as are allowed."""
    helpers = min(len(parts), thread_count()) - 1 if len(parts) > 1 else 0
    if not helpers:
        return [function(*part) for part in parts]
    job = _Job(function, parts)
    _pool.offer(job, helpers)
    job.work()
    return job.results()


def split(
    kernel: Callable[..., Any], count: int, nanoseconds: float, *arguments: Any, grain: int = 1
) -> list[Any]:
    """Calls `kernel(*arguments, start, stop)` on ranges that cover `count`, and lists the results.

    `nanoseconds` is a rough guess at all the work on one core. Starts are multiples of `grain`.
    """
    grains = -(-count // grain)
    shares = min(share_count(nanoseconds), grains)
    if shares <= 1:
        return [kernel(*arguments, 0, count)]
    edges = [min(count, grains * share // shares * grain) for share in range(shares + 1)]
    return run_each(kernel, [(*arguments, *edges[share : share + 2]) for share in range(shares)])


def post(task: int, one: int, two: int, count: int, nanoseconds: float, helpers: int) -> bool:
    """Like `split` for the address of a C function, `task(one, two, start, stop)`, on int64s.

    Threads claim small ranges as they go, so one that is late or slow holds nobody up. False if
    the function gave 0 for any range.
    """
    least = int(count * _LEAST_CLAIM_NANOSECONDS / nanoseconds) or 1
    return _pool.post(helpers, nanoseconds, task, one, two, count, least)


def helper_count(count: int, nanoseconds: float) -> int:
    """How many further threads `post` can use on `count` parts that take this long in all."""
    if not _CAN_LINGER or (allowed := thread_count()) == 1:
        return 0
    return max(min(allowed, count, int(nanoseconds // POSTED_NANOSECONDS)) - 1, 0)
