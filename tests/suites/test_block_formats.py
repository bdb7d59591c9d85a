"""Arrays in block formats and in float8, as a suite gives them."""

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.suites.errors import SuiteError
from nd4py.suites.load.loading import load_suites
from nd4py.suites.writer import case_text
from tests.cli.run.cli import run, write
from tests.core.formats.wire import gguf_file
from tests.suites.loaded import load, meaning, one

# In q8_0 these have a scale of 0.5 and the codes 127, 126, ... 96.
WEIGHTS = np.float32([63.5 - np.arange(32) / 2])
PACKED = np.float16(0.5).tobytes() + bytes(range(127, 95, -1))
ROW = WEIGHTS[0].tolist()

SUITE = f"""
defaults: {{op: dequantize_blocks}}
cases:
  - name: source
    matrix:
      w:
        - {{format: Q8_0, values: [{ROW}]}}
        - {{format: q8_0, shape: [1, 32], arange: {{start: 63.5, step: -0.5}}, order: f}}
        - {{format: q8_0, file: w.npz, name: floats}}
        - {{format: q8_0, file: w.npz, name: bytes}}
        - {{format: q8_0, file: w.gguf, name: floats, shape: [1, 32]}}
        - {{file: w.gguf, name: blocks}}
        - {{format: q8_0, shape: [1, 32], fields: {{d: {{fill: 0.5}}, qs: {{arange: {{start: 127, step: -1}}}}}}}}
    arrays: {{w: $w}}
    steps:
      - check: {{w: [{{values: [{list(PACKED)}]}}, {{format: q8_0, values: {ROW}}}]}}
      - check: {{w: {{format: q8_0, initial: w, at: [0, "3:9"]}}}}
      - {{inputs: [w], op: dequantize_blocks, expect: [{{file: w.gguf, name: blocks}}]}}
  - name: decoded
    op: identity
    inputs: [{{file: w.gguf, name: blocks, dtype: float16}}]
    expect: [{{dtype: float16, values: [{ROW}]}}]
  - name: a field
    inputs: [{{format: q4_0, shape: [2, 64], fill: 8, fields: {{d: {{patch: [{{at: [1, 0], fill: 2}}]}}}}}}]
    expect: [{{fill: 8, patch: [{{at: [1, "0:32"], fill: -16}}]}}]
  - name: random
    op: matmul_blocks
    matrix: {{format: [q4_0, q6_k, nvfp4]}}
    inputs: [{{shape: [2, 256], random: normal}}, {{format: $format, shape: [3, 256], random: normal}}]
  - name: float8
    matrix: {{x: [{{file: w.npz, name: raw, dtype: e4m3fn}}, {{file: w.npz, name: bits, dtype: e4m3fn, bits: true}}]}}
    arrays: {{x: $x}}
    steps: [{{check: {{x: {{values: [1.5, -448]}}}}}}]
  - name: wrong
    op: quantize_blocks
    args: {{format: q4_0}}
    inputs: [{{shape: [2, 64], fill: 8}}]
    expect: [{{format: q4_0, fill: 8, patch: [{{at: [1, 40], fill: 3}}]}}]
  - name: no such code
    inputs: [{{format: q4_0, shape: [32], fields: {{qs: {{fill: 8}}}}}}]
  - name: not finite
    inputs: [{{format: q4_0, file: w.npz, name: nan}}]
"""  # noqa: E501


@pytest.fixture
def folder(tmp_path):
    tensors = [("floats", (32,), 0, WEIGHTS.tobytes()), ("blocks", (1, 32), 8, PACKED)]
    (tmp_path / "w.gguf").write_bytes(gguf_file(tensors))
    (tmp_path / "cut.gguf").write_bytes(gguf_file(tensors)[:-1])
    float8 = np.array([1.5, -448], dtypes.E4M3FN)
    np.savez(
        tmp_path / "w.npz",
        floats=WEIGHTS,
        bytes=np.uint8([list(PACKED)]),
        raw=float8,
        bits=float8.view(np.uint8),
        nan=np.where(WEIGHTS == 62, np.nan, WEIGHTS),
    )
    return tmp_path


def test_each_way_to_give_them(folder):
    write(folder, {"s.yaml": SUITE})
    cases = run(folder, "s.yaml", "--target", "reference").cases
    problems = {name: one["failure"]["message"] for name, one in cases.items() if "failure" in one}
    assert problems == {
        "wrong": "decoded output 0 at [1, 40] is 8.0, wanted 3.0: off by 5, 3.1e-05 allowed "
        "(1 of 128 wrong); that is in block [1, 1]",
        "no such code": "fields: qs of q4_0 cannot hold 8",
        "not finite": "the weight at [0, 3] is nan, which q4_0 cannot hold",
    }
    assert sum(case["status"] == "passed" for case in cases.values()) == 14


@pytest.mark.parametrize(
    ("array", "fault"),
    [
        ("{format: q4_9, shape: [32]}", r"format: unknown block format 'q4_9'; the formats are"),
        (
            "{format: q4_0, shape: [2, 48]}",
            "shape: a row .* 48 weights, .* no whole number",
        ),
        ("{format: q4_0, values: [1, 2]}", "2 weights, which is no whole number"),
        ("{format: q4_0, shape: []}", "must have an axis"),
        ("{format: q4_0, shape: [32], fill: .nan}", "finite weights only"),
        ("{format: q4_0, shape: [32], dtype: int8}", "dtype: beside `format`"),
        ("{format: q4_0, shape: [32], fields: {dd: {fill: 1}}}", "no field 'dd'; did you mean 'd'"),
        ("{format: q4_0, shape: [64], fields: {d: {values: [1]}}}", r"field of shape \[2\]"),
        ("{shape: [18], fields: {d: {fill: 1}}}", "needs a `format`"),
        ("{format: nvfp4, shape: [64]}", "is in nvfp4, but the call's `format` is q4_0"),
        ("{file: w.gguf, name: blocks}", "is in q8_0, but the call's `format` is q4_0"),
        ("{file: w.gguf, name: blocks, format: q4_0}", "w.gguf: holds q8_0, not q4_0"),
        ("{file: w.gguf, name: blocks, dtype: int8}", "a float `dtype` gives its weights"),
        ("{file: w.npz, name: bytes, format: q4_0}", "'bytes' has 34 bytes, which is no whole"),
        ("{file: cut.gguf, name: floats}", "cut.gguf: is truncated: 'blocks' ends at byte"),
        ("{file: w.npz, name: raw}", "'raw' holds raw bytes, .* give the `dtype`"),
        ("{file: w.npz, name: raw, dtype: float32}", "cannot be the bits of float32"),
        ("{file: w.npz, name: bits, dtype: float8_e5m2}", "write `bits: true` if"),
        ("{shape: [2], bits: true}", "needs both"),
    ],
)
def test_refusals_name_the_cause_and_the_line(folder, array, fault):
    keys = f"op: dequantize_blocks, args: {{format: q4_0}},\n  inputs: [{array}]"
    write(folder, {"s.yaml": f"cases:\n- {{name: a, {keys}}}"})
    with pytest.raises(SuiteError, match=rf"s\.yaml:3: .*{fault}"):
        load_suites([folder / "s.yaml"])


def test_a_case_with_fields_is_written_as_it_loads():
    fields = "{d: {values: [1, -2]}, qs: {fill: 0, patch: [{at: [1, 3], fill: 7}]}}"
    case = one(f"op: dequantize_blocks, inputs: [{{format: q4_0, shape: [64], fields: {fields}}}]")
    assert case.args == {"format": "q4_0"}
    assert meaning(load(f"cases:\n{case_text(case)}")) == meaning([case])
