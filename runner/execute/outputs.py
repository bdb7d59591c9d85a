"""Makes the buffers that a call is to write."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.declare import Like
from nd4py.core.declare.call import Call
from nd4py.core.errors import Unsupported
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.errors import CaseError
from nd4py.runner.execute.context import OUTPUT, CaseContext
from nd4py.runner.judge.oracle import Oracle, held_as
from nd4py.runner.targets.contender import Contender
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Invocation
from nd4py.suites.validate.array_rules import value_problems

_ANY = ArraySpec()


def shared_outputs(
    invocation: Invocation, call: Call | None, inputs: Sequence[Buffer | None]
) -> dict[int, Buffer]:
    """The outputs that are inputs, by their position among the outputs."""
    if any(position >= len(inputs) for position in invocation.inplace):
        raise CaseError(f"inplace: {list(invocation.inplace)} names an input that is not there")
    places = dict(enumerate(invocation.inplace))
    if call is not None and call.op.mutates:
        places = {position: position for position in call.op.mutates if position < len(inputs)}
        if not invocation.inplace:  # a buffer that is supplied gets a copy
            places = {index: index for index in places if index >= len(invocation.outputs)}
    for index, spec in enumerate(invocation.outputs):
        if isinstance(spec, ArraySpec) and spec.shares is not None:
            places[index] = spec.shares
    found = {index: inputs[position] for index, position in places.items()}
    return {index: buffer for index, buffer in found.items() if buffer is not None}


def make_outputs(
    invocation: Invocation,
    context: CaseContext,
    contender: Contender,
    call: Call | None,
    oracle: Oracle,
    shared: dict[int, Buffer],
) -> list[Buffer | None]:
    """A buffer for each output, or `None` where the contender allocates it."""
    likes = call.results if call else _likes_without_op(invocation, contender, oracle)
    count = max(len(likes), len(invocation.outputs), max(shared, default=-1) + 1)
    adds_on = call is not None and call.reads_output
    outputs: list[Buffer | None] = []
    for index in range(count):
        spec = invocation.outputs[index] if index < len(invocation.outputs) else None
        like = likes[index] if index < len(likes) else None
        if index in shared:
            if call is None and isinstance(spec, ArraySpec) and spec.shares is not None:
                _require_room(shared[index], like, index)
            outputs.append(shared[index])
        elif isinstance(spec, str):
            outputs.append(context.buffer(spec))
        elif spec is None and not _is_allocated(like, contender):
            outputs.append(None)
        else:
            outputs.append(_new_output(spec or _ANY, like, index, context, adds_on))
    return outputs


def adopt_supplied(invocation: Invocation, call: Call, outputs: Sequence[Buffer | None]) -> None:
    """Gives the results the dtypes of the case's `outputs`, such as float32 for half inputs.

    It is not to blame for a buffer that cannot hold the op's result.
    """
    supplied = outputs[: len(invocation.outputs)]
    for index, (buffer, like) in enumerate(zip(supplied, call.results, strict=False)):
        if buffer is None:
            continue
        shape, dtype = buffer.array.shape, buffer.dtype
        is_alike = _can_stand_for(dtype, like.dtype)
        if is_alike:
            call.results[index] = like._replace(dtype=dtype)
        if invocation.expect != "reference" or invocation.reference or invocation.raises:
            continue
        due = tuple(call.result_shapes()[index])
        if not is_alike or shape != due:
            raise CaseError(
                f"`outputs` makes output {index} {dtype}{list(shape)},"
                f" but {call.op.name} gives {like.dtype}{list(due)}"
            )


def _require_room(buffer: Buffer, like: Like | None, index: int) -> None:
    """Only the user's reference tells whether an input can hold the result."""
    if like is not None and like[:2] != (buffer.array.shape, buffer.dtype):
        raise Unsupported(f"output {index} differs in shape or dtype from the input that it shares")


def _can_stand_for(supplied: DType, declared: DType) -> bool:
    if supplied in dtypes.INTEGERS and declared in dtypes.INTEGERS:
        return supplied.itemsize <= declared.itemsize  # the reference wraps at its own width
    return supplied == declared or (dtypes.is_float(supplied) and dtypes.is_float(declared))


def _is_allocated(like: Like | None, contender: Contender) -> bool:
    if like is None or not contender.writes_outputs:
        return False
    # An op finds a size that depends on the values as it goes, and only a user's `out` needs it.
    return contender.is_users or not callable(like.shape)


def _new_output(
    spec: ArraySpec, like: Like | None, index: int, context: CaseContext, adds_on: bool
) -> Buffer | None:
    shape = spec.shape
    if shape is None and like is not None:
        shape = tuple(like.shape() if callable(like.shape) else like.shape)
    dtype = (
        like.dtype if like and not spec.dtype else dtypes.as_dtype(spec.dtype or context.case.dtype)
    )
    dtype = held_as(dtype, like.dtype) if like else dtype
    if spec.sources or spec.patch or adds_on:
        if not spec.given("file", "copy", "initial"):
            spec = replace(spec, shape=shape, dtype=dtype.name)
            for key, problem in value_problems(spec, dtype.name):
                raise CaseError(f"output {index}: {key}: {problem}")
        if like is not None and like.order == "F" and not spec.given("order", "layout", "strides"):
            spec = replace(spec, order="f")
        return context.filled(spec, (OUTPUT, context.step, index))
    if shape is None:
        raise CaseError(f"output {index} needs a `shape`, as no op gives it one")
    return context.blank(spec, shape, dtype, like.order.lower() if like else "c")


def _likes_without_op(invocation: Invocation, contender: Contender, oracle: Oracle) -> list[Like]:
    has_more_results = invocation.like and invocation.inplace
    if invocation.raises or not (contender.writes_outputs or has_more_results):
        # The call is to be refused, so any buffer will do as its `out`.
        needs_any = contender.is_users and contender.writes_outputs and not invocation.outputs
        return [Like((0,), dtypes.FLOAT32)] if needs_any else []
    if invocation.specification is not None:
        return [Like(np.shape(due.wanted.values), due.dtype) for due in oracle.dues]
    expected = () if isinstance(invocation.expect, str) else invocation.expect
    return [
        Like(one.shape, dtypes.as_dtype(one.dtype or oracle.float_dtype))
        for one in expected
        if one is not None and one.shape is not None
    ]
