"""Convolution and pooling in NumPy."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.conv_pool.convolution import plan_convolution
from nd4py.core.catalog.conv_pool.geometry import Geometry, arranged, restored, window_spans
from nd4py.core.catalog.conv_pool.pooling import pool_geometry
from nd4py.core.catalog.conv_pool.windows import lowest
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, as_direct, lacks


def _patches(x: Array, geometry: Geometry, first: int) -> Array:
    """A view with the window's taps as further axes. Space starts at axis `first`."""
    kernel, stride, dilation, before = geometry.window
    if any(before) or any(geometry.after):
        pads = [(0, 0)] * x.ndim
        pads[first : first + len(kernel)] = zip(before, geometry.after, strict=True)
        x = np.pad(x, pads)
    axes: Any = tuple(range(first, first + len(kernel)))
    steps = [slice(None)] * x.ndim + [slice(None, None, step) for step in dilation]
    steps[first : first + len(kernel)] = (slice(None, None, step) for step in stride)
    return sliding_window_view(x, window_spans(kernel, dilation), axes)[tuple(steps)]


def _convolution(x: Array, w: Array, bias: Array | None, **args: Any) -> Thunk:
    """One matrix product for each image, over its patches, gathered along the data's own rows."""
    plan = plan_convolution(x.shape, w.shape, **args)
    lacks(0 in x.shape or 0 in plan.shape, "convolution of nothing")
    geometry, groups, rank = plan.geometry, plan.groups, x.ndim - 2
    w, pixels = arranged(w, plan.weight_format, "oi"), prod(geometry.out)
    taps = range(rank + 2, 2 * rank + 2)

    def channels_last(weights: Array) -> Array:
        y = np.empty((len(x), pixels, plan.channels), x.dtype)
        patches = _patches(x, geometry, 1).transpose(*range(rank + 1), *taps, rank + 1)
        for image, out in zip(patches, y, strict=True):
            np.matmul(image.reshape(pixels, -1), weights, out=out)
        if bias is not None:
            y += bias.reshape(-1)
        return y.reshape(plan.shape)

    def channels_first(weights: Array) -> Array:
        y = np.empty((len(x), groups, plan.channels // groups, pixels), x.dtype)
        patches = _patches(plan.data(x), geometry, 2).transpose(0, 1, *taps, *range(2, rank + 2))
        for image, out in zip(patches, y, strict=True):
            np.matmul(weights, image.reshape(groups, -1, pixels), out=out)
        if bias is not None:
            y += bias.reshape(groups, -1, 1)
        return restored(y.reshape(len(x), plan.channels, *geometry.out), plan.data_format)

    if plan.data_format.endswith("c") and groups == 1:
        return partial(channels_last, np.moveaxis(w, (0, 1), (-1, -2)).reshape(-1, plan.channels))
    return partial(channels_first, w.reshape(groups, plan.channels // groups, -1))


def _fold_taps(fold: np.ufunc, x: Array, geometry: Geometry, start: Any) -> Array:
    """One pass for each tap, which is far faster than reducing a view of the windows."""
    y = np.full_like(x, start, shape=x.shape[:2] + geometry.out)
    for _, outputs, inputs in geometry.taps():
        fold(y[outputs], x[inputs], out=y[outputs])
    return y


def _max_pooling(x: Array, **args: Any) -> Array:
    layout, geometry = args["data_format"], pool_geometry(x.shape, **args)
    return restored(_fold_taps(np.maximum, arranged(x, layout), geometry, lowest(x)), layout)


def counts_padding(count_include_pad: bool | None, padding: Any, **args: Any) -> bool:
    return not isinstance(padding, str) if count_include_pad is None else count_include_pad


def _average_pooling(x: Array, **args: Any) -> Thunk:
    layout, geometry = args["data_format"], pool_geometry(x.shape, **args)
    counts = geometry.count_taps(counts_padding(**args)).astype(x.dtype)

    def pooled() -> Array:
        y = _fold_taps(np.add, arranged(x, layout), geometry, 0)
        y /= counts
        return restored(y, layout)

    return pooled


RECIPES: Recipes = {
    "conv2d_winograd": Staged(as_direct(_convolution)),
    **{f"conv{rank}d": Staged(_convolution) for rank in (1, 2, 3)},
    **{f"maxpool{rank}d": _max_pooling for rank in (1, 2, 3)},
    **{f"avgpool{rank}d": Staged(_average_pooling) for rank in (1, 2, 3)},
}
