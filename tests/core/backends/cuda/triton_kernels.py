"""Triton kernels that its interpreter gets wrong by itself, or cannot run."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


def _mapping(function, dtype=None):
    @triton.jit
    def program(x, out, size, scale, function: tl.constexpr):
        for start in range(0, size, 64):
            at = start + tl.arange(0, 64)
            tl.store(out + at, function(tl.load(x + at, at < size), scale), at < size)

    def kernel(x):
        out = torch.empty(x.shape, dtype=dtype or x.dtype)
        program[(1,)](x, out, x.numel(), 1.0, function)
        return out

    return kernel


@triton.jit
def _square(x, scale):
    return x * x


@triton.jit
def _relu(x, scale):
    return tl.where(x > 0, x, 0.0) * scale.to(x.dtype)


@triton.jit
def _same(x, scale):
    return x


@triton.jit
def _tanh(x, scale):
    return libdevice.tanh(x)


@triton.jit
def _product(a, b, out):
    at = 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@triton.jit
def _add_atomically(x, out):
    tl.atomic_add(out + tl.arange(0, 16), tl.load(x + tl.arange(0, 16)))


square, relu, tanh = map(_mapping, (_square, _relu, _tanh))
to_bfloat16 = _mapping(_same, torch.bfloat16)


def matmul(a, b, out):
    _product[(1,)](a, b, out)


def identity_by_atomics(x, out):
    _add_atomically[(1,)](x, out.zero_())
