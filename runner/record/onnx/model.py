"""Reads an ONNX model, makes its inputs, and records one run of it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from nd4py.core.arrays import dtypes
from nd4py.core.formats.errors import FormatError, require_format
from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Request
from nd4py.runner.record.feeds import Declared, make_feeds
from nd4py.runner.record.onnx.graph import Context, Graph
from nd4py.runner.record.onnx.mappings.caller import dtype_of
from nd4py.runner.record.onnx.walk import run_graph
from nd4py.runner.record.tally import Tally

_OLDEST_OPSET = 7  # Before it, broadcasting had other rules.
# An index keeps its values through these.
_PASSING_ON = {
    "Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Tile",
    "Transpose", "Unsqueeze", "Where",
}  # fmt: skip
_SAME_SHAPE = {"Cast", "Identity", "DequantizeLinear"}
# For each node that looks up rows: the inputs that are an index and its table.
_LOOKUPS = {
    "Gather": [(1, 0)],
    "com.microsoft.GatherBlockQuantized": [(1, 0)],
    "com.microsoft.EmbedLayerNormalization": [(0, 2), (1, 4)],
}


def record(request: Request, tally: Tally) -> None:
    try:
        graph = graph_of(_load(request.source), request.source.parent)
        feeds = make_feeds([_declared(graph, info) for info in graph.inputs], request.inputs)
        run_graph(graph, feeds, tally.add)
    except FormatError as error:
        raise FormatError(f"{request.source}: {error}") from None
    except MemoryError as error:
        raise UsageError(f"{request.source} is too large at these sizes: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError):
        # The checker refuses some models that run, so it is asked only about one that does not.
        try:
            onnx.checker.check_model(request.source)
        except (onnx.checker.ValidationError, UnicodeError) as error:
            reason = " ".join(str(error).split())
            raise FormatError(f"{request.source}: is no valid ONNX model: {reason}") from None
        raise


def _load(path: Path) -> Any:
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise FormatError(f"cannot be read: {error.strerror}") from None
    except DecodeError:
        raise FormatError("is no ONNX model, or is truncated") from None


def graph_of(model: Any, folder: Path = Path()) -> Graph:
    """The main graph, with the model's own functions written out."""
    require_format(model.graph.output, "is no ONNX model: it has no graph with outputs")
    try:
        if _opsets(model).get("", _OLDEST_OPSET) < _OLDEST_OPSET:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=False)
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        raise FormatError(f"ONNX cannot convert its opset or its functions: {error}") from None
    graph = Graph(model.graph, Context(_opsets(model), str(folder)))
    if graph.outer:
        raise FormatError(f"nothing in it makes the value {graph.outer[0]!r}")
    return graph


def _opsets(model: Any) -> dict[str, int]:
    return {
        "" if one.domain == "ai.onnx" else one.domain: one.version for one in model.opset_import
    }


def _declared(graph: Graph, info: Any) -> Declared:
    tensor = info.type.tensor_type
    if not tensor.elem_type or (dtype := dtype_of(tensor.elem_type)) not in dtypes.RECORDS:
        kind = (
            onnx.helper.printable_type(info.type)
            if tensor.elem_type
            else info.type.WhichOneof("value")
        )
        raise UsageError(f"the input {info.name!r} is of type {kind}, which nd4py cannot make")
    sizes = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declared(info.name, dtype, sizes, min(_tables(graph, info.name, {}), default=None))


def _size(dim: Any) -> int | str | None:
    return (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
    )


def _tables(graph: Graph, name: str, outer: dict[str, Any]) -> Iterator[int]:
    """The number of rows of each weight that this value is an index into."""
    weights, reached = outer | graph.weights, {name}
    for node in graph.nodes:
        if reached.isdisjoint(node.reads):
            continue
        if node.kind in _PASSING_ON:
            reached.update(node.outputs)
        for index, table in _LOOKUPS.get(node.kind, ()):
            if node.inputs[index] in reached:
                source = node.inputs[table]
                while (maker := graph.makers.get(source)) and maker.kind in _SAME_SHAPE:
                    source = maker.inputs[0]
                if source in weights and weights[source].dims:
                    yield weights[source].dims[node.attributes.get("axis", 0)]
        for body in node.bodies.values():
            for passed in reached.intersection(body.outer):
                yield from _tables(body, passed, weights)
