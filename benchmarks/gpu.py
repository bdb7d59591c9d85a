"""Holds the `cuda` target to all of its goals on a real GPU, and writes a report.

\b
    python benchmarks/gpu.py                     everything
    python benchmarks/gpu.py bandwidth gemm      only those stages

The stages are kernels, suites, sanitizer, bandwidth, threshold and gemm. The sanitizer stage needs
compute-sanitizer, and the first and the last two a CUDA build of PyTorch. Nothing is downloaded.
The exit code is 1 for a miss or for a goal that could not be measured, and 2 without a GPU.
"""

import json
import multiprocessing
import re
import subprocess
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import gpu_speed
from gpu_speed import Outcome

from nd4py.core.backends.cuda.availability import find_sanitizer
from nd4py.runner.describe.environment import describe_environment
from nd4py.runner.errors import Unavailable
from nd4py.runner.results import Report, read_report
from nd4py.runner.targets.registry import find_target

STAGES = ("kernels", "suites", "sanitizer", *gpu_speed.STAGES)
ND4PY = (sys.executable, "-m", "nd4py.cli.main")
RUN = (*ND4PY, "run", "--target", "cuda")
EXAMPLES = Path(__file__).parents[1] / "examples"
FAULTS = Path(__file__).with_name("gpu_faults")
USERS_KERNELS = {"short": "replayed", "on_a_side_stream": "launched", "half_written": "unwritten"}
VERDICTS = {True: "met", False: "MISSED", None: "NOT MEASURED"}


def report_of(path: Path, *command: object) -> Report:
    path.unlink(missing_ok=True)
    subprocess.run([*map(str, command), "--json", path], check=False)
    return read_report(path)


def kernels(folder: Path) -> Iterator[Outcome]:
    """What users' kernels rely on: their arrays, the poisoned pool, and the timing."""
    path = folder / "kernels.json"
    yield from passes(report_of(path, *RUN, EXAMPLES / "triton", EXAMPLES / "numba_cuda"))
    one_relu = "--op", "relu", "--input", "4096", "--pass-as", "torch", "--target", "cuda"
    for name, goal in USERS_KERNELS.items():
        (case,) = report_of(path, *ND4PY, "bench", f"{FAULTS}/tensors.py:{name}", *one_relu).cases
        found = case.failure.kind if case.failure else case.reason
        if case.own_timing:
            found = "replayed" if case.own_timing.replayed else "launched"
        yield Outcome(name, str(found), goal, found == goal)


def suites(folder: Path) -> Iterator[Outcome]:
    return passes(report_of(folder / "suites.json", *RUN))


def passes(report: Report) -> Iterator[Outcome]:
    for suite in dict.fromkeys(case.suite for case in report.cases):
        statuses = [case.status for case in report.cases if case.suite == suite]
        counts = ", ".join(f"{statuses.count(one)} {one}" for one in dict.fromkeys(statuses))
        is_met = "passed" in statuses and {"failed", "error"}.isdisjoint(statuses)
        yield Outcome(suite, counts, "none fails", is_met and not report.not_run)


def sanitizer(folder: Path) -> Iterator[Outcome]:
    """Finding nothing counts only if the same command finds a fault that was put in a worker."""
    program = find_sanitizer()
    for tool in ("memcheck", "racecheck"):
        if program is None:
            yield Outcome(tool, "compute-sanitizer is not installed: see nd4py doctor", "clean")
            continue
        log = folder / f"{tool}-planted.log"
        findings, _ = sanitize(program, tool, log, FAULTS / f"{tool}.yaml")
        if not findings:
            yield Outcome(tool, f"it did not find a planted fault ({log.name})", "clean")
            continue
        log = folder / f"{tool}.log"
        findings, status = sanitize(program, tool, log)
        said = "no summary" if findings is None else f"{findings} findings"
        is_clean = None if findings is None else findings == status == 0
        yield Outcome(tool, f"{said}, exit code {status} ({log.name})", "clean", is_clean)


def sanitize(program: str, tool: str, log: Path, *files: Path) -> tuple[int | None, int]:
    """The number of findings, unless the tool broke off, and its exit code."""
    # The bindings ask the driver for every function there is, which counts as errors.
    options = f"--tool {tool} --target-processes all --report-api-errors no --error-exitcode 9"
    with log.open("w") as output:
        command = [program, *options.split(), *RUN, *files, "--timeout", "600"]
        status = subprocess.run(command, stdout=output, stderr=output, check=False).returncode
    counts = re.findall(r"SUMMARY: (\d+)", log.read_text(errors="replace"))
    return sum(map(int, counts)) if counts else None, status


def timed(stage: str, elements: int) -> list[Outcome]:
    """What was measured before an error is kept."""
    outcomes: list[Outcome] = []
    try:
        outcomes.extend(gpu_speed.STAGES[stage](elements))
    except Exception as error:
        outcomes.append(broken_off(stage, error))
    return outcomes


def broken_off(stage: str, error: Exception) -> Outcome:
    traceback.print_exception(error)
    return Outcome(stage, " ".join(f"{type(error).__name__}: {error}".split()), "")


def describe_gpu() -> dict[str, object]:
    return find_target("cuda").probe()


def in_a_new_process(function, *args):  # type: ignore[no-untyped-def]
    """A fault leaves a process without its GPU, and would cost the later stages."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def run_stage(stage: str, folder: Path, elements: int) -> list[Outcome]:
    outcomes: list[Outcome] = []
    try:
        if stage in gpu_speed.STAGES:
            return in_a_new_process(timed, stage, elements)
        outcomes.extend(
            {"kernels": kernels, "suites": suites, "sanitizer": sanitizer}[stage](folder)
        )
    except Exception as error:
        outcomes.append(broken_off(stage, error))
    return outcomes


def as_markdown(environment: dict[str, object], stages: dict[str, list[Outcome]]) -> str:
    facts = ", ".join(f"{name} {value}" for name, value in environment.items())
    lines = [f"# nd4py on {environment['device']}", "", facts]
    for stage, outcomes in stages.items():
        lines += ["", f"## {stage}", "", "| What | Measured | Goal | |", "| --- " * 4 + "|"]
        lines += [
            f"| {one.what} | {one.measured} | {one.goal} | {VERDICTS[one.is_met]} |"
            for one in outcomes
        ]
    return "\n".join(lines) + "\n"


@click.command(help=__doc__)
@click.argument("stages", nargs=-1, type=click.Choice(STAGES), metavar="[STAGE...]")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="gpu-report",
    show_default=True,
    help="The folder for report.md, report.json and the logs.",
)
@click.option(
    "--size",
    type=click.IntRange(14, 30),
    default=28,
    show_default=True,
    help="A timed array has 2**SIZE elements. It should be far larger than the L2 cache.",
)
def main(stages: tuple[str, ...], out: Path, size: int) -> None:
    try:
        environment = {**in_a_new_process(describe_gpu), **describe_environment()}
    except Unavailable as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    out.mkdir(parents=True, exist_ok=True)
    found: dict[str, list[Outcome]] = {}
    for stage in stages or STAGES:
        click.echo(f"{stage}...", err=True)
        found[stage] = run_stage(stage, out, 2**size)
        plain = {name: [one._asdict() for one in outcomes] for name, outcomes in found.items()}
        (out / "report.json").write_text(json.dumps({"environment": environment, **plain}))
        (out / "report.md").write_text(as_markdown(environment, found))
    click.echo(as_markdown(environment, found))
    sys.exit(0 if all(one.is_met for outcomes in found.values() for one in outcomes) else 1)


if __name__ == "__main__":
    main()
