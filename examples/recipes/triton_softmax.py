"""A softmax in Triton that loops over each row, with its backward pass."""

import torch
import triton
import triton.language as tl


def reference(x):
    return x.softmax(-1)


def inputs(dtype, rows=3, width=300):
    return (torch.randn(rows, width, dtype=dtype),)


@triton.jit
def forward_rows(x, y, width, BLOCK: tl.constexpr = 256):
    row, top, total = tl.program_id(0) * width, -3.4028234e38, 0.0
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tile = tl.load(x + row + at, at < width, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(tile))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(tile - higher))
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tile = tl.load(x + row + at, at < width).to(tl.float32)
        tl.store(y + row + at, tl.exp(tile - top) / total, at < width)


@triton.jit
def backward_rows(y, dy, dx, width, BLOCK: tl.constexpr = 256):
    row, dot = tl.program_id(0) * width, 0.0
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        shares = tl.load(y + row + at, at < width, 0).to(tl.float32)
        dot += tl.sum(shares * tl.load(dy + row + at, at < width, 0))
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        pulled = tl.load(dy + row + at, at < width).to(tl.float32) - dot
        tl.store(dx + row + at, tl.load(y + row + at, at < width) * pulled, at < width)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.new_empty(x.shape)
        forward_rows[(len(x),)](x.contiguous(), y, x.shape[1])
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        dx = torch.empty_like(y)
        backward_rows[(len(y),)](y, dy.contiguous(), dx, y.shape[1])
        return dx
