"""What the kinds of convolution share. A kind says how its weights and sizes are to be read."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.axes import require_rank, require_shape
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.catalog.conv_pool.arguments import (
    read_mode,
    space_letters,
    window_slots,
    with_gradient,
)
from nd4py.core.catalog.conv_pool.geometry import Geometry, arranged, restored, restored_shape
from nd4py.core.declare import FLOAT, Choice, Like, Picker, Positional, declare
from nd4py.core.declare.corners import Corner, one_of
from nd4py.core.declare.domain import Domain
from nd4py.core.errors import OpError
from nd4py.core.oracle.sums import sum_of_products

PADDED_INFINITY = "an infinity or NaN that the padding's zeros may multiply"
EMPTY_AXIS = "an empty spatial axis"


class Plan(NamedTuple):
    """A convolution whose sizes have been checked."""

    geometry: Geometry
    groups: int
    data_format: str
    weight_format: str
    channels: int
    """Those of the result."""
    shape: Shape
    """The result's, in the data format."""
    flops: int

    def data(self, array: Array) -> Array:
        return arranged(array, self.data_format)

    def summed(self, correlation: Any, a: Array, b: Array, bias: Array | None = None) -> Array:
        """One of the sums in `correlation.py`, plus a bias for each channel."""
        bilinear = partial(correlation, geometry=self.geometry, groups=self.groups)
        start = None if bias is None else bias.reshape(-1, *(1 for _ in self.geometry.size))
        return sum_of_products(bilinear, a, b, start)

    def grad_bias(self, bias: Array | None, grad: Array) -> list[Array]:
        if bias is None:
            return []
        return [self.data(grad).sum((0, *range(2, grad.ndim))).reshape(bias.shape)]


def weight_formats(rank: int, outer: str = "o", inner: str = "i") -> Choice:
    space = space_letters(rank)
    formats = (space + inner + outer, outer + inner + space, outer + space + inner)
    return Choice(formats[0], among=formats)


def result_like(plan: Plan, x: Array, bias: Array | None) -> Like:
    if bias is not None:
        require_rank("bias", bias.shape, 0, 2)
        if bias.size != plan.channels:
            wanted = f"{plan.channels} elements, one for each output channel"
            raise OpError(f"bias must have {wanted}, not shape {list(bias.shape)}")
    return Like(plan.shape, x.dtype)


def gradients_like(infer: Callable[..., Like]) -> Callable[..., list[Like]]:
    def infer_gradients(*arrays: Any, **args: Any) -> list[Like]:
        *inputs, grad = arrays
        require_shape("grad", grad.shape, infer(*inputs, **args).shape)  # type: ignore[arg-type]
        return [Like(array.shape, grad.dtype) for array in inputs if array is not None]

    return infer_gradients


def flat_bias(bias: Array | None) -> Array | None:
    return bias if bias is None or bias.ndim == 1 else bias.reshape(-1)


def write_grad_bias(engine: Engine, out: Array, grad: Array) -> None:
    """`grad` is `[batch, channel, *space]`."""
    total = out if out.ndim == 1 else engine.empty((out.size,), out.dtype)
    engine.reduce(SUM, total[(None, slice(None)) + (None,) * (grad.ndim - 2)], grad)
    if total is not out:
        engine.copy(out, total.reshape(out.shape))


def picked_shapes(pick: Picker, x: Shape, w: Shape, leading: str, channels: int) -> list[Any]:
    """The shapes of x, w and the bias, in the formats of this call."""
    return [
        restored_shape(x, pick.arg("data_format")),
        restored_shape(w, pick.arg("weight_format"), leading),
        (channels,) if pick.has("bias") else None,
    ]


def nd4j_front(weight_format: Choice, modes: tuple[str, ...], dtype_of: int) -> Positional:
    """ND4J states the kernel's size, and computes in the dtype of one of the inputs."""

    def adapt(named: dict[str, Any]) -> None:
        read_mode(named, *modes)
        layout = weight_format.convert(named.get("weight_format", 0))
        stated, w = named.pop("kernel"), named["w"]
        kernel = [size for size, letter in zip(w.shape, layout, strict=False) if letter in "dhw"]
        if w.ndim == len(layout) and any(0 < a != b for a, b in zip(stated, kernel, strict=True)):
            found = f"w of shape {list(w.shape)} ({layout}) has {kernel}"
            raise OpError(f"the kernel is given as {list(stated)}, but {found}")

    return Positional(
        iargs=f"{window_slots(len(weight_format.default) - 2)} [data_format] [weight_format]",
        adapt=adapt,
        promote=lambda given: given[dtype_of],
    )


class Kind(NamedTuple):
    """A kind of convolution of `x`, `w` and `bias`. Each pair is for the op and its gradient."""

    plan: Callable[..., Plan]
    """Takes the shapes of `x` and `w`, and the arguments."""
    references: tuple[Callable[..., Any], Callable[..., Any]]
    kernels: tuple[Callable[..., None], Callable[..., None]]
    corners: tuple[Callable[..., Any], Callable[..., Any]]
    """Where `PADDED_INFINITY` applies."""

    def infer(self, x: Array, w: Array, bias: Array | None, **args: Any) -> Like:
        return result_like(self.plan(x.shape, w.shape, **args), x, bias)

    def flops(self, x: Array, w: Array, *others: Any, **args: Any) -> int:
        return self.plan(x.shape, w.shape, **args).flops

    def is_empty(self, x: Array, w: Array, *others: Any, **args: Any) -> bool:
        geometry = self.plan(x.shape, w.shape, **args).geometry
        return not prod(geometry.size + geometry.out)

    def fields(self, gradient: bool) -> dict[str, Any]:
        inputs = {"x": FLOAT, "w": FLOAT, "bias": FLOAT.optional}
        return {
            "reference": self.references[gradient],
            "inputs": {**inputs, "grad": FLOAT} if gradient else inputs,
            "infer": gradients_like(self.infer) if gradient else self.infer,
            "unspecified": {
                PADDED_INFINITY: Corner(self.corners[gradient], one_of(np.nan)),
                EMPTY_AXIS: Corner(self.is_empty, one_of(0)),
            },
            "kernel": self.kernels[gradient],
            "flops": lambda *arrays, **args: (1 + gradient) * self.flops(*arrays, **args),
        }

    def declare(
        self, names: str, args: dict[str, Any], domain: Domain, modes: tuple[str, ...] = ()
    ) -> None:
        """Declares the op and its gradient. The first of `names` is the op's own."""
        name, *synonyms = names.split()
        declare(
            name=name,
            synonyms=tuple(synonyms),
            args=args,
            nd4j=nd4j_front(args["weight_format"], modes, dtype_of=1),
            domain=domain,
            **self.fields(gradient=False),
        )
        declare(
            name=f"{name}_bp",
            synonyms=tuple(f"{synonym}_bp" for synonym in synonyms),
            args=args,
            nd4j=nd4j_front(args["weight_format"], modes, dtype_of=-1),
            domain=with_gradient(domain, self.infer),
            gradient_of=name,
            **self.fields(gradient=True),
        )


def gradient_masks(plan: Plan, x: Array, w: Array, bias: Any, leading: str = "oi") -> list[Any]:
    """Masks for the gradients of x, w and the bias, from arranged ones for the first two."""
    masks = [restored(x, plan.data_format), restored(w, plan.weight_format, leading)]
    return masks if bias is None else [*masks, np.False_]
