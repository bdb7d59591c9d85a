"""One side of a pair: a process that times the working tree's kernel, or the revision's."""

import os
import shutil
import sys
from collections.abc import Sequence
from functools import cache, partial
from resource import RUSAGE_SELF, getrusage
from time import process_time
from typing import NamedTuple

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.runner.bench.against import origins
from nd4py.runner.bench.against.revision import OWN_ALIAS, Revision
from nd4py.runner.bench.against.storage import storage
from nd4py.runner.bench.machine.caches import HeapShuffler
from nd4py.runner.bench.timing import contenders
from nd4py.runner.bench.timing.clock import HostClock, Reading, Thunk
from nd4py.runner.bench.timing.measure import with_gradients
from nd4py.runner.bench.timing.public import PublicFunction
from nd4py.runner.bench.timing.shared_arrays import SharedArrays
from nd4py.runner.bench.timing.timed_kernel import Costs, TimedKernel
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.accuracy import Accuracy
from nd4py.runner.settings import Settings
from nd4py.runner.targets.contender import Contender
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Backward, Case
from nd4py.suites.model.cflags import moved_flags

_WARMING = 0.0005  # Seconds. The one call that leads in a longer one has warmed all that it can.


class OwnTimeClock(HostClock):
    """Wall-clock time, without that for which other programs had the core.

    Calls that never slept were ready to run throughout, so only their CPU time is their own.
    """

    def time(self, calls: Sequence[Thunk], lead_in: Sequence[Thunk] = ()) -> Reading:
        for call in lead_in:
            call()
        before, started = getrusage(RUSAGE_SELF), process_time()
        reading = super().time(calls)
        cpu, after = process_time() - started, getrusage(RUSAGE_SELF)
        was_held_up = after.ru_nivcsw > before.ru_nivcsw and after.ru_nvcsw == before.ru_nvcsw
        return reading._replace(seconds=min(reading.seconds, cpu)) if was_held_up else reading


class Checked(NamedTuple):
    """What the first process of a side finds."""

    case: Case
    """As the later processes are to run it: with this side's files, and expecting nothing,
    since the reference may cost more than all the rest."""
    error: float | None
    outside_bound: str | None


_current: list[tuple[TimedKernel, HeapShuffler]] = []
_cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def check(case: Case, settings: Settings, revision: Revision | None) -> Checked:
    """Loads, judges and warms up the kernel. Without a revision it is the working tree's."""
    _prepare(case, revision)
    case = case if revision is None else _moved(case, revision)
    context = CaseContext(case, settings)
    if case.backward and not case.upstream_count:
        context.case = case = with_gradients(case, context)
    accuracy = context.accuracy = Accuracy()
    name = accuracy.peer = revision.ref if revision else None
    _qualify(context, revision)
    unjudged = replace(case, expect=())
    return Checked(unjudged, accuracy.errors.get(name), accuracy.outside_bound.get(name))


def load(case: Case, settings: Settings, revision: Revision | None) -> None:
    """Loads and compiles the case that `check` gave. Both sides may do so at once."""
    _prepare(case, revision)
    context = CaseContext(case, settings)
    Trial(case, context, _contender(context, revision)).run()


def warm_up(case: Case, settings: Settings, revision: Revision | None, seed: int) -> None:
    """Readies the loaded case, on arrays that the other side shares. Cold calls have their own."""
    context = CaseContext(case, settings)
    context.around = context.around._replace(storage=partial(storage, seed, not case.cold))
    _qualify(context, revision)


def sample(core: int | None, seed: int) -> float:
    """The seconds that one call takes."""
    kernel, heap = _current[0]
    if core is not None:
        os.sched_setaffinity(0, {core})
    heap.shuffle(seed)
    # A short one finds the caches and the branch predictor as the other side left them.
    return first if (first := kernel.sample()) > _WARMING else kernel.sample()


def finish() -> Costs:
    return _current[0][0].finish()


def release() -> None:
    """Readies this process for another case."""
    _current.pop()[1].release()
    if _cores:
        os.sched_setaffinity(0, _cores)


def _prepare(case: Case, revision: Revision | None) -> None:
    contenders.prepare_process(case)
    dtypes.set_default_dtype(case.default_dtype or "float32", None if case.default_dtype else "f32")
    if revision is not None:
        _enter(revision)


@cache
def _enter(revision: Revision) -> None:
    revision.take_over_imports()


def _contender(context: CaseContext, revision: Revision | None) -> Contender:
    case, target = context.case, context.settings.target
    if case.kernel is None and revision is not None:
        return PublicFunction(target, case, OWN_ALIAS)
    return contenders.find(case.kernel or target, context)


def _qualify(context: CaseContext, revision: Revision | None) -> None:
    contender = _contender(context, revision)
    clock = contenders.clock_for(contender, context)
    if type(clock) is HostClock and context.case.threads == 1 and sys.platform == "linux":
        clock = OwnTimeClock()
    kernel = TimedKernel(SharedArrays(context), contender, clock)
    kernel.qualify()
    _current[:] = [(kernel, HeapShuffler())]


def _moved(case: Case, revision: Revision) -> Case:
    """The case as it reads in the revision."""
    backward = case.backward
    kernels = [case.kernel, backward.kernel if isinstance(backward, Backward) else None]
    folder = os.path.dirname(revision.counterpart(case.file) or case.file) if case.file else ""
    cflags = case.cflags and moved_flags(
        case.cflags, lambda path: revision.counterpart(path) or path
    )
    for kernel in filter(None, kernels):
        origins.require_kernel(revision, kernel, folder, cflags)
    if isinstance(backward, Backward) and backward.kernel:
        backward = replace(backward, kernel=revision.function(backward.kernel))
    for address in map(Address.parse, filter(None, (case.reference, case.like))):
        # A specification that is newer than the kernel judges that kernel too.
        old = revision.counterpart(address.source) if address.is_file else None
        if old and not os.path.exists(old):
            os.makedirs(os.path.dirname(old), exist_ok=True)
            shutil.copy(address.source, old)
    functions = {key: getattr(case, key) for key in ("kernel", "reference", "like")}
    moved = {key: text and revision.function(text) for key, text in functions.items()}
    file = case.file and (revision.counterpart(case.file) or case.file)
    return replace(case, file=file, backward=backward, cflags=cflags, **moved)
