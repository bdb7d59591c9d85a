"""One self-contained page for a run. The cases travel as JSON, and a script shows them."""

import json
import math
from collections import Counter
from functools import lru_cache
from html import escape
from typing import Any

from nd4py.reports import details
from nd4py.reports.page import asset, page
from nd4py.reports.text import printable, versions
from nd4py.runner.results import Report, Result

_STATUSES = ("failed", "error", "passed", "xfailed", "skipped")
# A heat map has about a thousand cells, at a byte each. Equal ones are stored once.
_MOST_MAPS = 5000
_SHADES = 9


def render_html(report: Report) -> str:
    if report.kind == "bench":
        from nd4py.reports.bench.html import render_bench_html

        return render_bench_html(report)
    title = f"nd4py {report.kind}: {details.tally(report)}"
    body = f"""<h1 class="{"bad" if report.exit_code else "good"}">{escape(title)}</h1>
{_circumstances(report)}
<nav>
<input id="search" type="search" aria-label="Search" placeholder="Search ids, ops and messages">
{_filters(report)}
</nav>
<p id="count" class="muted" aria-live="polite"></p>
<main id="groups"></main>
<noscript>The list of cases needs JavaScript.</noscript>
<script id="report" type="application/json">{_embedded(_contents(report))}</script>"""
    return page(title, body, asset("run.css"), asset("run.js"))


def _circumstances(report: Report) -> str:
    targets = ", ".join(dict.fromkeys(result.target for result in report.cases)) or "none"
    line = f"target {targets} · seed {report.seed} · {report.summary.seconds:,.1f} s"
    if report.shard:
        line += f" · shard {report.shard.index} of {report.shard.count}"
    if libraries := versions(report.libraries):
        line += f" · {libraries}"
    rows = "".join(
        f"<tr><th>{_text(name)}</th><td>{_text(_shown(value))}</td></tr>"
        for name, value in report.environment.items()
    )
    return f'<details class="muted"><summary>{_text(line)}</summary><table>{rows}</table></details>'


def _filters(report: Report) -> str:
    counts: Counter[str] = Counter(result.status for result in report.cases)
    return "\n".join(
        f'<button class="{status}" value="{status}" aria-pressed="false">'
        f"{counts[status]:,} {status}</button>"
        for status in _STATUSES
        if counts[status]
    )


def _contents(report: Report) -> dict[str, Any]:
    """The points of one matrix make a group, and so does a case without one."""
    groups: dict[tuple[str, ...], dict[str, Any]] = {}
    maps: dict[tuple[str, ...], int] = {}
    for result in report.cases:
        name = result.name or result.id.removeprefix(f"{result.suite}/").partition("[")[0]
        key = (result.suite, name, *result.params)
        if key not in groups:
            suite, name, *axes = map(printable, key)
            groups[key] = {"suite": suite, "name": name, "op": result.op, "axes": axes, "cases": []}
        case = _case(result)
        errors = result.failure and result.failure.map
        if errors and errors.cells and errors.cells[0]:
            case["map"] = {"shape": errors.shape}
            rows = tuple(_shades(tuple(row)) for row in errors.cells)
            if rows in maps or len(maps) < _MOST_MAPS:
                case["map"]["number"] = maps.setdefault(rows, len(maps))
        groups[key]["cases"].append(case)
    return {"groups": list(groups.values()), "maps": list(maps)}


def _case(result: Result) -> dict[str, Any]:
    case = {
        "id": printable(result.id),
        "status": result.status,
        "seconds": round(result.seconds, 5) if math.isfinite(result.seconds) else 0,
        "point": [printable(_shown(value)) for value in result.params.values()],
    }
    if result.status == "passed" and not (result.warnings or result.coverage):
        evidence = result.evidence and [("evidence", str(result.evidence))]
        return case | {"facts": evidence} if evidence else case
    return case | {
        "headline": details.headline(result),
        "facts": details.facts(result),
        "notes": details.notes(result),
        "warns": bool(result.warnings),
        "repro": printable(result.repro),
    }


@lru_cache(4096)
def _shades(row: tuple[float, ...]) -> str:
    """A digit for each cell, rounded up so that one wrong element among many stays visible."""
    return "".join(str(math.ceil(min(cell, 1) * _SHADES)) if cell > 0 else "0" for cell in row)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _text(text: str) -> str:
    return escape(printable(text))


def _embedded(data: Any) -> str:
    """JSON in which nothing can end the script element or look like a tag."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return text.translate({ord(sign): f"\\u{ord(sign):04x}" for sign in "<>&"})
