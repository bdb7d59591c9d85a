"""`nd4py record SCRIPT`, as a user runs it."""

import signal
import subprocess
import sys

import pytest

from nd4py.suites.load.loading import load_text

pytest.importorskip("torch")
ND4PY = (sys.executable, "-m", "nd4py.cli.main")
MODEL = """
import sys
import threading
import torch
from torch import nn
from helper import WIDTH

SCALE = 0.5


class Gated(nn.Module):
    def __init__(self, width, *, bias):
        super().__init__()
        self.up = nn.Linear(width, 2 * width, bias=bias)

    def forward(self, x, shift=1):
        gate, up = self.up(x).chunk(2, -1)
        return nn.functional.silu(gate) * up * SCALE + shift


torch.manual_seed(0)
model = nn.Sequential(nn.LayerNorm(WIDTH), Gated(WIDTH, bias=False), Gated(WIDTH, bias=False))
model.append(nn.GELU())
model.double()
for rows in map(int, sys.argv[1:]):
    x = torch.randn(rows, WIDTH, dtype=torch.float64)
    upstream = torch.ones_like(x)
    result = model(x)
    result.backward(upstream)
print("result", result.sum().item(), model[0].weight.grad.sum().item(), __name__, torch.rand(1))
thread = threading.Thread(target=lambda: x.cumsum(0))
thread.start()
"""
FAST = """
import torch


class Fast(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = torch.nn.Linear(width, 2 * width, bias=False)

    def forward(self, x, shift=1):
        gate, up = (x @ self.up.weight.T).chunk(2, -1)
        return gate * gate.sigmoid() * up / 2 + shift


class Wrong(Fast):
    def forward(self, x, shift=1):
        return super().forward(x.detach(), shift) + 0 * x
"""


def nd4py(folder, *words):
    return subprocess.run([*ND4PY, *words], cwd=folder, capture_output=True, text=True)


def cases_in(folder):
    return load_text((folder / "model.yaml").read_text(), folder / "model.yaml")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "helper.py").write_text("WIDTH = 8")
    return tmp_path


def test_a_script_becomes_a_suite_that_passes(folder):
    done = nd4py(folder, "record", "model.py", "-o", "model.yaml", "--values", "--", "3", "5", "5")
    assert done.returncode == 0, done.stderr
    assert "Mapped 100% of the calls and 100% of the flops" in done.stdout
    weights = {case.id.removeprefix("model/"): case.weight for case in cases_in(folder)}
    assert weights["Sequential.1-2.up matmul[n=3]"] == 2
    assert weights["Sequential.1-2 swiglu[n=5]"] == 4
    assert weights["backward/Sequential.0 layer_norm_bp[n=5]"] == 2
    assert weights["backward/Sequential.3 gelu_bp[n=3]"] == 1
    ops = {case.op for case in cases_in(folder)}
    assert "cumsum" in ops and "cast" not in ops  # the other thread, and `double()`
    assert nd4py(folder, "run", "model.yaml", "--target", "reference", "-j1").returncode == 0


@pytest.mark.slow
def test_a_module_becomes_like_cases_that_need_no_script(folder):
    done = nd4py(folder, "record", "model.py", "-o", "model.yaml", "--module", "Gated", "--", "3")
    plain = subprocess.run([sys.executable, "model.py", "3"], cwd=folder, capture_output=True)
    assert done.stdout.splitlines()[0] == plain.stdout.decode().strip()
    (like,) = (case for case in cases_in(folder) if case.like)
    assert (like.weight, like.backward, like.args) == (2, True, {"shift": 1})
    assert {"matmul", "swiglu", "swiglu_bp"}.isdisjoint(case.op for case in cases_in(folder))
    (folder / "model.py").unlink()
    (folder / "fast.py").write_text(FAST)
    for name, status in (("Fast", 0), ("Wrong", 1)):
        words = ("run", "model.yaml", "-k", "Gated", "--kernel", f"Gated=fast.py:{name}")
        assert nd4py(folder, *words).returncode == status


@pytest.mark.slow
def test_a_class_that_is_never_called_is_refused(folder):
    done = nd4py(folder, "record", "model.py", "-o", "model.yaml", "--module", "Gate", "--", "3")
    assert done.returncode == 2
    assert "did you mean 'Gated'" in done.stderr


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        pytest.param("import os; os.kill(os.getpid(), 9)", 1, "signal 9", marks=pytest.mark.slow),
        pytest.param("raise SystemExit(0)", 0, "Wrote", marks=pytest.mark.slow),
    ],
)
def test_a_script_that_ends_early_leaves_what_was_recorded(tmp_path, ending, status, words):
    (tmp_path / "model.py").write_text(f"import torch\ntorch.ones(3).exp()\n{ending}")
    done = nd4py(tmp_path, "record", "model.py", "-o", "model.yaml")
    assert done.returncode == status
    assert words in done.stdout + done.stderr and "runner/record" not in done.stderr
    assert [case.op for case in cases_in(tmp_path)] == ["exp"]


@pytest.mark.slow
def test_an_interrupt_leaves_what_was_recorded(tmp_path):
    script = "import time, torch\ntorch.ones(3).exp()\nprint(flush=True)\ntime.sleep(600)"
    (tmp_path / "model.py").write_text(script)
    words = [*ND4PY, "record", "model.py", "-o", "model.yaml"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 130
    assert [case.op for case in cases_in(tmp_path)] == ["exp"]


def test_an_earlier_suite_is_kept_unless_there_is_leave_and_something_to_replace_it(tmp_path):
    (tmp_path / "model.py").write_text("print('it ran')")
    (tmp_path / "model.yaml").write_text("mine")
    refused = nd4py(tmp_path, "record", "model.py", "-o", "model.yaml")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--force" in refused.stderr
    empty = nd4py(tmp_path, "record", "model.py", "-o", "model.yaml", "--force")
    assert empty.returncode == 5 and "it ran" in empty.stdout
    assert (tmp_path / "model.yaml").read_text() == "mine"
