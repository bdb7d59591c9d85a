"""Where the outputs of a resize lie in its input, and which filter is laid there."""

import math
from typing import Any, NamedTuple

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Shape
from nd4py.core.errors import OpError, require

RADII = {"linear": 1, "cubic": 2, "mitchell": 2, "lanczos3": 3, "lanczos5": 5, "gaussian": 1.5}
BOXES = ("area", "adaptive")
MODES = ("nearest", *RADII, *BOXES)
CROPPING = "tf_crop_and_resize"
COORDINATES = (
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
    CROPPING,
)
NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
# Up to here float32 holds every multiple of a quarter.
_EXACT_POSITIONS = 2**22


class Axis(NamedTuple):
    """One resized axis. Output `j` lies at `(slope * j + start) / divisor` in the input.

    The division comes last, so that a position which is a whole number comes out as one.
    """

    number: int
    size: int
    length: int
    """That of the output."""
    slope: Any
    start: Any
    divisor: float
    step: float = 1.0
    """The width of an output, in inputs."""
    cancelled: float | None = 0.0
    """The size of the terms that cancel in `start`. `None` where no sound kernel rounds at all."""


class Plan(NamedTuple):
    """The geometry and the filter of one resize."""

    axes: tuple[Axis, ...]
    mode: str
    nearest_mode: str = "round_prefer_ceil"
    cubic_coefficient: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    fill: float | None = None
    """The value of an output that lies outside the input. Without it, the edge is repeated."""
    table: int = 0
    """Positions are rounded to this many parts of a pixel, where weights come from a table."""

    @property
    def passes(self) -> list[Axis]:
        """The axes that change, those that shrink first."""
        blurs = self.mode in ("gaussian", "mitchell")
        changed = [
            axis
            for axis in self.axes
            if blurs or (axis.size, axis.slope, axis.start) != (axis.length, axis.divisor, 0)
        ]
        return sorted(changed, key=lambda axis: axis.length / max(axis.size, 1))

    def stretch(self, axis: Axis) -> float:
        return max(axis.step, 1.0) if self.antialias and self.mode in RADII else 1.0

    def radius(self, axis: Axis) -> float:
        """How far from an output's position an input may have a weight."""
        if self.mode in BOXES:
            return (axis.step + 1) / 2
        return RADII.get(self.mode, 0.5) * self.stretch(axis)

    def parameter(self, axis: Axis) -> float:
        """The one number that shapes the filter."""
        others = {"cubic": self.cubic_coefficient, **dict.fromkeys(BOXES, axis.step)}
        return float(others.get(self.mode, RADII.get(self.mode, 0)))

    def shape(self, source: Shape) -> Shape:
        lengths = {axis.number: axis.length for axis in self.axes}
        return tuple(lengths.get(number, size) for number, size in enumerate(source))

    def flops(self, source: Shape) -> float:
        total, elements = 0.0, float(math.prod(source))
        for axis in self.passes if self.mode != "nearest" else ():
            elements *= axis.length / max(axis.size, 1)
            total += 2 * elements * math.ceil(2 * self.radius(axis))
        return total


def plan_resize(
    shape: Shape,
    sizes: Shape | None = None,
    scales: tuple[float, ...] | None = None,
    axes: Shape | None = None,
    coordinates: str = "half_pixel",
    roi: tuple[float, ...] | None = None,
    fill: float = 0.0,
    **filtering: Any,
) -> Plan:
    """The plan for `resize`'s arguments. It makes every refusal."""
    require(sizes is not None or scales is not None, "needs `sizes` or `scales`")
    count, mode = len(sizes or scales or ()), filtering["mode"]
    require(count <= len(shape), f"cannot resize {count} axes of shape {list(shape)}")
    numbers = axis_indices(tuple(range(-count, 0)) if axes is None else axes, len(shape))
    for name, given, due in (("axes", axes, count), ("scales", scales, count)):
        require(given is None or len(given) == due, f"{name} must have {due} entries: {given}")
    if mode in BOXES and coordinates != "half_pixel":
        raise OpError(f"mode {mode} takes half_pixel coordinates, not {coordinates}")
    if (roi is not None) != (coordinates == CROPPING):
        raise OpError(f"`roi` and {CROPPING} coordinates go together")
    require(roi is None or len(roi) == 2 * count, f"roi must have {2 * count} entries: {roi}")

    planned = []
    for at, number in enumerate(numbers):
        size, scale = shape[number], None if scales is None else scales[at]
        require(scale is None or 0 < scale < 2**31, f"scales must be positive, not {scales}")
        length = sizes[at] if sizes else math.floor(size * (scale or 0))
        require(size or not length, f"axis {number} is empty, so it cannot grow to {length}")
        if length and scale and size * scale < 0.5:
            raise OpError(f"a scale of {scale} leaves nothing of the {size} on axis {number}")
        scale = None if mode == "adaptive" else scale
        axis = spaced(number, size, length, coordinates, scale)
        planned.append(axis if roi is None else cropped(axis, roi[at], roi[count + at]))
    return Plan(tuple(planned), fill=None if roi is None else fill, **filtering)


def spaced(
    number: int, size: int, length: int, coordinates: str, scale: float | None = None
) -> Axis:
    """An axis whose outputs are spread over the whole input."""
    inputs, outputs = (1.0, scale) if scale else (float(size or 1), float(length or 1))
    step, centred = inputs / outputs, (inputs - outputs) / 2
    if coordinates == "align_corners":
        inputs, outputs = size - 1.0, max(length - 1.0, 1.0)
    left_over = (size * outputs - length * inputs) / 2
    start = {
        "half_pixel": centred,
        "pytorch_half_pixel": centred if length > 1 else 0.0,
        "half_pixel_symmetric": centred + left_over,
        "tf_half_pixel_for_nn": inputs / 2,
    }.get(coordinates, 0.0)
    cancelled = size if coordinates == "half_pixel_symmetric" else float("half" in coordinates)
    is_dyadic = math.frexp(inputs / outputs)[0] in (0, 0.5) and max(size, length) < _EXACT_POSITIONS
    is_exact = is_dyadic and not (left_over and coordinates == "half_pixel_symmetric")
    return Axis(number, size, length, inputs, start, outputs, step, None if is_exact else cancelled)


def cropped(axis: Axis, low: float, high: float) -> Axis:
    """The axis with its outputs spread from `low` to `high`, as shares of the input."""
    last, gaps = axis.size - 1, max(axis.length - 1, 1)
    first = low if axis.length > 1 else (low + high) / 2
    return axis._replace(
        slope=(high - low) * last,
        start=first * last * gaps,
        divisor=float(gaps),
        cancelled=0.0 if axis.length > 1 else max(abs(low), abs(high)) * last,
    )
