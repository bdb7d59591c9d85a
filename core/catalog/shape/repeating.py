"""Ops that repeat an array, or its slices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_index, resized
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import take
from nd4py.core.declare import STORED, Int, Ints, Like, Picker, Positional, declare, op
from nd4py.core.declare.domain import along_axis
from nd4py.core.declare.gradients import backward
from nd4py.core.errors import require


def _interleaved(x: Array, reps: Shape) -> tuple[Shape, Shape]:
    """The shapes of the tiled array and of `x`, with each axis split into (copy, position)."""
    require(len(reps) == x.ndim, f"reps must have one entry for each of x's {x.ndim} axes")
    pairs = list(zip(reps, x.shape, strict=True))
    return sum(pairs, ()), sum(((1, size) for size in x.shape), ())


def _infer_tile(x: Array, reps: Shape) -> Like:
    _interleaved(x, reps)
    return Like(tuple(size * count for size, count in zip(x.shape, reps, strict=True)), x.dtype)


def _tile(engine: Engine, out: Array, x: Array, reps: Shape) -> None:
    whole, one = _interleaved(x, reps)
    engine.copy(out.reshape(whole), x.reshape(one))


def _tile_bp(engine: Engine, out: Array, x: Array, grad: Array, reps: Shape) -> None:
    whole, one = _interleaved(x, reps)
    engine.reduce(SUM, out.reshape(one), grad.reshape(whole))


def _tile_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x", max_rank=3)
    pick.arg("reps", [tuple(pick.size(f"reps[{axis}]", 1, 3) for axis in range(len(shape)))])
    return [shape]


def tile(x: Array, reps: Shape) -> Array:
    """x laid end to end `reps[i]` times along each axis i."""
    return np.tile(x, reps)


def tile_bp(x: Array, grad: Array, reps: Shape) -> Array:
    copies = tuple(range(0, 2 * x.ndim, 2))
    return grad.reshape(_interleaved(x, reps)[0]).sum(copies)


backward(
    declare(
        tile,
        inputs={"x": STORED},
        args={"reps": Ints(low=0)},
        nd4j=Positional(inputs="x [reps]", iargs="*reps", defaults={"reps": ()}),
        infer=_infer_tile,
        kernel=_tile,
        domain=_tile_domain,
    ),
    tile_bp,
    _tile_bp,
    nd4j=Positional(inputs="x [reps] grad", iargs="*reps"),
)


def _infer_repeat(x: Array, repeats: Shape, axis: int) -> Like:
    size = x.shape[axis_index(axis, x.ndim)]
    require(len(repeats) in (1, size), f"repeats must have 1 or {size} entries, not {len(repeats)}")
    length = repeats[0] * size if len(repeats) == 1 else sum(repeats)
    return Like(resized(x.shape, axis, length), x.dtype)


def _repeat(engine: Engine, out: Array, x: Array, repeats: Shape, axis: int) -> None:
    axis %= x.ndim
    if len(repeats) == 1:
        copies = out.reshape((*x.shape[: axis + 1], *repeats, *x.shape[axis + 1 :]))
        engine.copy(copies, np.expand_dims(x, axis + 1))
    else:
        take(engine, out, x, engine.asarray(np.arange(len(repeats)).repeat(repeats)), axis)


def _axis_is_last(named: dict[str, Any]) -> None:
    require(len(named.get("repeats", ())) >= 2, "iargs must be the repeats and then the axis")
    *named["repeats"], named["axis"] = named["repeats"]


@op(
    synonyms=("repeat_interleave",),
    inputs={"x": STORED},
    args={"repeats": Ints(low=0, samples=[(2,), (1,), (3,), (0,)]), "axis": Int(0)},
    nd4j=Positional(iargs="*repeats", adapt=_axis_is_last),
    infer=_infer_repeat,
    widen=False,
    kernel=_repeat,
    domain=along_axis,
)
def repeat(x: Array, repeats: Shape, axis: int) -> Array:
    """Each slice along `axis`, repeated. `repeats` is one count, or one for each slice."""
    return np.repeat(x, repeats, axis)


def _by_reps(function: Callable[..., Any]) -> Callable[..., Any]:
    """A reference or kernel of `tile` or its gradient, as one that takes the result's shape."""

    def with_reps(x: Array, *others: Any, shape: Shape) -> Any:
        sizes = (1,) * (len(shape) - x.ndim) + x.shape
        pairs = list(zip(shape, sizes, strict=False))
        fits = len(sizes) == len(shape) and all(not (a % b if b else a) for a, b in pairs)
        require(fits, f"x of shape {list(x.shape)} does not tile {list(shape)}")
        return function(x.reshape(sizes), *others, reps=tuple(a // max(b, 1) for a, b in pairs))

    return with_reps


def _to_shape_domain(pick: Picker) -> list[Shape]:
    shape = pick.shape("x", max_rank=3)
    sizes = (1,) * pick.size("new axes", 0, 1) + shape
    tiled = (size * pick.size(f"reps[{axis}]", 1, 3) for axis, size in enumerate(sizes))
    pick.arg("shape", [tuple(tiled)])
    return [shape]


def _to_shape(engine: Engine, out: Array, x: Array, shape: Shape) -> None:
    _by_reps(partial(_tile, engine, out))(x, shape=shape)


def _to_shape_bp(engine: Engine, out: Array, x: Array, grad: Array, shape: Shape) -> None:
    _by_reps(partial(_tile_bp, engine, out))(x, grad, shape=shape)


backward(
    declare(
        _by_reps(tile),
        "tile_to_shape",
        summary="x laid end to end until it has `shape`, which may have more axes.",
        inputs={"x": STORED},
        args={"shape": Ints(low=0)},
        nd4j=Positional(iargs="*shape"),
        infer=_by_reps(_infer_tile),
        kernel=_to_shape,
        domain=_to_shape_domain,
    ),
    lambda x, grad, shape: _by_reps(tile_bp)(x, grad, shape=shape).reshape(x.shape),
    _to_shape_bp,
    nd4j=Positional(adapt=lambda named: named.update(shape=named["grad"].shape)),
)
