"""ND4J's `lstmLayer` and its cell, with their gradients."""

from collections.abc import Callable, Mapping
from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.activations import KINDS, Activations
from nd4py.core.catalog.recurrent.family import Patterns, in_layout, inputs_of, recurrent
from nd4py.core.catalog.recurrent.layer import Pass, both_ways, joined, laid_out, limit, time_first
from nd4py.core.catalog.recurrent.lstm import CLIP
from nd4py.core.catalog.recurrent.records import USUAL, Cell, Layer, Upstream
from nd4py.core.declare import Choice, Flag, Picker, Positional
from nd4py.core.declare.composite import Parts
from nd4py.core.declare.positional import indices_from_floats
from nd4py.core.errors import VALIDATION, OpError, require

_LAYER = "x w r [bias] [lengths] [h0] [c0] [peephole]"
_CELL = "x w r [bias] h0 c0 [peephole]"
_GRADIENTS = ("grad", "grad_h", "grad_c")
_RETURNS = ("return_y", "return_h", "return_c")
_ONE_WAY = ("forward", "backward")
_CELL_ARGS = {
    "cell_clip": CLIP,
    "activations": Activations(
        USUAL["lstm"], samples=[("hard_sigmoid:0.2:0.5", "softsign", "scaled_tanh:1.5:0.5")]
    ),
}
_ARGS = {
    "layout": Choice("tnc", among=("tnc", "ntc", "nct")),
    "direction": Choice("forward", among=(*_ONE_WAY, "sum", "concat", "stack")),
    **_CELL_ARGS,
}


def _passes(
    parts: Parts, inputs: Any, layout: str, direction: str, cell_clip: float, activations: Any
) -> list[Pass]:
    x, w, r, bias, lengths, h0, c0, peephole = inputs
    cell = Cell("ifgo", activations, cell_clip=limit(cell_clip))
    layer = Layer(time_first(x, layout), w, r, bias, None, h0, c0, peephole)
    if direction in _ONE_WAY:
        is_backward = direction == "backward"
        return [Pass(parts, cell, layer, lengths, reverse=is_backward, pads_first=is_backward)]
    return [Pass(parts, cell, one, lengths, bool(way)) for way, one in enumerate(both_ways(layer))]


def lstm_layer(parts: Parts, *inputs: Any, **args: Any) -> list[Array]:
    """An LSTM with its gates as `ifgo`. It gives those of `y`, `h` and `c` that are asked for.

    `sum`, `concat` and `stack` run both ways, and join the outputs so. With `backward`, a short
    sequence is the last steps of its row, and otherwise the first.
    """
    is_wanted, layout = [args.pop(name) for name in _RETURNS], args["layout"]
    passes = _passes(parts, inputs, **args)
    ys, states = [one.y for one in passes], passes[0].final
    if len(passes) > 1:
        states = [parts.stack(list(pair)) for pair in zip(states, passes[1].final, strict=True)]
    joins: dict[str, Callable[[], Array]] = {
        "sum": lambda: laid_out(parts.add(*ys), layout),
        "concat": lambda: laid_out(parts.concat(ys, axis=2), layout),
        "stack": lambda: parts.stack(ys, axis=1),
    }
    y = joins[args["direction"]]() if len(ys) > 1 else laid_out(ys[0], layout)
    return [one for one, wanted in zip([y, *states], is_wanted, strict=True) if wanted]


def lstm_layer_bp(parts: Parts, *inputs: Any, **args: Any) -> list[Array]:
    """The gradients of `lstmLayer` for each float input, given those of any of its results."""
    (*arrays, grad, grad_h, grad_c), direction = inputs, args["direction"]
    passes, width = _passes(parts, arrays, **args), arrays[2].shape[-2]
    if grad is not None and direction != "stack":
        grad = time_first(grad, args["layout"])

    def upstream(way: int) -> Upstream:
        keys = {"concat": (..., slice(way * width, (way + 1) * width)), "stack": (slice(None), way)}
        y = None if grad is None else grad[keys.get(direction, ...)]
        return Upstream(y, *(one if one is None else one[way] for one in (grad_h, grad_c)))

    if direction in _ONE_WAY:
        found = passes[0].back(Upstream(grad, grad_h, grad_c))
    else:
        found = joined(parts, [one.back(upstream(way)) for way, one in enumerate(passes)])
    found = found._replace(x=laid_out(found.x, args["layout"]))
    given = zip(inputs_of(_LAYER), arrays, strict=True)
    return [getattr(found, name) for name, one in given if one is not None and name != "lengths"]


def _as_layer(x: Array, w: Array, r: Array, bias: Any, *others: Any) -> tuple[Any, ...]:
    h0, c0, peephole = others
    rows = [one[None] if x.ndim == 1 else one for one in (x, h0, c0)]
    return rows[0][None], w, r, bias, None, *rows[1:], peephole


def lstm_layer_cell(parts: Parts, *inputs: Any, **args: Any) -> list[Array]:
    """One step of `lstmLayer`, for a batch or for one vector. It gives `h` and `c`."""
    (run,) = _passes(parts, _as_layer(*inputs), "tnc", "forward", **args)
    return [state.reshape(inputs[4].shape) for state in run.final]


def lstm_layer_cell_bp(parts: Parts, *inputs: Any, **args: Any) -> list[Array]:
    """The gradients of `lstmLayerCell`, given that of `h`."""
    *arrays, grad = inputs
    upstream = None, grad[None] if grad.ndim == 1 else grad, None
    args |= {"layout": "tnc", "direction": "forward"}
    found = lstm_layer_bp(parts, *_as_layer(*arrays), *upstream, **args)
    given = (one for one in arrays if one is not None)
    return [one.reshape(array.shape) for one, array in zip(found, given, strict=True)]


def _shapes(x: str, lead: str = "", batch: str = "b") -> dict[str, str]:
    each = {"w": "i 4h", "r": "h 4h", "bias": "4h", "h0": f"{batch} h", "c0": f"{batch} h"}
    return {"x": x} | {name: f"{lead} {one}" for name, one in (each | {"peephole": "3h"}).items()}


def _layer_patterns(given: Mapping[str, Any], layout: str, direction: str, **args: Any) -> Patterns:
    shapes = _shapes(in_layout(layout, "i"), "" if direction in _ONE_WAY else "2")
    gradients = [shapes[name] for name in shapes if name in given]
    y = (
        "t 2 b h"
        if direction == "stack"
        else in_layout(layout, "2h" if direction == "concat" else "h")
    )
    results = dict(zip(_GRADIENTS, (y, shapes["h0"], shapes["c0"]), strict=True))
    if "return_y" not in args:
        require(bool(results.keys() & given), "needs the gradient of at least one result")
        return shapes | results | {"lengths": "b"}, gradients
    wanted = [one for one, flag in zip(results.values(), _RETURNS, strict=True) if args[flag]]
    require(bool(wanted), f"needs at least one of {', '.join(_RETURNS)}")
    return shapes | {"lengths": "b"}, wanted


def _cell_patterns(given: Mapping[str, Any], **args: Any) -> Patterns:
    batch = "" if getattr(given["x"], "ndim", 2) == 1 else "b"
    shapes = _shapes(f"{batch} i", batch=batch)
    results = [shapes[name] for name in shapes if name in given]
    return shapes | {"grad": shapes["h0"]}, results if "grad" in given else [shapes["h0"]] * 2


def _front(names: str, flags: list[str], iargs: str = "") -> Positional:
    """ND4J's flags say which optional inputs there are, and its activations take more targs."""
    declared = inputs_of(names)

    def adapt(named: dict[str, Any]) -> None:
        named["activations"] = _activations(named.pop("codes"), named.pop("numbers", ()))
        present = [name for name in declared if named.pop(f"has_{name}", True)]
        arrays = named.pop("arrays")
        if len(arrays) != len(present):
            wanted = f"{len(present)} inputs ({', '.join(present)})"
            raise OpError(f"with these bargs takes {wanted}, not {len(arrays)}", VALIDATION)
        named.update(zip(present, arrays, strict=True))
        indices_from_floats("lengths")(named)
        if named.get("layout") == 3:  # ONNX's, in which x is as in `tnc`.
            require(named["direction"] == 4, "data format 3 goes only with direction mode 4")
            named["layout"] = 0

    optional = [f"has_{name}" for name, one in declared.items() if one.arity == "optional"]
    slots = {"targs": "cell_clip *numbers", "iargs": f"{iargs} codes:3"}
    return Positional(inputs="*arrays", bargs=" ".join(optional + flags), adapt=adapt, **slots)  # type: ignore[arg-type]


def _activations(codes: tuple[int, ...], numbers: tuple[float, ...]) -> list[str]:
    words, rest = [], list(numbers)
    for code in codes:
        require(code in range(len(KINDS)), f"an activation's code is 0 to 10, not {code}")
        name = list(KINDS)[code]
        count = 0 if name == "hard_sigmoid" else len(KINDS[name].defaults)
        require(len(rest) >= count, f"{name} needs {count} more targs")
        words.append(":".join([name, *(str(rest.pop(0)) for _ in range(count))]))
    return words


def _some_gradient(pick: Picker) -> dict[str, bool]:
    return {} if pick.has("grad_h") or pick.has("grad_c") else {"grad": True}


recurrent(
    lstm_layer,
    _LAYER,
    _layer_patterns,
    name="lstmLayer",
    args={**_ARGS, "return_y": Flag(True), "return_h": Flag(), "return_c": Flag()},
    nd4j=_front(_LAYER, list(_RETURNS), "layout direction"),
)
_LAYER_BP = f"{_LAYER} [grad] [grad_h] [grad_c]"
recurrent(
    lstm_layer_bp,
    _LAYER_BP,
    _layer_patterns,
    _some_gradient,
    name="lstmLayer_bp",
    args=_ARGS,
    nd4j=_front(_LAYER_BP, [], "layout direction"),
)
recurrent(
    lstm_layer_cell,
    _CELL,
    _cell_patterns,
    name="lstmLayerCell",
    args=_CELL_ARGS,
    nd4j=_front(_CELL, []),
)
recurrent(
    lstm_layer_cell_bp,
    f"{_CELL} grad",
    _cell_patterns,
    name="lstmLayerCellBp",
    args=_CELL_ARGS,
    nd4j=_front(f"{_CELL} grad", []),
    gradient_of="lstmLayerCell",
)
