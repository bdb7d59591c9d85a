"""Windows that tile the image, as those of 1x1 do. Their cells are a matrix, in some order."""

from math import prod

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm import gemm
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, is_dense, reshaped
from nd4py.core.backends.cpu.tiling.plans import temporary
from nd4py.core.backends.engine import Window
from nd4py.core.backends.steps import part

_FEW_TERMS = 256  # Beside so few, the bias costs less as one more term than as a pass of its own.


def suits(out: Array, x: Array, window: Window) -> bool:
    sides = zip(*window, out.shape[2:], x.shape[2:], strict=True)
    tiles = all(
        kernel == stride and 1 in (kernel, dilation) and not before and count * kernel <= size
        for kernel, stride, dilation, before, count, size in sides
    )
    is_packed = (
        out.flags.c_contiguous or out.transpose(0, *range(2, out.ndim), 1).flags.c_contiguous
    )
    return tiles and is_packed and out.dtype == x.dtype


def convolve(out: Array, x: Array, w: Array, bias: Array | None, window: Window) -> None:
    """`w` is `[group, out, in, *kernel]`. It and `x` have the working dtype."""
    (groups, filters, depth), space = w.shape[:3], out.shape[2:]
    # The terms follow the memory of the weights, which are then a matrix as they lie. Or they
    # follow that of a larger `x`, where the terms of a patch will lie side by side.
    by_pixel = is_dense(out, CHANNELS)
    strides = x.strides[1:] if by_pixel and x.size > w.size else w.strides[2:]
    order = sorted(range(w.ndim - 2), key=lambda axis: -abs(strides[axis]))
    terms, by_terms = depth * prod(window.kernel), [2 + axis for axis in order]
    weights = reshaped(w.transpose(0, 1, *by_terms), (groups, filters, terms))
    cells = _cells(x, groups, space, window.kernel, order)
    planes = out.reshape(len(x), groups, filters, -1)
    is_a_term = bias is not None and depth < terms <= _FEW_TERMS
    batch, sides = (len(x), groups), (terms + is_a_term, prod(space))
    if terms == depth and (x.flags.c_contiguous or is_dense(x, CHANNELS)):
        patches = reshaped(cells, (*batch, *sides))
    else:
        patches = temporary((*batch, *(sides[::-1] if by_pixel else sides)), x.dtype)
        patches = patches.mT if by_pixel else patches
        copy(patches[:, :, :terms].reshape(cells.shape, copy=False), cells)
    if bias is not None and is_a_term:
        copy(patches[:, :, terms], 1)
        copy((longer := temporary((groups, filters, terms + 1), x.dtype))[..., :terms], weights)
        copy(longer[..., terms], bias.reshape(groups, filters))
        gemm(planes, longer, patches)
        return
    if bias is not None:
        copy(planes, bias.reshape(groups, filters, 1))
    gemm(planes, weights, patches, 1, bias is not None)


def _cells(x: Array, groups: int, space: Shape, kernel: Shape, order: list[int]) -> Array:
    """A view: `[image, group, *terms, *space]`, with the axes `(channel, *kernel)` in `order`."""
    pairs = list(zip(space, kernel, strict=True))
    covered = part(x, [slice(None)] * 2 + [slice(count * size) for count, size in pairs])
    split = covered.reshape(len(x), groups, -1, *(size for pair in pairs for size in pair))
    return split.transpose(0, 1, *(2 + 2 * axis for axis in order), *range(3, split.ndim, 2))
