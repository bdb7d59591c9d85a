"""Joins the reports of shards into the report that one run would have given."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from nd4py.runner.results import Report, ReportError, Shard, Summary, read_report


def merge_reports(paths: Sequence[str]) -> Report:
    """Joins the shards' reports. Refuses one that is missing, doubled, unfinished or foreign."""
    parts = [(path, read_report(path)) for path in paths]
    shards = [_whole_shard(path, report) for path, report in parts]
    agreed: dict[str, Callable[[Any], Any]] = {
        "kind": lambda report: report.kind,
        "seed": lambda report: report.seed,
        "number of shards": lambda report: report.shard.count,
        "target": lambda report: report.environment.get("target"),
        "version of nd4py": lambda report: report.environment.get("nd4py"),
        "digest of the cases": lambda report: report.shard.plan,
    }
    first_path, first = parts[0]
    for path, report in parts:
        for what, read in agreed.items():
            if read(report) != read(first):
                raise ReportError(
                    f"{path} and {first_path} are shards of different runs:"
                    f" the {what} is {read(report)} in one and {read(first)} in the other"
                )
    _require_each_once(paths, shards)
    placed = {
        position: case
        for shard, (_, report) in zip(shards, parts, strict=True)
        for position, case in zip(shard.positions, report.cases, strict=True)
    }
    if sorted(placed) != list(range(sum(len(shard.positions) for shard in shards))):
        raise ReportError("the shards overlap or leave a gap: one of them has been edited")
    cases = [placed[position] for position in sorted(placed)]
    seconds = max(report.summary.seconds for _, report in parts)
    return replace(first, cases=cases, summary=Summary.of(cases, seconds), shard=None)


def _whole_shard(path: str, report: Report) -> Shard:
    shard = report.shard
    if shard is None:
        raise ReportError(f"{path}: is not the report of a shard; make those with --shard I/N")
    if report.interrupted or len(report.cases) != len(shard.positions):
        raise ReportError(
            f"{path}: shard {shard.index}/{shard.count} is unfinished,"
            f" with {len(report.cases)} of its {len(shard.positions)} cases"
        )
    return shard


def _require_each_once(paths: Sequence[str], shards: Sequence[Shard]) -> None:
    count, seen = shards[0].count, Counter(shard.index for shard in shards)
    for index, times in seen.items():
        if times > 1:
            where = [path for path, one in zip(paths, shards, strict=True) if one.index == index]
            raise ReportError(f"shard {index}/{count} is given twice: {' and '.join(where)}")
    lacking = (index for index in range(1, count + 1) if index not in seen)
    if missing := [f"{index}/{count}" for _, index in zip(range(10), lacking, strict=False)]:
        raise ReportError(f"missing shard{'s' if len(missing) > 1 else ''} {', '.join(missing)}")
