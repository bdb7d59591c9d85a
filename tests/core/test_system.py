"""The core count and the atomic write. Links, pipes and full disks are tested with their users."""

import os
import subprocess
import sys

import pytest

from nd4py.core import system, thread_count


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "300000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "9900000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 4),
    ],
)
def test_a_quota_limits_the_cores_and_the_threads(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.delenv("ND4PY_THREADS", raising=False)
    assert system.core_count() == thread_count() == cores


def test_an_interrupted_write_leaves_the_earlier_file_and_no_other(tmp_path):
    (path := tmp_path / "file").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), system.atomic_write(path) as file:
        file.write(b"later")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("earlier", ["file"])


def test_of_two_writes_at_once_the_last_stands_whole(tmp_path):
    with system.atomic_write(path := tmp_path / "file") as outer:
        outer.write(b"outer")
        with system.atomic_write(path) as inner:
            inner.write(b"the inner one")
        assert path.read_bytes() == b"the inner one"
    assert path.read_bytes() == b"outer"


def test_it_loads_without_numpy_or_numba():
    script = "import sys, nd4py.core.system; print(*{'numpy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"\n"
