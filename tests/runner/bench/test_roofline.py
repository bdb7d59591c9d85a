import pytest

from nd4py.runner.bench.machine import roofline
from nd4py.runner.bench.machine.roofline import Limits, Roofline
from nd4py.runner.results import Result, Timing, Workload

MB = 1 << 20


def machine(gflops=100.0):
    """It reads 200 GB/s from up to 1 MB, and 10 from anything larger."""
    rates = [(200.0, 200.0) if size <= MB else (10.0, 10.0) for size in roofline.working_sets()]
    return Roofline(gflops, gflops / 2, rates)


def rated(*args, **keys):
    return judged(*args, **keys).timings["ours"]


def judged(seconds, measure=lambda _: machine(), size=64 * MB, dtype="float32", least=0, **work):
    timing = Timing(median=seconds, low=seconds, high=seconds, samples=[seconds], least_bytes=least)
    workload = Workload(
        contender="ours", call="", dtype=dtype, bytes=size, read_bytes=size, threads=1, **work
    )
    blank = {"op": None, "params": {}, "seconds": 0, "compile_seconds": 0, "target": "cpu"}
    result = Result(id="s/c", suite="s", status="passed", workload=workload, **blank)
    result.timings = {"ours": timing}
    Limits(measure).rate(result)
    return result


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(roofline, "_path", lambda threads: tmp_path / f"{threads}.json")
    monkeypatch.setattr(roofline, "last_level_cache_bytes", lambda: 2 * MB)


def test_the_share_is_of_whichever_limit_binds():
    assert rated(64 * MB / 5e9, flops=1e6).share == pytest.approx(0.5)
    assert rated(0.04, flops=1e9).share == pytest.approx(0.25)
    assert rated(0.04, flops=1e9, dtype="float64").share == pytest.approx(0.5)


def test_a_rate_is_suspect_only_where_no_cache_explains_it():
    assert not rated(MB / 100e9, size=MB).suspect
    assert rated(MB / 100e9, size=MB, cold=True).suspect
    assert rated(64 * MB / 100e9).suspect


def test_a_time_that_all_cores_together_could_not_reach_fails(monkeypatch):
    monkeypatch.setattr(roofline.os, "cpu_count", lambda: 4)
    assert judged(64 * MB / 70e9, least=64 * MB).status == "passed"
    assert judged(1e-6, least=0).status == "passed"  # as a view is
    beyond = judged(64 * MB / 90e9, least=64 * MB)
    assert (beyond.status, beyond.failure.kind, beyond.timings) == ("failed", "impossible-time", {})


def test_a_gpu_is_held_to_its_own_limit():
    gpu = {"on_device": True, "peak_gbps": 1000.0, "least": 64 * MB}
    assert rated(64 * MB / 500e9, **gpu).share == pytest.approx(0.5)
    assert judged(64 * MB / 3000e9, **gpu).failure.kind == "impossible-time"


def test_a_gpu_is_not_held_to_the_host():
    timing = rated(64 * MB / 2000e9, on_device=True)
    assert (timing.gbps, timing.share, timing.suspect) == (pytest.approx(2000), None, False)


def test_it_is_measured_once_and_again_only_when_it_is_beaten(tmp_path):
    (tmp_path / "1.json").write_text('{"float32": 1')
    assert roofline.cached(1) is None
    measured = roofline.measure(1)
    assert roofline.cached(1) == measured
    assert measured.gbps[0][0] > measured.gbps[-1][0] / 2 > 0
    assert rated(1e3, measure=pytest.fail, flops=1e9).share < 1
    faster = rated(1e-3, measure=lambda threads: machine(2e6), size=1, flops=1e12)
    assert (faster.share, faster.suspect) == (pytest.approx(0.5), False)
