"""Finds a function in a shared library, or in source that it compiles. Only workers do this."""

import ctypes
import os
import re
from contextlib import suppress
from typing import NamedTuple

from nd4py.core.errors import suggestion
from nd4py.runner.errors import BadCall, CaseError, MissingInC
from nd4py.runner.targets.native import prototypes
from nd4py.runner.targets.native.compiling import POINTER, compiled
from nd4py.runner.targets.native.prototypes import Prototype
from nd4py.runner.workers.binutils import tool_output
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.address import Address

_libc = ctypes.CDLL(None)
_RTLD_DI_LINKMAP = 2
_MOST_LISTED = 12  # Names in one message.


class CFunction(NamedTuple):
    """A loaded function."""

    address: int
    prototype: Prototype | None


class _Place(ctypes.Structure):
    """What `dladdr` says of an address."""

    _fields_ = (
        ("library", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("start", ctypes.c_void_p),
    )

    @classmethod
    def of(cls, address: int) -> "_Place":
        _libc.dladdr(ctypes.c_void_p(address), ctypes.byref(place := cls()))
        return place

    @property
    def path(self) -> str:
        return os.fsdecode(self.library or b"")


def find_functions(address: Address, cflags: str | None) -> tuple[str, list[CFunction]]:
    """The library's path, and the function, or each of its overloads. Raises `CaseError`."""
    clock.slate.log.catch_faults()  # So that a crash can be traced to its line.
    library, name = _open(address, cflags), address.name
    path, found = _path_of(library), _symbol(library, name)
    # A name such as `tanh` is also found in the libraries that this one needs.
    if found and _Place.of(found).path == path:
        return path, [_function(found, name)]
    exported = _exported(path)
    matches = {symbol: text for symbol, text in exported.items() if _is_called(text, name)}
    if exact := {one: text for one, text in matches.items() if _is_called(text, name, True)}:
        matches = exact
    if len({_bare(text) for text in matches.values()}) > 1:
        raise BadCall(f"{address.short} could be {' or '.join(matches.values())}: name one")
    if matches:
        return path, [_function(_symbol(library, one), one, text) for one, text in matches.items()]
    if address.is_compiled and re.fullmatch(r"[\w:<>, ]+", name):
        with suppress(CaseError):  # It may be static or a template, or only be declared there.
            library = _open(address, cflags, name)
            prototype = prototypes.from_debug_information(library._name, POINTER)
            found = ctypes.c_size_t.in_dll(library, POINTER).value
            return library._name, [CFunction(found, prototype)]
    elif found:
        return path, [_function(found, name)]
    names = sorted({_bare(text) for text in exported.values()} - {"_init", "_fini"})
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    listed = f"; it has {', '.join(names[:_MOST_LISTED])}{more}" if names else ""
    fix = suggestion(name, names) or listed
    raise MissingInC(f"{address.short.source} has no function {name!r}{fix}")


def _open(address: Address, cflags: str | None, exposing: str | None = None) -> ctypes.CDLL:
    path = address.source
    if address.is_compiled:
        with clock.compiling():
            path = compiled(path, cflags, exposing)
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise BadCall(f"{address.short.source} cannot be loaded: {cause}") from None


def _path_of(library: ctypes.CDLL) -> str:
    """Where the loader found it."""
    if not hasattr(_libc, "dlinfo"):
        return library._name
    link_map = ctypes.POINTER(ctypes.c_char_p)()
    _libc.dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return os.fsdecode(link_map[1])


def _symbol(library: ctypes.CDLL, name: str) -> int:
    with suppress(AttributeError, ValueError):
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    return 0


def _function(address: int, symbol: str, cpp_name: str = "") -> CFunction:
    path = _Place.of(address).path
    with clock.compiling():
        described = os.path.isfile(path) and prototypes.from_debug_information(path, symbol)
    return CFunction(address, described or prototypes.from_cpp_name(cpp_name))


def _exported(path: str) -> dict[str, str]:
    """The symbol of each function, with its name as C++ writes it."""
    listing = ("nm", "--dynamic", "--defined-only", "--no-sort", path)
    pairs = zip(tool_output(*listing), tool_output(*listing, "--demangle"), strict=False)
    rows = ([line.partition("@")[0].split(" ", 2) for line in pair] for pair in pairs)
    return {plain[2]: cpp[2] for plain, cpp in rows if plain[1:2] in (["T"], ["W"], ["i"])}


def _bare(cpp_name: str) -> str:
    """Without its parameters, and without the return type that a template's name begins with."""
    head = cpp_name.partition("(")[0]
    return re.sub(r"^[^<]* ", "", head)


def _is_called(cpp_name: str, name: str, with_namespace: bool = False) -> bool:
    wanted = name.replace(" ", "")
    bare = _bare(cpp_name) + ("".join(cpp_name.partition("(")[1:]) if "(" in name else "")
    bare = bare.replace(" ", "")
    return bare == wanted or (not with_namespace and bare.endswith(f"::{wanted}"))
