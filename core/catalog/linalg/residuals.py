"""Judges a solver's results by how well they satisfy the equations that define them.

That sees an error of 1% where the matrix is too ill-conditioned for a bound on the results to, and
it admits any signs and bases of singular vectors and either pivot of a tie. An *excess* is a
residual over what it may be, for each matrix: above 1, the results are wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.catalog.linalg import bounds
from nd4py.core.catalog.linalg.bounds import backward_error, largest, lengths, reach
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, Nearest, wide_inputs
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.rounding import Rounding, finite_size, half_step, rounding_for

# What another order of the same steps may lose, beside the order that we try.
_OTHER_ORDERS = 4
# Closed forms such as Cramer's rule leave large residuals. This near to the truth, none is asked.
_NEAR_ROUNDINGS = 256


def by_residual(judge: Callable[..., list[Expected]]) -> Nearest:
    """An op's `nearest`, from `judge(rounding, got, expected, *inputs, **args)`."""

    def nearest(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
        expected, inputs = expect(call), wide_inputs(call)
        rounded = (dtypes.convert(one.value, one.dtype) for one in expected)
        if not all(one.size and np.isfinite(one).all() for one in (*inputs, *rounded)):
            return expected
        rounding = rounding_for(min(call.dtype, got[0].dtype, key=lambda dtype: dtype.itemsize))
        with np.errstate(all="ignore"):
            wide = [one.astype(np.float64) for one in got]
            return judge(rounding, wide, expected, *inputs, **call.args)

    return nearest


def solution(rounding: Rounding, got: Array, own: Expected, a: Array, b: Array) -> Expected:
    """`a @ x` is `b`, as nearly as elimination or a product with the inverse makes it."""
    sizes = bounds.solution_sizes(np.linalg.inv(a), b)
    stored = _stored(own.value, own.dtype)
    allowed = bounds.of_residual(rounding, a, sizes) + np.abs(a) @ stored
    near = _NEAR_ROUNDINGS * rounding.unit * largest(own.value)
    is_inverse = a.shape == b.shape and (b == np.eye(a.shape[-1])).all()

    def excesses(x: Array) -> Array:
        error = x - own.value
        residual = np.minimum(_excess_beside(b, a @ error, allowed), _excess(error, near))
        if is_inverse:  # One that is found row by row has its small residual on the other side.
            by_rows = bounds.of_residual(rounding, a, own.value.mT).mT + stored @ np.abs(a)
            residual = np.minimum(residual, _excess(error @ a, by_rows))
        return np.stack([residual, _excess(error, own.bound)])

    found = excesses(got)
    if (found > 1).any() and np.isfinite(got).all():
        sound = excesses(_by_gauss_jordan(a.astype(rounding.dtype), b.astype(rounding.dtype)))
        found /= np.maximum(_OTHER_ORDERS * np.nan_to_num(sound, posinf=0), 1)
    return _settled(own, got, found.max(0))


def _by_gauss_jordan(a: Array, b: Array) -> Array:
    """It shows what elimination loses on this very matrix, whose entries may grow on the way."""
    rows, size = np.concatenate([a, b], -1), a.shape[-1]
    for item in np.ndindex(a.shape[:-2]):
        for step in range(size):
            rest = rows[item][:, step:]
            swap = [step, step + int(np.abs(rest[step:, 0]).argmax())]
            rest[swap] = rest[swap[::-1]]
            pivot = rest[step] / rest[step, 0]
            rest -= np.outer(rest[:, 0], pivot)
            rest[step] = pivot
    return rows[..., size:]


def least_squares(
    rounding: Rounding, got: list[Array], expected: list[Expected], a: Array, b: Array, l2: float
) -> list[Expected]:
    """The normal equations hold. Solving them squares the condition, and is sound."""
    (x,), (own,) = got, expected
    inverse, gain, condition, has_null_space = bounds.LeastSquares.of(a, l2)
    normal, error = a.mT @ a + l2 * np.eye(a.shape[-1]), x - own.value
    # A wide system may be solved through `a @ a.T`, whose own solution is longer.
    sizes = bounds.solution_sizes(inverse, b) * np.where(has_null_space, condition, 1)
    share = backward_error(rounding, a)
    allowed = share * (reach(normal) * sizes + reach(a) * lengths(b, -2)) + rounding.tiny
    allowed = allowed + np.abs(normal) @ _stored(own.value, own.dtype)
    farthest = own.bound + share * condition**2 * gain * lengths(b, -2)
    excess = _excess_beside(a.mT @ b, normal @ error, allowed)
    return [_settled(own, x, np.maximum(excess, _excess(error, farthest)))]


def cholesky(
    rounding: Rounding, got: list[Array], expected: list[Expected], a: Array
) -> list[Expected]:
    (factor,), (own,) = got, expected
    rows, stored = lengths(own.value, -1), _stored(own.value, own.dtype)
    allowed = backward_error(rounding, a) * rows * rows.mT + rounding.tiny * a.shape[-1]
    allowed = allowed + _of_stored_product(own.value, stored, own.value.mT, stored.mT)
    excess = _excess(np.tril(factor @ factor.mT - a), allowed)
    is_a_factor = (np.triu(factor, 1) == 0) & (factor * np.eye(a.shape[-1]) >= 0)
    return [_settled(own, factor, np.where(largest(~is_a_factor), np.inf, excess))]


def lu(
    rounding: Rounding, got: list[Array], expected: list[Expected], a: Array, dtype: str
) -> list[Expected]:
    """`L @ U` is `a[p]`, and no multiplier exceeds 1: so each pivot was a largest."""
    (factors, rows), (own, own_rows), size = got, expected, a.shape[-1]
    is_permutation = (np.sort(rows, -1) == np.arange(size)).all(-1, keepdims=True)
    rows = np.where(is_permutation, rows, own_rows.value).astype(np.intp)
    lower, upper = np.tril(factors, -1) + np.eye(size), np.triu(factors)
    share, stored = backward_error(rounding, a), _stored(factors, own.dtype)
    # By the reference's U, so that large junk cannot excuse itself.
    columns = np.maximum(lengths(np.triu(own.value), -2), lengths(a, -2))
    allowed = share * columns + size * rounding.tiny
    allowed = allowed + _of_stored_product(lower, np.tril(stored, -1), upper, np.triu(stored))
    residual = lower @ upper - np.take_along_axis(a, rows[..., None], -2)
    excess = np.maximum(_excess(residual, allowed), (largest(lower) - 1) / share)
    is_other = (excess <= 1) & (rows != own_rows.value).any(-1)[..., None, None]
    return [
        _settled(replace(own, value=np.where(is_other, factors, own.value)), factors, excess),
        replace(
            own_rows, value=np.where(is_other[..., 0], rows, own_rows.value).astype(own_rows.dtype)
        ),
    ]


def svd(
    rounding: Rounding, got: list[Array], expected: list[Expected], a: Array, **args: Any
) -> list[Expected]:
    """The vectors are orthonormal, and with the singular values they give `a` back."""
    if len(got) == 1:
        return expected
    values, vectors, share = (
        expected[0].value[..., None, :],
        got[1:],
        bounds.iterated_error(rounding, a),
    )
    stored = partial(_stored, dtype=expected[1].dtype)

    def skew(basis: Array) -> Array:
        allowed = share + _of_stored_product(basis.mT, stored(basis).mT, basis, stored(basis))
        return _excess(basis.mT @ basis - np.eye(basis.shape[-1]), allowed)

    u, v = (basis[..., : values.shape[-1]] for basis in vectors)
    allowed = share * values[..., :1] + rounding.tiny
    allowed = allowed + _of_stored_product(u * values, stored(u) * values, v.mT, stored(v).mT)
    misfit = _excess((u * values) @ v.mT - a, allowed)
    # A failure shows our own vectors, each pair with the sign that the kernel gave the left one.
    signs = np.where((vectors[0] * expected[1].value).sum(-2, keepdims=True) < 0, -1.0, 1.0)
    skews = [skew(basis) for basis in vectors]
    found = [expected[0]]
    for basis, own, excess in zip(vectors, expected[1:], skews, strict=True):
        excess = np.where((skews[0] <= 1) & (skews[1] <= 1), np.maximum(excess, misfit), excess)
        turned = own.value.copy()
        turned[..., : u.shape[-1]] *= signs[..., : u.shape[-1]]
        found.append(
            _settled(replace(own, value=np.where(excess <= 1, basis, turned)), basis, excess)
        )
    return found


def qr(
    rounding: Rounding, got: list[Array], expected: list[Expected], a: Array, **args: Any
) -> list[Expected]:
    """`q` is orthonormal, `r` is a triangle, and their product is `a`."""
    (q, r), (own_q, own_r) = got, expected
    assert own_r.bound is not None
    q_stored, r_stored = _stored(q, own_q.dtype), _stored(r, own_r.dtype)
    allowed = backward_error(rounding, a) + _of_stored_product(q.mT, q_stored.mT, q, q_stored)
    skew = _excess(q.mT @ q - np.eye(q.shape[-1]), allowed)
    allowed = largest(own_r.bound) + _of_stored_product(q, q_stored, r, r_stored)
    misfit = np.maximum(_excess(q @ r - a, allowed), _excess(np.tril(r, -1), own_r.bound))
    excess = np.maximum(skew, misfit)
    # A failure shows our own factors, with the signs that the kernel chose.
    signs = np.where((q * own_q.value).sum(-2, keepdims=True) < 0, -1.0, 1.0)
    return [
        _settled(replace(own, value=np.where(excess <= 1, one, own.value * sign)), one, excess)
        for own, one, sign in ((own_q, q, signs), (own_r, r, signs.mT))
    ]


def _settled(own: Expected, got: Array, excess: Array) -> Expected:
    """With a bound that passes `got` where its excess is at most 1, and fails it elsewhere.

    A residual grows with its error, so that error could have been `excess` times smaller.
    """
    assert own.bound is not None
    error = finite_size(got - own.value)
    is_right = (excess <= 1) | np.isinf(own.bound)
    tighter = np.fmin(own.bound, largest(error) / np.nan_to_num(excess, nan=1, posinf=np.inf))
    return replace(own, bound=np.where(is_right, np.maximum(own.bound, error), tighter))


def _excess(residual: Array, allowed: Any) -> Array:
    return largest(np.where(residual == 0, 0, residual / allowed))


def _excess_beside(b: Array, residual: Array, allowed: Array) -> Array:
    """Also of the residual's part along `b`, where a scale error gathers and rounding does not."""
    direction = np.nan_to_num(b / lengths(b, -2))
    along = (direction * residual).sum(-2, keepdims=True)
    return np.maximum(_excess(residual, allowed), _excess(along, lengths(direction * allowed, -2)))


def _stored(values: Array, dtype: DType) -> Array:
    """What the results lose in being stored."""
    return half_step(finite_size(values), dtype)


def _of_stored_product(left: Array, left_error: Array, right: Array, right_error: Array) -> Array:
    return left_error @ (np.abs(right) + right_error) + np.abs(left) @ right_error
