"""An ONNX graph as plain records, with who makes and who reads each value."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nd4py.core.arrays.types import Array
from nd4py.core.formats.errors import FormatError

_MODULES = "pkg.torch.onnx.name_scopes"
# Their results are no constants, whatever their inputs are. Runtimes do not fold a dequantisation
# either, since that would undo what it is for.
_NEVER_FOLDED = re.compile(r"Random|Bernoulli|Multinomial|Dropout|Dequantize")


class Context(NamedTuple):
    """What the graphs of one model share."""

    opsets: Mapping[str, int]
    folder: str = ""
    """Where its external data lies."""

    def array_of(self, tensor: Any) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            values, places = self.array_of(tensor.values), self.array_of(tensor.indices)
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            dense.put(
                places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape), values
            )
            return dense
        copy = onnx.TensorProto()  # External data is read into the message, and would stay there.
        copy.CopyFrom(tensor)
        try:
            return numpy_helper.to_array(copy, self.folder)
        except (OSError, ValueError, KeyError, TypeError, onnx.checker.ValidationError) as error:
            raise FormatError(f"the tensor {tensor.name!r} cannot be read: {error}") from None


class Node:
    """One node. An input or output that it leaves out has an empty name."""

    def __init__(self, proto: Any, context: Context) -> None:
        self.proto, self.context = proto, context
        self.domain = "" if proto.domain == "ai.onnx" else proto.domain
        self.kind = f"{self.domain}.{proto.op_type}".removeprefix(".")
        self.inputs, self.outputs = tuple(proto.input), tuple(proto.output)
        self.bodies = {
            one.name: Graph(one.g, context) for one in proto.attribute if one.HasField("g")
        }
        outer = (name for body in self.bodies.values() for name in body.outer)
        self.reads = tuple(dict.fromkeys(filter(None, (*self.inputs, *outer))))
        self.may_fold = not (self.bodies or _NEVER_FOLDED.search(self.kind))

    def __str__(self) -> str:
        return f"the {self.kind} node {self.proto.name or next(iter(self.outputs), '')!r}"

    @property
    def opset(self) -> int:
        return self.context.opsets.get(self.domain, 1)

    @property
    def attributes(self) -> dict[str, Any]:
        return {
            one.name: self.bodies.get(one.name) or self._plain(helper.get_attribute_value(one))
            for one in self.proto.attribute
        }

    @cached_property
    def place(self) -> str:
        """The module that it was exported from, where that is known, or else its own name."""
        notes = {entry.key: entry.value for entry in self.proto.metadata_props}
        if modules := re.findall(r"'([^']+)',", notes.get(_MODULES, "").replace("'',", "")):
            return modules[-1]
        name = self.proto.name or next(iter(self.outputs), self.kind)
        path = re.sub(rf"(?<=.)/{re.escape(self.proto.op_type)}(_\d+)?$", "", name)
        return path.strip("/").replace("/", ".")

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._plain, value))
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self.context.array_of(value)
        if isinstance(value, float):
            return float(str(np.float32(value)))  # So 1e-5 stays what its author wrote.
        return value.decode(errors="replace") if isinstance(value, bytes) else value


class Graph:
    """The nodes that the outputs need, in an order in which they can run."""

    def __init__(self, proto: Any, context: Context) -> None:
        self.context = context
        self.weights = {tensor.name: tensor for tensor in proto.initializer}
        self.weights |= {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        self.inputs = [info for info in proto.input if info.name not in self.weights]
        self.outputs = [info.name for info in proto.output]
        nodes = [Node(node, context) for node in proto.node]
        self.makers = {name: node for node in nodes for name in node.outputs if name}
        self._positions = {node: position for position, node in enumerate(nodes)}
        self.nodes = self.leading_to(self.outputs, set())
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                self.readers[name].append(node)
                if (
                    name in self.makers
                    and self._positions[self.makers[name]] >= self._positions[node]
                ):
                    raise FormatError(f"{node} reads {name!r} before a node has made it")
        own = {*self.makers, *self.weights, *(info.name for info in self.inputs)}
        self.outer: list[str] = [
            name for name in {**self.readers, **dict.fromkeys(self.outputs)} if name not in own
        ]
        """What it reads of the graphs around it."""

    def leading_to(self, names: Iterable[str], done: set[Node]) -> list[Node]:
        """The nodes that these values need, but for those that are done."""
        found, wanted = set[Node](), list(names)
        while wanted:
            node = self.makers.get(wanted.pop())
            if node and node not in found and node not in done:
                found.add(node)
                wanted += node.reads
        return sorted(found, key=self._positions.__getitem__)

    def maker_within(self, name: str, group: Iterable[Node]) -> Node | None:
        """The node that makes this value, if it makes nothing that is needed outside the group."""
        if (node := self.makers.get(name)) is None or set(node.outputs) & set(self.outputs):
            return None
        readers = {reader for output in node.outputs for reader in self.readers.get(output, ())}
        return node if readers <= set(group) else None

    def constants(self, outer: Iterable[str]) -> set[str]:
        """The values that no input has a part in, given those of the graphs around it."""
        names = {*self.weights, *outer}
        for node in self.nodes:
            if node.may_fold and names.issuperset(node.reads):
                names.update(node.outputs)
        return names
