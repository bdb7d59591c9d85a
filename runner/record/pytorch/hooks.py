"""Sets the recorders to work: on the calls of modules, in new threads, and not in forks."""

import os
import sys
import threading
from functools import wraps
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from nd4py.runner.record.calls import Request
from nd4py.runner.record.pytorch.like import LikeCases
from nd4py.runner.record.pytorch.mode import Watcher
from nd4py.runner.record.pytorch.places import ModuleNames, caller_of
from nd4py.runner.record.pytorch.recorder import Recorder
from nd4py.runner.record.pytorch.recurrent import watch_recurrent_layers
from nd4py.runner.record.tally import Tally


class Hooks:
    def __init__(self, request: Request, tally: Tally) -> None:
        self._tally, self._names = tally, ModuleNames()
        self._likes = LikeCases(request, tally)
        self._lock = threading.RLock()
        self._watchers: dict[int, Watcher] = {}
        """For each thread. A module may be called in one that has none."""
        self._watch_modules()
        self._watch_threads()
        watch_recurrent_layers(tally, lambda: self._watchers.get(threading.get_ident()))
        self._watch_autograd("backward")
        self._watch_autograd("grad")
        os.register_at_fork(after_in_child=self._stop)
        self._new_watcher().__enter__()

    def finish(self) -> None:
        with _disable_current_modes(), self._lock:
            for watcher in self._watchers.values():
                watcher.recorder.flush()
            if self._watchers:
                self._likes.refuse_unseen()
            self._stop()

    def _stop(self) -> None:
        """A fork, such as a data loader's worker, shares our files and must leave them alone."""
        for watcher in self._watchers.values():
            watcher.is_on = False
        self._watchers = {}

    def _new_watcher(self) -> Watcher:
        watcher = self._watchers[threading.get_ident()] = Watcher(Recorder(self._tally), self._lock)
        return watcher

    def _watch_modules(self) -> None:
        """PyTorch's own hooks see no keywords before the call."""
        call = torch.nn.Module.__call__

        @wraps(call)
        def watched(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (watcher := self._watchers.get(threading.get_ident())) is None:
                return call(module, *args, **kwargs)
            recorder = watcher.recorder
            recorder.modules.append(self._names.of(module, recorder.modules))
            try:
                if recorder.whole is not None or not self._likes.wants(module):
                    return call(module, *args, **kwargs)
                with self._likes.recording(module, args, kwargs, watcher):
                    return call(module, *args, **kwargs)
            finally:
                recorder.modules.pop()

        torch.nn.Module.__call__ = watched

    def _watch_autograd(self, name: str) -> None:
        """The last call of a forward pass must be tied to its node before that node runs."""
        differentiate = getattr(torch.autograd, name)

        @wraps(differentiate)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if watcher := self._watchers.get(threading.get_ident()):
                with watcher.aside() as recorder:
                    recorder.gradients.catch_up()
            return differentiate(*args, **kwargs)

        setattr(torch.autograd, name, watched)

    def _watch_threads(self) -> None:
        start = threading.Thread.start

        @wraps(start)
        def start_watched(thread: Any) -> None:
            run = thread.run

            def run_watched() -> None:
                with self._lock:
                    watcher = self._new_watcher()
                try:
                    with watcher:
                        run()
                finally:
                    with self._lock:
                        self._watchers.pop(threading.get_ident(), None)
                        watcher.recorder.flush()

            if self._watchers and caller_of(sys._getframe()) is not None:
                thread.run = run_watched
            start(thread)

        threading.Thread.start = start_watched  # type: ignore[method-assign, assignment]
