"""Gives each word of a `call` its value and its C type, and holds them to the prototype."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.errors import Unsupported
from nd4py.runner.errors import BadCall
from nd4py.runner.targets.native.prototypes import CType
from nd4py.suites.validate.c_call import CASTS, NULL, OUT, Argument, Word

_WORD_FOR = {dtype: word for word, dtype in CASTS.items()}


class Value(NamedTuple):
    """One argument as the machine gets it. A pointer is an integer."""

    dtype: DType
    number: int | float


class Scope:
    """The arrays and the plain arguments of one call, by name. An input left out is `None`."""

    def __init__(self, arrays: Mapping[str, Array | None], plain: Mapping[str, Any]) -> None:
        self.arrays, self._plain = {NULL: None, **arrays}, plain
        given = (array.dtype for array in arrays.values() if array is not None)
        first = next(filter(dtypes.is_float, given), dtypes.FLOAT32)
        self.working = dtypes.working_dtype(first)

    def passed(self, argument: Argument, due: CType | None) -> Value:
        """Raises `BadCall` where it cannot be what is `due`, and `Unsupported` for its value."""
        if argument.name in self.arrays:
            return self._pointer(argument, self.arrays[argument.name], due)
        try:
            number = argument.value(self._look_up)
        except ZeroDivisionError:
            raise Unsupported(f"the call's {argument.text} divides by zero") from None
        if due and due.is_pointer:
            if argument.expression != 0:
                raise BadCall(f"{argument.text} is a number")
            return Value(dtypes.UINT64, 0)
        dtype = self._dtype(argument, number, due)
        if dtype.kind == "f":
            return Value(dtype, float(number))
        if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max or number != int(number):
            raise Unsupported(f"the call's {argument.text} is {number}, which is no {dtype}")
        return Value(dtype, int(number))

    def _dtype(self, argument: Argument, number: int | float, due: CType | None) -> DType:
        own = np.dtype(argument.cast or (self.working if type(number) is float else np.int64))
        if due is None:
            return own
        if due.dtype not in _WORD_FOR:
            raise BadCall("only pointers, integers, floats and doubles can be passed")
        wanted = np.dtype(due.dtype)
        if wanted.kind == "f":
            # `--arg scale=2` is not the call's fault.
            fits = own == wanted or (argument.name and own.kind != "f" and not argument.cast)
        else:  # As in C, an integer takes the parameter's width.
            fits = own.kind != "f" and (not argument.cast or own.itemsize == wanted.itemsize)
        if not fits:
            inner = argument.text.partition("(")[2][:-1] if argument.cast else argument.text
            fix = f"write {_WORD_FOR[due.dtype]}({inner}) if that is meant"
            raise BadCall(f"{argument.text} goes as {_WORD_FOR[own.name]}; {fix}")
        return own if argument.cast else wanted

    def _pointer(self, argument: Argument, array: Array | None, due: CType | None) -> Value:
        if due and not due.is_pointer:
            raise BadCall(f"{argument.text} is a pointer")
        if array is None:
            return Value(dtypes.UINT64, 0)
        for element in filter(None, (argument.cast, due and due.dtype)):
            if not _holds(dtypes.as_dtype(element), array.dtype):
                is_output = argument.text.startswith(OUT)
                fix = f", and not {element}" if is_output else f"; for {element}, give that dtype"
                raise BadCall(f"{argument.name} holds {array.dtype}{fix}")
        return Value(dtypes.UINT64, array.ctypes.data)

    def _look_up(self, word: Word) -> int | float:
        if word.name not in self.arrays:
            return self._number(word)
        if (array := self.arrays[word.name]) is None:
            return 0
        if word.at is None:
            return int(getattr(array, word.attribute))
        if not -array.ndim <= word.at < array.ndim:
            raise BadCall(f"there is no {word}, as {word.name} has shape {list(array.shape)}")
        return (array.shape if word.attribute == "shape" else strides_of(array))[word.at]

    def _number(self, word: Word) -> int | float:
        if word.name not in self._plain or word.attribute:
            names = ", ".join(name for name in (*self.arrays, *self._plain) if name != NULL)
            raise BadCall(f"there is no {word} in this call; the names are {names}")
        value = whole = self._plain[word.name]
        if isinstance(whole, tuple | list) and whole:
            if word.at is None:  # One number may stand for each axis.
                value = whole[0] if all(one == whole[0] for one in whole) else whole
            elif -len(whole) <= word.at < len(whole):
                value = whole[word.at]
        if not isinstance(value, int | float | np.number | np.bool_):
            raise Unsupported(f"the call's {word} is {whole!r}, which is no number")
        return float(value) if isinstance(value, float | np.floating) else int(value)


def strides_of(array: Array) -> list[int]:
    """In elements. One that is never stepped along gets a valid leading dimension."""
    strides, extent = [], 1
    for size, step in zip(array.shape[::-1], array.strides[::-1], strict=True):
        strides.append(step // array.itemsize if size > 1 and array.size else extent)
        extent = max(extent, abs(strides[-1]) * size)
    return strides[::-1]


def _holds(element: DType, dtype: DType) -> bool:
    """Whether an array of `dtype` is one of such elements. C keeps narrow floats in integers."""
    is_bits = element.kind in "iu" and (dtype.kind in "iub" or dtypes.is_narrow(dtype))
    return element == dtype or (is_bits and element.itemsize == dtype.itemsize)
