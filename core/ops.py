"""Every op as a function, on NumPy arrays of any strides.

    ops.matmul(a, b, out=z, alpha=1.0, beta=1.0)
    ops.softmax(x, axis=1, target="reference")
    residual, code = ops.execute("encode_threshold", [x], targs=[0.5])

An op with one output returns it (`out`, if given); with several, a tuple.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from nd4py.core import dispatch
from nd4py.core.arrays.types import Array
from nd4py.core.declare import Op, all_ops, find_op
from nd4py.core.declare.call import Call, bind, bind_positional
from nd4py.core.declare.operands import as_arrays
from nd4py.core.errors import OpError
from nd4py.core.fastpath.shortcuts import Shortcuts

__all__ = ["execute"]

_positional_shortcuts = cache(Shortcuts)


def execute(
    name: str,
    inputs: Sequence[Any],
    outputs: Sequence[Array | None] | None = None,
    *,
    targs: Sequence[float] = (),
    iargs: Sequence[int] = (),
    bargs: Sequence[bool] = (),
    dargs: Sequence[Any] = (),
    inplace: bool = False,
    target: str = "cpu",
) -> list[Array]:
    """Calls an op by ND4J's convention and returns its outputs.

    Outputs that are not supplied are allocated. With `inplace`, output `i` is input `i`.
    """
    op = find_op(name)
    lists = targs, iargs, bargs, dargs
    # A bare array would be taken apart into its rows.
    if isinstance(inputs, np.ndarray) or isinstance(outputs, np.ndarray):
        raise OpError(f"{op.name}: inputs and outputs are lists of arrays, as in [x]")
    if not all(hasattr(entry, "__len__") and not isinstance(entry, str) for entry in lists):
        raise OpError(f"{op.name}: targs, iargs, bargs and dargs are lists, as in targs=[0.5]")

    def bound(given: Sequence[Any]) -> Call:
        return bind_positional(op, given, *lists)

    arrays, supplied = as_arrays(op, inputs, bound, in_declared_order=False), list(outputs or ())
    if inplace:
        call = bound(arrays)
        return dispatch.run(call, _in_place(call, inputs, supplied), target)
    if op.nd4j and op.nd4j.inplace_only:
        raise OpError(f"{op.name}: works in place only; pass inplace=True")
    out = (
        supplied[0] if len(supplied) == 1 and hasattr(supplied[0], "strides") else supplied or None
    )
    result = _positional_shortcuts(op).run(arrays, out, lists, bound, target)
    return list(result) if isinstance(result, tuple) else [result]


def _in_place(call: Call, inputs: Sequence[Any], supplied: list[Any]) -> list[Any]:
    changed = call.op.mutates or range(len(inputs))
    shared = [one if i in changed else None for i, one in enumerate(inputs[: len(call.results)])]
    return shared + supplied[len(shared) :]


def as_function(op: Op) -> Callable[..., Any]:
    """The op as a Python function. The layer API also uses it, for ops outside the catalog."""
    shortcuts = Shortcuts(op)
    known, latest = shortcuts.known, shortcuts.latest
    takes_many = "many" in [entry.arity for entry in op.inputs.values()]

    def function(*given: Any, out: Any = None, target: str = "cpu", **args: Any) -> Any:
        # Most calls are already in the form that the long way would give them.
        if target == "cpu":
            arguments = repr(args) if args else ""
            shortcut = latest.get(arguments)
            if shortcut and (result := shortcut(given, out)) is not None:
                return result
            shortcut = known.get((shortcuts.digest(id(given), id(out)), arguments))
            if shortcut and (result := shortcut(given, out)) is not None:
                latest[arguments] = shortcut
                return result
        return long_way(given, out, target, args)

    def long_way(given: Sequence[Any], out: Any, target: str, args: dict[str, Any]) -> Any:
        if not takes_many:
            given = _move_to_places(op, given, args)
        elif len(given) == 1 and isinstance(given[0], list | tuple):
            given = given[0]
        bound = partial(bind, op, args=args)
        return shortcuts.run(as_arrays(op, given, bound), out, args, bound, target)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = op.meaning
    return function


def _move_to_places(op: Op, given: Sequence[Any], args: dict[str, Any]) -> Sequence[Any]:
    """Moves inputs that came by keyword, and arguments that came by position, to their places."""
    if len(given) <= len(op.inputs) and args.keys().isdisjoint(op.inputs):
        return given
    names = [*op.inputs, *op.args]
    if len(given) > len(names):
        raise OpError(f"{op.name}: takes at most {len(names)} values ({', '.join(names)})")
    for name, value in zip(names, given, strict=False):
        if args.setdefault(name, value) is not value:
            raise OpError(f"{op.name}: {name} is given twice")
    return tuple(args.pop(name, None) for name in op.inputs)


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    try:
        function = as_function(find_op(name))
    except OpError as error:
        raise AttributeError(str(error)) from None
    # Ops such as `range` and `any` must not shadow the built-ins that this module uses.
    if name not in __builtins__:  # type: ignore[operator]
        globals()[name] = function
    return function


def __dir__() -> list[str]:
    return ["execute", *(op.name for op in all_ops())]
