"""The main loop of a worker process."""

import atexit
import ctypes
import faulthandler
import gc
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Callable, Generator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from nd4py.runner.workers.compilation import watch_compilation
from nd4py.runner.workers.scratch import take_printed
from nd4py.runner.workers.triton_interpreter import watch_triton
from nd4py.runner.workers.watchdog import Slate, clock

_libc = ctypes.CDLL(None)
_PR_SET_CHILD_SUBREAPER = 36


def serve(connection: int, slate: int, printed: int, *preload: str) -> NoReturn:
    for descriptor in (connection, slate, printed):
        os.set_inheritable(descriptor, False)
    channel = Connection(connection)
    clock.slate = Slate(slate)
    _prepare_process()
    for module in preload:
        importlib.import_module(module)
    own_pid = os.getpid()

    def reply(kind: str, value: Any) -> None:
        if os.getpid() != own_pid:  # a kernel forked, and its child came back here
            os._exit(0)
        _libc.fflush(None)
        channel.send((kind, value, take_printed(printed), clock.retiring))
        if clock.retiring:
            _leave()

    while True:
        try:
            function, args, timeout = channel.recv()
        except (EOFError, ConnectionError):
            _leave()
        _answer(function, args, timeout, reply)


def _prepare_process() -> None:
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # the parent asks where a hang is
    watch_compilation()
    watch_triton()
    if sys.platform == "linux":  # so that a kernel's orphans stay among this one's descendants
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Importing Numba makes many objects and little garbage.
    gc.set_threshold(50_000, 20, 20)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if memory runs out, the system should end this process first


def _answer(
    function: Callable[..., Any], args: Any, timeout: float, reply: Callable[[str, Any], None]
) -> None:
    clock.note(None)
    clock.restart(timeout)
    try:
        result = function(*args)
        if isinstance(result, Generator):
            for value in result:
                reply("yielded", value)
                clock.restart(timeout)
            result = None
        reply("returned", result)
    except Exception as error:
        if not type(error).__module__.startswith(("nd4py.", "builtins")):
            # The parent could unpickle it only by importing its module, which may be Numba.
            error = RuntimeError(f"{type(error).__name__}: {error}")
        error.add_note(traceback.format_exc())
        reply("raised", error)


def _leave() -> NoReturn:
    """Exits without the interpreter's teardown, which is slow once Numba is loaded."""
    with suppress(Exception):
        atexit._run_exitfuncs()
        sys.stdout.flush()
    os._exit(0)
