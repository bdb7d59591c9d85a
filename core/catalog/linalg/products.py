"""Products that are built on the matrix product, and the cross product."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices, reduced_shape, require_rank, require_shape
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.backends import folds
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import packed, pour, scratch, sum_onto
from nd4py.core.declare import (
    FLOAT,
    NUMBER,
    AxisSet,
    Flag,
    Ints,
    Like,
    Picker,
    Positional,
    Real,
    Reals,
    declare,
    op,
    promotion,
)
from nd4py.core.declare.domain import over_axes
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.reductions import gradient_front, reducing_front
from nd4py.core.errors import require


def _summed_last(x: Array, axes: Shape) -> tuple[Shape, Shape]:
    """The order of x's axes that puts the summed ones last, and x's shape as that matrix."""
    summed = axis_indices(axes, x.ndim)
    kept = tuple(axis for axis in range(x.ndim) if axis not in summed)
    return kept + summed, tuple(prod(x.shape[axis] for axis in part) for part in (kept, summed))


def _as_matrix(engine: Engine, x: Array, axes: Shape) -> Array:
    order, shape = _summed_last(x, axes)
    return packed(engine, x.transpose(order)).reshape(shape)


def _product(engine: Engine, a: Array, b: Array) -> Array:
    out = scratch(engine, (len(a), b.shape[1]), a.dtype)
    engine.gemm(out, a, b)
    return out


def _infer_tensordot(a: Array, b: Array, a_axes: Shape, b_axes: Shape) -> Like:
    sizes = [
        [x.shape[axis] for axis in axis_indices(axes, x.ndim)]
        for x, axes in ((a, a_axes), (b, b_axes))
    ]
    require(sizes[0] == sizes[1], f"the summed axes have sizes {sizes[0]} in a but {sizes[1]} in b")
    shape = reduced_shape(a.shape, a_axes, False) + reduced_shape(b.shape, b_axes, False)
    return Like(shape, a.dtype)


def _tensordot(
    engine: Engine, out: Array, a: Array, b: Array, a_axes: Shape, b_axes: Shape
) -> None:
    left, right = _as_matrix(engine, a, a_axes), _as_matrix(engine, b, b_axes)
    pour(engine, out, _product(engine, left, right.T))


def _tensordot_bp(
    engine: Engine, out: list[Array], a: Array, b: Array, grad: Array, a_axes: Shape, b_axes: Shape
) -> None:
    left, right = _as_matrix(engine, a, a_axes), _as_matrix(engine, b, b_axes)
    grad = packed(engine, grad).reshape((len(left), len(right)))
    pour(engine, out[0].transpose(_summed_last(a, a_axes)[0]), _product(engine, grad, right))
    pour(engine, out[1].transpose(_summed_last(b, b_axes)[0]), _product(engine, grad.T, left))


def tensormmul(a: Array, b: Array, a_axes: Shape, b_axes: Shape) -> Array:
    """The sum of products over `a_axes` of a and `b_axes` of b."""
    return np.tensordot(a, b, (a_axes, b_axes))


def tensormmul_bp(a: Array, b: Array, grad: Array, a_axes: Shape, b_axes: Shape) -> list[Array]:
    (a_order, a_shape), (b_order, b_shape) = _summed_last(a, a_axes), _summed_last(b, b_axes)
    left, right = a.transpose(a_order), b.transpose(b_order)
    grad = grad.reshape(a_shape[0], b_shape[0])
    by_a, by_b = grad @ right.reshape(b_shape), grad.T @ left.reshape(a_shape)
    return [
        by_a.reshape(left.shape).transpose(np.argsort(a_order)),
        by_b.reshape(right.shape).transpose(np.argsort(b_order)),
    ]


def _read_axes(named: dict[str, Any]) -> None:
    """ND4J gives each list of axes after its length."""
    listed = named.pop("listed", ())
    for name in ("a_axes", "b_axes"):
        is_counted = listed and 0 <= listed[0] < len(listed)
        require(is_counted, "iargs must be a count and axes, for a and for b")
        named[name], listed = listed[1 : 1 + listed[0]], listed[1 + listed[0] :]


def _tensordot_domain(pick: Picker) -> list[Shape]:
    summed, left, right = (pick.shape(name, 0, 2) for name in ("summed", "a", "b"))
    pick.arg("a_axes", [tuple(range(len(summed)))])
    pick.arg("b_axes", [tuple(range(-1, -len(summed) - 1, -1))])
    return [summed + left, right + summed[::-1]]


TENSORDOT = declare(
    tensormmul,
    synonyms=("tensordot",),
    inputs={"a": NUMBER, "b": NUMBER},
    args={"a_axes": Ints((-1,)), "b_axes": Ints((0,))},
    nd4j=Positional(iargs="*listed", adapt=_read_axes),
    promote=promotion.none_allowed,
    infer=_infer_tensordot,
    kernel=_tensordot,
    domain=_tensordot_domain,
    flops=lambda a, b, a_axes, b_axes: 2 * a.size * _summed_last(b, b_axes)[1][0],
)
backward(TENSORDOT, tensormmul_bp, _tensordot_bp)


def _infer_dense(
    x: Array, w: Array, bias: Array, transpose_w: bool = False, cutoff: float = 0
) -> Like:
    require_rank("x", x.shape, 2, 2)
    require_rank("w", w.shape, 2, 2)
    inner, width = w.shape[::-1] if transpose_w else w.shape
    require(x.shape[1] == inner, f"x has {x.shape[1]} columns, but w takes {inner}")
    if bias.shape != (1, width):
        require_shape("bias", bias.shape, (width,))
    return Like((len(x), width), x.dtype)


def _dense_domain(pick: Picker) -> list[Shape]:
    rows, inner, width = pick.sizes("rows inner width")
    is_transposed = "transpose_w" in pick.op.args and pick.arg("transpose_w")
    return [(rows, inner), (width, inner) if is_transposed else (inner, width), (width,)]


def xw_plus_b(x: Array, w: Array, bias: Array, transpose_w: bool) -> Array:
    """x @ w + bias"""
    return x @ (w.T if transpose_w else w) + bias


def xw_plus_b_bp(x: Array, w: Array, bias: Array, grad: Array, transpose_w: bool) -> list[Array]:
    by_w = grad.T @ x if transpose_w else x.T @ grad
    return [grad @ (w if transpose_w else w.T), by_w, grad.sum(0).reshape(bias.shape)]


def _dense(engine: Engine, out: Array, x: Array, w: Array, bias: Array, transpose_w: bool) -> None:
    engine.map(folds.add, out, _product(engine, x, w.T if transpose_w else w), bias)


def _dense_bp(
    engine: Engine,
    out: list[Array],
    x: Array,
    w: Array,
    bias: Array,
    grad: Array,
    transpose_w: bool,
) -> None:
    engine.gemm(out[0], grad, w if transpose_w else w.T)
    engine.gemm(out[1].T if transpose_w else out[1], x.T, grad)
    sum_onto(engine, out[2], grad)


_DENSE: dict[str, Any] = {
    "inputs": {"x": FLOAT, "w": FLOAT, "bias": FLOAT},
    "infer": _infer_dense,
    "domain": _dense_domain,
    "flops": lambda x, w, bias, **args: 2 * len(x) * w.size,
}
backward(
    declare(
        xw_plus_b,
        args={"transpose_w": Flag()},
        nd4j=Positional(iargs="[transpose_w]"),
        kernel=_dense,
        **_DENSE,
    ),
    xw_plus_b_bp,
    _dense_bp,
)


def _relu_layer(engine: Engine, out: Array, x: Array, w: Array, bias: Array, cutoff: float) -> None:
    def floored(total: float, bias: float, cutoff: float) -> float:
        return folds.larger(total + bias, cutoff)

    engine.map(floored, out, _product(engine, x, w), bias, cutoff)


@op(
    args={"cutoff": Real(0.0, samples=(1.0,))},
    nd4j=Positional(targs="[cutoff]"),
    kernel=_relu_layer,
    **_DENSE,
)
def relu_layer(x: Array, w: Array, bias: Array, cutoff: float) -> Array:
    """relu(x @ w + bias)"""
    return np.maximum(x @ w + bias, cutoff)


def _infer_dot(x: Array, y: Array, axis: Axes, keepdims: bool) -> Like:
    require_shape("y", y.shape, x.shape)
    return Like(reduced_shape(x.shape, axis, keepdims), x.dtype)


def reduce_dot(x: Array, y: Array, axis: Axes, keepdims: bool) -> Array:
    """The sum of x * y along the axes."""
    return (x * y).sum(axis_indices(axis, x.ndim), keepdims=keepdims)


def reduce_dot_bp(x: Array, y: Array, grad: Array, axis: Axes, keepdims: bool) -> list[Array]:
    return [other * grad.reshape(reduced_shape(x.shape, axis)) for other in (y, x)]


def _dot(engine: Engine, out: Array, x: Array, y: Array, axis: Axes, keepdims: bool) -> None:
    engine.reduce(folds.SUM, out.reshape(reduced_shape(x.shape, axis)), x, y, term=folds.multiply)


def _dot_bp(
    engine: Engine, out: list[Array], x: Array, y: Array, grad: Array, axis: Axes, keepdims: bool
) -> None:
    kept = grad.reshape(reduced_shape(x.shape, axis))
    engine.map(lambda x, y, grad: (y * grad, x * grad), out, x, y, kept)


DOT = declare(
    reduce_dot,
    family="reduce",
    inputs={"x": FLOAT, "y": FLOAT},
    args={"axis": AxisSet(), "keepdims": Flag()},
    nd4j=reducing_front(inputs="x y"),
    infer=_infer_dot,
    kernel=_dot,
    domain=lambda pick: over_axes(pick) * 2,
    flops=lambda x, y, **args: 2 * x.size,
)
backward(DOT, reduce_dot_bp, _dot_bp, nd4j=gradient_front(DOT))


def _infer_cross(a: Array, b: Array) -> Like:
    require(a.shape[-1:] == (3,), f"the last axis must have size 3, in {list(a.shape)}")
    require_shape("b", b.shape, a.shape)
    return Like(a.shape, a.dtype)


def _cross(engine: Engine, out: Array, a: Array, b: Array) -> None:
    for axis in range(3):
        after, before = (axis + 1) % 3, (axis + 2) % 3
        factors = a[..., after], b[..., before], a[..., before], b[..., after]
        engine.map(lambda p, q, r, s: p * q - r * s, out[..., axis], *factors)


@op(
    inputs={"a": NUMBER, "b": NUMBER},
    infer=_infer_cross,
    kernel=_cross,
    domain=lambda pick: [(*pick.shape("batch", 0, 3), 3)] * 2,
)
def cross(a: Array, b: Array) -> Array:
    """The cross product of the vectors on the last axis."""
    return np.roll(a, -1, -1) * np.roll(b, 1, -1) - np.roll(a, 1, -1) * np.roll(b, -1, -1)


def _pairs(matrices: list[Array], alpha: Any) -> list[tuple[Array, Array, float]]:
    count = len(matrices) // 2
    require(len(matrices) % 2 == 0, "takes the left matrices and then as many right ones")
    require(len(alpha) in (1, count), f"alpha must have 1 or {count} entries, not {len(alpha)}")
    return list(zip(matrices[:count], matrices[count:], alpha * count, strict=False))


def _infer_batched(matrices: list[Array], alpha: Any) -> list[Like]:
    likes = []
    for number, (a, b, _) in enumerate(_pairs(matrices, alpha)):
        fits = a.ndim == b.ndim == 2 and a.shape[1] == len(b)
        require(fits, f"pair {number} has the shapes {list(a.shape)} and {list(b.shape)}")
        likes.append(Like((len(a), b.shape[1]), a.dtype, "F"))
    return likes


def _batched_gemm(engine: Engine, out: list[Array], matrices: list[Array], alpha: Any) -> None:
    for product, (a, b, factor) in zip(out, _pairs(matrices, alpha), strict=True):
        engine.gemm(product, a, b, factor)


def _read_blas(named: dict[str, Any]) -> None:
    """BLAS's flags and leading dimensions say how the matrices are stored, as strides do here."""
    flags, (m, n, k), count = named.pop("flags"), named.pop("sizes"), named.pop("count")
    require(set(flags) <= {0, 1, 111, 112}, f"the flags must be 0, 1, 111 or 112, not {flags}")
    require(min(m, n, k, count, *named.pop("leading")) > 0, "the sizes must be positive")
    require(not np.asarray(named.pop("beta")).any(), "beta must be 0: nothing is added onto")
    given = [one.shape for one in named["matrices"]]
    wanted = [(m, k)] * count + [(k, n)] * count
    require(given == wanted, f"iargs call for the shapes {wanted}, not {given}")


def _batched_domain(pick: Picker) -> list[Any]:
    (m, n, k), count = pick.sizes("m n k"), pick.size("pairs", 1, 3)
    pick.arg("alpha", [(1.0,), (2.0, -0.5, 3.0)[:count]])
    return [[(m, k)] * count + [(k, n)] * count]


@op(
    inputs={"matrices": FLOAT.many},
    args={"alpha": Reals((1.0,))},
    nd4j=Positional(
        inputs="alpha beta *matrices",
        iargs="flags:2 sizes:3 leading:3 count",
        adapt=_read_blas,
        floats_only=True,
    ),
    promote=promotion.none_allowed,
    infer=_infer_batched,
    kernel=_batched_gemm,
    domain=_batched_domain,
    flops=lambda matrices, alpha: sum(
        2 * a.size * b.shape[1] for a, b, _ in _pairs(matrices, alpha)
    ),
)
def batched_gemm(matrices: list[Array], alpha: Any) -> list[Array]:
    """Takes n left matrices and then n right ones, and gives each product times its `alpha`."""
    return [factor * (a @ b) for a, b, factor in _pairs(matrices, alpha)]
