"""A real GPU, through the driver. It loads the very cubins that the offline checks inspect.

Everything runs on the first visible GPU's default stream, in the primary context, which PyTorch,
CuPy and Numba use too.
"""

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.cuda import compiling
from nd4py.core.backends.cuda.arguments import flatten
from nd4py.core.backends.cuda.device import Allocation, Device, Kernel
from nd4py.core.backends.cuda.errors import DeviceFault
from nd4py.core.backends.scalars import Dialect

_DEFAULT_STREAM = 0
# Freeing waits for the GPU, so freed blocks are kept for the next request of their size.
_MOST_SPARE_BLOCKS = 1024
_SPARE_SHARE = 8  # Freed memory is kept for reuse, up to an eighth of the GPU's.
# Launches that are kept for a repeat keep their temporaries too.
_MOST_KEPT_LAUNCHES = 32


def _call(function: Any, *args: Any) -> Any:
    status, *results = function(*args)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceFault(f"the GPU reported {status.name} (in {function.__name__})")
    return results[0] if results else None


class Event:
    """A moment on the default stream."""

    def __init__(self) -> None:
        self._handle = _call(driver.cuEventCreate, 0)
        weakref.finalize(self, driver.cuEventDestroy, self._handle).atexit = False

    def record(self) -> None:
        _call(driver.cuEventRecord, self._handle, _DEFAULT_STREAM)

    def seconds_since(self, start: "Event") -> float:
        """Waits until the GPU has reached this event."""
        _call(driver.cuEventSynchronize, self._handle)
        return float(_call(driver.cuEventElapsedTime, start._handle, self._handle)) / 1e3


class _Function:
    """A loaded kernel, with room for its parameters."""

    def __init__(self, name: str, cubin: bytes, count: int) -> None:
        self._module = _call(driver.cuModuleLoadData, cubin)
        self._handle = _call(driver.cuModuleGetFunction, self._module, name.encode())
        self._words = (ctypes.c_uint64 * count)()
        first = ctypes.addressof(self._words)
        self._places = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
        self._lock = threading.Lock()

    def launch(self, blocks: int, threads: int, words: list[int]) -> None:
        shape, places = (blocks, 1, 1, threads, 1, 1), ctypes.addressof(self._places)
        with self._lock:
            self._words[:] = words  # type: ignore[assignment]
            _call(driver.cuLaunchKernel, self._handle, *shape, 0, _DEFAULT_STREAM, places, 0)


class _Journal(threading.local):
    launches: list[tuple[Any, ...]] | None = None
    """Of the call that is being prepared, for as long as they are all that it has done."""


class Gpu(Device):
    """The first visible GPU, reached through the CUDA driver."""

    target = "cuda"

    def __init__(self) -> None:
        super().__init__()
        _call(driver.cuInit, 0)
        self._device = _call(driver.cuDeviceGet, 0)
        self._context = _call(driver.cuDevicePrimaryCtxRetain, self._device)
        name = _call(driver.cuDeviceGetName, 256, self._device)
        self.name = name.partition(b"\0")[0].decode()
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{end}") for end in ("MAJOR", "MINOR"))
        self.capability = major, minor
        self.l2_bytes = self._attribute("L2_CACHE_SIZE")
        self.memory_bytes = int(_call(driver.cuDeviceTotalMem, self._device))
        self.driver_version = int(_call(driver.cuDriverGetVersion))
        self._functions: dict[Hashable, _Function] = {}
        self._spare: defaultdict[int, list[int]] = defaultdict(list)
        self._spare_lock = threading.RLock()
        self._journal = _Journal()

    def describe(self) -> dict[str, Any]:
        return {
            "device": self.name,
            "architecture": "sm_{}{}".format(*self.capability),
            "device_memory": self.memory_bytes,
            "cuda_driver": f"{self.driver_version // 1000}.{self.driver_version % 1000 // 10}",
        }

    def allocate(self, size: int) -> Allocation:
        with self._spare_lock:
            spare = self._spare.get(size)
            address = spare.pop() if spare else self._allocate_anew(size)
        allocation = Allocation(address, size)
        weakref.finalize(allocation, self._keep_spare, address, size).atexit = False
        return allocation

    def write(self, allocation: Allocation, start: int, data: Array) -> None:
        self._enter()
        self._journal.launches = None
        _call(driver.cuMemcpyHtoD, allocation.address + start, data.ctypes.data, data.size)

    def read(self, allocation: Allocation, start: int, data: Array) -> None:
        self._enter()
        self._journal.launches = None
        _call(driver.cuMemcpyDtoH, data.ctypes.data, allocation.address + start, data.size)

    def duplicate(self, into: Allocation, source: Allocation) -> None:
        """The driver's own copy, which is the measure of the memory's bandwidth."""
        self._enter()
        self._journal.launches = None
        _call(driver.cuMemcpyDtoD, into.address, source.address, source.size)

    def launch(self, kernel: Kernel, tiles: int, *args: Any, work: int) -> None:
        words: list[int] = []
        key = kernel, flatten(args, words)
        self._enter()
        if key not in self._functions:
            name, cubin = compiling.cached_cubin(kernel, args, self.capability)
            self._functions[key] = _Function(name, cubin, len(words))
        function, blocks = self._functions[key], min(tiles, self.geometry.most_blocks)
        function.launch(blocks, kernel.threads, words)
        if (kept := self._journal.launches) is not None:
            kept.append((function, blocks, kernel.threads, words, args))
            self._journal.launches = kept if len(kept) <= _MOST_KEPT_LAUNCHES else None

    def prepared(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """Planning in Python outlasts most kernels. Without a transfer, no plan saw a value."""
        launches, results = None, None

        def repeat() -> Any:
            nonlocal launches, results
            if launches is not None:
                self._enter()
                for function, blocks, threads, words, _ in launches:
                    function.launch(blocks, threads, words)
                return results
            self._journal.launches = []
            try:
                made = call()
                launches, results = self._journal.launches, made
                return made
            finally:
                self._journal.launches = None

        return repeat

    def synchronize(self) -> None:
        self._enter()
        _call(driver.cuCtxSynchronize)

    def event(self) -> Event:
        self._enter()
        return Event()

    def flush_l2(self) -> None:
        """Pushes everything out of the L2 cache, by writing twice its size."""
        self._enter()
        _call(driver.cuMemsetD8, self._flush_buffer.address, 0, self._flush_buffer.size)

    @cached_property
    def _flush_buffer(self) -> Allocation:
        return self.allocate(2 * self.l2_bytes)

    def _dialect(self, real: DType, unsigned: bool) -> Dialect:
        return compiling.dialect(real, unsigned)

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call(driver.cuDeviceGetAttribute, attribute, self._device))

    def _enter(self) -> None:
        """Each thread has a current context of its own."""
        _call(driver.cuCtxSetCurrent, self._context)

    def _allocate_anew(self, size: int) -> int:
        self._enter()
        spare = [(held, len(blocks)) for held, blocks in list(self._spare.items())]
        too_many = len(spare) + sum(count for _, count in spare) > _MOST_SPARE_BLOCKS
        too_large = sum(held * count for held, count in spare) > self.memory_bytes / _SPARE_SHARE
        if too_many or too_large:
            self._free_spare()
        try:
            return int(_call(driver.cuMemAlloc, size))
        except MemoryError:
            self._free_spare()
            return int(_call(driver.cuMemAlloc, size))

    def _keep_spare(self, address: int, size: int) -> None:
        with self._spare_lock:
            self._spare[size].append(address)

    def _free_spare(self) -> None:
        self.synchronize()
        while self._spare:
            for address in self._spare.popitem()[1]:
                _call(driver.cuMemFree, address)
