import re
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from nd4py.reports.github import annotations, publish_to_github, step_summary
from nd4py.runner.results import read_report
from tests.reports.samples import HOSTILE, report_of, result
from tests.support import ROOT, some


def commands(log):
    """What the Actions runner would obey: a name, its properties and its message."""
    assert "##[" not in log
    found = []
    for line in re.split(r"[\r\n]", log):
        if command := re.match(r"\s*::([^ :]*) ?(.*?)::(.*)", line):
            pairs = (pair.split("=", 1) for pair in command[2].split(",") if pair)
            found.append((command[1], {k: unquote(v) for k, v in pairs}, unquote(command[3])))
    return found


def test_each_cause_is_annotated_on_its_line(live):
    found = commands(live.log)
    assert [(name, *about.values()) for name, about, _ in found] == [
        ("error", "tests/live.yaml", "4", "live/tail: mismatch in 2 cases"),
        ("error", "tests/live.yaml", "9", "live/nan: mismatch"),
        ("error", "tests/live.yaml", "10", "live/missing: error"),
    ]
    assert "nd4py run live.yaml --id 'live/tail[order=c,width=20]'" in found[0][2]
    assert "live/tail[order=f,width=20]" in found[0][2]


def test_the_summary_counts_and_explains(live):
    assert "3 failed, 1 error, 4 passed" in live.summary
    assert "| live | 4 | 3 | 1 | 1 | 1 |" in live.summary
    assert "nd4py run live.yaml --id live/nan" in live.summary


def test_hostile_text_gives_no_command_of_its_own(hostile):
    found = commands(hostile.log)
    assert [name for name, _, _ in found] == ["error"] * len(HOSTILE)
    for _, about, _ in some(found):
        assert list(about) == ["file", "line", "title"] and about["file"] == "tests/a, b:c.json"
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", hostile.log)
    assert HOSTILE[0] in hostile.log


def test_hostile_text_gives_no_markdown_of_its_own(hostile):
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(hostile.summary)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text"}
    assert [block.tag for block in blocks if block.type == "heading_open"] == ["h2"] + ["h3"] * 8
    assert [block.type for block in blocks].count("fence") == len(HOSTILE)
    assert "html_block" not in {block.type for block in blocks}
    assert "<b>|hostile`" in [token.content for token in inline]


@pytest.mark.parametrize(("ops", "annotated"), [(3, 3), (10, 10), (40, 10)])
def test_many_failures_fit_ten_annotations_and_all_are_counted(ops, annotated):
    cases = [result(f"case {n}", op=f"op{n % ops}") for n in range(400)]
    titles = [about["title"] for _, about, _ in commands("\n".join(annotations(report_of(cases))))]
    assert len(titles) == annotated
    assert sum(int(re.search(r"(\d+) (more )?cases", title)[1]) for title in titles) == 400


def test_the_summary_of_a_benchmark_has_its_figures():
    summary = step_summary(read_report(ROOT / "tests/frozen/bench.json"))
    assert re.search(r"\| bench/exp 1024 \| 1.43 µs ±1% \| numpy [\d.]+× \(faster\) \|", summary)


def test_a_passing_run_has_no_annotation():
    assert not list(annotations(report_of([result("a", "passed"), result("b", "xfailed")])))


def test_several_steps_together_stay_under_the_limit(tmp_path, monkeypatch):
    cases = [result(f"{n}", op=f"op{n}", message="😀" * 5000) for n in range(300)]
    assert "does not fit" in step_summary(report_of(cases))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    with open(tmp_path / "log", "w", encoding="utf-8") as log:
        for _ in range(3):
            publish_to_github(report_of(cases), log)
    assert 2**19 < (tmp_path / "summary.md").stat().st_size < 2**20
