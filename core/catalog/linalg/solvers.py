"""Dense decompositions and solvers, over the last two axes."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.catalog.linalg import bounds, residuals
from nd4py.core.catalog.linalg.residuals import by_residual
from nd4py.core.declare import (
    FLOAT,
    Delegated,
    Drawn,
    Dtype,
    Flag,
    Like,
    Picker,
    Positional,
    Real,
    declare,
)
from nd4py.core.errors import OpError, require
from nd4py.core.oracle.rounding import Rounding

# Our own solvers have no blocks. Another's may, and at 100 a determinant still fits in float32.
_LARGEST_DRAWN, _LARGEST_FOR_OTHERS = 48, 100
_DOMINANT = "dominant diagonal"
# Only the first of these can be solved without pivoting.
_KINDS = (_DOMINANT, "rows shuffled", "orthogonal")


def _solver(
    infer: Callable[..., Any], inputs: str = "a", **fields: Any
) -> Callable[[Callable[..., Any]], Any]:
    def register(formula: Callable[..., Any]) -> Any:
        @wraps(formula)
        def reference(*arrays: Array, **args: Any) -> Any:
            try:
                return formula(*arrays, **args)
            except np.linalg.LinAlgError as error:
                raise OpError(f"{formula.__name__}: {str(error).lower()}") from None

        defaults: dict[str, Any] = {
            "domain": _square,
            "flops": lambda a, *_, **__: a.size * a.shape[-1],
        }
        arrays = dict.fromkeys(inputs.split(), FLOAT)
        declare(
            reference,
            inputs=arrays,
            infer=infer,
            kernel=Delegated.LAPACK,
            **(defaults | fields),
        )
        return reference

    return register


def _well_conditioned(shape: Shape, kind: str) -> Drawn:
    def make(rng: np.random.Generator) -> Array:
        *batch, rows, columns = shape
        if kind == "orthogonal":  # Its singular values are all equal.
            size = max(rows, columns)
            return np.linalg.qr(rng.normal(size=(*batch, size, size))).Q[..., :rows, :columns]
        noise = rng.uniform(-1, 1, shape) / max(rows, columns, 1)
        a = 2 * np.eye(rows, columns) + ((noise + noise.mT) / 2 if kind == "symmetric" else noise)
        return a[..., rng.permutation(rows), :] if kind == "rows shuffled" else a

    is_plain = kind in (_DOMINANT, "symmetric")
    return Drawn(shape, make=make, hazards=() if is_plain else (f"matrix: {kind}",))


def _largest(pick: Picker) -> int:
    return _LARGEST_FOR_OTHERS if pick.portable else _LARGEST_DRAWN


def _square(pick: Picker, kind: str = "") -> list[Any]:
    size = pick.size("n", 1, _largest(pick))
    shape = (*pick.shape("batch", 0, 2, high=4), size, size)
    a = _well_conditioned(shape, kind or pick.choice("matrix", _KINDS))
    return [a] if len(pick.op.inputs) == 1 else [a, _right_side(pick, a)]


def _rectangular(pick: Picker) -> list[Any]:
    shape = (*pick.shape("batch", 0, 2, high=4), *pick.sizes("rows columns", 1, _largest(pick)))
    a = _well_conditioned(shape, pick.choice("matrix", _KINDS))
    return [a] if len(pick.op.inputs) == 1 else [a, _right_side(pick, a)]


def _right_side(pick: Picker, a: Drawn) -> Drawn:
    return Drawn((*a.shape[:-1], pick.size("right sides", 1, _largest(pick))), (-100, 100))


def _same_square(a: Array, **args: Any) -> Like:
    require_rank("a", a.shape, 2)
    require(a.shape[-1] == a.shape[-2], f"the matrices must be square, not {list(a.shape[-2:])}")
    return Like(a.shape, a.dtype)


def _one_number(a: Array) -> Like:
    return _same_square(a)._replace(shape=a.shape[:-2])


def _solution(a: Array, b: Array, **args: Any) -> Like:
    require_rank("a", a.shape, 2)
    require(
        b.shape[:-1] == a.shape[:-1],
        f"b of shape {list(b.shape)} does not have the rows of a, {list(a.shape)}",
    )
    return Like((*a.shape[:-2], a.shape[-1], b.shape[-1]), a.dtype)


def _square_solution(a: Array, b: Array, **args: Any) -> Like:
    _same_square(a)
    return _solution(a, b)


def _of_system(system: Callable[..., tuple[Array, Array]]) -> dict[str, Any]:
    """The fields that judge a solution. `system` gives the op's `a @ x = b` from its inputs."""

    def bound(rounding: Rounding, *inputs: Array, **args: Any) -> Array:
        a, b = system(*inputs, **args)
        return bounds.of_solution(rounding, a, np.linalg.inv(a), b)

    def judge(rounding: Rounding, got: Any, expected: Any, *inputs: Array, **args: Any) -> Any:
        return [residuals.solution(rounding, got[0], expected[0], *system(*inputs, **args))]

    return {"bound": bound, "nearest": by_residual(judge)}


def _unit_like(a: Array) -> Array:
    return np.broadcast_to(np.eye(a.shape[-1]), a.shape)


def _general(a: Array, b: Array, adjoint: bool) -> tuple[Array, Array]:
    return a.mT if adjoint else a, b


def _triangular(a: Array, b: Array, lower: bool, adjoint: bool) -> tuple[Array, Array]:
    return _general(np.tril(a) if lower else np.triu(a), b, adjoint)


def _substituted(triangle: Array, b: Array) -> Array:
    """LAPACK swaps no rows of an upper triangle. In a lower one it does, and loses digits."""
    if np.tril(triangle, -1).any():
        return np.linalg.solve(triangle[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]
    return np.linalg.solve(triangle, b)


def _triangular_bound(rounding: Rounding, a: Array, b: Array, **args: bool) -> Array:
    triangle, b = _triangular(a, b, **args)
    return bounds.of_substitution(rounding, triangle, _substituted(triangle, _unit_like(a)), b)


def _cholesky_bound(rounding: Rounding, a: Array) -> Array:
    return bounds.of_factor(rounding, np.tril(a) + np.tril(a, -1).mT, cholesky(a))


@_solver(
    _same_square,
    bound=_cholesky_bound,
    nearest=by_residual(residuals.cholesky),
    domain=partial(_square, kind="symmetric"),
)
def cholesky(a: Array) -> Array:
    """The lower triangle L for which L @ L.T is a. Only a's lower triangle is read."""
    return np.linalg.cholesky(a)


@_solver(_same_square, synonyms=("inv", "inverse"), **_of_system(lambda a: (a, _unit_like(a))))
def matrix_inverse(a: Array) -> Array:
    """The inverse."""
    return np.linalg.inv(a)


def _determinant_bound(rounding: Rounding, a: Array) -> Array:
    return bounds.of_determinant(rounding, a, np.linalg.diagonal(lu(a, "int64")[0]))


@_solver(_one_number, synonyms=("det",), bound=_determinant_bound)
def matrix_determinant(a: Array) -> Array:
    """The determinant."""
    return np.asarray(np.linalg.det(a))


@_solver(_one_number, bound=bounds.of_log_determinant)
def log_matrix_determinant(a: Array) -> Array:
    """The logarithm of the determinant's magnitude."""
    return np.asarray(np.linalg.slogdet(a).logabsdet)


@_solver(_one_number, bound=bounds.of_log_determinant, domain=partial(_square, kind="symmetric"))
def logdet(a: Array) -> Array:
    """The logarithm of the determinant of a positive definite matrix."""
    return np.asarray(2 * np.log(np.linalg.diagonal(np.linalg.cholesky(a))).sum(-1))


@_solver(
    _square_solution,
    "a b",
    args={"adjoint": Flag()},
    nd4j=Positional(bargs="[adjoint]"),
    **_of_system(_general),
)
def solve(a: Array, b: Array, adjoint: bool) -> Array:
    """The x for which a @ x is b. With `adjoint`, a is transposed."""
    return np.linalg.solve(*_general(a, b, adjoint))


@_solver(
    _square_solution,
    "a b",
    synonyms=("solve_triangular",),
    args={"lower": Flag(True), "adjoint": Flag()},
    nd4j=Positional(bargs="[lower] [adjoint]"),
    domain=partial(_square, kind=_DOMINANT),
    bound=_triangular_bound,
)
def triangular_solve(a: Array, b: Array, lower: bool, adjoint: bool) -> Array:
    """`solve`, reading only the lower or the upper triangle of a."""
    return _substituted(*_triangular(a, b, lower, adjoint))


def _only_fast_regularises(named: dict[str, Any]) -> None:
    if not named.pop("fast", True):
        named["l2"] = 0.0


@_solver(
    _solution,
    "a b",
    synonyms=("MatrixSolveLs", "solve_ls"),
    args={"l2": Real(0.0, low=0, samples=(0.5,))},
    nd4j=Positional(targs="[l2]", bargs="[fast]", adapt=_only_fast_regularises),
    bound=bounds.of_least_squares,
    nearest=by_residual(residuals.least_squares),
    domain=_rectangular,
)
def lstsq(a: Array, b: Array, l2: float) -> Array:
    """The smallest x that minimises |a @ x - b|² + l2 * |x|²."""
    if l2:
        return np.linalg.solve(a.mT @ a + l2 * np.eye(a.shape[-1]), a.mT @ b)
    return np.linalg.pinv(a, rtol=bounds.rank_cutoff(a)) @ b


def _infer_lu(a: Array, dtype: str) -> list[Like]:
    require(dtype in ("int32", "int64"), f"dtype must be int32 or int64, not {dtype}")
    return [_same_square(a), Like.indices(a.shape[:-1], dtype, dtypes.INT32)]


@_solver(
    _infer_lu,
    args={"dtype": Dtype("int32", samples=("int64",))},
    nd4j=Positional(iargs="[dtype]"),
    bound=lambda rounding, a, dtype: [bounds.of_factor(rounding, a, np.maximum(abs(a), 1)), None],
    nearest=by_residual(residuals.lu),
)
def lu(a: Array, dtype: str) -> list[Array]:
    """L (below a unit diagonal) and U in one matrix, and the rows p for which L @ U is a[p].

    Each pivot is the largest of its column. At a tie a kernel may take either.
    """
    factors = a.copy()
    rows = np.broadcast_to(np.arange(a.shape[-1]), a.shape[:-1]).copy()
    for item in np.ndindex(a.shape[:-2]):
        matrix, order = factors[item], rows[item]
        for step in range(len(matrix) - 1):
            swap = [step, step + int(np.argmax(np.abs(matrix[step:, step])))]
            matrix[swap], order[swap] = matrix[swap[::-1]], order[swap[::-1]]
            if matrix[step, step]:
                matrix[step + 1 :, step] /= matrix[step, step]
            matrix[step + 1 :, step + 1 :] -= np.outer(
                matrix[step + 1 :, step], matrix[step, step + 1 :]
            )
    return [factors, rows]


def _infer_svd(a: Array, full_matrices: bool, compute_uv: bool) -> list[Like]:
    require_rank("a", a.shape, 2)
    *batch, rows, columns = a.shape
    rank = min(rows, columns)
    vectors = [(size, size if full_matrices else rank) for size in (rows, columns)]
    return [
        Like((*batch, *shape), a.dtype) for shape in [(rank,), *(vectors if compute_uv else ())]
    ]


@_solver(
    _infer_svd,
    args={"full_matrices": Flag(), "compute_uv": Flag()},
    nd4j=Positional(iargs="full_matrices compute_uv _"),
    bound=lambda rounding, a, full_matrices, compute_uv: [
        bounds.of_singular_values(rounding, a),
        *[bounds.iterated_error(rounding, a)] * (2 * compute_uv),
    ],
    nearest=by_residual(residuals.svd),
    domain=_rectangular,
)
def svd(a: Array, full_matrices: bool, compute_uv: bool) -> list[Array]:
    """The singular values s; and, with `compute_uv`, the u and v for which (u * s) @ v.T is a.

    A kernel may give any orthonormal u and v that do that.
    """
    u, s, transposed_v = np.linalg.svd(a, full_matrices)
    return [s, u, transposed_v.mT] if compute_uv else [s]


def _infer_qr(a: Array, full_matrices: bool) -> list[Like]:
    require_rank("a", a.shape, 2)
    *batch, rows, columns = a.shape
    inner = rows if full_matrices else min(rows, columns)
    return [Like((*batch, rows, inner), a.dtype), Like((*batch, inner, columns), a.dtype)]


@_solver(
    _infer_qr,
    args={"full_matrices": Flag()},
    nd4j=Positional(bargs="[full_matrices]"),
    bound=lambda rounding, a, full_matrices: [
        share := bounds.backward_error(rounding, a),
        share * bounds.lengths(a, -2) + a.shape[-2] * rounding.tiny,
    ],
    nearest=by_residual(residuals.qr),
    domain=_rectangular,
)
def qr(a: Array, full_matrices: bool) -> list[Array]:
    """The orthonormal q and the upper triangle r for which q @ r is a. A kernel may give any such.

    Ours have ND4J's signs: r's diagonal is positive where a's is, and a square q is a product of
    one reflection for each row but the last.
    """
    q, r = np.linalg.qr(a, "complete" if full_matrices else "reduced")
    signs, count = np.ones(r.shape[:-1]), min(a.shape[-2:])
    signs[..., :count] = np.where((np.linalg.diagonal(r) > 0) == (np.linalg.diagonal(a) > 0), 1, -1)
    if 0 < count == a.shape[-2]:
        signs[..., -1] *= np.where(np.linalg.det(q) * signs.prod(-1) * (-1) ** count > 0, -1, 1)
    return [q * signs[..., None, :], np.triu(r * signs[..., None])]


def _iterated_root(a: Array) -> Array:
    """The iteration of Denman and Beavers, which needs an invertible matrix."""
    root, inverse = a, np.eye(len(a))
    for _ in range(100):
        previous = root
        root, inverse = (root + np.linalg.inv(inverse)) / 2, (inverse + np.linalg.inv(root)) / 2
        if np.abs(root - previous).max(initial=0) <= 1e-10 * np.abs(root).max(initial=0):
            return root
    raise np.linalg.LinAlgError("the iteration does not converge")


def _root_bound(rounding: Rounding, a: Array) -> Array:
    return bounds.of_square_root(rounding, sqrtm(a))


def _root_by_eigenvalues(a: Array) -> Array:
    values, vectors = np.linalg.eig(a)
    root = ((vectors * np.sqrt(values + 0j)) @ np.linalg.pinv(vectors)).real
    if not np.abs(root @ root - a).max() <= 1e-6 * np.abs(a).max():
        raise np.linalg.LinAlgError("the matrix has no real square root")
    return root


@_solver(
    _same_square,
    bound=_root_bound,
    domain=partial(_square, kind=_DOMINANT),
)
def sqrtm(a: Array) -> Array:
    """The principal square root."""
    roots = np.empty_like(a)
    for item in np.ndindex(a.shape[:-2]):
        try:
            roots[item] = _iterated_root(a[item])
        except np.linalg.LinAlgError:
            roots[item] = _root_by_eigenvalues(a[item])
    return roots
