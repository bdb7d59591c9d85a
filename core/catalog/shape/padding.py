"""Ops that add a border."""

from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import part
from nd4py.core.declare import (
    STORED,
    Choice,
    Like,
    Margins,
    Number,
    Picker,
    Positional,
    op,
)
from nd4py.core.errors import require

Pairs: TypeAlias = tuple[tuple[int, int], ...]


def within(shape: Shape, margins: Pairs) -> list[slice]:
    """What the margins leave of the leading axes."""
    pairs = zip(shape, margins, strict=False)
    return [slice(before, size - after) for size, (before, after) in pairs]


def _infer_pad(x: Array, padding: Pairs, mode: str, value: float = 0) -> Like:
    shape = x.shape or (1,) * len(padding)
    fits = len(padding) == len(shape) <= max(x.ndim, 1)
    require(fits, f"padding must have a pair for each of {x.ndim} axes")
    for size, pair in zip(shape, padding, strict=True):
        most = max(size - (mode == "reflect"), 0)
        if mode != "constant" and not (mode == "edge" and size):
            require(max(pair) <= most, f"{mode} padding of an axis of {size} is at most {most}")
    return Like(tuple(size + sum(pair) for size, pair in zip(shape, padding, strict=True)), x.dtype)


def _pad(engine: Engine, out: Array, x: Array, padding: Pairs, mode: str, value: float = 0) -> None:
    inside = within(out.shape, padding)
    if mode == "constant":
        engine.copy(out, engine.asarray(dtypes.convert(value, out.dtype)))
    engine.copy(part(out, inside), x)
    if mode == "constant":
        return
    skipped = int(mode == "reflect")
    for axis, pair in enumerate(padding):
        grown = np.moveaxis(out[(*[slice(None)] * (axis + 1), *inside[axis + 1 :])], axis, 0)
        for side, count in zip((grown, grown[::-1]), pair, strict=True):
            own = side[count : count + len(grown) - sum(pair)]
            if count:
                borders = {"edge": own[:1], "wrap": own[-count:]}
                engine.copy(side[:count], borders.get(mode, own[skipped : skipped + count][::-1]))


def _pad_domain(pick: Picker) -> list[Shape]:
    shape, mode = pick.shape("x", 1, 3), pick.arg("mode")
    limits = [3 if mode == "constant" else max(min(size - 1, 3), 0) for size in shape]
    pairs = [
        pick.sizes(f"before[{axis}] after[{axis}]", 0, most) for axis, most in enumerate(limits)
    ]
    pick.arg("padding", [tuple(pairs)])
    return [shape]


@op(
    inputs={"x": STORED},
    args={
        "padding": Margins(),
        "mode": Choice("constant", among=("constant", "reflect", "symmetric", "edge", "wrap")),
        "value": Number(0, samples=(1,)),
    },
    nd4j=Positional(inputs="x padding [value]", targs="[value]", iargs="mode"),
    infer=_infer_pad,
    widen=False,
    kernel=_pad,
    domain=_pad_domain,
)
def pad(x: Array, padding: Pairs, mode: Any, value: float = 0) -> Array:
    """x with a border: of `value`, or a mirror image without ("reflect") or with its edge.

    "edge" repeats the edge, and "wrap" goes on from the other end.
    """
    if not any(map(sum, padding)):
        return x.reshape(x.shape or (1,) * len(padding))
    fill = {"constant_values": dtypes.convert(value, x.dtype)} if mode == "constant" else {}
    return np.pad(np.atleast_1d(x), padding, mode, **fill)


@op(
    inputs={"x": STORED},
    args={"padding": Margins(), "mode": Choice("reflect", among=("reflect", "symmetric"))},
    nd4j=Positional(inputs="x padding", iargs="mode"),
    infer=_infer_pad,
    widen=False,
    kernel=_pad,
    domain=_pad_domain,
)
def mirror_pad(x: Array, padding: Pairs, mode: str) -> Array:
    """`pad` with a mirror image."""
    return pad(x, padding, mode)
