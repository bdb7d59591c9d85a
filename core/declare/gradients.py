"""Declares a backward op from its forward op, which already says most of it."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_shape
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare.call import check_args
from nd4py.core.declare.domain import Drawn, Picker, same_shapes
from nd4py.core.declare.record import FLOAT, Like, Op
from nd4py.core.declare.registry import declare
from nd4py.core.errors import require


def backward(forward: Op, reference: Callable[..., Any], kernel: Any, **fields: Any) -> Op:
    """Declares `<forward>_bp`, the gradient with respect to each data input that is given.

    It takes the forward op's inputs and arguments, and after the inputs `grad`, the gradient of
    the forward op's output. That may differ from the output's shape by axes of size 1, as in ND4J,
    and reaches `reference` and `kernel` reshaped.
    """

    def shaped(function: Callable[..., Any], skipped: int) -> Callable[..., Any]:
        def with_grad_shaped(*given: Any, **args: Any) -> Any:
            shape = forward.infer(*given[skipped:-1], **args).shape
            return function(*given[:-1], given[-1].reshape(shape), **args)

        return with_grad_shaped

    summary = f"The gradient of `{forward.name}`. {reference.__doc__ or ''}".strip()
    fields = backward_fields(forward) | {"summary": summary} | fields
    return declare(shaped(reference, 0), kernel=shaped(kernel, 2), **fields)


def backward_fields(forward: Op) -> dict[str, Any]:
    """The fields of a backward op that follow from its forward op."""
    inputs = {
        name: replace(entry, dtypes=dtypes.FLOATS) if entry.role == "data" else entry
        for name, entry in forward.inputs.items()
    }
    differentiated = [entry.role == "data" for entry in inputs.values()]
    several = sum(differentiated) > 1 or any(entry.arity == "many" for entry in inputs.values())

    def output_shape(given: Any, args: dict[str, Any]) -> Shape:
        like = forward.infer(*given, **args)
        require(isinstance(like, Like), f"{forward.name} has several outputs, so no one gradient")
        return like.shape

    def infer(*given: Any, **args: Any) -> Like | list[Like]:
        *given_forward, grad = given
        wanted = output_shape(given_forward, args)
        if _squeezed(grad.shape) != _squeezed(wanted):
            require_shape("grad", grad.shape, wanted)
        likes = [
            Like(array.shape, grad.dtype)
            for entry, is_data in zip(given_forward, differentiated, strict=True)
            for array in (entry if isinstance(entry, list) else [entry])
            if is_data and array is not None
        ]
        return likes if several else likes[0]

    def domain(pick: Picker) -> list[Any]:
        entries = list((forward.domain or same_shapes)(_seen_from(pick, forward)))
        args = check_args(forward, {name: pick.arg(name) for name in forward.args})
        kinds = [
            pick.dtype if data else entry.dtypes[0]
            for data, entry in zip(differentiated, inputs.values(), strict=True)
        ]
        return [*entries, output_shape(list(map(_stand_in, entries, kinds)), args)]

    return {
        "name": f"{forward.name}_bp",
        "family": forward.family,
        "inputs": {**inputs, "grad": FLOAT},
        "args": forward.args,
        "nd4j": forward.nd4j and replace(forward.nd4j, inputs=_with_grad(forward), retype=None),
        "infer": infer,
        "backward_stable": forward.backward_stable,
        "domain": domain,
        "gradient_of": forward.name,
    }


def _seen_from(pick: Picker, forward: Op) -> Picker:
    """A picker that presents `forward` as its op, since shared domains look at the op's inputs."""
    view = copy(pick)
    view.op = forward
    view.size, view.choice, view.arg, view.has = pick.size, pick.choice, pick.arg, pick.has  # type: ignore[method-assign]
    return view


def _with_grad(forward: Op) -> str | None:
    """ND4J's list of inputs with `grad` added: after the data, and before any arguments."""
    if forward.nd4j is None or forward.nd4j.inputs is None:
        return None
    words = forward.nd4j.inputs.split()
    last = max(index for index, word in enumerate(words) if word.strip("[]*") in forward.inputs)
    return " ".join([*words[: last + 1], "grad", *words[last + 1 :]])


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _stand_in(entry: Any, dtype: DType) -> Array | list[Any] | None:
    """A valid input for a domain's entry, so that the forward op can give its output's shape."""
    if entry is None or isinstance(entry, list):
        return entry and [_stand_in(one, dtype) for one in entry]
    drawn = entry if isinstance(entry, Drawn) else Drawn(tuple(entry))
    if drawn.make and not dtypes.is_float(dtype):
        return drawn.make(np.random.default_rng(0))
    return np.broadcast_to(
        np.array(drawn.values[0] if drawn.values else 0).astype(dtype), drawn.shape
    )
