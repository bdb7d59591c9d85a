"""Declares an op whose result is a rearrangement of its input."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import pour
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.positional import Positional
from nd4py.core.declare.record import STORED, Like, Op
from nd4py.core.declare.registry import declare


def rearrangement(
    names: str,
    summary: str,
    *,
    view: Callable[..., Array] = lambda x, **args: x,
    shape: Callable[..., Shape] | None = None,
    reference: Callable[..., Array] | None = None,
    gradient_inputs: str | None = None,
    **fields: Any,
) -> Op:
    """Declares an op that gives `view(x, **args)`, read in row-major order into its `shape`.

    `view` uses view operations alone, and it or `shape` makes the refusals. Given ND4J's
    `gradient_inputs`, it declares the backward op too, for a view that shows no element twice.
    """
    name, *synonyms = names.split()

    def result_shape(x: Array, args: dict[str, Any]) -> Shape:
        return shape(x, **args) if shape else view(x, **args).shape

    def kernel(engine: Engine, out: Array, x: Array, **args: Any) -> None:
        source = view(x, **args)
        if source.shape == out.shape:
            engine.copy(out, source)
        else:
            pour(engine, out, source)

    defaults: dict[str, Any] = {"family": "shape", "inputs": {"x": STORED}}
    forward = declare(
        reference or (lambda x, **args: np.reshape(view(x, **args), result_shape(x, args))),
        name,
        summary=summary,
        synonyms=tuple(synonyms),
        infer=lambda x, **args: Like(result_shape(x, args), x.dtype),
        widen=False,
        kernel=kernel,
        flops=lambda x, **args: 0,
        traffic=lambda x, **args: (
            (min(x.size, size := prod(result_shape(x, args))) + size) * x.itemsize
        ),
        **(defaults | fields),
    )
    if gradient_inputs:
        _declare_backward(forward, view, gradient_inputs)
    return forward


def _declare_backward(forward: Op, view: Callable[..., Array], inputs: str) -> None:
    def reference(x: Array, grad: Array, **args: Any) -> Array:
        result = np.zeros(x.shape, grad.dtype)
        view(result, **args)[...] = grad
        return result

    def kernel(engine: Engine, out: Array, x: Array, grad: Array, **args: Any) -> None:
        if grad.size < out.size:
            engine.copy(out, 0)
        engine.copy(view(out, **args), grad)

    front = replace(forward.nd4j or Positional(), inputs=inputs)
    backward(forward, reference, kernel, nd4j=front, widen=False, flops=lambda *_, **__: 0)
