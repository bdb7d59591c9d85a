"""NumPy arrays as PyTorch tensors and back. A dtype that NumPy lacks crosses as its bits."""

import sys
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.errors import Unsupported


def is_tensor(value: Any) -> bool:
    """Whether this is a PyTorch tensor. It does not import PyTorch to find out."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_tensor(array: Array) -> Any:
    """A tensor that shares the array's memory."""
    import torch

    if any(stride < 0 for stride in array.strides):
        raise Unsupported("a PyTorch tensor cannot have a negative stride")
    if not dtypes.is_extension(array.dtype):
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def as_numpy(value: Any) -> Array:
    """Any array-like of the host, or a tensor on any device."""
    if not is_tensor(value):
        return np.asarray(value)
    dtype = dtypes.NAMES.get(str(value.dtype).removeprefix("torch."))
    if dtype is None or not dtypes.is_extension(dtype):
        return value.numpy(force=True)
    bits = value.detach().view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
    return bits.numpy(force=True).view(dtype)
