"""The fused nodes that ONNX Runtime's optimisers and model builders put into a graph."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.errors import require
from nd4py.runner.record.onnx.mappings import elementwise
from nd4py.runner.record.onnx.mappings.attention import (
    after_past,
    attend,
    by_head,
    by_token,
    rotate,
    within,
)
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, like, number
from nd4py.runner.record.onnx.mappings.products import gemm
from nd4py.runner.record.onnx.mappings.quantization import quantize_dynamically, zero_points
from nd4py.runner.record.onnx.mappings.windows import convolve


def _gelu(approximate: bool, call: Caller, x: Array, bias: Any = None) -> Array:
    return call("gelu", call.plus(x, bias), approximate=approximate)


def _activated(call: Caller, x: Array, activation: str, parameters: Any) -> Array:
    require(activation in elementwise.MAPPINGS, f"we have no activation {activation}")
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta", "gamma")
    named = {name: one for name, one in zip(names, parameters, strict=False) if one is not None}
    return elementwise.MAPPINGS[activation](call, x, **named)


def _fused_convolution(
    call: Caller,
    x: Array,
    w: Array,
    bias: Any = None,
    added: Any = None,
    *,
    activation: str = "",
    activation_params: Any = (),
    **window: Any,
) -> Array:
    y = call.plus(convolve(call, x, w, bias, **window), added)
    return _activated(call, y, activation, activation_params) if activation else y


def _fused_gemm(call: Caller, *inputs: Array, activation: str, **options: Any) -> Array:
    parameters = [options.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")]
    return _activated(call, gemm(call, *inputs, **options), activation, parameters)


def fused_factors(a: Array, b: Array, flags: dict[str, Any]) -> list[Array]:
    """The views that a FusedMatMul with these attributes multiplies."""
    factors = []
    for x, letter in ((a, "A"), (b, "B")):
        x = np.moveaxis(x, 0, -2) if flags.get(f"transBatch{letter}") else x
        factors.append(x.mT if flags.get(f"trans{letter}") and x.ndim > 1 else x)
    return factors


def _fused_matmul(call: Caller, a: Array, b: Array, *, alpha: float = 1.0, **flags: int) -> Array:
    return call("matmul", *fused_factors(a, b, flags), alpha=alpha)


def _matmul_integer_to_float(
    call: Caller,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Any = None,
    b_zero: Any = None,
    bias: Any = None,
) -> Array:
    zeros = zero_points(a, a_zero, b_zero)
    return call.plus(call("quantized_matmul", a, b, a_scale, b_scale, *zeros), bias)


def _matmul_dynamically(call: Caller, a: Array, b: Array, b_scale: Array, *others: Any) -> Array:
    codes, scale, zero_point = quantize_dynamically(call, a)
    return _matmul_integer_to_float(call, codes, b, scale, b_scale, zero_point, *others)


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    codes = (packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return codes.reshape(rows, -1).astype(np.float32)


def _matmul_in_blocks(
    call: Caller,
    a: Array,
    packed: Array,
    scales: Array,
    zeros: Any = None,
    groups: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Array:
    """None of our block formats has this layout, so it is the product with the decoded weights."""
    require(groups is None, "its blocks are not in order")
    steps = scales.reshape(N, -1, 1)
    middle: Any = 2 ** (bits - 1)
    if zeros is not None:
        listed = _unpacked(zeros, N, bits) if zeros.dtype == np.uint8 else zeros.reshape(N, -1)
        middle = listed[:, : steps.shape[1], None]
    weights = (_unpacked(packed, N, bits).reshape(N, -1, block_size) - middle) * steps
    product = call("matmul", a, like(a, weights.reshape(N, -1)[:, :K].copy()), transpose_b=True)
    return call.plus(product, bias)


def _skip_norm(
    op: str,
    call: Caller,
    x: Array,
    skip: Array,
    gain: Array,
    shift: Any = None,
    bias: Any = None,
    *,
    epsilon: float = 1e-12,
) -> list[Any]:
    total = call.plus(call("add", x, skip), bias)
    return [call(op, total, gain, shift, epsilon=epsilon), None, None, total]


def _embed_and_norm(
    call: Caller,
    ids: Array,
    segment_ids: Any,
    words: Array,
    places: Array,
    segments: Any,
    gain: Array,
    bias: Array,
    mask: Any = None,
    positions: Any = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Array]:
    positions = np.arange(ids.shape[1]) if positions is None else positions
    total = call("add", call("embedding", words, ids), call("embedding", places, positions))
    if segments is not None:
        total = call("add", total, call("embedding", segments, segment_ids))
    lengths = np.zeros(len(ids)) if mask is None else call("reduce_sum", mask, axis=1)
    return [call("layer_norm", total, gain, bias, epsilon=epsilon), like(ids, lengths), total]


def _rotate(
    call: Caller,
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    num_heads: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
    **options: Any,
) -> Array:
    require(scale == 1 and not is_packed_batching, "rope has no scale and no packed batches")
    if positions.size == 1:  # It is then the first position.
        positions = number(positions) + np.arange(x.shape[-2])[None]
    heads = num_heads or x.shape[-1] // (2 * cos.shape[-1])
    return rotate(call, x, cos, sin, positions, num_heads=heads, **options)


def _attend_padded(
    call: Caller,
    heads: list[Array],
    padding: Any,
    added: Any,
    *,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -1e4,
) -> Array:
    q, k, v = heads
    masks = [] if added is None else [added]
    if padding is not None and padding.ndim == 1:
        require(len(padding) == len(q), "its mask holds more than each sequence's length")
        masks.append(within(padding, k.shape[2]))
    elif padding is not None:
        require(padding.ndim < 4, "its mask has four axes")
        seen = padding.reshape(len(q), 1, -1, k.shape[2]) > 0
        masks.append(like(q, np.where(seen, 0, mask_filter_value)))
    first, after = k.shape[2] - q.shape[2], 0 if unidirectional else None
    return by_token(attend(call, q, k, v, masks, first=first, after=after, scale=scale))


def _project_and_attend(
    call: Caller,
    x: Array,
    weights: Array,
    bias: Any = None,
    padding: Any = None,
    past: Any = None,
    added: Any = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Any = None,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Any]:
    require(
        not (do_rotary or past_present_share_buffer), "it rotates, or writes its cache in place"
    )
    projected = call.plus(call("matmul", x, weights), bias)
    parts = np.split(projected, np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3, -1)
    q, k, v = (by_head(one, num_heads) for one in parts)
    if past is not None:
        k, v = after_past(call, past[0], k), after_past(call, past[1], v)
    y = _attend_padded(call, [q, k, v], padding, added, **options)
    return [y, call("stack", k, v) if call.wants(1) else None]


def _multi_head_attention(
    call: Caller,
    q: Array,
    k: Any = None,
    v: Any = None,
    bias: Any = None,
    padding: Any = None,
    added: Any = None,
    past_k: Any = None,
    past_v: Any = None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Array]:
    require(v is not None, "its keys and values are packed")
    parts = [q, k, v]
    if bias is not None:
        biases = zip(parts, np.split(bias, [q.shape[-1], 2 * q.shape[-1]]), strict=True)
        parts = [call("add", x, own) if x.ndim == 3 else x for x, own in biases]
    q, k, v = (by_head(one, num_heads) for one in parts)
    k, v = after_past(call, past_k, k), after_past(call, past_v, v)
    return [_attend_padded(call, [q, k, v], padding, added, **options), k, v]


def _group_query_attention(
    call: Caller,
    q: Array,
    k: Any,
    v: Any,
    past_k: Any,
    past_v: Any,
    last: Array,
    total: Array,
    cos: Any = None,
    sin: Any = None,
    positions: Any = None,
    added: Any = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
) -> list[Array]:
    require(smooth_softmax <= 0, "attention adds nothing to the sum of its weights")
    if k is None:
        packed = by_head(q, num_heads + 2 * kv_num_heads)
        q, k, v = np.split(packed, [num_heads, num_heads + kv_num_heads], 1)
    q, k, v = by_head(q, num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    first, lengths = number(total) - q.shape[2], last.reshape(-1) + 1
    is_appended = (0 if past_k is None else past_k.shape[2]) == first
    is_aligned = not first or (lengths == total).all()
    require(is_appended and is_aligned, "it writes its cache in place")
    if do_rotary:
        places = first + np.arange(q.shape[2])[None] if positions is None else positions
        options = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[-1]}
        q, k = (rotate(call, one, cos, sin, places, **options) for one in (q, k))
    k, v = after_past(call, past_k, k), after_past(call, past_v, v)
    masks = [] if added is None else [added]
    masks += [] if (lengths == total).all() else [within(lengths, k.shape[2])]
    window: Any = {
        "first": first,
        "before": local_window_size - 1 if local_window_size > 0 else None,
    }
    y = attend(call, q, k, v, masks, **window, after=0, scale=scale, softcap=softcap)
    return [by_token(y), k, v]


_FUSED: Mappings = {
    "Gelu": partial(_gelu, False),
    "BiasGelu": partial(_gelu, False),
    "FastGelu": partial(_gelu, True),
    "QuickGelu": lambda call, x, *, alpha=1.702: elementwise.swish(call, x, alpha=alpha),
    "FusedConv": _fused_convolution,
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_matmul,
    "MatMulIntegerToFloat": _matmul_integer_to_float,
    "DynamicQuantizeMatMul": _matmul_dynamically,
    "MatMulNBits": _matmul_in_blocks,
    "SkipLayerNormalization": partial(_skip_norm, "layer_norm"),
    "SkipSimplifiedLayerNormalization": lambda call, x, skip, gain, bias=None, **options: (
        _skip_norm("rms_norm", call, x, skip, gain, None, bias, **options)
    ),
    "EmbedLayerNormalization": _embed_and_norm,
    "RotaryEmbedding": _rotate,
    "Attention": _project_and_attend,
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
}
MAPPINGS: Mappings = {f"com.microsoft.{kind}": mapping for kind, mapping in _FUSED.items()}
