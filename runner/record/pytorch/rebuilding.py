"""A file that builds a module as the script did, for a `like` case to name."""

import inspect
import random
import re
import sys
import textwrap
from collections.abc import Hashable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from nd4py.runner.errors import summary_of
from nd4py.runner.record.pytorch.source_text import SourceText, Unwritable, listed

_BUILT_FROM = "_built_from"
_SETTINGS = (bool, int, float, str, tuple, type(None))
# Layers that differ in these alone are alike.
_INCIDENTAL = re.compile(r"^_|^training$|idx$|index$|^layer_(id|num|number)$")


class _Arguments:
    """Goes with a module into its copies, and not into a file."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.given = args, kwargs

    def __deepcopy__(self, _: Any) -> "_Arguments":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def remember_arguments() -> None:
    """From now on, each module knows what it was built from."""

    def new(kind: type, /, *args: Any, **kwargs: Any) -> Any:
        module: Any = object.__new__(kind)
        vars(module)[_BUILT_FROM] = _Arguments(args, kwargs)
        return module

    torch.nn.Module.__new__ = staticmethod(new)


def structure_of(module: Any) -> Hashable:
    """Equal for modules that differ in their weights alone."""
    return tuple(
        (
            type(part),
            *((name, one.shape) for name, one in part.named_parameters(recurse=False)),
            *(
                (name, repr(one) if isinstance(one, _SETTINGS) else id(one))
                for name, one in _attributes(part)
            ),
        )
        for part in module.modules()
    )


def module_file(module: Any, heading: str, folder: Path, forward: str) -> str:
    """The text of the file. `forward` is a method that takes the place of the module's own."""
    source, kind = SourceText(_arguments_of), type(module)
    name = source.name_of(kind)
    args, kwargs = _arguments_of(module)
    bound = _signature_of(kind.__init__).bind(module, *args, **kwargs)
    if kwargs:
        bound.apply_defaults()
    methods = [forward] if forward else []
    if keywords := {key: one for key, one in bound.kwargs.items() if key in kwargs}:
        named = [f"{key}={source.expression(one)}" for key, one in keywords.items()]
        call = textwrap.indent(f"super().__init__{listed('()', ['*args', *named])}", "    ")
        methods.insert(0, f"def __init__(self, *args):\n{call}")
    inputs = textwrap.indent(f"return {source.expression(list(bound.args[1:]))}", "    ")
    parts = [f"# {heading}\n\n{source.preamble(folder)}", f"def get_init_inputs():\n{inputs}"]
    if methods:
        parts.insert(1, f"class {name}({name}):\n" + textwrap.indent("\n\n".join(methods), "    "))
    text = "\n\n\n".join(parts) + "\n"
    _require_faithful(text, module, folder)
    return text


def _signature_of(constructor: Any) -> inspect.Signature:
    """A decorator of the class may have wrapped it in one that takes anything."""
    if inspect.isfunction(constructor) and constructor.__name__ != "__init__":
        for inner in inspect.getclosurevars(constructor).nonlocals.values():
            if getattr(inner, "__name__", None) == "__init__":
                return inspect.signature(inner)
    return inspect.signature(constructor)


def _arguments_of(module: Any) -> tuple[Any, Any]:
    if not isinstance(arguments := vars(module).get(_BUILT_FROM), _Arguments):
        raise Unwritable(f"its {type(module).__name__} was loaded whole, and not built")
    return arguments.given


def _attributes(part: Any) -> list[tuple[str, Any]]:
    named = sorted(vars(part).items())
    return [
        pair for pair in named if not _INCIDENTAL.search(pair[0]) and not torch.is_tensor(pair[1])
    ]


def _require_faithful(text: str, module: Any, folder: Path) -> None:
    """Builds it from the text, in a way that the script cannot notice."""
    home = sys.modules["nd4py_recorded"] = ModuleType("nd4py_recorded")
    home.__file__ = str(folder.absolute() / "recorded.py")
    path, ours, numpys = sys.path[:], random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            exec(compile(text, home.__file__, "exec", dont_inherit=True), vars(home))
            built = getattr(home, type(module).__name__)(*home.get_init_inputs())
    except Exception as error:
        raise Unwritable(f"building it again raised {summary_of(error)}") from None
    finally:
        sys.path[:] = path
        random.setstate(ours)
        np.random.set_state(numpys)
        del sys.modules[home.__name__]
    theirs = _outline(module)
    changed = [key for key, setting in _outline(built).items() if theirs.get(key) != setting]
    changed += module.state_dict().keys() - built.state_dict().keys()
    if changed:
        raise Unwritable(f"its {changed[0]} was changed after it was built")


def _outline(module: Any) -> dict[str, Any]:
    found: dict[str, Any] = {name: one.shape for name, one in module.named_parameters()}
    for path, part in module.named_modules():
        found[path] = type(part).__name__
        settings = (
            pair for pair in _attributes(part) if isinstance(pair[1], (bool, int, float, str))
        )
        found |= {f"{path}.{name}".lstrip("."): repr(one) for name, one in settings}
    return found
