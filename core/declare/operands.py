"""Turns what a caller passes as inputs into arrays: lists, Python numbers, others' arrays."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.declare.call import Call
from nd4py.core.declare.record import Op
from nd4py.core.errors import OpError

Binder: TypeAlias = Callable[[Sequence[Any]], Call]

_UNTYPED = (int, float, list, tuple)
# A set, since to NumPy `None` equals float64.
_NUMBERS = frozenset((*dtypes.NUMBERS, *dtypes.FLOAT8S))


def as_arrays(
    op: Op, given: Sequence[Any], bind: Binder, in_declared_order: bool = True
) -> tuple[Any, ...]:
    """The inputs as arrays. As in NumPy, a Python number takes the dtype of the data beside it.

    Other Python floats take the default dtype, but only where the call then works in that.
    """
    arrays = [
        value if type(value) is np.ndarray and value.dtype.isnative else _as_array(op, value)
        for value in given
    ]
    for index in op.mutates:
        if index < len(given) and not getattr(getattr(given[index], "dtype", 0), "isnative", True):
            raise OpError(f"{op.name}: input {index}, which the op changes, is byte-swapped")
    untyped = [index for index, value in enumerate(given) if type(value) in _UNTYPED]
    if not untyped:
        return tuple(arrays)
    roles = [entry.role for entry in op.inputs.values()] if in_declared_order else []
    is_data = [
        (roles[index:] or roles[-1:] or ["data"])[0] == "data" for index in range(len(given))
    ]
    data = [
        array.dtype
        for index, array in enumerate(arrays)
        if array is not None and is_data[index] and index not in untyped
    ]
    have_common = data and (set(data) <= set(dtypes.ALL) or len(set(data)) == 1)
    beside = reduce(dtypes.promote, data) if have_common else None
    narrow = list(arrays)
    for index in untyped:
        is_number = type(given[index]) in (int, float) and arrays[index].dtype.kind in "iuf"
        if is_number and is_data[index] and in_declared_order and beside in _NUMBERS:
            arrays[index] = narrow[index] = _following(op, arrays[index], beside)
        elif arrays[index].dtype.kind == "f" and dtypes.FLOAT64 not in data:
            narrow[index] = dtypes.convert(arrays[index], dtypes.default_float_dtype())
    changed = [(arrays[i], narrow[i]) for i in untyped if arrays[i] is not narrow[i]]
    if changed and _is_needless(bind, arrays, narrow, is_alone=not data):
        return tuple(arrays)
    for wide, held in changed:
        if (lost := np.isinf(held) & np.isfinite(wide)).any():
            number = f"{wide[lost][0]:g} does not fit {held.dtype}, the default dtype"
            raise OpError(f"{op.name}: {number}; pass a float64 array")
    return tuple(narrow)


def _is_needless(bind: Binder, wide: list[Any], narrow: list[Any], is_alone: bool) -> bool:
    """Whether narrowing would only lose digits: for a cast, say, or beside 64-bit integers."""
    try:
        calls = bind(wide), bind(narrow)
    except OpError:
        return False  # The call itself says why, if the narrow one is refused.
    forms = [
        [(like.dtype, callable(like.shape) or like.shape) for like in call.results]
        for call in calls
    ]
    return forms[0] == forms[1] and (is_alone or calls[0].dtype == calls[1].dtype)


def _as_array(op: Op, value: Any) -> Any:
    is_typed = isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "strides")
    if value is None or (is_typed and not isinstance(value, np.ndarray | np.generic)):
        return value  # It is absent, or on a device.
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise OpError(f"{op.name}: a masked array is no input; fill it first")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise OpError(f"{op.name}: an input is not an array of numbers: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _following(op: Op, number: Any, beside: Any) -> Any:
    if dtypes.is_float(beside):
        return dtypes.convert(number, beside)
    if number.dtype.kind == "f":
        return number
    if not np.iinfo(beside).min <= int(number) <= np.iinfo(beside).max:
        raise OpError(f"{op.name}: {number} does not fit {beside}, the dtype beside it")
    return number.astype(beside)
