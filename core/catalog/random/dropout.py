"""Dropout and its gradients."""

from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import require_broadcastable, require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.random_bits import bits53, threshold
from nd4py.core.catalog.random.family import positions, random_op, wide
from nd4py.core.declare import FLOAT, Ints, Like, Picker, Positional, Real
from nd4py.core.errors import require
from nd4py.core.oracle.distributions.masks import Masked
from nd4py.core.oracle.rounding import Rounding

# The long calls of a search get the first. A half would hide a threshold of too few bits.
_PROBABILITIES = (0.1, 0.5, 0.9, 0.0)
_ARGS = {"p": Real(0.5, low=0, samples=_PROBABILITIES), "noise_shape": Ints(None, low=0)}


def _scale(p: float) -> float:
    return 1 / (1 - p) if p < 1 else 0.0


def _mask_shape(x: Array, noise_shape: Shape | None) -> Shape:
    return x.shape if noise_shape is None else (1,) * (x.ndim - len(noise_shape)) + noise_shape


def _infer(x: Array, *grad: Array, p: float, noise_shape: Shape | None, **args: Any) -> Like:
    require(p <= 1, f"p must be from 0 to 1, not {p}")
    require_broadcastable("noise_shape", _mask_shape(x, noise_shape), x.shape)
    for one in grad:
        require_shape("grad", one.shape, x.shape)
    return Like(x.shape, x.dtype)


def _dropped(x: Array, p: float, noise_shape: Shape | None, scale: float, rng: Any) -> Array:
    return np.where(rng.random(_mask_shape(x, noise_shape)) < p, 0.0, wide(x) * scale)


def _distribution(
    rounding: Rounding, *inputs: Array, p: float, noise_shape: Shape | None, scale: Any = None
) -> Masked:
    x, scale = inputs[-1], _scale(p) if scale is None else scale
    # 1 - p and the scale may each be rounded. So may p, which counts for more near 1.
    error = 3 * rounding.intermediate_unit + 2 * rounding.unit * (1 + _scale(p))
    kept = np.asarray(wide(x) * (scale if p < 1 else 0.0))
    masked = Masked(rounding, x.dtype, kept, p, _mask_shape(x, noise_shape), error)
    masked.judged = masked.judged if p < 1 and scale else x.size
    return masked


def _drop(x: Any, scale: Any, limit: Any, key: Any, row: Any, width: Any, column: Any) -> Any:
    return 0.0 if bits53(key, row * width + column) < limit else x * scale


def _kernel(
    engine: Engine,
    out: Array,
    *inputs: Array,
    p: float,
    noise_shape: Shape | None,
    key: int,
    scale: float | None = None,
) -> None:
    x, scale = inputs[-1], _scale(p) if scale is None else scale
    place = positions(engine, _mask_shape(x, noise_shape))
    engine.map(_drop, out, x, scale, threshold(p), key, *place)


def _domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x")
    if not pick.portable:  # TensorFlow and ND4J refuse to drop everything.
        pick.arg("p", [*_PROBABILITIES, 1.0])
        pick.arg("seed", [1, -1])
    pick.arg("p", _PROBABILITIES)
    if "noise_shape" not in pick.args and pick.choice("elements share draws", (False, True)):
        pick.args["noise_shape"] = pick.broadcastable("noise_shape", shape)
    return [shape] * len(pick.op.inputs)


def _from_keeping(named: dict[str, Any]) -> None:
    """ND4J gives the probability of keeping an element."""
    keep = named.pop("keep")
    require(0 < keep <= 1, f"the probability of keeping must be above 0 and at most 1, not {keep}")
    named["p"] = 1 - keep


_FRONT = Positional(inputs="x [noise_shape]", targs="keep", iargs="seed", adapt=_from_keeping)
_BACK = replace(_FRONT, inputs="x grad [noise_shape]")
_SHARED: dict[str, Any] = {
    "infer": _infer,
    "kernel": _kernel,
    "distribution": _distribution,
    "domain": _domain,
    "elementwise": True,
}


def dropout(x: Array, p: float, noise_shape: Shape | None, rng: Any) -> Array:
    """Zero with probability p, and otherwise x / (1 - p). The mask has `noise_shape`, if given."""
    return _dropped(x, p, noise_shape, _scale(p), rng)


def dropout_bp(x: Array, grad: Array, p: float, noise_shape: Shape | None, rng: Any) -> Array:
    """The gradient of `dropout`. The same seed gives the same mask."""
    return dropout(grad, p, noise_shape, rng)


def alpha_dropout_bp(
    x: Array, grad: Array, p: float, noise_shape: Shape | None, scale: float, rng: Any
) -> Array:
    """The gradient of an alpha dropout: zero with probability p, and otherwise grad * scale."""
    return _dropped(grad, p, noise_shape, scale, rng)


_WITH_GRAD = {"x": FLOAT, "grad": FLOAT}
random_op(dropout, inputs={"x": FLOAT}, args=_ARGS, nd4j=_FRONT, **_SHARED)
random_op(dropout_bp, inputs=_WITH_GRAD, args=_ARGS, nd4j=_BACK, gradient_of="dropout", **_SHARED)
random_op(
    alpha_dropout_bp,
    inputs=_WITH_GRAD,
    args={**_ARGS, "scale": Real(1.0, samples=(0.8864,))},
    nd4j=replace(_BACK, targs="keep scale _ _"),
    **_SHARED,
)
