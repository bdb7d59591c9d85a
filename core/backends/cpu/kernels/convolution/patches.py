"""Windows that tile the image, as those of 1x1 do. Their cells are a matrix, in some order."""

from math import prod

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.cpu.kernels.copying import copy
from nd4py.core.backends.cpu.kernels.gemm import gemm
from nd4py.core.backends.cpu.kernels.operands import CHANNELS, PIXELS, is_dense, reshaped
from nd4py.core.backends.engine import Window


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
    # Taking the terms in the order in which they are stored makes the weights a matrix as they lie.
    order = sorted(range(w.ndim - 2), key=lambda axis: -abs(w.strides[2 + axis]))
    terms = depth * prod(window.kernel)
    weights = reshaped(w.transpose(0, 1, *(2 + axis for axis in order)), (groups, filters, terms))
    cells = _cells(x, groups, space, window.kernel, order)
    matrices = len(x), groups, terms, prod(space)
    if is_dense(out, PIXELS) and not is_dense(out, CHANNELS):
        patches = reshaped(cells, matrices)
    else:
        by_pixel = cells.transpose(0, 1, *range(-len(space), 0), *range(2, 2 + len(order)))
        patches = reshaped(by_pixel, (*matrices[:2], prod(space), terms)).mT
    planes = out.reshape(len(x), groups, filters, -1)
    if bias is not None:
        copy(planes, bias.reshape(groups, filters, 1))
    gemm(planes, weights, patches, 1, bias is not None)


def _cells(x: Array, groups: int, space: Shape, kernel: Shape, order: list[int]) -> Array:
    """A view: `[image, group, *terms, *space]`, with the axes `(channel, *kernel)` in `order`."""
    pairs = list(zip(space, kernel, strict=True))
    covered = x[(..., *(slice(count * size) for count, size in pairs))]
    split = covered.reshape(len(x), groups, -1, *(size for pair in pairs for size in pair))
    return split.transpose(0, 1, *(2 + 2 * axis for axis in order), *range(3, split.ndim, 2))
