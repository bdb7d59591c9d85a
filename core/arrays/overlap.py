"""Whether arrays have memory in common."""

import numpy as np

from nd4py.core.arrays.types import Array

# NumPy's exact test is a search. Past this much work, the arrays are taken to overlap.
_MOST_WORK = 1 << 20


def share_elements(first: Array, second: Array) -> bool:
    if isinstance(first, np.ndarray) != isinstance(second, np.ndarray):
        return False  # One is on a device.
    if not np.may_share_memory(first, second):
        return False
    try:
        return np.shares_memory(first, second, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def same_elements(first: Array, second: Array) -> bool:
    """Whether both arrays are the same view of the same memory."""
    if first is second:
        return True
    on_host = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return on_host and _place(first) == _place(second)


def _place(array: Array) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def overlaps_itself(array: Array) -> bool:
    """Whether two of its elements share a byte, as those of a broadcast or sliding view do."""
    if not array.size or array.flags.c_contiguous:
        return False
    pairs = zip(array.strides, array.shape, strict=True)
    axes = sorted((abs(stride), size) for stride, size in pairs if size > 1)
    span, nested = array.dtype.itemsize, True
    for stride, size in axes:
        nested &= stride >= span
        span += stride * (size - 1)
    if nested:
        return False
    if span < array.size * array.dtype.itemsize or not axes[0][0]:
        return True
    offsets = sum(np.ix_(*(np.arange(size) * stride for stride, size in axes)))
    return bool((np.diff(np.sort(offsets, axis=None)) < array.dtype.itemsize).any())
