"""Eager PyTorch code as it stands in models, each piece with the maker of one valid call."""

import torch
import torch.nn.functional as F
from torch import nn

from nd4py.runner.testing import keep

from .fused import called_with

IGNORED = -100
GROUP = 32
"""Weights that share a scale."""


def normal(dtype, *shape, scale=1.0):
    return (torch.randn(shape) * scale).to(dtype)


def weights(dtype, *shape):
    return normal(dtype, *shape, scale=shape[-1] ** -0.5)


def one_matrix(dtype, rows=4, width=96):
    return (normal(dtype, rows, width),)


def two_matrices(dtype, rows=4, width=96):
    return normal(dtype, rows, width), normal(dtype, rows, width)


def rows_and_gain(dtype, rows=4, width=96, eps=(1e-6, 1e-5)):
    return normal(dtype, rows, width), normal(dtype, width), eps


def rows_gain_and_bias(dtype, rows=4, width=96):
    return normal(dtype, rows, width), normal(dtype, width), normal(dtype, width)


def rows_and_residual(dtype, rows=4, width=96, eps=(1e-6, 1e-5)):
    return *two_matrices(dtype, rows, width), normal(dtype, width), eps


@called_with(rows_and_gain)
def rms_norm(x, gain, eps):
    wide = x.to(torch.float32)
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    return gain * wide.to(x.dtype)


@called_with(rows_and_residual, max_size=None)
def add_and_norm(x, residual, gain, eps):
    residual = x + residual
    return rms_norm(residual, gain, eps), residual


@called_with(rows_gain_and_bias, max_size=5000)
def layer_norm(x, gain, bias):
    return F.layer_norm(x, x.shape[-1:], gain, bias)


@called_with(two_matrices)
def swiglu(gate, up):
    return F.silu(gate) * up


def rows_and_bias(dtype, batch=2, rows=3, width=48):
    return normal(dtype, batch, rows, width), normal(dtype, width)


@called_with(rows_and_bias)
def bias_gelu(x, bias):
    return F.gelu(x + bias)


def mlp_inputs(dtype, tokens=4, width=32, hidden=96):
    gate, up = weights(dtype, hidden, width), weights(dtype, hidden, width)
    return normal(dtype, tokens, width), gate, up, weights(dtype, width, hidden)


@called_with(mlp_inputs, max_size=100)
def gated_mlp(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def paged_inputs(dtype, batch=2, longest=40, kv_heads=(2, 1), group=(1, 4), page=(16, 8)):
    lengths = torch.randint(1, longest + 1, (batch,), dtype=torch.int32)
    lengths[0] = longest
    each = -(-longest // page)
    table = torch.randperm(batch * each).reshape(batch, each).int()
    keys, values = (normal(dtype, batch * each, page, kv_heads, 16) for _ in range(2))
    return normal(dtype, batch, kv_heads * group, 16), keys, values, table, lengths


@called_with(paged_inputs)
def paged_decode(q, keys, values, table, lengths):
    group, outputs = q.shape[1] // keys.shape[2], []
    for query, pages, length in zip(q, table.long(), lengths.tolist(), strict=True):
        k = keys[pages].flatten(0, 1)[:length].repeat_interleave(group, 1)
        v = values[pages].flatten(0, 1)[:length].repeat_interleave(group, 1)
        scores = torch.einsum("hd,thd->ht", query, k) * q.shape[-1] ** -0.5
        outputs.append(torch.einsum("ht,thd->hd", scores.float().softmax(-1).to(q.dtype), v))
    return torch.stack(outputs)


def packed_inputs(dtype, sequences=3, longest=20, heads=(2, 1), causal=(True, False)):
    lengths = torch.randint(1, longest + 1, (sequences,))
    lengths[-1] = longest
    offsets = F.pad(lengths.cumsum(0), (1, 0)).int()
    return *(normal(dtype, int(offsets[-1]), heads, 16) for _ in range(3)), offsets, causal


@called_with(packed_inputs, max_size=80)
def packed_attention(q, k, v, offsets, causal):
    out = torch.empty_like(q)
    for start, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        heads = (one[start:end].transpose(0, 1) for one in (q, k, v))
        out[start:end] = F.scaled_dot_product_attention(*heads, is_causal=causal).transpose(0, 1)
    return out


def local_inputs(dtype, length=24, window=8, heads=(2, 1), cap=(30.0, 50.0)):
    return *(normal(dtype, heads, length, 16) for _ in range(3)), window, cap


@called_with(local_inputs)
def local_attention(q, k, v, window, cap):
    scores = torch.tanh(q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5 / cap) * cap
    seen = torch.ones(scores.shape[-2:], dtype=torch.bool).tril().triu(1 - window)
    scores = scores.masked_fill(~seen, float("-inf"))
    return F.softmax(scores, -1, dtype=torch.float32).to(q.dtype) @ v


def head_inputs(dtype, queries=12, keys=20, depth=(16, 8, 40)):
    return normal(dtype, queries, depth), normal(dtype, keys, depth), normal(dtype, keys, depth)


@called_with(head_inputs, max_size=70)
def attention(q, k, v):
    return torch.softmax(q @ k.T * q.shape[-1] ** -0.5, -1) @ v


def partial_results(dtype, tokens=6, depth=16):
    first, second = (normal(torch.float32, tokens, scale=3) for _ in range(2))
    return normal(dtype, tokens, depth), first, normal(dtype, tokens, depth), second


@called_with(partial_results)
def merge_states(first, first_lse, second, second_lse):
    lse = torch.logaddexp(first_lse, second_lse)
    merged = first * (first_lse - lse).exp()[:, None] + second * (second_lse - lse).exp()[:, None]
    return merged.to(first.dtype), lse


def rotary_inputs(dtype, batch=2, length=6, heads=2, pairs=8):
    angles = torch.arange(length)[:, None] * 1e4 ** -(torch.arange(pairs) / pairs)
    tables = (keep(one.to(dtype)) for one in (angles.cos(), angles.sin()))
    return normal(dtype, batch, length, heads * 2 * pairs), *tables


@called_with(rotary_inputs)
def split_and_rotate(x, cos, sin):
    heads = x.unflatten(-1, (-1, 2 * cos.shape[1])).transpose(1, 2)
    first, second = heads.chunk(2, -1)
    turned = torch.cat((-second, first), -1)
    return heads * cos.repeat(1, 2) + turned * sin.repeat(1, 2)


def image_inputs(dtype, down=2, across=3, channels=4, side=(4, 7), shift=(2, 0)):
    return normal(dtype, down * side, across * side, channels), side, shift


@called_with(image_inputs)
def shifted_windows(x, side, shift):
    height, width, channels = x.shape
    x = torch.roll(x, (-shift, -shift), (0, 1))
    x = x.reshape(height // side, side, width // side, side, channels)
    return x.permute(0, 2, 1, 3, 4).contiguous().view(-1, side * side, channels)


def router_logits(dtype, tokens=6, experts=(8, 60, 160), k=(2, 1, 6)):
    return normal(dtype, tokens, experts), k


@called_with(router_logits)
def route(logits, k):
    shares, experts = torch.topk(F.softmax(logits, -1, dtype=torch.float32), k)
    shares /= shares.sum(-1, keepdim=True)
    return shares.to(logits.dtype), experts


def expert_inputs(dtype, tokens=8, width=16, experts=(4, 8), k=(2, 1)):
    logits = normal(dtype, tokens, experts)
    return normal(dtype, tokens, width), logits, weights(dtype, experts, width, width), k


@called_with(expert_inputs, max_size=70)
def mixture(x, logits, experts, k):
    best, chosen = logits.topk(k)
    shares, out = best.softmax(-1), torch.zeros_like(x)
    for number, matrix in enumerate(experts):
        tokens, slots = torch.where(chosen == number)
        if len(tokens):
            out.index_add_(0, tokens, F.linear(x[tokens], matrix) * shares[tokens, slots, None])
    return out


def scan_inputs(dtype, length=20, channels=6):
    decay = keep(torch.rand(length, channels).mul(0.3).add(0.69).to(dtype))
    return decay, normal(dtype, length, channels)


@called_with(scan_inputs)
def decaying_scan(decay, x):
    state, states = torch.zeros(x.shape[1]), []
    for step in range(len(x)):
        state = decay[step].float() * state + x[step].float()
        states.append(state)
    return torch.stack(states).to(x.dtype)


def filter_inputs(dtype, channels=4, length=20, taps=(4, 2, 3)):
    return normal(dtype, channels, length), normal(dtype, channels, taps), normal(dtype, channels)


@called_with(filter_inputs)
def causal_conv(x, taps, bias):
    full = F.conv1d(x[None], taps[:, None], bias, padding=taps.shape[1] - 1, groups=len(x))
    return F.silu(full[0, :, : x.shape[1]])


def loss_inputs(dtype, tokens=8, width=16, words=50, smoothing=(0.0, 0.1)):
    labels = torch.randint(words, (tokens,))
    labels[1:][torch.rand(tokens - 1) < 0.25] = IGNORED
    return normal(dtype, tokens, width), weights(dtype, words, width), labels, smoothing


@called_with(loss_inputs, max_size=70)
def projected_loss(x, head, labels, smoothing):
    return F.cross_entropy(F.linear(x, head).float(), labels, label_smoothing=smoothing)


def scored_words(dtype, tokens=5, words=200, temperature=(1.0, 0.7)):
    return normal(dtype, tokens, words, scale=3), torch.randint(words, (tokens,)), temperature


@called_with(scored_words, max_size=5000)
def chosen_log_probs(logits, chosen, temperature):
    return (logits.float() / temperature).log_softmax(-1).gather(1, chosen[:, None]).squeeze(1)


def sampling_inputs(dtype, tokens=3, words=100, least=(0.1, 0.02)):
    return normal(dtype, tokens, words, scale=2), least


@called_with(sampling_inputs)
def min_p_filter(logits, least):
    probs = logits.float().softmax(-1)
    return logits.masked_fill(probs < least * probs.amax(-1, keepdim=True), float("-inf"))


@called_with(one_matrix, finite=True)
def quantize_rows(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


def packed_weights(dtype, tokens=3, outputs=8, groups=2):
    codes = torch.randint(256, (outputs, groups * GROUP // 2), dtype=torch.uint8)
    scales = (torch.rand(outputs, groups) * 0.1 + 0.01).to(dtype)
    return normal(dtype, tokens, groups * GROUP), codes, keep(scales)


@called_with(packed_weights)
def int4_linear(x, codes, scales):
    levels = torch.stack((codes & 15, codes >> 4), -1).flatten(1).to(x.dtype) - 8
    return x @ (levels * scales.repeat_interleave(GROUP, 1)).T


def gradients_and_limit(dtype, rows=4, width=24, limit=(1.0, 100.0)):
    return normal(dtype, rows, width), normal(dtype, width), limit


@called_with(gradients_and_limit)
def clip_together(first, second, limit):
    norm = torch.cat((first.flatten(), second)).float().norm()
    if norm > limit:
        return (first * (limit / norm)).to(first.dtype), (second * (limit / norm)).to(first.dtype)
    return first.clone(), second.clone()


def optimizer_state(dtype, size=100, step=3, decay=(0.01, 0.0)):
    mean, square = torch.randn(size) * 0.1, keep(torch.rand(size) * 0.01)
    return normal(dtype, size), normal(dtype, size), mean, square, step, decay


@called_with(optimizer_state)
def adamw(weight, grad, mean, square, step, decay):
    master, grad, mean, square = weight.float().clone(), grad.float(), mean.clone(), square.clone()
    master.mul_(1 - 0.01 * decay)
    mean.lerp_(grad, 0.1)
    square.mul_(0.99).addcmul_(grad, grad, value=0.01)
    divisor = (square.sqrt() / (1 - 0.99**step) ** 0.5).add_(1e-8)
    master.addcdiv_(mean, divisor, value=-0.01 / (1 - 0.9**step))
    return master.to(weight.dtype), mean, square


def lookup_inputs(dtype, words=30, width=8, tokens=6):
    return normal(dtype, words, width), torch.randperm(max(words, tokens))[:tokens] % words


@called_with(lookup_inputs)
def scaled_embedding(table, words):
    return F.embedding(words, table) * table.shape[1] ** 0.5


def pictures(dtype, batch=2, height=8, width=8):
    return (normal(dtype, batch, 3, height, width),)


@called_with(pictures, max_size=40)
class ConvBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6, eps=1e-3)
        for statistic in (self.norm.running_mean, self.norm.running_var, *self.norm.parameters()):
            nn.init.uniform_(statistic, 0.5, 1.5)

    def forward(self, x):
        return F.relu(self.norm(self.conv(x)), inplace=True)


def norm_and_projection_inputs(dtype, rows=5, width=32, outputs=7):
    return normal(dtype, rows, width), normal(dtype, width), normal(dtype, outputs, width)


@called_with(norm_and_projection_inputs, max_size=150)
def norm_and_projection(x, gain, weight):
    return F.linear(rms_norm(x, gain, 1e-6), weight)


@called_with(two_matrices, max_size=150)
def distillation(student, teacher):
    logs = (F.log_softmax(one.float() / 2, -1) for one in (student, teacher))
    return F.kl_div(*logs, log_target=True, reduction="batchmean")
