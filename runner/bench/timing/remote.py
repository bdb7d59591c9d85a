"""Another revision's kernel, in a process of its own so that nothing of today's can reach it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.errors import Unsupported
from nd4py.runner.bench.machine import caches
from nd4py.runner.bench.timing import contenders
from nd4py.runner.bench.timing.public import PublicFunction
from nd4py.runner.bench.timing.revision import OWN_ALIAS, Revision
from nd4py.runner.bench.timing.shared_arrays import SharedArrays
from nd4py.runner.bench.timing.timed_kernel import Costs, TimedKernel
from nd4py.runner.errors import Failed
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.settings import Settings
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Case
from nd4py.suites.model.cflags import moved_flags

# Calls of the kernel have the case's timeout. This one is for making inputs and references.
_OWN_WORK_SECONDS = 1800.0


class RemoteKernel:
    """A `TimedKernel` in another process. The two processes take turns, and never run at once."""

    def __init__(self, context: CaseContext, revision: Revision) -> None:
        self._context, self._revision = context, revision

    def qualify(self) -> None:
        self._ask(_qualify, self._context.case, self._context.settings, self._revision)

    def sample(self) -> float:
        # One core may be busier than another, so both sides of a pair use the same.
        core = caches.current_core() if self._context.case.threads == 1 else None
        with _pinned(core):
            return self._ask(_sample, core)

    def finish(self) -> Costs:
        return self._ask(_finish)

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return _worker(self._revision).call(function, *arguments, timeout=_OWN_WORK_SECONDS)
        except WorkerLost as lost:
            raise Failed(lost.failure) from None


@cache
def _worker(revision: Revision) -> Worker:
    return Worker()


@contextmanager
def _pinned(core: int | None) -> Iterator[None]:
    if core is None:
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


# The rest runs in the revision's process.
_current: list[TimedKernel] = []


@cache
def _enter(revision: Revision) -> None:
    revision.take_over_imports()
    sys.path.append(str(revision.copy))


def _qualify(case: Case, settings: Settings, revision: Revision) -> None:
    _enter(revision)
    contenders.prepare_process(case)
    dtypes.set_default_dtype(case.default_dtype or "float32", None if case.default_dtype else "f32")
    functions = {key: getattr(case, key) for key in ("kernel", "reference", "like")}
    moved = {key: text and revision.function(text) for key, text in functions.items()}
    if case.cflags:
        moved["cflags"] = moved_flags(case.cflags, lambda path: revision.counterpart(path) or path)
    kernel = Address.parse(moved["kernel"] or "")
    if kernel.is_file and not os.path.exists(kernel.source):
        missing = os.path.relpath(kernel.source, revision.copy)
        raise Unsupported(f"new: {revision.ref} has no {missing}")
    context = CaseContext(
        replace(case, file=revision.counterpart(case.file) or case.file, **moved), settings
    )
    contender = context.contender(context.case)
    if case.kernel is None:
        contender = PublicFunction(settings.target, case, OWN_ALIAS)
    _current[:] = [
        TimedKernel(SharedArrays(context), contender, contenders.clock_for(contender, context))
    ]
    _current[0].qualify()


def _sample(core: int | None) -> float:
    if core is not None:
        os.sched_setaffinity(0, {core})
    return _current[0].sample()


def _finish() -> Costs:
    return _current.pop().finish()
