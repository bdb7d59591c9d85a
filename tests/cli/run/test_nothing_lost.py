"""Interrupts, full disks, closed pipes, stray processes and greedy kernels."""

import json
import os
import resource
import signal

import pytest

from tests.cli.run.cli import finish, has_ended, nd4py, run, start, wait_until, write
from tests.support import ROOT

KERNELS = """
    import os, subprocess, sys, time
    import numpy as np

    def relu(x):
        return np.maximum(x, 0)

    def _start_child(**options):
        child = subprocess.Popen(["sleep", "600"], **options)
        with open("pids.tmp", "w") as file:
            file.write(f"{os.getpid()} {child.pid}")
        os.rename("pids.tmp", "pids")

    def waits(x):
        _start_child()
        time.sleep(600)

    def leaves_a_daemon(x):
        _start_child(start_new_session=True)
        return relu(x)

    def crashes_beside_a_daemon(x):
        _start_child(start_new_session=True)
        os.abort()

    def hoards(x):
        hoard = [np.ones(1 << 21) for _ in range(32)]
        time.sleep(600)

    def chatters(x):
        os.write(1, b"x" * 20_000_000)
        sys.stdin.read()
        return relu(x)
"""


def project(folder, *kernels):
    cases = [{"name": f"case {n}", "kernel": f"k.py:{name}"} for n, name in enumerate(kernels)]
    suite = {"defaults": {"op": "relu", "inputs": [[-1, 2]], "timeout": 500}, "cases": cases}
    write(folder, {"k.py": KERNELS, "s.json": json.dumps(suite)})


def pids_in(folder):
    wait_until((folder / "pids").exists)
    return list(map(int, (folder / "pids").read_text().split()))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_writes_the_report_so_far_and_leaves_no_process(tmp_path, stop):
    project(tmp_path, "relu", "relu", "waits", "relu")
    flags = ("--json", "r.json", "--junit", "r.xml")
    process = start(tmp_path, "run", "s.json", *flags, start_new_session=True)
    pids = pids_in(tmp_path)
    os.killpg(process.pid, stop)  # as a terminal does
    outcome = finish(process)
    report = json.loads((tmp_path / "r.json").read_text())
    assert outcome.code == 130
    assert (report["interrupted"], report["summary"]["passed"], report["not_run"]) == (True, 2, 2)
    assert "case 0" in (tmp_path / "r.xml").read_text()
    assert "Interrupted" in outcome.out
    wait_until(lambda: all(map(has_ended, pids)))


def test_workers_end_with_a_parent_that_is_killed(tmp_path):
    project(tmp_path, "waits")
    process = start(tmp_path, "run", "s.json")
    pids = pids_in(tmp_path)
    process.kill()
    finish(process)
    wait_until(lambda: all(map(has_ended, pids)))


@pytest.mark.parametrize(
    ("kernel", "code"), [("leaves_a_daemon", 0), ("crashes_beside_a_daemon", 1)]
)
def test_a_process_that_left_its_session_is_ended_too(tmp_path, kernel, code):
    project(tmp_path, kernel)
    assert run(tmp_path, "s.json").code == code
    pids = pids_in(tmp_path)
    wait_until(lambda: all(map(has_ended, pids)))


def test_a_greedy_kernel_costs_one_case(tmp_path):
    project(tmp_path, "hoards", "chatters")
    greedy, noisy = run(tmp_path, "s.json", env={"ND4PY_MAX_KERNEL_BYTES": "2e8"}).cases.values()
    assert greedy["failure"]["kind"] == "crash"
    assert "ND4PY_MAX_KERNEL_BYTES" in greedy["failure"]["message"]
    assert noisy["status"] == "passed"


@pytest.mark.parametrize("name", ["mine.yaml", "mine.json", "mine.py"])
def test_a_report_never_replaces_a_suite_or_a_kernel(tmp_path, name):
    cases = [{"name": "mine", "op": "relu", "inputs": [[1]]}]
    text = json.dumps({"x-long": "x" * 100_000, "cases": cases})
    write(tmp_path, {name: text})
    outcome = nd4py(tmp_path, "run", "--json", name)
    assert (outcome.code, (tmp_path / name).read_text()) == (2, text)
    assert "must not replace" in outcome.err


@pytest.mark.parametrize(
    ("name", "length"), [("r.json", None), ("r.json", -99), ("r.yaml", None), ("report", None)]
)
def test_a_report_replaces_an_earlier_one_of_any_name(tmp_path, name, length):
    (tmp_path / name).write_bytes((ROOT / "tests/frozen/run.json").read_bytes()[:length])
    assert nd4py(tmp_path, "report", ROOT / "tests/frozen/bench.json", "--json", name).code == 0
    assert json.loads((tmp_path / name).read_bytes())["kind"] == "bench"


def test_a_full_disk_leaves_the_earlier_report(tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))

    project(tmp_path, *["relu"] * 20)
    write(tmp_path, {"r.json": "the earlier report"})
    options = {"preexec_fn": fill_disk, "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    outcome = nd4py(tmp_path, "run", "s.json", "--json", "r.json", **options)
    assert outcome.code == 2
    assert "r.json: cannot be written" in outcome.err
    assert "20 passed" in outcome.out
    assert (tmp_path / "r.json").read_text() == "the earlier report"
    assert sorted(os.listdir(tmp_path)) == ["k.py", "r.json", "s.json"]


@pytest.mark.parametrize("words", ["run s.json --junit r.xml", "run s.json --json - --junit r.xml"])
def test_a_closed_pipe_is_quiet_and_costs_no_report(tmp_path, words):
    project(tmp_path, "relu")
    reader, writer = os.pipe()
    os.close(reader)
    outcome = nd4py(tmp_path, *words.split(), stdout=writer)
    os.close(writer)
    assert outcome.code == 0
    assert "pipe" not in outcome.err.lower()
    assert "case 0" in (tmp_path / "r.xml").read_text()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_log_on_a_full_disk_costs_no_report(tmp_path):
    project(tmp_path, "relu", "relu")
    with open("/dev/full", "w") as full:
        nd4py(tmp_path, "run", "s.json", "--json", "r.json", stdout=full)
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["passed"] == 2
