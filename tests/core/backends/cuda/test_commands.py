"""The two targets, users' GPU kernels and `doctor`, through the command line."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from nd4py.core.backends.cuda import availability
from tests.cli.run.cli import nd4py, run
from tests.core.backends.cuda.devices import needs, points
from tests.support import ROOT, some

_EITHER = pytest.mark.parametrize("target", points(name="device"))
_KERNELS = Path(__file__).with_name("user_kernels.py")
_BROKEN_LAUNCH = """
import sys
from nd4py.core.import_hooks import AfterImport

def launch(*_, **__):
    raise AttributeError("no row_stack")

def spoil(module):
    module.Simulator.launch = launch

sys.meta_path.insert(0, AfterImport({"nd4py.core.backends.cuda.simulator": spoil}))
"""


@pytest.mark.slow
@needs("cuda-sim")
@pytest.mark.parametrize("sample", [150, pytest.param(10**6, marks=pytest.mark.exhaustive)])
def test_the_simulator_passes_cases_of_all_five_suites(tmp_path, sample):
    outcome = run(tmp_path, "--target", "cuda-sim", "--sample", sample, "-j", 1)
    cases = outcome.report["cases"]
    assert outcome.code == 0
    passed = {case["suite"] for case in cases if case["status"] == "passed"}
    assert passed == {"data-types", "declarable-ops", "nlp", "variables", "layouts"}
    [reason] = {case["reason"] for case in cases if case["status"] == "skipped"}
    assert "size cap of 32768 elements" in reason


def _verdicts(folder, target, names):
    array = {"shape": [3, 40], "random": "normal", "padding": {"upper": [0, 5]}}
    shared = {"op": "relu", "pass_as": "numba", "inputs": [array], "outputs": [{"order": "f"}]}
    cases = [
        {"name": str(number), "kernel": f"{_KERNELS}:{name}", **shared}
        for number, name in enumerate(names)
    ]
    (folder / "mine.json").write_text(json.dumps({"cases": cases}))
    report = run(folder, "mine.json", "--target", target, "-j", 1).report
    return [case.get("failure", {}).get("kind", case["status"]) for case in report["cases"]]


@pytest.mark.slow
@needs("cuda-sim")
def test_simulated_user_kernels_meet_poison_and_guards(tmp_path):
    names = "sound", "returning", "short", "overlong", "mutating", "sound"
    wanted = ["passed", "passed", "unwritten", "exception", "mutated-input", "passed"]
    assert _verdicts(tmp_path, "cuda-sim", names) == wanted


@needs("cuda")
def test_a_fault_costs_one_case_on_gpu(tmp_path):
    wanted = {
        "short": "unwritten",
        "overlong": "overrun",
        "mutating": "mutated-input",
        "wild": "crash",
        "returning": "passed",
        "wild_and_waiting": "crash",
        "wild_and_raising": "crash",
        "sound": "passed",
    }
    assert dict(zip(wanted, _verdicts(tmp_path, "cuda", wanted), strict=True)) == wanted


@_EITHER
def test_the_numba_example_passes(target):
    outcome = run(ROOT, "examples/numba_cuda", "--target", target)
    assert {case["status"] for case in outcome.report["cases"]} == {"passed"}


@_EITHER
@pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="Triton is absent")
def test_the_triton_example_passes(target):
    outcome = run(ROOT, "examples/triton", "--target", target)
    assert {case["status"] for case in outcome.report["cases"]} == {"passed"}


@pytest.mark.slow
@needs("cuda-sim")
@pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="Triton is absent")
def test_no_kernel_is_blamed_for_tritons_interpreter(tmp_path):
    def case(kernel, op, *shapes, dtype="bfloat16", **more):
        inputs = [{"shape": shape, "dtype": dtype, "random": "normal"} for shape in shapes]
        address = f"{_KERNELS.with_name('triton_kernels.py')}:{kernel}"
        return {"name": f"{kernel} as {op}", "kernel": address, "op": op, "inputs": inputs, **more}

    cases = [
        (case("square", "square", [200], precision="strict"), "passed"),
        (case("relu", "relu", [200]), "passed"),
        (case("to_bfloat16", "cast", [200], dtype="float32", args={"dtype": "bfloat16"}), "passed"),
        (case("matmul", "matmul", [16, 16], [16, 16]), "passed"),
        (case("square", "cube", [200]), "failed"),
        (case("tanh", "tanh", [200], dtype="float32"), "skipped"),
        (case("identity_by_atomics", "identity", [16]), "skipped"),
    ]
    suite = {"defaults": {"pass_as": "torch"}, "cases": [one for one, _ in cases]}
    (tmp_path / "mine.json").write_text(json.dumps(suite))
    outcome = run(tmp_path, "mine.json", "--target", "cuda-sim", "-j", 1)
    assert [one["status"] for one in outcome.report["cases"]] == [one for _, one in cases]
    assert "has no libdevice.tanh" in outcome.report["cases"][5]["reason"]


@needs("cuda-sim")
def test_a_numba_cuda_that_cannot_launch_gets_no_tick(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(_BROKEN_LAUNCH)
    variables = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    outcome = nd4py(tmp_path, "run", "--target", "cuda-sim", env=variables)
    assert (outcome.code, outcome.out) == (2, "")
    assert "cannot compile and launch a kernel (AttributeError: no row_stack)" in outcome.err


@pytest.mark.skipif(not availability.why_unavailable("cuda"), reason="there is a GPU")
def test_without_a_gpu_there_is_one_sentence(tmp_path):
    outcome = nd4py(tmp_path, "run", "--target", "cuda")
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err == f"Error: {availability.why_unavailable('cuda')}\n"


class _Driver:
    def __init__(self, status=0, count=1, version=12040):
        self.cuInit = lambda flags: status
        self.cuDeviceGetCount = lambda into: setattr(into._obj, "value", count) or 0
        self.cuDriverGetVersion = lambda into: setattr(into._obj, "value", version)


@pytest.mark.parametrize(
    ("driver", "words"),
    [
        (_Driver(status=100), "needs a GPU"),
        (_Driver(count=0), "needs a GPU"),
        (_Driver(status=803), "gave error 803"),
        (_Driver(version=11080), "CUDA 12 or later, not CUDA 11"),
    ],
)
def test_the_sentence_says_what_is_missing(driver, words, monkeypatch):
    monkeypatch.setattr(availability.ctypes, "CDLL", lambda name: driver)
    assert words in availability.why_no_gpu()


@pytest.mark.parametrize("target", ["cuda", "cuda-sim"])
def test_without_the_extra_the_sentence_installs_it(target, monkeypatch):
    monkeypatch.setattr(availability, "find_spec", lambda name: None)
    assert "numba-cuda[cu1" in availability.why_unavailable(target).partition("pip install")[2]


def test_doctor_describes_the_machine(tmp_path):
    variables = {"ND4PY_CACHE_DIR": str(tmp_path / "kept"), "ND4PY_THREADS": "1"}
    outcome = nd4py(tmp_path, "doctor", "--json", "found.json", env=variables)
    found = json.loads((tmp_path / "found.json").read_text())
    assert outcome.code == 0
    assert found["machine"]["threads"] == 1
    assert found["cache"] == {"folder": str(tmp_path / "kept"), "bytes": 0, "writable": True}
    assert found["targets"]["cpu"]["available"]
    assert found["targets"]["cuda"].get("reason") == availability.why_unavailable("cuda")
    for name, state in some(found["peers"].items()):
        assert name in outcome.out
        if not find_spec(name):
            assert not state["available"]
            assert state["reason"].rpartition(": ")[2] in outcome.out
