"""The flags, the exit codes and `[tool.nd4py]`."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

from tests.cli.run.cli import COMMAND, environment, nd4py, run, write
from tests.support import some

KERNELS = """
    import numpy as np

    def relu(x):
        print("noise on standard output")
        return np.maximum(x, 0)

    def wrong(x):
        return x + 1
"""
SUITE = """
    defaults: {op: relu, kernel: "k.py:relu", inputs: [{shape: [2, 3], random: normal}]}
    cases:
      - {name: first, tags: [quick]}
      - {name: "it's (wrong)", kernel: "k.py:wrong", tags: [quick, broken]}
      - {name: grid, matrix: {n: [1, 2, 3, 4]}, inputs: [{shape: [$n], fill: 1}]}
      - {name: later, skip: not today}
"""
WRONG = "it's (wrong)"


@pytest.fixture
def project(tmp_path):
    write(tmp_path, {"k.py": KERNELS, "s.yaml": SUITE})
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "names", "code"),
    [
        (["-k", "n=2"], ["grid[n=2]"], 0),
        (["--id", "s/first", "--id", "s/grid"], ["first"], 0),
        (["--tag", "quick", "--exclude-tag", "broken"], ["first"], 0),
        (["-x"], ["first", WRONG], 1),
        (["-k", "later"], ["later"], 5),
        (["-k", "nothing"], [], 5),
    ],
)
def test_selection_and_exit_code(project, flags, names, code):
    outcome = run(project, "suite", "s.yaml", *flags)
    assert (list(outcome.cases), outcome.code) == (names, code)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "nlpp"], "did you mean 'nlp'?"),
        (["run", "s.yaml", "--target", "cpuu"], "did you mean 'cpu'?"),
        (["run", "s.yaml", "--shard", "0/2"], "I from 1 to N"),
        (["run", "s.yaml", "--timeout", "nan"], "positive number"),
        (["run", "s.yaml", "--json", "no/such.json"], "folder does not exist"),
        (["run", "s.yaml", "--json", "r", "--junit", "./r"], "same place"),
        (["run", "s.yaml", "--dump", "k.py/inside"], "cannot be written"),
        (["s.yaml"], "nd4py run s.yaml"),
    ],
)
def test_wrong_usage_is_refused_before_anything_runs(project, words, message):
    outcome = nd4py(project, *words)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_the_report_has_the_fixed_fields_and_a_command_that_repeats_a_failure(project):
    report = run(project, "s.yaml", "--seed", 7).report
    assert (report["format"], report["kind"], report["seed"]) == (1, "run", 7)
    fixed = {"id", "suite", "op", "target", "params", "status", "seconds", "compile_seconds"}
    assert all(fixed | {"repro"} <= set(case) for case in some(report["cases"]))
    assert report["cases"][2]["params"] == {"n": 1}

    failed = report["cases"][1]
    again = run(project, *shlex.split(failed["repro"])[2:]).cases
    assert list(again) == [WRONG]
    assert again[WRONG]["failure"] == failed["failure"]
    assert run(project, "s.yaml").cases[WRONG]["failure"]["got"] != failed["failure"]["got"]


def test_last_failed_keeps_a_failure_until_it_passes(project):
    options = {"env": {"ND4PY_CACHE_DIR": str(project / "cache")}}
    run(project, "s.yaml", **options)
    run(project, "s.yaml", "-k", "first", **options)
    write(project, {"k.py": KERNELS.replace("x + 1", "relu(x)")})
    outcome = run(project, "--last-failed", **options)
    assert (list(outcome.cases), outcome.code) == ([WRONG], 0)
    outcome = nd4py(project, "run", "s.yaml", "--last-failed", **options)
    assert outcome.code == 5
    assert "none failed" in outcome.out


def test_a_sample_follows_the_seed(project):
    def sample(seed):
        flags = ("--sample", 3, "--seed", seed, "--target", "reference")
        return list(run(project, "layouts", "-k", "padding", *flags).cases)

    first = sample(1)
    assert len(first) == 3
    assert first == sample(1) != sample(2)


def test_dump_saves_inputs_outputs_and_references_under_safe_names(project):
    run(project, "s.yaml", "--tag", "broken", "--dump", "dump")
    files = {path.name.split(".")[1]: path for path in (project / "dump").iterdir()}
    assert all(shlex.quote(path.name) == path.name for path in files.values())
    given = np.load(files["input0"])
    np.testing.assert_array_equal(np.load(files["output0"]), given + 1)
    np.testing.assert_array_equal(np.load(files["reference0"]), np.maximum(given, 0))
    assert json.loads(files["graph"].read_text())["inputs"][0]["strides"] == [3, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_pyproject_counts_in_any_unicode_encoding(project, encoding):
    (project / "pyproject.toml").write_text("[tool.nd4py]\r\nsuites = ['gone']", encoding=encoding)
    assert "gone: no such suite" in nd4py(project, "validate").err


def test_pyproject_gives_defaults_that_flags_override(project):
    table = """
        [tool.nd4py]
        suites = ["s.yaml"]
        seed = 3
        tag = ["quick"]
        [tool.nd4py.run]
        junit = "junit.xml"
    """
    write(project, {"pyproject.toml": table, "deep/er": ""})
    outcome = run(project / "deep", "--seed", 4)
    assert (list(outcome.cases), outcome.report["seed"]) == (["first", WRONG], 4)
    assert (project / "junit.xml").is_file()


@pytest.mark.parametrize(
    ("line", "message"),
    [("sede = 1", "did you mean 'seed'?"), ("jobs = 0", "jobs:"), ("seed = ", "line 2")],
)
def test_a_fault_in_pyproject_is_named(project, line, message):
    write(project, {"pyproject.toml": f"[tool.nd4py]\n{line}\n"})
    outcome = nd4py(project, "run")
    assert outcome.code == 2
    assert "pyproject.toml" in outcome.err and message in outcome.err


@pytest.mark.parametrize(
    ("typed", "offer"), [("ru", "run"), ("run lay", "layouts"), ("run --target ref", "reference")]
)
def test_shell_completion(project, typed, offer):
    words = {"COMP_WORDS": f"nd4py {typed}", "COMP_CWORD": str(len(typed.split()))}
    outcome = nd4py(project, env={"_ND4PY_COMPLETE": "bash_complete", **words})
    assert outcome.out.split() == [f"plain,{offer}"]


@pytest.mark.parametrize("words", ["--help", "list", "run layouts --sample 1"])
def test_the_parent_never_imports_numba(project, words):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *words.split()]
    done = subprocess.run(command, cwd=project, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0
    assert " click" in done.stderr and " numba" not in done.stderr


def test_every_command_has_help_with_examples():
    from click.testing import CliRunner

    from nd4py.cli.commands import nd4py as group

    for name in some(group.list_commands(None)):
        assert f"  nd4py {name}" in CliRunner().invoke(group, [name, "--help"]).output
