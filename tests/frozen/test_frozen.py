"""Files of format 1, as first released. They are never edited, and every release must open them."""

import json
from pathlib import Path

import numpy as np
import pytest
from jsonschema import validate

from nd4py.core.formats.samediff import read_variable
from nd4py.runner.describe.report_schema import report_schema
from tests.cli.run.cli import nd4py, run

HERE = Path(__file__).parent


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return dict(pair for key, entry in entries for pair in leaves(entry, (*path, key)).items())


def test_the_suite_passes_with_the_same_ids():
    outcome = run(HERE, "suite.yaml", "--target", "reference")
    then = json.loads((HERE / "run.json").read_bytes())["cases"]
    assert outcome.code == 0
    assert [(case["id"], case["status"]) for case in outcome.report["cases"]] == [
        (case["id"], case["status"]) for case in then if case["suite"] == "frozen"
    ]


@pytest.mark.parametrize(("kind", "code"), [("run", 1), ("check", 1), ("bench", 0)])
def test_a_report_renders_and_loses_no_field(tmp_path, kind, code):
    then = json.loads((HERE / f"{kind}.json").read_bytes())
    validate(then, report_schema())
    words = ["--json", "-", "--junit", "r.xml", "--html", "r.html"]
    outcome = nd4py(tmp_path, "report", HERE / f"{kind}.json", *words)
    assert outcome.code == code and leaves(then).items() <= leaves(outcome.report).items()
    for suffix in ("xml", "html"):
        assert then["cases"][-1]["id"] in (tmp_path / f"r.{suffix}").read_text(encoding="utf-8")


def test_the_variable_reads():
    variable = read_variable((HERE / "variable.fb").read_bytes())
    assert (variable.name, variable.kind.name) == ("weights", "CONSTANT")
    np.testing.assert_array_equal(variable.array, np.float32([[1, 3, 5], [2, 4, 6]]), strict=True)
