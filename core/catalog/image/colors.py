"""Colour spaces, and adjustments of colour. The three channels lie along `axis`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_index, require_rank, resized
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import along, folded, per_term
from nd4py.core.catalog.elementwise.unary import clamp
from nd4py.core.catalog.image.reference import first_that_agrees
from nd4py.core.declare import FLOAT, Input, Int, Like, Picker, Positional, Real, declare
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Corner, Expect, spreading
from nd4py.core.declare.elementwise import keeping_integers
from nd4py.core.errors import require
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.followed import Followed, plain

_FACTOR = Real(samples=(2.0, 0.5, 0.0, -1.5))
_BRIGHTNESS = FLOAT.within(0, math.inf)
# A hue is a sum of sixths that reach 1, and a ramp one of whole numbers that reach 11.
_HUE_ROUNDINGS, _RAMP_ROUNDINGS = 2, 12


def _channels(x: Array, axis: int) -> list[Array]:
    before = (slice(None),) * (axis % x.ndim)
    return [x[(*before, slice(at, at + 1))] for at in range(x.shape[axis])]


def _in_a_pixel(test: Callable[[Array], Array]) -> Callable[..., Any]:
    return lambda x, axis, **args: x.size and test(x).any(axis, keepdims=True)


def _is_wild(x: Array) -> Array:
    return ~np.isfinite(x)


def _domain(pick: Picker) -> list[Shape]:
    least = 3 if pick.op.name.startswith("adjust") else 1
    shape = list(pick.shape("pixels", least - 1, max(pick.largest_rank - 1, 2)))
    shape.insert(pick.axis(len(shape) + 1) % (len(shape) + 1), 3)
    return [tuple(shape)]


def _amount_front(amount: str, iargs: str = "") -> Positional:
    """ND4J takes the amount as an input or a real, and asks for none where x is empty."""

    def adapt(named: dict[str, Any]) -> None:
        if not named["x"].size:
            named.setdefault(amount, 0.0)

    return Positional(inputs=f"x [{amount}]", targs=f"[{amount}]", iargs=iargs, adapt=adapt)


def _by_pixel(
    name: str,
    summary: str,
    formula: Callable[..., Sequence[Array]],
    kernel: Callable[..., None],
    *,
    x: Input = FLOAT,
    amount: Mapping[str, Real] | None = None,
    results: int = 3,
    **fields: Any,
) -> None:
    """`formula` takes the channels and any amount, and `kernel` the results' channels first."""

    def infer(x: Array, axis: int, **args: float) -> Like:
        if results == 3 and not x.size:
            return Like(x.shape, x.dtype)
        require_rank("x", x.shape, 3 if amount else 1)
        found = x.shape[axis_index(axis, x.ndim)]
        require(found == 3, f"x must have 3 channels on axis {axis}, not {found}")
        require(abs(args.get("delta", 0)) <= 1, f"delta must be -1 to 1, not {args.get('delta')}")
        return Like(resized(x.shape, axis, results), x.dtype)

    def reference(x: Array, axis: int, **args: float) -> Array:
        if results == 3 and not x.size:
            return x
        return np.concatenate(formula(*_channels(x, axis), *args.values()), axis)

    def run(engine: Engine, out: Array, x: Array, axis: int, **args: float) -> None:
        if x.size:
            kernel(engine, _channels(out, axis), *_channels(x, axis), *args.values())

    front = _amount_front(next(iter(amount)), "[axis]") if amount else None
    defaults: dict[str, Any] = {
        "nd4j": front or Positional(iargs="[axis]", floats_only=True),
        "unspecified": {"a pixel with an infinity or NaN": _in_a_pixel(_is_wild)},
    }
    declare(
        reference,
        name,
        summary=summary,
        inputs={"x": x},
        args={**(amount or {}), "axis": Int(-1)},
        infer=infer,
        kernel=run,
        domain=_domain,
        **(defaults | fields),
    )


def _mix(r: float, g: float, b: float, of_r: float, of_g: float, of_b: float) -> float:
    return r * of_r + g * of_g + b * of_b


def _mixing(name: str, summary: str, *rows: tuple[float, float, float], **fields: Any) -> None:
    def formula(*channels: Array) -> list[Array]:
        return [np.stack(channels, -1) @ np.array(row) for row in rows]

    def kernel(engine: Engine, outs: list[Array], *channels: Array) -> None:
        for out, row in zip(outs, rows, strict=True):
            engine.map(_mix, out, *channels, *row)

    corner = Corner(_in_a_pixel(_is_wild), spreading)
    unspecified = {"an infinity or NaN that a zero may multiply": corner}
    fields["unspecified"] = {} if np.all(rows) else unspecified
    _by_pixel(name, summary, formula, kernel, results=len(rows), **fields)


_LUMA = (0.299, 0.587, 0.114)
_mixing(
    "rgb_to_grs",
    "Grey, as one channel: 0.2989 red + 0.587 green + 0.114 blue.",
    (0.2989, 0.587, 0.114),
    synonyms=("rgb_to_grayscale",),
    nd4j=keeping_integers(iargs="[axis]"),
)
_mixing(
    "rgb_to_yiq",
    "Luma and NTSC's two chroma channels.",
    _LUMA,
    (0.59590059, -0.27455667, -0.32134392),
    (0.2115, -0.52273617, 0.31119955),
)
_mixing(
    "yiq_to_rgb",
    "Red, green and blue from luma and NTSC's two chroma channels.",
    (1.0, 0.95598634, 0.6208248),
    (1.0, -0.27201283, -0.64720424),
    (1.0, -1.10674021, 1.70423049),
)
_mixing(
    "rgb_to_yuv",
    "Luma and PAL's two chroma channels.",
    _LUMA,
    (-0.14714119, -0.2888691, 0.43601035),
    (0.61497538, -0.51496512, -0.10001026),
)
_mixing(
    "yuv_to_rgb",
    "Red, green and blue from luma and PAL's two chroma channels.",
    (1.0, 0.0, 1.13988303),
    (1.0, -0.394642334, -0.58062185),
    (1.0, 2.03206185, 0.0),
)


def _coarse(value: Any, roundings_of_one: float) -> Any:
    """`value`, where a kernel reaches it by way of larger terms, which it may keep in halves."""
    if not isinstance(value, Followed):
        return value
    return value.with_more(roundings_of_one * value.rounding.intermediate_unit)


def _hsv(r: Array, g: Array, b: Array) -> list[Array]:
    value = np.maximum(np.maximum(r, g), b)
    chroma = value - np.minimum(np.minimum(r, g), b)
    is_red, is_green = r == value, g == value
    rise = np.where(is_red, g - b, np.where(is_green, b - r, r - g))
    start = np.select([is_red & (g >= b), is_red, is_green], [0.0, 6.0, 2.0], 4.0)
    hue = np.where(chroma == 0, 0.0, _coarse((rise / chroma + start) / 6, _HUE_ROUNDINGS))
    return [hue, np.where(value == 0, 0.0, chroma / value), value]


def _rgb(hue: Array, saturation: Array, value: Array) -> list[Array]:
    sixths = 6 * (hue - np.floor(plain(hue)))
    ramps = abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)
    shares = (_coarse(np.clip(ramp, 0, 1), _RAMP_ROUNDINGS) for ramp in ramps)
    return [value * (1 - saturation + saturation * share) for share in shares]


def _turned(r: Array, g: Array, b: Array, delta: float) -> list[Array]:
    hue, saturation, value = _hsv(r, g, b)
    return _rgb(hue + delta, saturation, value)


def _saturated(r: Array, g: Array, b: Array, factor: float) -> list[Array]:
    hue, saturation, value = _hsv(r, g, b)
    return _rgb(hue, np.clip(saturation * factor, 0, 1), value)


def _to_hsv(r: float, g: float, b: float) -> tuple[float, float, float]:
    value = max(r, max(g, b))
    chroma = value - min(r, min(g, b))
    if chroma == 0.0:
        sixths = 0.0
    elif value == r:
        sixths = (g - b) / chroma + (0.0 if g >= b else 6.0)
    else:
        sixths = (b - r) / chroma + 2.0 if value == g else (r - g) / chroma + 4.0
    return sixths / 6.0, chroma / value if value != 0.0 else 0.0, value


def _channel(hue: float, saturation: float, value: float, phase: float) -> float:
    turns = hue - math.floor(hue)
    place = 6.0 * turns + phase
    place = place - 6.0 if place >= 6.0 else place
    return value - value * saturation * clamp(min(place, 4.0 - place), 0.0, 1.0)


def _to_rgb(h: float, s: float, v: float) -> tuple[float, float, float]:
    return _channel(h, s, v, 5.0), _channel(h, s, v, 3.0), _channel(h, s, v, 1.0)


def _turn(r: float, g: float, b: float, delta: float) -> tuple[float, float, float]:
    hue, saturation, value = _to_hsv(r, g, b)
    return _to_rgb(hue + delta, saturation, value)


def _saturate(r: float, g: float, b: float, factor: float) -> tuple[float, float, float]:
    hue, saturation, value = _to_hsv(r, g, b)
    return _to_rgb(hue, clamp(saturation * factor, 0.0, 1.0), value)


def _mapping(scalar: Scalar) -> Callable[..., None]:
    return lambda engine, outs, *operands: engine.map(scalar, outs, *operands)


def _either_red(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected] | None:
    """A hue that rounds to 1 may wrap around to 0."""
    if not got[0].size:
        return None
    (own,) = expect(call)
    is_hue = along(np.arange(3) == 0, call.args["axis"], got[0].ndim)
    wrapped = own.value - (is_hue & (got[0] == 0))
    return [first_that_agrees(got[0], own, iter([replace(own, value=wrapped)]))]


_by_pixel(
    "rgb_to_hsv",
    "Hue, saturation and value. The first two run from 0 to 1.",
    _hsv,
    _mapping(_to_hsv),
    x=_BRIGHTNESS,
    nearest=_either_red,
)
_by_pixel(
    "hsv_to_rgb",
    "Red, green and blue from hue, saturation and value. The first two run from 0 to 1.",
    _rgb,
    _mapping(_to_rgb),
    x=FLOAT.within(0, 1),
)
_by_pixel(
    "adjust_hue",
    "RGB images with `delta` added to their hue, which wraps around at 1.",
    _turned,
    _mapping(_turn),
    x=_BRIGHTNESS,
    amount={"delta": Real(samples=(0.25, -0.9, 0.0, 1.0))},
)
_by_pixel(
    "adjust_saturation",
    "RGB images with their saturation times `factor`, and clipped to 0 to 1.",
    _saturated,
    _mapping(_saturate),
    x=_BRIGHTNESS,
    amount={"factor": _FACTOR},
)


def _contrast(name: str, over: str, first_axis: Callable[[int], int]) -> None:
    def axes(x: Array) -> Shape:
        return tuple(range(first_axis(x.ndim), x.ndim - 1))

    def infer(x: Array, factor: float) -> Like:
        require_rank("x", x.shape, 3 if x.size else 0)
        return Like(x.shape, x.dtype)

    def reference(x: Array, factor: float) -> Array:
        mean = x.mean(axes(x), keepdims=True) if x.size else x
        return (x - mean) * factor + mean

    def kernel(engine: Engine, out: Array, x: Array, factor: float) -> None:
        if x.size:
            mean = folded(engine, SUM, axes(x), x, finish=per_term)
            engine.map(lambda x, mean, factor: mean + factor * (x - mean), out, x, mean, factor)

    declare(
        reference,
        name,
        summary=f"(x - mean) * factor + mean, with a mean for each channel of {over}. The channels "
        "are last.",
        inputs={"x": FLOAT},
        args={"factor": _FACTOR},
        nd4j=_amount_front("factor"),
        infer=infer,
        backward_stable=True,
        kernel=kernel,
        domain=lambda pick: [pick.shape("x", min_rank=3)],
    )


_contrast("adjust_contrast", "the whole batch", lambda rank: 0)
_contrast("adjust_contrast_v2", "each image", lambda rank: rank - 3)
