"""The same network in float64 and plain NumPy. It reads the layers' settings and uses no op."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.network.layers import (
    AveragePooling,
    BatchNorm,
    Convolution,
    Dense,
    Layer,
    MaxPooling,
    Parameters,
)

_Pass = tuple[Array, Callable[[Array, float], Array]]
"""An output, and a function of its gradient and the step size that updates the layer and gives
the input's gradient."""


class ReferenceNetwork:
    """The float64 twin of a `Network`, with all of its methods but `kernels`."""

    def __init__(
        self, layers: Sequence[Layer], input_shape: Sequence[int], seed: int, learning_rate: float
    ) -> None:
        self._input_shape, self._learning_rate = input_shape, learning_rate
        self._layers: list[tuple[Layer, Parameters]] = []
        random, x = np.random.RandomState(seed), np.zeros((1, *input_shape))
        for layer in layers:
            self._layers.append((layer, _start(layer, x[0], random)))
            x = _PASSES[type(layer)](*self._layers[-1], x, False)[0]

    def fit(self, features: Array, labels: Array) -> float:
        probabilities, updates = self._forward(features, train=True)
        grad = probabilities - labels.astype(np.float64)
        for update in reversed(updates):
            grad = update(grad, self._learning_rate / len(labels))
        return _score(probabilities, labels)

    def output(self, features: Array, train: bool = False) -> Array:
        return self._forward(features, train)[0]

    def score(self, features: Array, labels: Array, train: bool = False) -> float:
        return _score(self.output(features, train), labels)

    def parameters(self) -> dict[str, Array]:
        return {
            f"{name}{index}": values.copy()
            for index, (_, parameters) in enumerate(self._layers)
            for name, values in parameters.items()
        }

    def _forward(self, features: Array, train: bool) -> tuple[Array, list[Any]]:
        x, updates = features.astype(np.float64).reshape(-1, *self._input_shape), []
        for layer, parameters in self._layers:
            x, update = _PASSES[type(layer)](layer, parameters, x, train)
            x, slope = _activate(layer.activation, x)
            updates += [update, slope]
        weights = np.exp(x - x.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True), updates


def _score(probabilities: Array, labels: Array) -> float:
    surprise = -np.log(np.clip(probabilities, 1e-10, 1 - 1e-10))
    return float((labels.astype(np.float64) * surprise).sum(1).mean())


def _start(layer: Layer, example: Array, random: np.random.RandomState) -> Parameters:
    if isinstance(layer, Convolution):
        draw = random.standard_normal((layer.channels, len(example), *layer.kernel))
        fans = draw[0].size + draw[:, 0].size / (layer.stride[0] * layer.stride[1])
        return {"W": draw * np.sqrt(2 / fans), "b": np.zeros(layer.channels)}
    if isinstance(layer, Dense):
        draw = random.standard_normal((example.size, layer.width))
        return {"W": draw * np.sqrt(2 / sum(draw.shape)), "b": np.zeros(layer.width)}
    if isinstance(layer, BatchNorm):
        zeros = {name: np.zeros(len(example)) for name in ("beta", "mean", "log10stdev")}
        return {"gamma": np.ones(len(example)), **zeros}
    return {}


def _activate(name: str, x: Array) -> _Pass:
    if name == "tanh":
        y = np.tanh(x)
        return y, lambda grad, rate: grad * (1 - y**2)
    if name == "relu":
        return np.maximum(x, 0), lambda grad, rate: grad * (x > 0)
    return x, lambda grad, rate: grad


class _Taps:
    """For each tap of a window, in row-major order, the value that every output position reads."""

    def __init__(self, layer: Any, x: Array, outside: float) -> None:
        pads, axes = [], []
        for size, kernel, stride in zip(x.shape[2:], layer.kernel, layer.stride, strict=True):
            total = max(kernel - 1 - (size - 1) % stride, 0) if layer.padding == "same" else 0
            pads.append((total // 2, total - total // 2))
            axes.append([slice(t, t + size + total - kernel + 1, stride) for t in range(kernel)])
        padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=outside)
        self._shape = padded.shape
        self._inside = [slice(a, a + n) for (a, _), n in zip(pads, x.shape[2:], strict=True)]
        self._places = list(product(*axes))
        self.values = np.stack([padded[..., rows, columns] for rows, columns in self._places])

    def gradient(self, of_values: Any) -> Array:
        """The input's gradient, from that of `values`."""
        padded = np.zeros(self._shape)
        for (rows, columns), grad in zip(self._places, of_values, strict=True):
            padded[..., rows, columns] += grad
        return padded[..., self._inside[0], self._inside[1]]


def _convolution(layer: Convolution, p: Parameters, x: Array, train: bool) -> _Pass:
    taps, weights = _Taps(layer, x, 0), p["W"].reshape(*p["W"].shape[:2], -1)

    def update(grad: Array, rate: float) -> Array:
        grad_x = taps.gradient(np.einsum("noyx,oit->tniyx", grad, weights))
        p["W"] -= rate * np.einsum("noyx,tniyx->oit", grad, taps.values).reshape(p["W"].shape)
        p["b"] -= rate * grad.sum((0, 2, 3))
        return grad_x

    return np.einsum("tniyx,oit->noyx", taps.values, weights) + p["b"][:, None, None], update


def _max_pooling(layer: MaxPooling, p: Parameters, x: Array, train: bool) -> _Pass:
    taps = _Taps(layer, x, -np.inf)

    def update(grad: Array, rate: float) -> Array:
        winner = taps.values.argmax(0)
        return taps.gradient([grad * (winner == tap) for tap in range(len(taps.values))])

    return taps.values.max(0), update


def _average_pooling(layer: AveragePooling, p: Parameters, x: Array, train: bool) -> _Pass:
    taps, inside = _Taps(layer, x, 0), _Taps(layer, np.ones_like(x), 0).values.sum(0)
    mean = taps.values.sum(0) / inside
    return mean, lambda grad, rate: taps.gradient([grad / inside] * len(taps.values))


def _batch_norm(layer: BatchNorm, p: Parameters, x: Array, train: bool) -> _Pass:
    others = (0, *range(2, x.ndim))

    def spread(per_channel: Array) -> Array:
        return np.expand_dims(per_channel, others)

    running = 10 ** (2 * p["log10stdev"])
    mean, variance = (x.mean(others), x.var(others)) if train else (p["mean"], running)
    scale = spread(1 / np.sqrt(variance + layer.epsilon))
    normal = (x - spread(mean)) * scale

    def update(grad: Array, rate: float) -> Array:
        explained = spread(grad.mean(others)) + normal * spread((grad * normal).mean(others))
        grad_x = spread(p["gamma"]) * scale * (grad - explained)
        p["gamma"] -= rate * (grad * normal).sum(others)
        p["beta"] -= rate * grad.sum(others)
        p["mean"] = layer.decay * p["mean"] + (1 - layer.decay) * mean
        p["log10stdev"] = np.log10(layer.decay * running + (1 - layer.decay) * variance) / 2
        return grad_x

    return spread(p["gamma"]) * normal + spread(p["beta"]), update


def _dense(layer: Dense, p: Parameters, x: Array, train: bool) -> _Pass:
    rows = x.reshape(len(x), -1)

    def update(grad: Array, rate: float) -> Array:
        grad_x = (grad @ p["W"].T).reshape(x.shape)
        p["W"] -= rate * rows.T @ grad
        p["b"] -= rate * grad.sum(0)
        return grad_x

    return rows @ p["W"] + p["b"], update


_PASSES: dict[type, Callable[..., _Pass]] = {
    Convolution: _convolution,
    MaxPooling: _max_pooling,
    AveragePooling: _average_pooling,
    BatchNorm: _batch_norm,
    Dense: _dense,
}
