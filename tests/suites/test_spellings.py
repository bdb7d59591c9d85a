"""Suite files as people save and type them mean what the clean file means."""

import json
import math

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nd4py.suites.errors import SuiteError
from nd4py.suites.load.loading import load_suites
from tests.suites.loaded import load, meaning, one
from tests.support import SHARED, needs_shared, some

CLEAN = """\
suite: größe 😀
cases:
  - name: first
    op: softmax
    matrix: {side: [2, 3]}
    inputs:
      - {shape: [$side], dtype: float16, fill: 0.001}
    args: {axis: 0}
  - name: second
    op: softmax
    inputs:
      - {values: [1, 2]}
    args: {axis: 0}
"""
MERGED = """\
suite: größe 😀
x-shared: &shared {op: softmax, args: {axis: 0}, name: overridden}
cases:
  - {<<: *shared, name: first, matrix: {side: [2, 3]},
     inputs: [{shape: [$side], dtype: float16, fill: 0.001}]}
  - {name: second, <<: [*shared], inputs: [[1, 2]]}
"""
SAVED = {
    "bom.yaml": CLEAN.encode("utf-8-sig"),
    "utf-16.yaml": CLEAN.encode("utf-16"),
    "utf-16-be.yaml": CLEAN.encode("utf-16-be"),
    "crlf.yml": CLEAN.replace("\n", "\r\n").encode(),
    "markers.yaml": f"%YAML 1.2\n---\n{CLEAN}...\n---\n".encode(),
    "merged.yaml": MERGED.encode(),
    "exponent.yaml": CLEAN.replace("0.001", "1e-3").encode(),
    "case.yaml": CLEAN.replace("softmax", "SoftMax").replace("float16", "HALF").encode(),
    "ein ördner/mit name.yaml": CLEAN.encode(),
    "tabs.json": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    "dense.json": json.dumps(yaml.safe_load(CLEAN), separators=(",", ":")).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_saved_another_way(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(SAVED[name])
    (tmp_path / "settings.yaml").write_text("theme: dark")
    (tmp_path / "report.json").write_text('{"format": 1, "kind": "run", "cases": []}')
    assert meaning(load_suites([tmp_path / name])) == meaning(load(CLEAN))
    assert meaning(load_suites([tmp_path])) == meaning(load(CLEAN))


def test_other_encodings_are_refused_with_the_line(tmp_path):
    (tmp_path / "s.yaml").write_bytes("cases:\n- name: größe".encode("latin-1"))
    with pytest.raises(SuiteError, match=r"s\.yaml:2: is not UTF-8"):
        load_suites([tmp_path / "s.yaml"])


def test_numbers():
    values = one("op: exp, inputs: [[inf, -.INF, Infinity, 1E3, 1_000, +2, .5, 5., nan]]")
    *numbers, nan = values.inputs[0].values
    assert numbers == [math.inf, -math.inf, math.inf, 1000, 1000, 2, 0.5, 5] and math.isnan(nan)
    large = one(
        "op: cast, args: {dtype: f32}, inputs: [{values: 18446744073709551615, dtype: u64}]"
    )
    assert large.inputs[0].values == (2**64 - 1,)


@pytest.mark.parametrize("name", ["no", "010", "3:1", "1e3", "1.10", "2024-01-02"])
def test_a_name_is_what_was_typed(name):
    assert load(f"cases:\n- name: {name}\n  op: exp\n  inputs: [[1]]")[0].name == name


@pytest.mark.parametrize("comma", [",", ",\n    ", ",\r\n    ", " ,\r    "])
def test_a_long_list_keeps_every_number(comma):
    numbers = (*range(-20, 20), 2**64 - 1, 0.5, -0.0, 1e-30)
    case = one(f"op: exp, inputs: [[{comma.join(map(str, numbers))}]]")
    assert repr(case.inputs[0].values) == repr(numbers)


def test_an_item_of_a_long_list_keeps_its_line():
    sizes = "1,\n " * 40
    with pytest.raises(SuiteError, match=r"s\.yaml:41: "):
        one(f"op: exp, inputs: [{{shape: [{sizes}-1]}}]")


def test_arguments():
    case = one("op: reduce_sum, inputs: [[1]], args: {axis: None, keepdims: no}, raises: no")
    assert (case.args, case.raises) == ({"axis": None, "keepdims": False}, False)
    assert one("op: reduce_sum, inputs: [[1]], args: {axis: [0]}").args == {"axis": (0,)}


SLIPS = [*"[]{},:-$&*!'\"\n\t #0", "null", "1e400", "-1", "<<", "when", "steps", "$side", ".nan"]


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, 250), st.integers(0, 8), st.sampled_from(SLIPS))))
def test_any_edit_loads_or_is_refused_with_a_line(edits):
    text = MERGED
    for start, length, typed in edits[:3]:
        text = text[:start] + typed + text[start + length :]
    try:
        cases = load(text)
    except SuiteError as error:
        assert all(0 <= problem.line <= text.count("\n") + 1 for problem in some(error.problems))
        assert len(str(error).splitlines()) == len(error.problems) > 0
    else:
        assert len({case.id for case in cases}) == len(cases)


@needs_shared
def test_the_nd4j_cases_load():
    assert len(load_suites([SHARED / "data/nd4j"])) == 1197
