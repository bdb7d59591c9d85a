"""Where a call is made: in which module, or else in which function."""

import os
from collections.abc import Sequence
from functools import cache
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SETUP_FILES = (os.path.join(_TORCH, "nn", "init.py"), os.path.join(_TORCH, "serialization.py"))
_SETUP_FUNCTIONS = {
    "Module._apply", "Module.apply", "Module.load_state_dict", "from_pretrained", "save_pretrained",
    "reset_parameters", "deepcopy",
}  # fmt: skip


class ModuleNames:
    """Each module's path within its model."""

    def __init__(self) -> None:
        self._names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._parents: WeakKeyDictionary[Any, ref[Any]] = WeakKeyDictionary()
        # A method such as `generate` calls the parts of a model that is itself never called.
        torch.nn.modules.module.register_module_module_registration_hook(self._adopt)

    def of(self, module: Any, callers: Sequence[str]) -> str:
        """A loose module, such as a loss that is made when it is needed, goes by its caller."""
        if (name := self._names.get(module)) is None:
            if callers and not module._modules and self._parent(module) is None:
                return callers[-1]
            line = [module]
            while (parent := self._parent(line[-1])) is not None and parent not in line:
                line.append(parent)
            for path, part in line[-1].named_modules():
                if path or part is module:
                    is_bare = not path or path[0].isdigit()
                    root = [type(line[-1]).__name__] * is_bare
                    self._names.setdefault(part, ".".join(filter(None, [*root, path])))
            name = self._names.setdefault(module, type(module).__name__)
        return name

    def _parent(self, module: Any) -> Any:
        return self._parents[module]() if module in self._parents else None

    def _adopt(self, parent: Any, name: str, child: Any) -> None:
        if child is not None and self._parent(child) is None:
            self._parents[child] = ref(parent)


def caller_of(frame: FrameType | None) -> str | None:
    """The innermost function outside PyTorch, or `None` while a model is built, loaded or moved."""
    caller = None
    while frame is not None:
        name, is_setup = _role(frame.f_code)
        if is_setup:
            return None
        is_constructor = frame.f_code.co_name == "__init__"
        if is_constructor and isinstance(frame.f_locals.get("self"), torch.nn.Module):
            return None
        caller = caller or name
        frame = frame.f_back
    return caller or ""


@cache
def _role(code: CodeType) -> tuple[str | None, bool]:
    """The name that a function gives to the calls within it, and whether it sets a model up."""
    file, name = code.co_filename, code.co_qualname
    is_setup = file in _SETUP_FILES or not _SETUP_FUNCTIONS.isdisjoint((name, code.co_name))
    if file.startswith(os.path.join(_TORCH, "optim", "")):
        return (name if code.co_name == "step" else None), is_setup
    if name == "<module>":
        return os.path.splitext(os.path.basename(file))[0], is_setup
    is_nameless = file.startswith((_TORCH, _OURS)) or code.co_name.startswith("<")
    return (None if is_nameless else name.replace(".<locals>", "")), is_setup
