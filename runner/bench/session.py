"""Times a list of cases, one at a time, from the parent process."""

import math
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from nd4py.core.system import core_count
from nd4py.runner.bench.against import pairs
from nd4py.runner.bench.against.revision import Revision, repository_of
from nd4py.runner.bench.machine import roofline
from nd4py.runner.bench.options import Options
from nd4py.runner.bench.statistics import baseline, gate
from nd4py.runner.bench.statistics import intervals as statistics
from nd4py.runner.bench.statistics.rounds import Rule
from nd4py.runner.bench.timing.clock import tampering
from nd4py.runner.bench.timing.contenders import COMPILE, EAGER, SIMULATOR, is_kernel, probe
from nd4py.runner.bench.timing.measure import Job, time_case
from nd4py.runner.errors import Unavailable, UsageError
from nd4py.runner.execute.isolated import functions_of, lost_result
from nd4py.runner.execute.verdicts import settle
from nd4py.runner.results import Report, Result
from nd4py.runner.scheduling.session import fill_report, with_dump_folder
from nd4py.runner.settings import Settings
from nd4py.runner.targets.native.builds import builds_of
from nd4py.runner.targets.registry import find_target
from nd4py.runner.workers.worker import Cancelled, Worker, WorkerLost
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Case

# Idle threads spin for under a millisecond: on through a batch, but not into the next contender's.
_BRIEF_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "20", "GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1"}


def with_options(cases: Iterable[Case], options: Options) -> list[Case]:
    """The cases with the flags filled in. Several thread counts become an axis of the matrix."""
    cases = list(cases)
    has_peer = options.compares or any(case.vs or case.like for case in cases)
    if not has_peer and options.gates:
        flag = "--fail-unsure" if options.fail_slower is None else "--fail-slower"
        raise UsageError(f"{flag} needs something to compare with: --vs, --against or --baseline")
    counts = list(dict.fromkeys(count for group in options.threads for count in group)) or [1]

    def points(case: Case) -> Iterator[Case]:
        # A gate against another revision must not fail for being slower than the eager code.
        has_eager = case.like and options.against is None and options.baseline is None
        peers = options.vs if options.compares else case.vs
        case = replace(
            case,
            cold=options.cold if case.cold is None else case.cold,
            fail_slower=options.fail_slower if case.fail_slower is None else case.fail_slower,
            vs=tuple(dict.fromkeys((EAGER, *peers) if has_eager else peers)),
        )
        if case.threads is None and len(counts) > 1:
            for count in counts:
                yield replace(case, threads=count, params={**case.params, "threads": count})
        else:
            yield replace(case, threads=case.threads or counts[0])

    return [point for case in cases for point in points(case)]


def beside_target(cases: Iterable[Case], target: str) -> list[Case]:
    """Gives each kernel without a peer the target's own, which shows what the kernel saves."""
    return [
        replace(case, vs=(target,)) if case.kernel and case.op and not case.vs else case
        for case in cases
    ]


class Session:
    """The single `Lane` of a benchmark. Entering it refuses whatever is unavailable."""

    def __init__(self, cases: Sequence[Case], settings: Settings, options: Options) -> None:
        self._cases, self._options = cases, options
        self._settings = with_dump_folder(settings)
        self._baseline = (
            None if options.baseline is None else baseline.Baseline.read(options.baseline)
        )
        self._facts: dict[str, Any] = {"target": settings.target}
        """For the report's environment."""
        others = (options.against is not None) + (self._baseline is not None)
        self._risk = statistics.shared_risk(sum(len(case.vs) + others for case in cases))
        self._cleanup = ExitStack()
        self._workers: dict[tuple[int, object], Worker] = {}
        self._is_cancelled = False
        self._functions_run: dict[Worker, set[str]] = {}
        self._revisions: dict[str | None, Revision] = {}
        self._limits = roofline.Limits(
            lambda count: self._worker(count).call(roofline.measure, count)
        )

    def __enter__(self) -> Self:
        with ExitStack() as self._cleanup:
            if self._options.against is not None:
                self._export(self._options.against)
            self._probe()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def fill(
        self,
        report: Report,
        repeat: Callable[[Case], str],
        on_result: Callable[[Result], None],
        exit_first: bool,
    ) -> None:
        """Times the cases into the report. `repeat` gives the command that times one again."""
        report.environment.update(self._facts)
        notes = [] if self._baseline is None else self._baseline.differences(report.environment)
        if self._settings.target == SIMULATOR:
            notes = [*notes, "these are a simulator's times, which say nothing of a GPU"]
        report.notes = [*report.notes, *notes]
        fill_report(report, [self], self._cases, repeat, on_result, exit_first)

    def run(self, cases: Sequence[Case]) -> Iterator[Result]:
        return map(self._time, cases)

    def cancel(self) -> None:
        self._is_cancelled = True
        for worker in list(self._workers.values()):
            worker.cancel()

    def require_overlap(self, present: Collection[str]) -> None:
        """Refuses a gate on a baseline that has none of the ids of the suites."""
        is_gated = any(case.fail_slower is not None for case in self._cases)
        if self._baseline is not None and (is_gated or self._options.fail_unsure):
            self._baseline.require_overlap(present)

    def list_gone(self, report: Report, present: Collection[str]) -> None:
        """Adds the baseline's cases whose ids are not among those of the suites."""
        gone = [] if self._baseline is None else self._baseline.gone(present)
        if report.shard is None:
            report.cases += gone
        else:  # a shard may hold its own cases alone
            report.notes = [*report.notes, *(f"{case.id} is {case.reason}" for case in gone)]

    def _time(self, case: Case) -> Result:
        job = self._job(case)
        result = self._measure(job)
        if gate.suspects(result, case.fail_slower):
            self._worker(case.threads).close()
            first, result = result, self._measure(job)
            gate.confirm(first, result, job.rule)
            result.seconds += first.seconds
            result.compile_seconds += first.compile_seconds
        if self._options.against is not None and result.own_timing:
            result = self._against(self._options.against, job, result)
        if result.workload and result.workload.threads > core_count():
            result.warnings = [*result.warnings, f"more threads than the {core_count()} cores"]
        self._limits.rate(result)
        # A run that asks for no comparison, as one that saves a baseline, is no gate.
        if case.vs or self._options.compares or self._options.gates:
            gate.apply(result, case.fail_slower, self._options.fail_unsure)
        elif case.fail_slower is not None:
            result.warnings = [*result.warnings, "not gated: nothing was given to compare it with"]
        return settle(result, case) if result.own_timing or result.status == "failed" else result

    def _against(self, ref: str, job: Job, result: Result) -> Result:
        case = job.case
        name = f"git:{ref}" if ref in (job.ours, *job.peers, gate.BASELINE) else ref
        if (revision := self._revisions.get(case.kernel)) is None:
            result.gaps = {**result.gaps, name: "its kernel is in no git repository"}
            return result
        # It runs no kernel itself, so that every process that it forks is fresh.
        parent = self._worker(case.threads, pairs.engines_of(job, result))
        try:
            return parent.call(pairs.compare, job, revision, name, result, timeout=math.inf)
        except WorkerLost as lost:
            return lost_result(case, self._settings, lost, result.seconds)

    def _measure(self, job: Job) -> Result:
        result = self._race(job)
        if self._baseline is not None:
            self._baseline.compare(result, job.case.fail_slower)
        return result

    def _race(self, job: Job) -> Result:
        worker = self._worker(job.case.threads)
        functions = functions_of(job.case, "kernel", "reference")
        functions |= set(filter(is_kernel, job.case.vs))
        if self._functions_run.get(worker, functions) - functions:
            worker.close()  # what another case's kernel left behind must not reach this one
        self._functions_run[worker] = functions
        try:
            result = worker.call(time_case, job)
            if result.timings and (failure := tampering(worker)):
                roofline.disqualify(result, failure)
            result.printed = worker.printed if result.is_bad else ""
        except WorkerLost as lost:
            if lost.note in job.peers:
                return self._race(job.without({lost.note: gate.wrong(lost.failure)}))
            return lost_result(job.case, self._settings, lost, 0.0)
        return result

    def _job(self, case: Case) -> Job:
        peers = {name: self._source(name, case) for name in case.vs}
        ours = os.path.basename(case.kernel) if case.kernel else self._settings.target
        return Job(
            case=replace(case, xfail=None),  # which is settled after the gate
            settings=self._settings,
            rule=Rule(self._options.budget, self._risk, case.fail_slower),
            ours="ours" if ours in peers else ours,
            peers=peers,
        )

    def _source(self, name: str, case: Case) -> str:
        """Resolves a peer. A file is relative to its suite or, from a flag, to this folder."""
        address = Address.parse(name)
        if address.name:
            folder = "" if self._options.vs else os.path.dirname(case.file)
            return str(address.within(folder))
        if address.is_file or address.is_library:
            raise UsageError(f"--vs {name}: name the function too, as in {address}:FUNC")
        return name if name in (EAGER, COMPILE) else find_target(name).name

    def _export(self, ref: str) -> None:
        exported: dict[Path, Revision] = {}
        for kernel in dict.fromkeys(case.kernel for case in self._cases):
            if (root := repository_of(kernel)) is not None:
                if root not in exported:
                    scratch = self._cleanup.enter_context(
                        tempfile.TemporaryDirectory(prefix="nd4py-")
                    )
                    revision = Revision.export(ref, root, Path(scratch).resolve())
                    exported[root] = revision.built(builds_of(self._cases))
                self._revisions[kernel] = exported[root]
        if self._cases and not exported:
            raise UsageError(f"--against {ref}: no case has a kernel that lies in a git repository")
        self._facts["against"] = " ".join(revision.commit for revision in exported.values())

    def _probe(self) -> None:
        wanted = {(self._settings.target, ""): self._cases[0]} if self._cases else {}
        for case in self._cases:
            # What flags name is a matter of usage. What a suite names is that case's error.
            flagged = () if case.file else filter(None, (case.kernel, case.specification))
            for name in (*flagged, *case.vs):
                wanted.setdefault((self._source(name, case), os.path.dirname(case.file)), case)
        for (source, beside), case in wanted.items():
            try:
                self._facts |= self._worker(case.threads).call(probe, source, beside, case.cflags)
            except WorkerLost as lost:
                raise Unavailable(f"{source} cannot be loaded: it {lost.failure.message}") from None

    def _worker(self, threads: int | None, forks_with: tuple[str, ...] | None = None) -> Worker:
        """A worker for a thread count. Libraries size their pools once, as they load."""
        count = threads or 1
        if (key := (count, forks_with)) not in self._workers:
            spinning = {key: os.environ.get(key, value) for key, value in _BRIEF_SPINNING.items()}
            environment = {**spinning, **find_target(self._settings.target).environment}
            if forks_with is not None:
                tunables = filter(None, (pairs.ALLOCATOR, os.environ.get("GLIBC_TUNABLES")))
                environment["GLIBC_TUNABLES"] = ":".join(tunables)
            self._workers[key] = self._cleanup.enter_context(Worker(count, environment))
        if self._is_cancelled:  # perhaps while this worker was being made
            raise Cancelled
        return self._workers[key]
