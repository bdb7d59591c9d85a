"""Binds arrays and arguments to an op. A `Call` that exists has passed every check."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare import promotion
from nd4py.core.declare.args import REQUIRED
from nd4py.core.declare.positional import Positional, spread
from nd4py.core.declare.record import Input, Like, Op
from nd4py.core.errors import VALIDATION, OpError, suggestion


@dataclass(slots=True)
class Call:
    """An op with its inputs and arguments, checked, and the shapes and dtypes of its results."""

    op: Op
    inputs: list[Any]
    """One for each declared input: an array, a list of them, or `None`."""
    args: dict[str, Any]
    """Every declared argument."""
    dtype: DType | None
    """What the data inputs are to be converted to."""
    results: list[Like]
    several: bool
    """Whether the outputs travel as a list, even if this call has only one."""
    output_dtypes: tuple[DType, ...] = ()
    """Other dtypes that a supplied output may have."""

    def adopt_dtypes(self, outputs: Sequence[Array | None]) -> None:
        """Lets supplied outputs set the results' dtypes, where the convention allows that."""
        for index, out in enumerate(outputs[: len(self.results)]):
            if out is not None and out.dtype in self.output_dtypes:
                self.results[index] = self.results[index]._replace(dtype=out.dtype)

    @property
    def arrays(self) -> list[Array]:
        return [array for _, _, array in _each_array(self.op, self.inputs)]

    @property
    def placed(self) -> list[Array | None]:
        """`arrays`, with `None` for an optional input whose place a later one would take."""
        given = zip(self.op.inputs.values(), self.inputs, strict=True)
        optional = [array is not None for one, array in given if one.arity == "optional"]
        placed: list[Any] = self.arrays
        if optional != sorted(optional, reverse=True):
            last = max(at for at, array in enumerate(self.inputs) if array is not None)
            placed = self.inputs[: last + 1]
        return placed

    @property
    def data_arrays(self) -> list[Array]:
        each = _each_array(self.op, self.inputs)
        return [array for _, declared, array in each if declared.role == "data"]

    @property
    def reads_output(self) -> bool:
        return self.op.reads_output is not None and self.op.reads_output(**self.args)

    def declarations_of(self, array: Array) -> list[Input]:
        """How the op declares each input for which this very array was given."""
        return [declared for _, declared, one in _each_array(self.op, self.inputs) if one is array]

    def map_inputs(self, change: Any) -> list[Any]:
        """The inputs with each array replaced by `change(array, dtype that it should have)`."""

        # Not recursive: that would be a cycle, and keep large arrays alive until a collection.
        def changed(array: Any, declared: Input) -> Any:
            if array is None:
                return None
            is_converted = declared.role == "data" and self.dtype is not None
            return change(array, self.dtype if is_converted else array.dtype)

        return [
            [changed(entry, declared) for entry in given]
            if isinstance(given, list)
            else changed(given, declared)
            for given, declared in zip(self.inputs, self.op.inputs.values(), strict=False)
        ]

    def result_shapes(self) -> list[Shape]:
        return [like.shape() if callable(like.shape) else like.shape for like in self.results]

    def flop_count(self) -> float:
        if self.op.flops:
            return self.op.flops(*self.inputs, **self.args)
        return max([*(array.size for array in self.arrays), *map(prod, self.result_shapes())])

    def byte_count(self) -> int:
        """The least traffic that the call can cause: each array read or written once."""
        if self.op.traffic:
            return self.op.traffic(*self.inputs, **self.args)
        sized = zip(self.result_shapes(), self.results, strict=True)
        written = sum(prod(shape) * like.dtype.itemsize for shape, like in sized)
        return sum(array.nbytes for array in self.arrays) + written * (1 + self.reads_output)


def bind(op: Op, arrays: Sequence[Any], args: Mapping[str, Any]) -> Call:
    """Checks a call by the named convention. Raises `OpError` if it is not valid."""
    try:
        inputs = spread(arrays, {name: entry.arity for name, entry in op.inputs.items()})
        return _checked(op, list(inputs.values()), args, op.promote)
    except OpError as error:
        raise _naming(op, error) from None


def bind_positional(
    op: Op,
    arrays: Sequence[Any],
    targs: Sequence[float] = (),
    iargs: Sequence[int] = (),
    bargs: Sequence[bool] = (),
    dargs: Sequence[Any] = (),
) -> Call:
    """Checks a call by ND4J's convention. Raises `OpError` if it is not valid."""
    front = op.nd4j or Positional()
    promote = front.promote or (
        promotion.to_first if op.promote is promotion.as_numpy else op.promote
    )
    lists = {"targs": targs, "iargs": iargs, "bargs": bargs, "dargs": dargs}
    try:
        named = front.name_everything(op, arrays, lists)
        inputs = [named.pop(name, None) for name in op.inputs]
        call = _checked(op, inputs, named, promote, not (front.floats_only or op.mutates))
    except OpError as error:
        raise _naming(op, error) from None
    call.output_dtypes = front.output_dtypes
    if front.retype:
        call.results = [front.retype(like, *call.inputs) for like in call.results]
    return call


def check_args(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of `op`: the given ones in canonical form, the rest at their defaults."""
    for name in given:
        if name not in op.args:
            known = f"; it takes {', '.join(op.args) or 'none'}"
            raise OpError(f"has no argument {name!r}{suggestion(name, op.args) or known}")
    args = {}
    for name, declared in op.args.items():
        value = given.get(name, declared.default)
        if value is REQUIRED:
            raise OpError(f"needs the argument {name!r}", VALIDATION)
        try:
            args[name] = declared.read(value)
        except OpError as error:
            raise OpError(f"{name} {error}", error.status) from None
    return args


def _checked(
    op: Op,
    inputs: list[Any],
    given: Mapping[str, Any],
    promote: promotion.Promotion,
    converts_integers: bool = False,
) -> Call:
    data = []
    for name, declared, array in _each_array(op, inputs):
        if array.dtype not in declared.dtypes:
            is_float_data = declared.role == "data" and declared.dtypes == dtypes.FLOATS
            if not (converts_integers and is_float_data and array.dtype in dtypes.INTEGERS):
                message = f"{name} must be {_describe(declared)}, not {array.dtype}"
                raise OpError(message + storage_hint(op, array.dtype), VALIDATION)
            promote = promotion.at_least_float(promote)
        if declared.role == "data":
            data.append(array.dtype)
    call = Call(op, inputs, check_args(op, given), promote(data) if data else None, [], False)
    promoted = inputs if all(dtype == call.dtype for dtype in data) else call.map_inputs(_stand_in)
    results = op.infer(*promoted, **call.args)
    call.several = not isinstance(results, Like)
    call.results = list(results) if call.several else [results]
    if promote is promotion.to_float and not any(map(dtypes.is_float, data)):
        # Of integers NumPy makes float64, and PyTorch and JAX float32.
        call.results = [like._replace(other_dtypes=(dtypes.FLOAT32,)) for like in call.results]
    return call


def _each_array(op: Op, inputs: Sequence[Any]) -> Iterator[tuple[str, Input, Array]]:
    for (name, declared), given in zip(op.inputs.items(), inputs, strict=True):
        if given is None and declared.arity != "optional":
            raise OpError(f"needs the input {name!r}", VALIDATION)
        if given is not None:
            for array in given if declared.arity == "many" else [given]:
                yield name, declared, array


def _stand_in(array: Array, dtype: DType) -> Array:
    """What `infer` sees of an input that is yet to be converted: its shape and new dtype."""
    return array if array.dtype == dtype else np.broadcast_to(np.zeros((), dtype), array.shape)


def _describe(declared: Input) -> str:
    kinds = {dtypes.FLOATS: "a float", dtypes.INTEGERS: "an integer", dtypes.NUMBERS: "a number"}
    kinds[dtypes.ALL] = "a number or a bool"
    for members, kind in kinds.items():
        if set(members) == set(declared.dtypes):
            return kind
    return " or ".join(map(str, declared.dtypes))


def storage_hint(op: Op, refused: DType) -> str:
    """What to add where an op that computes refuses a float8."""
    if not dtypes.is_float8(refused) or any(map(dtypes.is_float8, op.dtypes)):
        return ""
    other = ", or use `scaled_matmul`" if op.family == "matmul" else ""
    return f"; a float8 is for storage, so `cast` it first{other}"


def _naming(op: Op, error: OpError) -> OpError:
    return type(error)(f"{op.name}: {error}", error.status)
