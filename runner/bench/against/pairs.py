"""Times a kernel against a revision's, in one pair of fresh processes after another.

Two processes that run the same code differ by more than their samples show, mostly because their
heaps place a kernel's temporaries differently. So both sides are forked from this process, which
gives them one address space and one hash seed. They take turns on one core, and the heap is
shuffled before each sample. What is left shows from pair to pair, and the interval is taken there.
"""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any

import numpy.ma  # noqa: F401 (NumPy would import it in every side)

from nd4py.core.errors import Unsupported
from nd4py.runner.bench.against import origins, side
from nd4py.runner.bench.against.revision import Revision
from nd4py.runner.bench.machine import caches
from nd4py.runner.bench.machine.roofline import disqualify
from nd4py.runner.bench.statistics import gate, intervals
from nd4py.runner.bench.statistics.rounds import PairRule, interleave
from nd4py.runner.bench.timing.clock import now
from nd4py.runner.bench.timing.measure import Job, timing_of
from nd4py.runner.bench.timing.timed_kernel import Costs
from nd4py.runner.errors import CaseError, Failed, summary_of
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.results import Failure, Result, Timing
from nd4py.runner.targets.user.kernel import require_torch
from nd4py.runner.workers.worker import Worker, WorkerLost

ALLOCATOR = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
"""For `GLIBC_TUNABLES`. An aligned allocation, as each of PyTorch's is, leaves a sliver beside it.
While malloc caches that sliver, the freed block is too small for the next such allocation. So by
the chance of its history a process cycles through up to six blocks, which outgrow the L2 cache."""
# Calls of the kernel have the case's timeout. This one is for making inputs and references.
_OWN_WORK_SECONDS = 1800.0
_BUILD = "--build COMMAND builds each revision, and must leave its output inside that revision"


def compare(job: Job, revision: Revision, name: str, result: Result) -> Result:
    """Adds the revision, under `name`, to the result of a case that has passed and been timed."""
    started = now()
    if uses_torch(job, result):
        require_torch()  # once for all the sides, and so are the inputs' values
    CaseContext(job.case, job.settings).inputs(job.case)
    comparison = _Comparison(job, revision)
    try:
        comparison.run(started)
        comparison.report(name, result)
    except _Stopped as stopped:
        _explain(stopped, name, result)
    result.seconds = round(result.seconds + now() - started, 6)
    return result


def uses_torch(job: Job, result: Result) -> bool:
    return job.case.kernel_takes == "torch" or "torch" in result.libraries


class _Stopped(Exception):
    """One side cannot go on."""

    def __init__(self, revision: Revision | None, cause: Exception) -> None:
        self.revision, self.cause = revision, cause


class _Side:
    """The working tree or the revision: its current process, and the samples of each so far."""

    def __init__(self, revision: Revision | None) -> None:
        self.revision, self.worker = revision, Worker(forks=True)
        self.samples: list[list[float]] = []

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.worker.call(function, *arguments, timeout=_OWN_WORK_SECONDS)
        except WorkerLost as lost:
            raise _Stopped(self.revision, Failed(lost.failure)) from None
        except Exception as error:
            raise _Stopped(self.revision, error) from None

    def sampler(self, core: int | None, seed: int) -> Callable[[], float]:
        """With one seed, both samples of a round get the same shuffle."""
        draws = random.Random(seed)
        return lambda: self.ask(side.sample, core, draws.getrandbits(32))


class _Comparison:
    """The pairs of processes of one case."""

    _costs: Costs
    _verdict: side.Verdict

    def __init__(self, job: Job, revision: Revision) -> None:
        self._job, self._draws = job, random.Random(job.settings.seed)
        self._ours, self._theirs = _Side(None), _Side(revision)
        self._ratios: list[float] = []

    def run(self, started: float) -> None:
        while not self._job.rule.has_enough_pairs(self._ratios, now() - started):
            with self._ours.worker, self._theirs.worker:
                self._run_pair(is_first=not self._ratios)

    def report(self, name: str, result: Result) -> None:
        job, timing = self._job, self._timing(self._theirs)
        timing.error, timing.outside_bound = self._verdict
        if (
            not result.ratios
        ):  # Beside other peers, our time stays the one that is paired with theirs.
            paired = self._timing(self._ours)
            for key in ("median", "low", "high", "bounded", "samples"):
                setattr(result.own_timing, key, getattr(paired, key))
        allowed = None if timing.outside_bound else job.rule.allowed_percent
        ratio = gate.as_ratio(intervals.across_pairs(self._ratios, job.rule.risk), allowed)
        ratio.pairs = [float(f"{each:.4g}") for each in self._ratios]
        result.timings = result.timings | {name: timing}
        result.ratios = result.ratios | {name: ratio}

    def _run_pair(self, is_first: bool) -> None:
        job, ours, theirs, started = self._job, self._ours, self._theirs, now()
        if is_first:
            self._check()
        else:
            for each in self._draws.sample([ours, theirs], 2):
                each.ask(side.qualify, job.case, job.settings, each.revision, False)
        rule, seed = PairRule.after(job.rule, now() - started), self._draws.getrandbits(32)
        with _one_core(job) as core:
            samplers = {"ours": ours.sampler(core, seed), "theirs": theirs.sampler(core, seed)}
            samples = interleave(samplers, rule, seed)
        if is_first:
            self._costs = theirs.ask(side.finish)
        ours.samples.append(samples["ours"])
        theirs.samples.append(samples["theirs"])
        self._ratios.append(intervals.paired_ratio(samples["theirs"], samples["ours"]).value)

    def _check(self) -> None:
        """Only the first pair is held to the reference, which may cost more than all the rest."""
        job, revision = self._job, self._theirs.revision
        self._ours.ask(side.qualify, job.case, job.settings, None, True)
        libraries = self._ours.ask(origins.built_libraries, revision)
        try:
            self._verdict = self._theirs.ask(side.qualify, job.case, job.settings, revision, True)
        except _Stopped as stopped:
            if isinstance(stopped.cause, Unsupported):  # It may seem new for not being built.
                self._theirs.ask(origins.require_own_code, revision, libraries)
            raise
        self._theirs.ask(origins.require_own_code, revision, libraries)

    def _timing(self, of: _Side) -> Timing:
        """The median of all a side's samples, with an interval that spans its processes."""
        samples = [sample for process in of.samples for sample in process]
        timing, medians = (
            timing_of(samples, self._costs, self._job.rule),
            list(map(median, of.samples)),
        )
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
