"""A run: the workers that it needs, and its cases through them into a report."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, Self

from nd4py.core.system import core_count
from nd4py.runner.errors import UsageError
from nd4py.runner.execute.isolated import declarations_of, new_worker, probe_target
from nd4py.runner.execute.verdicts import repeat_command
from nd4py.runner.results import Report, Result
from nd4py.runner.scheduling.history import remember
from nd4py.runner.scheduling.local import LocalLane
from nd4py.runner.scheduling.work_stealing import Lane, run_lanes
from nd4py.runner.settings import Settings, Spread
from nd4py.runner.targets.declaration import Declaration
from nd4py.runner.targets.native.builds import run_builds
from nd4py.runner.targets.registry import find_target
from nd4py.runner.workers.worker import Worker, threads_for
from nd4py.suites.model.case import Case

# A worker takes half a second and 200 MB to start, which fewer cases than this seldom win back.
_CASES_FOR_A_WORKER = 48
_MOST_WORKERS = 8  # Each takes time and memory to start, which more rarely repay.


class Session:
    """The workers of one run, from their start to their end."""

    def __init__(self, settings: Settings, spread: Spread | None = None) -> None:
        self.settings = with_dump_folder(settings)
        self._spread = spread or Spread()
        self._target = find_target(settings.target)
        self._workers: list[Worker] = []
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def workers(self, count: int) -> list[Worker]:
        """`count` workers, each with its share of the cores. It does not wait for them to start."""
        if len(self._workers) != count:
            for worker in self._workers:
                worker.close()
            made = (new_worker(self.settings, threads_for(count)) for _ in range(count))
            self._workers = [self._resources.enter_context(worker) for worker in made]
        return self._workers

    def worker(self) -> Worker:
        """A single worker, with all the cores."""
        return self.workers(1)[0]

    def warm_up(self, likely_cases: int) -> None:
        """Starts the workers while the suites are still being read."""
        if self._spread.scheduler is None:
            self.workers(self._worker_count(likely_cases))

    def probe(self) -> dict[str, Any]:
        """Raises `Unavailable`, or gives the facts about the target that a report keeps."""
        return probe_target((self._workers or self.workers(1))[0], self.settings)

    def declarations(self, ops: Sequence[str]) -> dict[str, Declaration | str | None]:
        """What the target declares. A cluster's library may not be here, so its hunts ask there."""
        if self._spread.scheduler is not None:
            return dict.fromkeys(ops)
        self.probe()
        return declarations_of(self._workers[0], self.settings, ops)

    def run(
        self,
        cases: Sequence[Case],
        report: Report,
        on_result: Callable[[Result], None] = lambda result: None,
        exit_first: bool = False,
        repeat: Callable[[Case], str] | None = None,
    ) -> None:
        """Fills the report in the cases' order, also when it is interrupted."""
        report.environment["target"] = self.settings.target
        report.not_run = len(cases)
        run_builds(cases)
        lanes = self._lanes(cases, report, exit_first)
        report.environment.setdefault("workers", len(lanes))
        repeat = repeat or partial(repeat_command, settings=self.settings)
        self._reread(fill_report(report, lanes, cases, repeat, on_result, exit_first), exit_first)

    def _reread(self, ran: list[tuple[Case, Result]], was_stopped: bool) -> None:
        if self._workers and any(case.kernel and result.is_bad for case, result in ran):
            from nd4py.runner.check.readings.in_runs import add_readings

            if was_stopped:  # that has cancelled the workers for good
                self.workers(0)
            add_readings((self._workers or self.workers(1))[0], ran, self.settings)

    def _lanes(self, cases: Sequence[Case], report: Report, exit_first: bool) -> Sequence[Lane]:
        if self._spread.scheduler is not None:
            from nd4py.runner.scheduling.dask.cluster import cluster_lanes

            lanes = cluster_lanes(self._spread, cases, self.settings, report.environment)
            return self._resources.enter_context(lanes)
        count = self._worker_count(1 if exit_first else len(cases))
        workers = self.workers(min(count, len(cases) or 1))
        report.environment.update(self.probe())
        return [
            self._resources.enter_context(closing(LocalLane(worker, self.settings)))
            for worker in workers
        ]

    def _worker_count(self, cases: int) -> int:
        most = min(core_count(), self._target.most_workers or _MOST_WORKERS)
        return self._spread.jobs or max(min(cases // _CASES_FOR_A_WORKER, most), 1)


def fill_report(
    report: Report,
    lanes: Sequence[Lane],
    cases: Sequence[Case],
    repeat: Callable[[Case], str],
    on_result: Callable[[Result], None],
    exit_first: bool,
) -> list[tuple[Case, Result]]:
    """The loop of `run`, `check --all` and `bench`. Returns the cases that ran, with their results.

    The report gets them in the cases' order, also when the run is interrupted.
    """
    results: dict[int, Result] = {}

    def record(position: int, result: Result) -> None:
        result.repro = result.repro or repeat(cases[position])
        results[position] = result
        on_result(result)

    try:
        run_lanes(lanes, cases, record, exit_first)
    finally:
        ran = [(cases[position], results[position]) for position in sorted(results)]
        report.cases = [result for _, result in ran]
        report.not_run = len(cases) - len(ran)
        remember(report.cases)
    return ran


def with_dump_folder(settings: Settings) -> Settings:
    if settings.dump is None:
        return settings
    try:
        os.makedirs(settings.dump, exist_ok=True)
        tempfile.TemporaryFile(dir=settings.dump).close()
    except OSError as error:
        raise UsageError(f"{settings.dump}: cannot be written: {error.strerror}") from None
    return replace(settings, dump=os.path.abspath(settings.dump))
