"""`--kernel OP=FILE.py:FUNC` on `run` and `bench`."""

import shlex
import shutil

import pytest

from tests.cli.run.cli import nd4py, run, write

SUITE = """
    cases:
      - name: norm
        op: rms_norm
        weight: 61
        matrix: {n: [1, 5]}
        args: {epsilon: 0.01}
        inputs: [{shape: [$n, 24], random: normal}, {shape: [24], random: normal}]
      - {name: down, op: softmax, iargs: [0], inputs: [{shape: [4, 6], random: normal}]}
      - {name: refused, op: softmax, iargs: [7], inputs: [{shape: [4, 6]}], raises: true}
      - {name: gate, op: relu, inplace: [0], inputs: [{shape: [33], random: normal}]}
"""
KERNELS = """
    import numpy as np

    def norm(x, gain, eps):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gain

    def no_gain(x, gain, epsilon):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)

    def on_tensors(x, gain, epsilon):
        return x * x.pow(2).mean(-1, keepdim=True).add(epsilon).rsqrt() * gain

    def softmax(x, axis):
        return np.exp(x) / np.exp(x).sum(axis, keepdims=True)

    def last_axis(x):
        return softmax(x, -1)

    def relu(x):
        return np.maximum(x, 0)
"""
RELU = "void relu(float *x, float *y, long n) { while (n--) y[n] = x[n] > 0 ? x[n] : 0; }"


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, {"model.yaml": SUITE, "fast.py": KERNELS, "relu.c": RELU})
    return tmp_path


def with_kernels(folder, *kernels, more=()):
    flags = [word for kernel in kernels for word in ("--kernel", kernel)]
    return run(folder, "model.yaml", "--target", "reference", *flags, *more)


def failed(outcome):
    return [name for name, case in outcome.cases.items() if case["status"] != "passed"]


def test_a_fault_fails_the_cases_of_its_op_alone_and_the_repeat_keeps_the_kernel(folder):
    outcome = with_kernels(folder, "rms_norm=fast.py:no_gain", "relu=fast.py:relu")
    assert (outcome.code, failed(outcome)) == (1, ["norm[n=1]", "norm[n=5]"])
    assert nd4py(folder, *shlex.split(outcome.cases["norm[n=5]"]["repro"])[1:]).code == 1


def test_nd4js_arguments_reach_the_kernel_by_name_and_refusals_stay_the_targets(folder):
    assert failed(with_kernels(folder, "softmax=fast.py:softmax")) == []
    assert failed(with_kernels(folder, "softmax=fast.py:last_axis")) == ["down"]


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_each_language_takes_its_own_flags(folder):
    more = ("--bind", "eps=epsilon", "--call", "x, out, x.size")
    outcome = with_kernels(folder, "rms_norm=fast.py:norm", "relu=relu.c:relu", more=more)
    assert (outcome.code, len(outcome.report["notes"])) == (0, 2)


@pytest.mark.slow
def test_pytorch_code_gets_tensors_unless_the_flag_says_otherwise(folder):
    pytest.importorskip("torch")
    kernel = "rms_norm=fast.py:on_tensors"
    outcome = with_kernels(folder, kernel)
    assert outcome.code == 0 and "gets tensors" in outcome.report["notes"][0]
    assert with_kernels(folder, kernel, more=("--pass-as", "numpy")).code == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--kernel gelu=fast.py:relu", "--kernel gelu: no case calls it"),
        ("--kernel rmsnorm=fast.py:norm", "did you mean 'rms_norm'"),
        ("--kernel fast.py:norm", "is not OP=FILE.py:FUNC"),
        ("--kernel relu=gone.py:relu", "there is no file gone.py"),
        ("--kernel relu=fast.py:rellu", "did you mean 'relu'"),
        ("--kernel relu=relu.c:relu", "`call` is missing"),
        ("--kernel relu=fast.py:relu --kernel relu=fast.py:norm", "gives relu two"),
        ("--pass-as torch", "--pass-as goes with --kernel"),
    ],
)
def test_a_kernel_that_would_not_run_is_refused(folder, words, message):
    outcome = nd4py(folder, "run", "model.yaml", *words.split())
    assert outcome.code == 2 and message in outcome.err


@pytest.mark.slow
def test_bench_times_the_kernel_beside_the_target_and_says_what_it_saves(folder):
    flags = "--target numpy --kernel rms_norm=fast.py:norm --bind eps=epsilon --budget 0.05"
    outcome = nd4py(folder, "bench", "model.yaml", "--id", "model/norm[n=5]", *flags.split())
    assert outcome.code == 0
    assert "Where the time of model goes" in outcome.out and "fast.py:norm would" in outcome.out
