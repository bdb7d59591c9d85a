"""`nd4py ops`, and the reference in the docs that it writes."""

import ast

import pytest
import yaml
from click.testing import CliRunner

from nd4py.cli.commands import nd4py
from nd4py.core.declare import all_ops
from nd4py.runner.describe import op_sheets
from tests.support import ROOT, some


def ops(*args):
    return CliRunner().invoke(nd4py, ["ops", *args])


def test_the_list_has_every_op():
    listed = {line.split()[0] for line in ops().output.splitlines() if line.startswith("  ")}
    assert listed == {op.name for op in all_ops()}
    assert len(listed) > 350


def test_filters_combine():
    output = ops("-k", "maximum", "--family", "reduce", "--dtype", "int8").output
    assert "argmax" in output
    assert "mergemax" not in output
    assert "reduce_max_bp" not in output


def test_no_match_is_exit_5():
    assert ops("-k", "no such thing").exit_code == 5


def test_a_synonym_finds_its_op():
    output = ops("LogSoftmax").output
    assert "def log_softmax(x, *, axis=-1)" in output
    assert "wholly masked" in output


@pytest.mark.parametrize(
    ("args", "fix"), [(["sofmax"], "'softmax'"), (["--family", "los"], "'loss'")]
)
def test_an_unknown_name_gets_a_suggestion(args, fix):
    result = ops(*args)
    assert result.exit_code == 2
    assert f"did you mean {fix}" in result.output


def test_every_signature_is_python():
    for sheet in some(op_sheets.matching()):
        (function,) = ast.parse(f"{sheet['signature']}: ...").body
        assert function.name == sheet["name"]


def test_every_case_to_copy_runs(tmp_path):
    cases = [yaml.safe_load(op_sheets.described(op.name)["case"])["cases"][0] for op in all_ops()]
    for case in cases:
        del case["kernel"]
        case.setdefault("args", {})
    (tmp_path / "copied.yaml").write_text(yaml.safe_dump({"cases": cases}))
    result = CliRunner().invoke(nd4py, ["run", str(tmp_path), "--target", "reference"])
    assert result.exit_code == 0, result.output
    assert f"{len(cases)} passed" in result.output


def test_the_reference_in_the_docs_is_current():
    """To renew it: nd4py ops --markdown > docs/op-reference.md"""
    assert ops("--markdown").output == (ROOT / "docs" / "op-reference.md").read_text("utf-8")
