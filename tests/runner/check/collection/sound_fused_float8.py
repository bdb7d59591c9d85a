"""Sound kernels for float8, by other formulas than their eager code."""

import torch

from . import eager_float8 as eager
from .eager_float8 import E4M3, GROUP, LARGEST
from .fused import sound


@sound(eager.plain_cast)
def plain_cast_saturates(x):
    return x.float().clamp(-57344, 57344).to(torch.float8_e5m2)


@sound(eager.per_token)
def per_token_by_the_reciprocal(x):
    peak = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-4)
    return (x.float() * (LARGEST / peak)).clamp(-LARGEST, LARGEST).to(E4M3), peak * (1 / LARGEST)


@sound(eager.per_group_by_powers_of_two)
def per_group_by_the_bits_of_the_scale(x):
    grouped = x.float().unflatten(-1, (-1, GROUP))
    least = grouped.abs().amax(-1).clamp(min=1e-4) * (1 / LARGEST)
    scale = ((least.view(torch.int32) + 0x7FFFFF) & 0x7F800000).view(torch.float32)
    return (grouped * (1 / scale)[..., None]).to(E4M3).flatten(-2), scale


@sound(eager.fake_quantised)
def fake_quantised_saturates(x):
    codes = (x.float() * (1 / 0.03)).clamp(-240, 240).to(torch.float8_e4m3fnuz)
    return (codes.float() * 0.03).to(x.dtype)


@sound(eager.scaled_linear)
def scaled_linear_scales_its_sums(x, w, x_scale, w_scale, dtype):
    return (x.float() @ w.float().T * x_scale * w_scale.T).to(getattr(torch, dtype))
