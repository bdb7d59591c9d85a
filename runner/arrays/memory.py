"""Where the arrays of a call live: on the host, or on a device."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array, DType, Shape


class Memory:
    """Where a contender's arrays live. This one is the host's; a device overrides every method."""

    is_host = True
    library: str | None = None
    """Whose arrays a user's kernel gets on a device: `numba`, `torch` or `cupy`."""

    def upload(self, cells: Array) -> Any:
        """A copy of a whole buffer: flat, contiguous, with its guards."""
        return cells

    def view(self, cells: Any, dtype: DType, shape: Shape, strides: Shape, offset: int) -> Any:
        """An array within an uploaded buffer. Strides and offset count elements."""
        size = dtype.itemsize
        return np.ndarray(shape, dtype, cells, offset * size, tuple(s * size for s in strides))

    def write(self, uploaded: Any, cells: Array) -> None:
        """Overwrites an uploaded buffer, keeping its address."""

    def download(self, array: Any) -> Array:
        """An uploaded buffer, or any array that a kernel returned, as a NumPy array."""
        return np.asarray(array)

    def synchronize(self) -> None:
        """Waits for all work, and raises if any of it faulted."""

    def poison_pool(self, result_bytes: Iterable[int]) -> None:
        """Poisons the memory that a library keeps for a kernel's next allocations."""

    def limits(self, dtype: str, size: int) -> tuple[float | None, float | None]:
        """A GPU's most GFLOP/s, and its most GB/s for so many bytes. The host's are measured."""
        return None, None


HOST = Memory()
