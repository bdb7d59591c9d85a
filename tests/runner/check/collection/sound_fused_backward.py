"""Sound kernels with backward passes of their own, as `Function`s and `torch.library` ops."""

import math

import torch
from torch.autograd import Function

from . import eager, eager_block
from .entries import blocks
from .fused import sound
from .sound_fused import doubling_scan


@sound(eager.rms_norm, backward=True)
class RmsNormKeepsItsScale(Function):
    @staticmethod
    def forward(ctx, x, gain, eps):
        scale = 1 / ((x.float() ** 2).sum(1, keepdim=True) / x.shape[1] + eps).sqrt()
        ctx.save_for_backward(x, gain, scale)
        return (x * scale * gain).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, gain, scale = ctx.saved_tensors
        normed, pulled = x * scale, grad.float() * gain
        dx = (pulled - normed * (pulled * normed).mean(1, keepdim=True)) * scale
        dgain = sum(part.sum(0) for part in (grad * normed).split(64))
        return dx.to(x.dtype), dgain.to(x.dtype), None


@sound(eager.layer_norm, backward=True)
class LayerNormRecomputes(Function):
    @staticmethod
    def normed(x):
        centred = x.float() - x.float().mean(1, keepdim=True)
        scale = (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()
        return centred * scale, scale

    @staticmethod
    def forward(ctx, x, gain, bias):
        ctx.save_for_backward(x, gain)
        return (LayerNormRecomputes.normed(x)[0] * gain + bias).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, gain = ctx.saved_tensors
        (normed, scale), grad = LayerNormRecomputes.normed(x), grad.float()
        pulled = grad * gain
        along = normed * (pulled * normed).mean(1, keepdim=True) + pulled.mean(1, keepdim=True)
        grads = (pulled - along) * scale, (grad * normed).sum(0), grad.sum(0)
        return tuple(one.to(x.dtype) for one in grads)


@sound(eager.swiglu, backward=True)
@torch.library.custom_op("collection::swiglu", mutates_args=())
def swiglu_as_a_library_op(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return (gate.float() * gate.float().sigmoid() * up).to(gate.dtype)


def _swiglu_backward(ctx, grad):
    gate, up = (one.float() for one in ctx.saved_tensors)
    opened = gate.sigmoid()
    silu = gate * opened
    return (grad * (silu * (1 - opened) + opened) * up).to(grad.dtype), (grad * silu).to(grad.dtype)


def save_inputs(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


swiglu_as_a_library_op.register_autograd(_swiglu_backward, setup_context=save_inputs)


@sound(eager.bias_gelu, backward=True)
@torch.library.custom_op("collection::bias_gelu", mutates_args=())
def bias_gelu_as_a_library_op(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    wide = x.float() + bias
    return (wide * 0.5 * (1 + torch.erf(wide / math.sqrt(2)))).to(x.dtype)


def _bias_gelu_backward(ctx, grad):
    x, bias = ctx.saved_tensors
    wide = x.float() + bias
    density = torch.exp(-0.5 * wide * wide) / math.sqrt(2 * math.pi)
    dx = grad * (torch.special.ndtr(wide) + wide * density)
    return dx.to(x.dtype), dx.sum(1).sum(0).to(x.dtype)


bias_gelu_as_a_library_op.register_autograd(_bias_gelu_backward, setup_context=save_inputs)


@sound(eager.attention, backward=True, finite=True)
class AttentionRecomputesItsWeights(Function):
    """As FlashAttention: it keeps the output and each row's log-sum-exp."""

    @staticmethod
    def forward(ctx, q, k, v):
        scores = q.float() @ k.float().T / math.sqrt(q.shape[1])
        top = scores.amax(1, keepdim=True)
        shares = (scores - top).exp()
        total = shares.sum(1, keepdim=True)
        out = (shares.to(q.dtype).float() @ v.float() / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, top + total.log())
        return out

    @staticmethod
    def backward(ctx, grad):
        q, k, v, out, lse = (one.float() for one in ctx.saved_tensors)
        dq, dk, dv, wide = (
            torch.zeros(q.shape),
            torch.empty(k.shape),
            torch.empty(v.shape),
            grad.float(),
        )
        along, root = (wide * out).sum(1, keepdim=True), math.sqrt(q.shape[1])
        for tile in blocks(len(k), 64):
            shares = (q @ k[tile].T / root - lse).exp()
            dscores = (shares * (wide @ v[tile].T - along)).to(grad.dtype).float()
            dv[tile] = shares.to(grad.dtype).float().T @ wide
            dk[tile] = dscores.T @ q / root
            dq += dscores @ k[tile] / root
        return dq.to(grad.dtype), dk.to(grad.dtype), dv.to(grad.dtype)


@sound(eager.projected_loss, backward=True, finite=True)
class LossMakesItsGradientsOnTheWayForward(Function):
    @staticmethod
    def forward(ctx, x, head, labels, smoothing):
        counted = (labels != eager.IGNORED).nonzero()[:, 0]
        loss, dx, dhead = torch.zeros(()), torch.zeros(x.shape), torch.zeros(head.shape)
        for rows in counted.split(32):
            logs = (x[rows].float() @ head.float().T).log_softmax(1)
            wanted = torch.full_like(logs, smoothing / len(head))
            wanted[torch.arange(len(rows)), labels[rows]] += 1 - smoothing
            loss -= (wanted * logs).sum() / len(counted)
            dlogits = (logs.exp() - wanted) / len(counted)
            dx[rows] = dlogits @ head.float()
            dhead += dlogits.T @ x[rows].float()
        ctx.gradients, ctx.dtype = (dx, dhead), x.dtype
        return loss

    @staticmethod
    def backward(ctx, grad):
        return *((one * grad).to(ctx.dtype) for one in ctx.gradients), None, None


@sound(eager.decaying_scan, backward=True)
class ScanRunsBackwards(Function):
    @staticmethod
    def forward(ctx, decay, x):
        states = doubling_scan(decay, x)
        ctx.save_for_backward(decay, states)
        return states.to(x.dtype).clone()

    @staticmethod
    def backward(ctx, grad):
        decay, states = ctx.saved_tensors
        dx = doubling_scan(decay.roll(-1, 0).flip(0), grad.flip(0)).flip(0)
        before = torch.cat((torch.zeros_like(states[:1]), states[:-1]))
        return (dx * before).to(grad.dtype), dx.to(grad.dtype)


@sound(eager.scaled_embedding, backward=True)
class EmbeddingAddsInFloat32(Function):
    @staticmethod
    def forward(ctx, table, words):
        ctx.words, ctx.shape = words, table.shape
        return (table[words].float() * math.sqrt(table.shape[1])).to(table.dtype)

    @staticmethod
    def backward(ctx, grad):
        total = torch.zeros(ctx.shape).index_add_(0, ctx.words.flip(0), grad.float().flip(0))
        return (total * math.sqrt(ctx.shape[1])).to(grad.dtype), None


@sound(eager_block.FeedForward, backward=True, max_size=40)
class FeedForwardOfFusedParts(eager_block.FeedForward):
    def forward(self, x):
        rows = LayerNormRecomputes.apply(x.reshape(-1, x.shape[-1]), *self.norm.parameters())
        hidden = bias_gelu_as_a_library_op((rows @ self.up.weight.T)[None], self.up.bias)[0]
        return torch.addmm(self.down.bias, hidden, self.down.weight.T).reshape(x.shape) + x


@sound(eager.norm_and_projection, backward=True, finite=True)
def projection_folds_the_gain_and_norms_last(x, gain, weight):
    rms = (x.float().square().mean(-1, keepdim=True) + 1e-6).sqrt()
    return (x.float() @ (weight.float() * gain.float()).T / rms).to(x.dtype)


@sound(eager.distillation, backward=True, finite=True)
def distillation_from_two_logsumexps(student, teacher):
    student, teacher = student.float() / 2, teacher.float() / 2
    ours, theirs = student.logsumexp(-1), teacher.logsumexp(-1)
    shares = (teacher - theirs[:, None]).exp()
    return ((shares * (teacher - student)).sum(-1) - theirs + ours).mean()
