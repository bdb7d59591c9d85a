"""Kernels that are one code generator from end to end, and see arrays as bare addresses.

Shapes and strides reach such a kernel as numbers. So one compilation serves every rank, layout and
writability, and a call costs a fraction of a microsecond.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numba import types

from nd4py.core.arrays.dtypes import INT64, UINT8
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.backends.cpu.runtime.memory import aligned_empty
from nd4py.core.backends.cpu.simd.pointers import Pointer
from nd4py.core.backends.cpu.simd.staging import Address, staged
from nd4py.core.system import core_count

_Record = TypeVar("_Record")
_KEPT_BYTES = max(16, 2 * core_count()) << 20
"""Only the pages that are used take up memory."""
_per_thread = threading.local()


@cache
def program(generate: Callable[..., None], *kinds: Any, **constants: Any) -> Callable[[Any], None]:
    """Compiles `generate(*operands, **constants)`. The result takes the operands as one tuple.

    Each kind is `int`, `float`, or the dtype that an array's memory is read as. Nothing is checked
    at the call: where a kind is a dtype, the operand must be an ndarray.
    """

    @staged
    def body(operands: tuple[Any, ...]) -> None:
        generate(*operands, **constants)

    scalars = {int: types.int64, float: types.float64}
    operands = types.Tuple([scalars[k] if isinstance(k, type) else Address(k) for k in kinds])
    return kernel(lambda operands: body(operands), _nrt=False).compile((operands,))


def table(rows: Any) -> Array:
    """Records of integers, in the form in which a program takes them."""
    return np.array(rows, INT64, order="C")


def steps_of(layout: tuple[Shape, Shape, DType]) -> Shape:
    """An array's strides in elements."""
    return tuple(stride // layout[2].itemsize for stride in layout[1])


def read_record(record: type[_Record], rows: Pointer, index: Any = 0) -> _Record:
    """One row of a `table` of named tuples, as that tuple of run-time values."""
    width = len(record._fields)  # type: ignore[attr-defined]
    row = rows + index * width
    return record(*(row[field] for field in range(width)))


def workspace(size: int) -> Array:
    """At least `size` bytes, which are the calling thread's until it asks again."""
    if size > _KEPT_BYTES:
        return aligned_empty((size,), UINT8)
    try:
        return _per_thread.bytes
    except AttributeError:
        _per_thread.bytes = aligned_empty((_KEPT_BYTES,), UINT8)
        return _per_thread.bytes
