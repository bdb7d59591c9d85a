"""Samples contenders in shuffled, interleaved rounds until there is nothing more to learn."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nd4py.runner.bench.statistics import intervals
from nd4py.runner.bench.statistics.intervals import Interval

NARROW = 0.02
"""An interval this narrow is worth no more samples."""
REFINING = 0.2
"""The share of the budget that may go on narrowing intervals whose verdicts are already clear."""
OVERTIME = 20
"""A slow kernel may take this many budgets to reach the fewest rounds that allow a verdict.
One that is slower in every round gets them however long it takes."""
LEAST_SECONDS = 0.05
"""Samples that span less than this all see the same moment of the machine."""
LEAST_SECONDS_ALONE = 0.3
"""With no partner, samples can only be compared with another run's, and need a quiet moment."""
MOST_ROUNDS = 2000
"""Keeps a report's size in proportion."""
PAIR_BUDGETS = 4
"""Pairs of processes may take this many budgets, since most of their time goes on starting them."""
PAIR_SHARE = 0.05
"""Of the budget, for each pair's samples."""
PAIR_ROUNDS, PAIR_OVERTIME = 30, 3
"""A median of so many rounds is good to about 1%, and a pair may take so many shares for them."""
FEWEST_PAIRS = 4
SUSPECT_PAIRS = 16
"""A likely regression gets this many pairs however long they take, lest it pass as `unsure`."""

Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Rule:
    """The rule that says when there are enough samples."""

    budget: float
    risk: float = intervals.RISK
    allowed_percent: float | None = None

    def is_met(self, samples: Samples, seconds: float) -> bool:
        """Whether to stop. `samples` has ours first, and then the peers'."""
        ours, *peers = samples.values()
        if len(ours) < intervals.fewest_samples(self.risk):
            is_late = seconds >= OVERTIME * self.budget
            return is_late and not any(self._is_telling(theirs, ours) for theirs in peers)
        if seconds >= self.budget or len(ours) >= MOST_ROUNDS:
            return True
        ratios = [intervals.paired_ratio(theirs, ours, self.risk) for theirs in peers]
        if not all(intervals.is_decided(ratio, self.allowed_percent) for ratio in ratios):
            return False
        judged: list[Interval] = ratios or [intervals.median_interval(ours)]
        least = LEAST_SECONDS if peers else LEAST_SECONDS_ALONE
        is_narrow = seconds >= least and all(each.width <= NARROW for each in judged)
        return is_narrow or seconds >= REFINING * self.budget

    def has_enough_pairs(self, ratios: list[float], seconds: float) -> bool:
        """Whether to stop starting pairs of processes, each of which has given one ratio."""
        ratio = intervals.across_pairs(ratios, self.risk) if len(ratios) >= FEWEST_PAIRS else None
        if ratio is None or not ratio.bounded:
            return False
        if intervals.is_decided(ratio, self.allowed_percent):
            return True
        is_suspect = ratio.value < 1 / intervals.DISTURBED or intervals.leans_slower(
            ratio.value, self.allowed_percent
        )
        least = SUSPECT_PAIRS if is_suspect else 0
        return seconds >= PAIR_BUDGETS * self.budget and len(ratios) >= least

    def _is_telling(self, theirs: list[float], ours: list[float]) -> bool:
        """Whether every round so far shows a regression, which must not end as `unsure`."""
        best = intervals.paired_ratio(theirs, ours).high
        return best < 1 / intervals.DISTURBED or intervals.leans_slower(best, self.allowed_percent)


class PairRule(Rule):
    """The rule for one pair of processes, which gets a fixed time."""

    @classmethod
    def after(cls, rule: Rule, start_up_seconds: float) -> "PairRule":
        """A pair that was dear to start is sampled for longer, as there will be few."""
        return cls(max(rule.budget * PAIR_SHARE, start_up_seconds / PAIR_OVERTIME))

    def is_met(self, samples: Samples, seconds: float) -> bool:
        is_few = len(next(iter(samples.values()))) < PAIR_ROUNDS
        return seconds >= self.budget * (PAIR_OVERTIME if is_few else 1)


def interleave(
    samplers: Mapping[str, Callable[[], float | None]],
    rule: Rule,
    seed: int,
    between_rounds: Callable[[], object] = lambda: None,
    now: Callable[[], float] = time.perf_counter,
) -> Samples:
    """Takes one sample from each sampler in each round, until `rule` is met. The first is ours.

    A sampler that returns `None` has dropped out, and its samples with it. If ours does, all stop.
    """
    shuffler = random.Random(seed)
    ours = next(iter(samplers))
    samples: Samples = {name: [] for name in samplers}
    start, next_look = now(), 1
    while True:
        for name in shuffler.sample(list(samples), len(samples)):
            if (seconds := samplers[name]()) is not None:
                samples[name].append(seconds)
            elif name == ours:
                return {}
            else:
                del samples[name]
        between_rounds()
        rounds, elapsed = len(samples[ours]), now() - start
        if rounds >= next_look or elapsed >= rule.budget:
            if rule.is_met(samples, elapsed):
                return samples
            next_look = min(rounds + 1 + rounds // 16, MOST_ROUNDS)  # a look sorts every sample
