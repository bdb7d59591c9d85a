"""Turns nodes into the model's structs, led by the structs' own annotations."""

import operator
import os
from collections.abc import Callable, Iterable
from functools import lru_cache, partial, reduce
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from msgspec import Meta

from nd4py.core.arrays.dtypes import as_dtype
from nd4py.core.declare import find_format, find_op
from nd4py.core.errors import OpError, suggestion
from nd4py.suites.load.sources import absolute
from nd4py.suites.model.address import Address
from nd4py.suites.model.arrays import SOURCES, ArraySpec, Expectation, Span, Values
from nd4py.suites.model.case import Build, Step
from nd4py.suites.model.cflags import flags_within
from nd4py.suites.model.keys import keys_of, step_kind
from nd4py.suites.model.spec import Margin, Number, Spec
from nd4py.suites.syntax import scalars, shorthand
from nd4py.suites.syntax.nodes import Fault, Invalid, Mapping, Node, Scalar, Sequence, fault_at
from nd4py.suites.validate.array_rules import array_problems
from nd4py.suites.validate.input_templates import parse_template

Read = Callable[[Node], Any]

# The points of a matrix share most nodes, so each reader remembers its latest.
_REMEMBERED = 4096
# As a reason, each would skip a case whose writer meant a switch.
_NO_REASONS = ("", "true", "false", "yes", "no", "on", "off", "0", "1", "none", "null")
_BOUNDS = {
    "ge": (operator.ge, "at least"),
    "gt": (operator.gt, "more than"),
    "le": (operator.le, "at most"),
    "lt": (operator.lt, "less than"),
}


class Reader:
    """Reads the nodes of one file, whose paths are relative to `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._readers: dict[Any, Read] = {
            Any: scalars.read_anything,
            bool: scalars.read_boolean,
            int: scalars.read_integer,
            float: scalars.read_float,
            str: scalars.read_text,
            int | float: scalars.read_number,
            Number: scalars.read_element,
            bool | str: _read_demand,
            Step: self._read_step,
        }
        self._marked: dict[str, Read] = {
            "dtype": partial(_read_name, lambda text: as_dtype(text).name),
            "format": partial(_read_name, lambda text: find_format(text).name),
            "op": partial(_read_name, lambda text: find_op(text).name),
            "path": lambda node: self._existing_file(node, scalars.read_text(node)),
            "folder": self._read_folder,
            "function": self._read_function,
            "kernel": self._read_kernel,
            "cflags": self._read_cflags,
            "template": partial(_read_name, _checked_template),
            "reason": _read_reason,
        }
        self._field_readers: dict[type, dict[str, Read]] = {}

    def read(self, annotation: Any, node: Node) -> Any:
        return self._reader(annotation)(node)

    def read_fields(self, kind: type, node: Mapping) -> tuple[dict[str, Any], list[Fault]]:
        """The fields of struct `kind` that could be read, and the faults of the others."""
        keys = keys_of(kind)
        readers = self._field_readers.setdefault(kind, {})
        fields, faults = {}, []
        for typed, value in node.entries.items():
            key = typed.replace("-", "_")
            if key not in keys or key in fields:
                faults.append(unknown_key(node, typed, keys))
            elif isinstance(value, Scalar) and value.plain and not value.text:
                faults.append(Fault(value.line, key, "has no value; give it one, or remove it"))
            else:
                if key not in readers:
                    readers[key] = self._reader(keys[key].annotation)
                try:
                    fields[key] = readers[key](value)
                except Invalid as error:
                    faults += error.under(key)
        return fields, faults

    def _reader(self, annotation: Any) -> Read:
        if annotation not in self._readers:
            self._readers[annotation] = lru_cache(_REMEMBERED)(self._make_reader(annotation))
        return self._readers[annotation]

    def _make_reader(self, annotation: Any) -> Read:
        origin, members = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            marks = [self._marked[mark] for mark in members[1:] if isinstance(mark, str)]
            metas = [mark for mark in members[1:] if isinstance(mark, Meta)]
            return marks[0] if marks else partial(_read_bounded, self._reader(members[0]), metas)
        if origin is Literal:
            return partial(_read_word, members)
        if origin in (Union, UnionType):
            return self._union_reader(members)
        if origin is dict:
            return partial(_read_dict, self._reader(members[0]), self._reader(members[1]))
        if origin in (tuple, list):
            return partial(self._read_list, origin, members)
        return partial(self._read_struct, annotation)

    def _union_reader(self, members: tuple[Any, ...]) -> Read:
        if NoneType in members:
            read = self._reader(reduce(operator.or_, (m for m in members if m is not NoneType)))
            return lambda node: None if node.is_null else read(node)
        return lambda node: self.read(shorthand.choose(members, node), node)

    def _read_list(self, make: type, members: tuple[Any, ...], node: Node) -> Any:
        items = shorthand.items_of(members[0], node)
        if make is tuple and members[-1] is not ...:
            if len(items) != len(members):
                raise Invalid.at(node, f"must have {len(members)} entries, not {len(items)}")
            return tuple(map(self.read, members, items))
        read = self._reader(members[0])
        values, faults = [], []
        for position, item in enumerate(items):
            try:
                values.append(read(item))
            except Invalid as error:
                faults += error.under(position) if isinstance(node, Sequence) else error.faults
        if faults:
            raise Invalid(faults)
        return make(values)

    def _read_struct(self, kind: type, node: Node) -> Any:
        extra: dict[str, Any] = {}
        faults: list[Fault] = []
        if issubclass(kind, ArraySpec):
            node = shorthand.array_mapping(node)
        elif kind is Span and isinstance(node, Scalar):
            node = shorthand.span_mapping(node)
        elif kind is Build and isinstance(node, Scalar):
            return Build(command=scalars.read_text(node), folder=os.path.abspath(self._folder))
        if kind is Margin and isinstance(node, Scalar):
            raise Invalid.at(node, f"say which kind, as in {{rtol: {node.text}}} or {{atol: ...}}")
        if not isinstance(node, Mapping):
            raise scalars.unexpected(node, f"a mapping with {_listed(keys_of(kind))}")
        keyed = node
        if issubclass(kind, Values):
            keyed, extra, faults = shorthand.take_values(node, issubclass(kind, ArraySpec))
            if kind is Expectation and len(extra.get("shape", ())) == 1:
                del extra["shape"]  # a flat list says nothing of the shape
        fields, more = self.read_fields(kind, keyed)
        faults += more
        for key, about in keys_of(kind).items():
            if about.required and key not in node.entries and not faults:
                faults.append(Fault(node.line, key, "is missing"))
        if faults:
            raise Invalid(faults)
        struct = kind(**shorthand.with_values(fields, extra, node))
        if isinstance(struct, ArraySpec) and not struct.sources:
            # Left out, an input would hold zeros and an expectation would compare nothing.
            for key in filter(node.entries.__contains__, SOURCES):
                raise Invalid([fault_at(node, (key,), "is null; give it a value, or remove it")])
        problems = struct.problems() if isinstance(struct, Spec) else []
        if isinstance(struct, ArraySpec):
            problems = list(array_problems(struct))
        if problems:
            raise Invalid([fault_at(node, (key,), message) for key, message in problems])
        return struct

    def _read_step(self, node: Node) -> Any:
        if not isinstance(node, Mapping):
            raise scalars.unexpected(node, "a step, such as {op: ...} or {check: ...}")
        return self.read(step_kind(node.entries), node)

    def _read_function(self, node: Node) -> str:
        address = Address.parse(scalars.read_text(node))
        if address.is_native:
            raise Invalid.at(node, f"must be in Python; only a `kernel` may be {node.describe()}")
        if _is_dotted(address.name) and (address.is_file or _is_dotted(address.source)):
            return str(address.moved(lambda file: self._existing_file(node, file)))
        raise Invalid.at(node, f"write FILE.py:FUNC or module:func, not {node.describe()}")

    def _read_kernel(self, node: Node) -> str:
        address = Address.parse(scalars.read_text(node))
        if not address.is_native:
            return self._read_function(node)
        if not address.name:
            raise Invalid.at(node, f"name the function too, as in {address}:FUNC")
        return str(address.within(str(self._folder)))  # A build may yet make the file.

    def _read_cflags(self, node: Node) -> str:
        try:
            return flags_within(scalars.read_text(node), self._folder)
        except ValueError:
            raise Invalid.at(node, "leaves a quote open") from None

    def _read_folder(self, node: Node) -> str:
        path = os.path.join(self._folder, scalars.read_text(node))
        if not os.path.isdir(path):
            raise Invalid.at(node, f"no folder {node.describe()}; paths start at the suite’s own")
        return os.path.realpath(path)

    def _existing_file(self, node: Node, typed: str) -> str:
        path = os.path.join(self._folder, typed)
        if os.path.isfile(path):
            return absolute(path)
        if os.path.exists(path):
            raise Invalid.at(node, f"{typed!r} is a folder or a device, not a file")
        folder, name = os.path.split(path)
        try:
            fix = suggestion(name, os.listdir(folder))
        except (OSError, ValueError):
            fix = ""
        raise Invalid.at(node, f"no file {typed!r}{fix or '; paths start at the suite’s folder'}")


def unknown_key(node: Mapping, key: str, known: Iterable[str]) -> Fault:
    if key.replace("-", "_") in known:
        return Fault(node.line_of(key), key, "the key is given twice; remove one")
    absent = [name for name in known if name not in node.entries]
    fix = suggestion(key, absent) or f"; the keys here are {', '.join(known)}"
    return Fault(node.line_of(key), key, f"unknown key{fix}")


def _read_dict(read_key: Read, read: Read, node: Node) -> dict[str, Any]:
    if not isinstance(node, Mapping):
        raise scalars.unexpected(node, "a mapping, as in {name: value}")
    values, faults = {}, []
    for key, value in node.entries.items():
        try:
            if isinstance(value, Scalar) and value.plain and not value.text:
                raise Invalid.at(value, "has no value; give it one, or write null")
            values[read_key(Scalar(key, node.line_of(key), plain=False))] = read(value)
        except Invalid as error:
            faults += error.under(key)
    if faults:
        raise Invalid(faults)
    return values


def _read_bounded(read: Read, metas: list[Meta], node: Node) -> Any:
    value = read(node)
    for meta in metas if value is not None else ():
        for name, (holds, words) in _BOUNDS.items():
            if (bound := getattr(meta, name)) is not None and not holds(value, bound):
                raise Invalid.at(node, f"must be {words} {bound}, not {value}")
        if meta.min_length and len(value) < meta.min_length:
            raise Invalid.at(node, f"needs at least {meta.min_length}")
    return value


def _read_word(words: tuple[str, ...], node: Node) -> str:
    typed = node.text.lower() if isinstance(node, Scalar) else ""
    if typed not in words:
        wanted = " or ".join(words)
        raise Invalid.at(
            node, f"expected {wanted}, not {node.describe()}{suggestion(typed, words)}"
        )
    return typed


def _read_name(canonical: Callable[[str], str], node: Node) -> str:
    try:
        return canonical(scalars.read_text(node))
    except OpError as error:
        raise Invalid.at(node, str(error)) from None


def _checked_template(text: str) -> str:
    parse_template(text)
    return text


def _read_demand(node: Node) -> bool | str:
    """The value of `raises`."""
    if (switch := scalars.as_boolean(node)) is not None or node.is_null:
        return bool(switch)
    if not (pattern := scalars.read_text(node)):
        raise Invalid.at(node, "is empty; write true, or a pattern for the message")
    return pattern


def _read_reason(node: Node) -> str:
    if scalars.read_text(node).strip().lower() in _NO_REASONS:
        raise Invalid.at(node, f"takes a reason in words, not {node.describe()}; null turns it off")
    return scalars.read_text(node)


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(list(keys)[:5])
