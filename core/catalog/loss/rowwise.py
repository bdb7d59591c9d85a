"""Weighted losses with one term for each row of predictions."""

from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import reduced_shape, require_rank
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM, multiply
from nd4py.core.backends.steps import folded, mapped
from nd4py.core.catalog.loss import entropy
from nd4py.core.catalog.loss.weighting import WeightedLoss
from nd4py.core.catalog.reduce.moments import centered, mean_and_spread
from nd4py.core.declare import Int, Like, Picker, Real
from nd4py.core.declare.corners import Corner, spreading
from nd4py.core.errors import require


class _Cosine(WeightedLoss):
    def term_shape(self, shape: Shape, **args: Any) -> Shape:
        return reduced_shape(shape, args["axis"])

    def pick_shape(self, pick: Picker) -> Shape:
        shape = pick.shape("predictions", 1, 3)
        pick.axis(len(shape))
        return shape

    def terms(self, predictions: Array, labels: Array, **args: Any) -> Array:
        return 1 - (predictions * labels).sum(args["axis"], keepdims=True)

    def slopes(self, predictions: Array, labels: Array, **args: Any) -> tuple[Array, Array]:
        return -labels, -predictions

    def run_terms(self, engine: Engine, predictions: Array, labels: Array, **args: Any) -> Array:
        stages = {"term": multiply, "finish": lambda total, count: 1.0 - total}
        return folded(engine, SUM, args["axis"], predictions, labels, **stages)

    def run_slopes(
        self, engine: Engine, predictions: Array, labels: Array, **args: Any
    ) -> tuple[Array, Array]:
        return mapped(engine, multiply, labels, -1.0), mapped(engine, multiply, predictions, -1.0)


_Cosine().declare(
    "cosine_distance_loss",
    "1 - sum(prediction * label) along `axis`, for vectors of unit length.",
    {"axis": Int(-1)},
    iargs="axis",
)


def _gap(prediction: float, label: float) -> float:
    return prediction - label


def _within_a_row(shape: Shape) -> Shape:
    return tuple(range(1, len(shape)))


def _partners(labels: Array) -> int:
    """How many others share an element's row, or 1 where there are none to divide by."""
    return max(prod(labels.shape[1:]) - 1, 1)


class _Pairwise(WeightedLoss):
    def term_shape(self, shape: Shape, **args: Any) -> Shape:
        require_rank("predictions", shape, 1, 2)
        return reduced_shape(shape, _within_a_row(shape))

    def pick_shape(self, pick: Picker) -> Shape:
        return pick.size("rows"), *pick.shape("columns", 0, 1, low=1)

    def terms(self, predictions: Array, labels: Array, **args: Any) -> Array:
        row = _within_a_row(labels.shape)
        spread = np.square(centered(predictions - labels, row)).sum(row, keepdims=True)
        return 4 * spread / _partners(labels)

    def slopes(self, predictions: Array, labels: Array, **args: Any) -> tuple[Array, Array]:
        slope = 8 * centered(predictions - labels, _within_a_row(labels.shape)) / _partners(labels)
        return slope, -slope

    def run_terms(self, engine: Engine, predictions: Array, labels: Array, **args: Any) -> Array:
        gaps = mapped(engine, _gap, predictions, labels)
        _, spread = mean_and_spread(engine, gaps, _within_a_row(labels.shape))
        return mapped(engine, multiply, spread, 4 / _partners(labels))

    def run_slopes(
        self, engine: Engine, predictions: Array, labels: Array, **args: Any
    ) -> tuple[Array, Array]:
        gaps = mapped(engine, _gap, predictions, labels)
        means, _ = mean_and_spread(engine, gaps, _within_a_row(labels.shape))
        offsets, scale = mapped(engine, _gap, gaps, means), 8 / _partners(labels)
        return mapped(engine, multiply, offsets, scale), mapped(engine, multiply, offsets, -scale)


_Pairwise().declare(
    "mean_pairwssqerr_loss",
    "Twice the mean, over the pairs in a row, of the squared difference between their errors. "
    "A row of one, as in a vector, has no pairs and gives 0.",
)


class _Softmax(WeightedLoss):
    def term_shape(self, shape: Shape, **args: Any) -> Shape:
        require_rank("logits", shape, 1)
        require(len(shape) > 1 or not args["smoothing"], "logits of rank 1 cannot be smoothed")
        return reduced_shape(shape, -1)

    def unreduced_shape(self, shape: Shape, **args: Any) -> Shape:
        return shape[:-1] + (1,) * (3 - len(shape))

    def weight_shape(self, weights: Shape, shape: Shape) -> Shape:
        if prod(weights) == 1:
            return ()
        is_vector = len(weights) == len(shape) == 2 and 1 in weights
        return (prod(weights), 1) if is_vector else (*weights, 1)

    def infer(
        self, predictions: Array, weights: Array, labels: Array, reduction: str, **args: Any
    ) -> Like:
        like = super().infer(predictions, weights, labels, reduction, **args)
        if reduction == "none" and weights.size != 1:
            rank = max(predictions.ndim - 1, 2)
            require_rank("weights", weights.shape, rank, rank)
        return like

    def pick_shape(self, pick: Picker) -> Shape:
        return (*pick.shape("rows", 0, 2, low=1), pick.size("classes", 1))

    @staticmethod
    def _blend(labels: Array, smoothing: float) -> tuple[float, float]:
        """ND4J spreads the smoothing over axis 1, whatever the rank."""
        return 1 - smoothing, smoothing and smoothing / max(labels.shape[1], 1)

    def terms(self, predictions: Array, labels: Array, **args: Any) -> Array:
        kept, added = self._blend(labels, **args)
        return entropy.terms(predictions, labels * kept + added, -1)

    def slopes(self, predictions: Array, labels: Array, **args: Any) -> tuple[Array, Array]:
        kept, added = self._blend(labels, **args)
        by_logits, by_labels = entropy.slopes(predictions, labels * kept + added, -1)
        return by_logits, by_labels * kept

    def _smoothed(self, engine: Engine, labels: Array, smoothing: float) -> Array:
        blend = self._blend(labels, smoothing)
        return mapped(engine, lambda y, kept, added: y * kept + added, labels, *blend)

    def run_terms(self, engine: Engine, predictions: Array, labels: Array, **args: Any) -> Array:
        return entropy.run_terms(engine, predictions, self._smoothed(engine, labels, **args), -1)

    def run_slopes(
        self, engine: Engine, predictions: Array, labels: Array, **args: Any
    ) -> tuple[Array, Array]:
        smoothed = self._smoothed(engine, labels, **args)
        by_logits, by_labels = entropy.run_slopes(engine, predictions, smoothed, -1)
        return by_logits, mapped(engine, multiply, by_labels, 1 - args["smoothing"])


_Softmax().declare(
    "softmax_cross_entropy_loss",
    "-sum(labels * log_softmax(predictions)) along the last axis; at least rank 2 unreduced.",
    {"smoothing": Real(0.0, samples=(0.25,))},
    targs="smoothing",
    backward_stable=True,
    unspecified={
        entropy.INFINITE_LOGIT: Corner(lambda logits, *_, **__: np.isinf(logits).any(), spreading)
    },
)
