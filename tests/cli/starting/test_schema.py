import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from nd4py.suites.load.sources import BUILTIN_FOLDER
from nd4py.suites.schema import suite_schema
from tests.cli.run.cli import nd4py
from tests.support import ROOT

SCHEMA = suite_schema()
VALIDATOR = Draft202012Validator(SCHEMA)
SUITES = [
    *sorted(BUILTIN_FOLDER.glob("*.yaml")),
    *sorted(ROOT.glob("examples/**/*.yaml")),
    ROOT / "suites/templates/starter.nd4py.yaml.txt",
    ROOT / "tests/frozen/suite.yaml",
]


def test_the_published_schema_is_current(tmp_path):
    published = json.loads((ROOT / "docs/schemas/suite.json").read_bytes())
    assert published == nd4py(tmp_path, "schema").report, "nd4py schema > docs/schemas/suite.json"
    Draft202012Validator.check_schema(published)


@pytest.mark.parametrize("path", SUITES, ids=lambda path: path.name)
def test_an_editor_accepts_our_own_suites(path):
    VALIDATOR.validate(yaml.safe_load(path.read_bytes()))


@pytest.mark.parametrize(
    "keys",
    ["opp: exp", "inputs: [1, 2]", "inputs: [{shap: [1]}]", "dtype: float33", "matrix: {n: 1}"],
)
def test_an_editor_marks_a_slip(keys):
    assert not VALIDATOR.is_valid(yaml.safe_load(f"cases: [{{name: a, {keys}}}]"))


def test_every_key_is_described():
    undescribed = [
        f"{name}.{key}"
        for name, definition in SCHEMA["$defs"].items()
        for key, about in definition.get("properties", {}).items()
        if not about.get("description")
    ]
    assert undescribed == []
