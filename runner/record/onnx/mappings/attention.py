"""Attention and rotary embeddings."""

from functools import reduce
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.errors import require
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, along, like


def by_head(x: Array, heads: int) -> Array:
    """A view of `[batch, length, heads * width]` as `[batch, heads, length, width]`."""
    if x.ndim == 4:
        return x
    require(heads and x.shape[2] % heads == 0, f"{heads} heads do not divide {x.shape[2]}")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def by_token(x: Array) -> Array:
    batch, heads, length, width = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * width)


def after_past(call: Caller, past: Any, x: Array) -> Array:
    return x if past is None or not past.size else call("concat", past, x, axis=2)


def joined(masks: list[Array]) -> Array | None:
    """One mask that hides what any of them hides, and adds what they add."""
    seen, added = [m for m in masks if m.dtype == bool], [m for m in masks if m.dtype != bool]
    if not added:
        return reduce(np.logical_and, seen) if seen else None
    with np.errstate(over="ignore"):
        total = reduce(np.add, added)
    return np.where(reduce(np.logical_and, seen), total, like(total, -np.inf)) if seen else total


def attend(
    call: Caller,
    q: Array,
    k: Array,
    v: Array,
    masks: list[Array],
    *,
    first: Any = 0,
    before: int | None = None,
    after: int | None = None,
    **args: Any,
) -> Array:
    """Query i stands at key `first + i`, and sees so many keys `before` and `after` that one.

    `first` is a number, or one for each batch item.
    """
    given = {name: value for name, value in args.items() if value}
    offsets = {"top_left": 0, "bottom_right": k.shape[2] - q.shape[2]}
    for alignment in (name for name, offset in offsets.items() if np.all(first == offset)):
        if after == 0:
            given |= {"causal": True, "window": None if before is None else before + 1}
        else:
            given["window_size"] = [-1 if size is None else size for size in (before, after)]
        if (before, after) != (None, None):
            given["alignment"] = alignment
        return call("attention", q, k, v, joined(masks), **given)
    ahead = np.arange(k.shape[2]) - np.arange(q.shape[2])[:, None] - along(0, 4, np.array(first))
    limits = [sign * ahead <= most for sign, most in ((-1, before), (1, after)) if most is not None]
    hiding = [limit for limit in limits if not limit.all()]
    return call("attention", q, k, v, joined(masks + hiding), **given)


def within(lengths: Array, keys: int) -> Array:
    """The mask that hides each batch item's keys from its length on."""
    return np.arange(keys) < along(0, 4, lengths)


def _attention(
    call: Caller,
    q: Array,
    k: Array,
    v: Array,
    mask: Any = None,
    past_k: Any = None,
    past_v: Any = None,
    lengths: Any = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
) -> list[Array]:
    require(not call.wants(3), "attention does not give its scores")
    queries = by_head(q, q_num_heads)
    k = after_past(call, past_k, by_head(k, kv_num_heads))
    v = after_past(call, past_v, by_head(v, kv_num_heads))
    first, masks = 0 if past_k is None else past_k.shape[2], []
    if mask is not None:
        missing = [(0, 0)] * (mask.ndim - 1) + [(0, k.shape[2] - mask.shape[-1])]
        masks.append(np.pad(mask, missing, constant_values=mask.dtype != bool and -np.inf))
    if lengths is not None:
        first = lengths - queries.shape[2]
        masks.append(within(lengths, k.shape[2]))
    before, after = (None if size < 0 else size for size in (left_window_size, right_window_size))
    window: Any = {"first": first, "before": before, "after": 0 if is_causal else after}
    y = attend(call, queries, k, v, masks, **window, scale=scale, softcap=softcap)
    return [by_token(y) if q.ndim == 3 else y, k, v]


def rotate(
    call: Caller,
    x: Array,
    cos: Array,
    sin: Array,
    positions: Any = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = by_head(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    if positions is not None:
        cos, sin = call("embedding", cos, positions), call("embedding", sin, positions)
    tables = (table[:, None, :, : width // 2] for table in (cos, sin))
    y = call("rope", heads[..., :width], *tables, interleaved=interleaved)
    if width < heads.shape[-1]:
        y = call("concat", y, heads[..., width:], axis=-1)
    return by_token(y) if x.ndim == 3 else y


MAPPINGS: Mappings = {"Attention": _attention, "RotaryEmbedding": rotate}
