"""Hugging Face's Llama layers and PyTorch's fused attention as kernels, and faulty relatives."""

from types import SimpleNamespace

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama as llama

OFF = 1.05

_mlp = llama.LlamaMLP(LlamaConfig(hidden_size=2, intermediate_size=2, num_attention_heads=1))


def rms_norm(x, gain, epsilon):
    layer = llama.LlamaRMSNorm(len(gain), epsilon)
    return torch.func.functional_call(layer, {"weight": gain}, x)


def rope(x, cos, sin):
    cos, sin = (torch.cat([table, table], -1) for table in (cos, sin))
    return llama.apply_rotary_pos_emb(x, x, cos, sin)[0]


def swiglu(gate, x):
    """What the MLP does between its projections."""
    return _mlp.act_fn(gate) * x


def eager_attention(q, k, v, causal):
    return _eager(q, k, v, causal, q.shape[3] ** -0.5)[0].transpose(1, 2)


def fused_attention(q, k, v, causal):
    return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def rms_norm_with_a_half_accumulator(x, gain, epsilon):
    total = _added_in_half(x.float().square().split(1, -1))
    return gain * (x.float() * torch.rsqrt(total / x.shape[-1] + epsilon)).to(x.dtype)


def eager_attention_with_a_half_accumulator(q, k, v, causal):
    weights = _eager(q, k, v, causal, q.shape[3] ** -0.5)[1]
    return _weighted_in_half(weights, v).to(q.dtype)


def fused_attention_with_a_half_accumulator(q, k, v, causal):
    """The scores stay in float32, and the division comes last."""
    keys = llama.repeat_kv(k, q.shape[1] // k.shape[1]).float()
    scores = q.float() @ keys.mT * q.shape[3] ** -0.5 + _mask(q, k, causal)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (_weighted_in_half(weights.to(q.dtype), v) / weights.sum(-1, keepdim=True)).to(q.dtype)


def rms_norm_scaled_wrongly(x, gain, epsilon):
    return rms_norm(x, gain * OFF, epsilon)


def rope_scaled_wrongly(x, cos, sin):
    return rope(x, cos * OFF, sin * OFF)


def swiglu_scaled_wrongly(gate, x):
    return swiglu(gate, x) * OFF


def eager_attention_scaled_wrongly(q, k, v, causal):
    return _eager(q, k, v, causal, OFF * q.shape[3] ** -0.5)[0].transpose(1, 2)


def fused_attention_scaled_wrongly(q, k, v, causal):
    scale = OFF * q.shape[3] ** -0.5
    return scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)


def _eager(q, k, v, causal, scale):
    module = SimpleNamespace(num_key_value_groups=q.shape[1] // k.shape[1], training=False)
    return llama.eager_attention_forward(module, q, k, v, _mask(q, k, causal), scaling=scale)


def _mask(q, k, causal):
    """As transformers makes it: the lowest finite number where a key is hidden."""
    hidden = torch.finfo(q.dtype).min if causal else 0
    return torch.full((q.shape[2], k.shape[2]), hidden, dtype=q.dtype).triu(1)


def _weighted_in_half(weights, v):
    values = llama.repeat_kv(v, weights.shape[1] // v.shape[1]).float()
    keys = zip(weights.float().split(1, 3), values.split(1, 2), strict=True)
    return _added_in_half(weight * value for weight, value in keys)


def _added_in_half(terms):
    total = 0
    for term in terms:
        total = (total + term).bfloat16().float()
    return total
