"""Runs the user's own build commands. The parent does so, before any kernel is loaded."""

import subprocess
from collections.abc import Iterable

from nd4py.runner.errors import UsageError
from nd4py.suites.model.case import Build, Case


def run_build(build: Build) -> None:
    """Raises `UsageError`, with all that the command printed, if it fails."""
    try:
        done = subprocess.run(
            build.command,
            shell=True,
            cwd=build.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"the build `{build.command}` cannot be run: {error}") from None
    if done.returncode:
        printed = done.stdout.decode(errors="replace")
        problem = f"the build `{build.command}` failed with status {done.returncode}"
        raise UsageError(f"{problem}:\n{printed.rstrip()}" if printed.strip() else problem)


def builds_of(cases: Iterable[Case]) -> list[Build]:
    """Each distinct build of the cases that will run, in their order."""
    return list(dict.fromkeys(case.build for case in cases if case.build and case.skip is None))


def run_builds(cases: Iterable[Case]) -> None:
    for build in builds_of(cases):
        run_build(build)
