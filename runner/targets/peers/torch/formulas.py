"""The ops that PyTorch has. Arguments are settled beforehand, so a call is PyTorch's own."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Axes
from nd4py.runner.targets.peers.recipes import (
    Recipes,
    Staged,
    Thunk,
    by_name,
    join,
    lacks,
    norm_axes,
)

_AS_THEY_ARE = """
    abs acos asin atan acosh asinh atanh ceil copysign cos cosh erf erfc exp expm1 floor hypot log
    log10 log1p log2 neg reciprocal rint=round rsqrt sin sinh sqrt square tan tanh trunc
    isfinite isinf isnan add subtract multiply realdiv=divide divide maximum minimum pow
    relu selu sigmoid tf_atan2=atan2 lgamma
    equals=eq not_equals=ne greater greater_equal less less_equal select=where
    bitwise_and bitwise_or bitwise_xor
"""
_FUNCTIONAL = "elu hardswish hardtanh log_sigmoid=logsigmoid mish relu6 silu softsign"


def _reduction(function: Any, x: Tensor, axis: Axes, keepdims: bool, **options: Any) -> Thunk:
    axes = axis_indices(axis, x.ndim)
    if not axes:  # PyTorch would read no axes as all of them
        return partial(function, x[None], 0, **options)
    return partial(function, x, axes, keepdim=keepdims, **options)


def _plain(function: Any) -> Staged:
    return Staged(lambda x, axis, keepdims: _reduction(function, x, axis, keepdims))


def _spread(function: Any) -> Staged:
    return Staged(
        lambda x, axis, keepdims, unbiased: _reduction(
            function, x, axis, keepdims, correction=int(unbiased)
        )
    )


def _position(find: Any, x: Tensor, axis: Axes, keepdims: bool) -> Thunk:
    lacks(isinstance(axis, tuple) and len(axis) != 1, "search along several axes")
    return partial(find, x, axis[0] if isinstance(axis, tuple) else axis, keepdims)


def _running(scan: Any, start: int, x: Tensor, axis: Axes, exclusive: bool, reverse: bool) -> Thunk:
    axes = axis_indices(axis, x.ndim)
    lacks(len(axes) != 1, "scan along several axes")
    if not (exclusive or reverse):
        return partial(scan, x, axes[0])

    def scanned() -> Tensor:
        rows = x.flip(axes) if reverse else x
        if exclusive and x.numel():
            rows = rows.roll(1, axes)
            rows.select(axes[0], 0).fill_(start)
        y = scan(rows, axes[0])
        return y.flip(axes) if reverse else y

    return scanned


def _along(normalize: Any, x: Tensor, gain: Tensor, bias: Any, axis: Axes, epsilon: float) -> Thunk:
    axes = norm_axes(x, gain, bias, axis)
    lacks(not axes, "norm over no axes")
    last = list(range(x.ndim - len(axes), x.ndim))
    call = partial(normalize, x.movedim(axes, last), gain.shape, gain, bias, epsilon)
    return call if axes == last else lambda: call().movedim(last, axes)


def _rms_norm(x: Tensor, shape: Any, gain: Tensor, bias: Any, epsilon: float) -> Tensor:
    y = torch.rms_norm(x, shape, gain, epsilon)
    return y if bias is None else y.add_(bias)


def _batchnorm(
    x: Tensor, mean: Tensor, var: Tensor, gamma: Any, beta: Any, axis: Axes, epsilon: float
) -> Thunk:
    axes = axis_indices(axis, x.ndim)
    lacks(len(axes) != 1 or x.ndim < 2, "batch norm but over one axis of several")
    call = partial(
        torch.batch_norm, x.movedim(axes[0], 1), gamma, beta, mean, var, False, 0.0, epsilon, True
    )
    return call if axes == (1,) else lambda: call().movedim(1, axes[0])


def _matmul(a: Tensor, b: Tensor, alpha: float, beta: float, out: Any, **flags: bool) -> Thunk:
    a = a.mT if flags["transpose_a"] and a.ndim > 1 else a
    b = b.mT if flags["transpose_b"] and b.ndim > 1 else b
    lacks(not a.is_floating_point() and (alpha, beta) != (1, 0), "scaled product of integers")
    lacks(a.is_cuda and not a.is_floating_point(), "product of integers on a GPU")
    multiply = _widened_product if _has_slow_product(a) else torch.matmul
    if (alpha, beta, flags["transpose_result"]) == (1, 0, False):
        return partial(multiply, a, b)
    if a.ndim == b.ndim == 2 and not flags["transpose_result"]:
        start = out if beta and out is not None else a.new_zeros(())
        return partial(torch.addmm, start, a, b, beta=beta, alpha=alpha)

    def product() -> Tensor:
        z = multiply(a, b) if alpha == 1 else multiply(a, b).mul_(alpha)
        z = z.mT if flags["transpose_result"] and z.ndim > 1 else z
        return z.add_(out, alpha=beta) if beta and out is not None else z

    return product


def _has_slow_product(a: Tensor) -> bool:
    """Whether this CPU lacks instructions for the half type, so that widening is faster."""
    native = {
        torch.float16: "_is_mkldnn_fp16_supported",
        torch.bfloat16: "_is_mkldnn_bf16_supported",
    }
    if not a.is_cpu or a.dtype not in native:
        return False
    return not (
        torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, native[a.dtype])()
    )


def _widened_product(a: Tensor, b: Tensor) -> Tensor:
    return torch.matmul(a.float(), b.float()).to(a.dtype)


def _remainder(function: Any, x: Tensor, y: Tensor) -> Thunk:
    lacks(not y.is_floating_point() and not y.all(), "remainder of an integer by zero")
    return partial(function, x, y)


def _copy(x: Tensor) -> Thunk:
    return partial(x.clone, memory_format=torch.contiguous_format)


def _permute(x: Tensor, axes: tuple[int, ...] | None) -> Thunk:
    return _copy(x.permute(tuple(range(x.ndim))[::-1] if axes is None else axes))


RECIPES: Recipes = {
    **by_name(torch, _AS_THEY_ARE),
    **by_name(functional, _FUNCTIONAL),
    "fmod": Staged(partial(_remainder, torch.fmod)),
    "mod": Staged(partial(_remainder, torch.remainder)),
    "softplus": lambda x: functional.softplus(x, threshold=40),  # 20 is too soon for float64
    "lrelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "gelu": lambda x, approximate: functional.gelu(
        x, approximate="tanh" if approximate else "none"
    ),
    "swiglu": lambda gate, x: functional.silu(gate) * x,
    "softmax": Staged(lambda x, axis: partial(torch.softmax, x, axis)),
    "log_softmax": Staged(lambda x, axis: partial(torch.log_softmax, x, axis)),
    "reduce_sum": _plain(torch.sum),
    "reduce_mean": _plain(torch.mean),
    "reduce_max": _plain(torch.amax),
    "reduce_min": _plain(torch.amin),
    "reduce_logsumexp": _plain(torch.logsumexp),
    "reduce_variance": _spread(torch.var),
    "reduce_stdev": _spread(torch.std),
    "argmax": Staged(partial(_position, torch.argmax)),
    "argmin": Staged(partial(_position, torch.argmin)),
    "cumsum": Staged(partial(_running, torch.cumsum, 0)),
    "cumprod": Staged(partial(_running, torch.cumprod, 1)),
    "layer_norm": Staged(partial(_along, torch.layer_norm)),
    "rms_norm": Staged(partial(_along, _rms_norm)),
    "group_norm": lambda x, gain, bias, groups, epsilon: torch.group_norm(
        x, groups, gain, bias, epsilon
    ),
    "batchnorm": Staged(_batchnorm),
    "matmul": Staged(_matmul),
    "cast": Staged(lambda x, dtype: partial(x.to, getattr(torch, dtype), copy=True)),
    "reorder": Staged(lambda x, out: _copy(x) if out is None else partial(out.copy_, x)),
    "permute": Staged(_permute),
    "transpose": Staged(_permute),
    "concat": Staged(partial(join, torch.cat)),
    "triu": lambda x, k: x.triu(k),
    "tril": lambda x, k: x.tril(k),
    "stack": lambda arrays, axis: torch.stack(arrays, axis),
}
