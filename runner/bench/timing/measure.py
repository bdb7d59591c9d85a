"""Times one case, inside a worker."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import TypeVar

from nd4py.core.errors import Unsupported
from nd4py.runner.bench.statistics import gate
from nd4py.runner.bench.statistics import intervals as statistics
from nd4py.runner.bench.statistics.rounds import Rule, Samples, interleave
from nd4py.runner.bench.timing import contenders
from nd4py.runner.bench.timing.clock import now, yardstick
from nd4py.runner.bench.timing.shared_arrays import SharedArrays, footprint
from nd4py.runner.bench.timing.timed_kernel import Costs, TimedKernel
from nd4py.runner.bench.timing.traffic import distinct_bytes
from nd4py.runner.errors import CaseError, Failed, failed
from nd4py.runner.execute.case import attempt, verify
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.dump import dumping
from nd4py.runner.execute.gradients import gradient_call
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.accuracy import Accuracy
from nd4py.runner.results import Result, Timing, Workload
from nd4py.runner.settings import Settings
from nd4py.runner.workers.watchdog import clock as watchdog
from nd4py.suites.model.case import Case

_Value = TypeVar("_Value")
_ONLY_SEEN = "checked on the case's own inputs alone, as no others can be judged"


@dataclass(frozen=True, kw_only=True)
class Job:
    """One case to time, and the peers to time it against."""

    case: Case
    settings: Settings
    rule: Rule
    ours: str
    peers: Mapping[str, str]
    """By the name to report: a target's name, or a kernel."""
    gaps: Mapping[str, str] = field(default_factory=dict)
    """Peers that are known to get no figure."""

    def without(self, gaps: Mapping[str, str]) -> "Job":
        peers = {name: peer for name, peer in self.peers.items() if name not in gaps}
        return replace(self, peers=peers, gaps={**self.gaps, **gaps})


def time_case(job: Job) -> Result:
    contenders.prepare_process(job.case)
    return attempt(job.case, job.settings, lambda context, result: _work(job, context, result))


def _work(job: Job, context: CaseContext, result: Result) -> None:
    case = job.case
    if case.steps or case.raises:
        verify(context)
        raise Unsupported("passed, but only a single call that gives a result can be timed")
    if case.repeat > 1 or case.agree or case.optimize_data:
        verify(CaseContext(case, job.settings))
    if case.backward and not case.upstream_count:
        job = replace(job, case=with_gradients(case, context))
        context.case = job.case
    _Measurement(job, context, result).run()


def with_gradients(case: Case, context: CaseContext) -> Case:
    """Judges the forward call. What is timed is that call and then its backward pass."""
    forward = Trial(case, context)
    if case.kernel is not None:
        forward.run()
    return gradient_call(case, forward.oracle.dues)


class _Measurement:
    """Checks, times and checks again every contender of one job."""

    def __init__(self, job: Job, context: CaseContext, result: Result) -> None:
        self._job, self._context, self._result = job, context, result
        self._shared_arrays = SharedArrays(context)
        self._accuracy = context.accuracy = Accuracy()
        self._gaps, self._has_wrong_peer = dict(job.gaps), False
        self._own = self._local(job.case.kernel or job.settings.target)
        self._timed_kernels: dict[str, TimedKernel] = {job.ours: self._own}
        for name, peer in job.peers.items():
            if timed_kernel := self._guarded(name, partial(self._local, peer)):
                self._timed_kernels[name] = timed_kernel

    def run(self) -> None:
        try:
            self._race()
        except Failed:
            if not self._has_wrong_peer:
                raise
            # The fault may be a dropped peer's: it spoiled the inputs, or left a thread writing.
            again = CaseContext(self._job.case, self._job.settings)
            _Measurement(self._job.without(self._gaps), again, self._result).run()

    def _race(self) -> None:
        with dumping(self._own.trial):
            self._own.qualify()
        for name, timed_kernel in list(self._timed_kernels.items())[1:]:
            self._guarded(name, timed_kernel.qualify)
        yardsticks: list[float] = []
        samplers = {
            name: partial(self._guarded, name, timed_kernel.sample)
            for name, timed_kernel in self._timed_kernels.items()
        }
        rule, seed = self._job.rule, self._job.settings.seed
        samples = interleave(samplers, rule, seed, lambda: yardsticks.append(yardstick()), now)
        was_spoiled = self._shared_arrays.is_spoiled()
        costs = {
            name: cost
            for name, timed_kernel in list(self._timed_kernels.items())
            if (cost := self._guarded(name, timed_kernel.finish))
        }
        if was_spoiled:
            raise failed("mutated-input", "passed at first, but an input changed during the timing")
        quiet = statistics.quietest(samples[self._job.ours])
        self._report(samples, costs, median(yardsticks[place] for place in quiet))

    def _local(self, source: str) -> TimedKernel:
        contender = contenders.find(source, self._context)
        return TimedKernel(
            self._shared_arrays, contender, contenders.clock_for(contender, self._context)
        )

    def _guarded(self, name: str, action: Callable[[], _Value]) -> _Value | None:
        """Runs `action`. A fault of ours ends the case, and a peer's only drops that peer."""
        if name == self._job.ours:
            return action()
        watchdog.note(name)
        self._accuracy.peer = name
        try:
            return action()
        except Failed as problem:
            self._gaps[name], self._has_wrong_peer = gate.wrong(problem.failure), True
            if problem.failure.kind in ("overrun", "crash"):
                watchdog.retire()
        except (Unsupported, CaseError) as error:
            self._gaps[name] = str(error) or "unsupported"
        finally:
            watchdog.note(None)
            self._accuracy.peer = None
        self._timed_kernels.pop(name, None)
        return None

    def _report(self, samples: Samples, costs: dict[str, Costs], yardstick: float) -> None:
        result, rule, ours = self._result, self._job.rule, self._job.ours
        result.gaps = self._gaps
        result.timings = {
            name: timing_of(samples[name], cost, rule) for name, cost in costs.items()
        }
        for name, timing in result.timings.items():
            timing.error = self._accuracy.errors.get(None if name == ours else name)
            timing.outside_bound = self._accuracy.outside_bound.get(name)
        result.ratios = {
            name: gate.as_ratio(
                statistics.paired_ratio(samples[name], samples[ours], rule.risk),
                None if result.timings[name].outside_bound else rule.allowed_percent,
            )
            for name in costs
            if name != ours
        }
        result.workload = _workload(self._job, self._own.trial, costs[ours], yardstick)
        if self._shared_arrays.unseen is None:
            self._context.warn(_ONLY_SEEN)


def timing_of(samples: list[float], costs: Costs, rule: Rule) -> Timing:
    value, low, high, bounded = statistics.median_interval(samples, rule.risk)
    brief = [float(f"{sample:.6g}") for sample in samples]
    return Timing(
        median=value, low=low, high=high, bounded=bounded, samples=brief, **costs._asdict()
    )


def _workload(job: Job, trial: Trial, costs: Costs, yardstick: float) -> Workload:
    call = trial.call
    read = sum(distinct_bytes(entry.before) for entry in set(trial.inputs) if entry)
    moved = call.byte_count() if call else read + sum(each.nbytes for each in trial.results)
    # The default count, one for each element, is too many for an op that touches only some.
    has_flops = call is not None and (call.op.flops is not None or call.op.traffic is None)
    dtype = str(call.dtype if call and call.dtype else trial.oracle.float_dtype)
    peak_gflops, peak_gbps = trial.contender.memory.limits(dtype, costs.least_bytes or moved)
    return Workload(
        contender=job.ours,
        is_kernel=job.case.kernel not in (None, job.case.like),
        call=trial.description,
        dtype=dtype,
        flops=(float(call.flop_count()) or None) if call and has_flops else None,
        bytes=moved,
        read_bytes=min(read, moved),
        threads=job.case.threads or 1,
        cold=bool(job.case.cold),
        on_device=not trial.contender.memory.is_host,
        peak_bytes=footprint(trial) + costs.peak_bytes,
        peak_gflops=peak_gflops,
        peak_gbps=peak_gbps,
        yardstick=yardstick,
        weight=job.case.weight,
    )
