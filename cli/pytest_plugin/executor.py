"""The worker that runs the cases of one pytest process."""

import os
from functools import cached_property

import pytest

from nd4py.cli.commands import nd4py
from nd4py.cli.config import defaults_for
from nd4py.cli.subcommands import run
from nd4py.runner.check.readings.in_runs import add_readings
from nd4py.runner.errors import Unavailable
from nd4py.runner.execute.isolated import new_worker, probe_target
from nd4py.runner.execute.verdicts import repeat_command
from nd4py.runner.results import Result
from nd4py.runner.scheduling.local import LocalLane
from nd4py.runner.settings import Settings
from nd4py.runner.targets.native.builds import run_build
from nd4py.runner.targets.registry import find_target
from nd4py.runner.workers.worker import threads_for
from nd4py.suites.model.case import Build, Case

_FLAGS = ("target", "seed", "timeout")


class Executor:
    def __init__(self, config: pytest.Config) -> None:
        self.settings = _settings(config)
        self._config = config
        self._latest_build: Build | None = None

    @cached_property
    def unavailable(self) -> str | None:
        """Why the target cannot run anything here, if it cannot."""
        try:
            probe_target(self._lane.worker, self.settings)
        except Unavailable as error:
            return str(error)
        return None

    def run(self, case: Case) -> Result:
        if case.build and case.build != self._latest_build:
            self._lane.worker.close()  # It may hold a library of the last build.
            run_build(case.build)
            self._latest_build = case.build
        (result,) = self._lane.run([case])
        result.repro = result.repro or repeat_command(case, self.settings)
        add_readings(self._lane.worker, [(case, result)], self.settings)
        return result

    @cached_property
    def _lane(self) -> LocalLane:
        processes = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
        lane = LocalLane(new_worker(self.settings, threads_for(processes)), self.settings)
        self._config.add_cleanup(lane.close)
        return lane


_EXECUTOR = pytest.StashKey[Executor]()


def executor_of(config: pytest.Config) -> Executor:
    if _EXECUTOR not in config.stash:
        config.stash[_EXECUTOR] = Executor(config)
    return config.stash[_EXECUTOR]


def _settings(config: pytest.Config) -> Settings:
    """What `nd4py run` would make of the same flags, with its defaults and its refusals."""
    given = {flag: config.getoption(f"nd4py_{flag}") for flag in _FLAGS}
    words = [f"--{flag}={value}" for flag, value in given.items() if value is not None]
    group = nd4py.make_context("nd4py", ["run"])
    defaults = defaults_for("run", lambda name: nd4py.get_command(group, name))
    values = run.command.make_context("run", words, default_map=defaults).params
    find_target(values["target"])
    return Settings(**{flag: values[flag] for flag in _FLAGS}, configured=frozenset(defaults))
