"""Convolutions and pooling."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.catalog.conv_pool.arguments import space_letters
from nd4py.core.catalog.conv_pool.geometry import slide, window_spans
from nd4py.core.errors import require
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, along, integers

_AUTO_PADS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _shortest(before: Any, after: Any) -> Shape:
    return integers(before) if integers(before) == integers(after) else integers([before, after])


def _window(
    size: Shape,
    kernel: Shape,
    *,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
) -> dict[str, Any]:
    """The stride, dilation and padding, all in numbers."""
    rank = len(size)
    require(1 <= rank <= 3, f"our windows have one to three axes, not {rank}")
    stride, dilation = (integers(one or [1] * rank) for one in (strides, dilations))
    before, after = np.reshape(pads or [0] * 2 * rank, (2, rank))
    if auto_pad in _AUTO_PADS:
        geometry = slide(size, integers(kernel), stride, _AUTO_PADS[auto_pad], dilation)
        (*_, before), after = geometry.window, geometry.after
    return {"stride": stride, "padding": _shortest(before, after), "dilation": dilation}


def convolve(
    call: Caller,
    x: Array,
    w: Array,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    **window: Any,
) -> Array:
    args, rank = _window(x.shape[2:], w.shape[2:], **window), x.ndim - 2
    layout = f"oi{space_letters(rank)}"
    return call(f"conv{rank}d", x, w, bias, **args, weight_format=layout, groups=group)


def _convolve_transposed(
    call: Caller,
    x: Array,
    w: Array,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    auto_pad: str = "NOTSET",
    **window: Any,
) -> Array:
    args, rank = _window(x.shape[2:], w.shape[2:], **window), x.ndim - 2
    size, extra = np.array(x.shape[2:]), np.array(output_padding or [0] * rank)
    if output_shape or auto_pad in _AUTO_PADS:
        whole = (size - 1) * args["stride"] + window_spans(w.shape[2:], args["dilation"]) + extra
        surplus = whole - (output_shape[-rank:] if output_shape else size * args["stride"])
        cut, extra = np.maximum(surplus, 0), extra - np.minimum(surplus, 0)
        before = cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2
        args["padding"] = _shortest(before, cut - before)
    args |= {"output_padding": integers(extra), "weight_format": f"io{space_letters(rank)}"}
    return call(f"deconv{rank}d", x, w, bias, **args, groups=group)


def _pooling(x: Array, *, kernel_shape: Any, ceil_mode: int = 0, **window: Any) -> dict[str, Any]:
    is_explicit = window.get("auto_pad", "NOTSET") == "NOTSET"
    args = _window(x.shape[2:], kernel_shape, **window)
    return {"kernel": integers(kernel_shape), **args, "ceil_mode": ceil_mode and is_explicit}


def _on_images(x: Array, args: dict[str, Any]) -> tuple[Array, dict[str, Any]]:
    """A pooling of one axis as one of two, for the ops that have only that form."""
    if x.ndim != 3:
        return x, args
    lifted = {key: (1, *args[key]) for key in ("kernel", "stride", "dilation")}
    return x[:, :, None], args | lifted | {
        "padding": (0, args["padding"][0], 0, args["padding"][-1])
    }


def _max_pool(call: Caller, x: Array, *, storage_order: int = 0, **window: Any) -> list[Array]:
    args = _pooling(x, **window)
    if not call.wants(1):
        return [call(f"maxpool{x.ndim - 2}d", x, **args)]
    images, args = _on_images(x, args)
    if storage_order:  # Positions then count down the columns.
        lists = {key: np.reshape(one, (-1, 2)) for key, one in args.items() if key != "ceil_mode"}
        images, args = images.mT, args | {key: integers(one[:, ::-1]) for key, one in lists.items()}
    best, places = call("max_pool_with_argmax", images, **args)
    if len(x) > 1:  # ONNX counts on through the batch.
        places = call("add", places, along(0, 4, np.arange(len(x)) * x[0].size))
    results = (one.mT if storage_order else one for one in (best, places))
    return [one[:, :, 0] if x.ndim == 3 else one for one in results]


def _average_pool(call: Caller, x: Array, *, count_include_pad: int = 0, **window: Any) -> Array:
    args = _pooling(x, **window)
    return call(f"avgpool{x.ndim - 2}d", x, **args, count_include_pad=count_include_pad)


def _norm_pool(call: Caller, x: Array, *, p: int = 2, **window: Any) -> Array:
    images, args = _on_images(x, _pooling(x, **window))
    y = call("pnormpool2d", images, **args, p=p)
    return y[:, :, 0] if x.ndim == 3 else y


def _columns_to_images(
    call: Caller, columns: Array, image_shape: Array, block_shape: Array, **window: Any
) -> Array:
    size, kernel = integers(image_shape), integers(block_shape)
    args = _window(size, kernel, **window)
    places = slide(size, kernel, args["stride"], args["padding"], args["dilation"]).out
    windows = columns.reshape(len(columns), columns.shape[1] // prod(kernel), *kernel, *places)
    return call("col2im", windows, size=size, **args)


MAPPINGS: Mappings = {
    "Conv": convolve,
    "ConvTranspose": _convolve_transposed,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "LpPool": _norm_pool,
    "Col2Im": _columns_to_images,
}
