"""The page of a benchmark, in a real browser."""

import re

import pytest

from nd4py.reports.html import render_html
from nd4py.runner.results import read_report
from tests.support import ROOT, some

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def report():
    return read_report(ROOT / "tests/runner/bench/format-1.json")


@pytest.fixture
def show(browser, tmp_path):
    def prefer(scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def open_page(report, scheme="light"):
        path = tmp_path / "bench.html"
        path.write_text(render_html(report), encoding="utf-8")
        prefer(scheme)
        browser.get(path.as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield open_page
    prefer("")


def middle(element):
    return element.rect["x"] + element.rect["width"] / 2


def test_each_ratio_lies_in_its_interval_on_its_side_of_one(show, report):
    cells = show(report)("td.forest")
    ratios = [ratio for case in report.cases for ratio in case.ratios.values()]
    for cell, ratio in zip(cells, ratios, strict=True):
        one, bar, dot = (
            cell.find_element("css selector", s) for s in (".axis", ".interval", "circle")
        )
        assert abs(middle(dot) - middle(bar)) <= bar.rect["width"] / 2 + 1
        if ratio.verdict in ("faster", "slower"):
            assert (middle(dot) > middle(one)) == (ratio.verdict == "faster")


def test_every_timing_is_on_both_charts_and_nothing_is_fetched(show, report, browser):
    find = show(report)
    count = sum(len(case.timings) for case in report.cases)
    assert len(find(".panels .mark")) == len(find(".wide .mark")) == count
    roof = find("polyline.roof")[-1]
    assert all(mark.rect["y"] + 10 > roof.rect["y"] for mark in some(find(".wide .mark")))
    assert "the library has no erf" in find("td.gap")[0].text
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    page = "document.documentElement"
    assert browser.execute_script(f"return {page}.scrollWidth <= {page}.clientWidth")


def luminance(colour):
    parts = [float(part) / 255 for part in re.findall(r"[\d.]+", colour)[:3]]
    return sum(
        weight * part**2.2 for weight, part in zip((0.2126, 0.7152, 0.0722), parts, strict=True)
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible(show, report, scheme):
    find = show(report, scheme)
    grounds = (each.value_of_css_property("background-color") for each in find("html, body"))
    paper = luminance(next(colour for colour in grounds if not colour.endswith(", 0)")))
    assert (paper > 0.5) == (scheme == "light")
    for selector, paint in (
        ("td.verdict, td.muted", "color"),
        (".legend .mark, .wide text", "fill"),
    ):
        for colour in some({each.value_of_css_property(paint) for each in find(selector)}):
            darker, lighter = sorted((luminance(colour), paper))
            assert (lighter + 0.05) / (darker + 0.05) > 4, (selector, colour)


def test_names_are_text(show, report):
    case = report.cases[0]
    case.id = case.op = MARKUP
    case.timings[MARKUP], case.ratios[MARKUP] = case.timings["numpy"], case.ratios["numpy"]
    case.gaps, case.warnings, report.notes = {MARKUP * 2: MARKUP}, [MARKUP], [MARKUP]
    find = show(report)
    assert not find("img")
    assert [cell.text for cell in find("tbody th")].count(MARKUP) == 2  # as an op and as a case


def test_a_run_without_cases_still_has_a_page(show, report):
    report.cases = []
    assert show(report)("h1")[0].text == "nd4py bench"
