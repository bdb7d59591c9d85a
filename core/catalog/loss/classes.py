"""The cross entropy of a softmax against labels that are class numbers."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import reduced_shape, require_indices, require_rank, require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM, SUM
from nd4py.core.backends.steps import converted, folded, mapped, per_term
from nd4py.core.catalog.activation.softmax import (
    has_no_finite_maximum,
    log_softmax,
    softmax,
    softmax_of,
)
from nd4py.core.declare import FLOAT, INDEX, Choice, Drawn, Int, Like, Picker, Real, declare, op
from nd4py.core.declare.gradients import backward
from nd4py.core.errors import require
from nd4py.core.oracle import leeway

_NEVER_A_CLASS = -1
_WILD_ROW = "a row that holds +inf or is wholly masked"


def _class_axis(logits: Array) -> int:
    return min(1, logits.ndim - 1)


def _is_target(logits: Array, target: Array, axis: int) -> Array:
    return np.moveaxis(target[..., None] == np.arange(logits.shape[axis]), -1, axis)


def _terms(logits: Array, target: Array, axis: int, ignored: int, smoothing: float = 0.0) -> Array:
    chosen = _is_target(logits, target, axis) & np.expand_dims(target != ignored, axis)
    losses = -log_softmax(logits, axis)
    terms = np.where(chosen, losses, 0.0).sum(axis)
    if not (smoothing and logits.size):
        return terms
    # The same mean, in the two ways that kernels take it. Its bound is then the wider of theirs.
    uniform = np.maximum(losses.mean(axis), losses.min(axis) + logits.max(axis) - logits.mean(axis))
    uniform = leeway.unless_overflowing(
        uniform, lambda sizes: sizes.sum(axis) + sizes.max(axis) * sizes.shape[axis], logits
    )
    return np.where(target != ignored, (1 - smoothing) * terms + smoothing * uniform, 0.0)


def _slopes(
    logits: Array, target: Array, grad: Any, axis: int, ignored: int, smoothing: float = 0.0
) -> Array:
    slope = softmax(logits, axis) - _is_target(logits, target, axis)
    if smoothing and logits.size:
        slope = (
            slope - smoothing / logits.shape[axis] + smoothing * _is_target(logits, target, axis)
        )
    scale = np.expand_dims(np.broadcast_to(grad, target.shape), axis)
    return np.where(np.expand_dims(target != ignored, axis), slope * scale, 0.0)


def _classes(engine: Engine, logits: Array, target: Array, axis: int) -> tuple[Array, Array]:
    """The class of each logit and the target of its row, to broadcast against the logits."""
    numbers = np.arange(logits.shape[axis]).reshape((-1,) + (1,) * (logits.ndim - 1 - axis))
    return engine.asarray(numbers), _signed(engine, target, axis)


def _signed(engine: Engine, target: Array, axis: int) -> Array:
    signed = target if target.dtype.kind == "i" else converted(engine, target, dtypes.INT64)
    return np.expand_dims(signed, axis)


def _run_terms(
    engine: Engine, logits: Array, target: Array, axis: int, ignored: int, smoothing: float = 0.0
) -> Array:
    def term(total: float, top: float, chosen: float, target: int, ignored: int) -> float:
        return 0.0 if target == ignored else math.log(total) - (chosen - top)

    def smoothed(
        term: float, total: float, gap: float, target: int, ignored: int, kept: float, share: float
    ) -> float:
        return 0.0 if target == ignored else kept * term + share * (math.log(total) + gap)

    top = folded(engine, MAXIMUM, axis, logits)
    total = folded(engine, SUM, axis, logits, top, term=lambda x, top: math.exp(x - top))
    signed = _signed(engine, target, axis)
    places, chosen = (engine.empty(top.shape, one) for one in (dtypes.INT64, logits.dtype))
    engine.map(lambda target, ignored: 0 if target == ignored else target, places, signed, ignored)
    if logits.size:
        engine.gather(*(array.swapaxes(axis, -1) for array in (chosen, logits, places)))
    terms = mapped(engine, term, total, top, chosen, signed, ignored)
    if smoothing:
        gap = folded(engine, SUM, axis, logits, top, term=lambda x, top: top - x, finish=per_term)
        engine.map(smoothed, terms, terms, total, gap, signed, ignored, 1 - smoothing, smoothing)
    return terms.reshape(target.shape)


def _run_slopes(
    engine: Engine,
    out: Array,
    logits: Array,
    target: Array,
    grad: Any,
    axis: int,
    ignored: int,
    count: Any = 1,
    smoothing: float = 0.0,
) -> None:
    def slope(
        weight: float,
        number: int,
        target: int,
        ignored: int,
        grad: float,
        count: int,
        on: float,
        off: float,
    ) -> float:
        gap = weight - (on if number == target else off)
        return 0.0 if target == ignored else gap * grad / float(count)

    weights, off = softmax_of(engine, logits, axis), smoothing / max(logits.shape[axis], 1)
    classes = _classes(engine, logits, target, axis)
    engine.map(slope, out, weights, *classes, ignored, grad, count, 1 - smoothing + off, off)


def _divisor(target: Array, ignore_index: int, reduction: str) -> float:
    if reduction != "mean":
        return 1.0
    return float(np.count_nonzero(np.asarray(target) != ignore_index))


def _run_divisor(engine: Engine, target: Array, ignore_index: int, reduction: str) -> Any:
    if reduction != "mean":
        return 1
    count = engine.empty((1,) * target.ndim, dtypes.INT64)
    engine.reduce(SUM, count, target, ignore_index, term=lambda one, ignored: int(one) != ignored)
    return count.reshape(())


def _share(total: float, count: int) -> float:
    return total / float(count)


def cross_entropy(
    logits: Array, target: Array, ignore_index: int, reduction: str, label_smoothing: float
) -> Array:
    """-log_softmax(logits)[target], for logits `[batch, class, ...]` or `[class]`.

    A target of `ignore_index` adds nothing, and does not count toward the mean. `label_smoothing`
    is the share of each target that is spread evenly over all the classes, its own too.
    """
    terms = _terms(logits, target, _class_axis(logits), ignore_index, label_smoothing)
    return terms if reduction == "none" else terms.sum() / _divisor(target, ignore_index, reduction)


def cross_entropy_bp(
    logits: Array,
    target: Array,
    grad: Array,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Array:
    share = grad / _divisor(target, ignore_index, reduction)
    return _slopes(logits, target, share, _class_axis(logits), ignore_index, label_smoothing)


def _cross_entropy(
    engine: Engine,
    out: Array,
    *inputs: Array,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> None:
    logits, target = inputs
    terms = _run_terms(engine, logits, target, _class_axis(logits), ignore_index, label_smoothing)
    total = terms if reduction == "none" else folded(engine, SUM, None, terms).reshape(())
    engine.map(_share, out, total, _run_divisor(engine, target, ignore_index, reduction))


def _cross_entropy_bp(
    engine: Engine,
    out: Array,
    *inputs: Array,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> None:
    logits, target, grad = inputs
    axis, count = _class_axis(logits), _run_divisor(engine, target, ignore_index, reduction)
    spread = np.expand_dims(np.broadcast_to(grad, target.shape), axis)
    _run_slopes(engine, out, logits, target, spread, axis, ignore_index, count, label_smoothing)


def _infer(
    logits: Array, target: Array, ignore_index: int, reduction: str, label_smoothing: float
) -> Like:
    require(label_smoothing <= 1, f"label_smoothing must be at most 1, not {label_smoothing}")
    require_rank("logits", logits.shape, 1)
    axis = _class_axis(logits)
    require_shape("target", target.shape, reduced_shape(logits.shape, axis, keepdims=False))
    require_indices("target", target, logits.shape[axis], ignored=ignore_index)
    return Like(target.shape if reduction == "none" else (), logits.dtype)


def _targets(pick: Picker, rows: Shape, logits: Shape) -> Drawn:
    classes = logits[:2][-1] if logits else 0
    require(classes > 0, "there is no class")
    ignored, share = pick.arg("ignore_index"), pick.choice("share of targets ignored", (0, 0.5, 1))

    def make(rng: np.random.Generator) -> Array:
        return np.where(rng.random(rows) < share, ignored, rng.integers(classes, size=rows))

    return Drawn(rows, make=make, hazards=("ignored indices",) if share else ())


def _domain(pick: Picker) -> list[Any]:
    classes, rows = pick.size("classes", 1), (pick.size("batch"), *pick.shape("space", 0, 2))
    logits = (rows[0], classes, *rows[1:])
    return [logits, _targets(pick, rows, logits)]


def _wild_slopes(logits: Array, *others: Any, **args: Any) -> Array:
    return has_no_finite_maximum(logits, axis=_class_axis(logits))


def _wild_terms(logits: Array, target: Array, reduction: str, **args: Any) -> Any:
    rows = _wild_slopes(logits)
    return rows.reshape(target.shape) if reduction == "none" and rows.ndim else rows.any()


CROSS_ENTROPY = declare(
    cross_entropy,
    inputs={"logits": FLOAT, "target": INDEX.drawn_by(_targets)},
    args={
        "ignore_index": Int(-100, samples=(0, -1)),
        "reduction": Choice("mean", among=("none", "sum", "mean")),
        "label_smoothing": Real(0.0, low=0, samples=(0.1, 0.5)),
    },
    infer=_infer,
    backward_stable=True,
    unspecified={_WILD_ROW: _wild_terms},
    kernel=_cross_entropy,
    domain=_domain,
    flops=lambda logits, target, **args: 4 * logits.size,
)
backward(CROSS_ENTROPY, cross_entropy_bp, _cross_entropy_bp, unspecified={_WILD_ROW: _wild_slopes})


def _infer_sparse(labels: Array, logits: Array) -> Like:
    require_rank("logits", logits.shape, 1)
    require_shape("labels", labels.shape, logits.shape[:-1])
    require_indices("labels", labels, logits.shape[-1])
    return Like(labels.shape, logits.dtype)


def _sparse_domain(pick: Picker) -> list[Any]:
    rows, classes = pick.shape("rows", 0, 3), pick.size("classes", 1)
    return [Drawn(rows, (0, classes - 1)), (*rows, classes)]


_SPARSE: dict[str, Any] = {
    "inputs": {"labels": INDEX, "logits": FLOAT},
    "backward_stable": True,
    "domain": _sparse_domain,
}


def _sparse_loss(engine: Engine, out: Array, labels: Array, logits: Array) -> None:
    engine.copy(out, _run_terms(engine, logits, labels, labels.ndim, _NEVER_A_CLASS))


def _sparse_gradient(engine: Engine, out: Array, labels: Array, logits: Array) -> None:
    _run_slopes(engine, out, logits, labels, 1.0, labels.ndim, _NEVER_A_CLASS)


def _wild_sparse_terms(labels: Array, logits: Array) -> Array:
    return np.atleast_1d(has_no_finite_maximum(logits))[..., 0]


@op(
    infer=_infer_sparse, unspecified={_WILD_ROW: _wild_sparse_terms}, kernel=_sparse_loss, **_SPARSE
)
def sparse_softmax_cross_entropy_loss_with_logits(labels: Array, logits: Array) -> Array:
    """-log_softmax(logits)[labels], with the classes on the last axis."""
    return _terms(logits, labels, labels.ndim, _NEVER_A_CLASS)


@op(
    infer=lambda labels, logits: _infer_sparse(labels, logits)._replace(shape=logits.shape),
    unspecified={_WILD_ROW: lambda labels, logits: has_no_finite_maximum(logits)},
    kernel=_sparse_gradient,
    **_SPARSE,
)
def sparse_softmax_cross_entropy_loss_with_logits_grad(labels: Array, logits: Array) -> Array:
    """The gradient of the summed loss with respect to the logits."""
    return _slopes(logits, labels, 1.0, labels.ndim, _NEVER_A_CLASS)
