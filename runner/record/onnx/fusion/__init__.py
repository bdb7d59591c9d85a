"""Finds the layers that an exporter has cut into pieces.

The wiring only proposes a group of nodes. It becomes one call if that gives what the pieces give.
"""

from nd4py.runner.record.onnx.fusion.attention import attention_groups, rope_groups
from nd4py.runner.record.onnx.fusion.group import Group
from nd4py.runner.record.onnx.fusion.unary import unary_groups
from nd4py.runner.record.onnx.graph import Graph, Node


def find_fusions(graph: Graph, constants: set[str]) -> dict[Node, list[Group]]:
    """For each node, the groups that it is in, the largest first."""
    groups: list[Group] = []
    for last in graph.nodes:
        if not constants.issuperset(last.outputs):
            groups += [*attention_groups(graph, last), *rope_groups(graph, last)]
            groups += unary_groups(graph, last, constants)
    by_node: dict[Node, list[Group]] = {}
    for group in sorted(groups, key=lambda group: -len(group.nodes)):
        for node in group.nodes:
            by_node.setdefault(node, []).append(group)
    return by_node
