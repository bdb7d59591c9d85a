"""The recurrent layers as ONNX's nodes. Weights are put into ONNX's order beforehand."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.records import Cell
from nd4py.runner.targets.peers.onnxruntime.graph import Graph
from nd4py.runner.targets.peers.recipes import lacks

_GATES = {"LSTM": "iofg", "GRU": "zrn", "RNN": "h"}


def _layer(kind: str, graph: Graph, x: Array, *arrays: Any, **args: Any) -> list[str]:
    w_ih, w_hh, b_ih, b_hh, *others = arrays
    *states, lengths, peephole, w_hr = others if kind == "LSTM" else (*others, None, None)
    lacks(w_hr is not None or not x.size, "projection, and no empty batch")
    lacks("softplus" in args["activations"], "softplus in a layer that does not overflow")
    direction, layout, cell = args["direction"], args["layout"], Cell(args.get("gates", "h"))
    ways = 1 + (direction == "bidirectional")

    def ordered(array: Array, axis: int = -1, without: str = "") -> Array:
        parts = cell.split(array.swapaxes(axis, -1), without)
        joined = np.concatenate([parts[gate] for gate in _GATES[kind] if gate in parts], -1)
        return joined.swapaxes(axis, -1).reshape(ways, *array.shape[axis:])

    def turned(name: Any, source: str, wanted: str) -> Any:
        perm = [source.index(axis) for axis in wanted]
        return name if source == wanted else graph.node("Transpose", name, perm=perm)

    zeros = np.zeros(w_hh.shape[:-1], x.dtype)
    bias = np.concatenate([ordered(zeros if one is None else one) for one in (b_ih, b_hh)], -1)
    constants = map(graph.constant, (ordered(w_ih, -2), ordered(w_hh, -2), bias))
    held = "ndc" if layout == "ntdc" else "dnc"
    has_axis = ways == 2 or "d" in layout
    optional = [
        "" if lengths is None else lengths.astype(np.int32),
        *(
            "" if one is None else turned(one if has_axis else one[None], held, "dnc")
            for one in states
        ),
        *([] if peephole is None else [graph.constant(ordered(peephole, without="g"))]),
    ]
    flags = {name: args[name] for name in ("input_forget", "linear_before_reset") if name in args}
    attributes: dict[str, Any] = {"direction": direction, "hidden_size": w_hh.shape[-1]}
    attributes |= flags | _activations(args["activations"], len(cell.functions) * ways)
    if args["clip"]:
        attributes["clip"] = args["clip"]
    source = turned(x, layout.replace("d", ""), "tnc")
    y, *finals = graph.node(
        kind, source, *constants, *optional, results=1 + len(states), **attributes
    )
    y = turned(y, "tdnc", layout if "d" in layout else layout.replace("c", "dc"))
    if "d" not in layout:
        y = graph.node("Reshape", y, graph.sizes([0, 0, -1]))
    squeeze = partial(graph.node, "Squeeze")
    return [
        y,
        *(
            turned(one, "dnc", held) if has_axis else squeeze(one, graph.sizes([0]))
            for one in finals
        ),
    ]


def _activations(words: tuple[str, ...], count: int) -> dict[str, Any]:
    """Each list of numbers has an entry only for the activations that take it."""
    each = [word.split(":") for word in (words * 2)[:count]]
    attributes = {
        "activations": [name.title().replace("_", "") for name, *_ in each],
        "activation_alpha": [float(one[1]) for one in each if len(one) > 1],
        "activation_beta": [float(one[2]) for one in each if len(one) > 2],
    }
    return {name: values for name, values in attributes.items() if values}


BUILDERS = {f"{kind.lower()}_sequence": partial(_layer, kind) for kind in _GATES}
