"""Entry points by which other packages add ops, targets and suites."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from nd4py.core.state.isolation import OwnState

_Loaded = TypeVar("_Loaded")

_loaded: dict[str, dict[str, Any]] = {}
IMPORT_STATES: dict[tuple[str, str], OwnState] = {}
"""By group and name, the settings that each plugin's import changed."""


def load_plugins(group: str, accept: Callable[[Any], _Loaded]) -> dict[str, _Loaded]:
    """`accept(object)` for each entry point of `group`, by name, loaded once.

    A plugin that fails is named on standard error and left out.
    """
    if group not in _loaded:
        from importlib.metadata import entry_points

        loaded = _loaded[group] = {}
        for entry in entry_points(group=group):
            try:
                with IMPORT_STATES.setdefault((group, entry.name), OwnState()).entered():
                    loaded[entry.name] = accept(entry.load())
            except (Exception, SystemExit) as error:
                package = f" of {entry.dist.name}" if entry.dist else ""
                plugin = f"the {group} plugin {entry.name!r}{package}"
                cause = f"{type(error).__name__}: {error}"
                print(f"warning: {plugin} is broken and was left out ({cause})", file=sys.stderr)
    return _loaded[group]
