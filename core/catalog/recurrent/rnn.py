"""ND4J's plain RNNs."""

from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.family import Patterns, in_layout, recurrent
from nd4py.core.catalog.recurrent.layer import Pass, laid_out, time_first
from nd4py.core.catalog.recurrent.records import Cell, Layer
from nd4py.core.declare import Flag, Positional
from nd4py.core.declare.composite import Parts
from nd4py.core.declare.positional import indices_from_floats

_ONE_WAY = "x w r bias [h0] [lengths]"
_TWO_WAYS = "x w r bias w_back r_back bias_back [h0] [h0_back] [lengths]"
_TIME_MAJOR = {"time_major": Flag()}


def _layout(time_major: bool) -> str:
    return "tnc" if time_major else "ntc"


def dynamic_rnn(parts: Parts, *inputs: Any, time_major: bool, reverse: bool = False) -> list[Array]:
    """`h = tanh(x @ w + h @ r + both halves of bias)`, on `[batch, steps, input]` or time first.

    It gives each step's `h`, which is zero from a row's length on, and the last.
    """
    (x, w, r, bias, h0, lengths), layout = inputs, _layout(time_major)
    layer = Layer(time_first(x, layout), w, r, bias[: len(r)], bias[len(r) :], h0)
    run = Pass(parts, Cell("h"), layer, lengths, reverse)
    return [laid_out(run.y, layout), run.latest]


def static_rnn(parts: Parts, *inputs: Any) -> list[Array]:
    """`dynamic_rnn` on `[steps, batch, input]`."""
    return dynamic_rnn(parts, *inputs, time_major=True)


def dynamic_bidirectional_rnn(parts: Parts, *inputs: Any, time_major: bool) -> list[Array]:
    """A `dynamic_rnn` in each direction. It gives both outputs, and then both last states."""
    x, *weights, h0, h0_back, lengths = inputs
    y, h = dynamic_rnn(parts, x, *weights[:3], h0, lengths, time_major=time_major)
    back = dynamic_rnn(
        parts, x, *weights[3:], h0_back, lengths, time_major=time_major, reverse=True
    )
    return [y, back[0], h, back[1]]


def static_bidirectional_rnn(parts: Parts, *inputs: Any) -> list[Array]:
    """A `static_rnn` in each direction. It gives the outputs side by side, and both last states."""
    y, y_back, *states = dynamic_bidirectional_rnn(parts, *inputs, time_major=True)
    return [parts.concat([y, y_back], axis=2), *states]


def _patterns(*results: str) -> Any:
    def patterns(given: Any, time_major: bool = True) -> Patterns:
        layout = _layout(time_major)
        shapes = {"x": in_layout(layout, "i"), "lengths": "b"}
        for side, width in (("", "h"), ("_back", "k")):
            own = {"w": "i h", "r": "h h", "bias": "2h", "h0": "b h"}
            shapes |= {name + side: pattern.replace("h", width) for name, pattern in own.items()}
        return shapes, [one if " " in one else in_layout(layout, one) for one in results]

    return patterns


def _adapt(named: dict[str, Any]) -> None:
    """A lone vector after the weights is the lengths, and a length beyond the steps is all."""
    if "h0" in named and named["h0"].ndim != 2 and not named.keys() & {"lengths", "h0_back"}:
        named["lengths"] = named.pop("h0")
    indices_from_floats("lengths")(named)
    if "lengths" in named and named["x"].ndim == 3:
        steps = named["x"].shape[not named.get("time_major", True)]
        lengths = np.asarray(named["lengths"])
        if (lengths > steps).any():
            named["lengths"] = np.minimum(lengths, steps)


_STATIC: dict[str, Any] = {"nd4j": Positional(adapt=_adapt)}
_DYNAMIC: dict[str, Any] = {
    "args": _TIME_MAJOR,
    "nd4j": Positional(iargs="[time_major]", defaults={"time_major": False}, adapt=_adapt),
}
recurrent(dynamic_rnn, _ONE_WAY, _patterns("h", "b h"), **_DYNAMIC)
recurrent(static_rnn, _ONE_WAY, _patterns("h", "b h"), **_STATIC)
recurrent(dynamic_bidirectional_rnn, _TWO_WAYS, _patterns("h", "k", "b h", "b k"), **_DYNAMIC)
recurrent(static_bidirectional_rnn, _TWO_WAYS, _patterns("h+k", "b h", "b k"), **_STATIC)
