"""The list of block formats, and the argument that names one."""

import copyreg
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from nd4py.core.backends.blocks import packing_of
from nd4py.core.blocks import BlockFormat
from nd4py.core.blocks.gguf import FORMATS
from nd4py.core.declare.args import Arg
from nd4py.core.declare.registry import load_op_plugins
from nd4py.core.errors import OpError, suggestion
from nd4py.core.state.isolation import OwnState

_by_name = dict(FORMATS)


def declare_format(format: BlockFormat) -> BlockFormat:
    """Registers a block format, which every op with a `format` then takes.

    Declaring the same layout again does nothing, so its file may be imported under several names.
    """
    known = _by_name.setdefault(format.name, format)
    if known is not format and packing_of(known) != packing_of(format):
        raise ValueError(f"the block format {format.name!r} is declared twice")
    return known


def find_format(name: str) -> BlockFormat:
    """The block format with this name, in any letter case."""
    if name.lower() not in _by_name:
        _load_formats()
    if name.lower() not in _by_name:
        fix = f"; the formats are {', '.join(_by_name)}{suggestion(name, _by_name)}"
        raise OpError(f"unknown block format {name!r}{fix}")
    return _by_name[name.lower()]


def all_formats() -> list[BlockFormat]:
    _load_formats()
    return list(_by_name.values())


def _load_formats() -> None:
    load_op_plugins()
    for path in filter(None, os.environ.get("ND4PY_FORMATS", "").split(os.pathsep)):
        _run_file(path)


@cache
def _run_file(path: str) -> None:
    loader = SourceFileLoader(f"nd4py_formats.{Path(path).stem}", path)
    try:
        with OwnState().entered():
            loader.exec_module(ModuleType(loader.name))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise OpError(f"{path}, which ND4PY_FORMATS names, cannot be loaded ({cause})") from None


# As an op does, a format travels to a worker by name.
copyreg.pickle(BlockFormat, lambda format: (find_format, (format.name,)))


@dataclass(frozen=True)
class Format(Arg):
    """A block format, held as its name so that it can be saved."""

    def convert(self, value: Any) -> str:
        try:
            return find_format(str(value)).name
        except OpError as error:
            raise OpError(f"cannot be used: {error}") from None

    def options(self) -> Sequence[Any]:
        return [format.name for format in all_formats()]

    def describe(self) -> str:
        return " | ".join(self.options())
