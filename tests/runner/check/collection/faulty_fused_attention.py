"""Faulty attention kernels, each a slip in tiling, masking or indexing."""

import itertools
import math

import torch

from . import eager
from .fused import faulty


def _gathered(q, keys, values, table, lengths):
    """Scores [batch, head, token], values [batch, head, token, depth], and the unused tokens."""
    group = q.shape[1] // keys.shape[2]
    k, v = (one[table].flatten(1, 2).repeat_interleave(group, 2).float() for one in (keys, values))
    scores = torch.einsum("bhd,bthd->bht", q.float(), k) / math.sqrt(q.shape[-1])
    return scores, v.transpose(1, 2), (torch.arange(k.shape[1]) >= lengths[:, None])[:, None]


def _weighted(shares, v, unused):
    return torch.einsum("bht,bhtd->bhd", shares, v.masked_fill(unused[..., None], 0))


@faulty(eager.paged_decode, "bfloat16")
def paged_decode_multiplies_unused_slots_by_zero(q, keys, values, table, lengths):
    scores, v, unused = _gathered(q, keys, values, table, lengths)
    shares = scores.masked_fill(unused, -math.inf).softmax(-1)
    return torch.einsum("bht,bhtd->bhd", shares, v).to(q.dtype)


@faulty(eager.paged_decode, "float32")
def paged_decode_masks_with_minus_ten_thousand(q, keys, values, table, lengths):
    scores, v, unused = _gathered(q, keys, values, table, lengths)
    return _weighted(scores.masked_fill(unused, -1e4).softmax(-1), v, unused)


@faulty(eager.paged_decode, "bfloat16")
def paged_decode_skips_a_last_page_that_is_full(q, keys, values, table, lengths):
    page = keys.shape[1]
    lengths = (lengths - 1) // page * page + lengths % page
    return eager.paged_decode(q, keys, values, table, lengths.clamp(min=1))


@faulty(eager.paged_decode, "bfloat16")
def paged_decode_deals_out_its_shared_heads_in_turn(q, keys, values, table, lengths):
    heads = torch.arange(q.shape[1]) % keys.shape[2]
    return eager.paged_decode(q, keys[:, :, heads], values[:, :, heads], table, lengths)


@faulty(eager.paged_decode, "bfloat16")
def paged_decode_merges_splits_by_their_maxima(q, keys, values, table, lengths):
    scores, v, unused = _gathered(q, keys, values, table, lengths)
    splits = scores.masked_fill(unused, -math.inf).split(128, -1)
    levels = torch.stack([split.amax(-1) for split in splits], -1).softmax(-1).split(1, -1)
    parts = [
        one.softmax(-1).nan_to_num() * level for one, level in zip(splits, levels, strict=True)
    ]
    return _weighted(torch.cat(parts, -1), v, unused).to(q.dtype)


@faulty(eager.paged_decode, "float32", "mismatch exception")
def paged_decode_takes_its_table_for_dense(q, keys, values, table, lengths):
    dense = table.as_strided(table.shape, (table.shape[1], 1))
    return eager.paged_decode(q, keys, values, dense % len(keys), lengths)


def _within(q, k, v, seen):
    scores = q.float().transpose(0, 1) @ k.float().permute(1, 2, 0) / math.sqrt(q.shape[-1])
    shares = scores.masked_fill(~seen, -math.inf).softmax(-1)
    return (shares @ v.float().transpose(0, 1)).transpose(0, 1).to(q.dtype)


@faulty(eager.packed_attention, "bfloat16", finite=True)
def packed_attention_leaves_the_end_of_a_sequence_to_the_causal_mask(q, k, v, offsets, causal):
    parts = []
    for start, end in itertools.pairwise(offsets.tolist()):
        reach = min(start - (start - end) // 8 * 8, len(k))
        seen = torch.ones(end - start, reach - start, dtype=torch.bool)
        tensors = q[start:end], k[start:reach], v[start:reach]
        parts.append(_within(*tensors, seen.tril() if causal else seen))
    return torch.cat(parts)


@faulty(eager.packed_attention, "float32", finite=True)
def packed_attention_masks_only_the_first_tile_of_queries_rightly(q, k, v, offsets, causal):
    parts = []
    for start, end in itertools.pairwise(offsets.tolist()):
        places = torch.arange(end - start)
        seen = (places <= places[:, None] - (places[:, None] >= 64).long()) | (not causal)
        parts.append(_within(q[start:end], k[start:end], v[start:end], seen))
    return torch.cat(parts)


def _local(scores, v, seen):
    return (scores.masked_fill(~seen, -math.inf).softmax(-1) @ v.float()).to(v.dtype)


def _scores(q, k):
    places = torch.arange(q.shape[1])
    return q.float() @ k.float().mT / math.sqrt(q.shape[-1]), places[:, None], places


@faulty(eager.local_attention, "bfloat16")
def local_attention_has_a_window_one_too_long(q, k, v, window, cap):
    scores, row, column = _scores(q, k)
    return _local((scores / cap).tanh() * cap, v, (column <= row) & (row - column <= window))


@faulty(eager.local_attention, "bfloat16")
def local_attention_clamps_in_place_of_its_cap(q, k, v, window, cap):
    scores, row, column = _scores(q, k)
    return _local(scores.clamp(-cap, cap), v, (column <= row) & (row - column < window))


@faulty(eager.local_attention, "float32")
def local_attention_looks_back_one_tile_at_most(q, k, v, window, cap):
    scores, row, column = _scores(q, k)
    seen = (column <= row) & (row - column < window) & (row // 64 - column // 64 <= 1)
    return _local((scores / cap).tanh() * cap, v, seen)


@faulty(eager.local_attention, "bfloat16")
def local_attention_has_a_tanh_that_overflows(q, k, v, window, cap):
    scores, row, column = _scores(q, k)
    grown = (2 * scores / cap).exp()
    return _local((grown - 1) / (grown + 1) * cap, v, (column <= row) & (row - column < window))


@faulty(eager.merge_states, "bfloat16")
def merging_shifts_by_the_first_level(first, first_lse, second, second_lse):
    other = (second_lse - first_lse).exp()[:, None]
    merged = (first.float() + second.float() * other) / (1 + other)
    return merged.to(first.dtype), first_lse + other[:, 0].log1p()
