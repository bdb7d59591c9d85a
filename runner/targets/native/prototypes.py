"""What a C function takes and returns, from its library's debug information or its C++ name."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from nd4py.core.system import atomic_write
from nd4py.runner.targets.native.compiling import digest, file_digest, native_cache
from nd4py.runner.workers.binutils import tool_output

VOID = "void"
# A larger library's debug information would take minutes to read.
_MOST_BYTES = 100 << 20
_ENTRY = re.compile(r" <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)")
_ATTRIBUTE = re.compile(
    r" +<\w+> +DW_AT_(name|linkage_name|type|specification|declaration|external|encoding|byte_size)"
    r" *: (?:\(in[^)]*\): )?(.*)"
)
_POINTERS = ("pointer_type", "reference_type", "array_type")
_SAME_AS_BELOW = ("typedef", "const_type", "volatile_type", "restrict_type", "enumeration_type")
_KINDS = {"2": "uint", "4": "float", "5": "int", "6": "int", "7": "uint", "8": "uint"}
"""By DWARF's encoding."""
_BY_NAME = {
    VOID: VOID, "bool": "uint8", "signed char": "int8", "short": "int16", "int": "int32",
    "long": "int64", "long long": "int64", "float": "float32", "double": "float64",
    "_Float16": "float16", "__bf16": "bfloat16", "unsigned char": "uint8", "char": "int8",
    "unsigned short": "uint16", "unsigned int": "uint32", "unsigned long": "uint64",
    "unsigned long long": "uint64",
}  # fmt: skip


class CType(msgspec.Struct, frozen=True):
    """A parameter or a return type."""

    text: str
    dtype: str | None
    """That of the value, or of what it points at. `None` where it is no number, or may be any."""
    is_pointer: bool = False


class Prototype(msgspec.Struct, frozen=True):
    """A function's parameters, and its return type where that is known."""

    parameters: tuple[CType, ...]
    returns: CType | None = None

    def shown(self, name: str) -> str:
        listed = ", ".join(one.text for one in self.parameters)
        return f"{self.returns.text if self.returns else ''} {name}({listed})".strip()


def from_debug_information(library: str, symbol: str) -> Prototype | None:
    """The prototype of a function, or of the one that a variable points at."""
    if os.path.getsize(library) > _MOST_BYTES:
        return None
    kept = native_cache() / f"{digest(file_digest(library), symbol)}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(kept.read_bytes(), type=Prototype | None)
    if not (entries := _entries(library)):
        return None
    found = _Reader(entries).prototype(symbol)
    with atomic_write(kept) as file:
        file.write(msgspec.json.encode(found))
    return found


def from_cpp_name(name: str) -> Prototype | None:
    """From a demangled name, if its parameters are all numbers and pointers."""
    parameters = []
    for text in name.partition("(")[2].removesuffix(")").split(", "):
        base = re.sub(r" (const|volatile|restrict)\b", "", text)
        if base.endswith("*"):
            is_any = base in ("void*", "char*")
            parameters.append(CType(text, None if is_any else _BY_NAME.get(base[:-1]), True))
        elif base in _BY_NAME:
            parameters.append(CType(text, _BY_NAME[base]))
        else:
            return None
    return Prototype(tuple(parameters))


@dataclass(slots=True)
class _Entry:
    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["_Entry"] = field(default_factory=list)


def _entries(library: str) -> dict[str, _Entry]:
    """DWARF's entries, by the text that refers to them."""
    entries, parents, entry = {}, [_Entry("")], _Entry("")
    for line in tool_output("readelf", "--debug-dump=info", library):
        if match := _ATTRIBUTE.match(line):
            entry.attributes[match[1]] = match[2].strip()
        elif match := _ENTRY.match(line):
            entry = entries[f"<0x{match[2]}>"] = _Entry(match[3])
            del parents[int(match[1]) + 1 :]
            parents[-1].children.append(entry)
            parents.append(entry)
    return entries


class _Reader:
    def __init__(self, entries: dict[str, _Entry]) -> None:
        self._entries = entries

    def prototype(self, symbol: str) -> Prototype | None:
        for entry in self._entries.values():
            if entry.tag not in ("subprogram", "variable") or "declaration" in entry.attributes:
                continue
            declared = self._entries.get(entry.attributes.get("specification", ""), entry)
            about = declared.attributes | entry.attributes
            if about.get("linkage_name", about.get("name")) != symbol or "external" not in about:
                continue
            function: _Entry | None = _Entry(entry.tag, about, entry.children)
            while function and function.tag not in ("subprogram", "subroutine_type"):
                function = self._type_of(function)
            children = function.children if function else []
            listed = [one for one in children if re.search("formal|unspecified", one.tag)]
            # Assembly and `-g1` list no parameters, and `...` has no types.
            if function and listed and all(one.tag == "formal_parameter" for one in listed):
                parameters = tuple(self._ctype(one, one.attributes.get("name")) for one in listed)
                return Prototype(parameters, self._ctype(function, None))
        return None

    def _type_of(self, entry: _Entry) -> _Entry | None:
        return self._entries.get(entry.attributes.get("type", "").partition(",")[0])

    def _plain(self, entry: _Entry) -> _Entry | None:
        """The type of an entry, without its typedefs and qualifiers."""
        found = self._type_of(entry)
        while found and found.tag in _SAME_AS_BELOW:
            found = self._type_of(found)
        return found

    def _ctype(self, entry: _Entry, name: str | None) -> CType:
        kind, text = self._plain(entry), self._text(self._type_of(entry))
        text = f"{text} {name or ''}".replace("* ", "*").strip()
        if kind is None or kind.tag not in _POINTERS:
            return CType(text, _dtype(kind) if kind else VOID)
        element = self._plain(kind)
        if element is None or element.attributes.get("name") == "char":
            return CType(text, None, True)
        return CType(text, _dtype(element), True)

    def _text(self, kind: _Entry | None) -> str:
        if kind is None or "name" in kind.attributes:
            return kind.attributes["name"] if kind else VOID
        below = self._text(self._type_of(kind))
        if kind.tag in _POINTERS:
            return f"{below} *"
        if kind.tag == "const_type" and not below.endswith("*"):
            return f"const {below}"
        return below if kind.tag in _SAME_AS_BELOW else kind.tag.removesuffix("_type")


def _dtype(kind: _Entry) -> str | None:
    about = kind.attributes
    family = _KINDS.get(about.get("encoding", "").partition("\t")[0])
    bits = 8 * int(about.get("byte_size", "0"), 0)
    if about.get("name") == "__bf16":
        return "bfloat16"
    return f"{family}{bits}" if family and bits <= 64 else None
