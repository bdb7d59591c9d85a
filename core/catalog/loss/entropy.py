"""The cross entropy of a softmax against labels that are probabilities."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import reduced_shape, require_shape
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import folded, scratch
from nd4py.core.catalog.activation.softmax import log_softmax, softmax, softmax_of
from nd4py.core.declare import FLOAT, NUMBER, Int, Like, Positional, op, promotion
from nd4py.core.declare.domain import along_axis

INFINITE_LOGIT = "a row with an infinite logit"


def terms(logits: Array, labels: Array, axis: int) -> Array:
    return -(labels * log_softmax(logits, axis)).sum(axis, keepdims=True)


def slopes(logits: Array, labels: Array, axis: int) -> tuple[Array, Array]:
    by_logits = softmax(logits, axis) * labels.sum(axis, keepdims=True) - labels
    return by_logits, -log_softmax(logits, axis)


def run_terms(engine: Engine, logits: Array, labels: Array, axis: int) -> Array:
    logs = softmax_of(engine, logits, axis, log=True)
    return folded(engine, SUM, axis, logs, labels, term=lambda log, label: -log * label)


def run_slopes(engine: Engine, logits: Array, labels: Array, axis: int) -> tuple[Array, Array]:
    logs, total = softmax_of(engine, logits, axis, log=True), folded(engine, SUM, axis, labels)
    pair = scratch(engine, logs.shape, logs.dtype), scratch(engine, logs.shape, logs.dtype)
    engine.map(
        lambda log, label, total: (math.exp(log) * total - label, -log), pair, logs, labels, total
    )
    return pair


def _infer(logits: Array, labels: Array, axis: int) -> Like:
    require_shape("labels", labels.shape, logits.shape)
    return Like(reduced_shape(logits.shape, axis, keepdims=False), logits.dtype)


def _loss(engine: Engine, out: Array, logits: Array, labels: Array, axis: int) -> None:
    engine.copy(out, run_terms(engine, logits, labels, axis).reshape(out.shape))


def _gradient(engine: Engine, out: list[Array], logits: Array, labels: Array, axis: int) -> None:
    for target, slope in zip(out, run_slopes(engine, logits, labels, axis), strict=True):
        engine.copy(target, slope)


_SHARED: dict[str, Any] = {
    "inputs": {"logits": FLOAT, "labels": NUMBER},
    "args": {"axis": Int(-1)},
    "nd4j": Positional(iargs="[axis]"),
    "promote": promotion.to_first,
    "backward_stable": True,
    "domain": along_axis,
}


@op(
    infer=_infer,
    unspecified={INFINITE_LOGIT: lambda logits, labels, axis: np.isinf(logits).any(axis)},
    kernel=_loss,
    **_SHARED,
)
def softmax_cross_entropy_loss_with_logits(logits: Array, labels: Array, axis: int) -> Array:
    """-sum(labels * log_softmax(logits)) along `axis`."""
    return terms(logits, labels, axis).squeeze(axis)


@op(
    infer=lambda logits, labels, axis: (
        [_infer(logits, labels, axis)._replace(shape=logits.shape)] * 2
    ),
    unspecified={
        INFINITE_LOGIT: lambda logits, labels, axis: np.isinf(logits).any(axis, keepdims=True)
    },
    kernel=_gradient,
    **_SHARED,
)
def softmax_cross_entropy_loss_with_logits_grad(logits: Array, labels: Array, axis: int) -> Any:
    """The gradient of the summed loss with respect to the logits and the labels."""
    return slopes(logits, labels, axis)
