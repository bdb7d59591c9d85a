"""The layers. Each holds only its settings: the network keeps the parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from math import prod, sqrt
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare import Arg, Choice, Int, Ints, Real
from nd4py.core.errors import OpError, require
from nd4py.core.network import updates
from nd4py.core.network.launcher import Launcher

Parameters: TypeAlias = dict[str, Array]
Backward: TypeAlias = Callable[[Array, bool], tuple[Any, Parameters]]
"""From the gradient of a layer's output to those of its input and its parameters. The flag marks
the first layer, which may give `None` for its input."""

_SETTINGS: dict[str, Arg] = {
    "activation": Choice(among=("none", "tanh", "relu")),
    "channels": Int(low=1),
    "width": Int(low=1),
    "kernel": Ints(length=2, low=1),
    "stride": Ints(length=2, low=1),
    "padding": Choice(among=("same", "valid")),
    "epsilon": Real(low=0),
    "decay": Real(low=0),
}


@dataclass(frozen=True)
class Layer(ABC):
    """The base of all layers: settings and an activation, with no parameters of its own."""

    parameter_names: ClassVar[tuple[str, ...]] = ()
    _: KW_ONLY
    activation: Literal["none", "tanh", "relu"] = "none"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            try:
                object.__setattr__(self, name, _SETTINGS[name].convert(value))
            except OpError as error:
                raise OpError(f"{type(self).__name__}: {name} {error}") from None

    @abstractmethod
    def build(self, shape: Shape, random: np.random.RandomState) -> tuple[Shape, list[Array]]:
        """For examples of this shape: the output's shape, and float64 starting parameters."""

    @abstractmethod
    def forward(
        self, run: Launcher, parameters: Parameters, x: Array, train: bool
    ) -> tuple[Array, Backward]:
        """The output before its activation. It changes nothing; a fit then calls `Backward`."""


def _xavier(random: np.random.RandomState, shape: Shape, fan_in: float, fan_out: float) -> Array:
    return random.standard_normal(shape) * sqrt(2 / (fan_in + fan_out))


@dataclass(frozen=True, kw_only=True)
class _Windowed(Layer):
    kernel: tuple[int, int] = (2, 2)
    stride: tuple[int, int] = (1, 1)
    padding: Literal["same", "valid"] = "same"

    @property
    def _window(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": "same" if self.padding == "same" else (0, 0)}

    def _sides(self, shape: Shape) -> Shape:
        require(len(shape) == 3, f"needs examples of [channels, height, width], not {list(shape)}")
        spans = (1, 1) if self.padding == "same" else self.kernel
        axes = zip(shape[1:], spans, self.stride, strict=True)
        sides = tuple((size - span) // stride + 1 for size, span, stride in axes)
        require(min(sides) > 0, f"its kernel {list(self.kernel)} does not fit {list(shape[1:])}")
        return sides


@dataclass(frozen=True)
class Convolution(_Windowed):
    """Cross-correlates with `W`, of shape `[channels, input channels, *kernel]`, and adds `b`."""

    parameter_names = ("W", "b")
    channels: int

    def build(self, shape: Shape, random: np.random.RandomState) -> tuple[Shape, list[Array]]:
        sides, taps = self._sides(shape), prod(self.kernel)
        fans = shape[0] * taps, self.channels * taps / prod(self.stride)
        weights = _xavier(random, (self.channels, shape[0], *self.kernel), *fans)
        return (self.channels, *sides), [weights, np.zeros(self.channels)]

    def forward(
        self, run: Launcher, parameters: Parameters, x: Array, train: bool
    ) -> tuple[Array, Backward]:
        inputs = x, parameters["W"], parameters["b"]
        args = {**self._window, "weight_format": "oihw"}

        def backward(grad: Array, is_first: bool) -> tuple[Any, Parameters]:
            if is_first:
                grad_w, grad_b = run(updates.CONV2D_PARAMETERS_BP, *inputs, grad, **args)
                return None, {"W": grad_w, "b": grad_b}
            grad_x, grad_w, grad_b = run("conv2d_bp", *inputs, grad, **args)
            return grad_x, {"W": grad_w, "b": grad_b}

        return run("conv2d", *inputs, **args), backward


@dataclass(frozen=True)
class _Pooling(_Windowed):
    op: ClassVar[str]

    def build(self, shape: Shape, random: np.random.RandomState) -> tuple[Shape, list[Array]]:
        return (*shape[:1], *self._sides(shape)), []

    def forward(
        self, run: Launcher, parameters: Parameters, x: Array, train: bool
    ) -> tuple[Array, Backward]:
        args: dict[str, Any] = {**self._window, "kernel": self.kernel}

        def backward(grad: Array, is_first: bool) -> tuple[Any, Parameters]:
            return None if is_first else run(f"{self.op}_bp", x, grad, **args), {}

        return run(self.op, x, **args), backward


class MaxPooling(_Pooling):
    """The largest value in each window."""

    op = "maxpool2d"


class AveragePooling(_Pooling):
    """The mean of each window, padding left out."""

    op = "avgpool2d"


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    """Normalises each channel: by the batch in training mode, else by running statistics."""

    parameter_names = ("gamma", "beta", "mean", "log10stdev")
    epsilon: float = 1e-3
    decay: float = 0.9

    def build(self, shape: Shape, random: np.random.RandomState) -> tuple[Shape, list[Array]]:
        require(self.decay <= 1, f"decay must be at most 1, not {self.decay}")
        return shape, [np.ones(shape[0]), *np.zeros((3, shape[0]))]

    def forward(
        self, run: Launcher, parameters: Parameters, x: Array, train: bool
    ) -> tuple[Array, Backward]:
        running_mean, log10stdev = parameters["mean"], parameters["log10stdev"]
        if train:
            others = (0, *range(2, x.ndim))
            mean, variance = (run(op, x, axis=others) for op in ("reduce_mean", "reduce_variance"))
        else:
            mean, variance = running_mean, run(updates.VARIANCE, log10stdev)
        inputs = x, mean, variance, parameters["gamma"], parameters["beta"]
        args: dict[str, Any] = {"epsilon": self.epsilon, "axis": 1}

        def backward(grad: Array, is_first: bool) -> tuple[Any, Parameters]:
            keep, take = self.decay, 1 - self.decay
            run(updates.BLEND, running_mean, mean, out=running_mean, keep=keep, take=take)
            run(updates.BLEND_LOG10STDEV, log10stdev, variance, out=log10stdev, decay=keep)
            grad_x, _, _, grad_gamma, grad_beta = run("batchnorm_bp", *inputs, grad, **args)
            return grad_x, {"gamma": grad_gamma, "beta": grad_beta}

        return run("batchnorm", *inputs, **args), backward


@dataclass(frozen=True)
class Dense(Layer):
    """`x @ W + b`, on each example flattened in C order."""

    parameter_names = ("W", "b")
    width: int

    def build(self, shape: Shape, random: np.random.RandomState) -> tuple[Shape, list[Array]]:
        weights = _xavier(random, (prod(shape), self.width), prod(shape), self.width)
        return (self.width,), [weights, np.zeros(self.width)]

    def forward(
        self, run: Launcher, parameters: Parameters, x: Array, train: bool
    ) -> tuple[Array, Backward]:
        rows, weights = x.reshape(x.shape[0], -1), parameters["W"]

        def backward(grad: Array, is_first: bool) -> tuple[Any, Parameters]:
            grad_x = (
                None
                if is_first
                else run("matmul", grad, weights, transpose_b=True).reshape(x.shape)
            )
            grad_w = run("matmul", rows, grad, transpose_a=True)
            return grad_x, {"W": grad_w, "b": run("reduce_sum", grad, axis=0)}

        return run("add", run("matmul", rows, weights), parameters["b"]), backward
