"""Rotary position embedding."""

from typing import Any

import numpy as np

from nd4py.core.arrays.axes import require_broadcastable, require_rank, resized
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.declare import FLOAT, Drawn, Flag, Input, Like, Picker, declare
from nd4py.core.declare.gradients import backward
from nd4py.core.errors import require

_TABLE = Input(FLOAT.dtypes, "own", values=(-1, 1))


def _pairs(x: Array, interleaved: bool) -> tuple[Array, Array]:
    half = x.shape[-1] // 2
    return (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])


def rope(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """Rotates pairs of the last axis by angles whose cosines and sines broadcast to half its width.

    Element i pairs with i + width / 2, as in LLaMA and NeoX; or, if `interleaved`, element 2i with
    2i + 1, as in GPT-J.
    """
    first, second = _pairs(x, interleaved)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return np.stack(turned, -1 if interleaved else -2).reshape(x.shape)


def _rope(
    engine: Engine,
    out: Array,
    x: Array,
    cos: Array,
    sin: Array,
    interleaved: bool,
    sign: float = 1.0,
) -> None:
    def turn(first: float, second: float, cos: float, sin: float, sign: float) -> Any:
        return first * cos - second * (sign * sin), second * cos + first * (sign * sin)

    if interleaved:
        engine.map_pairs(turn, out, x, cos, sin, sign)
    else:
        engine.map(turn, _pairs(out, False), *_pairs(x, False), cos, sin, sign)


def _infer(x: Array, cos: Array, sin: Array, interleaved: bool) -> Like:
    require_rank("x", x.shape, 1)
    require(x.shape[-1] % 2 == 0, f"the last axis must be even, not {x.shape[-1]}")
    for name, table in (("cos", cos), ("sin", sin)):
        require_broadcastable(name, table.shape, resized(x.shape, -1, x.shape[-1] // 2))
    return Like(x.shape, x.dtype)


def _domain(pick: Picker) -> list[Any]:
    length, half = pick.size("length"), pick.size("half the width")
    table = Drawn((length, half), dtype=pick.dtype)
    return [(*pick.shape("leading", 0, 2), length, 2 * half), table, table]


def _rope_bp(engine: Engine, out: Array, *inputs: Array, interleaved: bool) -> None:
    _, cos, sin, grad = inputs
    _rope(engine, out, grad, cos, sin, interleaved, -1.0)


backward(
    declare(
        rope,
        family="attention",
        inputs={"x": FLOAT, "cos": _TABLE, "sin": _TABLE},
        args={"interleaved": Flag()},
        infer=_infer,
        kernel=_rope,
        domain=_domain,
        flops=lambda x, cos, sin, interleaved: 3 * x.size,
    ),
    lambda x, cos, sin, grad, interleaved: rope(grad, cos, -sin, interleaved),
    _rope_bp,
)
