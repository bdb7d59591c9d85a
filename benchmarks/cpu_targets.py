"""Prints the speed of the `cpu` kernels against their targets, as Markdown.

\b
    python benchmarks/cpu_targets.py --threads 1,2         every row
    python benchmarks/cpu_targets.py --list
    python benchmarks/cpu_targets.py matmul -k 256x256 --vs numpy
    python benchmarks/cpu_targets.py every-op -k reduce/
    python benchmarks/cpu_targets.py --keep figures --seconds 60    in pieces: repeat until done

A ratio is the fastest peer's time over ours, in float32 unless stated, through the public
functions. It needs the `peers` extra, and for word2vec gensim and Debian's dict-gcide.
The exit code is 1 for a miss, and 3 while rows are left to do.
"""

import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import msgspec
import numpy as np
from msgspec.structs import replace
from support import bench
from targets import one_thread, table
from targets.records import Figure, Row
from targets.rows import MESSAGE_OF, ROWS, Cases

from nd4py.core import ops
from nd4py.runner.describe.environment import describe_environment
from nd4py.runner.results import Result
from nd4py.runner.workers.worker import THREAD_VARIABLES


def matches(pattern: str, name: str) -> bool:
    return re.search(pattern, name) is not None


def through_bench(
    row: Row, wanted: Callable[[str], bool], threads: int, budget: float, peers: tuple[str, ...]
) -> list[Figure]:
    cases = {name: case for name, case in (row.cases or {}).items() if wanted(name)}
    peers = peers or row.peers
    if threads == 1:
        return timed(cases, threads, budget, peers)
    figures = {}
    for op in dict.fromkeys(case["op"] for case in cases.values()):
        own = {name: case for name, case in cases.items() if case["op"] == op}
        for figure in timed(own, threads, budget, [alone := f"{one_thread.__file__}:{op}"]):
            figures[figure.case] = replace(figure, gain=figure.ratios.get(alone), peers={})
    # A compute-bound row is asked for a gain only where the peers have it.
    contested = {
        name: cases[name]
        for name, one in figures.items()
        if row.holds_on_two or (row.is_compute_bound and (one.gain or 0) < table.GAIN)
    }
    for figure in timed(contested, threads, budget, peers):
        figures[figure.case].peers, figures[figure.case].ratios = figure.peers, figure.ratios
    return list(figures.values())


def timed(named: Cases, threads: int, budget: float, peers: Sequence[str]) -> list[Figure]:
    if not named:
        return []
    with tempfile.TemporaryDirectory() as folder:
        cases = [
            {"name": name, **case, "inputs": [as_input(each, folder) for each in case["inputs"]]}
            for name, case in named.items()
        ]
        suite = Path(folder, "targets.json")
        suite.write_text(json.dumps({"cases": cases}))
        versus = [word for peer in peers for word in ("--vs", peer)]
        report = bench(suite, *versus, "--threads", threads, "--budget", budget)
    return [as_figure(result, threads) for result in report.cases]


def as_input(entry: dict[str, Any], folder: str) -> dict[str, Any]:
    if (encoding := entry.get(MESSAGE_OF)) is None:
        return entry
    x = np.random.default_rng(0).uniform(-1, 1, encoding["inputs"][0]["shape"]).astype(np.float32)
    path = Path(folder, f"{len(os.listdir(folder))}.npy")
    np.save(path, getattr(ops, encoding["op"])(x, **encoding["args"], target="reference")[1])
    return {"file": str(path)}


def as_figure(result: Result, threads: int) -> Figure:
    if (own := result.own_timing) is None:
        why = result.failure.message if result.failure else result.reason
        return Figure(case=result.name, threads=threads, remark=f"{result.status}: {why}")
    wrong = [f"{name} is {why}" for name, why in result.gaps.items() if why.startswith("wrong")]
    return Figure(
        case=result.name,
        threads=threads,
        seconds=own.median,
        peers={name: result.timings[name].median for name in result.ratios},
        ratios={name: ratio.value for name, ratio in result.ratios.items()},
        share=own.share,
        remark="; ".join(wrong),
    )


def through_script(key: str, wanted: Callable[[str], bool], threads: int, budget: float) -> Any:
    """In a fresh process, as libraries size their pools when they load."""
    with (
        patch.dict(os.environ, dict.fromkeys(THREAD_VARIABLES, str(threads))),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(run_script, key, wanted, threads, budget).result()


def run_script(key: str, *arguments: Any) -> list[Figure]:
    from nd4py.runner.bench.machine.caches import steady_allocator

    steady_allocator()
    script = ROWS[key].script
    assert script is not None
    return list(script(*arguments))


def is_in_piece(pattern: str, piece: str, name: str) -> bool:
    return matches(pattern, name) and matches(piece, name)


def pieces(key: str, is_split: bool) -> Iterator[tuple[str, str]]:
    """Patterns that split a row into parts of well under a minute, each with its file's stem."""
    if is_split and key == "every-op":
        from nd4py.core.declare import all_ops

        yield from ((f"^{family}/", family) for family in sorted({op.family for op in all_ops()}))
    elif is_split and (names := list(ROWS[key].cases or ())):
        for start in range(0, len(names), 4):
            yield "|".join(f"^{re.escape(name)}$" for name in names[start : start + 4]), str(start)
    else:
        yield "", "all"


@click.command(help=__doc__)
@click.argument("keys", nargs=-1, type=click.Choice(list(ROWS)), metavar="[ROW]...")
@click.option("-k", "pattern", default="", help="Only the cases that this regex finds.")
@click.option("--vs", "peers", multiple=True, help="Only these peers.")
@click.option("--threads", default="1", type=click.Choice(["1", "1,2"]))
@click.option("--budget", default=1.0, help="The most seconds to sample one case for.")
@click.option("--keep", type=Path, help="Keep the figures in this folder, and reuse those there.")
@click.option("--seconds", default=float("inf"), help="With --keep: start nothing after this long.")
@click.option("--list", "only_list", is_flag=True, help="Show the rows and their cases.")
def main(
    keys: tuple[str, ...],
    pattern: str,
    peers: tuple[str, ...],
    threads: str,
    budget: float,
    keep: Path | None,
    seconds: float,
    only_list: bool,
) -> None:
    deadline, measured = time.monotonic() + seconds, []
    for key in keys or ROWS:
        row, figures = ROWS[key], []
        if only_list:
            print(f"{key}: {row.title}", *(row.cases or ()), sep="\n    ")
            continue
        for count in map(int, threads.split(",") if row.is_threaded else "1"):
            for piece, stem in pieces(key, keep is not None):
                saved = keep / f"{key}-{stem}-{count}.json" if keep else None
                if saved and saved.exists():
                    figures += msgspec.json.decode(saved.read_bytes(), type=list[Figure])
                    continue
                if time.monotonic() > deadline:
                    click.echo(f"Out of time at {key}: run it again to go on.", err=True)
                    raise SystemExit(3)
                wanted = partial(is_in_piece, pattern, piece)
                if row.script:
                    found = through_script(key, wanted, count, budget)
                else:
                    found = through_bench(row, wanted, count, budget, peers)
                if saved:
                    saved.parent.mkdir(parents=True, exist_ok=True)
                    saved.write_bytes(msgspec.json.encode(found))
                figures += found
        if figures:
            measured.append((row, figures))
            print(*table.details(row, figures), sep="\n", flush=True)
    if len(measured) > 1:
        machine = ", ".join(f"{key} {value}" for key, value in describe_environment().items())
        print("## Summary\n", *table.summary(measured), f"\n{machine}", sep="\n")
    raise SystemExit(any(table.count_misses(row, figures) for row, figures in measured))


if __name__ == "__main__":
    main()
