"""Seeded synthetic timings on a simulated machine. No real clock is read."""

import math
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from nd4py.runner.bench.statistics import gate, rounds
from nd4py.runner.bench.statistics import intervals as statistics
from nd4py.runner.bench.statistics.intervals import Interval
from nd4py.runner.results import Result, Timing


class Machine:
    """Time passes only when a kernel runs. It drifts, has bursts of load, and throws outliers."""

    def __init__(self, seed, noise=0.03, drift=0.0, outliers=0.0, bursts=False, second_pays=1.0):
        self.random, self.now, self.runs = random.Random(seed), 0.0, 0
        self.noise, self.drift, self.outliers = noise, drift, outliers
        self.bursts, self.second_pays = bursts, second_pays

    def kernel(self, cost):
        def run():
            seconds = cost * self.random.lognormvariate(0, self.noise) * (1 + self.drift * self.now)
            seconds *= 1.8 if self.bursts and self.now % 0.05 < 0.02 else 1
            seconds *= self.second_pays if self.runs % 2 else 1
            seconds *= 20 if self.random.random() < self.outliers else 1
            self.now += seconds
            self.runs += 1
            return seconds

        return run

    def compare(self, ours, theirs, percent=5, risk=statistics.RISK, budget=1.5):
        samplers = {"ours": self.kernel(ours), "theirs": self.kernel(theirs)}
        rule = rounds.Rule(budget, risk, percent)
        samples = rounds.interleave(samplers, rule, self.random.getrandbits(32), now=self.clock)
        return statistics.paired_ratio(samples["theirs"], samples["ours"], risk)

    def clock(self):
        return self.now


CONDITIONS = {
    "steady": {},
    "drift": {"drift": 3.0},
    "outliers": {"outliers": 0.1},
    "bursts": {"bursts": True},
    "all at once": {"drift": 1.0, "outliers": 0.05, "bursts": True, "noise": 0.05},
}


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_identical_kernels_raise_no_alarm(condition):
    ratios = [Machine(seed, **condition).compare(1e-3, 1e-3) for seed in range(100)]
    assert not any(statistics.gate(ratio, 5) == "slower" for ratio in ratios)
    assert Counter(map(statistics.verdict, ratios))["same"] >= 95


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_a_tenth_more_time_fails_a_gate_of_five_percent(condition):
    ratios = [Machine(seed, **condition).compare(1.1e-3, 1e-3) for seed in range(100)]
    assert sum(statistics.gate(ratio, 5) == "slower" for ratio in ratios) >= 97


def test_shuffling_cancels_the_cost_of_going_second():
    ratios = [Machine(seed, second_pays=1.3).compare(1e-3, 1e-3, budget=0.3) for seed in range(60)]
    assert sum(statistics.gate(ratio, 5) == "slower" for ratio in ratios) <= 2


def test_an_interval_holds_however_often_it_is_looked_at():
    def ever_misses(seed):
        draws = random.Random(seed)
        samples = [draws.lognormvariate(0, 1) for _ in range(100)]
        looks = (statistics.median_interval(samples[:size]) for size in range(1, 101))
        return any(look.bounded and not look.low <= 1 <= look.high for look in looks)

    assert 0 < sum(map(ever_misses, range(400))) <= 400 * statistics.RISK


def test_many_cases_share_one_risk():
    def alarms(risk, run):
        machines = [Machine(1000 * run + case) for case in range(40)]
        ratios = (machine.compare(1.05e-3, 1e-3, risk=risk, budget=0.1) for machine in machines)
        return any(statistics.gate(ratio, 5) == "slower" for ratio in ratios)

    assert sum(alarms(statistics.shared_risk(40), run) for run in range(20)) <= 1
    assert sum(alarms(statistics.RISK, run) for run in range(20)) >= 3


def test_a_clear_verdict_is_quick_and_a_hopeless_one_takes_the_budget():
    clear, hopeless = Machine(0, noise=0.002), Machine(0, noise=1.0)
    assert statistics.verdict(clear.compare(1e-3, 2e-3)) == "faster"
    assert statistics.verdict(hopeless.compare(1e-3, 1e-3)) == "unsure"
    assert clear.now < 0.06
    assert 1.5 <= hopeless.now < 1.6


def test_slow_kernels_get_the_rounds_that_a_verdict_needs_but_not_for_ever():
    assert statistics.verdict(Machine(0).compare(1.0, 0.5)) == "slower"
    assert statistics.verdict(Machine(0).compare(20.0, 20.0)) == "unsure"


@pytest.mark.parametrize(("theirs", "percent"), [(1e-3, None), (1e-3, 5), (15.0, 5)])
def test_a_regression_is_not_unsure_for_being_slow(theirs, percent):
    assert statistics.verdict(Machine(0).compare(20.0, theirs, percent)) == "slower"


def test_a_peer_that_drops_out_takes_its_samples_along():
    machine, left = Machine(0), iter([1e-3, 1e-3, None])
    samplers = {"ours": machine.kernel(1e-3), "theirs": lambda: next(left)}
    assert list(rounds.interleave(samplers, rounds.Rule(1), 0, now=machine.clock)) == ["ours"]
    assert rounds.interleave({"ours": lambda: None}, rounds.Rule(1), 0, now=machine.clock) == {}


@pytest.mark.parametrize("size", [8, 20, 101])
def test_ranks_match_the_odds_worked_out_exactly(size):
    odds = [2**size / ((size + 1) * math.comb(size, below)) for below in range(size // 2)]
    rank = sum(value >= 1 / statistics.RISK for value in odds) - 1
    interval = statistics.median_interval(range(size))
    assert (interval.low, interval.high) == (rank, size - 1 - rank)


@pytest.mark.parametrize(
    ("low", "high", "verdict", "gate"),
    [
        (1.5, 1.6, "faster", "passed"),
        (0.99, 1.01, "same", "passed"),
        (0.96, 0.97, "slower", "passed"),
        (0.93, 0.97, "slower", "unsure"),
        (0.90, 0.95, "slower", "slower"),
        (0.80, 1.20, "unsure", "unsure"),
    ],
)
def test_verdicts(low, high, verdict, gate):
    ratio = Interval((low + high) / 2, low, high)
    assert (statistics.verdict(ratio), statistics.gate(ratio, 5)) == (verdict, gate)


def pairs_until_enough(seed, true_ratio, spread, outliers=0.0):
    """Each pair of processes has a bias of its own, and takes a third of a second."""
    draws, rule, ratios = random.Random(seed), rounds.Rule(1.5, allowed_percent=5), []
    while not rule.has_enough_pairs(ratios, len(ratios) / 3):
        wild = draws.choice([0.5, 2]) if draws.random() < outliers else 1
        ratios.append(true_ratio * wild * draws.lognormvariate(0, spread))
    return statistics.across_pairs(ratios)


@pytest.mark.parametrize("spread", [0.005, 0.03, 0.15])
def test_an_interval_across_pairs_holds_however_much_processes_differ(spread):
    ratios = [pairs_until_enough(seed, 1, spread) for seed in range(200)]
    assert sum(not ratio.low <= 1 <= ratio.high for ratio in ratios) <= 200 * statistics.RISK
    assert sum(statistics.gate(ratio, 5) == "slower" for ratio in ratios) <= 2


def test_a_few_wild_pairs_do_not_hide_a_regression():
    ratios = [pairs_until_enough(seed, 1 / 1.1, 0.02, outliers=0.05) for seed in range(100)]
    assert sum(statistics.gate(ratio, 5) == "slower" for ratio in ratios) >= 95


def test_a_machine_that_slowed_down_between_runs_is_no_regression():
    before, after = Interval(1.0, 0.99, 1.01), Interval(1.3, 1.29, 1.31)
    assert statistics.gate(statistics.unpaired_ratio(before, after), 5) == "slower"
    assert statistics.gate(statistics.unpaired_ratio(before, after, drift=1 / 1.3), 5) == "unsure"


def saved_run(seed, cost, busy_share):
    """A neighbour doubles the time of this share of the samples."""
    draws = random.Random(seed)
    slowdowns = [2 if draws.random() < busy_share else 1 for _ in range(500)]
    samples = [cost * slowdown * draws.lognormvariate(0, 0.02) for slowdown in slowdowns]
    return statistics.quiet_interval(samples)


@pytest.mark.parametrize("before", [0, 0.8])
@pytest.mark.parametrize("after", [0, 0.8])
@pytest.mark.parametrize(("cost", "is_slower"), [(1, False), (1.2, True), (2, True)])
def test_a_busy_run_neither_fakes_nor_hides_a_regression(before, after, cost, is_slower):
    ratio = statistics.unpaired_ratio(saved_run(0, 1, before), saved_run(1, cost, after))
    assert (statistics.gate(ratio, 5) == "slower") == is_slower
    assert ratio.value == pytest.approx(1 / cost, rel=0.03)


def process(*ratios):
    """A result in which the peer took each of these shares of our time."""
    timings = {
        name: Timing(median=1, low=1, high=1, samples=samples)
        for name, samples in {"ours": [1.0] * len(ratios), "peer": list(ratios)}.items()
    }
    ratio = gate.as_ratio(statistics.median_interval(ratios), 5)
    workload = SimpleNamespace(contender="ours")
    blank = dict.fromkeys(["id", "suite", "op", "target", "params", "seconds", "compile_seconds"])
    return Result(
        **blank, status="passed", timings=timings, ratios={"peer": ratio}, workload=workload
    )


SHOWN, LEANING, FINE, HAZY = [0.9] * 40, [0.9] * 13 + [1.0] * 3, [1.0] * 40, [0.9, 1.0, 1.1] * 5


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (SHOWN, SHOWN, "slower"),
        (LEANING, SHOWN, "slower"),
        (LEANING, LEANING, "slower"),
        (LEANING[-7:], LEANING[-7:], "unsure"),
        (SHOWN, FINE, "passed"),
        (SHOWN * 9, HAZY, "unsure"),
        (FINE, SHOWN, "unsure"),
    ],
)
def test_a_regression_needs_both_processes(first, second, wanted):
    first, second = process(*first), process(*second)
    gate.confirm(first, second, rounds.Rule(1, allowed_percent=5))
    assert second.ratios["peer"].gate == wanted
