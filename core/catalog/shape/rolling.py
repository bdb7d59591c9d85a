"""Ops that move elements along an axis."""

from itertools import product
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import (
    axis_index,
    axis_indices,
    require_indices,
    require_rank,
    require_shape,
)
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import packed, part, pour
from nd4py.core.catalog.shape.making import counting
from nd4py.core.declare import (
    INDEX,
    STORED,
    AxisSet,
    Drawn,
    Int,
    Ints,
    Like,
    Picker,
    Positional,
    op,
)
from nd4py.core.declare.domain import over_axes
from nd4py.core.declare.positional import indices_from_floats
from nd4py.core.errors import require


def _shifts(x: Array, shift: Shape, axis: Axes) -> list[tuple[int, int]]:
    """Each axis with its shift. An axis may come twice."""
    axes = (axis,) if isinstance(axis, int) else axis or ()
    require(len(shift) in (1, len(axes)), "shift must be one number, or one for each axis")
    return [(axis_index(one, x.ndim), shift[n % len(shift)]) for n, one in enumerate(axes)]


def _infer_roll(x: Array, shift: Shape, axis: Axes) -> Like:
    require(axis is not None or len(shift) == 1, "without an axis, shift must be one number")
    _shifts(x, shift, axis)
    return Like(x.shape, x.dtype)


def _roll(engine: Engine, out: Array, x: Array, shift: Shape, axis: Axes) -> None:
    if axis is None:
        flat = out.reshape(x.size) if out.flags.c_contiguous else engine.empty((x.size,), x.dtype)
        _roll(engine, flat, packed(engine, x).reshape(x.size), shift, 0)
        if not out.flags.c_contiguous:
            pour(engine, out, flat)
        return
    moves = []  # for each axis, where its two parts go and where they come from
    for index, size in enumerate(x.shape):
        by = sum(step for one, step in _shifts(x, shift, axis) if one == index) % max(size, 1)
        wrapped = [(slice(by), slice(size - by, size))] if by else []
        moves.append([(slice(by, size), slice(size - by)), *wrapped])
    for block in product(*moves):
        target, source = ([move[side] for move in block] for side in (0, 1))
        engine.copy(part(out, target), part(x, source))


@op(
    inputs={"x": STORED},
    args={"shift": Ints(samples=[(1,), (-2,), (7,)]), "axis": AxisSet()},
    nd4j=Positional(inputs="x [shift] [axis]", iargs="[shift] *axis"),
    infer=_infer_roll,
    widen=False,
    kernel=_roll,
    domain=over_axes,
)
def roll(x: Array, shift: Shape, axis: Axes) -> Array:
    """x moved forward by `shift`, wrapping around. Without an axis, in row-major order."""
    return np.roll(x, shift, axis) if x.ndim else x


def _infer_reverse_sequence(x: Array, lengths: Array, axis: int, batch_axis: int) -> Like:
    require_rank("x", x.shape, 2)
    axis, batch_axis = axis_indices((axis, batch_axis), x.ndim)
    require_shape("lengths", lengths.shape, (x.shape[batch_axis],))
    require_indices("lengths", lengths, x.shape[axis] + 1)
    return Like(x.shape, x.dtype)


def _reverse_sequence(
    engine: Engine, out: Array, x: Array, lengths: Array, axis: int, batch_axis: int
) -> None:
    def source(step: int, length: int) -> int:
        return length - 1 - step if step < length else step

    out, x = (np.moveaxis(one, (batch_axis, axis), (-2, -1)) for one in (out, x))
    signed = engine.empty((len(lengths), 1), dtypes.INT64)
    engine.copy(signed, lengths[:, None])
    order = "F" if abs(out.strides[-2]) < abs(out.strides[-1]) else "C"
    dtype = dtypes.INT32 if x.shape[-1] < 2**31 else dtypes.INT64
    sources = engine.empty(x.shape[-2:], dtype, order)
    engine.map(source, sources, counting(engine, x.shape[-1]), signed)
    engine.gather(out, x, np.broadcast_to(sources, x.shape))


def _sequence_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", min_rank=2)
    axis = pick.arg("axis", range(len(shape)))
    batch_axis = pick.arg("batch_axis", [other for other in range(len(shape)) if other != axis])
    batch, steps = (shape[axis_index(one, len(shape))] for one in (batch_axis, axis))
    return [shape, Drawn((batch,), (0, steps))]


@op(
    synonyms=("ReverseSequence",),
    inputs={"x": STORED, "lengths": INDEX},
    args={"axis": Int(1), "batch_axis": Int(0)},
    nd4j=Positional(iargs="axis [batch_axis]", adapt=indices_from_floats("lengths")),
    infer=_infer_reverse_sequence,
    widen=False,
    kernel=_reverse_sequence,
    domain=_sequence_domain,
)
def reverse_sequence(x: Array, lengths: Array, axis: int, batch_axis: int) -> Array:
    """Reverses the first `lengths[i]` steps along `axis` of each batch item i."""
    result = x.copy()
    sequences = np.moveaxis(result, (batch_axis, axis), (0, 1))
    for sequence, length in zip(sequences, lengths, strict=True):
        sequence[:length] = sequence[:length][::-1].copy()
    return result
