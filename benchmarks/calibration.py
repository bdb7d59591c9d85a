"""Counts the gate's false alarms and catches, beside pytest-benchmark's on the same kernels.

\b
    python benchmarks/calibration.py                        the whole table
    python benchmarks/calibration.py --tool against-torch --load idle --runs 20
    python benchmarks/calibration.py --keep runs.jsonl --seconds 75     in pieces: repeat until done

Every run has fresh processes and each tool's default settings, and allows 5% more time. It times a
kernel that is unchanged, and one that does a tenth more of the same work. A run of `--against` is
one suite with two cases of each, at sizes that change from run to run. The load is a process on one
core that computes and copies memory in random bursts of 5 to 300 ms.

The rows take turns, and each tally is printed as it grows. The exit code is 3 while runs are left.
"""

import json
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import numpy as np
from msgspec import to_builtins
from support import bench

ALLOWED_PERCENT = 5
PASSES = {"unchanged": 10, "slower": 11}
KERNEL = """
import numpy as np

def softmax(x, out, passes={passes}):
    for _ in range(passes):
        np.subtract(x, x.max(-1, keepdims=True), out=out)
        np.exp(out, out=out)
        out /= out.sum(-1, keepdims=True)
"""
PYTEST_FILE = """
import numpy as np, pytest, slower, unchanged

@pytest.mark.parametrize("kernel", [unchanged, slower], ids=["unchanged", "slower"])
def test(benchmark, kernel):
    x = np.random.default_rng(0).standard_normal((16, 1024), np.float32)
    benchmark(kernel.softmax, x, np.empty_like(x))
"""
CASE = ("kernel.py:softmax", "--op", "softmax", "--input", "16,1024")
# In each, `unchanged` makes 10 passes, and `slower` as many as the revision says.
SUITE_KERNELS = {
    "numpy": """
import numpy as np

def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
""",
    "torch": """
import torch

def rms_norm(x, weight):
    variance = x.pow(2).mean(-1, keepdim=True)
    normal = x * torch.rsqrt(variance + 1e-5)
    return normal * weight
""",
    "c": """
#include <stdint.h>

__attribute__((noinline)) static void add(const float *x, const float *y, float *out, int64_t n) {
    for (int64_t i = 0; i < n; i++) out[i] = x[i] + y[i];
}
""",
}
PYTHON_PASSES = """
def {name}({inputs}):
    for _ in range({passes} - 1):
        {op}({inputs})
    return {op}({inputs})
"""
C_PASSES = """
void {name}(const float *x, const float *y, float *out, int64_t n) {{
    for (int pass = 0; pass < {passes}; pass++) add(x, y, out, n);
}}
"""
SUITE_KEYS = {
    "numpy": {"op": "softmax"},
    "torch": {"op": "rms_norm", "pass_as": "torch"},
    "c": {"op": "add", "call": "x, y, out, x.size", "cflags": "-O3"},
}
ROWS = (16, 64, 128, 256)
"""Of 1,024 floats. With their temporaries, the arrays lie on both sides of the L2 cache's size."""
LOADS = ("idle", "bursty")


class Run(NamedTuple):
    gate: str
    kernel: str
    failed: bool
    seconds: float
    ratio: dict | None = None
    """For `--keep`, to see afterwards why a verdict was wrong."""


def gated(kernel: str, *flags: str) -> Run:
    """It leaves its report as `KERNEL.json`."""
    Path("kernel.py").write_text(Path(f"{kernel}.py").read_text())
    started = time.perf_counter()
    seed = random.getrandbits(31)
    report = bench(
        *CASE, *flags, "--fail-slower", ALLOWED_PERCENT, "--seed", seed, keep=f"{kernel}.json"
    )
    (case,) = report.cases
    assert case.ratios, case
    return Run(f"nd4py {flags[0]}", kernel, case.is_bad, time.perf_counter() - started)


def with_vs() -> list[Run]:
    return [gated(kernel, "--vs", "unchanged.py:softmax") for kernel in PASSES]


def with_against(library: str) -> list[Run]:
    file = Path("suite_kernels.c" if library == "c" else "suite_kernels.py")
    if not file.exists():
        file.write_text(source_of(library, dict.fromkeys(PASSES, PASSES["unchanged"])))
        git("add", file.name)
        git("commit", "-qm", "Add the kernels")
        file.write_text(source_of(library, PASSES))
    cases = [
        {"name": f"{name} {rows}", "kernel": f"{file}:{name}", "inputs": inputs_of(library, rows)}
        for name in PASSES
        for rows in random.sample(ROWS, 2)
    ]
    Path("suite.json").write_text(json.dumps({"defaults": SUITE_KEYS[library], "cases": cases}))
    flags = ("--against", "HEAD", "--fail-slower", ALLOWED_PERCENT)
    started = time.perf_counter()
    report = bench("suite.json", *flags, "--seed", random.getrandbits(31))
    assert all(case.ratios for case in report.cases), report.cases
    rest = time.perf_counter() - started - sum(case.seconds for case in report.cases)
    gate = f"nd4py --against, {library}"
    return [
        Run(
            gate,
            case.name.split()[0],
            case.is_bad,
            case.seconds + rest / len(cases),
            {"case": case.name, **to_builtins(case.ratios["HEAD"])},
        )
        for case in report.cases
    ]


def source_of(library: str, passes: dict[str, int]) -> str:
    keys = {"op": SUITE_KEYS[library]["op"], "inputs": "x, weight" if library == "torch" else "x"}
    template = C_PASSES if library == "c" else PYTHON_PASSES
    functions = (template.format(name=name, passes=n, **keys) for name, n in passes.items())
    return SUITE_KERNELS[library] + "".join(functions)


def inputs_of(library: str, rows: int) -> list[dict]:
    others = {"numpy": [], "torch": [[1024]], "c": [[rows, 1024]]}[library]
    return [{"shape": shape, "random": "normal"} for shape in ([rows, 1024], *others)]


def with_baseline() -> list[Run]:
    """The last run of the unchanged kernel is the baseline of the next two."""
    if not Path("baseline.json").exists():
        bench("unchanged.py:softmax", *CASE[1:], keep="baseline.json")
    runs = [gated(kernel, "--baseline", "baseline.json") for kernel in PASSES]
    Path("unchanged.json").replace("baseline.json")
    return runs


def with_pytest() -> list[Run]:
    """One process times both kernels. Its figures for the unchanged one are the next baseline."""
    if not Path("saved.json").exists():
        run_pytest()
    fields = ("median", "min")
    limits = [f"{field}:{ALLOWED_PERCENT}%" for field in fields]
    started = time.perf_counter()
    printed = run_pytest("--benchmark-compare=./saved.json", "--benchmark-compare-fail", *limits)
    assert "Comparing against" in printed, printed
    seconds = (time.perf_counter() - started) / len(PASSES)
    failures = re.findall(r"test\[(\w+)\].* - Field '(\w+)' has failed", printed)
    return [
        Run(f"pytest-benchmark {field}:5%", kernel, (kernel, field) in failures, seconds)
        for field in fields
        for kernel in PASSES
    ]


def run_pytest(*flags: str) -> str:
    command = [sys.executable, "-m", "pytest", "-p", "pytest_benchmark.plugin", "test_kernels.py"]
    quick = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [*command, "--benchmark-json=latest.json", *flags],
        env=os.environ | quick,
        text=True,
        capture_output=True,
    )
    latest = json.loads(Path("latest.json").read_text())
    unchanged, slower = latest["benchmarks"]
    slower["stats"] = unchanged["stats"]
    Path("saved.json").write_text(json.dumps(latest))
    return done.stdout + done.stderr


TOOLS: dict[str, Callable[[], list[Run]]] = {
    "vs": with_vs,
    **{f"against-{library}": partial(with_against, library) for library in SUITE_KERNELS},
    "baseline": with_baseline,
    "pytest": with_pytest,
}


def git(*words: str) -> None:
    author = ["-c", "user.name=calibration", "-c", "user.email=calibration@example.org"]
    subprocess.run(["git", *author, *words], check=True)


def make_project(folder: Path) -> None:
    folder.mkdir()
    for name, passes in PASSES.items():
        (folder / f"{name}.py").write_text(KERNEL.format(passes=passes))
    (folder / "test_kernels.py").write_text(PYTEST_FILE)
    git("init", "-q", str(folder))


@contextmanager
def bursty_load() -> Iterator[None]:
    process = multiprocessing.Process(target=load_one_core, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def load_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    cells = np.ones((16, 1 << 20), np.float32)
    while True:
        end = time.monotonic() + random.uniform(0.005, 0.3)
        while time.monotonic() < end:
            source, target = random.sample(list(cells), 2)
            np.sqrt(source, out=target)
        time.sleep(random.uniform(0.005, 0.3))


def table_rows(trials: list[dict]) -> Iterator[str]:
    groups: dict[tuple[str, str], list[list[Run]]] = {}
    for trial in trials:
        runs = list(map(Run._make, trial["runs"]))
        for gate in dict.fromkeys(run.gate for run in runs):
            groups.setdefault((gate, trial["load"]), []).append([r for r in runs if r.gate == gate])
    for (gate, load), commands in sorted(groups.items()):
        runs = [run for command in commands for run in command]
        counts = [[run.failed for run in runs if run.kernel == kernel] for kernel in PASSES]
        tallies = " | ".join(f"{sum(failed)} of {len(failed)}" for failed in counts)
        seconds = [run.seconds for run in runs]
        times = f"{median(seconds):.1f} | {max(seconds):.1f}"
        yield f"| `{gate}` | {load} | {len(commands)} | {tallies} | {times} |"


@click.command(help=__doc__)
@click.option("--runs", default=100, help="For each tool and load.")
@click.option("--tool", "tools", multiple=True, default=list(TOOLS), type=click.Choice(list(TOOLS)))
@click.option("--load", "loads", multiple=True, default=LOADS, type=click.Choice(LOADS))
@click.option("--keep", type=Path, help="Add the runs to this file, and count those in it.")
@click.option("--seconds", default=float("inf"), help="Start no run after this long.")
def main(
    runs: int, tools: tuple[str, ...], loads: tuple[str, ...], keep: Path | None, seconds: float
) -> None:
    keep = keep and keep.resolve()
    trials = list(map(json.loads, keep.read_text().splitlines())) if keep and keep.exists() else []
    deadline = time.monotonic() + seconds

    def done(tool: str, load: str) -> list[dict]:
        return [each for each in trials if (each["tool"], each["load"]) == (tool, load)]

    rows = [(tool, load) for load in loads for tool in tools]
    with tempfile.TemporaryDirectory() as scratch:
        for tool, load in rows:
            make_project(Path(scratch, f"{tool}-{load}"))
        while time.monotonic() < deadline:
            tool, load = min(rows, key=lambda row: len(done(*row)))
            if len(done(tool, load)) >= runs:
                break
            machine = bursty_load() if load == "bursty" else nullcontext()
            with chdir(Path(scratch, f"{tool}-{load}")), machine:
                trials.append({"tool": tool, "load": load, "runs": TOOLS[tool]()})
            if keep:
                with keep.open("a") as file:
                    print(json.dumps(trials[-1]), file=file)
            print(*table_rows(done(tool, load)), sep="\n", file=sys.stderr, flush=True)
    print("| Gate | Machine | Runs | False alarms | Caught | Seconds a case, median | Longest |")
    print("| --- " * 7 + "|", *table_rows(trials), sep="\n")
    raise SystemExit(0 if all(len(done(*row)) >= runs for row in rows) else 3)


if __name__ == "__main__":
    main()
