from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nd4py.reports.junit import render_junit
from tests.reports.samples import HOSTILE, report_of, result
from tests.support import some

xmlschema = pytest.importorskip("xmlschema")
SCHEMA = xmlschema.XMLSchema(Path(__file__).with_name("junit.xsd"))


def validated(xml):
    root = ElementTree.fromstring(xml)
    SCHEMA.validate(root)
    return root


def test_a_live_run(live):
    root = validated((live.folder / "r.xml").read_bytes())
    (suite,) = root
    counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["10", "3", "1", "2"]
    elements = suite.findall("testcase")
    outcomes = {case.get("name"): [(e.tag, e.get("type")) for e in case] for case in elements}
    assert outcomes["live/tail[order=c,width=8]"] == []
    assert outcomes["live/tail[order=c,width=20]"] == [("failure", "mismatch")]
    assert outcomes["live/missing"] == [("error", "error")]
    assert outcomes["live/known"] == [("skipped", "xfailed")]
    assert outcomes["live/later"] == [("skipped", "skipped")]
    for element, case in zip(elements, live.report.cases, strict=True):
        assert not case.is_bad or element[0].text.endswith(case.repro)


def test_hostile_text_stays_text(hostile):
    root = validated((hostile.folder / "r.xml").read_bytes())
    names = [case.get("name") for case in root.iter("testcase")]
    assert len(names) == 2 * len(HOSTILE)
    assert f"<b>|hostile`/{HOSTILE[3]}" in names
    assert all(HOSTILE[2] in failure.text for failure in some(root.iter("failure")))


@settings(max_examples=50)
@given(st.text(st.characters()), st.floats())
def test_any_text_and_any_time_are_valid(text, seconds):
    case = result(text, message=text, suite=text, printed=text, repro=text, seconds=seconds)
    assert len(list(validated(render_junit(report_of([case]))).iter("failure"))) == 1


def test_ids_that_are_spelt_alike_get_names_of_their_own():
    cases = [result(name) for name in ("a\n", "a\\n", "a\\n (2)", "a\\n")]
    assert len({case.get("name") for case in validated(render_junit(report_of(cases)))[0]}) == 4


def test_an_interrupted_run_does_not_read_as_a_pass():
    report = report_of([result("a", "passed")], interrupted=True, not_run=7)
    root = validated(render_junit(report))
    assert root.get("errors") == "1" and "7 cases left" in root.find(".//error").get("message")
