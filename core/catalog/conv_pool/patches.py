"""Ops that lay an image's windows out, fold them back, or walk them tap by tap."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import require_rank, require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends import folds
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import rounded_into
from nd4py.core.catalog.conv_pool import arguments
from nd4py.core.catalog.conv_pool.geometry import Geometry, arranged, restored, window_spans
from nd4py.core.catalog.conv_pool.pooling import pool_domain, pool_flops, pool_geometry
from nd4py.core.catalog.conv_pool.windows import overlap_add, windows
from nd4py.core.declare import ANY, FLOAT, Delegated, Ints, Like, Picker, Positional, Real, op
from nd4py.core.declare.corners import Corner, nothing_folded
from nd4py.core.errors import OpError

_WINDOW = {"kernel": arguments.kernel_sizes(2), **arguments.window_args(2)}
_IM2COL = {**_WINDOW, "fill": Real(0.0, samples=(1.0,))}


def _pad_to_fit(named: dict[str, Any], size: Shape, kernel: Shape, out: Shape) -> None:
    """Here ND4J always takes the leading padding as given, and the trailing one is what is left."""
    spans, before = window_spans(kernel, named["dilation"]), named["padding"]
    axes = zip(out, named["stride"], spans, size, before, strict=True)
    after = (
        max((count - 1) * step + span - length - lead, 0)
        for count, step, span, length, lead in axes
    )
    named["padding"] = (*before, *after)


def _read_im2col(named: dict[str, Any]) -> None:
    if named.pop("mode") > 0 and named["x"].ndim == 4 and min(named["stride"]) > 0:
        size = named["x"].shape[2:]
        out = tuple(-(-length // step) for length, step in zip(size, named["stride"], strict=True))
        _pad_to_fit(named, size, named["kernel"], out)


def _read_col2im(named: dict[str, Any]) -> None:
    del named["mode"]
    if len(shape := named["columns"].shape) == 6:
        _pad_to_fit(named, named["size"], shape[2:4], shape[4:])


_IM2COL_FRONT = Positional(iargs=arguments.window_slots(2), targs="[fill]", adapt=_read_im2col)


def _columns_like(x: Array, **args: Any) -> Like:
    out = pool_geometry(x.shape, **args).out
    return Like((*x.shape[:2], *args["kernel"], *out), x.dtype)


def _infer_im2col(x: Array, fill: float, **args: Any) -> Like:
    if x.dtype.kind in "biu":
        limits = None if x.dtype.kind == "b" else np.iinfo(x.dtype)
        low, high = (limits.min, limits.max) if limits else (0, 1)
        if not (fill.is_integer() and low <= fill <= high):
            raise OpError(f"fill must be a value of {x.dtype}, not {fill}")
    return _columns_like(x, **args)


@op(
    inputs={"x": ANY},
    args=_IM2COL,
    nd4j=_IM2COL_FRONT,
    infer=_infer_im2col,
    widen=False,
    kernel=Delegated.SHAPE_ONLY,
    domain=pool_domain,
)
def im2col(x: Array, fill: float, **args: Any) -> Array:
    """The windows of NCHW images, as `[batch, channel, *kernel, *out]`, padded with `fill`."""
    stacked = windows(x, pool_geometry(x.shape, **args), fill)
    return np.moveaxis(stacked, 0, 2).reshape(_columns_like(x, **args).shape)


def _fold_geometry(columns: Array, size: Shape, **args: Any) -> Geometry:
    require_rank("columns", columns.shape, 6, 6)
    geometry = pool_geometry((1, 1, *size), kernel=columns.shape[2:4], **args)
    require_shape("columns", columns.shape, (*columns.shape[:4], *geometry.out))
    return geometry


def _infer_col2im(columns: Array, **args: Any) -> Like:
    size = _fold_geometry(columns, **args).size
    return Like((*columns.shape[:2], *size), columns.dtype)


def _col2im_kernel(engine: Engine, out: Array, columns: Array, **args: Any) -> None:
    with rounded_into(engine, out) as image:
        engine.copy(image, 0)
        for tap, outputs, inputs in _fold_geometry(columns, **args).taps():
            part = image[inputs]
            engine.map(folds.add, part, part, columns[:, :, tap[1], tap[2]][outputs])


def _col2im_domain(pick: Picker) -> list[Shape]:
    leading = pick.size("batch"), pick.size("channels", 1)
    kernel = arguments.pick_kernel(pick, 2)
    size = pick.arg("size", [arguments.pick_space(pick, kernel)])
    args = {name: pick.arg(name) for name in ("stride", "padding", "dilation")}
    return [(*leading, *kernel, *pool_geometry((1, 1, *size), kernel, **args).out)]


@op(
    inputs={"columns": FLOAT},
    args={"size": Ints(length=2, low=0), **arguments.window_args(2)},
    nd4j=Positional(iargs="stride:2 padding:2 size:2 dilation:2 mode", adapt=_read_col2im),
    infer=_infer_col2im,
    kernel=_col2im_kernel,
    domain=_col2im_domain,
)
def col2im(columns: Array, **args: Any) -> Array:
    """Adds windows that `im2col` laid out back onto NCHW images of the given `size`."""
    batch, channels, height, width, *out = columns.shape
    stacked = np.moveaxis(columns.reshape(batch, channels, height * width, *out), 2, 0)
    return overlap_add(stacked, _fold_geometry(columns, **args))


def _infer_im2col_bp(x: Array, grad: Array, **args: Any) -> Like:
    require_shape("grad", grad.shape, _columns_like(x, **args).shape)  # type: ignore[arg-type]
    return Like(x.shape, grad.dtype)


def _im2col_kernel_bp(
    engine: Engine, out: Array, x: Array, grad: Array, kernel: Shape, fill: float, **args: Any
) -> None:
    _col2im_kernel(engine, out, grad, size=x.shape[2:], **args)


@op(
    inputs={"x": FLOAT, "grad": FLOAT},
    args=_IM2COL,
    nd4j=_IM2COL_FRONT,
    infer=_infer_im2col_bp,
    kernel=_im2col_kernel_bp,
    domain=arguments.with_gradient(pool_domain, _columns_like),
    gradient_of="im2col",
    flops=pool_flops,
)
def im2col_bp(x: Array, grad: Array, kernel: Shape, fill: float, **args: Any) -> Array:
    """The gradient of `im2col`, which is `col2im` of `grad`."""
    return col2im(grad, size=x.shape[2:], **args)


def _patches_like(x: Array, **args: Any) -> Like:
    out = pool_geometry(x.shape, data_format="nhwc", **args).out
    return Like((len(x), *out, math.prod(args["kernel"]) * x.shape[-1]), x.dtype)


def _patches_kernel(engine: Engine, out: Array, x: Array, **args: Any) -> None:
    engine.copy(out, 0)
    for tap, outputs, inputs in pool_geometry(x.shape, data_format="nhwc", **args).taps():
        first = (tap[1] * args["kernel"][1] + tap[2]) * x.shape[-1]
        channels = arranged(out[..., first : first + x.shape[-1]], "nhwc")
        engine.copy(channels[outputs], arranged(x, "nhwc")[inputs])


def _nhwc_domain(pick: Picker, kernel: Shape) -> Shape:
    batch, channels = pick.size("batch"), pick.size("channels", 1)
    return batch, *arguments.pick_space(pick, kernel), channels


@op(
    inputs={"x": ANY},
    args=_WINDOW,
    nd4j=Positional(
        iargs="kernel:2 stride:2 dilation:2 mode",
        defaults={"padding": (0, 0)},
        adapt=arguments.read_mode,
    ),
    infer=_patches_like,
    widen=False,
    kernel=_patches_kernel,
    domain=lambda pick: [_nhwc_domain(pick, pick.arg("kernel"))],
)
def extract_image_patches(x: Array, **args: Any) -> Array:
    """The windows of NHWC images, each flattened along the last axis by row, column and channel."""
    stacked = windows(arranged(x, "nhwc"), pool_geometry(x.shape, data_format="nhwc", **args))
    return stacked.transpose(1, 3, 4, 0, 2).reshape(_patches_like(x, **args).shape)


def _dilation_geometry(x: Array, w: Array, **args: Any) -> Geometry:
    require_rank("w", w.shape, 3, 3)
    geometry = pool_geometry(x.shape, w.shape[:2], data_format="nhwc", **args)
    require_shape("w", w.shape, (*w.shape[:2], x.shape[-1]))
    return geometry


def _dilated_like(x: Array, w: Array, **args: Any) -> Like:
    return Like((len(x), *_dilation_geometry(x, w, **args).out, x.shape[-1]), x.dtype)


def _raise_to_sum(best: float, x: float, weight: float) -> float:
    return folds.larger(best, x + weight)


def _dilation_kernel(engine: Engine, out: Array, x: Array, w: Array, **args: Any) -> None:
    engine.copy(out, -math.inf)
    for tap, outputs, inputs in _dilation_geometry(x, w, **args).taps():
        best, weight = arranged(out, "nhwc")[outputs], w[tap[1], tap[2], :, None, None]
        engine.map(_raise_to_sum, best, best, arranged(x, "nhwc")[inputs], weight)


def _dilation_domain(pick: Picker) -> list[Shape]:
    kernel = arguments.pick_kernel(pick, 2)
    x = _nhwc_domain(pick, kernel)
    return [x, (*kernel, x[-1])]


def _read_dilation(named: dict[str, Any]) -> None:
    """The rates and strides have an entry for each NHWC axis, and come as `iargs` or as inputs."""
    arguments.read_mode(named)
    for name in ("dilation", "stride"):
        if np.shape(named.get(name, ())) != (4,):
            raise OpError(f"needs a {name} of 4 entries, in iargs or as an input")
        named[name] = named[name][1:3]


@op(
    inputs={"x": FLOAT, "w": FLOAT},
    args=arguments.window_args(2),
    nd4j=Positional(
        inputs="x w [dilation] [stride]",
        iargs="mode [dilation:4] [stride:4]",
        defaults={"padding": (0, 0)},
        adapt=_read_dilation,
        promote=lambda given: given[1],
    ),
    infer=_dilated_like,
    unspecified={
        "a window wholly in the padding": Corner(
            lambda x, w, **args: _dilation_geometry(x, w, **args).count_taps()[..., None] == 0,
            nothing_folded(-1),
        )
    },
    kernel=_dilation_kernel,
    domain=_dilation_domain,
    flops=lambda x, w, **args: (
        2 * len(x) * w.size * math.prod(_dilation_geometry(x, w, **args).out)
    ),
)
def dilation2d(x: Array, w: Array, **args: Any) -> Array:
    """Greyscale dilation of NHWC images: the largest `x + w` in each window, channel by channel."""
    geometry = _dilation_geometry(x, w, **args)
    weights = w.reshape(w.shape[0] * w.shape[1], 1, w.shape[2], 1, 1)
    inside = windows(np.ones((1, 1, *geometry.size), bool), geometry)
    sums = np.where(inside, windows(arranged(x, "nhwc"), geometry) + weights, -np.inf)
    return restored(sums.max(0), "nhwc")
