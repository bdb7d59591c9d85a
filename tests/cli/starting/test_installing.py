import re
import shlex
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from nd4py.core import installing
from tests.cli.run.cli import PATIENCE, environment, write
from tests.support import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
# What Windows lacks is taken away after the standard library and pytest have chosen their ways.
AS_ON_WINDOWS = """
import asyncio, signal, sys
def pretend():
    sys.platform = "win32"
    sys.modules["fcntl"] = sys.modules["resource"] = None
    del signal.SIGHUP, signal.SIGALRM, signal.setitimer
"""


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("has_pip", [True, False])
def test_the_command_adds_the_extras_packages_to_this_python(extra, has_pip, monkeypatch):
    monkeypatch.setattr(installing, "find_spec", lambda name: has_pip)
    monkeypatch.setattr(sys, "executable", "/my env/python")
    words = shlex.split(installing.install_command(extra))
    pip, uv = [sys.executable, "-m", "pip", "install"], ["uv", "pip", "install", "--python"]
    installer = pip if has_pip else [*uv, sys.executable]
    assert words[: len(installer)] == installer
    assert set(map(Requirement, words[len(installer) :])) == set(map(Requirement, EXTRAS[extra]))


def test_a_package_is_asked_for_as_it_is():
    assert shlex.split(installing.install_command("cupy[ctk]"))[-1] == "cupy[ctk]"


def test_nothing_tells_users_to_install_us_by_name():
    folders = ("cli", "core", "docs", "reports", "runner", "suites")
    files = [file for name in folders for file in (ROOT / name).rglob("*.[pm][yd]")]
    by_name = re.compile(r"pip install ['\"]?nd4py")
    assert len(files) > 100
    assert [f for f in [*files, ROOT / "README.md"] if by_name.search(f.read_text("utf-8"))] == []


def on_windows(folder, script):
    options = {"cwd": folder, "env": environment(), "timeout": PATIENCE}
    command = [sys.executable, "-c", AS_ON_WINDOWS + script]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_on_windows_a_command_says_to_use_wsl(tmp_path):
    done = on_windows(tmp_path, "pretend(); from nd4py.cli.main import main; main()")
    assert done.returncode == 2 and "WSL" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("module", ["nd4py.core.ops", "nd4py.runner.testing"])
def test_on_windows_an_import_says_to_use_wsl(tmp_path, module):
    done = on_windows(tmp_path, f"import numpy; pretend(); import {module}")
    assert re.match("ImportError: .*WSL", done.stderr.splitlines()[-1])


def test_on_windows_pytest_skips_suites_and_runs_the_rest(tmp_path):
    suite = "cases: [{op: relu, inputs: [[1.0]]}]"
    files = {"a.nd4py.yaml": suite, "test_b.yaml": suite, "test_c.py": "def test(): assert 1"}
    write(tmp_path, {**files, "conftest.py": "from __main__ import pretend; pretend()"})
    words = ["-rs", "-p", "no:nd4py", "-p", "nd4py.cli.pytest_plugin"]
    done = on_windows(tmp_path, f"import pytest; sys.exit(pytest.main({words}))")
    assert done.returncode == 0 and "1 passed, 1 skipped" in done.stdout and "WSL" in done.stdout
