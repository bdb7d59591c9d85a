"""How a rule is written.

A rule takes those of the op's arguments that it names, as the op's schema names them. The first is
`x`, and a later `self` is `y`. `out` is the first result, and `outs` are all. Tensors come as
operands. It gives one call, whose result is checked against `out`, or a list of calls. It raises
`OpError` with the reason if it cannot.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

from nd4py.runner.record.calls import Operand, Recorded

Calls: TypeAlias = Recorded | list[Recorded]
Rule: TypeAlias = Callable[..., Calls]

RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def call(op: str, /, *inputs: Operand | None, **args: Any) -> Recorded:
    return Recorded(op, [one for one in inputs if one is not None], args)


def applied(function: Rule, args: Mapping[str, Any], outs: Sequence[Operand]) -> list[Recorded]:
    given = {**args, "out": outs[0] if outs else None, "outs": outs}
    names = _parameters(function) or given
    calls = function(**{name: given[name] for name in names if name in given})
    if not isinstance(calls, Recorded):
        return calls
    return [calls._replace(results=calls.results or [(outs[0].dtype, outs[0].shape)])]


@cache
def for_each(function: Rule | None) -> Rule | None:
    """The rule for the `_foreach_` form of an op, which takes lists of tensors and scalars."""
    if function is None:
        return None

    def each(out: Operand, outs: Sequence[Operand], **lists: Any) -> Calls:
        scalar = "value" if "tensor1" in lists else "other"
        names = {"scalar": scalar, "scalars": scalar, "tensors1": "end", "weights": "weight"}
        lists = {names.get(key, key): one for key, one in lists.items()}
        calls = []
        for at, result in enumerate(outs):
            args = {key: one[at] if type(one) is tuple else one for key, one in lists.items()}
            calls += applied(function, args, [result])
        return calls

    return each


@cache
def _parameters(function: Rule) -> tuple[str, ...]:
    """None are named for a rule that takes any."""
    parameters = inspect.signature(function).parameters.values()
    takes_any = any(one.kind == one.VAR_KEYWORD for one in parameters)
    return () if takes_any else tuple(one.name for one in parameters)
