"""Writes Python source that makes an object again, without running the script that made it."""

import builtins
import enum
import inspect
import math
import os
import symtable
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

_WIDTH = 88
_MOST_NUMBERS = 4096  # A larger tensor is a weight, and any values will do for it.
_RESTORED = """def restored(kind, attributes):
    instance = kind.__new__(kind)
    vars(instance).update(attributes)
    return instance"""


class Unwritable(Exception):
    """No source text could stand for this. The message says for what."""


class SourceText:
    """Expressions, and the imports and definitions that they need."""

    def __init__(self, arguments_of: Callable[[Any], tuple[Any, Any]]) -> None:
        """`arguments_of` gives the arguments and keywords that a module was built from."""
        self._arguments_of = arguments_of
        self._imports: set[str] = set()
        self._roots: set[Path] = set()
        self._definitions: list[str] = []
        self._named: dict[str, Any] = {}

    def preamble(self, folder: Path) -> str:
        """All that the expressions so far need, for a file in `folder`."""
        lines = ["import sys", "from pathlib import Path", ""] if self._roots else []
        for root in sorted(self._roots):
            way = os.path.relpath(root, folder)
            lines.append(f"sys.path.insert(0, str((Path(__file__).parent / {way!r}).resolve()))")
        lines += [""] * bool(self._roots) + sorted(
            self._imports, key=lambda one: (one[0] < "i", one)
        )
        return "\n\n\n".join(["\n".join(lines), *self._definitions])

    def expression(self, value: Any) -> str:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float({str(value)!r})"
        if kind in (bool, int, float, str, bytes, type(None), range, slice):
            return repr(value)
        if isinstance(value, np.generic):
            return self.expression(value.item())
        if kind in (list, tuple, torch.Size, set) and not (kind is set and not value):
            brackets = "[]" if kind is list else "{}" if kind is set else "()"
            return listed(brackets, map(self.expression, value))
        if kind is dict:
            pairs = (map(self.expression, pair) for pair in value.items())
            return listed("{}", map(": ".join, pairs))
        if isinstance(value, torch.dtype | torch.device | torch.Tensor):
            return self._of_pytorch(value)
        if isinstance(value, type) or inspect.isroutine(value):
            return self.name_of(value)
        if isinstance(value, enum.Enum):
            return f"{self.name_of(kind)}.{value.name}"
        if isinstance(value, torch.nn.Module):
            return self._call(kind, *self._arguments_of(value))
        if kind is partial:
            return self._call(kind, (value.func, *value.args), value.keywords)
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self._call(kind, (), value._asdict())
        if isinstance(value, dict | set):
            return self._call(kind, [dict(value) if isinstance(value, dict) else list(value)], {})
        if not hasattr(value, "__dict__") or isinstance(value, ModuleType):
            raise Unwritable(f"it needs a {kind.__name__}")
        if _RESTORED not in self._definitions:
            self._definitions.append(_RESTORED)
        return "restored" + listed("()", [self.name_of(kind), self.expression(vars(value))])

    def name_of(self, value: Any) -> str:
        """That of a class or a function."""
        name = value.__name__
        if getattr(builtins, name, None) is not value:
            self._define(name, value)
        return name

    def _call(self, kind: type, args: Iterable[Any], kwargs: dict[str, Any]) -> str:
        named = (f"{key}={self.expression(value)}" for key, value in kwargs.items())
        return self.name_of(kind) + listed(
            "()", [*map(self.expression, args), *named], is_call=True
        )

    def _of_pytorch(self, value: Any) -> str:
        self._define("torch", torch)
        if not isinstance(value, torch.Tensor):
            return "torch.device('cpu')" if isinstance(value, torch.device) else str(value)
        if value.numel() > _MOST_NUMBERS and value.is_floating_point():
            made = f"torch.randn({list(value.shape)}, dtype={value.dtype})"
        else:
            numbers = "".join(self.expression(value.tolist()).split())
            made = f"torch.tensor({numbers}, dtype={value.dtype})"
        return f"torch.nn.Parameter({made})" if isinstance(value, torch.nn.Parameter) else made

    def _define(self, name: str, value: Any) -> None:
        if name in self._named:
            if self._named[name] is not value:
                raise Unwritable(f"it needs two things that are called {name}")
            return
        self._named[name] = value
        if isinstance(value, ModuleType):
            self._import(value, f"import {value.__name__}", value.__name__, name)
        elif not (isinstance(value, type) or inspect.isroutine(value)):
            self._definitions.append(f"{name} = {self.expression(value)}")
        elif home := _home_of(value):
            self._import(
                home, f"from {home.__name__} import {value.__name__}", value.__name__, name
            )
        elif name != value.__name__:
            self._definitions.append(f"{name} = {self.name_of(value)}")
        else:
            self._copy(value)

    def _import(self, module: ModuleType, line: str, own_name: str, name: str) -> None:
        self._imports.add(line if name == own_name else f"{line} as {name}")
        top = sys.modules[module.__name__.partition(".")[0]]
        place = next(iter(getattr(top, "__path__", ())), None) or getattr(top, "__file__", None)
        installed = (sysconfig.get_path("stdlib"), *os.environ.get("PYTHONPATH", "").split(":"))
        if place and not str(place).startswith(tuple(filter(None, installed))):
            root = Path(place).resolve().parent
            self._roots |= set() if root.name.endswith("-packages") else {root}

    def _copy(self, value: Any) -> None:
        """A class or a function of the script itself, after all that it refers to."""
        try:
            if not value.__name__.isidentifier() or inspect.ismethod(value):
                raise TypeError
            text = textwrap.dedent(inspect.getsource(value))
            table = symtable.symtable(text, "<script>", "exec")
        except (OSError, TypeError, SyntaxError):
            raise Unwritable(
                f"it needs {value.__qualname__}, whose source cannot be copied"
            ) from None
        known = dict(vars(sys.modules[value.__module__]))
        for member in vars(value).values() if isinstance(value, type) else [value]:
            if inspect.isfunction(member):
                known |= inspect.getclosurevars(inspect.unwrap(member)).nonlocals
        for name in dict.fromkeys(_globals_in(table)):
            if name in known and name != value.__name__ and not name.startswith("__"):
                self._define(name, known[name])
        self._definitions.append(text.rstrip())


def listed(brackets: str, items: Iterable[str], is_call: bool = False) -> str:
    """On one line if that is short, and otherwise with a line for each."""
    items = list(items)
    comma = "," if brackets == "()" and len(items) == 1 and not is_call else ""
    line = ", ".join(items) + comma
    if len(line) <= _WIDTH and "\n" not in line:
        return f"{brackets[0]}{line}{brackets[1]}"
    lines = textwrap.indent("".join(f"{item},\n" for item in items), "    ")
    return f"{brackets[0]}\n{lines}{brackets[1]}"


def _home_of(value: Any) -> ModuleType | None:
    """The module from which it can be imported."""
    name = getattr(value, "__module__", None) or ""
    home = sys.modules.get(name) if name != "__main__" else None
    return home if getattr(home, value.__name__, None) is value else None


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (one.get_name() for one in table.get_symbols() if one.is_global())
    for inner in table.get_children():
        yield from _globals_in(inner)
