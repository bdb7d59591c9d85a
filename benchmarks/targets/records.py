"""A row of the table, and one measurement in it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from nd4py.core.system import collector_paused
from nd4py.runner.bench.statistics import intervals as statistics
from nd4py.runner.bench.statistics import rounds
from nd4py.runner.bench.timing.clock import HostClock, Thunk
from targets.one_thread import on_one_thread

PEERS = ("numpy", "torch", "onnxruntime")


class Figure(msgspec.Struct, kw_only=True):
    case: str
    threads: int = 1
    seconds: float = 0.0
    peers: dict[str, float] = {}
    """Each peer's seconds."""
    ratios: dict[str, float] = {}
    """Each peer's time over ours, from paired rounds."""
    gain: float | None = None
    """Our own time on one thread over this one, from paired rounds."""
    share: float | None = None
    """Of the roofline."""
    remark: str = ""
    """Why there is no figure, or what else to know of it."""

    @property
    def fastest(self) -> str:
        return min(self.ratios, key=self.ratios.__getitem__)


@dataclass(frozen=True)
class Row:
    title: str
    target: float
    """The least that the fastest peer's time over ours may be, on one thread."""
    cases: dict[str, dict[str, Any]] | None = None
    """Suite cases by name, which `nd4py bench` times."""
    script: Callable[..., Iterable[Figure]] | None = None
    """For work that is not one op. It gets a filter for names, the threads and a budget."""
    peers: tuple[str, ...] = PEERS
    floor_against_numpy: float | None = None
    """A second target, against NumPy alone."""
    is_compute_bound: bool = False
    is_threaded: bool = True
    holds_on_two: bool = False
    """Whether the target is for two threads as well, which the peers then have too."""


def side_by_side(
    case: str, ours: Thunk, peers: dict[str, Thunk], threads: int, budget: float
) -> Figure:
    """Interleaved rounds as in `nd4py bench`. The caller compares the results."""
    alone = {"alone": on_one_thread(ours)} if threads > 1 else {}
    samplers = {name: _sampler(call) for name, call in {"ours": ours, **alone, **peers}.items()}
    with collector_paused():
        samples = rounds.interleave(samplers, rounds.Rule(budget), seed=0)
    medians = {name: statistics.median_interval(each).value for name, each in samples.items()}
    ratios = {
        name: statistics.paired_ratio(samples[name], samples["ours"]).value for name in samples
    }
    return Figure(
        case=case,
        threads=threads,
        seconds=medians["ours"],
        peers={name: medians[name] for name in peers},
        ratios={name: ratios[name] for name in peers},
        gain=ratios.get("alone"),
    )


def _sampler(call: Thunk) -> Callable[[], float]:
    clock = HostClock()
    call()
    calls = [call] * (1 + int(clock.sample_seconds / clock.time([call]).seconds))
    return lambda: clock.time(calls).seconds / len(calls)
