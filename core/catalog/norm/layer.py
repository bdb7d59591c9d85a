"""Normalisation by statistics of the input itself: layer, RMS and group norm."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.axes import (
    axis_indices,
    require_broadcastable,
    require_rank,
    require_shape,
    summed_to,
)
from nd4py.core.arrays.types import Array, Axes, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM, multiply
from nd4py.core.backends.steps import folded, mapped, per_term, sum_onto
from nd4py.core.catalog.reduce.moments import centered
from nd4py.core.declare import FLOAT, AxisSet, Int, Like, Picker, Positional, Real, Split, declare
from nd4py.core.declare.corners import Corner, one_of, spreading
from nd4py.core.declare.domain import over_axes
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.positional import each_axis_once
from nd4py.core.errors import require
from nd4py.core.oracle import leeway
from nd4py.core.oracle.followed import plain

_EPSILON = Real(1e-5, low=0, samples=(1e-3, 0.5))


def standardized(x: Array, axis: Axes, epsilon: float, center: bool = True) -> tuple[Array, Array]:
    """`x` with unit mean square along `axis`, and what it was divided by."""
    gap = centered(x, axis) if center else x
    deviation = np.sqrt(np.square(gap).mean(axis, keepdims=True) + epsilon)
    return gap / deviation, deviation


def standardized_bp(
    x: Array, grad: Array, axis: Axes, epsilon: float, center: bool = True
) -> Array:
    unit, deviation = standardized(x, axis, epsilon, center)
    tilt = (grad * unit).mean(axis, keepdims=True)
    return ((centered(grad, axis) if center else grad) - unit * tilt) / deviation


def _statistics(
    engine: Engine, x: Array, axis: Axes, epsilon: float, center: bool = True
) -> tuple[Any, Array]:
    """The mean, or zero, and the deviation from it."""
    mean = folded(engine, SUM, axis, x, finish=per_term) if center else 0.0
    square = folded(
        engine, SUM, axis, x, mean, term=lambda x, mean: (x - mean) * (x - mean), finish=per_term
    )
    return mean, mapped(engine, lambda square, small: math.sqrt(square + small), square, epsilon)


def _standardize(
    engine: Engine, x: Array, axis: Axes, epsilon: float, center: bool = True
) -> tuple[Array, Array]:
    """The same pair as `standardized`, as intermediate results."""
    mean, deviation = _statistics(engine, x, axis, epsilon, center)
    unit = mapped(engine, lambda x, mean, deviation: (x - mean) / deviation, x, mean, deviation)
    return unit, deviation


def _standardize_bp(
    engine: Engine,
    out: Array,
    unit: Array,
    deviation: Array,
    grad: Array,
    axis: Axes,
    center: bool = True,
) -> None:
    def slope(grad: float, mean: float, unit: float, tilt: float, deviation: float) -> float:
        return (grad - mean - unit * tilt) / deviation

    mean = folded(engine, SUM, axis, grad, finish=per_term) if center else 0.0
    tilt = folded(engine, SUM, axis, unit, grad, term=multiply, finish=per_term)
    engine.map(slope, out, grad, mean, unit, tilt, deviation)


def _normalized(x: float, mean: float, deviation: float, gain: float, bias: float) -> float:
    return (x - mean) * (1.0 / deviation) * gain + bias


class _Layout(NamedTuple):
    """How the arrays of one call line up."""

    shape: Shape
    """To see x in. It may split an axis, which is always a view."""
    over: Shape
    """The axes of that shape to standardise over."""
    spreads: list[Shape]
    """For the gain and any bias: the shape in which it broadcasts."""

    def spread(self, gain: Array, bias: Array | None) -> tuple[Array, Any]:
        shift = 0.0 if bias is None else bias.reshape(self.spreads[1])
        return gain.reshape(self.spreads[0]), shift


@dataclass(frozen=True)
class _Normalization:
    """Standardises over some axes, then scales and shifts."""

    arrange: Callable[..., _Layout]
    """Takes the shapes of x and of the parameters by name, and the arguments. It may refuse."""
    center: bool

    def layout(self, x: Array, gain: Array, bias: Array | None, args: dict[str, Any]) -> _Layout:
        parameters = {"gain": gain.shape} | ({} if bias is None else {"bias": bias.shape})
        return self.arrange(x.shape, parameters, **args)

    def infer(self, x: Array, gain: Array, bias: Any, epsilon: float, **args: Any) -> Like:
        self.layout(x, gain, bias, args)
        return Like(x.shape, x.dtype)

    def reference(self, x: Array, gain: Array, bias: Any, epsilon: float, **args: Any) -> Array:
        layout = self.layout(x, gain, bias, args)
        seen, (scale, shift) = x.reshape(layout.shape), layout.spread(gain, bias)
        unit, deviation = standardized(seen, layout.over, epsilon, self.center)
        scaled = leeway.regrouped(unit * scale, scale, *self._factors(seen, deviation, layout.over))
        return (scaled if bias is None else scaled + shift).reshape(x.shape)

    def _factors(self, x: Array, deviation: Array, over: Axes) -> tuple[Array, Array]:
        """The sizes of the two numbers whose product standardises each element."""
        size = leeway.size_of(x)
        if self.center:  # A kernel may scale x, its mean or their difference.
            size = size + size.max(over, keepdims=True, initial=0)
        return size, 1 / leeway.size_of(deviation)

    def split(self, x: Array, gain: Array, bias: Any, epsilon: float, **args: Any) -> Split:
        """Along the axes that neither the statistics nor the parameters run along."""
        shape, over, spreads = self.layout(x, gain, bias, args)
        rank = x.ndim if shape == x.shape else 1
        is_free = [axis not in over and all(s[axis] == 1 for s in spreads) for axis in range(rank)]
        free = [axis if axis < rank and is_free[axis] else None for axis in range(x.ndim)]
        return Split([free, [None] * gain.ndim, [None] * np.ndim(bias)])

    def has_infinite_gain(
        self, x: Array, gain: Array, bias: Any, epsilon: float, **args: Any
    ) -> Any:
        """Folded into one scale and one shift, it gives inf - inf."""
        shape, _, spreads = self.layout(x, gain, bias, args)
        return np.broadcast_to(np.isinf(gain).reshape(spreads[0]), shape).reshape(x.shape)

    def gradient(
        self, x: Array, gain: Array, bias: Any, grad: Array, epsilon: float, **args: Any
    ) -> list[Array]:
        shape, over, spreads = self.layout(x, gain, bias, args)
        seen, grad = x.reshape(shape), grad.reshape(shape)
        unit, deviation = standardized(seen, over, epsilon, self.center)
        scaled, factors = grad * gain.reshape(spreads[0]), self._factors(seen, deviation, over)

        def largest_step(scaled: Array, x: Array, inverse: Array) -> Array:
            """The slope through the variance is often taken as Σ(scaled · x) / deviation³."""
            count = math.prod(shape[axis] for axis in over)  # By which it may divide last.
            total = (scaled * np.maximum(x, count)).sum(over, keepdims=True)
            return np.maximum(total * np.maximum(inverse, 1) ** 3, inverse**-3)

        grad_x = standardized_bp(seen, scaled, over, epsilon, self.center)
        # Any two of x, that sum and the cube may be multiplied first.
        third = factors[0] + (leeway.size_of(scaled) * factors[0]).sum(over, keepdims=True)
        grad_x = leeway.underflowing(grad_x, third * np.maximum(factors[1], 1) ** 3)
        grad_x = leeway.unless_overflowing(grad_x, largest_step, scaled, *factors)
        grad_gain = summed_to(leeway.regrouped(grad * unit, grad, *factors), spreads[0])
        grads = [grad_x.reshape(x.shape), grad_gain.reshape(gain.shape)]
        if bias is not None:
            grads.append(summed_to(grad, spreads[1]).reshape(bias.shape))
        return grads

    def kernel(self, engine: Engine, out: Array, *inputs: Any, epsilon: float, **args: Any) -> None:
        x, gain, bias = inputs
        layout = shape, over, spreads = self.layout(x, gain, bias, args)
        is_flat = gain.ndim == len(over) == 1 and (bias is None or bias.ndim == 1)
        if is_flat and shape == x.shape and set(spreads) == {_kept(shape, over)}:
            rows = out.swapaxes(over[0], -1), x.swapaxes(over[0], -1)
            engine.normalize(*rows, gain, bias, epsilon, self.center)
            return
        x = x.reshape(shape)
        statistics = _statistics(engine, x, over, epsilon, self.center)
        engine.map(_normalized, out.reshape(shape), x, *statistics, *layout.spread(gain, bias))

    def gradient_kernel(
        self, engine: Engine, out: list[Array], *inputs: Any, epsilon: float, **args: Any
    ) -> None:
        x, gain, bias, grad = inputs
        shape, over, spreads = self.layout(x, gain, bias, args)
        grad = grad.reshape(shape)
        unit, deviation = _standardize(engine, x.reshape(shape), over, epsilon, self.center)
        scaled = mapped(engine, multiply, grad, gain.reshape(spreads[0]))
        _standardize_bp(engine, out[0].reshape(shape), unit, deviation, scaled, over, self.center)
        sum_onto(engine, out[1].reshape(spreads[0]), unit, grad, term=multiply)
        if bias is not None:
            sum_onto(engine, out[2].reshape(spreads[1]), grad)

    def declare(self, name: str, summary: str, args: dict[str, Any], **fields: Any) -> None:
        empty = {
            "a group of no elements": Corner(lambda x, *_, **__: x.size == 0, one_of(np.nan, 0))
        }
        wild_gain = (
            {"an infinite gain": Corner(self.has_infinite_gain, spreading)} if self.center else {}
        )
        forward = declare(
            lambda *inputs, **args: self.reference(*inputs, **args),
            name,
            summary=summary,
            inputs={"x": FLOAT, "gain": FLOAT, "bias": FLOAT.optional},
            args={**args, "epsilon": _EPSILON},
            infer=self.infer,
            backward_stable=self.center,
            unspecified=empty | wild_gain,
            split=self.split,
            kernel=self.kernel,
            flops=lambda x, *_, **__: (7 if self.center else 4) * x.size,
            **fields,
        )
        anywhere = Corner(lambda x, gain, *_, **__: np.isinf(gain).any(), spreading)
        backward(
            forward,
            self.gradient,
            self.gradient_kernel,
            unspecified=empty | {"an infinite gain": anywhere},
        )


def _kept(shape: Shape, axes: Shape) -> Shape:
    return tuple(size if axis in axes else 1 for axis, size in enumerate(shape))


def _along_axes(
    shape: Shape, parameters: dict[str, Shape], axis: Axes, gain_axis: int | None
) -> _Layout:
    rank, gain = len(shape), parameters["gain"]
    over = tuple(sorted(axis_indices(axis, rank)))
    if gain_axis is None and isinstance(axis, int) and gain == shape[axis:]:
        over = tuple(range(over[0], rank))
    scaled = over if gain_axis is None else axis_indices(gain_axis, rank)
    wanted = tuple(shape[index] for index in scaled)
    # Elsewhere a parameter that broadcasts would leave it open which axes are meant.
    may_broadcast = gain_axis is None and over == tuple(range(rank - len(over), rank))
    spreads = []
    for name, given in parameters.items():
        if may_broadcast and given != wanted:
            require_broadcastable(name, given, shape)
            spreads.append((1,) * (rank - len(given)) + given)
        else:
            require_shape(name, given, wanted)
            spreads.append(_kept(shape, scaled))
    return _Layout(shape, over, spreads)


def _axis_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", min_rank=1)
    axis, gain_axis = pick.axis(len(shape)), pick.arg("gain_axis")
    scaled = sorted(axis_indices(axis if gain_axis is None else gain_axis, len(shape)))
    one = tuple(shape[index] for index in scaled)
    return [shape, one, one if pick.has("bias") else None]


def _in_groups(shape: Shape, parameters: dict[str, Shape], groups: int) -> _Layout:
    require_rank("x", shape, 2)
    batch, channels, *space = shape
    require(channels % groups == 0, f"{groups} groups do not divide {channels} channels")
    for name, given in parameters.items():
        require_shape(name, given, (channels,))
    split = (batch, groups, channels // groups, *space)
    return _Layout(split, tuple(range(2, len(split))), [_kept(split, (1, 2))] * len(parameters))


def _group_domain(pick: Picker) -> list[Any]:
    channels = pick.arg("groups") * pick.size("channels in a group", 1)
    shape = (pick.size("batch"), channels, *pick.shape("space", max_rank=2))
    return [shape, (channels,), (channels,) if pick.has("bias") else None]


def _gain_by_channel(named: dict[str, Any]) -> None:
    named["gain_axis"] = 1 if named.pop("channels_first", True) else -1


_AXES = {"axis": AxisSet(-1), "gain_axis": Int(None)}
_GAIN = (
    "Gain and bias run along `axis` too, or along `gain_axis` if that is given. As in ONNX, a gain "
    "of shape `x.shape[axis:]` takes in all those axes, and where the axes are the last ones, gain "
    "and bias may have any shape that broadcasts to x."
)
_Normalization(_along_axes, center=True).declare(
    "layer_norm",
    f"(x - mean) / sqrt(variance + epsilon) * gain + bias, along `axis`. {_GAIN}",
    _AXES,
    synonyms=("LayerNormalization",),
    nd4j=Positional(
        iargs="*axis", bargs="[channels_first]", defaults={"epsilon": 0.0}, adapt=_gain_by_channel
    ),
    domain=_axis_domain,
)
_Normalization(_along_axes, center=False).declare(
    "rms_norm",
    f"x / sqrt(mean(x²) + epsilon) * gain + bias, along `axis`. {_GAIN}",
    _AXES,
    synonyms=("RMSNormalization",),
    domain=_axis_domain,
)
_Normalization(_in_groups, center=True).declare(
    "group_norm",
    "Layer norm over each group of channels of `[batch, channel, ...]`, with a gain per channel.",
    {"groups": Int(1, low=1, samples=(2, 3))},
    synonyms=("GroupNormalization",),
    domain=_group_domain,
)


def _unless_nan(value: float) -> float:
    return value if value == value else 0.0


def _has_no_spread(x: Array, *_: Array, axis: Axes) -> Any:
    deviation = standardized(x, axis_indices(axis, x.ndim), 0.0)[1]
    return ~((deviation > 0) & (deviation < np.inf))


def standardize(x: Array, axis: Axes) -> Array:
    """(x - mean) / deviation along `axis`, and 0 where that is NaN."""
    unit = standardized(x, axis_indices(axis, x.ndim), 0.0)[0]
    return np.where(_has_no_spread(plain(x), axis=axis), 0.0, unit)


def _standardize_gradient(x: Array, grad: Array, axis: Axes) -> Array:
    gradient = standardized_bp(x, grad, axis_indices(axis, x.ndim), 0.0)
    return np.where(np.isnan(gradient), 0.0, gradient)


def _standardize_kernel(engine: Engine, out: Array, x: Array, axis: Axes) -> None:
    engine.map(_unless_nan, out, _standardize(engine, x, axis, 0.0)[0])


def _standardize_gradient_kernel(
    engine: Engine, out: Array, x: Array, grad: Array, axis: Axes
) -> None:
    _standardize_bp(engine, out, *_standardize(engine, x, axis, 0.0), grad, axis)
    engine.map(_unless_nan, out, out)


def _infer_standardized(x: Array, axis: Axes) -> Like:
    require(axis_indices(axis, x.ndim), "needs an axis")
    return Like(x.shape, x.dtype)


_NO_SPREAD = "elements that have no finite spread"
_STANDARDIZE_FRONT = Positional(
    inputs="x [axis]", iargs="*axis", defaults={"axis": ()}, adapt=each_axis_once, floats_only=True
)
backward(
    declare(
        standardize,
        inputs={"x": FLOAT},
        args={"axis": AxisSet(-1)},
        nd4j=_STANDARDIZE_FRONT,
        infer=_infer_standardized,
        backward_stable=True,
        unspecified={_NO_SPREAD: _has_no_spread},
        kernel=_standardize_kernel,
        domain=over_axes,
        flops=lambda x, axis: 5 * x.size,
    ),
    _standardize_gradient,
    _standardize_gradient_kernel,
    nd4j=replace(_STANDARDIZE_FRONT, inputs="x [axis] grad"),
    unspecified={
        _NO_SPREAD: _has_no_spread,
        "an infinite or NaN gradient": lambda x, grad, axis: (
            ~np.isfinite(grad.reshape(x.shape)).all(axis, keepdims=True)
        ),
    },
)
