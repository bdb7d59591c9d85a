"""Rotary position embedding."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_broadcastable, require_rank, resized
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import converted, scratch
from nd4py.core.declare import FLOAT, INDEX, Drawn, Flag, Input, Int, Like, Picker, Real, declare
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.parts import along_last, apart_from
from nd4py.core.errors import require
from nd4py.core.oracle.followed import Followed

_TABLE = Input(FLOAT.dtypes, "own", values=(-1, 1))
# The first position of a call. bfloat16 counts to 256, float16 to 2,048 and int16 to 32,767.
_STARTS = (0, 300, 2049, 40_001, 130_001)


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
        inputs={"x": FLOAT, "cos": _TABLE, "sin": _TABLE},
        args={"interleaved": Flag()},
        infer=_infer,
        split=lambda x, *tables, **_: apart_from([x.ndim - 1], along_last(x.ndim, x, *tables)),
        kernel=_rope,
        domain=_domain,
        flops=lambda x, cos, sin, interleaved: 3 * x.size,
    ),
    lambda x, cos, sin, grad, interleaved: rope(grad, cos, -sin, interleaved),
    _rope_bp,
)


def _frequencies(x: Array, base: float, rotary_dim: int | None) -> Array:
    width = x.shape[-1] if rotary_dim is None else rotary_dim
    return base ** -(np.arange(0, width, 2) / width)


def _table(x: Any, values: Array, slopes: Array, roundings: Array) -> Any:
    """Cosines or sines, of angles that are off by some `roundings` of the working dtype.

    The steps to an angle are not followed, since no half type may hold one of them.
    """
    if not isinstance(x, Followed):
        return values
    table: Any = np.zeros_like(x, shape=values.shape)
    table[...], moved = values, roundings * x.rounding.unit
    error = np.minimum(np.abs(slopes) * moved + moved**2, 2)
    return table.with_more(error + 2 * x.rounding.unit * np.abs(values))


def rope_positions(
    x: Array, positions: Array, base: float, interleaved: bool, rotary_dim: int | None
) -> Array:
    """`rope` in which pair `i` turns by the angle `position * base ** (-2 * i / rotary_dim)`.

    `positions` broadcast to all of x's axes but the last. `rotary_dim` defaults to the width, and
    the elements after it are left as they are.
    """
    frequencies = _frequencies(x, base, rotary_dim)
    angles, width = positions[..., None] * frequencies, 2 * len(frequencies)
    # A frequency is a power with a rounded exponent, or, as in ggml, a chain of products.
    roundings = np.abs(angles) * (2 + np.abs(np.log(frequencies)) + np.arange(width // 2) / 2)
    cos, sin = np.cos(angles), np.sin(angles)
    tables = _table(x, cos, sin, roundings), _table(x, sin, cos, roundings)
    return np.concatenate([rope(x[..., :width], *tables, interleaved), x[..., width:]], -1)


def _rope_positions(
    engine: Engine,
    out: Array,
    x: Array,
    positions: Array,
    base: float,
    interleaved: bool,
    rotary_dim: int | None,
    sign: float = 1.0,
) -> None:
    def turn(position: float, frequency: float) -> Any:
        return math.cos(position * frequency), math.sin(position * frequency)

    # The angles are float64, which costs little: all heads share them.
    frequencies = engine.asarray(_frequencies(x, base, rotary_dim))
    cos, sin = (scratch(engine, (*positions.shape, len(frequencies)), x.dtype) for _ in range(2))
    engine.map(
        turn, (cos, sin), converted(engine, positions, dtypes.FLOAT64)[..., None], frequencies
    )
    width = 2 * len(frequencies)
    _rope(engine, out[..., :width], x[..., :width], cos, sin, interleaved, sign)
    if width < x.shape[-1]:
        engine.copy(out[..., width:], x[..., width:])


def _infer_positions(
    x: Array, positions: Array, base: float, interleaved: bool, rotary_dim: int | None
) -> Like:
    require_rank("x", x.shape, 1)
    name, width = (
        ("the last axis", x.shape[-1]) if rotary_dim is None else ("rotary_dim", rotary_dim)
    )
    require(width % 2 == 0, f"{name} must be even, not {width}")
    require(width <= x.shape[-1], f"rotary_dim is {width}, and x is only {x.shape[-1]} wide")
    require(base < math.inf, "base must be finite")
    require_broadcastable("positions", positions.shape, x.shape[:-1])
    return Like(x.shape, x.dtype)


def _positions(pick: Picker, shape: Shape, *_: Shape) -> Drawn:
    start = pick.choice("first position", _STARTS)
    is_scattered = pick.choice("positions are scattered", (False, True))

    def make(rng: np.random.Generator) -> Array:
        in_order = np.arange(math.prod(shape)).reshape(shape)
        return start + (rng.integers(1000, size=shape) if is_scattered else in_order)

    return Drawn(shape, make=make, hazards=("long positions",) if start else ())


def _domain_positions(pick: Picker) -> list[Any]:
    length, half = pick.size("length"), pick.size("half the width")
    half += (pick.args.get("rotary_dim") or 0) // 2
    pick.arg("rotary_dim", [None, max(half // 2, 1) * 2, 2] if half else [None])
    positions = _positions(pick, (length,))
    return [(*pick.shape("leading", 0, 2), length, 2 * half), positions]


backward(
    declare(
        rope_positions,
        inputs={"x": FLOAT, "positions": INDEX.drawn_by(_positions)},
        args={
            "base": Real(10_000.0, low=1, samples=(500_000.0, 1e6, 100_000.0)),
            "interleaved": Flag(),
            "rotary_dim": Int(None, low=0),
        },
        infer=_infer_positions,
        kernel=_rope_positions,
        domain=_domain_positions,
        flops=lambda x, positions, **args: 3 * x.size,
    ),
    lambda x, positions, grad, **args: rope_positions(grad, -1.0 * positions, **args),
    lambda engine, out, x, positions, grad, **args: _rope_positions(
        engine, out, grad, positions, **args, sign=-1.0
    ),
)
