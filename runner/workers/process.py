"""One worker process, from its start to the end of everything that it started."""

import fcntl
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from nd4py.runner.workers.fork import Fork
from nd4py.runner.workers.scratch import scratch_file, take_printed
from nd4py.runner.workers.watchdog import SLATE_BYTES, Slate

# An interrupt is the parent's to act on. Unlike SIG_IGN, a handler is not inherited.
_MAIN = """\
import signal, sys
signal.signal(signal.SIGINT, lambda *_: None)
sys.path[:] = {path!r}
from nd4py.runner.workers.serve import serve
serve(*{args!r})"""
# Its input closes when the parent ends, however that happens. It then ends the process group.
_KEEPER = ["/bin/sh", "-c", "read _; kill -9 0"]
# A `timeval`. No limit is watched while a message is read, so a worker must not stall in one.
_LONGEST_PAUSE_IN_A_MESSAGE = struct.pack("ll", 30, 0)
_MOST_PRINTED_BYTES = 1 << 20  # Keeps a kernel that prints in a loop from filling memory.
# A crash orphans what has left the process group. Such processes still have this variable.
_MARK = "ND4PY_WORKER"


class Process:
    """The parent's handle on one worker process, its connection and its output."""

    def __init__(
        self,
        environment: Mapping[str, str],
        preload: Sequence[str],
        folder: str | None,
        forks: bool,
    ) -> None:
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(True)  # whatever default timeout a program that uses us has set
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _LONGEST_PAUSE_IN_A_MESSAGE)
        slate, self._printed = scratch_file(), scratch_file()
        most = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        os.ftruncate(slate, most if 0 <= most < SLATE_BYTES else SLATE_BYTES)
        fcntl.fcntl(self._printed, fcntl.F_SETFL, os.O_APPEND)
        self.channel, self.slate = Connection(ours.detach()), Slate(slate)
        self.slate.show(0, 0.0, 0, True, False)  # starting up is not counted
        self._earlier_printed = ""
        self._descendants: list[Any] | None = None
        self._mark = os.urandom(8).hex()
        self._keeper = subprocess.Popen(
            _KEEPER,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        descriptors = (theirs.fileno(), slate, self._printed)
        # An editable install puts a marker there that is no path, and must stay as it is.
        path = [os.path.abspath(one) if os.path.exists(one or ".") else one for one in sys.path]
        main = _MAIN.format(path=path, args=(*descriptors, *preload))
        self._child = (
            Fork(descriptors, self._keeper.pid)
            if forks
            else subprocess.Popen(
                [sys.executable, "-u", "-c", main],
                stdin=subprocess.DEVNULL,
                stdout=self._printed,
                stderr=self._printed,
                pass_fds=descriptors,
                process_group=self._keeper.pid,
                cwd=folder,
                env={**os.environ, **environment, _MARK: self._mark},
            )
        )
        self.pid = self._child.pid
        theirs.close()
        os.close(slate)

    def exit_status(self, patience: float = 0.0) -> int | None:
        if self._child.poll() is None and patience:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(patience)
        return self._child.returncode

    def trim_printed(self) -> None:
        if os.fstat(self._printed).st_size > _MOST_PRINTED_BYTES:
            self._earlier_printed = take_printed(self._printed)

    def take_printed(self, latest: str | None = None) -> str:
        """The end of what the worker printed. `latest` is what it took from the file itself."""
        earlier, self._earlier_printed = self._earlier_printed, ""
        return (take_printed(self._printed) if latest is None else latest) or earlier

    def print_stack(self) -> None:
        self._child.send_signal(signal.SIGUSR1)
        self.exit_status(patience=0.05)

    def dismiss(self) -> None:
        """Lets an idle worker run its exit handlers."""
        self._note_descendants()
        self.channel.close()
        self.exit_status(patience=1.0)

    def kill(self) -> None:
        """Ends the worker and its descendants, those that left its group too."""
        import psutil

        self._note_descendants()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._keeper.pid, signal.SIGKILL)
        self._child.kill()
        for descendant in self._descendants or ():
            with suppress(psutil.Error):
                descendant.kill()

    def close(self) -> None:
        self.kill()
        self._child.wait()
        self._keeper.communicate()
        self.channel.close()
        os.close(self._printed)

    def _note_descendants(self) -> None:
        """Lists the worker's descendants, which are hard to find once it has ended."""
        import psutil

        if self._child.poll() is None:
            with suppress(psutil.Error):
                self._descendants = psutil.Process(self.pid).children(recursive=True)
        elif self._descendants is None:
            self._descendants = list(filter(self._has_mark, psutil.process_iter()))

    def _has_mark(self, process: Any) -> bool:
        import psutil

        try:
            return process.environ().get(_MARK) == self._mark
        except (psutil.Error, OSError):
            return False
