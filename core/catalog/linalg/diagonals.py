"""Diagonals, triangles and bands."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank, require_shape, summed_to
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import packed, pour, sum_onto
from nd4py.core.catalog.reduce.sums import total_dtypes
from nd4py.core.catalog.shape.making import DTYPE, counting, dtype_or
from nd4py.core.catalog.shape.reshaping import ORDER_CODES
from nd4py.core.declare import (
    ANY,
    NUMBER,
    Int,
    Ints,
    Like,
    Op,
    Picker,
    Positional,
    declare,
    op,
)
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.views import rearrangement
from nd4py.core.errors import require

_ALL = 2**62
"""An offset from the diagonal that no element exceeds."""


def matrices(pick: Picker) -> list[Shape]:
    return [(*pick.shape("batch", 0, 2), *pick.sizes("rows columns"))]


def _diagonal(x: Array) -> Array:
    require_rank("x", x.shape, 2)
    return np.diagonal(x, axis1=-2, axis2=-1)


def _offsets(rows: int, columns: int) -> Array:
    return np.arange(columns) - np.arange(rows)[:, None]


def _choose(engine: Engine, out: Array, inside: Any, outside: Any, low: int, high: int) -> None:
    """`inside` from `low` to `high` places above the diagonal, and `outside` elsewhere."""

    def choose(inside: Any, outside: Any, row: int, column: int, low: int, high: int) -> Any:
        return inside if (low <= column - row) & (column - row <= high) else outside

    values = [out.dtype.type(one) if isinstance(one, int) else one for one in (inside, outside)]
    rows, columns = (counting(engine, size) for size in out.shape[-2:])
    engine.map(choose, out, *values, rows[:, None], columns, low, high)


def _band(names: str, summary: str, limits: Any, **fields: Any) -> Op:
    """An op that keeps the elements between two offsets from the diagonal. A vector is each row."""

    def infer(x: Array, **args: int) -> Like:
        require_rank("x", x.shape, 1)
        return Like(x.shape if x.ndim > 1 else x.shape * 2, x.dtype)

    def reference(x: Array, **args: int) -> Array:
        low, high = limits(**args)
        offsets = _offsets(*(x.shape * 2)[-2:]) if x.ndim == 1 else _offsets(*x.shape[-2:])
        return np.where((low <= offsets) & (offsets <= high), x, np.zeros_like(x))

    name, *synonyms = names.split()
    return declare(
        reference,
        name,
        summary=summary,
        synonyms=tuple(synonyms),
        inputs={"x": ANY},
        infer=infer,
        kernel=lambda engine, out, x, **args: _choose(engine, out, x, 0, *limits(**args)),
        domain=matrices,
        **fields,
    )


_OFFSET: dict[str, Any] = {"args": {"k": Int(0, samples=(1, -2))}, "nd4j": Positional(iargs="[k]")}
_band("tril", "x on and below diagonal k, and 0 above.", lambda k: (-_ALL, k), **_OFFSET)
TRIU = _band("triu", "x on and above diagonal k, and 0 below.", lambda k: (k, _ALL), **_OFFSET)


def _triu_bp(engine: Engine, out: Array, x: Array, grad: Array, k: int) -> None:
    kept = engine.empty(grad.shape, grad.dtype)
    _choose(engine, kept, grad, 0, k, _ALL)
    sum_onto(engine, out, kept)


backward(TRIU, lambda x, grad, k: summed_to(TRIU.reference(grad, k=k), x.shape), _triu_bp)
_band(
    "matrix_band_part band_part",
    "x from `lower` diagonals below the main one to `upper` above it. A negative count keeps all.",
    lambda lower, upper: (-_ALL if lower < 0 else -lower, _ALL if upper < 0 else upper),
    args={"lower": Int(samples=(1, 0, -1)), "upper": Int(samples=(1, 0, -1))},
    nd4j=Positional(inputs="x [lower] [upper]", iargs="[lower] [upper]"),
)

_SIZE = {"rows": Int(low=0, samples=(3, 1, 17)), "columns": Int(None, low=0, samples=(5,))}


def _infer_ones(
    rows: int, columns: int | None, dtype: str | None, batch: Shape = (), k: int = 0
) -> Like:
    shape = (*batch, rows, rows if columns is None else columns)
    return Like(shape, dtype_or(dtype, dtypes.default_float_dtype()))


@op(
    inputs={},
    args={**_SIZE, "k": Int(0, samples=(1, -2)), "dtype": DTYPE},
    nd4j=Positional(iargs="rows [columns] [k]", dargs="[dtype]"),
    infer=_infer_ones,
    widen=False,
    kernel=lambda engine, out, k, **args: _choose(engine, out, 1, 0, -_ALL, k),
    domain=lambda pick: [],
)
def tri(rows: int, columns: int | None, k: int, dtype: Any) -> Array:
    """Ones on and below diagonal k."""
    return np.tri(rows, columns, k)


def _read_eye(named: dict[str, Any]) -> None:
    """ND4J lists [order], rows, [columns], [batch...], in `iargs` or across its inputs."""
    given = [named.pop(name) for name in ("first", "second", "third") if name in named]
    listed = named.pop("sizes", ())
    sizes = [size for array in given for size in np.asarray(array).ravel().tolist()] or list(listed)
    sizes = sizes[1:] if sizes and -sizes[0] in ORDER_CODES else sizes
    named.update(zip(("rows", "columns"), sizes, strict=False), batch=sizes[2:])


@op(
    inputs={},
    args={**_SIZE, "batch": Ints((), low=0, samples=[(2,)]), "dtype": DTYPE},
    nd4j=Positional(
        inputs="[first] [second] [third]", targs="[dtype]", iargs="*sizes", adapt=_read_eye
    ),
    infer=_infer_ones,
    widen=False,
    kernel=lambda engine, out, **args: _choose(engine, out, 1, 0, 0, 0),
    domain=lambda pick: [],
)
def eye(rows: int, columns: int | None, batch: Shape, dtype: Any) -> Array:
    """Identity matrices."""
    return np.tile(np.eye(rows, columns), (*batch, 1, 1))


rearrangement(
    "matrix_diag_part",
    "The diagonal of each matrix.",
    family="linalg",
    view=_diagonal,
    domain=matrices,
)


def _infer_matrix_diag(x: Array) -> Like:
    require_rank("x", x.shape, 1)
    return Like((*x.shape, x.shape[-1]), x.dtype)


@op(
    synonyms=("diag_embed",),
    inputs={"x": ANY},
    infer=_infer_matrix_diag,
    widen=False,
    kernel=lambda engine, out, x: _choose(engine, out, x[..., None], 0, 0, 0),
    domain=lambda pick: [pick.shape("x", 1, 3, high=64)],
)
def matrix_diag(x: Array) -> Array:
    """Matrices that have the last axis of x as their diagonal."""
    return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], np.zeros((), x.dtype))


def _infer_set_diag(x: Array, diagonal: Array) -> Like:
    require_shape("diagonal", diagonal.shape, _diagonal(x).shape)
    return Like(x.shape, x.dtype)


def _set_diag(engine: Engine, out: Array, x: Array, diagonal: Array) -> None:
    engine.copy(out, x)
    engine.copy(_diagonal(out), diagonal)


@op(
    synonyms=("MatrixSetDiag",),
    inputs={"x": ANY, "diagonal": ANY},
    infer=_infer_set_diag,
    widen=False,
    kernel=_set_diag,
    domain=lambda pick: [shape := matrices(pick)[0], (*shape[:-2], min(shape[-2:]))],
)
def matrix_set_diag(x: Array, diagonal: Array) -> Array:
    """x with other diagonals."""
    result, steps = x.copy(), np.arange(diagonal.shape[-1])
    result[..., steps, steps] = diagonal
    return result


def _diag_shape(x: Array) -> Shape:
    """As in ND4J, a scalar, a row and a column all count as vectors."""
    is_vector = x.ndim <= 2 and x.size == max(x.shape, default=1)
    return (x.size, x.size) if is_vector else x.shape * 2


def _diag(engine: Engine, out: Array, x: Array) -> None:
    if out.ndim == 2:
        engine.copy(out, 0)
        engine.copy(_diagonal(out), packed(engine, x).reshape(x.size))
        return
    square = engine.empty((x.size, x.size), x.dtype)
    _diag(engine, square, x)
    pour(engine, out, square)


@op(
    synonyms=("MatrixDiag",),
    inputs={"x": ANY},
    infer=lambda x: Like(_diag_shape(x), x.dtype),
    widen=False,
    kernel=_diag,
    domain=lambda pick: [pick.shape("x", 0, 2, high=12)],
)
def diag(x: Array) -> Array:
    """An array of twice the rank, with `x[i]` at `[i, i]` and 0 elsewhere."""
    return np.diag(x.ravel()).reshape(_diag_shape(x))


def _paired_diagonals(x: Array) -> Array:
    half = x.shape[: x.ndim // 2]
    require(half and x.shape == half * 2, f"x must have one shape twice over, not {list(x.shape)}")
    for partner in range(len(half), 0, -1):
        x = np.diagonal(x, axis1=0, axis2=partner)
    return x


def diag_part(x: Array) -> Array:
    half = x.shape[: x.ndim // 2]
    return x.reshape(prod(half), prod(half)).diagonal().reshape(half)


rearrangement(
    "diag_part DiagPart",
    "Undoes `diag`.",
    family="linalg",
    view=_paired_diagonals,
    reference=diag_part,
    domain=lambda pick: [pick.shape("x", 1, 2, high=12) * 2],
)


@op(
    inputs={"x": NUMBER},
    infer=lambda x: Like.any_of(_diagonal(x).shape[:-1], (x.dtype, *total_dtypes(x.dtype))),
    kernel=lambda engine, out, x: engine.reduce(SUM, out[..., None], _diagonal(x)),
    domain=matrices,
)
def trace(x: Array) -> Array:
    """The sum of each matrix's diagonal."""
    return _diagonal(x).sum(-1)
