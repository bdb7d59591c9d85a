"""The parent's side of a timeout, and the limit on a worker's memory."""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from nd4py.runner.errors import UsageError
from nd4py.runner.results import Failure
from nd4py.runner.workers.watchdog import OWN_WORK_BYTES, Slate

TICK = 0.02  # Seconds between looks: soon enough to stop runaway memory, at almost no cost.
# A longer gap between two looks means that this process was suspended, and the worker with it.
_LONGEST_GAP = 0.25
_LONGEST_COMPILATION = 900.0  # Seconds. Autotuning takes minutes, but a compiler can hang too.
_MEMORY_VARIABLE = "ND4PY_MAX_KERNEL_BYTES"
_BASE_BYTES = 4 << 30  # Room for a compiler or a framework that a call loads.
# Room for float64 copies of narrow arrays, and for the temporaries of a plainly written kernel.
_BYTES_PER_ARRAY_BYTE = 64


class Watch:
    """Checks a busy worker's time and memory at every tick."""

    def __init__(self, pid: int, slate: Slate) -> None:
        self._pid, self._slate = pid, slate
        self._lap = -1
        self._looked = time.monotonic()
        self._running = self._compiling = 0.0
        self._resident = 0
        self.seen = slate.state()
        """The state at the last look. The worker may have moved on before it is stopped."""

    def look(self) -> Failure | None:
        """The limit that the worker has passed, if any."""
        state, now, resident = self._slate.state(), time.monotonic(), resident_bytes(self._pid)
        self.seen = state
        gap, self._looked = min(now - self._looked, _LONGEST_GAP), now
        if state.lap != self._lap:
            self._lap, self._resident = state.lap, resident
            self._running = self._compiling = 0.0
        elif state.paused:
            self._compiling += gap
        else:
            self._running += gap
        if self._running > state.limit + state.grace:
            return Failure(kind="timeout", message=f"did not finish in {state.limit:g} s")
        if self._compiling > max(_LONGEST_COMPILATION, state.limit):
            message = f"was still compiling after {self._compiling:.0f} s"
            return Failure(kind="timeout", message=message)
        is_own = state.array_bytes == OWN_WORK_BYTES and not any(state.culprit)
        allowed = _most_bytes() if is_own else allowed_bytes(state.array_bytes)
        if resident - self._resident > allowed:
            message = f"took more than {allowed / 2**30:.2g} GiB of memory and was stopped"
            fix = "" if is_own else f" ({_MEMORY_VARIABLE} raises the limit)"
            return Failure(kind="crash", message=message + fix)
        return None


def allowed_bytes(array_bytes: int = 0) -> int:
    """By how much a worker may grow during one call."""
    if text := os.environ.get(_MEMORY_VARIABLE):
        try:
            return int(float(text))
        except (ValueError, OverflowError):
            raise UsageError(f"{_MEMORY_VARIABLE} must be a number, not {text!r}") from None
    return min(_BASE_BYTES + _BYTES_PER_ARRAY_BYTE * array_bytes, _most_bytes())


def _most_bytes() -> int:
    return _machine_bytes() * 2 // 3


def resident_bytes(pid: int) -> int:
    import psutil

    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0


def free_bytes() -> int:
    import psutil

    return min(psutil.virtual_memory().available, _machine_bytes())


@cache
def _machine_bytes() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
