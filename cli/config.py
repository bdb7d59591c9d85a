"""Defaults for suites and flags, from `[tool.nd4py]` in the nearest `pyproject.toml`."""

import json
import os
import tomllib
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

_CONFIGURED = ("run", "check", "bench", "list", "validate")
# `bench` has a default suite of its own, which only its own table replaces.
_SHARE_SUITES = ("run", "list", "validate")


class ConfigError(click.ClickException):
    exit_code = 2


def defaults_for(name: str, find: Callable[[str], Any]) -> dict[str, Any]:
    """Click's defaults for the command `name`. `find` gives a command by name.

    A key of `[tool.nd4py]` holds for each command that has that flag, and one of
    `[tool.nd4py.bench]` for that command alone.
    """
    path = _nearest_project() if name in _CONFIGURED else None
    table = _read_table(path) if path else {}
    if not path or not table:
        return {}
    shared = {key: value for key, value in table.items() if key not in _CONFIGURED}
    own = table.get(name, {})
    if not isinstance(own, dict):
        raise ConfigError(f"{path}: tool.nd4py.{name} must be a table")
    known = _keys(find(name))
    _refuse_unknown(path, f"tool.nd4py.{name}", own, list(known))
    if shared.keys() - known.keys():
        anywhere = [key for other in _CONFIGURED for key in _keys(find(other))]
        _refuse_unknown(path, "tool.nd4py", shared, anywhere)
    if name not in _SHARE_SUITES:
        shared.pop("suites", None)
    context = click.Context(find(name))
    return {
        str(known[key].name): _checked(path, key, value, known[key], context)
        for key, value in {**shared, **own}.items()
        if key in known
    }


def _nearest_project() -> Path | None:
    here = Path.cwd()
    candidates = (folder / "pyproject.toml" for folder in (here, *here.parents))
    return next(filter(os.path.isfile, candidates), None)


def _read_table(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    encoding = json.detect_encoding(data)
    if "nd4py" not in data.decode(encoding, errors="replace"):
        return {}  # Whatever is wrong with it is another tool's concern.
    try:
        table = tomllib.loads(data.decode(encoding)).get("tool", {}).get("nd4py", {})
    except (ValueError, AttributeError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from None
    if not isinstance(table, dict):
        raise ConfigError(f"{path}: tool.nd4py must be a table")
    return table


def _keys(command: click.Command) -> dict[str, click.Parameter]:
    """Each flag by its long name, and a list of arguments as `suites`."""
    return {
        "suites"
        if isinstance(param, click.Argument)
        else max(param.opts, key=len).lstrip("-"): param
        for param in command.params
        if isinstance(param, click.Option) or param.nargs == -1
    }


def _refuse_unknown(path: Path, table: str, given: dict[str, Any], known: list[str]) -> None:
    for key in given:
        if key not in known:
            close = get_close_matches(key, known, n=1)
            fix = f"; did you mean {close[0]!r}?" if close else "; keys are the flags' long names"
            raise ConfigError(f"{path}: [{table}] has no key {key!r}{fix}")


def _checked(path: Path, key: str, value: Any, param: click.Parameter, ctx: click.Context) -> Any:
    takes_many = param.multiple or param.nargs == -1
    entries = value if takes_many and isinstance(value, list) else [value]
    texts = []
    for entry in entries:
        try:
            if not isinstance(entry, str | int | float):
                raise click.BadParameter(f"must be a single value, not {entry!r}")
            param.type.convert(str(entry), param, ctx)
        except click.BadParameter as error:
            raise ConfigError(f"{path}: [tool.nd4py] {key}: {error.message}") from None
        texts.append(_from_here(path.parent, key, str(entry), param))
    return texts if takes_many else texts[0]


def _from_here(project: Path, key: str, text: str, param: click.Parameter) -> str:
    """Paths in the file start from its folder."""
    if key == "suites":
        from nd4py.suites.load.sources import builtin_names

        if text in builtin_names():
            return text
    elif not isinstance(param.type, click.Path) or text == "-":
        return text
    return os.path.join(os.curdir, os.path.relpath(project / text))
