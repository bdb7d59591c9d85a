"""A saved report: its schema, and `nd4py report`."""

import json
import shutil
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from nd4py.runner.describe.report_schema import report_schema
from nd4py.runner.results import read_report
from tests.cli.run.cli import environment, nd4py
from tests.support import ROOT

VALIDATOR = Draft202012Validator(report_schema())


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/schemas/report.json").read_bytes())
    assert published == report_schema(), "run: nd4py schema report > docs/schemas/report.json"
    Draft202012Validator.check_schema(published)


def test_the_schema_holds_real_reports_and_no_others(live, hostile):
    VALIDATOR.validate(json.loads((hostile.folder / "r.json").read_bytes()))
    saved = json.loads((live.folder / "r.json").read_bytes())
    assert saved["cases"][6]["failure"]["got"] == "nan"
    VALIDATOR.validate(saved)
    saved["cases"][0]["status"] = "fine"
    assert not VALIDATOR.is_valid(saved)


@pytest.mark.parametrize("name", ["live", "hostile"])
def test_saved_and_live_give_the_same_reports(request, name):
    ran = request.getfixturevalue(name)
    words = ["--junit", "again.xml", "--html", "again.html"]
    outcome = nd4py(ran.folder, "report", "r.json", *words)
    assert outcome.code == 1 and outcome.out in ran.log
    for suffix in ("xml", "html"):
        again, first = (ran.folder / f"{stem}.{suffix}" for stem in ("again", "r"))
        assert again.read_bytes() == first.read_bytes()


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_a_shell_hands_on_each_repeat_command_unchanged(hostile):
    echo = "import json, sys; print(json.dumps(sys.argv[1:]))"
    function = f'nd4py() {{ "{sys.executable}" -c "{echo}" "$@"; }}'
    cases = [case for case in hostile.report.cases if case.is_bad and "\0" not in case.id]
    script = "\n".join([function, *(case.repro for case in cases)])
    lines = subprocess.check_output(["bash", "-c", script], cwd=hostile.folder, env=environment())
    assert list(map(json.loads, lines.splitlines())) == [
        ["run", "a, b:c.json", "--id", case.id] for case in cases
    ]
    assert not list(hostile.folder.parent.parent.glob("hostile*/**/owned*"))


def test_dumped_files_have_plain_names(hostile):
    names = [path.name for path in (hostile.folder / "dump").glob("*.input0.npy")]
    assert len(names) == hostile.report.summary.failed
    assert all(name.isascii() and not set(name) & set(" $`'<>|\\\n") for name in names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 1, "kind": "run", "cas', "is not a whole JSON report"),
        ('{"cases": []}', "is not an nd4py report"),
        ('{"format": 2}', "has format 2"),
    ],
)
def test_a_bad_report_is_refused(tmp_path, content, message):
    (tmp_path / "r.json").write_text(content)
    outcome = nd4py(tmp_path, "report", "r.json", "--html", "r.html")
    assert outcome.code == 2 and f"r.json: {message}" in outcome.err
    assert not (tmp_path / "r.html").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_report_reads_the_same_in_any_unicode_encoding(tmp_path, encoding):
    saved = json.loads((ROOT / "tests/frozen/bench.json").read_bytes())
    saved["notes"] = ["größe 😀"]
    text = json.dumps(saved, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    (tmp_path / "r.json").write_bytes(text.encode(encoding))
    report = read_report(tmp_path / "r.json")
    assert report.notes == ["größe 😀"]
    assert report.cases == read_report(ROOT / "tests/frozen/bench.json").cases


def test_the_saved_report_is_not_overwritten_by_another_format(live):
    before = (live.folder / "r.json").read_bytes()
    assert nd4py(live.folder, "report", "r.json", "--html", "./r.json").code == 2
    assert (live.folder / "r.json").read_bytes() == before
