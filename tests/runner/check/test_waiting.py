"""Compilation costs neither budget nor timeout, and a hang is a fault however seldom it comes."""

import importlib.util
import shlex

import pytest

from nd4py.runner.check.executor import Executor
from nd4py.runner.check.generate.example import Recipe, build
from nd4py.runner.check.subject import Signature, subject_of
from nd4py.runner.settings import Settings
from nd4py.suites.model.case import Case, Domain

COMPILING = """
import os, time

built = set()

def in_memory(x, seconds):
    if x.shape not in built:
        built.add(x.shape)
        time.sleep(seconds)

def on_disk(x, seconds):
    if not os.path.exists(name := f"built {x.shape}"):
        open(name, "w").close()
        time.sleep(seconds)

def slow_at_first(x):
    in_memory(x, 1.5)
    return np.maximum(x, 0)

def always_slow(x):
    time.sleep(1.5)
    return np.maximum(x, 0)

def loses_nan(x):
    on_disk(x, 0.7)
    return np.fmax(x, 0)

def counted(x):
    on_disk(x, 0.1)
    return np.maximum(x, 0)
"""


def test_a_run_does_not_time_compilation_out(command, tmp_path):
    (tmp_path / "s.yaml").write_text("""
    defaults: {op: relu, inputs: [[-1, 2]], timeout: 0.7}
    cases:
      - {name: compiles, kernel: 'my.py:slow_at_first'}
      - {name: slow, kernel: 'my.py:always_slow'}
    """)
    compiles, slow = command("run s.yaml", COMPILING).cases
    assert compiles["status"] == "passed"
    assert compiles["compile_seconds"] > 1
    assert slow["failure"]["kind"] == "timeout"


@pytest.mark.slow
def test_a_benchmark_does_not_time_compilation_out(command):
    words = "--op relu --input 64 --timeout 0.7 --budget 0.05"
    (case,) = command(f"bench my.py:slow_at_first {words}", COMPILING).cases
    assert case["timings"]["my.py:slow_at_first"]["compile_seconds"] > 1
    assert command(f"bench my.py:always_slow {words}").cases[0]["failure"]["kind"] == "timeout"


@pytest.mark.slow
def test_compilation_does_not_end_a_search(command):
    ran = command(
        "check my.py:loses_nan --op relu --rank 1 --budget 0.5 --timeout 0.5 -x", COMPILING
    )
    assert ran.cases[0]["failure"]["kind"] == "mismatch"


def test_values_go_onto_shapes_that_are_paid_for(check, tmp_path, monkeypatch):
    # With twice the budget of 600 s, this leaves no time for compiling beyond the first round.
    monkeypatch.setattr("nd4py.runner.check.search.caller._COMPILING_SECONDS", -1200)
    ran = check("my.py:counted --op relu --rank 1", COMPILING, calls=300)
    assert ran.code == 0
    assert len(list(tmp_path.glob("built *"))) < 20


HANGING = """
import os, time

calls = iter(range(1, 10**6))

def now_and_then(x):
    time.sleep(600 * (next(calls) % 40 == 0))
    return np.maximum(x, 0)

def once(x):
    if next(calls) == 5 and not os.path.exists("stalled"):
        open("stalled", "w").close()
        time.sleep(600)
    return np.maximum(x, 0)

def once_and_loses_nan(x):
    return np.fmax(once(x), 0)
"""


@pytest.mark.slow
def test_a_hang_at_random_is_a_fault_with_a_case_that_shows_it(check, command):
    ran = check("my.py:now_and_then --op relu --timeout 0.3 --save found.yaml", HANGING)
    assert ran.cases[0]["failure"]["kind"] == "timeout"
    assert command(shlex.split(ran.findings[0]["saved"])[1:]).code == 1


@pytest.mark.slow
def test_a_timeout_that_does_not_recur_does_not_end_the_search(check, tmp_path, monkeypatch):
    monkeypatch.setattr("nd4py.runner.check.search.stalls._MOST_REPEATS", 100)
    ran = check("my.py:once --op relu --timeout 0.3", HANGING, calls=30)
    assert (ran.code, ran.cases[0]["coverage"]["calls"]) == (0, 30)
    assert "once, and never when" in ran.text
    (tmp_path / "stalled").unlink()
    ran = check("my.py:once_and_loses_nan --op relu --timeout 0.3 -x")
    assert ran.cases[0]["failure"]["kind"] == "mismatch"


@pytest.mark.parametrize(("given", "due"), [(None, 5), (60, 60), (61, 61)])
def test_a_timeout_holds_even_where_it_equals_the_default(given, due):
    subject = subject_of(Case(name="", op="relu"), Domain(), Signature(frozenset()))
    example = build(subject, Recipe(subject.dtypes[0]))
    assert Executor(subject, None, Settings(timeout=given)).timeout_for(example) == due


def test_a_repeat_spells_the_flags_that_the_project_sets_otherwise(command, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.nd4py]\nseed = 5\ntarget = 'numpy'\n")
    (tmp_path / "s.yaml").write_text("cases: [{name: a, op: relu, inputs: [[1]]}]\n")
    ran = command("run s.yaml --seed 0 --timeout 60")
    assert ran.cases[0]["repro"].endswith("--target numpy --seed 0 --timeout 60")


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_torch_compile_stays_compiled_and_off_the_clock(command, tmp_path):
    source = """
    import time, torch

    def backend(graph, inputs):
        time.sleep(0.1)
        return lambda x: (x.relu() + 1,)

    compiled = torch.compile(lambda x: x.relu(), backend=backend, dynamic=False)

    def relu(x):
        return compiled(x)
    """
    (tmp_path / "s.yaml").write_text("""
    cases:
      - name: a
        op: relu
        kernel: my.py:relu
        pass_as: torch
        matrix: {n: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11]}
        inputs: [{shape: [$n], fill: 1}]
    """)
    cases = command("run s.yaml -j 1", source).cases
    assert [case["failure"]["kind"] for case in cases] == ["mismatch"] * 10
    assert min(case["compile_seconds"] for case in cases) >= 0.1
