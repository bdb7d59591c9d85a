"""A case tests what its file and its id say that it does, or else there is a warning."""

import numpy as np
import pytest

from nd4py.runner.targets import registry
from nd4py.suites.validate import target_names
from tests.cli.run.cli import run, write
from tests.suites.loaded import load, one

STEPS = """
defaults: {op: RELU, kernel: "k.py:wrong"}
cases:
  - {name: same op, steps: [{op: relu, inputs: [[1]], expect: reference}]}
  - {name: no op, steps: [{inputs: [[1]], expect: reference}]}
  - name: by the matrix
    matrix: {f: [relu, tanh]}
    steps: [{op: $f, inputs: [[1]], expect: reference}]
  - {name: step opts out, steps: [{kernel: null, inputs: [[1]], expect: reference}]}
  - name: case opts out
    kernel: null
    matrix: {order: [c]}
    steps: [{inputs: [[1]], expect: reference}]
"""


def test_steps_call_the_default_kernel(tmp_path):
    write(tmp_path, {"s.yaml": STEPS, "k.py": "def wrong(x):\n    return -x\n"})
    cases = run(tmp_path, "s.yaml", "--target", "reference").report["cases"]
    assert [case["status"] for case in cases] == ["failed"] * 3 + ["passed"] * 3
    assert "nothing uses the axis `order`" in cases[-1]["warnings"][0]


def test_an_axis_sets_the_key_of_its_name():
    cases = load("cases: [{name: a, inputs: [[1]], matrix: {op: [exp, tanh], seed: [7]}}]")
    assert [(case.op, case.seed, case.warnings) for case in cases] == [
        ("exp", 7, ()),
        ("tanh", 7, ()),
    ]


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ("matrix: {layout: [bfyx]}", "write `layout: $layout`"),
        ("matrix: {axis: [0]}", "write `axis: $axis`"),
        ("matrix: {dtype: [f16]}, dtype: f32", "write `dtype: $dtype`"),
        ("matrix: {target: [cuda]}", "--target picks"),
        ("when: [{match: {target: npu}, skip: why}]", "'npu', which is not installed"),
        ("when: [{match: {target: torch-xla}, skip: why}]", "not installed"),
        ("matrix: {i: [0]}", None),
        ("matrix: {axis: [0]}, args: {axis: $axis}", None),
        ("matrix: {op: [mine]}, when: [{match: {op: MINE}, op: exp}]", None),
        ("when: [{match: {target: CUDA}, skip: why}]", None),
    ],
)
def test_warnings(keys, warning):
    found = one(f"op: softmax, inputs: [[1]], {keys}").warnings
    assert [warning in text for text in found] == [True] if warning else not found


def test_when_knows_every_built_in_target():
    assert all(registry.find_target(name).name == name for name in target_names.BUILT_IN)


@pytest.mark.parametrize(
    ("stored", "keys", "dtype"),
    [("f8", "", None), ("f8", "matrix: {dtype: [f16]}", "float16"), ("i4", "dtype: f16", None)],
)
def test_floats_from_a_file_take_a_stated_dtype(tmp_path, stored, keys, dtype):
    np.save(tmp_path / "x.npy", np.ones(2, stored))
    assert one(f"op: abs, inputs: [{{file: {tmp_path}/x.npy}}], {keys}").inputs[0].dtype == dtype
