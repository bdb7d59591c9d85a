"""The wording of figures, which the terminal and the page share."""

from collections import Counter

from nd4py.runner.results import Overall, Ratio, Report, Result, Timing

SUSPECT_MEANING = "! marks a suspect figure, beyond this machine's measured limit."
ERROR_MEANING = "An error is relative: the norm of the errors over that of the exact result."
_FELT_LAUNCH = 0.05


def number(value: float) -> str:
    """About three significant digits, and no exponent in any usual range."""
    if value < 0.01:
        return f"{value:.1g}"
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def seconds(value: float) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    unit, scale = next((each for each in units if value >= 0.9995 * each[1]), units[-1])
    return f"{number(value / scale)} {unit}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * scale:
            return f"{number(count / scale)} {unit}"
    return f"{count:.0f} B"


def spread(timing: Timing) -> str:
    reach = max(timing.high - timing.median, timing.median - timing.low)
    if not timing.bounded or timing.median <= 0:
        return "±?"
    return f"±{reach / timing.median:.0%}" if reach < 0.995 * timing.median else "±>99%"


def rate(value: float | None) -> str:
    return "" if value is None else number(value) if value >= 0.01 else "<0.01"


def share(timing: Timing) -> str:
    if timing.share is None:
        return ""
    text = f"{timing.share:.0%}" if timing.share < 9.995 else ">10×"
    return f"!{text}" if timing.suspect else text


def error(timing: Timing) -> str:
    if timing.error is None:
        return ""
    text = f"{timing.error:.0e}".replace("e-0", "e-") if timing.error else "0"
    return f"*{text}" if timing.outside_bound else text


def caveats(case: Result) -> list[str]:
    """The peers that are outside the bound, and what a gate that is `unsure` could have seen."""
    lines = [
        f"* {name} is outside the bound, and is left out of gates and means: {timing.outside_bound}"
        for name, timing in case.timings.items()
        if timing.outside_bound
    ]
    for name, ratio in case.ratios.items():
        if ratio.gate == "unsure" or (name == "baseline" and ratio.gate == "passed"):
            least = ratio.resolution
            seen = "no slowdown" if least is None else f"only a slowdown of over {least:.0f}%"
            lines.append(f"against {name}, {seen} would have failed")
    return lines


def interval(ratio: Ratio | Overall) -> str:
    return f"{number(ratio.low)}–{number(ratio.high)}"


def conditions(case: Result) -> list[str]:
    """How a case was timed, and what that cost outside the timed region."""
    work, timings = case.workload, case.timings.values()
    if work is None:
        return []
    facts = [f"{work.threads} threads"] if work.threads > 1 else []
    if work.cold:
        facts.append("cold")
    facts.append(f"peak {size(work.peak_bytes)}")
    if case.compile_seconds >= 1e-3:
        facts.append(f"compile {seconds(case.compile_seconds)}")
    return [*facts, f"warm-up {seconds(sum(timing.warmup_seconds for timing in timings))}"]


def launches(case: Result) -> list[str]:
    """On a GPU, the host's cost for each kernel that is short enough to feel it."""
    return [
        f"launch of {name} {seconds(timing.launch_seconds)}"
        for name, timing in case.timings.items()
        if timing.launch_seconds and timing.launch_seconds >= _FELT_LAUNCH * timing.median
    ]


def ratio_meaning(report: Report) -> str:
    meaning = "A ratio is the peer's time over ours: above 1, we are faster."
    if any("baseline" in case.ratios for case in report.cases):
        return f"{meaning} Against a baseline it compares the fastest samples, not the medians."
    return meaning


def is_gone(case: Result) -> bool:
    return case.status == "skipped" and (case.reason or "").startswith("gone:")


def has_suspect(report: Report) -> bool:
    return any(timing.suspect for case in report.cases for timing in case.timings.values())


def has_errors(report: Report) -> bool:
    return any(each.error is not None for case in report.cases for each in case.timings.values())


def standings(report: Report) -> list[str]:
    """For each peer its verdicts, and over several cases the mean ratio and the total times."""
    lines, overall = [], Overall.by_peer(report.cases)
    is_weighted = any(case.workload and case.workload.weight != 1 for case in report.cases)
    for name, tally in _tallies(report).items():
        line = f"Against {name}: {tally}"
        if (each := overall.get(name)) and (each.cases > 1 or is_weighted):
            line += (
                f". Geometric mean of {each.cases}: {number(each.mean)}× ({interval(each)}). "
                f"Total{' by weight' * is_weighted}: {seconds(each.our_seconds)} for us, "
                f"{seconds(each.their_seconds)} for {name}."
            )
        lines.append(line)
    return lines


def _tallies(report: Report) -> dict[str, str]:
    """For each peer, how the verdicts fell."""
    counts: dict[str, Counter[str]] = {}
    for case in report.cases:
        for name, ratio in case.ratios.items():
            is_outside = name in case.timings and case.timings[name].outside_bound
            word = "outside the bound" if is_outside else ratio.verdict
            counts.setdefault(name, Counter())[word] += 1
        for name in case.gaps.keys() - {case.target}:
            counts.setdefault(name, Counter())["without a figure"] += 1
    order = ("faster", "same", "slower", "unsure", "outside the bound", "without a figure")
    return {
        name: ", ".join(f"{count[word]} {word}" for word in order if count[word])
        for name, count in counts.items()
    }
