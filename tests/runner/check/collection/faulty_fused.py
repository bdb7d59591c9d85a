"""Faulty fused kernels for rows, layers and routing."""

import math

import torch
import torch.nn.functional as F

from . import eager, eager_block
from .entries import blocks
from .fused import faulty
from .sound_fused import doubling_scan, tiled_product


def _normed(total, mean_square, gain, eps):
    return (total.float() * (mean_square + eps).rsqrt() * gain).to(total.dtype), total


def _squares(x):
    return x.float().square()


@faulty(eager.add_and_norm, "bfloat16")
def add_and_norm_adds_eps_to_the_root(x, residual, gain, eps):
    total = x + residual
    return _normed(total, (_squares(total).mean(1, keepdim=True).sqrt() + eps) ** 2, gain, 0)


@faulty(eager.add_and_norm, "float32")
def add_and_norm_has_its_eps_built_in(x, residual, gain, eps):
    return _normed(x + residual, _squares(x + residual).mean(1, keepdim=True), gain, 1e-6)


@faulty(eager.add_and_norm, "bfloat16")
def add_and_norm_measures_one_block_of_4096(x, residual, gain, eps):
    total = x + residual
    return _normed(total, _squares(total[:, :4096]).mean(1, keepdim=True), gain, eps)


@faulty(eager.add_and_norm, "bfloat16")
def add_and_norm_accumulates_in_bfloat16(x, residual, gain, eps):
    total, squares = x + residual, torch.zeros(len(x), 1, dtype=x.dtype)
    for tile in total.split(16, 1):
        squares += tile.square().sum(1, keepdim=True)
    return _normed(total, squares.float() / x.shape[1], gain, eps)


@faulty(eager.add_and_norm, "float32", "mismatch exception")
def add_and_norm_gives_the_residual_the_strides_of_x(x, residual, gain, eps):
    total = x + residual.as_strided(x.shape, x.stride())
    return _normed(total, _squares(total).mean(1, keepdim=True), gain, eps)


@faulty(eager.layer_norm, "float32")
def layer_norm_subtracts_the_squared_mean(x, gain, bias):
    mean = x.mean(1, keepdim=True)
    variance = (x.square().mean(1, keepdim=True) - mean * mean).clamp(min=0)
    return (x - mean) * (variance + 1e-5).rsqrt() * gain + bias


@faulty(eager.swiglu, "bfloat16")
def swiglu_divides_two_exponentials(gate, up):
    grown = gate.float().exp()
    return (gate * (grown / (1 + grown)) * up).to(gate.dtype)


@faulty(eager.bias_gelu, "float32")
def bias_gelu_by_tanh(x, bias):
    return F.gelu(x + bias, approximate="tanh")


@faulty(eager.gated_mlp, "bfloat16")
def gated_mlp_drops_a_ragged_last_tile(x, gate, up, down):
    whole = len(gate) // 32 * 32 or len(gate)
    hidden = F.silu(tiled_product(x, gate[:whole])) * tiled_product(x, up[:whole])
    return tiled_product(hidden, down[:, :whole]).to(x.dtype)


@faulty(eager.gated_mlp, "float32")
def gated_mlp_holds_its_hidden_units_in_float16(x, gate, up, down):
    return (F.silu(x @ gate.T) * (x @ up.T)).half().float() @ down.T


@faulty(eager.gated_mlp, "bfloat16")
def gated_mlp_clamps_its_gate(x, gate, up, down):
    return (F.silu((x @ gate.T).clamp(max=7)) * (x @ up.T)) @ down.T


@faulty(eager.split_and_rotate, "bfloat16", max_size=None)
def rotation_wraps_its_positions_at_2048(x, cos, sin):
    places = torch.arange(x.shape[1]) % 2048
    return eager.split_and_rotate(x, cos[places], sin[places])


@faulty(eager.shifted_windows, "bfloat16")
def shifted_windows_wrap_columns_at_the_height(x, side, shift):
    height, width, channels = x.shape
    rows, columns = (torch.arange(height) + shift) % height, torch.arange(width) + shift
    columns = torch.where(columns >= width, columns - min(height, width), columns) % width
    tiles = x[rows][:, columns].reshape(-1, side, width // side, side, channels)
    return tiles.transpose(1, 2).reshape(-1, side * side, channels)


@faulty(eager.route, "bfloat16")
def routing_strikes_out_every_member_of_a_tie(logits, k):
    left, experts = logits.float(), []
    for _ in range(k):
        best, place = left.max(-1, keepdim=True)
        left = left.masked_fill(left == best, -math.inf)
        experts.append(place)
    experts = torch.cat(experts, 1)
    return logits.gather(1, experts).float().softmax(-1).to(logits.dtype), experts


@faulty(eager.route, "float32")
def routing_names_one_expert_twice_at_a_tie(logits, k):
    best = logits.topk(k).values
    return best.softmax(-1), (logits[:, None] == best[..., None]).byte().argmax(-1)


@faulty(eager.route, "float32")
def routing_ranks_in_bfloat16(logits, k):
    experts = logits.bfloat16().topk(k).indices
    return logits.gather(1, experts).softmax(-1), experts


@faulty(eager.route, "bfloat16")
def routing_pads_its_experts_with_zeros(logits, k):
    best, experts = F.pad(logits.float(), (0, -logits.shape[1] % 8)).topk(k)
    return best.softmax(-1).to(logits.dtype), experts


@faulty(eager.mixture, "bfloat16")
def mixture_drops_tokens_past_a_capacity(x, logits, experts, k):
    best, chosen = logits.float().topk(k)
    shares, out = best.softmax(-1), torch.zeros(x.shape)
    capacity = max(16, 2 * len(x) * k // len(experts))
    for number, matrix in enumerate(experts):
        tokens, slots = (one[:capacity] for one in torch.where(chosen == number))
        out[tokens] += tiled_product(x[tokens], matrix) * shares[tokens, slots, None]
    return out.to(x.dtype)


@faulty(eager.decaying_scan, "bfloat16")
def scan_carries_only_the_last_chunk(decay, x):
    out, carry = torch.empty(x.shape), torch.zeros(x.shape[1])
    for chunk in blocks(len(x), 16):
        own = doubling_scan(decay[chunk], x[chunk])
        out[chunk], carry = own + decay[chunk].float().cumprod(0) * carry, own[-1]
    return out.to(x.dtype)


@faulty(eager.decaying_scan, "float32")
def scan_divides_by_a_clamped_product(decay, x):
    faded = decay.cumprod(0)
    return faded * (x / faded.clamp(min=1e-8)).cumsum(0)


@faulty(eager.causal_conv, "bfloat16", max_size=600)
def causal_conv_forgets_its_history_at_each_chunk(x, taps, bias):
    return torch.cat([eager.causal_conv(chunk, taps, bias) for chunk in x.split(512, 1)], 1)


@faulty(eager.projected_loss, "bfloat16")
def loss_averages_the_means_of_chunks(x, head, labels, smoothing):
    chunks = zip(x.split(32), labels.split(32), strict=True)
    means = [eager.projected_loss(rows, head, words, smoothing) for rows, words in chunks]
    return torch.stack(means).nanmean()


@faulty(eager.projected_loss, "float32")
def loss_smooths_over_the_other_words(x, head, labels, smoothing):
    counted = labels != eager.IGNORED
    logs = (x[counted] @ head.T).log_softmax(1)
    own = logs.gather(1, labels[counted, None])[:, 0]
    others = (logs.sum(1) - own) / max(len(head) - 1, 1)
    return -(own * (1 - smoothing) + others * smoothing).mean()


@faulty(eager.chosen_log_probs, "bfloat16")
def log_probs_go_through_the_probabilities(logits, chosen, temperature):
    return (logits.float() / temperature).softmax(-1).gather(1, chosen[:, None])[:, 0].log()


@faulty(eager.min_p_filter, "bfloat16", finite=True)
def min_p_starts_its_maximum_at_zero(logits, least):
    top = logits.float().amax(-1, keepdim=True).clamp(min=0)
    return torch.where(logits - top < math.log(least), -math.inf, logits)


@faulty(eager.quantize_rows, "bfloat16")
def quantizer_has_no_floor_under_its_scale(x):
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


@faulty(eager.quantize_rows, "float32")
def quantizer_divides_by_a_float16_scale(x):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    fraction, exponent = torch.frexp(scale)
    steps = x / torch.ldexp(fraction.half().float(), exponent)
    return steps.round().clamp(-127, 127).to(torch.int8), scale


@faulty(eager.int4_linear, "bfloat16")
def int4_linear_loads_one_scale_for_a_tile_of_four_groups(x, codes, scales):
    groups = torch.arange(scales.shape[1])
    return eager.int4_linear(x, codes, scales[:, groups // 4 * 4 if len(groups) >= 8 else groups])


@faulty(eager.clip_together, "bfloat16")
def clipping_decides_by_the_first_tensor(first, second, limit):
    norm = (_squares(first).sum() + _squares(second).sum()).sqrt()
    scale = limit / norm if first.float().norm() > limit else 1
    return (first.float() * scale).to(first.dtype), (second.float() * scale).to(first.dtype)


@faulty(eager.adamw, "float32")
def adamw_decays_after_its_step(weight, grad, mean, square, step, decay):
    weight, mean, square = eager.adamw(weight, grad, mean, square, step, 0.0)
    return weight * (1 - 0.01 * decay), mean, square


@faulty(eager.adamw, "bfloat16")
def adamw_loses_small_second_moments(weight, grad, mean, square, step, decay):
    return eager.adamw(weight, grad, mean, square * (square > 1e-4), step, decay)


@faulty(eager.ConvBlock, "float32")
class ConvBlockFoldsTheDefaultEps(eager.ConvBlock):
    def forward(self, x):
        norm = self.norm
        statistics = norm.running_mean, norm.running_var, norm.weight, norm.bias
        return F.batch_norm(self.conv(x), *statistics).relu()


@faulty(eager.ConvBlock, "bfloat16")
class ConvBlockLeavesOutTheHaloOfItsTiles(eager.ConvBlock):
    def forward(self, x):
        return torch.cat([self.norm(self.conv(tile)).relu() for tile in x.split(32, 3)], 3)


@faulty(eager_block.FeedForward, "float32", max_size=40)
class FeedForwardTakesTheUnbiasedVariance(eager_block.FeedForward):
    def forward(self, x):
        normed = (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()
        return x + self.down(F.gelu(self.up(normed * self.norm.weight + self.norm.bias)))
