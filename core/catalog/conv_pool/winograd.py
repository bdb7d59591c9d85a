"""3x3 convolution by Winograd's method, which is faster and rounds more."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.winograd import TRANSFORMS
from nd4py.core.catalog.conv_pool import family
from nd4py.core.catalog.conv_pool.convolution import (
    arranged_operands,
    convolution,
    convolution_args,
    convolution_domain,
    plan_convolution,
)
from nd4py.core.catalog.conv_pool.geometry import arranged_shape, restored
from nd4py.core.catalog.conv_pool.windows import windows
from nd4py.core.declare import FLOAT, Int, Like, op
from nd4py.core.declare.corners import Corner
from nd4py.core.errors import OpError
from nd4py.core.oracle.rounding import Rounding, finite_size

# The three transforms each take two passes, of at most this many roundings in all.
_TRANSFORM_ROUNDINGS = 32
# How many times its usual reach a random walk of roundings may go.
_WALK = 2


def _infer(x: Array, w: Array, bias: Array | None, tile: int, **args: Any) -> Like:
    kernel = arranged_shape("w", w.shape, args["weight_format"], "oi")[2:]
    if kernel != (3, 3):
        raise OpError(f"the kernel of w must be [3, 3], not {list(kernel)}")
    if tile not in TRANSFORMS:
        raise OpError(f"tile must be {' or '.join(map(str, TRANSFORMS))}, not {tile}")
    return family.result_like(plan_convolution(x.shape, w.shape, **args), x, bias)


def _bound(rounding: Rounding, x: Array, w: Array, bias: Any, tile: int, **args: Any) -> Array:
    """The method run on magnitudes, so that nothing cancels, times the roundings on any path.

    The sum over channels rounds once for each. Those errors add up as far as the terms share a
    sign, and otherwise like a random walk.
    """
    x, w = (np.nan_to_num(array, posinf=0, neginf=0) for array in (x, w))
    plan, x, w = arranged_operands(x, w, args)
    data, weights, result = (np.kron(m, m) for m in TRANSFORMS[tile])
    geometry, (filters, depth) = plan.geometry, w.shape[:2]
    rows, columns = geometry.out
    grid = -(-rows // tile), -(-columns // tile)
    window = geometry.window._replace(kernel=(tile + 2,) * 2, stride=(tile,) * 2)
    tiles = windows(x, geometry._replace(window=window, out=grid))
    tiles = tiles.reshape(len(data), len(x), depth, grid[0] * grid[1])

    def transformed(each: Callable[[Array], Array]) -> tuple[Array, Array]:
        kernels = np.tensordot(each(weights), each(w).reshape(filters, depth, 9), (1, 2))
        return kernels[:, None], np.tensordot(each(data), each(tiles), 1)

    def gathered(products: Array) -> Array:
        sums = np.tensordot(abs(result), products, 1)
        blocks = sums.reshape(tile, tile, len(x), filters, *grid).transpose(2, 3, 4, 0, 5, 1)
        return blocks.reshape(len(x), filters, grid[0] * tile, grid[1] * tile)[..., :rows, :columns]

    (kernels, values), (kernel_sizes, spread) = transformed(np.positive), transformed(np.abs)
    shift = 0 if bias is None else finite_size(bias).reshape(-1, 1, 1)
    size = gathered(kernel_sizes @ spread) + shift
    summed = gathered(
        depth * abs(kernels @ values) + _WALK * depth**0.5 * (abs(kernels) @ abs(values))
    )
    unit = rounding.unit if rounding.precision is None else 2.0**-7
    underflow = rounding.tiny * abs(result).sum(1).max() * (depth + spread.max(initial=0) * depth)
    error = (_TRANSFORM_ROUNDINGS * rounding.unit + 2 * unit) * size
    error = 2 * (error + rounding.unit * (summed + depth * shift)) + 9 * underflow
    peak = max(size.max(initial=0), spread.max(initial=0))
    return restored(error if peak < rounding.largest else error + np.inf, plan.data_format)


def _kernel(
    engine: Engine, out: Array, x: Array, w: Array, bias: Any, tile: int, **args: Any
) -> None:
    plan, x, w = arranged_operands(x, w, args)
    window = plan.geometry.window
    engine.convolve_winograd(plan.data(out), x, w, family.flat_bias(bias), window, tile)


def _flops(x: Array, w: Array, bias: Any, tile: int, **args: Any) -> int:
    """The multiply-adds that the method needs: one for each cell of a padded tile."""
    return plan_convolution(x.shape, w.shape, **args).flops * (tile + 2) ** 2 // (9 * tile**2)


_ARGS = convolution_args(2)


@op(
    inputs={"x": FLOAT, "w": FLOAT, "bias": FLOAT.optional},
    args={
        **{name: _ARGS[name] for name in ("padding", "data_format", "weight_format")},
        "tile": Int(4, samples=(2,)),
    },
    infer=_infer,
    bound=_bound,
    unspecified={
        "an infinity or NaN, which spreads over whole tiles": Corner(
            lambda x, w, bias, **args: not (np.isfinite(x).all() and np.isfinite(w).all()),
            lambda got, *_, **__: ~np.isfinite(got),
        )
    },
    kernel=_kernel,
    domain=partial(convolution_domain, kernel=(3, 3)),
    flops=_flops,
)
def conv2d_winograd(x: Array, w: Array, bias: Array | None, tile: int, **args: Any) -> Array:
    """`conv2d` with a 3x3 kernel at stride 1, held to the wider bound of Winograd's method.

    Outputs are made in squares of side `tile`, counted from the first, and an input's rounding
    error reaches all of a square. A side of 2 is the more accurate, and 4 the faster.
    """
    return convolution(x, w, bias, **args)
