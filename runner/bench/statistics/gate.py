"""Turns ratios into a case's status."""

from nd4py.runner.bench.statistics import intervals
from nd4py.runner.bench.statistics.intervals import Interval
from nd4py.runner.bench.statistics.rounds import Rule
from nd4py.runner.results import Failure, Ratio, Result

BASELINE = "baseline"
"""The key of a saved report's timings, ratios and gaps."""
NEW = "new: "
"""Starts the one gap that passes a gate: there was no such kernel before."""


def as_ratio(interval: Interval, allowed_percent: float | None) -> Ratio:
    return Ratio(
        value=interval.value,
        low=interval.low,
        high=interval.high,
        verdict=intervals.verdict(interval, allowed_percent),
        gate=intervals.gate(interval, allowed_percent),
        resolution=intervals.resolution(interval, allowed_percent),
    )


def wrong(failure: Failure) -> str:
    """The text that stands in place of a failing peer's time."""
    return f"wrong ({failure.kind}): {failure.message}"


def regressions(result: Result) -> list[str]:
    return [name for name, ratio in result.ratios.items() if ratio.gate == "slower"]


def suspects(result: Result, allowed_percent: float | None) -> list[str]:
    """The peers against which the ratio is beyond the limit, even if its interval is not."""
    return [
        name
        for name, ratio in result.ratios.items()
        if ratio.gate and intervals.leans_slower(ratio.value, allowed_percent)
    ]


def confirm(first: Result, second: Result, rule: Rule) -> None:
    """Leaves in `second` only the regressions that both processes point to.

    The fresh one must show it alone, or the paired samples of the two together must.
    """
    before, after = (suspects(result, rule.allowed_percent) for result in (first, second))
    for name, again in list(second.ratios.items()):
        once, both_lean = first.ratios.get(name, again), name in before and name in after
        if both_lean and again.gate == "slower":
            continue
        if both_lean and name != BASELINE:
            second.ratios[name] = _pooled(name, first, second, rule)
        elif "slower" in (once.gate, again.gate):
            second.warnings = [*second.warnings, f"slower than {name} in only one of two processes"]
            if again.gate != "passed":
                again.low, again.high = min(once.low, again.low), max(once.high, again.high)
                again.verdict = once.verdict if once.verdict == again.verdict else "unsure"
                again.gate = "unsure"


def _pooled(name: str, first: Result, second: Result, rule: Rule) -> Ratio:
    assert first.own_timing and second.own_timing
    theirs = first.timings[name].samples + second.timings[name].samples
    ours = first.own_timing.samples + second.own_timing.samples
    return as_ratio(intervals.paired_ratio(theirs, ours, rule.risk), rule.allowed_percent)


def apply(result: Result, allowed_percent: float | None, fail_unsure: bool) -> None:
    """Fails a passing case that is shown to be too slow or, on request, one that is `unsure`."""
    if result.status != "passed" or (allowed_percent is None and not fail_unsure):
        return
    ratios = {
        name: ratio
        for name, ratio in result.ratios.items()
        if not result.timings[name].outside_bound
    }
    complaints = [
        f"takes {_excess(result.ratios[name])} {name}, and {allowed_percent:g}% is allowed"
        for name in regressions(result)
    ]
    if fail_unsure:
        complaints += [
            f"unsure against {name}: the ratio lies between {ratio.low:.3g} and {ratio.high:.3g}"
            for name, ratio in ratios.items()
            if "unsure" in (ratio.verdict, ratio.gate)
        ]
    if complaints:
        result.status = "failed"
        result.failure = Failure(kind="slower", message="; ".join(complaints))
    elif not ratios:
        _compared_nothing(result, fail_unsure)


def _compared_nothing(result: Result, fail_unsure: bool) -> None:
    reasons = dict.fromkeys(result.ratios, "outside the bound") | result.gaps
    if reasons and all(why.startswith(NEW) for why in reasons.values()) and not fail_unsure:
        result.warnings = [*result.warnings, "not gated, as it is new"]
        return
    causes = "; ".join(f"{name}: {why}" for name, why in reasons.items()) or "the case has no `vs`"
    result.status = "error"
    result.failure = Failure(kind="inconclusive", message=f"the gate compared nothing. {causes}")


def _excess(ratio: Ratio) -> str:
    if ratio.value < 0.1:
        return f"{1 / ratio.value:,.0f} times as long as"
    value, least, most = (100 / end - 100 for end in (ratio.value, ratio.high, ratio.low))
    return f"{value:.1f}% ({least:.1f}% to {most:.1f}%) more time than"
