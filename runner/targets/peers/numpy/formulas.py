"""The ops that NumPy has, or that take a few lines of it. They work in place where they can."""

import math
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Array, Axes
from nd4py.runner.targets.peers.recipes import (
    Recipes,
    Staged,
    Thunk,
    by_name,
    join,
    lacks,
    norm_axes,
    unmapped,
)

_AS_THEY_ARE = """
    abs acos asin atan acosh asinh atanh ceil copysign cos cosh exp expm1 floor hypot log log10
    log1p log2 neg=negative reciprocal rint sign sin sinh sqrt square tan tanh trunc
    isfinite isinf isnan add subtract multiply realdiv=divide divide maximum minimum
    fmod mod tf_atan2=atan2
"""
_EXACT = """
    equals=equal not_equals=not_equal greater greater_equal less less_equal select=where
    bitwise_and bitwise_or bitwise_xor boolean_and=logical_and boolean_or=logical_or
    boolean_xor=logical_xor boolean_not=logical_not
"""


def _sigmoid(x: Array) -> Array:
    y = np.negative(x, out=np.empty_like(x))
    np.exp(y, out=y)
    y += 1
    return np.reciprocal(y, out=y)


def _silu(x: Array) -> Array:
    y = _sigmoid(x)
    y *= x
    return y


def _swiglu(gate: Array, x: Array) -> Array:
    y = _silu(gate)
    return np.multiply(y, x, out=y if y.shape == x.shape else None)


def _softplus(x: Array) -> Array:
    """Softplus in several steps, since `np.logaddexp` is not vectorised."""
    y = np.copysign(x, -1, out=np.empty_like(x))
    np.log1p(np.exp(y, out=y), out=y)
    y += np.maximum(x, 0)
    return y


def _gelu(x: Array, approximate: bool) -> Thunk:
    lacks(not approximate, "erf")
    scale = math.sqrt(2 / math.pi)

    def gelu() -> Array:
        y = np.square(x, out=np.empty_like(x))
        y *= 0.044715 * scale
        y += scale
        y *= x
        np.tanh(y, out=y)
        y += 1
        y *= 0.5
        y *= x
        return y

    return gelu


def _softmax(x: Array, axis: int) -> Array:
    y = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(y, out=y)
    y *= 1 / y.sum(axis, keepdims=True)
    return y


def _log_softmax(x: Array, axis: int) -> Array:
    y = x - x.max(axis, keepdims=True, initial=-np.inf)
    y -= np.log(np.exp(y).sum(axis, keepdims=True))
    return y


def _logsumexp(x: Array, axis: Axes, keepdims: bool) -> Array:
    peak = np.nan_to_num(x.max(axis, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    y = np.asarray(x - peak)
    total = np.log(np.exp(y, out=y).sum(axis, keepdims=keepdims))
    return total + peak.reshape(total.shape)


def _position(find: Any, x: Array, axis: Axes, keepdims: bool) -> Thunk:
    lacks(isinstance(axis, tuple) and len(axis) != 1, "search along several axes")
    return partial(find, x, axis[0] if isinstance(axis, tuple) else axis, keepdims=keepdims)


def _running(ufunc: np.ufunc, x: Array, axis: Axes, exclusive: bool, reverse: bool) -> Thunk:
    axes = axis_indices(axis, x.ndim)
    lacks(len(axes) != 1, "scan along several axes")
    if not (exclusive or reverse):
        return partial(ufunc.accumulate, x, axes[0])

    dtype = ufunc.accumulate(np.zeros(1, x.dtype)).dtype

    def scan() -> Array:
        y = np.empty_like(x, dtype)
        source, target = (a.swapaxes(axes[0], -1)[..., :: -1 if reverse else 1] for a in (x, y))
        if exclusive:
            target[..., :1] = ufunc.identity
            source, target = source[..., :-1], target[..., 1:]
        ufunc.accumulate(source, -1, dtype, target)
        return y

    return scan


def _norm(center: bool, x: Array, gain: Array, bias: Any, axis: Axes, epsilon: float) -> Thunk:
    axes = tuple(norm_axes(x, gain, bias, axis))
    return partial(_normalized, center, x, gain, bias, axes, epsilon)


def _normalized(center: bool, x: Array, gain: Array, bias: Any, axes: Any, epsilon: float) -> Any:
    shape = [size if index in axes else 1 for index, size in enumerate(x.shape)]
    gap = x - x.mean(axes, keepdims=True) if center else x
    if axes == (x.ndim - 1,):
        square = np.vecdot(gap, gap)[..., None] / x.shape[-1]
    else:
        square = np.square(gap).mean(axes, keepdims=True)
    y = np.multiply(gap, 1 / np.sqrt(square + epsilon), out=gap if center else None)
    y *= gain.reshape(shape)
    if bias is not None:
        y += bias.reshape(shape)
    return y


def _group_norm(x: Array, gain: Array, bias: Any, groups: int, epsilon: float) -> Array:
    rows = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    gap = rows - rows.mean(-1, keepdims=True)
    gap *= 1 / np.sqrt(np.vecdot(gap, gap)[..., None] / rows.shape[-1] + epsilon)
    y, shape = gap.reshape(x.shape), (-1, *[1] * (x.ndim - 2))
    y *= gain.reshape(shape)
    if bias is not None:
        y += bias.reshape(shape)
    return y


def _batchnorm(
    x: Array, mean: Array, var: Array, gamma: Any, beta: Any, axis: Axes, epsilon: float
) -> Array:
    axes = axis_indices(axis, x.ndim)
    shape = [size if index in axes else 1 for index, size in enumerate(x.shape)]
    y = x - mean.reshape(shape)
    y *= ((1 if gamma is None else gamma) / np.sqrt(var + epsilon)).reshape(shape)
    if beta is not None:
        y += beta.reshape(shape)
    return y


def _matmul(a: Array, b: Array, alpha: float, beta: float, out: Any, **flags: bool) -> Thunk:
    a = a.swapaxes(-1, -2) if flags["transpose_a"] and a.ndim > 1 else a
    b = b.swapaxes(-1, -2) if flags["transpose_b"] and b.ndim > 1 else b
    lacks(a.dtype.kind != "f" and (alpha, beta) != (1, 0), "scaled product of integers")
    if (alpha, beta, flags["transpose_result"]) == (1, 0, False):
        return partial(np.matmul, a, b)

    def product() -> Array:
        z = a @ b
        z = z.swapaxes(-1, -2) if flags["transpose_result"] and z.ndim > 1 else z
        if alpha != 1:
            z *= alpha
        if beta and out is not None:
            z += out if beta == 1 else beta * out.astype(z.dtype, copy=False)
        return z

    return product


def _pow(x: Array, y: Array) -> Thunk:
    lacks(y.dtype.kind == "i" and bool((y < 0).any()), "negative powers of integers")
    return partial(np.power, x, y)


def _reorder(x: Array, out: Array | None) -> Thunk:
    def copied() -> Array:
        y = np.empty(x.shape, x.dtype) if out is None else out
        y[...] = x
        return y

    return copied


def _reduction(method: str, keeps_dtype: bool = False) -> Any:
    if keeps_dtype:
        return lambda x, axis, keepdims: getattr(x, method)(axis, x.dtype, keepdims=keepdims)
    return lambda x, axis, keepdims: getattr(x, method)(axis, keepdims=keepdims)


def _cast(x: Any, dtype: str, saturate: bool | None) -> Thunk:
    lacks(not np.can_cast(x.dtype, dtype, "unsafe"), f"cast from {x.dtype} to {dtype}")
    unmapped(saturate, "cast that saturates")
    return partial(x.astype, dtype)


ARITHMETIC: Recipes = {
    **by_name(np, _AS_THEY_ARE),
    "relu": lambda x, cutoff: np.maximum(x, x.dtype.type(cutoff)),
    "pow": Staged(_pow),
    "sigmoid": _sigmoid,
    "silu": _silu,
    "swiglu": _swiglu,
    "softplus": _softplus,
    "gelu": Staged(_gelu),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    **{f"reduce_{name}": _reduction(name) for name in ("mean", "max", "min", "all", "any")},
    **{f"reduce_{name}": _reduction(name) for name in ("sum", "prod")},
    "reduce_variance": lambda x, axis, keepdims, unbiased: x.var(
        axis, ddof=unbiased, keepdims=keepdims
    ),
    "reduce_stdev": lambda x, axis, keepdims, unbiased: x.std(
        axis, ddof=unbiased, keepdims=keepdims
    ),
    "reduce_logsumexp": _logsumexp,
    "argmax": Staged(partial(_position, np.argmax)),
    "argmin": Staged(partial(_position, np.argmin)),
    "cumsum": Staged(partial(_running, np.add)),
    "cumprod": Staged(partial(_running, np.multiply)),
    "layer_norm": Staged(partial(_norm, True)),
    "rms_norm": Staged(partial(_norm, False)),
    "group_norm": _group_norm,
    "batchnorm": _batchnorm,
    "matmul": Staged(_matmul),
}

MOVES: Recipes = {
    **by_name(np, _EXACT),
    "concat": Staged(partial(join, np.concatenate)),
    "triu": lambda x, k: np.triu(x, k),
    "tril": lambda x, k: np.tril(x, k),
    "stack": lambda arrays, axis: np.stack(arrays, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "reverse": lambda x, axis: np.flip(x, axis).copy(),
    "transpose": lambda x, axes: x.transpose(axes).copy(),
    "cast": Staged(_cast),
    "reorder": Staged(_reorder),
    "permute": lambda x, axes: x.transpose(axes).copy(),
}
