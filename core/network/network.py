"""A stack of layers under a softmax, trained by plain SGD on the cross-entropy."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import load_engine
from nd4py.core.declare import Op
from nd4py.core.errors import OpError, require
from nd4py.core.network import updates
from nd4py.core.network.launcher import Launcher
from nd4py.core.network.layers import Backward, Dense, Layer, Parameters

_CLIP = 1e-10  # Keeps the logarithm of a probability finite.
_SLOPES: dict[str, Op | str] = {"tanh": updates.TANH_SLOPE, "relu": "relu_bp"}
"""Each takes the activation's output, which so can replace its input."""


class Network:
    """A trainable stack of layers. All its arrays have `dtype`, and stay in the target's memory.

    Weights are drawn in float64 and then rounded, so every dtype starts from the same draw. The
    last layer must be `Dense`: it has one column for each class.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        input_shape: Sequence[int],
        *,
        dtype: Any = None,
        seed: int = 0,
        learning_rate: float = 0.01,
        target: str = "cpu",
    ) -> None:
        self.dtype = dtypes.default_float_dtype() if dtype is None else dtypes.as_dtype(dtype)
        self.input_shape: Shape = tuple(input_shape)
        self.learning_rate = learning_rate
        require(dtypes.is_float(self.dtype), f"a network's dtype must be a float, not {self.dtype}")
        require(layers and isinstance(layers[-1], Dense), "a network must end in a Dense layer")
        require(0 <= learning_rate < inf, f"learning_rate must be from 0 up, not {learning_rate}")
        if min(self.input_shape, default=0) < 1:
            raise OpError(f"input_shape needs sizes of at least 1, not {list(input_shape)}")
        self._upload = np.asarray if target == "reference" else load_engine(target).asarray
        self._stages: list[_Stage] = []
        shape, random = self.input_shape, np.random.RandomState(seed)
        for index, layer in enumerate(layers):
            try:
                shape, start = layer.build(shape, random)
            except OpError as error:
                raise OpError(f"layer {index}, {type(layer).__name__}: {error}") from None
            parameters = dict(zip(layer.parameter_names, map(self._enter, start), strict=True))
            self._stages.append(_Stage(layer, parameters, Launcher(target)))

    def fit(self, features: Array, labels: Array) -> float:
        """Takes one step on a batch, and gives the score from before it."""
        probabilities, backwards = self._forward(features, train=True)
        labels = self._labels(labels, probabilities)
        run = self._stages[-1].run
        grad = run(updates.BLEND, probabilities, self._upload(labels), keep=1.0, take=-1.0)
        rate = self.learning_rate / probabilities.shape[0]
        for stage, backward in zip(reversed(self._stages), reversed(backwards), strict=True):
            grad, gradients = backward(grad, stage is self._stages[0])
            stage.descend(gradients, rate)
        return _cross_entropy(probabilities, labels)

    def output(self, features: Array, train: bool = False) -> Array:
        """The probability of each class. `train` normalises by the batch's own statistics."""
        return np.asarray(self._forward(features, train)[0])

    def score(self, features: Array, labels: Array, train: bool = False) -> float:
        """The mean cross-entropy."""
        probabilities = self.output(features, train)
        return _cross_entropy(probabilities, self._labels(labels, probabilities))

    def parameters(self) -> dict[str, Array]:
        """Copies, each named with its layer's index: `W0`, `b0`, `gamma2` and so on."""
        return {
            f"{name}{index}": np.array(values)
            for index, stage in enumerate(self._stages)
            for name, values in stage.parameters.items()
        }

    def kernels(self) -> list[dict[str, str]]:
        """For each layer, the ops that it has run and the target whose kernel ran each."""
        return [dict(stage.run.kernels) for stage in self._stages]

    def _forward(self, features: Array, train: bool) -> tuple[Array, list[Backward]]:
        shape = np.shape(features)
        if not shape or not shape[0] or prod(shape[1:]) != prod(self.input_shape):
            wanted = f"one or more rows of {prod(self.input_shape)} values"
            raise OpError(f"the features must be {wanted}, not shape {list(shape)}")
        x, backwards = self._enter(np.reshape(features, (-1, *self.input_shape))), []
        for stage in self._stages:
            x, backward = stage.forward(x, train)
            backwards.append(backward)
        return self._stages[-1].run("softmax", x), backwards

    def _labels(self, labels: Array, probabilities: Array) -> Array:
        if np.shape(labels) != probabilities.shape:
            wanted = f"one-hot, of shape {list(probabilities.shape)}"
            raise OpError(f"the labels must be {wanted}, not {list(np.shape(labels))}")
        return self._converted(np.asarray(labels))

    def _enter(self, values: Array) -> Array:
        return self._upload(self._converted(values))

    def _converted(self, values: Array) -> Array:
        return values if values.dtype == self.dtype else dtypes.convert(values, self.dtype)


class _Stage:
    """A layer with its parameters and its activation."""

    def __init__(self, layer: Layer, parameters: Parameters, run: Launcher) -> None:
        self.layer, self.parameters, self.run = layer, parameters, run

    def forward(self, x: Array, train: bool) -> tuple[Array, Backward]:
        y, backward = self.layer.forward(self.run, self.parameters, x, train)
        activation = self.layer.activation
        if activation == "none":
            return y, backward

        def through_activation(grad: Array, is_first: bool) -> tuple[Any, Parameters]:
            return backward(self.run(_SLOPES[activation], y, grad, out=grad), is_first)

        return self.run(activation, y, out=y), through_activation

    def descend(self, gradients: Parameters, rate: float) -> None:
        for name, gradient in gradients.items():
            values = self.parameters[name]
            self.run(updates.BLEND, values, gradient, out=values, keep=1.0, take=-rate)


def _cross_entropy(probabilities: Array, labels: Array) -> float:
    """The mean cross-entropy. It is taken in float64, as the clip would be 0 in float16."""
    clipped = np.asarray(probabilities).astype(np.float64).clip(_CLIP, 1 - _CLIP)
    return float(-(labels.astype(np.float64) * np.log(clipped)).sum() / len(clipped))
