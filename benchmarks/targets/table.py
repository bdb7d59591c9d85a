"""The figures as Markdown."""

from collections.abc import Callable, Iterator, Sequence

from nd4py.reports.bench.figures import number, seconds
from targets.records import Figure, Row

GAIN = 1.7
"""What a second thread must bring a compute-bound row, where it brings the peer as much."""
_NOISE = 0.95
_NEVER_SPLIT = 25e-6
"""A call this brief runs the same code whatever the threads, so a gain would be the harness's."""
_LONG_ROW, _LISTED = 40, 5


def details(row: Row, figures: Sequence[Figure]) -> Iterator[str]:
    """A line for each case. Of a long row, only the misses and the slowest few."""
    yield f"### {row.title}: {row.target:g}×\n"
    yield from _head("Case", "Ours", "Fastest peer", "Ratio", "NumPy", "Roofline", "2 threads", "")
    firsts = _firsts(figures)
    if len(firsts) > _LONG_ROW:
        firsts.sort(key=lambda one: min(one.ratios.values(), default=0))
        firsts = firsts[: sum(bool(_misses(row, one, None)) for one in firsts) + _LISTED]
    for one in firsts:
        two = _second(one, figures)
        notes = "; ".join(filter(None, [_misses(row, one, two), one.remark]))
        if not one.ratios:
            yield _line(one.case, seconds(one.seconds) if one.seconds else "", *[""] * 5, notes)
            continue
        peer = one.fastest
        yield _line(
            one.case,
            seconds(one.seconds),
            f"{peer} {seconds(one.peers[peer])}",
            _times(one.ratios[peer]),
            _times(one.ratios["numpy"]) if "numpy" in one.ratios else "",
            "" if one.share is None else f"{one.share:.0%}",
            _gains(one, two) if two else "",
            notes,
        )
    yield ""


def summary(measured: Sequence[tuple[Row, Sequence[Figure]]]) -> Iterator[str]:
    yield from _head("Work", "Target", "Measured", "Met", "NumPy", "Roofline", "2 threads")
    for row, figures in measured:
        firsts = _firsts(figures)
        timed = [one for one in firsts if one.ratios]
        met = sum(one.ratios[one.fastest] >= row.target for one in timed)
        gains = [_gain(one, two) for one in timed if (two := _second(one, figures))]
        twos = [two for one in timed if row.holds_on_two and (two := _second(one, figures))]
        on_two = f"; on two {_span([two.ratios[two.fastest] for two in twos])}" if twos else ""
        shares = [one.share for one in timed if one.share is not None]
        floor = f" (target {row.floor_against_numpy:g}×)" if row.floor_against_numpy else ""
        yield _line(
            row.title,
            f"{row.target:g}×",
            _span([one.ratios[one.fastest] for one in timed]) + on_two,
            f"{met} of {len(firsts)}",
            _span([one.ratios["numpy"] for one in timed if "numpy" in one.ratios]) + floor,
            _span(shares, "{:.0%}".format, ""),
            _span(gains),
        )


def count_misses(row: Row, figures: Sequence[Figure]) -> int:
    return sum(bool(_misses(row, one, _second(one, figures))) for one in _firsts(figures))


def _misses(row: Row, one: Figure, two: Figure | None) -> str:
    if not one.ratios:
        return "**no figure**"
    found = {"miss": one.ratios[one.fastest] < row.target}
    if row.floor_against_numpy and "numpy" in one.ratios:
        found["miss against NumPy"] = one.ratios["numpy"] < row.floor_against_numpy
    if two:
        should_gain = row.is_compute_bound and _peer_gain(one, two) >= GAIN
        found["miss on 2 threads"] = _gain(one, two) < (GAIN if should_gain else _NOISE)
        found["behind on 2 threads"] = row.holds_on_two and two.ratios[two.fastest] < row.target
    return ", ".join(f"**{text}**" for text, is_so in found.items() if is_so)


def _firsts(figures: Sequence[Figure]) -> list[Figure]:
    return [one for one in figures if one.threads == 1]


def _second(one: Figure, figures: Sequence[Figure]) -> Figure | None:
    alike = (two for two in figures if two.case == one.case and two.threads > one.threads)
    return next((two for two in alike if two.ratios and one.seconds > _NEVER_SPLIT), None)


def _gain(one: Figure, two: Figure) -> float:
    return two.gain or one.seconds / two.seconds


def _peer_gain(one: Figure, two: Figure) -> float:
    """0 where the peers were not timed on two threads."""
    return min(one.peers.values()) / min(two.peers.values(), default=float("inf"))


def _gains(one: Figure, two: Figure) -> str:
    own = _times(_gain(one, two))
    return f"{own} (peer {_times(_peer_gain(one, two))})" if two.peers else own


def _times(ratio: float) -> str:
    return f"{number(ratio)}×"


def _span(values: Sequence[float], spell: Callable[[float], str] = number, unit: str = "×") -> str:
    ends = dict.fromkeys(map(spell, (min(values), max(values)))) if values else ()
    return "–".join(ends) + (unit if ends else "")


def _head(*names: str) -> list[str]:
    return [_line(*names), _line(*["---"] * len(names))]


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
