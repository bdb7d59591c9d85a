"""The page of a run, in a real browser."""

from itertools import product

import pytest

from nd4py.reports.html import render_html
from nd4py.runner.results import ErrorMap
from tests.reports.samples import HOSTILE, report_of, result

OPEN_EVERYTHING = """
for (let closed; (closed = document.querySelector("details:not([open])")); ) {
  closed.open = true;
  closed.dispatchEvent(new Event("toggle"));
}"""
PAINTED_COLUMNS = """
const canvas = document.querySelector("canvas.heat");
const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, 1);
return [...Array(canvas.width).keys()].filter((x) => data[4 * x + 3] > 0);"""


class Page:
    def __init__(self, browser, path):
        browser.get(path.as_uri())
        self.script = browser.execute_script
        self._browser = browser

    def find(self, selector):
        return self._browser.find_element("css selector", selector)

    def texts(self, selector):
        code = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.script(code, selector)


@pytest.fixture
def show(browser):
    yield lambda path: Page(browser, path)
    assert browser.get_log("browser") == []


def test_failures_come_first_with_a_grid_and_a_heat_map(show, live):
    page = show(live.folder / "r.html")
    assert page.texts(".group .name")[:3] == ["live / tail", "live / nan", "live / missing"]
    assert "".join(page.texts(".grid button")) == "✓✓✗✓✓✗"
    assert page.script(PAINTED_COLUMNS) == [16, 17, 18, 19]
    page.find(".grid button[title^='live/tail[order=f,width=20]']").click()
    assert page.texts(".picked .command") == [live.report.cases[5].repro]
    assert page.script("return performance.getEntriesByType('resource').length") == 0


def test_filter_and_search(show, live):
    page = show(live.folder / "r.html")
    page.find("nav button.failed").click()
    assert page.texts("#count") == ["3 of 10 cases"]
    page.find("#search").send_keys("ORDER=F softmax")
    assert page.texts(".case > summary") == ["✗live/tail[order=f,width=20]"]
    page.find("nav button.failed").click()
    assert page.texts("#count") == ["3 of 10 cases"]


def test_hostile_text_stays_text(show, hostile):
    page = show(hostile.folder / "r.html")
    page.script(OPEN_EVERYTHING)
    assert page.texts("img, b, i, a") == [] and len(page.texts("script")) == 2
    assert f"<b>|hostile` / {HOSTILE[2]}" in page.texts(".name")
    assert HOSTILE[2] in page.texts(".grid th")
    assert page.script("return document.title").startswith("nd4py run: 8 failed")


@pytest.mark.slow
def test_fifty_thousand_cases(show, tmp_path):
    cases = [result(f"alone {n}", "passed") for n in range(10_000)]
    for rows, width in product(range(200), range(200)):
        status = "failed" if width % 8 == 7 else "passed"
        point = {"id": f"s/m[rows={rows},width={width}]", "params": {"rows": rows, "width": width}}
        cases.append(case := result("m", status, **point))
        if case.failure:
            case.failure.map = ErrorMap(shape=[rows, width], cells=[[0.0] * 39 + [0.001]] * 24)
    path = tmp_path / "r.html"
    path.write_text(render_html(report_of(cases)), encoding="utf-8")
    assert path.stat().st_size < 10 * 2**20
    page = show(path)
    assert page.texts("#count") == ["50,000 of 50,000 cases"]
    assert len(page.texts("body *")) < 2000
    page.find(".grid canvas").click()
    assert page.texts(".picked summary")[0].startswith("✓s/m[rows=")
    page.find("#search").send_keys("=199,width=199]")
    assert page.texts("#count") == ["1 of 50,000 cases"]
    assert page.script(PAINTED_COLUMNS) == [39]


def test_one_long_axis_is_wrapped(show, tmp_path):
    cases = [result("m", "passed", id=f"s/m[n={n}]", params={"n": n}) for n in range(2000)]
    (tmp_path / "r.html").write_text(render_html(report_of(cases)), encoding="utf-8")
    page = show(tmp_path / "r.html")
    canvas = page.find(".grid canvas")
    assert [canvas.get_property(side) for side in ("width", "height")] == [64, 32]
    canvas.click()
    assert 950 < int(page.texts(".picked summary")[0].removeprefix("✓s/m[n=")[:-1]) < 1100
