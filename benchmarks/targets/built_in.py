"""The first benchmark that a user runs: `nd4py bench --vs numpy --vs torch`."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean

from support import bench

from targets.records import Figure

_MEAN, _EACH = 1.3, 0.9
_SMALL_SECONDS, _SLACK_SECONDS = 10e-6, 5e-6


def against_targets(wanted: Callable[[str], bool], threads: int, budget: float) -> Iterator[Figure]:
    """Each ratio is divided by its own target, so 1 meets it."""
    report = bench("--vs", "numpy", "--vs", "torch", "--threads", threads, "--budget", budget)
    ratios, times = [], []
    for result in (one for one in report.cases if wanted(one.id)):
        if not result.own_timing:
            yield Figure(case=result.id, remark=str(result.status))
        if not (result.own_timing and result.ratios):  # Some ops have no peer.
            continue
        ratio, peer = min((one.value, name) for name, one in result.ratios.items())
        ours, theirs = result.own_timing.median, result.timings[peer].median
        is_small = theirs < _SMALL_SECONDS
        ratios.append(ratio)
        times.append(ours)
        yield Figure(
            case=result.id,
            seconds=ours,
            peers={peer: theirs},
            ratios={peer: (theirs + _SLACK_SECONDS) / ours if is_small else ratio / _EACH},
            remark=f"{ratio:.2f}×, held to {'within 5 µs' if is_small else f'{_EACH}×'}",
        )
    if ratios:
        mean, seconds = geometric_mean(ratios), geometric_mean(times)
        yield Figure(
            case=f"geometric mean of {len(ratios)} cases: {mean:.2f}×, held to {_MEAN}×",
            seconds=seconds,
            peers={"either": mean * seconds},
            ratios={"either": mean / _MEAN},
        )
