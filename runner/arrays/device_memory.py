"""Keeps a case's buffers on a GPU, whole: strides, padding, poison and guards go with them."""

import os
from collections.abc import Callable
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cuda import interop
from nd4py.core.backends.cuda.arrays import DeviceArray, on_device
from nd4py.core.backends.cuda.availability import why_unavailable
from nd4py.core.backends.cuda.device import Device
from nd4py.core.backends.engine import load_engine
from nd4py.core.errors import Unsupported
from nd4py.core.installing import install_command
from nd4py.runner.arrays.memory import Memory
from nd4py.runner.errors import CaseError
from nd4py.runner.workers.watchdog import clock

_CONVERTERS = {"numba": interop.as_numba, "cupy": interop.as_cupy, "torch": interop.as_torch}


class DeviceMemory(Memory):
    """A GPU's memory. `convert` turns a view into the kind of array that the contender takes."""

    is_host = False

    def __init__(self, target: str, convert: Callable[[DeviceArray], Any] | None = None) -> None:
        self._target, self._convert = target, convert

    @cached_property
    def device(self) -> Device:
        with clock.compiling():
            engine: Any = load_engine(self._target)
        return engine.device

    def upload(self, cells: Array) -> DeviceArray:
        uploaded = on_device(self.device, cells)
        self.synchronize()  # A kernel on a stream of its own would not wait for the copy.
        return uploaded

    def view(self, cells: Any, dtype: DType, shape: Shape, strides: Shape, offset: int) -> Any:
        size = dtype.itemsize
        steps = tuple(int(stride) * size for stride in strides)
        array = cells.restrided(tuple(map(int, shape)), steps, int(offset) * size)
        return self._convert(array) if self._convert else array

    def write(self, uploaded: Any, cells: Array) -> None:
        self.synchronize()
        self.device.write(uploaded.allocation, 0, cells.view(dtypes.UINT8))
        self.synchronize()

    def download(self, array: Any) -> Array:
        if not isinstance(array, DeviceArray) and hasattr(array, "__cuda_array_interface__"):
            return np.asarray(interop.from_interface(self.device, array))
        return array.copy_to_host() if hasattr(array, "copy_to_host") else np.asarray(array)

    def synchronize(self) -> None:
        self.device.synchronize()


@cache
def memory_for(pass_as: str, target: str) -> Memory | None:
    """Where a user's kernel gets its arrays. `None` is the host."""
    if pass_as == "torch" and target == "cuda-sim":
        return None  # Triton's interpreter takes tensors on the CPU.
    if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"):
        target = "cuda-sim"
    elif reason := why_unavailable(target := "cuda"):
        raise Unsupported(f"`pass_as: {pass_as}` needs a GPU: {reason}")
    if pass_as == "cupy":
        _require_cupy(target)
    if pass_as == "torch":
        _require_torch_for_cuda()
    return DeviceMemory(target, _CONVERTERS[pass_as])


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
