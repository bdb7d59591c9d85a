"""Ops that keep the elements which pass a test, or that put others in their places."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank, require_shape
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import along, converted, packed, take
from nd4py.core.catalog.index.grouping import true_positions
from nd4py.core.declare import (
    ANY,
    FLOAT,
    MASK,
    NUMBER,
    Choice,
    Like,
    Picker,
    Positional,
    op,
    promotion,
)
from nd4py.core.errors import VALIDATION, OpError, require

_NEAR = 1e-5
# In the order of ND4J's numbers for them. Each is written for NumPy, and then for the engines.
_TESTS: dict[str, tuple[Any, Scalar]] = {
    "near": (lambda x, y: np.abs(x - y) <= _NEAR, lambda x, y: abs(x - y) <= _NEAR),
    "far": (lambda x, y: np.abs(x - y) > _NEAR, lambda x, y: abs(x - y) > _NEAR),
    "less": (np.less, lambda x, y: x < y),
    "greater": (np.greater, lambda x, y: x > y),
    "less_equal": (np.less_equal, lambda x, y: x <= y),
    "greater_equal": (np.greater_equal, lambda x, y: x >= y),
    "abs_less": (lambda x, y: np.abs(x) < y, lambda x, y: abs(x) < y),
    "abs_greater": (lambda x, y: np.abs(x) > y, lambda x, y: abs(x) > y),
    "infinite": (lambda x, y: np.isinf(x), lambda x, y: abs(x) == math.inf),
    "nan": (lambda x, y: np.isnan(x), lambda x, y: x != x),
    "equal": (np.equal, lambda x, y: x == y),
    "not_equal": (np.not_equal, lambda x, y: x != y),
    "abs_greater_equal": (lambda x, y: np.abs(x) >= y, lambda x, y: abs(x) >= y),
    "abs_less_equal": (lambda x, y: np.abs(x) <= y, lambda x, y: abs(x) <= y),
    "finite": (lambda x, y: np.isfinite(x), lambda x, y: abs(x) < math.inf),
    "not_finite": (lambda x, y: ~np.isfinite(x), lambda x, y: not abs(x) < math.inf),
}


def _count(engine: Engine, mask: Array) -> int:
    total = engine.empty((1,) * mask.ndim, dtypes.INT64)
    engine.reduce(SUM, total, mask.view(dtypes.UINT8))
    return int(np.asarray(total).item())


def _kept(engine: Engine, x: Array, mask: Array) -> list[Array]:
    """The elements of x at which the mask holds, and their row-major positions."""
    positions = true_positions(engine, mask, _count(engine, mask))
    values = engine.empty(positions.shape, x.dtype)
    take(engine, values, packed(engine, x).reshape(x.size), positions)
    return [values, positions]


def _infer_chosen(x: Array, y: Array, test: str) -> list[Like]:
    if y.size != 1:
        require_shape("y", y.shape, x.shape)

    @np.errstate(all="ignore")
    def shape() -> tuple[int, ...]:
        return choose(np.asarray(x), np.asarray(y), test)[0].shape

    return [Like(shape, x.dtype), Like.indices(())]


def _choose(engine: Engine, out: list[Array], x: Array, y: Array, test: str) -> list[Array]:
    mask, wide = engine.empty(x.shape, dtypes.BOOL), converted(engine, y, dtypes.FLOAT64)
    engine.map(_TESTS[test][1], mask, x, wide.reshape(()) if y.size == 1 else wide)
    values, _ = _kept(engine, x, mask)
    engine.copy(out[1], len(values))
    return [values, out[1]]


def _read_operand(named: dict[str, Any]) -> None:
    """ND4J takes y as an input or a real, and lets a lone number come first."""
    x, number = named["x"], named.pop("number", None)
    if "y" not in named and number is None:
        raise OpError("needs a second input, or a number in targs", VALIDATION)
    if "y" not in named:
        named["y"] = dtypes.convert(np.array(number), x.dtype)
    elif not x.ndim:
        named["x"], named["y"] = named["y"], x


@op(
    family="compare",
    inputs={"x": FLOAT, "y": FLOAT},
    args={"test": Choice(among=tuple(_TESTS))},
    nd4j=Positional(
        inputs="x [y]", targs="[number]", iargs="test", adapt=_read_operand, floats_only=True
    ),
    promote=promotion.to_first,
    infer=_infer_chosen,
    widen=False,
    kernel=_choose,
    domain=lambda pick: [
        shape := pick.shape("x"),
        shape * pick.choice("y is an array", (False, True)),
    ],
)
def choose(x: Array, y: Array, test: str) -> list[Array]:
    """The elements of x that pass a `test` against y, and their number. `near` is within 1e-5."""
    other = y.reshape(()) if y.size == 1 else y
    values = x[_TESTS[test][0](x.astype(np.float64), other.astype(np.float64))]
    return [values, np.array(len(values))]


def _infer_difference(x: Array, y: Array) -> list[Like]:
    require_rank("x", x.shape, 1, 1)
    require_rank("y", y.shape, 1, 1)

    def shape() -> tuple[int, ...]:
        return listdiff(np.asarray(x), np.asarray(y))[0].shape

    return [Like(shape, x.dtype), Like.indices(shape)]


def _listdiff(engine: Engine, out: Any, x: Array, y: Array) -> list[Array]:
    matches, mask = engine.empty((len(x), 1), dtypes.INT64), engine.empty(x.shape, dtypes.BOOL)
    pairs = np.broadcast_to(x[:, None], (len(x), len(y))), y
    engine.reduce(SUM, matches, *pairs, term=lambda x, y: x == y)
    engine.map(lambda matches: matches == 0, mask, matches[:, 0])
    return _kept(engine, x, mask)


@op(
    inputs={"x": NUMBER, "y": NUMBER},
    promote=promotion.none_allowed,
    infer=_infer_difference,
    widen=False,
    kernel=_listdiff,
    domain=lambda pick: [(pick.size("length"),), (pick.size("others", 0, 100),)],
)
def listdiff(x: Array, y: Array) -> list[Array]:
    """The elements of the vector x that y lacks, and their positions."""
    (positions,) = np.nonzero(~(x[:, None] == y).any(1))
    return [x[positions], positions]


def _infer_placed(condition: Array, x: Array | None, y: Array | None) -> list[Like]:
    count = int(np.count_nonzero(np.asarray(condition)))
    if x is None or y is None:
        require(x is None and y is None, "x and y come together")
        require_rank("condition", condition.shape, 1)
        return [Like.indices((count,))] * condition.ndim
    if condition.shape == x.shape:
        require(y.size == 1 or y.size >= count, f"y has {y.size} values for {count} places")
    else:
        require(x.shape[:1] == (condition.size,), "condition must be shaped like x, or its rows")
        require_shape("y", y.shape, x.shape)
    return [Like(x.shape, x.dtype)]


def _selected(condition: bool, chosen: Any, other: Any) -> Any:
    return chosen if condition else other


def _where_np(engine: Engine, out: list[Array], condition: Array, x: Any, y: Any) -> None:
    flat = packed(engine, condition).reshape(condition.size)
    if x is None:
        positions = true_positions(engine, flat, len(out[0]))
        for axis, (found, size) in enumerate(zip(out, condition.shape, strict=True)):
            pitch = math.prod(condition.shape[axis + 1 :])
            engine.map(lambda at, pitch, size: at // pitch % size, found, positions, pitch, size)
    elif condition.shape != x.shape:
        engine.map(_selected, out[0], along(flat, 0, x.ndim), x, y)
    elif y.size:
        turns, values = engine.empty(flat.shape, dtypes.INT64), engine.empty(x.shape, x.dtype)
        engine.scan(SUM, turns, flat.view(dtypes.UINT8), True)
        engine.map(lambda turn, last: min(turn, last), turns, turns, y.size - 1)
        take(engine, values, packed(engine, y).reshape(y.size), turns)
        engine.map(_selected, out[0], condition, values, x)
    else:
        engine.copy(out[0], x)


def _placed_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", min_rank=1)
    if not pick.has("x"):
        return [shape, None, None]
    forms = {"in turn": (shape, shape), "one value": (shape, ()), "by rows": (shape[:1], shape)}
    condition, y = forms[pick.choice("y is taken", list(forms))]
    return [condition, shape, y]


@op(
    inputs={"condition": MASK, "x": ANY.optional, "y": ANY.optional},
    infer=_infer_placed,
    widen=False,
    kernel=_where_np,
    domain=_placed_domain,
)
def where_np(condition: Array, x: Array | None, y: Array | None) -> list[Array]:
    """Of a condition alone, the coordinates where it holds, as a vector for each axis.

    With x and y it is NumPy's `place`: x, with the values of y in turn where the condition holds.
    A condition with an entry for each row takes that row from x, or else from y.
    """
    if x is None or y is None:
        return list(np.nonzero(condition))
    if condition.shape != x.shape:
        return [np.where(condition.reshape(-1, *[1] * (x.ndim - 1)), x, y)]
    placed = x.copy()
    placed[condition] = y.ravel()[: np.count_nonzero(condition)]
    return [placed]
