"""Max, average and p-norm pooling, and their gradients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM, SUM
from nd4py.core.backends.steps import rounded_into, widened
from nd4py.core.catalog.conv_pool import arguments
from nd4py.core.catalog.conv_pool.family import gradients_like
from nd4py.core.catalog.conv_pool.geometry import (
    Geometry,
    Padding,
    arranged,
    arranged_shape,
    restored,
    restored_shape,
    slide,
)
from nd4py.core.catalog.conv_pool.windows import first_maxima, lowest, maxima, overlap_add, windows
from nd4py.core.declare import FLOAT, NUMBER, Arg, Flag, Like, Picker, Positional, Real, declare
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Corner, Expect, agrees, nothing_folded, one_of
from nd4py.core.errors import OpError
from nd4py.core.oracle.expectation import Expected
from nd4py.core.oracle.gradient.ties import Ties, numbered, shared_among_ties

NO_TAP_INSIDE = "a window wholly in the padding"


@lru_cache(maxsize=256)
def pool_geometry(
    shape: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    data_format: str = "nchw",
    ceil_mode: bool = False,
    **others: Any,
) -> Geometry:
    space = arranged_shape("x", shape, data_format)[2:]
    return slide(space, kernel, stride, padding, dilation, ceil_mode)


def pool_args(rank: int) -> dict[str, Arg]:
    return {
        "kernel": arguments.kernel_sizes(rank),
        **arguments.window_args(rank),
        "data_format": arguments.data_format(rank),
        "ceil_mode": Flag(),
    }


def pooled_like(x: Array, **args: Any) -> Like:
    out, layout = pool_geometry(x.shape, **args).out, args["data_format"]
    return Like(restored_shape((len(x), x.shape[layout.index("c")], *out), layout), x.dtype)


def pool_domain(pick: Picker) -> list[Shape]:
    batch, channels = pick.size("batch"), pick.size("channels", 1)
    shape = (batch, channels, *arguments.pick_space(pick, pick.arg("kernel")))
    return [
        restored_shape(shape, pick.arg("data_format")) if "data_format" in pick.op.args else shape
    ]


def pool_flops(x: Array, *grad: Array, **args: Any) -> int:
    geometry = pool_geometry(x.shape, **args)
    planes = x.size // max(math.prod(geometry.size), 1)
    return planes * math.prod(geometry.out + geometry.window.kernel)


def has_no_tap_inside(x: Array, **args: Any) -> Array:
    counts = pool_geometry(x.shape, **args).count_taps()
    return restored((counts == 0)[None, None], args["data_format"])


def _channels_first(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a reference its arrays as `[batch, channel, *space]`, and then their geometry."""

    def reference(*arrays: Array, **args: Any) -> Array:
        layout, geometry = args["data_format"], pool_geometry(arrays[0].shape, **args)
        return restored(function(*(arranged(a, layout) for a in arrays), geometry, args), layout)

    reference.__doc__ = function.__doc__
    return reference


def _kernel_channels_first(function: Callable[..., None]) -> Callable[..., None]:
    def kernel(engine: Engine, out: Array, *arrays: Array, **args: Any) -> None:
        layout, geometry = args["data_format"], pool_geometry(arrays[0].shape, **args)
        function(engine, *(arranged(array, layout) for array in (out, *arrays)), geometry, args)

    return kernel


def _maximum(x: Array, geometry: Geometry, args: Any) -> Array:
    """The largest element of each window. The padding never wins, and a NaN always does."""
    return windows(x, geometry, lowest(x)).max(0)


def _maximum_bp(x: Array, grad: Array, geometry: Geometry, args: Any) -> Array:
    """The gradient of max pooling: each element of `grad` goes to its window's first maximum."""
    return overlap_add(np.where(first_maxima(x, geometry), grad, 0.0), geometry)


def _ties(x: Array, **args: Any) -> Ties:
    layout, geometry = args["data_format"], pool_geometry(x.shape, **args)
    holders = windows(arranged(numbered(x), layout), geometry)
    outputs = arranged(numbered(restored(holders[0], layout)), layout)
    return Ties.where(maxima(arranged(x, layout), geometry), holders, outputs)


def _maximum_kernel(engine: Engine, out: Array, x: Array, geometry: Geometry, args: Any) -> None:
    engine.pool(MAXIMUM, out, x, geometry.window)


def _maximum_kernel_bp(
    engine: Engine, out: Array, x: Array, grad: Array, geometry: Geometry, args: Any
) -> None:
    engine.max_pool_grad(out, x, grad, geometry.window)


def _counts_padding(args: dict[str, Any]) -> bool:
    chosen = args["count_include_pad"]
    return not isinstance(args["padding"], str) if chosen is None else chosen


def _average(x: Array, geometry: Geometry, args: Any) -> Array:
    """The mean of each window.

    `count_include_pad` says whether the padding counts as zeros. Left open, a padding in numbers
    does, as in PyTorch, and "same" does not, as in TensorFlow and ONNX; a kernel may do either.
    """
    stacked = windows(x, geometry)
    return stacked.mean(0) * (len(stacked) / geometry.count_taps(_counts_padding(args)))


def _average_bp(x: Array, grad: Array, geometry: Geometry, args: Any) -> Array:
    """The gradient of average pooling: each element of `grad` is shared among its window."""
    return _to_every_tap(grad / np.maximum(geometry.count_taps(_counts_padding(args)), 1), geometry)


def _either_divisor(call: Call, got: Sequence[Array], expect: Expect) -> list[Expected] | None:
    """Where the call leaves it open, a kernel counts the padding in every window or in none."""
    if call.args["count_include_pad"] is not None:
        return None
    usual = _counts_padding(call.args)
    geometry = pool_geometry(call.inputs[0].shape, **call.args)
    if np.array_equal(geometry.count_taps(True), geometry.count_taps(False)):
        return None
    calls = (
        replace(call, args=call.args | {"count_include_pad": way}) for way in (usual, not usual)
    )
    return max(map(expect, calls), key=lambda found: np.count_nonzero(agrees(got[0], found[0])))


def _to_every_tap(share: Array, geometry: Geometry) -> Array:
    taps = math.prod(geometry.window.kernel)
    return overlap_add(np.broadcast_to(share, (taps, *share.shape)), geometry)


def _divide(total: float, count: float) -> float:
    return total / count


@lru_cache(maxsize=16)
def _divisors(geometry: Geometry, with_padding: bool, dtype: DType) -> Array:
    counts = geometry.count_taps(with_padding).astype(dtype)
    return counts.ravel()[:1] if (counts == counts.max(initial=0)).all() and counts.size else counts


def _average_kernel(engine: Engine, out: Array, x: Array, geometry: Geometry, args: Any) -> None:
    with rounded_into(engine, out) as y:
        engine.pool(SUM, y, widened(engine, x), geometry.window)
        divisors = _divisors(geometry, _counts_padding(args), y.dtype)
        engine.map(_divide, y, y, engine.asarray(divisors))


def _average_kernel_bp(
    engine: Engine, out: Array, x: Array, grad: Array, geometry: Geometry, args: Any
) -> None:
    with rounded_into(engine, out) as grad_x:
        share = engine.empty(grad.shape, grad_x.dtype)
        divisors = _divisors(geometry, _counts_padding(args), share.dtype)
        engine.map(_divide, share, grad, engine.asarray(divisors))
        engine.sum_pool_grad(grad_x, share, geometry.window)


def _norm(x: Array, geometry: Geometry, args: Any) -> Array:
    """The `p`-norm of each window."""
    return windows(abs(x) ** args["p"], geometry).sum(0) ** (1 / args["p"])


def _norm_bp(x: Array, grad: Array, geometry: Geometry, args: Any) -> Array:
    """The gradient of p-norm pooling. It is zero for a window of zeros."""
    p = args["p"]
    total = windows(abs(x) ** p, geometry).sum(0)
    share = grad * np.where(total == 0, 0.0, total ** (1 / p - 1))
    return _to_every_tap(share, geometry) * (np.sign(x) * abs(x) ** (p - 1))


def _power(x: float, p: float) -> float:
    return abs(x) ** p


def _norm_share(total: float, grad: float, exponent: float) -> float:
    return grad * (0.0 if total == 0.0 else total**exponent)


def _norm_slope(shares: float, x: float, exponent: float) -> float:
    return shares * (x if x == 0.0 or x != x else math.copysign(abs(x) ** exponent, x))


def _summed_powers(engine: Engine, x: Array, geometry: Geometry, p: float) -> tuple[Array, Array]:
    powers = engine.empty(x.shape, dtypes.working_dtype(x.dtype))
    total = engine.empty(x.shape[:2] + geometry.out, powers.dtype)
    engine.map(_power, powers, x, p)
    engine.pool(SUM, total, powers, geometry.window)
    return powers, total


def _norm_kernel(engine: Engine, out: Array, x: Array, geometry: Geometry, args: Any) -> None:
    engine.map(_power, out, _summed_powers(engine, x, geometry, args["p"])[1], 1 / args["p"])


def _norm_kernel_bp(
    engine: Engine, out: Array, x: Array, grad: Array, geometry: Geometry, args: Any
) -> None:
    p = args["p"]
    shares, total = _summed_powers(engine, x, geometry, p)
    engine.map(_norm_share, total, total, grad, 1 / p - 1)
    engine.sum_pool_grad(shares, total, geometry.window)
    engine.map(_norm_slope, out, shares, x, p - 1)


def _read_divisor(named: dict[str, Any]) -> None:
    arguments.read_mode(named)
    if (extra := named["count_include_pad"]) not in (0, 1):
        raise OpError(f"the divisor must be 0 (the taps inside) or 1 (all taps), not {extra}")


def _declare_pool(
    names: str,
    rank: int,
    references: tuple[Any, Any],
    kernels: tuple[Any, Any],
    extra: str,
    *,
    adapt: Callable[[dict[str, Any]], None] = arguments.read_mode,
    **own_args: Arg,
) -> None:
    """Declares a pooling op and its gradient. `extra` names the slot that follows ND4J's mode."""
    name, *synonyms = names.split()
    is_max = references[0] is _maximum
    either = _either_divisor if references[0] is _average else None
    args = {**pool_args(rank), **own_args}
    front = partial(Positional, adapt=adapt, promote=lambda given: given[-1])
    slots = f"{arguments.window_slots(rank)} {{}} [data_format]"
    declare(
        _channels_first(references[0]),
        name,
        synonyms=tuple(synonyms),
        inputs={"x": NUMBER if is_max else FLOAT},
        args=args,
        nd4j=front(iargs=slots.format(extra)),
        infer=pooled_like,
        nearest=either,
        unspecified={
            NO_TAP_INSIDE: Corner(
                has_no_tap_inside, nothing_folded(-1) if is_max else one_of(np.nan, 0)
            )
        },
        kernel=_kernel_channels_first(kernels[0]),
        domain=pool_domain,
        flops=pool_flops,
    )
    declare(
        _channels_first(references[1]),
        f"{name}_bp",
        synonyms=tuple(f"{synonym}_bp" for synonym in synonyms),
        inputs={"x": FLOAT, "grad": FLOAT},
        args=args,
        nd4j=front(iargs=slots.format(extra.strip("[]"))),
        infer=lambda x, grad, **args: gradients_like(pooled_like)(x, grad, **args)[0],
        unspecified={"the gradient at a NaN": lambda x, grad, **args: x != x} if is_max else {},
        kernel=_kernel_channels_first(kernels[1]),
        domain=arguments.with_gradient(pool_domain, pooled_like),
        nearest=shared_among_ties(_ties) if is_max else either,
        gradient_of=name,
        flops=pool_flops,
    )


for _rank, _max_names, _average_names in (
    (1, "maxpool1d max_pool1d", "avgpool1d avg_pool1d"),
    (2, "maxpool2d max_pool2d maxpool", "avgpool2d avg_pool2d avgpool AveragePool"),
    (3, "maxpool3d max_pool3d maxpool3dnew", "avgpool3d avg_pool3d avgpool3dnew"),
):
    _declare_pool(
        _max_names, _rank, (_maximum, _maximum_bp), (_maximum_kernel, _maximum_kernel_bp), "[_]"
    )
    _declare_pool(
        _average_names,
        _rank,
        (_average, _average_bp),
        (_average_kernel, _average_kernel_bp),
        "count_include_pad",
        adapt=_read_divisor,
        count_include_pad=Flag(None),
    )

_declare_pool(
    "pnormpool2d pnormpool LpPool",
    2,
    (_norm, _norm_bp),
    (_norm_kernel, _norm_kernel_bp),
    "p",
    p=Real(2.0, low=1, samples=(1.0, 3.0)),
)
