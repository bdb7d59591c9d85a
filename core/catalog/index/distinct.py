"""The distinct values of an array. All NaNs count as one."""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MINIMUM, SUM
from nd4py.core.backends.steps import ones, packed, sorting_order
from nd4py.core.declare import NUMBER, Like, declare


def _distinct(x: Array) -> list[Array]:
    flat = np.asarray(x).ravel()
    keys = flat.astype(np.float64) if dtypes.is_float(flat.dtype) else flat
    found = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    _, first, inverse, counts = found
    by_appearance = np.argsort(first)
    return [flat[first[by_appearance]], np.argsort(by_appearance)[inverse], counts[by_appearance]]


def _infer(x: Array) -> list[Like]:
    def count() -> Shape:
        return _distinct(x)[0].shape

    return [Like(count, x.dtype), Like.indices((x.size,)), Like.indices(count)]


def _differ(a: Any, b: Any) -> bool:
    return (a != b) & ((a == a) | (b == b))


def _run_distinct(engine: Engine, places: Array, x: Array) -> list[Array]:
    def gathered(source: Array, positions: Array) -> Array:
        result = engine.empty(positions.shape, source.dtype)
        engine.gather(result, source, positions)
        return result

    def filled(size: int, value: int) -> Array:
        result = engine.empty((size,), dtypes.INT64)
        engine.copy(result, value)
        return result

    flat = packed(engine, x).reshape(x.size)
    order = sorting_order(engine, flat)
    ascending, starts_run, run = gathered(flat, order), filled(x.size, 0), filled(x.size, 0)
    engine.map(_differ, starts_run[1:], ascending[1:], ascending[:-1])
    engine.scan(SUM, run, starts_run)
    count = int(np.asarray(run[-1:])[0]) + 1 if x.size else 0

    first, counts = filled(count, x.size), filled(count, 0)
    engine.scatter(MINIMUM, first, run, order)
    by_appearance = sorting_order(engine, first)
    engine.scatter(None, places, order, gathered(sorting_order(engine, by_appearance), run))
    engine.scatter(SUM, counts, places, ones(engine, places.shape))
    return [gathered(flat, gathered(first, by_appearance)), places, counts]


def _declare(name: str, summary: str, outputs: int) -> None:
    declare(
        lambda x: _distinct(x)[:outputs],
        name,
        summary=summary,
        inputs={"x": NUMBER},
        infer=lambda x: _infer(x)[:outputs],
        widen=False,
        kernel=lambda engine, out, x: _run_distinct(engine, out[1], x)[:outputs],
    )


_declare(
    "unique", "The distinct values in order of first appearance, and each element's among them.", 2
)
_declare("unique_with_counts", "`unique`, and how often each value occurs.", 3)
