"""ND4J's attention ops, which have time on the last axis. They are wired from `attention`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.attention import weigh
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import converted
from nd4py.core.catalog.attention.scaled import scoring_of, weights_of
from nd4py.core.declare import FLOAT, Drawn, Flag, Input, Like, Picker, Positional
from nd4py.core.declare.composite import Parts, composite
from nd4py.core.declare.shapes import shape_of, sizes_of

_MASK = Input((dtypes.BOOL, *dtypes.NUMBERS), "mask").optional
_SIZES = {
    "b": "batch",
    "n": "heads",
    "q": "queries",
    "k": "keys",
    "f": "width",
    "v": "value width",
    "x": "width of q",
    "y": "width of k",
    "z": "width of v",
    "o": "output width",
}
_SINGLE = {"q": "b n f q", "k": "b n f k", "v": "b n v k", "mask": "b k", "grad": "b n v q"}
_MULTI = {"q": "b x q", "k": "b y k", "v": "b z k", "w_q": "n f x", "w_k": "n f y", "w_v": "n v z"}
_MULTI |= {"w_o": "nv o", "mask": "b k", "grad": "b o q"}


def _by_head(array: Array) -> Array:
    """A view as `[batch, heads, length, width]`."""
    return (array[:, None] if array.ndim == 3 else array).mT


def _like(array: Array, given: Array) -> Array:
    return array.mT[:, 0] if given.ndim == 3 else array.mT


def _seen(parts: Parts, mask: Any) -> Any:
    def kernel(engine: Engine, mask: Array) -> Array:
        return converted(engine, mask, dtypes.BOOL)

    return mask if mask is None else parts.either(lambda x: x != 0, kernel, mask)[:, None, None]


def _weights(engine: Engine, q: Array, k: Array, mask: Any, scale: float | None) -> Array:
    out = engine.empty((*q.shape[:3], k.shape[2]), q.dtype)
    full = mask if mask is None else np.broadcast_to(mask, out.shape)
    weigh(engine, out, q, k, full, scoring_of(q, k, scale=scale))
    return out


def dot_product_attention(parts: Parts, *inputs: Any, scaled: bool, with_weights: bool) -> Any:
    """`attention` on `[batch, width, length]` or `[batch, heads, width, length]`.

    `mask` is `[batch, keys]`, and hides a key where it is 0. `with_weights` adds the softmax as a
    second result, `[..., keys, queries]`.
    """
    (q, k, v), mask = map(_by_head, inputs[:3]), _seen(parts, inputs[3])
    scale = None if scaled else 1.0
    result = _like(parts.attention(q, k, v, mask, scale=scale), inputs[0])
    if not with_weights:
        return result
    return [result, _like(parts.either(weights_of, _weights, q, k, mask, scale), inputs[0])]


def dot_product_attention_bp(parts: Parts, *inputs: Any, scaled: bool) -> list[Array]:
    """The gradients of `dot_product_attention` for `q`, `k` and `v`."""
    *arrays, mask, grad = inputs
    operands = *map(_by_head, arrays), _seen(parts, mask), _by_head(grad)
    return [_like(one, grad) for one in parts.attention_bp(*operands, scale=None if scaled else 1)]


def _projected(parts: Parts, inputs: Any) -> list[Array]:
    return [parts.matmul(w, x[:, None]) for x, w in zip(inputs[:3], inputs[3:6], strict=True)]


def _merged(heads: Array) -> Array:
    return heads.reshape(len(heads), heads.shape[1] * heads.shape[2], heads.shape[3])


def multi_head_dot_product_attention(parts: Parts, *inputs: Any, **args: Any) -> Any:
    """`dot_product_attention` of `w_q @ q`, `w_k @ k` and `w_v @ v`, which gives them heads.

    `w_o`, `[heads * value width, output width]`, mixes the heads' results.
    """
    found = dot_product_attention(parts, *_projected(parts, inputs), inputs[7], **args)
    heads, *weights = found if args["with_weights"] else [found]
    result = parts.matmul(inputs[6].mT, _merged(heads))
    return [result, *weights] if weights else result


def multi_head_dot_product_attention_bp(parts: Parts, *inputs: Any, scaled: bool) -> list[Array]:
    """The gradients of `multi_head_dot_product_attention` for all but the mask."""

    def over_batch(left: Array, right: Array) -> Array:
        """The sum of `left @ right.T` over the batch, as one product."""
        rows = (one.swapaxes(0, 1) for one in (left, right))
        first, second = (one.reshape(len(one), one.shape[1] * one.shape[2]) for one in rows)
        return parts.matmul(first, second.mT)

    *arrays, w_o, mask, grad = inputs
    projected = _projected(parts, arrays)
    heads = dot_product_attention(parts, *projected, mask, scaled=scaled, with_weights=False)
    grad_heads = parts.matmul(w_o, grad).reshape(heads.shape)
    grads = map(
        _merged, dot_product_attention_bp(parts, *projected, mask, grad_heads, scaled=scaled)
    )
    by_input, by_weights = [], []
    for x, w, own in zip(arrays[:3], arrays[3:], grads, strict=True):
        by_input.append(parts.matmul(w.reshape(own.shape[1], x.shape[1]).mT, own))
        by_weights.append(over_batch(own, x).reshape(w.shape))
    return [*by_input, *by_weights, over_batch(_merged(heads), grad)]


def _declare(forward: Callable[..., Any], backward: Any, table: Mapping[str, str]) -> None:
    names = [name for name in table if name not in ("mask", "grad")]

    def patterns(has_heads: bool) -> dict[str, str]:
        shapes = {**table, "weights": "b n k q"}
        is_whole = has_heads or table is _MULTI
        return shapes if is_whole else {name: one.replace("n", "") for name, one in shapes.items()}

    def measured(arrays: Any) -> tuple[dict[str, str], dict[str, int]]:
        shapes = patterns(arrays[0].ndim != 3)
        return shapes, sizes_of(shapes, dict(zip(table, arrays, strict=False)))

    def infer(*arrays: Any, scaled: bool, with_weights: bool = False) -> Any:
        (shapes, sizes), dtype = measured(arrays), arrays[0].dtype
        if len(arrays) == len(table):
            return [Like(array.shape, dtype) for array in arrays[:-2]]
        result, weights = (Like(shape_of(shapes[one], sizes), dtype) for one in ("grad", "weights"))
        return [result, weights] if with_weights else result

    def flops(*arrays: Any, **args: Any) -> int:
        sizes = {"n": 1} | measured(arrays)[1]
        products = "bnqkf+bnqkv" + "+bnfxq+bnfyk+bnvzk+bnvoq" * (table is _MULTI)
        return (6 if len(arrays) == len(table) else 2) * shape_of(products, sizes)[0]

    def domain(pick: Picker) -> list[Any]:
        shapes = patterns(table is _MULTI or pick.choice("has heads", (False, True)))
        used = "".join(shapes.values())
        sizes = {
            one: pick.size(name, int(one != "b")) for one, name in _SIZES.items() if one in used
        }
        drawn: dict[str, Any] = {name: shape_of(shapes[name], sizes) for name in pick.op.inputs}

        for name in (name for name in drawn if name.startswith("w_")):
            most = drawn[name][-1] ** -0.5  # Larger weights saturate the softmax.
            drawn[name] = Drawn(drawn[name], (-most, most))

        def make(rng: np.random.Generator) -> Array:
            kept = rng.integers(sizes["k"], size=(sizes["b"], 1))
            return (rng.random((sizes["b"], sizes["k"])) < 0.6) | (np.arange(sizes["k"]) == kept)

        has_mask = pick.has("mask")
        drawn["mask"] = Drawn(drawn["mask"], make=make, dtype=pick.dtype) if has_mask else None
        return list(drawn.values())

    def is_undefined(*arrays: Any, **args: Any) -> bool:
        mask, given = arrays[len(names)], [one for one in arrays if one is not None]
        is_blind = not arrays[1].shape[-1] or (mask is not None and not mask.any(-1).all())
        return is_blind or not all(np.isfinite(one).all() for one in given)

    inputs = dict.fromkeys(names, FLOAT) | {"mask": _MASK}
    shared: dict[str, Any] = {
        "family": "attention",
        "infer": infer,
        "domain": domain,
        "flops": flops,
    }
    shared["unspecified"] = {"a row that sees no key, or an input that is not finite": is_undefined}
    args = {"scaled": Flag(True), "with_weights": Flag()}
    composite(forward, inputs=inputs, args=args, nd4j=Positional(iargs=" ".join(args)), **shared)
    composite(
        backward,
        inputs=inputs | {"grad": FLOAT},
        args={"scaled": Flag(True)},
        nd4j=Positional(inputs=" ".join([*names, "grad", "[mask]"]), iargs="scaled"),
        gradient_of=forward.__name__,
        **shared,
    )


_declare(dot_product_attention, dot_product_attention_bp, _SINGLE)
_declare(multi_head_dot_product_attention, multi_head_dot_product_attention_bp, _MULTI)
