"""Sound solvers pass in float32 at every size, and results that are slightly off do not."""

import numpy as np
import pytest
from click.testing import CliRunner

from nd4py.cli.commands import nd4py
from tests.core.catalog.verdict import passes

linalg = pytest.importorskip("scipy.linalg", reason="NumPy's own LAPACK calls work in float64")
F32 = np.float32


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(F32)


def gauss_jordan(a, b):
    rows = np.hstack([a, b])
    for step in range(len(a)):
        best = step + abs(rows[step:, step]).argmax()
        rows[[step, best]] = rows[[best, step]]
        rows[step] *= 1 / rows[step, step]
        factors = np.where(np.arange(len(a)) == step, 0, rows[:, step])
        rows -= factors[:, None] * rows[step]
    return rows[:, len(a) :]


def lu(a):
    places, lower, upper = linalg.lu(a, p_indices=True)
    return np.tril(lower, -1) + upper, np.argsort(places)


def svd(a, full_matrices=False):
    u, s, transposed = linalg.svd(a, full_matrices, lapack_driver="gesvd")
    return s, u, transposed.T


def general(n):
    return [normal(n, n)]


def system(n):
    return [normal(n, n), normal(n, 3)]


def positive(n):
    a = normal(n, 2 * n)
    return [(a @ a.T + (a @ a.T).T) / F32(n)]


def tall(n):
    return [normal(2 * n, n), normal(2 * n, 2)]


SOLVERS = {
    "inverse by LAPACK": ("matrix_inverse", general, linalg.inv),
    "inverse by Gauss-Jordan": (
        "matrix_inverse", general, lambda a: gauss_jordan(a, np.eye(len(a), dtype=F32))
    ),
    "solve by LAPACK": ("solve", system, linalg.solve),
    "solve by Gauss-Jordan": ("solve", system, gauss_jordan),
    "solve by the inverse": ("solve", system, lambda a, b: linalg.inv(a) @ b),
    "substitution": (
        "triangular_solve", system, lambda a, b: linalg.solve_triangular(a, b, lower=True)
    ),
    "cholesky": ("cholesky", positive, lambda a: linalg.cholesky(a, lower=True)),
    "lu": ("lu", general, lu),
    "singular values": ("svd", general, linalg.svdvals),
    "least squares": ("lstsq", tall, lambda a, b: linalg.lstsq(a, b)[0]),
    "normal equations": ("lstsq", tall, lambda a, b: linalg.solve(a.T @ a, a.T @ b)),
    "log determinant": (
        "log_matrix_determinant", general, lambda a: np.log(abs(np.diag(lu(a)[0]))).sum()
    ),
    "square root": ("sqrtm", positive, linalg.sqrtm),
}  # fmt: skip
LARGE = [("inverse by LAPACK", 512), ("solve by LAPACK", 384), ("cholesky", 384)]


@pytest.mark.parametrize(("name", "n"), [(name, n) for name in SOLVERS for n in (3, 128)] + LARGE)
def test_a_sound_solver_passes_and_one_percent_off_fails(name, n):
    op, make, solver = SOLVERS[name]
    inputs = make(n)
    results = solver(*inputs)
    first, *rest = results if isinstance(results, tuple) else [results]
    assert passes(op, inputs, (first, *rest))
    assert not passes(op, inputs, (first * F32(1.01), *rest))
    spoiled = np.array(first)
    spoiled.flat[0] += F32(0.1) * abs(spoiled.flat[0]) + F32(0.1)
    assert not passes(op, inputs, (spoiled, *rest))


def test_a_determinant_is_judged_whatever_its_neighbours_in_the_batch():
    a = np.stack([normal(24, 24), np.ones((24, 24), F32)])
    right = np.array([np.linalg.det(a[0]), 0], F32)
    assert passes("matrix_determinant", [a], right)
    assert not passes("matrix_determinant", [a], right * F32(1.01))


def test_growth_in_the_elimination_is_no_fault():
    a = np.eye(20, dtype=F32) - np.tri(20, k=-1, dtype=F32)
    a[:, -1] = 1
    factors = linalg.lu_factor(a)
    assert passes("solve", [a, normal(20, 4)], linalg.lu_solve(factors, normal(20, 4)))


def test_either_pivot_of_a_tie_passes_and_a_smaller_one_does_not():
    tied, untied = np.array([[[1, 2], [-1, 4]], [[1, 2], [2, 2]]], F32)
    assert passes("lu", [tied], (np.array([[1, 2], [-1, 6]], F32), np.array([0, 1])))
    assert passes("lu", [tied], (np.array([[-1, 4], [-1, 6]], F32), np.array([1, 0])))
    assert not passes("lu", [tied], (np.array([[-1, 4], [-1, 6]], F32), np.array([1, 1])))
    assert not passes("lu", [untied], (np.array([[1, 2], [2, -2]], F32), np.array([0, 1])))


def test_a_cholesky_factor_is_lower_and_has_a_positive_diagonal():
    (a,) = positive(5)
    factor = linalg.cholesky(a, lower=True)
    assert not passes("cholesky", [a], -factor)
    assert not passes("cholesky", [a], factor + np.triu(a, 1))


MATRICES = {
    "general": normal(40, 25),
    "wide": normal(3, 7),
    "equal singular values": linalg.qr(normal(9, 9))[0][:, :6],
    "rank 1": normal(6, 1) @ normal(1, 4),
}


@pytest.mark.parametrize("full_matrices", [False, True])
@pytest.mark.parametrize("name", MATRICES)
def test_any_singular_vectors_pass_and_nothing_else(name, full_matrices):
    a = MATRICES[name]
    s, u, v = svd(a, full_matrices)

    def verdict(u, v):
        return passes("svd", [a], (s, u, v), compute_uv=True, full_matrices=full_matrices)

    assert verdict(u, v)
    assert verdict(-u, -v)
    assert not verdict(-u, v)
    assert not verdict(u * F32(1.01), v / F32(1.01))
    assert not verdict(u, np.full_like(v, np.nan))
    assert not verdict(np.eye(*u.shape, dtype=F32), np.eye(*v.shape, dtype=F32))
    assert not verdict(np.where(np.arange(u.shape[1]) == u.shape[1] - 1, 0, u), v)


def test_a_matrix_within_rounding_of_singular_may_give_infinities():
    a = np.array([[3, 1], [1, 1 / 3]], F32)
    assert passes("matrix_inverse", [a], np.full_like(a, np.inf))
    assert not passes("matrix_inverse", [a + np.eye(2, dtype=F32)], np.full_like(a, np.inf))


def test_a_sharper_input_that_is_singular_is_passed_over(tmp_path):
    suite = tmp_path / "suite.yaml"
    matrix = "{shape: [2, 2], values: [1, .nan, 2, 3]}"
    suite.write_text(f"cases: [{{name: blunt, op: inv, inputs: [{matrix}]}}]")
    assert CliRunner().invoke(nd4py, ["run", str(suite), "-j1"]).exit_code == 0
