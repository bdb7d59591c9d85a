"""Runs the real command, in a process of its own."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import psutil

COMMAND = [sys.executable, "-m", "nd4py.cli.main"]
PATIENCE = 300
_AMBIENT = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "NO_COLOR", "FORCE_COLOR", "COLUMNS")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out, parse_constant=_refuse)

    @property
    def cases(self):
        """By id, less the suite's name."""
        return {case["id"].partition("/")[2]: case for case in self.report["cases"]}


def environment(**variables):
    return {**{k: v for k, v in os.environ.items() if k not in _AMBIENT}, **variables}


def start(folder, *words, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen(
        [*COMMAND, *map(str, words)],
        cwd=folder,
        env=environment(**(env or {})),
        stdin=subprocess.DEVNULL,
        encoding="utf-8",
        **options,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert "Traceback (most recent call last)" not in (err or ""), err
    return Outcome(process.returncode, out, err)


def nd4py(folder, *words, **options):
    return finish(start(folder, *words, **options))


def run(folder, *words, **options):
    """`nd4py run`, with the JSON report on standard output."""
    return nd4py(folder, "run", *words, "--json", "-", **options)


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")


def verdicts(report):
    """All that must not depend on how the cases were spread."""
    return [
        (case["id"], case["status"], case.get("failure", {}).get("message"), case["repro"])
        for case in report["cases"]
    ]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")
