"""Products, convolutions, pools, norms and fused attention."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.errors import require
from nd4py.runner.record.calls import Operand, Recorded
from nd4py.runner.record.pytorch.rules.operands import derived, filled, reshaped, typed, viewed
from nd4py.runner.record.pytorch.rules.pointwise import arithmetic
from nd4py.runner.record.pytorch.rules.table import RULES, Calls, call, rule

_SPATIAL = {1: "w", 2: "hw", 3: "dhw"}
FUSED_ATTENTION = " ".join(
    f"_scaled_dot_product_{kind}"
    for kind in (
        "flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention",
        "attention_math_for_mps",
    )
)  # fmt: skip


@rule("mm bmm mv dot vdot")
def _matmul(
    x: Operand, mat2: Any = None, vec: Any = None, tensor: Any = None, other: Any = None
) -> Calls:
    return call("matmul", x, mat2 or vec or tensor or other)


@rule("_int_mm")
def _integer_matmul(x: Operand, mat2: Operand) -> Calls:
    return call("matmul_integer", x, mat2)


def _added_product(
    x: Operand, a: Operand, b: Operand, beta: float, alpha: float, out: Operand
) -> list[Recorded]:
    is_bias = len(out.shape) == 2 and x.shape == out.shape[1:] and dtypes.is_float(x.dtype)
    if is_bias and beta == alpha == 1:
        return [call("xw_plus_b", a, b, x)]
    calls = [call("matmul", a, b, alpha=alpha)]
    product = derived(out.dtype, out.shape, lambda a, b: alpha * (a @ b), a, b)
    if beta == 1:
        calls.append(arithmetic("add", out, x, product))
    elif beta:
        calls.append(arithmetic("axpy", out, x, product, alpha=beta))
    return calls


@rule("addmm")
def _addmm(x: Operand, mat1: Operand, mat2: Operand, beta: Any, alpha: Any, out: Operand) -> Calls:
    return _added_product(x, mat1, mat2, beta, alpha, out)


@rule("addmv")
def _addmv(x: Operand, mat: Operand, vec: Operand, beta: Any, alpha: Any, out: Operand) -> Calls:
    return _added_product(x, mat, vec, beta, alpha, out)


@rule("baddbmm")
def _baddbmm(
    x: Operand, batch1: Operand, batch2: Operand, beta: Any, alpha: Any, out: Operand
) -> Calls:
    return _added_product(x, batch1, batch2, beta, alpha, out)


@rule("_addmm_activation")
def _activated(x: Operand, mat1: Operand, mat2: Operand, use_gelu: bool, out: Operand) -> Calls:
    linear = derived(out.dtype, out.shape, lambda a, b, bias: a @ b + bias, mat1, mat2, x)
    return [*_added_product(x, mat1, mat2, 1, 1, out), call("gelu" if use_gelu else "relu", linear)]


@rule("_transform_bias_rescale_qkv")
def _biased_projections(x: Operand, qkv_bias: Operand, num_heads: int, out: Operand) -> Calls:
    width = x.shape[-1] // 3
    queries = derived(
        x.dtype, (*x.shape[:-1], width), lambda x, b: (x + b)[..., :width], x, qkv_bias
    )
    return [call("add", x, qkv_bias), arithmetic("multiply", out, queries, out.shape[-1] ** -0.5)]


def _for_each_axis(sizes: Any, rank: int) -> tuple[int, ...]:
    sizes = (sizes,) if isinstance(sizes, int) else sizes
    return sizes * rank if len(sizes) == 1 else sizes


@rule("convolution _convolution")
def _convolution(
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Calls:
    rank = len(weight.shape) - 2
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    window |= {"output_padding": output_padding} if transposed else {}
    args = {name: _for_each_axis(sizes, rank) for name, sizes in window.items()}
    op, order = (f"deconv{rank}d", "io") if transposed else (f"conv{rank}d", "oi")
    return call(op, x, weight, bias, **args, weight_format=order + _SPATIAL[rank], groups=groups)


def _pool(
    kind: str,
    rank: int,
    x: Operand,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    out: Operand,
    dilation: Any = 1,
    count_include_pad: bool | None = None,
    divisor_override: int | None = None,
) -> Calls:
    require(divisor_override is None, "has a divisor of its own")
    window = {"kernel": kernel_size, "stride": stride or kernel_size}
    window |= {"padding": padding, "dilation": dilation}
    args: dict[str, Any] = {name: _for_each_axis(sizes, rank) for name, sizes in window.items()}
    if kind == "avg" and any(args["padding"]):
        args["count_include_pad"] = count_include_pad
    batch = (1,) * (rank + 2 - len(x.shape))
    pooled = call(f"{kind}pool{rank}d", reshaped(x, batch + x.shape), **args, ceil_mode=ceil_mode)
    return pooled._replace(results=[(out.dtype, batch + out.shape)])


for _rank in (2, 3):
    RULES[f"avg_pool{_rank}d"] = partial(_pool, "avg", _rank)
    RULES[f"max_pool{_rank}d_with_indices"] = partial(_pool, "max", _rank)


@rule("adaptive_max_pool2d")
def _adaptive_max_pool(x: Operand, out: Operand) -> Calls:
    kernel, rests = zip(*map(divmod, x.shape[-2:], out.shape[-2:]), strict=True)
    require(not any(rests), "has windows of several sizes")
    return _pool("max", 2, x, kernel, kernel, 0, False, out)


@rule("im2col")
def _im2col(x: Operand, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Calls:
    window = {"kernel": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    args = {name: _for_each_axis(sizes, 2) for name, sizes in window.items()}
    return [call("im2col", reshaped(x, (1, *x.shape)[-4:]), **args)]


def normalized(
    op: str, x: Operand, gain: Any, bias: Any, shape: Any, out: Operand, **args: Any
) -> Recorded:
    """Our norms always have a gain, and give their inputs' common dtype."""
    gain = typed(reshaped(gain, shape), out.dtype) if gain else filled(out.dtype, shape, 1)
    bias = bias and typed(reshaped(bias, shape), out.dtype)
    return call(op, typed(x, out.dtype), gain, bias, **args)


def _last_axes_norm(
    op: str,
    x: Operand,
    normalized_shape: Any,
    weight: Any,
    eps: Any,
    out: Operand,
    bias: Any = None,
) -> Calls:
    count = len(normalized_shape)
    axis = tuple(range(-count, 0)) if count > 1 else -1
    epsilon = float(dtypes.finfo(dtypes.working_dtype(x.dtype)).eps) if eps is None else eps
    return normalized(op, x, weight, bias, normalized_shape, out, axis=axis, epsilon=epsilon)


RULES["native_layer_norm"] = partial(_last_axes_norm, "layer_norm")
RULES["_fused_rms_norm"] = partial(_last_axes_norm, "rms_norm")


@rule("native_group_norm")
def _group_norm(x: Operand, weight: Any, bias: Any, group: int, eps: float, out: Operand) -> Calls:
    return normalized("group_norm", x, weight, bias, x.shape[1:2], out, groups=group, epsilon=eps)


@rule("native_batch_norm cudnn_batch_norm miopen_batch_norm")
def _batch_norm(
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    running_mean: Any,
    running_var: Any,
    training: bool,
    eps: float | None = None,
    epsilon: float | None = None,
) -> Calls:
    channels, others = x.shape[1:2], (0, *range(2, len(x.shape)))
    if training:
        found = (partial(find, axis=others) for find in (np.mean, np.var))
        running_mean, running_var = (derived(x.dtype, channels, find, x) for find in found)
    weight = weight or (bias and filled(x.dtype, channels, 1))
    # Statistics are no activations, by whose size one call would be more extreme than another.
    parameters = [
        typed(one, x.dtype)._replace(constant=one.constant or object())
        for one in (running_mean, running_var, weight, bias)
        if one
    ]
    norm = call("batchnorm", x, *parameters, axis=1, epsilon=epsilon if eps is None else eps)
    return [call("moments", x, axis=others), norm] if training else norm


@rule("native_batch_norm_backward")
def _frozen_batch_norm_gradient(
    x: Operand, input: Operand, weight: Any, running_var: Any, train: bool, eps: float
) -> Calls:
    require(not train, "is taken twice")
    others, shape = (0, *range(2, len(x.shape))), (x.shape[1], *[1] * (len(x.shape) - 2))

    def scale(var: Any, gain: Any = 1) -> Any:
        return (gain / np.sqrt(var + eps)).reshape(shape)

    sums = [call("reduce_sum", x, axis=others), call("reduce_dot", x, input, axis=others)]
    scales = derived(x.dtype, shape, scale, *filter(None, (running_var, weight)))
    return [*(sums if weight else []), call("multiply", x, scales)]


@rule("_weight_norm_interface")
def _weight_norm(x: Operand, g: Operand, dim: int) -> Calls:
    others = tuple(axis for axis in range(len(x.shape)) if axis != dim)
    kept = tuple(1 if axis in others else size for axis, size in enumerate(x.shape))
    norms = derived(x.dtype, kept, lambda x: np.sqrt((x * x).sum(others, keepdims=True)), x)
    factors = derived(x.dtype, kept, lambda g, norms: g.reshape(kept) / norms, g, norms)
    norm = call("reduce_norm2", x, axis=others, keepdims=True)
    return [norm, call("divide", reshaped(g, kept), norms), call("multiply", x, factors)]


@rule(FUSED_ATTENTION)
def fused_attention(
    x: Operand,
    key: Operand,
    value: Operand,
    is_causal: bool,
    scale: float | None,
    attn_mask: Operand | None = None,
    attn_bias: Operand | None = None,
) -> Calls:
    if mask := attn_mask or attn_bias:
        whole = (slice(None) if stride else slice(1) for stride in mask.strides or mask.shape)
        mask = viewed(mask, lambda mask, at=tuple(whole): mask[at])  # type: ignore[misc]
    is_usual = scale is not None and np.isclose(scale, x.shape[-1] ** -0.5, rtol=1e-7, atol=0)
    return call(
        "attention", x, key, value, mask, causal=is_causal, scale=None if is_usual else scale
    )


@rule("linalg_cholesky_ex")
def _cholesky(x: Operand) -> Calls:
    return [call("cholesky", x)]


@rule("linalg_inv_ex")
def _inverse(x: Operand) -> Calls:
    return call("matrix_inverse", x)


@rule("linalg_cross")
def _cross(x: Operand, other: Operand, dim: int) -> Calls:
    return [call("cross", *(viewed(one, lambda one: one.swapaxes(dim, -1)) for one in (x, other)))]
