"""Eager PyTorch code that quantises to float8, or computes on it, with the makers of its calls."""

import torch

from .eager import normal, one_matrix
from .fused import called_with

E4M3, LARGEST, GROUP = torch.float8_e4m3fn, 448.0, 32


@called_with(one_matrix)
def plain_cast(x):
    return x.to(torch.float8_e5m2)


@called_with(one_matrix)
def per_token(x):
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-4) / LARGEST
    return (x.float() / scale).clamp(-LARGEST, LARGEST).to(E4M3), scale


def groups(dtype, rows=4, count=3):
    return (normal(dtype, rows, count * GROUP),)


@called_with(groups, max_size=20)
def per_group_by_powers_of_two(x):
    grouped = x.float().unflatten(-1, (-1, GROUP))
    scale = torch.exp2(torch.ceil(torch.log2(grouped.abs().amax(-1).clamp(min=1e-4) / LARGEST)))
    return (grouped / scale[..., None]).to(E4M3).flatten(-2), scale


@called_with(one_matrix)
def fake_quantised(x):
    """With a static scale, and no clamp."""
    return ((x.float() / 0.03).to(torch.float8_e4m3fnuz).float() * 0.03).to(x.dtype)


def quantised_layer(dtype, tokens=5, depth=48, outputs=16):
    (x, x_scale), (w, w_scale) = (per_token(normal(dtype, n, depth)) for n in (tokens, outputs))
    return x, w, x_scale, w_scale, str(dtype).removeprefix("torch.")


@called_with(quantised_layer)
def scaled_linear(x, w, x_scale, w_scale, dtype):
    scales = x_scale.contiguous(), w_scale.T.contiguous()
    return torch._scaled_mm(x, w.T, *scales, out_dtype=getattr(torch, dtype))
