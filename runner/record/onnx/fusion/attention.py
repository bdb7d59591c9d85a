"""Attention and rotary embeddings, from their pieces."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.errors import require
from nd4py.runner.record.onnx.fusion.group import Group, Guess, Values
from nd4py.runner.record.onnx.graph import Graph, Node
from nd4py.runner.record.onnx.mappings.attention import joined
from nd4py.runner.record.onnx.mappings.caller import Caller, like, number
from nd4py.runner.record.onnx.mappings.microsoft import fused_factors

# What may stand between the two products, with the inputs through which the scores may come.
_STEPS = {
    **dict.fromkeys(("Cast", "Identity", "Dropout", "Reshape", "Softmax", "Tanh", "Div"), (0,)),
    **dict.fromkeys(("Add", "Mul", "Max"), (0, 1)),
    "Where": (1, 2),
}
_MOST_STEPS = 16
_HIDING = -1000  # A mask hides a key with a number below this.

_Chain = list[tuple[Node, int]]


def attention_groups(graph: Graph, last: Node) -> Iterator[Group]:
    chain = _chain(graph, last.inputs[0], [last]) if last.kind == "MatMul" else None
    if chain and [node.kind for node, _ in chain].count("Softmax") == 1:
        first = chain[0][0]
        makers = (graph.maker_within(name, [first]) for name in dict.fromkeys(first.inputs))
        if scalings := [node for node in makers if node and node.kind in ("Mul", "Div")]:
            yield _Attention(scalings, chain, last)
        yield _Attention([], chain, last)


def _chain(graph: Graph, name: str, later: list[Node]) -> _Chain | None:
    """The nodes from a product to this value, each with the input through which it is reached."""
    # PyTorch zeroes the weights of a query that sees no key with Where(IsNaN(w), 0, w).
    tests = [node for node in graph.readers[name] if node.kind == "IsNaN"]
    if not all(graph.maker_within(test.outputs[0], later) for test in tests):
        return None
    node = graph.maker_within(name, later + tests)
    if node is None or len(later) > _MOST_STEPS:
        return None
    if node.kind in ("MatMul", "com.microsoft.FusedMatMul"):
        return [(node, 0)]
    for at in _STEPS.get(node.kind, ()):
        if chain := _chain(graph, node.inputs[at], [*later, node]):
            return [*chain, (node, at), *((test, 0) for test in tests)]
    return None


class _Attention(Group):
    def __init__(self, scalings: list[Node], chain: _Chain, last: Node) -> None:
        super().__init__([*scalings, *(node for node, _ in chain), last])
        self.scalings, self.chain = scalings, chain

    def guesses(self, values: Values) -> Iterator[Guess]:
        (q, _), v = self._operands(values)[0], values[self.nodes[-1].inputs[1]]
        if q.dtype == v.dtype and min(q.ndim, v.ndim) > 1:
            yield partial(self._call, float(dtypes.finfo(q.dtype).eps))

    def _operands(self, values: Values) -> tuple[list[Array], float]:
        """The queries and the transposed keys, and what they were scaled by."""
        unscaled, scale = dict(values), 1.0
        for node in self.scalings:
            x, factor = (values[name] for name in node.inputs)
            if node.kind == "Mul" and x.size == 1:
                x, factor = factor, x
            unscaled[node.outputs[0]], scale = x, scale * _factor(node, factor)
        first = self.chain[0][0]
        a, b = (unscaled[name] for name in first.inputs)
        return fused_factors(a, b, first.attributes), scale * first.attributes.get("alpha", 1)

    def _scoring(self, values: Values, scale: float) -> tuple[list[Array], dict[str, Any]]:
        """The masks, and the arguments, that the steps before the softmax come to."""
        masks: list[Array] = []
        inner = None
        for node, at in self.chain[1:]:
            if node.kind == "Softmax":
                break
            if node.kind in ("Mul", "Div"):
                factor = _factor(node, values[node.inputs[1 - at]])
                scale *= factor
                masks = [mask if mask.dtype == bool else mask * factor for mask in masks]
            elif node.kind == "Tanh":
                inner, scale = scale, 1.0
            elif node.kind == "Add":
                masks.append(values[node.inputs[1 - at]])
            elif node.kind == "Where":
                masks.append(values[node.inputs[0]] if at == 1 else ~values[node.inputs[0]])
        return masks, {"scale": scale} if inner is None else {
            "scale": inner * scale,
            "softcap": scale,
        }

    def _call(self, eps: float, call: Caller, values: Values) -> Array:
        (q, transposed), scale = self._operands(values)
        k, v = np.ascontiguousarray(transposed.mT), values[self.nodes[-1].inputs[1]]
        masks, args = self._scoring(values, scale)
        if math.isclose(args["scale"], 1 / math.sqrt(q.shape[-1] or 1), rel_tol=4 * eps):
            del args["scale"]
        mask = joined([one if one.dtype == bool else like(q, one) for one in masks])
        if mask is not None and _is_causal(mask, q.shape[-2], k.shape[-2]):
            mask, args["causal"] = None, True
        # Heads are often merged into the batch, and then only a mask tells them apart.
        batch = len(q) if q.ndim > 3 else len(mask) if mask is not None and mask.ndim == 4 else 1
        heads = (x.reshape(batch, -1, *x.shape[-2:]) for x in (q, k, v))
        y = call("attention", *heads, mask, **args)
        return y.reshape(*(q if q.ndim == v.ndim else v).shape[:-2], *y.shape[-2:])


def _factor(node: Node, operand: Array) -> float:
    require(operand.size == 1 and operand.any(), "it is not scaled by one number")
    return float(number(operand)) ** (1 if node.kind == "Mul" else -1)


def _is_causal(mask: Array, queries: int, keys: int) -> bool:
    seen, hidden = (mask, ~mask) if mask.dtype == bool else (mask == 0, mask < _HIDING)
    return keys > 1 and bool(np.where(np.tri(queries, keys, dtype=bool), seen, hidden).all())


def rope_groups(graph: Graph, last: Node) -> Iterator[Group]:
    """x * cos + concat(-second half, first half) * sin"""

    def makers(names: Any, within: list[Node], *kinds: str) -> list[Node]:
        found = (graph.maker_within(name, within) for name in dict.fromkeys(names))
        return [node for node in found if node and node.kind in kinds]

    products = makers(last.inputs, [last], "Mul") if last.kind == "Add" else []
    for straight, turned in permutations(products, 2):
        for concat in makers(turned.inputs, [turned], "Concat"):
            later = [*makers(concat.inputs, [concat], "Neg"), concat]
            halves = makers(
                [name for node in later for name in node.inputs], later, "Slice", "Split"
            )
            if halves and (x := halves[0].inputs[0]) in straight.inputs:
                cos = straight.inputs[straight.inputs[0] == x]
                sin = turned.inputs[turned.inputs[0] in concat.outputs]
                yield _Rope([*dict.fromkeys(halves), *later, turned, straight, last], x, cos, sin)


class _Rope(Group):
    def __init__(self, nodes: list[Node], x: str, cos: str, sin: str) -> None:
        super().__init__(nodes)
        self.x, self.tables = x, (cos, sin)

    def guesses(self, values: Values) -> Iterator[Guess]:
        if all(name in values and values[name].ndim for name in (self.x, *self.tables)):
            yield self._call

    def _call(self, call: Caller, values: Values) -> Array:
        x = values[self.x]
        return call("rope", x, *(values[name][..., : x.shape[-1] // 2] for name in self.tables))
