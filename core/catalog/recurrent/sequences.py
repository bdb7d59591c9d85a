"""The LSTM, GRU and RNN layers of PyTorch and ONNX, and their gradients."""

from collections.abc import Collection
from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.activations import Activations
from nd4py.core.catalog.recurrent.family import Patterns, in_layout, inputs_of, recurrent
from nd4py.core.catalog.recurrent.layer import Pass, both_ways, joined, laid_out, limit, time_first
from nd4py.core.catalog.recurrent.records import USUAL, Cell, Layer, Upstream
from nd4py.core.declare import Arg, Choice, Flag, Real
from nd4py.core.declare.composite import Parts
from nd4py.core.errors import require

_FIELDS = {"w_ih": "w", "w_hh": "r", "b_ih": "bias", "b_hh": "recurrent_bias", "w_hr": "projection"}
_ARGS = {
    "direction": Choice("forward", among=("forward", "reverse", "bidirectional")),
    "layout": Choice("tnc", among=("tnc", "ntc", "tdnc", "ntdc")),
    "clip": Real(0.0, low=0, samples=(0.75,), off=(None,)),
}


def _has_directions(direction: str, layout: str) -> bool:
    """Whether the weights and the states have an axis for them."""
    return direction == "bidirectional" or "d" in layout


class _Layers:
    """The passes of one call, and the way between its arrays and theirs."""

    def __init__(
        self,
        parts: Parts,
        given: dict[str, Any],
        direction: str,
        layout: str,
        clip: float,
        activations: tuple[str, ...],
        gates: str = "h",
        **options: Any,
    ) -> None:
        self._parts, self._layout = parts, layout
        self._has_directions = _has_directions(direction, layout)
        lengths, x = given.pop("lengths"), time_first(given.pop("x"), layout.replace("d", ""))
        arrays = {name: self._turned(name, one) for name, one in given.items() if one is not None}
        layer = Layer(x, **{_FIELDS.get(name, name): one for name, one in arrays.items()})
        self._names = ["x", *arrays]
        count, self._passes = len(USUAL[Cell(gates).kind]), []
        for way, one in enumerate(both_ways(layer) if self._has_directions else [layer]):
            own = activations[-count:] if way else activations[:count]
            cell, reverse = Cell(gates, own, limit(clip), **options), direction == "reverse"
            self._passes.append(Pass(parts, cell, one, lengths, reverse or bool(way)))

    def results(self) -> list[Array]:
        parts, layout, ys = self._parts, self._layout, [one.y for one in self._passes]
        finals = zip(*(one.final for one in self._passes), strict=True)
        states = [parts.stack(list(each)) if self._has_directions else each[0] for each in finals]
        if "d" in layout:
            y = laid_out(parts.stack(ys), layout, "dtnc")
        else:
            y = laid_out(parts.concat(ys, axis=2) if len(ys) > 1 else ys[0], layout)
        return [y, *(self._turned("h0", state) for state in states)]

    def gradients(self, grad: Array) -> list[Array]:
        layout, count = self._layout, len(self._passes)
        if "d" not in layout:  # The directions lie side by side.
            grad = grad.reshape(*grad.shape[:2], count, grad.shape[2] // count)
        grads = laid_out(grad, "dtnc", layout if "d" in layout else layout.replace("c", "dc"))
        each = [one.back(Upstream(grads[way])) for way, one in enumerate(self._passes)]
        found = joined(self._parts, each) if self._has_directions else each[0]
        found = found._replace(x=laid_out(found.x, layout.replace("d", "")))
        return [self._turned(name, getattr(found, _FIELDS.get(name, name))) for name in self._names]

    def _turned(self, name: str, array: Array) -> Array:
        """An array as the core has it, or the other way round."""
        if name in ("h0", "c0") and self._layout == "ntdc":
            return array.swapaxes(0, 1)
        return array.mT if name.startswith("w_") else array


def _declare(kind: str, inputs: str, summary: str, samples: Any, **own: Arg) -> None:
    names, count = list(inputs_of(inputs)), {"rnn": 1, "gru": 3, "lstm": 4}[kind]

    def patterns(given: Collection[str], direction: str, layout: str, **args: Any) -> Patterns:
        ways = "2" if direction == "bidirectional" else "1"
        is_paired = len(args["activations"]) > len(USUAL[kind])
        require(ways == "2" or not is_paired, "has activations for two directions, but runs in one")
        lead, out = ways * _has_directions(direction, layout), "p" if "w_hr" in given else "h"
        each = {
            "w_ih": f"{count}h i",
            "w_hh": f"{count}h {out}",
            "w_hr": "p h",
            "peephole": "3h",
            **dict.fromkeys(("b_ih", "b_hh"), f"{count}h"),
        }
        shapes = {name: f"{lead} {pattern}" for name, pattern in each.items()}
        states = f"b {lead}" if layout == "ntdc" else f"{lead} b"
        shapes |= {"h0": f"{states} {out}", "c0": f"{states} h", "lengths": "b"}
        shapes["x"] = in_layout(layout.replace("d", ""), "i")
        shapes["grad"] = in_layout(layout, out if "d" in layout else ways + out, ways)
        if "grad" in given:
            return shapes, [shapes[one] for one in names if one in given and one != "lengths"]
        return shapes, [shapes[one] for one in ("grad", "h0", "c0")[: 2 + (kind == "lstm")]]

    def forward(parts: Parts, *arrays: Any, **args: Any) -> list[Array]:
        return _Layers(parts, dict(zip(names, arrays, strict=True)), **args).results()

    def backward(parts: Parts, *arrays: Any, **args: Any) -> list[Array]:
        return _Layers(parts, dict(zip(names, arrays, strict=False)), **args).gradients(arrays[-1])

    activations = Activations(USUAL[kind], samples=samples, each_way=True)
    name, args = f"{kind}_sequence", {**_ARGS, "activations": activations, **own}
    recurrent(forward, inputs, patterns, name=name, args=args, summary=summary)
    recurrent(
        backward,
        f"{inputs} grad",
        patterns,
        name=f"{name}_bp",
        args=args,
        summary=f"The gradients of `{name}` for each float input, given that of `y`.",
        gradient_of=name,
    )


_declare(
    "lstm",
    "x w_ih w_hh [b_ih] [b_hh] [h0] [c0] [lengths] [peephole] [w_hr]",
    "One layer of PyTorch's or ONNX's LSTM. It gives `y`, and the last `h` and `c`.\n\n"
    "`c = f * c + i * g` and `h = o * tanh(c)`, which `w_hr` may project. `w_ih` is"
    " `[4 * hidden, input]`, in the order of `gates`. With `input_forget`, `f` is `1 - i`.",
    [("hard_sigmoid:0.2:0.5", "softsign", "scaled_tanh:1.5:0.5")],
    gates=Choice("ifgo", among=("ifgo", "iofg", "igfo", "ifog")),
    input_forget=Flag(),
)
_declare(
    "gru",
    "x w_ih w_hh [b_ih] [b_hh] [h0] [lengths]",
    "One layer of PyTorch's or ONNX's GRU. It gives `y` and the last `h`.\n\n"
    "`h = (1 - z) * n + z * h`. The reset gate scales the state's product and its bias in `n`, or"
    " without `linear_before_reset` the state itself.",
    [("hard_sigmoid:0.2:0.5", "softsign")],
    gates=Choice("rzn", among=("rzn", "zrn")),
    linear_before_reset=Flag(True),
)
_declare(
    "rnn",
    "x w_ih w_hh [b_ih] [b_hh] [h0] [lengths]",
    "One layer of PyTorch's or ONNX's RNN: `h = tanh(x @ w_ih.T + b_ih + h @ w_hh.T + b_hh)`. It"
    " gives `y` and the last `h`.",
    [
        ("relu",),
        ("leaky_relu:0.1",),
        ("elu:0.5",),
        ("softplus",),
        ("thresholded_relu:0.5",),
        ("affine:0.5:0.25", "sigmoid"),
    ],
)
