"""Lets pytest collect suite files.

Every pytest in the environment imports this module, so the rest of nd4py waits for a suite.
"""

import json
import sys
from pathlib import Path
from typing import NoReturn

import pytest

from nd4py.cli import USE_WSL

_SUFFIXES = (".yaml", ".yml", ".json")
_FOLDERS = {"cli", "core", "reports", "runner", "suites"}


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    _spare_namesakes(pluginmanager)
    group = parser.getgroup("nd4py", "nd4py suites (defaults come from [tool.nd4py])")
    group.addoption("--nd4py-target", metavar="NAME", help="whose kernels run (default: cpu)")
    group.addoption("--nd4py-seed", metavar="N", help="seeds the random inputs (default: 0)")
    group.addoption("--nd4py-timeout", metavar="SECONDS", help="for one call of a kernel")
    parser.addini(
        "nd4py_files",
        "glob patterns of the files that are nd4py suites",
        type="args",
        default=[f"*.nd4py{suffix}" for suffix in _SUFFIXES],
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "nd4py: a case of an nd4py suite")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() not in _SUFFIXES or not _is_suite(file_path, parent):
        return None
    if sys.platform == "win32":
        return _SkippedOnWindows.from_parent(parent, path=file_path)
    from nd4py.cli.pytest_plugin.items import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)


class _SkippedOnWindows(pytest.File):
    def collect(self) -> NoReturn:
        pytest.skip(USE_WSL)


def _spare_namesakes(manager: pytest.PytestPluginManager) -> None:
    """Pytest rewrites the asserts in a plugin's packages, and takes `nd4py/` for a source folder.

    It would so rewrite a user's own `core` or `cli`, whose kernels Numba could then not compile.
    """
    marked: set[str] = getattr(manager.rewrite_hook, "_must_rewrite", set())
    if marked >= _FOLDERS:
        marked -= _FOLDERS


def _is_suite(path: Path, parent: pytest.Collector) -> bool:
    if any(map(path.match, parent.config.getini("nd4py_files"))):
        return True
    if sys.platform == "win32":  # Our parser cannot be imported there.
        return False
    # Other plugins keep their tests under these names too, so the content decides.
    if not (path.name.startswith("test_") or parent.session.isinitpath(path)):
        return False
    data = path.read_bytes()
    if "cases" not in data.decode(json.detect_encoding(data), errors="replace"):
        return False  # This spares other projects the import of a parser.
    from nd4py.suites.load.recognition import has_cases

    return has_cases(path)
