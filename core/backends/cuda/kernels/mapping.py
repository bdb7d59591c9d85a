"""The map engine."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda.arrays import DeviceArray
from nd4py.core.backends.cuda.device import Device
from nd4py.core.backends.cuda.kernels.sweeping import Write, across, element, sweep
from nd4py.core.backends.cuda.packs import in_packs, pack_width
from nd4py.core.backends.cuda.primitives import device_function, each
from nd4py.core.backends.cuda.views import memory_order, operand_view, view
from nd4py.core.backends.engine import Scalar
from nd4py.core.backends.scalars import is_unsigned, real_dtype, working_type
from nd4py.core.backends.steps import map_strided_pairs

_PACKS_AT_ONCE = 2  # Enough wide loads in flight, in few registers.


class Operands(NamedTuple):
    """A call's operands, with Python's numbers made NumPy's, and the types they are computed in."""

    values: list[Any]
    real: DType
    unsigned: bool

    @property
    def arrays(self) -> list[DeviceArray]:
        return [value for value in self.values if isinstance(value, DeviceArray)]


def typed_operands(outs: Sequence[DeviceArray], operands: Sequence[Any]) -> Operands:
    real = real_dtype([value.dtype for value in (*outs, *operands) if hasattr(value, "dtype")])
    numbers = {float: real.type, int: np.int64, bool: np.bool_}
    with np.errstate(over="ignore"):
        values = [numbers[type(v)](v) if type(v) in numbers else v for v in operands]
    return Operands(values, real, is_unsigned([working_type(v.dtype, real) for v in values]))


def items_for(device: Device, arrays: Sequence[DeviceArray], width: int) -> int:
    """Fewer loads for each thread where they would take too many registers."""
    items = device.geometry.items if width == 1 else _PACKS_AT_ONCE
    widths = sum(max(array.itemsize, 4) for array in arrays)
    return max(items // (1 if widths <= 8 else 2 if widths <= 24 else 4), 1)


def map(function: Scalar, out: DeviceArray | Sequence[DeviceArray], *operands: Any) -> None:
    outs = [out] if isinstance(out, DeviceArray) else list(out)
    first, given = outs[0], typed_operands(outs, operands)
    device, order = first.device, memory_order(first, range(first.ndim))
    into = [view(array, order) for array in outs]
    sources = [operand_view(value, first.shape, given.real, order) for value in given.values]
    width = pack_width([*into, *sources])
    compute = device.specialise(function, given.real, given.unsigned)
    write = _writing(compute, width, None if isinstance(out, DeviceArray) else len(outs))
    arrays = in_packs(into, width), in_packs(sources, width)
    items = items_for(device, given.arrays, width)
    sweep(device, first.size // width, _read_operands, write, arrays, items, work=first.size)


map_pairs = partial(map_strided_pairs, map)


@device_function
def _read_operands(arrays: Any, index: Any) -> Any:
    return each(element, arrays[1], (index,))


@cache
def _writing(compute: Scalar, width: int, outputs: int | None) -> Write:
    """Without a count of `outputs`, `compute` gives a number and not a tuple."""
    run, store_all = tuple(range(width)), _storing((outputs or 1) - 1)

    def one(element_in_run: Any, packs: Any) -> Any:
        return (compute(*across(packs, element_in_run)),)

    def several(element_in_run: Any, packs: Any) -> Any:
        return compute(*across(packs, element_in_run))

    results_at = device_function(several if outputs else one)

    def write(arrays: Any, index: Any, packs: Any) -> None:
        store_all(arrays[0], index, each(results_at, run, (packs,)))

    return device_function(write)


@cache
def _storing(last: int) -> Callable[[Any, Any, Any], None]:
    """The outputs may differ in type, so a loop could not go over them."""
    store_earlier = (
        _storing(last - 1) if last else device_function(lambda outs, index, results: None)
    )
    own_part = device_function(lambda results: results[last])

    def store_all(outs: Any, index: Any, results: Any) -> None:
        store_earlier(outs, index, results)
        outs[last][index] = each(own_part, results, ())

    return device_function(store_all)
