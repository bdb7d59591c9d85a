"""The example plugin, beside a package whose plugins are all broken."""

import os
import tomllib

import pytest

from tests.cli.run.cli import nd4py, run, write
from tests.support import ROOT

EXAMPLE = ROOT / "examples/plugin"
BROKEN = {
    "nd4py.ops": {"exits": "broken_exits", "clashes": "broken_clashes"},
    "nd4py.targets": {"absent": "no_such_module:Target", "wrong": "os:getcwd"},
    "nd4py.suites": {"lost": "broken_path:SUITE"},
}
MODULES = {
    "broken_exits.py": "raise SystemExit('no licence')",
    "broken_path.py": "SUITE = 'nowhere.yaml'",
    "broken_clashes.py": """
        from nd4py.core.declare import FLOAT, declare
        declare(abs, "exp", inputs={"x": FLOAT}, kernel=print)
    """,
}


def installed(name, groups):
    """The files by which an installer makes entry points known."""
    lines = [
        line
        for group, entries in groups.items()
        for line in (f"[{group}]", *map(" = ".join, entries.items()))
    ]
    return {
        f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n",
        f"{name}-1.dist-info/entry_points.txt": "\n".join(lines),
    }


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    write(site, installed("nd4py_example", groups) | installed("broken", BROKEN) | MODULES)
    folders = [str(site), str(EXAMPLE), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


@pytest.mark.parametrize("target", ["cpu", "loops"])
def test_its_suite_passes_with_its_op(tmp_path, env, target):
    outcome = run(tmp_path, "example", "--target", target, env=env)
    assert outcome.code == 0 and outcome.report["summary"]["passed"] == 5
    assert {case["target"] for case in outcome.report["cases"]} == {target}


def test_each_broken_plugin_is_named_once_and_the_rest_goes_on(tmp_path, env):
    outcome = nd4py(tmp_path, "list", "example", "--target", "loops", env=env)
    assert outcome.code == 0 and len(outcome.out.splitlines()) == 5
    for group, entries in BROKEN.items():
        for name in entries:
            assert outcome.err.count(f"the {group} plugin {name!r} of broken is broken") == 1
    assert "no licence" in outcome.err and "'exp' is declared twice" in outcome.err
