"""Compares timings with those of a saved report."""

import math
from collections.abc import Collection, Iterator
from statistics import median
from typing import Any

from msgspec.structs import replace

from nd4py.runner.bench.statistics import gate
from nd4py.runner.bench.statistics import intervals as statistics
from nd4py.runner.bench.statistics.gate import BASELINE
from nd4py.runner.bench.statistics.intervals import Interval
from nd4py.runner.errors import UsageError
from nd4py.runner.results import Report, ReportError, Result, Summary, Timing, read_report

_GONE = "gone: only the baseline has it"
_INCIDENTAL = {"against", "workers"}
"""Facts of a run that do not bear on its timings."""


class Baseline:
    """A saved report, with which new timings are compared case by case."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._cases = {case.id: case for case in report.cases if case.reason != _GONE}

    @classmethod
    def read(cls, path: str) -> "Baseline":
        report = _read(path)
        if report.kind != "bench":
            raise UsageError(f"{path}: is a report of `nd4py {report.kind}`, which times nothing")
        return cls(report)

    def require_overlap(self, ids: Collection[str]) -> None:
        """Refuses a gate in which every case would count as new."""
        if ids and self._cases.keys().isdisjoint(ids):
            theirs = f"has {next(iter(self._cases))!r}" if self._cases else "is empty"
            raise UsageError(
                "the baseline has no case in common with this run, so the gate would compare "
                f"nothing: it {theirs}, and this run has {min(ids)!r}"
            )

    def compare(self, result: Result, allowed_percent: float | None) -> None:
        """Gives `result` a ratio, or the reason why there is none."""
        old = self._cases.get(result.id)
        if old is None:
            result.gaps = {**result.gaps, BASELINE: self._absence()}
        elif old.own_timing is None:
            if result.own_timing or result.status != old.status:
                result.gaps = {**result.gaps, BASELINE: _describe(old)}
        elif result.own_timing is None:
            result.gaps = {**result.gaps, BASELINE: "had a figure, and this run has none"}
        else:
            times = _interval(old.own_timing), _interval(result.own_timing)
            ratio = statistics.unpaired_ratio(*times, _drift(old, result))
            result.ratios = {**result.ratios, BASELINE: gate.as_ratio(ratio, allowed_percent)}
            result.timings = {**result.timings, BASELINE: old.own_timing}
            result.warnings = [*result.warnings, *_changes(old, result)]

    def _absence(self) -> str:
        if _is_cut_short(self._report):
            return "the baseline's run was stopped early, and lacks this case"
        if shard := self._report.shard:
            return f"the baseline is shard {shard.index} of {shard.count}, and lacks this case"
        return f"{gate.NEW}the baseline lacks this case"

    def gone(self, present: Collection[str]) -> list[Result]:
        """A skipped case for each of the baseline's that is not among these ids."""
        return [
            Result(
                **{key: getattr(old, key) for key in ("id", "suite", "name", "op", "target")},
                params=old.params,
                status="skipped",
                reason=_GONE,
                seconds=0.0,
                compile_seconds=0.0,
            )
            for old in self._cases.values()
            if old.id not in present
        ]

    def differences(self, environment: dict[str, Any]) -> list[str]:
        before, after = dict(_facts(self._report.environment)), dict(_facts(environment))
        notes = [
            f"{key} differs: {value} in the baseline, {after[key]} here"
            for key, value in before.items()
            if after.get(key, value) != value
        ]
        return notes + (["the baseline's run was interrupted"] if self._report.interrupted else [])


def compare_reports(
    before_path: str, after_path: str, allowed_percent: float | None, fail_unsure: bool
) -> Report:
    """The second report, as if it had been run with the first as its baseline."""
    before, after = _read(before_path), _read(after_path)
    if before.kind != after.kind:
        kinds = f"{before_path} is a report of `nd4py {before.kind}`, and {after_path} of"
        raise UsageError(f"{kinds} `nd4py {after.kind}`: they cannot be compared")
    if after.kind != "bench" and (allowed_percent is not None or fail_unsure):
        raise UsageError(f"{after_path}: is a report of `nd4py {after.kind}`, which times nothing")
    baseline = Baseline(before)
    cases = [_alone(case) for case in after.cases if case.reason != _GONE]
    ids, is_gated = {case.id for case in cases}, allowed_percent is not None or fail_unsure
    if is_gated:
        baseline.require_overlap(ids)
    for case in cases:
        baseline.compare(case, allowed_percent)
        gate.apply(case, allowed_percent, fail_unsure)
    cases += [] if _is_cut_short(after) else baseline.gone(ids)
    summary = Summary.of(cases, after.summary.seconds)
    notes = baseline.differences(after.environment)
    if _is_cut_short(after):
        notes.append(f"the run of {after_path} was interrupted, so the comparison is not whole")
    return replace(
        after, cases=cases, summary=summary, notes=notes, interrupted=_is_cut_short(after)
    )


def _is_cut_short(report: Report) -> bool:
    return report.interrupted or report.not_run > 0


def _read(path: str) -> Report:
    try:
        report = read_report(path)
    except ReportError as error:
        raise UsageError(str(error)) from None
    for case in report.cases:
        times = [t for each in case.timings.values() for t in (each.low, each.median, each.high)]
        times += [t for each in case.timings.values() for t in each.samples]
        if not all(0 < time < math.inf for time in times):
            raise UsageError(f"{path}: {case.id} has a time that is not a positive number")
    return report


def _alone(case: Result) -> Result:
    """A case without the comparisons of its own run."""
    timing = case.own_timing
    timings = {name: each for name, each in case.timings.items() if each is timing}
    alone = replace(case, timings=timings, ratios={}, gaps={}, warnings=[])
    was_gated = timing and case.failure and case.failure.kind in ("slower", "inconclusive")
    return replace(alone, status="passed", failure=None) if was_gated else alone


def _interval(timing: Timing) -> Interval:
    """The interval of a saved timing's fastest samples, scaled to its reported median."""
    if not timing.samples:
        low, high = min(timing.low, timing.median), max(timing.high, timing.median)
        return Interval(timing.median, low, high, timing.bounded)
    scale = timing.median / median(timing.samples)
    quiet = statistics.quiet_interval([scale * sample for sample in timing.samples])
    return quiet._replace(bounded=timing.bounded)


def _drift(old: Result, new: Result) -> float:
    then, now = ((case.workload and case.workload.yardstick) or 0.0 for case in (old, new))
    return then / now if 0 < then < math.inf and 0 < now < math.inf else 1.0


def _describe(old: Result) -> str:
    if old.failure is not None:
        return f"was wrong there ({old.failure.kind}): {old.failure.message}"
    return f"{old.status} there" + (f": {old.reason}" if old.reason else "")


def _changes(old: Result, new: Result) -> Iterator[str]:
    facts = [("target", old.target, new.target)]
    if old.workload and new.workload:
        keys = ("threads", "cold", "call")
        facts += [(key, getattr(old.workload, key), getattr(new.workload, key)) for key in keys]
    for key, then, now in facts:
        if then != now:
            yield f"{key} differs: {then} in the baseline, {now} here"


def _facts(environment: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in environment.items():
        if isinstance(value, dict):
            yield from _facts(value, f"{prefix}{key} ")
        elif key not in _INCIDENTAL:
            yield prefix + key, value
