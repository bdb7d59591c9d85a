"""Times a kernel against a revision's, in one pair of fresh processes after another.

Two processes that run the same code differ by more than their samples show, mostly because their
heaps place a kernel's temporaries differently. So both sides are forked from this process, which
gives them one address space and one hash seed. They take turns on one core, and the heap is
shuffled before each sample. What is left shows from pair to pair, and the interval is taken there.
"""

import os
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from itertools import chain
from statistics import median
from typing import Any

import numpy.ma  # noqa: F401 (NumPy would import it in every side)

from nd4py.core.errors import Unsupported
from nd4py.runner.bench.against import origins, side
from nd4py.runner.bench.against.revision import Revision
from nd4py.runner.bench.against.storage import shared_slots
from nd4py.runner.bench.machine import caches
from nd4py.runner.bench.machine.roofline import disqualify
from nd4py.runner.bench.statistics import gate, intervals
from nd4py.runner.bench.statistics.rounds import FEWEST_PAIRS, PairRule, interleave
from nd4py.runner.bench.timing.clock import now
from nd4py.runner.bench.timing.measure import Job, timing_of
from nd4py.runner.bench.timing.timed_kernel import Costs
from nd4py.runner.errors import CaseError, Failed, summary_of
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.results import Failure, Result, Timing
from nd4py.runner.settings import Settings
from nd4py.runner.workers.supervisor import resident_bytes
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.case import Case

ALLOCATOR = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
"""For `GLIBC_TUNABLES`. An aligned allocation, as each of PyTorch's is, leaves a sliver beside it.
While malloc caches that sliver, the freed block is too small for the next such allocation. So by
the chance of its history a process cycles through up to six blocks, which outgrow the L2 cache."""
# Calls of the kernel have the case's timeout. This one is for making inputs and references.
_OWN_WORK_SECONDS = 1800.0
_BUILD = "--build COMMAND builds each revision, and must leave its output inside that revision"
_IDLE_BYTES = 512 << 20  # A process that holds more is not kept for the next case.

_Pair = tuple[Worker, Worker]
_idle: dict[str, list[_Pair]] = {}
"""The first pairs of the latest kernel. Its next case then need not load or compile it again."""


def compare(job: Job, revision: Revision, name: str, result: Result) -> Result:
    """Adds the revision, under `name`, to the result of a case that has passed and been timed."""
    started, case = now(), job.case
    _preload(job, result)
    key = repr((revision, case.file, case.kernel, case.specification, case.backward, case.cflags))
    for other in _idle.keys() - {key}:
        _close(_idle.pop(other))
    keeps = not (result.workload and result.workload.on_device)
    comparison = _Comparison(job, revision, _idle.setdefault(key, []), keeps)
    try:
        comparison.run(started)
        comparison.report(name, result)
    except _Stopped as stopped:
        _close(_idle.pop(key))
        _explain(stopped, name, result)
    result.seconds = round(result.seconds + now() - started, 6)
    return result


def engines_of(job: Job, result: Result) -> tuple[str, ...]:
    """The libraries that are slow to load, and that are loaded once for all the sides."""
    names = {*result.libraries, job.case.kernel_takes}
    if result.workload and result.workload.on_device:  # Its file may ask for Numba's simulator.
        names.discard("numba")
    return tuple(sorted(names & {"numba", "torch"}))


def _preload(job: Job, result: Result) -> None:
    engines = engines_of(job, result)
    for name in engines:
        import_module(name)
    if "torch" in engines and job.case.uses_autograd:
        import_module("torch.fx.experimental.symbolic_shapes")  # as the first backward pass would
    if "numba" in engines:
        import_module("numba.core.registry").cpu_target.target_context.refresh()
    CaseContext(job.case, job.settings).inputs(job.case)  # Their values are kept.
    shared_slots()


def _close(pairs: list[_Pair]) -> None:
    for worker in chain.from_iterable(pairs):
        worker.close()


class _Stopped(Exception):
    """One side cannot go on."""

    def __init__(self, revision: Revision | None, cause: Exception) -> None:
        self.revision, self.cause = revision, cause


class _Side:
    """The working tree or the revision: its current process, and the samples of each so far."""

    worker: Worker
    checked: side.Checked

    def __init__(self, revision: Revision | None, settings: Settings) -> None:
        self.revision, self._settings = revision, settings
        self.samples: list[list[float]] = []

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.worker.call(function, *arguments, timeout=_OWN_WORK_SECONDS)
        except WorkerLost as lost:
            raise _Stopped(self.revision, Failed(lost.failure)) from None
        except Exception as error:
            raise _Stopped(self.revision, error) from None

    def check(self, case: Case) -> None:
        self.checked = self.ask(side.check, case, self._settings, self.revision)

    def load(self) -> None:
        self.ask(side.load, self.checked.case, self._settings, self.revision)

    def warm_up(self, seed: int) -> None:
        self.ask(side.warm_up, self.checked.case, self._settings, self.revision, seed)

    def sampler(self, core: int | None, seed: int) -> Callable[[], float]:
        """With one seed, both samples of a round get the same shuffle."""
        draws = random.Random(seed)
        return lambda: self.ask(side.sample, core, draws.getrandbits(32))


class _Comparison:
    """The pairs of processes of one case."""

    _costs: Costs

    def __init__(self, job: Job, revision: Revision, idle: list[_Pair], keeps: bool) -> None:
        self._job, self._idle, self._keeps = job, idle, keeps
        self._draws = random.Random(job.settings.seed)
        self._ours, self._theirs = _Side(None, job.settings), _Side(revision, job.settings)
        self._ratios: list[float] = []

    def run(self, started: float) -> None:
        unused = len(self._idle)
        while not self._job.rule.has_enough_pairs(self._ratios, now() - started):
            is_old = len(self._ratios) < unused
            pair = self._idle.pop(0) if is_old else (Worker(forks=True), Worker(forks=True))
            self._ours.worker, self._theirs.worker = pair
            try:
                pids = [worker.start().pid for worker in pair]
                self._run_pair()
                is_small = max(map(resident_bytes, pids)) < _IDLE_BYTES
                if self._keeps and is_small and len(self._idle) < FEWEST_PAIRS:
                    self._ours.ask(side.release)
                    self._theirs.ask(side.release)
                    self._idle.append(pair)
            finally:
                _close([] if pair in self._idle else [pair])

    def report(self, name: str, result: Result) -> None:
        job, own, paired = self._job, result.timings[self._job.ours], self._timing(self._ours)
        # Beside other peers our time stays as it is, and the revision's is brought to that moment.
        timing = self._timing(self._theirs, own.median / paired.median if result.ratios else 1)
        for key in () if result.ratios else ("median", "low", "high", "bounded", "samples"):
            setattr(own, key, getattr(paired, key))
        _, timing.error, timing.outside_bound = self._theirs.checked
        allowed = None if timing.outside_bound else job.rule.allowed_percent
        ratio = gate.as_ratio(intervals.across_pairs(self._ratios, job.rule.risk), allowed)
        ratio.pairs = [float(f"{each:.4g}") for each in self._ratios]
        result.timings = result.timings | {name: timing}
        result.ratios = result.ratios | {name: ratio}

    def _run_pair(self) -> None:
        job, ours, theirs, started = self._job, self._ours, self._theirs, now()
        seed = self._draws.getrandbits(32)
        if self._ratios:
            with ThreadPoolExecutor() as threads:  # They have ended before the next fork.
                list(threads.map(_Side.load, (ours, theirs)))
        else:
            self._check()
        for each in self._draws.sample([ours, theirs], 2):
            each.warm_up(seed)
        rule = PairRule.after(job.rule, now() - started)
        with _one_core(job) as core:
            samplers = {"ours": ours.sampler(core, seed), "theirs": theirs.sampler(core, seed)}
            samples = interleave(samplers, rule, seed)
        ours.samples.append(samples["ours"])
        theirs.samples.append(samples["theirs"])
        self._ratios.append(intervals.paired_ratio(samples["theirs"], samples["ours"]).value)

    def _check(self) -> None:
        """Holds the revision to the reference, and to its own code."""
        self._ours.check(self._job.case)
        evidence = self._theirs.revision, self._ours.ask(origins.libraries)
        try:
            self._theirs.check(self._job.case)
        except _Stopped as stopped:
            if isinstance(stopped.cause, Unsupported):  # It may seem new for not being built.
                self._theirs.ask(origins.require_own_code, *evidence)
            raise
        self._theirs.ask(origins.require_own_code, *evidence)
        self._costs = self._theirs.ask(side.finish)

    def _timing(self, of: _Side, scale: float = 1) -> Timing:
        """The median of all a side's samples, with an interval that spans its processes."""
        processes = [[scale * sample for sample in samples] for samples in of.samples]
        timing = timing_of(list(chain(*processes)), self._costs, self._job.rule)
        medians = list(map(median, processes))
        timing.low, timing.high = min(timing.low, *medians), max(timing.high, *medians)
        return timing


def _explain(stopped: _Stopped, name: str, result: Result) -> None:
    cause, revision = stopped.cause, stopped.revision
    text = str(cause) if isinstance(cause, CaseError | Failed | Unsupported) else summary_of(cause)
    failure = (
        cause.failure if isinstance(cause, Failed) else Failure(kind="exception", message=text)
    )
    if revision is None:
        failure.message = f"passed at first, but in a fresh process: {text}"
        disqualify(result, failure)
        result.status = "failed" if isinstance(cause, Failed) else "error"
    elif isinstance(cause, Unsupported):
        result.gaps = result.gaps | {name: text or "unsupported"}
    elif isinstance(cause, Failed):
        # A kernel may load its library on the first call.
        hint = f". {_BUILD}" if failure.kind == "exception" else ""
        result.gaps = result.gaps | {name: gate.wrong(failure) + hint}
    else:
        text = text.replace(f"{revision.copy}{os.sep}", "")
        failure.message = f"{revision.ref} cannot be loaded: {text}. {_BUILD}"
        result.status, result.failure = "error", failure
        result.gaps = result.gaps | {name: "cannot be loaded"}


@contextmanager
def _one_core(job: Job) -> Iterator[int | None]:
    """One core may be busier than another, so this process and both sides use the same."""
    core = caches.current_core() if job.case.threads == 1 else None
    if core is None:
        yield None
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield core
    finally:
        os.sched_setaffinity(0, allowed)
