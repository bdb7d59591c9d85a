"""Scaled dot-product attention and its gradient."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_broadcastable, require_rank, require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.attention import Scoring, attend, attend_back
from nd4py.core.backends.engine import Engine
from nd4py.core.declare import (
    FLOAT,
    Choice,
    Drawn,
    Flag,
    Input,
    Int,
    Ints,
    Like,
    Picker,
    Real,
    Split,
    op,
)
from nd4py.core.declare.corners import Corner, spreading
from nd4py.core.errors import OpError, require
from nd4py.core.oracle import leeway
from nd4py.core.oracle.followed import Followed

_INPUTS = {
    "q": FLOAT,
    "k": FLOAT,
    "v": FLOAT,
    "mask": Input((dtypes.BOOL, *dtypes.FLOATS), "mask").optional,
}
_ARGS = {
    "causal": Flag(),
    "scale": Real(None, samples=(1.0, 0.05, -0.5, 0.0)),
    "window": Int(None, low=1, samples=(3, 1, 16, 64, 100, 128, 1024), off=(0, -1)),
    "window_size": Ints(
        (-1, -1),
        length=2,
        low=-1,
        samples=((2, 1), (2, 0), (0, 0), (3, -1), (-1, 2), (64, 0), (100, 17)),
        off=(None,),
    ),
    "softcap": Real(0.0, low=0, samples=(2.0, 30.0, 50.0), off=(None,)),
    "alignment": Choice("top_left", among=("top_left", "bottom_right")),
}
# A wider window makes an ordinary call too large, if the keys are to reach beyond it.
_NARROW_WINDOW = 128
# The reference takes this many scores at a time, so that long sequences fit in memory.
_SCORES_AT_ONCE = 1 << 18


def _infer(q: Array, k: Array, v: Array, mask: Array | None, **args: Any) -> Like:
    for name, array in zip("qkv", (q, k, v), strict=True):
        require_rank(f"{name} (batch, heads, length, width)", array.shape, 4, 4)
    batch, heads, queries, width = q.shape
    require_shape("k", k.shape, (batch, *k.shape[1:3], width))
    require_shape("v", v.shape, (*k.shape[:3], v.shape[3]))
    if heads % k.shape[1] if k.shape[1] else heads:
        raise OpError(f"the {heads} heads of q do not divide among the {k.shape[1]} of k and v")
    require(args["softcap"] < math.inf, "softcap must be finite: 0 turns it off")
    if mask is not None:
        require_broadcastable("mask", mask.shape, (batch, heads, queries, k.shape[2]))
    return Like((batch, heads, queries, v.shape[3]), q.dtype)


def scoring_of(
    q: Array,
    k: Array,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alignment: str = "top_left",
) -> Scoring:
    """What the arguments of `attention` come to."""
    queries, keys = q.shape[2], k.shape[2]
    reach = queries + keys if window is None else min(window - 1, queries + keys)
    left, right = (reach if side < 0 else min(side, reach) for side in window_size)
    own = keys - queries if alignment == "bottom_right" else 0
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale
    return Scoring(scale, softcap, own - left, own if causal else own + right)


def _full_mask(q: Array, k: Array, mask: Array | None) -> Any:
    return None if mask is None else np.broadcast_to(mask, (*q.shape[:3], k.shape[2]))


def _for_each_head(shared: Any, q: Array) -> Array:
    return np.repeat(shared, q.shape[1] // max(shared.shape[1], 1), axis=1)


def _band(q: Array, k: Array, scoring: Scoring) -> Array:
    """For each query, the keys that its position lets it see. It takes the memory of one row."""
    queries, keys = q.shape[2], k.shape[2]
    lead = np.arange(-queries, keys)
    return sliding_window_view((scoring.first <= lead) & (lead <= scoring.last), keys)[:0:-1]


def _split(q: Array, k: Array, v: Array, mask: Any, **args: Any) -> Split:
    """Queries can be parted once what their positions hide has become a mask."""
    scoring, placing = scoring_of(q, k, **args), ("causal", "window", "window_size", "alignment")
    hides = scoring.hides_any(range(q.shape[2]), range(k.shape[2]))
    queries = None if hides and mask is not None else 2
    if queries is not None:
        mask = _band(q, k, scoring) if hides else mask
        args = {name: _ARGS[name].default for name in placing}
    shared, own = (0, 1, None, None), (0, 1, queries, None)
    axes, scores = [own, shared, shared, own[4 - np.ndim(mask) :]], q[..., :1].size * k.shape[2]
    return Split(axes, [q, k, v, mask], args, temporary=scores)


def _blocks(q: Array, k: Array, mask: Any, **args: Any) -> Iterator[tuple[Array, Array, Any]]:
    """Runs of queries, each with the keys that it may see and what is added to its scores."""
    queries, keys = q.shape[2], k.shape[2]
    mask, band = _full_mask(q, k, mask), _band(q, k, scoring_of(q, k, **args))
    count = max(_SCORES_AT_ONCE // max(len(q) * q.shape[1] * keys, 1), 32)
    for first in range(0, max(queries, 1), count):
        rows = slice(first, first + count)
        seen = band[rows]
        if mask is None or mask.dtype == bool:
            yield q[:, :, rows], seen if mask is None else seen & mask[:, :, rows], None
        else:
            yield q[:, :, rows], seen & (mask[:, :, rows] != -np.inf), mask[:, :, rows]


def _largest_score(scale: float, q: Array, k: Array) -> Array:
    """A kernel may scale last, and may mask a score that overflowed by adding -inf."""
    return (q @ k.mT).max(-1, keepdims=True, initial=0) * max(abs(scale), 1)


def _scores(q: Array, k: Array, scoring: Scoring) -> tuple[Array, Any]:
    """The scores before any mask, and their tanh where they are capped."""
    scores = leeway.rounded(q * scoring.scale) @ k.mT
    if not scoring.softcap:
        return scores, None
    bent = np.tanh(scores / scoring.softcap)
    if isinstance(bent, Followed):  # A kernel may take it as 2 * sigmoid(2x) - 1.
        bent = bent.with_more(2 * bent.rounding.unit)
    return scoring.softcap * bent, bent


def _weights(
    scores: Array, q: Array, k: Array, seen: Array, added: Any, scale: float
) -> tuple[Array, Array]:
    """The weights and their totals. A query that sees no key keeps its weights of zero."""
    scores = scores if added is None else scores + added
    scores = scores if seen.all() else np.where(seen, scores, -np.inf)
    scores = leeway.masked(
        leeway.unless_overflowing(scores, partial(_largest_score, scale), q, k), -1
    )
    peaks = scores.max(-1, keepdims=True, initial=-np.inf)
    sees_any = seen.any(-1, keepdims=True)
    weights = np.exp(scores - np.where(sees_any, peaks, 0.0))
    totals = leeway.renormalized(weights.sum(-1, keepdims=True), weights)
    return weights, np.where(sees_any, leeway.through_logsumexp(totals, peaks), 1.0)


def _softmax(q: Array, keys: Array, mask: Any, **args: Any) -> tuple[Array, list[Any]]:
    """All the weights, and for each run of queries the tanh of its scores."""
    scoring, parts, bends = scoring_of(q, keys, **args), [], []
    for block, seen, added in _blocks(q, keys, mask, **args):
        scores, bent = _scores(block, keys, scoring)
        weights, totals = _weights(scores, block, keys, seen, added, scoring.scale)
        parts.append(weights / totals)
        bends.append(bent)
    return np.concatenate(parts, axis=2), bends


def weights_of(q: Array, k: Array, mask: Any, scale: float | None) -> Array:
    return leeway.through_logarithm(_softmax(q, k, mask, scale=scale)[0])


def _has_no_finite_maximum(q: Array, k: Array, v: Array, mask: Any, **args: Any) -> Any:
    """Also where a score is infinite: whether a kernel meets inf - inf depends on its tiles."""
    wild_keys = _for_each_head(~np.isfinite(k).all((2, 3)), q)[..., None]
    rows = [
        wild_keys
        | ~np.isfinite(block).all(-1)
        | ~seen.any(-1)
        | (not q.shape[3])
        | (added is not None and ~(added < np.inf).all(-1))
        for block, seen, added in _blocks(q, k, mask, **args)
    ]
    return np.concatenate(rows, axis=2)[..., None]


def _is_some_mean(got: Array, own: Array, q: Array, k: Array, v: Array, *_: Any, **__: Any) -> Any:
    """Libraries give NaN, zeros or a mean of the values, which rounding cannot double."""
    largest = _for_each_head(np.abs(v).max(2, keepdims=True, initial=0), q)
    return ~np.isfinite(got) | ~(np.abs(got) > 2 * largest)


def _has_a_wild_value(q: Array, k: Array, v: Array, mask: Any, **args: Any) -> Any:
    """A weight of zero times it is NaN, unless the kernel skips that key."""
    if np.isfinite(v).all():
        return False
    nans = _for_each_head(np.isnan(v), q) * 1.0
    hidden = np.concatenate([~seen @ nans > 0 for _, seen, _ in _blocks(q, k, mask, **args)], 2)
    return hidden | _for_each_head(np.isinf(v).any(2, keepdims=True), q)


def _kernel(
    engine: Engine, out: Array, q: Array, k: Array, v: Array, mask: Any, **args: Any
) -> None:
    attend(engine, out, q, k, v, _full_mask(q, k, mask), scoring_of(q, k, **args))


def _pick_mask(pick: Picker, scores: Shape) -> Drawn | None:
    if not pick.has("mask"):
        return None
    shape = pick.broadcastable("mask", scores)
    if pick.portable:  # PyTorch takes no mask of lower rank, and none beside `causal`.
        pick.arg("causal", [False])
        shape = (1,) * (2 - len(shape)) + shape
    is_additive = pick.choice("mask is additive", (False, True))
    if is_additive and pick.choice("mask is any numbers", (False, True)):
        return Drawn(shape, dtype=pick.dtype)
    pattern = pick.choice("masked keys", ("scattered", "a leading block", "a trailing block"))

    def make(rng: np.random.Generator) -> Array:
        keys = np.arange(shape[-1]) if shape else np.zeros((), int)
        kept = rng.integers(max(keys.size, 1), size=(*shape[:-1], 1)[: len(shape)])
        seen = {
            "scattered": (rng.random(shape) < 0.6) | (keys == kept),
            "a leading block": keys >= kept,
            "a trailing block": keys <= kept,
        }[pattern]
        return np.where(seen, rng.normal(size=shape), -np.inf) if is_additive else np.asarray(seen)

    dtype = pick.dtype if is_additive else dtypes.BOOL
    return Drawn(shape, make=make, dtype=dtype, hazards=(f"masked keys: {pattern}",))


def _pick_hidden_keys(pick: Picker) -> int:
    """Settles the window, and gives how many keys to add so that it leaves some out."""
    window = pick.arg("window")
    sides = pick.arg("window_size", [(-1, -1)] if pick.portable and window else None)
    reach = max([window or 0, *(side + 1 for side in np.ravel(-1 if sides is None else sides))])
    if reach < 1:
        return 0
    is_narrow = bool(reach <= _NARROW_WINDOW)
    if not pick.choice("the keys outnumber the window", (is_narrow, not is_narrow)):
        return 0
    return int(reach) - 1 + pick.size("keys beyond the window", 1)


def _domain(pick: Picker) -> list[Any]:
    batch, shared = pick.size("batch"), pick.size("key heads", 1)
    heads = shared * pick.size("heads for each key head", 1, 8)
    keys, width = pick.size("keys", 1), pick.size("width", 1)
    keys += (hidden := _pick_hidden_keys(pick))
    lengths = {
        "as many as keys": keys,
        "one": 1,
        "somewhat fewer than keys": keys - keys // 4,
        "somewhat more than keys": keys + keys // 4 + 1,
        "any number": None,
    }
    # It comes first, so that it meets each window. It would change nothing in a square.
    if pick.arg("alignment", ["bottom_right", "top_left"]) == "bottom_right":
        # The last few queries reach the edge of a wide window, at a small share of the cost.
        fewer = (keys + 1) // 2 if hidden <= 2 * _NARROW_WINDOW else (keys - hidden + 3) // 2
        lengths = {"far fewer than keys": fewer, **lengths}
    queries = lengths[pick.choice("queries", list(lengths))] or pick.size("length")
    is_narrower = pick.choice("v has its own width", (False, True))
    v = (batch, shared, keys, pick.size("value width", 1) if is_narrower else width)
    mask = _pick_mask(pick, (batch, heads, queries, keys))
    if pick.portable:  # Fused kernels, PyTorch's among them, scale after masks and maxima.
        is_masked = pick.arg("causal") or mask is not None or hidden
        pick.arg("scale", [None, 1.0, 0.05, *([] if is_masked else [0.0])])
    return [(batch, heads, queries, width), (batch, shared, keys, width), v, mask]


def _flops(q: Array, k: Array, v: Array, *others: Any, **args: Any) -> int:
    scoring, rows = scoring_of(q, k, **args), np.arange(q.shape[2])
    starts, stops = (
        np.clip(rows + end, 0, k.shape[2]) for end in (scoring.first, scoring.last + 1)
    )
    scores = int((stops - starts).sum())
    return 2 * len(q) * q.shape[1] * scores * (q.shape[3] + v.shape[3])


@op(
    synonyms=("scaled_dot_product_attention", "sdpa"),
    inputs=_INPUTS,
    args=_ARGS,
    infer=_infer,
    unspecified={
        "a query that sees no key, or has a score that is not finite": Corner(
            _has_no_finite_maximum, _is_some_mean
        ),
        "a value that is infinite, or NaN and masked": Corner(_has_a_wild_value, spreading),
    },
    split=_split,
    kernel=_kernel,
    domain=_domain,
    flops=_flops,
)
def attention(q: Array, k: Array, v: Array, mask: Any, **args: Any) -> Array:
    """`softmax(scale * q @ k.T + mask) @ v` for each head of `[batch, heads, length, width]`.

    `scale` defaults to `1 / sqrt(width)`. `softcap` turns each score `s` into
    `softcap * tanh(s / softcap)` before the mask. A bool mask is true where a query may see a key.
    Query `i` stands at key `p = i`, or with `bottom_right` at `p = i + keys - queries`. With
    `causal` it sees no key after `p`. `window` holds the keys `j` with `|p - j| < window`, and
    `window_size` those from `p - left` to `p + right`, where -1 sets no limit. Neighbouring heads
    of `q` may share one of `k` and `v`.
    """
    k, v, parts = _for_each_head(k, q), _for_each_head(v, q), []
    scoring = scoring_of(q, k, **args)
    for block, seen, added in _blocks(q, k, mask, **args):
        scores, _ = _scores(block, k, scoring)
        weights, totals = _weights(scores, block, k, seen, added, scoring.scale)
        mean = leeway.narrowed_as_shares(weights, totals) @ v / totals
        reach = partial(_largest_score, scoring.scale)
        parts.append(mean if added is not None else leeway.averaged(mean, v, reach, block, k))
    # Until a running maximum meets the peak, any value may have a weight of 1.
    result = np.concatenate(parts, axis=2)
    return leeway.unless_overflowing(result, lambda v: v.sum(2, keepdims=True), v)


def _infer_bp(q: Array, k: Array, v: Array, mask: Any, grad: Array, **args: Any) -> list[Like]:
    require_shape("grad", grad.shape, _infer(q, k, v, mask, **args).shape)  # type: ignore[arg-type]
    return [Like(array.shape, array.dtype) for array in (q, k, v)]


def _is_undefined_bp(q: Array, k: Array, v: Array, mask: Any, grad: Array, **args: Any) -> Any:
    """The items of the batch that are affected."""
    wild = ~np.isfinite(v), ~np.isfinite(grad), _has_no_finite_maximum(q, k, v, mask, **args)
    return np.any([one.any((1, 2, 3), keepdims=True) for one in wild], axis=0)


def _kernel_bp(engine: Engine, outs: list[Array], *arrays: Any, **args: Any) -> None:
    q, k, v, mask, grad = arrays
    attend_back(engine, outs, q, k, v, _full_mask(q, k, mask), grad, scoring_of(q, k, **args))


def _domain_bp(pick: Picker) -> list[Any]:
    q, k, v, mask = _domain(pick)
    return [q, k, v, mask, (*q[:3], v[3])]


@op(
    synonyms=("scaled_dot_product_attention_bp",),
    inputs={**_INPUTS, "grad": FLOAT},
    args=_ARGS,
    infer=_infer_bp,
    unspecified={"a query that sees no key, or an input that is not finite": _is_undefined_bp},
    kernel=_kernel_bp,
    domain=_domain_bp,
    gradient_of="attention",
    flops=lambda *arrays, **args: 2.5 * _flops(*arrays, **args),
)
def attention_bp(q: Array, k: Array, v: Array, mask: Any, grad: Array, **args: Any) -> list[Array]:
    """The gradients of `attention` for `q`, `k` and `v`. The mask counts as a constant."""
    scoring, keys, values = scoring_of(q, k, **args), _for_each_head(k, q), _for_each_head(v, q)
    weights, bends = _softmax(q, keys, mask, **args)
    slopes = grad @ values.mT
    # The same mean, in the two ways that kernels take it. Its bound is then the wider of theirs.
    means = np.maximum(
        *(terms.sum(-1, keepdims=True) for terms in (weights * slopes, grad * (weights @ values)))
    )
    grad_scores = weights * (slopes - means) * scoring.scale
    if scoring.softcap:
        grad_scores = grad_scores * (1 - np.square(np.concatenate(bends, axis=2)))

    def by_key_head(array: Array) -> Array:
        rows = q.shape[1] // max(k.shape[1], 1) * q.shape[2]
        return array.reshape(len(q), k.shape[1], rows, array.shape[-1])

    grad_k = by_key_head(grad_scores).mT @ by_key_head(q)
    return [grad_scores @ keys, grad_k, by_key_head(weights).mT @ by_key_head(grad)]
