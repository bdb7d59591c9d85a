"""Arrays as matrix and window kernels need them: in a working dtype, dense along one axis."""

from collections.abc import Iterator
from contextlib import contextmanager

from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.tiling.plans import temporary

CHANNELS, PIXELS = 1, -1
"""The axes of `[batch, channel, *space]` that can lie in a vector."""


def is_dense(array: Array, axis: int) -> bool:
    return array.strides[axis] == array.itemsize or array.shape[axis] == 1


def fresh(array: Array, dtype: DType, axis: int = PIXELS) -> Array:
    """A new array of the same shape, dense along `axis`."""
    order = list(range(array.ndim))
    order.append(order.pop(axis))
    made = temporary(tuple(array.shape[n] for n in order), dtype)
    return made.transpose([order.index(n) for n in range(array.ndim)])


def _suits(array: Array, dtype: DType, axes: tuple[int, ...]) -> bool:
    return array.dtype == dtype and (not axes or any(is_dense(array, axis) for axis in axes))


def readable(array: Array, dtype: DType, *axes: int) -> Array:
    """The array, or a copy, in `dtype` and dense along one of any `axes` that are given."""
    if _suits(array, dtype, axes):
        return array
    converted = fresh(array, dtype, *axes[:1])
    copy(converted, array)
    return converted


@contextmanager
def writable(out: Array, dtype: DType, *axes: int) -> Iterator[Array]:
    """Likewise for a result, whose values end up in `out`."""
    result = out if _suits(out, dtype, axes) else fresh(out, dtype, *axes[:1])
    yield result
    if result is not out:
        copy(out, result)


def reshaped(array: Array, shape: Shape) -> Array:
    """A view where there is one, and otherwise a copy."""
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        copy(packed := temporary(array.shape, array.dtype), array)
        return packed.reshape(shape)


def rounded_up(count: int, grain: int) -> int:
    return -(-count // grain) * grain
