"""ND4J's GRU layer and cell, and their gradients."""

from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.family import recurrent
from nd4py.core.catalog.recurrent.layer import Pass
from nd4py.core.catalog.recurrent.records import Cell, Layer, Upstream
from nd4py.core.declare.composite import Parts

_LAYER = {"x": "t b i", "h0": "b h", "w": "i 3h", "r": "h 3h", "bias": "3h"}
_CELL = {"x": "b i", "h0": "b h", "w": "i+h 2h", "w_n": "i+h h", "bias": "2h", "bias_n": "h"}
_CELL_GRADIENTS = dict.fromkeys(("grad_r", "grad_z", "grad_n", "grad"), "b h")


def _layer(parts: Parts, x: Array, h0: Array, w: Array, r: Array, bias: Array) -> Pass:
    return Pass(parts, Cell("rzn"), Layer(x, w, r, bias, h0=h0))


def gru(parts: Parts, *inputs: Array) -> Array:
    """Each step's `h` of `gru_sequence`, with `w` as `[input, 3 * hidden]` and one bias."""
    return _layer(parts, *inputs).y


def gru_bp(parts: Parts, *inputs: Array) -> list[Array]:
    """The gradients of `gru`."""
    found = _layer(parts, *inputs[:-1]).back(Upstream(inputs[-1]))
    return [found.x, found.h0, found.w, found.r, found.bias]


def _cell(parts: Parts, x: Array, h0: Array, *weights: Any) -> Pass:
    both, bias = (parts.concat(list(pair), axis=-1) for pair in (weights[:2], weights[2:]))
    layer = Layer(x[None], both[: x.shape[1]], both[x.shape[1] :], bias, h0=h0)
    return Pass(parts, Cell("rzn", linear_before_reset=False), layer)


def gru_cell(parts: Parts, *inputs: Array) -> list[Array]:
    """One step of a GRU whose reset gate scales the state. It gives `r`, `z`, `n` and `h`.

    `w` takes x and the state side by side to `r` and `z`, and `w_n` takes them to `n`.
    """
    run = _cell(parts, *inputs)
    r, z, n = (run.scores[gate][0] for gate in "rzn")
    return [parts.sigmoid(r), parts.sigmoid(z), parts.tanh(n), run.latest]


def gru_cell_bp(parts: Parts, *inputs: Array) -> list[Array]:
    """The gradients of `gruCell`, given those of its four results."""
    *gates, grad = inputs[6:]
    given = {gate: one[None] for gate, one in zip("rzn", gates, strict=True)}
    found = _cell(parts, *inputs[:6]).back(Upstream(h=grad, gates=given))
    both, edge = parts.concat([found.w, found.r]), 2 * grad.shape[1]
    return [
        found.x[0],
        found.h0,
        both[:, :edge],
        both[:, edge:],
        found.bias[:edge],
        found.bias[edge:],
    ]


recurrent(gru, " ".join(_LAYER), (_LAYER, "t b h"))
recurrent(
    gru_bp,
    " ".join([*_LAYER, "grad"]),
    (_LAYER | {"grad": "t b h"}, list(_LAYER.values())),
    gradient_of="gru",
)
recurrent(gru_cell, " ".join(_CELL), (_CELL, ["b h"] * 4), name="gruCell")
recurrent(
    gru_cell_bp,
    " ".join(_CELL | _CELL_GRADIENTS),
    (_CELL | _CELL_GRADIENTS, list(_CELL.values())),
    name="gruCell_bp",
)
