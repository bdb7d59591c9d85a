"""Acts on a module when anything imports it, so that we need not import it ourselves."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@dataclass(eq=False)
class AfterImport:
    """A finder for `sys.meta_path`. It runs each action as the last step of its module's import."""

    actions: Mapping[str, Callable[[ModuleType], None]]
    during: Callable[[], AbstractContextManager[None]] = nullcontext
    """Wraps the import itself."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.actions:
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            with self.during():
                execute(module)
            self.actions[name](module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
