"""Declares an elementwise op from two formulas: one for NumPy, one for the map engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import broadcast_shape, summed_to
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.backends.steps import sum_onto
from nd4py.core.declare import promotion
from nd4py.core.declare.args import REQUIRED, Arg
from nd4py.core.declare.corners import Nearest
from nd4py.core.declare.domain import broadcast_shapes
from nd4py.core.declare.gradients import backward
from nd4py.core.declare.positional import Positional, empty_fits_anything
from nd4py.core.declare.record import FLOAT, Input, Like, Op
from nd4py.core.declare.reductions import in_input_dtype
from nd4py.core.declare.registry import declare


def keeping_integers(**slots: Any) -> Positional:
    """ND4J's convention for a float op that it also runs on integers, giving integers."""

    def first_as_float(given: Sequence[DType]) -> DType:
        return promotion.to_float(given[:1])

    return Positional(promote=first_as_float, retype=in_input_dtype, **slots)


def binary_front(**fields: Any) -> Positional:
    """ND4J's convention for an op that broadcasts x against y."""
    return Positional(adapt=empty_fits_anything, **fields)


class Formula(NamedTuple):
    """One function, written twice. Both take the inputs and then the arguments, by position."""

    reference: Callable[..., Any]
    scalar: Scalar


@dataclass(frozen=True)
class Elementwise:
    """Declares the elementwise ops of one family."""

    family: str

    def unary(self, names: str, summary: str, *formula: Any, x: Input = FLOAT, **rest: Any) -> Op:
        return self.declare(names, summary, *formula, inputs={"x": x}, **rest)

    def binary(self, names: str, summary: str, *formula: Any, x: Input = FLOAT, **rest: Any) -> Op:
        rest.setdefault("nd4j", binary_front())
        return self.declare(names, summary, *formula, inputs={"x": x, "y": x}, **rest)

    def declare(
        self,
        names: str,
        summary: str,
        reference: Callable[..., Any],
        scalar: Scalar,
        *,
        inputs: Mapping[str, Input],
        args: Mapping[str, Arg] | None = None,
        result: DType | None = None,
        gradients: Sequence[Formula] = (),
        gradient_synonyms: str = "",
        gradient_nearest: Nearest | None = None,
        **fields: Any,
    ) -> Op:
        """Declares an op. `names` is its name and synonyms, and `args` are ND4J's `targs` in order.

        `gradients` declares the backward op too. It has one formula for each input, which takes
        the inputs, the gradient of the output, and the arguments.
        """
        name, *synonyms = names.split()
        args = args or {}
        first_data = next(i for i, entry in enumerate(inputs.values()) if entry.role == "data")

        def infer(*arrays: Array, **args: Any) -> Like:
            shape = broadcast_shape(*(array.shape for array in arrays))
            return Like(shape, result or arrays[first_data].dtype)

        def kernel(engine: Engine, out: Array, *arrays: Array, **args: Any) -> None:
            engine.map(scalar, out, *arrays, *_operands(args, arrays[first_data].dtype))

        targs = [key if arg.default is REQUIRED else f"[{key}]" for key, arg in args.items()]
        defaults: dict[str, Any] = {
            "nd4j": Positional(targs=" ".join(targs)),
            "infer": infer,
            "kernel": kernel,
            "domain": broadcast_shapes if len(inputs) > 1 else None,
        }
        forward = declare(
            lambda *arrays, **args: reference(*arrays, *args.values()),
            name,
            family=self.family,
            summary=summary,
            synonyms=tuple(synonyms),
            inputs=inputs,
            args=args,
            elementwise=True,
            **(defaults | fields),
        )
        if gradients:
            _declare_backward(
                forward,
                gradients,
                synonyms=tuple(gradient_synonyms.split()),
                nearest=gradient_nearest,
            )
        return forward


def _declare_backward(forward: Op, partials: Sequence[Formula], **fields: Any) -> None:
    def reference(*arrays: Array, **args: Any) -> Any:
        results = [
            summed_to(partial.reference(*arrays, *args.values()), array.shape)
            for partial, array in zip(partials, arrays, strict=False)
        ]
        return results if len(partials) > 1 else results[0]

    def kernel(engine: Engine, out: Any, *arrays: Array, **args: Any) -> None:
        operands = (*arrays, *_operands(args, arrays[0].dtype))
        for partial, one in zip(partials, out if len(partials) > 1 else [out], strict=True):
            sum_onto(engine, one, *operands, term=partial.scalar)

    backward(forward, reference, kernel, elementwise=len(partials) == 1, **fields)


def _operands(args: Mapping[str, Any], dtype: DType) -> list[Any]:
    """The arguments as operands of the scalar function. Beside integers, floats become integers."""
    if dtypes.is_float(dtype):
        return list(args.values())
    return [
        dtypes.convert(np.float64(value), dtype)[()] if isinstance(value, float) else value
        for value in args.values()
    ]
