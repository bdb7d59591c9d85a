"""Resizing nodes give what ONNX Runtime does, as calls that a person would have written."""

import numpy as np
import pytest

from tests.runner.record.graphs.models import normal, recorded

X = {"x": normal(1, 2, 5, 7)}


def scales(*values):
    return {"scales": np.float32(values)}


def test_the_batch_and_the_channels_are_not_listed():
    (call,) = recorded('y = Resize<mode="linear">(x, , scales)', X, scales(1, 1, 0.6, 1))
    assert (call.args["scales"], call.args["sizes"], call.args["axes"]) == ((0.6, 1), None, None)


def test_channels_last_names_its_axes():
    (call,) = recorded("y = Resize(x, , scales)", X, scales(1, 2, 2, 1))
    assert call.args["axes"] == (1, 2)


def test_a_length_is_rounded_down_in_float32():
    node = 'y = Resize<mode="linear">(x, , scales)'
    (call,) = recorded(node, {"x": normal(1, 1, 100)}, scales(1, 1, 0.57))
    assert call.args["sizes"] == (57,)


@pytest.mark.parametrize(
    ("node", "opset", "factor"), [("Upsample", 9, 1.7), ("Resize", 10, 1.7), ("Resize", 10, 0.7)]
)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(node, opset, factor, mode):
    text = f'y = {node}<mode="{mode}">(x, scales)'
    (call,) = recorded(text, X, scales(1, 1, factor, factor), opset=opset)
    assert call.args["coordinates"] == "asymmetric"
