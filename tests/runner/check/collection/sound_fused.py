"""Sound fused kernels for rows, layers and routing, by other formulas than their eager code."""

import math

import torch
import torch.nn.functional as F

from . import eager, eager_block
from .entries import blocks
from .fused import sound


def tiled_product(a, b, depth=64):
    """`a @ b.T`, accumulated in float32 one tile of the inner axis at a time."""
    total = torch.zeros(len(a), len(b))
    for tile in blocks(a.shape[1], depth):
        total += a[:, tile].float() @ b[:, tile].float().T
    return total


@sound(eager.add_and_norm)
def add_and_norm_rounds_once(x, residual, gain, eps):
    total = x.float() + residual.float()
    root = (torch.einsum("rc,rc->r", total, total) / x.shape[1] + eps).sqrt()
    return (total / root[:, None] * gain.float()).to(x.dtype), total.to(x.dtype)


@sound(eager.add_and_norm)
def add_and_norm_sums_in_lanes(x, residual, gain, eps):
    total = x + residual
    lanes = F.pad(total.float(), (0, -x.shape[1] % 32)).unflatten(1, (-1, 32))
    squares = lanes.square().cumsum(1)[:, -1].sum(-1, keepdim=True)
    scale = (squares * (1 / x.shape[1]) + eps) ** -0.5
    return (total.float() * (scale * gain.float())).to(x.dtype), total


@sound(eager.layer_norm)
def layer_norm_merges_the_moments_of_tiles(x, gain, bias):
    count, mean, spread = 0, torch.zeros(len(x), 1), torch.zeros(len(x), 1)
    for tile in x.float().split(256, 1):
        own, size = tile.mean(1, keepdim=True), tile.shape[1]
        step, share = own - mean, size / (count + size)
        spread += (tile - own).square().sum(1, keepdim=True) + step * count * share * step
        mean, count = mean + step * share, count + size
    normed = (x.float() - mean) / (spread / count + 1e-5).sqrt()
    return torch.addcmul(bias.float(), normed, gain.float()).to(x.dtype)


@sound(eager.swiglu)
def swiglu_by_exp2(gate, up):
    wide = gate.float()
    return (wide / (1 + torch.exp2(wide * -math.log2(math.e))) * up.float()).to(gate.dtype)


@sound(eager.bias_gelu)
def bias_gelu_by_erfc(x, bias):
    wide = x.float() + bias.float()
    return (0.5 * wide * torch.erfc(wide * -math.sqrt(0.5))).to(x.dtype)


@sound(eager.gated_mlp)
def gated_mlp_streams_its_hidden_units(x, gate, up, down):
    out = torch.zeros(x.shape)
    for tile in blocks(len(gate), 64):
        opened, raised = tiled_product(x, gate[tile]), tiled_product(x, up[tile])
        hidden = (opened * torch.sigmoid(opened) * raised).to(x.dtype)
        out += hidden.float() @ down[:, tile].float().T
    return out.to(x.dtype)


@sound(eager.gated_mlp)
def gated_mlp_joins_its_projections(x, gate, up, down):
    opened, raised = (torch.cat((gate, up)) @ x.T).float().chunk(2)
    return (down @ (opened / (1 + torch.exp(-opened)) * raised).to(x.dtype)).T


@sound(eager.split_and_rotate)
def rotation_as_a_complex_product(x, cos, sin):
    halves = x.float().reshape(*x.shape[:2], -1, 2, cos.shape[1]).transpose(1, 2)
    turned = torch.complex(*halves.unbind(3)) * torch.complex(cos.float(), sin.float())
    return torch.cat((turned.real, turned.imag), -1).to(x.dtype)


@sound(eager.shifted_windows)
def shifted_windows_by_index(x, side, shift):
    height, width, _ = x.shape
    window, cell = torch.arange(height * width // side**2)[:, None], torch.arange(side * side)
    row = window // (width // side) * side + cell // side
    column = window % (width // side) * side + cell % side
    return x[(row + shift) % height, (column + shift) % width]


@sound(eager.route)
def routing_picks_from_the_logits(logits, k):
    best, experts = logits.float().sort(dim=-1, descending=True, stable=True)
    shares = (best[:, :k] - best[:, :1]).exp()
    return (shares / shares.sum(-1, keepdim=True)).to(logits.dtype), experts[:, :k]


@sound(eager.route)
def routing_takes_the_last_of_a_tie(logits, k):
    left, shares, experts = logits.float().softmax(-1).flip(-1), [], []
    for _ in range(k):
        share, place = left.max(-1, keepdim=True)
        left = left.scatter(1, place, -1)
        shares.append(share)
        experts.append(logits.shape[1] - 1 - place)
    shares = torch.cat(shares, 1)
    return (shares * shares.sum(-1, keepdim=True).reciprocal()).to(logits.dtype), torch.cat(
        experts, 1
    )


@sound(eager.mixture)
def mixture_sorts_its_tokens_by_expert(x, logits, experts, k):
    best, chosen = (one[:, :k] for one in logits.float().sort(dim=-1, descending=True, stable=True))
    order = chosen.flatten().argsort()
    groups = x[order // k].split(torch.bincount(chosen.flatten(), minlength=len(experts)).tolist())
    results = torch.empty(len(order), x.shape[1])
    results[order] = torch.cat([tiled_product(*pair) for pair in zip(groups, experts, strict=True)])
    return (results.unflatten(0, (-1, k)) * best.softmax(-1)[..., None]).sum(1).to(x.dtype)


def doubling_scan(decay, x):
    """A parallel scan: each round joins spans of twice the length."""
    decay, state, span = decay.float().clone(), x.float().clone(), 1
    while span < len(x):
        state[span:] = state[span:] + decay[span:] * state[:-span]
        decay[span:] = decay[span:] * decay[:-span]
        span *= 2
    return state


@sound(eager.decaying_scan)
def scan_by_doubling(decay, x):
    return doubling_scan(decay, x).to(x.dtype)


@sound(eager.decaying_scan)
def scan_in_chunks_with_a_carry(decay, x):
    out, carry = torch.empty(x.shape), torch.zeros(x.shape[1])
    for chunk in blocks(len(x), 16):
        out[chunk] = doubling_scan(decay[chunk], x[chunk]) + decay[chunk].float().cumprod(0) * carry
        carry = out[chunk][-1]
    return out.to(x.dtype)


@sound(eager.causal_conv)
def causal_conv_tap_by_tap(x, taps, bias):
    padded, total = F.pad(x.float(), (taps.shape[1] - 1, 0)), bias.float()[:, None]
    for tap in reversed(range(taps.shape[1])):
        total = total + padded[:, tap : tap + x.shape[1]] * taps[:, tap, None].float()
    return (total * total.sigmoid()).to(x.dtype)


@sound(eager.projected_loss)
def loss_never_holds_all_logits(x, head, labels, smoothing):
    x, labels = x[labels != eager.IGNORED], labels[labels != eager.IGNORED]
    lse, total = torch.full((len(x),), -math.inf), torch.zeros(len(x))
    for words in head.split(32):
        logits = tiled_product(x, words)
        lse, total = torch.logaddexp(lse, logits.logsumexp(1)), total + logits.sum(1) / len(head)
    losses = lse - (x.float() * head[labels].float()).sum(1)
    return (losses * (1 - smoothing) + (lse - total) * smoothing if smoothing else losses).mean()


@sound(eager.chosen_log_probs)
def log_probs_gather_first(logits, chosen, temperature):
    scaled = logits.float() * (1 / temperature)
    return scaled[torch.arange(len(chosen)), chosen] - scaled.logsumexp(-1)


@sound(eager.min_p_filter, finite=True)
def min_p_compares_logits(logits, least):
    below_top = logits.float() - logits.float().amax(-1, keepdim=True)
    return torch.where(below_top < math.log(least), -math.inf, logits)


@sound(eager.quantize_rows)
def quantizer_multiplies_by_a_reciprocal(x):
    top = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).float().clamp(min=1e-8)
    return torch.round(x.float() * (127 / top)).to(torch.int8), top * (1 / 127)


@sound(eager.quantize_rows)
def quantizer_rounds_halves_away_from_zero(x):
    scale = torch.linalg.vector_norm(x.float(), math.inf, -1, keepdim=True).clamp(min=1e-8) / 127
    steps = x.float() / scale
    return (steps + 0.5 * steps.sign()).trunc().to(torch.int8), scale


@sound(eager.int4_linear)
def int4_linear_scales_each_group_of_the_sum(x, codes, scales):
    pairs = x.float().unflatten(1, (-1, eager.GROUP // 2, 2))
    codes = codes.unflatten(1, (-1, eager.GROUP // 2)).int()
    low = torch.einsum("tgp,ogp->tog", pairs[..., 0], codes % 16 - 8.0)
    high = torch.einsum("tgp,ogp->tog", pairs[..., 1], codes // 16 - 8.0)
    return ((low + high) * scales.float()).sum(-1).to(x.dtype)


@sound(eager.clip_together, finite=True)
def clipping_without_a_branch(first, second, limit):
    squares = first.float().square().sum(1).sum() + second.float().square().sum()
    scale = (limit * squares.rsqrt()).clamp(max=1)
    return (first.float() * scale).to(first.dtype), (second.float() * scale).to(first.dtype)


@sound(eager.adamw, finite=True)
def adamw_in_one_expression(weight, grad, mean, square, step, decay):
    wide, grad = weight.float(), grad.float()
    mean, square = 0.9 * mean + 0.1 * grad, 0.99 * square + 0.01 * grad * grad
    update = mean / (1 - 0.9**step) / (square.sqrt() * (1 - 0.99**step) ** -0.5 + 1e-8)
    return (wide - 0.01 * (update + decay * wide)).to(weight.dtype), mean, square


@sound(eager.ConvBlock)
class ConvBlockWithItsNormFolded(eager.ConvBlock):
    def forward(self, x):
        norm = self.norm
        scale = norm.weight.float() * (norm.running_var.float() + norm.eps).rsqrt()
        filters = self.conv.weight.float() * scale[:, None, None, None]
        bias = (self.conv.bias.float() - norm.running_mean.float()) * scale + norm.bias.float()
        return F.conv2d(x.float(), filters, bias, padding=1).clamp(min=0).to(x.dtype)


@sound(eager_block.FeedForward, max_size=40)
class FeedForwardOnFlatRows(eager_block.FeedForward):
    def forward(self, x):
        rows = x.reshape(-1, x.shape[-1]).float()
        centred = rows - rows.mean(1, keepdim=True)
        normed = centred * (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()
        normed = (normed * self.norm.weight + self.norm.bias).to(x.dtype)
        hidden = tiled_product(normed, self.up.weight, 8) + self.up.bias
        hidden = (hidden * torch.special.ndtr(hidden)).to(x.dtype)
        out = tiled_product(hidden, self.down.weight, 32) + self.down.bias + rows
        return out.to(x.dtype).reshape(x.shape)
