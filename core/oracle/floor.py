"""A floor under an op's error bound, at about the cost of the plain reference.

A result within it needs no bound. Each rule here keeps some of the terms that `propagation` adds
up and drops the others, so the floor can only be lower.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare.call import Call
from nd4py.core.oracle.expectation import OTHER_FORMULAS
from nd4py.core.oracle.followed import (
    FUNCTION_ROUNDINGS,
    MOVES,
    QUERIES,
    ROUNDINGS,
    Followed,
    plain,
)
from nd4py.core.oracle.noise.model import may_be_whole
from nd4py.core.oracle.reference import each_float, reference_operands
from nd4py.core.oracle.rounding import Rounding, half_step

Lazy: TypeAlias = Callable[[], Any] | None

# How much of an operand's relative error these pass on.
_POWERS = {np.negative: 1.0, np.absolute: 1.0, np.sqrt: 0.5, np.square: 2.0}
_FOLDS: dict[str, Any] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class Floored(Followed):
    """A value whose bound is at least `share * |value| + rest()`.

    `rest` is lazy, as a later step often drops it.
    """

    takes_grants = False

    def __init__(self, value: Any, rounding: Rounding, share: float = 0, rest: Lazy = None) -> None:
        self.value, self.rounding, self.share, self.rest = np.asarray(value), rounding, share, rest

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self.value, name)
        if name in ("T", "mT"):
            return self._moved(lambda array: getattr(array, name))
        if name in ("reshape", "transpose"):
            return lambda *args: self._moved(lambda array: getattr(array, name)(*args))
        if name in MOVES | QUERIES | {"mean", "clip", *_FOLDS}:
            return partial(getattr(np, name), self)
        raise TypeError(f"a floor cannot be followed through .{name}")

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError("a plain array has no floor")

    def __getitem__(self, key: Any) -> Floored:
        return self._moved(lambda array: array[key])

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            return NotImplemented
        if ufunc.signature is not None:
            return self.contract(ufunc, inputs)
        return self.apply(ufunc, inputs, ROUNDINGS.get(ufunc.__name__, FUNCTION_ROUNDINGS))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name, (first, *others) = function.__name__, args
        if name in MOVES - {"pad", "split", "array_split", "unstack"}:
            return self._move(lambda source: function(source, *others, **kwargs), first)
        if name not in {*QUERIES, *_FOLDS, "mean", "where", "clip"}:
            return NotImplemented
        result = function(*map(plain, args), **kwargs)
        if name in ("sum", "mean"):
            return first._summed(result, partial(function, **kwargs), others, name == "mean")
        return result if name in QUERIES else Floored(result, self.rounding)

    @property
    def error(self) -> Lazy:
        if not self.share:
            return self.rest
        return _added(lambda: self.share * np.abs(self.value), self.rest)

    def with_more(self, error: Any) -> Floored:
        return Floored(self.value, self.rounding, self.share, _added(self.rest, lambda: error))

    def apply(self, function: Any, inputs: Sequence[Any], roundings: float) -> Any:
        result = np.asarray(function(*map(plain, inputs)))
        if result.dtype != np.float64:
            return result
        a, b = self._own(inputs[0]), self._own(inputs[-1])
        share, rest = roundings * self.rounding.unit, None
        if function in (np.add, np.subtract):
            rest = _added(a.error, b.error)
        elif function is np.multiply:
            is_sign = any(one.ndim == 0 and abs(one.value) == 1 for one in (a, b))
            share = (0 if is_sign else share) + a.share + b.share
            rest = _added(_scaled(a.rest, b.value), _scaled(b.rest, a.value))
        elif function is np.divide:
            share = 2 * share + a.share + b.share
            rest = _added(_over(a.rest, b.value), _scaled(_over(b.rest, b.value), result))
        elif power := _POWERS.get(function):
            share += power * a.share
            # Beyond a small error, a root does not move in proportion.
            relative = _over(a.rest, a.value)
            rest = relative and _scaled(lambda: power * np.fmin(relative(), 1 / 16), result)
        elif function is np.exp:
            share /= 2  # as at 0
        return Floored(result, self.rounding, share, rest)

    def contract(self, linear: Callable[..., Array], factors: Sequence[Any]) -> Floored:
        operands = [self._own(one) for one in factors]
        result = linear(*(one.value for one in operands))
        if linear is not np.matmul or min(one.ndim for one in operands) < 2:
            raise TypeError("only a product of matrices has a floor")
        a, b = operands
        # Some of the terms are enough: the bound grows with the square of their number.
        step = max(math.isqrt(a.shape[-1]) // 2, 1)
        if not a.value[..., ::step].all():  # as under a causal mask
            step = max(step // 4, 1)
        left, right = np.abs(a.value[..., ::step]), np.abs(b.value[..., ::step, :])
        if may_be_whole(a.value) and may_be_whole(b.value):
            return Floored(result, self.rounding)
        unit, passed = self.rounding.unit, a.share + b.share

        def rest() -> Array:
            is_dense = left.all() and right.all()
            count = left.shape[-1] if is_dense else np.sign(left) @ np.sign(right)
            return np.maximum(left @ right, np.abs(result)) * (count * unit + passed)

        return Floored(result, self.rounding, 0, rest)

    def _summed(
        self, result: Any, fold: Callable[..., Any], axis: Sequence[Any], is_mean: bool
    ) -> Floored:
        """Each term that is not zero, but for the first, costs one rounding of the sum."""
        terms, unit = self.size // max(np.size(result), 1), self.rounding.unit
        if may_be_whole(self.value) and not (self.share or is_mean):
            return Floored(result, self.rounding)
        if self.value.min(initial=1) > 0:
            return Floored(result, self.rounding, self.share + max(terms - 1, 0) * unit)
        count = fold(self.value != 0, *axis) * (terms if is_mean else 1)
        rest = np.maximum(count - 1, 0) * unit * np.abs(result)
        return Floored(result, self.rounding, self.share, lambda: rest)

    def _own(self, source: Any) -> Floored:
        return source if isinstance(source, Floored) else Floored(source, self.rounding)

    def _moved(self, move: Callable[[Any], Array]) -> Floored:
        return self._move(move, self)

    def _move(self, move: Callable[[Any], Array], source: Any) -> Floored:
        several = isinstance(source, list | tuple)
        parts = list(map(self._own, source if several else [source]))

        def moved(arrays: list[Array]) -> Array:
            return move(arrays if several else arrays[0])

        def rest() -> Array:
            return moved(
                [np.broadcast_to(one.rest() if one.rest else 0, one.shape) for one in parts]
            )

        value, share = moved([one.value for one in parts]), min(one.share for one in parts)
        return Floored(value, self.rounding, share, rest if any(p.rest for p in parts) else None)


def floor_of(call: Call, rounding: Rounding) -> tuple[Array, Array, Array] | None:
    """The one result of a call, its magnitude, and a floor under its bound, if there is one."""
    inputs, args = reference_operands(call)
    follow: Any = partial(Floored, rounding=rounding)
    try:
        result = call.op.reference(*(each_float(follow, one) for one in inputs), **args)
    except TypeError:
        return None
    if not isinstance(result, Floored):
        return None
    size = np.abs(result.value)
    # A little less, since the bound takes the same terms by other steps.
    slack = 0.95 * OTHER_FORMULAS
    floor = size * (slack * result.share)
    if result.rest:
        floor += slack * result.rest()
    if dtypes.is_narrow(dtype := call.results[0].dtype):
        floor += half_step(size, dtype) * (floor > 0)  # An exact result must be rounded to even.
    return result.value, size, floor


def _added(*errors: Lazy) -> Lazy:
    present = [error for error in errors if error]
    return (lambda: reduce(np.add, (error() for error in present))) if present else None


def _scaled(error: Lazy, factor: Array) -> Lazy:
    return error and (lambda: error() * np.abs(factor))


def _over(error: Lazy, divisor: Array) -> Lazy:
    return error and (lambda: error() / np.abs(divisor))
