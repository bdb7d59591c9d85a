"""Resizing as an ONNX node."""

from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.image.geometry import plan_resize
from nd4py.runner.targets.peers.onnxruntime.graph import Graph
from nd4py.runner.targets.peers.recipes import lacks, unmapped


def _resize(graph: Graph, x: Array, **args: Any) -> str:
    plan = plan_resize(x.shape, **args)
    numbers, lengths = [axis.number for axis in plan.axes], [axis.length for axis in plan.axes]
    lacks(plan.mode not in ("nearest", "linear", "cubic"), f"{plan.mode} filter")
    lacks(not (x.size and numbers and all(lengths)), "such resizing")
    lacks(args["coordinates"] == "tf_half_pixel_for_nn", "such coordinates since opset 13")
    is_image = x.ndim == 4 and numbers == [2, 3]
    is_linear = numbers == list(range(2, x.ndim)) or (x.ndim == 4 and numbers == [1, 2])
    is_taken = {"nearest": True, "cubic": is_image, "linear": is_linear and x.ndim < 6}[plan.mode]
    lacks(not is_taken, f"{plan.mode} filter along these axes")
    roi = "" if args["roi"] is None else graph.constant(args["roi"], np.float32)
    if args["scales"] is None:
        target = ["", graph.sizes(lengths)]
    else:
        scales, sizes = np.array([args["scales"], [axis.size for axis in plan.axes]], np.float32)
        unmapped(np.floor(scales * sizes).tolist() != lengths, "such sizes")
        target = [graph.constant(scales)]
    return graph.node(
        "Resize",
        x,
        roi,
        *target,
        axes=numbers,
        mode=plan.mode,
        coordinate_transformation_mode=args["coordinates"],
        nearest_mode=plan.nearest_mode,
        cubic_coeff_a=plan.cubic_coefficient,
        antialias=plan.antialias and plan.mode != "nearest",
        exclude_outside=plan.exclude_outside and (plan.mode == "cubic" or plan.antialias),
        extrapolation_value=args["fill"],
    )


BUILDERS: dict[str, Any] = {"resize": _resize}
