"""One worker, several, shards and Dask all give the same verdicts."""

import json
import os
import signal
import socket

import numpy as np
import pytest

from nd4py.runner.scheduling.dask.shipping import pack
from nd4py.runner.scheduling.selection import shard_positions
from nd4py.runner.scheduling.work_stealing import Shares
from nd4py.suites.load.loading import load_suites
from tests.cli.run.cli import finish, has_ended, nd4py, run, start, verdicts, wait_until, write

FILES = {
    "lib/__init__.py": "",
    "lib/k.py": """
        import ctypes, os, time
        from pathlib import Path

        import numpy as np
        from helper import relu

        def by_luck(x):
            return relu(x) + (x.flat[-1] > 0).astype(x.dtype)

        def scaled(x):
            return relu(x) * np.load(Path(__file__).with_name("one.npy"))

        def crashes(x):
            ctypes.string_at(0)

        def stalls_once(x):
            flag = Path(os.environ.get("STALL_FLAG", "."))
            if not flag.exists():
                flag.with_suffix(".tmp").write_text(f"{os.getpid()} {os.getppid()}")
                flag.with_suffix(".tmp").rename(flag)
                time.sleep(600)
            return relu(x)
    """,
    "helper.py": "def relu(x): return x * (x > 0)",
    "unrelated.py": "",
    "s.yaml": """
        defaults: {op: relu, inputs: [{shape: [5], random: normal}]}
        cases:
          - name: luck
            kernel: lib/k.py:by_luck
            matrix: {n: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}
            inputs: [{shape: [$n, 7], random: normal}]
          - {name: crash, kernel: "lib/k.py:crashes"}
          - {name: stall, kernel: "lib/k.py:stalls_once", timeout: 500}
          - {name: files, kernel: "lib/k.py:scaled", inputs: [{file: data/x.npy}]}
          - {name: module, kernel: "helper:relu"}
          - {name: missing, kernel: "lib/k.py:nothing"}
          - {name: skipped, skip: not today}
          - {name: hunt, kernel: "lib/k.py:by_luck", inputs: [], domain: {calls: 20, budget: 500}}
          - name: together
            kernel: helper.py:relu
            matrix: {order: [c, f], n: [2, 3]}
            inputs: [{shape: [$n, 3], order: $order, random: normal}]
            agree: [{across: [order]}]
    """,
}


def make_project(folder):
    write(folder, {**FILES, "data/x.npy": ""})
    np.save(folder / "data/x.npy", np.float32([-1, 2]))
    np.save(folder / "lib/one.npy", np.float32(1))
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("spreading"))


@pytest.fixture(scope="module")
def alone(project):
    found = verdicts(run(project, "s.yaml", "-j", 1).report)
    assert {status for _, status, *_ in found[:12]} == {"passed", "failed"}
    assert [status for _, status, *_ in found[12:17]] == ["failed", *["passed"] * 3, "error"]
    return found


@pytest.fixture(scope="module")
def shards(project):
    for index in (1, 2, 3):
        nd4py(project, "run", "s.yaml", "--shard", f"{index}/3", "--json", f"{index}.json")
    return ["1.json", "2.json", "3.json"]


def test_two_workers(project, alone):
    report = run(project, "s.yaml", "-j", 2).report
    assert report["environment"]["workers"] == 2
    assert verdicts(report) == alone


def test_three_merged_shards(project, alone, shards):
    outcome = nd4py(project, "merge", *reversed(shards), "--json", "-")
    assert (verdicts(outcome.report), outcome.code) == (alone, 1)
    assert "shard" not in outcome.report


@pytest.mark.parametrize(
    ("third", "message"),
    [
        (None, "missing shard 3/3"),
        (lambda report: report["shard"].update(index=2), "2/3 is given twice"),
        (lambda report: report.update(seed=1), "the seed is 1"),
        (lambda report: report["shard"].update(plan="other"), "different runs"),
        (lambda report: report["cases"].pop(), "unfinished"),
        (lambda report: report.pop("shard"), "not the report of a shard"),
    ],
)
def test_merge_refuses_shards_that_are_not_one_whole_run(project, shards, third, message):
    given = shards[:2]
    if third is not None:
        report = json.loads((project / shards[2]).read_text())
        third(report)
        write(project, {"edited.json": json.dumps(report)})
        given.append("edited.json")
    outcome = nd4py(project, "merge", *given)
    assert outcome.code == 2
    assert message in outcome.err


@pytest.mark.parametrize("count", [2, 3, 7])
def test_shards_are_balanced_and_stable_and_keep_compared_points_together(count):
    cases = load_suites(["layouts"])

    def deal(listed):
        shares = (shard_positions(listed, index + 1, count) for index in range(count))
        return [{listed[position].id for position in share} for share in shares]

    dealt = deal(cases)
    assert dealt == deal(cases[::-1])
    assert sorted(id for share in dealt for id in share) == sorted(case.id for case in cases)
    assert max(map(len, dealt)) - min(map(len, dealt)) <= 2
    compared = [(c.id, c.agree[0].baseline.id) for c in cases if c.agree and c.agree[0].baseline]
    assert compared
    assert all((one in share) == (other in share) for one, other in compared for share in dealt)


@pytest.mark.parametrize("count", [0, 1, 5, 100])
def test_a_lane_left_alone_takes_over_every_case_once(count):
    shares, taken = Shares(count, 3), []
    while batch := shares.take(1, 8):
        taken += batch
    assert sorted(taken) == list(range(count))


def test_what_a_suite_needs_is_shipped_and_no_more(project):
    files = pack(load_suites([project / "s.yaml"]))
    assert {os.path.relpath(path, project) for path in files} == {
        "lib/__init__.py",
        "lib/k.py",
        "lib/one.npy",
        "helper.py",
        "data/x.npy",
    }


def local_cluster(workers):
    distributed = pytest.importorskip("distributed")
    return distributed.LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )


@pytest.fixture
def stall(tmp_path, monkeypatch):
    """Starts a run, and waits until a kernel stalls. Gives the run, its process and Dask's."""
    flag = tmp_path / "stalled"
    monkeypatch.setenv("STALL_FLAG", str(flag))

    def run_until_stalled(project, cluster, *flags, **options):
        flags += ("--scheduler", cluster.scheduler_address, "--json", "-")
        process = start(project, "run", "s.yaml", *flags, **options)
        wait_until(lambda: flag.exists() or process.poll() is not None)
        assert flag.exists(), finish(process)
        return process, *map(int, flag.read_text().split())

    return run_until_stalled


@pytest.mark.slow
def test_dask_with_a_worker_killed_midway(tmp_path, alone, stall):
    project = make_project(tmp_path / "project")
    with local_cluster(2) as cluster:
        process, kernel, dask_worker = stall(project, cluster, "--dump", "dump")
        for name in ("lib", "data", "helper.py"):  # from here on, only the copies can serve
            (project / name).rename(project / f"{name}.gone")
        os.kill(dask_worker, signal.SIGKILL)
        outcome = finish(process)
        wait_until(lambda: has_ended(kernel))
    assert verdicts(outcome.report) == alone
    assert str(project / "lib/k.py") in outcome.cases["crash"]["failure"]["trace"]
    (dumped,) = (project / "dump").glob("s_files*.output0.npy")
    assert np.load(dumped).tolist() == [0, 2]


@pytest.mark.slow
def test_an_interrupt_ends_the_kernels_on_a_cluster(project, stall):
    with local_cluster(1) as cluster:
        process, kernel, _ = stall(project, cluster, "-k", "stall")
        process.send_signal(signal.SIGINT)
        assert finish(process).code == 130
        wait_until(lambda: has_ended(kernel))


@pytest.mark.slow
def test_a_lost_cluster_costs_no_report(project, stall):
    with local_cluster(1) as cluster:
        options = {"env": {"ND4PY_CLUSTER_WAIT": "5"}}
        process, *_ = stall(project, cluster, "-j", 1, **options)
        cluster.sync(cluster.scheduler.close)
        outcome = finish(process)
    assert outcome.code == 1
    assert outcome.cases["luck[n=1]"]["status"] != "error"
    assert "Dask" in outcome.cases["stall"]["failure"]["message"]


@pytest.mark.slow
def test_a_cluster_without_workers_is_not_available(project):
    with local_cluster(0) as cluster:
        flags = ("--scheduler", cluster.scheduler_address)
        outcome = nd4py(project, "run", "s.yaml", *flags, env={"ND4PY_CLUSTER_WAIT": "2"})
    assert outcome.code == 2
    assert "Dask" in outcome.err


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer_is_not_available(project):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags = ("--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        outcome = nd4py(project, "run", "s.yaml", *flags, env={"ND4PY_CLUSTER_WAIT": "0.2"})
    assert outcome.code == 2
    assert "Dask" in outcome.err


@pytest.mark.slow
def test_an_address_without_a_port_is_one_line(project):
    pytest.importorskip("distributed")
    outcome = run(project, "--scheduler", "127.0.0.1")
    assert (outcome.code, len(outcome.err.splitlines())) == (2, 1), outcome.err
    assert "port" in outcome.err
