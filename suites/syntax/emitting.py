"""Lays out plain data as YAML that reads as if it were written by hand."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

_WIDTH = 96  # leaves room for the indentation under `cases`
_WORD = re.compile(r"[A-Za-z_./][\w./=+-]*+([ :][\w./=+-]++)*", re.ASCII)
_NOT_TEXT = re.compile(r"(?i)null|none|true|false|yes|no|on|off|\.?(inf|infinity|nan|[0-9].*)")


def list_item(entry: dict[str, Any]) -> str:
    """One case as a YAML list item, with each key, array and step on a line of its own."""
    return "".join(f"{line}\n" for line in _dashed(_mapping(entry, _WIDTH - 2, spread=True)))


def _mapping(entries: dict[str, Any], width: int, spread: bool = False) -> Iterator[str]:
    for key, value in entries.items():
        line = f"{_flow(key)}: {_flow(value)}"
        members = value.values() if isinstance(value, dict) else value
        is_nested = isinstance(value, dict | list) and any(isinstance(m, dict) for m in members)
        if not isinstance(value, dict | list) or (
            len(line) <= width and not (spread and is_nested)
        ):
            yield line
        else:
            yield f"{_flow(key)}:"
            yield from (f"  {line}" for line in _block(value, width - 2))


def _block(value: Any, width: int) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _mapping(value, width)
    elif any(isinstance(item, dict | list) for item in value):
        for item in value:
            fits = len(_flow(item)) <= width - 2 or not isinstance(item, dict | list)
            yield from _dashed(iter([_flow(item)]) if fits else _block(item, width - 2))
    else:
        line = "["
        for text in map(_flow, value):
            if len(line) + len(text) >= width and len(line) > 1:
                yield line.rstrip()
                line = " "
            line += f"{text}, "
        yield f"{line.removesuffix(', ')}]"


def _dashed(lines: Iterator[str]) -> Iterator[str]:
    yield f"- {next(lines)}"
    yield from (f"  {line}" for line in lines)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return str(yaml.representer.SafeRepresenter().represent_data(value).value)
    if _WORD.fullmatch(value) and not _NOT_TEXT.fullmatch(value):
        return value
    return yaml.safe_dump(value, default_style='"', width=2**30, allow_unicode=True).rstrip("\n")
