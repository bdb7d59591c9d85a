"""Runs a graph, and tells of each call that computes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.declare.call import Call
from nd4py.core.errors import OpError
from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Operand, Recorded, Unmapped
from nd4py.runner.record.onnx.control import CONTROL
from nd4py.runner.record.onnx.fusion import find_fusions
from nd4py.runner.record.onnx.fusion.group import Group
from nd4py.runner.record.onnx.graph import Graph, Node
from nd4py.runner.record.onnx.nodes import definition, estimated_flops, run_mapped, run_unmapped

Tell: TypeAlias = Callable[[Recorded | Unmapped, str], object]

_MOST_SIZES = 32  # Two for each axis, as a padding has. More come from an array's shape, not of it.
_FOLLOWED = "control flow has no case, but the calls that it led to are recorded"


class Origin(IntEnum):
    """The most that a value depends on. Only what depends on data is computed by a kernel."""

    CONSTANT = 0
    SIZES = 1
    DATA = 2


@dataclass(frozen=True)
class Value:
    content: Any
    """An array, a list of them, or `None` for an optional one that is absent."""
    origin: Origin = Origin.DATA
    key: object = field(default_factory=object)


def run_graph(graph: Graph, feeds: Mapping[str, Any], tell: Tell) -> list[Any]:
    """The outputs. In a model without inputs nothing counts as constant, or nothing would run."""
    given = {name: Value(content) for name, content in feeds.items()}
    floor = Origin.CONSTANT if graph.inputs else Origin.DATA
    return [value.content for value in _Walk(graph, given, tell, floor).run()]


class _Walk:
    """One pass through one graph. A group is tried when the first of its nodes is due."""

    def __init__(self, graph: Graph, given: Mapping[str, Value], tell: Tell, floor: Origin) -> None:
        self.graph, self.values, self.tell, self.floor = graph, dict(given), tell, floor
        constants = (name for name, value in given.items() if value.origin is Origin.CONSTANT)
        self.groups = find_fusions(graph, graph.constants(constants))
        self.done: set[Node] = set()
        self.tried: set[Group] = set()

    def run(self) -> list[Value]:
        outputs = self._values(self.graph.outputs)
        return [outputs[name] for name in self.graph.outputs]

    def _values(self, names: Sequence[str]) -> dict[str, Value]:
        """Runs what they still need, in the graph's order."""
        for node in self.graph.leading_to(names, self.done):
            while self.groups.get(node) and node not in self.done:
                self._fuse(self.groups[node].pop(0))
            if node not in self.done:
                self._perform(node)
        for name in set(names).difference(self.values).intersection(self.graph.weights):
            weight = self.graph.context.array_of(self.graph.weights[name])
            self.values[name] = Value(weight, self.floor)
        return {name: self.values[name] for name in names}

    def _perform(self, node: Node) -> None:
        inputs = self._values(node.reads)
        contents = {name: value.content for name, value in inputs.items()}
        # Scan once had a batch axis, which is left to the runtime.
        if node.kind in CONTROL and not (node.kind == "Scan" and node.opset < 9):
            self._finish([node], self._follow(node, inputs), Origin.DATA)
            return
        try:
            outputs, caller = run_mapped(node, contents)
            told: list[Any] = [_recorded(call, inputs.values()) for call in caller.calls]
        except OpError as refusal:
            outputs, told = self._otherwise(node, inputs, str(refusal))
        origin = self._origin(node, inputs.values(), outputs)
        for call in told if origin is Origin.DATA else ():
            self.tell(call, node.place)
        self._finish([node], outputs, origin)

    def _fuse(self, group: Group) -> None:
        if group in self.tried or not self.done.isdisjoint(group.nodes):
            return
        self.tried.add(group)
        inputs = self._values(group.reads)
        if fused := group.fuse({name: value.content for name, value in inputs.items()}):
            output, calls = fused
            for call in calls:
                self.tell(_recorded(call, inputs.values()), group.place)
            self._finish(group.nodes, [output], Origin.DATA)

    def _follow(self, node: Node, inputs: Mapping[str, Value]) -> list[Any]:
        def run(body: Graph, *contents: Any) -> list[Any]:
            own = zip(body.inputs, contents, strict=False)
            given = {**inputs, **{info.name: Value(content) for info, content in own}}
            given = {
                name: given[name] for name in (*body.outer, *(one.name for one in body.inputs))
            }
            return [value.content for value in _Walk(body, given, self.tell, self.floor).run()]

        self.tell(Unmapped(node.kind, 0, _FOLLOWED), node.place)
        operands = [inputs[name].content if name else None for name in node.inputs]
        return CONTROL[node.kind](run, *operands, **node.attributes)

    def _otherwise(
        self, node: Node, inputs: Mapping[str, Value], refusal: str
    ) -> tuple[list[Any], list[Recorded | Unmapped]]:
        """The node as the pieces that define it, if all of those map, and else as unmapped."""
        contents = {name: value.content for name, value in inputs.items()}
        if body := definition(node, contents):
            told: list[Recorded | Unmapped] = []
            try:
                walk = _Walk(body, inputs, lambda call, place: told.append(call), Origin.CONSTANT)
                made = iter(walk.run())
            except UsageError:
                pass  # The runtime will say it of the node that the user knows.
            else:
                if not any(isinstance(call, Unmapped) and call.flops for call in told):
                    return [next(made).content if name else None for name in node.outputs], told
        outputs = run_unmapped(node, contents, refusal)
        flops = estimated_flops(node, list(contents.values()), outputs)
        return outputs, [Unmapped(node.kind, flops, refusal)]

    def _origin(self, node: Node, inputs: Iterable[Value], outputs: Sequence[Any]) -> Origin:
        if node.kind in ("Shape", "Size"):
            return Origin.SIZES
        origin = max((value.origin for value in inputs), default=self.floor)
        is_small = all(getattr(output, "size", 0) <= _MOST_SIZES for output in outputs)
        is_array = origin is Origin.SIZES and (node.kind == "Range" or not is_small)
        return Origin.DATA if is_array or not node.may_fold else origin

    def _finish(self, nodes: Sequence[Node], outputs: Sequence[Any], origin: Origin) -> None:
        """Keeps the last node's outputs, and lets go of what no node has yet to read."""
        for name, output in zip(nodes[-1].outputs, outputs, strict=False):
            self.values[name] = Value(output, origin)
        self.done.update(nodes)
        for name in (name for node in nodes for name in node.reads):
            if self.done.issuperset(self.graph.readers[name]) and name not in self.graph.outputs:
                self.values.pop(name, None)


def _recorded(call: Call, inputs: Iterable[Value]) -> Recorded:
    weights = {id(one.content): one.key for one in inputs if one.origin is Origin.CONSTANT}
    operands = [
        None if array is None else Operand.of(np.asarray(array), weights.get(id(array)))
        for array in call.placed
    ]
    return Recorded(call.op.name, operands, call.args)
