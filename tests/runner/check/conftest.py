import json
import textwrap
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from nd4py.cli.commands import nd4py


class Ran(NamedTuple):
    code: int
    text: str
    """With its whitespace collapsed, so that wrapping does not matter."""
    cases: list

    @property
    def findings(self):
        return self.cases[0].get("findings", [])

    @property
    def why(self):
        return " ".join(self.findings[0].get("explanation", ()))


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs nd4py in an empty folder, with `source` as the file my.py."""
    monkeypatch.chdir(tmp_path)

    def run(words, source=None):
        if source:
            (tmp_path / "my.py").write_text("import numpy as np\n" + textwrap.dedent(source))
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        words = words.split() if isinstance(words, str) else words
        done = CliRunner().invoke(nd4py, [*words, "--json", str(report)], catch_exceptions=False)
        cases = json.loads(report.read_text())["cases"] if report.exists() else []
        return Ran(done.exit_code, " ".join(done.output.split()), cases)

    return run


@pytest.fixture
def check(command):
    """`nd4py check`, ended by its count of calls, so that a slow machine tries the same ones."""

    def run(words, source=None, calls=400):
        return command(f"check {words} --calls {calls} --budget 600", source)

    return run
