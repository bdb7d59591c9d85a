"""Ctrl-C at the moments where Python would print it, lose it or turn it into another error."""

import json
import subprocess
import sys

import pytest

from tests.cli.run.cli import PATIENCE, environment, run, write

DRIVER = """
import signal, sys

module, how = sys.argv.pop(1), sys.argv.pop(1)

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def on_event(event, args):
    global module
    if event in ("import", "open") and args[0] == module:
        module = None
        if how == "finaliser":
            Finalised()
        elif how == "swallowed":
            try:
                signal.raise_signal(signal.SIGINT)
            except BaseException:
                pass
        else:
            signal.raise_signal(getattr(signal, how))

sys.addaudithook(on_event)
from nd4py.cli.main import main
main()
"""
KERNELS = """
    import os, signal, time
    def waits(x):
        time.sleep(600)
    def is_interrupted(x):
        os.kill(os.getpid(), signal.SIGINT)
        return x.clip(0)
"""


def project(folder, kernel):
    case = {"name": "a", "op": "relu", "inputs": [[-1, 2]], "kernel": kernel, "timeout": 500}
    write(folder, {"k.py": KERNELS, "s.json": json.dumps({"cases": [case]})})


@pytest.mark.parametrize(
    ("words", "when", "how"),
    [
        ("--help", "click", "SIGINT"),
        ("--version", "importlib.metadata", "SIGTERM"),
        ("run s.json", "click", "SIGHUP"),
        ("run s.json", "numpy._core._multiarray_umath", "swallowed"),
        ("run s.json", "s.json", "finaliser"),
    ],
)
def test_an_interrupt_at_any_moment_ends_the_command_quietly(tmp_path, words, when, how):
    project(tmp_path, "k.py:waits")
    done = subprocess.run(
        [sys.executable, "-c", DRIVER, when, how, *words.split()],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (130, "")


def test_an_interrupt_that_reaches_a_worker_is_not_the_kernel_s_fault(tmp_path):
    project(tmp_path, "k.py:is_interrupted")
    assert run(tmp_path, "s.json").cases["a"]["status"] == "passed"
