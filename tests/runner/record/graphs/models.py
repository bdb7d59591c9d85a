"""Small ONNX models from text, recorded and compared with ONNX Runtime."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from nd4py.runner.record.onnx.model import graph_of  # noqa: E402
from nd4py.runner.record.onnx.walk import run_graph  # noqa: E402


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def model_of(nodes, feeds, weights=None, opset=18, outputs="y", functions=""):
    """`nodes` is in ONNX's text syntax. Python numbers among `weights` are float32."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} main () => ({outputs}) {{ {nodes} }} {functions}")
    for name, array in feeds.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    for name, values in (weights or {}).items():
        array = np.asarray(values, np.float32 if type(values) is float else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def recorded(nodes, feeds, weights=None, tolerance=2e-5, **options):
    """The calls, once their results are seen to be those of ONNX Runtime."""
    model, calls = model_of(nodes, feeds, weights, **options), []
    results = run_graph(graph_of(model), feeds, lambda call, place: calls.append(call))
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = settings.intra_op_num_threads = 3
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    for got, wanted in zip(results, session.run(None, feeds), strict=True):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
    return calls


def ops(calls):
    """An unmapped call has the name of its node, which starts with a capital."""
    return " ".join(call.op for call in calls)
