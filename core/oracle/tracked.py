"""Arrays that carry a bound on their rounding error through plain NumPy code.

Running a reference on them gives the op's error bound for those very inputs, element by element,
so an op need not state one. Comparisons and other non-float results are plain arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle import propagation
from nd4py.core.oracle.followed import (
    EXACT,
    FILLS,
    FUNCTION_ROUNDINGS,
    MOVES,
    QUERIES,
    ROUNDINGS,
    Followed,
    fold_at,
    fold_by,
    plain,
)
from nd4py.core.oracle.propagation import Folding, Operand
from nd4py.core.oracle.rounding import Rounding

_ARITHMETIC: dict[Any, Callable[..., Array | None]] = {
    np.add: propagation.of_sum,
    np.subtract: propagation.of_sum,
    np.multiply: propagation.of_product,
    np.divide: propagation.of_quotient,
}
_REDUCTIONS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_SCANS: dict[str, Any] = {"cumsum": np.add, "cumprod": np.multiply}


class Tracked(Followed):
    """A value, and the most by which a sound kernel's may differ. `None` says that it is exact."""

    def __init__(self, value: Any, error: Any, rounding: Rounding) -> None:
        self.value: Array = np.asarray(value)
        if error is not None and np.shape(error) != self.value.shape:
            error = np.broadcast_to(error, self.value.shape).copy()
        self.error: Array | None = None if error is None else np.asarray(error)
        self.rounding = rounding

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self.value, name)
        if name in ("T", "mT"):
            return self._moved(lambda array: getattr(array, name))
        if name in MOVES | QUERIES | {"mean", "clip", *_REDUCTIONS, *_SCANS}:
            return partial(getattr(np, name), self)
        raise AttributeError(f"rounding errors cannot be followed through .{name}")

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError("a plain array would lose the error bound; start from np.zeros_like")

    def with_more(self, error: Any) -> Tracked:
        return Tracked(
            self.value, error if self.error is None else self.error + error, self.rounding
        )

    def __getitem__(self, key: Any) -> Tracked:
        return self._moved(lambda array: array[key])

    def __setitem__(self, key: Any, source: Any) -> None:
        value, error = self._operand(source)
        self.value[key] = value
        if error is not None or self.error is not None:
            self.error = self._error_array()
            self.error[key] = 0 if error is None else error

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Tracked:
        return self._moved(lambda array: getattr(array, name)(*args, **kwargs))

    reshape = partialmethod(_method, "reshape")
    transpose = partialmethod(_method, "transpose")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        if method == "at":
            return self._fold_at(ufunc, *inputs)
        if method != "__call__":
            result = self._fold(ufunc, partial(fold_by, method, kwargs, ufunc), *inputs)
        elif kwargs:
            return NotImplemented
        elif ufunc in (np.matmul, np.vecdot):
            result = self.contract(ufunc, inputs)
        else:
            result = self.apply(ufunc, inputs, ROUNDINGS.get(ufunc.__name__, FUNCTION_ROUNDINGS))
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in MOVES:
            return self._move(function, *args, **kwargs)
        if name in QUERIES:
            return function(*map(plain, args), **kwargs)
        if name in FILLS:
            filled = function(self.value, *args[1:], **kwargs)
            exact = Tracked(filled, np.zeros(filled.shape), self.rounding)
            return exact if filled.dtype == np.float64 else filled
        if name in _REDUCTIONS:
            axis = args[1] if len(args) > 1 else kwargs.pop("axis", None)
            return _REDUCTIONS[name].reduce(args[0], axis=axis, **kwargs)
        if name in _SCANS:
            return _SCANS[name].accumulate(args[0], *args[1:], **kwargs)
        if name == "einsum":
            return self.contract(partial(function, args[0], **kwargs), args[1:])
        if name in ("tensordot", "dot", "outer"):
            return self.contract(lambda a, b: function(a, b, *args[2:], **kwargs), args[:2])
        if name in _COMPOSITES:
            return _COMPOSITES[name](self, *args, **kwargs)
        return NotImplemented

    def apply(self, function: Any, inputs: Sequence[Any], roundings: float) -> Any:
        result = np.asarray(function(*map(plain, inputs)))
        if result.dtype != np.float64:
            return result
        operands = self._consumed(inputs, function)
        if function is np.exp:
            error = propagation.of_exponential(result, operands[0], self.rounding)
        elif function in _ARITHMETIC:
            error = _ARITHMETIC[function](result, *operands, self.rounding)
        else:
            error = propagation.of_function(function, result, operands, roundings, self.rounding)
        error = propagation.mark_overflow(result, error, operands, self.rounding)
        return Tracked(result, error, self.rounding)

    def _fold(self, ufunc: Any, fold: Folding, source: Any) -> Tracked:
        (terms,) = self._consumed([source], ufunc)
        result = fold(ufunc, terms.value)
        if ufunc is np.add:
            error = propagation.of_folded_sum(fold, terms, self.rounding)
        elif ufunc is np.multiply:
            error = propagation.of_folded_product(fold, terms, self.rounding)
        elif terms.error is None:
            error = None
        else:
            moved = [
                abs(fold(ufunc, terms.value + sign * terms.error) - result) for sign in (1, -1)
            ]
            unknown = np.isinf(fold(np.add, terms.error))
            error = np.where(unknown, np.inf, np.fmax(np.fmax(*moved), 0))
        return Tracked(result, error, self.rounding)

    def _fold_at(self, ufunc: Any, target: Tracked, key: Any, updates: Any) -> None:
        target[...] = self._fold(ufunc, *fold_at(target, key, self._tracked(updates)))

    def contract(self, linear: Callable[..., Array], factors: Sequence[Any]) -> Tracked:
        operands = self._consumed(factors)
        result = linear(*(operand.value for operand in operands))
        error = propagation.of_contraction(linear, operands, self.rounding)
        return Tracked(result, error, self.rounding)

    def _move(self, function: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
        several = isinstance(source, list | tuple)
        parts = [self._tracked(part) for part in (source if several else [source])]
        values = [part.value for part in parts]
        value = function(values if several else values[0], *args, **kwargs)
        error = None
        if any(part.error is not None for part in parts):
            kwargs.pop("constant_values", None)
            errors = [part._error_array() for part in parts]
            error = function(errors if several else errors[0], *args, **kwargs)
        if isinstance(value, list | tuple):
            pairs = zip(value, error or [None] * len(value), strict=True)
            return [Tracked(*pair, self.rounding) for pair in pairs]
        return Tracked(value, error, self.rounding)

    def _moved(self, move: Callable[[Array], Array]) -> Tracked:
        error = None if self.error is None else move(self.error)
        return Tracked(move(self.value), error, self.rounding)

    def _where(self, condition: Any, chosen: Any, other: Any) -> Tracked:
        (a, a_error), (b, b_error) = self._operand(chosen), self._operand(other)
        error = None
        if a_error is not None or b_error is not None:
            errors = (0.0 if error is None else error for error in (a_error, b_error))
            error = np.where(plain(condition), *errors)
        return Tracked(np.where(plain(condition), a, b), error, self.rounding)

    def _mean(self, x: Tracked, axis: Any = None, keepdims: bool = False) -> Any:
        axes = range(x.ndim) if axis is None else np.atleast_1d(axis)
        count = np.float64(math.prod(x.shape[index] for index in axes))
        fold = partial(fold_by, "reduce", {"axis": axis, "keepdims": keepdims}, np.add)
        (terms,) = self._consumed([x])
        error = propagation.of_mean(fold, terms, count, self.rounding)
        return Tracked(fold(np.add, terms.value) / count, error, self.rounding)

    def _error_array(self) -> Array:
        return np.zeros(self.shape) if self.error is None else self.error

    def _tracked(self, source: Any) -> Any:
        return Tracked(*self._operand(source), self.rounding)

    def _operand(self, source: Any) -> Operand:
        if isinstance(source, Tracked):
            return Operand(source.value, source.error)
        value = np.asarray(source, dtype=np.float64)
        return Operand(value, self.rounding.of_constant(value))

    def _consumed(self, sources: Sequence[Any], step: Any = None) -> list[Operand]:
        operands = [propagation.consumed(self._operand(one), self.rounding) for one in sources]
        # Rounding before an exact step is the same as rounding after it, and is counted there.
        if getattr(step, "__name__", None) in EXACT:
            return operands
        return [propagation.stored(operand, self.rounding) for operand in operands]


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "where": Tracked._where,
    "mean": Tracked._mean,
    "clip": lambda _, x, low, high: np.minimum(np.maximum(x, low), high),
    "sort": lambda _, x, axis=-1: np.take_along_axis(x, np.argsort(x, axis), axis),
    "broadcast_arrays": lambda _, *arrays: [
        np.broadcast_to(one, np.broadcast_shapes(*map(np.shape, arrays))) for one in arrays
    ],
}
