"""RMS norm in Triton, with one program for each row: in one block, and in a loop over tiles."""

import triton
import triton.language as tl


@triton.jit
def rms_norm_rows(
    x, gain, out, width, x_row, x_column, out_row, out_column, epsilon, BLOCK: tl.constexpr
):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < width
    values = tl.load(x + row * x_row + columns * x_column, inside, 0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(values * values) / width + epsilon)
    scaled = values * scale * tl.load(gain + columns, inside).to(tl.float32)
    tl.store(out + row * out_row + columns * out_column, scaled, inside)


def rms_norm(x, gain, out, epsilon):
    """nd4py calls this with tensors on the GPU, and waits for the GPU itself."""
    rows, width = x.shape
    block = triton.next_power_of_2(width)
    strides = *x.stride(), *out.stride()
    rms_norm_rows[(rows,)](x, gain.contiguous(), out, width, *strides, epsilon, BLOCK=block)


@triton.jit
def rms_norm_tiles(x, gain, out, width, epsilon, BLOCK: tl.constexpr):
    first, squares = tl.program_id(0) * width, tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + first + at, at < width, 0).to(tl.float32)
        squares += values * values
    scale = 1 / tl.sqrt(tl.sum(squares) / width + epsilon)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        normed = (tl.load(x + first + at, at < width) * scale).to(out.dtype.element_ty)
        tl.store(out + first + at, normed * tl.load(gain + at, at < width), at < width)


def rms_norm_in_a_loop(x, gain, epsilon):
    """For rows of any width. As models do, it applies the gain in the input's own dtype."""
    out = x.new_empty(x.shape)
    rms_norm_tiles[(len(x),)](x.contiguous(), gain.contiguous(), out, x.shape[1], epsilon, 256)
    return out
