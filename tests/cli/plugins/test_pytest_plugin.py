import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import pytest

from tests.cli.run.cli import PATIENCE, environment, write
from tests.reports.samples import HOSTILE, HOSTILE_SUITE, KERNELS, SUITE
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
PLUGIN = PROJECT["entry-points"]["pytest11"]["nd4py"]
SMALL = "cases: [{name: a, op: exp, inputs: [[1]]}]"


def run_pytest(folder, *words):
    """Its output, and for each test the tags of what happened to it."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", PLUGIN, "-q", "--junit-xml=r.xml", *words],
        cwd=folder,
        env=environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"),
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
    )
    assert "Traceback" not in done.stdout + done.stderr and "INTERNALERROR" not in done.stdout
    cases = ElementTree.parse(folder / "r.xml").iter("testcase")
    return done.stdout, {case.get("name"): "".join(e.tag for e in case) for case in cases}


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, {"live.nd4py.yaml": SUITE, "kernels.py": KERNELS})
    return tmp_path


def test_each_case_is_an_item_and_the_failures_are_remembered(folder):
    output, outcomes = run_pytest(folder)
    assert "4 failed, 4 passed, 1 skipped, 1 xfailed" in output
    assert "output 0 at [0, 16] is 0.0" in output and "live.nd4py.yaml:4" in output
    assert "nd4py run live.nd4py.yaml --id 'live/tail[order=c,width=20]'" in output
    failed = {name: outcome for name, outcome in outcomes.items() if outcome == "failure"}
    assert run_pytest(folder, "--lf")[1] == failed


@pytest.mark.slow
def test_xdist_and_keywords(folder):
    pytest.importorskip("xdist")
    _, outcomes = run_pytest(folder, "-p", "xdist.plugin", "-n", "2", "-k", "softmax and not 16")
    assert sorted(outcomes.values()) == ["", "", "failure", "failure"]


def test_a_crash_fails_one_item(tmp_path):
    cases = "[{name: a, kernel: k.py:crash}, {name: b, kernel: numpy:exp}]"
    suite = f"defaults: {{op: exp, inputs: [[1]]}}\ncases: {cases}"
    write(tmp_path, {"s.nd4py.yml": suite, "k.py": "import os\ndef crash(x): os.abort()"})
    assert run_pytest(tmp_path)[1] == {"a": "failure", "b": ""}


@pytest.mark.slow
def test_settings_come_from_the_project_and_then_from_flags(folder):
    write(folder, {"pyproject.toml": "[tool.nd4py]\ntarget = 'reference'\nseed = 3"})
    output, _ = run_pytest(folder, "live.nd4py.yaml::nan", "--nd4py-seed", "4")
    assert "--id live/nan --target reference --seed 4" in output
    assert "did you mean 'cpu'" in run_pytest(folder, "--nd4py-target", "cpuu")[0]


@pytest.mark.slow
def test_which_files_are_suites(tmp_path):
    names = ["a.nd4py.yaml", "test_b.yml", "named.yaml", "other.yaml"]
    write(tmp_path, {**dict.fromkeys(names, SMALL), "test_api.yaml": "cases: [{url: /}]"})
    output, _ = run_pytest(tmp_path, "--collect-only")
    assert [word for word in output.split() if "::" in word] == ["a.nd4py.yaml::a", "test_b.yml::a"]
    assert "1 test collected" in run_pytest(tmp_path, "--collect-only", "named.yaml")[0]
    assert "4 tests" in run_pytest(tmp_path, "--collect-only", "-o", "nd4py_files=[ano]*.yaml")[0]


def test_an_invalid_suite_is_a_collection_error(tmp_path):
    write(tmp_path, {"s.nd4py.yaml": SMALL.replace("op", "opp")})
    output, outcomes = run_pytest(tmp_path)
    assert "s.nd4py.yaml:1: opp: unknown key" in output and list(outcomes.values()) == ["error"]


def test_hostile_names_are_items_too(tmp_path):
    write(tmp_path, {"s.nd4py.json": HOSTILE_SUITE, "kernels.py": KERNELS})
    output, outcomes = run_pytest(tmp_path, "-ra")
    assert len(outcomes) == 2 * len(HOSTILE)
    assert "\x1b" not in output and "\n::" not in output


def test_a_package_named_like_one_of_our_folders_is_not_rewritten(tmp_path):
    folders = ["cli", "core", "reports", "runner", "suites"]
    files = {
        "pytest.ini": "[pytest]\naddopts = -p as_for_a_wheel",
        "as_for_a_wheel.py": f"import pytest\npytest.register_assert_rewrite(*{folders})",
        "core/__init__.py": "assert True",
        "test_it.py": "import core\ndef test_core(): assert '@pytest_ar' not in vars(core)",
    }
    write(tmp_path, files)
    assert run_pytest(tmp_path)[1] == {"test_core": ""}


def test_another_project_imports_nothing_more(tmp_path):
    test = f"""
    import sys
    def test_imports():
        heavy = {{m for m in sys.modules if m.split(".")[0] in ("nd4py", "numpy", "yaml", "click")}}
        assert heavy == {{"nd4py", "nd4py.cli", "{PLUGIN}"}}
    """
    write(tmp_path, {"test_it.py": test, "test_data.json": "{}", "config.yaml": SMALL})
    assert run_pytest(tmp_path)[1] == {"test_imports": ""}
