"""Depthwise and separable convolution, as grouped convolutions with their weights rearranged."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import require_shape
from nd4py.core.arrays.dtypes import working_dtype
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import packed, widened
from nd4py.core.catalog.conv_pool import arguments, family
from nd4py.core.catalog.conv_pool.convolution import (
    CONVOLUTION,
    convolution,
    convolution_args,
    convolution_bp,
    plan_convolution,
)
from nd4py.core.catalog.conv_pool.family import Kind, Plan
from nd4py.core.catalog.conv_pool.geometry import arranged, arranged_shape, restored, restored_shape
from nd4py.core.declare import FLOAT, Like, Picker, Positional, op
from nd4py.core.declare.corners import Corner, spreading
from nd4py.core.errors import OpError

_ARGS = convolution_args(2)
_convolve, _convolve_bp = CONVOLUTION.kernels


def _as_grouped(w: Shape, args: dict[str, Any]) -> tuple[Shape, dict[str, Any]]:
    """The weights' shape and the arguments of the grouped convolution that means the same."""
    channels, multiplier, *kernel = arranged_shape("w", w, args["weight_format"], "io")
    if not channels:
        raise OpError(f"w of shape {list(w)} ({args['weight_format']}) has no input channels")
    grouped = {**args, "weight_format": "oihw", "groups": channels}
    return (channels * multiplier, 1, *kernel), grouped


def _plan(x: Shape, w: Shape, **args: Any) -> Plan:
    shape, grouped = _as_grouped(w, args)
    channels = arranged_shape("x", x, args["data_format"])[1]
    if channels != grouped["groups"]:
        takes = f"w of shape {list(w)} ({args['weight_format']}) takes {grouped['groups']}"
        raise OpError(f"x has {channels} channels, but {takes}")
    return plan_convolution(x, shape, **grouped)


def _on_groups(function: Callable[..., Any], x: Array, w: Array, *rest: Any, **args: Any) -> Any:
    """Calls a reference or a corner of the grouped convolution."""
    shape, grouped = _as_grouped(w.shape, args)
    filters = arranged(w, args["weight_format"], "io")
    result = function(x, filters.reshape(shape), *rest, **grouped)
    if isinstance(result, list):
        grad_w = np.broadcast_to(result[1], shape).reshape(filters.shape)
        result[1] = restored(grad_w, args["weight_format"], "io")
    return result


def depthwise_conv2d(x: Array, w: Array, bias: Array | None, **args: Any) -> Array:
    """Each channel is convolved alone, with as many kernels as the `o` axis of `w` has.

    Kernel `m` of channel `c` makes output channel `c * kernels + m`.
    """
    return _on_groups(convolution, x, w, bias, **args)


def depthwise_conv2d_bp(x: Array, w: Array, bias: Any, grad: Array, **args: Any) -> list[Array]:
    """The gradients of `depthwise_conv2d` for `x`, `w` and, if it is given, `bias`."""
    return _on_groups(convolution_bp, x, w, bias, grad, **args)


def _kernel(engine: Engine, out: Array, x: Array, w: Array, bias: Any, **args: Any) -> None:
    shape, grouped = _as_grouped(w.shape, args)
    filters = packed(engine, arranged(w, args["weight_format"], "io"))
    _convolve(engine, out, x, filters.reshape(shape), bias, **grouped)


def _kernel_bp(
    engine: Engine, outs: list[Array], x: Array, w: Array, bias: Any, grad: Array, **args: Any
) -> None:
    shape, grouped = _as_grouped(w.shape, args)
    filters = packed(engine, arranged(w, args["weight_format"], "io"))
    grads = [outs[0], engine.empty(shape, w.dtype), *outs[2:]]
    _convolve_bp(engine, grads, x, filters.reshape(shape), bias, grad, **grouped)
    engine.copy(arranged(outs[1], args["weight_format"], "io"), grads[1].reshape(filters.shape))


def _domain(pick: Picker) -> list[Any]:
    batch, channels = pick.size("batch"), pick.size("channels", 1)
    multiplier, kernel = pick.size("multiplier", 1, 5), arguments.pick_kernel(pick, 2)
    x, w = (batch, channels, *arguments.pick_space(pick, kernel)), (channels, multiplier, *kernel)
    return family.picked_shapes(pick, x, w, "io", channels * multiplier)


def _corner(gradient: bool) -> Callable[..., Any]:
    return lambda *arrays, **args: _on_groups(CONVOLUTION.corners[gradient], *arrays, **args)


_DEPTHWISE = Kind(
    _plan,
    (depthwise_conv2d, depthwise_conv2d_bp),
    (_kernel, _kernel_bp),
    (_corner(gradient=False), _corner(gradient=True)),
)
_DEPTHWISE.declare("depthwise_conv2d", _ARGS, _domain, ("same", "causal"))


def _formats(args: dict[str, Any]) -> dict[str, Any]:
    return {name: args[name] for name in ("data_format", "weight_format")}


def _plans(x: Array, w: Array, pointwise: Array | None, **args: Any) -> list[Plan]:
    first = _plan(x.shape, w.shape, **args)
    if pointwise is None:
        return [first]
    filters = arranged_shape("pointwise", pointwise.shape, args["weight_format"], "oi")[0]
    wanted = restored_shape((filters, first.channels, 1, 1), args["weight_format"], "oi")
    require_shape("pointwise", pointwise.shape, wanted)
    return [first, plan_convolution(first.shape, pointwise.shape, **_formats(args))]


def _infer_separable(x: Array, w: Array, pointwise: Any, bias: Any, **args: Any) -> Like:
    return family.result_like(_plans(x, w, pointwise, **args)[-1], x, bias)


def _flops_separable(x: Array, w: Array, pointwise: Any, *others: Any, **args: Any) -> int:
    return sum(plan.flops for plan in _plans(x, w, pointwise, **args))


def _is_not_finite(x: Array, *others: Any, **args: Any) -> bool:
    return not all(np.isfinite(array).all() for array in others if array is not None)


def _kernel_separable(
    engine: Engine, out: Array, x: Array, w: Array, pointwise: Any, bias: Any, **args: Any
) -> None:
    if pointwise is None:
        _kernel(engine, out, x, w, bias, **args)
        return
    dtype = working_dtype(x.dtype)
    x, w, pointwise = (widened(engine, array) for array in (x, w, pointwise))
    middle, y = (engine.empty(plan.shape, dtype) for plan in _plans(x, w, pointwise, **args))
    _kernel(engine, middle, x, w, None, **args)
    bias = None if bias is None else widened(engine, bias)
    _convolve(engine, y, middle, pointwise, bias, **_formats(args))
    engine.copy(out, y)


def _kernel_separable_bp(engine: Engine, outs: list[Array], *arrays: Any, **args: Any) -> None:
    if arrays[2] is None:
        _kernel_bp(engine, outs, *arrays[:2], *arrays[3:], **args)
        return
    x, w, pointwise, bias, grad = (None if a is None else widened(engine, a) for a in arrays)
    assert x is not None and w is not None
    shape = _plan(x.shape, w.shape, **args).shape
    middle, grad_middle = engine.empty(shape, x.dtype), engine.empty(shape, x.dtype)
    grads = [engine.empty(out.shape, x.dtype) for out in outs]
    _kernel(engine, middle, x, w, None, **args)
    _convolve_bp(engine, [grad_middle, *grads[2:]], middle, pointwise, bias, grad, **_formats(args))
    _kernel_bp(engine, grads[:2], x, w, None, grad_middle, **args)
    for out, wide in zip(outs, grads, strict=True):
        engine.copy(out, wide)


def _domain_separable(pick: Picker) -> list[Any]:
    x, w, bias = _domain(pick)
    layout = pick.arg("weight_format")
    middle, filters = w[layout.index("i")] * w[layout.index("o")], pick.size("filters", 1)
    return [x, w, restored_shape((filters, middle, 1, 1), layout, "oi"), bias and (filters,)]


def _nd4j_separable(inputs: str, dtype_of: int) -> Positional:
    """ND4J tells pointwise weights from a bias by their rank."""
    front = family.nd4j_front(_ARGS["weight_format"], ("same", "causal"), dtype_of)

    def adapt(named: dict[str, Any]) -> None:
        assert front.adapt
        front.adapt(named)
        if "bias" not in named and "pointwise" in named and named["pointwise"].ndim != 4:
            named["bias"] = named.pop("pointwise")

    return replace(front, inputs=inputs, adapt=adapt)


_INPUTS = {"x": FLOAT, "w": FLOAT, "pointwise": FLOAT.optional, "bias": FLOAT.optional}


@op(
    synonyms=("separable_conv2d",),
    inputs=_INPUTS,
    args=_ARGS,
    nd4j=_nd4j_separable("x w [pointwise] [bias]", dtype_of=1),
    infer=_infer_separable,
    unspecified={"weights that are not finite": Corner(_is_not_finite, spreading)},
    kernel=_kernel_separable,
    domain=_domain_separable,
    flops=_flops_separable,
)
def sconv2d(x: Array, w: Array, pointwise: Any, bias: Any, **args: Any) -> Array:
    """`depthwise_conv2d` with `w`, a 1x1 convolution with `pointwise`, and then the bias."""
    if pointwise is None:
        return depthwise_conv2d(x, w, bias, **args)
    return convolution(depthwise_conv2d(x, w, None, **args), pointwise, bias, **_formats(args))


@op(
    synonyms=("separable_conv2d_bp",),
    inputs={**_INPUTS, "grad": FLOAT},
    args=_ARGS,
    nd4j=_nd4j_separable("x grad w [pointwise] [bias]", dtype_of=-1),
    infer=family.gradients_like(_infer_separable),
    unspecified={"weights or a gradient that are not finite": Corner(_is_not_finite, spreading)},
    kernel=_kernel_separable_bp,
    domain=arguments.with_gradient(_domain_separable, _infer_separable),
    gradient_of="sconv2d",
    flops=lambda *arrays, **args: 2 * _flops_separable(*arrays, **args),
)
def sconv2d_bp(
    x: Array, w: Array, pointwise: Any, bias: Any, grad: Array, **args: Any
) -> list[Array]:
    """The gradients of `sconv2d` for each input that is given."""
    if pointwise is None:
        return depthwise_conv2d_bp(x, w, bias, grad, **args)
    middle = depthwise_conv2d(x, w, None, **args)
    grad_middle, *later = convolution_bp(middle, pointwise, bias, grad, **_formats(args))
    return [*depthwise_conv2d_bp(x, w, None, grad_middle, **args), *later]
