"""A kernel that is right under another reading is told which, and no other kernel is."""

import re
import shlex

import pytest

from nd4py.core.declare import find_op

KERNELS = """
def tf32(x):
    return (np.ascontiguousarray(x).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)

def sample_variance(x):
    return np.float32(np.var(x.astype(np.float64), ddof=1))

def along(x, indices, axis):
    return np.take_along_axis(x, indices, axis)

def along_rows(x, indices):
    return np.take_along_axis(x, indices, 1)

def truncating_product(a, b):
    return tf32(a) @ tf32(b)

def flushing(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, 0, -x)

def lookup(ids, weight):
    return weight[ids]

def decode(q, k, v):
    k, v = (np.repeat(one, q.shape[1] // one.shape[1], 1) for one in (k, v))
    seen = np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], bool)
    scores = np.where(seen, q @ k.mT * q.shape[-1] ** -0.5, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)

def by_dim(x, dim, index):
    return np.take_along_axis(x, index, dim)

def slightly_large(a, b):
    return a @ b * np.float32(1.0003)

def variance_of_two_fewer(x):
    return np.float32(np.var(x.astype(np.float64), ddof=1 + (x.size > 4)))

def repeats_a_column(x, y):
    return x + np.resize(y, np.broadcast_shapes(x.shape, y.shape))
"""
WRAPPERS = """
import torch
import torch.nn.functional as F

def conv2d(x, w, bias=None):
    return F.conv2d(x, w, bias)

def batchnorm(x, mean, var):
    return F.batch_norm(x, mean, var)

def maxpool2d(x, kernel):
    return F.max_pool2d(x, kernel)
"""


def reading_of(case):
    hints = "\n".join(case["failure"].get("hints", []))
    return next(iter(re.findall(r"^With (.*?), this call", hints)), None)


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ("sample_variance --op reduce_variance", "--arg unbiased=true"),
        ("along --op gather --rank 2", "--op take_along_axis"),
        ("along_rows --op gather", "--op take_along_axis --arg axis=1"),
        ("truncating_product --op matmul --rank 2", "--precision tf32"),
        ("flushing --op neg", "--allow ftz"),
        ("lookup --op embedding", "--bind ids=indices --bind weight=table"),
        ("decode --op attention --arg causal=true", "--arg alignment=bottom_right"),
    ],
)
def test_the_reading_is_named_and_makes_the_check_pass(check, words, flags):
    ran = check(f"my.py:{words} -x", KERNELS)
    assert reading_of(ran.cases[0]) == flags
    assert flags in ran.text
    words = words.replace("--op gather", "") if "--op" in flags else words
    assert check(f"my.py:{words} {flags} --min-size 2", calls=30).code == 0


@pytest.mark.parametrize(
    "words",
    [
        "slightly_large --op matmul --rank 2",
        "variance_of_two_fewer --op reduce_variance",
        "repeats_a_column --op add",
    ],
)
def test_a_faulty_kernel_gets_no_reading_that_fits_only_its_smallest_call(check, words):
    ran = check(f"my.py:{words} -x", KERNELS)
    assert (ran.code, reading_of(ran.cases[0])) == (1, None)


@pytest.mark.slow
def test_plain_wrappers_of_pytorch_get_their_readings(command, tmp_path):
    pytest.importorskip("torch")
    wanted = {
        "conv2d": "--arg weight_format=oihw",
        "batchnorm": "--arg axis=1",
        "maxpool2d": "--arg kernel=2,2 --arg stride=2,2",
    }
    (tmp_path / "suite.yaml").write_text(
        "defaults: {pass_as: torch, domain: {calls: 400, budget: 600}}\ncases:\n"
        + "".join(f"- {{name: {op}, op: {op}, kernel: 'my.py:{op}'}}\n" for op in wanted)
    )
    cases = command("run suite.yaml", WRAPPERS).cases
    assert {case["op"]: reading_of(case) for case in cases} == wanted


@pytest.mark.parametrize("flags", ["", "-x"])
def test_a_run_names_the_reading_by_its_keys(command, tmp_path, monkeypatch, flags):
    monkeypatch.setattr("nd4py.runner.check.readings.in_runs._SECONDS", 600.0)
    monkeypatch.setattr("nd4py.runner.check.readings.in_runs._CHEAP_CASE_SECONDS", 600.0)
    (tmp_path / "suite.yaml").write_text("""
    defaults: {op: reduce_variance, inputs: [[1, 2, 4, 8, 9]]}
    cases:
      - {name: unbiased, kernel: 'my.py:sample_variance'}
      - {name: faulty, kernel: 'my.py:variance_of_two_fewer'}
    """)
    cases = command(["run", "suite.yaml", *shlex.split(flags)], KERNELS).cases
    assert list(map(reading_of, cases)) == ["`args: {unbiased: true}`", None][: len(cases)]
    assert {case["status"] for case in cases} == {"failed"}


def test_a_failure_says_what_the_name_means_elsewhere(check):
    ran = check("my.py:along --op gather --rank 2 -x", KERNELS)
    assert find_op("gather").elsewhere["gather"] in ran.text


def test_a_parameter_that_displaces_an_input_is_named(check):
    assert "bind dim=axis" in check("my.py:by_dim --op take_along_axis", KERNELS).text


def test_a_fixed_axis_leaves_out_the_ranks_that_lack_it(check):
    assert check("--op gather --arg axis=2 --target reference", calls=40).code == 0
