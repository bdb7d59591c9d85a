"""The convolution engines. Each picks a kernel by the number of channels and how they lie.

With few output channels a vector holds neighbouring pixels (`planar`). With many it holds the
channels of one pixel, and the convolution is a matrix product (`gathered`).
"""

from nd4py.core.arrays.dtypes import working_dtype
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.convolution import (
    depthwise,
    gathered,
    patches,
    planar,
    winograd,
)
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.operands import PIXELS, is_dense, readable
from nd4py.core.backends.cpu.kernels.windows import channelwise
from nd4py.core.backends.cpu.kernels.windows.cuts import phases
from nd4py.core.backends.cpu.tiling.plans import temporary
from nd4py.core.backends.engine import Window

_FEW_FILTERS = 8  # So few would leave most lanes of a matrix product's tile empty.
_FEW_CHANNELS = 4  # Sums this short do not repay a channels-last copy.
# With fewer outputs than this, transforming the weights for large tiles costs more than it saves.
_LEAST_FOR_LARGE_TILES = 128


def convolve(
    out: Array, x: Array, w: Array, bias: Array | None, window: Window, groups: int = 1
) -> None:
    _convolve_groups(out, _working(x), _by_group(_working(w), groups), bias, window)


def convolve_winograd(
    out: Array, x: Array, w: Array, bias: Array | None, window: Window, tile: int
) -> None:
    """A 3x3 kernel at stride 1. Small problems take a way that is both faster and more accurate."""
    if x.size and min(w.shape[:2]) >= simd.lanes_of(x.dtype):
        tile = tile if out.size >= _LEAST_FOR_LARGE_TILES * len(w) else 2
        winograd.convolve(out, _working(x), w, _dense_bias(bias, out), window, tile)
    else:
        convolve(out, x, w, bias, window)


def convolve_input_grad(
    grad_x: Array, grad: Array, w: Array, window: Window, groups: int = 1
) -> None:
    adjoint, grad = _by_group(_working(w), groups).swapaxes(1, 2), _working(grad)
    for phase in phases(window, grad_x.shape[2:]):
        if phase.window:
            _convolve_groups(grad_x[phase.inputs], grad, adjoint[phase.taps], None, phase.window)
        else:
            copy(grad_x[phase.inputs], 0)


def convolve_weight_grad(
    grad_w: Array, x: Array, grad: Array, window: Window, groups: int = 1
) -> None:
    if not (x.size and grad.size):
        copy(grad_w, 0)
    else:
        kernel = planar if len(grad_w) // groups <= _FEW_FILTERS else gathered
        kernel.weight_grad(_by_group(grad_w, groups), _working(x), grad, window)


def _working(array: Array) -> Array:
    return readable(array, working_dtype(array.dtype))


def _by_group(w: Array, groups: int) -> Array:
    """A view: `[group, out, in, *kernel]`."""
    return w[None] if groups == 1 else w.reshape(groups, len(w) // groups, *w.shape[1:])


def _dense_bias(bias: Array | None, out: Array) -> Array:
    dtype = working_dtype(out.dtype)
    if bias is not None:
        return readable(bias, dtype, 0)
    copy(zeros := temporary(out.shape[1:2], dtype), 0)
    return zeros


def _convolve_groups(out: Array, x: Array, w: Array, bias: Array | None, window: Window) -> None:
    if not (x.size and out.size):
        copy(out, 0 if bias is None else bias.reshape(-1, *(1 for _ in window.kernel)))
        return
    _, filters, depth = w.shape[:3]
    if filters > _FEW_FILTERS and patches.suits(out, x, window):
        patches.convolve(out, x, w, bias, window)
        return
    has_long_rows = is_dense(out, PIXELS) and out.shape[-1] >= simd.lanes_of(x.dtype)
    if filters == depth == 1 and channelwise.suits(out, x.dtype):
        kernel = depthwise.convolve
    elif filters <= _FEW_FILTERS or (depth <= _FEW_CHANNELS and has_long_rows):
        kernel = planar.convolve
    else:
        kernel = gathered.convolve
    kernel(out, x, w, _dense_bias(bias, out), window)
