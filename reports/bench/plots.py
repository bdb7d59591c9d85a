"""The charts of a benchmark's page: time against size, and the roofline."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from nd4py.reports.bench import figures
from nd4py.reports.bench.charts import Axis, Chart, Point, Scale, mark, series_style
from nd4py.runner.results import Result, Timing, Workload


class Entry(NamedTuple):
    """One contender's figure for one case."""

    case: Result
    work: Workload
    name: str
    timing: Timing

    @property
    def title(self) -> str:
        return f"{self.case.id}: {self.name}, {figures.seconds(self.timing.median)}"


class Plots:
    def __init__(self, cases: Sequence[Result]) -> None:
        self._entries = [
            Entry(case, case.workload, name, timing)
            for case in cases
            if case.workload and case.workload.bytes
            for name, timing in case.timings.items()
            if timing.median > 0
        ]
        names = dict.fromkeys(entry.name for entry in self._entries)
        self._series = {name: index for index, name in enumerate(names)}

    def time_against_size(self) -> str:
        panels = defaultdict(list)
        for entry in self._entries:
            panels[f"{entry.case.op or entry.case.name}{_conditions(entry.work)}"].append(entry)
        drawn = "".join(_figure(title, self._panel(entries)) for title, entries in panels.items())
        return drawn and f'{self._legend()}<div class="panels">{drawn}</div>'

    def rooflines(self) -> str:
        machines = defaultdict(list)
        for entry in self._entries:
            if entry.work.peak_gflops and entry.work.flops and entry.timing.gflops:
                machines[entry.work.threads].append(entry)
        drawn = "".join(
            _figure(
                f"{threads} thread{'s' if threads > 1 else ''}", self._roofline(entries), "wide"
            )
            for threads, entries in sorted(machines.items())
        )
        return drawn and self._legend() + drawn

    def _legend(self) -> str:
        keys = (
            f'<span><svg viewBox="-7 -7 14 14">{mark("0,0", index)}</svg>{escape(name)}</span>'
            for name, index in self._series.items()
        )
        return f'<p class="legend">{"".join(keys)}</p>'

    def _panel(self, entries: list[Entry]) -> Chart:
        sizes = Axis("bytes moved", Scale.around(e.work.bytes for e in entries), _round_size)
        times = Axis("", Scale.around(e.timing.median for e in entries), _round_seconds)
        chart = Chart(sizes, times, 360, 230)
        # The points of one matrix make a line, and so do all the cases without a matrix.
        lines = defaultdict(list)
        for entry in entries:
            point = Point(entry.work.bytes, entry.timing.median, entry.title)
            lines[entry.name, (entry.case.params and entry.case.name) or ""].append(point)
        for (name, _), points in reversed(lines.items()):  # ours comes on top
            if max(Counter(point.x for point in points).values()) == 1:
                chart.line(sorted(points), series_style(self._series[name]))
            chart.marks(points, self._series[name])
        return chart

    def _roofline(self, entries: list[Entry]) -> Chart:
        points = [
            Point((e.work.flops or 0) / e.work.bytes, e.timing.gflops or 0, e.title)
            for e in entries
        ]
        peak = max(entry.work.peak_gflops or 0 for entry in entries)
        rates = sorted({entry.work.peak_gbps for entry in entries if entry.work.peak_gbps})
        across = Scale.around([*(p.x for p in points), *(3 * peak / rate for rate in rates)], 2)
        up = Scale.around([*(p.y for p in points), peak, *(across.low * rate for rate in rates)])
        chart = Chart(Axis("FLOP per byte", across, _plain), Axis("GFLOP/s", up, _plain), 760, 400)
        for rate, style in {rates[-1]: "roof cache", rates[0]: "roof"}.items() if rates else ():
            corners = (across.low, across.low * rate), (peak / rate, peak), (across.high, peak)
            chart.line([Point(*corner) for corner in corners], style)
        slopes = " to ".join(map(figures.number, dict.fromkeys(rates[:1] + rates[-1:])))
        limits = f"{slopes} GB/s, {figures.number(peak)} GFLOP/s"
        chart.label(Point(across.high, peak, limits), "end")
        for entry, point in reversed(list(zip(entries, points, strict=True))):
            chart.marks([point], self._series[entry.name])
        return chart


def _conditions(work: Workload) -> str:
    threads = f", {work.threads} threads" if work.threads > 1 else ""
    return f"{threads}, cold" if work.cold else threads


def _figure(title: str, chart: Chart, style: str = "") -> str:
    caption = f"<figcaption>{escape(title)}</figcaption>"
    return f'<figure class="{style}">{caption}{chart.svg(title)}</figure>'


def _plain(value: float) -> str:
    return f"{value:g}"


def _round(text: str) -> str:
    number, unit = text.split()
    return f"{float(number):g} {unit}"


def _round_size(count: float) -> str:
    return _round(figures.size(count))


def _round_seconds(value: float) -> str:
    return _round(figures.seconds(value))
