"""The part of a run that lives on one Dask worker: copies of its files, and worker processes.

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

from nd4py.runner.execute.isolated import new_worker, probe_target
from nd4py.runner.results import Result
from nd4py.runner.scheduling.dask.shipping import into_mirror, out_of_mirror, unpack
from nd4py.runner.scheduling.local import LocalLane
from nd4py.runner.settings import Settings
from nd4py.runner.workers.worker import threads_for
from nd4py.suites.model.case import Case

# A client that is killed cannot say so. An agent that is still wanted is simply made again.
_IDLE_SECONDS = 60.0

_agents: dict[str, "_Agent"] = {}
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
    """Runs cases on this Dask worker. Gives their results, and the `--dump` files by name."""
    with _borrowed(parcel) as (lane, mirror), tempfile.TemporaryDirectory() as dump:
        lane.settings = replace(parcel.settings, dump=parcel.settings.dump and dump)
        results = list(lane.run([into_mirror(case, mirror) for case in cases]))
        dumped = {path.name: path.read_bytes() for path in Path(dump).iterdir()}
        return out_of_mirror(results, mirror), dumped


def leave(token: str) -> None:
    """Ends a run's processes here, and removes its files."""
    with _lock:
        if agent := _agents.pop(token, None):
            agent.close()


class _Agent:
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
        agent = _agents[parcel.token] = _agents.get(parcel.token) or _Agent(parcel)
        agent.stop_timer()
        if not agent.idle:
            folder = agent.mirror + parcel.folder
            worker = new_worker(parcel.settings, agent.threads, folder)
            agent.idle.append(LocalLane(worker, parcel.settings))
        lane = agent.idle.pop()
        agent.busy.append(lane)
    try:
        yield lane, agent.mirror
    finally:
        with _lock:
            agent.busy.remove(lane)
            if _agents.get(parcel.token) is not agent:
                lane.close()
            else:
                agent.idle.append(lane)
                if not agent.busy:
                    agent.timer = threading.Timer(_IDLE_SECONDS, leave, [parcel.token])
                    agent.timer.daemon = True
                    agent.timer.start()
