"""The worker's side of a timeout. In any other process these calls are harmless.

The worker only says, in shared memory, which limit holds now. The parent does the counting, so a
kernel that holds the GIL or blocks signals is stopped like any other.
"""

import ctypes
import mmap
import pickle
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from nd4py.runner.workers.faults import Log

SLATE_BYTES = 1 << 20
OWN_WORK_BYTES = 1 << 40
"""In effect no limit, as the suite's own limit has admitted the arrays of a case."""
_STATE = struct.Struct("qdq??d16s")
_NOTE_LENGTH = struct.Struct("q")
_NOTE_LENGTH_AT, _LOG_AT = 64, 72
_NOTE_AT = _LOG_AT + ctypes.sizeof(Log)


class State(NamedTuple):
    """What a worker tells its parent of the current call: its limits, and who is to blame."""

    lap: int
    """Changes whenever the count starts afresh."""
    limit: float
    array_bytes: int
    paused: bool
    blame: bool
    grace: float = 0.0
    """How long past the limit a call may go on, as it may be compiling."""
    culprit: bytes = b""
    """Whose code runs, where it is neither the kernel's nor ours."""


class Slate:
    """The memory that a worker and its parent share."""

    def __init__(self, descriptor: int = -1) -> None:
        self._memory = mmap.mmap(descriptor, SLATE_BYTES if descriptor < 0 else 0)
        self.is_shared = descriptor >= 0
        """Whether this process is a worker."""
        fits = len(self._memory) >= _NOTE_AT  # A limit on the size of files may have cut it short.
        self.log = Log.from_buffer(self._memory, _LOG_AT) if fits else Log()

    def state(self) -> State:
        return State(*_STATE.unpack_from(self._memory))

    def show(self, *state: Any) -> None:
        # One copy: `pack_into` would first blank the bytes that the parent may be reading.
        self._memory[: _STATE.size] = _STATE.pack(*State(*state))

    def note(self) -> Any:
        (length,) = _NOTE_LENGTH.unpack_from(self._memory, _NOTE_LENGTH_AT)
        return pickle.loads(self._memory[_NOTE_AT : _NOTE_AT + length]) if length else None

    def write_note(self, value: Any) -> None:
        data = b"" if value is None else pickle.dumps(value)
        _NOTE_LENGTH.pack_into(self._memory, _NOTE_LENGTH_AT, 0)
        if _NOTE_AT + len(data) <= len(self._memory):
            self._memory[_NOTE_AT : _NOTE_AT + len(data)] = data
            _NOTE_LENGTH.pack_into(self._memory, _NOTE_LENGTH_AT, len(data))


class Clock:
    """A worker's control of its own timeout, which the parent enforces."""

    def __init__(self) -> None:
        self.slate = Slate()
        self.compile_seconds = 0.0
        """All that this process has spent on compiling, and on loading the compiler."""
        self.retiring = False
        self._lap = 0
        self._limit = self._grace = 0.0
        self._array_bytes = 0
        self._blame, self._culprit = True, ""
        self._compilers = 0
        self._compiling_since = 0.0
        self._lock = threading.Lock()

    def restart(
        self, seconds: float, array_bytes: int = 0, blame: bool = True, grace: float = 0.0
    ) -> None:
        """Allows `seconds` from now.

        `array_bytes` raises the memory allowed in proportion. Without `blame`, a crash or a hang
        from here on is not the kernel's.
        """
        self._lap += 1
        self._limit, self._array_bytes, self._blame = seconds, array_bytes, blame
        self._grace = grace
        self._show()

    @contextmanager
    def limit(
        self, seconds: float, array_bytes: int = 0, blame: bool = True, grace: float = 0.0
    ) -> Iterator[None]:
        """`restart` for one block. The earlier limit then starts afresh."""
        earlier = self._limit, self._array_bytes, self._blame, self._grace
        self.restart(seconds, array_bytes, blame, grace)
        try:
            yield
        finally:
            self.restart(*earlier)

    @contextmanager
    def blaming(self, culprit: str, seconds: float) -> Iterator[None]:
        """Limits other code of the user's, which a crash or a hang then names in 16 bytes."""
        earlier, self._culprit = self._culprit, culprit
        try:
            with self.limit(seconds, self._array_bytes, blame=False):
                yield
        finally:
            self._culprit = earlier
            self._show()

    def suspect_kernel(self) -> None:
        """Blames the kernel for any crash from now until this limit ends."""
        self._blame = True
        self._show()

    def note(self, value: Any) -> None:
        """Leaves a value, under 1 MB when pickled, that the parent gets if this process is lost."""
        self.slate.write_note(value)

    def retire(self) -> None:
        """Has this process replaced after its next reply, as it can no longer be trusted."""
        self.retiring = True

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Pauses the timeout for a block. The known compilers are wrapped in it already."""
        self.start_compiling()
        try:
            yield
        finally:
            self.stop_compiling()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Counts a block as compilation but keeps the timeout running, as an import may hang."""
        started, earlier = time.perf_counter(), self.compile_seconds
        try:
            yield
        finally:
            self.compile_seconds = earlier + time.perf_counter() - started

    def start_compiling(self) -> None:
        with self._lock:
            self._compilers += 1
            if self._compilers == 1:
                self._compiling_since = time.perf_counter()
                self._show()

    def stop_compiling(self) -> None:
        with self._lock:
            self._compilers -= 1
            if self._compilers == 0:
                self.compile_seconds += time.perf_counter() - self._compiling_since
                self._show()

    def _show(self) -> None:
        paused = self._compilers > 0
        limits = self._lap, self._limit, self._array_bytes
        self.slate.show(*limits, paused, self._blame, self._grace, self._culprit.encode())


clock = Clock()
