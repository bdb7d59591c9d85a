"""Eager attention: two products with a softmax between them, however they are scaled and masked."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Shape
from nd4py.runner.record.calls import Operand
from nd4py.runner.record.pytorch.patterns.trail import (
    CASTS,
    RESHAPES,
    Match,
    NoMatch,
    Trail,
    is_widening,
    maker_of,
    number,
    pattern,
    require,
)
from nd4py.runner.record.pytorch.rules.layers import FUSED_ATTENTION, fused_attention
from nd4py.runner.record.pytorch.rules.operands import derived, reshaped, typed, viewed
from nd4py.runner.record.pytorch.rules.table import Calls, call
from nd4py.runner.record.pytorch.steps import Step, Value

_SOFTMAXES = ("_softmax", "_safe_softmax", "_masked_softmax")
_DROPOUTS = ("dropout", "native_dropout")
_TRANSPOSES = ("transpose", "permute", "t")
_HIDDEN = -1000  # A score below this is meant to hide its key.


@dataclass
class _Scores:
    """What happens to the product of queries and keys on its way to the softmax."""

    product: Step
    shape: Shape
    """With the batch and the heads apart, if the model has them so anywhere."""
    scale: float = 1
    softcap: float = 0
    causal: bool = False
    masks: list[tuple[str, Value, float]] = field(default_factory=list)
    """Each is `added`, or says what is `seen` or `hidden`. An added one has a factor."""


@pattern("bmm mm", after=" ".join((*_SOFTMAXES, *_DROPOUTS, *RESHAPES, "permute")))
def _attended(trail: Trail, last: Step, weights: Value, values: Value) -> Match:
    softmax = trail.step(weights, *_SOFTMAXES, past=(*CASTS, *RESHAPES, "permute", *_DROPOUTS))
    require(all(_keeps_order(piece) for piece in trail.pieces if piece.name == "permute"))
    trail.pieces[:] = [piece for piece in trail.pieces if piece.name not in _DROPOUTS]
    shape = softmax["x"].shape
    require(2 <= len(shape) <= 4 and (softmax["dim"] + 1) % len(shape) == 0)
    require(shape[-2:] == weights.shape[-2:] and prod(shape) == prod(weights.shape))
    scores = _scores(trail, softmax["x"])
    require(shape[-2:] == scores.shape[-2:])
    if softmax.name == "_masked_softmax":
        is_padding = softmax["mask_type"] == 1
        scores.masks.append(("padding" if is_padding else "hidden", softmax["mask"], 1))
    leading = (1, 1, *scores.shape[:-2])[-2:]
    left, right = scores.product.inputs[-2:]
    q, q_scale, _ = _operand(trail, left, leading, may_share=False)
    k, k_scale, is_transposed = _operand(trail, right, leading, is_transposed=True)
    v, _, _ = _operand(trail, values, leading, may_scale=False)
    args = {"x": q, "k": k, "v": v, "is_transposed": is_transposed, "leading": leading}
    args |= {"scale": scores.scale * q_scale * k_scale, "softcap": scores.softcap}
    return Match("attention", _attention, args | {"causal": scores.causal, "masks": scores.masks})


def _scores(trail: Trail, value: Any) -> _Scores:
    step = maker_of(value)
    require(step and prod(step.outputs[0].shape))
    assert step is not None
    trail.pieces.append(step)
    if step.name in ("bmm", "mm"):
        return _Scores(step, value.shape)
    if step.name == "baddbmm":
        masks = [("added", step["x"], step["beta"])] if step["beta"] else []
        return _Scores(step, value.shape, step["alpha"], masks=masks)
    if step.name == "add":
        require(step["alpha"] == 1)
        scores = trail.either_way(step, lambda *pair: _with_mask(trail, value, *pair))
    elif step.name == "mul":
        scores = trail.either_way(step, lambda x, by: _scaled(number(by), _scores(trail, x)))
    elif step.name == "div":
        require(number(step["other"]) and not step["rounding_mode"])
        scores = _scaled(1 / number(step["other"]), _scores(trail, step["x"]))
    elif step.name == "tanh":
        scores = _scores(trail, step["x"])
        require(not (scores.masks or scores.causal or scores.softcap))
        scores.softcap = 1
    elif step.name == "masked_fill":
        require(number(step["value"]) < _HIDDEN)
        scores = _scores(trail, step["x"])
        scores.masks.append(("hidden", step["mask"], 1))
    elif step.name == "where":
        is_seen = trail.attempt(number, step["other"]) is not None
        require(number(step["other" if is_seen else "y"]) < _HIDDEN)
        scores = _scores(trail, step["y" if is_seen else "other"])
        scores.masks.append(("seen" if is_seen else "hidden", step["x"], 1))
    elif step.name == "sub":  # The largest score is taken off, as any softmax does.
        peak = trail.step(step["other"], "amax", "max", past=("detach",))
        require(peak["x"].is_same(step["x"]) and peak.outputs[0].shape == (*value.shape[:-1], 1))
        scores = _scores(trail, step["x"])
    elif step.name in CASTS or _keeps_order(step):
        scores = _scores(trail, step["x"])
        if len(value.shape) > 4 or value.shape[-2:] != scores.shape[-2:]:
            return scores  # An einsum passes through such shapes.
    else:
        raise NoMatch
    require(value.shape[-2:] == scores.shape[-2:] and prod(value.shape) == prod(scores.shape))
    require(len(value.shape) <= 4)
    scores.shape = max(scores.shape, value.shape, key=len)
    return scores


def _scaled(factor: float, scores: _Scores) -> _Scores:
    """`cap * tanh(s / cap)` has its scale before the tanh, and its cap after it."""
    require(factor > 0)
    scores.scale *= factor
    scores.softcap *= factor
    scores.masks = [(kind, mask, times * factor) for kind, mask, times in scores.masks]
    return scores


def _with_mask(trail: Trail, total: Value, unmasked: Any, mask: Any) -> _Scores:
    require(isinstance(mask, Value) and isinstance(unmasked, Value))
    require(unmasked.shape == total.shape)
    scores = _scores(trail, unmasked)
    if (seen := trail.attempt(_seen, trail, mask)) is None:
        scores.masks.append(("added", mask, 1))
    elif trail.attempt(_is_triangle, trail, seen):
        scores.causal = True
    else:
        scores.masks.append(("seen", seen, 1))
    return scores


def _seen(trail: Trail, mask: Any) -> Value:
    """The bools from which PyTorch's own attention has made an additive mask."""
    choice = trail.step(mask, "where", past=("expand",))
    require(number(choice["y"]) == 0 and number(choice["other"]) == -np.inf)
    return choice["x"]


def _is_triangle(trail: Trail, seen: Value) -> bool:
    triangle = trail.step(seen, "tril")
    require(triangle["diagonal"] == 0)
    return bool(trail.step(triangle["x"], "ones"))


def _operand(
    trail: Trail,
    value: Value,
    leading: Shape,
    is_transposed: bool = False,
    may_share: bool = True,
    may_scale: bool = True,
) -> tuple[Value, float, bool]:
    """An input of a product as it was before it was cast, scaled, repeated and copied for that."""
    best, kept, scale = (value, 1.0, is_transposed), len(trail.pieces), 1.0
    matrix = value.shape[-2:]
    while (step := maker_of(value)) and isinstance(before := step["x"], Value):
        factor = trail.attempt(number, step["other"]) if step.name == "mul" and may_scale else None
        # Heads are repeated by an axis that lies just before the rows.
        is_shared = before.shape[:-3] == value.shape[:-3] and len(value.shape) > 3
        if factor:
            scale *= factor
        elif is_transposed and step.name in _TRANSPOSES and _swaps(before, value, matrix):
            is_transposed, matrix = False, matrix[::-1]
        elif step.name == "expand" and may_share and is_shared and before.shape[-2:] == matrix:
            pass
        elif not (_keeps_order(step) or is_widening(step)):
            break
        trail.pieces.append(step)
        value = before
        is_by_heads = len(value.shape) == 4 and value.shape[0] == leading[0]
        if value.shape[-2:] == matrix and (is_by_heads or prod(value.shape[:-2]) == prod(leading)):
            best, kept = (value, scale, is_transposed), len(trail.pieces)
    del trail.pieces[kept:]
    return best


def _axes(value: Value) -> list[tuple[int, int]]:
    return [axis for axis in zip(value.shape, value.strides, strict=True) if axis[0] > 1]


def _keeps_order(step: Step) -> bool:
    """Whether its result has the same elements as its input, in the same row-major order."""
    if step.name in _TRANSPOSES:
        return _axes(step["x"]) == _axes(step.outputs[0])
    is_reshape = step.name in (*RESHAPES, "slice")
    return is_reshape and prod(step["x"].shape) == prod(step.outputs[0].shape)


def _swaps(before: Value, after: Value, matrix: Shape) -> bool:
    """Whether `after` ends in that matrix, and `before` in its transpose."""
    axes, swapped = _axes(before), _axes(after)
    if 1 in matrix:
        return axes == swapped and before.shape[-2:] == matrix[::-1]
    is_last = tuple(size for size, _ in swapped[-2:]) == matrix
    return is_last and [*axes[:-2], *axes[:-3:-1]] == swapped


def _attention(
    x: Operand,
    k: Operand,
    v: Operand,
    is_transposed: bool,
    leading: Shape,
    scale: float,
    softcap: float,
    causal: bool,
    masks: Any,
    out: Operand,
) -> Calls:
    def by_heads(one: Operand) -> Operand:
        return typed(reshaped(one, (leading[0], -1, *one.shape[-2:])), out.dtype)

    q, v = by_heads(x), by_heads(v)
    k = by_heads(viewed(k, lambda k: k.swapaxes(-1, -2)) if is_transposed else k)
    if k.shape[1] != v.shape[1]:
        k, v = (_for_each_head(one, q.shape[1]) for one in (k, v))
    is_usual = np.isclose(scale, q.shape[-1] ** -0.5, rtol=1e-7, atol=0)
    args = {"scale": None if is_usual else float(f"{scale:.15g}"), "softcap": softcap}
    attended = call("attention", q, k, v, _one_mask(masks, leading, out), causal=causal, **args)
    return attended._replace(results=[(out.dtype, (*q.shape[:3], v.shape[3]))])


def _for_each_head(shared: Operand, heads: int) -> Operand:
    shape = (shared.shape[0], heads, *shared.shape[2:])
    return derived(shared.dtype, shape, lambda one: one.repeat(heads // one.shape[1], 1), shared)


def _one_mask(masks: Any, leading: Shape, out: Operand) -> Operand | None:
    if not masks:
        return None
    kinds, _, factors = map(list, zip(*masks, strict=True))
    operands = []
    for kind, mask, _ in masks:
        if kind == "padding":
            mask = viewed(mask, lambda mask: mask[:, None, None])
        elif len(mask.shape) == 3 and mask.shape[0] == prod(leading):
            mask = reshaped(mask, (*leading, *mask.shape[1:]))
        operands.append(mask)
    if kinds == ["seen"] or (kinds == ["added"] and factors == [1]):
        return typed(operands[0], out.dtype if kinds == ["added"] else dtypes.BOOL)

    def combined(*arrays: Any) -> Any:
        added, seen = 0, True
        for kind, factor, array in zip(kinds, factors, arrays, strict=True):
            if kind == "added":
                added = added + factor * array
            else:
                seen = seen & ((array != 0) == (kind == "seen"))
        return np.where(seen, added, -np.inf) if "added" in kinds else seen

    shape = np.broadcast_shapes(*(one.shape for one in operands))
    return derived(out.dtype if "added" in kinds else dtypes.BOOL, shape, combined, *operands)


@pattern(FUSED_ATTENTION, after="where expand")
def _with_bool_mask(trail: Trail, last: Step, *_: Any) -> Match:
    name = "attn_mask" if "attn_mask" in last.args else "attn_bias"
    return Match("attention", fused_attention, last.args | {name: _seen(trail, last[name])})
