"""Runs a list of cases on one worker, whatever becomes of that worker."""

import gc
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from nd4py.core.declare import find_op
from nd4py.runner.errors import Unavailable
from nd4py.runner.execute.verdicts import blank_result, settle
from nd4py.runner.results import Result
from nd4py.runner.settings import Settings
from nd4py.runner.targets.declaration import Declaration
from nd4py.runner.targets.registry import find_target
from nd4py.runner.workers.watchdog import clock
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.case import Case, Invocation

# Covers only the moments between cases: each case sets its own limits.
_IDLE_SECONDS = 600.0
# A case this slow had large arrays, and a collection costs little beside it.
_LARGE_CASE_SECONDS = 0.02


def new_worker(settings: Settings, threads: int | None, folder: str | None = None) -> Worker:
    environment = find_target(settings.target).environment
    return Worker(threads, environment, ["nd4py.runner.execute.case"], folder)


def probe_target(worker: Worker, settings: Settings) -> dict[str, Any]:
    """The facts about the target for the report. Raises `Unavailable` if it cannot run."""
    try:
        return worker.call(_probe, settings.target, timeout=_IDLE_SECONDS)
    except WorkerLost as lost:
        said = f": {lost.printed.strip().splitlines()[-1]}" if lost.printed.strip() else ""
        raise Unavailable(f"starting the {settings.target} target {lost}{said}") from None


def declarations_of(
    worker: Worker, settings: Settings, ops: Sequence[str]
) -> dict[str, Declaration | str | None]:
    """What the target declares for each op, if anything, or why it lacks that op."""
    try:
        return worker.call(_declarations, settings.target, ops, timeout=_IDLE_SECONDS)
    except WorkerLost as lost:
        raise Unavailable(f"asking the {settings.target} target for its ops {lost}") from None


def functions_of(case: Case, *keys: str) -> set[str]:
    """What the case and its steps give for these keys: `kernel`, `reference` or both."""
    keys += ("like",) if "reference" in keys else ()
    calls = [one for one in (case, *case.steps) if isinstance(one, Invocation)]
    return {text for call in calls for key in keys if (text := getattr(call, key))}


def run_plain(worker: Worker, cases: Sequence[Case], settings: Settings) -> list[Result]:
    """One result for each case, none of which may be a hunt."""
    results: list[Result] = []
    while len(results) < len(cases):
        results += run_until_stopped(worker, cases[len(results) :], settings)
    return results


def lost_result(case: Case, settings: Settings, lost: WorkerLost, seconds: float) -> Result:
    result = blank_result(case, settings)
    result.status = "failed" if lost.blame else "error"
    result.failure, result.printed, result.seconds = lost.failure, lost.printed, round(seconds, 6)
    result.failure.message = f"{lost.culprit} {result.failure.message}"
    return settle(result, case)


def run_until_stopped(
    worker: Worker, cases: Sequence[Case], settings: Settings, stop_at_failure: bool = False
) -> Iterator[Result]:
    """The results of the first cases, up to where the worker is lost or asks to be replaced."""
    done, started = 0, time.perf_counter()
    try:
        for result in worker.stream(
            _results, cases, settings, stop_at_failure, timeout=_IDLE_SECONDS
        ):
            result.printed = worker.printed if result.failure else ""
            yield result
            done, started = done + 1, time.perf_counter()
    except WorkerLost as lost:
        if done < len(cases):
            yield lost_result(cases[done], settings, lost, time.perf_counter() - started)


def _probe(target: str) -> dict[str, Any]:
    return find_target(target).probe_in_own_state()


def _declarations(target: str, ops: Sequence[str]) -> dict[str, Declaration | str | None]:
    return {name: find_target(target).declaration(find_op(name)) for name in ops}


def _results(
    cases: Sequence[Case], settings: Settings, stop_at_failure: bool
) -> Generator[Result, None, None]:
    from nd4py.runner.arrays.heap import keep_freed_memory
    from nd4py.runner.execute.case import run_case
    from nd4py.runner.targets.user.loading import is_state_changed_beyond

    keep_freed_memory()
    for case in cases:
        functions = functions_of(case, "kernel", "reference")
        if functions and is_state_changed_beyond(functions):
            clock.retire()
            return
        result = run_case(case, settings)
        if result.seconds > _LARGE_CASE_SECONDS:
            gc.collect(1)  # the collector counts objects, and would leave a few large ones for long
        yield result
        if stop_at_failure and result.is_bad:
            return
