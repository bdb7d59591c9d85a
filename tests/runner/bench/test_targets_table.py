"""The table of speed targets stays runnable. Its figures are no business of a test."""

import json
import subprocess
import sys

from nd4py.suites.load.loading import load_text
from tests.support import ROOT


def test_every_row_is_a_valid_suite(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from targets.rows import ROWS

    rows = [row.cases for key, row in ROWS.items() if row.cases and key != "decode"]
    cases = [{"name": name, **case} for row in rows for name, case in row.items()]
    assert len(load_text(json.dumps({"cases": cases}), tmp_path / "rows.json")) == len(cases)


def test_it_prints_rows_of_both_kinds_and_keeps_to_its_time(tmp_path):
    words = ["small", "every-op", "-k", "^add 16|^elementwise/add$", "--vs", "numpy"]
    command = [sys.executable, ROOT / "benchmarks/cpu_targets.py", *words, "--budget", "0.01"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr
    assert "| add 16 16 | " in done.stdout and "| elementwise/add | " in done.stdout
    assert "no figure" not in done.stdout and "## Summary" in done.stdout
    late = subprocess.run([*command, "--keep", tmp_path, "--seconds", "0"], capture_output=True)
    assert late.returncode == 3
