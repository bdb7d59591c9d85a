"""An array in a device's memory, with NumPy's view operations and none of its arithmetic.

NumPy works each view out, on a *shadow*: an ndarray at the device address. Reading a shadow would
crash the process, so it is shown only to operations that never touch the elements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from types import EllipsisType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cuda.device import Allocation, Device
from nd4py.core.errors import Unsupported

_VIEW_FUNCTIONS = {
    *(np.broadcast_to, np.moveaxis, np.transpose, np.swapaxes, np.expand_dims, np.squeeze),
    *(np.flip, np.diagonal, np.split, np.array_split, np.may_share_memory, np.shares_memory),
    *(np.shape, np.ndim, np.size, np.result_type, np.matrix_transpose),
    np.lib.stride_tricks.sliding_window_view,
}
_BASIC_INDEX = (int, np.integer, slice, EllipsisType, NoneType)
# A view that leaves out more than this share of its span is packed before it is moved.
_SPARSEST = 4


class DeviceArray:
    """A strided view of an allocation on a device."""

    __slots__ = ("address", "allocation", "device", "dtype", "shape", "strides")
    __array_ufunc__ = None

    def __init__(
        self,
        device: Device,
        allocation: Allocation,
        address: int,
        dtype: DType,
        shape: Shape,
        strides: Shape,
    ) -> None:
        self.device, self.allocation, self.address = device, allocation, address
        self.dtype, self.shape, self.strides = dtype, shape, strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> Any:
        return self._shadow().flags

    @property
    def T(self) -> DeviceArray:
        return self.transpose()

    @property
    def mT(self) -> DeviceArray:
        return self.swapaxes(-1, -2)

    def __len__(self) -> int:
        return len(self._shadow())

    def __iter__(self) -> Iterator[DeviceArray]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.device.name}>"

    def __getitem__(self, index: Any) -> DeviceArray:
        entries = index if isinstance(index, tuple) else (index,)
        if not all(isinstance(e, _BASIC_INDEX) and not isinstance(e, bool) for e in entries):
            raise Unsupported(
                f"{self.device.target} arrays are indexed by integers and slices only"
            )
        # With an ellipsis, NumPy gives a view of one element where it would have read it.
        return self._adopt(self._shadow()[entries if ... in entries else (*entries, ...)])

    def transpose(self, *axes: Any) -> DeviceArray:
        return self._adopt(self._shadow().transpose(*axes))

    def swapaxes(self, first: int, second: int) -> DeviceArray:
        return self._adopt(self._shadow().swapaxes(first, second))

    def squeeze(self, axis: Any = None) -> DeviceArray:
        return self._adopt(self._shadow().squeeze(axis))

    def diagonal(self, *args: int, **named: int) -> DeviceArray:
        return self._adopt(self._shadow().diagonal(*args, **named))

    def view(self, dtype: Any = None) -> DeviceArray:
        return self._adopt(self._shadow().view(self.dtype if dtype is None else dtype))

    def reshape(self, *shape: Any, order: Any = "C", copy: bool | None = None) -> DeviceArray:
        """A view where the strides allow one, and otherwise a copy, as in NumPy."""
        if not copy:
            try:
                return self._adopt(self._shadow().reshape(*shape, order=order, copy=False))
            except ValueError:
                if copy is False:
                    raise
        return self.copy(order).reshape(*shape, order=order, copy=False)

    def ravel(self) -> DeviceArray:
        return self.reshape(-1)

    def copy(self, order: str = "C") -> DeviceArray:
        packed = empty(self.device, self.shape, self.dtype, order)
        self.device.copy(packed, self)
        return packed

    def restrided(self, shape: Shape, strides: Shape, skip: int = 0) -> DeviceArray:
        """Any view of the same memory, starting `skip` bytes further on."""
        address = self.address + skip
        return DeviceArray(self.device, self.allocation, address, self.dtype, shape, strides)

    def broadcast_to(self, shape: Shape) -> DeviceArray:
        """`np.broadcast_to` without its checks, for shapes that are known to fit."""
        if shape == self.shape:
            return self
        own = [step * (size != 1) for size, step in zip(self.shape, self.strides, strict=True)]
        strides = (*[0] * len(shape), *own)[self.ndim :]
        return self.restrided(shape, strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"{self!r} cannot be brought to the host without a copy")
        low, high = span(self)
        if high - low > _SPARSEST * self.nbytes:
            return self.copy().__array__(dtype)
        data = np.empty(high - low, np.uint8)
        if self.size:
            self.device.read(self.allocation, self.address + low - self.allocation.address, data)
        host = np.ndarray(self.shape, self.dtype, data, -low, self.strides if self.size else None)
        return host.astype(dtype or self.dtype, copy=data.size != self.nbytes)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.allocation.host is not None:
            raise AttributeError("a simulated array is not on a GPU")
        self.device.synchronize()  # So the taker may use any stream.
        layout = {"shape": self.shape, "strides": self.strides if self.size else None}
        data = self.address if self.size else 0, False
        return {"version": 3, "data": data, "typestr": self.dtype.str, "stream": None, **layout}

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, named: dict[str, Any]
    ) -> Any:
        if function is np.reshape:
            return self.reshape(*args[1:], **named)
        if function is np.flip and not self.ndim:  # NumPy would read the one element.
            return self
        if function not in _VIEW_FUNCTIONS:
            raise Unsupported(f"numpy.{function.__name__} has no {self.device.target} kernel")
        shadows = [arg._shadow() if isinstance(arg, DeviceArray) else arg for arg in args]
        result = function(*shadows, **named)
        if isinstance(result, list | tuple) and result and isinstance(result[0], np.ndarray):
            return type(result)(map(self._adopt, result))
        return self._adopt(result) if isinstance(result, np.ndarray) else result

    def _shadow(self) -> Array:
        return _array_at(self.address, self.dtype, self.shape, self.strides)

    def _adopt(self, shadow: Array) -> DeviceArray:
        address = shadow.__array_interface__["data"][0]
        layout = shadow.dtype, shadow.shape, shadow.strides
        return DeviceArray(self.device, self.allocation, address, *layout)


def empty(device: Device, shape: Shape, dtype: DType, order: str = "C") -> DeviceArray:
    if order == "F":
        return empty(device, shape[::-1], dtype).T
    shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
    strides = tuple(prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
    allocation = device.allocate(max(prod(shape), 1) * dtype.itemsize)
    return DeviceArray(device, allocation, allocation.address, dtype, shape, strides)


def on_device(device: Device, array: Any) -> DeviceArray:
    """The array itself if it is there, and otherwise a copy with the same strides."""
    if isinstance(array, DeviceArray) and array.device is device:
        return array
    host = np.asarray(array)
    dtype = dtypes.as_dtype(host.dtype)
    if not host.size:
        return empty(device, host.shape, dtype)
    low, high = span(host)
    if high - low > _SPARSEST * host.nbytes or any(step % host.itemsize for step in host.strides):
        return on_device(device, host.copy())
    allocation = device.allocate(high - low)
    first = host.__array_interface__["data"][0] + low
    device.write(allocation, 0, _array_at(first, dtypes.UINT8, (high - low,), (1,)))
    address = allocation.address - low
    return DeviceArray(device, allocation, address, dtype, host.shape, host.strides)


def span(array: Any) -> tuple[int, int]:
    """The bytes that an array's elements lie within, counted from its first element."""
    if 0 in array.shape:
        return 0, 0
    low, high = 0, array.itemsize
    for size, step in zip(array.shape, array.strides, strict=True):
        if step < 0:
            low += (size - 1) * step
        else:
            high += (size - 1) * step
    return low, high


def _array_at(address: int, dtype: DType, shape: Shape, strides: Shape) -> Array:
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": np.dtype(f"u{dtype.itemsize}").str,  # NumPy 2.1 crashes on a void type here
        "shape": shape,
        "strides": strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)
