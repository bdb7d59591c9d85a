"""The recent calls of a script, and which of them made which tensor."""

from collections.abc import Callable, Hashable, Sequence
from math import isfinite
from typing import Any
from weakref import ref

import numpy as np
import torch

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.errors import OpError
from nd4py.runner.record.calls import Operand
from nd4py.runner.record.tally import Entry

SCALARS = {int, float, bool, type(None), str, torch.dtype}
_LISTS = (list, tuple)


class Value:
    """A tensor as one call saw it."""

    __slots__ = ("constant", "dtype", "held", "maker", "shape", "storage", "strides", "tensor")

    def __init__(self, tensor: Any, maker: "Step | None" = None) -> None:
        self.dtype, self.shape, self.strides = tensor.dtype, tensor.shape, tensor.stride()
        self.maker, self.tensor = maker, ref(tensor)
        self.held: Any = None
        self.storage = 0
        self.constant: Hashable = None

    def hold(self, tensor: Any) -> None:
        """Keeps the values until they have been offered to the tally."""
        self.held, self.storage = tensor, torch._C._storage_id(tensor)
        if isinstance(tensor, torch.nn.Parameter):
            self.constant = self.storage, tensor.is_inference() or tensor._version
        elif (maker := self.maker) and maker.inputs and (maker.is_view or maker.name == "_to_copy"):
            weight = maker.inputs[0].constant
            self.constant = weight and (weight, tensor.storage_offset())

    def copy(self) -> "Value":
        twin = object.__new__(Value)
        for name in self.__slots__:
            setattr(twin, name, getattr(self, name))
        return twin

    def is_same(self, other: Any) -> bool:
        is_value = isinstance(other, Value)
        return is_value and self.tensor is other.tensor and self.maker is other.maker

    def current(self) -> Operand:
        return self.operand(self.tensor() if self.held is None else self.held)

    def operand(self, tensor: Any) -> Operand:
        dtype, shape = numpy_dtype(self.dtype), tuple(self.shape)

        def read() -> Array:
            """Without real values, zeros can stand in for a tensor that is gone."""
            if tensor is None or tensor.is_meta:
                return np.broadcast_to(np.zeros((), dtype), shape)
            return _as_numpy(tensor, dtype)

        constant = self.constant and (self.constant, dtype, shape, self.strides)
        return Operand(dtype, shape, read, self.strides, constant)


class Mapping:
    """What is worked out once for all the steps that are alike."""

    def __init__(self, entries: Sequence[Entry], has_gradient_op: bool) -> None:
        self.entries, self.has_gradient_op = entries, has_gradient_op
        self._peaks: dict[int, float] | None = None

    def sets_a_record(self, step: "Step") -> bool:
        """Whether an activation is the largest yet. It spares the tally a look at most calls."""
        is_new, self._peaks = self._peaks is None, self._peaks or {}
        for at, value in enumerate(step.inputs if self.entries[-1].is_mapped else ()):
            if value.constant is None and value.dtype.is_floating_point:
                peak = _peak(value.held)
                is_new |= peak > self._peaks.get(at, -1)
                self._peaks[at] = max(peak, self._peaks.get(at, -1))
        return is_new


class Step:
    """One call of an ATen op, or several that are the pieces of one kernel."""

    __slots__ = (
        "args", "inputs", "is_absorbed", "is_covered", "is_forgotten", "is_fused", "is_view",
        "mapping", "name", "outputs", "place", "rule", "whole",
    )  # fmt: skip

    def __init__(
        self, name: str, rule: Callable[..., Any] | None, args: dict[str, Any], inputs: list[Value]
    ) -> None:
        self.name, self.rule, self.inputs = name, rule, inputs
        self.args = args
        """By the names of the op's schema, but that the first is `x`."""
        self.outputs: list[Value] = []
        self.place = ""
        self.mapping: Mapping | None = None
        """While it is counted."""
        self.is_view = self.is_fused = self.is_forgotten = False
        self.is_absorbed = False
        """It has turned out to be a piece."""
        self.is_covered = False
        """One of our gradient ops stands for all that autograd does for it."""
        self.whole: Callable[[], None] | None = None
        """In a module that is recorded whole, says that the module's gradient is taken."""

    def __getitem__(self, name: str) -> Any:
        return self.args.get(name)


def each_mapped(change: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """`value`, with `change` applied to each of that kind in it. Lists become tuples."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, _LISTS):
        return tuple(
            [item if type(item) in SCALARS else each_mapped(change, kind, item) for item in value]
        )
    return value


def numpy_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in dtypes.NAMES:
        raise OpError(f"{name} is not a dtype of nd4py")
    return dtypes.NAMES[name]


def _peak(tensor: Any) -> float:
    if not tensor.numel():
        return 0
    low, high = (tensor if tensor.itemsize > 1 else tensor.float()).aminmax()
    peak = max(-low.item(), high.item())
    return peak if isfinite(peak) else _peak(tensor.float().nan_to_num(0, 0, 0))


def _as_numpy(tensor: Any, dtype: DType) -> Array:
    """Through DLPack, since after `.numpy()` the script could no longer resize the tensor."""
    tensor = tensor.detach().resolve_neg().cpu()
    if dtypes.is_extension(dtype):
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    return np.from_dlpack(tensor).view(dtype)
