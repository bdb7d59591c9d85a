"""Whatever a kernel does to its process, there is a report, and nothing is left running."""

import psutil
import pytest

pytestmark = pytest.mark.slow

KERNEL = """
import ctypes, os, subprocess, sys

def relu(x):
    if x.size > 40:
        with open("pids", "a") as pids:
            print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, file=pids)
        held = []
        {}
    return np.maximum(x, 0)
"""


def is_running(pid):
    try:
        psutil.Process(pid).wait(0.2)
        return False
    except psutil.NoSuchProcess:
        return False
    except psutil.TimeoutExpired:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("misdeed", "kind", "words"),
    [
        ("ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os._exit(0)", "crash", "exited"),
        ("sys.exit(3)", "crash", "exit(3)"),
        ("while True: pass", "timeout", "did not finish"),
        ("while True: print('and on ' * 100)", "timeout", "and on and on"),
        ("while True: held.append(np.ones(2**20))", "crash", "memory"),
    ],
)
def test_it_is_reported_and_leaves_no_process(check, tmp_path, monkeypatch, misdeed, kind, words):
    monkeypatch.setenv("ND4PY_MAX_KERNEL_BYTES", "3e8")
    timeout = "--timeout 0.4" if kind == "timeout" else ""
    limits = "--rank 1 --contiguous --max-size 41"
    ran = check(f"my.py:relu --op relu {limits} {timeout} -x", KERNEL.format(misdeed))
    assert (ran.code, ran.cases[0]["failure"]["kind"]) == (1, kind)
    assert words in ran.text
    assert "shape: [41]" in ran.findings[0]["case"]
    assert not any(is_running(int(pid)) for pid in (tmp_path / "pids").read_text().split())


def test_a_slow_kernel_is_not_taken_for_one_that_hangs(command):
    source = """
    import time

    def relu(x):
        time.sleep((x.size / 700) ** 2)
        return np.maximum(x, 0)
    """
    assert command("check my.py:relu --op relu --rank 1 --budget 2", source).code == 0
