"""The YAML node tree. A scalar stays text until a key says what type it should have."""

import re
from collections.abc import Iterable
from typing import NamedTuple

VARIABLE = re.compile(r"\$(?:\{([A-Za-z_][\w.-]*)\}|([A-Za-z_]\w*(?:\.\w+)*))")
"""`$side`, `${side}`, or `$size.rows` for one entry of a matrix value."""

Path = tuple[str | int, ...]

_NO_VARIABLES: frozenset[str] = frozenset()
_NULLS = frozenset(("", "~", "null", "Null", "NULL", "None"))


class Node:
    """A value of a suite file, with its line."""

    __slots__ = ("line", "variables")

    line: int
    variables: frozenset[str]
    """The matrix axes that this node or one inside it mentions."""
    is_null = False
    size = 1
    """The nodes in this one, with every alias written out."""
    depth = 0

    def describe(self) -> str:
        raise NotImplementedError


class Scalar(Node):
    """A single value, held as its text."""

    __slots__ = ("computed", "is_null", "plain", "text")

    def __init__(self, text: str, line: int, plain: bool = True, computed: bool = False) -> None:
        self.text = text
        self.line = line
        self.plain = plain
        """Written without quotes."""
        self.computed = computed
        """Made by putting matrix values into text, so it may be arithmetic."""
        self.is_null = plain and text in _NULLS
        self.variables = _variables_in(text) if "$" in text else _NO_VARIABLES

    def describe(self) -> str:
        if self.is_null:
            return self.text or "nothing"
        return repr(self.text if len(self.text) <= 60 else f"{self.text[:57]}...")


class _Collection(Node):
    __slots__ = ("depth", "size")

    def __init__(self, children: Iterable[Node], line: int) -> None:
        size, depth, variables = 1, 0, _NO_VARIABLES
        for child in children:
            size += child.size
            if child.depth > depth:
                depth = child.depth
            if child.variables:
                variables |= child.variables
        self.line, self.size, self.depth, self.variables = line, size, depth + 1, variables


class Sequence(_Collection):
    """A YAML list."""

    __slots__ = ("items",)

    def __init__(self, items: list[Node], line: int) -> None:
        super().__init__(items, line)
        self.items = items

    def describe(self) -> str:
        return "a list"


class Mapping(_Collection):
    """A YAML mapping, with the line of each key."""

    __slots__ = ("entries", "key_lines")

    def __init__(self, entries: dict[str, Node], key_lines: dict[str, int], line: int) -> None:
        super().__init__(entries.values(), line)
        self.entries = entries
        self.key_lines = key_lines

    def describe(self) -> str:
        return "a mapping"

    def line_of(self, key: str) -> int:
        return self.key_lines.get(key, self.line)

    def without(self, *keys: str) -> "Mapping":
        kept = {key: value for key, value in self.entries.items() if key not in keys}
        return Mapping(kept, self.key_lines, self.line)

    def over(self, base: "Mapping") -> "Mapping":
        """These entries, and those of `base` for the keys that are not here."""
        lines = base.key_lines | {key: self.line_of(key) for key in self.entries}
        return Mapping(base.entries | self.entries, lines, self.line)


class Fault(NamedTuple):
    """One thing that is wrong with a node. It becomes a `Problem` once its file is known."""

    line: int
    key: str
    message: str


class Invalid(Exception):
    """Raised for a node that cannot be read, with every fault inside it."""

    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(faults)
        self.faults = faults

    @classmethod
    def at(cls, node: Node, message: str, key: str = "") -> "Invalid":
        return cls([Fault(node.line, key, message)])

    def under(self, key: str | int) -> list[Fault]:
        """The faults, with `key` put in front of the path of each."""
        head = spell((key,))
        return [
            Fault(line, head + ("." if path and path[0] != "[" else "") + path, message)
            for line, path, message in self.faults
        ]


def fault_at(node: Node, path: Path, message: str) -> Fault:
    """A fault on the line of `path`, or of as much of it as is written."""
    line = node.line
    for step in path:
        if isinstance(node, Mapping) and isinstance(step, str) and step in node.entries:
            line, node = node.line_of(step), node.entries[step]
        elif isinstance(node, Sequence) and isinstance(step, int) and step < len(node.items):
            node = node.items[step]
            line = node.line
    return Fault(line, spell(path), message)


def spell(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path if step != "")
    return "".join(steps).removeprefix(".")


def _variables_in(text: str) -> frozenset[str]:
    return frozenset((braced or bare).split(".")[0] for braced, bare in VARIABLE.findall(text))
