"""Ops that fold updates into a copy of an array. Repeated indices all count."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_indices, require_rank, require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends import folds
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import fold_rows, scratch
from nd4py.core.catalog.index.gathering import (
    COORDINATES,
    ROW_INDEX,
    addressed_shape,
    as_key,
    drawn_coordinates,
    drawn_indices,
    row_numbers,
)
from nd4py.core.declare import (
    FLOAT,
    INDEX,
    NUMBER,
    Input,
    Ints,
    Like,
    Picker,
    Positional,
    declare,
    op,
)
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, among, taking, wide_inputs
from nd4py.core.declare.elementwise import keeping_integers
from nd4py.core.declare.positional import indices_from_floats
from nd4py.core.oracle.expectation import Expected, errors_of

_ANY_WRITER = " A position that is written twice may keep either value."


class _Update(NamedTuple):
    meaning: str
    apply: Callable[[Array, Any, Array], None]
    """The reference's step: changes an array at a NumPy index."""
    fold: folds.Fold | None
    data: Input = NUMBER
    followed: Callable[[Array, Any, Array], None] | None = None
    """The same step for the bound, where rounding errors cannot be followed through `apply`."""


_UPDATES = {
    "add": _Update("added", np.add.at, folds.SUM),
    "sub": _Update(
        "subtracted", lambda x, key, by: np.add.at(x, key, -by), folds.Fold(lambda a, b: a - b, 0)
    ),
    "mul": _Update("multiplied in", np.multiply.at, folds.PRODUCT),
    "div": _Update(
        "divided out",
        np.divide.at,
        folds.Fold(lambda a, b: a / b, 1),
        FLOAT,
        followed=lambda x, key, by: np.multiply.at(x, key, 1 / by),
    ),
    "max": _Update("kept where larger", np.maximum.at, folds.MAXIMUM),
    "min": _Update("kept where smaller", np.minimum.at, folds.MINIMUM),
    "update": _Update(
        "written",
        lambda x, key, by: x.__setitem__(key, by),
        None,
        Input((*dtypes.NUMBERS, *dtypes.FLOAT8S)),
    ),
}


def _run(
    engine: Engine,
    fold: folds.Fold | None,
    out: Array,
    start: Any,
    shape: Shape,
    rows: Array,
    updates: Array,
) -> None:
    is_direct = out.flags.c_contiguous and out.dtype == dtypes.working_dtype(out.dtype)
    total = out if is_direct else scratch(engine, out.shape, out.dtype)
    engine.copy(total, start)
    fold_rows(engine, fold, total.reshape(shape), rows, updates)
    if not is_direct:
        engine.copy(out, total)


def _declare(
    names: str, update: _Update, index: Input, where: str, key: Callable[..., Any], **fields: Any
) -> None:
    """`key` turns the indices into a NumPy index onto `x[None]`."""

    def updated(step: Any, x: Array, indices: Array, updates: Array) -> Array:
        result = x[None].copy()
        step(result, key(indices), updates.reshape(result[key(indices)].shape))
        return result[0]

    def any_writer(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
        x, indices, updates = wide_inputs(call)
        written = got[0][None][key(indices)]
        is_valid = np.zeros((1, *x.shape), bool)
        stored = dtypes.convert(updates, written.dtype).reshape(written.shape)
        np.logical_or.at(is_valid, key(indices), among(written, stored))
        return [taking(is_valid[0], got[0], *expect(call))]

    name, *synonyms = names.split()
    front = Positional(adapt=indices_from_floats("indices"))
    declare(
        partial(updated, update.apply),
        name,
        family="scatter_segment",
        summary=f"x with `updates` {update.meaning} at {where}."
        + (_ANY_WRITER if not update.fold else ""),
        synonyms=tuple(synonyms),
        inputs={"x": update.data, "indices": index, "updates": update.data},
        nd4j=front if update.data is not FLOAT else keeping_integers(adapt=front.adapt),
        bound=update.followed and partial(errors_of, partial(updated, update.followed)),
        nearest=None if update.fold else any_writer,
        **fields,
    )


def _infer_rows(x: Array, indices: Array, updates: Array) -> Like:
    require_rank("x", x.shape, 1)
    if updates.shape != (indices.size, *x.shape[1:]):
        require_shape("updates", updates.shape, (*indices.shape, *x.shape[1:]))
    require_indices("indices", indices, len(x))
    return Like(x.shape, x.dtype)


def _rows_domain(pick: Picker) -> list[Any]:
    shape, indices = pick.shape("x", 1, 3, low=1), pick.shape("indices", max_rank=2)
    return [shape, drawn_indices(pick, indices, shape[0]), (*indices, *shape[1:])]


def _by_rows(names: str, update: _Update) -> None:
    def kernel(engine: Engine, out: Array, x: Array, indices: Array, updates: Array) -> None:
        _run(engine, update.fold, out, x, x.shape, indices, updates)

    _declare(
        names,
        update,
        ROW_INDEX,
        "the rows `indices`",
        lambda indices: (0, indices),
        infer=_infer_rows,
        kernel=kernel,
        domain=_rows_domain,
    )


def _infer_addressed(shape: Shape, indices: Array, updates: Array) -> Like:
    require_shape("updates", updates.shape, addressed_shape(shape, indices))
    return Like(shape, updates.dtype)


def _addressed_domain(pick: Picker, shape: Shape) -> list[Any]:
    indices = drawn_coordinates(pick, shape)
    return [indices, (*indices.shape[:-1], *shape[indices.shape[-1] :])]


def _by_coordinates(names: str, update: _Update) -> None:
    def kernel(engine: Engine, out: Array, x: Array, indices: Array, updates: Array) -> None:
        _run(engine, update.fold, out, x, *row_numbers(engine, x.shape, indices), updates)

    def domain(pick: Picker) -> list[Any]:
        shape = pick.shape("x", 1, 3, low=1)
        return [shape, *_addressed_domain(pick, shape)]

    _declare(
        names,
        update,
        COORDINATES,
        "the coordinates on the last axis of `indices`",
        as_key,
        infer=lambda x, indices, updates: _infer_addressed(x.shape, indices, updates),
        kernel=kernel,
        domain=domain,
    )


for _kind in ("add", "sub", "mul", "div", "max", "min"):
    _by_rows(f"scatter_{_kind} Scatter{_kind}", _UPDATES[_kind])
_by_rows("scatter_upd ScatterUpdate", _UPDATES["update"])
for _kind in ("add", "sub", "update"):
    _by_coordinates(f"scatter_nd_{_kind}", _UPDATES[_kind])


def _scatter_nd(engine: Engine, out: Array, indices: Array, updates: Array, shape: Shape) -> None:
    _run(engine, folds.SUM, out, 0, *row_numbers(engine, shape, indices), updates)


def _onto_zeros_domain(pick: Picker) -> list[Any]:
    return _addressed_domain(pick, pick.arg("shape", [pick.shape("result", 1, 3, low=1)]))


@op(
    inputs={"indices": INDEX, "updates": NUMBER},
    args={"shape": Ints(low=0)},
    nd4j=Positional(inputs="indices updates shape", adapt=indices_from_floats("indices")),
    infer=lambda indices, updates, shape: _infer_addressed(shape, indices, updates),
    kernel=_scatter_nd,
    domain=_onto_zeros_domain,
)
def scatter_nd(indices: Array, updates: Array, shape: Shape) -> Array:
    """`scatter_nd_add` onto zeros."""
    result = np.zeros_like(updates, shape=(1, *shape))
    np.add.at(result, as_key(indices), updates)
    return result[0]
