"""Runs the user's own build commands. The parent does so, before any kernel is loaded."""

import os
import subprocess
from collections.abc import Iterable

from nd4py.runner.errors import CaseError, UsageError
from nd4py.runner.targets.native.compiling import compiled
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Build, Case
from nd4py.suites.validate.rules import calls_of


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


def run_builds(cases: Iterable[Case], done: Build | None = None) -> None:
    """Runs their builds and compiles their sources, so that no case starts if one fails."""
    cases = [case for case in cases if case.skip is None]
    _refuse_rival_builds(cases)
    for build in builds_of(cases):
        if build != done:
            run_build(build)
    calls = (call for case in cases for _, call in calls_of(case) if call.call)
    for source, cflags in dict.fromkeys((Address.parse(c.kernel or ""), c.cflags) for c in calls):
        try:
            if source.is_compiled and os.path.isfile(source.source):
                compiled(source.source, cflags)
        except CaseError as error:
            raise UsageError(str(error)) from None


def _refuse_rival_builds(cases: Iterable[Case]) -> None:
    """All builds run first, so of two that make one library only the last would be tested."""
    builds: dict[str, Build] = {}
    for case in cases:
        for _, call in calls_of(case):
            address = Address.parse(call.kernel or "")
            if case.build and address.is_library:
                path = os.path.abspath(os.path.join(os.path.dirname(case.file), address.source))
                if (other := builds.setdefault(path, case.build)).command != case.build.command:
                    raise UsageError(
                        f"{address.short.source} is built by both `{other.command}` and "
                        f"`{case.build.command}`: give each build a library of its own"
                    )
