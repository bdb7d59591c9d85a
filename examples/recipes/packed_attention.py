"""Attention within each of several sequences that are packed end to end."""

import itertools

import torch
import torch.nn.functional as F

TILE = 64


def reference(q, k, v, offsets, causal):
    out = torch.empty_like(q)
    for start, end in itertools.pairwise(offsets.tolist()):
        heads = (one[start:end].transpose(0, 1) for one in (q, k, v))
        out[start:end] = F.scaled_dot_product_attention(*heads, is_causal=causal).transpose(0, 1)
    return out


def inputs(dtype, sequences=3, longest=20, heads=(2, 1), causal=(True, False)):
    """The offsets rise from 0 to the number of tokens."""
    lengths = torch.randint(1, longest + 1, (sequences,))
    lengths[-1] = longest
    offsets = F.pad(lengths.cumsum(0), (1, 0)).int()
    q, k, v = (torch.randn(int(offsets[-1]), heads, 32, dtype=dtype) for _ in range(3))
    return q, k, v, offsets, causal


def _online_softmax(q, k, v, causal):
    """One sequence, a tile of keys at a time, with a running maximum and divisor."""
    places = torch.arange(q.shape[1])
    top, total, out = torch.tensor(-torch.inf), 0, 0
    for tile in places.split(TILE):
        scores = q @ k[:, tile].mT * q.shape[-1] ** -0.5
        if causal:
            scores = scores.masked_fill(tile > places[:, None], -torch.inf)
        old, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, fade = (scores - top).exp(), (old - top).exp()
        total = total * fade + weights.sum(-1, keepdim=True)
        out = out * fade + weights @ v[:, tile]
    return out / total


def kernel(q, k, v, offsets, causal):
    lengths = offsets.diff().tolist()
    sequences = (one.float().transpose(0, 1).split(lengths, 1) for one in (q, k, v))
    parts = [_online_softmax(*one, causal) for one in zip(*sequences, strict=True)]
    return torch.cat(parts, 1).transpose(0, 1).to(q.dtype)
