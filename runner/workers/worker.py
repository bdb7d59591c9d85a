"""Calls functions in another process, which is replaced whenever it is lost.

    with Worker() as worker:
        try:
            value = worker.call(function, argument, timeout=5)
        except WorkerLost as lost:
            print(lost.failure.kind)  # crash or timeout

The function must be importable, and its arguments and result picklable. An exception that it
raises is raised here. Inside it, `clock` sets finer limits and leaves notes.
"""

import os
import re
import signal
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

from nd4py.core.system import core_count
from nd4py.runner.results import Failure
from nd4py.runner.settings import DEFAULT_TIMEOUT
from nd4py.runner.workers.binutils import whereabouts
from nd4py.runner.workers.process import Process
from nd4py.runner.workers.supervisor import TICK, Watch
from nd4py.runner.workers.watchdog import State

_Value = TypeVar("_Value")
THREAD_VARIABLES = (
    "ND4PY_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)
# Waking for each of many quick values would take a core from the workers.
_GATHERING_SECONDS = 0.004
_STACK_HEADING = re.compile(r"(Fatal Python error: .*\n+)?Stack \(most recent call first\):\n")


class WorkerLost(Exception):
    """The process crashed, exited, hung or outgrew its memory. The next call starts another."""

    def __init__(
        self, failure: Failure, note: Any, printed: str, blame: bool, culprit: str = ""
    ) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.note = note
        """The last value given to `clock.note` during the call."""
        self.printed = printed
        self.blame = blame
        """False if it happened where the clock was told that the kernel is not to blame."""
        self.culprit = "the kernel" if blame else culprit or "setting up or judging the case"


class Cancelled(Exception):
    """Another thread cancelled this worker."""


class Worker:
    """A process that runs functions. It is restarted after a crash, a hang or `close`."""

    def __init__(
        self,
        threads: int | None = None,
        environment: Mapping[str, str] | None = None,
        preload: Sequence[str] = (),
        folder: str | None = None,
        forks: bool = False,
    ) -> None:
        """`preload` names modules to import while the process waits for its first call.

        With `forks` it is a copy of this process, which must be a worker that has run no kernel.
        """
        limits = dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
        self._environment = {**limits, **(environment or {})}
        self._preload, self._folder, self._forks = preload, folder, forks
        self._process: Process | None = None
        self._busy = self._cancelled = False
        self.printed = ""
        """The end of what was printed while the latest value was made."""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def twin(self) -> "Worker":
        """Another worker that is set up like this one."""
        return Worker(None, self._environment, self._preload, self._folder)

    def start(self) -> Process:
        """Starts the process without waiting for it. A call does so when it has to."""
        if self._busy or (self._process and self._process.exit_status() is not None):
            self.close()
        if self._process is None:
            self._process = Process(self._environment, self._preload, self._folder, self._forks)
        return self._process

    def close(self) -> None:
        """Ends the process. A later call gets a fresh one."""
        process, self._process = self._process, None
        was_busy, self._busy = self._busy, False
        if process is None:
            return
        try:
            if not was_busy and process.slate.state().lap:
                process.dismiss()
        finally:
            process.close()

    def cancel(self) -> None:
        """Makes the current call and all later ones raise `Cancelled`. Any thread may call it."""
        self._cancelled = True

    def call(
        self,
        function: Callable[..., _Value],
        *args: Any,
        timeout: float = DEFAULT_TIMEOUT,
        meanwhile: Callable[[], object] | None = None,
    ) -> _Value:
        """Runs `function(*args)` in the process. The timeout excludes start-up and compilation.

        `meanwhile` runs here at the same time. It must be brief, as no limit is watched during it.
        """
        process = self._send(function, args, timeout)
        if meanwhile:
            meanwhile()
        return self._receive(process)[1]

    def stream(
        self,
        function: Callable[..., Generator[_Value, None, None]],
        *args: Any,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Generator[_Value, None, None]:
        """What a generator yields, with `timeout` for each. It ends early if the worker retires."""
        process = self._send(function, args, timeout)
        while self._busy:
            kind, value = self._receive(process)
            if kind == "yielded":
                yield value
                if self._busy and not process.channel.poll():
                    time.sleep(_GATHERING_SECONDS)

    def _send(self, function: Callable[..., Any], args: Any, timeout: float) -> Process:
        if self._cancelled:
            raise Cancelled
        process = self.start()
        self._busy = True
        with suppress(ConnectionError):  # waiting for the reply finds out why
            process.channel.send((function, args, timeout))
        return process

    def _receive(self, process: Process) -> tuple[str, Any]:
        kind, value, printed, retiring = self._wait(process)
        self.printed = process.take_printed(printed)
        self._busy = kind == "yielded"
        if retiring:
            self.close()
        if kind == "raised":
            raise value
        return kind, value

    def _wait(self, process: Process) -> Any:
        watch = Watch(process.pid, process.slate)
        while True:
            has_ended = process.exit_status() is not None
            try:
                if process.channel.poll(TICK):
                    return process.channel.recv()
            except (EOFError, OSError):
                has_ended = True
            if self._cancelled:  # only now, so that what was finished is kept
                raise Cancelled
            if has_ended:
                raise self._lost(process, _crash(process.exit_status(patience=2.0)))
            process.trim_printed()
            if failure := watch.look():
                if failure.kind == "timeout":
                    process.print_stack()
                raise self._lost(process, failure, watch.seen)

    def _lost(self, process: Process, failure: Failure, state: State | None = None) -> WorkerLost:
        process.kill()
        process.exit_status(patience=10.0)
        printed, *stack = _STACK_HEADING.split(process.take_printed())
        failure.trace = _outside_frames(stack[-1]) if stack else None
        place, trace = whereabouts(process.slate.log.frames)
        failure.trace = "\n".join(filter(None, (failure.trace, trace))) or None
        if stray := process.slate.log.stray:
            failure.message = f"{stray}{place}, and then {failure.message}"
        else:
            failure.message += place
        state = state or process.slate.state()
        culprit = state.culprit.rstrip(bytes(1)).decode()
        lost = WorkerLost(failure, process.slate.note(), printed, state.blame, culprit)
        self.close()
        return lost


def threads_for(workers: int) -> int:
    """The threads for each of so many workers: its share of the cores, within `ND4PY_THREADS`."""
    share, cap = max(core_count() // workers, 1), os.environ.get("ND4PY_THREADS", "")
    return min(share, int(cap) or share) if cap.isdecimal() else share


def _crash(status: int | None) -> Failure:
    if status is None:
        message = "closed the worker's connection"
    elif status >= 0:
        message = f"exited the process with status {status}"
    else:
        names = {member.value: member.name for member in signal.Signals}
        message = f"crashed with {names.get(-status, -status)} ({signal.strsignal(-status)})"
    return Failure(kind="crash", message=message)


def _outside_frames(stack: str) -> str | None:
    """The frames of a dumped stack that lie beyond the runner's, outermost first."""
    runner = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frames = []
    for line in stack.splitlines():
        if not line.startswith("  File ") or runner in line:
            break
        frames.append(line.strip())
    return "\n".join(reversed(frames)) or None
