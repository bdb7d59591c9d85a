"""Sound kernels that choose otherwise than the reference does, where there is a choice."""

import numpy as np

from .entries import F32, sound, windows

PADDED = {"kernel": (3, 3), "padding": (1, 1)}
WITH_VECTORS = {"compute_uv": True}


def last_first(x, descending=True):
    """The positions in order, with the later of equal elements first."""
    if descending:
        return np.argsort(x, -1, stable=True)[..., ::-1]
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], -1, stable=True)


def gauss_jordan(a, b, pivots=True):
    rows, size = np.concatenate([a, b], -1), a.shape[-1]
    for item in np.ndindex(a.shape[:-2]):
        matrix = rows[item]
        for step in range(size):
            best = step + abs(matrix[step:, step]).argmax() * pivots
            matrix[[step, best]] = matrix[[best, step]]
            matrix[step] /= matrix[step, step]
            factors = np.where(np.arange(size) == step, 0, matrix[:, step])
            matrix -= factors[:, None] * matrix[step]
    return rows[..., size:]


def unit_like(a):
    return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)


def summed_windows(x):
    return sum(windows(x, (3, 3), (1, 1), (1, 1), (1, 1), 0).values())


@sound("top_k")
def top_k_takes_the_last_of_a_tie(x, k):
    places = last_first(x)[..., :k]
    return np.take_along_axis(x, places, -1), places.astype(np.int32)


@sound("top_k", args={"sorted": False})
def top_k_by_partition(x, k):
    places = np.argpartition(x, -k, -1)[..., -k:]
    return np.take_along_axis(x, places, -1), places


@sound("argsort")
def argsort_is_not_stable(x):
    return last_first(x, descending=False)


@sound("scatter_upd")
def scatter_keeps_the_first_writer(x, indices, updates):
    result = x.copy()
    result[indices.ravel()[::-1]] = updates.reshape(indices.size, *x.shape[1:])[::-1]
    return result


@sound("avgpool2d", args=PADDED)
def average_of_the_taps_inside(x):
    return summed_windows(x) / summed_windows(np.ones_like(x))


@sound("cumsum", dtype=("int8", "int32", "uint8"), rank=1)
def running_sum_in_its_own_dtype(x):
    return np.add.accumulate(x, dtype=x.dtype)


@sound("reduce_sum", dtype=("uint8", "int16"))
def sum_in_int64(x):
    return x.sum(dtype=np.int64)


@sound("svd", args=WITH_VECTORS)
def svd_of_the_transpose(a):
    v, s, transposed_u = np.linalg.svd(a.mT, full_matrices=False)
    return s, -transposed_u.mT, -v


@sound("matrix_inverse")
def inverse_by_gauss_jordan(a):
    return gauss_jordan(a, unit_like(a))


@sound("solve")
def solve_by_the_inverse(a, b):
    return gauss_jordan(a, unit_like(a)) @ b


@sound("maximum", grad=True, rank=1)
def maximum_backward_halves_a_tie(x, y, grad):
    share = np.where(x == y, F32(0.5), x > y)
    slopes = grad * share, grad * (1 - share)
    pairs = zip((x, y), slopes, strict=True)
    return [slope.sum().reshape(one.shape) if one.size == 1 else slope for one, slope in pairs]


@sound("lrelu_bp")
def leaky_backward_leaks_at_zero(x, grad, alpha):
    return np.where(x <= 0, F32(alpha) * grad, grad)
