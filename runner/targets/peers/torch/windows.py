"""Convolution and pooling in PyTorch. Data that has its channels last is used as it lies."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nd4py.core.catalog.conv_pool.convolution import plan_convolution
from nd4py.core.catalog.conv_pool.geometry import Geometry
from nd4py.core.catalog.conv_pool.pooling import pool_geometry
from nd4py.runner.targets.peers.numpy.windows import counts_padding
from nd4py.runner.targets.peers.recipes import (
    Recipes,
    Staged,
    Thunk,
    as_direct,
    lacks,
    require_even_padding,
    unmapped,
)


def _over_channels(function: Callable[[Tensor], Tensor], x: Tensor, data_format: str) -> Thunk:
    if data_format.startswith("nc"):
        return partial(function, x)
    x = x.movedim(-1, 1)
    return lambda: function(x).movedim(1, -1)


def _pads(geometry: Geometry) -> list[int]:
    """The padding as `functional.pad` takes it, last axis first."""
    pairs = zip(geometry.window[3], geometry.after, strict=True)
    return [size for pair in reversed(list(pairs)) for size in pair]


def _convolution(x: Tensor, w: Tensor, bias: Tensor | None, **args: Any) -> Thunk:
    plan = plan_convolution(tuple(x.shape), tuple(w.shape), **args)
    lacks(0 in x.shape[1:] or 0 in w.shape, "convolution of nothing")
    lacks(x.is_cuda and not x.is_floating_point(), "convolution of integers on a GPU")
    _, stride, dilation, before = plan.geometry.window
    w = w.movedim([plan.weight_format.index(letter) for letter in "oi"], [0, 1])
    is_channels_last = x.ndim == 4 and x.stride(plan.data_format.index("c")) == 1 and w.shape[1] > 1
    w = w.contiguous(
        memory_format=torch.channels_last if is_channels_last else torch.contiguous_format
    )
    bias = None if bias is None else bias.reshape(-1)
    convolve = getattr(torch, f"conv{x.ndim - 2}d")
    pads = None if before == plan.geometry.after else _pads(plan.geometry)

    def convolved(x: Tensor) -> Tensor:
        if pads is None:
            return convolve(x, w, bias, stride, before, dilation, plan.groups)
        return convolve(functional.pad(x, pads), w, bias, stride, 0, dilation, plan.groups)

    return _over_channels(convolved, x, plan.data_format)


def _depthwise(x: Tensor, w: Tensor, bias: Any, weight_format: str, **args: Any) -> Thunk:
    w = w.movedim([weight_format.index(letter) for letter in "io"], [0, 1])
    grouped = w.flatten(0, 1)[:, None]
    return _convolution(x, grouped, bias, weight_format="oihw", groups=len(w), **args)


def _transposed(
    x: Tensor, w: Tensor, bias: Any, data_format: str, weight_format: str, **args: Any
) -> Thunk:
    lacks(0 in x.shape[1:] or 0 in w.shape, "convolution of nothing")
    require_even_padding(args["padding"], x.ndim - 2)
    w = w.movedim([weight_format.index(letter) for letter in "io"], [0, 1])
    convolve = getattr(torch, f"conv_transpose{x.ndim - 2}d")
    bias = None if bias is None else bias.reshape(-1)
    return _over_channels(partial(convolve, weight=w, bias=bias, **args), x, data_format)


def _upsampling(x: Tensor, scale: Any, data_format: str) -> Thunk:
    lacks(not (x.is_floating_point() and x.numel()), "such upsampling")
    return _over_channels(partial(functional.interpolate, scale_factor=scale), x, data_format)


def _pooling(kind: str, x: Tensor, **args: Any) -> Thunk:
    geometry = pool_geometry(tuple(x.shape), **args)
    kernel, stride, dilation, before = geometry.window
    lacks(0 in x.shape[1:] or not x.is_floating_point(), "such pooling")
    pool = partial(getattr(functional, f"{kind}_pool{x.ndim - 2}d"), ceil_mode=args["ceil_mode"])
    if kind == "max":
        pool, fill = partial(pool, dilation=dilation), -torch.inf
    else:
        lacks(max(dilation) > 1, "dilated average pooling")
        sides = x.shape[2:] if args["data_format"].startswith("nc") else x.shape[1:-1]
        is_thin = any(side < taps for side, taps in zip(sides, kernel, strict=True))
        lacks(x.ndim == 5 and is_thin, "3D average pooling of less than one window")
        lacks(
            x.ndim == 5 and x.is_cpu and x.dtype.itemsize == 2, "3D average pooling in half types"
        )
        pool, fill = partial(pool, count_include_pad=counts_padding(**args)), 0.0
    fits = all(2 * pad <= taps for pad, taps in zip(before, kernel, strict=True))
    if fits and before == geometry.after:
        return _over_channels(lambda x: pool(x, kernel, stride, before), x, args["data_format"])
    unmapped(
        args["ceil_mode"] or (kind == "avg" and not counts_padding(**args)), "pooling so padded"
    )
    pads = _pads(geometry)
    return _over_channels(
        lambda x: pool(functional.pad(x, pads, value=fill), kernel, stride), x, args["data_format"]
    )


RECIPES: Recipes = {
    "conv2d_winograd": Staged(as_direct(_convolution)),
    **{f"conv{rank}d": Staged(_convolution) for rank in (1, 2, 3)},
    **{f"deconv{rank}d": Staged(_transposed) for rank in (1, 2, 3)},
    **{f"upsampling{rank}d": Staged(_upsampling) for rank in (2, 3)},
    "depthwise_conv2d": Staged(_depthwise),
    **{
        f"{kind}pool{rank}d": Staged(partial(_pooling, kind))
        for kind in ("max", "avg")
        for rank in (1, 2, 3)
    },
}
