"""Binds a case's arrays and arguments to its op, by the convention that the case asks for."""

from collections.abc import Sequence
from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.declare import Op
from nd4py.core.declare.call import Call, bind, bind_positional
from nd4py.core.errors import OpError
from nd4py.suites.model.case import Invocation


def bind_invocation(op: Op, invocation: Invocation, arrays: Sequence[Array | None]) -> Call:
    lists = (invocation.targs, invocation.iargs, invocation.bargs, invocation.dargs)
    if not any(lists) and (invocation.is_named or _needs_more(op, len(arrays))):
        return bind(op, arrays, invocation.args or {})
    call = bind_positional(op, arrays, *lists)
    if op.nd4j and op.nd4j.inplace_only and not invocation.inplace:
        raise OpError(f"{op.name}: works in place only; the case needs `inplace`")
    return call


def describe_call(name: str, inputs: Sequence[str], args: dict[str, Any]) -> str:
    named = [f"{key}={value!r}" for key, value in args.items()]
    return f"{name}({', '.join([*inputs, *named])})"


def _needs_more(op: Op, input_count: int) -> bool:
    """Whether ND4J's convention lacks a required argument in a call that has inputs alone."""
    front = op.nd4j
    if front is None:
        return False
    slots = f"{front.targs} {front.iargs} {front.bargs} {front.dargs}".split()
    inputs = [word for word in (front.inputs or "").split() if not word.startswith("[")]
    return len(inputs) > input_count or any(slot[0] not in "[*" for slot in slots)
