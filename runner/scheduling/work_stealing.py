"""Deals cases out to lanes that work side by side: local workers, or the slots of a cluster."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from nd4py.runner.results import Result
from nd4py.runner.workers.worker import Cancelled
from nd4py.suites.model.case import Case

# A batch grows until it takes about this long, which makes the cost of sending it negligible.
_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 512  # Bounds a message's size, and the work that no other lane can take over.


class Lane(Protocol):
    """Something that runs cases one after another: a local worker, or a slot of a cluster."""

    def run(self, cases: Sequence[Case]) -> Iterator[Result]: ...

    def cancel(self) -> None:
        """Makes `run` raise `Cancelled`. Any thread may call it."""


class Shares:
    """The cases left to each lane. A lane that runs out steals half of the longest share.

    Neighbouring cases share kernels and references, so this saves compiling or computing one twice.
    """

    def __init__(self, count: int, lanes: int) -> None:
        edges = [-(-count * lane // lanes) for lane in range(lanes + 1)]
        self._left = [range(edges[lane], edges[lane + 1]) for lane in range(lanes)]
        self._lock = threading.Lock()

    def take(self, lane: int, most: int) -> range:
        with self._lock:
            left = self._left
            if not left[lane]:
                other = max(range(len(left)), key=lambda index: len(left[index]))
                half = len(left[other]) // 2
                left[other], left[lane] = left[other][:half], left[other][half:]
            size = min(most, -(-len(left[lane]) // 4))
            taken, left[lane] = left[lane][:size], left[lane][size:]
            return taken


def run_lanes(
    lanes: Sequence[Lane],
    cases: Sequence[Case],
    record: Callable[[int, Result], None],
    exit_first: bool = False,
) -> None:
    """Calls `record` with each case's position and result, never from two threads at once."""
    shares, lock = Shares(len(cases), len(lanes)), threading.Lock()
    errors: list[BaseException] = []
    stopped, finished = threading.Event(), threading.Semaphore(0)

    def stop() -> None:
        stopped.set()
        for lane in lanes:
            lane.cancel()

    def work(number: int) -> None:
        size = 1
        while not stopped.is_set() and (positions := shares.take(number, size)):
            started = time.perf_counter()
            results = lanes[number].run([cases[position] for position in positions])
            for result, position in zip(results, positions, strict=True):
                with lock:
                    if exit_first and stopped.is_set():
                        return
                    record(position, result)
                    if exit_first and result.is_bad:
                        stop()
            pace = (time.perf_counter() - started) / len(positions)
            size = (
                1 if exit_first else min(int(_BATCH_SECONDS / pace) + 1, 2 * size, _LARGEST_BATCH)
            )

    def guarded(number: int) -> None:
        try:
            work(number)
        except Cancelled:
            pass
        except BaseException as error:
            errors.append(error)
            stop()
        finally:
            finished.release()

    threads = [threading.Thread(target=guarded, args=(n,), daemon=True) for n in range(len(lanes))]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            # An interrupted `join` may take its thread for ended. The timeout lets signals in.
            while not finished.acquire(timeout=0.1):
                pass
    except BaseException:
        stop()
        raise
    finally:
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
    if errors:
        raise errors[0]
