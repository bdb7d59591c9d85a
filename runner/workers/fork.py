"""A worker that starts as a copy of this process, with all that it has imported."""

import os
import signal
import subprocess
import time
from itertools import pairwise

from nd4py.runner.workers.serve import serve

_POLL_SECONDS = 0.001


class Fork:
    """As much of `subprocess.Popen` as a `Process` uses."""

    def __init__(self, descriptors: tuple[int, int, int], group: int) -> None:
        self.returncode: int | None = None
        self.pid = os.fork()
        if self.pid:
            return
        try:
            os.setpgid(0, group)
            for stream in (1, 2):
                os.dup2(descriptors[-1], stream)
            # A copy of another's connection would hide its end.
            kept = [2, *sorted(descriptors), os.sysconf("SC_OPEN_MAX")]
            for low, high in pairwise(kept):
                os.closerange(low + 1, high)
            serve(*descriptors)
        finally:
            os._exit(1)

    def poll(self) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self, timeout: float = float("inf")) -> None:
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a worker", timeout)
            time.sleep(_POLL_SECONDS)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
