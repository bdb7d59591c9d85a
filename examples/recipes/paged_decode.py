"""One decoding step over a paged cache of keys and values, with shared key heads."""

import torch


def reference(q, keys, values, table, lengths):
    group, rows = q.shape[1] // keys.shape[2], []
    for query, pages, length in zip(q, table, lengths.tolist(), strict=True):
        k = keys[pages].flatten(0, 1)[:length].repeat_interleave(group, 1)
        v = values[pages].flatten(0, 1)[:length].repeat_interleave(group, 1)
        scores = torch.einsum("hd,thd->ht", query, k) * q.shape[-1] ** -0.5
        rows.append(torch.einsum("ht,thd->hd", scores.float().softmax(-1).to(q.dtype), v))
    return torch.stack(rows)


def inputs(dtype, batch=2, longest=40, kv_heads=(2, 1), group=(4, 1), page=(16, 32)):
    """Each sequence owns its pages, in any order, and its last page is partly filled."""
    pages = batch * -(-longest // page)
    table = torch.randperm(pages, dtype=torch.int32).reshape(batch, -1)
    lengths = torch.randint(1, longest + 1, (batch,), dtype=torch.int32)
    lengths[0] = longest
    q = torch.randn(batch, kv_heads * group, 32, dtype=dtype)
    keys, values = (torch.randn(pages, page, kv_heads, 32, dtype=dtype) for _ in range(2))
    return q, keys, values, table, lengths


def kernel(q, keys, values, table, lengths):
    """The whole batch at once. Unused slots hold anything, so their values are masked too."""
    unused = (torch.arange(table.shape[1] * keys.shape[1]) >= lengths[:, None])[..., None, None]
    k = keys[table].flatten(1, 2).float()
    v = values[table].flatten(1, 2).float().masked_fill(unused, 0)
    grouped = q.float().unflatten(1, (keys.shape[2], -1)) * q.shape[-1] ** -0.5
    scores = torch.einsum("bhgd,bthd->bthg", grouped, k).masked_fill(unused, -torch.inf)
    return torch.einsum("bthg,bthd->bhgd", scores.softmax(1), v).flatten(1, 2).to(q.dtype)


def rounds_up(q, keys, values, table, lengths):
    """Faulty: it reads the last page to its end."""
    page = keys.shape[1]
    return kernel(q, keys, values, table, (lengths + page - 1) // page * page)
