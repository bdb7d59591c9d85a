"""Declares a reduction: the arguments, shape rule and ND4J front that all of them share."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

from nd4py.core.arrays.axes import axis_indices, reduced_shape
from nd4py.core.arrays.types import Array, Axes, DType
from nd4py.core.backends.engine import Engine
from nd4py.core.declare.args import Arg, AxisSet, Flag
from nd4py.core.declare.corners import Corner, Nearest
from nd4py.core.declare.domain import over_axes
from nd4py.core.declare.gradients import backward, backward_fields
from nd4py.core.declare.positional import Positional, whole_array_axis
from nd4py.core.declare.record import FLOAT, Input, Like, Op, Split
from nd4py.core.declare.registry import declare


def term_count(x: Array, axis: Axes) -> int:
    """How many elements go into each result."""
    return prod(x.shape[index] for index in axis_indices(axis, x.ndim))


def of_nothing(admits: Callable[..., Array]) -> dict[str, Corner]:
    """The corner of a reduction that has no value for no elements."""
    corner = Corner(lambda x, *_, axis, **__: term_count(x, axis) == 0, admits)
    return {"a reduction of no elements": corner}


def in_input_dtype(like: Like, x: Array, *others: Any) -> Like:
    """The `retype` of an op whose result ND4J gives the dtype of its first input."""
    return like._replace(dtype=x.dtype)


def reducing_front(*flags: str, inputs: str = "x", **fields: Any) -> Positional:
    """ND4J's convention for a reduction.

    ND4J takes the axes as `iargs` or as an input, and the flags as `targs` or `bargs`.
    """
    slots = " ".join(f"[{name}]" for name in ("keepdims", *flags))
    return Positional(
        inputs=f"{inputs} [axis]",
        targs=slots,
        iargs="*axis",
        bargs=slots,
        adapt=whole_array_axis,
        **fields,
    )


def gradient_front(forward: Op) -> Positional:
    """ND4J's convention for a reduction's gradient: one of a single element ignores the axes."""
    front = backward_fields(forward)["nd4j"]

    def adapt(named: dict[str, Any]) -> None:
        front.adapt(named)
        if named["grad"].size == 1:
            named["axis"] = None

    return replace(front, adapt=adapt)


def reduction(
    names: str,
    summary: str,
    reference: Callable[..., Array],
    kernel: Callable[..., None],
    *,
    x: Input = FLOAT,
    args: Mapping[str, Arg] | None = None,
    result: Callable[[DType], tuple[DType, ...]] = lambda dtype: (dtype,),
    gradient: tuple[Callable[..., Array], Callable[..., None]] | None = None,
    gradient_nearest: Nearest | None = None,
    **fields: Any,
) -> Op:
    """Declares a reduction. Its functions get `axis` as a tuple, and keep the reduced axes.

    They are `reference(x, axis, **args)` and `kernel(engine, out, x, axis, **args)`. Those of the
    `gradient` take `grad` after `x`. `result` gives the dtypes that libraries return, ours first.
    """
    name, *synonyms = names.split()

    def infer(x: Array, axis: Axes, keepdims: bool, **args: Any) -> Like:
        return Like.any_of(reduced_shape(x.shape, axis, keepdims), result(x.dtype))

    def run_reference(x: Array, axis: Axes, keepdims: bool, **args: Any) -> Array:
        kept = reference(x, axis_indices(axis, x.ndim), **args)
        return kept.reshape(reduced_shape(x.shape, axis, keepdims))

    def run_kernel(
        engine: Engine, out: Array, x: Array, axis: Axes, keepdims: bool, **args: Any
    ) -> None:
        kept = out.reshape(reduced_shape(x.shape, axis))
        kernel(engine, kept, x, axis_indices(axis, x.ndim), **args)

    def split(x: Array, axis: Axes, keepdims: bool, **args: Any) -> Split:
        kept = [own for own in range(x.ndim) if own not in axis_indices(axis, x.ndim)]
        places = dict(zip(kept, kept if keepdims else range(len(kept)), strict=True))
        return Split([[places.get(own) for own in range(x.ndim)]])

    front = reducing_front(*(args or ()))
    defaults: dict[str, Any] = {"nd4j": front, "infer": infer, "domain": over_axes}
    defaults["split"] = None if "bound" in fields else split
    forward = declare(
        run_reference,
        name,
        family="reduce",
        summary=summary,
        synonyms=tuple(synonyms),
        inputs={"x": x},
        args={"axis": AxisSet(), "keepdims": Flag(), **(args or {})},
        kernel=run_kernel,
        **(defaults | fields),
    )
    if gradient:
        backward(
            forward,
            *map(_with_grad_kept, gradient),
            nd4j=gradient_front(forward),
            unspecified=forward.unspecified,
            nearest=gradient_nearest,
        )
    return forward


def _with_grad_kept(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*given: Any, axis: Axes, keepdims: bool, **args: Any) -> Any:
        *leading, x, grad = given
        kept = grad.reshape(reduced_shape(x.shape, axis))
        return function(*leading, x, kept, axis_indices(axis, x.ndim), **args)

    return wrapper
