"""The engines of one device, and the way to that device."""

from functools import cache
from typing import Any

import numpy as np

from nd4py.core.arrays.types import DType, Shape
from nd4py.core.backends.cuda import arrays
from nd4py.core.backends.cuda.arrays import DeviceArray
from nd4py.core.backends.cuda.availability import why_no_gpu, why_unavailable
from nd4py.core.backends.cuda.device import Device
from nd4py.core.backends.cuda.gpu import Gpu
from nd4py.core.backends.loading import LazyEngine
from nd4py.core.errors import OpError

_MODULES = {
    "copying": "copy",
    "mapping": "map map_pairs",
    "reducing": "reduce",
    "extremes": "arg_reduce",
    "scanning": "scan",
    "rows": "softmax normalize",
    "gemm": "gemm",
    "blocks": "decode_blocks gemm_blocks",
    "convolution": "convolve convolve_input_grad convolve_weight_grad",
    "winograd": "convolve_winograd",
    "pooling": "pool sum_pool_grad max_pool_grad",
    "indexing": "gather scatter",
    "sorting": "argsort",
    "coding": "encode_threshold decode_threshold encode_bitmap decode_bitmap",
    "word2vec": "word2vec",
}


class CudaEngine:
    """The engines, on one device."""

    def __init__(self, device: Device) -> None:
        self.device, self.target = device, device.target
        self._kernels = LazyEngine(device.target, f"{__package__}.kernels", _MODULES)
        device.copy = self.copy

    def empty(self, shape: Shape, dtype: DType, order: str = "C") -> DeviceArray:
        return arrays.empty(self.device, shape, dtype, order)

    def asarray(self, array: Any) -> DeviceArray:
        return arrays.on_device(self.device, array)

    def copy(self, out: Any, source: Any) -> None:
        """This alone may write a NumPy array, which is how results come home."""
        if isinstance(out, DeviceArray):
            self._kernels.copy(out, source)
        else:
            staged = self.empty(out.shape, out.dtype)
            self._kernels.copy(staged, source)
            np.copyto(out, np.asarray(staged))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        engine = getattr(self._kernels, name)

        def run(*args: Any, **named: Any) -> Any:
            # An op may hand over a small table that it made on the host.
            moved = [self.asarray(a) if isinstance(a, np.ndarray) else a for a in args]
            return engine(*moved, **named)

        setattr(self, name, run)
        return run


@cache
def open_device(target: str) -> Device:
    """A GPU needs only its driver, until one of nd4py's kernels is launched."""
    if reason := why_no_gpu() if target == "cuda" else why_unavailable(target):
        raise OpError(reason)
    if target == "cuda-sim":
        from nd4py.core.backends.cuda.simulator import Simulator

        return Simulator()
    return Gpu()


def require_compiler(target: str) -> None:
    if reason := why_unavailable(target):
        raise OpError(reason)
    if target == "cuda":
        from numba import cuda

        if cuda.compile_ptx is None or cuda.config.ENABLE_CUDASIM:
            raise OpError("the cuda target cannot compile while NUMBA_ENABLE_CUDASIM is set")
