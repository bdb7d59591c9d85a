"""`resize`, which has the modes of ONNX's Resize, PyTorch's interpolate and TensorFlow's resize."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.catalog.image import geometry, kernels, reference
from nd4py.core.catalog.image.geometry import BOXES, CROPPING, RADII, Plan, plan_resize
from nd4py.core.declare import ANY, Choice, Flag, Ints, Like, Picker, Real, Reals, declare
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, agrees
from nd4py.core.declare.gradients import backward
from nd4py.core.errors import VALIDATION, OpError
from nd4py.core.oracle.expectation import Expected

_AXIS_NAMES = ("depth", "height", "width")
_SCALES = ((2, 2, 2), (0.5, 0.5, 0.5), (1.5, 3, 1.25), (2.7, 0.6, 0.75), (1, 1, 1.1), (4, 0.3, 7))
_REGIONS = ((0, 1), (0.25, 0.75), (0.4, 1.2), (0.9, -0.3))


_ARGS = {
    "sizes": Ints(None, low=0, samples=((8, 8), (3, 5))),
    "scales": Reals(None, samples=((2.0, 2.0), (0.6, 1.5))),
    "axes": Ints(None),
    "mode": Choice("nearest", among=geometry.MODES),
    "coordinates": Choice("half_pixel", among=geometry.COORDINATES),
    "nearest_mode": Choice("round_prefer_floor", among=geometry.NEAREST_MODES),
    "cubic_coefficient": Real(-0.75, samples=(-0.5,)),
    "antialias": Flag(),
    "exclude_outside": Flag(),
    "roi": Reals(None),
    "fill": Real(0.0, samples=(1.0,)),
}


def _infer(x: Array, **args: Any) -> Like:
    if args["mode"] != "nearest" and not dtypes.is_float(x.dtype):
        raise OpError(f"x must be a float for mode {args['mode']}, not {x.dtype}", VALIDATION)
    return Like(_plan(x, **args).shape(x.shape), x.dtype)


def _plan(x: Array, *_: Array, leaning: Any = None, **args: Any) -> Plan:
    return plan_resize(x.shape, **args)


def _pick_filter(pick: Picker, count: int) -> None:
    """Only the arguments that the mode reads are varied."""
    modes = geometry.MODES[: 3 if pick.portable else None]
    mode = pick.arg("mode", modes if dtypes.is_float(pick.dtype) else modes[:1])
    # TensorFlow's and the symmetric coordinates are left to a kernel that is said to have them.
    offered = 1 if mode in BOXES else 4 if pick.portable else None
    is_cropped = pick.arg("coordinates", geometry.COORDINATES[:offered]) == CROPPING
    regions = [(float(low),) * count + (float(high),) * count for low, high in _REGIONS]
    pick.arg("roi", regions if is_cropped else [None])
    is_read = {
        "nearest_mode": mode == "nearest",
        "cubic_coefficient": mode == "cubic",
        "antialias": mode in RADII,
        "exclude_outside": mode in RADII,
        "fill": is_cropped,
    }
    for name, is_varied in is_read.items():
        pick.arg(name, None if is_varied else [_ARGS[name].default])


def _domain(pick: Picker) -> list[Shape]:
    fixed = [pick.args[name] for name in ("sizes", "scales", "axes") if pick.args.get(name)]
    count = np.size(fixed[0]) if fixed else pick.choice("resized axes", (2, 1, 3))
    names = _AXIS_NAMES[-count:] if count <= 3 else [f"axis {at}" for at in range(count)]
    axes = pick.arg("axes", [None, tuple(range(1, count + 1))])
    shape = [pick.size("batch"), pick.size("channels", 1)][: 2 * (count <= 3)]
    numbers = range(len(shape), len(shape) + count) if axes is None else np.ravel(axes)
    rank = len(shape) + count
    for number, name in sorted(zip((one % rank for one in numbers), names, strict=False)):
        shape.insert(number, pick.size(name, 1))

    open_ways = [name for name in ("sizes", "scales") if name not in pick.args]
    is_given = pick.args.get("sizes") or pick.args.get("scales")
    way = None if is_given else pick.choice("the output is given by", open_ways or ["sizes"])
    lengths = tuple(pick.size(f"new {name}", 1) for name in names) if way == "sizes" else None
    pick.arg("sizes", [lengths])
    scales = [tuple(map(float, one[-count:])) for one in _SCALES]
    pick.arg("scales", scales if way == "scales" else [None])
    _pick_filter(pick, count)
    return [tuple(shape)]


def resize(x: Array, leaning: Any = reference.EXACTLY, **args: Any) -> Array:
    """x resampled along `axes`, by default the last ones, to `sizes` or by `scales`.

    The arguments are those of ONNX's Resize. Where both are given, `sizes` is the shape and
    `scales` the spacing. `area` weighs each input by its overlap, as TensorFlow does, and
    `adaptive` weighs alike all that overlap, as PyTorch's adaptive average pooling does.
    """
    return reference.resized(x, _plan(x, **args), leaning)


def _gradient(x: Array, grad: Array, leaning: Any = reference.EXACTLY, **args: Any) -> Array:
    return reference.resized_gradient(grad, _plan(x, **args), leaning)


def _spacings(call: Call) -> Iterator[Call]:
    """The call, and then with the shortcuts that libraries take.

    A scale that leaves a length as it is may count as 1, and for PyTorch's nearest neighbour one
    that doubles it as 2.
    """
    plan, scales = _plan(*call.inputs, **call.args), call.args["scales"]
    whole = (1.0, 2.0) if plan.mode == "nearest" else (1.0,)
    each = [
        dict.fromkeys([scale, *(one for one in whole if one * axis.size == axis.length)])
        for axis, scale in zip(plan.axes, scales or (), strict=False)
    ]
    return (replace(call, args={**call.args, "scales": one or None}) for one in product(*each))


def _nearest(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected] | None:
    def answer(call: Call) -> list[Expected] | None:
        return reference.either_side(_plan(*call.inputs, **call.args), call, got, expect)

    if len(calls := list(_spacings(call))) == 1:
        return answer(call)
    answers = [answer(one) or expect(one) for one in calls]
    return max(answers, key=lambda one: np.count_nonzero(agrees(got[0], one[0])))


def _gradient_meets_infinity(x: Array, grad: Array, **args: Any) -> Any:
    plan = _plan(x, **args)
    return reference.meets_infinity(grad.reshape(plan.shape(x.shape)), plan, is_gradient=True)


def _flops(x: Array, *_: Array, **args: Any) -> float:
    return _plan(x, **args).flops(x.shape)


_RESIZE = declare(
    resize,
    synonyms=("interpolate",),
    inputs={"x": ANY},
    args=_ARGS,
    infer=_infer,
    unspecified=reference.infinity_corner(
        lambda x, **args: reference.meets_infinity(x, _plan(x, **args))
    ),
    nearest=_nearest,
    kernel=lambda engine, out, x, **args: kernels.resize(engine, out, x, _plan(x, **args)),
    domain=_domain,
    flops=_flops,
)
backward(
    _RESIZE,
    _gradient,
    lambda engine, out, x, grad, **args: kernels.resize_gradient(
        engine, out, grad, _plan(x, **args)
    ),
    unspecified=reference.infinity_corner(_gradient_meets_infinity),
    nearest=_nearest,
    flops=_flops,
)
