"""ONNX's own node tests, judged by their expected outputs."""

import pytest

from tests.support import shuffled

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from benchmarks import onnx_nodes
from nd4py.runner.record.onnx.mappings import MAPPINGS


@pytest.fixture(scope="module")
def tests():
    return {test.name: test for test in onnx_nodes.node_tests()}


def wrong(failures):
    return {name: why for name, why in failures.items() if "WRONG" in (why or "")}


def test_a_sample_gives_the_expected_outputs(tests, tmp_path):
    names = shuffled(tests, "node tests")[:100]
    failures = {name: onnx_nodes.failure(tests[name], tmp_path) for name in names}
    assert not wrong(failures)
    assert list(failures.values()).count(None) > 60


@pytest.mark.slow
def test_nineteen_in_twenty_pass_for_the_ops_that_we_have(tests, tmp_path):
    failures = {name: onnx_nodes.failure(test, tmp_path) for name, test in tests.items()}
    assert not wrong(failures)
    ours = [failures[name] for name, test in tests.items() if onnx_nodes.is_counted(test)]
    assert ours.count(None) >= 0.95 * len(ours)


def test_a_wrong_mapping_does_not_pass(tests, tmp_path, monkeypatch):
    monkeypatch.setitem(MAPPINGS, "Sub", lambda call, x, y: call("subtract", y, x))
    assert onnx_nodes.failure(tests["test_sub"], tmp_path) == "WRONG: other values"
