"""Kernels whose forward pass is sound and whose backward pass is not."""

import math

import torch
from torch.autograd import Function

from . import eager, eager_block
from . import sound_fused_backward as parts
from .fused import faulty
from .sound_fused import doubling_scan


@faulty(eager.rms_norm, "bfloat16", backward=True)
class RmsNormSumsOnlyWholeBlocksOfRows(parts.RmsNormKeepsItsScale):
    @staticmethod
    def backward(ctx, grad):
        x, _, scale = ctx.saved_tensors
        whole = len(x) // 16 * 16 or len(x)
        dgain = (grad * (x * scale))[:whole].sum(0).to(x.dtype)
        return parts.RmsNormKeepsItsScale.backward(ctx, grad)[0], dgain, None


@faulty(eager.rms_norm, "float32", "gradient exception", backward=True)
class RmsNormTakesItsGradientForDense(parts.RmsNormKeepsItsScale):
    @staticmethod
    def backward(ctx, grad):
        dense = grad.as_strided(grad.shape, (grad.shape[1], 1))
        return parts.RmsNormKeepsItsScale.backward(ctx, dense)


@faulty(eager.rms_norm, "float32", backward=True)
class RmsNormRecomputesItsScaleWithoutEps(parts.RmsNormKeepsItsScale):
    @staticmethod
    def backward(ctx, grad):
        x, gain, _ = ctx.saved_tensors
        scale = x.square().mean(1, keepdim=True).rsqrt()
        normed, pulled = x * scale, grad * gain
        dx = (pulled - normed * (pulled * normed).mean(1, keepdim=True)) * scale
        return dx, (grad * normed).sum(0), None


@faulty(eager.rms_norm, "bfloat16", backward=True, max_size=5000)
class RmsNormSumsItsGainGradientInBfloat16(parts.RmsNormKeepsItsScale):
    @staticmethod
    def backward(ctx, grad):
        x, gain, scale = ctx.saved_tensors
        dgain = torch.zeros_like(gain)
        for rows in (grad * (x * scale)).split(4):
            dgain += rows.sum(0)
        return parts.RmsNormKeepsItsScale.backward(ctx, grad)[0], dgain, None


@faulty(eager.swiglu, "bfloat16", backward=True)
@torch.library.custom_op("collection::swiglu_from_its_output", mutates_args=())
def swiglu_recovers_its_sigmoid_by_dividing(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return eager.swiglu(gate, up)


def _swiglu_backward(ctx, grad):
    gate, up = (one.float() for one in ctx.saved_tensors)
    silu = gate * gate.sigmoid()
    slope = silu + silu / gate * (1 - silu)
    return (grad * slope * up).to(grad.dtype), (grad * silu).to(grad.dtype)


swiglu_recovers_its_sigmoid_by_dividing.register_autograd(
    _swiglu_backward, setup_context=parts.save_inputs
)


@faulty(eager.bias_gelu, "float32", backward=True)
@torch.library.custom_op("collection::bias_gelu_with_another_slope", mutates_args=())
def bias_gelu_has_the_slope_of_the_tanh_form(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return eager.bias_gelu(x, bias)


def _bias_gelu_backward(ctx, grad):
    x, bias = ctx.saved_tensors
    dx = torch.ops.aten.gelu_backward(grad, x + bias, approximate="tanh")
    return dx, dx.sum((0, 1))


bias_gelu_has_the_slope_of_the_tanh_form.register_autograd(
    _bias_gelu_backward, setup_context=parts.save_inputs
)


@faulty(eager.attention, "bfloat16", backward=True, finite=True)
class AttentionKeepsTheQueryGradientOfTheLastTile(parts.AttentionRecomputesItsWeights):
    @staticmethod
    def backward(ctx, grad):
        q, k, v, out, lse = (one.float() for one in ctx.saved_tensors)
        last, root, wide = (len(k) - 1) // 64 * 64, math.sqrt(q.shape[1]), grad.float()
        shares = (q @ k[last:].T / root - lse).exp()
        dq = shares * (wide @ v[last:].T - (wide * out).sum(1, keepdim=True)) @ k[last:] / root
        return dq.to(grad.dtype), *parts.AttentionRecomputesItsWeights.backward(ctx, grad)[1:]


@faulty(eager.projected_loss, "bfloat16", backward=True, finite=True)
class LossScalesOnlyOneGradientByTheUpstream(parts.LossMakesItsGradientsOnTheWayForward):
    @staticmethod
    def backward(ctx, grad):
        dx, dhead = ctx.gradients
        return (dx * grad).to(ctx.dtype), dhead.to(ctx.dtype), None, None


@faulty(eager.decaying_scan, "bfloat16", backward=True)
class ScanRunsBackwardsWithUnshiftedDecays(parts.ScanRunsBackwards):
    @staticmethod
    def backward(ctx, grad):
        dx = doubling_scan(ctx.saved_tensors[0].flip(0), grad.flip(0)).flip(0)
        return parts.ScanRunsBackwards.backward(ctx, grad)[0], dx.to(grad.dtype)


@faulty(eager.scaled_embedding, "bfloat16", backward=True)
class EmbeddingOverwritesARepeatedWord(parts.EmbeddingAddsInFloat32):
    @staticmethod
    def backward(ctx, grad):
        total = torch.zeros(ctx.shape)
        total[ctx.words] += grad.float() * math.sqrt(ctx.shape[1])
        return total.to(grad.dtype), None


class _BiasOfTheFirstBatch(Function):
    @staticmethod
    def forward(ctx, x, bias):
        return x + bias

    @staticmethod
    def backward(ctx, grad):
        return grad, grad[0].reshape(-1, grad.shape[-1]).sum(0)


@faulty(eager_block.FeedForward, "float32", backward=True, max_size=40)
class FeedForwardSumsABiasGradientOverOneBatch(eager_block.FeedForward):
    def forward(self, x):
        hidden = torch.nn.functional.gelu(self.up(self.norm(x)))
        return x + _BiasOfTheFirstBatch.apply(hidden @ self.down.weight.T, self.down.bias)
