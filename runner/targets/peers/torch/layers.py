"""The layers of a transformer, and the ops that pick by index or by rank, in PyTorch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nd4py.core.catalog.attention.scaled import scoring_of
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, lacks, unmapped


def _attention(q: Any, k: Any, v: Tensor, mask: Any, **args: Any) -> Thunk:
    """A window, or `causal` from the last key or beside a mask, becomes a mask made beforehand."""
    lacks(args["softcap"], "softcap in its fused attention")
    scoring, causal, scale = scoring_of(q, k, **args), args["causal"], args["scale"]
    lacks(causal and scale is not None and scale <= 0, "causal attention with such a scale")
    if mask is not None:
        mask = torch.atleast_2d(mask if mask.dtype == torch.bool else mask.to(q.dtype))
    rows, keys = range(q.shape[2]), range(k.shape[2])
    causal = causal and mask is None and scoring.last == 0 and scoring.first <= 1 - len(rows)
    if not causal and scoring.hides_any(rows, keys):
        seen = torch.from_numpy(scoring.seen(rows, keys)).to(q.device)
        hidden = False if mask is None or mask.dtype == torch.bool else -torch.inf
        mask = seen if mask is None else torch.where(seen, mask, hidden)
    options = {"is_causal": causal, "scale": scale, "enable_gqa": q.shape[1] != k.shape[1]}
    return partial(functional.scaled_dot_product_attention, q, k, v, mask, **options)


def _rope(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Thunk:
    """Rotary embedding. The tables are a model's constants, so they are prepared beforehand."""
    cos, sin = torch.broadcast_tensors(cos.to(x.dtype), sin.to(x.dtype))
    half = x.shape[-1] // 2
    if interleaved and x.dtype.itemsize > 2 and x.is_contiguous() and not x.storage_offset() % 2:
        turns, pairs = torch.complex(cos, sin), x.unflatten(-1, (half, 2))
        return lambda: torch.view_as_real(torch.view_as_complex(pairs) * turns).flatten(-2)
    axis = -1 if interleaved else -2
    first, second = x.unflatten(-1, (half, 2) if interleaved else (2, half)).unbind(axis)

    def rotated() -> Tensor:
        turned = (first * cos).addcmul_(second, sin, value=-1), (second * cos).addcmul_(first, sin)
        return torch.stack(turned, axis).flatten(-2)

    return rotated


def _rope_positions(
    x: Tensor, positions: Tensor, base: float, interleaved: bool, rotary_dim: int | None
) -> Thunk:
    """The frequencies are a model's constants. The tables are made in each call."""
    width = x.shape[-1] if rotary_dim is None else rotary_dim
    wide = torch.promote_types(x.dtype, torch.float32)
    frequencies = 1 / base ** (torch.arange(0, width, 2, dtype=wide, device=x.device) / width)

    def rotated() -> Tensor:
        angles = positions[..., None].to(wide) * frequencies
        turned = _rope(x[..., :width].to(wide), angles.cos(), angles.sin(), interleaved)().to(x)
        return turned if width == x.shape[-1] else torch.cat([turned, x[..., width:]], -1)

    return rotated


def _cross_entropy(logits: Tensor, target: Tensor, **args: Any) -> Thunk:
    return partial(functional.cross_entropy, logits, target.long(), **args)


def _embedding(table: Tensor, indices: Tensor) -> Thunk:
    unmapped(table.ndim != 2 or bool((indices < 0).any()), "embedding but by rows from 0 up")
    return partial(functional.embedding, indices.long(), table)


def _top_k(x: Tensor, k: int, axis: int, largest: bool) -> Thunk:
    return partial(torch.topk, x, k, axis, largest)


RECIPES: Recipes = {
    "attention": Staged(_attention),
    "rope": Staged(_rope),
    "rope_positions": Staged(_rope_positions),
    "cross_entropy": Staged(_cross_entropy),
    "embedding": Staged(_embedding),
    "top_k": Staged(_top_k),
    "sort": lambda x, axis, descending: torch.sort(x, axis, descending).values,
    "argsort": lambda x, axis, descending, stable: x.argsort(
        dim=axis, descending=descending, stable=stable
    ),
}
