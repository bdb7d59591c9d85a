"""Wrong kernels of every kind are caught, and sound ones of every style pass."""

import platform
from pathlib import Path
from typing import get_args

import pytest

from nd4py.runner.results import FailureKind
from nd4py.suites.load.loading import load_suites
from tests.cli.run.cli import run, write

FOLDER = Path(__file__).parent / "verdicts"
DUE = {case.id.partition("/")[2]: case.tags[0] for case in load_suites([FOLDER])}
_HIDDEN_TERM = "dropped term where zeros would fail[dtype=float32,random=uniform]"


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return run(tmp_path_factory.mktemp("verdicts"), FOLDER)


@pytest.fixture(scope="module")
def cases(outcome):
    return outcome.cases


@pytest.mark.parametrize("name", DUE)
def test_each_case_gets_its_verdict(cases, name):
    case = cases[name]
    kind = case.get("failure", {}).get("kind")
    verdict = kind if case["status"] == "failed" or kind == "inconclusive" else case["status"]
    assert verdict == DUE[name], case.get("failure")


def test_every_kind_of_failure_is_among_them():
    of_bench_and_of_c = {"slower", "impossible-time", "usage"}
    assert set(get_args(FailureKind)) - set(DUE.values()) == of_bench_and_of_c


def test_the_summary_counts_them(outcome):
    due, summary = list(DUE.values()), outcome.report["summary"]
    assert outcome.code == 1
    assert summary.pop("seconds") > 0
    assert sum(summary.values()) == len(due)
    assert summary["errors"] == due.count("error") + due.count("inconclusive")
    assert all(summary[status] == due.count(status) for status in ("passed", "skipped", "xfailed"))


def test_a_mismatch_says_where_and_by_how_much(cases):
    failure = cases["one element"]["failure"]
    keys = ("index", "buffer_index", "got", "wanted", "error", "bound", "wrong", "total")
    assert [failure[key] for key in keys] == [[1, 2], 7, 1, 0, 1, 0, 1, 15]


@pytest.mark.parametrize(
    ("name", "field", "text"),
    [
        ("NaN dropped", "wanted", "nan"),
        ("strides ignored", "message", "read from outside input 0"),
        (_HIDDEN_TERM, "message", "small integers"),
        ("one ULP too far", "message", "5 ULPs, 4 allowed"),
        ("past the end", "message", "past the end of output 0, at buffer index 15"),
        ("before the start", "message", "before the start"),
        ("into the padding", "message", "into the padding"),
        ("input clobbered", "message", "from -7.0 to 0.0"),
        ("raised", "trace", "return 1 // 0"),
        ("segfault", "message", "SIGSEGV"),
        ("segfault", "trace", "in segfaults"),
        ("hang", "trace", "in hangs"),
        ("out by another name", "message", "call it `out`"),
        ("no such function", "message", "did you mean 'relu'?"),
        ("unimportable", "message", "No module named 'a_module_that_nobody_has'"),
    ],
)
def test_a_failure_names_its_cause(cases, name, field, text):
    assert text in cases[name]["failure"][field]


def test_what_a_failing_kernel_printed_is_kept(cases):
    assert cases["raised"]["printed"] == "about to divide\n"


def test_a_parameter_that_nothing_fills_earns_a_warning(cases):
    assert "bind dim=axis" in cases["unbound"]["warnings"][0]
    assert "warnings" not in cases["bound"]


def test_a_failure_that_may_stem_from_the_calling_rules_says_so(cases):
    assert "no parameter for axis=0" in cases["argument not named"]["warnings"][0]
    assert "what it returns is not looked at" in cases["out ignored"]["warnings"][0]


def test_a_numba_kernel_is_timed_apart_from_its_compilation(tmp_path):
    kernels = """
        import time

        import numba
        import numpy as np
        from numba.extending import overload

        def slow_to_compile():
            pass

        @overload(slow_to_compile)
        def _():
            time.sleep(1.5)
            return lambda: None

        @numba.njit
        def relu(x, out):
            slow_to_compile()
            for i in range(x.size):
                out[i] = max(x[i], 0)

        @numba.njit
        def trusts_empty(x):
            y = np.empty_like(x)
            for i in range(x.size):
                if x[i] > 0:
                    y[i] = x[i]
            return y
    """
    suite = """
        defaults: {op: relu, inputs: [[-1, 2]], timeout: 1}
        cases:
          - {name: compiled, kernel: "k.py:relu"}
          - {name: half, kernel: "k.py:relu", dtype: float16}
          - {name: empty, kernel: "k.py:trusts_empty", inputs: [{shape: [1000], fill: -1}]}
          - {name: small, kernel: "k.py:trusts_empty"}
    """
    write(tmp_path, {"k.py": kernels, "s.yaml": suite})
    cases = run(tmp_path, "s.yaml").cases
    assert cases["compiled"]["status"] == "passed"
    assert cases["compiled"]["compile_seconds"] > 1.5
    assert cases["half"]["status"] == "failed"
    if platform.libc_ver()[0] == "glibc":
        assert {cases[name]["failure"]["kind"] for name in ("empty", "small")} == {"unwritten"}


def test_kernels_are_imported_as_their_authors_would(tmp_path):
    right, wrong = "def relu(x): return x * (x > 0)", "def relu(x): return -x"
    suite = """
        defaults: {op: relu, inputs: [[1, 2]]}
        cases:
          - {name: package, kernel: "../src/lib/ops/act.py:relu"}
          - {name: right, kernel: "one/kernels.py:relu"}
          - {name: wrong, kernel: "two/kernels.py:relu"}
          - {name: right again, kernel: "one/kernels.py:relu"}
          - {name: a standard name, kernel: "random.py:relu"}
          - {name: no module name, kernel: "my kernel-é.py:relu"}
    """
    files = {
        "src/lib/__init__.py": "",
        "src/lib/base.py": right,
        "src/lib/ops/__init__.py": "",
        "src/lib/ops/act.py": "import lib.base\nfrom ..base import relu",
        "suites/one/kernels.py": "from helper import relu",
        "suites/one/helper.py": right,
        "suites/two/kernels.py": "from helper import relu",
        "suites/two/helper.py": wrong,
        "suites/random.py": right,
        "suites/my kernel-é.py": right,
        "suites/s.yaml": suite,
    }
    write(tmp_path, files)
    cases = run(tmp_path, "suites").cases
    assert {name: c["status"] for name, c in cases.items() if c["status"] != "passed"} == {
        "wrong": "failed"
    }
