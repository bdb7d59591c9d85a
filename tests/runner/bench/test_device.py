"""GPU timing, on a model of a device's timeline, in the simulator, and on the mock driver."""

import shutil

import pytest

from nd4py.runner.bench.timing.clock import DeviceClock
from tests.core.backends.cuda.devices import needs

ADD = ["--op", "add", "--input", "100", "--input", "100"]


class Timeline:
    """A launch returns at once. An event is stamped when the default stream reaches it."""

    SYNCHRONIZING = 4e-6

    def __init__(self):
        self.now, self.busy_until = 0.0, {"default": 0.0}

    def launch(self, stream, seconds):
        self.busy_until[stream] = max(self.busy_until.get(stream, 0), self.now) + seconds

    def synchronize(self):
        self.now = max(self.now, *self.busy_until.values()) + self.SYNCHRONIZING

    def event(self):
        return Event(self)


class Event:
    def __init__(self, device):
        self.device = device

    def record(self):
        self.stamp = max(self.device.now, self.device.busy_until["default"])

    def seconds_since(self, start):
        return self.stamp - start.stamp


@pytest.mark.parametrize("stream", ["default", "side"])
def test_work_on_any_stream_is_counted_and_an_earlier_transfer_is_not(stream):
    device = Timeline()
    clock = DeviceClock(device)
    device.launch("copies", 5.0)
    reading = clock.time([lambda: device.launch(stream, 1e-3)] * 3)
    assert reading.seconds == pytest.approx(3e-3, abs=1e-6)
    assert reading.launch_seconds > 0


@needs("cuda-sim")
def test_the_simulator_is_timed_but_says_what_that_is_worth(project):
    done = project.bench("--target", "cuda-sim", *ADD, "--vs", "numpy")
    assert done.code == 0, done.text
    assert "say nothing of a GPU" in done.text
    assert "share" not in done["add 100 100"]["timings"]["cuda-sim"]


@pytest.mark.slow
@needs("cuda-sim")
@pytest.mark.skipif(not shutil.which("gcc"), reason="the mock driver needs a C compiler")
def test_a_device_is_timed_by_events_with_its_launch_apart(project, monkeypatch):
    from tests.core.backends.cuda.mock_gpu import environment

    for name, value in environment(project.folder / "cache").items():
        monkeypatch.setenv(name, value)
    done = project.bench("--target", "cuda", *ADD, "--vs", "numpy", "--cold")
    assert done.code == 0, done.text
    ours, host = done["add 100 100"]["timings"].values()
    assert ours["warmup_seconds"] >= DeviceClock.warmup_seconds
    assert ours["launch_seconds"] > 0 and "launch_seconds" not in host
    assert not ours.get("replayed")
    warm = project.bench("--target", "cuda", *ADD)["add 100 100"]
    assert warm["timings"]["cuda"]["replayed"] and 0 < warm["timings"]["cuda"]["share"] < 1
    assert warm["workload"]["peak_gflops"] == pytest.approx(66_900, rel=1e-3)  # an H100's
    assert "launch of cuda" in " ".join(done.text.split())
