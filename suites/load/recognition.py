"""Tells a suite from a report or another tool's file, by the keys that it has when it is parsed."""

import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from nd4py.suites.syntax.parsing import LOADER

_SUITE_KEYS = ("suite", "cases", "op")
_CALL_KEYS = ("op", "kernel", "reference", "like", "variable", "network")
_REPORT_KINDS = ("run", "check", "bench")
_REPORT_KEYS = {"format", "kind", "environment", "summary"}
_WORD_AND_COLON = re.compile(r"""\b(\w++)["']?[^\S\n]*+:""")


def may_be_suite(path: str | os.PathLike[str]) -> bool:
    """Whether to load a file that lies in a folder of suites.

    In doubt the answer is yes, and loading then says what is wrong with the file. A broken suite
    that was passed over would look like one that passed.
    """
    if Path(path).stem.lower().endswith(".nd4py"):
        return True
    try:
        return any(key.lower() in _SUITE_KEYS for key in _keys(Path(path)))
    except OSError:
        return True


def has_cases(path: str | os.PathLike[str]) -> bool:
    """Whether a file has `cases` that call something, which other tools' test files do not."""
    seen: set[str] = set()
    for key in _keys(Path(path)):
        seen.add(key)
        if "cases" in seen and not seen.isdisjoint(_CALL_KEYS):
            return True
    return False


def is_report(path: str | os.PathLike[str]) -> bool:
    """Whether a file is a JSON report, whatever its name."""
    try:
        return _is_report(json.loads(Path(path).read_bytes()))
    except (ValueError, RecursionError):
        return False


def _keys(path: Path) -> Iterator[str]:
    """The keys at every depth of a file, or none if it is a report or a schema.

    In a file that does not parse, each word before a colon may have been meant as a key.
    """
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        yield from _json_keys(text) if path.suffix.lower() == ".json" else _yaml_keys(text)
    except (ValueError, RecursionError, yaml.YAMLError):
        words = {found[1] for found in _WORD_AND_COLON.finditer(text)}
        if not words >= _REPORT_KEYS:  # A report that was cut short is still no suite.
            yield from words


def _json_keys(text: str) -> set[str]:
    keys: set[str] = set()

    def noted(mapping: dict[str, Any]) -> dict[str, Any]:
        keys.update(mapping)
        return mapping

    top = json.loads(text, object_hook=noted)
    is_schema = isinstance(top, dict) and "$defs" in top and "cases" not in top
    return set() if is_schema or _is_report(top) else keys


def _is_report(top: Any) -> bool:
    return isinstance(top, dict) and "format" in top and top.get("kind") in _REPORT_KINDS


def _yaml_keys(text: str) -> Iterator[str]:
    """Yields the keys as they are parsed, so that a suite is known by its first lines."""
    has_key = False
    for before, token in pairwise(yaml.scan(text, LOADER)):
        if isinstance(before, yaml.KeyToken) and isinstance(token, yaml.ScalarToken):
            has_key = True
            yield token.value
    if not has_key:  # Without a space after it, a colon is part of one long word.
        raise ValueError("no mapping")
