"""A case's matrix: its points, their `$variables`, and the `when` clauses that match them."""

import math
from collections import abc
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from nd4py.core.arrays.dtypes import NAMES
from nd4py.core.declare import all_ops
from nd4py.core.errors import suggestion
from nd4py.suites.model.case import label
from nd4py.suites.syntax import scalars
from nd4py.suites.syntax.nodes import VARIABLE, Fault, Invalid, Mapping, Node, Scalar, Sequence
from nd4py.suites.validate import target_names

Point = dict[str, int]
"""For each axis, the position of its value."""

_LONGEST_LABEL = 120  # A longer value would make an id unreadable.
# Up to this length all of an axis's values may be the largest; past it, only the ends.
_SHORT_AXIS = 16


class Clause(NamedTuple):
    """One entry of `when`."""

    positions: dict[str, set[int]]
    targets: list[str] | None
    keys: Mapping

    def matches(self, point: Point, target: str) -> bool:
        if self.targets is not None and target not in self.targets:
            return False
        return all(point[axis] in allowed for axis, allowed in self.positions.items())


def count_points(node: Node | None) -> int:
    """The size of a matrix, without building it. A malformed axis counts as one value."""
    count = 1
    for values in node.entries.values() if isinstance(node, Mapping) else ():
        if isinstance(values, Sequence):
            count *= max(1, len(values.items))
        elif isinstance(values, Mapping):
            try:
                if "ops" in values.entries:
                    count *= len(_read_ops(values))
                else:
                    steps = _read_range(values)
                    count *= (steps.stop - 1 - steps.start) // steps.step + 1
            except Invalid:
                continue
        count = min(count, 10**30)
    return count


class Matrix:
    """The axes of one case, and the substitution of their values into its keys."""

    def __init__(self, node: Node | None) -> None:
        self.axes: dict[str, abc.Sequence[Node]] = {}
        self._params: dict[str, abc.Sequence[Any]] = {}
        self._substituted = lru_cache(4096)(self._substitute)
        if node is None or node.is_null:
            return
        if not isinstance(node, Mapping):
            raise scalars.unexpected(node, "a mapping of axes, as in {dtype: [float32, float16]}")
        faults = []
        for axis, values in node.entries.items():
            try:
                if inner := values.variables & node.entries.keys():
                    message = f"an axis cannot use ${min(inner)}; use it in the case's other keys"
                    raise Invalid.at(values, message)
                self.axes[axis] = _read_axis(values)
                self._params[axis] = _params(self.axes[axis])
            except Invalid as error:
                faults += error.under(axis)
        if faults:
            raise Invalid(faults)

    def points(self) -> Iterator[Point]:
        """Every combination, the last axis varying fastest."""
        for positions in product(*(range(len(values)) for values in self.axes.values())):
            yield dict(zip(self.axes, positions, strict=True))

    def extremes(self) -> Iterator[Point]:
        """A few points among which the largest arrays are likely to be."""
        for corner in (0, -1):
            base = {axis: corner % len(values) for axis, values in self.axes.items()}
            yield base
            for axis, values in self.axes.items():
                ends = range(len(values)) if len(values) <= _SHORT_AXIS else (0, len(values) - 1)
                yield from (base | {axis: position} for position in ends)

    def params(self, point: Point) -> dict[str, Any]:
        return {axis: self._params[axis][position] for axis, position in point.items()}

    def substitute(self, node: Node, point: Point) -> Node:
        """`node` with the point's values in place of its variables."""
        if not node.variables:
            return node
        used = tuple(entry for entry in point.items() if entry[0] in node.variables)
        return self._substituted(node, used)

    def _substitute(self, node: Node, used: tuple[tuple[str, int], ...]) -> Node:
        point = dict(used)
        if isinstance(node, Sequence):
            return Sequence([self.substitute(item, point) for item in node.items], node.line)
        if isinstance(node, Mapping):
            entries, faults = {}, []
            for key, value in node.entries.items():
                try:
                    entries[key] = self.substitute(value, point)
                except Invalid as error:
                    faults += error.under(key)
            if faults:
                raise Invalid(faults)
            return Mapping(entries, node.key_lines, node.line)
        assert isinstance(node, Scalar)
        if "-" in node.text and node.text[1:] in self.axes:
            raise Invalid.at(node, f"a hyphen is a minus here; write '${{{node.text[1:]}}}'")
        if whole := VARIABLE.fullmatch(node.text):
            return self._value(node, whole[1] or whole[2], point)

        def inserted(match: Any) -> str:
            name = match[1] or match[2]
            if name.split(".")[0] not in point:
                return match[0]  # Within text, a dollar sign may be just that.
            value = self._value(node, name, point)
            if not isinstance(value, Scalar):
                raise Invalid.at(node, f"${name} is {value.describe()}, so it must stand alone")
            return value.text

        text = VARIABLE.sub(inserted, node.text)
        return node if text == node.text else Scalar(text, node.line, node.plain, computed=True)

    def _value(self, at: Node, name: str, point: Point) -> Node:
        axis, *parts = name.split(".")
        if axis not in point:
            known = f"; its axes are {', '.join(self.axes)}" if self.axes else "; add one"
            fix = suggestion(axis, self.axes) or known
            raise Invalid.at(at, f"${axis} is not an axis of the matrix{fix}")
        value = self.axes[axis][point[axis]]
        for part in parts:
            inside: dict[str, Node] = value.entries if isinstance(value, Mapping) else {}
            if isinstance(value, Sequence):
                inside = {str(position): item for position, item in enumerate(value.items)}
            if part not in inside:
                fix = suggestion(part, inside) or f"; to end a name in text, write ${{{axis}}}"
                raise Invalid.at(at, f"the value on line {value.line} has no entry {part!r}{fix}")
            value = inside[part]
        return value

    def read_clause(self, node: Node) -> Clause:
        match = node.entries.get("match") if isinstance(node, Mapping) else None
        if not isinstance(node, Mapping) or not isinstance(match, Mapping):
            raise Invalid.at(node, "needs `match`, as in {match: {dtype: float16}, skip: why}")
        positions, targets, faults = {}, None, []
        for axis, wanted in match.entries.items():
            try:
                if axis in self.axes:
                    positions[axis] = self._positions(axis, wanted)
                elif axis == "target":
                    targets = list(map(_read_target, _choices(wanted)))
                else:
                    fix = suggestion(axis, [*self.axes, "target"])
                    raise Invalid.at(wanted, f"is neither an axis of the matrix nor `target`{fix}")
            except Invalid as error:
                faults += Invalid(error.under(axis)).under("match")
        if faults:
            raise Invalid(faults)
        return Clause(positions, targets, node.without("match"))

    def _positions(self, axis: str, wanted: Node) -> set[int]:
        """Where the axis has this value, or any of this list of values."""
        values = [_comparable(value) for value in self.axes[axis]]
        found: set[int] = set()
        for choice in [wanted] if _comparable(wanted) in values else _choices(wanted):
            sought = _comparable(choice)
            equal = {position for position, value in enumerate(values) if _has(value, sought)}
            if not equal:
                listed = ", ".join(map(label, self._params[axis][:12]))
                raise Invalid.at(choice, f"{choice.describe()} is not among its values: {listed}")
            found |= equal
        return found


def _choices(node: Node) -> list[Node]:
    return node.items if isinstance(node, Sequence) and node.items else [node]


def _read_target(node: Node) -> str:
    name = scalars.read_text(node).lower()
    if not target_names.is_known(name) and (meant := target_names.likely_meant(name)):
        raise Invalid.at(node, f"no target is named {name!r}; did you mean {meant!r}?")
    return name


def _comparable(node: Node) -> Any:
    value = _as_json(scalars.read_anything(node))
    if isinstance(value, str):
        return NAMES[value.lower()].name if value.lower() in NAMES else value.lower()
    return value


def _has(value: Any, sought: Any) -> bool:
    if isinstance(value, dict) and isinstance(sought, dict):
        return all(key in value and value[key] == entry for key, entry in sought.items())
    return bool(value == sought)


class _Integers(abc.Sequence[Node]):
    """An axis `{from, to}`, whose nodes are made only when they are asked for."""

    def __init__(self, values: range, line: int) -> None:
        self.values, self._line = values, line

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, position: Any) -> Any:
        return Scalar(str(self.values[position]), self._line)


def _read_axis(node: Node) -> abc.Sequence[Node]:
    if isinstance(node, Mapping) and "ops" in node.entries:
        return [Scalar(name, node.line) for name in _read_ops(node)]
    if isinstance(node, Mapping):
        return _Integers(_read_range(node), node.line)
    if not isinstance(node, Sequence):
        raise scalars.unexpected(node, "a list of values in square brackets")
    if not node.items:
        raise Invalid.at(node, "has no values, so the case would never run")
    return node.items


def _read_ops(node: Mapping) -> list[str]:
    """The names of all ops, or of those in some families."""
    if len(node.entries) > 1:
        raise Invalid.at(node, "`ops` stands alone, as in {ops: all} or {ops: [activation]}")
    families = ["all", *dict.fromkeys(op.family for op in all_ops())]
    wanted = [scalars.read_text(name).lower() for name in _choices(node.entries["ops"])]
    for name in wanted:
        if name not in families:
            fix = suggestion(name, families) or f"; there are {', '.join(families)}"
            raise Invalid.at(node, f"no family of ops is named {name!r}{fix}", "ops")
    return [op.name for op in all_ops() if "all" in wanted or op.family in wanted]


def _read_range(node: Mapping) -> range:
    if not {"from", "to"} <= node.entries.keys() <= {"from", "to", "step"}:
        raise Invalid.at(
            node, "expected a list of values, {from, to} with an optional step, or {ops}"
        )
    given = {key: scalars.read_integer(value) for key, value in node.entries.items()}
    if given.get("step", 1) < 1 or given["from"] > given["to"]:
        raise Invalid.at(node, "must count upwards, by a step of at least 1")
    return range(given["from"], given["to"] + 1, given.get("step", 1))


def _params(values: abc.Sequence[Node]) -> abc.Sequence[Any]:
    """The values as ids and reports show them. One too long for that shows as its position."""
    if isinstance(values, _Integers) and values.values[-1] < 2**63:
        return values.values
    params: dict[str, Any] = {}
    for position, node in enumerate(values):
        value = _as_json(scalars.read_anything(node)) if node.size < _LONGEST_LABEL else ...
        if value is ... or len(label(value)) > _LONGEST_LABEL:
            value = f"#{position}"
        if label(value) in params:
            raise Invalid([Fault(node.line, "", f"has {label(value)} twice; remove one")])
        params[label(value)] = value
    return list(params.values())


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_as_json(entry) for entry in value]
    if isinstance(value, dict):
        return {key: _as_json(entry) for key, entry in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return str(value) if isinstance(value, int) and abs(value) >= 2**63 else value
