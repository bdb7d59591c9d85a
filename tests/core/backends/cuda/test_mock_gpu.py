"""Without a GPU, the tests that need one run on the mock driver."""

import platform
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from nd4py.core.backends.cuda.availability import why_no_gpu
from tests.cli.run.cli import environment
from tests.core.backends.cuda import mock_gpu
from tests.core.backends.cuda.devices import needs
from tests.support import ROOT

pytestmark = [
    needs("cuda-sim"),
    pytest.mark.skipif(not why_no_gpu(), reason="there is a real GPU"),
    pytest.mark.skipif(
        platform.system() != "Linux" or not shutil.which("gcc"), reason="it needs Linux and gcc"
    ),
]
_RACE = """
import os, sys
import numpy as np
from numba import cuda

@cuda.jit
def reverse(x):
    staged = cuda.shared.array(64, np.float32)
    staged[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    x[cuda.threadIdx.x] = staged[63 - cuda.threadIdx.x]

try:
    reverse[1, 64](np.zeros(64, np.float32))
except Exception as error:
    print(error, file=sys.stderr, flush=True)
    os._exit(1)  # Finalisers would call the mock, which is Python, after Python has ended.
"""
# The mock's memory is the host's, so PyTorch's CPU build can stand in for its CUDA build.
_STAGES_WITH_TORCH = """
import ctypes, sys, torch
from tests.core.backends.cuda.mock_gpu import driver

def as_tensor(array, device):
    start = driver._host_address(array.__cuda_array_interface__["data"][0], array.size)
    return torch.frombuffer((ctypes.c_char * array.size).from_address(start), dtype=torch.uint8)

torch.as_tensor, torch.cuda.is_available = as_tensor, lambda: True
sys.path.append("benchmarks")
import gpu_speed

gpu_speed.WARM_UP_SECONDS, gpu_speed.ROUNDS = 0, 1
for stage in ("threshold", "gemm"):
    print(*gpu_speed.STAGES[stage](2**14))
"""
# As where only PyTorch is installed. Its allocator is played by one block of the mock's memory.
_WITHOUT_NUMBA_CUDA = """
import ctypes, sys, torch
from tests.core.backends.cuda.mock_gpu import driver
from nd4py.core.backends.cuda.arrays import empty
from nd4py.runner.errors import Unavailable
from nd4py.runner.execute.case import run_case
from nd4py.runner.settings import Settings
from nd4py.runner.targets.registry import find_target
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case

sys.modules["numba_cuda"] = sys.modules["cuda"] = None

def as_tensor(array, device=None):
    start = driver._host_address(array.__cuda_array_interface__["data"][0], array.size)
    return torch.frombuffer((ctypes.c_char * array.size).from_address(start), dtype=torch.uint8)

assert "needs the cuda" in find_target("cuda").probe()["no_kernels"]
block = empty(find_target("cuda").memory.device, (256,), "uint8")
pool = {"address": block.address, "segment_pool_id": (0, 0)}
torch.cuda.memory_snapshot = lambda: [{**pool, "blocks": [{"size": 256, "state": "inactive"}]}]
torch.as_tensor, torch.cuda.is_available, torch.cuda.init = as_tensor, lambda: True, lambda: None
torch.empty = lambda *_, **__: as_tensor(block).view(torch.float32)

def pooled(x):
    return torch.neg(x, out=torch.empty())

def stale(x):
    return torch.empty()

def off_by(ulps):
    return lambda x, y: ((x / y).view(torch.int32) + ulps).view(torch.float32)

approximate, wrong = off_by(2), off_by(12)
sys.modules["kernels"] = sys.modules["__main__"]

def verdict(kernel, op, count=1):
    inputs = (ArraySpec(shape=(64,), random="normal"),) * count
    named = {"kernel": f"kernels:{kernel}", "pass_as": "torch"} if kernel else {}
    case = Case(name="a", op=op, inputs=inputs, **named)
    result = run_case(case, Settings(target="cuda"))
    return result.failure.kind if result.failure else result.status

print(verdict("pooled", "neg"), verdict("stale", "neg"))
print(verdict("approximate", "divide", 2), verdict("wrong", "divide", 2))
try:
    verdict(None, "neg")
except Unavailable:
    print("unavailable")
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    variables = environment(**mock_gpu.environment(tmp_path_factory.mktemp("cache")))

    def run(*words):
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)

    return run


@pytest.mark.slow
def test_the_gpu_tests_pass(python, pytestconfig):
    sweep = ["--exhaustive"] * pytestconfig.getoption("--exhaustive")
    done = python(
        "-m", "pytest", "tests/core/backends/cuda", "-q", "-k", "on_gpu and not triton", *sweep
    )
    assert done.returncode == 0, done.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 30


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is absent")
def test_tensors_need_no_numba_cuda_and_meet_a_poisoned_pool_and_tritons_allowance(python):
    done = python("-c", _WITHOUT_NUMBA_CUDA)
    assert done.stdout.split() == ["passed", "unwritten", "passed", "mismatch", "unavailable"], done


def test_the_mock_finds_a_race(python):
    done = python("-c", _RACE)
    assert done.returncode == 1
    assert "a race in shared memory" in done.stderr


@pytest.mark.exhaustive
def test_the_five_suites_pass(python):
    done = python("-m", "nd4py.cli.main", "run", "--target", "cuda")
    assert done.returncode == 0, done.stdout[-5000:]
    assert "skipped" not in done.stdout


@pytest.mark.exhaustive
def test_the_gpu_report_is_written(python, tmp_path):
    python("benchmarks/gpu.py", "bandwidth", "--size", 14, "--out", tmp_path)
    report = (tmp_path / "report.md").read_text()
    assert report.count("GB/s") == 11, report


@pytest.mark.exhaustive
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is absent")
def test_the_stages_beside_pytorch_agree_with_it(python):
    done = python("-c", _STAGES_WITH_TORCH)
    assert (done.stdout.count("× PyTorch"), done.stdout.count("× cuBLAS")) == (3, 2), done


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("tool", "fault"), [("memcheck", "out of bounds"), ("racecheck", "a race in shared memory")]
)
def test_the_faults_planted_for_the_sanitizer_are_faults(python, tool, fault):
    suite = f"benchmarks/gpu_faults/{tool}.yaml"
    done = python("-m", "nd4py.cli.main", "run", suite, "--target", "cuda")
    assert done.returncode == 1
    assert fault in done.stdout
