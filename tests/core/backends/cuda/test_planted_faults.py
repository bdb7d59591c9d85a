"""The built-in suites fail in the simulator once a kernel's source is spoilt."""

import importlib
import inspect
from typing import NamedTuple

import pytest

from nd4py.runner.execute.case import run_case
from nd4py.runner.settings import Settings
from nd4py.suites.load.loading import load_suites
from tests.core.backends.cuda.devices import needs

pytestmark = needs("cuda-sim")


class Fault(NamedTuple):
    place: str
    sound: str
    faulty: str
    case: str
    kinds: set[str]


_SWEEP, _ROWS = "kernels.sweeping:_sweep_kernel", "kernels.rows:_rows_kernel"
_GEMM = "kernels.gemm:_gemm_kernel"
FAULTS = {
    "a missing tail in a map": Fault(
        _SWEEP, "first < count:", "first + block < count:", "layouts/counting fill", {"unwritten"}
    ),
    "a missing tail in a product": Fault(
        _GEMM, "k < depth:", "k + _DEPTH <= depth:", "declarable-ops/test_matmul_ccc", {"mismatch"}
    ),
    "a wrong stride": Fault(
        "views:merge",
        "merged[-1][1] == size * stride",
        "merged[-1][1] >= size * stride",
        "layouts/input padding[op=softmax",
        {"mismatch"},
    ),
    "a write past the end of an array": Fault(
        _SWEEP, "if item * block <= last_step:", "if True:", "data-types/cast from", {"overrun"}
    ),
    "a write past the end of a row": Fault(
        _GEMM,
        "column < edges[1]",
        "column <= edges[1]",
        "declarable-ops/test_matmul_ccc",
        {"overrun"},
    ),
    "a write beyond the guards": Fault(
        _ROWS, "out[row, at]", "out[row + 10**6, at]", "layouts/input padding[op=softmax", {"crash"}
    ),
    "a missing barrier": Fault(
        _GEMM,
        "cuda.syncthreads()\n                k +=",
        "k +=",
        "declarable-ops/test_matmul_ccc",
        {"mismatch", "unwritten"},
    ),
}


@pytest.fixture(scope="module")
def cases():
    return load_suites()


@pytest.mark.parametrize("name", FAULTS)
def test_a_built_in_suite_catches(name, cases, monkeypatch):
    fault, settings = FAULTS[name], Settings(target="cuda-sim")
    case = next(case for case in cases if case.id.startswith(fault.case))
    assert run_case(case, settings).status == "passed"

    path, function = fault.place.split(":")
    module = importlib.import_module(f"nd4py.core.backends.cuda.{path}")
    source, made = inspect.getsource(getattr(module, function)), {}
    assert source.count(fault.sound) == 1
    exec(source.replace(fault.sound, fault.faulty), vars(module), made)
    monkeypatch.setattr(module, function, made[function])
    views = importlib.import_module("nd4py.core.backends.cuda.views")
    monkeypatch.setattr(views, "_groups", views._groups.__wrapped__)  # Past its cache.

    result = run_case(case, settings)
    assert result.status == "failed"
    assert result.failure.kind in fault.kinds, result.failure.message
