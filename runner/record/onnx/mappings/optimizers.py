"""The optimisers of ONNX's training domain. Each node steps several tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, number


def _each(
    step: Callable[..., list[Array]],
    states: int,
    call: Caller,
    rate: Array,
    steps: Array,
    *arrays: Array,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
    **options: Any,
) -> list[Array]:
    """`step` gives what to take from a tensor, and then its new states."""
    count, results = len(arrays) // (2 + states), []
    for x, grad, *state in (arrays[index::count] for index in range(count)):
        grad = call("axpy", x, grad, alpha=norm_coefficient) if norm_coefficient else grad
        update, *state = step(call, number(rate), number(steps), grad, *state, **options)
        results.append([call.times(call("subtract", x, update), 1 - norm_coefficient_post), *state])
    return [array for column in zip(*results, strict=True) for array in column]


def _adagrad(
    call: Caller,
    rate: float,
    steps: int,
    *arrays: Array,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
) -> list[Array]:
    return call("ada_grad_updater", *arrays, lr=rate / (1 + steps * decay_factor), epsilon=epsilon)


def _adam(
    call: Caller,
    rate: float,
    steps: int,
    *arrays: Array,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
) -> list[Array]:
    grad, mean, square = arrays
    # At step 0 ONNX corrects no bias, so we undo the correction of our first step.
    lr = rate if steps else rate * (1 - alpha) / (1 - beta) ** 0.5
    args = {"beta1": alpha, "beta2": beta, "epsilon": epsilon, "iteration": max(steps - 1, 0)}
    update, square, mean = call("adam_updater", grad, square, mean, lr=lr, **args)
    return [update, mean, square]


def _momentum(
    call: Caller, rate: float, steps: int, *arrays: Array, alpha: float, beta: float, mode: str
) -> list[Array]:
    grad, velocity = arrays
    velocity = call("axpy", velocity, call.times(grad, beta if steps else 1), alpha=alpha)
    ahead = call("axpy", velocity, grad, alpha=alpha) if mode == "nesterov" else velocity
    return [call("sgd_updater", ahead, lr=rate), velocity]


MAPPINGS: Mappings = {
    "ai.onnx.preview.training.Adagrad": partial(_each, _adagrad, 1),
    "ai.onnx.preview.training.Adam": partial(_each, _adam, 2),
    "ai.onnx.preview.training.Momentum": partial(_each, _momentum, 1),
}
