"""The `cuda` and `cuda-sim` targets: one set of numba-cuda kernels, on a GPU or in the simulator.

`kernels/` holds the engines, written in the few `primitives` and `views` beside it. A `Device`
runs them: `gpu` through `compiling` and the driver, `simulator` as plain Python.
"""

from typing import Any


def open_engine(target: str) -> Any:
    # Imported here so that asking why a target is missing costs no import of Numba.
    from nd4py.core.backends.cuda.engine import CudaEngine, open_device, require_compiler

    require_compiler(target)
    return CudaEngine(open_device(target))
