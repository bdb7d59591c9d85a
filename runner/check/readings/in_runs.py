"""Adds a reading to the failures of a run, where that is cheap."""

import dataclasses
import time
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from nd4py.runner.check import remote
from nd4py.runner.check.cost_model import Allowance
from nd4py.runner.check.readings.redrawing import redrawn
from nd4py.runner.check.readings.verifying import Verifier
from nd4py.runner.errors import UsageError
from nd4py.runner.execute.isolated import run_plain
from nd4py.runner.results import MISREAD_KINDS, Result
from nd4py.runner.settings import Settings
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.case import Case

# For all the cases of a run: its report should not be kept waiting for a hint.
_SECONDS = 8.0
_SHARE_OF_ONE_CASE = 0.25  # Leaves time for a few other failures.
# The terminal shows no more failures in full.
_MOST_CASES = 10
# A slower case would use its share up on a few readings.
_CHEAP_CASE_SECONDS = 0.5
_FRESH_SEEDS = range(1, 7)


def add_readings(worker: Worker, ran: Iterable[tuple[Case, Result]], settings: Settings) -> None:
    """Seeks a reading for the first failure of each kind in each matrix, as reports show it."""
    firsts: dict[object, tuple[Case, Result]] = {}
    for case, result in ran:
        if _may_be_misread(case, result):
            firsts.setdefault((case.file, case.suite, case.name, result.cause), (case, result))
    settings = dataclasses.replace(settings, dump=None)
    allowance = Allowance(time.perf_counter, _SECONDS)
    for case, result in islice(firsts.values(), _MOST_CASES):
        if allowance.is_spent:
            return
        with allowance.paused():  # it may have to import the kernel
            verifier = _verifier(worker, case, settings)
        assert result.failure is not None
        own = Allowance(time.perf_counter, _SECONDS * _SHARE_OF_ONE_CASE)
        if verifier and (verified := verifier.find(own, is_everywhere=True)):
            result.failure.hints.insert(0, verified.hint(verified.reading.as_keys()))


def _may_be_misread(case: Case, result: Result) -> bool:
    is_one_call = not (case.steps or case.domain or case.raises) and case.expect == "reference"
    has_failed = result.is_bad and result.failure and result.failure.kind in MISREAD_KINDS
    return bool(case.kernel and is_one_call and has_failed) and result.seconds < _CHEAP_CASE_SECONDS


def _verifier(worker: Worker, case: Case, settings: Settings) -> Verifier | None:
    case = replace(case, agree=(), xfail=None, timeout=_SECONDS)
    try:
        signature = worker.call(remote.read_signature, case, settings)
    except (UsageError, WorkerLost):
        return None
    assert signature is not None

    def judge(one: Case) -> Result:
        (result,) = run_plain(worker, [one], settings)
        return result

    # A failure that does not come back would pass under any reading.
    if not judge(case).is_bad:
        return None
    others = [redrawn(case, seed) for seed in _FRESH_SEEDS]
    named = signature.args
    return Verifier(
        judge, signature, [case], lambda reading: (reading.applied(one, named) for one in others)
    )
