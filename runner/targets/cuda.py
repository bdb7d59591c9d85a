"""The `cuda` and `cuda-sim` targets."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

from nd4py.core.backends.cuda import limits
from nd4py.core.declare import Delegated, Op
from nd4py.core.errors import OpError, Unsupported
from nd4py.runner.arrays.device_memory import DeviceMemory, why_no_kernels
from nd4py.runner.errors import Unavailable
from nd4py.runner.targets.contender import Request
from nd4py.runner.targets.target import Target

NO_KERNELS = "no_kernels"
"""The fact that says why nd4py's own kernels cannot run on a GPU that is there."""


class Cuda(Target):
    """nd4py's kernels on a GPU."""

    memory: DeviceMemory

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.memory = DeviceMemory(name)
        self.environment = {"NUMBA_ENABLE_CUDASIM": "0", "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0"}

    def probe(self) -> dict[str, Any]:
        """A GPU without a working numba-cuda still serves kernels in PyTorch, Triton and CuPy."""
        try:
            facts = self.memory.device.describe()
        except OpError as error:
            raise Unavailable(str(error)) from None
        except Exception as error:
            raise Unavailable(f"the {self.name} target could not start: {error}") from None
        if reason := why_no_kernels(self.name):
            return {**facts, NO_KERNELS: reason}
        return {**facts, "numba-cuda": metadata.version("numba-cuda")}

    def declare(self, op: Op) -> dict[str, Any]:
        if isinstance(op.kernel, Delegated):
            raise Unsupported(f"{op.name} has no {self.name} kernel")
        return {}

    def require_kernels(self) -> None:
        if reason := why_no_kernels(self.name):
            raise Unavailable(reason)

    def prepare(self, request: Request) -> Callable[[], Any]:
        return self.memory.device.prepared(super().prepare(request))


class Simulated(Cuda):
    """The same kernels in the simulator, which takes only small calls."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        # These put the user's own Numba and Triton kernels in their simulators too.
        self.environment = {"NUMBA_ENABLE_CUDASIM": "1", "TRITON_INTERPRET": "1"}

    def probe(self) -> dict[str, Any]:
        self.require_kernels()
        return super().probe()

    def admit(self, elements: int) -> None:
        limits.admit_array(elements)
