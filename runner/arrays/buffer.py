"""An array in a buffer whose every other cell is poisoned and watched."""

from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.layouts import Placement, laid_out, strided
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.runner.arrays.memory import HOST, Memory
from nd4py.runner.arrays.poison import bits_of, poison_bits
from nd4py.suites.model.arrays import ArraySpec, Padding

_ALIGNMENT = 64  # A cache line, and the widest vector.
# Each guard is as long as the array, within these limits, so a stray row or tile lands in it.
_SHORTEST_GUARD, _LONGEST_GUARD = 1 << 11, 1 << 16


def placement_of(spec: ArraySpec, shape: Shape, order: str = "c") -> Placement:
    if spec.strides is not None:
        return strided(shape, spec.strides, spec.offset)
    padding = spec.padding or Padding()
    place = laid_out(shape, spec.layout or spec.order or order, padding.lower, padding.upper)
    if spec.offset:
        return place._replace(offset=place.offset + spec.offset, length=place.length + spec.offset)
    return place


class Buffer:
    """An array among poisoned guard cells. The host's copy is current after every call."""

    def __init__(
        self,
        dtype: DType,
        placement: Placement,
        mark: int,
        values: Array | None = None,
        key: Hashable | None = None,
    ) -> None:
        """Without `values` the array is poison too. `key` identifies the values, for caching."""
        self.dtype, self.placement, self.mark = dtype, placement, mark
        self.key = None if key is None or placement.may_overlap else key
        self.poison = poison_bits(dtype, mark)
        self.is_blank = values is None
        self.spec: ArraySpec | None = None
        guard_bytes = min(max(placement.length * dtype.itemsize, _SHORTEST_GUARD), _LONGEST_GUARD)
        self.guard = guard_bytes // _ALIGNMENT * _ALIGNMENT // dtype.itemsize
        self.cells = _aligned(placement.length + 2 * self.guard, dtype)
        self.array = self.view_of(self.cells)
        self._memory, self._uploaded, self._remote = HOST, self.cells, self.array
        bits = bits_of(self.cells)
        if values is None or not self.is_dense:
            bits.fill(self.poison)
        else:
            bits[: self.guard] = bits[-self.guard :] = self.poison
        if values is not None:
            _assign(self.array, values)

    @property
    def is_kept(self) -> bool:
        """Whether its description forbids other values in its place."""
        return self.spec is not None and self.spec.keep

    @property
    def is_dense(self) -> bool:
        place = self.placement
        return place.length == prod(place.shape) and not place.may_overlap

    @property
    def is_on_host(self) -> bool:
        return self._memory.is_host

    @property
    def description(self) -> str:
        """The array in words, as in `float32[2,3]`, with the storage that its case gave it."""
        words = [f"{self.dtype}[{','.join(map(str, self.placement.shape))}]"]
        spec = self.spec or ArraySpec()
        words += [spec.layout] if spec.layout else (["order f"] if spec.order == "f" else [])
        if spec.padding:
            sides, none = (spec.padding.lower, spec.padding.upper), [0] * self.array.ndim
            words.append("padded " + " and ".join(str(list(side or none)) for side in sides))
        words += [f"strides {list(spec.strides)}"] if spec.strides is not None else []
        words += [f"offset {spec.offset}"] if spec.offset else []
        return " ".join(words)

    def view_of(self, cells: Any, memory: Memory = HOST) -> Any:
        """The array within `cells`, which are a copy of this buffer's."""
        shape, strides, offset, _ = self.placement
        return memory.view(cells, self.dtype, shape, strides, self.guard + offset)

    def within(self, memory: Memory) -> Any:
        """The array in that memory, where it stays until another is asked for."""
        if memory is not self._memory:
            self._uploaded = memory.upload(self.cells)
            self._memory, self._remote = memory, self.view_of(self._uploaded, memory)
        return self._remote

    def pull(self) -> None:
        if not self._memory.is_host:
            bits_of(self.cells)[:] = bits_of(self._memory.download(self._uploaded))

    def push(self) -> None:
        """Uploads the host's copy to the device. Call it after changing that copy."""
        self.key = None
        if not self._memory.is_host:
            self._memory.write(self._uploaded, self.cells)


def _aligned(length: int, dtype: DType) -> Array:
    raw = np.empty(length * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(length, dtype, raw, -raw.__array_interface__["data"][0] % _ALIGNMENT)


def _assign(array: Array, values: Array) -> None:
    """Writes `values` into the array. Along an axis of stride zero, the first ones are kept."""
    if 0 in array.strides:
        first = tuple(slice(None if stride else 1) for stride in array.strides)
        array, values = array[first], np.broadcast_to(values, array.shape)[first]
    # NumPy would run its inner loop along the fastest axis, which may be two elements long.
    is_interleaved = array.ndim == 4 and array.strides[3] != array.itemsize
    if is_interleaved and array.size > 1 << 14 and array.shape[0] * array.shape[1] <= 8:
        for plane in np.ndindex(array.shape[:2]):
            array[plane] = np.broadcast_to(values, array.shape)[plane]
    else:
        array[...] = values
