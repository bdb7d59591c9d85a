"""What a mapping calls our ops through."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from nd4py.core import dispatch
from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare.call import Call, bind
from nd4py.core.declare.registry import find_op
from nd4py.core.errors import require
from nd4py.core.formats.variable import dtype_name

Mappings: TypeAlias = dict[str, Callable[..., Any]]


@dataclass
class Caller:
    """Makes the calls of one node with the ops' references, and keeps them."""

    opset: int = 0
    """The version of the node's domain."""
    outputs: tuple[str, ...] = ()
    """Their names. One that the node leaves out is empty."""
    calls: list[Call] = field(default_factory=list)

    def __call__(self, op: str, *inputs: Any, **args: Any) -> Any:
        named = [np.dtype(args["dtype"])] if args.get("dtype") else []
        for dtype in [*named, *(array.dtype for array in inputs if array is not None)]:
            require(dtype in dtypes.RECORDS, f"we have no {dtype_name(dtype)}")
        bound = bind(find_op(op), inputs, args)
        results = dispatch.run(bound, target="reference")
        self.calls.append(bound)
        return results if bound.several else results[0]

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])

    def cast(self, x: Array, dtype: DType) -> Array:
        return x if x.dtype == dtype else self("cast", x, dtype=dtype.name)

    def plus(self, x: Array, y: Array | None) -> Array:
        return x if y is None else self("add", x, y)

    def times(self, x: Array, factor: float) -> Array:
        return x if factor == 1 else self("multiply", x, like(x, factor))


def like(x: Array, number: Any) -> Array:
    """A number as an array of x's dtype."""
    return dtypes.convert(number, x.dtype)


def integers(values: Any) -> tuple[int, ...]:
    """Sizes or axes, which old opsets give as an attribute and new ones as an input."""
    return tuple(map(int, np.ravel(values)))


def number(value: Any) -> Any:
    return np.asarray(value).item()


def dtype_of(element_type: int) -> DType:
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))


def along(axis: int, rank: int, values: Array) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape(-1, *[1] * (rank - axis % rank - 1))


def part(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(*[slice(None)] * (axis % x.ndim), slice(start, stop))]
