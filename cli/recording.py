"""What `nd4py record` found in a model, as lines for the terminal."""

from collections.abc import Iterator, Sequence
from math import floor

from nd4py.reports.listing import aligned
from nd4py.reports.text import counted
from nd4py.runner.record.summary import Share, Summary

_MOST_OPS = 12


def recording_lines(summary: Summary) -> Iterator[str]:
    if summary.mapped:
        shown, rest = summary.mapped[:_MOST_OPS], summary.mapped[_MOST_OPS:]
        rows = [[one.op, f"{one.cases:,}", *_figures([one]), one.place] for one in shown]
        if rest:
            cases = sum(one.cases for one in rest)
            rows.append([counted(len(rest), "other op"), f"{cases:,}", *_figures(rest), ""])
        yield from ("", *aligned([["op", "cases", "calls", "of calls", "of flops", "in"], *rows]))
    if summary.unmapped:
        rows = [[one.op, *_figures([one]), one.place, one.reason] for one in summary.unmapped]
        yield from (
            "",
            *aligned([["not mapped", "calls", "of calls", "of flops", "in", ""], *rows]),
        )
    yield ""
    yield from (f"note: {note}" for note in summary.notes)
    if not summary.cases:
        yield f"No call was recorded that a case could repeat, so {summary.suite} was not written."
        return
    calls = sum(one.calls for one in summary.mapped)
    of_calls = _rest(sum(one.of_calls for one in summary.unmapped))
    of_flops = _rest(sum(one.of_flops for one in summary.unmapped))
    yield (
        f"Wrote {summary.suite}: {counted(summary.cases, 'case')} for {counted(calls, 'call')}. "
        f"Mapped {of_calls} of the calls and {of_flops} of the flops."
    )
    if summary.values:
        served = counted(summary.cases_with_values, "case")
        yield (
            f"Wrote {summary.values}: real values for {served}, "
            f"{summary.value_bytes / 1e6:,.1f} MB of at most {summary.value_cap / 1e6:,g} MB."
        )


def _figures(shares: Sequence[Share]) -> list[str]:
    parts = sum(one.of_calls for one in shares), sum(one.of_flops for one in shares)
    percents = ("<0.1%" if 0 < part < 0.0005 else f"{part:.1%}" for part in parts)
    return [f"{sum(one.calls for one in shares):,}", *percents]


def _rest(part: float) -> str:
    """Rounded down, so that only all is 100%."""
    return f"{min(floor(round(1000 * (1 - part), 6)), 999) / 10}%" if part else "100%"
