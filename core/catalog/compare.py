"""Comparisons, logic and selection."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays.dtypes import BOOL, INT64, UINT64
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import converted, packed, part
from nd4py.core.declare import (
    ANY,
    MASK,
    NUMBER,
    STORED,
    Delegated,
    Drawn,
    Like,
    Picker,
    Positional,
    declare,
    op,
    promotion,
)
from nd4py.core.declare.elementwise import Elementwise, binary_front
from nd4py.core.declare.reductions import in_input_dtype
from nd4py.core.errors import require

family = Elementwise("compare")


def _comparison(names: str, summary: str, reference: Any, scalar: Scalar) -> None:
    def kernel(engine: Engine, out: Array, x: Array, y: Array) -> None:
        if x.dtype == y.dtype:
            engine.map(scalar, out, x, y)
            return
        # One is uint64 and the other signed. Where that one is negative, it is the smaller.
        signed, if_negative = (x, scalar(0, 1)) if x.dtype.kind == "i" else (y, scalar(1, 0))
        engine.map(scalar, out, converted(engine, x, UINT64), converted(engine, y, UINT64))
        engine.map(_unless_negative, out, out, signed, np.bool_(if_negative))

    family.binary(
        names,
        summary,
        reference,
        scalar,
        x=ANY,
        result=BOOL,
        kernel=kernel,
        promote=promotion.for_comparison,
        nd4j=binary_front(promote=promotion.none_allowed),
    )


def _unless_negative(answer: Any, signed: Any, if_negative: Any) -> Any:
    return if_negative if signed < 0 else answer


_comparison("equals equal eq", "x == y", np.equal, lambda x, y: x == y)
_comparison("not_equals not_equal ne", "x != y", np.not_equal, lambda x, y: x != y)
_comparison("less lt", "x < y", np.less, lambda x, y: x < y)
_comparison("less_equal le LessOrEqual", "x <= y", np.less_equal, lambda x, y: x <= y)
_comparison("greater gt", "x > y", np.greater, lambda x, y: x > y)
_comparison("greater_equal ge GreaterOrEqual", "x >= y", np.greater_equal, lambda x, y: x >= y)


def _logic(*declaration: Any) -> None:
    as_input = binary_front(retype=in_input_dtype, output_dtypes=(BOOL,))
    family.binary(*declaration, x=ANY, result=BOOL, nd4j=as_input)


_logic(
    "boolean_and logical_and And",
    "Both are non-zero.",
    np.logical_and,
    lambda x, y: (x != 0) & (y != 0),
)
_logic(
    "boolean_or logical_or Or",
    "Either is non-zero.",
    np.logical_or,
    lambda x, y: (x != 0) | (y != 0),
)
_logic(
    "boolean_xor logical_xor Xor",
    "Just one is non-zero.",
    np.logical_xor,
    lambda x, y: (x != 0) != (y != 0),
)
family.unary(
    "boolean_not logical_not Not",
    "x is zero.",
    np.logical_not,
    lambda x: x == 0,
    x=ANY,
    result=BOOL,
    nd4j=Positional(inputs="x [surplus]", adapt=lambda named: named.pop("surplus", None)),
)


def rows_chosen_whole(named: dict[str, Any]) -> None:
    """In ND4J a condition that is not shaped like x has one entry for each of x's rows."""
    condition: Array = named["condition"]
    x: Array = named["x"]
    require(x.shape == named["y"].shape, "x and y must have the same shape")
    if condition.size == 1:
        named["condition"] = condition.reshape(())
    elif condition.shape != x.shape and x.ndim:
        require(condition.size == len(x), "condition must be shaped like x, or like its rows")
        named["condition"] = condition.reshape((-1,) + (1,) * (x.ndim - 1))


family.declare(
    "select",
    "x where the condition holds, and y elsewhere.",
    np.where,
    lambda condition, x, y: x if condition else y,
    inputs={"condition": MASK, "x": STORED, "y": STORED},
    nd4j=Positional(adapt=rows_chosen_whole),
)


def _of_scalars(names: str, symbol: str, reference: Any, scalar: Scalar) -> None:
    def firsts(*arrays: Array) -> list[Array]:
        return [part(array, (0,) * array.ndim) for array in arrays]

    def infer(x: Array, y: Array) -> Like:
        require(x.size and y.size, "x and y must each have an element")
        return Like((), BOOL)

    name, *synonyms = names.split()
    declare(
        lambda x, y: reference(*firsts(x, y)),
        name,
        summary=f"x {symbol} y, for the first element of each: the condition of a branch.",
        synonyms=tuple(synonyms),
        inputs={"x": ANY, "y": ANY},
        nd4j=Positional(promote=promotion.as_numpy),
        infer=infer,
        kernel=lambda engine, out, x, y: engine.map(scalar, out, *firsts(x, y)),
        domain=lambda pick: [pick.shape(name, max_rank=1, low=1, high=2) for name in "xy"],
    )


_of_scalars("eq_scalar", "==", np.equal, lambda x, y: x == y)
_of_scalars("neq_scalar NotEquals", "!=", np.not_equal, lambda x, y: x != y)
_of_scalars("lt_scalar", "<", np.less, lambda x, y: x < y)
_of_scalars("lte_scalar LessOrEquals", "<=", np.less_equal, lambda x, y: x <= y)
_of_scalars("gt_scalar", ">", np.greater, lambda x, y: x > y)
_of_scalars("gte_scalar GreaterOrEquals", ">=", np.greater_equal, lambda x, y: x >= y)


def _nearly_sorted(pick: Picker) -> list[Any]:
    """Values at random are never in order, and a lone step out of order is the hard case."""
    kind = pick.choice("values", ("rising", "one pair equal", "one pair swapped", "any"))
    shape = pick.shape("x", max_rank=2, high=None if kind == "any" else 11)

    def make(rng: np.random.Generator) -> Array:
        values = np.arange(math.prod(shape))
        if kind != "rising" and len(values) > 1:
            at = rng.integers(len(values) - 1)
            values[at : at + 2] = at + (kind == "one pair swapped"), at
        return values.reshape(shape)

    return [shape if kind == "any" else Drawn(shape, make=make)]


def _in_order(name: str, what: str, breaks: Any, scalar: Scalar) -> None:
    def kernel(engine: Engine, out: Array, x: Array) -> None:
        flat, count = packed(engine, x).reshape(x.size), engine.empty((1,), INT64)
        engine.reduce(SUM, count, flat[:-1], flat[1:], term=scalar)
        engine.map(lambda count: count == 0, out, count.reshape(()))

    declare(
        lambda x: ~breaks(x.ravel()[:-1], x.ravel()[1:]).any(),
        name,
        summary=f"Whether each element is {what} the one before, in row-major order.",
        inputs={"x": NUMBER},
        infer=lambda x: Like((), BOOL),
        unspecified={"a NaN, which has no place in the order": lambda x: (x != x).any()},
        kernel=kernel,
        domain=_nearly_sorted,
    )


_in_order("is_non_decreasing", "at least", np.greater, lambda a, b: a > b)
_in_order("is_strictly_increasing", "above", np.greater_equal, lambda a, b: a >= b)


@op(inputs={"x": ANY}, infer=lambda x: Like((), BOOL), widen=False, kernel=Delegated.SHAPE_ONLY)
def is_numeric_tensor(x: Array) -> bool:
    """Whether x holds floats or integers, and not bools."""
    return x.dtype != BOOL
