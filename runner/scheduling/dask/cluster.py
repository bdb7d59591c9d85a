"""Lanes on a Dask cluster. Dask gives the batch of a worker that it loses to another."""

import logging
import os
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nd4py.core.installing import install_command
from nd4py.runner.errors import Unavailable, UsageError
from nd4py.runner.execute.verdicts import blank_result
from nd4py.runner.results import Failure, Result
from nd4py.runner.scheduling.dask import agent
from nd4py.runner.scheduling.dask.shipping import pack
from nd4py.runner.scheduling.work_stealing import Lane
from nd4py.runner.settings import Settings, Spread
from nd4py.runner.workers.worker import Cancelled
from nd4py.suites.model.case import Case

_WAIT_VARIABLE = "ND4PY_CLUSTER_WAIT"
_WAIT_SECONDS = 20.0  # Long enough for a cluster that was started just before the run.
_TICK = 0.2  # Seconds between checks for an interrupt or a lost cluster.


class _ClusterLost(Exception):
    pass


@contextmanager
def cluster_lanes(
    spread: Spread, cases: Sequence[Case], settings: Settings, environment: dict[str, Any]
) -> Iterator[Sequence[Lane]]:
    """One lane for each slot of the cluster. It adds facts about that to `environment`."""
    files = pack(cases)
    with closing(_Cluster(str(spread.scheduler))) as cluster:
        threads = cluster.admit_workers()
        machines = Counter[str | None]()
        for address, count in threads.items():
            machines[urlsplit(address).hostname] += count
        slots = {address: machines[urlsplit(address).hostname] for address in threads}
        cluster.send(agent.Parcel(cluster.token, settings, os.getcwd(), files, slots))
        try:
            environment.update(cluster.call(agent.probe))
        except _ClusterLost as lost:
            raise Unavailable(str(lost)) from None
        total = sum(threads.values())
        environment.update(scheduler=spread.scheduler, workers=min(spread.jobs or total, total))
        # With two lanes to a slot, a batch is always waiting when one ends.
        yield [_RemoteLane(cluster, settings)] * (spread.jobs or 2 * total)


class _Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise Unavailable(f"--scheduler needs Dask: {install_command('dask')}") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")
        self.token, self.cancelled = uuid.uuid4().hex, threading.Event()
        self._address, self._patience = address, _patience()
        self._lost: str | None = None
        # In two steps, since a client that fails to start and is not closed hangs at the exit.
        self._client = distributed.Client.__new__(distributed.Client)
        try:
            self._client.__init__(address, timeout=self._patience, set_as_default=False)
        except Exception as error:
            self.close()
            raise Unavailable(f"no Dask scheduler answers at {address}: {error}") from None

    def admit_workers(self) -> dict[str, int]:
        """Refuses workers with another nd4py, and gives the number of threads of each."""
        try:
            self._client.wait_for_workers(1, self._patience)
        except TimeoutError:
            raise Unavailable(f"the Dask cluster at {self._address} has no workers") from None
        ours = metadata.version("nd4py")
        for worker, theirs in self._client.run(
            metadata.version, "nd4py", on_error="return"
        ).items():
            if theirs != ours and not isinstance(theirs, OSError):
                has = f"nd4py {theirs}" if isinstance(theirs, str) else "no nd4py"
                raise Unavailable(f"the Dask worker {worker} has {has}; it needs nd4py {ours}")
        return self._client.nthreads()

    def send(self, parcel: agent.Parcel) -> None:
        # As a task, unlike scattered data, the scheduler can make it again after a loss.
        self._parcel = self._client.submit(_opened, _Sealed(parcel), pure=False)

    def call(self, function: Any, *args: Any) -> Any:
        """`function(parcel, *args)` on any worker."""
        from distributed import KilledWorker

        if self._lost is None:
            try:
                return self._await(self._client.submit(function, self._parcel, *args, pure=False))
            except KilledWorker:
                raise _ClusterLost("several Dask workers died while they ran this case") from None
            except (Exception, CancelledError) as error:
                if self._client.status == "running" and not isinstance(error, CancelledError):
                    raise
                self._lost = f"the Dask scheduler at {self._address} was lost"
        raise _ClusterLost(self._lost)

    def close(self) -> None:
        with suppress(Exception):
            self._client.cancel(self._parcel)  # and with it every batch that still waits
            self._client.run(agent.leave, self.token, on_error="ignore")
        with suppress(Exception):
            self._client.close(timeout=2)

    def _await(self, future: Any) -> Any:
        done, staffed = threading.Event(), time.monotonic()
        future.add_done_callback(lambda _: done.set())
        while not done.wait(_TICK):
            if self.cancelled.is_set():
                raise Cancelled
            if self._client.status != "running":
                raise CancelledError
            if self._client.nthreads():
                staffed = time.monotonic()
            elif self._lost or time.monotonic() - staffed > self._patience:
                self._lost = f"the Dask cluster at {self._address} has no workers left"
                raise _ClusterLost(self._lost)
        return future.result()


class _RemoteLane:
    def __init__(self, cluster: _Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings

    def run(self, cases: Sequence[Case]) -> Iterator[Result]:
        try:
            results, dumped = self._cluster.call(agent.run, cases)
        except _ClusterLost as lost:
            results, dumped = [blank_result(case, self._settings) for case in cases], {}
            for result in results:
                result.status, result.failure = "error", Failure(kind="crash", message=str(lost))
        for name, content in dumped.items():
            Path(self._settings.dump or "", os.path.basename(name)).write_bytes(content)
        return iter(results)

    def cancel(self) -> None:
        self._cluster.cancelled.set()


class _Sealed:
    """A wrapper that keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _opened(sealed: _Sealed) -> Any:
    return sealed.value


def _patience() -> float:
    """How long to wait for the scheduler to answer, or for it to have a worker."""
    text = os.environ.get(_WAIT_VARIABLE)
    try:
        return float(text or _WAIT_SECONDS)
    except ValueError:
        raise UsageError(f"{_WAIT_VARIABLE} must be a number of seconds, not {text!r}") from None
