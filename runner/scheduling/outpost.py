"""A run's presence on one Dask worker: copies of its files, and worker processes of its own.

Kernels never run in Dask's process, so a crash or a hang costs one case there too.
"""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nd4py.runner.results import Result
from nd4py.runner.scheduling.batch import new_worker, probe_target
from nd4py.runner.scheduling.local import LocalLane
from nd4py.runner.scheduling.shipping import into_mirror, out_of_mirror, unpack
from nd4py.runner.settings import Settings
from nd4py.runner.workers.worker import threads_for
from nd4py.suites.model import Case

# A client that is killed cannot say so. An outpost that is still wanted is simply made again.
_IDLE_SECONDS = 60.0

_outposts: dict[str, "_Outpost"] = {}
_lock = threading.RLock()


@dataclass(frozen=True)
class Parcel:
    """What every task of one run needs."""

    token: str
    settings: Settings
    folder: str
    """Where the run was started."""
    files: dict[str, bytes]
    slots: dict[str, int]
    """For each Dask worker, how many tasks its machine runs at once."""


def probe(parcel: Parcel) -> dict[str, Any]:
    with _borrowed(parcel) as (lane, _):
        return probe_target(lane.worker, parcel.settings)


def run(parcel: Parcel, cases: Sequence[Case]) -> tuple[list[Result], dict[str, bytes]]:
    """The results, and by name the files that `--dump` asks for."""
    with _borrowed(parcel) as (lane, mirror), tempfile.TemporaryDirectory() as dump:
        lane.settings = replace(parcel.settings, dump=parcel.settings.dump and dump)
        results = list(lane.run([into_mirror(case, mirror) for case in cases]))
        dumped = {path.name: path.read_bytes() for path in Path(dump).iterdir()}
        return out_of_mirror(results, mirror), dumped


def leave(token: str) -> None:
    """Ends a run's processes here, and removes its files."""
    with _lock:
        if outpost := _outposts.pop(token, None):
            outpost.close()


class _Outpost:
    def __init__(self, parcel: Parcel) -> None:
        from distributed import get_worker

        host = get_worker()
        self.threads = threads_for(parcel.slots.get(host.address, host.state.nthreads))
        self.mirror = os.path.realpath(tempfile.mkdtemp(prefix="nd4py-", dir=host.local_directory))
        unpack(parcel.files, self.mirror)
        os.makedirs(self.mirror + parcel.folder, exist_ok=True)
        self.idle: list[LocalLane] = []
        self.busy: list[LocalLane] = []
        self.timer: threading.Timer | None = None

    def stop_timer(self) -> None:
        if self.timer is not None:
            self.timer.cancel()

    def close(self) -> None:
        self.stop_timer()
        for lane in self.busy:
            lane.cancel()
        for lane in self.idle:
            lane.close()
        shutil.rmtree(self.mirror, ignore_errors=True)


@contextmanager
def _borrowed(parcel: Parcel) -> Iterator[tuple[LocalLane, str]]:
    with _lock:
        outpost = _outposts[parcel.token] = _outposts.get(parcel.token) or _Outpost(parcel)
        outpost.stop_timer()
        if not outpost.idle:
            folder = outpost.mirror + parcel.folder
            worker = new_worker(parcel.settings, outpost.threads, folder)
            outpost.idle.append(LocalLane(worker, parcel.settings))
        lane = outpost.idle.pop()
        outpost.busy.append(lane)
    try:
        yield lane, outpost.mirror
    finally:
        with _lock:
            outpost.busy.remove(lane)
            if _outposts.get(parcel.token) is not outpost:
                lane.close()
            else:
                outpost.idle.append(lane)
                if not outpost.busy:
                    outpost.timer = threading.Timer(_IDLE_SECONDS, leave, [parcel.token])
                    outpost.timer.daemon = True
                    outpost.timer.start()
