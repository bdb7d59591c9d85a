"""Keeps a case's buffers on a GPU, whole: strides, padding, poison and guards go with them."""

import os
from collections.abc import Iterable
from functools import cache, cached_property
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cuda import interop
from nd4py.core.backends.cuda.arrays import DeviceArray, on_device
from nd4py.core.backends.cuda.availability import extra, why_no_gpu, why_unavailable
from nd4py.core.backends.cuda.engine import open_device
from nd4py.core.backends.engine import load_engine
from nd4py.core.errors import OpError, Unsupported
from nd4py.core.installing import install_command
from nd4py.runner.arrays.heap import FRESH_BYTE
from nd4py.runner.arrays.memory import Memory
from nd4py.runner.errors import CaseError, summary_of
from nd4py.runner.workers.watchdog import clock

_CONVERTERS = {"numba": interop.as_numba, "cupy": interop.as_cupy, "torch": interop.as_torch}
_SPARE_BYTES = (1 << 20, 16 << 20)  # PyTorch has one pool up to 1 MB, and one for larger blocks.


class DeviceMemory(Memory):
    """A GPU's memory. Its views are nd4py's own arrays, or those of `library`."""

    is_host = False

    def __init__(self, target: str, library: str | None = None) -> None:
        self._target, self.library = target, library

    @cached_property
    def device(self) -> Any:
        with clock.compiling():
            return open_device(self._target)

    def upload(self, cells: Array) -> DeviceArray:
        uploaded = on_device(self.device, cells)
        self.synchronize()  # A kernel on a stream of its own would not wait for the copy.
        return uploaded

    def view(self, cells: Any, dtype: DType, shape: Shape, strides: Shape, offset: int) -> Any:
        size = dtype.itemsize
        steps = tuple(int(stride) * size for stride in strides)
        array = cells.restrided(tuple(map(int, shape)), steps, int(offset) * size)
        return _CONVERTERS[self.library](array) if self.library else array

    def write(self, uploaded: Any, cells: Array) -> None:
        self.synchronize()
        self.device.write(uploaded.allocation, 0, cells.view(dtypes.UINT8))
        self.synchronize()

    def download(self, array: Any) -> Array:
        if type(array).__module__.partition(".")[0] == "cupy":
            return array.get(order="A")
        if not isinstance(array, DeviceArray) and hasattr(array, "__cuda_array_interface__"):
            return np.asarray(interop.from_interface(self.device, array))
        return array.copy_to_host() if hasattr(array, "copy_to_host") else np.asarray(array)

    def synchronize(self) -> None:
        self.device.synchronize()

    def poison_pool(self, result_bytes: Iterable[int]) -> None:
        """PyTorch hands out freed blocks as they are, often with the last right answer in them."""
        if self.library != "torch":
            return
        import torch

        # Blocks for the results and for temporaries join the pool, so that none comes fresh.
        sizes = [*result_bytes, *_SPARE_BYTES] * 2
        blocks = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
        del blocks
        self.synchronize()
        for segment in torch.cuda.memory_snapshot():
            if any(segment["segment_pool_id"]):  # A CUDA graph keeps its own pool.
                continue
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "inactive":
                    self.device.fill(address, block["size"], FRESH_BYTE)
                address += block["size"]
        self.synchronize()

    def limits(self, dtype: str, size: int) -> tuple[float | None, float | None]:
        if self._target != "cuda":
            return None, None
        return self.device.peak_gflops(dtype), self.device.peak_gbps(size)


@cache
def why_no_kernels(target: str) -> str | None:
    """Compiles and launches one kernel, as a numba-cuda that can be imported may still not work."""
    if reason := why_unavailable(target):
        return reason
    values = np.arange(8, dtype=np.float32)[::-1]
    try:
        with clock.compiling():
            engine: Any = load_engine(target)
            if np.array_equal(np.asarray(engine.asarray(values).copy()), values):
                return None
        problem = "it gave wrong values"
    except OpError as error:
        return str(error)
    except Exception as error:
        problem = summary_of(error).splitlines()[0]
    versions = f"numba-cuda {metadata.version('numba-cuda')} beside NumPy {np.__version__}"
    return f"{versions} cannot compile and launch a kernel ({problem}): {install_command(extra())}"


@cache
def memory_for(pass_as: str, target: str) -> Memory | None:
    """Where a user's kernel gets its arrays. `None` is the host."""
    if pass_as == "torch" and target == "cuda-sim":
        return None  # Triton's interpreter takes tensors on the CPU.
    target = "cuda" if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") in ("", "0") else "cuda-sim"
    if target == "cuda" and (reason := why_no_gpu()):
        raise Unsupported(f"`pass_as: {pass_as}` needs a GPU: {reason}")
    if pass_as == "numba" and (reason := why_no_kernels(target)):
        raise CaseError(reason)
    if pass_as == "cupy":
        _require_cupy(target)
    if pass_as == "torch":
        _require_torch_for_cuda()
    return DeviceMemory(target, pass_as)


def _require_cupy(target: str) -> None:
    if target == "cuda-sim":
        raise Unsupported("CuPy has no simulator: `pass_as: cupy` needs --target cuda")
    if find_spec("cupy") is None:
        raise CaseError(f"`pass_as: cupy` needs CuPy: {install_command('cupy-cuda12x[ctk]')}")
    with clock.compiling():
        import cupy  # noqa: F401


def _require_torch_for_cuda() -> None:
    with clock.compiling():
        import torch

        if not torch.cuda.is_available():
            build = f"PyTorch {torch.__version__} cannot use this GPU"
            raise CaseError(f"`pass_as: torch` on a GPU needs a CUDA build, and {build}")
        torch.cuda.init()
