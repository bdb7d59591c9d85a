"""Draws the outlines of boxes onto images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank, require_shape
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM
from nd4py.core.backends.steps import along, converted, take
from nd4py.core.catalog.image.reference import first_that_agrees
from nd4py.core.declare import FLOAT, Drawn, Input, Like, Picker, Positional, op
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect
from nd4py.core.errors import require
from nd4py.core.oracle.expectation import Expected

_FLOAT32 = Input((dtypes.FLOAT32,), "own")
# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia, in halves.
_PALETTE = ("220", "002", "200", "020", "101", "110", "100", "001", "022", "202")


def _palette(colors: Array | None, channels: int) -> Array:
    if colors is not None and len(colors):
        return colors[:, :channels]
    table = np.array([[*map(int, color), 2] for color in _PALETTE], np.float32) / 2
    return np.ones_like(table[:, :1]) if channels == 1 else table[:, :channels]


def _infer(x: Array, boxes: Array, colors: Array | None) -> Like:
    require_rank("x", x.shape, 4, 4)
    require_rank("boxes", boxes.shape, 3, 3)
    require_shape("boxes", boxes.shape, (len(x), boxes.shape[1], 4))
    if colors is not None:
        require_rank("colors", colors.shape, 2, 2)
    found = _palette(colors, x.shape[-1]).shape[1]
    require(found == x.shape[-1], f"the colors have {found} channels, and x has {x.shape[-1]}")
    return Like(x.shape, x.dtype)


def _if_on_outline(
    number: int, row: float, column: float, top: float, left: float, bottom: float, right: float
) -> int:
    is_inside = (top <= row) & (row <= bottom) & (left <= column) & (column <= right)
    is_on_edge = (row == top) | (row == bottom) | (column == left) | (column == right)
    return number if is_inside & is_on_edge else -1


def _kernel(engine: Engine, out: Array, x: Array, boxes: Array, colors: Array | None) -> None:
    if not (boxes.size and x.size):
        engine.copy(out, x)
        return
    batch, height, width, channels = x.shape
    corners = engine.empty(boxes.shape, dtypes.FLOAT32)
    lasts = engine.asarray(np.array([height - 1, width - 1] * 2, np.float32))
    engine.map(lambda share, last: math.trunc(share * last), corners, boxes, lasts)
    numbers = engine.asarray(along(np.arange(boxes.shape[1]), 1, 4))
    pixels = (
        engine.asarray(along(np.arange(size, dtype=np.float32), axis, 4))
        for axis, size in ((2, height), (3, width))
    )
    sides = (corners[:, :, at, None, None] for at in range(4))
    # The last box that covers a pixel is the one that shows.
    shown = engine.empty((batch, 1, height, width), dtypes.INT64)
    every = np.broadcast_to(numbers, (batch, boxes.shape[1], height, width))
    engine.reduce(MAXIMUM, shown, every, *pixels, *sides, term=_if_on_outline)

    palette = converted(engine, engine.asarray(_palette(colors, channels)), x.dtype)
    shown, paint = shown[:, 0], engine.empty(x.shape, x.dtype)
    chosen = engine.empty(shown.shape, dtypes.INT64)
    engine.map(lambda shown, count: max(shown, 0) % count, chosen, shown, len(palette))
    take(engine, paint, palette, chosen)
    engine.map(lambda x, paint, shown: x if shown < 0 else paint, out, x, paint, shown[..., None])


def _either_product(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
    """A corner just short of a pixel reaches it in float32, and not in a wider product."""
    x, boxes, colors = call.inputs
    wider = replace(call, inputs=[x, boxes.astype(np.float64), colors])
    return [first_that_agrees(got[0], expect(call)[0], iter(expect(wider)))]


def _domain(pick: Picker) -> list[Any]:
    shape = (pick.size("batch"), *pick.sizes("height width", 1), pick.size("channels", 1, 4))
    boxes = Drawn((shape[0], pick.size("boxes", 0, 24), 4), (-0.25, 1.25))
    return [shape, boxes, (pick.size("colors", 1, 12), shape[-1]) if pick.has("colors") else None]


@op(
    inputs={"x": FLOAT, "boxes": _FLOAT32, "colors": _FLOAT32.optional},
    nd4j=Positional(floats_only=True),
    infer=_infer,
    widen=False,
    nearest=_either_product,
    kernel=_kernel,
    domain=_domain,
)
def draw_bounding_boxes(x: Array, boxes: Array, colors: Array | None) -> Array:
    """NHWC images with the outlines of their `boxes`, `[batch, box, 4]`, in each color in turn.

    A box is `[top, left, bottom, right]`, where 0 is the first pixel and 1 the last.
    """
    drawn, palette = x.copy(), dtypes.convert(_palette(colors, x.shape[-1]), x.dtype)
    rows, columns = np.indices(x.shape[1:3], sparse=True)
    corners = np.trunc(boxes * (np.array(x.shape[1:3] * 2) - 1).astype(boxes.dtype))
    for image, number in np.ndindex(boxes.shape[:2]):
        top, left, bottom, right = corners[image, number]
        box = (top <= rows) & (rows <= bottom) & (left <= columns) & (columns <= right)
        interior = (top < rows) & (rows < bottom) & (left < columns) & (columns < right)
        drawn[image, box & ~interior] = palette[number % len(palette)]
    return drawn
