import re

import numpy as np
import pytest

from nd4py.suites.errors import SuiteError
from nd4py.suites.limits import Limits
from nd4py.suites.load.loading import load_suites
from tests.suites.loaded import load, refusal

ARRAYS = {
    "{shape: [2], fill:1}": "write fill: 1",
    "{shape: (2, 3, 4), fill: 1}": "write a list as [2, 3, 4]",
    "{shape: [2], fill: null}": "fill: is null",
    "{shape: [2], values: ~}": "values: is null",
    "{shape: [2], fill: -np.inf}": "write -.inf",
    "{shape: [2], fill: 1.5f}": "write 1.5",
    "[" + "1, " * 50 + "1e39]": "outside float32",
    "[" + "1, " * 50 + "1e999]": "outside float64",
    "[" + "1, " * 50 + "010]": "so write 10",
    "{shape: 2x3}": "write a list as [2, 3]",
    "{shape: 0x3}": "write [0, 3] for a shape",
    "{shape: [010]}": "so write 10",
    "{shape: [2], fill: 3:1}": "not '3:1'",
    "{shape: [2], fill: 1,5}": "a decimal as 1.5",
    "{shape: [2], fill: }": "fill: has no value",
    "{shape: [2], fill: 1e999}": "outside float64",
    "{shape: [2], fill: \N{MINUS SIGN}1}": "plain hyphen",
    "{shape: [2], dtype: “f32”}": "curly quotes",
    "{shape: [2], dtype: flaot32}": "did you mean 'float32'",
    "{shape: [2], shape: [3]}": "given twice",
    "{shpe: [2]}": "did you mean 'shape'",
    "{shape: [-1]}": "at least 0",
    "{shape: [2.5]}": "a whole number",
    "{fill: 1}": "needs a `shape`",
    "{shape: [2], values: [1, 2, 3]}": "the count is 3, but shape [2] holds 2",
    "{shape: [3, 2], values: [[1, 2, 3], [4, 5, 6]]}": "nested as [2, 3]",
    "[[1, 2], [3]]": "rows must be alike",
    "{values: [256], dtype: uint8}": "256 is outside uint8",
    "{values: [1.5], dtype: int32}": "1.5 is outside int32",
    "{values: [.nan], dtype: int32}": "nan is outside int32",
    "{values: [65520], dtype: float16}": "65520 is outside float16",
    "[1e39]": "outside float32",
    "{shape: [200], dtype: int8, arange: {}}": "199 is outside int8",
    "{shape: [2], fill: 1, random: normal}": "cannot stand beside `fill`",
    "{shape: [2], random: {low: 1, high: 0}}": "must not be above",
    "{shape: [2], layout: bfyx}": "needs four axes",
    "{shape: [2], strides: [1, 1]}": "each of the 1 axes",
    "{shape: [3], strides: [-2], offset: 3}": "at least 4",
    "{shape: [2], patch: [{at: 2, fill: 1}]}": "position 2 is outside",
    "{shape: [4], patch: [{at: '0:2', values: [1, 2, 3]}]}": "3 values for a part of shape [2]",
    "{file: absent.npy}": "no file 'absent.npy'",
    "!!python/object/apply:os.getcwd []": "is not allowed",
    "2": "{values: 2} for a scalar",
    "y": "no array is named 'y'",
    "{shape: [$n]}": "$n is not an axis",
}
CASES = {
    "op: sofmax, inputs: [[1]]": "did you mean 'softmax'",
    "op: exp, inputs: [1, 2, 3]": "write [[1, 2, 3]] for one array",
    "op: exp": "takes at least 1 inputs",
    "inputs: [[1]]": "op: is missing",
    "op: softmax, inputs: [[1]], args: {axes: 0}, raises: true": "did you mean 'axis'",
    "op: softmax, inputs: [[1]], args: {axis: last}": "must be an integer",
    "op: softmax, inputs: [[1]], args: {axis: 010}": "could be misread",
    "op: softmax, inputs: [[1]], args: {}, iargs: [0]": "use `args`",
    "op: exp, inputs: [[1]], expect: [null]": "asserts nothing",
    "op: exp, inputs: [[1]], expect: []": "asserts nothing",
    "op: exp, inputs: [[1]], expect: [{tolerance: exact}]": "asserts nothing",
    "steps: [{op: exp, inputs: [[1]]}]": "asserts nothing",
    "op: exp, inputs: [[1]], expect: [[1]], raises: true": "never looked at",
    "op: exp, inputs: [[1]], raises: '('": "not a regular expression",
    "op: exp, inputs: [[1]], skip: no": "takes a reason",
    "op: exp, inputs: [[1]], tolerance: 1e-3": "{rtol: 1e-3}",
    "op: exp, inputs: [[1]], tolerance: {ulps: 1, eps: 1}": "write one of",
    "op: exp, inputs: [[1]], tolerance: {atol: .nan}": "at least 0",
    "op: exp, inputs: [[1]], inplace: [1]": "no input 1",
    "op: exp, inputs: [[1]], kernel: absent.py:f": "no file 'absent.py'",
    "op: exp, inputs: [[1]], kernel: k.py": "FILE.py:FUNC",
    "op: exp, inputs: [[1]], domain: {}": "beside `domain`",
    "op: exp, steps: [{op: exp, inputs: [[1]], expect: reference}]": "move it into a step",
    "op: exp, inputs: [[1]], matrix: {n: []}": "would never run",
    "op: exp, inputs: [[1]], matrix: {n: [1, 1]}": "has 1 twice",
    "op: exp, inputs: [[1]], matrix: {n: [1]}, when: [{match: {n: 2}}]": "not among its values",
    "op: exp, inputs: [[1]], when: [{match: {target: cuda}, inputs: [x]}]": "named 'x'",
    "op: exp, inputs: [[1]], matrix: {n: [1]}, agree: {across: n}": "two values or more",
    "op: exp, inputs: [[1], [2]]": "takes at most 1 inputs",
    "op: exp, inputs: [[1]], expect: [{shape: [1], fill: null}]": "fill: is null",
    "op: exp, inputs: [[1]], skip: 0": "takes a reason",
    "op: exp, inputs: [[1]], xfail: 'false'": "takes a reason",
    "op: exp, inputs: [[1]], xfail: slow, see later": "put quotes around",
    "op: exp, inputs: [[1]], raises: ''": "is empty",
    "op: exp, inputs: [[1]], xfail: slow (a, b)": "cuts (a, b) at each comma",
    "op: exp, inputs: [[1]], when: [{match: {target: cdua}, skip: why}]": "did you mean 'cuda'",
    "op: exp, inputs: [[1]], matrix: {n: [1], s: [[$n]]}": "an axis cannot use $n",
    "op: exp, inputs: [{shape: $a-b}], matrix: {a-b: [1]}": "write '${a-b}'",
    "op: exp, domain: {rank: 99}": "at most 16",
    "op: exp, domain: {input: ['flaot32:m,n']}": "unknown dtype 'flaot32'",
    "inputs: [[1]], <<: {op: exp}, <<: {op: tanh}": "is given twice",
    "arrays: {x: [1]}, steps: [{check: {x: x}}]": "compares 'x' with itself",
    "steps: [{op: exp, inputs: [[1]], raises: true, expect: [[1]]}]": "never looked at",
    "op: exp, inputs: [[1]], line: 3": "unknown key",
} | {f"op: exp, inputs: [{array}]": message for array, message in ARRAYS.items()}


@pytest.mark.parametrize(("keys", "message"), CASES.items(), ids=CASES)
def test_a_bad_case_is_refused_with_its_line_and_the_fix(keys, message):
    error = refusal(f"cases:\n- {{name: ok, op: exp, inputs: [[1]]}}\n- {{name: a, {keys}}}")
    assert message in str(error)
    assert {problem.line for problem in error.problems} == {3}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("op: add, inputs: [null, [1]]", "needs the input 'x', which is null"),
        (
            "kernel: 'loaded.py:f', reference: 'loaded.py:g', inputs: [null]",
            "only an op's optional input",
        ),
    ],
)
def test_only_an_optional_input_may_be_null(keys, message):
    assert message in str(refusal(f"cases:\n- {{name: a, {keys}}}"))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("cases:\n\t- name: a", 2, "not tabs"),
        ("cases:\n- name: a\n  op:exp\n  inputs: []", 3, "a space after the colon"),
        ("```yaml\ncases: []\n```", 1, "remove the Markdown fence"),
        ('{\n// mine\n"cases": []}', 2, "a comment starts with #"),
        ('// mine\n{\n"cases": []}', 1, "a comment starts with #"),
        ("cases: [{name: a, op: exp, inputs: [{file: .}]}]", 1, "is a folder"),
        ("cases: [{name: a, op: exp, inputs: [[1, no]]}]", 1, "write false"),
        ("cases: [{name: a, op: $op, domain: {}, matrix: {op: {ops: los}}}]", 1, "'loss'"),
        ("cases:\n- name: a: b", 2, "put quotes around"),
        ("cases:\n- name: a\x00", 2, "control character"),
        ("cases: []\n---\ncases: []", 3, "second document"),
        ("cases: &a [*a]", 1, "no finished anchor"),
        ("# nothing", 0, "is empty"),
        ("- name: a", 1, "a list of `cases`"),
        ("base: &b {op: exp}\ncases: []", 1, "name it x-base"),
        ('{"kind": "run", "summary": {}, "cases": [{"id": "a"}]}', 0, "is a report"),
        ("suite: ''\ncases: []", 1, "blank"),
        ("format: 2\ncases: []", 1, "upgrade"),
        ("defaults: {op: exp, inputs: [[1]]}\ncases:\n- name: a\n- name: a", 4, "on line 3"),
        ("defaults: {dtyp: f32}\ncases: []", 1, "did you mean 'dtype'"),
    ],
)
def test_a_bad_file_is_refused(text, line, message):
    (problem,) = refusal(text).problems
    assert problem.line == line and message in problem.message


def test_all_problems_come_at_once_and_each_once():
    error = refusal("""\
        cases:
          - name: a
            op: softmax
            matrix: {n: {from: 1, to: 1000}}
            inputs:
              - {shape: [$n], fil: 1}
              - {shape: [2], values: [1]}
            args: {axsi: 0}
            timeout: -1
          - name: b
            opp: exp
    """)
    assert [(problem.line, problem.key) for problem in error.problems] == [
        (6, "inputs[0].fil"),
        (7, "inputs[1].values"),
        (8, "args.axsi"),
        (9, "timeout"),
        (11, "opp"),
    ]


def test_an_array_file_is_checked_before_anything_runs(tmp_path):
    np.savez(tmp_path / "a.npz", weights=np.ones(3))
    suite = tmp_path / "s.yaml"
    suite.write_text("cases: [{name: a, op: exp, inputs: [{file: a.npz, name: weight}]}]")
    with pytest.raises(SuiteError, match=r"s\.yaml:1: inputs\[0\]\.file: .*did you mean 'weights'"):
        load_suites([suite])


def laughs():
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 30)]
    return "\n".join(["x-0: &a0 1", *levels, "cases: []"])


def a_case(keys):
    return f"cases: [{{name: a, {keys}}}]"


PAST_A_LIMIT = {
    "NESTING": "cases: " + "[" * 100_000,
    "ALIAS_NODES": laughs(),
    "ALIAS_NODES by variables": a_case(
        f"op: exp, matrix: {{row: [{[0] * 3000}]}}, inputs: [[{'$row, ' * 3000}]]"
    ),
    "CASES": a_case("op: exp, inputs: [[1]], matrix: {i: {from: 0, to: 1e18}, j: [1, 2]}"),
    "CASE_BYTES by shape": a_case("op: exp, inputs: [{shape: [1e6, 1e6]}]"),
    "CASE_BYTES by strides": a_case("op: exp, inputs: [{shape: [2], strides: [1e12]}]"),
    "CASE_BYTES by padding": a_case("op: exp, inputs: [{shape: [2], padding: {upper: [1e12]}}]"),
    "CASE_BYTES by a domain": a_case("op: exp, domain: {input: ['1000000,n,1000000']}"),
    "CASE_BYTES by a saved array": a_case(
        "steps: [{op: abs, inputs: [{shape: [1e6, 1]}], save: [z]},"
        " {op: add, inputs: [z, {shape: [1e6]}], expect: reference}]"
    ),
    "CASE_BYTES by output": a_case("op: add, inputs: [{shape: [1e6, 1]}, {shape: [1e6]}]"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_past_a_limit(limit):
    assert f"ND4PY_MAX_{limit.split()[0]} raises it" in str(refusal(PAST_A_LIMIT[limit]))


def test_the_last_point_of_a_large_matrix_is_refused_first():
    matrix = "matrix: {a: {from: 1, to: 1000}, b: {from: 1, to: 1000}}"
    (problem,) = refusal(a_case(f"op: exp, {matrix}, inputs: [{{shape: [$a, $b, 2000]}}]")).problems
    assert "take 8,000,000,000 bytes" in problem.message


def test_files_are_counted_before_any_is_expanded(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(a_case("op: no, matrix: {i: {from: 1, to: 600000}}"))
    with pytest.raises(SuiteError, match=r"^\S*b\.yaml:1: this makes 1,200,000 cases[^\n]*$"):
        load_suites([tmp_path])


def test_a_limit_can_be_moved(tmp_path, monkeypatch):
    assert load(PAST_A_LIMIT["CASE_BYTES by shape"], limits=Limits(case_bytes=10**13))
    (tmp_path / "s.yaml").write_text("cases: []  # twenty bytes or more")
    monkeypatch.setenv("ND4PY_MAX_FILE_BYTES", "20")
    with pytest.raises(SuiteError, match=re.escape("s.yaml: the file's size")):
        load_suites([tmp_path])
