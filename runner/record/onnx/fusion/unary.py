"""Activations and norms: groups that are a function of one array and of constants.

Exporters and authors order the same arithmetic in many ways, so the values decide what it is.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import permutations, product
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.errors import require
from nd4py.runner.record.onnx.fusion.group import Group, Guess, Values, is_float_cast
from nd4py.runner.record.onnx.graph import Graph, Node
from nd4py.runner.record.onnx.mappings.caller import Caller, dtype_of, integers, like

_MOST_NODES = 16
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Pow", "Neg", "Sqrt", "Reciprocal"}
_SUMS = {"ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL2"}
# By the node that gives each away.
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "Erf": ("gelu", {}),
    "Tanh": ("gelu", {"approximate": True}),
    "Sigmoid": ("silu", {}),
    "Softplus": ("mish", {}),
    "HardSigmoid": ("hardswish", {}),
    "Clip": ("hardswish", {}),
}
_LARGEST_EPSILON = 0.1


def unary_groups(graph: Graph, last: Node, constants: set[str]) -> list[Group]:
    """Grows backward from `last`. Each time that all comes from one value, that is a group."""
    nodes: list[Node] = []
    groups: list[Group] = []
    sources, node = dict[str, None](), last
    while len(nodes) < _MOST_NODES and _is_piece(node):
        nodes.insert(0, node)
        sources.pop(node.outputs[0], None)
        sources.update(dict.fromkeys(name for name in node.reads if name not in constants))
        kinds = {one.kind for one in nodes}
        if len(sources) == 1 and len(nodes) > 1 and kinds & {*_SUMS, *_ACTIVATIONS}:
            groups.append((_Norm if kinds & _SUMS else _Activation)(nodes, *sources))
        makers = filter(None, (graph.maker_within(name, nodes) for name in sources))
        if (earlier := next(filter(_is_piece, makers), None)) is None:
            break
        node = earlier
    return groups


def _is_piece(node: Node) -> bool:
    kind = node.kind
    return kind in _ARITHMETIC or kind in _SUMS or kind in _ACTIVATIONS or is_float_cast(node)


class _OfOneArray(Group):
    def __init__(self, nodes: list[Node], x: str) -> None:
        super().__init__(nodes)
        self.x = x

    def constants(self, values: Values) -> tuple[list[float], list[str]]:
        """The numbers, and the names of the arrays. Refuses what changes the dtype or the rank."""
        x = values[self.x]
        casts = [dtype_of(node.attributes["to"]) for node in self.nodes if node.kind == "Cast"]
        require(dtypes.is_float(x.dtype) and casts[-1:] in ([], [x.dtype]), "the dtype changes")
        floats = {name: one for name, one in values.items() if dtypes.is_float(one.dtype)}
        require(all(one.ndim <= x.ndim for one in floats.values()), "the rank changes")
        del floats[self.x]
        numbers = [float(str(one.reshape(()))) for one in floats.values() if one.size == 1]
        return numbers, [name for name, one in floats.items() if one.size != 1]


class _Activation(_OfOneArray):
    def guesses(self, values: Values) -> Iterator[Guess]:
        kinds = [node.kind for node in self.nodes if node.kind in _ACTIVATIONS]
        for kind in [] if self.constants(values)[1] else kinds:
            yield partial(self._call, *_ACTIVATIONS[kind])

    def _call(self, op: str, args: dict[str, Any], call: Caller, values: Values) -> Array:
        return call(op, values[self.x], **args)

    def probes(self, values: Values) -> list[Values]:
        """Near zero, where the curves differ, and far out, where a clip would show."""
        points = np.linspace(-3, 3, 25), np.geomspace(3, 1e5, 12), -np.geomspace(3, 1e5, 12)
        lifted = [1] * (values[self.x].ndim - 1)
        return [{**values, self.x: np.append(x, 3).reshape(*lifted, -1)} for x in points]


class _Norm(_OfOneArray):
    def _axes(self, values: Values) -> Shape:
        first = next(node for node in self.nodes if node.kind in _SUMS)
        listed = values.get(first.inputs[-1]) if first.inputs[1:] else first.attributes.get("axes")
        rank = values[self.x].ndim
        return tuple(sorted(axis_indices(None if listed is None else integers(listed), rank)))

    def _epsilons(self, values: Values) -> list[float]:
        return [one for one in self.constants(values)[0] if 0 < one <= _LARGEST_EPSILON]

    def guesses(self, values: Values) -> Iterator[Guess]:
        arrays: list[Any] = [*self.constants(values)[1]]
        if len(arrays) <= 2 and {"Div", "Reciprocal", "Pow"} & {node.kind for node in self.nodes}:
            roles = dict.fromkeys(permutations([*arrays, None, None][:2]))
            for options in product(
                ("layer_norm", "rms_norm"), self._epsilons(values) or [0], roles
            ):
                yield partial(self._call, *options)

    def _call(self, op: str, epsilon: float, roles: Any, call: Caller, values: Values) -> Array:
        x, axes = values[self.x], self._axes(values)
        shape = [x.shape[axis] for axis in axes]
        gain, bias = (name and like(x, values[name]).reshape(shape) for name in roles)
        over = [axis - x.ndim for axis in axes]
        gain = np.ones(shape, x.dtype) if gain is None else gain
        return call(op, x, gain, bias, axis=over if over[1:] else over[0], epsilon=epsilon)

    def probes(self, values: Values) -> list[Values]:
        """A few rows off centre, small enough for epsilon to count too, and random parameters."""
        random, axes = np.random.default_rng(0), self._axes(values)
        sizes = enumerate(values[self.x].shape)
        x = random.normal(1, 1, [size if axis in axes else min(size, 2) for axis, size in sizes])
        drawn = {name: random.normal(size=values[name].shape) for name in self.constants(values)[1]}
        scales = 1, *map(math.sqrt, self._epsilons(values))
        return [{**values, **drawn, self.x: x * scale} for scale in scales]
