"""The tiers of the tests, their seed, and the cores that they use."""

import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from nd4py.core.system import core_count
from tests.support import SEED

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# The tests start hundreds of interpreters. Each would compile NumPy and Numba again without
# bytecode on disk, and start a pool of BLAS threads that spin while other tests need the cores.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Each process collects every test and compiles its own kernels, so more of them gain little.
_MOST_PROCESSES = 4


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests, as CI does")
    parser.addoption(
        "--exhaustive", action="store_true", help="also run the slow tests and the long sweeps"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: run only with --slow or --exhaustive")
    config.addinivalue_line("markers", "exhaustive: a long sweep, run only with --exhaustive")


def pytest_xdist_auto_num_workers(config):
    """A whole run uses the cores. Tests that are named run in pytest's own process."""
    is_whole = config.args_source != pytest.Config.ArgsSource.ARGS
    return min(core_count(), _MOST_PROCESSES) if is_whole else 0


def pytest_report_header():
    return f"samples: TEST_SEED={SEED}"


def pytest_collection_modifyitems(config, items):
    if config.getoption("--exhaustive"):
        return
    left_out = {"exhaustive"} if config.getoption("--slow") else {"exhaustive", "slow"}
    kept, deselected = [], []
    for item in items:
        is_left_out = any(mark.name in left_out for mark in item.iter_markers())
        (deselected if is_left_out else kept).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = kept
