"""What runs the kernels: a GPU, the simulator, or nothing but the compiler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.scalars import Dialect


class Geometry(NamedTuple):
    """The sizes that kernels are built for. The simulator's are small, as its threads are slow."""

    warp: int = 32
    block: int = 256
    widest_block: int = 1024
    items: int = 8
    """Loads that a thread starts before it waits for one: enough to keep the memory busy."""
    most_blocks: int = 2**20
    """Beyond this, each block takes several tiles."""
    busy_threads: int = 2**18
    """About as many as a large GPU runs at once."""


class Kernel(NamedTuple):
    """A kernel's Python function, and the size of the blocks that it is built for."""

    function: Callable[..., None]
    threads: int
    """In each block."""
    resident_blocks: int | None = None
    """How many blocks must fit one multiprocessor, which limits a thread's registers."""


class Allocation:
    """Device memory, which is given back when its last array goes."""

    def __init__(self, address: int, size: int, host: Array | None = None) -> None:
        self.address, self.size = address, size
        self.host = host
        """Its bytes, where the device is only simulated."""


class Device(ABC):
    """Something that holds arrays and runs kernels: a GPU or the simulator."""

    target: str
    name: str
    geometry = Geometry()
    copy: Callable[[Any, Any], None]
    """`copy(out, source)` for its arrays. That is a kernel, so the device's engine sets it."""

    def __init__(self) -> None:
        self._dialects: dict[tuple[DType, bool], Dialect] = {}

    def specialise(self, function: Callable[..., Any], real: DType, unsigned: bool = False) -> Any:
        """A scalar function as this device's kernels call it, with floats of type `real`."""
        if (real, unsigned) not in self._dialects:
            self._dialects[real, unsigned] = self._dialect(real, unsigned)
        return self._dialects[real, unsigned].specialise(function)

    def describe(self) -> dict[str, Any]:
        """Facts for a report."""
        return {"device": self.name}

    def prepared(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """`call`, made cheap to repeat. It must work on the same device arrays every time."""
        return call

    @abstractmethod
    def _dialect(self, real: DType, unsigned: bool) -> Dialect: ...

    @abstractmethod
    def allocate(self, size: int) -> Allocation: ...

    @abstractmethod
    def write(self, allocation: Allocation, start: int, data: Array) -> None:
        """Copies bytes from the host, after the kernels that were launched so far."""

    @abstractmethod
    def read(self, allocation: Allocation, start: int, data: Array) -> None:
        """Copies bytes to the host, after the kernels that were launched so far."""

    @abstractmethod
    def launch(self, kernel: Kernel, tiles: int, *args: Any, work: int) -> None:
        """Starts a kernel whose blocks share out `tiles` tiles, of `work` elements in all.

        Arguments are ints, NumPy scalars, those of `views`, and tuples of these.
        """

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for every stream, whoever made it. Raises `DeviceFault` if any kernel faulted."""


class HostMemory:
    """The memory of a device that is not there."""

    def allocate(self, size: int) -> Allocation:
        host = np.full(size, 0xFF, np.uint8)  # A NaN in every float type, until it is written.
        return Allocation(host.ctypes.data, size, host)

    def write(self, allocation: Allocation, start: int, data: Array) -> None:
        assert allocation.host is not None
        allocation.host[start : start + data.size] = data

    def read(self, allocation: Allocation, start: int, data: Array) -> None:
        assert allocation.host is not None
        data[:] = allocation.host[start : start + data.size]

    def synchronize(self) -> None:
        pass
