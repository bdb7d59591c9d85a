"""Reads a SameDiff graph, feeds its placeholders, and records one run of it."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import Any

from nd4py.core import dispatch
from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind, bind_positional
from nd4py.core.errors import OpError, require
from nd4py.core.formats.array_files import read_graph_file
from nd4py.core.formats.errors import FormatError
from nd4py.core.formats.samediff import Graph, Node, Pair
from nd4py.core.formats.variable import Kind, Variable, dtype_name
from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Operand, Recorded, Request, Unmapped
from nd4py.runner.record.feeds import Declared, make_feeds
from nd4py.runner.record.samediff.legacy import is_elementwise, run_legacy
from nd4py.runner.record.tally import Tally

_CONTROL_TYPES, _NAMED_TYPES = ("LOGIC", "GRAPH"), ("CUSTOM", "BOOLEAN")
_DOING_NOTHING = ("noop", "assert")
_OF_SHAPES = ("shape_of", "shapes_of", "size", "size_at", "rank")
_LOOKUPS = ("gather", "embedding_lookup")
_MOST_SIZES = 32


def record(request: Request, tally: Tally) -> None:
    graph = read_graph_file(request.source)
    if not graph.nodes:
        raise UsageError(f"{request.source} holds variables, and no nodes to run")
    for node in graph.nodes:
        if node.op_type in _CONTROL_TYPES:
            raise UsageError(
                f"{request.source} has control flow, such as the {_op_of(node)} node {node.name!r}."
                " Only a SameDiff graph without it can be recorded"
            )
    try:
        run_graph(graph, request.inputs, tally)
    except FormatError as error:
        raise FormatError(f"{request.source}: {error}") from None


def run_graph(graph: Graph, wishes: tuple[str, ...], tally: Tally) -> dict[Pair, Array]:
    """The values that no node reads. `wishes` are those of `--input`."""
    run = _Run(graph, tally)
    asked = {wish.partition("=")[0] for wish in wishes}
    fed = {
        pair: one
        for pair, one in run.variables.items()
        if one.kind is Kind.PLACEHOLDER and (not one.has_array or one.name in asked)
    }
    declared = [run.declared(pair) for pair in fed]
    run.values.update(zip(fed, make_feeds(declared, wishes).values(), strict=True))
    run.weights.difference_update(fed)
    for node in _in_order(graph):
        run.perform(node)
    return run.values


def _op_of(node: Node) -> str:
    return node.op_name or f"{node.op_type} {node.op_number}"


def _in_order(graph: Graph) -> list[Node]:
    by_id = {node.id: node for node in graph.nodes}
    makers = {id: [maker for maker, _ in node.inputs] for id, node in by_id.items()}
    try:
        return [by_id[id] for id in TopologicalSorter(makers).static_order() if id in by_id]
    except CycleError as error:
        raise FormatError(
            f"the node {by_id[error.args[1][0]].name!r} needs its own result"
        ) from None


class _Run:
    def __init__(self, graph: Graph, tally: Tally) -> None:
        self.graph, self.tally = graph, tally
        self.variables: dict[Pair, Variable] = {(v.id, v.index): v for v in graph.variables}
        self.values = {pair: one.array for pair, one in self.variables.items() if one.has_array}
        self.weights = set(self.values)
        self.sizes: set[Pair] = set()
        """The values that come of shapes alone. What makes them is no computing call."""
        self.unread = Counter(pair for node in graph.nodes for pair in node.inputs)
        self.lost: dict[int, str] = {}
        """For each node that gave no result, the unmapped op that is the cause."""

    def declared(self, pair: Pair) -> Declared:
        variable = self.variables[pair]
        dtype = dtypes.FLOAT32 if variable.dtype is None else variable.dtype
        if dtype not in dtypes.RECORDS:
            raise UsageError(f"the input {variable.name!r} is a string, which nd4py cannot make")
        rows = [
            table.shape[node.iargs[0] if node.iargs and node.op_name == "gather" else 0]
            for node in self.graph.nodes
            if node.op_name in _LOOKUPS and node.inputs[1:2] == (pair,)
            if (table := self.values.get(node.inputs[0])) is not None and table.ndim
        ]
        shape = variable.shape
        sizes = None if shape is None else tuple(None if size < 0 else size for size in shape)
        return Declared(variable.name or variable.label, dtype, sizes, min(rows, default=None))

    def perform(self, node: Node) -> None:
        if node.op_name.lower() in _DOING_NOTHING:
            return
        calls: list[Recorded | Unmapped] = []
        inputs = [self.values.get(pair) for pair in node.inputs]
        try:
            outputs = self._outputs(node, calls)
        except OpError as error:
            reason = "" if str(error).startswith("unknown op") else str(error)
            outputs = self._stand_ins(node, inputs)
            flops = max((one.size for one in (*inputs, *outputs) if one is not None), default=0)
            calls = [Unmapped(_op_of(node), flops, reason)]
        made = {(node.id, index): output for index, output in enumerate(outputs)}
        self.values |= made
        of_sizes = self.sizes & set(node.inputs) and set(node.inputs) <= self.sizes | self.weights
        is_small = all(one.size <= _MOST_SIZES and one.dtype.kind in "iub" for one in outputs)
        if outputs and is_small and (of_sizes or node.op_name in _OF_SHAPES):
            self.sizes.update(made)
        else:
            for call in calls:
                self.tally.add(call, node.name.replace("/", ".") or f"node {node.id}")
        self.unread.subtract(node.inputs)
        for pair in (pair for pair in node.inputs if not self.unread[pair]):
            self.values.pop(pair, None)

    def _outputs(self, node: Node, calls: list[Recorded | Unmapped]) -> list[Array]:
        for pair in (pair for pair in node.inputs if pair not in self.values):
            if pair[0] not in self.lost:
                known = (
                    self.variables[pair].label
                    if pair in self.variables
                    else f"<{pair[0]}:{pair[1]}>"
                )
                raise FormatError(f"the node {node.name!r} reads {known}, which has no value")
            self.lost[node.id] = self.lost[pair[0]]
            raise OpError(f"it needs the result of {self.lost[node.id]}")
        inputs = [self.values[pair] for pair in node.inputs]
        weights = {id(self.values[pair]): pair for pair in self.weights.intersection(node.inputs)}

        def call(name: str, *arrays: Array, args: Any = None, **lists: Any) -> list[Array]:
            op = find_op(name)
            for array in arrays:
                require(array.dtype in dtypes.RECORDS, f"we have no {dtype_name(array.dtype)}")
            given = [x.copy() if op.mutates else x.view() for x in arrays]
            bound = bind(op, given, args) if args else bind_positional(op, given, **lists)
            outputs = dispatch.run(bound, target="reference")
            # An array that is no input of the op holds its arguments.
            operands = [
                Operand.of(x, weights.get(id(x)), exact=not bound.declarations_of(one))
                for x, one in zip(arrays, given, strict=True)
            ]
            keys = {key: list(values) for key, values in lists.items() if values}
            calls.append(Recorded(op.name, operands, args, keys))
            return outputs

        if node.op_type not in _NAMED_TYPES:
            return run_legacy(call, node, inputs)
        dargs = [dtype.name for dtype in node.dargs if dtype is not None]
        lists = {"targs": node.targs, "iargs": node.iargs, "bargs": node.bargs, "dargs": dargs}
        return call(node.op_name, *inputs, **lists)

    def _stand_ins(self, node: Node, inputs: list[Any]) -> list[Array]:
        """In place of an unmapped node's result, where its shape is sure. Else it is lost."""
        if inputs and inputs[0] is not None and (is_elementwise(node) or "dropout" in node.op_name):
            self.tally.note(
                "Where an elementwise node is not mapped, its input stands for its result."
            )
            return [inputs[0] != 0 if node.op_type.endswith("BOOL") else inputs[0]]
        if node.id in self.lost:
            self.tally.note(
                "Some nodes could not run, so the shares leave out their flops, which are unknown."
            )
        self.lost.setdefault(node.id, _op_of(node))
        return []
