"""Cuts a call into smaller ones, each of which gives a part of its result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, Self, TypeAlias

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare.call import Call
from nd4py.core.declare.record import Split

Part: TypeAlias = Mapping[int, range | Array]
"""For each axis of the result that can be cut, the positions to take."""

# Cutting may read an input again for each part. All parts together get this many times the call.
_MOST_TRAFFIC = 3


def along_last(rank: int, *arrays: Array | None) -> list[Sequence[int | None]]:
    """The axes of a `Split` for arrays that broadcast to a result of this rank."""
    return [() if array is None else range(rank - array.ndim, rank) for array in arrays]


def apart_from(whole: Sequence[int], axes: Sequence[Sequence[int | None]]) -> Split:
    """A `Split` along these `axes`, but for those of the result that must stay `whole`."""
    return Split([[None if axis in whole else axis for axis in each] for each in axes])


@dataclass(frozen=True)
class Parts:
    """A call with one result, and the axes along which it can be cut."""

    call: Call
    axes: Sequence[Sequence[int | None]]

    @classmethod
    def of(cls, call: Call, least: int = 0) -> Self | None:
        """`None` too if the call's arrays and temporaries have fewer than `least` elements."""
        op, shape = call.op, call.results[0].shape
        is_plain = not (call.several or call.reads_output or op.mutates or callable(shape))
        if not is_plain or any(isinstance(entry, list) for entry in call.inputs):
            return None
        if op.split is not None:
            split = op.split(*call.inputs, **call.args)
        else:
            split = _elementwise(call) if op.elementwise and op.bound is None else None
        size = prod(call.result_shapes()[0]) + sum(array.size for array in call.arrays)
        if split is None or size + split.temporary < least:
            return None
        inputs = split.inputs or call.inputs
        like = call.results[0]._replace(shape=split.shape or shape)
        call = replace(call, inputs=inputs, args=call.args | (split.args or {}), results=[like])
        # An axis of size 1 is broadcast.
        axes = [
            []
            if array is None
            else [a if n > 1 else None for a, n in zip(each, array.shape, strict=True)]
            for array, each in zip(inputs, split.axes, strict=True)
        ]
        return cls(call, axes)

    @property
    def shape(self) -> Shape:
        return tuple(self.call.result_shapes()[0])

    @property
    def lengths(self) -> dict[int, int]:
        """Those of the result's axes that can be cut."""
        found = {axis for each in self.axes for axis in each if axis is not None}
        return {axis: self.shape[axis] for axis in sorted(found)}

    def elements(self, lengths: Mapping[int, int]) -> int:
        """Those of all the arrays of a part that has these lengths."""
        arrays = [(self.shape, range(len(self.shape))), *self._inputs]
        return sum(
            prod(n if a is None else min(lengths.get(a, n), n) for n, a in zip(*one, strict=True))
            for one in arrays
        )

    def halvings(self) -> Iterator[dict[int, int]]:
        """Ever smaller lengths. Each halves the axis that saves the most, or else the first."""
        lengths = self.lengths
        yield lengths
        while halves := [lengths | {axis: (n + 1) // 2} for axis, n in lengths.items() if n > 1]:
            least = min(map(self.elements, halves))
            # An odd length must not make an inner axis win, as its parts would be strided.
            yield (lengths := next(one for one in halves if self.elements(one) <= 1.2 * least))

    def tiles(self, elements: int) -> Iterator[Part]:
        """Parts that cover the result, of at most so many elements where that costs little."""
        whole = chosen = self.lengths
        for lengths in self.halvings():
            count = prod(-(-whole[axis] // length) for axis, length in lengths.items())
            if count * self.elements(lengths) > _MOST_TRAFFIC * self.elements(whole):
                break
            if self.elements(chosen := lengths) <= elements:
                break
        runs = [
            [range(start, min(start + n, whole[axis])) for start in range(0, whole[axis], n)]
            for axis, n in chosen.items()
        ]
        return (dict(zip(chosen, ranges, strict=True)) for ranges in product(*runs))

    def call_for(self, part: Part) -> Call:
        inputs = [
            None if array is None else self._taken(array, axes, part)
            for array, axes in zip(self.call.inputs, self.axes, strict=True)
        ]
        shape = tuple(len(part[axis]) if axis in part else n for axis, n in enumerate(self.shape))
        return replace(
            self.call, inputs=inputs, results=[self.call.results[0]._replace(shape=shape)]
        )

    def of_result(self, result: Array, part: Part) -> Array:
        return self._taken(result, range(result.ndim), part)

    @property
    def _inputs(self) -> list[tuple[Shape, Sequence[int | None]]]:
        pairs = zip(self.call.inputs, self.axes, strict=True)
        return [(array.shape, axes) for array, axes in pairs if array is not None]

    def _taken(self, array: Array, axes: Sequence[int | None], part: Part) -> Array:
        slices: list[Any] = [slice(None)] * array.ndim
        gathered = {}
        for own, axis in enumerate(axes):
            if axis is not None and axis in part:
                at, sharing = part[axis], self.shape[axis] // array.shape[own]
                if isinstance(at, range) and sharing == 1:
                    slices[own] = slice(at.start, at.stop)
                else:
                    gathered[own] = np.asarray(at) // sharing
        array = array[(*slices, ...)]
        if gathered:  # All at once, so that nothing larger than the part is copied.
            leading = range(max(gathered) + 1)
            array = array[np.ix_(*(gathered.get(own, range(array.shape[own])) for own in leading))]
        return array


def _elementwise(call: Call) -> Split:
    """As one row where that takes no copy, so that any few elements make a small part."""
    shape = tuple(call.result_shapes()[0])
    dense = (
        one.size == 1 or (one.shape == shape and one.flags.c_contiguous) for one in call.arrays
    )
    if shape and all(dense):
        # A scalar stays one, since a product with a scalar of 1 is exact.
        rows = [one.reshape(-1) if np.ndim(one) else one for one in call.inputs]
        return Split(along_last(1, *rows), rows, shape=(prod(shape),))
    return Split(along_last(len(shape), *call.inputs))
