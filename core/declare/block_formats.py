"""The list of block formats, and the argument that names one."""

import copyreg
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nd4py.core.blocks import BlockFormat
from nd4py.core.blocks.gguf import FORMATS
from nd4py.core.declare.args import Arg
from nd4py.core.declare.registry import load_op_plugins
from nd4py.core.errors import OpError, suggestion

_by_name = dict(FORMATS)


def declare_format(format: BlockFormat) -> BlockFormat:
    """Registers a block format, which every op with a `format` then takes."""
    if _by_name.setdefault(format.name, format) is not format:
        raise ValueError(f"the block format {format.name!r} is declared twice")
    return format


def find_format(name: str) -> BlockFormat:
    """The block format with this name, in any letter case."""
    if name.lower() not in _by_name:
        load_op_plugins()
    if name.lower() not in _by_name:
        known = f"; the formats are {', '.join(_by_name)}"
        raise OpError(f"unknown block format {name!r}{known}{suggestion(name, _by_name)}")
    return _by_name[name.lower()]


def all_formats() -> list[BlockFormat]:
    load_op_plugins()
    return list(_by_name.values())


# As an op does, a format travels to a worker by name.
copyreg.pickle(BlockFormat, lambda format: (find_format, (format.name,)))


@dataclass(frozen=True)
class Format(Arg):
    """A block format, held as its name so that it can be saved."""

    def convert(self, value: Any) -> str:
        try:
            return find_format(str(value)).name
        except OpError as error:
            raise OpError(f"names an {error}") from None

    def options(self) -> Sequence[Any]:
        return [format.name for format in all_formats()]

    def describe(self) -> str:
        return " | ".join(self.options())
