"""Cuts boxes out of images, and resizes them all to one size."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_indices, require_rank, require_shape, resized
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import converted, mapped, packed
from nd4py.core.catalog.image import kernels, reference
from nd4py.core.catalog.image.geometry import Plan, cropped, plan_resize
from nd4py.core.catalog.image.variants import SIZE, read_size
from nd4py.core.declare import FLOAT, INDEX, Choice, Drawn, Input, Like, Picker, Real, op
from nd4py.core.declare.elementwise import keeping_integers
from nd4py.core.oracle.followed import plain

BOXES = Input(tuple(dict.fromkeys((dtypes.FLOAT32, *dtypes.FLOATS))), "own")
"""Corners as `[top, left, bottom, right]`. They keep their dtype beside images of another."""


def _plan(
    shape: Shape, size: Shape, method: str, fill: float, box: Sequence[float] = (0, 0, 1, 1)
) -> Plan:
    plan = plan_resize(shape, size, axes=(-3, -2), mode=method.removeprefix("bi"))
    axes = (cropped(axis, box[at], box[at + 2]) for at, axis in enumerate(plan.axes))
    return plan._replace(axes=tuple(axes), fill=fill)


def _infer(x: Array, boxes: Array, indices: Array, **args: Any) -> Like:
    require_rank("x", x.shape, 4, 4)
    require_rank("indices", indices.shape, 1, 1)
    require_shape("boxes", boxes.shape, (len(indices), 4))
    require_indices("indices", indices, len(x))
    return Like((len(boxes), *_plan(x.shape, **args).shape(x.shape)[1:]), x.dtype)


def _each_box(
    crop: Callable[[Array, Plan], Any], x: Array, boxes: Array, indices: Array, **args: Any
) -> Array:
    shape = (*args["size"], x.shape[-1])
    crops = [
        np.broadcast_to(crop(x[index], _plan(x.shape[1:], **args, box=box)), shape)
        for box, index in zip(plain(boxes).tolist(), indices.tolist(), strict=True)
    ]
    return np.stack(crops) if crops else np.zeros((0, *shape))


def _meets_infinity(x: Array, *others: Array, leaning: Any = None, **args: Any) -> Any:
    return not np.isfinite(x).all() and _each_box(reference.meets_infinity, x, *others, **args) > 0


def _slope_and_start(low: float, high: float, last: float, gaps: float) -> tuple[float, float]:
    return (high - low) * last, low * last * gaps if gaps > 0.0 else (low + high) / 2.0 * last


def _kernel(
    engine: Engine, out: Array, x: Array, boxes: Array, indices: Array, **args: Any
) -> None:
    if not out.size:
        return
    plan, axes = _plan(x.shape, **args), []
    corners = converted(engine, boxes, dtypes.FLOAT64)[:, :, None, None, None]
    for at, axis in enumerate(plan.axes):
        slope, start = (engine.empty(corners[:, 0].shape, dtypes.FLOAT64) for _ in range(2))
        ends = corners[:, at], corners[:, at + 2]
        engine.map(_slope_and_start, (slope, start), *ends, axis.size - 1.0, axis.length - 1.0)
        axes.append(axis._replace(slope=slope, start=start))
    (rows, columns), dtype = axes, kernels.between_passes(plan, x, out)

    # The images are read as one tall image, so that none is copied for each of its boxes.
    tall = packed(engine, x).reshape(1, len(x) * rows.size, *x.shape[2:])
    images = converted(engine, indices, dtypes.INT64)[:, None, None, None]
    places, weights = kernels.taps(engine, rows, plan, 4, dtype)
    places = mapped(engine, lambda row, image, size: image * size + row, places, images, rows.size)
    strips = engine.empty(resized(out.shape, 2, columns.size), dtype)
    kernels.resample(engine, strips, tall, rows, places, weights)
    kernels.resample(engine, out, strips, columns, *kernels.taps(engine, columns, plan, 4, dtype))
    kernels.fill_outside(engine, out, plan._replace(axes=tuple(axes)), args["fill"])


def _domain(pick: Picker) -> list[Any]:
    shape, count = pick.sizes("batch height width channels", 1), pick.size("boxes", 0, 64)
    if "size" not in pick.args:
        pick.arg("size", [(pick.size("new height", 1), pick.size("new width", 1))])
    reach = (-0.25, 1.25) if pick.choice("boxes overhang", (False, True)) else (0, 1)
    boxes = Drawn((count, 4), reach, dtype=dtypes.working_dtype(pick.dtype))
    return [shape, boxes, Drawn((count,), (0, shape[0] - 1))]


def _read_lists(named: dict[str, Any]) -> None:
    """To ND4J every method but the first is the nearest pixel, and spare indices are no fault."""
    if named["indices"].ndim == 1 and named["boxes"].ndim:
        named["indices"] = named["indices"][: len(named["boxes"])]
    named["method"] = int(any(read_size(named)[:1]))


@op(
    inputs={"x": FLOAT, "boxes": BOXES, "indices": INDEX},
    args={
        "size": SIZE,
        "method": Choice("bilinear", among=("bilinear", "nearest")),
        "fill": Real(0.0, samples=(1.0,)),
    },
    nd4j=keeping_integers(
        inputs="x boxes indices size", targs="[fill]", iargs="*listed", adapt=_read_lists
    ),
    infer=_infer,
    unspecified=reference.infinity_corner(_meets_infinity),
    nearest=lambda call, *rest: reference.either_side(
        _plan(call.inputs[0].shape[1:], **call.args), call, *rest
    ),
    kernel=_kernel,
    domain=_domain,
    flops=lambda x, boxes, indices, size, **_: 8 * len(boxes) * size[0] * size[1] * x.shape[-1],
)
def crop_and_resize(
    x: Array, boxes: Array, indices: Array, leaning: Any = reference.EXACTLY, **args: Any
) -> Array:
    """Each box of the NHWC image that `indices` names for it, resized to `size`.

    A box is `[top, left, bottom, right]`, where 0 is the first pixel and 1 the last. What lies
    outside the image is `fill`.
    """
    return _each_box(
        lambda image, plan: reference.resized(image, plan, leaning), x, boxes, indices, **args
    )
