"""Results that may not have been computed yet when the call returns."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays.tensors import is_tensor
from nd4py.runner.targets.contender import Contender

# On a GPU, waiting for the device completes the arrays of these packages.
_DEVICE_ARRAYS = ("cupy", "numba", "numba_cuda", "nd4py")


def is_complete(value: Any, on_host: bool) -> bool:
    """Whether reading it runs no code of the kernel's. A JAX array or a lazy object does."""
    kind = type(value)
    if kind in (type(None), bool, int, float) or issubclass(kind, np.ndarray | np.generic):
        return True  # The judge reads the memory of a subclass, and calls none of its methods.
    if getattr(kind, "__iter__", None) in (tuple.__iter__, list.__iter__):
        return all(is_complete(part, on_host) for part in value)
    if kind in (dict, OrderedDict):
        return is_complete(list(value.values()), on_host)
    if is_tensor(value):
        torch = sys.modules["torch"]
        is_plain = kind in (torch.Tensor, torch.nn.Parameter) and not value.is_neg()
        if not on_host:
            return is_plain and value.is_cuda
        is_hooked = "numpy" in vars(value) or torch.overrides.has_torch_function_unary(value)
        return is_plain and value.is_cpu and not is_hooked
    return not on_host and kind.__module__.partition(".")[0] in _DEVICE_ARRAYS


def reader_for(example: Any, contender: Contender) -> Callable[[Any], Sequence[Any]]:
    """What completes such a result and gives its arrays. It is on the clock, so it does little."""
    kind, collect = type(example), contender.collect
    if kind.__module__.partition(".")[0] == "jaxlib":
        return lambda value: (value.block_until_ready(),) if type(value) is kind else collect(value)
    if contender.memory.is_host and hasattr(kind, "__array__") and not is_tensor(example):
        return lambda value: (np.asarray(value),) if type(value) is kind else collect(value)
    return collect
