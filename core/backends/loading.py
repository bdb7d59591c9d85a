"""Gathers a target's engines from its modules, importing each only when it is first used."""

from collections.abc import Callable, Mapping
from typing import Any

from nd4py.core.errors import Unsupported
from nd4py.core.forking import import_late


class LazyEngine:
    """A target's engines, each imported when it is first asked for."""

    def __init__(self, target: str, package: str, modules: Mapping[str, str]) -> None:
        """`modules` maps each module of `package` to the names of the engines in it."""
        self.target = target
        self._homes = {
            name: f"{package}.{module}"
            for module, names in modules.items()
            for name in names.split()
        }

    def drawn_anew(self, draw: Callable[[], int]) -> int:
        """`draw()` as an operand. A replay of the kernel draws again, and does not repeat it."""
        return draw()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._homes:
            raise Unsupported(f"the {self.target} target has no {name} kernel")
        engine = getattr(import_late(self._homes[name]), name)
        setattr(self, name, engine)
        return engine
