"""ND4J's and TensorFlow's resizes of NHWC or HWC images. Each is one plan for the same core."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.catalog.image import kernels, reference
from nd4py.core.catalog.image.geometry import Plan, plan_resize
from nd4py.core.declare import NUMBER, Arg, Choice, Flag, Ints, Like, Picker, Positional, declare
from nd4py.core.errors import VALIDATION, OpError, require
from nd4py.core.oracle.expectation import errors_of
from nd4py.core.oracle.rounding import Rounding

SIZE = Ints(length=2, low=0, samples=((8, 8), (4, 5)))
_CORNERS = {"align_corners": Flag(), "half_pixel": Flag()}
_METHODS = ("bilinear", "nearest", "bicubic", "area")
_FILTERS = ("gaussian", "lanczos3", "lanczos5", "mitchellcubic")
_MODES = {"bilinear": "linear", "bicubic": "cubic", "mitchellcubic": "mitchell"}
_CUBIC_TABLE = 1024
_LEAST_CUBIC_SIZE = 4


def _plan(shape: Shape, size: Shape, **args: Any) -> Plan:
    require_rank("x", shape, 3, 4)
    return plan_resize(shape, size, axes=(-3, -2), **args)


def _coordinates(align_corners: bool, half_pixel: bool) -> str:
    require(not (align_corners and half_pixel), "align_corners and half_pixel exclude each other")
    return "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"


def _bilinear(shape: Shape, size: Shape, align_corners: bool, half_pixel: bool = False) -> Plan:
    return _plan(shape, size, mode="linear", coordinates=_coordinates(align_corners, half_pixel))


def _nearest(shape: Shape, size: Shape, align_corners: bool, half_pixel: bool = False) -> Plan:
    coordinates = _coordinates(align_corners, half_pixel)
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    return _plan(shape, size, mode="nearest", coordinates=coordinates, nearest_mode=rounding)


def _bicubic(shape: Shape, size: Shape, align_corners: bool, half_pixel: bool = False) -> Plan:
    return _plan(
        shape,
        size,
        mode="cubic",
        coordinates=_coordinates(align_corners, half_pixel),
        cubic_coefficient=-0.5 if half_pixel else -0.75,
        exclude_outside=half_pixel,
        table=_CUBIC_TABLE,
    )


def _area(shape: Shape, size: Shape, align_corners: bool) -> Plan:
    plan = _plan(shape, size, mode="area")
    scales = [
        (axis.length - 1) / (axis.size - 1) if min(axis.size, axis.length) > 1 else 1 / axis.step
        for axis in plan.axes
    ]
    return _plan(shape, size, mode="area", scales=scales) if align_corners and all(size) else plan


_BY_METHOD: dict[str, Callable[..., Plan]] = dict(
    zip(_METHODS, (_bilinear, _nearest, _bicubic, _area), strict=True)
)


def _proportioned(shape: Shape, size: Shape, preserve_aspect_ratio: bool) -> Shape:
    require_rank("x", shape, 3, 4)
    height, width = shape[-3:-1]
    if not (preserve_aspect_ratio and height and width):
        return size
    return size[0], math.ceil(size[0] / (height / width))


def _images(shape: Shape, size: Shape, method: str, align_corners: bool, **args: bool) -> Plan:
    return _BY_METHOD[method](shape, _proportioned(shape, size, **args), align_corners)


def _image(shape: Shape, size: Shape, method: str, antialias: bool, **args: bool) -> Plan:
    size = _proportioned(shape, size, **args)
    if method == "area":
        return _area(shape, size, align_corners=False)
    if method == "nearest" or (method == "bicubic" and not antialias):
        return _BY_METHOD[method](shape, size, False, True)
    filtering = {"cubic_coefficient": -0.5, "antialias": antialias, "exclude_outside": True}
    return _plan(shape, size, mode=_MODES.get(method, method), **filtering)


def read_size(named: dict[str, Any]) -> tuple[int, ...]:
    """ND4J takes the size as an input, or else first in `iargs`. Gives the rest of those."""
    listed = named.pop("listed", ())
    if "size" not in named:
        named["size"], listed = listed[:2], listed[2:]
    if np.size(named["size"]) != 2:
        raise OpError(f"needs a height and a width, not {named['size']}", VALIDATION)
    return listed


def _read_lists(named: dict[str, Any], has_method: bool, least: int) -> None:
    rest = read_size(named)
    require(len(rest) <= 1, f"iargs has entries to spare after the size: {list(rest)}")
    if has_method and rest:
        named.setdefault("method", rest[0])
    require(not 0 < min(named["size"]) < least, f"the size must be at least {least} by {least}")


def _domain(pick: Picker) -> list[Shape]:
    batch = (pick.size("batch"),) if pick.choice("x has a batch axis", (True, False)) else ()
    shape = (*batch, *pick.sizes("height width channels", 1))
    if "size" not in pick.args:
        pick.arg("size", [(pick.size("new height", 1), pick.size("new width", 1))])
    if "half_pixel" in pick.op.args and pick.arg("align_corners"):
        pick.arg("half_pixel", [False])
    return [shape]


def _float32(dtype: DType, plan: Plan) -> tuple[DType, ...]:
    return (dtypes.FLOAT32, dtype) if dtypes.is_float(dtype) else (dtypes.FLOAT32,)


def _variant(
    name: str,
    summary: str,
    planner: Callable[..., Plan],
    args: Mapping[str, Arg],
    result: Callable[[DType, Plan], tuple[DType, ...]] = _float32,
    least: int = 1,
    **front: Any,
) -> None:
    def plan(x: Array, leaning: Any = None, **args: Any) -> Plan:
        return planner(x.shape, **args)

    def infer(x: Array, **args: Any) -> Like:
        planned = plan(x, **args)
        return Like.any_of(planned.shape(x.shape), result(x.dtype, planned))

    def formula(x: Array, leaning: Any = reference.EXACTLY, **args: Any) -> Array:
        return reference.resized(x, plan(x, **args), leaning)

    def bound(rounding: Rounding, x: Array, **args: Any) -> Any:
        """The same as for floats, whose errors alone are followed."""
        if plan(x, **args).mode == "nearest":
            return None
        return errors_of(formula, rounding, x.astype(np.float64, copy=False), **args)

    flags = " ".join(f"[{key}]" for key, arg in args.items() if isinstance(arg, Flag))
    adapt = partial(_read_lists, has_method="method" in args, least=least)
    declare(
        formula,
        name,
        summary=summary,
        inputs={"x": NUMBER},
        args={"size": SIZE, **args},
        nd4j=Positional(
            **{"inputs": "x [size]", **front}, iargs="*listed", bargs=flags, adapt=adapt
        ),
        infer=infer,
        bound=bound,
        unspecified=reference.infinity_corner(
            lambda x, **args: reference.meets_infinity(x, plan(x, **args))
        ),
        nearest=lambda call, *rest: reference.either_side(
            plan(*call.inputs, **call.args), call, *rest
        ),
        kernel=lambda engine, out, x, **args: kernels.resize(engine, out, x, plan(x, **args)),
        domain=_domain,
        flops=lambda x, **args: plan(x, **args).flops(x.shape),
    )


_TO_SIZE = "NHWC or HWC images, resized to `size`"
_ASPECT = "`preserve_aspect_ratio` takes the width from the height."
_variant(
    "resize_nearest_neighbor",
    f"{_TO_SIZE} by the nearest pixel.",
    _nearest,
    _CORNERS,
    lambda dtype, plan: (dtype,),
)
_variant(
    "resize_bilinear",
    f"{_TO_SIZE} by linear interpolation. Integers give float32.",
    _bilinear,
    _CORNERS,
    lambda dtype, plan: _float32(dtype, plan)[::-1],
    output_dtypes=dtypes.FLOATS,
)
_variant(
    "resize_bicubic",
    f"{_TO_SIZE} by cubic interpolation, in float32. As in TensorFlow, positions are rounded to "
    f"1/{_CUBIC_TABLE} of a pixel.",
    _bicubic,
    _CORNERS,
    least=_LEAST_CUBIC_SIZE,
    inputs="x size",
)
_variant(
    "resize_area",
    f"{_TO_SIZE} by the mean over each output's area, in float32.",
    _area,
    {"align_corners": Flag()},
)
_variant(
    "resize_images",
    f"{_TO_SIZE} as by TensorFlow 1, in float32. {_ASPECT}",
    _images,
    {
        "method": Choice("bilinear", among=_METHODS),
        "align_corners": Flag(),
        "preserve_aspect_ratio": Flag(),
    },
    inputs="x [size] [method]",
)
_variant(
    "image_resize",
    f"{_TO_SIZE} as by TensorFlow 2, in float32 unless by the nearest pixel. {_ASPECT}",
    _image,
    {
        "method": Choice("bilinear", among=_METHODS + _FILTERS),
        "preserve_aspect_ratio": Flag(),
        "antialias": Flag(),
    },
    lambda dtype, plan: (dtype,) if plan.mode == "nearest" else _float32(dtype, plan),
    inputs="x size",
)
