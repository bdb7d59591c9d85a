"""The product of two float8 matrices, each with scales for the whole, its lines or its blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import rounded_into
from nd4py.core.catalog.matmul import product_shape
from nd4py.core.declare import Drawn, Dtype, Input, Int, Like, Picker, op
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect
from nd4py.core.errors import OpError, require
from nd4py.core.oracle import leeway
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.float8 import is_saturated

_ELEMENTS = (dtypes.E4M3FN, dtypes.E5M2, dtypes.E4M3FNUZ, dtypes.E5M2FNUZ)
_SCALE = Input((*dtypes.FLOATS, dtypes.E8M0FNU), "own", values=(0, np.inf))
_USUAL_RESULTS = (dtypes.FLOAT32, dtypes.BFLOAT16, dtypes.FLOAT16)
_GRAINS = ("tensor", "row and column", "block of a row", "square block")


def _as_grids(a_scale: Any, b_scale: Any) -> tuple[Any, Any]:
    """Both as matrices. A vector has a scale for each row of `a`, or for each column of `b`."""
    return (
        a_scale if a_scale.ndim > 1 else a_scale.reshape((a_scale.size, 1)),
        b_scale if b_scale.ndim > 1 else b_scale.reshape((1, b_scale.size)),
    )


def _side(size: int, count: int, block: int | None) -> int | None:
    """The length of `count` blocks that cover `size` elements, the last perhaps with fewer."""
    if count in (1, size):
        return max(size, 1) if count == 1 else 1
    if not 0 < count < size:
        return None
    even, rest = divmod(size, count)
    side = block or (1 << even.bit_length() if rest else even)
    return side if -(-size // side) == count else None


def _sides(name: str, shape: Shape, grid: Any, block: int | None) -> list[int]:
    """The sides of the blocks that share a scale."""
    sides = [_side(size, count, block) for size, count in zip(shape, grid.shape, strict=False)]
    if grid.ndim > 2 or None in sides:
        blocks = f"blocks of {block}" if block else "equal blocks, or blocks of a power of two"
        raise OpError(
            f"{name}_scale of shape {list(grid.shape)} does not fit {name} of shape {list(shape)}:"
            f" each axis must have one scale, one for each element, or one for each of its {blocks}"
        )
    return [side or 1 for side in sides]


def _infer(
    a: Array, b: Array, a_scale: Array, b_scale: Array, dtype: str | None, block: int | None
) -> Like:
    for name, x, grid in zip("ab", (a, b), _as_grids(a_scale, b_scale), strict=True):
        require(x.ndim == 2, f"{name} must be a matrix, and has shape {list(x.shape)}")
        _sides(name, x.shape, grid, block)
    if dtype is None:
        return Like.any_of(product_shape(a, b), _USUAL_RESULTS)
    result = np.dtype(dtype)
    require(result in (*dtypes.FLOATS, *_ELEMENTS), f"dtype must be a signed float, not {dtype}")
    return Like(product_shape(a, b), result)


def _times(value: float, scale: float) -> float:
    return value * scale


def _runs(size: int, side: int) -> Iterator[tuple[slice, slice, Shape]]:
    """The whole blocks of an axis, then its short one: elements, scales, and the split axis."""
    whole, rest = divmod(size, side)
    if whole:
        yield slice(whole * side), slice(whole), (whole, side)
    if rest:
        yield slice(whole * side, size), slice(whole, whole + 1), (1, rest)


def _scaled(
    engine: Engine, x: Array, grid: Array, block: int | None, dtype: DType, name: str
) -> Array:
    """`x` times its scales, in the order in which `x` is stored."""
    out = engine.empty(x.shape, dtype, "F" if abs(x.strides[0]) < abs(x.strides[1]) else "C")
    runs = map(_runs, x.shape, _sides(name, x.shape, grid, block))
    for (rows, down, tall), (columns, across, wide) in product(*runs):
        into, source = (one[rows, columns].reshape(tall + wide) for one in (out, x))
        engine.map(_times, into, source, grid[down, None, across, None])
    return out


def _kernel(
    engine: Engine, out: Array, a: Array, b: Array, *scales: Array, dtype: Any, block: int | None
) -> None:
    working, grids = dtypes.working_dtype(out.dtype), _as_grids(*scales)
    left, right = (
        _scaled(engine, x, grid, block, working, name)
        for name, x, grid in zip("ab", (a, b), grids, strict=True)
    )
    with rounded_into(engine, out) as sums:
        engine.gemm(sums, left, right)


def _domain(pick: Picker) -> list[Any]:
    m, k, n = pick.sizes("m k n")
    grain = pick.choice("one scale for each", _GRAINS)
    kind = pick.choice("dtype of the scales", (dtypes.FLOAT32, dtypes.E8M0FNU))
    grids: tuple[Shape, Shape] = ((), ()) if grain == "tensor" else ((m, 1), (1, n))
    if "block" in grain:
        side = pick.choice("side of a block", (32, 128, 2))
        steps = -(-k // side)
        grids = (m, steps), (steps, -(-n // side) if grain == "square block" else n)
        pick.arg("block", [side] if pick.portable else [side, None])
        # A kernel that is not told the side gets only shapes that imply it.
        for size, count in ((k, steps), (n, grids[1][1])) if pick.args["block"] != side else ():
            require(count in (1, size) or _side(size, count, None) == side, "another side")
    pick.arg("block", [None])
    other = dtypes.E5M2FNUZ if "fnuz" in pick.dtype.name else dtypes.E5M2
    is_mixed = pick.dtype in _ELEMENTS[::2] and pick.choice("b is e5m2", (False, True))
    scales = [Drawn(grid, dtype=kind) for grid in grids]
    pick.arg("dtype", [one.name for one in (*_USUAL_RESULTS, pick.dtype)][: 4 - pick.portable])
    return [(m, k), Drawn((k, n), dtype=other if is_mixed else None), *scales]


def _saturated(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected] | None:
    """A float8 result may saturate. It is held to that if most of what overflows is finite."""
    if not dtypes.is_float8(dtype := got[0].dtype):
        return None
    [due], largest = expect(call), float(dtypes.finfo(dtype).max)
    if not is_saturated(got[0], due.value):
        return None
    return [replace(due, value=np.asarray(np.clip(due.value, -largest, largest)))]


def _spread(name: str, x: Any, grid: Any, block: int | None) -> Any:
    """The scale of each element."""
    tall, wide = _sides(name, x.shape, grid, block)
    return grid[np.arange(x.shape[0]) // tall][:, np.arange(x.shape[1]) // wide]


def _has_infinite_scale(a: Array, b: Array, a_scale: Array, b_scale: Array, **args: Any) -> bool:
    return bool(np.isinf(a_scale).any() or np.isinf(b_scale).any())


@op(
    family="matmul",
    synonyms=("scaled_mm", "_scaled_mm"),
    inputs={"a": Input(_ELEMENTS), "b": Input(_ELEMENTS), "a_scale": _SCALE, "b_scale": _SCALE},
    args={"dtype": Dtype(None), "block": Int(None, low=1)},
    promote=lambda given: None,
    infer=_infer,
    unspecified={"a scale is infinite": _has_infinite_scale},
    nearest=_saturated,
    kernel=_kernel,
    domain=_domain,
    flops=lambda a, b, *scales, **args: 2 * a.size * b.shape[1],
)
def scaled_matmul(
    a: Array, b: Array, a_scale: Array, b_scale: Array, dtype: str | None, block: int | None
) -> Array:
    """`(a * a_scale) @ (b * b_scale)` of float8 matrices, summed in float32 and given in `dtype`.

    A scale is one value, a vector for the rows of `a` or the columns of `b`, or a matrix with one
    value for each block. Blocks divide an axis evenly if they can. If not, or with `block`, their
    side is a power of two, or `block`, and the last is short.
    """
    a_grid, b_grid = _as_grids(a_scale, b_scale)
    a_scale, b_scale = _spread("a", a, a_grid, block), _spread("b", b, b_grid, block)
    total = (a * a_scale) @ (b * b_scale)
    # A kernel may sum first, and then apply either scale or their product.
    sums = leeway.size_of(a) @ leeway.size_of(b)
    left = leeway.size_of(a_scale).max(1, keepdims=True, initial=0)
    right = leeway.size_of(b_scale).max(0, keepdims=True, initial=0)
    return leeway.regrouped(total, sums, left, right)
