"""What ND4J's weighted losses share: weights, four ways to reduce, and the gradient of all that."""

from abc import ABC, abstractmethod
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import require_broadcastable, require_shape, summed_to
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM, multiply
from nd4py.core.backends.steps import folded, sum_onto
from nd4py.core.declare import (
    FLOAT,
    NUMBER,
    Arg,
    Choice,
    Input,
    Like,
    Picker,
    Positional,
    declare,
    promotion,
)
from nd4py.core.oracle import leeway

_REDUCTION = Choice("mean", among=("none", "sum", "mean", "mean_by_nonzero"))
_REDUCING = (
    "Each term is multiplied by its weight. `reduction` keeps the terms, sums them, or divides "
    "that sum by the sum of the weights or by the number that are not zero (giving 0 if that is 0)."
)


class WeightedLoss(ABC):
    """A subclass gives the terms and their slopes, once for NumPy and once for the engines.

    Terms keep the rank of the predictions. Slopes are with respect to predictions and labels.
    """

    @abstractmethod
    def terms(self, predictions: Array, labels: Array, **args: Any) -> Array: ...

    @abstractmethod
    def slopes(self, predictions: Array, labels: Array, **args: Any) -> tuple[Array, Array]: ...

    @abstractmethod
    def run_terms(
        self, engine: Engine, predictions: Array, labels: Array, **args: Any
    ) -> Array: ...

    @abstractmethod
    def run_slopes(
        self, engine: Engine, predictions: Array, labels: Array, **args: Any
    ) -> tuple[Array, Array]: ...

    def term_shape(self, shape: Shape, **args: Any) -> Shape:
        return shape

    def unreduced_shape(self, shape: Shape, **args: Any) -> Shape:
        return self.term_shape(shape, **args)

    def weight_shape(self, weights: Shape, shape: Shape) -> Shape:
        """The shape in which the weights broadcast against the terms."""
        return () if prod(weights) == 1 else weights

    def pick_shape(self, pick: Picker) -> Shape:
        return pick.shape("predictions", max_rank=3)

    def infer(
        self, predictions: Array, weights: Array, labels: Array, reduction: str, **args: Any
    ) -> Like:
        shape = predictions.shape
        require_shape("labels", labels.shape, shape)
        terms = self.term_shape(shape, **args)
        require_broadcastable("weights", self.weight_shape(weights.shape, shape), terms)
        result = self.unreduced_shape(shape, **args) if reduction == "none" else ()
        return Like(result, predictions.dtype)

    def declare(
        self,
        name: str,
        summary: str,
        args: dict[str, Arg] | None = None,
        *,
        targs: str = "",
        iargs: str = "",
        predictions: Input = FLOAT,
        labels: Input = NUMBER,
        **fields: Any,
    ) -> None:
        """Declares the loss, and `<name>_grad`."""
        shared: dict[str, Any] = {
            "family": "loss",
            "inputs": {"predictions": predictions, "weights": NUMBER, "labels": labels},
            "args": {"reduction": _REDUCTION, **(args or {})},
            "nd4j": Positional(targs=targs, iargs=f"reduction {iargs}"),
            "promote": promotion.to_first,
            "domain": self._domain,
            **fields,
        }
        declare(
            self._reference,
            name,
            summary=f"{summary} {_REDUCING}",
            infer=self.infer,
            kernel=self._kernel,
            **shared,
        )
        declare(
            self._gradient,
            f"{name}_grad",
            summary=f"The gradient of `{name}` with respect to its three inputs. Terms that are "
            "not reduced count as summed.",
            infer=self._infer_gradient,
            kernel=self._gradient_kernel,
            **shared,
        )

    def _domain(self, pick: Picker) -> list[Shape]:
        shape = self.pick_shape(pick)
        args = {name: pick.arg(name) for name in pick.op.args if name != "reduction"}
        kept = self.unreduced_shape(shape, **args)
        weights = pick.broadcastable("weights", kept)
        return [shape, (1,) * (len(kept) - len(weights)) + weights, shape]

    def _infer_gradient(self, *inputs: Any, **args: Any) -> list[Like]:
        args["reduction"] = "sum"
        self.infer(*inputs, **args)
        return [Like(array.shape, inputs[0].dtype) for array in inputs]

    def _spread(self, weights: Array, predictions: Array, terms: Array) -> tuple[Array, Shape]:
        shape = self.weight_shape(weights.shape, predictions.shape)
        return np.broadcast_to(weights.reshape(shape), terms.shape), shape

    def _reference(
        self, predictions: Array, weights: Array, labels: Array, reduction: str, **args: Any
    ) -> Array:
        terms = self.terms(predictions, labels, **args)
        weights, _ = self._spread(weights, predictions, terms)
        if reduction == "none":
            return (terms * weights).reshape(self.unreduced_shape(predictions.shape, **args))
        return _divided((terms * weights).sum(), _divisor(weights, reduction))

    def _gradient(
        self, predictions: Array, weights: Array, labels: Array, reduction: str, **args: Any
    ) -> list[Array]:
        terms = self.terms(predictions, labels, **args)
        spread, shape = self._spread(weights, predictions, terms)
        divisor = _divisor(spread, reduction)
        if reduction == "mean":
            terms = terms - (terms * spread).sum() / divisor
        by_predictions, by_labels = self.slopes(predictions, labels, **args)
        by_weights = summed_to(terms, shape).reshape(weights.shape)
        return [
            _divided(one, divisor)
            for one in (by_predictions * spread, by_weights, by_labels * spread)
        ]

    def _kernel(
        self, engine: Engine, out: Array, *inputs: Array, reduction: str, **args: Any
    ) -> None:
        predictions, weights, labels = inputs
        terms = self.run_terms(engine, predictions, labels, **args)
        weights, _ = self._spread(weights, predictions, terms)
        if reduction == "none":
            engine.map(multiply, out.reshape(terms.shape), terms, weights)
        else:
            total = folded(engine, SUM, None, terms, weights, term=multiply).reshape(())
            engine.map(_share, out, total, 1.0, _run_divisor(engine, weights, reduction))

    def _gradient_kernel(
        self, engine: Engine, out: list[Array], *inputs: Array, reduction: str, **args: Any
    ) -> None:
        predictions, weights, labels = inputs
        terms = self.run_terms(engine, predictions, labels, **args)
        spread, shape = self._spread(weights, predictions, terms)
        divisor = _run_divisor(engine, spread, reduction)
        is_mean = reduction == "mean"
        total = folded(engine, SUM, None, terms, spread, term=multiply) if is_mean else 0.0
        # A lone weight cancels out of a mean, and its terms would sum to rounding errors alone.
        factor = 0.0 if is_mean and weights.size == 1 else 1.0
        sum_onto(engine, out[1].reshape(shape), terms, total, factor, divisor, term=_by_weight)
        slopes = self.run_slopes(engine, predictions, labels, **args)
        for target, slope in zip(out[::2], slopes, strict=True):
            engine.map(_share, target, slope, spread, divisor)


def _divisor(weights: Array, reduction: str) -> Any:
    if reduction == "mean":
        return weights.sum()
    return np.float64(np.count_nonzero(weights) if reduction == "mean_by_nonzero" else 1)


def _divided(total: Array, divisor: Any) -> Array:
    return leeway.unless_cancelling(np.where(divisor == 0, 0.0, total / divisor), divisor)


def _run_divisor(engine: Engine, weights: Array, reduction: str) -> Array | float:
    if reduction in ("none", "sum"):
        return 1.0
    term = None if reduction == "mean" else _one_unless_zero
    return folded(engine, SUM, None, weights, term=term).reshape(())


def _one_unless_zero(weight: float) -> float:
    return 0.0 if weight == 0.0 else 1.0


def _share(value: float, weight: float, divisor: float) -> float:
    return 0.0 if divisor == 0.0 else value * weight / divisor


def _by_weight(term: float, total: float, factor: float, divisor: float) -> float:
    return _share(term - total / divisor, factor, divisor)
