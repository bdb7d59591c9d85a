"""Sound attention kernels: online softmax, split keys, and masks in place of slices."""

import itertools
import math

import torch

from . import eager
from .entries import blocks
from .fused import sound

LOG2_E = math.log2(math.e)


def online_softmax(tiles, dtype):
    """The weighted mean over tiles of (scores in base 2, values), and the log2 of its divisor."""
    top, total, out = torch.tensor(-math.inf), 0.0, 0.0
    for scores, values in tiles:
        old, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
        base = top.masked_fill(top == -math.inf, 0)
        shares, fade = torch.exp2(scores - base), torch.exp2(old - base)
        total = total * fade + shares.sum(-1, keepdim=True)
        out = out * fade + shares.to(dtype).float() @ values.float()
    return out / total, top + torch.log2(total)


def _pages(query, keys, values, pages, length):
    grouped = query.float().unflatten(0, (keys.shape[2], -1))
    for start, page in zip(range(0, length, keys.shape[1]), pages, strict=False):
        k, v = (one[page, : length - start].transpose(0, 1) for one in (keys, values))
        yield grouped @ k.float().mT * (LOG2_E / math.sqrt(query.shape[-1])), v


@sound(eager.paged_decode)
def paged_decode_page_by_page(q, keys, values, table, lengths):
    out = torch.empty_like(q)
    for row, length in enumerate(lengths.tolist()):
        tiles = _pages(q[row], keys, values, table[row].tolist(), length)
        out[row] = online_softmax(tiles, q.dtype)[0].flatten(0, 1)
    return out


@sound(eager.paged_decode, finite=True)
def paged_decode_merges_split_keys(q, keys, values, table, lengths):
    out = torch.empty_like(q)
    for row, length in enumerate(lengths.tolist()):
        tiles = list(_pages(q[row], keys, values, table[row].tolist(), length))
        splits = [online_softmax(tiles[part], q.dtype) for part in blocks(len(tiles), 2)]
        means, levels = map(torch.stack, zip(*splits, strict=True))
        shares = torch.exp2(levels - levels.amax(0))
        out[row] = ((means * shares).sum(0) / shares.sum(0)).flatten(0, 1)
    return out


@sound(eager.paged_decode)
def paged_decode_masks_a_padded_batch(q, keys, values, table, lengths):
    unused = (torch.arange(table.shape[1] * keys.shape[1]) >= lengths[:, None])[:, :, None, None]
    k, v = (one[table].flatten(1, 2).float().masked_fill(unused, 0) for one in (keys, values))
    grouped = q.float().unflatten(1, (keys.shape[2], -1)) / math.sqrt(q.shape[-1])
    scores = torch.einsum("bhgd,bthd->bthg", grouped, k).masked_fill(unused, -math.inf)
    return torch.einsum("bthg,bthd->bhgd", scores.softmax(1), v).flatten(1, 2).to(q.dtype)


@sound(eager.packed_attention, finite=True)
def packed_attention_tile_by_tile(q, k, v, offsets, causal):
    def tiles(queries, keys, values):
        places = torch.arange(queries.shape[1])
        for tile in blocks(len(places), 32):
            scores = queries.float() @ keys[:, tile].float().mT * (LOG2_E / math.sqrt(q.shape[-1]))
            hidden = (places[tile] > places[:, None]) & causal
            yield scores.masked_fill(hidden, -math.inf), values[:, tile]

    spans = itertools.pairwise(offsets.tolist())
    parts = ([one[start:end].transpose(0, 1) for one in (q, k, v)] for start, end in spans)
    means = [online_softmax(tiles(*part), q.dtype)[0] for part in parts]
    return torch.cat(means, 1).transpose(0, 1).to(q.dtype)


@sound(eager.local_attention)
def local_attention_skips_hidden_tiles(q, k, v, window, cap):
    def tiles(rows):
        for start in range(max(rows[0] - window + 1, 0) // 32 * 32, rows[-1] + 1, 32):
            columns = places[start : start + 32]
            scores = q[:, rows].float() @ k[:, columns].float().mT
            scores = torch.tanh(scores * (q.shape[-1] ** -0.5 / cap)) * (cap * LOG2_E)
            behind = rows[:, None] - columns
            yield scores.masked_fill((behind < 0) | (behind >= window), -math.inf), v[:, columns]

    places = torch.arange(q.shape[1])
    means = [online_softmax(tiles(rows), q.dtype)[0] for rows in places.split(64)]
    return torch.cat(means, 1).to(q.dtype)


@sound(eager.merge_states, finite=True)
def merging_shifts_by_the_larger_level(first, first_lse, second, second_lse):
    top = torch.maximum(first_lse, second_lse)
    one, other = (first_lse - top).exp()[:, None], (second_lse - top).exp()[:, None]
    total = one + other
    merged = first.float() * (one / total) + second.float() * (other / total)
    return merged.to(first.dtype), top + total[:, 0].log()
