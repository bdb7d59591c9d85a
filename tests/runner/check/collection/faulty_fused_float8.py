"""Faulty kernels for float8, against the eager code that they replace."""

import torch

from . import eager_float8 as eager
from .eager_float8 import E4M3, GROUP, LARGEST
from .fused import faulty


def _scaled(x):
    scale = eager.per_token(x)[1]
    return (x.float() / scale).clamp(-LARGEST, LARGEST), scale


@faulty(eager.plain_cast, "float32")
def plain_cast_goes_through_bfloat16(x):
    return x.bfloat16().to(torch.float8_e5m2)


@faulty(eager.plain_cast, "bfloat16")
def plain_cast_saturates_upward_only(x):
    return x.float().clamp(max=57344).to(torch.float8_e5m2)


@faulty(eager.per_token, "bfloat16")
def per_token_truncates(x):
    scaled, scale = _scaled(x)
    return (scaled.view(torch.int32) >> 20 << 20).view(torch.float32).to(E4M3), scale


@faulty(eager.per_token, "bfloat16")
def per_token_flushes_subnormals(x):
    scaled, scale = _scaled(x)
    return scaled.where(scaled.abs() >= 2**-6, 0).to(E4M3), scale


@faulty(eager.per_token, "float32")
def per_token_rounds_twice(x):
    scaled, scale = _scaled(x)
    return scaled.half().to(E4M3), scale


@faulty(eager.per_token, "bfloat16")
def per_token_stops_a_code_short(x):
    scaled, scale = _scaled(x)
    return scaled.clamp(-416, 416).to(E4M3), scale


@faulty(eager.per_group_by_powers_of_two, "bfloat16")
def per_group_rounds_its_scale_to_nearest(x):
    grouped = x.float().unflatten(-1, (-1, GROUP))
    scale = torch.exp2(torch.round(torch.log2(grouped.abs().amax(-1).clamp(min=1e-4) / LARGEST)))
    return (grouped / scale[..., None]).clamp(-LARGEST, LARGEST).to(E4M3).flatten(-2), scale


@faulty(eager.fake_quantised, "float32")
def fake_quantised_saturates_too_soon(x):
    codes = (x / 0.03).clamp(-224, 224).to(torch.float8_e4m3fnuz)
    return codes.float() * 0.03


@faulty(eager.scaled_linear, "bfloat16")
def scaled_linear_reads_fnuz_weights(x, w, x_scale, w_scale, dtype):
    weights = w.view(torch.float8_e4m3fnuz).float() * 2  # Right but for -0, and the NaNs.
    return (x.float() @ weights.T * x_scale * w_scale.T).to(getattr(torch, dtype))
