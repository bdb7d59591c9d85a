"""Ops that count how often something occurs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import extent, require_indices, require_shape
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM, MINIMUM, SUM
from nd4py.core.backends.steps import converted, fold_rows, folded, ones, pour, scratch
from nd4py.core.catalog.elementwise.unary import clamp
from nd4py.core.declare import INDEX, NUMBER, Drawn, Dtype, Int, Like, Picker, Positional, Real, op
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Corner, Expect, one_of, taking
from nd4py.core.declare.positional import indices_from_floats
from nd4py.core.errors import require
from nd4py.core.oracle.expectation import Expected

# The subtraction, the width, its reciprocal and the product.
_EDGE_ROUNDINGS = 4


def _tally(bins: Array, weights: Array | None, count: int) -> Array:
    if weights is None:
        return np.bincount(bins.ravel().astype(np.intp), minlength=count)
    totals = np.zeros_like(weights, shape=(count,))
    np.add.at(totals, bins, weights)
    return totals


def _run_tally(engine: Engine, bins: Array, weights: Array | None, count: int) -> Array:
    if weights is None:
        weights = ones(engine, bins.shape)
    totals = scratch(engine, (count,), weights.dtype)
    engine.copy(totals, 0)
    fold_rows(engine, SUM, totals, bins, weights)
    return totals


def _infer_bincount(
    x: Array, weights: Array | None, minlength: int, maxlength: int | None, dtype: str
) -> Like:
    require_indices("x", x, 2**31)
    if weights is not None:
        require_shape("weights", weights.shape, x.shape)
    length = max(extent(x), minlength)
    length = length if maxlength is None else min(length, maxlength)
    if weights is None:
        return Like.indices((length,), dtype)
    # NumPy sums any weights as float64.
    return Like.any_of(
        (length,), (weights.dtype, *([dtypes.FLOAT64] if dtypes.is_float(weights.dtype) else []))
    )


def _read_bincount(named: dict[str, Any]) -> None:
    """After x, ND4J takes the weights, or the two lengths, or all three."""
    named["x"], *rest = named.pop("given")
    if len(rest) in (1, 3):
        named["weights"] = rest.pop(0)
    for name, length in zip(("minlength", "maxlength"), rest, strict=False):
        named[name] = np.asarray(length).item()


def _weighted_domain(pick: Picker) -> list[Any]:
    shape, most = (pick.size("length"),), pick.size("classes", 1, 100) - 1
    return [
        *[Drawn(shape, (0, most))] * (len(pick.op.inputs) - 1),
        shape if pick.has("weights") else None,
    ]


def _bincount(engine: Engine, out: Array, x: Array, weights: Array | None, **args: Any) -> None:
    totals = _run_tally(engine, x, weights, max(extent(x), len(out)))
    engine.copy(out, totals[: len(out)])


@op(
    inputs={"x": INDEX, "weights": NUMBER.optional},
    args={
        "minlength": Int(0, samples=(8,)),
        "maxlength": Int(None, low=0, samples=(3,)),
        "dtype": Dtype("int64"),
    },
    nd4j=Positional(
        inputs="*given",
        iargs="[minlength] [maxlength] [dtype]",
        defaults={"dtype": "int32"},
        adapt=_read_bincount,
    ),
    infer=_infer_bincount,
    kernel=_bincount,
    domain=_weighted_domain,
)
def bincount(
    x: Array, weights: Array | None, minlength: int, maxlength: int | None, dtype: str
) -> Array:
    """How often each number occurs in x, or the sum of its weights."""
    return _tally(x, weights, max(extent(x), minlength))[:maxlength]


def _infer_confusion(
    labels: Array, predictions: Array, weights: Array | None, classes: int | None, dtype: str | None
) -> Like:
    classes = extent(labels, predictions) if classes is None else classes
    require_shape("predictions", predictions.shape, labels.shape)
    require_indices("labels", labels, classes)
    require_indices("predictions", predictions, classes)
    if weights is not None:
        require_shape("weights", weights.shape, labels.shape)
        return Like((classes, classes), np.dtype(dtype or weights.dtype))
    return Like.indices((classes, classes), dtype)


def _confusion(
    engine: Engine,
    out: Array,
    labels: Array,
    predictions: Array,
    weights: Array | None,
    **args: Any,
) -> None:
    rows, cells = (engine.empty(labels.shape, dtypes.INT64) for _ in range(2))
    engine.copy(rows, labels)
    engine.copy(cells, predictions)
    engine.map(lambda row, column, width: row * width + column, cells, rows, cells, len(out))
    pour(engine, out, _run_tally(engine, cells, weights, out.size))


@op(
    inputs={"labels": INDEX, "predictions": INDEX, "weights": NUMBER.optional},
    args={"classes": Int(None, low=0, samples=(100,)), "dtype": Dtype(None)},
    nd4j=Positional(
        iargs="[classes]",
        dargs="[dtype]",
        defaults={"dtype": "int64"},
        adapt=indices_from_floats("labels", "predictions"),
        output_dtypes=dtypes.NUMBERS,
    ),
    infer=_infer_confusion,
    kernel=_confusion,
    domain=_weighted_domain,
)
def confusion_matrix(
    labels: Array, predictions: Array, weights: Array | None, classes: int | None, dtype: Any
) -> Array:
    """How often each label (row) met each prediction (column), or the sum of the weights."""
    classes = extent(labels, predictions) if classes is None else classes
    cells = labels.astype(np.intp) * classes + predictions.astype(np.intp)
    return _tally(cells, weights, classes**2).reshape(classes, classes)


def _infer_histogram(x: Array, low: float, high: float, bins: int) -> Like:
    require(low < high, f"low must be below high, and {low} is not below {high}")
    return Like.indices((bins,))


def _is_a_histogram(got: Array, x: Array, low: float, high: float, bins: int) -> bool:
    """An element within rounding of an edge is on either side, and a NaN in any bin or none."""
    working = dtypes.working_dtype(x.dtype) if dtypes.is_float(x.dtype) else dtypes.FLOAT64
    values, width = x.astype(np.float64), (high - low) / bins
    values = values[~np.isnan(values)]
    offsets = values - low
    slack = _EDGE_ROUNDINGS * np.finfo(working).eps / 2 * (abs(low) + abs(high))
    is_exact = (math.frexp(width)[0] == 0.5) & (offsets.astype(working) == offsets)
    fewest, most = (
        histogram_fixed_width(values + sign * slack * ~is_exact, low, high, bins).cumsum()
        for sign in (1, -1)
    )
    totals, nans = got.astype(np.int64).cumsum(), x.size - values.size
    return bool(((got >= 0) & (fewest <= totals) & (totals <= most + nans)).all())


def _any_histogram(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
    with np.errstate(all="ignore"):
        is_valid = _is_a_histogram(got[0], *call.inputs, **call.args)
    return [taking(np.asarray(is_valid), got[0], *expect(call))]


def _read_range(named: dict[str, Any]) -> None:
    edges = np.asarray(named.pop("range")).ravel().tolist()
    require(len(edges) == 2, "the range must be two numbers")
    named["low"], named["high"] = edges


def _histogram(engine: Engine, out: Array, x: Array, low: Any, high: Any, bins: int) -> None:
    def bin_of(x: float, low: float, high: float, bins: float) -> float:
        place = math.floor((x - low) / ((high - low) / bins))
        return clamp(place, 0.0, bins - 1.0) if place == place else 0.0

    wide, chosen = converted(engine, x, dtypes.FLOAT64), engine.empty(x.shape, dtypes.INT64)
    engine.map(bin_of, chosen, wide, low, high, float(bins))
    engine.copy(out, _run_tally(engine, chosen, None, bins))


@op(
    inputs={"x": NUMBER},
    args={
        "low": Real(samples=(-2.0, 0.0)),
        "high": Real(samples=(2.0, 8.0)),
        "bins": Int(100, low=1, samples=(4, 1)),
    },
    nd4j=Positional(
        inputs="x range [bins]", iargs="[bins]", adapt=_read_range, output_dtypes=(dtypes.INT32,)
    ),
    infer=_infer_histogram,
    widen=False,
    # Which counts are right there is left to `nearest`.
    unspecified={"a NaN, which is in no bin": Corner(lambda x, **args: (x != x).any(), one_of())},
    nearest=_any_histogram,
    kernel=_histogram,
)
def histogram_fixed_width(x: Array, low: float, high: float, bins: int) -> Array:
    """How many elements fall in each of `bins` equal parts of a range. The ends take the rest."""
    places = np.floor((x.astype(np.float64) - low) / ((high - low) / bins))
    return _tally(np.clip(np.nan_to_num(places), 0, bins - 1), None, bins)


def _ends(x: Array) -> dict[str, Any]:
    wide = x.astype(np.float64)
    return {"low": wide.min(initial=np.inf), "high": wide.max(initial=-np.inf)}


def _has_no_range(x: Array, bins: int) -> bool:
    ends, limits = _ends(x), np.finfo(np.float64 if x.itemsize == 8 else np.float32)
    return bool(x.size) and not bins * limits.tiny < ends["high"] - ends["low"] < limits.max


def _any_spanning_histogram(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
    (x,) = call.inputs
    with np.errstate(all="ignore"):
        is_valid = _is_a_histogram(got[0], x, **_ends(x), **call.args)
    return [taking(np.asarray(is_valid), got[0], *expect(call))]


def _spanning_histogram(engine: Engine, out: Array, x: Array, bins: int) -> None:
    wide = converted(engine, x, dtypes.FLOAT64)
    low, high = (folded(engine, fold, None, wide) for fold in (MINIMUM, MAXIMUM))
    _histogram(engine, out, wide, low, high, bins)


@op(
    inputs={"x": NUMBER},
    args={"bins": Int(low=1, samples=(4, 1, 100))},
    nd4j=Positional(iargs="bins", output_dtypes=(dtypes.INT32,)),
    infer=lambda x, bins: Like.indices((bins,)),
    widen=False,
    unspecified={"values that span no finite range": _has_no_range},
    nearest=_any_spanning_histogram,
    kernel=_spanning_histogram,
)
def histogram(x: Array, bins: int) -> Array:
    """`histogram_fixed_width` from the least element to the largest."""
    return histogram_fixed_width(x, **_ends(x), bins=bins)
