"""A real GPU, through the driver. It loads the very cubins that the offline checks inspect.

Everything runs on the first visible GPU's default stream, in the primary context, which PyTorch,
CuPy and Numba use too.
"""

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from ctypes import c_float, c_int, c_uint64
from functools import cached_property
from typing import Any

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.cuda import driver
from nd4py.core.backends.cuda.device import Allocation, Device, Kernel
from nd4py.core.backends.cuda.driver import call, fetch
from nd4py.core.backends.cuda.errors import DeviceFault
from nd4py.core.backends.scalars import Dialect

_DEFAULT_STREAM = 0
# Freeing waits for the GPU, so freed blocks are kept for the next request of their size.
_MOST_SPARE_BLOCKS = 1024
_SPARE_SHARE = 8  # Freed memory is kept for reuse, up to an eighth of the GPU's.
# Launches that are kept for a repeat keep their temporaries too.
_MOST_KEPT_LAUNCHES = 32
# The driver's numbers for a device's attributes.
_KILOHERTZ, _MULTIPROCESSORS, _MEMORY_KILOHERTZ, _BUS_BITS, _L2_BYTES = 13, 16, 36, 37, 38
_MAJOR, _MINOR = 75, 76
_L2_BYTES_A_CYCLE = 64  # What one multiprocessor can read from the L2 cache.


class Event:
    """A moment on the default stream."""

    def __init__(self) -> None:
        self._handle = fetch(c_uint64, "cuEventCreate", 0)
        weakref.finalize(self, driver.function("cuEventDestroy_v2"), self._handle).atexit = False

    def record(self) -> None:
        call("cuEventRecord", self._handle, _DEFAULT_STREAM)

    def seconds_since(self, start: "Event") -> float:
        """Waits until the GPU has reached this event."""
        call("cuEventSynchronize", self._handle)
        return float(fetch(c_float, "cuEventElapsedTime", start._handle, self._handle)) / 1e3


class _Function:
    """A loaded kernel, with room for its parameters."""

    def __init__(self, name: str, cubin: bytes, count: int) -> None:
        self._module = fetch(c_uint64, "cuModuleLoadData", cubin)
        self._handle = fetch(c_uint64, "cuModuleGetFunction", self._module, name.encode())
        self._words = (ctypes.c_uint64 * count)()
        first = ctypes.addressof(self._words)
        self._places = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
        self._lock = threading.Lock()

    def launch(self, blocks: int, threads: int, words: list[int], stream: int) -> None:
        shape, places = (blocks, 1, 1, threads, 1, 1), ctypes.addressof(self._places)
        with self._lock:
            self._words[:] = words  # type: ignore[assignment]
            call("cuLaunchKernel", self._handle, *shape, 0, stream, places, 0)


class _Journal(threading.local):
    launches: list[tuple[Any, ...]] | None = None
    """Of the call that is being prepared, for as long as they are all that it has done."""


class Gpu(Device):
    """The first visible GPU, reached through the CUDA driver."""

    target = "cuda"

    def __init__(self) -> None:
        super().__init__()
        call("cuInit", 0)
        self._device = fetch(c_int, "cuDeviceGet", 0)
        self._context = fetch(c_uint64, "cuDevicePrimaryCtxRetain", self._device)
        name = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", name, len(name), self._device)
        self.name = name.value.decode()
        self.capability = self._attribute(_MAJOR), self._attribute(_MINOR)
        self.l2_bytes = self._attribute(_L2_BYTES)
        self.memory_bytes = int(fetch(c_uint64, "cuDeviceTotalMem_v2", self._device))
        self.driver_version = int(fetch(c_int, "cuDriverGetVersion"))
        self._functions: dict[Hashable, _Function] = {}
        self._spare: defaultdict[int, list[int]] = defaultdict(list)
        self._spare_lock = threading.RLock()
        self._journal = _Journal()
        self._stream = _DEFAULT_STREAM

    def describe(self) -> dict[str, Any]:
        return {
            "device": self.name,
            "architecture": "sm_{}{}".format(*self.capability),
            "device_memory": self.memory_bytes,
            "cuda_driver": f"{self.driver_version // 1000}.{self.driver_version % 1000 // 10}",
        }

    def allocate(self, size: int) -> Allocation:
        if self._stream != _DEFAULT_STREAM:  # Its replay would write to memory that is long freed.
            raise DeviceFault("a call that allocates cannot be captured")
        with self._spare_lock:
            spare = self._spare.get(size)
            address = spare.pop() if spare else self._allocate_anew(size)
        allocation = Allocation(address, size)
        weakref.finalize(allocation, self._keep_spare, address, size).atexit = False
        return allocation

    def write(self, allocation: Allocation, start: int, data: Array) -> None:
        self._enter()
        self._journal.launches = None
        call("cuMemcpyHtoD_v2", allocation.address + start, data.ctypes.data, data.size)

    def read(self, allocation: Allocation, start: int, data: Array) -> None:
        self._enter()
        self._journal.launches = None
        call("cuMemcpyDtoH_v2", data.ctypes.data, allocation.address + start, data.size)

    def duplicate(self, into: Allocation, source: Allocation) -> None:
        """The driver's own copy, which is the measure of the memory's bandwidth."""
        self._enter()
        self._journal.launches = None
        call("cuMemcpyDtoD_v2", into.address, source.address, source.size)

    def launch(self, kernel: Kernel, tiles: int, *args: Any, work: int) -> None:
        from nd4py.core.backends.cuda import arguments, compiling  # These alone need numba-cuda.

        words: list[int] = []
        key = kernel, arguments.flatten(args, words)
        self._enter()
        if key not in self._functions:
            name, cubin = compiling.cached_cubin(kernel, args, self.capability)
            self._functions[key] = _Function(name, cubin, len(words))
        function, blocks = self._functions[key], min(tiles, self.geometry.most_blocks)
        function.launch(blocks, kernel.threads, words, self._stream)
        if (kept := self._journal.launches) is not None:
            kept.append((function, blocks, kernel.threads, words, args))
            self._journal.launches = kept if len(kept) <= _MOST_KEPT_LAUNCHES else None

    def prepared(self, plan: Callable[[], Any]) -> Callable[[], Any]:
        """Planning in Python outlasts most kernels. Without a transfer, no plan saw a value."""
        launches, results = None, None

        def repeat() -> Any:
            nonlocal launches, results
            if launches is not None:
                self._enter()
                for function, blocks, threads, words, _ in launches:
                    function.launch(blocks, threads, words, self._stream)
                return results
            self._journal.launches = []
            try:
                made = plan()
                launches, results = self._journal.launches, made
                return made
            finally:
                self._journal.launches = None

        return repeat

    def captured(self, calls: Callable[[], Any]) -> Callable[[], None]:
        """What launches the kernels of `calls` again as one graph. A transfer makes it raise."""
        self._enter()
        stream, graph = self._capture_stream, c_uint64()
        call("cuStreamBeginCapture_v2", stream, 0)
        self._stream = stream
        try:
            calls()
        finally:
            self._stream = _DEFAULT_STREAM
            call("cuStreamEndCapture", stream, ctypes.byref(graph))
        ready = fetch(c_uint64, "cuGraphInstantiateWithFlags", graph.value, 0)
        call("cuGraphDestroy", graph.value)

        def replay() -> None:
            call("cuGraphLaunch", ready, _DEFAULT_STREAM)

        weakref.finalize(replay, driver.function("cuGraphExecDestroy"), ready).atexit = False
        return replay

    def peak_gflops(self, dtype: str) -> float | None:
        """Of float32 without tensor cores. The other types' units differ from model to model."""
        lanes = 128 if self.capability >= (8, 6) else 64
        return 2 * lanes * self._gigacycles if dtype == "float32" else None

    def peak_gbps(self, size: int) -> float:
        """Of the memory, or of the L2 cache for so few bytes that much of them stays there."""
        if size <= 2 * self.l2_bytes:
            return _L2_BYTES_A_CYCLE * self._gigacycles
        return 2 * self._attribute(_MEMORY_KILOHERTZ) * self._attribute(_BUS_BITS) / 8 / 1e6

    def synchronize(self) -> None:
        self._enter()
        call("cuCtxSynchronize")

    def event(self) -> Event:
        self._enter()
        return Event()

    def flush_l2(self) -> None:
        """Pushes everything out of the L2 cache, by writing twice its size."""
        self.fill(self._flush_buffer.address, self._flush_buffer.size, 0)

    def fill(self, address: int, size: int, byte: int) -> None:
        self._enter()
        call("cuMemsetD8_v2", address, byte, size)

    @property
    def _gigacycles(self) -> float:
        """In a second, of all multiprocessors together."""
        return self._attribute(_MULTIPROCESSORS) * self._attribute(_KILOHERTZ) / 1e6

    @cached_property
    def _capture_stream(self) -> int:
        """The default stream cannot be captured."""
        return int(fetch(c_uint64, "cuStreamCreate", 0))

    @cached_property
    def _flush_buffer(self) -> Allocation:
        return self.allocate(2 * self.l2_bytes)

    def _dialect(self, real: DType, unsigned: bool) -> Dialect:
        from nd4py.core.backends.cuda import compiling

        return compiling.dialect(real, unsigned)

    def _attribute(self, attribute: int) -> int:
        return int(fetch(c_int, "cuDeviceGetAttribute", attribute, self._device))

    def _enter(self) -> None:
        """Each thread has a current context of its own."""
        call("cuCtxSetCurrent", self._context)

    def _allocate_anew(self, size: int) -> int:
        self._enter()
        spare = [(held, len(blocks)) for held, blocks in list(self._spare.items())]
        too_many = len(spare) + sum(count for _, count in spare) > _MOST_SPARE_BLOCKS
        too_large = sum(held * count for held, count in spare) > self.memory_bytes / _SPARE_SHARE
        if too_many or too_large:
            self._free_spare()
        try:
            return int(fetch(c_uint64, "cuMemAlloc_v2", size))
        except MemoryError:
            self._free_spare()
            return int(fetch(c_uint64, "cuMemAlloc_v2", size))

    def _keep_spare(self, address: int, size: int) -> None:
        with self._spare_lock:
            self._spare[size].append(address)

    def _free_spare(self) -> None:
        self.synchronize()
        while self._spare:
            for address in self._spare.popitem()[1]:
                call("cuMemFree_v2", address)
