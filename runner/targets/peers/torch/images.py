"""Resizing in PyTorch, for the arguments that one of `interpolate`'s modes amounts to."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nd4py.core.catalog.image.geometry import Plan, plan_resize
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, lacks, unmapped

_NEAREST = {
    ("asymmetric", "floor"): "nearest",
    ("half_pixel", "round_prefer_ceil"): "nearest-exact",
    ("tf_half_pixel_for_nn", "floor"): "nearest-exact",
}


def _mode(plan: Plan, coordinates: str) -> dict[str, Any]:
    count = len(plan.axes)
    if plan.mode == "adaptive":
        return {"mode": "area"}
    if plan.mode == "nearest":
        lacks((coordinates, plan.nearest_mode) not in _NEAREST, "such a nearest neighbour")
        return {"mode": _NEAREST[coordinates, plan.nearest_mode]}
    is_lanczos = plan.mode == "lanczos3" and hasattr(torch.ops.aten, "_upsample_lanczos2d_aa")
    lacks(
        plan.mode not in ("linear", "cubic") and not (is_lanczos and plan.antialias), "such filter"
    )
    lacks(coordinates not in ("half_pixel", "align_corners"), f"{coordinates} coordinates")
    lacks(count != 2 and (plan.mode == "cubic" or plan.antialias), f"such filter on {count} axes")
    if plan.antialias:
        lacks(coordinates != "half_pixel" or not plan.exclude_outside, "such antialiasing")
    if plan.mode == "cubic":
        usual = (-0.5, True) if plan.antialias else (-0.75, False)
        lacks((plan.cubic_coefficient, plan.exclude_outside) != usual, "such a cubic")
    name = "lanczos" if is_lanczos else ("", "bi", "tri")[count - 1] + plan.mode
    is_aligned = coordinates == "align_corners"
    return {"mode": name, "align_corners": is_aligned, "antialias": plan.antialias}


def _resize(x: Tensor, **args: Any) -> Thunk:
    plan = plan_resize(tuple(x.shape), **args)
    numbers, lengths = [axis.number for axis in plan.axes], [axis.length for axis in plan.axes]
    lacks(not (x.is_floating_point() and x.numel() and all(lengths)), "such resizing")
    unmapped(x.ndim != len(numbers) + 2 or not 2 < x.ndim < 6, "resize but with two other axes")
    options = _mode(plan, args["coordinates"])
    lacks(plan.antialias and x.is_cpu and x.dtype.itemsize == 2, "antialiasing in half types")
    aligned = tuple((axis.length - 1) / max(axis.size - 1, 1) for axis in plan.axes)
    if plan.antialias and plan.mode in ("linear", "cubic") and args["scales"] == aligned:
        options["align_corners"] = True  # With antialiasing, that only sets the spacing.
    if args["scales"] is None or plan.mode == "adaptive" or options.get("align_corners"):
        options["size"] = lengths
    else:
        pairs = zip(plan.axes, args["scales"], strict=True)
        unmapped([int(scale * axis.size) for axis, scale in pairs] != lengths, "such sizes")
        options["scale_factor"] = args["scales"]
    trailing = list(range(2, x.ndim))
    if numbers == trailing:
        return partial(functional.interpolate, x, **options)
    x = x.movedim(numbers, trailing)
    return lambda: functional.interpolate(x, **options).movedim(trailing, numbers)


RECIPES: Recipes = {"resize": Staged(_resize)}
