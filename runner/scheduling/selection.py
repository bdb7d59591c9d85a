"""Narrows the cases that were loaded to those that this run is for."""

import hashlib
import heapq
import os
from collections.abc import Sequence
from math import prod
from pathlib import Path

from nd4py.core.errors import suggestion
from nd4py.runner.results import Shard
from nd4py.runner.scheduling.history import failed_before, failed_files
from nd4py.runner.settings import Selection, Settings
from nd4py.suites.load.selection import select
from nd4py.suites.load.sources import BUILTIN_FOLDER
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Case


def suites_of_last_failures() -> list[str]:
    """The suites that had failures last time, as arguments of `nd4py run`."""
    return [
        Path(file).stem
        if Path(file).parent.samefile(BUILTIN_FOLDER)
        else os.path.join(os.curdir, os.path.relpath(file))
        for file in failed_files()
    ]


def choose(
    cases: Sequence[Case], selection: Selection, settings: Settings
) -> tuple[list[Case], Shard | None]:
    """The cases in their own order, and what a report must say to be merged with the others."""
    chosen = select(
        cases,
        keyword=selection.keywords,
        ids=selection.ids,
        tags=selection.tags,
        exclude_tags=selection.exclude_tags,
    )
    if selection.last_failed:
        failed = failed_before()
        chosen = [case for case in chosen if (case.file, case.id) in failed]
    if selection.sample is not None:
        ranked = sorted(chosen, key=lambda case: _digest(f"{settings.seed} {case.id}"))
        drawn = set(map(id, ranked[: selection.sample]))
        chosen = [case for case in chosen if id(case) in drawn]
    if selection.shard is None:
        return chosen, None
    index, count = selection.shard
    positions = shard_positions(chosen, index, count)
    shard = Shard(index=index, count=count, plan=_plan(chosen, settings), positions=positions)
    return [chosen[position] for position in positions], shard


def selection_notes(cases: Sequence[Case], selection: Selection) -> list[str]:
    """Notes on filters that matched nothing, which are often typos."""
    notes = []
    if selection.ids:
        ids = {case.id for case in cases}
        for lacking in (wanted for wanted in selection.ids if wanted not in ids):
            is_matrix = any(known.startswith(f"{lacking}[") for known in ids)
            fix = "; -k selects all the points of a matrix" if is_matrix else ""
            notes.append(f"no case has the id {lacking!r}{fix}")
    if selection.tags:
        tags = sorted({tag for case in cases for tag in case.tags})
        lacking_tags = (tag for tag in selection.tags if tag not in tags)
        notes += [f"no case has the tag {tag!r}{suggestion(tag, tags)}" for tag in lacking_tags]
    if selection.last_failed and failed_before().isdisjoint((c.file, c.id) for c in cases):
        notes.append("none failed when it was last run from this folder")
    return notes


def shard_positions(cases: Sequence[Case], index: int, count: int) -> list[int]:
    """The positions of one shard's cases. Dealing from the largest down evens out the work.

    The deal depends on the cases alone: not on their order, the machine or the seed.
    """
    groups: dict[str, list[int]] = {}
    for position, case in enumerate(cases):
        groups.setdefault(case.group or case.id, []).append(position)

    def rank(name: str) -> tuple[int, int, bytes]:
        return -len(groups[name]), -element_count(cases[groups[name][0]]), _digest(name)

    loads = [(0, shard) for shard in range(1, min(count, len(groups)) + 1)]
    positions = []
    for name in sorted(groups, key=rank):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + len(groups[name]), shard))
        if shard == index:
            positions += groups[name]
    return sorted(positions)


def element_count(case: Case) -> int:
    specs = (*case.inputs, *case.arrays.values())
    return sum(prod(spec.shape or ()) for spec in specs if spec and not isinstance(spec, str))


def _plan(cases: Sequence[Case], settings: Settings) -> str:
    """A digest of the selection, the target and the suites' text, on which shards must agree."""
    names = [f"{case.id}{Address.parse(case.kernel or '').short}" for case in cases]
    plan = hashlib.sha256(_digest("\n".join([settings.target, *names])))
    for file in dict.fromkeys(case.file for case in cases):
        if Path(file).is_file():
            plan.update(Path(file).read_bytes().replace(b"\r\n", b"\n"))
    return plan.hexdigest()[:16]


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=16).digest()
