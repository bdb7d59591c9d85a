"""How each kind of arithmetic step passes on the errors of its operands, and adds its own.

An infinite error means that anything may happen, as after an overflow.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import permutations, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.followed import FUNCTION_ROUNDINGS
from nd4py.core.oracle.rounding import Rounding, finite_size, is_held_by

# A value that is known to this many roundings, and that a half type holds, is rounded to itself.
_SETTLED = 8


class Operand(NamedTuple):
    """A value and the bound on its error, which is `None` if it is exact."""

    value: Array
    error: Array | None
    """`None` where the value is exact."""


Folding: TypeAlias = Callable[[np.ufunc, Array], Array]
"""Folds an array with any ufunc, grouping its elements in one fixed way."""


def consumed(operand: Operand, rounding: Rounding) -> Operand:
    """The operand as a later step sees it: if it overflowed, what follows is unknown."""
    value, error = operand
    if error is None:
        return operand
    reach = finite_size(value) + error
    if reach.max(initial=0) < rounding.largest:
        return operand
    return Operand(value, np.where(reach < rounding.largest, error, np.inf))


def stored(operand: Operand, rounding: Rounding) -> Operand:
    """The operand as an inexact step sees it, after a kernel has kept it in a half type."""
    value, error = operand
    if rounding.stored is None or (error is None and not rounding.rounds_inputs):
        return operand
    size, is_kept = finite_size(value), is_held_by(value, rounding.stored) | np.isnan(value)
    if error is not None:
        is_kept &= error <= _SETTLED * rounding.unit * size
    if is_kept.all():
        return operand
    lost = np.where(is_kept, 0.0, rounding.of_storing(_total(size, error)))
    return Operand(value, _total(lost, error))


def of_sum(result: Array, a: Operand, b: Operand, rounding: Rounding) -> Array:
    return _total(rounding.unit * finite_size(result), a.error, b.error)


def of_product(result: Array, a: Operand, b: Operand, rounding: Rounding) -> Array | None:
    for one, other in ((a, b), (b, a)):
        if one.error is None and one.value.ndim == 0 and abs(one.value) == 1:
            return other.error
    underflow = rounding.tiny * ((a.value != 0) & (b.value != 0))
    own = rounding.unit * finite_size(result) + underflow
    return _total(own, _scaled_error(a, b), _scaled_error(b, a))


def _scaled_error(one: Operand, factor: Operand) -> Array | None:
    if one.error is None:
        return None
    error = one.error * _total(finite_size(factor.value), factor.error)
    if (infinite := np.isinf(factor.value)).any():
        return np.where(infinite & _may_vanish(one), np.inf, error)
    return error


def _may_vanish(operand: Operand) -> Array:
    """Where a kernel may hold zero or the other sign, so that times infinity it is anything."""
    value, error = operand
    return np.zeros(value.shape, bool) if error is None else (error > 0) & (error >= abs(value))


def of_quotient(result: Array, a: Operand, b: Operand, rounding: Rounding) -> Array:
    size = finite_size(result)
    # Two roundings, since multiplying by the reciprocal is sound.
    own = (rounding.unit + rounding.intermediate_unit) * size + rounding.tiny * (a.value != 0)
    if a.error is None and b.error is None:
        return own
    passed = _total(a.error, None if b.error is None else size * b.error)
    least = np.abs(b.value) if b.error is None else np.maximum(np.abs(b.value) - b.error, 0)
    may_be_zero = False if b.error is None else (least == 0) & (b.error > 0)
    return own + np.where(may_be_zero, np.inf, np.where(passed == 0, 0.0, passed / least))


def of_function(
    function: Callable[..., Array],
    result: Array,
    operands: Sequence[Operand],
    roundings: float,
    rounding: Rounding,
) -> Array | None:
    """The error of `function`, found at the ends of its operands' intervals, with no derivative."""
    own = None
    if roundings:
        # Library functions may flush to zero below the normal range; sqrt and its like do not.
        floor = rounding.smallest_normal if roundings >= FUNCTION_ROUNDINGS else rounding.tiny
        own = roundings * rounding.unit * finite_size(result) + floor * _any_finite(operands)
    errors = [operand.error for operand in operands if operand.error is not None]
    if not errors:
        return own
    moved = [np.abs(function(*corner) - result) for corner in product(*map(_ends, operands))]
    # NaN comes from inf - inf, or from an end outside the function's domain.
    spread = reduce(np.fmax, moved, np.float64(0))
    return _total(np.where(np.isinf(_total(*errors)), np.inf, spread), own)


def of_exponential(result: Array, power: Operand, rounding: Rounding) -> Array | None:
    # exp2(x * log2(e)) is sound, and rounds the argument first.
    moved = _total(rounding.unit * finite_size(power.value), power.error)
    error = of_function(np.exp, result, [Operand(power.value, moved)], FUNCTION_ROUNDINGS, rounding)
    assert error is not None
    # At 0 a series is its first term alone, and so within one step of 1.
    return np.where((power.value == 0) & (moved == 0), 2 * rounding.unit, error)


def _any_finite(operands: Sequence[Operand]) -> Array:
    return reduce(np.logical_or, (np.isfinite(operand.value) for operand in operands))


def _ends(operand: Operand) -> tuple[Array, ...]:
    value, error = operand
    if error is None:
        return (value,)
    # A step smaller than float64 can resolve would move nothing.
    step = np.where(error > 0, np.maximum(error, 2.0**-52 * finite_size(value)), 0.0)
    return value - step, value + step


def of_folded_sum(fold: Folding, terms: Operand, rounding: Rounding) -> Array | None:
    """The error of a sum in any order: one rounding of Σ|terms| for each non-zero term."""
    size = finite_size(terms.value)
    magnitude = fold(np.add, size)
    if _sums_exactly(magnitude, [terms], rounding):
        return None
    passed = None if terms.error is None else fold(np.add, terms.error)
    count = fold(np.add, (size != 0).astype(np.float64))
    return _summation_error(np.maximum(count - 1, 0), magnitude, passed, rounding)


def of_mean(fold: Folding, terms: Operand, count: float, rounding: Rounding) -> Array:
    """The error of a mean. It is never 0: a kernel may divide each term, or keep a running mean."""
    size = finite_size(terms.value)
    added = fold(np.add, (size != 0).astype(np.float64))
    # A running mean is rounded at each zero too. Those errors have no common sign, until its step
    # changes so slowly that it rounds the same way about count² · unit times in a row.
    zeros = count - added
    roundings = added + 1 + 2 * np.sqrt(zeros) + zeros * min(count * rounding.unit, 1)
    passed = None if terms.error is None else fold(np.add, terms.error)
    error = _summation_error(roundings, fold(np.add, size), passed, rounding)
    if rounding.stored is not None:  # The sum may be kept before it is divided.
        error = error + rounding.of_storing(finite_size(fold(np.add, terms.value)))
    return error / max(count, 1) + added * rounding.tiny


def of_contraction(
    contract: Callable[..., Array], factors: Sequence[Operand], rounding: Rounding
) -> Array | None:
    """The error of a sum of products, such as a matrix product."""
    factors = [_narrowed(factor, rounding) for factor in factors]
    sizes = [finite_size(factor.value) for factor in factors]
    magnitude = contract(*sizes)
    if _sums_exactly(magnitude, factors, rounding):
        return None
    count = contract(*((size != 0).astype(np.float64) for size in sizes)) + (len(factors) - 2)
    passed = None
    for index, factor in enumerate(factors):
        if factor.error is not None:
            passed = _total(passed, contract(*sizes[:index], factor.error, *sizes[index + 1 :]))
            sizes[index] = sizes[index] + factor.error
    error = _summation_error(count, magnitude, passed, rounding) + count * rounding.underflow
    for zero, infinite in permutations(range(len(factors)), 2):
        if factors[zero].error is not None and np.isinf(factors[infinite].value).any():
            marks = [np.ones(size.shape) for size in sizes]
            marks[zero] *= _may_vanish(factors[zero])
            marks[infinite] *= np.isinf(factors[infinite].value)
            error = np.where(contract(*marks) > 0, np.inf, error)
    return error


def _narrowed(factor: Operand, rounding: Rounding) -> Operand:
    """A computed factor, with the worst error of rounding it to the declared precision."""
    value, error = factor
    if error is None or rounding.precision is None:
        return factor
    return Operand(value, error + np.where(error > 0, rounding.operand_step(value), 0.0))


def _sums_exactly(magnitude: Array, operands: Sequence[Operand], rounding: Rounding) -> bool:
    """Where the terms are small integers, which add without rounding in any order."""

    def is_whole(value: Array) -> bool:
        return bool(np.array_equal(value, np.rint(value), equal_nan=True))

    return (
        all(operand.error is None or not operand.error.any() for operand in operands)
        and np.max(magnitude, initial=0) * rounding.unit <= 1
        and all(is_whole(one.value.flat[:16]) and is_whole(one.value) for one in operands)
    )


def _summation_error(
    roundings: Array, magnitude: Array, passed: Array | None, rounding: Rounding
) -> Array:
    reach = _total(magnitude, passed)
    error = _total(roundings * rounding.unit * reach, passed)
    return np.where(reach + error <= rounding.largest, error, np.inf)


def of_folded_product(fold: Folding, factors: Operand, rounding: Rounding) -> Array:
    size = np.where(np.isfinite(factors.value), np.abs(factors.value), 1.0)
    reach = _total(size, factors.error)
    magnitude = fold(np.multiply, reach)
    count = fold(np.add, (reach != 1).astype(np.float64))
    # Some order of multiplication meets all the large factors first, or all the small ones.
    peak = fold(np.multiply, np.maximum(reach, 1))
    dip = fold(np.multiply, np.where(reach == 0, 1.0, np.minimum(reach, 1)))
    vanishes = (dip < rounding.tiny) & fold(np.maximum, np.isinf(factors.value) * 1.0).astype(bool)
    error = magnitude - fold(np.multiply, size)
    error = error + count * (rounding.unit * magnitude + rounding.tiny * peak)
    return np.where((peak <= rounding.largest) & ~vanishes, error, np.inf)


def mark_overflow(
    result: Array, error: Array | None, operands: Sequence[Operand], rounding: Rounding
) -> Array | None:
    """Where float64 itself overflowed, leaves an error so large that `consumed` notices."""
    if rounding.dtype != np.float64 or not np.isinf(result).any():
        return error
    overflowed = np.isinf(result)
    for operand in operands:
        overflowed = overflowed & np.isfinite(operand.value) & (operand.value != 0)
    return np.maximum(overflowed * rounding.largest, 0.0 if error is None else error)


def _total(*errors: Any) -> Any:
    present = [error for error in errors if error is not None]
    return reduce(np.add, present) if present else None
