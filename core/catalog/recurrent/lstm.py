"""The LSTMs that ND4J took from TensorFlow: one with a projection, and one that shows its gates."""

from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.family import Patterns, in_layout, recurrent
from nd4py.core.catalog.recurrent.layer import Pass, laid_out, limit, time_first
from nd4py.core.catalog.recurrent.records import Cell, Layer
from nd4py.core.declare import Choice, Flag, Positional, Real
from nd4py.core.declare.composite import Parts

CLIP = Real(0.0, low=0, samples=(0.75,), off=(None,))
_SHARED = {"peephole": Flag(), "cell_clip": CLIP, "forget_bias": Real(0.0, samples=(1.0,))}


def _without_negative_clip(named: dict[str, Any]) -> None:
    named["cell_clip"] = max(named["cell_clip"], 0.0)
    named.pop("unused", None)


def lstm(parts: Parts, *inputs: Array, peephole: bool, project: bool, **numbers: float) -> Any:
    """Each step's `h` and `c` of an LSTM on `[steps, batch, input]`, with its gates as `ifgo`.

    The inputs `peepholes` and `projection` count only with the flags `peephole` and `project`.
    """
    x, h0, c0, w, r, peepholes, projection, bias = inputs
    limits = {name: limit(numbers[name]) for name in ("cell_clip", "projection_clip")}
    cell = Cell("ifgo", forget_bias=numbers["forget_bias"], **limits)  # type: ignore[arg-type]
    optional = peepholes if peephole else None, projection if project else None
    run = Pass(parts, cell, Layer(x, w, r, bias, None, h0, c0, *optional))
    return [run.y, run.cells]


def lstm_cell(parts: Parts, x: Array, *others: Array, **args: Any) -> list[Array]:
    """One step of `lstm`."""
    return [one[0] for one in lstm(parts, x[None], *others, **args)]


def _declare_projected(wiring: Any, name: str, time: str) -> None:
    def patterns(given: Any, project: bool, **args: Any) -> Patterns:
        out = "p" if project else "h"
        shapes = {"x": f"{time} b i", "h0": f"b {out}", "c0": "b h", "w": "i 4h", "r": f"{out} 4h"}
        shapes |= {"peepholes": "3h", "projection": f"h {out}", "bias": "4h"}
        return shapes, [f"{time} b {out}", f"{time} b h"]

    recurrent(
        wiring,
        "x h0 c0 w r peepholes projection bias",
        patterns,
        name=name,
        args={**_SHARED, "project": Flag(), "projection_clip": CLIP},
        nd4j=Positional(
            targs="cell_clip projection_clip forget_bias",
            iargs="peephole project",
            adapt=_without_negative_clip,
        ),
    )


_declare_projected(lstm, "lstm", "t")
_declare_projected(lstm_cell, "lstmCell", "")


def lstm_block(
    parts: Parts, *inputs: Array, peephole: bool, cell_clip: float, forget_bias: float, layout: str
) -> list[Array]:
    """An LSTM that gives `i`, `c`, `f`, `o`, `g`, `tanh(c)` and `h` for each step.

    `w` takes x and the state side by side to the gates, in the order `igfo`.
    """
    x, c0, h0, w, *looks, bias = inputs
    x, peepholes = time_first(x, layout), parts.concat(looks) if peephole else None
    cell = Cell("igfo", cell_clip=limit(cell_clip), forget_bias=forget_bias)
    layer = Layer(x, w[: x.shape[2]], w[x.shape[2] :], bias, None, h0, c0, peepholes)
    run = Pass(parts, cell, layer)
    scores, c = run.scores, run.cells
    i, f, o = (parts.sigmoid(scores[gate]) for gate in "ifo")
    results = i, c, f, o, parts.tanh(scores["g"]), parts.tanh(c), run.y
    return [laid_out(one, layout) for one in results]


def lstm_block_cell(parts: Parts, x: Array, *others: Array, **args: Any) -> list[Array]:
    """One step of `lstmBlock`."""
    return [one[0] for one in lstm_block(parts, x[None], *others, **args, layout="tnc")]


def _block_patterns(given: Any, layout: str = "nc", **args: Any) -> Patterns:
    shapes = {"x": in_layout(layout, "i"), "c0": "b h", "h0": "b h", "w": "i+h 4h", "bias": "4h"}
    return shapes | {f"peephole_{gate}": "h" for gate in "ifo"}, [in_layout(layout, "h")] * 7


_BLOCK = "x c0 h0 w peephole_i peephole_f peephole_o bias"
_BLOCK_FRONT: dict[str, Any] = {"targs": "forget_bias cell_clip", "adapt": _without_negative_clip}
recurrent(
    lstm_block,
    _BLOCK,
    _block_patterns,
    name="lstmBlock",
    args={**_SHARED, "layout": Choice("tnc", among=("tnc", "nct", "ntc"))},
    # ND4J takes the longest length first, and never reads it.
    nd4j=Positional(inputs=f"unused {_BLOCK}", iargs="peephole layout", **_BLOCK_FRONT),
)
recurrent(
    lstm_block_cell,
    _BLOCK,
    _block_patterns,
    name="lstmBlockCell",
    args=_SHARED,
    nd4j=Positional(iargs="peephole", **_BLOCK_FRONT),
)
