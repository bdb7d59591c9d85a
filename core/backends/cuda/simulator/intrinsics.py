"""The `cuda` module that a simulated kernel sees: Numba's, with the warp primitives it lacks."""

import sys
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.np.numpy_support import as_dtype
from numba.cuda.simulator import kernelapi

from nd4py.core.backends.cuda.simulator.turns import current_thread

_ALL_LANES = 0xFFFFFFFF


class CudaModule(kernelapi.FakeCUDAModule):
    """Numba's simulated `cuda` module, with shuffles and votes added."""

    def __init__(self, grid_dim: Any, block_dim: Any, dynamic_bytes: int, warp: int = 32) -> None:
        super().__init__(grid_dim, block_dim, dynamic_bytes)
        self._local, self._shared, self._warp = _LocalMemory(), _SharedMemory(dynamic_bytes), warp

    @property
    def warpsize(self) -> int:
        return self._warp

    @property
    def laneid(self) -> int:
        return current_thread().thread_id % self._warp

    def lanemask_lt(self) -> Any:
        return np.uint32((1 << self.laneid) - 1)

    def syncwarp(self, mask: int = _ALL_LANES) -> None:
        self._exchange(mask, None)

    def shfl_sync(self, mask: int, value: Any, lane: int) -> Any:
        return self._shuffle(mask, value, int(lane) % self._warp)

    def shfl_up_sync(self, mask: int, value: Any, distance: int) -> Any:
        return self._shuffle(mask, value, self.laneid - int(distance))

    def shfl_down_sync(self, mask: int, value: Any, distance: int) -> Any:
        return self._shuffle(mask, value, self.laneid + int(distance))

    def shfl_xor_sync(self, mask: int, value: Any, flipped: int) -> Any:
        return self._shuffle(mask, value, self.laneid ^ int(flipped))

    def ballot_sync(self, mask: int, vote: Any) -> Any:
        votes, first = self._exchange(mask, vote)
        return np.uint32(sum(1 << thread - first for thread, yes in votes.items() if yes))

    def any_sync(self, mask: int, vote: Any) -> bool:
        return bool(self.ballot_sync(mask, vote))

    def all_sync(self, mask: int, vote: Any) -> bool:
        return not self.any_sync(mask, not vote)

    def eq_sync(self, mask: int, vote: Any) -> bool:
        return len(set(self._exchange(mask, bool(vote))[0].values())) == 1

    def _shuffle(self, mask: int, value: Any, lane: int) -> Any:
        values, first = self._exchange(mask, value)
        if not 0 <= lane < self._warp:
            return value
        if first + lane in values:
            return values[first + lane]
        return _unwritten((), np.asarray(value).dtype)[()]  # A GPU leaves this undefined.

    def _exchange(self, mask: int, value: Any) -> tuple[dict[int, Any], int]:
        """What each thread named by `mask` brought, and the number of the warp's first."""
        thread = current_thread()
        first = thread.thread_id - thread.thread_id % self._warp
        end = min(first + self._warp, len(thread.block.everyone))
        return thread.meet(_members(int(mask), first, end), value), first


@lru_cache(1024)
def _members(mask: int, first: int, end: int) -> Collection[int]:
    return tuple(thread for thread in range(first, end) if mask >> thread - first & 1)


class _LocalMemory:
    def array(self, shape: Any, dtype: Any, alignment: int | None = None) -> Any:
        return _unwritten(shape, dtype)


class _SharedMemory(kernelapi.FakeCUDAShared):
    """Numba's own hands one block's values on to the next, and refuses an alignment."""

    def array(self, shape: Any, dtype: Any, alignment: int | None = None) -> Any:
        if shape == 0:
            return super().array(shape, dtype)
        caller, arrays = sys._getframe(1), current_thread().block.shared_arrays
        site = caller.f_code, caller.f_lasti, shape, dtype
        if site not in arrays:
            arrays[site] = _unwritten(shape, dtype)
        return arrays[site]


def _unwritten(shape: Any, dtype: Any) -> Any:
    """All bits are set, which is a NaN in every float type."""
    array = np.empty(shape, as_dtype(dtype) if isinstance(dtype, types.Type) else dtype)
    array.reshape(-1).view(np.uint8).fill(0xFF)
    return array
