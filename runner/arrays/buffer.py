"""An array in a buffer whose every other cell is poisoned and watched."""

from collections.abc import Callable, Hashable
from copy import copy
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.layouts import Placement, laid_out, strided
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.errors import Unsupported
from nd4py.runner.arrays.memory import HOST, Memory
from nd4py.runner.arrays.pages import FAR_GUARD, Far, Fenced, Paged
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


class Surroundings(NamedTuple):
    """What a case says of the memory around all its arrays."""

    fence: str | None = None
    """The end that lies against a protected page."""
    overread: int = 0
    align: int | None = None
    poison: int | None = None
    """The byte around an array of integers that holds values."""
    storage: Callable[[int, int], Array] = lambda mark, size: np.empty(size, np.uint8)
    """Gives so many bytes for the buffer with this mark."""


_PLAIN = Surroundings()


class Buffer:
    """An array among poisoned guard cells. The host's copy is current after every call."""

    def __init__(
        self,
        dtype: DType,
        placement: Placement,
        mark: int,
        values: Array | None = None,
        key: Hashable | None = None,
        around: Surroundings = _PLAIN,
    ) -> None:
        """Without `values` the array is poison too. `key` identifies the values, for caching."""
        self.dtype, self.placement, self.mark, self._around = dtype, placement, mark, around
        self.key = None if key is None or placement.may_overlap else key
        self.poison = poison_bits(dtype, mark, None if values is None else around.poison)
        self.is_blank = values is None
        self.spec: ArraySpec | None = None
        self.stored = stored = placement.closed_up(2 * FAR_GUARD)
        """The placement in `cells`, where far slices lie close together."""
        self.is_far = stored is not placement
        guard_bytes = min(max(stored.length * dtype.itemsize, _SHORTEST_GUARD), _LONGEST_GUARD)
        self.guard = guard_bytes // _ALIGNMENT * _ALIGNMENT // dtype.itemsize
        length, start = stored.length + 2 * self.guard, self._phase(0, upwards=True)
        alignment = max(around.align or 0, _ALIGNMENT)
        raw = around.storage(mark, length * dtype.itemsize + alignment)
        self.cells = _aligned(raw, length, dtype, alignment, self.guard * dtype.itemsize - start)
        self.array = self.view_of(self.cells)
        self._memory, self._uploaded, self._remote = HOST, self.cells, self.array
        bits = bits_of(self.cells)
        if values is None or not self.is_dense:
            bits.fill(self.poison)
        else:
            bits[: self.guard] = bits[-self.guard :] = self.poison
        if values is not None:
            _assign(self.array, values)
        self.paged: Paged | None = None
        """The copy that a kernel on the host gets, where it does not get `array`."""
        if self.is_far:
            self.paged = Far(bits, self.guard, placement, start)
        elif around.fence and self.array.size:
            self.paged = self.fenced(around.fence, around.overread)

    def fenced(self, side: str, slack: int) -> Fenced:
        """A copy as near to a protected page as its alignment and `slack` at its end allow."""
        phase = self._phase(0, upwards=True)
        if side == "end":
            phase = self._phase(-self.stored.length * self.dtype.itemsize - slack)
        return Fenced(bits_of(self.cells), self.guard, phase, slack)

    def _phase(self, near: int, upwards: bool = False) -> int:
        """The nearest start at which the first element is aligned."""
        size = self.dtype.itemsize
        first, step = near + self.placement.offset * size, max(self._around.align or 0, size)
        return near + (-first % step if upwards else -(first % step))

    def sharing(self, placement: Placement, values: Array | None) -> "Buffer":
        """Another array in the same cells. Its `values` replace those that lie there."""
        other = self
        if placement[:3] != self.placement[:3]:
            other = copy(self)
            other.placement = other.stored = placement._replace(length=self.placement.length)
            other.array = other._remote = other.view_of(self.cells)
        if values is not None:
            _assign(other.array, values)
        self.key = None
        other.push()
        return other

    @property
    def is_kept(self) -> bool:
        """Whether its description forbids other values in its place."""
        return self.spec is not None and self.spec.keep

    @property
    def is_dense(self) -> bool:
        place = self.stored
        return place.length == prod(place.shape) and not place.may_overlap

    @property
    def is_on_host(self) -> bool:
        return self._memory.is_host

    @property
    def description(self) -> str:
        """The array in words, as in `float32[2,3]`, with the storage that its case gave it."""
        words = [f"{self.dtype}[{','.join(map(str, self.placement.shape))}]"]
        spec = self.spec or ArraySpec()
        words += [f"in {spec.format}"] if spec.format else []
        words += [spec.layout] if spec.layout else (["order f"] if spec.order == "f" else [])
        if spec.padding:
            sides, none = (spec.padding.lower, spec.padding.upper), [0] * self.array.ndim
            words.append("padded " + " and ".join(str(list(side or none)) for side in sides))
        words += [f"strides {list(spec.strides)}"] if spec.strides is not None else []
        words += [f"offset {spec.offset}"] if spec.offset else []
        words += [f"in the memory of input {spec.shares}"] if spec.shares is not None else []
        return " ".join(words)

    def view_of(self, cells: Any, memory: Memory = HOST) -> Any:
        """The array within `cells`, which are a copy of this buffer's."""
        shape, strides, offset, _ = self.stored
        return memory.view(cells, self.dtype, shape, strides, self.guard + offset)

    def within(self, memory: Memory) -> Any:
        """The array in that memory, where it stays until another is asked for."""
        if self.paged and not memory.is_host:
            raise Unsupported("`fence` and far strides need a kernel on the host")
        if self.paged:
            return self.paged.view(self.dtype, self.placement)
        if memory is not self._memory:
            self._uploaded = memory.upload(self.cells)
            self._memory, self._remote = memory, self.view_of(self._uploaded, memory)
        return self._remote

    def index_of(self, cell: int) -> int:
        """The buffer index of a position in `cells`."""
        index, axis = cell - self.guard, self.placement.far_axis
        if axis is None:
            return index
        close, far = self.stored.strides[axis], self.placement.strides[axis]
        return index + (index + FAR_GUARD) // close * (far - close)

    def pull(self) -> None:
        if self.paged:
            self.paged.pull()
        elif not self._memory.is_host:
            bits_of(self.cells)[:] = bits_of(self._memory.download(self._uploaded))

    def push(self) -> None:
        """Uploads the host's copy to the device. Call it after changing that copy."""
        self.key = None
        if self.paged:
            self.paged.push()
        elif not self._memory.is_host:
            self._memory.write(self._uploaded, self.cells)


def _aligned(raw: Array, length: int, dtype: DType, alignment: int, first: int) -> Array:
    """Cells whose byte `first` is aligned."""
    return np.ndarray(length, dtype, raw, -(raw.__array_interface__["data"][0] + first) % alignment)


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
