"""How far a stable solver's results may lie from the true ones, to first order.

A stable method is exact for a matrix that is off by `backward_error` times its size. Each function
here is an op's `bound`, and works matrix by matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.rounding import Rounding, finite_size

# An entry is updated n times, and the roundings add up like a random walk. These two admit LU, QR
# and Gauss-Jordan twice over, on random and on graded matrices.
_FIXED_ROUNDINGS, _ROUNDINGS_BY_ROOT = 16, 4
# In float64 the reference errs as much as a kernel, and LAPACK stops iterating sooner.
_IN_FLOAT64 = 8


def backward_error(rounding: Rounding, a: Array) -> float:
    roundings = _FIXED_ROUNDINGS + _ROUNDINGS_BY_ROOT * math.sqrt(max(a.shape[-2:]))
    return roundings * rounding.unit * (_IN_FLOAT64 if rounding.dtype == np.float64 else 1)


def iterated_error(rounding: Rounding, a: Array) -> float:
    """That of an SVD or an eigensolver. The errors of its many rotations may share a sign."""
    return 2 * backward_error(rounding, a) + max(a.shape[-2:]) * rounding.unit


def largest(values: Array) -> Array:
    """The largest magnitude in each matrix."""
    return np.abs(values).max((-2, -1), keepdims=True, initial=0)


def lengths(values: Array, axis: int) -> Array:
    """Euclidean lengths, whose squares need not fit."""
    return np.hypot.reduce(finite_size(values), axis, keepdims=True, initial=0)


def reach(a: Array) -> Array:
    """The length of each matrix's longest row or column."""
    return np.maximum(largest(lengths(a, -1)), largest(lengths(a, -2)))


def singular_values(a: Array) -> Array:
    return np.linalg.svd(np.nan_to_num(a, posinf=0, neginf=0), compute_uv=False)


def solution_sizes(inverse: Array, b: Array) -> Array:
    """The length of each column of `inverse @ b`, or of its terms where those cancel."""
    return np.maximum(lengths(inverse @ b, -2), lengths(lengths(inverse, -2).mT * b, -2))


def of_residual(rounding: Rounding, a: Array, x: Array) -> Array:
    """What `a @ x - b` may come to."""
    underflow = a.shape[-1] * rounding.tiny * (1 + reach(a))
    return backward_error(rounding, a) * reach(a) * lengths(x, -2) + underflow


def of_solution(rounding: Rounding, a: Array, inverse: Array, b: Array) -> Array:
    """Unknown where rounding its entries may make the matrix singular."""
    bound = lengths(inverse, -1) * of_residual(rounding, a, inverse @ b) + rounding.tiny
    condition = largest(finite_size(inverse) @ finite_size(a).sum(-1, keepdims=True))
    return np.where(condition * rounding.unit < 1, bound, np.inf)


def of_substitution(rounding: Rounding, triangle: Array, inverse: Array, b: Array) -> Array:
    """Entry by entry, so the first rows are judged however fast the later ones grow.

    A blocked kernel multiplies by the inverses of blocks, whose terms may be larger than x.
    """
    inverse = np.nan_to_num(np.abs(inverse), nan=np.finfo(float).max)
    terms = np.nan_to_num(finite_size(triangle) @ np.nan_to_num(inverse @ finite_size(b)))
    underflow = triangle.shape[-1] * rounding.tiny * (1 + largest(finite_size(triangle)))
    bound = inverse @ (backward_error(rounding, triangle) * terms + underflow) + rounding.tiny
    overflows = ~(np.maximum(terms, inverse @ terms) < rounding.largest / 2)
    return np.where(np.sign(inverse) @ overflows > 0, np.inf, bound)


def of_factor(rounding: Rounding, a: Array, factor: Array) -> Array:
    """A triangular factor, which moves as the Schur complements do."""
    values = singular_values(a)[..., None]
    condition = np.nan_to_num(values[..., :1, :] / values[..., -1:, :], nan=1)
    # No entry is off by more than the largest, however ill the condition.
    share = np.minimum(backward_error(rounding, a) * np.sqrt(condition), 1)
    return share * largest(finite_size(factor)) + rounding.tiny


def of_singular_values(rounding: Rounding, a: Array) -> Array:
    """Weyl's inequality: they move no more than the matrix does."""
    return iterated_error(rounding, a) * singular_values(a)[..., :1] + rounding.tiny


def of_log_determinant(rounding: Rounding, a: Array) -> Array:
    values = singular_values(a)
    moved = -np.log1p(-np.fmin(_shift(rounding, a) / values, 1))
    return moved.sum(-1) + _of_summed_logarithms(rounding, values)


def of_determinant(rounding: Rounding, a: Array, pivots: Array) -> Array:
    """A product of the singular values, which a kernel may take through their logarithms."""
    values = singular_values(a)
    raised = values + _shift(rounding, a)
    share = -np.expm1(np.log1p(-_shift(rounding, a) / raised).sum(-1))
    share = share + _of_summed_logarithms(rounding, raised)
    bound = share * np.exp(np.log(raised).sum(-1)) + rounding.tiny
    # In some order, the product of the pivots may overflow or underflow on its way.
    logarithms = np.log(np.where(pivots == 0, 1, np.abs(pivots)))
    high = np.exp(np.maximum(logarithms, 0).sum(-1))
    lost = pivots.shape[-1] * rounding.tiny * high
    return np.where(high < rounding.largest, bound + lost, np.inf)


def _shift(rounding: Rounding, a: Array) -> Array:
    return backward_error(rounding, a) * reach(a)[..., 0] + rounding.tiny


def _of_summed_logarithms(rounding: Rounding, values: Array) -> Array:
    return (values.shape[-1] + _FIXED_ROUNDINGS) * rounding.unit * np.abs(np.log(values)).sum(-1)


def rank_cutoff(a: Array) -> float:
    """The share of the largest singular value below which the reference takes one for zero."""
    return max(a.shape[-2:]) * float(np.finfo(float).eps)


class LeastSquares(NamedTuple):
    """The sizes that the errors of a least-squares solution grow with."""

    inverse: Array
    """The matrix that takes a right side to its solution."""
    gain: Array
    """The most by which that lengthens a vector."""
    condition: Array
    has_null_space: Array

    @classmethod
    def of(cls, a: Array, l2: float) -> "LeastSquares":
        u, values, transposed_v = np.linalg.svd(np.nan_to_num(a, posinf=0, neginf=0), False)
        values = values[..., None]
        is_kept = values > largest(values) * rank_cutoff(a)
        damped = np.hypot(values, math.sqrt(l2))
        gains = np.where(is_kept, values / damped / damped, 0)
        has_null_space = is_kept.sum(-2, keepdims=True) < a.shape[-1]
        weakest = np.where(is_kept, damped, np.inf).min(-2, keepdims=True, initial=np.inf)
        weakest = np.where(has_null_space & (l2 > 0), math.sqrt(l2), weakest)
        condition = np.maximum(largest(damped) / weakest, 1)
        return cls(transposed_v.mT @ (gains * u.mT), largest(gains), condition, has_null_space)


def of_least_squares(rounding: Rounding, a: Array, b: Array, l2: float) -> Array:
    """A solution moves with the matrix, with what is left of b, and into the null space."""
    inverse, gain, _, has_null_space = LeastSquares.of(a, l2)
    sizes, left = solution_sizes(inverse, b), lengths(b - a @ (inverse @ b), -2)
    moved = lengths(inverse, -1) * (sizes + gain * left) + has_null_space * gain * sizes
    return backward_error(rounding, a) * (reach(a) * moved + sizes) + rounding.tiny


def of_square_root(rounding: Rounding, root: Array) -> Array:
    """An error in the square is divided by the sum of two of the root's eigenvalues."""
    root = np.nan_to_num(root, posinf=0, neginf=0)
    values, share = singular_values(root)[..., None], iterated_error(rounding, root)
    gaps = np.minimum(values, np.abs(np.linalg.eigvals(root).real)[..., None])
    size, gap = largest(values), gaps.min(-2, keepdims=True, initial=np.inf)
    return (
        np.nan_to_num(2 * share * size * (size / (gap + math.sqrt(share) * size))) + rounding.tiny
    )
