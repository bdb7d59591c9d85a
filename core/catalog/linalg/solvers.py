"""Dense decompositions and solvers, over the last two axes."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank
from nd4py.core.arrays.types import Array, Shape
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
from nd4py.core.oracle.rounding import Rounding, finite_size

_LARGEST_DRAWN = 48


def _solver(
    infer: Callable[..., Any], inputs: str = "a", floor: float = 0, **fields: Any
) -> Callable[[Callable[..., Any]], Any]:
    """`floor` is for a logarithm, whose error does not shrink with it."""

    def register(formula: Callable[..., Any]) -> Any:
        @wraps(formula)
        def reference(*arrays: Array, **args: Any) -> Any:
            try:
                return formula(*arrays, **args)
            except np.linalg.LinAlgError as error:
                raise OpError(f"{formula.__name__}: {str(error).lower()}") from None

        def bound(rounding: Rounding, a: Array, *others: Array, **args: Any) -> list[Any]:
            """A stable method errs by a few n·u·cond(a) times the size of its largest result."""
            finite = np.nan_to_num(a, posinf=0, neginf=0)
            condition = np.max(np.linalg.cond(finite), initial=1) if a.size else 1
            share = 8 * max(a.shape[-2:]) * rounding.unit * condition
            results = reference(a, *others, **args)
            return [
                share * (finite_size(one).max(initial=0) + floor) + rounding.tiny
                if dtypes.is_float(one.dtype)
                else None
                for one in (results if isinstance(results, list) else [results])
            ]

        defaults: dict[str, Any] = {
            "domain": _square,
            "flops": lambda a, *_, **__: a.size * a.shape[-1],
        }
        arrays = dict.fromkeys(inputs.split(), FLOAT)
        return declare(
            reference,
            inputs=arrays,
            infer=infer,
            bound=bound,
            kernel=Delegated.LAPACK,
            **(defaults | fields),
        )

    return register


def _well_conditioned(shape: Shape, symmetric: bool = False) -> Drawn:
    def make(rng: np.random.Generator) -> Array:
        noise = rng.uniform(-1, 1, shape) / max(*shape[-2:], 1)
        return 2 * np.eye(shape[-2], shape[-1]) + ((noise + noise.mT) / 2 if symmetric else noise)

    return Drawn(shape, make=make)


def _square(pick: Picker, symmetric: bool = False) -> list[Any]:
    size = pick.size("n", 1, _LARGEST_DRAWN)
    a = _well_conditioned((*pick.shape("batch", 0, 2, high=4), size, size), symmetric)
    return [a] if len(pick.op.inputs) == 1 else [a, _right_side(pick, a)]


def _positive_definite(pick: Picker) -> list[Any]:
    return _square(pick, symmetric=True)


def _rectangular(pick: Picker) -> list[Any]:
    a = _well_conditioned(
        (*pick.shape("batch", 0, 2, high=4), *pick.sizes("rows columns", 1, _LARGEST_DRAWN))
    )
    return [a] if len(pick.op.inputs) == 1 else [a, _right_side(pick, a)]


def _right_side(pick: Picker, a: Drawn) -> Drawn:
    return Drawn((*a.shape[:-1], pick.size("right sides", 1, _LARGEST_DRAWN)), (-100, 100))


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


@_solver(_same_square, domain=_positive_definite)
def cholesky(a: Array) -> Array:
    """The lower triangle L for which L @ L.T is a. Only a's lower triangle is read."""
    return np.linalg.cholesky(a)


@_solver(_same_square, synonyms=("inv", "inverse"))
def matrix_inverse(a: Array) -> Array:
    """The inverse."""
    return np.linalg.inv(a)


@_solver(_one_number, synonyms=("det",))
def matrix_determinant(a: Array) -> Array:
    """The determinant."""
    return np.asarray(np.linalg.det(a))


@_solver(_one_number, floor=1)
def log_matrix_determinant(a: Array) -> Array:
    """The logarithm of the determinant's magnitude."""
    return np.asarray(np.linalg.slogdet(a).logabsdet)


@_solver(_one_number, floor=1, domain=_positive_definite)
def logdet(a: Array) -> Array:
    """The logarithm of the determinant of a positive definite matrix."""
    return np.asarray(2 * np.log(np.linalg.diagonal(np.linalg.cholesky(a))).sum(-1))


@_solver(_square_solution, "a b", args={"adjoint": Flag()}, nd4j=Positional(bargs="[adjoint]"))
def solve(a: Array, b: Array, adjoint: bool) -> Array:
    """The x for which a @ x is b. With `adjoint`, a is transposed."""
    return np.linalg.solve(a.mT if adjoint else a, b)


@_solver(
    _square_solution,
    "a b",
    synonyms=("solve_triangular",),
    args={"lower": Flag(True), "adjoint": Flag()},
    nd4j=Positional(bargs="[lower] [adjoint]"),
)
def triangular_solve(a: Array, b: Array, lower: bool, adjoint: bool) -> Array:
    """`solve`, reading only the lower or the upper triangle of a."""
    triangle = np.tril(a) if lower else np.triu(a)
    return np.linalg.solve(triangle.mT if adjoint else triangle, b)


def _only_fast_regularises(named: dict[str, Any]) -> None:
    if not named.pop("fast", True):
        named["l2"] = 0.0


@_solver(
    _solution,
    "a b",
    synonyms=("MatrixSolveLs", "solve_ls"),
    args={"l2": Real(0.0, low=0, samples=(0.5,))},
    nd4j=Positional(targs="[l2]", bargs="[fast]", adapt=_only_fast_regularises),
    domain=_rectangular,
)
def lstsq(a: Array, b: Array, l2: float) -> Array:
    """The smallest x that minimises |a @ x - b|² + l2 * |x|²."""
    if l2:
        return np.linalg.solve(a.mT @ a + l2 * np.eye(a.shape[-1]), a.mT @ b)
    return np.linalg.pinv(a) @ b


def _infer_lu(a: Array, dtype: str) -> list[Like]:
    require(dtype in ("int32", "int64"), f"dtype must be int32 or int64, not {dtype}")
    return [_same_square(a), Like(a.shape[:-1], np.dtype(dtype))]


@_solver(
    _infer_lu, args={"dtype": Dtype("int32", samples=("int64",))}, nd4j=Positional(iargs="[dtype]")
)
def lu(a: Array, dtype: str) -> list[Array]:
    """L (below a unit diagonal) and U in one matrix, and the rows p for which L @ U is a[p]."""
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
    unspecified={
        "the singular vectors, whose signs are free": lambda a, full_matrices, compute_uv: [
            None,
            *[True, True] * compute_uv,
        ]
    },
    domain=_rectangular,
)
def svd(a: Array, full_matrices: bool, compute_uv: bool) -> list[Array]:
    """The singular values s; and, with `compute_uv`, the u and v for which (u * s) @ v.T is a."""
    u, s, transposed_v = np.linalg.svd(a, full_matrices)
    return [s, u, transposed_v.mT] if compute_uv else [s]


def _iterated_root(a: Array) -> Array:
    """The iteration of Denman and Beavers, which needs an invertible matrix."""
    root, inverse = a, np.eye(len(a))
    for _ in range(100):
        previous = root
        root, inverse = (root + np.linalg.inv(inverse)) / 2, (inverse + np.linalg.inv(root)) / 2
        if np.abs(root - previous).max(initial=0) <= 1e-10 * np.abs(root).max(initial=0):
            return root
    raise np.linalg.LinAlgError("the iteration does not converge")


def _root_by_eigenvalues(a: Array) -> Array:
    values, vectors = np.linalg.eig(a)
    root = ((vectors * np.sqrt(values + 0j)) @ np.linalg.pinv(vectors)).real
    if not np.abs(root @ root - a).max() <= 1e-6 * np.abs(a).max():
        raise np.linalg.LinAlgError("the matrix has no real square root")
    return root


@_solver(_same_square)
def sqrtm(a: Array) -> Array:
    """The principal square root."""
    roots = np.empty_like(a)
    for item in np.ndindex(a.shape[:-2]):
        try:
            roots[item] = _iterated_root(a[item])
        except np.linalg.LinAlgError:
            roots[item] = _root_by_eigenvalues(a[item])
    return roots
