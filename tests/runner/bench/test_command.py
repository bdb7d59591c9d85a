"""The flags of `nd4py bench`, and what a timed case reports."""

import json
import shlex
import subprocess
import sys

import pytest

from nd4py.core.declare import all_ops, find_op
from nd4py.suites.load.loading import load_suites
from tests.support import some

KERNELS = """
import os
import numpy as np

seen = set()

def softmax(x, dim):
    weights = np.exp(x - x.max(dim, keepdims=True))
    return weights / weights.sum(dim, keepdims=True)

def hungry(x):
    ballast = np.ones(20_000_000, np.uint8)
    return -x * ballast[0]

def telling(x):
    if x.ctypes.data not in seen:  # A slow kernel gets fewer buffers.
        seen.add(x.ctypes.data)
        with open(f"threads-{os.environ['OPENBLAS_NUM_THREADS']}", "w") as file:
            print(len(seen), file=file)
    return -x

def half_of(x):
    return x / 2
"""


@pytest.fixture(scope="module")
def kernels(shared_project):
    shared_project.write("my.py", KERNELS)
    return shared_project


def test_a_kernel_needs_no_file(kernels):
    words = "my.py:softmax --op softmax --input 64,100 --bind dim=axis --arg axis=0"
    peers = "--vs numpy --vs reference --benchmark-action action.json"
    done = kernels.bench(*words.split(), *peers.split())
    case = done["softmax 64,100 axis=0"]
    assert (done.code, done.report["kind"]) == (0, "bench")
    assert list(case["timings"]) == ["my.py:softmax", "numpy", "reference"]
    assert list(case["ratios"]) == ["numpy", "reference"]
    for timing in some(case["timings"].values()):
        assert min(timing["samples"]) * 0.999 <= timing["low"] <= timing["median"] <= timing["high"]
        assert timing["gbps"] == pytest.approx(2 * 64 * 100 * 4 / timing["median"] / 1e9)
        assert timing["share"] > 0
    assert len({len(timing["samples"]) for timing in case["timings"].values()}) == 1
    assert shlex.split(case["repro"])[2:6] == words.split()[:4]
    assert ".json" not in case["repro"]
    assert max(map(len, done.text.splitlines())) <= 80
    (entry,) = json.loads((kernels.folder / "action.json").read_text())
    assert (entry["name"], entry["unit"]) == (case["id"], "ns")
    assert entry["value"] == pytest.approx(case["timings"]["my.py:softmax"]["median"] * 1e9)


@pytest.mark.parametrize(
    ("words", "message"),
    [("my.py:lost", "has no 'lost'"), ("my.py:half_of --vs my.py", "as in my.py:FUNC")],
)
def test_a_misspelt_kernel_never_reads_as_a_regression(kernels, words, message):
    done = kernels.bench(*words.split(), "--op", "neg", "--input", "9")
    assert (done.code, message in done.text) == (2, True), done.text


def test_a_library_that_rounds_to_half_precision_is_marked_where_that_is_forbidden(kernels):
    pytest.importorskip("torch")
    words = ["--target", "reference", "--op", "attention", "--vs", "torch"]
    words += ["--input", "float16:1,2,16,16"] * 3
    (lenient,) = kernels.bench(*words).report["cases"]
    assert "torch" in lenient["ratios"]
    (strict,) = kernels.bench(*words, "--precision", "strict").report["cases"]
    if "outside_bound" not in strict["timings"]["torch"]:
        pytest.skip("this build of PyTorch computes attention in float32 throughout")
    assert "outside_bound" not in lenient["timings"]["torch"]
    assert strict["timings"]["torch"]["error"] > strict["timings"]["reference"]["error"]


def test_threads_are_an_axis_and_cold_rotates_buffers(kernels):
    done = kernels.bench(
        "my.py:telling", "--op", "neg", "--input", "99", "--threads", "1,2", "--cold"
    )
    for threads in (1, 2):
        workload = done[f"neg 99[threads={threads}]"]["workload"]
        assert (workload["threads"], workload["cold"]) == (threads, True)
        assert int((kernels.folder / f"threads-{threads}").read_text()) > 10


def test_a_suite_of_all_kinds(kernels):
    x = {"shape": [1000], "random": "normal"}
    cases = [
        {"name": "hungry", "op": "neg", "kernel": "my.py:hungry", "inputs": [x]},
        {"name": "lacking", "op": "erf", "inputs": [x]},
        {"name": "own", "kernel": "my.py:half_of", "reference": "my.py:half_of", "inputs": [x]},
        {"name": "refused", "op": "matmul", "inputs": [x, [1, 2]], "raises": True},
        {"name": "mutating", "op": "encode_threshold", "inputs": [x], "args": {"threshold": 2}},
    ]
    kernels.write("all.json", {"cases": cases})
    done = kernels.bench("all.json", "--vs", "numpy", "--target", "reference")
    assert done.code == 0, done.text
    assert 20e6 < done["hungry"]["workload"]["peak_bytes"] < 25e6
    assert done["hungry"]["timings"]["numpy"]["peak_bytes"] < 5e6
    assert done["lacking"]["gaps"] == {"numpy": "the library has no erf"}
    assert "the library has no erf" in done.text
    assert list(done["own"]["timings"]) == ["my.py:half_of"]
    assert done["refused"]["status"] == "skipped"
    assert list(done["mutating"]["ratios"]) == ["numpy"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--fail-slower 5", "needs something to compare with"),
        ("--fail-unsure", "needs something to compare with"),
        ("--vs numpy --fail-slower -1", "not a percentage"),
        ("-j 2", "one at a time"),
        ("--threads 0", "not a count"),
        ("--vs nunpy", "did you mean 'numpy'"),
        ("--vs my.py:absent", "absent"),
        ("--arg axis=0", "--arg goes with --op"),
        ("my.py:softmax", "--op, --like or --reference"),
        ("--op softmax", "give an --input"),
        ("--op softmax --input m,4", "every size as a number"),
        ("--op softmax --input 4 --input 4", "one --input for each"),
        ("--op softmax --input 4 --arg axis=3", "axis"),
        ("--op softmax --input 1000000,1000000", "--input"),
        ("--op matmul --input 2,3 --input 4,2", "matmul"),
        ("--op embedding --input 9,4 --input 5", "give their range"),
        ("--op exp --input 4 --inplace 1", "--inplace"),
        ("nlp --op exp --input 4", "use -k"),
        ("my.py:a my.py:b --op exp --input 4", "--vs my.py:b"),
    ],
)
def test_wrong_usage(kernels, words, message):
    done = kernels.bench(*words.split())
    assert (done.code, done.report) == (2, None)
    assert message in " ".join(done.text.split())


def test_a_peer_that_cannot_be_loaded_is_wrong_usage(project, monkeypatch):
    project.write("shadow/torch.py", "raise ImportError('not here')")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "shadow"), prepend=":")
    monkeypatch.syspath_prepend(project.folder / "shadow")
    done = project.bench("--op", "exp", "--input", "4", "--vs", "torch")
    assert done.code == 2
    assert "pip install" in " ".join(done.text.split()) and "'torch>=" in done.text


def test_the_built_in_suite_has_three_sizes_of_every_family():
    cases = load_suites(["bench"])
    assert {find_op(case.op).family for case in cases} == {op.family for op in all_ops()}
    assert len(cases) == 3 * len({case.name for case in cases})


@pytest.mark.exhaustive
def test_the_built_in_suite_passes(project):
    done = project.bench("--vs", "numpy")
    assert done.code == 0, done.text
    assert all(case["timings"] for case in some(done.report["cases"]))
    assert "wrong (" not in done.text


def test_an_interrupt_keeps_the_cases_that_were_timed(project):
    stopping = """
        import os, signal, time

        def stop(x):
            os.kill(int(os.environ["PARENT"]), signal.SIGINT)
            time.sleep(60)
        """
    project.write("k.py", stopping)
    exp = {"op": "exp", "inputs": [[1.0, 2.0]]}
    cases = [
        {"name": "first", "kernel": "numpy:exp", **exp},
        {"name": "second", "kernel": "k.py:stop", **exp},
    ]
    project.write("s.json", {"cases": cases})
    script = "import os, nd4py.cli.main as m; os.environ['PARENT'] = str(os.getpid()); m.main()"
    command = [sys.executable, "-c", script, "bench", "s.json", "--json", "-"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["interrupted"], report["not_run"]) == (130, True, 1)
    assert report["cases"][0]["timings"]
