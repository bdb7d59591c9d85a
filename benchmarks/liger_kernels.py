"""Four of Liger Kernel's ops: the eager code, a maker, and the glue that each needs."""

import torch
import torch.nn.functional as F
import triton.language as tl
from liger_kernel.ops import rms_norm as liger_norms
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

from nd4py.runner.testing import keep

# Liger saves memory by writing over its inputs, so the glue hands it copies. `clone` keeps the
# strides of a dense tensor.


def rms_norm(x, gain, eps):
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def rms_norm_inputs(dtype, rows=3, width=48, eps=(1e-6, 1e-5)):
    return torch.randn(rows, width, dtype=dtype), torch.randn(width, dtype=dtype), eps


liger_norms.rsqrt = lambda x: tl.rsqrt(x)  # the interpreter lacks libdevice


def liger_rms_norm(x, gain, eps):
    return liger_norms.LigerRMSNormFunction.apply(x, gain, eps, 0.0, "llama", False)


def swiglu(gate, up):
    return F.silu(gate) * up


def swiglu_inputs(dtype, rows=3, width=48):
    return torch.randn(rows, width, dtype=dtype), torch.randn(rows, width, dtype=dtype)


def liger_swiglu(gate, up):
    return LigerSiLUMulFunction.apply(gate.clone(), up.clone())


def rope(q, k, cos, sin):
    def turned(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat((-second, first), -1) * sin[:, None]

    return turned(q), turned(k)


def rope_inputs(dtype, length=3, pairs=4, batch=(1, 2), kv_heads=(1, 3), group=(2, 1)):
    angles = (torch.arange(length)[:, None] * 1e4 ** -(torch.arange(pairs) / pairs)).repeat(1, 1, 2)
    q = torch.randn(batch, kv_heads * group, length, 2 * pairs, dtype=dtype)
    k = torch.randn(batch, kv_heads, length, 2 * pairs, dtype=dtype)
    return q, k, keep(angles.cos().to(dtype)), keep(angles.sin().to(dtype))


def liger_rope(q, k, cos, sin):
    q, k = LigerRopeFunction.apply(q.clone(), k.clone(), cos, sin)
    return q * 1, k * 1  # it writes over the upstream gradients too, and these are new ones


def cross_entropy(logits, labels):
    return F.cross_entropy(logits, labels)


def cross_entropy_inputs(dtype, tokens=3, words=50):
    labels = torch.randint(words, (tokens,))
    labels[1:][torch.rand(tokens - 1) < 0.25] = -100
    return torch.randn(tokens, words, dtype=dtype), labels


def liger_cross_entropy(logits, labels):
    return LigerCrossEntropyFunction.apply(logits.clone(), labels, None)[0]
