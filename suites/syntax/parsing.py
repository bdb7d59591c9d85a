"""Builds the node tree from YAML's events, stopping at the limits before the memory is taken."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from nd4py.suites.limits import Limits
from nd4py.suites.syntax.nodes import Fault, Invalid, Mapping, Node, Scalar, Sequence

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGS = {
    f"{_STANDARD_TAG}{name}"
    for name in ["str", "int", "float", "bool", "null", "seq", "map", "merge"]
}
_CURLY_QUOTES = ("“", "”", "‘", "’", "„", "«")
# JSON writes a character beyond U+FFFF as two escapes, which YAML does not join.
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_ROUND_BRACKETS = re.compile(r"\([^()]*\)")
LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_LONGEST_LINE = 1000  # Only so much is searched for a slip: no line that was typed is longer.

_SYNTAX_FIXES = {
    r"^ *```": "remove the Markdown fence",
    r"^\s*(//|/\*)": "a comment starts with #",
    r"^ *\t": "indent with spaces, not tabs",
    r"[\u00a0\u2007\u202f]": "replace the no-break space with a plain one",
    r"[“”‘’]": "replace the curly quotes with straight ones",
    r"^[ -]*\w+:[^\s:]": "put a space after the colon",
    r"[{,] *\w+:[\[{]": "put a space after the colon",
    r"^ *-[\w{\[]": "put a space after the dash",
    r"^(<{7}|={7}|>{7})": "resolve the merge conflict",
    r"\$\{": "put quotes around text with ${...} in it",
    r"^[ -]*\w+: +([^\s'\"\[{].*: |[*@`%])": "put quotes around the text",
}


def read_text(path: Path, limits: Limits) -> str:
    """The file's text, from UTF-8 or UTF-16 with or without a byte order mark."""
    try:
        with path.open("rb") as file:
            data = b""
            while len(data) <= limits.file_bytes and (block := file.read(2**22)):
                data += block
    except OSError as error:
        raise _refusal(0, f"cannot be read: {error.strerror}") from None
    if len(data) > limits.file_bytes:
        raise _refusal(0, limits.refusal("file_bytes", "the file's size in bytes is too large"))
    return decode(data)


def decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _refusal(line, f"is not {error.encoding.upper()} text; save it as UTF-8") from None


def parse(text: str, limits: Limits) -> tuple[Node, list[Fault]]:
    """The tree, and the faults that did not stop the parsing. Others raise `Invalid`."""
    if text.lstrip().startswith("{"):
        text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise _refusal(line, f"holds the control character {control[0]!a}; remove it")
    builder = _Builder(text, limits)
    try:
        return builder.document(), builder.faults
    except yaml.MarkedYAMLError as error:
        if error.problem_mark and "nesting depth" in str(error.problem):
            # libyaml looks ahead, and so may meet its own limit before we meet ours.
            message = limits.refusal("nesting", "nesting is too deep")
            raise _refusal(error.problem_mark.line + 1, message) from None
        raise Invalid([*builder.faults, _syntax_fault(error, text)]) from None
    except (yaml.YAMLError, ValueError) as error:
        raise _refusal(0, f"is not valid YAML: {error}") from None


class _Builder:
    def __init__(self, text: str, limits: Limits) -> None:
        self.faults: list[Fault] = []
        self._events: Iterator[Any] = yaml.parse(text, LOADER)
        self._text, self._limits = text, limits
        self._anchors: dict[str, Node] = {}
        self._aliased = 0

    def document(self) -> Node:
        roots = [
            self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)
        ]
        roots = [root for root in roots if not root.is_null]
        if len(roots) > 1:
            raise Invalid.at(roots[1], "a second document starts here; keep one suite in a file")
        if not roots:
            raise _refusal(0, "is empty; a suite has a list of `cases` (`nd4py init` writes one)")
        return roots[0]

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if type(event) is yaml.AliasEvent:
            return self._alias(str(event.anchor), line, depth)
        if event.tag and event.tag not in _TAGS:
            tag = event.tag.replace(_STANDARD_TAG, "!!")
            self.faults.append(Fault(line, "", f"the tag {tag} is not allowed; remove or quote it"))
        node: Node
        if type(event) is yaml.ScalarEvent:
            node = self._scalar(event, line)
        else:
            self._require_depth(depth + 1, line)
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            is_list = type(event) is yaml.SequenceStartEvent
            node = Sequence(children, line) if is_list else self._mapping(children, line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, line: int) -> Scalar:
        text, plain = event.value, not event.style and event.tag != f"{_STANDARD_TAG}str"
        if plain and text.startswith(_CURLY_QUOTES):
            text = text.strip("".join(_CURLY_QUOTES) + "»")
            message = f'{event.value} has curly quotes; write "{text}"'
            self.faults.append(Fault(line, "", message))
        return Scalar(text, line, plain)

    def _alias(self, name: str, line: int, depth: int) -> Node:
        if name not in self._anchors:
            raise _refusal(line, f"the alias *{name} has no finished anchor &{name} before it")
        node = self._anchors[name]
        self._require_depth(depth + node.depth, line)
        self._aliased += node.size
        if self._aliased > self._limits.alias_nodes:
            what = f"aliases expand to {self._aliased:,} nodes"
            raise _refusal(line, self._limits.refusal("alias_nodes", what))
        return node

    def _require_depth(self, depth: int, line: int) -> None:
        if depth > self._limits.nesting:
            raise _refusal(line, self._limits.refusal("nesting", f"nesting is {depth} deep"))

    def _mapping(self, children: list[Node], line: int) -> Mapping:
        entries: dict[str, Node] = {}
        lines: dict[str, int] = {}
        bases: list[Node] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self.faults.append(Fault(key.line, "", f"a key is a word, not {key.describe()}"))
            elif key.text == "<<" and key.plain:
                merged = value.items if isinstance(value, Sequence) else [value]
                if clash := _keys_in(bases) & _keys_in(merged):
                    fix = "write <<: [*a, *b], where the first wins"
                    message = f"is given twice, both with `{min(clash)}`; {fix}"
                    self.faults.append(Fault(key.line, "<<", message))
                bases += merged
            elif cut := self._cut_brackets(key, value):
                message = f"inside braces, YAML cuts {cut} at each comma; write a list as "
                fix = f"[{cut[1:-1]}], or put quotes around text"
                self.faults.append(Fault(key.line, "", message + fix))
            elif key.text in entries:
                message = f"the key is given twice, first on line {lines[key.text]}; remove one"
                self.faults.append(Fault(key.line, key.text, message))
            elif slip := _fix_for_stray_key(key, value):
                self.faults.append(Fault(key.line, key.text, slip))
            else:
                entries[key.text], lines[key.text] = value, key.line
        for base in bases:
            if isinstance(base, Mapping):
                for name in (name for name in base.entries if name not in entries):
                    entries[name], lines[name] = base.entries[name], base.line_of(name)
            else:
                self.faults.append(Fault(line, "<<", f"merges mappings, not {base.describe()}"))
        return Mapping(entries, lines, line)

    def _cut_brackets(self, key: Scalar, value: Node) -> str | None:
        """The round brackets on its line that a key without a value is a piece of."""
        if not (key.plain and _is_blank(value)):
            return None
        groups = _ROUND_BRACKETS.findall(self._lines[key.line - 1][:_LONGEST_LINE])
        return next((group for group in groups if key.text in group.partition(",")[2]), None)

    @cached_property
    def _lines(self) -> list[str]:
        return LINE_BREAK.split(self._text)


def _keys_in(nodes: list[Node]) -> set[str]:
    return {key for node in nodes if isinstance(node, Mapping) for key in node.entries}


def _is_blank(node: Node) -> bool:
    return isinstance(node, Scalar) and node.plain and not node.text


def _fix_for_stray_key(key: Scalar, value: Node) -> str | None:
    """Suggests a fix for a key without a value, which several typos inside braces produce."""
    if not (key.plain and _is_blank(value)):
        return None
    if typed := re.fullmatch(r"(\w+) *[:=] *(.+)", key.text):
        return f"needs a colon and then a space; write {typed[1]}: {typed[2]}"
    if key.text[:1].isdigit():
        return (
            "a comma ends a value here; write a list as [2, 3], a decimal as 1.5, a slice as '2:'"
        )
    if " " in key.text and not key.text.startswith("x-"):
        return "has no value; if it ends the text before it, put quotes around that text"
    return None


def _syntax_fault(error: yaml.MarkedYAMLError, text: str) -> Fault:
    lines = LINE_BREAK.split(text)
    marked = [mark.line for mark in (error.problem_mark, error.context_mark) if mark] or [0]
    message = f"is not valid YAML ({error.problem})"
    # The parser often notices a slip a line or two late.
    for number in (*marked, marked[0] - 1, marked[0] - 2):
        for pattern, fix in _SYNTAX_FIXES.items():
            if 0 <= number < len(lines) and re.search(pattern, lines[number][:_LONGEST_LINE]):
                return Fault(number + 1, "", f"{message}; {fix}")
    if error.context and marked[-1] != marked[0]:
        message += f" {error.context} from line {marked[-1] + 1}"
    line = min(marked[0] + 1, len(lines))
    return Fault(line, "", f"{message}; check the indentation, brackets and quotes")


def _refusal(line: int, message: str) -> Invalid:
    return Invalid([Fault(line, "", message)])
