"""The recurrent core as ops see it: one direction of one layer, on sequences of any lengths."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent import kernel, reference
from nd4py.core.catalog.recurrent.records import Cell, Layer, Trace, Upstream
from nd4py.core.declare.composite import Parts


def limit(clip: float) -> float:
    """A `Cell`'s limit for an argument where 0 clips nothing."""
    return clip or math.inf


class Pass:
    """A forward pass, with its results in the order of time."""

    def __init__(
        self,
        parts: Parts,
        cell: Cell,
        layer: Layer,
        lengths: Any = None,
        reverse: bool = False,
        pads_first: bool = False,
    ) -> None:
        """A sequence is the first `lengths` steps of its row, or with `pads_first` the last."""
        self._parts, self._order = parts, slice(None, None, -1 if reverse else 1)
        steps = len(layer.x)
        self._live = self._has_steps = None
        live = np.ones((steps, 1, 1), bool)
        if lengths is not None:
            counts, times = np.asarray(lengths).astype(np.int64)[:, None], np.arange(steps)
            live = (times[::-1] if pads_first else times)[:, None, None] < counts
            self._live, self._has_steps = parts.constant(live), parts.constant(counts > 0)
        layer, live = layer._replace(x=layer.x[self._order]), parts.constant(live[self._order])
        self._trace: Trace = parts.either(reference.run, kernel.run, cell, layer, live)

    @property
    def y(self) -> Array:
        """The output of each step. It is zero in the padding."""
        return self._parts.where(self._live, self._trace.h[1:][self._order])

    @property
    def cells(self) -> Array:
        return self._trace.c[1:][self._order]

    @property
    def scores(self) -> Mapping[str, Array]:
        return {gate: one[self._order] for gate, one in self._trace.scores().items()}

    @property
    def latest(self) -> Array:
        """The output state at the end, which for an empty sequence is the initial one."""
        return self._trace.h[-1]

    @property
    def final(self) -> list[Array]:
        """The one or two states at the end, which for an empty sequence are zero."""
        histories = (one for one in self._trace[:2] if one is not None)
        return [self._parts.where(self._has_steps, history[-1]) for history in histories]

    def back(self, upstream: Upstream) -> Layer:
        """The gradients, given those of `y` and `final`."""
        y = None if upstream.y is None else upstream.y[self._order]
        h, c = (
            one if one is None else self._parts.where(self._has_steps, one) for one in upstream[1:3]
        )
        found = self._trace.back(Upstream(y, h, c, upstream.gates))
        return found._replace(x=found.x[self._order])


def both_ways(layer: Layer) -> list[Layer]:
    """The layer of each direction, where all arrays but x have the directions first."""

    def part(array: Any, way: int) -> Any:
        return None if array is None else array[way]

    return [Layer(layer.x, *(part(one, way) for one in layer[1:])) for way in range(len(layer.w))]


def joined(parts: Parts, gradients: list[Layer]) -> Layer:
    """The gradients for what `both_ways` took apart."""
    xs, *others = zip(*gradients, strict=True)
    stacked = (None if each[0] is None else parts.stack(list(each)) for each in others)
    return Layer(xs[0] if len(xs) == 1 else parts.add(*xs), *stacked)  # type: ignore[arg-type]


def time_first(x: Array, layout: str) -> Array:
    """A view of a `layout` such as `ntc` as `[steps, batch, channels]`."""
    return x.transpose(tuple(layout.index(axis) for axis in "tnc"))


def laid_out(x: Array, layout: str, source: str = "tnc") -> Array:
    return x.transpose(tuple(source.index(axis) for axis in layout))
