import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.suites.errors import SuiteError
from nd4py.suites.load.loading import load_suites
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case, Domain
from nd4py.suites.model.spec import Allow
from nd4py.suites.writer import append_case, case_text, spec_of
from tests.suites.loaded import load
from tests.support import some

OLD = "{name: old, op: exp, inputs: [[1]]}"
DEFAULTS = "defaults: {dtype: f64, skip: why, matrix: {n: [1]}}"
FILES = {
    "blank.yaml": b"# mine\n",
    "indented.yaml": f"# mine\ncases:\n    - {OLD}  # keep".encode(),
    "cases first.yaml": f"cases:\n- {OLD}\n# ünïcode\nsuite: mine\n...\n".encode(),
    "flow.yaml": f"cases: [{OLD},]\n".encode(),
    "none yet.yaml": b"cases: []\n",
    "windows.yaml": f"cases:\r\n  - {OLD}\r\n".encode("utf-16"),
    "defaults.yaml": f"{DEFAULTS}\ncases:\n- {OLD}\n".encode(),
    "s.json": json.dumps({"cases": [{"name": "😀", "op": "exp", "inputs": [[1]]}]}).encode(),
}


@pytest.fixture
def case(tmp_path):
    (tmp_path / "k.py").touch()
    values = np.array([[0.1, np.nan], [-np.inf, -0.0]], np.float32)
    kernel = f"{tmp_path}/k.py:f"
    return Case(name="new", op="softmax", kernel=kernel, inputs=(spec_of(values, order="f"),))


def test_the_text_is_short(case, tmp_path):
    assert case_text(replace(case, args={"axis": 0}), tmp_path) == (
        "- name: new\n"
        "  op: softmax\n"
        "  kernel: k.py:f\n"
        "  inputs:\n"
        "    - {dtype: float32, shape: [2, 2], values: [[0.1, .nan], [-.inf, -0.0]], order: f}\n"
        "  args: {axis: 0}\n"
    )


@pytest.mark.parametrize("name", FILES)
def test_adding_keeps_every_byte_and_every_meaning(case, tmp_path, name):
    path = tmp_path / name
    path.write_bytes(FILES[name])
    append_case(path, case)
    added = load_suites([path])[-1]
    assert case_text(added) == case_text(case)
    remaining = iter(path.read_bytes())
    assert all(byte in remaining for byte in FILES[name])
    if name.endswith(".json"):
        assert len(json.loads(path.read_text())["cases"]) == 2


def test_a_taken_name_gets_a_number_and_a_known_case_is_not_added_again(case, tmp_path):
    path = tmp_path / "s.yaml"
    for added in (case, replace(case, args={"axis": 0}), case):
        append_case(path, added)
    assert [case.name for case in load_suites([path])] == ["new", "new 2"]


@pytest.mark.parametrize("name", ["s.yaml", "s.json"])
def test_what_a_kernel_declares_comes_back(tmp_path, name):
    allow = Allow(ftz=True, ulps=4, rtol=1e-7, atol=0.5)
    case = Case(name="a", op="exp", precision="strict", allow=allow, domain=Domain(min_size=0))
    append_case(tmp_path / name, case)
    (back,) = load_suites([tmp_path / name])
    assert (back.precision, back.allow, back.domain.min_size) == ("strict", allow, 0)


def test_a_file_s_defaults_do_not_loosen_an_added_case(case, tmp_path):
    path = tmp_path / "s.yaml"
    path.write_text(f"defaults: {{allow: {{ulps: 9}}, precision: tf32}}\ncases:\n- {OLD}\n")
    append_case(path, case)
    assert [(one.allow, one.precision) for one in load_suites([path])] == [
        (Allow(ulps=9), "tf32"),
        (None, None),
    ]


def test_a_file_that_is_not_a_suite_is_left_alone(case, tmp_path):
    (tmp_path / "notes.yaml").write_text("theme: dark\n")
    with pytest.raises(SuiteError):
        append_case(tmp_path / "notes.yaml", case)
    assert (tmp_path / "notes.yaml").read_text() == "theme: dark\n"


@settings(max_examples=60)
@given(st.sampled_from(dtypes.NUMBERS), st.binary(min_size=160, max_size=160))
def test_values_come_back_exactly(dtype, data):
    array = np.frombuffer(data, dtype).reshape(2, -1)
    text = case_text(Case(name="a", op="permute", inputs=(spec_of(array),)))
    spec = load(f"cases:\n{text}")[0].inputs[0]
    back = np.array(spec.values or [spec.fill] * array.size, dtype).reshape(spec.shape)
    assert repr(back.tolist()) == repr(array.tolist())
    assert max(map(len, text.splitlines())) <= 100


@settings(max_examples=100)
@given(st.text(min_size=1).filter(str.strip) | st.sampled_from(["None", "1e3", "“a”", "no", "$x"]))
def test_any_name_comes_back(name):
    case = Case(name=name, op="exp", inputs=(ArraySpec(shape=(1,)),))
    assert load(f"cases:\n{case_text(case)}")[0].name == name


def test_every_built_in_variables_case_comes_back():
    for case in some(load_suites(["variables"])):
        assert load(f"cases:\n{case_text(case)}")[0].steps == case.steps
