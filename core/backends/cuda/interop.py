"""Device arrays as Numba's, CuPy's and PyTorch's, and back. Memory is shared, never copied."""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.backends.cuda.arrays import DeviceArray, span
from nd4py.core.backends.cuda.device import Allocation, Device
from nd4py.core.errors import Unsupported


def as_numba(array: DeviceArray) -> Any:
    from numba import cuda

    memory = array.allocation
    if memory.host is None:
        # No type string names bfloat16, but Numba takes a dtype there too.
        described = {**array.__cuda_array_interface__, "typestr": array.dtype}
        return cuda.from_cuda_array_interface(described, owner=array)
    from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

    start = array.address - memory.address
    return FakeCUDAArray(np.ndarray(array.shape, array.dtype, memory.host, start, array.strides))


def as_cupy(array: DeviceArray) -> Any:
    import cupy

    if array.dtype == dtypes.BFLOAT16 and int(cupy.__version__.partition(".")[0]) < 14:
        raise Unsupported(f"CuPy {cupy.__version__} has no bfloat16")
    if dtypes.is_float8(array.dtype):
        raise Unsupported(f"CuPy has no {array.dtype}")
    memory = array.allocation
    whole = cupy.cuda.UnownedMemory(memory.address, memory.size, memory, device_id=0)
    first = cupy.cuda.MemoryPointer(whole, array.address - memory.address)
    return cupy.ndarray(array.shape, array.dtype, first, array.strides)


def as_torch(array: DeviceArray) -> Any:
    import torch

    if any(stride < 0 for stride in array.strides):
        raise Unsupported("a PyTorch tensor cannot have a negative stride")
    memory, size = array.allocation, array.itemsize
    length = memory.size // size * size
    whole = DeviceArray(array.device, memory, memory.address, dtypes.UINT8, (length,), (1,))
    cells = torch.as_tensor(whole, device="cuda").view(getattr(torch, array.dtype.name))
    strides = [stride // size for stride in array.strides]
    return cells.as_strided(array.shape, strides, (array.address - memory.address) // size)


def from_interface(device: Device, foreign: Any) -> DeviceArray:
    """Borrows anything with a `__cuda_array_interface__`, for as long as the caller holds it."""
    described = foreign.__cuda_array_interface__
    dtype, shape = np.dtype(described["typestr"]), tuple(described["shape"])
    if dtype.kind == "V":
        dtype = np.dtype(foreign.dtype)
    packed = [int(np.prod(shape[axis + 1 :])) * dtype.itemsize for axis in range(len(shape))]
    # Numba describes a broadcast array as if it were packed.
    strides = tuple(described.get("strides") or getattr(foreign, "strides", packed))
    address = described["data"][0]
    array = DeviceArray(device, Allocation(address, 0), address, dtype, shape, strides)
    low, high = span(array)
    array.allocation = Allocation(address + low, high - low)
    return array
