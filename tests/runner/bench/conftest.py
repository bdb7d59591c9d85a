import json
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from nd4py.cli.commands import nd4py


@dataclass
class Outcome:
    code: int
    text: str
    report: dict | None

    def __getitem__(self, name):
        (case,) = [case for case in self.report["cases"] if case["id"].partition("/")[2] == name]
        return case


class Project:
    """A user's folder, and the command run in it."""

    def __init__(self, folder: Path):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text) if isinstance(text, str) else json.dumps(text))

    def run(self, *words, save="report.json"):
        saved = self.folder / save
        saved.unlink(missing_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            patch.setenv("COLUMNS", "80")
            patch.delenv("GITHUB_ACTIONS", raising=False)
            done = CliRunner().invoke(nd4py, [*words, "--json", save], catch_exceptions=False)
        report = json.loads(saved.read_text()) if saved.exists() else None
        return Outcome(done.exit_code, done.output, report)

    def bench(self, *words, budget=0.02, **keys):
        return self.run("bench", *words, "--budget", str(budget), **keys)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For a module whose tests all read one run, as each run starts a worker."""
    return Project(tmp_path_factory.mktemp("project"))
