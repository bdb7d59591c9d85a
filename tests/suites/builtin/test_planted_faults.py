"""The built-in suites can fail: each planted fault turns a passing case into a failure."""

from functools import partial, partialmethod

import numba
import pytest

from nd4py.runner.execute.case import run_case
from nd4py.runner.settings import Settings
from nd4py.suites.load.loading import load_suites
from tests.suites.builtin.faults import FAULTS


@pytest.fixture(scope="module")
def cases():
    return load_suites()


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.faulty.__name__)
def test_a_built_in_suite_catches(fault, cases, monkeypatch):
    case = next(case for case in cases if case.id.startswith(fault.case))
    assert run_case(case, Settings()).status == "passed"

    sound = getattr(fault.owner, fault.name)
    is_method = isinstance(fault.owner, type)
    faulty = partial(fault.faulty, sound)
    monkeypatch.setattr(fault.owner, fault.name, partialmethod(faulty) if is_method else faulty)
    if fault.rebuilds:  # Past the disk cache, which must never hold the fault.
        monkeypatch.setattr(*fault.rebuilds, numba.njit(getattr(*fault.rebuilds).py_func))

    result = run_case(case, Settings())
    assert result.status == "failed"
    assert result.failure.kind == fault.kind, result.failure.message
