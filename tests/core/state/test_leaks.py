"""What kernels, references and plugins leave in a worker reaches no verdict but their own."""

import os
import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from tests.cli.plugins.test_entry_points import installed
from tests.cli.run.cli import nd4py, run, write
from tests.support import ROOT

TINY = "[{shape: [64], fill: 1.0e-40}]"
FLUSHES = "xfail: it flushes"
ROOTS = """
    import numpy as np
    from tests.core.state.modes import UPWARD, flush, is_flushing, set_rounding

    def honest(x):
        return np.sqrt(x)

    def flushing(x):
        flush()
        return np.sqrt(x)

    def flushing_afterwards(x):
        roots = np.sqrt(x)
        flush()
        return roots

    def disorderly(x):
        import os, warnings
        from nd4py.core import set_default_dtype
        roots = np.sqrt(x)
        set_rounding(UPWARD), np.seterr(all="raise"), warnings.simplefilter("error")
        set_default_dtype("float16"), os.chdir("/")
        return roots
"""


def suite(**cases):
    return "cases:\n" + "".join(f"- {{name: {name}, {keys}}}\n" for name, keys in cases.items())


def sqrt_by(kernel, more=""):
    return f"op: sqrt, kernel: '{kernel}', inputs: {TINY}, {more}"


def importable(folder):
    folders = [str(folder), str(ROOT), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def results(folder, files, *flags):
    write(folder, {"roots.py": ROOTS, **files})
    return run(folder, "s.yaml", "-j", 1, *flags, env=importable(folder)).cases


def statuses(cases):
    return {name: case["status"] for name, case in cases.items()}


def compile_library(folder, source, *flags):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    write(folder, {"k.c": source})
    command = ["gcc", "-shared", "-fPIC", "-O1", *flags, "k.c", "-o", "k.so", "-lm"]
    if subprocess.run(command, cwd=folder, capture_output=True).returncode:
        pytest.skip(f"gcc cannot build with {flags}")


def test_a_kernel_keeps_its_mode_and_nothing_else_gets_it(tmp_path):
    text = suite(
        first_call=sqrt_by("roots.py:flushing_afterwards"),
        second_call=sqrt_by("roots.py:flushing_afterwards", FLUSHES),
        neighbour=sqrt_by("roots.py:honest"),
        disorderly=sqrt_by("roots.py:disorderly"),
        rounding="op: rint, args: {}, inputs: [{shape: [999], random: {low: 0.1, high: 9}}]",
        overflow="op: exp, inputs: [[1000, -1000]]",
        default="op: exp, inputs: [{values: [1], dtype: int32}], expect: [{dtype: float32}]",
        by_reference=sqrt_by("roots.py:honest", "reference: 'roots.py:flushing_afterwards'"),
    )
    cases = results(tmp_path, {"s.yaml": text}, "--target", "reference")
    assert statuses(cases) == {**dict.fromkeys(cases, "passed"), "second_call": "xfailed"}
    (warning,) = cases["first_call"]["warnings"]
    assert "flushing_afterwards changed the floating-point mode (flush-to-zero" in warning
    assert len(cases["disorderly"]["warnings"]) == 5
    assert "flushing_afterwards changed" in cases["by_reference"]["warnings"][0]
    for name in ("neighbour", "rounding", "overflow", "default"):
        assert "warnings" not in cases[name]


LOADS = """
    import ctypes, pathlib
    import numpy as np
    ctypes.CDLL(str(pathlib.Path(__file__).with_name("k.so")))
    def root(x):
        return np.sqrt(x)
    def exact(x):
        return np.sqrt(x)
"""


def test_each_user_of_a_fast_math_library_has_its_mode_and_no_reference_does(tmp_path):
    compile_library(tmp_path, "int one(void) { return 1; }", "-ffast-math")
    if b"set_fast_math" not in (tmp_path / "k.so").read_bytes():
        # From GCC 13 on, only this flag makes a shared library set the mode.
        compile_library(tmp_path, "int one(void) { return 1; }", "-mdaz-ftz")
    text = suite(
        first=sqrt_by("a.py:root", FLUSHES),
        against_its_own_file=sqrt_by("a.py:root", f"reference: 'a.py:exact', {FLUSHES}"),
        second=sqrt_by("b.py:root", FLUSHES),
        innocent=sqrt_by("roots.py:honest", "reference: 'a.py:exact'"),
    )
    cases = results(tmp_path, {"s.yaml": text, "a.py": LOADS, "b.py": LOADS})
    assert statuses(cases) == {**dict.fromkeys(cases, "xfailed"), "innocent": "passed"}
    assert "importing b.py changed the floating-point mode" in cases["second"]["warnings"][0]

    write(tmp_path, {"s.yaml": suite(race=sqrt_by("roots.py:honest"))})
    peers = ["--vs", "a.py:root", "--vs", "b.py:root", "--vs", "numpy", "--budget", 0.1]
    timed = nd4py(tmp_path, "bench", "s.yaml", *peers, "--json", "-", env=importable(tmp_path))
    race = timed.cases["race"]
    assert race["status"] == "passed" and set(race["ratios"]) == {"numpy"}
    assert [gap[:16] for gap in race["gaps"].values()] == ["wrong (mismatch)"] * 2


def test_in_bench_each_contender_is_timed_in_its_own_mode(tmp_path):
    kernels = """
        from roots import *
        calls = []
        def on(x):
            assert is_flushing() == bool(calls)
            calls[:] = [flush()]
            return np.sqrt(x)
        def off(x):
            assert not is_flushing()
            return np.sqrt(x)
    """
    write(tmp_path, {"roots.py": ROOTS, "k.py": kernels})
    words = ["k.py:on", "--op", "sqrt", "--input", "64", "--vs", "k.py:off", "--budget", 0.1]
    timed = nd4py(tmp_path, "bench", *words, "--json", "-", env=importable(tmp_path))
    (case,) = timed.report["cases"]
    assert case["status"] == "passed" and len(case["timings"]) == 2
    assert any("k.py:on changed the floating-point mode" in one for one in case["warnings"])


def test_traps_and_the_threads_of_openmp_do_not_reach_the_judge(tmp_path):
    source = """
        #define _GNU_SOURCE
        #include <fenv.h>
        void upward(void) {
            _Pragma("omp parallel num_threads(3)") fesetround(FE_UPWARD);
            feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW);
        }
        int directed_threads(void) {
            int count = 0;
            _Pragma("omp parallel num_threads(3) reduction(+:count)")
            count += fegetround() != FE_TONEAREST;
            return count;
        }
    """
    compile_library(tmp_path, source, "-fopenmp")
    kernels = """
        import ctypes
        library = ctypes.CDLL("./k.so")
        def kernel(x):
            library.upward()
            return x.copy()
        def reference(x):
            return x + library.directed_threads()
    """
    text = suite(
        threads="kernel: 'own.py:kernel', reference: 'own.py:reference', inputs: [[1, 2]]",
        traps="op: log, inputs: [[0, -1]]",
    )
    cases = results(tmp_path, {"s.yaml": text, "own.py": kernels}, "--target", "reference")
    assert statuses(cases) == {"threads": "passed", "traps": "passed"}


def test_a_plugins_target_keeps_the_mode_of_its_import_to_itself(tmp_path):
    target = """
        from roots import flush
        from nd4py.runner.targets.target import Target
        import numpy as np
        flush()
        class Flushing(Target):
            has_engine = writes_outputs = False
            def prepare(self, request):
                return lambda: np.sqrt(request.inputs[0])
    """
    files = installed("flusher", {"nd4py.targets": {"flushing": "flusher:Flushing"}})
    files |= {"flusher.py": target, "s.yaml": suite(tiny=f"op: sqrt, inputs: {TINY}")}
    case = results(tmp_path, files, "--target", "flushing")["tiny"]
    assert case["failure"]["kind"] == "mismatch" and case["failure"]["got"] == 0
    assert "flushing changed the floating-point mode" in case["warnings"][0]


SHARING = """
    import os
    import numpy as np
    slope, calls, answers = [0], [], {}

    def bystander(x):
        return np.maximum(x, 0)

    def vandal(x):
        np.fmax = np.fmin
        return np.maximum(x, 0)

    def leaves_a_crash(x):
        np.fmax = lambda *_: os.abort()
        return np.maximum(x, 0)

    def victim(x):
        return np.fmax(x, 0)

    def wrong_the_second_time(x):
        calls.append(x)
        return np.maximum(x, 0) + (len(calls) == 2)

    def spoilt_by_a_long_row(x):
        slope[0] += x.size > 8
        return np.maximum(x, 0) + (x.size <= 8) * slope[0]

    def fills_the_cache(x):
        return answers.setdefault(x.shape, np.maximum(x, 0))

    def reads_the_cache(x):
        return fills_the_cache(x)

    def wrong_once_ever(x):
        is_first = not os.path.exists("stamp")
        open("stamp", "w").close()
        return np.maximum(x, 0) + is_first
"""


def after_one_another(folder, *calls):
    keys = "op: relu, kernel: 'k.py:%s', inputs: [{shape: [%d], random: normal}]"
    cases = {f"case{index}": keys % call for index, call in enumerate(calls)}
    return list(results(folder, {"s.yaml": suite(**cases), "k.py": SHARING}).values())


@pytest.mark.slow
def test_a_case_that_another_kernel_broke_passes_and_names_that_one(tmp_path):
    names = "bystander", "vandal", "victim", "vandal", "victim"
    cases = after_one_another(tmp_path, *((name, 8) for name in names))
    assert [case["status"] for case in cases] == ["passed"] * 5
    assert cases[2]["warnings"][0].startswith("s/case1 left its process in a state that fails")
    assert "warnings" not in cases[4]


@pytest.mark.slow
def test_a_kernel_that_makes_a_later_case_crash_fails_in_its_place(tmp_path):
    culprit, victim = after_one_another(tmp_path, ("leaves_a_crash", 8), ("victim", 8))
    assert culprit["failure"]["kind"] == "crash" and victim["status"] == "passed"


def test_our_limits_are_right_after_a_library_has_set_flush_to_zero():
    program = (
        "from tests.core.state.modes import flush; flush()\n"
        "from nd4py.core.arrays.dtypes import FLOATS, finfo\n"
        "for one in FLOATS: assert finfo(one).smallest_subnormal.view(f'u{one.itemsize}') == 1"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("earlier", "kernel", "words"),
    [
        (("wrong_the_second_time", 8), "wrong_the_second_time", "not every time after that"),
        (("spoilt_by_a_long_row", 9), "spoilt_by_a_long_row", "after its kernel has run s/case1"),
        (("fills_the_cache", 8), "reads_the_cache", "not every time after that"),
    ],
)
def test_a_kernel_that_depends_on_earlier_calls_still_fails(tmp_path, earlier, kernel, words):
    *others, last = after_one_another(tmp_path, ("bystander", 8), earlier, (kernel, 8))
    assert [case["status"] for case in others] == ["passed"] * 2
    assert last["failure"]["kind"] == "mismatch" and words in last["warnings"][0]


@pytest.mark.slow
def test_a_failure_that_nothing_brings_back_is_no_pass(tmp_path):
    _, last = after_one_another(tmp_path, ("bystander", 8), ("wrong_once_ever", 8))
    assert last["failure"]["kind"] == "inconclusive" and "mismatch" in last["failure"]["message"]


def test_a_result_lists_the_libraries_of_its_own_kernel(tmp_path):
    files = {
        "a.py": """
            import json, hypothesis
            def root(x):
                from helper import np
                return np.sqrt(x)
        """,
        "helper.py": "import numpy as np\nfrom yaml import safe_load",
        "hypothesis.py": "",  # the user's own, though a distribution has its name
        "b.py": "def root(x):\n    return x ** 0.5",
        "s.yaml": suite(a=sqrt_by("a.py:root"), b=sqrt_by("b.py:root")),
    }
    write(tmp_path, files)
    cases = run(tmp_path, "s.yaml").cases
    assert cases["a"]["libraries"] == {name: metadata.version(name) for name in ("PyYAML", "numpy")}
    assert "libraries" not in cases["b"]
