"""Corners where libraries disagree, but only among a few results. Any other result is wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array

if TYPE_CHECKING:
    from nd4py.core.declare.call import Call
    from nd4py.core.oracle.expectation import Expected

Expect: TypeAlias = Callable[["Call"], list["Expected"]]
Nearest: TypeAlias = Callable[["Call", Sequence[Array], Expect], list["Expected"] | None]


@dataclass(frozen=True)
class Corner:
    """An unspecified corner in which only the reference's result and a few others are right.

    A right result there is still no evidence, and a kernel may still refuse the call.
    """

    where: Callable[..., Any]
    admits: Callable[..., Any]
    """`admits(got, own, *inputs, **args)` marks the right elements of one output. `own` is the
    reference's result."""

    def __call__(self, *inputs: Any, **args: Any) -> Any:
        return self.where(*inputs, **args)


def among(got: Array, *values: Any) -> Array:
    """Marks where `got` is one of `values`, which broadcast. A NaN matches a NaN."""
    found = np.zeros(got.shape, bool)
    for value in values:
        found |= (got == value) | ((got != got) & (value != value))
    return found


def one_of(*values: float) -> Callable[..., Array]:
    return lambda got, *_, **__: among(got, *values)


def spreading(got: Array, own: Array, *inputs: Any, **args: Any) -> Array:
    """Admits an infinity or NaN that reaches further than in the reference, or less far."""
    return ~(np.isfinite(got) & np.isfinite(own))


def nothing_folded(sign: int) -> Callable[..., Array]:
    """Admits a fold's start, 0 or NaN as the maximum (`sign` -1) or minimum (1) of nothing."""

    def admits(got: Array, *inputs: Any, **args: Any) -> Array:
        if got.dtype == dtypes.BOOL:
            return among(got, 0, sign > 0)
        if dtypes.is_float(got.dtype):
            return among(got, 0, np.nan, sign * np.inf, sign * dtypes.finfo(got.dtype).max)
        limits = np.iinfo(got.dtype)
        return among(got, 0, *([limits.max] if sign > 0 else [limits.min, -limits.max]))

    return admits


def within_corners(
    nearest: Nearest | None, call: Call, got: Sequence[Array], expect: Expect
) -> list[Expected] | None:
    """The `nearest` of an op that has a `Corner`. It builds on the op's own, if there is one."""

    def answers(call: Call) -> list[Expected]:
        return (nearest and nearest(call, got, expect)) or expect(call)

    inputs, masks = wide_inputs(call), {}
    with np.errstate(all="ignore"):
        for name, corner in call.op.unspecified.items():
            mask = corner(*inputs, **call.args)
            each = mask if isinstance(mask, list | tuple) else [mask] * len(got)
            if any(map(np.any, each)):
                masks[name] = each
        if not any(isinstance(call.op.unspecified[name], Corner) for name in masks):
            return nearest and nearest(call, got, expect)
        found = answers(replace(call, op=replace(call.op, unspecified={})))
        for index, one in enumerate(found):
            free = np.zeros(got[index].shape, bool)
            for name, each in masks.items():
                if np.any(each[index]):
                    corner = call.op.unspecified[name]
                    is_right = not isinstance(corner, Corner) or (
                        corner.admits(got[index], one.value, *inputs, **call.args)
                        | agrees(got[index], one)
                    )
                    free |= each[index] & is_right
            bound = np.where(free, np.inf, 0.0 if one.bound is None else one.bound)
            found[index] = replace(one, bound=bound, corners=tuple(masks))
    return found


def agrees(got: Array, expected: Expected) -> Array:
    """The elements of `got` that are right by `expected`."""
    with np.errstate(all="ignore"):
        same = among(got, dtypes.convert(expected.value, got.dtype))
        if expected.bound is None:
            return same
        error = np.abs(got.astype(np.float64) - expected.value)
        return same | (error <= expected.bound) | (expected.bound == np.inf)


def taking(is_valid: Array, got: Array, expected: Expected) -> Expected:
    """`expected`, with the kernel's own choice wherever that is valid."""
    with np.errstate(all="ignore"):
        value = np.where(is_valid, got.astype(expected.value.dtype), expected.value)
    return replace(expected, value=value)


def wide_inputs(call: Call) -> list[Any]:
    """The inputs as the reference gets them."""

    def widened(array: Array, dtype: Any) -> Array:
        array = dtypes.convert(array, dtype)
        return array.astype(np.float64) if call.op.widen and dtypes.is_float(dtype) else array

    return call.map_inputs(widened)
