"""Runs the kernels in Numba's simulator, as plain Python.

Importing this mends the simulator for the whole process, so a user's kernels gain by it too.
"""

import threading
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.cuda.simulator import kernel as launching
from numba.cuda.simulator import kernelapi

from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda.device import Device, Geometry, HostMemory, Kernel
from nd4py.core.backends.cuda.errors import DeviceFault
from nd4py.core.backends.cuda.library import simulated_library
from nd4py.core.backends.cuda.limits import admit_launch, size_cap
from nd4py.core.backends.cuda.primitives import USES_CUDA
from nd4py.core.backends.cuda.simulator.intrinsics import CudaModule
from nd4py.core.backends.cuda.simulator.turns import Block, current_thread
from nd4py.core.backends.scalars import Dialect

launching.BlockManager, launching.FakeCUDAModule = Block, CudaModule
kernelapi.threading = SimpleNamespace(current_thread=current_thread)

# Small enough that a case of a few dozen elements has several warps, tiles and a tail.
SMALL = Geometry(warp=4, block=16, widest_block=16, items=2, most_blocks=2, busy_threads=8)
_ONE_LAUNCH = threading.Lock()


class Simulator(HostMemory, Device):
    """The device of the `cuda-sim` target."""

    target = "cuda-sim"
    name = "Numba's CUDA simulator"

    def __init__(self, geometry: Geometry = SMALL) -> None:
        super().__init__()
        self.geometry = geometry

    def describe(self) -> dict[str, Any]:
        return {"device": self.name, "size_cap": size_cap()}

    def launch(self, kernel: Kernel, tiles: int, *args: Any, work: int) -> None:
        admit_launch(work)
        blocks = min(tiles, self.geometry.most_blocks)
        module = CudaModule((blocks, 1, 1), (kernel.threads, 1, 1), 0, self.geometry.warp)

        def thread() -> None:
            with np.errstate(all="ignore"):
                kernel.function(*args)

        with _ONE_LAUNCH, ExitStack() as stack:
            # The simulator replaces `cuda` only where the function that it starts is defined.
            for function in (kernel.function, *USES_CUDA.values()):
                stack.enter_context(kernelapi.swapped_cuda_module(function, module))
            try:
                launching.FakeCUDAKernel(thread, device=False)[blocks, kernel.threads]()
            except IndexError as error:
                name = kernel.function.__name__
                raise DeviceFault(f"the {name} kernel went out of bounds: {error}") from error

    def _dialect(self, real: DType, unsigned: bool) -> Dialect:
        return Dialect(real, simulated_library(real), lambda function: function, unsigned)
