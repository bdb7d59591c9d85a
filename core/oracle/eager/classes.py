"""Sorts ATen ops into the few classes that the noise model knows. All others are decomposed."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

aten = torch.ops.aten


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These move, pick or make elements, and do no arithmetic.
EXACT = _names(
    """clone copy cat stack index _unsafe_index index_select gather scatter index_copy index_fill
    masked_select masked_scatter masked_fill take where flip roll repeat tril triu embedding
    constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d slice_scatter select_scatter diagonal_scatter diag_embed
    as_strided_scatter slice_backward select_backward im2col pixel_shuffle pixel_unshuffle
    upsample_nearest1d upsample_nearest2d upsample_nearest3d amax amin aminmax maximum minimum fmax
    fmin max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    max_unpool2d max_unpool3d cummax cummin relu clamp clamp_min clamp_max hardtanh abs neg
    nan_to_num isnan isinf isneginf isposinf isfinite any all logical_not logical_and logical_or
    logical_xor zeros ones full eye scalar_tensor zeros_like ones_like full_like new_zeros new_ones
    new_full fill zero complex _conj_physical _local_scalar_dense is_same_size max min median"""
)
UNFILLED = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
COMPARISONS = _names(
    """eq ne lt le gt ge equal nonzero sign sgn signbit copysign heaviside bucketize searchsorted
    isin _unique2 unique_consecutive histc threshold threshold_backward hardtanh_backward"""
)
STEPS = _names("floor ceil round trunc frac fmod remainder floor_divide")
# A result of these jumps where an operand crosses an edge.
JUMPING = (
    COMPARISONS
    | STEPS
    | _names(
        "cummax cummin median max_pool2d_with_indices_backward max_pool3d_with_indices_backward"
    )
)
RANKINGS = _names("sort topk argmax argmin max min")
# The gradient of these goes to the elements that they pick.
ROUTERS = RANKINGS | _names(
    """amax amin median cummax cummin max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool2d adaptive_max_pool3d"""
)
ADDITIONS = _names("add sub rsub")
ARITHMETIC = ADDITIONS | _names("mul div sqrt reciprocal square")
# These are library functions, though PyTorch has a decomposition for them.
FUNCTIONS = _names(
    """exp exp2 expm1 log log2 log10 log1p pow rsqrt sigmoid sin cos tan asin acos atan atan2 sinh
    cosh tanh asinh acosh atanh erf erfc erfinv lgamma digamma hypot arange linspace polar angle"""
)
# For each sum of products, how many of its first arguments are factors.
PRODUCTS = {
    "mm": 2,
    "bmm": 2,
    "mv": 2,
    "dot": 2,
    "vdot": 2,
    "convolution": 2,
    "sum": 1,
    "cumsum": 1,
}
# For each op that adds onto a tensor, the position of what it adds.
SCATTERS = {"index_add": 3, "scatter_add": 3, "index_put": 2, "_unsafe_index_put": 2}
# These divide by their matrix, so their error has no limit once it is nearly singular.
SOLVERS = _names(
    """linalg_inv_ex _linalg_solve_ex linalg_lstsq linalg_lu_solve linalg_solve_triangular
    triangular_solve cholesky_inverse cholesky_solve"""
)
# These are weighted sums of a few elements of their first argument.
AVERAGES = _names(
    """avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward
    avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward col2im
    max_pool2d_with_indices_backward max_pool3d_with_indices_backward unfold_backward
    upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward
    upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward
    reflection_pad1d_backward reflection_pad2d_backward replication_pad1d_backward
    replication_pad2d_backward"""
)
# These are followed as the NumPy function of that name is.
STATISTICS = _names("mean var prod cumprod")
CONTINUOUS = frozenset().union(
    ARITHMETIC, FUNCTIONS, PRODUCTS, STATISTICS, _names("_to_copy clone cat neg where masked_fill")
)
KNOWN = frozenset().union(
    EXACT, UNFILLED, COMPARISONS, STEPS, RANKINGS, ARITHMETIC, FUNCTIONS, PRODUCTS, SCATTERS,
    AVERAGES, STATISTICS, ("_to_copy", "convolution_backward"),
)  # fmt: skip


@cache
def name_of(op: Any) -> str:
    """An op's name, without ATen's namespace or the underscore of an in-place op."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten":
        return f"{op.namespace}.{name}"
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def is_composite(op: Any) -> bool:
    """PyTorch expands such an op itself, but not in a decomposition or in `inference_mode`."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")


@cache
def is_view(op: Any) -> bool:
    names = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_reshape_alias")
    return op.is_view or torch.Tag.inplace_view in op.tags or name_of(op) in names


def _added_product(product: Callable[..., Any]) -> Callable[..., Any]:
    def decomposition(start: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
        total = product(a, b) if alpha == 1 else product(a, b) * alpha
        return total if beta == 0 else total + (start if beta == 1 else start * beta)

    return decomposition


def _variance_and_mean(x: Any, dim: Any = None, *, keepdim: bool = False, **options: Any) -> Any:
    return torch.var(x, dim, keepdim=keepdim, **options), torch.mean(x, dim, keepdim)


def _norm(
    x: Any, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    size = x.abs().to(dtype or torch.promote_types(x.dtype.to_real(), torch.float32))
    if math.isinf(order):
        norm = (torch.amax if order > 0 else torch.amin)(size, dim or (), keepdim)
    elif order == 0:
        norm = (size != 0).sum(dim, keepdim)
    else:
        norm = size.pow(order).sum(dim, keepdim).pow(1 / order)
    return norm.to(dtype or x.dtype.to_real())


def _scatter_reduce(x: Any, dim: int, index: Any, source: Any, how: str, **options: Any) -> Any:
    if how not in ("sum", "mean"):
        return NotImplemented
    counts = torch.ones_like(x)
    if not options.get("include_self", True):
        x, counts = x.scatter(dim, index, 0), counts.scatter(dim, index, 0)
    total = x.scatter_add(dim, index, source)
    return (
        total if how == "sum" else total / counts.scatter_add(dim, index, torch.ones_like(source))
    )


def _scaled_product(
    a: Any, b: Any, a_scale: Any, b_scale: Any, bias: Any = None, *rest: Any, **options: Any
) -> Any:
    """For one scale, or one for each row and column. Scales of blocks come in a GPU's own order."""
    given = dict(zip(("scale_result", "out_dtype"), rest, strict=False)) | options
    if given.get("scale_result") is not None or a_scale.dtype != torch.float32:
        return NotImplemented
    if a_scale.numel() not in (1, len(a)) or b_scale.numel() not in (1, b.shape[1]):
        return NotImplemented
    total = (a.float() * a_scale.reshape(-1, 1)) @ (b.float() * b_scale.reshape(1, -1))
    return (total if bias is None else total + bias).to(given.get("out_dtype") or a.dtype)


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        **decomposition_table,
        **core_aten_decompositions(),
        aten.addmm.default: _added_product(torch.mm),
        aten.addmv.default: _added_product(torch.mv),
        aten.baddbmm.default: _added_product(torch.bmm),
        aten.var_mean.correction: _variance_and_mean,
        aten.std.correction: lambda *args, **options: aten.var.correction(*args, **options).sqrt(),
        aten.linalg_vector_norm.default: _norm,
        aten.scatter_reduce.two: _scatter_reduce,
        aten._scaled_mm.default: _scaled_product,
    }


@cache
def decomposition_of(op: Any) -> Callable[..., Any] | None:
    return None if name_of(op) in KNOWN else _decompositions().get(op)
