"""Runs one node: on our ops if it has a mapping, and else by ONNX's own means."""

import inspect
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

from nd4py.core.errors import OpError, require
from nd4py.runner.errors import UsageError
from nd4py.runner.record.onnx.graph import Context, Graph, Node
from nd4py.runner.record.onnx.mappings import MAPPINGS
from nd4py.runner.record.onnx.mappings.caller import Caller

_IR_VERSION = 10
_FATAL_ONLY = 4
_LOCAL = "nd4py"


def run_mapped(node: Node, values: Mapping[str, Any]) -> tuple[list[Any], Caller]:
    """The outputs, and the calls that made them. Raises `OpError` if the mapping refuses."""
    require(node.kind in MAPPINGS, "")
    mapping, call = MAPPINGS[node.kind], Caller(node.opset, node.outputs)
    inputs, attributes = [values[name] if name else None for name in node.inputs], node.attributes
    while inputs and not node.inputs[len(inputs) - 1]:
        inputs.pop()
    try:
        inspect.signature(mapping).bind(call, *inputs, **attributes)
    except TypeError as error:
        raise OpError(f"nd4py's mapping: {error}") from None
    try:
        with np.errstate(all="ignore"):
            made = mapping(call, *inputs, **attributes)
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        # NumPy too refuses what does not fit, and a runtime then says whether the node is valid.
        raise OpError(str(error)) from None
    outputs = made if isinstance(made, list) else [made]
    outputs += [None] * (len(node.outputs) - len(outputs))
    for index, output in enumerate(outputs):
        is_missing = output is None and call.wants(index) and node.kind != "Identity"
        require(not is_missing, f"we have nothing that gives its output {index}")
    return [_in_c_order(output) for output in outputs], call


def _in_c_order(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_in_c_order, value))
    return np.asarray(value, order="C") if isinstance(value, np.ndarray | np.generic) else value


def definition(node: Node, values: Mapping[str, Any]) -> Graph | None:
    """The function by which ONNX defines the node, as a graph that reads the node's inputs."""
    try:
        schema = onnx.defs.get_schema(node.proto.op_type, node.opset, node.domain)
    except onnx.defs.SchemaError:
        return None
    use = onnx.NodeProto()
    use.CopyFrom(node.proto)
    if versions := schema.context_dependent_function_opset_versions:
        types = [_type_of(values.get(name)).SerializeToString() for name in node.inputs]
        try:
            text = schema.get_context_dependent_function_with_opset_version(
                max(versions), use.SerializeToString(), types
            )
        except (ValueError, RuntimeError, onnx.shape_inference.InferenceError):
            return None
    elif versions := schema.function_opset_versions:
        text = schema.get_function_with_opset_version(max(versions))
    else:
        return None
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        return None
    defaults = (one.default_value for one in schema.attributes.values())
    given = {"", *(one.name for one in use.attribute)}
    use.attribute.extend(one for one in defaults if one.name not in given)
    use.domain = function.domain = _LOCAL
    opsets = {one.domain: one.version for one in function.opset_import} | {_LOCAL: 1}
    model = _model_of(use, {name: values[name] for name in node.reads}, opsets)
    model.functions.append(function)
    return Graph(onnx.inliner.inline_local_functions(model).graph, Context(opsets))


def run_unmapped(node: Node, values: Mapping[str, Any], refusal: str) -> list[Any]:
    """ONNX Runtime has its own nodes, and ONNX's reference has the newest opsets and dtypes."""
    feeds = {name: values[name] for name in node.reads}
    model = _model_of(node.proto, feeds, node.context.opsets)
    onnx.load_external_data_for_model(model, node.context.folder)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
    # Neither library's errors have a base of their own.
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        made = session.run(None, feeds)
    except Exception as error:
        try:
            with np.errstate(all="ignore"):
                made = ReferenceEvaluator(model).run(None, feeds)
        except Exception:
            reason = refusal or str(error).splitlines()[0].rpartition(" : ")[2]
            shapes = ", ".join(str(list(getattr(one, "shape", ()))) for one in feeds.values())
            raise UsageError(f"{node} cannot run on inputs of shapes {shapes}: {reason}") from None
    results = iter(made)
    return [_in_c_order(next(results)) if name else None for name in node.outputs]


def estimated_flops(node: Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> float:
    """Of a node that has no mapping. A product must not pass for a small part of the model."""
    given, made = (
        [one for one in some if isinstance(one, np.ndarray)] for some in (inputs, outputs)
    )
    least = max((array.size for array in (*given, *made)), default=0)
    factors = [array for array in given if array.ndim > 1]
    if len(factors) < 2 or not made:
        return least
    x, other, y = factors[0], factors[1], made[0]
    tokens = prod(x.shape[:-1])
    by_word = {
        "Conv": 2 * y.size * prod(other.shape[1:]),
        "Attention": 4 * y.size * other.shape[-2],
        **dict.fromkeys(("MatMul", "Gemm", "Einsum"), 2 * y.size * x.shape[-1]),
        **dict.fromkeys(
            ("LSTM", "GRU", "RNN", "MoE"), 2 * tokens * sum(w.size for w in factors[1:3])
        ),
    }
    return max([least, *(flops for word, flops in by_word.items() if word in node.kind)])


def _type_of(value: Any) -> Any:
    if isinstance(value, list):
        item = value[0].dtype if value else np.dtype(np.float32)
        element = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item), None)
        return helper.make_sequence_type_proto(element)
    if not isinstance(value, np.ndarray):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _model_of(proto: Any, feeds: Mapping[str, Any], opsets: Mapping[str, int]) -> Any:
    inputs = [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    graph = helper.make_graph([proto], "node", inputs, outputs)
    return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
