"""The most that this machine can do, measured once and kept."""

import hashlib
import math
import os
import platform
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

from nd4py.core.system import atomic_write, cache_folder
from nd4py.runner.bench.machine.caches import last_level_cache_bytes
from nd4py.runner.bench.statistics.gate import BASELINE, wrong
from nd4py.runner.results import Failure, Result, Timing, Workload
from nd4py.runner.workers.worker import WorkerLost

SUSPECT_SHARE = 1.15
"""The limits are measurements too, so a sound kernel may beat one by a little."""
_SLACK = 2.0
"""Beyond this a time fails. A shared core measures up to that much slower than a free one."""
# From within any L1 cache to past any last-level one.
_SMALLEST_BYTES, _LARGEST_BYTES = 16 << 10, 512 << 20

Rate = Annotated[float, msgspec.Meta(gt=0)]


class Roofline(msgspec.Struct):
    """The measured limits of this machine: its arithmetic, and its bandwidth by working set."""

    float32: Rate
    float64: Rate
    """GFLOP/s."""
    gbps: list[tuple[Rate, Rate]]
    """For each of `working_sets`: reading alone, and reading and writing together."""

    def peak_gflops(self, dtype: str) -> float | None:
        """The limit for a dtype. Half types have that of float32, and integers have none."""
        if dtype == "float64":
            return self.float64
        return self.float32 if "float" in dtype else None

    def peak_gbps(self, read: int, moved: int, is_cold: bool = False) -> float:
        """The rate for `moved` bytes, `read` of them read, in the first cache that they fit.

        Cold inputs come from main memory, but a result may still be written to a cache.
        """
        held = max(read, moved - read)  # what is written may replace what was read
        level = max(bisect_right(working_sets(), held) - 1, 0)
        reading, rewriting = map(max, zip(*self.gbps[level:], strict=True))
        source = self.gbps[-1][0] if is_cold else reading
        return moved / max(read / source, moved / max(reading, rewriting))

    def raised_to(self, other: "Roofline") -> "Roofline":
        pairs = zip(self.gbps, other.gbps, strict=True)
        gbps = [(max(mine[0], theirs[0]), max(mine[1], theirs[1])) for mine, theirs in pairs]
        return Roofline(max(self.float32, other.float32), max(self.float64, other.float64), gbps)


class Limits:
    """Sets a run's timings against the roofline, which is measured only if it has to be."""

    def __init__(self, measure: Callable[[int], Roofline]) -> None:
        self._measure = measure
        self._fresh: dict[int, Roofline | None] = {}

    def rate(self, result: Result) -> None:
        """Fills in the rates and their shares of the roofline, and fails a time that cannot be."""
        work = result.workload
        if work is None:
            return
        timings = {name: each for name, each in result.timings.items() if name != BASELINE}
        for timing in timings.values():
            timing.gbps = work.bytes / timing.median / 1e9
            timing.gflops = None if work.flops is None else work.flops / timing.median / 1e9
        if not work.bytes:
            return
        if work.on_device:  # The worker has read its limits from the driver.
            _set_shares(work, timings.values())
            rate = (work.peak_gbps or math.inf) * 1e9
            _hold_to(result, timings, lambda timing: timing.least_bytes / rate)
        elif roofline := self._applied(work, timings.values()):
            _hold_to(result, timings, partial(_least_seconds, roofline, result))

    def _applied(self, work: Workload, timings: Collection[Timing]) -> Roofline | None:
        """The roofline that the timings' shares have been set against."""

        def apply(roofline: Roofline) -> None:
            work.peak_gflops = roofline.peak_gflops(work.dtype)
            work.peak_gbps = roofline.peak_gbps(work.read_bytes, work.bytes, work.cold)
            _set_shares(work, timings)

        if known := cached(work.threads):
            apply(known)
        # A roofline from a busy moment is too low, and would cast suspicion on a sound kernel.
        needs_measuring = known is None or any((timing.share or 0) > 1 for timing in timings)
        if needs_measuring and (fresh := self._measured(work.threads)):
            apply(fresh)
            return fresh
        return known

    def _measured(self, threads: int) -> Roofline | None:
        if threads not in self._fresh:
            self._fresh[threads] = None
            with suppress(WorkerLost):
                self._fresh[threads] = self._measure(threads)
        return self._fresh[threads]


def disqualify(result: Result, failure: Failure) -> None:
    """Fails a case that was timed, and takes its figures away."""
    result.status, result.failure = "failed", failure
    result.timings, result.ratios, result.workload = {}, {}, None


def _set_shares(work: Workload, timings: Iterable[Timing]) -> None:
    for timing in timings if work.peak_gbps else ():
        computing = (timing.gflops or 0) / (work.peak_gflops or math.inf)
        timing.share = max(computing, (timing.gbps or 0) / (work.peak_gbps or math.inf))
        timing.suspect = timing.share > SUSPECT_SHARE


def _least_seconds(roofline: Roofline, result: Result, timing: Timing) -> float:
    """With every core at work, each on its own share: a kernel may bring its own threads."""
    work = result.workload
    assert work is not None
    speedup = max((os.cpu_count() or 1) / work.threads, 1)
    share = max(int(timing.least_bytes / speedup), 1)
    seconds = share / roofline.peak_gbps(share // 2, share) / 1e9
    # Other ops have methods that need less arithmetic, and half types have units of their own.
    if result.op == "matmul" and work.dtype in ("float32", "float64") and timing.least_bytes:
        rate = (roofline.peak_gflops(work.dtype) or math.inf) * 1e9 * speedup
        seconds = max(seconds, (work.flops or 0) / rate)
    return seconds


def _hold_to(
    result: Result, timings: dict[str, Timing], least_seconds: Callable[[Timing], float]
) -> None:
    for name, timing in timings.items():
        if result.workload and (excess := least_seconds(timing) / timing.median) > _SLACK:
            message = f"took {timing.median:.3g} s, which is {excess:.1f}× this machine's limit"
            failure = Failure(kind="impossible-time", message=f"{message}, so it skips work")
            if name == result.workload.contender:
                disqualify(result, failure)
            else:
                del result.timings[name], result.ratios[name]
                result.gaps = {**result.gaps, name: wrong(failure)}


def working_sets() -> list[int]:
    """The sizes to measure: powers of two, from within the first cache to well past the last."""
    largest = min(4 * last_level_cache_bytes(), _LARGEST_BYTES)
    return [_SMALLEST_BYTES << shift for shift in range((largest // _SMALLEST_BYTES).bit_length())]


def cached(threads: int) -> Roofline | None:
    with suppress(OSError, msgspec.DecodeError):
        roofline = msgspec.json.decode(_path(threads).read_bytes(), type=Roofline)
        if len(roofline.gbps) == len(working_sets()):
            return roofline
    return None


def measure(threads: int) -> Roofline:
    """Measures the roofline, in a worker. Load only lowers it, so a higher, earlier one stays."""
    from nd4py.runner.bench.machine import probes

    gflops = (probes.peak_gflops(dtype, threads) for dtype in ("float32", "float64"))
    roofline = Roofline(next(gflops), next(gflops), probes.peak_gbps(working_sets(), threads))
    if earlier := cached(threads):
        roofline = roofline.raised_to(earlier)
    with suppress(OSError):  # without the file it is merely measured again
        _path(threads).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(_path(threads)) as file:
            file.write(msgspec.json.encode(roofline))
    return roofline


def _path(threads: int) -> Path:
    """The roofline's file. Its name holds the processor, as a cache may move to another machine."""
    facts = [platform.machine(), *map(os.environ.get, ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"))]
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        facts += sorted({line for line in lines if line.startswith(("model", "flags", "CPU part"))})
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
    return cache_folder() / f"roofline-{digest}-{threads}.json"
