"""Ops that draw positions: the next token from logits, and classes by their weights."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_index, require_rank
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM, SUM
from nd4py.core.backends.random_bits import uniform
from nd4py.core.backends.steps import converted, folded, mapped
from nd4py.core.catalog.random.family import positions, random_op, wide
from nd4py.core.declare import FLOAT, Drawn, Dtype, Flag, Int, Like, Picker, Positional, Real
from nd4py.core.errors import require
from nd4py.core.oracle.distributions.base import Draws
from nd4py.core.oracle.distributions.tokens import Cut, Tokens, WeightedTokens
from nd4py.core.oracle.rounding import Rounding

_NO_SOFTMAX = "a row with a NaN, with no finite largest logit, or whose largest overflows"
_NO_WEIGHTS = "a row with a negative weight, or whose sum is not a normal number"
_ROOM = 2**6  # Kernels divide weights by exponential noise, and the quotients need some range.


def _softmax(scores: Array) -> Array:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _drawn(weights: Array, samples: int, rng: Any) -> Array:
    """The first position at which the running sum passes a uniform share of the whole."""
    sums = weights.cumsum(-1)[..., None, :]
    return (sums > rng.random((*weights.shape[:-1], samples, 1)) * sums[..., -1:]).argmax(-1)


def _has_no_softmax(logits: Array, temperature: float = 1.0, **args: Any) -> Array:
    largest = np.abs(wide(logits).max(-1)) / min(temperature or 1.0, 1.0)
    return ~(largest < float(dtypes.finfo(logits.dtype).max) / 2)


def _require_classes(name: str, array: Array, axis: int = -1) -> None:
    require_rank(name, array.shape, 1)
    require(array.shape[axis] > 0, f"{name} has shape {list(array.shape)}, and so nothing to draw")


def _weight(logit: Any, largest: Any, temperature: Any) -> Any:
    return math.exp((logit - largest) / temperature)


def _weights(engine: Engine, logits: Array, temperature: float = 1.0) -> Array:
    """In float64, so that a running sum over a vocabulary loses no token."""
    largest = converted(engine, folded(engine, MAXIMUM, -1, logits), dtypes.FLOAT64)
    weights = engine.empty(logits.shape, dtypes.FLOAT64)
    engine.map(_weight, weights, logits, largest, temperature)
    return weights


def _running(engine: Engine, weights: Array, exclusive: bool = False) -> Array:
    sums = engine.empty(weights.shape, dtypes.FLOAT64)
    engine.scan(SUM, sums, weights, exclusive)
    return sums


def _target(total: Any, key: Any, row: Any, width: Any, column: Any) -> Any:
    return total * uniform(key, row * width + column)


def _is_passed(running: Any, target: Any, total: Any) -> Any:
    return 1 if (running <= target) & (running < total) else 0


def _draw(engine: Engine, weights: Array, samples: int, key: int) -> Array:
    sums = _running(engine, weights)
    total, shape = sums[..., -1:], (*weights.shape[:-1], samples)
    targets = mapped(engine, _target, total, key, *positions(engine, shape))
    drawn = engine.empty((*shape, 1), dtypes.INT64)
    operands = sums[..., None, :], targets[..., None], total[..., None]
    engine.reduce(SUM, drawn, *operands, term=_is_passed)
    return drawn[..., 0]


def sample_logits(
    logits: Array, temperature: float, top_k: int, top_p: float, temperature_last: bool, rng: Any
) -> Array:
    """A token for each row, from the softmax of logits / temperature over the tokens that are kept.

    Those are the `top_k` likeliest, and of them the fewest whose share reaches `top_p`. A `top_k`
    of 0 keeps all, and a temperature of 0 gives the likeliest. With `temperature_last`, as in
    llama.cpp, the cut is made before the division.
    """
    if temperature == 0:
        return wide(logits).argmax(-1)
    order = np.argsort(-wide(logits), -1, stable=True)[..., : top_k if top_k > 0 else None]
    best = np.take_along_axis(wide(logits), order, -1)
    shares = _softmax(best if temperature_last else best / temperature)
    is_cut = shares.cumsum(-1) - shares >= (top_p if top_p < 1 else np.inf)
    is_cut[..., 0] = False
    weights = np.where(is_cut, 0.0, _softmax(best / temperature))
    return np.take_along_axis(order, _drawn(weights, 1, rng), -1)[..., 0]


def _infer_sample(logits: Array, temperature: float, top_p: float, **args: Any) -> Like:
    _require_classes("logits", logits)
    require(top_p <= 1, f"top_p must be from 0 to 1, not {top_p}")
    require(temperature < math.inf, "temperature must be finite")
    return Like.indices(logits.shape[:-1])


def _unless_cut(weight: Any, before: Any, total: Any, top_p: Any) -> Any:
    return weight if (before < top_p * total) | (before == 0.0) else 0.0


def _sample_kernel(engine: Engine, out: Array, logits: Array, key: int, **args: Any) -> None:
    cut, width = Cut(**args), logits.shape[-1]
    kept = min(cut.top_k, width) if cut.top_k > 0 else width
    if cut.temperature == 0:
        engine.arg_reduce(MAXIMUM, out[..., None], logits)
        return
    if kept == width and cut.top_p == 1:
        drawn = _draw(engine, _weights(engine, logits, cut.temperature), 1, key)
        engine.copy(out[..., None], drawn)
        return
    order = engine.empty((*out.shape, kept), dtypes.INT64)
    best = engine.empty(order.shape, logits.dtype)
    engine.argsort(order, logits, descending=True)
    engine.gather(best, logits, order)
    weights = _weights(engine, best, cut.temperature)
    if cut.top_p < 1:
        shares = _weights(engine, best) if cut.temperature_last else weights
        before, total = _running(engine, shares, exclusive=True), folded(engine, SUM, -1, shares)
        engine.map(_unless_cut, weights, weights, before, total, cut.top_p)
    engine.gather(out[..., None], order, _draw(engine, weights, 1, key))


def _sample_domain(pick: Picker) -> list[Any]:
    rows, vocabulary = pick.size("rows"), pick.size("vocabulary", 1)
    pick.arg("temperature", [1.0, 0.6, 2.0, *([] if pick.portable else [0.0])])
    pick.arg("top_p", [1.0, 0.8, 0.5, 0.95, 0.01])
    pick.arg("top_k", [k for k in (0, 4, 2, 1, 50) if k <= vocabulary or not pick.portable])
    return [(rows, vocabulary)]


random_op(
    sample_logits,
    synonyms=("sample", "top_k_top_p_sampling"),
    inputs={"logits": FLOAT},
    args={
        "temperature": Real(1.0, low=0),
        "top_k": Int(0, low=-1),
        "top_p": Real(1.0, low=0),
        "temperature_last": Flag(),
    },
    infer=_infer_sample,
    unspecified={_NO_SOFTMAX: _has_no_softmax},
    kernel=_sample_kernel,
    distribution=lambda rounding, logits, **args: Tokens(
        rounding, wide(logits), _has_no_softmax(logits, **args), Cut(**args)
    ),
    domain=_sample_domain,
)


def multinomial(weights: Array, num_samples: int, rng: Any) -> Array:
    """Positions along the last axis, each drawn in proportion to its weight, with replacement."""
    return _drawn(wide(weights), num_samples, rng)


def _has_no_weights(weights: Array, **args: Any) -> Array:
    limits, total = dtypes.finfo(weights.dtype), wide(weights).sum(-1, keepdims=True)
    is_normal = (total > _ROOM * float(limits.smallest_normal)) & (total < float(limits.max))
    return ~is_normal | (wide(weights) < 0).any(-1, keepdims=True)


def _infer_multinomial(weights: Array, num_samples: int, seed: int | None) -> Like:
    _require_classes("weights", weights)
    return Like.indices((*weights.shape[:-1], num_samples))


random_op(
    multinomial,
    inputs={"weights": FLOAT.within(0, math.inf)},
    args={"num_samples": Int(1, low=1, samples=(7,))},
    infer=_infer_multinomial,
    unspecified={_NO_WEIGHTS: _has_no_weights},
    kernel=lambda engine, out, weights, num_samples, key: engine.copy(
        out, _draw(engine, weights, num_samples, key)
    ),
    distribution=lambda rounding, weights, num_samples: WeightedTokens(
        rounding, np.log(wide(weights)), _has_no_weights(weights), Cut(), (num_samples,)
    ),
    domain=lambda pick: [Drawn((pick.size("rows"), pick.size("classes", 1)), (0, 4))],
)


def random_multinomial(logits: Array, num_samples: int, axis: int, dtype: Any, rng: Any) -> Array:
    """Positions along `axis` of a matrix, drawn from its softmax there, with replacement."""
    weights = _softmax(np.moveaxis(wide(logits), axis, -1))
    return np.moveaxis(_drawn(weights, num_samples, rng), -1, axis)


def _infer_classes(logits: Array, num_samples: int, axis: int, dtype: Any, seed: Any) -> Like:
    require_rank("logits", logits.shape, 2, 2)
    shape, axis = list(logits.shape), axis_index(axis, 2)
    _require_classes("logits", logits, axis)
    like = Like.indices((*shape[:axis], num_samples, *shape[axis + 1 :]), dtype)
    fits = like.dtype in dtypes.INTEGERS and shape[axis] - 1 <= np.iinfo(like.dtype).max
    require(fits, f"dtype must be an integer that holds {shape[axis] - 1}, not {dtype}")
    return like


class _Columns(Tokens):
    """For a matrix whose classes run down its columns."""

    def outside(self, got: Array, allowance: Array | float) -> Array:
        return super().outside(got.mT, allowance).mT

    def wanted(self, index: Any, got: Any) -> str:
        return super().wanted(index[::-1], got)

    def locate(self, got: Array, rng: np.random.Generator) -> Draws:
        return Draws(*(np.swapaxes(field, 1, 2) for field in super().locate(got.mT, rng)))

    def sharper(self, rng: np.random.Generator) -> Any:
        return ((name, values.T) for name, values in super().sharper(rng))


def _classes_distribution(
    rounding: Rounding, logits: Array, num_samples: int, axis: int, dtype: Any
) -> Tokens:
    rows = np.moveaxis(logits, axis, -1)
    kind = Tokens if axis % 2 else _Columns
    return kind(rounding, wide(rows), _has_no_softmax(rows), Cut(), (num_samples,))


def _classes_kernel(
    engine: Engine, out: Array, logits: Array, num_samples: int, axis: int, dtype: Any, key: int
) -> None:
    weights = _weights(engine, np.moveaxis(logits, axis, -1))
    engine.copy(np.moveaxis(out, axis, -1), _draw(engine, weights, num_samples, key))


def _classes_domain(pick: Picker) -> list[Any]:
    shape = pick.size("rows"), pick.size("classes", 1)
    return [shape if pick.arg("axis", [-1, 0]) % 2 else shape[::-1]]


def _from_batch_axis(named: dict[str, Any]) -> None:
    """ND4J names the other axis, and takes a negative dtype for none."""
    named["axis"] = 1 - axis_index(named.pop("batch_axis", 1), 2)
    if named.get("dtype", 0) < 0:
        del named["dtype"]


random_op(
    random_multinomial,
    inputs={"logits": FLOAT},
    args={"num_samples": Int(1, low=1, samples=(7,)), "axis": Int(-1), "dtype": Dtype(None)},
    nd4j=Positional(
        inputs="logits num_samples", iargs="[batch_axis] [dtype]", adapt=_from_batch_axis
    ),
    infer=_infer_classes,
    unspecified={
        _NO_SOFTMAX: lambda logits, axis, **args: np.expand_dims(
            _has_no_softmax(np.moveaxis(logits, axis, -1)), axis
        )
    },
    kernel=_classes_kernel,
    distribution=_classes_distribution,
    domain=_classes_domain,
)
