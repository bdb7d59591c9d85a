"""A digest of a function and of everything that it reaches, which names its machine code.

It is taken from the loaded bytecode and values, never from paths, line numbers or times. So copies
of the project share a cache, and an edit renames only the kernels that it can change.
"""

import enum
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import imputils, types
from numba.core.descriptors import TargetDescriptor
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.typing import Signature
from numba.core.typing.templates import Registry

from nd4py.core.backends.cpu import simd
from nd4py.core.backends.scalars import names_used

# These are known by name alone, since their versions are part of every key.
_LIBRARIES = {"llvmlite", "ml_dtypes", "numba", "numpy", *sys.stdlib_module_names}
_PLAIN = (
    type(None),
    type(...),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    enum.Enum,
    np.generic,
    np.ufunc,
)
# Numba's own tables, which grow with use.
_GROWING = (imputils.Registry, Registry, TargetDescriptor)
# Code that these register is reached through types, not names, so its whole module counts.
_REGISTRARS = {"extending", "lower_builtin", "lower_cast", "register_model", "type_callable"}
_REGISTRARS |= {"infer_global", "overload", "overload_attribute", "overload_method"}


def fingerprint(*values: Any) -> str:
    layer, digest = _simd_layer()
    return _Walk(whole_modules=True, known=layer).digest((digest, values))


@functools.cache
def _simd_layer() -> tuple["_Walk", str]:
    """Nearly every kernel reaches all of it, so it is described once in a process."""
    walk = _Walk(whole_modules=True)
    return walk, walk.digest([getattr(simd, name) for name in simd.__all__])


class _Walk:
    def __init__(self, whole_modules: bool, known: "_Walk | None" = None) -> None:
        self._whole_modules = whole_modules
        self._seen: dict[int, tuple[int, Any]] = dict(known._seen) if known else {}
        self._opened: set[tuple[ModuleType, tuple[str, ...]]] = set()
        self.modules: set[str] = set()

    def digest(self, value: Any) -> str:
        words = list(self._describe(value))
        if self._whole_modules:
            extensions = set().union(*map(_extensions_near, self.modules))
            words += sorted(map(_module_digest, extensions))
        return hashlib.sha256("\0".join(words).encode()).hexdigest()

    def _describe(self, value: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
        """Words that tell `value` from any other. `names` are the attributes that may be read."""
        if isinstance(value, _PLAIN):
            yield f"{type(value).__name__} {value!r}"
        elif isinstance(value, np.dtype):
            yield _dtype_name(value)
        elif isinstance(value, types.Type):
            self.modules.add(type(value).__module__)
            yield _unmatched() if " at 0x" in repr(value) else repr(value)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, ModuleType):
            yield value.__name__
            if not _is_library(value.__name__) and (value, names) not in self._opened:
                self._opened.add((value, names))
                self.modules.add(value.__name__)
                yield from self._members(vars(value), names)
        elif isinstance(value, tuple | list | dict):
            yield f"{type(value).__name__} {getattr(value, '_fields', len(value))}"
            for entry in value.items() if isinstance(value, dict) else value:
                yield from self._describe(entry, names)
        elif isinstance(value, set | frozenset):
            yield from sorted(" ".join(self._describe(entry)) for entry in value)
        elif id(value) in self._seen:
            yield f"see {self._seen[id(value)][0]}"
        else:
            self._seen[id(value)] = len(self._seen), value
            yield from self._describe_object(value)

    def _describe_object(self, value: Any) -> Iterator[str]:
        if isinstance(value, Dispatcher):
            yield from self._describe((value.py_func, value.targetoptions, value.locals))
        elif isinstance(value, Signature):
            yield from self._describe((value.return_type, value.args))
        elif isinstance(value, _Intrinsic):
            yield from self._describe(value._defn)
        elif isinstance(value, functools.partial | functools.partialmethod):
            yield from self._describe((value.func, value.args, value.keywords))
        elif isinstance(value, ContextVar):
            yield value.name
        elif isinstance(value, property):
            yield from self._describe((value.fget, value.fset))
        elif isinstance(value, functools.cached_property):
            yield from self._describe(value.func)
        elif inspect.ismethod(value):
            yield from self._describe((value.__func__, value.__self__))
        elif isinstance(value, FunctionType) and not _is_library(_home(value)):
            yield from self._describe_function(value)
        elif inspect.getattr_static(value, "__wrapped__", None):
            yield from self._describe(value.__wrapped__)
        elif isinstance(value, type) and not _is_library(value.__module__):
            self.modules.add(value.__module__)
            members = {
                name: member for name, member in vars(value).items() if _counts(name, member)
            }
            yield from self._describe((value.__qualname__, value.__bases__, members))
        elif isinstance(value, type) or (
            inspect.isroutine(value) and hasattr(value, "__qualname__")
        ):
            yield f"{getattr(value, '__module__', '')} {value.__qualname__}"
        elif isinstance(value, _GROWING):
            yield type(value).__qualname__
        elif _is_library(type(value).__module__) and " at 0x" not in repr(value):
            yield repr(value)
        elif type(value).__module__.startswith("llvmlite.ir"):
            yield str(value)
        elif isinstance(getattr(value, "__dict__", None), dict):
            yield from self._describe((type(value), _own_state(value)))
        else:
            yield _unmatched()

    def _describe_function(self, function: FunctionType) -> Iterator[str]:
        names = names_used(function.__code__)
        self.modules.add(_home(function))
        yield _code_digest(function.__code__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from self._describe((cells, function.__defaults__, function.__kwdefaults__), names)
        yield from self._members(function.__globals__, names)

    def _members(self, space: dict[str, Any], names: tuple[str, ...]) -> Iterator[str]:
        for name in names:
            if name in space:
                yield name
                yield from self._describe(space[name], names)


@functools.cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return repr(dtype)  # NumPy works this out in Python.


def _unmatched() -> str:
    """Stands for what cannot be described, so that its code is never taken from the cache."""
    return os.urandom(16).hex()


def _own_state(value: Any) -> dict[str, Any]:
    """Its attributes, less those that are only there once they have been asked for."""
    return {
        name: member
        for name, member in vars(value).items()
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def _home(function: FunctionType) -> str:
    return function.__globals__.get("__name__", "")


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _counts(name: str, member: Any) -> bool:
    """Whether a class's member is the author's, and not Python's bookkeeping."""
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


@functools.cache
def _code_digest(code: CodeType) -> str:
    # Sets are sorted because their order changes from one process to the next.
    constants = [
        _code_digest(value)
        if isinstance(value, CodeType)
        else sorted(map(repr, value))
        if isinstance(value, frozenset)
        else value
        for value in code.co_consts
    ]
    shape = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_exceptiontable
    text = repr((constants, shape, code.co_names, code.co_varnames, code.co_freevars))
    return hashlib.sha256(code.co_code + text.encode()).hexdigest()


@functools.cache
def _extensions_near(name: str) -> frozenset[str]:
    """The modules that extend Numba, among this one and those that it imports from."""
    values = list(_namespace(name).values())
    for module in [value for value in values if isinstance(value, ModuleType)]:
        values += _namespace(module.__name__).values()
    homes = {value.__module__ for value in values if isinstance(value, FunctionType | type)}
    return frozenset(filter(_extends_numba, {name, *homes}))


def _extends_numba(name: str) -> bool:
    """The names alone do not tell: `typing` has an `overload` too."""
    found = (value for key, value in _namespace(name).items() if key in _REGISTRARS)
    homes = (
        getattr(value, "__module__", None) or getattr(value, "__name__", "") for value in found
    )
    return any(home.startswith("numba") for home in homes)


def _namespace(name: str | None) -> dict[str, Any]:
    return {} if not name or _is_library(name) else getattr(sys.modules.get(name), "__dict__", {})


@functools.cache
def _module_digest(name: str) -> str:
    try:
        source = inspect.getsource(sys.modules[name])
    except (OSError, TypeError):
        source = _unmatched()
    members = [value for key, value in _namespace(name).items() if not key.startswith("__")]
    return _Walk(whole_modules=False).digest((source, members))
