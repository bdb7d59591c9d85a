"""From samples to intervals and verdicts. Nothing here reads a clock.

Within a run, every interval is a confidence sequence: it holds at every sample count at once, so
sampling may stop as soon as the answer is clear. That of a median uses ranks alone, so an outlier
counts as one sample whatever its size.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import count
from math import exp, lgamma, log, sqrt
from statistics import fmean, median, pstdev
from typing import Literal, NamedTuple

Verdict = Literal["faster", "slower", "same", "unsure"]
Gate = Literal["passed", "slower", "unsure"]

RISK = 0.05
"""The chance that any interval of a whole run misses its true ratio."""
NEGLIGIBLE = 0.02
"""Where the code happens to lie in memory moves a timing by this much, so it is no difference."""
ALIKE = 0.05
"""Two kernels that are shown to be this close are the same. Being above `NEGLIGIBLE`, it leaves no
ratio that stays unsure for ever."""
BETWEEN_RUNS = 0.03
"""What two processes differ by beyond anything that the samples of either can show."""
DISTURBED = 2.0
"""A busy neighbour may double the time of every sample of a short run, but hardly more."""
_PRIOR = 0.1
"""Tunes `across_pairs` to a handful of pairs, whose mean is some three spreads from the limit."""
_TRIMMED = 0.15  # From each end: one of seven pairs, which is when a few can be spared.
_LEAST_SPREAD = 0.003  # A few pairs that agree better than this do so by luck.
_LONGEST_REACH = 100.0  # In logarithms. It only keeps the ends finite.
_FEWEST_QUIET = 16  # Enough samples to give an interval.


class Interval(NamedTuple):
    """An estimate with its confidence interval."""

    value: float
    low: float
    high: float
    bounded: bool = True
    """False with too few samples for any claim. `low` and `high` are then merely the extremes."""

    @property
    def width(self) -> float:
        """The distance between the ends, as a fraction of the value."""
        return (self.high - self.low) / self.value


def shared_risk(comparisons: int) -> float:
    """The risk that each of many comparisons may take (Bonferroni)."""
    return RISK / max(comparisons, 1)


def fewest_samples(risk: float) -> int:
    return next(size for size in count(1) if _excluded(size, risk))


def median_interval(samples: Sequence[float], risk: float = RISK) -> Interval:
    ordered = sorted(samples)
    excluded = _excluded(len(ordered), risk)
    rank = max(excluded - 1, 0)
    return Interval(median(ordered), ordered[rank], ordered[-1 - rank], excluded > 0)


def paired_ratio(theirs: Sequence[float], ours: Sequence[float], risk: float = RISK) -> Interval:
    """Their time over ours, round by round. Drift slows both sides of a pair, and so cancels."""
    return median_interval([a / b for a, b in zip(theirs, ours, strict=True)], risk)


def across_pairs(ratios: Sequence[float], risk: float = RISK) -> Interval:
    """The trimmed geometric mean of the ratios of several pairs of processes.

    Pairs are too dear for ranks, so this is Lai's confidence sequence for a mean of unknown spread.
    It is trimmed as in Yuen's t-test, so that one disturbed pair does not hide what the rest show.
    """
    logs, cut = sorted(map(log, ratios)), int(len(ratios) * _TRIMMED)
    kept = logs[cut : len(logs) - cut]
    centre, weight = fmean(kept), len(kept) + _PRIOR
    share = (risk**2 * _PRIOR / weight) ** (1 / len(kept))
    if share * weight <= _PRIOR:
        return Interval(exp(centre), min(ratios), max(ratios), bounded=False)
    winsorized = kept + [kept[0], kept[-1]] * cut
    spread = max(pstdev(winsorized) * sqrt(len(logs) / len(kept)), _LEAST_SPREAD)
    reach = min(spread * sqrt(weight * (1 - share) / (share * weight - _PRIOR)), _LONGEST_REACH)
    return Interval(exp(centre), exp(centre - reach), exp(centre + reach))


def quietest(samples: Sequence[float]) -> list[int]:
    """The places of the fastest samples: a tenth of many, and up to half of few."""
    kept = max(len(samples) // 10, min(len(samples) // 2 + 1, _FEWEST_QUIET))
    return sorted(range(len(samples)), key=samples.__getitem__)[:kept]


def quiet_interval(samples: Sequence[float]) -> Interval:
    """The time of an undisturbed call, estimated from the fastest samples.

    A busy neighbour only ever adds time, and may double a run's median. The fastest samples stay.
    """
    fastest = [samples[place] for place in quietest(samples)]
    return Interval(median(fastest), fastest[0], fastest[-1])


def unpaired_ratio(theirs: Interval, ours: Interval, drift: float = 1.0) -> Interval:
    """Their time over ours, from two runs. A fixed task took `drift` times as long in theirs.

    A kernel may follow the machine's drift wholly or not at all, so the interval covers both. A run
    of very few samples may have had no quiet moment.
    """
    margin = 1 + BETWEEN_RUNS if theirs.bounded and ours.bounded else DISTURBED
    low = theirs.low / ours.high / max(drift, 1) / margin
    high = theirs.high / ours.low / min(drift, 1) * margin
    return Interval(theirs.value / ours.value, low, high)


def verdict(ratio: Interval, allowed_percent: float | None = None) -> Verdict:
    """Whether we are faster, slower, the same or unsure. Whatever fails a gate is `slower`."""
    if not ratio.bounded:
        return "unsure"
    if ratio.low > 1 + NEGLIGIBLE:
        return "faster"
    if ratio.high < 1 / (1 + NEGLIGIBLE) or gate(ratio, allowed_percent) == "slower":
        return "slower"
    return "same" if ratio.low >= 1 / (1 + ALIKE) and ratio.high <= 1 + ALIKE else "unsure"


def gate(ratio: Interval, allowed_percent: float | None) -> Gate | None:
    """Whether we are shown to take over `allowed_percent` more time, or shown not to."""
    if allowed_percent is None:
        return None
    limit = _least_ratio(allowed_percent)
    if ratio.bounded and ratio.high < limit:
        return "slower"
    return "passed" if ratio.bounded and ratio.low >= limit else "unsure"


def resolution(ratio: Interval, allowed_percent: float | None) -> float | None:
    """The least slowdown, in percent, that fails the gate with an interval as wide as this."""
    if allowed_percent is None or not ratio.bounded:
        return None
    return round((100 + allowed_percent) * ratio.high / ratio.value - 100, 1)


def leans_slower(ratio: float, allowed_percent: float | None) -> bool:
    return allowed_percent is not None and ratio < _least_ratio(allowed_percent)


def _least_ratio(allowed_percent: float) -> float:
    return 1 / (1 + allowed_percent / 100)


def is_decided(ratio: Interval, allowed_percent: float | None) -> bool:
    return "unsure" not in (verdict(ratio, allowed_percent), gate(ratio, allowed_percent))


def _excluded(size: int, risk: float) -> int:
    """The least number of samples that may lie on one side of the true median.

    Each sample falls below it as a fair coin would. The odds of k in `size`, for a coin of unknown
    bias against a fair one, form a martingale; by Ville's inequality they ever reach 1 / `risk`
    with a chance of at most `risk`.
    """

    def is_plausible(below: int) -> bool:
        log_odds = size * log(2) + lgamma(below + 1) + lgamma(size - below + 1) - lgamma(size + 2)
        return log_odds < -log(risk)

    return bisect_left(range(size // 2 + 1), True, key=is_plausible)
