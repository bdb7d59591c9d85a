"""Transposed convolution, which is a convolution's gradient for its input run as an op."""

from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends import folds
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import rounded_into, widened
from nd4py.core.catalog.conv_pool import arguments, correlation, family
from nd4py.core.catalog.conv_pool.convolution import (
    CONVOLUTION,
    GROUPS,
    convolution_args,
    convolution_domain,
    plan_convolution,
)
from nd4py.core.catalog.conv_pool.family import Kind, Plan
from nd4py.core.catalog.conv_pool.geometry import (
    Padding,
    arranged,
    arranged_shape,
    restored,
    restored_shape,
    slide,
    window_spans,
)
from nd4py.core.declare import FLOAT, Ints, Like, Picker, op
from nd4py.core.declare.corners import Corner, one_of
from nd4py.core.errors import OpError


@lru_cache(maxsize=256)
def _plan(
    x: Shape,
    w: Shape,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    output_padding: Shape,
    data_format: str,
    weight_format: str,
    groups: int,
) -> Plan:
    """The geometry is that of the convolution which leads from the result back to `x`."""
    batch, channels, *space = arranged_shape("x", x, data_format)
    depth, filters, *kernel = arranged_shape("w", w, weight_format, "io")
    if channels != depth:
        takes = f"w of shape {list(w)} ({weight_format}) takes {depth}"
        raise OpError(f"x of shape {list(x)} ({data_format}) has {channels} channels, but {takes}")
    if channels % groups:
        raise OpError(f"{channels} input channels do not divide into {groups} groups")
    size = _result_size(tuple(space), window_spans(tuple(kernel), dilation), stride, padding)
    for extra, *steps in zip(output_padding, stride, dilation, strict=True):
        if extra >= max(steps) or (extra and isinstance(padding, str)):
            limit = 'below the stride or the dilation, and 0 with "same"'
            raise OpError(f"output_padding must be {limit}, not {list(output_padding)}")
    size = tuple(map(sum, zip(size, output_padding, strict=True)))
    if min(size) < 1 and not isinstance(padding, str):
        raise OpError(f"the padding {list(padding)} leaves nothing of the result")
    geometry = slide(size, tuple(kernel), stride, padding, dilation)._replace(out=tuple(space))
    shape = restored_shape((batch, groups * filters, *size), data_format)
    flops = 2 * prod(x) * filters * prod(kernel)
    return Plan(geometry, groups, data_format, weight_format, groups * filters, shape, flops)


def _result_size(space: Shape, spans: Shape, stride: Shape, padding: Padding) -> Shape:
    if isinstance(padding, str):
        return tuple(length * step for length, step in zip(space, stride, strict=True))
    return tuple(
        (length - 1) * stride[axis] + spans[axis] - padding[axis] - padding[axis - len(space)]
        for axis, length in enumerate(space)
    )


def _operands(x: Array, w: Array, args: dict[str, Any]) -> tuple[Plan, Array, Array]:
    plan = _plan(x.shape, w.shape, **args)
    return plan, plan.data(x), arranged(w, plan.weight_format, "io")


def deconvolution(x: Array, w: Array, bias: Array | None, **args: Any) -> Array:
    """Each input adds its multiple of the kernel to the result, `stride` apart.

    `padding` is cut from the result's ends, and `output_padding` is added at the far one. With
    "same" the result is `stride` times as large as `x`.
    """
    plan, x, w = _operands(x, w, args)
    return restored(plan.summed(correlation.correlate_back, x, w, bias), plan.data_format)


def deconvolution_bp(x: Array, w: Array, bias: Any, grad: Array, **args: Any) -> list[Array]:
    """The gradients of a transposed convolution for `x`, `w` and, if it is given, `bias`."""
    plan, x, w = _operands(x, w, args)
    grad_x = plan.summed(correlation.correlate, plan.data(grad), w)
    grad_w = plan.summed(correlation.correlate_weights, plan.data(grad), x)
    return [
        restored(grad_x, plan.data_format),
        restored(grad_w, plan.weight_format, "io"),
        *plan.grad_bias(bias, grad),
    ]


def _corner(x: Array, w: Array, bias: Any, **args: Any) -> Array:
    plan, x, w = _operands(x, w, args)
    mask = correlation.padded_correlate_back(x, w, plan.geometry, plan.groups)
    return restored(mask, plan.data_format)


def _corner_bp(x: Array, w: Array, bias: Any, grad: Array, **args: Any) -> list[Any]:
    plan, x, w = _operands(x, w, args)
    for_x = correlation.padded_correlate(plan.data(grad), w, plan.geometry, plan.groups)
    for_w = correlation.padded_correlate_weights(plan.data(grad), x, plan.geometry, plan.groups)
    return family.gradient_masks(plan, for_x, for_w, bias, "io")


def _kernel(engine: Engine, out: Array, x: Array, w: Array, bias: Any, **args: Any) -> None:
    plan, x, w = _operands(x, w, args)
    out, window = plan.data(out), plan.geometry.window
    if bias is None:
        engine.convolve_input_grad(out, x, w, window, plan.groups)
        return
    with rounded_into(engine, out) as y:
        engine.convolve_input_grad(y, widened(engine, x), widened(engine, w), window, plan.groups)
        engine.map(folds.add, y, y, bias.reshape(-1, *(1 for _ in window.kernel)))


def _kernel_bp(
    engine: Engine, outs: list[Array], x: Array, w: Array, bias: Any, grad: Array, **args: Any
) -> None:
    plan, x, w = _operands(x, w, args)
    _, grad_x, grad_w = _operands(outs[0], outs[1], args)
    grad, window = plan.data(grad), plan.geometry.window
    engine.convolve(grad_x, grad, w, None, window, plan.groups)
    engine.convolve_weight_grad(grad_w, grad, x, window, plan.groups)
    if bias is not None:
        family.write_grad_bias(engine, outs[2], grad)


def _domain(pick: Picker, rank: int) -> list[Any]:
    groups, batch = pick.arg("groups"), pick.size("batch")
    depth, filters = pick.sizes("channels filters", 1)
    kernel = arguments.pick_kernel(pick, rank)
    space = arguments.pick_space(pick, kernel, fitting=False)
    spare = () if pick.arg("padding") == "same" else [tuple(s - 1 for s in pick.arg("stride"))]
    pick.arg("output_padding", [(0,) * rank, *spare])
    x, w = (batch, groups * depth, *space), (groups * depth, filters, *kernel)
    return family.picked_shapes(pick, x, w, "io", groups * filters)


_TRANSPOSED = Kind(
    _plan, (deconvolution, deconvolution_bp), (_kernel, _kernel_bp), (_corner, _corner_bp)
)

for _rank, _names in (
    (1, "deconv1d conv_transpose1d"),
    (2, "deconv2d conv_transpose2d ConvTranspose"),
    (3, "deconv3d conv_transpose3d"),
):
    _args = {
        **arguments.window_args(_rank),
        "output_padding": Ints((0,) * _rank, length=_rank, low=0),
        "data_format": arguments.data_format(_rank),
        "weight_format": family.weight_formats(_rank, outer="i", inner="o"),
        "groups": GROUPS,
    }
    _TRANSPOSED.declare(_names, _args, partial(_domain, rank=_rank))


def _infer_input_bp(w: Array, grad: Array, shape: Shape, **args: Any) -> Like:
    require_shape("grad", grad.shape, plan_convolution(shape, w.shape, **args).shape)
    return Like(shape, w.dtype)


def _operands_input_bp(w: Array, grad: Array, shape: Shape, **args: Any) -> tuple[Plan, Any, Any]:
    plan = plan_convolution(shape, w.shape, **args)
    return plan, plan.data(grad), arranged(w, plan.weight_format, "oi")


def _corner_input_bp(w: Array, grad: Array, **args: Any) -> Array:
    plan, grad, w = _operands_input_bp(w, grad, **args)
    return restored(correlation.padded_correlate_back(grad, w, plan.geometry, 1), plan.data_format)


def _kernel_input_bp(engine: Engine, out: Array, w: Array, grad: Array, **args: Any) -> None:
    plan, grad, w = _operands_input_bp(w, grad, **args)
    engine.convolve_input_grad(plan.data(out), grad, w, plan.geometry.window)


def _domain_input_bp(pick: Picker) -> list[Any]:
    x, w, _ = convolution_domain(pick)
    args = {name: pick.arg(name) for name in _INPUT_BP_ARGS}
    pick.arg("shape", [x])
    return [w, CONVOLUTION.infer(np.broadcast_to(0, x), np.broadcast_to(0, w), None, **args).shape]


_INPUT_BP_ARGS = convolution_args(2)


@op(
    synonyms=("deconv2d_tf",),
    inputs={"w": FLOAT, "grad": FLOAT},
    args={"shape": Ints(length=4, low=0), **_INPUT_BP_ARGS},
    nd4j=replace(
        family.nd4j_front(_INPUT_BP_ARGS["weight_format"], ("same", "causal"), dtype_of=0),
        inputs="shape w grad",
    ),
    infer=_infer_input_bp,
    unspecified={family.PADDED_INFINITY: Corner(_corner_input_bp, one_of(np.nan))},
    kernel=_kernel_input_bp,
    domain=_domain_input_bp,
    flops=lambda w, grad, **args: _operands_input_bp(w, grad, **args)[0].flops,
)
def conv2d_input_bp(w: Array, grad: Array, **args: Any) -> Array:
    """The gradient of `conv2d` for an input of the given `shape`, whose values it never needs."""
    plan, grad, w = _operands_input_bp(w, grad, **args)
    return restored(plan.summed(correlation.correlate_back, grad, w), plan.data_format)
