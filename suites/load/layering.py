"""How the keys of `defaults`, a case, its `when` clauses and its steps give way to one another."""

from nd4py.core.declare import find_op
from nd4py.core.errors import OpError
from nd4py.suites.model.case import OpStep
from nd4py.suites.model.keys import step_kind
from nd4py.suites.syntax.nodes import Mapping, Node, Scalar, Sequence
from nd4py.suites.validate.rules import REPLACES


def layer(upper: Mapping, lower: Mapping, ousts: dict[str, tuple[str, ...]]) -> Mapping:
    """Merges `upper` over `lower`, and drops the keys of `lower` that conflict with it."""
    given = [key for key, value in upper.entries.items() if not value.is_null]
    ousted = [other for key in given for other in ousts.get(key, ())]
    respelt = [key.replace(*signs) for key in upper.entries for signs in ("-_", "_-")]
    return upper.over(lower.without(*ousted, *respelt))


def hand_down(steps: Node, defaults: Mapping) -> Node:
    """Gives `defaults` to each step that calls their op.

    A step that went without the default `kernel` would pass on the target's own.
    """
    if isinstance(steps, Sequence):
        return Sequence([hand_down(step, defaults) for step in steps.items], steps.line)
    if not isinstance(steps, Mapping) or step_kind(steps.entries) is not OpStep:
        return steps
    ops = {_op_of(keys) for keys in (steps, defaults)} - {None}
    has_own_oracle = "op" not in steps.entries and {"reference", "like"} & set(steps.entries)
    return steps if len(ops) > 1 or has_own_oracle else layer(steps, defaults, REPLACES)


def _op_of(keys: Mapping) -> str | None:
    node = keys.entries.get("op")
    if not isinstance(node, Scalar) or node.is_null:
        return None
    try:
        return find_op(node.text).name
    except OpError:
        return node.text
