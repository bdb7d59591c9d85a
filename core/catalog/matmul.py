"""The matrix product and its gradient."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import broadcast_shape, require_rank, require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.declare import (
    FLOAT,
    NUMBER,
    Flag,
    Like,
    Picker,
    Positional,
    Real,
    Split,
    op,
    promotion,
)
from nd4py.core.declare.corners import Corner, one_of
from nd4py.core.errors import OpError
from nd4py.core.oracle.expectation import errors_of
from nd4py.core.oracle.rounding import Rounding
from nd4py.core.oracle.sums import integer_overflow, sum_of_products

_TRANSPOSES = {"transpose_a": Flag(), "transpose_b": Flag(), "transpose_result": Flag()}
_ALPHA = Real(1.0, samples=(2.0, -1.0, 0.3))
_ND4J = Positional(
    iargs="[transpose_a] [transpose_b] [transpose_result]",
    targs="[alpha] [beta]",
    promote=promotion.none_allowed,
)


def _flipped(array: Array, flag: bool = True) -> Array:
    return array.swapaxes(-1, -2) if flag and array.ndim > 1 else array


def _as_matrices(
    a: Array, b: Array, z: Array, transpose_a: bool, transpose_b: bool, transpose_result: bool
) -> tuple[Array, Array, Array]:
    """Views for which `z = a @ b`, with a vector as a matrix of one row or column."""
    if a.ndim > 1 < b.ndim and not (transpose_a or transpose_b or transpose_result):
        return a, b, z
    a, b, z = _flipped(a, transpose_a), _flipped(b, transpose_b), _flipped(z, transpose_result)
    if b.ndim == 1:
        b, z = b[:, None], z[..., None]
    if a.ndim == 1:
        a, z = a[None], z[..., None, :]
    return a, b, z


def product_shape(
    a: Array,
    b: Array,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_result: bool = False,
) -> Shape:
    require_rank("a", a.shape, 1)
    require_rank("b", b.shape, 1)
    left, right = _flipped(a, transpose_a).shape, _flipped(b, transpose_b).shape
    inner, *columns = right[-2:]
    if left[-1] != inner:
        shapes = f"{list(left)} times {list(right)}"
        raise OpError(f"inner sizes must agree, but {left[-1]} is not {inner} in {shapes}")
    shape = (*broadcast_shape(left[:-2], right[:-2]), *left[-2:-1], *columns)
    return (*shape[:-2], *shape[-2:][::-1]) if transpose_result else shape


def _infer(a: Array, b: Array, alpha: float, beta: float, **transposes: bool) -> Like:
    shape = product_shape(a, b, **transposes)
    for name, factor in () if dtypes.is_float(a.dtype) else (("alpha", alpha), ("beta", beta)):
        if not (factor.is_integer() and abs(factor) <= 2**53):
            raise OpError(f"{name} must be a whole number for {a.dtype} matrices, not {factor}")
    return Like(shape, a.dtype)


def _in_nd4j_order(like: Like, a: Array, b: Array) -> Like:
    return like._replace(order="C" if a.flags.c_contiguous and b.flags.c_contiguous else "F")


def _factor(number: float, array: Array) -> Any:
    """For integers it wraps, as their products do."""
    return number if array.dtype.kind == "f" else np.array(int(number)).astype(array.dtype)


def _bound(
    rounding: Rounding,
    a: Array,
    b: Array,
    alpha: float,
    beta: float,
    out: Any = None,
    **flags: bool,
) -> Array | None:
    """A kernel may scale the operands or the sums, and may start each sum from `beta * out`."""

    def scaled_first(a: Array, b: Array, out: Any) -> Array:
        def product(a: Array, b: Array) -> Array:
            return matmul(a, b, 1.0, 0.0, **flags)

        return sum_of_products(product, alpha * a, b, beta * out if beta else None)

    if a.dtype.kind != "f":
        return None
    error = errors_of(scaled_first, rounding, a, b, out)
    if alpha == 1:
        return error
    return np.maximum(error, errors_of(matmul, rounding, a, b, alpha, beta, out=out, **flags))


def _is_scaled_away(a: Array, b: Array, alpha: float, **args: Any) -> bool:
    return alpha == 0 and not (np.isfinite(a).all() and np.isfinite(b).all())


def _as_blas(got: Array, own: Array, a: Array, b: Array, beta: float, **args: Any) -> Array:
    """BLAS never reads the operands then, and gives `beta * out`. Others multiply by the zero."""
    return np.isnan(got) | (np.isnan(own) & ((got == 0) | (beta != 0)))


def _summed_products(
    a: Array, b: Array, alpha: float, beta: float, out: Any = None, **flags: bool
) -> Array:
    return matmul(a, b, 1.0, 0.0, **flags)


def _split(a: Array, b: Array, alpha: float, beta: float, **flags: bool) -> Split | None:
    if min(a.ndim, b.ndim) < 2:
        return None
    rank = max(a.ndim, b.ndim)
    rows, columns = (rank - 1, rank - 2) if flags["transpose_result"] else (rank - 2, rank - 1)
    left = (None, rows) if flags["transpose_a"] else (rows, None)
    right = (columns, None) if flags["transpose_b"] else (None, columns)
    return Split([(*range(rank - x.ndim, rank - 2), *own) for x, own in ((a, left), (b, right))])


def _kernel(
    engine: Engine, out: Array, a: Array, b: Array, alpha: float, beta: float, **transposes: bool
) -> None:
    a, b, out = _as_matrices(a, b, out, **transposes)
    engine.gemm(out, a, b, alpha, beta)


def _domain(pick: Picker) -> list[Shape]:
    m, k, n = pick.sizes("m k n")
    ranks = [pick.choice(f"rank of {name}", (2, 3, 1, 4)) for name in "ab"]
    batch = tuple(pick.size(f"batch[{axis}]") for axis in range(2 - max(ranks), 0))
    shapes = []
    for name, rank, matrix in zip("ab", ranks, ((m, k), (k, n)), strict=True):
        leading = [
            1 if pick.choice(f"{name}[{axis - 2}] is broadcast", (False, True)) else batch[axis]
            for axis in range(2 - rank, 0)
        ]
        flags = [False] if rank == 1 and pick.portable else None
        stored = matrix[::-1] if pick.arg(f"transpose_{name}", flags) else matrix
        shapes.append((k,) if rank == 1 else (*leading, *stored))
    return shapes


def _flops(a: Array, b: Array, alpha: float = 1, beta: float = 0, **transposes: bool) -> int:
    inner = _flipped(a, transposes["transpose_a"]).shape[-1]
    return 2 * inner * prod(product_shape(a, b, **transposes))


@op(
    synonyms=("mmul", "gemm", "gemv", "dot", "mm", "bmm"),
    inputs={"a": NUMBER, "b": NUMBER},
    args={"alpha": _ALPHA, "beta": Real(0.0, samples=(1.0, -2.0, 0.5)), **_TRANSPOSES},
    nd4j=replace(_ND4J, retype=_in_nd4j_order),
    infer=_infer,
    bound=_bound,
    unspecified={
        "alpha = 0 with an operand that is not finite": Corner(_is_scaled_away, _as_blas),
        **integer_overflow(_summed_products, least_bits=32),
    },
    split=_split,
    kernel=_kernel,
    reads_output=lambda beta, **args: beta != 0,
    domain=_domain,
    flops=_flops,
)
def matmul(
    a: Array,
    b: Array,
    alpha: float,
    beta: float,
    transpose_a: bool,
    transpose_b: bool,
    transpose_result: bool,
    out: Any = None,
) -> Array:
    """`alpha * a @ b + beta * out`, with NumPy's rules for vectors and batches.

    A transpose swaps the last two axes. With `beta` 0 the output is never read. Integers wrap.
    """
    product = _flipped(_flipped(a, transpose_a) @ _flipped(b, transpose_b), transpose_result)
    scaled = product if alpha == 1 else _factor(alpha, a) * product
    return scaled + _factor(beta, a) * out if beta else scaled


def _infer_bp(a: Array, b: Array, grad: Array, alpha: float, **transposes: bool) -> list[Like]:
    require_shape("grad", grad.shape, product_shape(a, b, **transposes))
    return [Like(a.shape, a.dtype), Like(b.shape, b.dtype)]


def _kernel_bp(
    engine: Engine, outs: list[Array], a: Array, b: Array, grad: Array, alpha: float, **flags: bool
) -> None:
    grad_a, grad_b, _ = _as_matrices(outs[0], outs[1], grad, **flags)
    a, b, grad = _as_matrices(a, b, grad, **flags)
    for out, left, right in ((grad_a, grad, _flipped(b)), (grad_b, _flipped(a), grad)):
        out = out[(None,) * (grad.ndim - out.ndim)]
        if out.shape[:-2] == grad.shape[:-2]:
            engine.gemm(out, left, right, alpha)
        else:
            each = engine.empty(grad.shape[:-2] + out.shape[-2:], dtypes.working_dtype(out.dtype))
            engine.gemm(each, left, right, alpha)
            engine.reduce(SUM, out, each)


def _domain_bp(pick: Picker) -> list[Shape]:
    shapes = _domain(pick)
    a, b = (np.broadcast_to(0.0, shape) for shape in shapes)
    return [*shapes, product_shape(a, b, **{name: pick.arg(name) for name in _TRANSPOSES})]


def _summed_onto(shape: Shape, left: Array, right: Array) -> Array:
    """`left @ right`, summed over the batch axes along which `shape` was broadcast."""

    def product(left: Array, right: Array) -> Array:
        full = left @ right
        padded = (1,) * (full.ndim - len(shape)) + shape
        return full.sum(tuple(i for i, size in enumerate(padded) if size == 1)).reshape(shape)

    return sum_of_products(product, left, right)


@op(
    inputs={"a": FLOAT, "b": FLOAT, "grad": FLOAT},
    args={"alpha": _ALPHA, **_TRANSPOSES},
    nd4j=replace(_ND4J, targs="[alpha]"),
    infer=_infer_bp,
    unspecified={
        "alpha = 0 with an operand that is not finite": Corner(
            lambda a, b, grad, **args: (
                _is_scaled_away(a, grad, **args) or _is_scaled_away(b, grad, **args)
            ),
            one_of(np.nan, 0),
        )
    },
    kernel=_kernel_bp,
    domain=_domain_bp,
    gradient_of="matmul",
    flops=lambda a, b, grad, **args: 2 * _flops(a, b, **args),
)
def matmul_bp(a: Array, b: Array, grad: Array, alpha: float, **transposes: bool) -> list[Array]:
    """The gradients of `matmul` for `a` and `b`."""
    left, right, grad = _as_matrices(a, b, alpha * grad, **transposes)
    grad_a = _summed_onto(left.shape, grad, _flipped(right))
    grad_b = _summed_onto(right.shape, _flipped(left), grad)
    return [
        _flipped(grad_a, transposes["transpose_a"]).reshape(a.shape),
        _flipped(grad_b, transposes["transpose_b"]).reshape(b.shape),
    ]
