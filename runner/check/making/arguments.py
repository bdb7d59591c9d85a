"""Turns what a maker returns into the arrays and the named arguments of a case."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.tensors import as_numpy
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare import find_op
from nd4py.runner.check.making.made import Made, MakerError, Order
from nd4py.runner.targets.user.modules import plain_function
from nd4py.suites.model.address import is_native

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_WANTED = "arrays, tensors, numbers, bools, strings, None, and tuples of plain values"


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, bool | int | float | str | np.generic)


def plain(value: Any) -> Any:
    """A plain value in the form in which a suite holds it."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    if isinstance(value, np.generic):
        return float(value) if dtypes.is_float(value.dtype) else value.item()
    kind = next((one for one in (bool, int, float) if isinstance(value, one)), None)
    return kind(value) if kind else value and str.__str__(value)


def parameters_of(function: Any) -> list[inspect.Parameter]:
    """A function's parameters, or those of a module's `forward`, without the buffer `out`."""
    try:
        found = inspect.signature(plain_function(function)).parameters.values()
    except (TypeError, ValueError):  # compiled functions often have no signature to read
        return []
    return [one for one in found if one.name != "out"]


def call_from(
    order: Order,
    returned: Any,
    kept: Sequence[Any],
    load: Callable[[str], Any],
    convert_to: DType | None,
) -> Made:
    """The call for what a maker returned, or `MakerError`. Floats take any `convert_to`."""
    results = [returned] if _is_array(returned) else returned
    if not isinstance(results, tuple | list) or not any(map(_is_array, results)):
        what = "no array" if isinstance(results, tuple | list) else type(results).__name__
        raise MakerError(
            f"{order.name} returned {what}; it must return the call's arguments, in a tuple"
        )
    names = _Names(order, load)
    arrays: dict[str, Array] = {}
    protected, strides, args = set(), {}, {}
    bind: dict[str, str] = {}
    for position, value in enumerate(results):
        if _is_array(value):
            name, array = names.of_array(position), _fetched(order, position, value)
            is_kept = any(_stems_from(value, array, one) for one in kept)
            if not array.flags.c_contiguous:
                strides[name] = tuple(step // array.itemsize for step in array.strides)
            is_float = dtypes.is_float(array.dtype)
            if is_kept or not (is_float or names.is_packed(len(arrays))) or _overlaps(array):
                protected.add(name)
            # A float8 holds what the maker has quantised, in any working dtype.
            is_data = array.dtype in dtypes.FLOATS and (order.is_problem or not is_kept)
            if convert_to is not None and is_data:
                array = dtypes.made_to_fit(array, convert_to)
            arrays[name] = np.array(array, order="C")
        elif not is_plain(value):
            raise MakerError(
                f"{order.name} returned a value of type {type(value).__name__} at position "
                f"{position}; it may return {_WANTED}"
            )
        elif argument := names.of_plain(position, value, any(map(_is_array, results[position:]))):
            args[argument] = plain(value)
            bind |= names.binding(position, argument)
    return Made(arrays, frozenset(protected), strides, args, bind)


class _Names:
    """What the arguments at each position are called."""

    def __init__(self, order: Order, load: Callable[[str], Any]) -> None:
        case = self._case = order.case
        self._maker, self._op = order.name, find_op(case.op) if case.op else None
        in_python = case.kernel and not is_native(case.kernel)
        self._kernel = parameters_of(load(case.kernel or "")) if in_python else []
        if self._op is None:
            self._owner = "the reference"
            self._names = _positional(parameters_of(load(case.specification or "")))
            return
        self._owner = "the kernel" if case.kernel else self._op.name
        self._names = _positional(self._kernel) or [*self._op.inputs, *self._op.args]
        if order.adds_gradient:
            inputs = [one for one in self._names if case.bind.get(one, one) not in self._op.args]
            self._names = [name for name in self._names if [name] != inputs[-1:]]

    def is_packed(self, number: int) -> bool:
        """Whether the op takes its input of this number as blocks."""
        declared = list(self._op.inputs.values())[number:] if self._op else []
        return bool(declared) and declared[0].is_packed

    def of_array(self, position: int) -> str:
        return self._names[position] if position < len(self._names) else f"input {position}"

    def of_plain(self, position: int, value: Any, is_before_an_array: bool) -> str | None:
        """`None` for an optional input of the op that is left out."""
        gave = f"{self._maker} returned {value!r} at position {position}"
        if position >= len(self._names):
            raise MakerError(f"{gave}, where {self._owner} has no named parameter")
        name = self._names[position]
        if self._op is None:
            return name
        if (argument := self._case.bind.get(name, name)) in self._op.args:
            return argument
        if value is None and not is_before_an_array:
            return None
        problem = f"{gave}, for the parameter {name!r}, which is no argument of {self._op.name}"
        if self._op.args and value is not None:
            problem += f"; if it is one of {', '.join(self._op.args)}, say --bind {name}=ARG"
        raise MakerError(problem)

    def binding(self, position: int, argument: str) -> dict[str, str]:
        """For a kernel that has another name for it than the reference has."""
        known = [self._case.bind.get(one.name, one.name) for one in self._kernel]
        if self._op or self._case.like or argument in known:
            return {}
        return dict.fromkeys(_positional(self._kernel)[position : position + 1], argument)


def _positional(parameters: list[inspect.Parameter]) -> list[str]:
    return [one.name for one in parameters if one.kind in _POSITIONAL]


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic | type)


def _fetched(order: Order, position: int, value: Any) -> Array:
    try:
        array = as_numpy(value)
        if array.dtype in dtypes.RECORDS:
            return array
        problem = f"nd4py has no dtype {array.dtype}"
    except (TypeError, ValueError, RuntimeError) as error:
        problem = str(error)
    raise MakerError(f"{order.name} returned an array at position {position}, but {problem}")


def _stems_from(value: Any, array: Array, kept: Any) -> bool:
    """Whether it is the kept array, a view of it, or its copy in any dtype."""
    other = as_numpy(kept)
    if value is kept or np.shares_memory(array, other):
        return True
    # Two arrays of zeros are equal without one being the other's copy.
    if other.shape != array.shape or (other.dtype == array.dtype and not other.any()):
        return False
    return dtypes.convert(other, array.dtype).tobytes() == array.tobytes()


def _overlaps(array: Array) -> bool:
    """Whether elements may share a cell, as after a broadcast. Their values are then not free."""
    reach = array.itemsize
    for step, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and step < reach:
            return array.size > 0
        reach += step * (size - 1)
    return False
