"""Resizing, and non-maximum suppression."""

from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.image.geometry import CROPPING
from nd4py.core.errors import require
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, integers, number

_FIRST_WITH_COORDINATES = 11
_POLICIES = {"not_larger": min, "not_smaller": max}


def _decimals(values: Any) -> list[float]:
    """Each float32 as the short number that its author wrote."""
    return [] if values is None else [float(str(one)) for one in np.ravel(np.float32(values))]


def _resize(
    call: Caller,
    x: Array,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Array:
    numbers = [axis % x.ndim for axis in axes or range(x.ndim)]
    old, scales = np.take(x.shape, numbers), _decimals(scales)
    new = np.floor(np.float32(scales) * np.float32(old)) if scales else np.asarray(sizes)
    if not scales and keep_aspect_ratio_policy != "stretch":
        scales = [float(_POLICIES[keep_aspect_ratio_policy](new / old))] * len(old)
        new = np.floor(scales * old + 0.5)
    is_cropped = coordinate_transformation_mode == CROPPING
    ends = np.reshape(_decimals(roi), (2, -1)).T if is_cropped else np.tile([0, 1], (len(old), 1))

    # ONNX lists the batch and the channels too, which a kernel's author would not.
    changes = (new != old) | (np.array(scales or 1) != 1) | (ends != [0, 1]).any(1)
    is_spatial = np.greater_equal(numbers, 2)
    is_listed = changes if changes[~is_spatial].any() else is_spatial
    listed = sorted(np.flatnonzero(is_listed), key=numbers.__getitem__)
    if not listed:
        return call("identity", x)
    numbers, lengths = np.take(numbers, listed).tolist(), integers(new[listed])
    scales = tuple(np.take(scales, listed).tolist()) if scales else None
    is_implied = scales and integers(np.floor(scales * old[listed])) == lengths
    filtering: dict[str, Any] = {"antialias": antialias, "exclude_outside": exclude_outside}
    filtering |= {"cubic_coefficient": _decimals(cubic_coeff_a)[0]} if mode == "cubic" else {}
    return call(
        "resize",
        x,
        sizes=None if is_implied else lengths,
        scales=scales,
        axes=None if numbers[0] == x.ndim - len(numbers) else numbers,
        mode=mode,
        coordinates=coordinate_transformation_mode,
        **({"nearest_mode": nearest_mode} if mode == "nearest" else filtering),
        **({"roi": ends[listed].T.ravel(), "fill": extrapolation_value} if is_cropped else {}),
    )


def _upsample(call: Caller, x: Array, given: Any = None, *, scales: Any = None, **mode: str) -> Any:
    """Also the first Resize, whose nearest neighbour is the next one where an axis shrinks."""
    scales = np.asarray(scales if given is None else given)
    shrinks, is_nearest = (scales < 1).any(), mode.get("mode", "nearest") == "nearest"
    require(
        not (is_nearest and shrinks and (scales > 1).any()), "shrinks one axis and grows another"
    )
    rounding: dict[str, Any] = {"nearest_mode": "ceil" if shrinks else "floor", **mode}
    return _resize(call, x, None, scales, coordinate_transformation_mode="asymmetric", **rounding)


def _resize_of_any_opset(call: Caller, *inputs: Any, **attributes: Any) -> Array:
    mapping: Any = _upsample if call.opset < _FIRST_WITH_COORDINATES else _resize
    return mapping(call, *inputs, **attributes)


def _suppress(
    call: Caller,
    boxes: Array,
    scores: Array,
    most: Any = None,
    overlap: Any = None,
    least: Any = None,
    *,
    center_point_box: int = 0,
) -> Array:
    if center_point_box:
        centres, halves = boxes[..., :2], call.times(boxes[..., 2:], 0.5)
        corners = call("subtract", centres, halves), call("add", centres, halves)
        boxes = call("concat", *corners, axis=-1)
    args = {
        "max_output": 0 if most is None else max(number(most), 0),
        "threshold": 0.0 if overlap is None else _decimals(overlap)[0],
    }
    if least is not None:  # ONNX keeps only the scores above it.
        args["score_threshold"] = _decimals(np.nextafter(least, np.float32(np.inf)))[0]
    kept = [
        (image, label, index)
        for image, label in np.ndindex(scores.shape[:2])
        for index in call("non_max_suppression", boxes[image], scores[image, label], **args)
    ]
    return np.array(kept, np.int64).reshape(-1, 3)


MAPPINGS: Mappings = {
    "Resize": _resize_of_any_opset,
    "Upsample": _upsample,
    "NonMaxSuppression": _suppress,
}
