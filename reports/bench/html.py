"""A benchmark as one self-contained page, without a script."""

from collections.abc import Iterator
from html import escape

from nd4py.reports.bench import figures
from nd4py.reports.bench.charts import Scale
from nd4py.reports.bench.plots import Plots
from nd4py.reports.bench.profile import Profile, profiles
from nd4py.reports.page import asset, page
from nd4py.runner.results import Ratio, Report, Result, Timing

_WIDEST_RATIO = 100.0
_ROOFS = (
    "The roof is this machine's measured limit. Its slope depends on the cache that a case's "
    "arrays fit: the solid one is the lowest among these cases, and the dashed one the highest."
)


def render_bench_html(report: Report) -> str:
    plots = Plots(report.cases)
    rooflines = plots.rooflines()
    sections = {
        "Without a pass": "".join(_problems(report)),
        **{escape(profile.title): _profile(profile) for profile in profiles(report)},
        "Ratios": _ratios(report),
        "Time against size": plots.time_against_size(),
        "Roofline": rooflines and _paragraph(_ROOFS, "muted") + rooflines,
        "All timings": _timings(report),
    }
    body = "".join(f"<h2>{title}</h2>\n{text}\n" for title, text in sections.items() if text)
    return page("nd4py bench", _header(report) + body, asset("bench.css"))


def _header(report: Report) -> str:
    summary = report.summary
    counts = {word: getattr(summary, word) for word in ("passed", "failed", "errors", "skipped")}
    totals = ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "no cases"
    stopped = ", interrupted" if report.interrupted else ""
    facts = ", ".join(f"{key} {value}" for key, value in report.environment.items())
    lines = [
        "<h1>nd4py bench</h1>",
        _paragraph(f"{totals} in {summary.seconds:.1f} s{stopped}"),
        *map(_paragraph, figures.standings(report)),
        _paragraph(facts, "muted"),
        *(_paragraph(note, "warn") for note in report.notes),
    ]
    return "\n".join(lines)


def _problems(report: Report) -> Iterator[str]:
    for case in report.cases:
        if case.status != "passed":
            why = f"{case.failure.kind}: {case.failure.message}" if case.failure else case.reason
            status = f'<span class="{"bad" if case.is_bad else "muted"}">{case.status}</span>'
            yield f"<p>{status} <code>{escape(case.id)}</code> {escape(why or '')}</p>"
            if case.is_bad and case.repro:
                yield f"<pre>{escape(case.repro)}</pre>"


def _profile(profile: Profile) -> str:
    def bar(seconds: float, style: str) -> str:
        width = min(seconds / profile.rows[0].seconds, 1)
        return f'<div class="bar {style}" style="width: {width:.2%}"></div>'

    rows = ""
    for row in profile.rows:
        cells = profile.cells(row)
        blanks = ("",) * (len(profile.headings) - len(cells))
        bars = bar(row.seconds, "series0")
        if row.has_saving:
            bars += bar(row.seconds - row.saved, "faster" if row.saved >= 0 else "slower")
        rows += (
            f"<tbody><tr><th>{escape(row.op)}</th>{_cells('td', cells + blanks)}"
            f'<td class="bars">{bars}</td></tr></tbody>\n'
        )
    head = f"<th>Op</th>{_cells('th', profile.headings)}<th></th>"
    return "".join(map(_paragraph, profile.remarks())) + _table(head, rows)


def _ratios(report: Report) -> str:
    ratios = [ratio for case in report.cases for ratio in case.ratios.values()]
    ends = [
        min(max(end, 1 / _WIDEST_RATIO), _WIDEST_RATIO) for r in ratios for end in (r.low, r.high)
    ]
    scale = Scale.around([0.6, 1.7, *ends], margin=1.2)
    labels = "".join(
        f'<text x="{scale.place(tick):.1%}" y="19" text-anchor="middle">{tick:g}×</text>'
        for tick in scale.ticks(most=8)
    )
    head = (
        '<th>Case</th><th>Peer</th><th class="figure">Ratio</th><th>Interval</th>'
        f'<th class="forest"><svg>{labels}</svg></th><th>We are</th>'
    )
    groups = "".join(_group(case, _ratio_rows(case, scale)) for case in report.cases)
    return groups and _paragraph(figures.ratio_meaning(report), "muted") + _table(head, groups)


def _ratio_rows(case: Result, scale: Scale) -> list[str]:
    outside = {name: " *" for name, timing in case.timings.items() if timing.outside_bound}
    rows = [
        f"<td>{escape(name)}{outside.get(name, '')}</td>"
        f'<td class="figure">{figures.number(ratio.value)}×</td>'
        f'<td class="muted">{figures.interval(ratio)}</td>'
        f'<td class="forest {ratio.verdict}">{_forest(ratio, scale)}</td>'
        f'<td class="verdict {ratio.verdict}">{ratio.verdict}</td>'
        for name, ratio in case.ratios.items()
    ]
    return rows + [
        f'<td>{escape(name)}</td><td class="gap" colspan="4">– {escape(reason)}</td>'
        for name, reason in case.gaps.items()
    ]


def _forest(ratio: Ratio, scale: Scale) -> str:
    def line(style: str, start: float, end: float, top: str, bottom: str) -> str:
        across = f'x1="{scale.place(start):.2%}" x2="{scale.place(end):.2%}"'
        return f'<line class="{style}" {across} y1="{top}" y2="{bottom}"/>'

    ticks = scale.ticks(most=8)
    rules = "".join(line("rule", tick, tick, "0", "100%") for tick in ticks)
    return (
        f"<svg>{rules}{line('axis', 1, 1, '0', '100%')}"
        f"{line('interval', ratio.low, ratio.high, '50%', '50%')}"
        f'<circle cx="{scale.place(ratio.value):.2%}" cy="50%" r="3.5"/></svg>'
    )


def _timings(report: Report) -> str:
    columns = ("Time", "", "GFLOP/s", "GB/s", "Of limit", "Error", "Memory", "Launch")
    has_launch = any(t.launch_seconds for case in report.cases for t in case.timings.values())
    shown = columns if has_launch else columns[:-1]
    head = "<th>Case</th><th>Contender</th>" + _cells("th", shown)
    groups = "".join(
        _group(
            case,
            [
                f"<td>{escape(name)}</td>{_cells('td', _figures(timing)[: len(shown)])}"
                for name, timing in case.timings.items()
            ],
            " · ".join([*figures.conditions(case), *figures.caveats(case), *case.warnings]),
        )
        for case in report.cases
    )
    suspect = _paragraph(figures.SUSPECT_MEANING, "warn") if figures.has_suspect(report) else ""
    errors = _paragraph(figures.ERROR_MEANING, "muted") if figures.has_errors(report) else ""
    return groups and suspect + errors + _table(head, groups)


def _figures(timing: Timing) -> tuple[str, ...]:
    return (
        figures.seconds(timing.median),
        figures.spread(timing),
        figures.rate(timing.gflops),
        figures.rate(timing.gbps),
        figures.share(timing),
        figures.error(timing),
        figures.size(timing.peak_bytes),
        figures.seconds(timing.launch_seconds) if timing.launch_seconds else "",
    )


def _group(case: Result, rows: list[str], remark: str = "") -> str:
    if not rows:
        return ""
    small = f"<small>{escape(remark)}</small>" if remark else ""
    heading = f'<th rowspan="{len(rows)}">{escape(case.id)}{small}</th>'
    return f"<tbody><tr>{heading}{'</tr><tr>'.join(rows)}</tr></tbody>\n"


def _table(head: str, groups: str) -> str:
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>\n{groups}</table></div>'


def _cells(tag: str, texts: tuple[str, ...]) -> str:
    return "".join(f'<{tag} class="figure">{escape(text)}</{tag}>' for text in texts)


def _paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>'
