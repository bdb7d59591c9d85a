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
    lacks,
    norm_axes,
    unmapped,
)

_AS_THEY_ARE = """
    abs acos asin atan acosh asinh atanh ceil copysign cos cosh erf erfc exp expm1 floor hypot log
    log10 log1p log2 neg reciprocal rint=round rsqrt sin sinh sqrt square tan tanh trunc
    isfinite isinf isnan add subtract multiply realdiv=divide divide maximum minimum pow
    relu selu sigmoid tf_atan2=atan2 lgamma
    equals=eq not_equals=ne greater greater_equal less less_equal select=where
    bitwise_and bitwise_or bitwise_xor bitwise_not shift_bits=bitwise_left_shift
    rshift_bits=bitwise_right_shift exp2 digamma igamma igammac
"""
_LINEAR_ALGEBRA = "cholesky matrix_inverse=inv matrix_determinant=det cross"
_LOGIC = """
    boolean_and=logical_and boolean_or=logical_or boolean_xor=logical_xor boolean_not=logical_not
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


def _product(x: Tensor, axis: Axes, keepdims: bool) -> Thunk:
    axes = axis_indices(axis, x.ndim)
    if len(axes) == x.ndim and not keepdims:
        return x.prod
    lacks(len(axes) != 1, "product along several axes")
    return partial(torch.prod, x, axes[0], keepdims)


def _truth(fold: Any, x: Tensor, *axes: Any, **options: Any) -> Tensor:
    return fold(x, *axes, **options).bool()  # PyTorch keeps uint8.


def _norm(order: int, x: Tensor, *axes: Any, **options: Any) -> Tensor:
    return torch.linalg.vector_norm(x, order, *axes, **options)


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
    lacks(not y.is_floating_point() and not y.all(), "division of an integer by zero")
    return partial(function, x, y)


def _cast(x: Tensor, dtype: str, saturate: bool | None) -> Thunk:
    result = getattr(torch, dtype)
    # Whether it saturates depends on the dtype and on the version.
    if saturate is not None and result.itemsize == 1 and result.is_floating_point:
        saturates = bool(torch.tensor(torch.inf).to(result).float().isfinite())
        lacks(saturate != saturates, f"cast to {dtype} with saturate={saturate}")
    return partial(x.to, result, copy=True)


def _scaled_matmul(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, dtype: str | None
) -> Thunk:
    lacks(not (a.numel() and b.numel()), "scaled product of empty matrices")
    unmapped({a_scale.dtype, b_scale.dtype} != {torch.float32}, "scales but in float32")
    if a_scale.numel() > 1 or b_scale.numel() > 1:
        a_scale = a_scale if a_scale.ndim > 1 else a_scale.reshape(-1, 1)
        b_scale = b_scale if b_scale.ndim > 1 else b_scale.reshape(1, -1)
        are_lines = (a_scale.shape, b_scale.shape) == ((len(a), 1), (1, b.shape[1]))
        unmapped(not are_lines, "scales but for the tensors, or for the rows and the columns")
    # It takes the weights by columns, and they are laid out so once.
    operands = a, b.T.contiguous().T, a_scale.contiguous(), b_scale.contiguous()
    return partial(torch._scaled_mm, *operands, out_dtype=getattr(torch, dtype or "float32"))


RECIPES: Recipes = {
    **by_name(torch, _AS_THEY_ARE),
    **by_name(torch, _LOGIC),
    **by_name(torch.linalg, _LINEAR_ALGEBRA),
    **by_name(functional, _FUNCTIONAL),
    "fmod": Staged(partial(_remainder, torch.fmod)),
    "mod": Staged(partial(_remainder, torch.remainder)),
    "floormod": Staged(partial(_remainder, torch.remainder)),
    "floordiv": Staged(partial(_remainder, partial(torch.div, rounding_mode="floor"))),
    "truncatediv": Staged(partial(_remainder, partial(torch.div, rounding_mode="trunc"))),
    "clipbyvalue": lambda x, min, max: torch.clamp(x, min, max),
    "axpy": lambda x, y, alpha: torch.add(y, x, alpha=alpha),
    "prelu": torch.ops.aten._prelu_kernel,
    "thresholdedrelu": lambda x, threshold: functional.threshold(x, threshold, 0.0),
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
    "reduce_prod": Staged(_product),
    "reduce_all": _plain(partial(_truth, torch.all)),
    "reduce_any": _plain(partial(_truth, torch.any)),
    "reduce_norm1": _plain(partial(_norm, 1)),
    "reduce_norm2": _plain(partial(_norm, 2)),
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
    "xw_plus_b": lambda x, w, bias, transpose_w: functional.linear(
        x, w if transpose_w else w.T, bias.reshape(-1)
    ),
    "tensormmul": lambda a, b, a_axes, b_axes: torch.tensordot(a, b, (a_axes, b_axes)),
    "solve": lambda a, b, adjoint: torch.linalg.solve_ex(a.mT if adjoint else a, b).result,
    "triangular_solve": lambda a, b, lower, adjoint: torch.linalg.solve_triangular(
        a.mT if adjoint else a, b, upper=lower == adjoint
    ),
    "cast": Staged(_cast),
    "scaled_matmul": Staged(_scaled_matmul),
}
