"""The entry point of the `nd4py` command.

It imports next to nothing until it has taken over the signals: before that, Ctrl-C is a traceback.
"""

import os
import signal
import sys
import time
from types import FrameType

from nd4py.cli import USE_WSL

_INTERRUPTED = 130
_RETRY_SECONDS = 0.01  # Too short for a person to notice.
_LONGEST_IMPORT_SECONDS = 5.0  # Past this an import is taken to hang, and is interrupted.
_ECHO_SECONDS = 0.5  # A launcher such as `uv run` passes on a signal that the terminal sent too.


class _Interrupts:
    """Turns Ctrl-C, SIGTERM and SIGHUP into one `KeyboardInterrupt`, raised where it is safe.

    Inside an import it would leave half a module behind, or turn into an `ImportError`. Inside a
    finaliser Python would print it and go on. In both places the signal is sent again a bit later.
    """

    def __init__(self) -> None:
        self.first_asked: float | None = None
        self._last_raised = float("-inf")
        self._signals = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
            self._signals.append(signal.SIGHUP)

    def install(self) -> None:
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        sys.unraisablehook = self._on_unraisable
        for number in self._signals:
            signal.signal(number, self._on_signal)

    def exit_at_once(self) -> None:
        """For the interpreter's own shutdown, when there is nothing left to save."""
        for number in self._signals:
            signal.signal(number, lambda *_: os._exit(_INTERRUPTED))
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        self.first_asked = self.first_asked or now
        if _is_importing(frame) and now < self.first_asked + _LONGEST_IMPORT_SECONDS:
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        elif now > self._last_raised + _ECHO_SECONDS:
            self._last_raised = now
            raise KeyboardInterrupt

    def _on_unraisable(self, event: "sys.UnraisableHookArgs") -> None:
        if event.exc_type is KeyboardInterrupt:
            self._last_raised = float("-inf")
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        else:
            sys.__unraisablehook__(event)


def _is_importing(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def main() -> None:
    if sys.platform == "win32":
        print(USE_WSL, file=sys.stderr)
        sys.exit(2)
    interrupts = _Interrupts()
    try:
        try:
            interrupts.install()
            _run()
        finally:
            interrupts.exit_at_once()
    except BaseException:
        # Click and other libraries turn an interrupt into exceptions of their own.
        if interrupts.first_asked is None:
            raise
        sys.exit(_INTERRUPTED)


def _run() -> None:
    from nd4py.cli.commands import nd4py

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        nd4py(prog_name="nd4py")
    finally:
        _flush_quietly()


def _flush_quietly() -> None:
    """What could not be written has been reported, and Python would complain of it again."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


if __name__ == "__main__":
    main()
